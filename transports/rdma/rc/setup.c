/* A lane's part in connecting: its deadline, and the hooks of its endpoint. */
#include "rdma/rc/lane.h"

enum {
    REJECT_NO_LISTENER = 8, /* InfiniBand's reasons */
    REJECT_BY_PEER = 28,
};

static void give_up_connecting(shunt_alarm *alarm)
{
    struct rc_lane *lane = container_of(alarm, struct rc_lane, alarm);
    char why[WHY_MAX];

    snprintf(why, sizeof why,
             "rdma_cm had no answer from %s within %lld ms (see SHUNT_RDMA_TIMEOUT); the fabric "
             "may drop its packets (for RoCE, UDP port 4791), or the server may not be progressing "
             "its worker",
             address_text(as_ipv6(&lane->lane.peer_address)).text,
             (long long)(lane->endpoint.timeout / SHUNT_MS));
    rc_lane_fail(lane, why, true);
}

shunt_status rc_dial(struct rc_context *context, const struct destination *destinations,
                     size_t count, const uint8_t *token, bool is_last_choice, shunt_lane **made)
{
    shunt_host *host = context->host;
    struct local_address source;
    size_t chosen;
    shunt_status status = choose_source(context, destinations, count, &source, &chosen);

    if (status != SHUNT_OK)
        return status;

    struct rc_lane *lane = rc_lane_new(context);
    if (!lane)
        return out_of_memory(host);
    if (token)
        memcpy(lane->endpoint.token, token, RC_TOKEN_SIZE);
    lane->lane.peer_address = destinations[chosen].address;
    lane->endpoint.timeout =
        host->setting_number(host, "SHUNT_RDMA_TIMEOUT") * (is_last_choice ? RC_TIMEOUT_FACTOR : 1);
    if (rc_endpoint_connect(&lane->endpoint, source.address, lane->lane.peer_address)) {
        lane->alarm.ring = give_up_connecting;
        start_peer_timeout(host, &lane->alarm, lane->endpoint.timeout);
    } else {
        status = host->system_error(errno, "rdma_cm cannot reach %s",
                                    address_text(as_ipv6(&lane->lane.peer_address)).text);
    }
    return return_or_close(&lane->lane, status, made);
}

shunt_status rc_connect(void *context, const struct sockaddr *address, socklen_t length,
                        shunt_lane **lane)
{
    struct destination destination = {.link_layer = IBV_LINK_LAYER_UNSPECIFIED};

    memcpy(&destination.address, address, min_size(length, sizeof destination.address));
    return rc_dial(context, &destination, 1, NULL, true, lane);
}

/* ---- The endpoint's hooks ---- */

/* The server's time starts afresh, since it has had no part in what came before. */
static shunt_status make_qp(struct rc_endpoint *endpoint)
{
    struct rc_lane *lane = container_of(endpoint, struct rc_lane, endpoint);
    shunt_status status = rc_lane_make_qp(lane);

    if (endpoint->state == ENDPOINT_ACCEPTING)
        lane->lane.peer_address = endpoint->id->route.addr.dst_storage;
    else
        start_peer_timeout(lane->context->host, &lane->alarm, endpoint->timeout);
    return status;
}

/* Each end gives the other RC_LEAST_WINDOW credits to begin with. */
static shunt_status check_peer(struct rc_endpoint *endpoint, const struct rc_event *event)
{
    struct rc_lane *lane = container_of(endpoint, struct rc_lane, endpoint);

    if (!rc_is_from_shunt(event))
        return lane->context->host->error(SHUNT_UNAVAILABLE,
                                          "it is not Shunt: rdma_cm's answer is another program's");
    lane->send_size = (uint32_t)min_size(event->data.shunt.buffer_size, RC_BUFFER_SIZE);
    lane->lane.max_frame = lane->send_size - sizeof(struct rc_header) - sizeof(uint16_t);
    lane->credits = RC_LEAST_WINDOW;
    return SHUNT_OK;
}

static void on_failed(struct rc_endpoint *endpoint)
{
    shunt_host *host = endpoint->context->host;
    char why[WHY_MAX];

    snprintf(why, sizeof why, "%s", host->last_error());
    if (endpoint->state == ENDPOINT_ACCEPTING)
        host->log(SHUNT_LOG_WARN, "rdma: turned a client down: %s", why);
    rc_lane_fail(container_of(endpoint, struct rc_lane, endpoint), why, true);
}

static shunt_status explain_rejection(const struct rc_lane *lane, struct rc_event event)
{
    shunt_host *host = lane->context->host;
    size_t magic_size = sizeof event.data.shunt.magic;

    if (event.status == REJECT_NO_LISTENER ||
        (event.status == -ECONNREFUSED && !event.data.bytes[0]))
        return host->error(SHUNT_UNAVAILABLE, "it has no RDMA listener on that port");
    if (memcmp(event.data.bytes, RC_MAGIC, magic_size) != 0)
        return host->error(SHUNT_UNAVAILABLE, "rdma_cm's request was rejected%s (reason %d)",
                           event.status == REJECT_BY_PEER ? " by a program that is not Shunt" : "",
                           event.status);
    return host->error(SHUNT_UNAVAILABLE, "the server rejected it: %s",
                       make_printable(event.data.bytes + magic_size));
}

static shunt_status explain(const struct rc_lane *lane, const struct rc_event *event)
{
    shunt_host *host = lane->context->host;

    switch (event->type) {
    case RDMA_CM_EVENT_REJECTED:
        return explain_rejection(lane, *event);
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
        return host->error(SHUNT_UNAVAILABLE, "its RDMA device was removed");
    case RDMA_CM_EVENT_ADDR_CHANGE:
        return host->error(SHUNT_UNAVAILABLE,
                           "the hardware address of the interface under %s changed, "
                           "as it does when a bond fails over",
                           lane->lane.detail);
    default:
        return host->system_error(
            event->status < 0 ? -event->status : EPROTO, "rdma_cm cannot reach %s (%s)",
            address_text(as_ipv6(&lane->lane.peer_address)).text, rdma_event_str(event->type));
    }
}

static void on_interrupted(struct rc_endpoint *endpoint, const struct rc_event *event)
{
    struct rc_lane *lane = container_of(endpoint, struct rc_lane, endpoint);
    char why[WHY_MAX];

    if (event->type == RDMA_CM_EVENT_DEVICE_REMOVAL && lane->device) {
        rc_device_lost(lane->device);
    } else if (event->type == RDMA_CM_EVENT_DISCONNECTED) {
        rc_device_catch_up(lane->device); /* its last frames may not have been polled yet */
        rc_lane_fail(lane, PEER_LEFT, false);
    } else if (event->type != RDMA_CM_EVENT_TIMEWAIT_EXIT) {
        explain(lane, event);
        snprintf(why, sizeof why, "%s", lane->context->host->last_error());
        if (lane->state == RC_OPEN)
            rc_device_catch_up(lane->device);
        rc_lane_fail(lane, why, endpoint->state != ENDPOINT_ACCEPTING);
    }
}

const struct rc_endpoint_ops rc_lane_endpoint_ops = {
    .make_qp = make_qp,
    .check_peer = check_peer,
    .established = rc_lane_open,
    .failed = on_failed,
    .interrupted = on_interrupted,
};
