/* Counts bytes that any thread takes and gives back. */
#ifndef CONN_ATOMIC_BUDGET_H
#define CONN_ATOMIC_BUDGET_H

#include <stdatomic.h>
#include <stdbool.h>

#include "base/compiler.h"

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

/* False, and nothing is counted, if there is no room. What comes alone may pass the limit. */
static inline bool atomic_budget_take(struct atomic_budget *budget, size_t size)
{
    size_t before = atomic_fetch_add(&budget->used, size), share = min_size(size, budget->limit);
    bool fits = before == 0 || before + size <= budget->limit;

    if (budget->shared)
        fits &= atomic_fetch_add(&budget->shared->used, share) + share <= budget->shared->limit;
    if (!fits)
        atomic_budget_give(budget, size);
    return fits;
}

#endif
