#include "rdma/endpoint/qp_states.h"

enum {
    RNR_TIMER_1_MS = 13, /* rdma_cm's own choice is 655 ms */
    MOST_ACK_TIMEOUT = 31,
    MOST_BULK_ACK_TIMEOUT = 17, /* 4.096 us << this: half a second */
    ROCE_TRAFFIC_CLASS = 106,   /* DSCP 26, and capable of ECN */
    HOP_LIMIT = 64,
};

/*
 * A silent peer is probed within half the keepalive time, and given up within the other half. A
 * bulk QP gives up sooner, which ends no call: its pieces go another way.
 */
static uint8_t ack_timeout(const struct rc_endpoint *endpoint)
{
    shunt_host *host = endpoint->context->host;
    shunt_time limit = host->setting_number(host, "SHUNT_KEEPALIVE") / 2;
    uint8_t exponent = endpoint->ops->serves_reads ? MOST_BULK_ACK_TIMEOUT : MOST_ACK_TIMEOUT;

    while ((RC_RETRIES + 1) * ((shunt_time)4096 << exponent) > limit)
        exponent--;
    return exponent;
}

/* ---- In place of rdma_init_qp_attr() ---- */

/* On RoCE the GID is the address, whose route has been checked. */
static struct ibv_ah_attr direct_path(const struct rc_endpoint *endpoint)
{
    const struct rc_direct *direct = &endpoint->direct;
    struct ibv_ah_attr path = {
        .grh = {.sgid_index = (uint8_t)direct->gid.gid_index, .hop_limit = HOP_LIMIT},
        .dlid = direct->peer.lid,
        .is_global = direct->needs_grh || direct->peer.needs_grh,
        .port_num = endpoint->port,
    };

    memcpy(&path.grh.dgid,
           endpoint->is_ethernet ? endpoint->peer_address.s6_addr : direct->peer.gid,
           sizeof path.grh.dgid);
    return path;
}

/* Returns the mask. */
static int direct_attributes(const struct rc_endpoint *endpoint, struct ibv_qp_attr *attributes)
{
    const struct rc_qp_note *peer = &endpoint->direct.peer;

    switch (attributes->qp_state) {
    case IBV_QPS_INIT:
        attributes->port_num = endpoint->port;
        attributes->qp_access_flags = IBV_ACCESS_REMOTE_READ;
        return IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    case IBV_QPS_RTR:
        attributes->ah_attr = direct_path(endpoint);
        attributes->path_mtu = endpoint->mtu;
        attributes->dest_qp_num = peer->qp_number;
        attributes->rq_psn = peer->psn;
        attributes->max_dest_rd_atomic = (uint8_t)min_size(peer->initiator_depth, RC_READS_AT_ONCE);
        return IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
               IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    default:
        attributes->sq_psn = endpoint->direct.psn;
        attributes->rnr_retry = RC_ENDLESS_RETRIES;
        attributes->max_rd_atomic = (uint8_t)min_size(peer->responder_resources, RC_READS_AT_ONCE);
        return IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
               IBV_QP_MAX_QP_RD_ATOMIC;
    }
}

/* ---- What Shunt decides, however the QP connects ---- */

/* rdma_cm gives both ends the client's MTU. A peer that names none of its own will use that. */
static shunt_status settle_mtu(struct rc_endpoint *endpoint, struct ibv_qp_attr *attributes)
{
    if (endpoint->peer.mtu != 0)
        attributes->path_mtu = (enum ibv_mtu)min_size(min_size(attributes->path_mtu, endpoint->mtu),
                                                      endpoint->peer.mtu);
    else if (endpoint->state == ENDPOINT_ACCEPTING && attributes->path_mtu > endpoint->mtu)
        return endpoint->context->host->error(
            SHUNT_UNAVAILABLE,
            "its RDMA MTU is %u, but that of %s is %u, and its Shunt is too old to agree on one; "
            "give both interfaces the same MTU, or upgrade it",
            rc_mtu_bytes(attributes->path_mtu), rc_device_name(endpoint->device),
            rc_mtu_bytes(endpoint->mtu));
    endpoint->mtu = attributes->path_mtu;
    return SHUNT_OK;
}

/* This end's setting comes first, then the peer's, then what the path has. */
static void set_priority(const struct rc_endpoint *endpoint, struct ibv_ah_attr *path)
{
    const struct rc_context *context = endpoint->context;

    if (context->traffic_class >= 0)
        path->grh.traffic_class = (uint8_t)context->traffic_class;
    else if (endpoint->peer.flags & RC_HAS_TRAFFIC_CLASS)
        path->grh.traffic_class = endpoint->peer.traffic_class;
    else if (endpoint->is_ethernet && path->grh.traffic_class == 0)
        path->grh.traffic_class = ROCE_TRAFFIC_CLASS;
    if (context->service_level >= 0)
        path->sl = (uint8_t)context->service_level;
    else if (endpoint->peer.flags & RC_HAS_SERVICE_LEVEL)
        path->sl = endpoint->peer.service_level & 0xf;
}

/* Whatever the peer asked for. A lane's probes are WRITEs, and no key allows any other. */
static void set_limits(const struct rc_endpoint *endpoint, struct ibv_qp_attr *attributes)
{
    const struct ibv_device_attr *limits = &endpoint->device->limits;

    attributes->min_rnr_timer = RNR_TIMER_1_MS;
    attributes->timeout = ack_timeout(endpoint);
    attributes->retry_cnt = RC_RETRIES;
    attributes->max_rd_atomic =
        (uint8_t)min_size(attributes->max_rd_atomic, (size_t)limits->max_qp_init_rd_atom);
    attributes->max_dest_rd_atomic =
        (uint8_t)min_size(attributes->max_dest_rd_atomic, (size_t)limits->max_qp_rd_atom);
    if (!endpoint->ops->serves_reads && !rc_device_is_iwarp(endpoint->device))
        attributes->qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
}

static shunt_status cannot_move(const struct rc_endpoint *endpoint, int number)
{
    return endpoint->context->host->system_error(number, "cannot set up a QP on %s",
                                                 rc_device_name(endpoint->device));
}

shunt_status rc_qp_move(struct rc_endpoint *endpoint, enum ibv_qp_state state)
{
    struct ibv_qp_attr attributes = {.qp_state = state};
    int mask;

    if (endpoint->is_direct)
        mask = direct_attributes(endpoint, &attributes);
    else if (rdma_init_qp_attr(endpoint->id, &attributes, &mask) != 0)
        return cannot_move(endpoint, errno);
    set_limits(endpoint, &attributes);
    if (mask & IBV_QP_AV)
        set_priority(endpoint, &attributes.ah_attr);

    shunt_status status = mask & IBV_QP_PATH_MTU ? settle_mtu(endpoint, &attributes) : SHUNT_OK;
    if (status != SHUNT_OK)
        return status;

    int error = ibv_modify_qp(endpoint->qp, &attributes, mask);
    return error ? cannot_move(endpoint, error) : SHUNT_OK;
}
