#include "api/acceptor.h"

#include <netinet/in.h>
#include <stdio.h>

#include "api/inherited_sockets.h"
#include "process/log.h"
#include "wireup/lookup.h"

enum {
    PORT_TRIES = 8
};

/* One connection manager on one endpoint. */
struct listener {
    struct listener *next;
    struct listen_address *addr;
    const shunt_transport *transport;
    shunt_listener *handle;
};

/* One address that the program listens on. */
struct listen_address {
    struct listen_address *next;
    struct acceptor *acceptor;
    struct listener *listeners;
    struct wireup_config config;
    int inherited_fd; /* or -1 */
    uint16_t port;
    char address[TRANSPORT_NAME_MAX + 3 + sizeof(struct address_text)];
};

void acceptor_review(struct acceptor *acceptor)
{
    const struct server_counts *counts = acceptor->counts;
    bool paused = acceptor->is_held || counts->handshakes >= counts->max_handshakes;

    if (acceptor->is_paused == paused)
        return;
    acceptor->is_paused = paused;
    for (struct listen_address *addr = acceptor->addresses; addr; addr = addr->next)
        for (struct listener *listener = addr->listeners; listener; listener = listener->next)
            if (listener->transport->cm->pause)
                listener->transport->cm->pause(listener->handle, paused);
}

/* Of equals, each in turn. */
static struct server_worker *least_busy(struct acceptor *acceptor)
{
    size_t best = acceptor->next_worker % acceptor->worker_count;

    for (size_t step = 1; step < acceptor->worker_count; step++) {
        size_t index = (acceptor->next_worker + step) % acceptor->worker_count;

        if (acceptor->workers[index].load < acceptor->workers[best].load)
            best = index;
    }
    acceptor->next_worker = best + 1;
    return &acceptor->workers[best];
}

static void on_arrived(shunt_listener *handle, void *incoming)
{
    const struct listener *listener = handle->owner;
    struct acceptor *acceptor = listener->addr->acceptor;
    const struct server_counts *counts = acceptor->counts;
    bool has_room = counts->handshakes < counts->max_handshakes;
    struct arrival *arrival = has_room ? malloc(sizeof *arrival) : NULL;

    if (!arrival) {
        log_line(warning_level(counts->scheduler), "dropped a new %s connection: %s",
                 listener->transport->name,
                 has_room ? "out of memory" : "SHUNT_MAX_HANDSHAKES are unfinished");
        listener->transport->cm->reject(incoming);
        return;
    }
    *arrival = (struct arrival){
        .transport = listener->transport, .incoming = incoming, .config = &listener->addr->config};
    if (counts->connections >= counts->max_connections)
        arrival->refusal = "it has as many connections as SHUNT_MAX_CONNECTIONS allows";
    method_table_freeze(acceptor->method_table);
    server_worker_receive(least_busy(acceptor), arrival);
    acceptor_review(acceptor);
}

static void close_listeners(struct listen_address *addr)
{
    while (addr->listeners) {
        struct listener *listener = addr->listeners;

        addr->listeners = listener->next;
        listener->transport->cm->unlisten(listener->handle);
        free(listener);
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
static void explain_overlap(const struct listen_address *addr, const struct endpoint *endpoint)
{
    struct endpoint wanted;

    endpoint_init(&wanted, &endpoint->address, endpoint->length); /* its port has changed */
    for (struct listen_address *other = addr->acceptor->addresses; other; other = other->next) {
        for (struct listener *listener = other->listeners; listener; listener = listener->next) {
            struct endpoint own;

            endpoint_init(&own, &listener->handle->address, sizeof listener->handle->address);
            if (strcmp(own.text, wanted.text) == 0)
                shunt_error(SHUNT_ALREADY_EXISTS,
                            "this server already listens there, as %s; listen only once",
                            other->address);
            else if (other->port == addr->port && (covers(&own, &wanted) || covers(&wanted, &own)))
                shunt_error(SHUNT_ALREADY_EXISTS,
                            "this server already listens on %s, and the two overlap; listen only "
                            "on :%u, which covers every IPv4 and IPv6 address",
                            other->address, addr->port);
        }
    }
}

static shunt_status listen_by(const struct listen_address *addr,
                              const struct transport_context *opened,
                              const struct endpoint *endpoint, shunt_listener **handle)
{
    const struct sockaddr *address = (const struct sockaddr *)&endpoint->address;

    if (strcmp(opened->transport->name, "tcp") == 0 && addr->inherited_fd >= 0)
        return socket_listeners.inherited(opened->context, addr->inherited_fd, handle);
    if (address->sa_family == AF_UNIX && addr->acceptor->socket_mode)
        return socket_listeners.with_mode(opened->context, address, endpoint->length,
                                          addr->acceptor->socket_mode, handle);
    return opened->transport->cm->listen(opened->context, address, endpoint->length, handle);
}

static shunt_status open_listener(struct listen_address *addr, const char *manager,
                                  struct endpoint endpoint)
{
    const struct transport_context *opened;
    shunt_listener *handle;
    shunt_status status = transport_set_get(addr->acceptor->transports, manager, &opened);

    if (status != SHUNT_OK)
        return status;
    if (!opened->transport->cm)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "%s is not a connection manager", manager);

    struct listener *listener = malloc(sizeof *listener);
    if (!listener)
        return error_no_memory();
    sockaddr_set_port(&endpoint.address, addr->port);
    status = listen_by(addr, opened, &endpoint, &handle);
    if (status == SHUNT_ALREADY_EXISTS)
        explain_overlap(addr, &endpoint);
    if (status != SHUNT_OK) {
        free(listener);
        return status;
    }
    *listener = (struct listener){addr->listeners, addr, opened->transport, handle};
    handle->arrived = on_arrived;
    handle->owner = addr->listeners = listener;
    addr->port = sockaddr_port(&handle->address);
    return SHUNT_OK;
}

/* An inherited socket is tcp's, whatever the settings say. */
static struct names with_tcp_last(const struct names *managers)
{
    struct names names = {0};

    for (size_t i = 0; i < managers->count && names.count < NAMES_MAX - 1; i++)
        if (strcmp(managers->of[i], "tcp") != 0)
            names_add(&names, managers->of[i]);
    names_add(&names, "tcp");
    return names;
}

static struct names managers_for(struct listen_address *addr, const struct endpoint *endpoint,
                                 bool is_for_all)
{
    struct wireup_config config = addr->config;
    struct names kept = {0};

    config.wireup_was_chosen |= is_for_all;
    struct names all = wireup_config_managers(&config, endpoint);
    if (addr->inherited_fd >= 0)
        all = with_tcp_last(&all);
    if (config.wireup_is_demanded &&
        transport_set_needs_upgrade(addr->acceptor->transports, all.of[0], &endpoint->address))
        return (struct names){1, {"tcp"}};
    for (size_t i = 0; i < all.count; i++) {
        if (names_have(&all, "tcp") &&
            transport_set_uses_tcp_port(addr->acceptor->transports, all.of[i], &endpoint->address,
                                        true))
            log_line(SHUNT_LOG_INFO,
                     "not listening by %s on %s: it would take the port from tcp; clients get "
                     "that lane once they have connected by tcp",
                     all.of[i], endpoint->text);
        else
            memcpy(kept.of[kept.count++], all.of[i], sizeof *kept.of);
    }
    return kept;
}

/*
 * The client's last resort comes first, and must open. It picks the port; the others are welcome
 * but may be missing.
 */
static shunt_status open_endpoint(struct listen_address *addr, const struct endpoint *endpoint,
                                  bool is_for_all)
{
    struct names managers = managers_for(addr, endpoint, is_for_all);
    shunt_status status = open_listener(addr, managers.of[managers.count - 1], *endpoint);

    for (size_t i = managers.count - 1; i-- > 0 && status == SHUNT_OK;)
        if (open_listener(addr, managers.of[i], *endpoint) != SHUNT_OK)
            log_line(SHUNT_LOG_INFO, "not listening by %s on %s: %s", managers.of[i],
                     endpoint->text, shunt_last_error());
    return status;
}

static shunt_status open_wildcard(struct listen_address *addr)
{
    struct sockaddr_in6 any6 = {.sin6_family = AF_INET6};
    struct sockaddr_in any4 = {.sin_family = AF_INET};
    struct endpoint endpoint;

    endpoint_init(&endpoint, &any6, sizeof any6);
    shunt_status status = open_endpoint(addr, &endpoint, true);
    if (status != SHUNT_UNAVAILABLE)
        return status;
    log_line(SHUNT_LOG_INFO, "not listening on IPv6: %s", shunt_last_error());
    endpoint_init(&endpoint, &any4, sizeof any4);
    return open_endpoint(addr, &endpoint, true);
}

/* A name may have addresses that this host lacks, such as localhost's ::1. */
static shunt_status open_resolved(struct listen_address *addr, const struct resolution *resolution)
{
    shunt_status status = shunt_error(SHUNT_UNAVAILABLE, "%s", resolution->problems);

    for (size_t i = 0; i < resolution->count; i++) {
        const struct endpoint *endpoint = &resolution->endpoints[i];

        status = open_endpoint(addr, endpoint, is_wildcard(endpoint));
        if (status != SHUNT_OK && status != SHUNT_UNAVAILABLE)
            return status;
        if (status != SHUNT_OK && resolution->count > 1)
            log_line(SHUNT_LOG_INFO, "not listening on %s: %s", endpoint->text, shunt_last_error());
    }
    return addr->listeners ? SHUNT_OK : status;
}

static shunt_status open_listen_address(struct listen_address *addr, const struct address *address)
{
    struct resolution resolution;
    shunt_status status;

    addr->port = address->port;
    if (!address->host[0])
        return open_wildcard(addr);
    resolve_address(address, &resolution);
    /* A port that was free on one endpoint may be taken on the next. */
    for (int tries = 1;; tries++) {
        status = open_resolved(addr, &resolution);
        if (status != SHUNT_ALREADY_EXISTS || address->port || address->is_unix ||
            tries == PORT_TRIES)
            break;
        close_listeners(addr);
        addr->port = 0;
    }
    free(resolution.endpoints);
    return status;
}

/* Replaces `address` by the socket's own. */
static shunt_status open_inherited(struct listen_address *addr, struct address *address)
{
    struct endpoint endpoint;
    shunt_status status = inherited_socket_examine(addr->inherited_fd, &endpoint, address);

    if (status != SHUNT_OK)
        return status;
    addr->port = address->port;
    return open_endpoint(addr, &endpoint, is_wildcard(&endpoint));
}

static void announce(const struct listen_address *addr)
{
    for (const struct listener *listener = addr->listeners; listener; listener = listener->next) {
        const shunt_listener *handle = listener->handle;
        struct endpoint endpoint;

        endpoint_init(&endpoint, &handle->address, sizeof handle->address);
        log_line(SHUNT_LOG_INFO, "listening by %s on %s%s%s", listener->transport->name,
                 endpoint.text, handle->detail[0] ? ", " : "", handle->detail);
    }
}

/* Makes `*place`, also on failure unless that is for lack of memory. */
static shunt_status add_listen_address(struct acceptor *acceptor,
                                       const struct address_list *addresses, int inherited_fd,
                                       struct listen_address **place)
{
    struct listen_address *addr = *place = malloc(sizeof *addr);
    struct address address = addresses->items[0];

    if (!addr)
        return error_no_memory();
    *addr = (struct listen_address){
        .acceptor = acceptor, .config = acceptor->config, .inherited_fd = inherited_fd};
    addr->config.listener_is_inherited = inherited_fd >= 0;

    shunt_status status = wireup_config_demand(&addr->config, addresses->demand, true);
    if (status == SHUNT_OK)
        status = inherited_fd >= 0 ? open_inherited(addr, &address)
                                   : open_listen_address(addr, &address);
    address.port = addr->port;
    snprintf(addr->address, sizeof addr->address, "%s%s%s", addresses->demand,
             addresses->demand[0] ? "://" : "", address_to_text(&address).text);
    return status;
}

static void free_listen_addresses(struct listen_address *first)
{
    while (first) {
        struct listen_address *addr = first;

        first = addr->next;
        close_listeners(addr);
        free(addr);
    }
}

/* `systemd:` may stand for several sockets. The server then gets all of them, or none. */
static shunt_status add_listen_addresses(struct acceptor *acceptor,
                                         const struct address_list *addresses)
{
    const struct address *address = &addresses->items[0];
    struct listen_address *added = NULL, **last = &added;
    struct inherited_sockets sockets = {1, {-1}};
    shunt_status status =
        address->origin == SOCKET_OF_OWN ? SHUNT_OK : inherited_sockets_find(address, &sockets);

    for (size_t i = 0; i < sockets.count && status == SHUNT_OK; i++) {
        status = add_listen_address(acceptor, addresses, sockets.fds[i], last);
        last = *last ? &(*last)->next : last;
    }
    if (status != SHUNT_OK) {
        free_listen_addresses(added);
        return shunt_error(status, "cannot listen on %s: %s", address_to_text(address).text,
                           shunt_last_error());
    }
    for (const struct listen_address *addr = added; addr; addr = addr->next)
        announce(addr);
    for (last = &acceptor->addresses; *last;)
        last = &(*last)->next;
    *last = added;
    return SHUNT_OK;
}

shunt_status acceptor_listen(struct acceptor *acceptor, const char *address)
{
    struct address_list *addresses;
    shunt_status status = address_list_parse_listening(address, &addresses);

    if (status != SHUNT_OK)
        return status;
    if (addresses->count > 1)
        status = shunt_error(SHUNT_INVALID_ARGUMENT,
                             "a list is for clients; call shunt_server_listen() for each address");
    else
        status = add_listen_addresses(acceptor, addresses);
    free(addresses);
    return status;
}

const char *acceptor_address(const struct acceptor *acceptor, size_t index)
{
    const struct listen_address *addr = acceptor->addresses;

    for (; addr && index > 0; index--)
        addr = addr->next;
    return addr ? addr->address : NULL;
}

bool acceptor_has_inherited(const struct acceptor *acceptor)
{
    for (const struct listen_address *addr = acceptor->addresses; addr; addr = addr->next)
        if (addr->inherited_fd >= 0)
            return true;
    return false;
}

void acceptor_close(struct acceptor *acceptor)
{
    for (struct listen_address *addr = acceptor->addresses; addr; addr = addr->next)
        close_listeners(addr);
}

void acceptor_destroy(struct acceptor *acceptor)
{
    free_listen_addresses(acceptor->addresses);
    acceptor->addresses = NULL;
}
