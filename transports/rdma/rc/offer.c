/*
 * An RC lane for a client that came another way. Each worker listens on a port of its own for
 * these, so the lane arrives where its handshake is. An offer is a random token that names the
 * lane, that port (big-endian), and the server's RDMA addresses: each 16 bytes, IPv4 ones mapped,
 * and a byte for its link layer.
 */
#include "rdma/rc/lane.h"
#include "rdma/rc/listen_ids.h"
#include "secrets.h"

enum {
    PORT_AT = RC_TOKEN_SIZE,
    ADDRESSES_AT = PORT_AT + 2,
    ADDRESS_SIZE = sizeof(struct in6_addr) + 1
};

_Static_assert(ADDRESSES_AT + LOCAL_ADDRESSES_MAX * ADDRESS_SIZE <= SHUNT_OFFER_MAX,
               "they all fit");

shunt_status rc_listen_for_offers(struct rc_context *context)
{
    struct sockaddr_in6 any6 = {.sin6_family = AF_INET6};
    struct sockaddr_in any4 = {.sin_family = AF_INET};

    if (context->offer_listener ||
        rc_listen_ids_open(context->host, context->channel, (struct sockaddr *)&any6,
                           &context->offer_listener, &context->ipv4_offer_listener) == SHUNT_OK)
        return SHUNT_OK;
    return rc_listen_ids_open(context->host, context->channel, (struct sockaddr *)&any4,
                              &context->offer_listener, &context->ipv4_offer_listener);
}

shunt_status rc_offer(void *opaque, const shunt_peer *peer, uint8_t offer[SHUNT_OFFER_MAX],
                      size_t *size, shunt_lane **made)
{
    struct rc_context *context = opaque;
    shunt_host *host = context->host;
    struct local_addresses locals;
    shunt_status status = find_local_addresses(context, &locals);

    (void)peer;
    if (status == SHUNT_OK)
        status = rc_listen_for_offers(context);
    if (status == SHUNT_OK && !fill_randomly(offer, RC_TOKEN_SIZE))
        status = host->system_error(errno, "there are no random numbers");
    if (status != SHUNT_OK)
        return host->error(status, "on the server, %s", host->last_error());

    struct rc_lane *lane = rc_lane_new(context);
    if (!lane)
        return out_of_memory(host);
    memcpy(lane->endpoint.token, offer, RC_TOKEN_SIZE);
    memcpy(lane->endpoint.peer_token, offer, RC_TOKEN_SIZE);
    rc_endpoint_offer(&lane->endpoint);

    uint16_t port = rdma_get_src_port(context->offer_listener);
    memcpy(offer + PORT_AT, &port, sizeof port);
    for (size_t i = 0; i < locals.count; i++) {
        struct in6_addr address = as_ipv6(&locals.of[i].address);

        memcpy(offer + ADDRESSES_AT + i * ADDRESS_SIZE, &address, sizeof address);
        offer[ADDRESSES_AT + i * ADDRESS_SIZE + sizeof address] = locals.of[i].link_layer;
    }
    *size = ADDRESSES_AT + locals.count * ADDRESS_SIZE;
    *made = &lane->lane;
    return SHUNT_OK;
}

shunt_status rc_join(void *opaque, const shunt_peer *peer, const uint8_t *offer, size_t size,
                     shunt_lane **lane)
{
    struct rc_context *context = opaque;
    struct destination destinations[LOCAL_ADDRESSES_MAX];
    size_t count = 0;
    uint16_t port;

    if (size < ADDRESSES_AT + ADDRESS_SIZE)
        return context->host->error(SHUNT_UNAVAILABLE, "the server's offer names no address");
    memcpy(&port, offer + PORT_AT, sizeof port);
    for (size_t at = ADDRESSES_AT; at + ADDRESS_SIZE <= size && count < LOCAL_ADDRESSES_MAX;
         at += ADDRESS_SIZE) {
        struct in6_addr address;

        memcpy(&address, offer + at, sizeof address);
        destinations[count++] =
            (struct destination){from_ipv6(&address, port), offer[at + sizeof address]};
    }
    return rc_dial(context, destinations, count, offer, peer->last_choice, lane);
}
