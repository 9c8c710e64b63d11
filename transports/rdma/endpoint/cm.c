#include "rdma/endpoint/cm.h"

#include "rdma/system/locking.h"

enum {
    EVENTS_PER_ROUND = 32,
    REQUEST_DATA_MAX = 56,
    RESPONSE_DATA_MAX = 196,
    REJECT_DATA_MAX = 148,
};

struct response {
    struct rc_private_data shunt;
    struct rc_aliases aliases;
};

_Static_assert(sizeof(struct rc_private_data) <= REQUEST_DATA_MAX &&
                   sizeof(struct response) <= RESPONSE_DATA_MAX,
               "they fit");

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
    rdma_get_remote_ece(got->id, &event->ece);
    rdma_ack_cm_event(got);
    return true;
}

/* ---- Both ends ---- */

static shunt_status make_qp(struct rc_endpoint *endpoint)
{
    endpoint->port = endpoint->id->port_num;
    endpoint->own_address = as_ipv6(&endpoint->id->route.addr.src_storage);
    endpoint->peer_address = as_ipv6(&endpoint->id->route.addr.dst_storage);
    return rc_endpoint_make_qp(endpoint);
}

/*
 * Accepts `request`, or with NULL sends one. Credits make waiting for a receiver needless; retries
 * ride out another peer's abuse.
 */
static shunt_status send_parameters(struct rc_endpoint *endpoint, const struct rc_event *request)
{
    struct rc_parameters own = rc_endpoint_parameters(endpoint, request);
    struct response data = {.shunt = own.data};
    struct rdma_conn_param param = {
        .private_data = &data,
        .private_data_len = endpoint->aliases ? sizeof data : sizeof data.shunt,
        .responder_resources = own.responder_resources,
        .initiator_depth = own.initiator_depth,
        .retry_count = RC_RETRIES,
        .rnr_retry_count = RC_ENDLESS_RETRIES,
        .srq = endpoint->qp->srq != NULL,
        .qp_num = endpoint->qp->qp_num,
    };

    if (endpoint->aliases)
        data.aliases = *endpoint->aliases;
    if ((own.ece.vendor_id != 0 && rdma_set_local_ece(endpoint->id, &own.ece) != 0) ||
        (request ? rdma_accept : rdma_connect)(endpoint->id, &param) != 0)
        return endpoint->context->host->system_error(errno, "rdma_%s failed",
                                                     request ? "accept" : "connect");
    return SHUNT_OK;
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
        status = rc_endpoint_activate(endpoint, request);
    if (status == SHUNT_OK)
        return send_parameters(endpoint, request);
    send_rejection(endpoint->id, RC_SEE_LOG);
    return status;
}

static void on_offer_taken(struct rc_context *context, const struct rc_event *request)
{
    struct rc_endpoint *endpoint;

    if (!rc_screen(context, request))
        return;
    LIST_FOREACH (endpoint, &context->offered, offered_link)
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

/* The type of service also decides the path's service level, and is all that iWARP takes. */
static shunt_status resolve_route(struct rc_endpoint *endpoint)
{
    uint8_t type = (uint8_t)endpoint->context->traffic_class;

    endpoint->state = ENDPOINT_RESOLVING_ROUTE;
    if (endpoint->context->traffic_class >= 0 &&
        rdma_set_option(endpoint->id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &type, sizeof type) != 0)
        return endpoint->context->host->system_error(errno, "cannot set SHUNT_RDMA_TRAFFIC_CLASS");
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
    shunt_status status = rc_endpoint_activate(endpoint, event);

    if (status != SHUNT_OK)
        return status;
    if (event->type == RDMA_CM_EVENT_CONNECT_RESPONSE && rdma_establish(endpoint->id) != 0)
        return endpoint->context->host->system_error(errno, "rdma_establish failed");
    rc_endpoint_establish(endpoint);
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
            rc_endpoint_establish(endpoint);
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
