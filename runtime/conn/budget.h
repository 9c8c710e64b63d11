/* Counts the bytes that a connection makes its server hold. */
#ifndef CONN_BUDGET_H
#define CONN_BUDGET_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

/* One worker's part of a server's total, which it updates in whole steps to spare the others. */
struct worker_budget {
    atomic_size_t used;     /* only the worker writes it */
    size_t limit;           /* on the total */
    size_t published, step; /* `used`, rounded down to a step */
    atomic_size_t *total;
};

struct budget {
    size_t used, limit;
    struct worker_budget *shared; /* or NULL. It is charged for no more than `limit`. */
    size_t overdraft;             /* by which it may pass its own limit */
};

/*
 * Whether a connection that holds `used` may have `size` more, which makes its server's `total`.
 * Half as much again as the limit is kept for connections that hold little, so that others cannot
 * make them fail.
 */
static inline bool server_has_room(size_t limit, size_t total, size_t used, size_t size)
{
    return total <= limit ||
           (total <= limit + limit / 2 && (used == 0 || used + size <= limit / 16));
}

static inline size_t worker_budget_total(const struct worker_budget *budget)
{
    return atomic_load_explicit(budget->total, memory_order_relaxed) - budget->published +
           budget->used;
}

static inline void worker_budget_set(struct worker_budget *budget, size_t used)
{
    atomic_store_explicit(&budget->used, used, memory_order_relaxed);
    if (used >= budget->published && used - budget->published < budget->step)
        return;

    size_t rounded = used - used % budget->step;
    atomic_fetch_add_explicit(budget->total, rounded - budget->published, memory_order_relaxed);
    budget->published = rounded;
}

static inline size_t budget_share(const struct budget *budget, size_t used)
{
    return used < budget->limit ? used : budget->limit;
}

/*
 * What comes alone may pass the limit, so that a small budget does not lower the message limit.
 * Clients are asked to hold calls at the server's limit, and what is on its way then may use most
 * of the reserve.
 */
static inline bool budget_admits(const struct budget *budget, size_t size)
{
    const struct worker_budget *shared = budget->shared;
    size_t more = budget_share(budget, budget->used + size) - budget_share(budget, budget->used);
    size_t total = shared ? worker_budget_total(shared) + more : 0;

    return (budget->used == 0 || budget->used + size <= budget->limit + budget->overdraft) &&
           (!shared || total <= shared->limit + shared->limit / 8 * 3 ||
            server_has_room(shared->limit, total, budget->used, size));
}

static inline void budget_set(struct budget *budget, size_t used)
{
    if (budget->shared)
        worker_budget_set(budget->shared, budget->shared->used + budget_share(budget, used) -
                                              budget_share(budget, budget->used));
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
