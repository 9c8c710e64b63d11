/*
 * This host's RDMA addresses, and whether one reaches a peer's. A port with no IP address goes by
 * its GID, made link-local if it is not. No other address here is link-local.
 */
#ifndef TRANSPORTS_RDMA_ADDRESSES_H
#define TRANSPORTS_RDMA_ADDRESSES_H

#include <arpa/inet.h>

#include "ip.h"
#include "rdma/device/context.h"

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

/* The same, but with no GID unless the peer connects directly. */
shunt_status find_addresses_for(struct rc_context *context, bool connects_directly,
                                struct local_addresses *locals);

enum fitness {
    UNFIT,
    UNKNOWN,
    PASSES,
    BEST,
    ON_LINK
};

/* How well `local` reaches the destination, by the roce rule. An empty `why` may get the reason. */
enum fitness check_route(struct rc_context *context, const struct local_address *local,
                         const struct destination *destination, char why[WHY_MAX]);

bool shares_subnet(const struct local_address *local, const struct in6_addr *theirs);

/* Which port, if any that is usable, rdma_cm gives `local->address` to. Fills the rest in. */
bool identify_by_cm(struct rc_context *context, struct local_address *local);

/* Only a direct connection can use such an address, so a peer that cannot make one sees none. */
static inline bool address_is_gid(struct in6_addr address)
{
    return IN6_IS_ADDR_LINKLOCAL(&address);
}

/* IPv4 addresses are mapped. `port` is big-endian. */
struct sockaddr_storage from_ipv6(const struct in6_addr *address, uint16_t port);

struct address_text {
    char text[INET6_ADDRSTRLEN];
};

struct address_text address_text(struct in6_addr six);

#endif
