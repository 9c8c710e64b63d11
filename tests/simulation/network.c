#include "simulation/network.h"

#include <stdio.h>

#include "bulk/bulk_conn.h"
#include "client/client_conn.h"
#include "server/admission.h"
#include "server/drain.h"
#include "simulation/buffers.h"
#include "simulation/heap.h"
#include "simulation/lanes.h"
#include "simulation/programs.h"
#include "wire/lane.h"

enum {
    SERVER_COUNT = FRONT_NODE + 1,
    ROOMY = 1 << 30,
    OVERLOAD_CALLS = 2, /* of a server, and of each of its connections */
};

struct channel {
    struct call_queue *queue;
    struct node *node;
    unsigned server;
    unsigned connections; /* that it wants */
};

struct server {
    struct server_conn_set *serving, *draining;
};

static struct channel channels[CHANNEL_COUNT];
static struct server servers[SERVER_COUNT];
static size_t max_message;

static size_t limit_near(size_t typical)
{
    return world.profile.has_tight_limits && one_in(2) ? 1 + typical / 2 + roll(2 * typical)
                                                       : ROOMY;
}

/* ---- Servers ---- */

static struct server_conn_set *open_server(unsigned index)
{
    size_t scale = world.profile.scale;
    struct server_limits limits = {.max_buffered = limit_near(4 * scale)};

    limits.max_calls = world.profile.is_overloaded ? OVERLOAD_CALLS : limit_near(2);
    limits.bulk_budget = one_in(2) ? ROOMY : 2 * scale;
    limits.worker_count = one_in(2) ? 1 : 16;
    the_heap.is_exempt = true;

    struct method_table *method_table = method_table_new();
    struct server_conn_set *conns =
        server_conn_set_new(&world.nodes[index].bulk_worker, method_table, &limits, NULL);
    REQUIRE(method_table && conns, "out of memory");
    handlers_register(method_table, &world.nodes[index]);
    method_table_release(method_table);
    the_heap.is_exempt = false;
    if (world.profile.is_overloaded)
        conns->replies.limit = 1 + roll(4 * scale);
    conns->max_bulk = limit_near(scale);
    conns->totals->copies.limit = limit_near(2 * scale);
    conns->stall_timeout = one_in(4) ? 20 * SHUNT_MS : 60 * SHUNT_SECOND;
    return conns;
}

static void stop_server(struct server_conn_set **place, struct server_conn_set *successor)
{
    struct server_conn_set *conns = *place;

    *place = successor;
    if (!conns)
        return;

    struct scheduler *scheduler = conns->scheduler;
    uintptr_t outer = scheduler_enter(scheduler);
    server_conn_set_close_all(conns);
    server_conn_set_release(conns);
    scheduler_leave(scheduler, outer);
}

static void drain_server(unsigned index)
{
    struct server *server = &servers[index];

    TRACE("server %u drains", index);
    server->draining = server->serving;
    server->serving = open_server(index);
    drain_begin(server->draining);
}

static void restart_server(unsigned index)
{
    struct server *server = &servers[index];

    if (server->draining) {
        TRACE("the drain of server %u is cut short", index);
        stop_server(&server->draining, NULL);
    } else if (one_in(3)) {
        TRACE("server %u stops", index);
        stop_server(&server->serving, open_server(index));
    } else {
        drain_server(index);
    }
}

static void catch_up_lanes(void)
{
    for (size_t i = 0; i < NODE_COUNT; i++)
        lanes_catch_up(&world.nodes[i]);
}

/* The servers' workers run throughout the checks. The client's may be away for all of them. */
static void check_drain_for_long(struct server *server)
{
    for (unsigned checks = 0; checks <= DRAIN_IDLE_CHECKS && server->draining; checks++) {
        struct scheduler *scheduler = server->draining->scheduler;
        uintptr_t outer = scheduler_enter(scheduler);

        drain_check(server->draining);
        scheduler_leave(scheduler, outer);
        for (size_t i = 0; i < NODE_COUNT && (checks < 6 || checks == DRAIN_IDLE_CHECKS); i++) {
            catch_up_lanes();
            if (i != CLIENT_NODE)
                node_round(&world.nodes[i]);
        }
    }
    catch_up_lanes();
    world.nodes[CLIENT_NODE].scheduler.stale_at = 0;
}

static bool go_on_draining(struct server *server)
{
    if (!server->draining || (!world.is_draining && !one_in(2)))
        return false;
    check_drain_for_long(server);
    if (!server->draining || !list_empty(&server->draining->open))
        return false;
    stop_server(&server->draining, NULL);
    return true;
}

/* In place of a timer, while the clock stands still. */
static void review_waiting_calls(struct server_conn_set *conns)
{
    if (!conns)
        return;
    coverage[SAW_WAIT_FOR_CALLS] += !list_empty(&conns->queued);
    coverage[SAW_WAIT_FOR_REPLIES] += !list_empty(&conns->throttled);
    coverage[SAW_HOLD] += !list_empty(&conns->holding);
    if (world.is_draining)
        admission_review(conns);
}

/* ---- Channels ---- */

static void on_connection_lost(struct call_queue *queue, const char *peer, const char *why)
{
    TRACE("the connection to %s is lost: %s", peer, why);
    REQUIRE(!strstr(why, "broke the protocol"), "%s", why);
    REQUIRE(world.is_disrupted || the_heap.failures ||
                (world.profile.drains && strstr(why, "is shutting down")),
            "a connection was lost for no reason: %s", why);
    if (world.is_disrupted && !world.is_draining && one_in(3))
        call_queue_set_failure(queue, SHUNT_UNAVAILABLE, "no server answers");
    reenter();
}

static void on_news(struct call_queue *queue, const char *peer, const char *text)
{
    (void)queue, (void)peer, (void)text;
}

static void destroy_call_queue(struct call_queue *queue)
{
    scratch_forbid(queue, sizeof *queue);
}

static struct call_queue *open_call_queue(struct node *node)
{
    struct call_queue *queue = scratch_take(sizeof *queue);

    call_queue_init(queue, &node->scheduler);
    queue->max_message = max_message;
    queue->max_bulk = limit_near(world.profile.scale);
    queue->bulk_worker = &node->bulk_worker;
    queue->wait_for_ready = one_in(2);
    queue->connection_lost = on_connection_lost;
    queue->tell = on_news;
    queue->destroy = destroy_call_queue;
    return queue;
}

static void close_channel(struct channel *channel, struct call_queue *successor)
{
    struct call_queue *queue = channel->queue;
    uintptr_t outer = scheduler_enter(&channel->node->scheduler);

    TRACE("channel %td is closed", channel - channels);
    channel->queue = successor;
    call_queue_close(queue);
    scheduler_leave(&channel->node->scheduler, outer);
    call_queue_release(queue);
}

static struct conn_params choose_params(const struct channel *channel)
{
    struct conn_params params = {.max_message = max_message};

    params.stream_window = STREAM_MIN_WINDOW + (one_in(4) ? (uint32_t)roll(100000) : 0);
    params.max_calls = one_in(3) ? 1 + (uint32_t)roll(3) : 64;
    if (world.profile.is_overloaded)
        params.max_calls = OVERLOAD_CALLS;
    params.same_clock = one_in(2);
    params.peer_clock_offset = params.same_clock ? 0 : (shunt_time)roll(SHUNT_MS);
    snprintf(params.peer, sizeof params.peer, "channel-%td", channel - channels);
    return params;
}

static bool connect_channel(struct channel *channel)
{
    struct node *far = &world.nodes[channel->server];
    shunt_lane *client_lane, *server_lane;
    unsigned count = 0;

    list_for_each (link, &channel->queue->ready)
        count++;
    if (count >= channel->connections)
        return false;

    struct conn_params params = choose_params(channel);
    lanes_connect(channel->node, far, &client_lane, &server_lane);
    if (!server_conn_open(servers[channel->server].serving, server_lane, &params))
        lane_abandon(&far->scheduler, server_lane);
    if (client_conn_open(channel->queue, client_lane, &params))
        call_queue_set_failure(channel->queue, SHUNT_OK, NULL);
    else
        lane_abandon(&channel->node->scheduler, client_lane);
    return true;
}

/* ---- All of them ---- */

void network_begin(void)
{
    max_message = 1000 + limit_near(world.profile.scale) / 2;
    for (unsigned i = 0; i < SERVER_COUNT; i++)
        servers[i] = (struct server){.serving = open_server(i)};
    for (unsigned i = 0; i < CHANNEL_COUNT; i++) {
        struct channel *channel = &channels[i];
        bool is_of_front = i == CHANNEL_OF_FRONT;

        channel->node = &world.nodes[!is_of_front ? CLIENT_NODE
                                     : one_in(2)  ? FRONT_NODE
                                                  : SIDE_NODE];
        channel->server =
            is_of_front || (i == CHANNEL_TO_EITHER && one_in(2)) ? BACK_NODE : FRONT_NODE;
        channel->connections = one_in(6) ? 2 : 1;
        channel->queue = open_call_queue(channel->node);
    }
}

struct call_queue *network_call_queue(unsigned channel)
{
    return channels[channel].queue;
}

bool network_step(void)
{
    bool has_worked = false;

    for (size_t i = 0; i < CHANNEL_COUNT; i++)
        has_worked |= connect_channel(&channels[i]);
    for (size_t i = 0; i < SERVER_COUNT; i++) {
        has_worked |= go_on_draining(&servers[i]);
        review_waiting_calls(servers[i].serving);
        review_waiting_calls(servers[i].draining);
    }
    return has_worked;
}

void network_restart_something(void)
{
    struct channel *channel = &channels[roll(CHANNEL_COUNT)];

    world.is_disrupted = true;
    if (one_in(4))
        close_channel(channel, open_call_queue(channel->node));
    else
        restart_server(channel->server);
}

void network_drain_something(void)
{
    unsigned index = (unsigned)roll(SERVER_COUNT);

    if (!servers[index].draining)
        drain_server(index);
}

static void check_idle(const struct connection *connection)
{
    const struct bulk_conn *bulk_conn = connection->bulk_conn;

    REQUIRE(connection->budget.used == 0, "%zu bytes are still charged", connection->budget.used);
    REQUIRE(connection->partial_count == 0, "a large frame is left unfinished");
    REQUIRE(!outbox_congested(&connection->outbox) && connection->outbox.taken_tracks == 0,
            "an outbox is not empty");
    REQUIRE(!bulk_conn || (bulk_conn->piece_count == 0 && bulk_conn->pull_count == 0 &&
                           bulk_conn->ahead_count == 0 && bulk_conn->early_count == 0 &&
                           bulk_conn->unacknowledged == 0 && list_empty(&bulk_conn->rxs)),
            "a bulk_conn is not empty");
}

static void check_conn(const struct client_conn *conn)
{
    for (uint32_t slot = 0; slot < conn->slot_count; slot++)
        REQUIRE(!conn->slots[slot]->busy, "slot %u of %s is still busy", slot,
                conn->base.params.peer);
    check_idle(&conn->base);
}

void network_check_idle(void)
{
    for (size_t i = 0; i < CHANNEL_COUNT; i++) {
        REQUIRE(list_empty(&channels[i].queue->leaving), "a client stays with a draining server");
        list_for_each (link, &channels[i].queue->ready)
            check_conn(container_of(link, struct client_conn, link));
    }
    for (size_t i = 0; i < SERVER_COUNT; i++) {
        const struct server_conn_set *conns = servers[i].serving;

        REQUIRE(!servers[i].draining, "a drain does not end");
        REQUIRE(conns->call_count == 0 && conns->received.used + conns->replies.used == 0,
                "server %zu still counts %zu calls and %zu bytes", i, conns->call_count,
                conns->received.used + conns->replies.used);
        REQUIRE(conns->totals->calls == 0 && conns->totals->waiting_calls == 0 &&
                    conns->totals->received == 0 && conns->totals->replies == 0,
                "server %zu still tells its other workers of calls or bytes", i);
        REQUIRE(conns->totals->decoded.used == 0 && conns->totals->copies.used == 0,
                "server %zu still counts a stream's message or a copy of bulk", i);
        list_for_each (link, &conns->open)
            check_idle(&container_of(link, struct server_conn, link)->base);
    }
}

void network_end(void)
{
    for (size_t i = 0; i < SERVER_COUNT; i++) {
        stop_server(&servers[i].draining, NULL);
        stop_server(&servers[i].serving, NULL);
    }
    for (size_t i = 0; i < CHANNEL_COUNT; i++)
        close_channel(&channels[i], NULL);
}
