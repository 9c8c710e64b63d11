/* Counts bytes that any thread takes and gives back. */
#ifndef CONN_ATOMIC_BUDGET_H
#define CONN_ATOMIC_BUDGET_H

#include <stdatomic.h>
#include <stdbool.h>

#include "base/compiler.h"
#include "conn/budget.h"

struct atomic_budget {
    atomic_size_t used;
    size_t limit;
    struct atomic_budget *shared; /* or NULL. One take charges it for no more than `limit`. */
};

static inline void atomic_budget_give(struct atomic_budget *budget, size_t size)
{
    budget->used -= size;
    if (budget->shared)
        budget->shared->used -= min_size(size, budget->limit);
}

/* Counts what is there already, whatever the limit. */
static inline void atomic_budget_force(struct atomic_budget *budget, size_t size)
{
    budget->used += size;
    if (budget->shared)
        budget->shared->used += min_size(size, budget->limit);
}

static inline bool atomic_budget_is_spent(const struct atomic_budget *budget)
{
    return budget->used >= budget->limit ||
           (budget->shared && budget->shared->used >= budget->shared->limit);
}

static inline bool atomic_budget_is_nearly_full(const struct atomic_budget *budget, size_t used)
{
    return used >= budget->limit / 4 * 3;
}

/* Whether it is time to wait for what it holds to come back. */
static inline bool atomic_budget_is_tight(const struct atomic_budget *budget)
{
    size_t used = budget->used;

    return used > 0 &&
           (atomic_budget_is_nearly_full(budget, used) ||
            (budget->shared && atomic_budget_is_nearly_full(budget->shared, budget->shared->used)));
}

/*
 * False, and nothing is counted, if there is no room. What comes alone may pass the limit, and on a
 * server so may what was begun while the budget was not tight.
 */
static inline bool atomic_budget_take(struct atomic_budget *budget, size_t size)
{
    struct atomic_budget *shared = budget->shared;
    size_t before = atomic_fetch_add(&budget->used, size), share = min_size(size, budget->limit);
    bool fits = before == 0 || before + size <= budget->limit;

    if (shared) {
        size_t total = atomic_fetch_add(&shared->used, share);

        fits = (fits && server_has_room(shared->limit, total + share, before, size)) ||
               (!atomic_budget_is_nearly_full(budget, before) &&
                !atomic_budget_is_nearly_full(shared, total));
    }
    if (!fits)
        atomic_budget_give(budget, size);
    return fits;
}

#endif
