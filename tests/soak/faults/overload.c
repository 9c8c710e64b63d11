/* The steady server holds on to a burst of calls until one of its budgets is full. */
#include <inttypes.h>
#include <stdio.h>

#include "soak/faults/faults.h"
#include "soak/server_stats.h"
#include "support/harness.h"

enum {
    LARGE_CALLS = 48, /* fewer than MAX_CALLS */
    LARGE_SIZE = 512 << 10,
    /* Calls that are on their way when the server is full must fit its reserve of three eighths. */
    MESSAGE_SIZE = MAX_BUFFERED / 16 * 17 / LARGE_CALLS
};

struct overload {
    struct burst burst;
    const char *budget;
    uint64_t full, bound; /* its use must come to lie between these */
};

static uint64_t budget_used(const struct group *group, const char *budget)
{
    char series[100];

    snprintf(series, sizeof series, "shunt_budget_used{budget=\"%s\"}", budget);
    return server_stats_value(group, series);
}

static void inflict(struct group *group, struct overload overload)
{
    group->shared->burst = overload.burst;
    group->shared->holds_burst = true;
    group_start(group, BURST_CLIENT);
    AWAIT(group, budget_used(group, overload.budget) >= overload.full);
    load_set_pace(group, STEADY_LINK, PACED);
    load_set_pace(group, FROM_VICTIM, PACED);
    group_sleep_up_to(group, 100 * SHUNT_MS);

    uint64_t used = budget_used(group, overload.budget);
    if (used > overload.bound)
        test_fail(__FILE__, __LINE__,
                  "the budget %s has %" PRIu64 " in use, past its bound %" PRIu64, overload.budget,
                  used, overload.bound);
    group->shared->holds_burst = false;
    group_end(group, BURST_CLIENT, 0);
}

void overload_with_calls(struct group *group, enum role victim)
{
    (void)victim;
    inflict(group, (struct overload){{BURST_CALLS_MAX, 100, false}, "calls", MAX_CALLS, MAX_CALLS});
}

/* A Python server also counts the copies in which it collects the fields that are not bulk. */
void overload_with_messages(struct group *group, enum role victim)
{
    size_t size = group->lane->steady >= PYTHON_BLOCKING ? MESSAGE_SIZE / 4 : MESSAGE_SIZE;

    (void)victim;
    inflict(group, (struct overload){{LARGE_CALLS, size, false},
                                     "request_bytes",
                                     MAX_BUFFERED,
                                     MAX_BUFFERED / 4 * 9ULL});
}

void overload_with_bulk(struct group *group, enum role victim)
{
    (void)victim;
    inflict(group, (struct overload){{LARGE_CALLS, LARGE_SIZE, true},
                                     "fetched_bulk_bytes",
                                     BULK_BUDGET - 2 * LARGE_SIZE,
                                     BULK_BUDGET});
}
