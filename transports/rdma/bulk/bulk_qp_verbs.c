/* A bulk QP's verbs objects. */
#include <sched.h>

#include "rdma/bulk/bulk_qp.h"
#include "rdma/system/locking.h"
#include "rdma/system/memlock.h"

enum {
    PROBE_SLOTS = 4 /* all that a QP needs which neither reads nor binds */
};

/* A device takes microseconds. This is for a software one on a busy machine. */
#define FIRST_READ_TIMEOUT (200 * SHUNT_MS)

static uint32_t send_slots(const struct rc_bulk_qp *qp)
{
    if (rc_bulk_qp_receives(qp))
        return RC_READ_SLOTS;
    return rc_device_has_windows(qp->device) ? RC_BULK_QP_SLOTS : PROBE_SLOTS;
}

/* It receives nothing and sends nothing inline. */
shunt_status rc_bulk_qp_make_verbs(struct rc_endpoint *endpoint)
{
    struct rc_bulk_qp *qp = rc_bulk_qp_at(endpoint);
    shunt_host *host = qp->bulk->host;
    struct rc_device *device = qp->device;
    int most_sinks = device->limits.max_sge_rd > 1 ? device->limits.max_sge_rd : 1;

    if (endpoint->id && endpoint->id->verbs->device != device->verbs->device)
        return host->error(SHUNT_UNAVAILABLE, "rdma_cm chose %s instead of %s",
                           ibv_get_device_name(endpoint->id->verbs->device),
                           rc_device_name(device));

    uint32_t slots = send_slots(qp);
    if (!memlock_has_room(qp->bulk->memlock, memlock_queue_cost(slots, slots, 0)))
        return rc_error_making(host, ENOMEM, "a QP for bulk and leave room for new connections");
    qp->max_sinks = (uint32_t)min_size(RC_SINKS_MAX, (size_t)most_sinks);
    qp->cq = ibv_create_cq(device->verbs, (int)slots, &qp->bulk->poller, device->completions, 0);
    if (!qp->cq)
        return rc_error_making(host, errno, "a completion queue for bulk");

    struct ibv_qp_init_attr wanted = {
        .send_cq = qp->cq,
        .recv_cq = qp->cq,
        .cap = {.max_send_wr = slots,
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
    qp->charged = memlock_charge_queues(slots, slots, 0);
    return SHUNT_OK;
}

/* Soft-iWARP overlooks what arrives just as it accepts, until more follows. */
static void prompt_peer(struct rc_bulk_qp *qp)
{
    struct ibv_sge nothing = {0};
    struct ibv_send_wr *refused,
        write = {.sg_list = &nothing, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE};

    if (rc_device_is_soft_iwarp(qp->device))
        ibv_post_send(qp->verbs, &write, &refused);
}

/* On iWARP the server may not send until the client has, so the client READs nothing, and waits. */
static shunt_status speak_first(struct rc_bulk_qp *qp)
{
    shunt_host *host = qp->bulk->host;
    const char *device = rc_device_name(qp->device);
    struct ibv_send_wr *refused,
        read = {.opcode = IBV_WR_RDMA_READ, .send_flags = IBV_SEND_SIGNALED};
    struct ibv_wc completion;
    int found, error = ibv_post_send(qp->verbs, &read, &refused);

    if (error)
        return host->system_error(error, "%s refused a request", device);

    shunt_time began = monotonic_time(), prompt_after = RC_PROMPT_TIME;
    for (bool is_late = false; (found = ibv_poll_cq(qp->cq, 1, &completion)) == 0 && !is_late;) {
        shunt_time waited = monotonic_time() - began;

        if (waited > prompt_after) {
            prompt_peer(qp);
            prompt_after *= 3;
        }
        is_late = waited > FIRST_READ_TIMEOUT;
        sched_yield();
    }
    if (found == 1 && completion.status == IBV_WC_SUCCESS)
        return SHUNT_OK;
    return host->error(SHUNT_UNAVAILABLE, "a request to %s failed: %s", device,
                       found == 1 ? ibv_wc_status_str(completion.status) : "it did not complete");
}

shunt_status rc_bulk_qp_check_peer(struct rc_endpoint *endpoint, const struct rc_event *event)
{
    struct rc_bulk_qp *qp = rc_bulk_qp_at(endpoint);
    shunt_host *host = qp->bulk->host;

    if (!rc_has_peer_token(endpoint, event))
        return host->error(SHUNT_UNAVAILABLE, "whoever answered is not this connection's server");
    if (qp->bulk->link->is_client && rc_device_is_iwarp(qp->device))
        return speak_first(qp);
    if (event->responder_resources == 0 || event->initiator_depth == 0)
        return host->error(SHUNT_UNAVAILABLE, "the peer's device allows no READs");
    return SHUNT_OK;
}

/* Its completions go with its own queue, so none is left to mislead and none is missed. */
void rc_bulk_qp_destroy_verbs(struct rc_bulk_qp *qp)
{
    if (qp->verbs)
        ibv_destroy_qp(qp->verbs);
    if (qp->cq)
        ibv_destroy_cq(qp->cq);
    memlock_refund_queues(qp->charged);
    if (qp->endpoint.id)
        rc_destroy_id(qp->endpoint.id);
}

static bool has_other_rail(const struct rc_bulk_qp *qp)
{
    for (size_t i = 0; i < RC_BULK_QPS_MAX; i++) {
        const struct rc_bulk_qp *other = qp->bulk->qps[i];

        if (other && other->is_open && other->rail != qp->rail)
            return true;
    }
    return false;
}

static void check_progress(shunt_alarm *alarm);

static void watch(struct rc_bulk_qp *qp)
{
    qp->is_watched = true;
    qp->completed_when_watched = qp->completed;
    qp->deadline.ring = check_progress;
    start_peer_timeout(qp->bulk->host, &qp->deadline, qp->endpoint.timeout);
}

/* A device retries for long enough to ride out a flap. With another rail, that is not worth it. */
static void check_progress(shunt_alarm *alarm)
{
    struct rc_bulk_qp *qp = container_of(alarm, struct rc_bulk_qp, deadline);
    char why[WHY_MAX];

    qp->is_watched = false;
    if (!rc_bulk_qp_is_busy(qp))
        return;
    if (qp->completed != qp->completed_when_watched ||
        (rc_bulk_qp_receives(qp) && !has_other_rail(qp))) {
        watch(qp);
        return;
    }
    snprintf(why, sizeof why, "%s completed nothing for %lld ms (see SHUNT_RDMA_TIMEOUT)",
             rc_device_name(qp->device), (long long)(qp->endpoint.timeout / SHUNT_MS));
    rc_bulk_qp_end(qp, BULK_QP_BROKEN, why);
}

shunt_status rc_bulk_qp_post(struct rc_bulk_qp *qp, struct ibv_send_wr *requests, size_t count)
{
    struct ibv_send_wr *refused;

    for (size_t i = 0; i + 1 < count; i++)
        requests[i].next = &requests[i + 1];
    requests[count - 1].send_flags |= IBV_SEND_SIGNALED;

    int error = ibv_post_send(qp->verbs, requests, &refused);
    if (error)
        return qp->bulk->host->system_error(error, "%s refused a request",
                                            rc_device_name(qp->device));
    qp->posted += count;
    if (!qp->is_watched)
        watch(qp);
    rc_bulk_wake(qp->bulk);
    return SHUNT_OK;
}
