/* The sums of what workers have counted, in the form of the stats service's reply. Any thread. */
#ifndef API_SERVICES_STATISTICS_H
#define API_SERVICES_STATISTICS_H

#include "api/services/admin.h"

/* A MethodStats, and what it points to. */
struct method_totals {
    shunt_admin_MethodStats sum;
    shunt_admin_MethodStats_ErrorsEntry listed_errors[STATUS_COUNT];
    uint64_t errors[STATUS_COUNT];
    uint64_t latencies[HISTOGRAM_BUCKETS], queue_times[HISTOGRAM_BUCKETS];
};

void method_totals_init(struct method_totals *totals, const char *name);
void method_totals_add(struct method_totals *totals, const struct call_stats *counted);
void method_totals_add_errors(struct method_totals *totals, const counter errors[STATUS_COUNT],
                              bool are_calls_too);

void statistics_fill_bounds(uint64_t bounds[HISTOGRAM_BUCKETS - 1]);

/* False if the arena is NULL, or out of memory. The reply's names are still the server's. */
bool statistics_collect(const shunt_server *server, shunt_arena *arena,
                        shunt_admin_StatsReply *reply);

/* Has the workers answer GET /metrics, if the server has the stats service. */
void statistics_offer_page(shunt_server *server);

#endif
