#include "rdma/endpoint/aliases.h"

enum {
    SERVERS_MAX = 512
};

struct rc_known_server {
    LIST_ENTRY(rc_known_server) link;
    struct in6_addr address;
    in_port_t port;
    struct rc_aliases aliases;
};

void rc_aliases_list(struct rc_aliases *aliases, const struct local_addresses *locals,
                     struct in6_addr reached)
{
    size_t count = 0;

    for (size_t i = 0; i < locals->count && count < RC_ALIASES_MAX; i++) {
        struct in6_addr address = as_ipv6(&locals->of[i].address);

        if (!IN6_ARE_ADDR_EQUAL(&address, &reached) &&
            IN6_IS_ADDR_V4MAPPED(&address) == IN6_IS_ADDR_V4MAPPED(&reached))
            aliases->of[count++] = address;
    }
}

static bool is_at(const struct rc_known_server *server, const struct sockaddr_storage *address)
{
    struct in6_addr ip = as_ipv6(address);

    return server->port == ip_port(address) && IN6_ARE_ADDR_EQUAL(&server->address, &ip);
}

/* Forgets the server at `address`, unless that is NULL, and those beyond `most`. */
static void forget(struct rc_context *context, const struct sockaddr_storage *address, size_t most)
{
    size_t count = 0;

    for (struct rc_known_server *server = LIST_FIRST(&context->known_servers), *next; server;
         server = next) {
        next = LIST_NEXT(server, link);
        if ((address && is_at(server, address)) || ++count > most) {
            LIST_REMOVE(server, link);
            free(server);
        }
    }
}

void rc_aliases_keep(struct rc_context *context, const struct sockaddr_storage *address,
                     const struct rc_aliases *aliases)
{
    forget(context, address, SERVERS_MAX - 1);
    if (!aliases || IN6_IS_ADDR_UNSPECIFIED(aliases->of))
        return;

    struct rc_known_server *server = malloc(sizeof *server);
    if (!server)
        return;
    *server = (struct rc_known_server){
        .address = as_ipv6(address), .port = ip_port(address), .aliases = *aliases};
    LIST_INSERT_HEAD(&context->known_servers, server, link);
}

const struct rc_aliases *rc_aliases_find(struct rc_context *context,
                                         const struct sockaddr_storage *address)
{
    struct rc_known_server *server;

    LIST_FOREACH (server, &context->known_servers, link)
        if (is_at(server, address))
            return &server->aliases;
    return NULL;
}

void rc_aliases_free(struct rc_context *context)
{
    forget(context, NULL, 0);
}
