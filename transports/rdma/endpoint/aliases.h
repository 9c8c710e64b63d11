/*
 * A listener on a wildcard tells each client its other addresses. The client can then come back
 * when the NIC that has the address which it was given is lost, and with it TCP's way there.
 */
#ifndef TRANSPORTS_RDMA_ALIASES_H
#define TRANSPORTS_RDMA_ALIASES_H

#include "rdma/endpoint/addresses.h"

enum {
    RC_ALIASES_MAX = 8,
    RC_LISTENER_ID_SIZE = 16
};

/* It follows the private data of a first lane's response. Unused addresses are zero. */
struct rc_aliases {
    uint8_t listener[RC_LISTENER_ID_SIZE]; /* random, so that no other server passes for it */
    struct in6_addr of[RC_ALIASES_MAX];
};

/* Server: fills in the addresses that are of the family of the one that a client has reached. */
void rc_aliases_list(struct rc_aliases *aliases, const struct local_addresses *locals,
                     struct in6_addr reached);

/* Client: keeps those of the server at `address`, for the last 512 servers. NULL forgets. */
void rc_aliases_keep(struct rc_context *context, const struct sockaddr_storage *address,
                     const struct rc_aliases *aliases);

/* NULL if none are kept. It is good until the next change. */
const struct rc_aliases *rc_aliases_find(struct rc_context *context,
                                         const struct sockaddr_storage *address);

void rc_aliases_free(struct rc_context *context);

#endif
