#include "simulation/network.h"

#include <stdio.h>

#include "bulk/ferry.h"
#include "client/requester.h"
#include "server/responder.h"
#include "simulation/buffers.h"
#include "simulation/heap.h"
#include "simulation/lanes.h"
#include "simulation/programs.h"
#include "wire/lane.h"

enum {
    SERVER_COUNT = FRONT_NODE + 1,
    ROOMY = 1 << 30,
};

struct channel {
    struct router *router;
    struct node *node;
    unsigned server;
    unsigned connections; /* that it wants */
};

struct server {
    struct dispatcher *serving, *draining;
};

static struct channel channels[CHANNEL_COUNT];
static struct server servers[SERVER_COUNT];
static size_t max_message;

static size_t limit_near(size_t typical)
{
    return world.climate.has_tight_limits && one_in(2) ? 1 + typical / 2 + roll(2 * typical)
                                                       : ROOMY;
}

/* ---- Servers ---- */

static struct dispatcher *open_server(unsigned index)
{
    size_t scale = world.climate.scale, max_buffered = limit_near(4 * scale);

    the_heap.is_exempt = true;

    struct catalog *catalog = catalog_new();
    struct dispatcher *dispatcher = dispatcher_new(&world.nodes[index].depot, catalog, max_buffered,
                                                   one_in(2) ? ROOMY : 2 * scale);
    REQUIRE(catalog && dispatcher, "out of memory");
    handlers_register(catalog, &world.nodes[index]);
    catalog_release(catalog);
    the_heap.is_exempt = false;
    dispatcher->max_calls = limit_near(2);
    dispatcher->max_bulk = limit_near(scale);
    dispatcher->copies.limit = limit_near(2 * scale);
    dispatcher->stall_timeout = one_in(4) ? 20 * SHUNT_MS : 60 * SHUNT_SECOND;
    return dispatcher;
}

static void stop_server(struct dispatcher **place, struct dispatcher *successor)
{
    struct dispatcher *dispatcher = *place;

    *place = successor;
    if (!dispatcher)
        return;

    struct scheduler *scheduler = dispatcher->scheduler;
    uintptr_t outer = scheduler_enter(scheduler);
    dispatcher_close_all(dispatcher);
    dispatcher_release(dispatcher);
    scheduler_leave(scheduler, outer);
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
        TRACE("server %u drains", index);
        server->draining = server->serving;
        server->serving = open_server(index);
        dispatcher_say_goodbye(server->draining);
    }
}

static bool go_on_draining(struct server *server)
{
    struct dispatcher *dispatcher = server->draining;

    if (!dispatcher || (!world.is_calm && !one_in(4)))
        return false;

    uintptr_t outer = scheduler_enter(dispatcher->scheduler);
    dispatcher->is_refusing = true;
    dispatcher_close_idle(dispatcher);
    scheduler_leave(dispatcher->scheduler, outer);
    if (!server->draining || !list_empty(&server->draining->responders))
        return false;
    stop_server(&server->draining, NULL);
    return true;
}

/* ---- Channels ---- */

static void on_connection_lost(struct router *router, const char *peer, const char *why)
{
    TRACE("the connection to %s is lost: %s", peer, why);
    REQUIRE(!strstr(why, "broke the protocol"), "%s", why);
    REQUIRE(world.is_disrupted || the_heap.failures, "a connection was lost for no reason: %s",
            why);
    if (!world.is_calm && one_in(3))
        router_set_failure(router, SHUNT_UNAVAILABLE, "no server answers");
    meddle();
}

static void on_news(struct router *router, const char *peer, const char *text)
{
    (void)router, (void)peer, (void)text;
}

static void destroy_router(struct router *router)
{
    scratch_forbid(router, sizeof *router);
}

static struct router *open_router(struct node *node)
{
    struct router *router = scratch_take(sizeof *router);

    router_init(router, &node->scheduler);
    router->max_message = max_message;
    router->max_bulk = limit_near(world.climate.scale);
    router->depot = &node->depot;
    router->wait_for_ready = one_in(2);
    router->connection_lost = on_connection_lost;
    router->tell = on_news;
    router->destroy = destroy_router;
    return router;
}

static void close_channel(struct channel *channel, struct router *successor)
{
    struct router *router = channel->router;
    uintptr_t outer = scheduler_enter(&channel->node->scheduler);

    TRACE("channel %td is closed", channel - channels);
    channel->router = successor;
    router_close(router);
    scheduler_leave(&channel->node->scheduler, outer);
    router_release(router);
}

static struct terms choose_terms(const struct channel *channel)
{
    struct terms terms = {.max_message = max_message};

    terms.stream_window = STREAM_MIN_WINDOW + (one_in(4) ? (uint32_t)roll(100000) : 0);
    terms.max_calls = one_in(3) ? 1 + (uint32_t)roll(3) : 64;
    terms.same_clock = one_in(2);
    terms.peer_clock_offset = terms.same_clock ? 0 : (shunt_time)roll(SHUNT_MS);
    snprintf(terms.peer, sizeof terms.peer, "channel-%td", channel - channels);
    return terms;
}

static bool connect_channel(struct channel *channel)
{
    struct node *far = &world.nodes[channel->server];
    shunt_lane *client_lane, *server_lane;
    unsigned count = 0;

    list_for_each (link, &channel->router->ready)
        count++;
    if (count >= channel->connections)
        return false;

    struct terms terms = choose_terms(channel);
    lanes_connect(channel->node, far, &client_lane, &server_lane);
    if (!responder_open(servers[channel->server].serving, server_lane, &terms))
        lane_abandon(&far->scheduler, server_lane);
    if (requester_open(channel->router, client_lane, &terms))
        router_set_failure(channel->router, SHUNT_OK, NULL);
    else
        lane_abandon(&channel->node->scheduler, client_lane);
    return true;
}

/* ---- All of them ---- */

void network_begin(void)
{
    max_message = 1000 + limit_near(world.climate.scale) / 2;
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
        channel->router = open_router(channel->node);
    }
}

struct router *network_router(unsigned channel)
{
    return channels[channel].router;
}

bool network_step(void)
{
    bool has_worked = false;

    for (size_t i = 0; i < CHANNEL_COUNT; i++)
        has_worked |= connect_channel(&channels[i]);
    for (size_t i = 0; i < SERVER_COUNT; i++)
        has_worked |= go_on_draining(&servers[i]);
    return has_worked;
}

void network_restart_something(void)
{
    struct channel *channel = &channels[roll(CHANNEL_COUNT)];

    world.is_disrupted = true;
    if (one_in(4))
        close_channel(channel, open_router(channel->node));
    else
        restart_server(channel->server);
}

static void check_idle(const struct connection *connection)
{
    const struct ferry *ferry = connection->ferry;

    REQUIRE(connection->budget.used == 0, "%zu bytes are still charged", connection->budget.used);
    REQUIRE(connection->partial_count == 0, "a large frame is left unfinished");
    REQUIRE(!outbox_congested(&connection->outbox) && connection->outbox.taken_tracks == 0,
            "an outbox is not empty");
    REQUIRE(!ferry || (ferry->piece_count == 0 && ferry->pull_count == 0 &&
                       ferry->unacknowledged == 0 && list_empty(&ferry->receipts)),
            "a ferry is not empty");
}

static void check_requester(const struct requester *requester)
{
    for (uint32_t slot = 0; slot < requester->slot_count; slot++)
        REQUIRE(!requester->slots[slot]->busy, "slot %u of %s is still busy", slot,
                requester->connection.terms.peer);
    check_idle(&requester->connection);
}

void network_check_idle(void)
{
    for (size_t i = 0; i < CHANNEL_COUNT; i++) {
        REQUIRE(list_empty(&channels[i].router->leaving), "a client stays with a draining server");
        list_for_each (link, &channels[i].router->ready)
            check_requester(container_of(link, struct requester, link));
    }
    for (size_t i = 0; i < SERVER_COUNT; i++) {
        const struct dispatcher *dispatcher = servers[i].serving;

        REQUIRE(!servers[i].draining, "a drain does not end");
        REQUIRE(dispatcher->call_count == 0 && dispatcher->budget.used == 0,
                "server %zu still counts %zu calls and %zu bytes", i, dispatcher->call_count,
                dispatcher->budget.used);
        REQUIRE(dispatcher->in_hand.used == 0 && dispatcher->copies.used == 0,
                "server %zu still counts a stream's message or a copy of bulk", i);
        list_for_each (link, &dispatcher->responders)
            check_idle(&container_of(link, struct responder, link)->connection);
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
