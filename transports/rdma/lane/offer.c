/*
 * An RC lane for a client that came another way. Each worker listens on a port of its own for
 * these, so the lane arrives where its handshake is. An offer is a random token that names the
 * lane, that port (big-endian), and the server's RDMA addresses: each 16 bytes, IPv4 ones mapped,
 * and a byte for its link layer. A client that takes notes can connect directly, so it is also
 * shown the ports that go by their GIDs, and a port of 0 where there is no rdma_cm.
 */
#include "rdma/endpoint/direct.h"
#include "rdma/endpoint/listen_ids.h"
#include "rdma/lane/lane.h"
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

    if (rc_check_cm(context) != SHUNT_OK)
        return SHUNT_UNAVAILABLE;
    if (context->offer_listener ||
        rc_listen_ids_open(context->host, context->channel, (struct sockaddr *)&any6,
                           &context->offer_listener, &context->ipv4_offer_listener) == SHUNT_OK)
        return SHUNT_OK;
    return rc_listen_ids_open(context->host, context->channel, (struct sockaddr *)&any4,
                              &context->offer_listener, &context->ipv4_offer_listener);
}

/* Writes what follows the token. */
static shunt_status describe_server(struct rc_context *context, bool may_be_direct,
                                    uint8_t offer[SHUNT_OFFER_MAX], size_t *size)
{
    shunt_host *host = context->host;
    struct local_addresses locals;
    shunt_status status = find_addresses_for(context, may_be_direct, &locals);

    if (status != SHUNT_OK)
        return status;
    if (!context->channel && !may_be_direct)
        return host->error(SHUNT_UNAVAILABLE,
                           "%s, and the client's Shunt is too old to connect without it",
                           context->why_no_cm);
    if (context->channel && (status = rc_listen_for_offers(context)) != SHUNT_OK)
        return status;

    uint16_t port = context->channel ? rdma_get_src_port(context->offer_listener) : 0;
    memcpy(offer + PORT_AT, &port, sizeof port);
    *size = ADDRESSES_AT;
    for (size_t i = 0; i < locals.count; i++) {
        struct in6_addr address = as_ipv6(&locals.of[i].address);

        memcpy(offer + *size, &address, sizeof address);
        offer[*size + sizeof address] = locals.of[i].link_layer;
        *size += ADDRESS_SIZE;
    }
    return SHUNT_OK;
}

shunt_status rc_offer(void *opaque, const shunt_peer *peer, uint8_t offer[SHUNT_OFFER_MAX],
                      size_t *size, shunt_lane **made)
{
    struct rc_context *context = opaque;
    shunt_host *host = context->host;
    shunt_status status = describe_server(context, rc_oob_is_possible(peer), offer, size);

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
    return rc_dial(context, destinations, count, offer, peer, lane);
}

/* ---- A direct connection's notes ---- */

/* The client names both ends of the path, so this end checks them as its own choice would be. */
static shunt_status find_end(struct rc_context *context, const struct rc_qp_note *request,
                             struct local_address *found)
{
    struct destination client = {from_ipv6(&request->from, 0), IBV_LINK_LAYER_UNSPECIFIED};
    struct local_addresses locals;
    char why[WHY_MAX] = "";
    shunt_status status = find_local_addresses(context, &locals);

    for (size_t i = 0; status == SHUNT_OK && i < locals.count; i++) {
        struct in6_addr address = as_ipv6(&locals.of[i].address);

        *found = locals.of[i];
        if (IN6_ARE_ADDR_EQUAL(&address, &request->to) && !found->is_iwarp &&
            check_route(context, found, &client, why) != UNFIT)
            return SHUNT_OK;
    }
    context->host->error(SHUNT_UNAVAILABLE, "no usable RDMA port at %s reaches %s%s%s",
                         address_text(request->to).text, address_text(request->from).text,
                         why[0] ? ": " : "", why);
    return SHUNT_UNAVAILABLE;
}

static shunt_status accept_directly(struct rc_lane *lane, const shunt_peer *peer,
                                    const struct rc_qp_note *request)
{
    struct local_address local;
    shunt_status status = find_end(lane->context, request, &local);

    lane->lane.peer_address = from_ipv6(&request->from, 0);
    if (status == SHUNT_OK)
        status = rc_oob_open(lane, peer);
    if (status == SHUNT_OK)
        status = rc_lane_hold_device(lane, local.device);
    return status != SHUNT_OK ? status : rc_direct_accept(&lane->endpoint, &local, request);
}

static void turn_down(shunt_alarm *alarm)
{
    struct rc_lane *lane = container_of(alarm, struct rc_lane, alarm);

    rc_direct_reject(&lane->endpoint);
    rc_lane_fail(lane, "its request was turned down", false);
}

/* A note may be left over from an earlier offer. */
void rc_take_note(shunt_lane *base, const shunt_peer *peer, const void *data, size_t size)
{
    struct rc_lane *lane = lane_of(base);
    shunt_host *host = lane->context->host;
    struct rc_qp_note note;

    if (size < sizeof note || !rc_oob_is_possible(peer))
        return;
    memcpy(&note, data, sizeof note);
    if (lane->is_client) {
        rc_direct_take_response(&lane->endpoint, &note);
    } else if (rc_direct_is_request(&lane->endpoint, &note) &&
               accept_directly(lane, peer, &note) != SHUNT_OK) {
        host->log(SHUNT_LOG_WARN, "rdma: turned a client down: %s", host->last_error());
        rc_endpoint_stop(&lane->endpoint);
        lane->alarm.ring = turn_down;
        host->alarm_start(host, &lane->alarm, 0);
    }
}
