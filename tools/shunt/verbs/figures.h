/* What `stats` and `top` share: a server's statistics, and how they are read. */
#ifndef SHUNT_TOOL_FIGURES_H
#define SHUNT_TOOL_FIGURES_H

#include "admin.shunt.h"
#include "shunt/verbs/remote.h"

/* Ends the program unless the call of Stats.Get gave OK. */
void figures_check(const struct remote *remote, shunt_status status);

/* Whether the server is new enough to count calls in flight, bytes, queue time and budgets. */
bool figures_have_load(const shunt_admin_StatsReply *stats);

struct times {
    uint64_t mean, p50, p99, max; /* in nanoseconds; 0 without calls */
};

/* All but the mean are upper ends of buckets. The last, which has none, gets twice its lower. */
struct times figures_latency(const shunt_admin_StatsReply *stats,
                             const shunt_admin_MethodStats *method);
struct times figures_queue_time(const shunt_admin_StatsReply *stats,
                                const shunt_admin_MethodStats *method);

/* Adds the times, and the calls in flight, to a method's object. */
void figures_add_json(const shunt_admin_StatsReply *stats, const shunt_admin_MethodStats *method,
                      json_object *entry);

/* Adds the array "budgets". */
void figures_add_budgets(const shunt_admin_StatsReply *stats, json_object *whole);

/* A line with those that are in use. */
void figures_print_budgets(const shunt_admin_StatsReply *stats);

const char *figures_status_name(uint32_t status);

/* As duration(), but "-" for 0. */
const char *figures_time(uint64_t nanoseconds);

struct size_text {
    char text[24];
};

/* Such as "1.5 MiB". */
struct size_text figures_size(double bytes);

#endif
