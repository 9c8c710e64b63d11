#include "rdma/endpoint/endpoint.h"

#include "rdma/endpoint/mtu_probe.h"
#include "rdma/endpoint/qp_states.h"
#include "secrets.h"

bool rc_is_from_shunt(const struct rc_event *event)
{
    return memcmp(event->data.shunt.magic, RC_MAGIC, sizeof event->data.shunt.magic) == 0 &&
           event->data.shunt.buffer_size >= 2 * SHUNT_LANE_MIN_FRAME;
}

bool rc_has_peer_token(const struct rc_endpoint *endpoint, const struct rc_event *event)
{
    return secrets_match(event->data.shunt.token, endpoint->peer_token, RC_TOKEN_SIZE);
}

/* ---- Enhanced connection establishment: a vendor's options, which most devices lack ---- */

static struct ibv_ece own_ece(const struct rc_endpoint *endpoint)
{
    struct ibv_ece ece = {0};

    return ibv_query_ece(endpoint->qp, &ece) == 0 ? ece : (struct ibv_ece){0};
}

/* The move to RTR keeps those that both ends have, and a server's response then names them. */
static shunt_status take_ece(struct rc_endpoint *endpoint, struct ibv_ece theirs)
{
    if (theirs.vendor_id == 0 || theirs.vendor_id != own_ece(endpoint).vendor_id)
        return SHUNT_OK;

    int error = ibv_set_ece(endpoint->qp, &theirs);
    if (error == 0 || error == EOPNOTSUPP)
        return SHUNT_OK;
    return endpoint->context->host->system_error(error, "%s refused the peer's ECE options",
                                                 rc_device_name(endpoint->device));
}

/* ---- What this end says ---- */

/* On iWARP a message lane's probe is a READ. */
static uint8_t clamp_reads(const struct rc_endpoint *endpoint, size_t wanted, int limit)
{
    size_t needed =
        endpoint->ops->serves_reads ? RC_READS_AT_ONCE : rc_device_is_iwarp(endpoint->device);

    return (uint8_t)min_size(min_size(wanted, needed), (size_t)limit);
}

static struct rc_private_data private_data(const struct rc_endpoint *endpoint)
{
    const struct rc_context *context = endpoint->context;
    struct rc_private_data data = {
        .buffer_size = RC_BUFFER_SIZE,
        .mtu = (uint8_t)endpoint->mtu,
        .flags = (uint8_t)(RC_CONNECTS_DIRECTLY | (context->channel ? 0 : RC_LACKS_CM) |
                           (context->traffic_class >= 0 ? RC_HAS_TRAFFIC_CLASS : 0) |
                           (context->service_level >= 0 ? RC_HAS_SERVICE_LEVEL : 0)),
        .traffic_class = (uint8_t)context->traffic_class,
        .service_level = (uint8_t)context->service_level,
    };

    memcpy(data.magic, RC_MAGIC, sizeof data.magic);
    memcpy(data.token, endpoint->token, RC_TOKEN_SIZE);
    rc_probe_page_name(endpoint, &data);
    return data;
}

struct rc_parameters rc_endpoint_parameters(struct rc_endpoint *endpoint,
                                            const struct rc_event *request)
{
    const struct ibv_device_attr *limits = &endpoint->device->limits;
    struct rc_parameters own = {
        .data = private_data(endpoint),
        .responder_resources = clamp_reads(
            endpoint, request ? request->responder_resources : SIZE_MAX, limits->max_qp_rd_atom),
        .initiator_depth = clamp_reads(endpoint, request ? request->initiator_depth : SIZE_MAX,
                                       limits->max_qp_init_rd_atom),
    };

    if (!request || request->ece.vendor_id != 0)
        own.ece = own_ece(endpoint);
    return own;
}

/* ---- Its life ---- */

static shunt_status read_port(struct rc_endpoint *endpoint)
{
    struct ibv_port_attr port;
    int error = ibv_query_port(endpoint->device->verbs, endpoint->port, &port);

    if (error)
        return endpoint->context->host->system_error(
            error, "cannot query port %u of %s", endpoint->port, rc_device_name(endpoint->device));
    endpoint->mtu = port.active_mtu;
    endpoint->is_ethernet = port.link_layer == IBV_LINK_LAYER_ETHERNET;
    endpoint->direct.lid = port.lid;
    endpoint->direct.needs_grh =
        endpoint->direct.gid.gid_type != IBV_GID_TYPE_IB || (port.flags & IBV_QPF_GRH_REQUIRED);
    return SHUNT_OK;
}

shunt_status rc_endpoint_make_qp(struct rc_endpoint *endpoint)
{
    shunt_status status = endpoint->ops->make_qp(endpoint);

    if (status == SHUNT_OK)
        status = read_port(endpoint);
    if (status == SHUNT_OK)
        status = rc_probe_page_hold(endpoint);
    return status != SHUNT_OK ? status : rc_qp_move(endpoint, IBV_QPS_INIT);
}

/* The move to INIT is repeated, with the rights that were agreed. */
shunt_status rc_endpoint_activate(struct rc_endpoint *endpoint, const struct rc_event *event)
{
    static const enum ibv_qp_state states[] = {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS};

    endpoint->peer = event->data.shunt;

    shunt_status status = endpoint->ops->check_peer(endpoint, event);
    if (endpoint->state == ENDPOINT_REQUESTED && rc_device_is_iwarp(endpoint->device))
        return status; /* there the kernel moves a client's QP */
    if (status == SHUNT_OK)
        status = take_ece(endpoint, event->ece);
    for (size_t i = 0; i < sizeof states / sizeof *states && status == SHUNT_OK; i++)
        status = rc_qp_move(endpoint, states[i]);
    return status;
}

void rc_endpoint_establish(struct rc_endpoint *endpoint)
{
    endpoint->state = ENDPOINT_ESTABLISHED;
    endpoint->ops->established(endpoint);
}

void rc_endpoint_offer(struct rc_endpoint *endpoint)
{
    endpoint->state = ENDPOINT_OFFERED;
    LIST_INSERT_HEAD(&endpoint->context->offered, endpoint, offered_link);
}

void rc_endpoint_notify(struct rc_endpoint *endpoint)
{
    if (endpoint->id)
        rdma_notify(endpoint->id, IBV_EVENT_COMM_EST);
    rc_endpoint_establish(endpoint);
}

/* Both ends disconnect, and neither that nor the peer's doing so stops the QP by itself. */
void rc_endpoint_stop(struct rc_endpoint *endpoint)
{
    shunt_host *host = endpoint->context->host;

    if (endpoint->state == ENDPOINT_STOPPED)
        return;
    if (endpoint->state == ENDPOINT_OFFERED)
        LIST_REMOVE(endpoint, offered_link);
    if (endpoint->qp && endpoint->id)
        rdma_disconnect(endpoint->id);
    if (endpoint->qp)
        ibv_modify_qp(endpoint->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
    host->alarm_stop(host, &endpoint->direct.step);
    if (endpoint->is_direct && endpoint->direct.neighbour_socket >= 0)
        close(endpoint->direct.neighbour_socket);
    rc_probe_page_release(endpoint);
    endpoint->state = ENDPOINT_STOPPED;
}
