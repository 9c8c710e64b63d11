/* Adds up what a server's workers have counted, while they go on counting. */
#include "api/services/statistics.h"

#include <stdio.h>

#include "base/arena.h"
#include "prometheus/prometheus.h"
#include "server/admission.h"

enum {
    FIXED_BUDGETS_MAX = 12,
    POOL_NAME_MAX = 40,
};

struct totals {
    shunt_admin_LaneStats lanes[LANE_COUNTERS_MAX];
    shunt_admin_Fallback fallbacks[LANE_COUNTERS_MAX];
    shunt_admin_PortStats ports[PORT_COUNTERS_MAX];
};

static void add_connections(shunt_admin_StatsReply *reply, struct totals *totals,
                            const struct lane_counter *counted)
{
    shunt_admin_LaneStats *lane = totals->lanes, *end = lane + reply->lanes.count;
    uint64_t ended = counted->ended, total = counted->total; /* in this order, or one ends early */

    while (lane < end && strcmp(lane->lane.data, counted->lane) != 0)
        lane++;
    if (lane == totals->lanes + LANE_COUNTERS_MAX)
        return;
    reply->lanes.count += lane == end;
    lane->lane = shunt_str_of(counted->lane);
    lane->open += total - min_size(ended, total);
    lane->total += total;
}

static void add_fallbacks(shunt_admin_StatsReply *reply, struct totals *totals,
                          const struct lane_counter *counted)
{
    shunt_admin_Fallback *fallback = totals->fallbacks, *end = fallback + reply->fallbacks.count;
    shunt_admin_Fallback_Kind kind = counted->kind == LANE_COUNTER_BULK_FALLBACKS
                                         ? shunt_admin_Fallback_Kind_BULK
                                         : shunt_admin_Fallback_Kind_MESSAGES;

    while (fallback < end &&
           (fallback->kind != kind || strcmp(fallback->lane.data, counted->lane) != 0))
        fallback++;
    if (fallback == totals->fallbacks + LANE_COUNTERS_MAX)
        return;
    reply->fallbacks.count += fallback == end;
    fallback->kind = kind;
    fallback->lane = shunt_str_of(counted->lane);
    fallback->count += counted->total;
}

static void add_port(shunt_admin_StatsReply *reply, struct totals *totals,
                     const struct port_counter *counted)
{
    shunt_admin_PortStats *port = totals->ports, *end = port + reply->ports.count;

    while (port < end && strcmp(port->port.data, counted->port) != 0)
        port++;
    if (port == totals->ports + PORT_COUNTERS_MAX)
        return;
    reply->ports.count += port == end;
    port->port = shunt_str_of(counted->port);
    port->sent_bytes += counted->sent;
    port->received_bytes += counted->received;
    port->rails_up += counted->up;
    port->rails_down += counted->down;
}

static void add_worker(shunt_admin_StatsReply *reply, struct totals *totals,
                       const struct stats *stats)
{
    reply->failed_handshakes += stats->failed_handshakes;
    reply->unknown_calls += stats->unknown_calls;
    for (size_t i = 0, count = stats->lane_counter_count; i < count; i++) {
        if (stats->lane_counters[i].kind == LANE_COUNTER_CONNECTIONS)
            add_connections(reply, totals, &stats->lane_counters[i]);
        else
            add_fallbacks(reply, totals, &stats->lane_counters[i]);
    }
    for (size_t i = 0, count = stats->port_counter_count; i < count; i++)
        add_port(reply, totals, &stats->port_counters[i]);
}

/* ---- Methods ---- */

void statistics_fill_bounds(uint64_t bounds[HISTOGRAM_BUCKETS - 1])
{
    for (size_t i = 0; i < HISTOGRAM_BUCKETS - 1; i++)
        bounds[i] = (uint64_t)HISTOGRAM_FIRST_BOUND << i;
}

/* Returns how many it has added. */
static uint64_t add_histogram(uint64_t *counts, uint64_t *sum, const struct histogram *histogram)
{
    uint64_t total = 0;

    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++) {
        uint64_t count = histogram->counts[i];

        counts[i] += count;
        total += count;
    }
    *sum += histogram->sum;
    return total;
}

void method_totals_init(struct method_totals *totals, const char *name)
{
    *totals = (struct method_totals){.sum = {
                                         .name = shunt_str_of(name),
                                         .errors.items = totals->listed_errors,
                                         .latency_counts = {totals->latencies, HISTOGRAM_BUCKETS},
                                     }};
}

void method_totals_add_errors(struct method_totals *totals, const counter errors[STATUS_COUNT],
                              bool are_calls_too)
{
    totals->sum.errors.count = 0;
    for (uint32_t status = 1; status < STATUS_COUNT; status++) {
        uint64_t more = errors[status];

        totals->sum.calls += are_calls_too ? more : 0;
        if ((totals->errors[status] += more) > 0)
            totals->listed_errors[totals->sum.errors.count++] =
                (shunt_admin_MethodStats_ErrorsEntry){status, totals->errors[status]};
    }
}

/* The ends are read first, or a call could end without having begun. */
void method_totals_add(struct method_totals *totals, const struct call_stats *counted)
{
    shunt_admin_MethodStats *sum = &totals->sum;

    method_totals_add_errors(totals, counted->errors, false);

    uint64_t ended = add_histogram(totals->latencies, &sum->latency_sum_ns, &counted->latency);
    uint64_t begun = counted->begun;
    sum->calls += begun;
    sum->in_flight += begun > ended ? begun - ended : 0;
    sum->received_bytes += counted->received;
    sum->sent_bytes += counted->sent;
}

static void sum_up_method(const shunt_server *server, size_t number, struct method_totals *totals)
{
    const struct method_entry *entry = &server->method_table->entries[number];
    shunt_admin_MethodStats *sum = &totals->sum;

    method_totals_init(totals, entry->method->name);
    sum->queue_counts.items = totals->queue_times;
    sum->queue_counts.count = HISTOGRAM_BUCKETS;
    for (size_t worker = 0; worker < server->worker_count; worker++) {
        const struct method_stats *methods = server->workers[worker].conns->stats.methods;

        if (!methods)
            continue;
        method_totals_add(totals, &methods[number].served);
        method_totals_add_errors(totals, methods[number].errors, false);
        sum->calls += methods[number].calls;
        add_histogram(totals->queue_times, &sum->queue_sum_ns, &methods[number].queue_time);
    }
    if (entry->pooled)
        add_histogram(totals->queue_times, &sum->queue_sum_ns, &entry->pooled->queue_time);
}

static bool sum_up_methods(const shunt_server *server, size_t count, shunt_arena *arena,
                           shunt_admin_StatsReply *reply)
{
    shunt_admin_MethodStats *methods = arena_alloc(arena, (count + 1) * sizeof *methods);
    struct method_totals *totals = arena_alloc(arena, (count + 1) * sizeof *totals);

    if (!methods || !totals)
        return false;
    for (size_t i = 0; i < count; i++) {
        sum_up_method(server, i, &totals[i]);
        methods[i] = totals[i].sum;
    }
    reply->methods.items = methods;
    reply->methods.count = count;
    return true;
}

/* ---- Budgets ---- */

static shunt_admin_Budget budget_of(const char *name, uint64_t used, uint64_t limit)
{
    return (shunt_admin_Budget){.name = shunt_str_of(name), .used = used, .limit = limit};
}

/* Returns how many it has listed. */
static size_t list_fixed_budgets(const shunt_server *server, const shunt_admin_StatsReply *reply,
                                 shunt_admin_Budget *budgets)
{
    const struct server_conn_set *first = server->workers[0].conns;
    const struct server_totals *totals = first->totals;
    const struct server_counts *counts = &server->counts;
    uint64_t calls = 0, received = 0, replies = 0;
    size_t without_place = totals->waiting_calls + totals->exempt_calls;

    for (size_t i = 0; i < reply->methods.count; i++)
        calls += reply->methods.items[i].in_flight;
    for (size_t i = 0; i < server->worker_count; i++) {
        received += server->workers[i].conns->received.used;
        replies += server->workers[i].conns->replies.used;
    }

    const shunt_admin_Budget fixed[] = {
        budget_of("connections", counts->connections, counts->max_connections),
        budget_of("handshakes", counts->handshakes, counts->max_handshakes),
        budget_of("calls", calls - min_size(calls, without_place), first->max_calls),
        budget_of("request_bytes", received, first->received.limit),
        budget_of("reply_bytes", replies, first->replies.limit),
        budget_of("decoded_bytes", totals->decoded.used, totals->decoded.limit),
        budget_of("stream_bytes", totals->outgoing.used, totals->outgoing.limit),
        budget_of("fetched_bulk_bytes", quota_total_used(first->quota), totals->copies.limit),
        budget_of("copied_bulk_bytes", totals->copies.used, totals->copies.limit),
        budget_of("grpc_held_bytes", totals->held.used, totals->held.limit),
        budget_of("grpc_compressed_bytes", totals->collected.used, totals->collected.limit),
    };
    _Static_assert(COUNT_OF(fixed) <= FIXED_BUDGETS_MAX, "they fit");
    memcpy(budgets, fixed, sizeof fixed);
    return COUNT_OF(fixed);
}

static bool list_budgets(const shunt_server *server, size_t pool_count, shunt_arena *arena,
                         shunt_admin_StatsReply *reply)
{
    shunt_admin_Budget *budgets =
        arena_alloc(arena, (FIXED_BUDGETS_MAX + pool_count) * sizeof *budgets);

    if (!budgets)
        return false;
    reply->budgets.items = budgets;
    reply->budgets.count = list_fixed_budgets(server, reply, budgets);
    for (size_t i = 0; i < pool_count; i++) {
        const struct handler_pool *pool = server->method_table->pools[i];
        char *name = arena_alloc(arena, POOL_NAME_MAX);

        if (!name)
            return false;
        snprintf(name, POOL_NAME_MAX, "pool_%zu_threads", i);
        budgets[reply->budgets.count++] =
            budget_of(name, handler_pool_busy_threads(pool), handler_pool_size(pool));
    }
    return true;
}

/* ---- The whole ---- */

/* Until the table is frozen, the program's thread may be changing it. */
bool statistics_collect(const shunt_server *server, shunt_arena *arena,
                        shunt_admin_StatsReply *reply)
{
    const struct method_table *table = server->method_table;
    struct totals *totals = arena ? arena_alloc(arena, sizeof *totals) : NULL;
    uint64_t *bounds = totals ? arena_alloc(arena, HISTOGRAM_BUCKETS * sizeof *bounds) : NULL;
    bool is_frozen = table->frozen;

    if (!bounds)
        return false;
    *totals = (struct totals){0};
    *reply = (shunt_admin_StatsReply){
        .version = shunt_str_of(shunt_version()),
        .uptime_ns = (uint64_t)(shunt_now() - server->made_at),
        .workers = (uint32_t)server->worker_count,
        .lanes.items = totals->lanes,
        .fallbacks.items = totals->fallbacks,
        .ports.items = totals->ports,
        .latency_bounds_ns = {bounds, HISTOGRAM_BUCKETS - 1},
    };
    statistics_fill_bounds(bounds);
    for (size_t worker = 0; worker < server->worker_count; worker++)
        add_worker(reply, totals, &server->workers[worker].conns->stats);
    return sum_up_methods(server, is_frozen ? table->entry_count : 0, arena, reply) &&
           list_budgets(server, is_frozen ? table->pool_count : 0, arena, reply);
}

static void get(shunt_request *rq, const shunt_admin_StatsRequest *request, void *server)
{
    shunt_arena *arena = shunt_arena_new();
    shunt_admin_StatsReply reply;

    (void)request;
    admission_exempt(rq);
    admin_reply(rq, &shunt_admin_Stats_Get_method, &reply, arena,
                statistics_collect(server, arena, &reply));
}

static char *make_page(void *server)
{
    shunt_arena *arena = shunt_arena_new();
    shunt_admin_StatsReply reply;
    char *text = statistics_collect(server, arena, &reply) ? prometheus_text(&reply, NULL) : NULL;

    shunt_arena_free(arena);
    return text;
}

void statistics_offer_page(shunt_server *server)
{
    if (!method_table_find(server->method_table, shunt_admin_Stats_Get_method.name))
        return;
    for (size_t i = 0; i < server->worker_count; i++)
        server->workers[i].handshakes.metrics = (struct metrics_page){make_page, server, 0};
}

shunt_status statistics_register(shunt_server *server)
{
    return shunt_admin_Stats_register(server, &(shunt_admin_Stats_handlers){.Get = get}, server);
}
