/* This host's RDMA addresses, and which of them to reach a peer by. */
#ifndef TRANSPORTS_RDMA_ADDRESSES_H
#define TRANSPORTS_RDMA_ADDRESSES_H

#include <arpa/inet.h>

#include "ip.h"
#include "rdma/rc/context.h"

enum {
    LOCAL_ADDRESSES_MAX = 48
};

struct local_address {
    struct sockaddr_storage address;
    struct in6_addr netmask;
    int ifindex; /* of the interface that has the address, and so the GID */
    int rank;
    uint8_t port, link_layer;
    bool is_iwarp;
    unsigned gbps; /* 0 if the port does not say */
    uint32_t max_message;
    char device[IBV_SYSFS_NAME_MAX];
};

struct destination {
    struct sockaddr_storage address;
    uint8_t link_layer; /* IBV_LINK_LAYER_UNSPECIFIED unless the server has said */
};

struct local_addresses {
    size_t count;
    struct local_address of[LOCAL_ADDRESSES_MAX];
};

/* Those on active ports that SHUNT_DEVICES admits, in its order. Fails if there are none. */
shunt_status find_local_addresses(struct rc_context *context, struct local_addresses *locals);

enum fitness {
    UNFIT,
    PASSES,
    BEST,
    ON_LINK
};

/* How well `local` reaches the destination, by the roce rule. An empty `why` may get the reason. */
enum fitness check_route(struct rc_context *context, const struct local_address *local,
                         const struct destination *destination, char why[WHY_MAX]);

/* Picks a local address and one of `destinations` that it has a route to. */
shunt_status choose_source(struct rc_context *context, const struct destination *destinations,
                           size_t count, struct local_address *source, size_t *chosen);

/* The table's function. An iWARP connection is a TCP connection. */
bool rc_uses_tcp_port(void *context, const struct sockaddr *address, bool is_server);

/* IPv4 addresses are mapped. `port` is big-endian. */
struct sockaddr_storage from_ipv6(const struct in6_addr *address, uint16_t port);

struct address_text {
    char text[INET6_ADDRSTRLEN];
};

struct address_text address_text(struct in6_addr six);

#endif
