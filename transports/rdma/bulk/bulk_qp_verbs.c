/* A bulk QP's verbs objects. */
#include <sched.h>

#include "rdma/bulk/bulk_qp.h"
#include "rdma/system/locking.h"

/* A device takes microseconds. This is for a software one on a busy machine. */
#define RUN_TIMEOUT (200 * SHUNT_MS)

/* It receives nothing and sends nothing inline. */
shunt_status rc_bulk_qp_make_verbs(struct rc_endpoint *endpoint)
{
    struct rc_bulk_qp *qp = rc_bulk_qp_at(endpoint);
    shunt_host *host = qp->bulk->host;
    struct rc_device *device = qp->device;
    int most_sinks = device->limits.max_sge_rd > 1 ? device->limits.max_sge_rd : 1;

    if (endpoint->id->verbs->device != device->verbs->device)
        return host->error(SHUNT_UNAVAILABLE, "rdma_cm chose %s instead of %s",
                           ibv_get_device_name(endpoint->id->verbs->device),
                           rc_device_name(device));
    qp->max_sinks = (uint32_t)min_size(RC_SINKS_MAX, (size_t)most_sinks);
    qp->cq =
        ibv_create_cq(device->verbs, RC_BULK_QP_SLOTS, &qp->bulk->poller, device->completions, 0);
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
    qp->verbs = endpoint->qp = ibv_create_qp(device->pd, &wanted);
    if (!qp->verbs)
        return rc_error_making(host, errno, "a QP for bulk");
    return SHUNT_OK;
}

/* On iWARP the server may not send until the client has, so the client READs nothing. */
shunt_status rc_bulk_qp_check_peer(struct rc_endpoint *endpoint, const struct rc_event *event)
{
    struct rc_bulk_qp *qp = rc_bulk_qp_at(endpoint);
    shunt_host *host = qp->bulk->host;

    if (!rc_has_peer_token(endpoint, event))
        return host->error(SHUNT_UNAVAILABLE, "whoever answered is not this connection's server");
    if (qp->bulk->link->is_client && rc_device_is_iwarp(qp->device))
        return rc_bulk_qp_run(qp, &(struct ibv_send_wr){.opcode = IBV_WR_RDMA_READ}, 1);
    if (event->responder_resources == 0 || event->initiator_depth == 0)
        return host->error(SHUNT_UNAVAILABLE, "the peer's device allows no READs");
    return SHUNT_OK;
}

/* Its completions go with its own queue, so none is left to mislead and none is missed. */
void rc_bulk_qp_destroy_verbs(struct rc_bulk_qp *qp)
{
    rc_endpoint_stop(&qp->endpoint);
    if (qp->verbs)
        ibv_destroy_qp(qp->verbs);
    if (qp->cq)
        ibv_destroy_cq(qp->cq);
    if (qp->endpoint.id)
        rc_destroy_id(qp->endpoint.id);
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
