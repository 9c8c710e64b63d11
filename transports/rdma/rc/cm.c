#include "rdma/rc/cm.h"

#include "rdma/system/locking.h"

enum {
    EVENTS_PER_ROUND = 32,
    REJECT_DATA_MAX = 148,
    REJECT_NO_LISTENER = 8, /* InfiniBand's reasons */
    REJECT_BY_PEER = 28,
    ENDLESS_RETRIES = 7,
};

bool rc_next_event(struct rdma_event_channel *channel, struct rc_event *event)
{
    struct rdma_cm_event *got;

    if (rc_get_cm_event(channel, &got) != 0)
        return false;

    const struct rdma_conn_param *param = &got->param.conn;
    *event = (struct rc_event){got->id,
                               got->event,
                               got->status,
                               param->responder_resources,
                               param->initiator_depth,
                               .data.bytes = ""};
    if (param->private_data)
        memcpy(event->data.bytes, param->private_data, param->private_data_len);
    rdma_ack_cm_event(got);
    return true;
}

static bool is_from_shunt(const struct rc_event *event)
{
    return memcmp(event->data.shunt.magic, RC_MAGIC, sizeof event->data.shunt.magic) == 0 &&
           event->data.shunt.buffer_size >= 2 * SHUNT_LANE_MIN_FRAME;
}

static uint8_t clamp_reads(size_t wanted, int limit)
{
    return (uint8_t)min_size(min_size(wanted, RC_READS_AT_ONCE), (size_t)limit);
}

/* Credits make waiting for a receiver needless; retries ride out another peer's abuse. */
struct rdma_conn_param rc_conn_param(const struct rc_device *device, const struct ibv_qp *qp,
                                     const uint8_t *token, struct rc_private_data *data,
                                     size_t responder_resources, size_t initiator_depth)
{
    *data = (struct rc_private_data){.buffer_size = RC_BUFFER_SIZE};
    memcpy(data->magic, RC_MAGIC, sizeof data->magic);
    memcpy(data->token, token, RC_TOKEN_SIZE);
    return (struct rdma_conn_param){
        .private_data = data,
        .private_data_len = sizeof *data,
        .responder_resources = clamp_reads(responder_resources, device->limits.max_qp_rd_atom),
        .initiator_depth = clamp_reads(initiator_depth, device->limits.max_qp_init_rd_atom),
        .retry_count = RC_RETRIES,
        .rnr_retry_count = ENDLESS_RETRIES,
        .srq = qp->srq != NULL,
        .qp_num = qp->qp_num,
    };
}

/* ---- The server ---- */

static void send_rejection(struct rdma_cm_id *id, const char *why)
{
    char data[REJECT_DATA_MAX] = "";

    snprintf(data, sizeof data, "%s%.139s", RC_MAGIC, why);
    rdma_reject(id, data, sizeof data);
}

void rc_turn_down(struct rdma_cm_id *id, const char *why)
{
    send_rejection(id, why);
    rc_destroy_id(id);
}

bool rc_screen(struct rc_context *context, const struct rc_event *request)
{
    const char *device = ibv_get_device_name(request->id->verbs->device);
    char why[WHY_MAX];

    if (!is_from_shunt(request))
        snprintf(why, sizeof why, "the request is not Shunt's, or is of another version");
    else if (rc_rank(context, device, request->id->port_num) < 0)
        snprintf(why, sizeof why, "SHUNT_DEVICES leaves out %s port %u", device,
                 request->id->port_num);
    else
        return true;
    context->host->log(SHUNT_LOG_INFO, "rdma: turned a client down: %s", why);
    rc_turn_down(request->id, is_from_shunt(request) ? RC_SEE_LOG : why);
    return false;
}

shunt_status rc_accept(struct rc_lane *lane, const struct rc_event *request)
{
    shunt_host *host = lane->context->host;
    struct rc_private_data data;

    lane->id = request->id;
    lane->id->context = &lane->id_owner;
    lane->state = RC_ACCEPTING;
    lane->lane.peer_address = lane->id->route.addr.dst_storage;

    shunt_status status = rc_lane_make_qp(lane);
    if (status == SHUNT_OK)
        status = rc_lane_activate_qp(lane, request->data.shunt.buffer_size);
    if (status != SHUNT_OK) {
        send_rejection(lane->id, RC_SEE_LOG);
        return status;
    }

    struct rdma_conn_param param = rc_conn_param(lane->device, lane->qp, lane->token, &data, 0, 0);
    return rdma_accept(lane->id, &param) == 0 ? SHUNT_OK
                                              : host->system_error(errno, "rdma_accept failed");
}

/* ---- The client ---- */

static void give_up_connecting(shunt_alarm *alarm)
{
    struct rc_lane *lane = container_of(alarm, struct rc_lane, alarm);
    char why[WHY_MAX];

    snprintf(why, sizeof why,
             "rdma_cm had no answer from %s within %lld ms (see SHUNT_RDMA_TIMEOUT); the fabric "
             "may drop its packets (for RoCE, UDP port 4791), or the server may not be progressing "
             "its worker",
             address_text(&lane->lane.peer_address).text, (long long)(lane->timeout / SHUNT_MS));
    rc_lane_fail(lane, why, true);
}

static int timeout_ms(const struct rc_lane *lane)
{
    return (int)min_size((size_t)(lane->timeout / SHUNT_MS), INT32_MAX);
}

shunt_status rc_dial(struct rc_context *context, const struct destination *destinations,
                     size_t count, const uint8_t *token, bool is_last_choice, shunt_lane **made)
{
    shunt_host *host = context->host;
    struct sockaddr_storage source;
    size_t chosen;
    shunt_status status = choose_source(context, destinations, count, &source, &chosen);

    if (status != SHUNT_OK)
        return status;

    struct rc_lane *lane = rc_lane_new(context, RC_CONNECTING);
    if (!lane)
        return out_of_memory(host);
    if (token)
        memcpy(lane->token, token, RC_TOKEN_SIZE);
    lane->lane.peer_address = destinations[chosen].address;
    lane->timeout =
        host->setting_number(host, "SHUNT_RDMA_TIMEOUT") * (is_last_choice ? RC_TIMEOUT_FACTOR : 1);
    if (rc_create_id(context->channel, &lane->id, &lane->id_owner) != 0 ||
        rdma_resolve_addr(lane->id, (struct sockaddr *)&source,
                          (struct sockaddr *)&lane->lane.peer_address, timeout_ms(lane)) != 0) {
        status = host->system_error(errno, "rdma_cm cannot reach %s",
                                    address_text(&lane->lane.peer_address).text);
        lane->lane.ops->close(&lane->lane);
        return status;
    }
    lane->dialled_at = monotonic_time();
    lane->alarm.ring = give_up_connecting; /* rdma_cm itself would try for over a minute */
    host->alarm_start(host, &lane->alarm, lane->timeout);
    *made = &lane->lane;
    return SHUNT_OK;
}

shunt_status rc_connect(void *context, const struct sockaddr *address, socklen_t length,
                        shunt_lane **lane)
{
    struct destination destination = {.link_layer = IBV_LINK_LAYER_UNSPECIFIED};

    memcpy(&destination.address, address, min_size(length, sizeof destination.address));
    return rc_dial(context, &destination, 1, NULL, true, lane);
}

/* Opening the device can be slow, and should not count against the server. */
static shunt_status send_request(struct rc_lane *lane)
{
    shunt_host *host = lane->context->host;
    shunt_time timeout_left = lane->timeout - (monotonic_time() - lane->dialled_at);
    struct rc_private_data data;
    shunt_status status = rc_lane_make_qp(lane);

    if (status != SHUNT_OK)
        return status;

    struct rdma_conn_param param = rc_conn_param(lane->device, lane->qp, lane->token, &data, 0, 0);
    host->alarm_start(host, &lane->alarm, timeout_left);
    return rdma_connect(lane->id, &param) == 0 ? SHUNT_OK
                                               : host->system_error(errno, "rdma_connect failed");
}

/* InfiniBand and RoCE give CONNECT_RESPONSE, and iWARP gives ESTABLISHED. */
static shunt_status take_response(struct rc_lane *lane, const struct rc_event *event)
{
    shunt_host *host = lane->context->host;

    if (!is_from_shunt(event))
        return host->error(SHUNT_UNAVAILABLE,
                           "it is not Shunt: rdma_cm's answer is another program's");

    shunt_status status = rc_lane_activate_qp(lane, event->data.shunt.buffer_size);
    if (status == SHUNT_OK && event->type == RDMA_CM_EVENT_CONNECT_RESPONSE &&
        rdma_establish(lane->id) != 0)
        status = host->system_error(errno, "rdma_establish failed");
    if (status == SHUNT_OK)
        rc_lane_open(lane);
    return status;
}

/* ---- Events ---- */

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
    for (char *at = event.data.bytes + magic_size; *at; at++)
        if (*at < ' ' || *at > '~')
            *at = '?';
    return host->error(SHUNT_UNAVAILABLE, "the server rejected it: %s",
                       event.data.bytes + magic_size);
}

static shunt_status advance(struct rc_lane *lane, const struct rc_event *event)
{
    shunt_host *host = lane->context->host;

    switch (event->type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        if (rdma_resolve_route(lane->id, timeout_ms(lane)) != 0)
            return host->system_error(errno, "rdma_resolve_route failed");
        return SHUNT_OK;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        return send_request(lane);
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
    case RDMA_CM_EVENT_ESTABLISHED:
        if (lane->state == RC_ACCEPTING)
            rc_lane_open(lane);
        return lane->state == RC_CONNECTING ? take_response(lane, event) : SHUNT_OK;
    case RDMA_CM_EVENT_TIMEWAIT_EXIT:
        return SHUNT_OK;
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
            address_text(&lane->lane.peer_address).text, rdma_event_str(event->type));
    }
}

void rc_lane_on_cm_event(struct rc_id_owner *owner, const struct rc_event *event)
{
    struct rc_lane *lane = container_of(owner, struct rc_lane, id_owner);
    char why[WHY_MAX];

    if (lane->state == RC_FAILED)
        return;
    if (event->type == RDMA_CM_EVENT_DEVICE_REMOVAL && lane->device) {
        rc_device_lost(lane->device);
    } else if (event->type == RDMA_CM_EVENT_DISCONNECTED) {
        rc_device_catch_up(lane->device); /* its last frames may not have been polled yet */
        rc_lane_fail(lane, PEER_LEFT, false);
    } else if (advance(lane, event) != SHUNT_OK) {
        snprintf(why, sizeof why, "%s", lane->context->host->last_error());
        if (lane->state == RC_OPEN)
            rc_device_catch_up(lane->device);
        rc_lane_fail(lane, why, lane->state != RC_ACCEPTING);
    }
}

void rc_on_cm_events(shunt_watch *watch, uint32_t events)
{
    struct rc_context *context = container_of(watch, struct rc_context, cm_watch);
    struct rc_event event;

    (void)events;
    for (int i = 0; i < EVENTS_PER_ROUND && rc_next_event(context->channel, &event); i++) {
        struct rc_id_owner *owner = event.id->context;

        if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST)
            rc_on_offer_taken(context, &event);
        else if (event.id != context->offer_listener)
            owner->on_event(owner, &event);
    }
}
