/* Counts the bytes that a connection makes its worker hold. */
#ifndef RPC_BUDGET_H
#define RPC_BUDGET_H

#include <stdbool.h>
#include <stddef.h>

struct budget {
    size_t used, limit;
    struct budget *shared; /* the worker's, which is charged too; or NULL */
};

/* What comes alone is always admitted, so a small budget does not lower the message limit. */
static inline bool budget_admits(const struct budget *budget, size_t size)
{
    for (; budget; budget = budget->shared)
        if (budget->used > 0 && budget->used + size > budget->limit)
            return false;
    return true;
}

static inline void budget_charge(struct budget *budget, size_t size)
{
    for (; budget; budget = budget->shared)
        budget->used += size;
}

static inline void budget_refund(struct budget *budget, size_t size)
{
    for (; budget; budget = budget->shared)
        budget->used -= size;
}

#endif
