#include "api/acceptor.h"

#include <netinet/in.h>
#include <stdio.h>

#include "process/log.h"
#include "wireup/lookup.h"

enum {
    PORT_TRIES = 8
};

/* One connection manager on one endpoint. */
struct door {
    struct door *next;
    struct station *station;
    const shunt_transport *transport;
    shunt_listener *listener;
};

/* One address that the program listens on. */
struct station {
    struct station *next;
    struct acceptor *acceptor;
    struct door *doors;
    struct plan plan;
    uint16_t port;
    char address[TRANSPORT_NAME_MAX + 3 + sizeof(struct address_text)];
};

static void set_paused(struct acceptor *acceptor, bool paused)
{
    if (acceptor->is_paused == paused)
        return;
    acceptor->is_paused = paused;
    for (struct station *station = acceptor->stations; station; station = station->next)
        for (struct door *door = station->doors; door; door = door->next)
            if (door->transport->cm->pause)
                door->transport->cm->pause(door->listener, paused);
}

void acceptor_review(struct acceptor *acceptor)
{
    set_paused(acceptor, acceptor->is_held ||
                             acceptor->census->handshakes >= acceptor->census->max_handshakes);
}

/* Of equals, each in turn. */
static struct shard *least_busy(struct acceptor *acceptor)
{
    size_t best = acceptor->next_shard % acceptor->shard_count;

    for (size_t step = 1; step < acceptor->shard_count; step++) {
        size_t index = (acceptor->next_shard + step) % acceptor->shard_count;

        if (acceptor->shards[index].load < acceptor->shards[best].load)
            best = index;
    }
    acceptor->next_shard = best + 1;
    return &acceptor->shards[best];
}

static void on_arrived(shunt_listener *listener, void *incoming)
{
    const struct door *door = listener->owner;
    struct acceptor *acceptor = door->station->acceptor;
    const struct census *census = acceptor->census;
    bool has_room = census->handshakes < census->max_handshakes;
    struct arrival *arrival = has_room ? malloc(sizeof *arrival) : NULL;

    if (!arrival) {
        log_line(warning_level(census->scheduler), "dropped a new %s connection: %s",
                 door->transport->name,
                 has_room ? "out of memory" : "SHUNT_MAX_HANDSHAKES are unfinished");
        door->transport->cm->reject(incoming);
        return;
    }
    *arrival = (struct arrival){
        .transport = door->transport, .incoming = incoming, .plan = &door->station->plan};
    if (census->connections >= census->max_connections)
        arrival->refusal = "it has as many connections as SHUNT_MAX_CONNECTIONS allows";
    acceptor->catalog->frozen = true;
    shard_receive(least_busy(acceptor), arrival);
    acceptor_review(acceptor);
}

static void close_doors(struct station *station)
{
    while (station->doors) {
        struct door *door = station->doors;

        station->doors = door->next;
        door->transport->cm->unlisten(door->listener);
        free(door);
    }
}

static bool is_wildcard(const struct endpoint *endpoint)
{
    return strncmp(endpoint->text, "0.0.0.0:", 8) == 0 || strncmp(endpoint->text, "[::]:", 5) == 0;
}

/* Whether the first takes the clients of the second, given one port. */
static bool covers(const struct endpoint *wide, const struct endpoint *narrow)
{
    return is_wildcard(wide) &&
           (wide->address.ss_family == AF_INET6 || narrow->address.ss_family == AF_INET);
}

/* If what uses the address is this very server, says so in the last error. */
static void explain_overlap(const struct station *station, const void *address, socklen_t length)
{
    struct endpoint wanted;

    endpoint_init(&wanted, address, length);
    for (const struct station *other = station->acceptor->stations; other; other = other->next) {
        for (const struct door *door = other->doors; door; door = door->next) {
            struct endpoint own;

            endpoint_init(&own, &door->listener->address, sizeof door->listener->address);
            if (strcmp(own.text, wanted.text) == 0)
                shunt_error(SHUNT_ALREADY_EXISTS,
                            "this server already listens there, as %s; listen only once",
                            other->address);
            else if (other->port == station->port &&
                     (covers(&own, &wanted) || covers(&wanted, &own)))
                shunt_error(SHUNT_ALREADY_EXISTS,
                            "this server already listens on %s, and the two overlap; listen only "
                            "on :%u, which covers every IPv4 and IPv6 address",
                            other->address, station->port);
        }
    }
}

static shunt_status open_door(struct station *station, const char *manager,
                              struct endpoint endpoint)
{
    const struct driver *driver;
    shunt_listener *listener;
    shunt_status status = site_driver(station->acceptor->site, manager, &driver);

    if (status != SHUNT_OK)
        return status;
    if (!driver->transport->cm)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "%s is not a connection manager", manager);

    struct door *door = malloc(sizeof *door);
    if (!door)
        return error_no_memory();
    sockaddr_set_port(&endpoint.address, station->port);
    status = driver->transport->cm->listen(driver->context, (struct sockaddr *)&endpoint.address,
                                           endpoint.length, &listener);
    if (status == SHUNT_ALREADY_EXISTS)
        explain_overlap(station, &endpoint.address, endpoint.length);
    if (status != SHUNT_OK) {
        free(door);
        return status;
    }
    *door = (struct door){station->doors, station, driver->transport, listener};
    listener->arrived = on_arrived;
    listener->owner = station->doors = door;
    station->port = sockaddr_port(&listener->address);
    return SHUNT_OK;
}

/*
 * The client's last resort comes first, and must open. It picks the port; the others are welcome
 * but may be missing.
 */
static shunt_status open_endpoint(struct station *station, const struct endpoint *endpoint,
                                  bool is_for_all)
{
    struct plan plan = station->plan;

    plan.wireup_was_chosen |= is_for_all;
    struct names managers = plan_wireup_for(&plan, endpoint);
    shunt_status status = open_door(station, managers.of[managers.count - 1], *endpoint);

    for (size_t i = managers.count - 1; i-- > 0 && status == SHUNT_OK;)
        if (open_door(station, managers.of[i], *endpoint) != SHUNT_OK)
            log_line(SHUNT_LOG_INFO, "not listening by %s on %s: %s", managers.of[i],
                     endpoint->text, shunt_last_error());
    return status;
}

static shunt_status open_wildcard(struct station *station)
{
    struct sockaddr_in6 any6 = {.sin6_family = AF_INET6};
    struct sockaddr_in any4 = {.sin_family = AF_INET};
    struct endpoint endpoint;

    endpoint_init(&endpoint, &any6, sizeof any6);
    shunt_status status = open_endpoint(station, &endpoint, true);
    if (status != SHUNT_UNAVAILABLE)
        return status;
    log_line(SHUNT_LOG_INFO, "not listening on IPv6: %s", shunt_last_error());
    endpoint_init(&endpoint, &any4, sizeof any4);
    return open_endpoint(station, &endpoint, true);
}

/* A name may have addresses that this host lacks, such as localhost's ::1. */
static shunt_status open_resolved(struct station *station, const struct resolution *resolution)
{
    shunt_status status = shunt_error(SHUNT_UNAVAILABLE, "%s", resolution->problems);

    for (size_t i = 0; i < resolution->count; i++) {
        const struct endpoint *endpoint = &resolution->endpoints[i];

        status = open_endpoint(station, endpoint, is_wildcard(endpoint));
        if (status != SHUNT_OK && status != SHUNT_UNAVAILABLE)
            return status;
        if (status != SHUNT_OK && resolution->count > 1)
            log_line(SHUNT_LOG_INFO, "not listening on %s: %s", endpoint->text, shunt_last_error());
    }
    return station->doors ? SHUNT_OK : status;
}

static shunt_status open_station(struct station *station, const struct address_list *addresses)
{
    const struct address *address = &addresses->items[0];
    struct resolution resolution;
    shunt_status status;

    station->port = address->port;
    if (!address->host[0])
        return open_wildcard(station);
    resolve(addresses, NULL, &resolution);
    /* A port that was free on one endpoint may be taken on the next. */
    for (int tries = 1;; tries++) {
        status = open_resolved(station, &resolution);
        if (status != SHUNT_ALREADY_EXISTS || address->port || address->is_unix ||
            tries == PORT_TRIES)
            break;
        close_doors(station);
        station->port = 0;
    }
    free(resolution.endpoints);
    return status;
}

static void announce(struct station *station, struct address_list *addresses)
{
    addresses->items[0].port = station->port;
    snprintf(station->address, sizeof station->address, "%s%s%s", addresses->demand,
             addresses->demand[0] ? "://" : "", address_text(&addresses->items[0]).text);
    for (const struct door *door = station->doors; door; door = door->next) {
        const shunt_listener *listener = door->listener;
        struct endpoint endpoint;

        endpoint_init(&endpoint, &listener->address, sizeof listener->address);
        log_line(SHUNT_LOG_INFO, "listening by %s on %s%s%s", door->transport->name, endpoint.text,
                 listener->detail[0] ? ", " : "", listener->detail);
    }
}

static shunt_status add_station(struct acceptor *acceptor, struct address_list *addresses)
{
    struct station *station = malloc(sizeof *station), **last = &acceptor->stations;

    if (!station)
        return error_no_memory();
    *station = (struct station){.acceptor = acceptor, .plan = acceptor->plan};

    shunt_status status = plan_demand(&station->plan, addresses->demand, true);
    if (status == SHUNT_OK)
        status = open_station(station, addresses);
    if (status != SHUNT_OK) {
        close_doors(station);
        free(station);
        return shunt_error(status, "cannot listen on %s: %s",
                           address_text(&addresses->items[0]).text, shunt_last_error());
    }
    announce(station, addresses);
    while (*last)
        last = &(*last)->next;
    *last = station;
    return SHUNT_OK;
}

shunt_status acceptor_listen(struct acceptor *acceptor, const char *address)
{
    struct address_list *addresses;
    shunt_status status = address_list_parse(address, &addresses);

    if (status != SHUNT_OK)
        return status;
    if (addresses->count > 1)
        status = shunt_error(SHUNT_INVALID_ARGUMENT,
                             "a list is for clients; call shunt_server_listen() for each address");
    else
        status = add_station(acceptor, addresses);
    free(addresses);
    return status;
}

const char *acceptor_address(const struct acceptor *acceptor, size_t index)
{
    const struct station *station = acceptor->stations;

    for (; station && index > 0; index--)
        station = station->next;
    return station ? station->address : NULL;
}

void acceptor_close(struct acceptor *acceptor)
{
    for (struct station *station = acceptor->stations; station; station = station->next)
        close_doors(station);
}

void acceptor_destroy(struct acceptor *acceptor)
{
    acceptor_close(acceptor);
    while (acceptor->stations) {
        struct station *station = acceptor->stations;

        acceptor->stations = station->next;
        free(station);
    }
}
