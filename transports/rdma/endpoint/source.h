/* Which of this host's addresses, and which of the server's, a message lane joins. */
#ifndef TRANSPORTS_RDMA_SOURCE_H
#define TRANSPORTS_RDMA_SOURCE_H

#include "rdma/endpoint/addresses.h"

struct source {
    struct local_address local;
    size_t destination;
    struct rc_path path;
    bool has_other_path;    /* that is worth trying should this one fail */
    bool may_have_arp_flux; /* at either end */
};

/* Picks a local address and one of `destinations` that it has a route to. */
shunt_status choose_source(struct rc_context *context, const struct destination *destinations,
                           size_t count, bool may_use_gids, struct source *source);

/* The table's function. An iWARP connection is a TCP connection. */
bool rc_uses_tcp_port(void *context, const struct sockaddr *address, bool is_server);

#endif
