#include "rdma/rc/cm.h"

#include "rdma/system/locking.h"
#include "secrets.h"

enum {
    EVENTS_PER_ROUND = 32,
    REJECT_DATA_MAX = 148,
    RETRIES = 6, /* Soft-RoCE takes 7 for endless */
    ENDLESS_RETRIES = 7,
    RNR_TIMER_1_MS = 13,   /* rdma_cm's own choice is 655 ms */
    MOST_ACK_TIMEOUT = 17, /* 4.096 us << this: half a second */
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

bool rc_is_from_shunt(const struct rc_event *event)
{
    return memcmp(event->data.shunt.magic, RC_MAGIC, sizeof event->data.shunt.magic) == 0 &&
           event->data.shunt.buffer_size >= 2 * SHUNT_LANE_MIN_FRAME;
}

bool rc_has_peer_token(const struct rc_endpoint *endpoint, const struct rc_event *event)
{
    return secrets_match(event->data.shunt.token, endpoint->peer_token, RC_TOKEN_SIZE);
}

/* ---- The QP ---- */

/* A silent peer is probed within half the keepalive time, and given up within the other half. */
static uint8_t ack_timeout(shunt_host *host)
{
    shunt_time limit = host->setting_number(host, "SHUNT_KEEPALIVE") / 2;
    uint8_t exponent = MOST_ACK_TIMEOUT;

    while ((RETRIES + 1) * ((shunt_time)4096 << exponent) > limit)
        exponent--;
    return exponent;
}

static shunt_status move_qp(struct rc_endpoint *endpoint, enum ibv_qp_state state)
{
    struct rc_device *device = endpoint->device;
    shunt_host *host = device->context->host;
    struct ibv_qp_attr attributes = {.qp_state = state};
    int mask;

    if (rdma_init_qp_attr(endpoint->id, &attributes, &mask) == 0) {
        attributes.min_rnr_timer = RNR_TIMER_1_MS;
        attributes.timeout = ack_timeout(host);
        attributes.retry_cnt = RETRIES; /* whatever the peer asked for */
        attributes.max_rd_atomic =
            (uint8_t)min_size(attributes.max_rd_atomic, (size_t)device->limits.max_qp_init_rd_atom);
        attributes.max_dest_rd_atomic =
            (uint8_t)min_size(attributes.max_dest_rd_atomic, (size_t)device->limits.max_qp_rd_atom);
        /* Whatever the peer asked for. A probe is an empty WRITE; no key allows any other. */
        if (!endpoint->ops->serves_reads && !rc_device_is_iwarp(device))
            attributes.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
        errno = ibv_modify_qp(endpoint->qp, &attributes, mask);
    }
    return errno ? host->system_error(errno, "cannot set up a QP on %s", rc_device_name(device))
                 : SHUNT_OK;
}

static shunt_status make_qp(struct rc_endpoint *endpoint)
{
    shunt_status status = endpoint->ops->make_qp(endpoint);

    return status != SHUNT_OK ? status : move_qp(endpoint, IBV_QPS_INIT);
}

/* The move to INIT is repeated, with the rights that were agreed. */
static shunt_status activate_qp(struct rc_endpoint *endpoint, const struct rc_event *event)
{
    static const enum ibv_qp_state states[] = {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS};
    shunt_status status = endpoint->ops->check_peer(endpoint, event);

    if (endpoint->state == ENDPOINT_REQUESTED && rc_device_is_iwarp(endpoint->device))
        return status; /* there the kernel moves a client's QP */
    for (size_t i = 0; i < sizeof states / sizeof *states && status == SHUNT_OK; i++)
        status = move_qp(endpoint, states[i]);
    return status;
}

/* Both ends disconnect, and neither that nor the peer's doing so stops the QP by itself. */
void rc_endpoint_stop(struct rc_endpoint *endpoint)
{
    if (endpoint->state == ENDPOINT_OFFERED)
        LIST_REMOVE(endpoint, offered_link);
    if (endpoint->qp && endpoint->state != ENDPOINT_STOPPED) {
        rdma_disconnect(endpoint->id);
        ibv_modify_qp(endpoint->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
    }
    endpoint->state = ENDPOINT_STOPPED;
}

/* ---- Both ends ---- */

/* On iWARP a message lane's probe is a READ. */
static uint8_t clamp_reads(const struct rc_endpoint *endpoint, size_t wanted, int limit)
{
    size_t needed =
        endpoint->ops->serves_reads ? RC_READS_AT_ONCE : rc_device_is_iwarp(endpoint->device);

    return (uint8_t)min_size(min_size(wanted, needed), (size_t)limit);
}

/*
 * Accepts `request`, or with NULL sends one. Credits make waiting for a receiver needless; retries
 * ride out another peer's abuse.
 */
static shunt_status send_parameters(struct rc_endpoint *endpoint, const struct rc_event *request)
{
    shunt_host *host = endpoint->context->host;
    const struct ibv_device_attr *limits = &endpoint->device->limits;
    struct rc_private_data data = {.buffer_size = RC_BUFFER_SIZE};
    struct rdma_conn_param param = {
        .private_data = &data,
        .private_data_len = sizeof data,
        .retry_count = RETRIES,
        .rnr_retry_count = ENDLESS_RETRIES,
        .srq = endpoint->qp->srq != NULL,
        .qp_num = endpoint->qp->qp_num,
    };

    memcpy(data.magic, RC_MAGIC, sizeof data.magic);
    memcpy(data.token, endpoint->token, RC_TOKEN_SIZE);
    param.responder_resources = clamp_reads(
        endpoint, request ? request->responder_resources : SIZE_MAX, limits->max_qp_rd_atom);
    param.initiator_depth = clamp_reads(endpoint, request ? request->initiator_depth : SIZE_MAX,
                                        limits->max_qp_init_rd_atom);
    if ((request ? rdma_accept : rdma_connect)(endpoint->id, &param) != 0)
        return host->system_error(errno, "rdma_%s failed", request ? "accept" : "connect");
    return SHUNT_OK;
}

static void establish(struct rc_endpoint *endpoint)
{
    endpoint->state = ENDPOINT_ESTABLISHED;
    endpoint->ops->established(endpoint);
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

    if (!rc_is_from_shunt(request))
        snprintf(why, sizeof why, "the request is not Shunt's, or is of another version");
    else if (rc_rank(context, device, request->id->port_num) < 0)
        snprintf(why, sizeof why, "SHUNT_DEVICES leaves out %s port %u", device,
                 request->id->port_num);
    else
        return true;
    context->host->log(SHUNT_LOG_INFO, "rdma: turned a client down: %s", why);
    rc_turn_down(request->id, rc_is_from_shunt(request) ? RC_SEE_LOG : why);
    return false;
}

shunt_status rc_endpoint_accept(struct rc_endpoint *endpoint, const struct rc_event *request)
{
    endpoint->id = request->id;
    endpoint->id->context = endpoint;
    endpoint->state = ENDPOINT_ACCEPTING;

    shunt_status status = make_qp(endpoint);
    if (status == SHUNT_OK)
        status = activate_qp(endpoint, request);
    if (status == SHUNT_OK)
        return send_parameters(endpoint, request);
    send_rejection(endpoint->id, RC_SEE_LOG);
    return status;
}

void rc_endpoint_notify(struct rc_endpoint *endpoint)
{
    rdma_notify(endpoint->id, IBV_EVENT_COMM_EST);
    establish(endpoint);
}

void rc_endpoint_offer(struct rc_endpoint *endpoint)
{
    endpoint->state = ENDPOINT_OFFERED;
    LIST_INSERT_HEAD(&endpoint->context->offered, endpoint, offered_link);
}

static void on_offer_taken(struct rc_context *context, const struct rc_event *request)
{
    struct rc_endpoint *endpoint;

    if (!rc_screen(context, request))
        return;
    LIST_FOREACH(endpoint, &context->offered, offered_link)
    if (rc_has_peer_token(endpoint, request))
        break;
    if (!endpoint) {
        rc_turn_down(request->id,
                     "it made no such offer, so it may be another server at that address");
        return;
    }
    LIST_REMOVE(endpoint, offered_link);
    if (rc_endpoint_accept(endpoint, request) != SHUNT_OK)
        endpoint->ops->failed(endpoint);
}

/* ---- The client ---- */

static int timeout_ms(const struct rc_endpoint *endpoint)
{
    return (int)min_size((size_t)(endpoint->timeout / SHUNT_MS), INT32_MAX);
}

/* With no source address the routing table would choose the NIC. */
bool rc_endpoint_connect(struct rc_endpoint *endpoint, struct sockaddr_storage source,
                         struct sockaddr_storage destination)
{
    endpoint->state = ENDPOINT_RESOLVING_ADDRESS;
    return rc_create_id(endpoint->context->channel, &endpoint->id, endpoint) == 0 &&
           rdma_resolve_addr(endpoint->id, (struct sockaddr *)&source,
                             (struct sockaddr *)&destination, timeout_ms(endpoint)) == 0;
}

static shunt_status resolve_route(struct rc_endpoint *endpoint)
{
    endpoint->state = ENDPOINT_RESOLVING_ROUTE;
    if (rdma_resolve_route(endpoint->id, timeout_ms(endpoint)) != 0)
        return endpoint->context->host->system_error(errno, "rdma_resolve_route failed");
    return SHUNT_OK;
}

static shunt_status send_request(struct rc_endpoint *endpoint)
{
    endpoint->state = ENDPOINT_REQUESTED;

    shunt_status status = make_qp(endpoint);
    return status != SHUNT_OK ? status : send_parameters(endpoint, NULL);
}

static shunt_status take_response(struct rc_endpoint *endpoint, const struct rc_event *event)
{
    shunt_status status = activate_qp(endpoint, event);

    if (status != SHUNT_OK)
        return status;
    if (event->type == RDMA_CM_EVENT_CONNECT_RESPONSE && rdma_establish(endpoint->id) != 0)
        return endpoint->context->host->system_error(errno, "rdma_establish failed");
    establish(endpoint);
    return SHUNT_OK;
}

/* ---- Events ---- */

static shunt_status advance(struct rc_endpoint *endpoint, const struct rc_event *event)
{
    switch (event->type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        return resolve_route(endpoint);
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        return send_request(endpoint);
    case RDMA_CM_EVENT_CONNECT_RESPONSE: /* a client's on InfiniBand and RoCE, but not on iWARP */
    case RDMA_CM_EVENT_ESTABLISHED:
        if (endpoint->state == ENDPOINT_REQUESTED)
            return take_response(endpoint, event);
        if (endpoint->state == ENDPOINT_ACCEPTING)
            establish(endpoint);
        return SHUNT_OK;
    default:
        endpoint->ops->interrupted(endpoint, event);
        return SHUNT_OK;
    }
}

void rc_on_cm_events(shunt_watch *watch, uint32_t events)
{
    struct rc_context *context = container_of(watch, struct rc_context, cm_watch);
    struct rc_event event;

    (void)events;
    for (int i = 0; i < EVENTS_PER_ROUND && rc_next_event(context->channel, &event); i++) {
        struct rc_endpoint *endpoint = event.id->context; /* a listener has none */

        if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST)
            on_offer_taken(context, &event);
        else if (endpoint && endpoint->state != ENDPOINT_STOPPED &&
                 advance(endpoint, &event) != SHUNT_OK)
            endpoint->ops->failed(endpoint);
    }
}
