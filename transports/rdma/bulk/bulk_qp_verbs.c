/* A bulk QP's verbs objects, and its steps through rdma_cm. */
#include <sched.h>

#include "rdma/bulk/bulk_qp.h"
#include "rdma/system/locking.h"
#include "secrets.h"

/* A device takes microseconds. This is for a software one on a busy machine. */
#define RUN_TIMEOUT (200 * SHUNT_MS)

shunt_time rc_bulk_qp_timeout(const struct rc_bulk_qp *qp)
{
    shunt_host *host = qp->bulk->host;

    return host->setting_number(host, "SHUNT_RDMA_TIMEOUT") * RC_TIMEOUT_FACTOR;
}

static int timeout_ms(const struct rc_bulk_qp *qp)
{
    return (int)min_size((size_t)(rc_bulk_qp_timeout(qp) / SHUNT_MS), INT32_MAX);
}

bool rc_secret_matches(const struct rc_event *event, const uint8_t secret[RC_TOKEN_SIZE])
{
    return secrets_match(event->data.shunt.token, secret, RC_TOKEN_SIZE);
}

/* It receives nothing and sends nothing inline. */
static shunt_status make_qp(struct rc_bulk_qp *qp)
{
    shunt_host *host = qp->bulk->host;
    struct rc_device *device = qp->device;
    int most_sinks = device->limits.max_sge_rd > 1 ? device->limits.max_sge_rd : 1;

    if (qp->id->verbs->device != device->verbs->device)
        return host->error(SHUNT_UNAVAILABLE, "rdma_cm chose %s instead of %s",
                           ibv_get_device_name(qp->id->verbs->device), rc_device_name(device));
    qp->max_sinks = (uint32_t)min_size(RC_SINKS_MAX, (size_t)most_sinks);
    qp->cq = ibv_create_cq(device->verbs, RC_BULK_QP_SLOTS, qp, device->completions, 0);
    if (!qp->cq)
        return rc_error_making(host, errno, "a completion queue for bulk");

    struct ibv_qp_init_attr wanted = {
        .send_cq = qp->cq,
        .recv_cq = qp->cq,
        .cap = {.max_send_wr = RC_BULK_QP_SLOTS,
                .max_recv_wr = 1,
                .max_send_sge = qp->max_sinks,
                .max_recv_sge = 1},
        .qp_type = IBV_QPT_RC,
        /*
         * With 1, mlx5 puts a short READ's bytes in its completion, and the CPU copies them to the
         * sink's address. That is a random iova here, and may stand for a GPU's memory.
         */
        .sq_sig_all = 0,
    };
    qp->verbs = ibv_create_qp(device->pd, &wanted);
    if (!qp->verbs)
        return rc_error_making(host, errno, "a QP for bulk");
    return rc_move_qp(device, qp->id, qp->verbs, IBV_QPS_INIT, true);
}

static shunt_status activate_qp(struct rc_bulk_qp *qp, const struct rc_event *event)
{
    static const enum ibv_qp_state states[] = {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS};
    shunt_status status = SHUNT_OK;

    if (event->responder_resources == 0 || event->initiator_depth == 0)
        return qp->bulk->host->error(SHUNT_UNAVAILABLE, "the peer's device allows no READs");
    for (size_t i = 0; i < sizeof states / sizeof *states && status == SHUNT_OK; i++)
        status = rc_move_qp(qp->device, qp->id, qp->verbs, states[i], true);
    return status;
}

/* Its completions go with its own queue, so none is left to mislead and none is missed. */
void rc_bulk_qp_destroy_verbs(struct rc_bulk_qp *qp)
{
    struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_ERR};

    if (qp->verbs) {
        rdma_disconnect(qp->id);
        ibv_modify_qp(qp->verbs, &attributes, IBV_QP_STATE);
        ibv_destroy_qp(qp->verbs);
    }
    if (qp->cq)
        ibv_destroy_cq(qp->cq);
    if (qp->id)
        rc_destroy_id(qp->id);
}

shunt_status rc_bulk_qp_run(struct rc_bulk_qp *qp, struct ibv_send_wr *requests, size_t count)
{
    shunt_host *host = qp->bulk->host;
    const char *device = rc_device_name(qp->device);
    struct ibv_send_wr *refused;
    struct ibv_wc completion;
    int found;

    for (size_t i = 0; i + 1 < count; i++)
        requests[i].next = &requests[i + 1];
    requests[count - 1].send_flags |= IBV_SEND_SIGNALED;

    int error = ibv_post_send(qp->verbs, requests, &refused);
    if (error)
        return host->system_error(error, "%s refused a request", device);

    shunt_time deadline = monotonic_time() + RUN_TIMEOUT;
    for (bool is_late = false; (found = ibv_poll_cq(qp->cq, 1, &completion)) == 0 && !is_late;) {
        is_late = monotonic_time() > deadline;
        sched_yield();
    }
    if (found == 1 && completion.status == IBV_WC_SUCCESS)
        return SHUNT_OK;
    return host->error(SHUNT_UNAVAILABLE, "a request to %s failed: %s", device,
                       found == 1 ? ibv_wc_status_str(completion.status) : "it did not complete");
}

/* ---- The server ---- */

shunt_status rc_bulk_qp_accept(struct rc_bulk_qp *qp, const struct rc_event *request)
{
    struct rc_private_data data;

    qp->id = request->id;
    qp->id->context = &qp->id_owner;
    qp->state = BULK_QP_CONNECTING;

    shunt_status status = make_qp(qp);
    if (status == SHUNT_OK)
        status = activate_qp(qp, request);
    if (status != SHUNT_OK)
        return status;

    struct rdma_conn_param param =
        rc_conn_param(qp->device, qp->verbs, qp->server_secret, &data, request->responder_resources,
                      request->initiator_depth);
    if (rdma_accept(qp->id, &param) != 0)
        return qp->bulk->host->system_error(errno, "rdma_accept failed");
    return SHUNT_OK;
}

/* ---- The client ---- */

/* With no source address the routing table would choose the NIC. */
shunt_status rc_bulk_qp_dial(struct rc_bulk_qp *qp, uint16_t port)
{
    struct sockaddr_storage source = from_ipv6(&qp->rail.own, 0);
    struct sockaddr_storage destination = from_ipv6(&qp->rail.peer, port);

    qp->state = BULK_QP_CONNECTING;
    if (rc_create_id(qp->bulk->context->channel, &qp->id, &qp->id_owner) != 0 ||
        rdma_resolve_addr(qp->id, (struct sockaddr *)&source, (struct sockaddr *)&destination,
                          timeout_ms(qp)) != 0)
        return qp->bulk->host->system_error(errno, "rdma_resolve_addr failed");
    return SHUNT_OK;
}

static shunt_status send_request(struct rc_bulk_qp *qp)
{
    struct rc_private_data data;
    shunt_status status = make_qp(qp);

    if (status != SHUNT_OK)
        return status;

    struct rdma_conn_param param = rc_conn_param(qp->device, qp->verbs, qp->client_secret, &data,
                                                 RC_READS_AT_ONCE, RC_READS_AT_ONCE);
    if (rdma_connect(qp->id, &param) != 0)
        return qp->bulk->host->system_error(errno, "rdma_connect failed");
    return SHUNT_OK;
}

/* On iWARP the kernel has moved the QP, and the server may not send until the client has. */
static shunt_status take_response(struct rc_bulk_qp *qp, const struct rc_event *event)
{
    shunt_host *host = qp->bulk->host;

    if (!rc_secret_matches(event, qp->server_secret))
        return host->error(SHUNT_UNAVAILABLE, "whoever answered is not this connection's server");

    shunt_status status =
        rc_device_is_iwarp(qp->device)
            ? rc_bulk_qp_run(qp, &(struct ibv_send_wr){.opcode = IBV_WR_RDMA_READ}, 1)
            : activate_qp(qp, event);
    if (status == SHUNT_OK && event->type == RDMA_CM_EVENT_CONNECT_RESPONSE &&
        rdma_establish(qp->id) != 0)
        status = host->system_error(errno, "rdma_establish failed");
    if (status == SHUNT_OK)
        qp->state = BULK_QP_OPEN;
    return status;
}

shunt_status rc_bulk_qp_advance(struct rc_bulk_qp *qp, const struct rc_event *event)
{
    shunt_host *host = qp->bulk->host;

    switch (event->type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        if (rdma_resolve_route(qp->id, timeout_ms(qp)) != 0)
            return host->system_error(errno, "rdma_resolve_route failed");
        return SHUNT_OK;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        return send_request(qp);
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
    case RDMA_CM_EVENT_ESTABLISHED:
        return take_response(qp, event);
    default:
        return host->system_error(event->status < 0 ? -event->status : EPROTO, "rdma_cm said %s",
                                  rdma_event_str(event->type));
    }
}
