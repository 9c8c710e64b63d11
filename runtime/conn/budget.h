/* Counts the bytes that a connection makes its worker hold. */
#ifndef CONN_BUDGET_H
#define CONN_BUDGET_H

#include <stdbool.h>
#include <stddef.h>

struct budget {
    size_t used, limit;
    struct budget *shared; /* the worker's, or NULL. It is charged for no more than `limit`. */
};

static inline size_t budget_share(const struct budget *budget, size_t used)
{
    return used < budget->limit ? used : budget->limit;
}

/* What comes alone may pass the limit, so that a small budget does not lower the message limit. */
static inline bool budget_admits(const struct budget *budget, size_t size)
{
    size_t more = budget_share(budget, budget->used + size) - budget_share(budget, budget->used);

    return (budget->used == 0 || budget->used + size <= budget->limit) &&
           (!budget->shared || budget->shared->used + more <= budget->shared->limit);
}

static inline void budget_set(struct budget *budget, size_t used)
{
    if (budget->shared)
        budget->shared->used += budget_share(budget, used) - budget_share(budget, budget->used);
    budget->used = used;
}

static inline void budget_charge(struct budget *budget, size_t size)
{
    budget_set(budget, budget->used + size);
}

static inline void budget_refund(struct budget *budget, size_t size)
{
    budget_set(budget, budget->used - size);
}

#endif
