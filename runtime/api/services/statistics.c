/* Adds up what a server's workers have counted, while they go on counting. */
#include "api/services/admin.h"
#include "base/arena.h"

enum {
    STATUS_COUNT = SHUNT_UNAUTHENTICATED + 1
};

struct totals {
    shunt_admin_LaneStats lanes[LANE_COUNTERS_MAX];
    shunt_admin_Fallback fallbacks[LANE_COUNTERS_MAX];
    shunt_admin_PortStats ports[PORT_COUNTERS_MAX];
    uint64_t bounds[LATENCY_BUCKETS - 1];
};

/* What a MethodStats points to. */
struct method_totals {
    shunt_admin_MethodStats_ErrorsEntry errors[STATUS_COUNT];
    uint64_t latencies[LATENCY_BUCKETS];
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

static shunt_admin_MethodStats sum_up_method(const shunt_server *server, size_t entry,
                                             struct method_totals *totals)
{
    shunt_admin_MethodStats sum = {
        .name = shunt_str_of(server->method_table->entries[entry].method->name),
        .errors.items = totals->errors,
        .latency_counts = {totals->latencies, LATENCY_BUCKETS},
    };
    uint64_t errors[STATUS_COUNT] = {0};

    *totals = (struct method_totals){0};
    for (size_t worker = 0; worker < server->worker_count; worker++) {
        const struct method_stats *methods = server->workers[worker].conns->stats.methods;

        if (!methods)
            continue;
        for (size_t i = 0; i < STATUS_COUNT; i++)
            errors[i] += methods[entry].errors[i];
        for (size_t i = 0; i < LATENCY_BUCKETS; i++)
            totals->latencies[i] += methods[entry].latencies[i];
        sum.latency_sum_ns += methods[entry].latency_sum;
        sum.calls += methods[entry].calls;
    }
    for (uint32_t status = 1; status < STATUS_COUNT; status++)
        if (errors[status] > 0)
            totals->errors[sum.errors.count++] =
                (shunt_admin_MethodStats_ErrorsEntry){status, errors[status]};
    return sum;
}

static void get(shunt_request *rq, const shunt_admin_StatsRequest *request, void *state)
{
    const shunt_server *server = state;
    size_t count = server->method_table->entry_count;
    shunt_arena *arena = shunt_arena_new();
    shunt_admin_MethodStats *methods = arena ? arena_alloc(arena, count * sizeof *methods) : NULL;
    struct method_totals *of_methods =
        methods ? arena_alloc(arena, count * sizeof *of_methods) : NULL;
    struct totals totals = {0};
    shunt_admin_StatsReply reply = {
        .version = shunt_str_of(shunt_version()),
        .uptime_ns = (uint64_t)(shunt_now() - server->made_at),
        .workers = (uint32_t)server->worker_count,
        .lanes.items = totals.lanes,
        .fallbacks.items = totals.fallbacks,
        .ports.items = totals.ports,
        .methods = {methods, count},
        .latency_bounds_ns = {totals.bounds, COUNT_OF(totals.bounds)},
    };

    (void)request;
    for (size_t i = 0; i < COUNT_OF(totals.bounds); i++)
        totals.bounds[i] = (uint64_t)LATENCY_FIRST_BOUND << i;
    for (size_t worker = 0; worker < server->worker_count; worker++)
        add_worker(&reply, &totals, &server->workers[worker].conns->stats);
    for (size_t entry = 0; of_methods && entry < count; entry++)
        methods[entry] = sum_up_method(server, entry, &of_methods[entry]);
    admin_reply(rq, &shunt_admin_Stats_Get_method, &reply, arena, of_methods != NULL);
}

shunt_status statistics_register(shunt_server *server)
{
    return shunt_admin_Stats_register(server, &(shunt_admin_Stats_handlers){.Get = get}, server);
}
