/* A path's QP, and its steps through rdma_cm. */
#include <sched.h>

#include "rdma/bulk/path.h"
#include "rdma/system/locking.h"
#include "secrets.h"

/* A device takes microseconds. This is for a software one on a busy machine. */
#define RUN_PATIENCE (200 * SHUNT_MS)

shunt_time rc_path_patience(const struct rc_path *path)
{
    shunt_host *host = path->bulk->host;

    return host->setting_number(host, "SHUNT_RDMA_TIMEOUT") * RC_PATIENCE_FACTOR;
}

static int patience_ms(const struct rc_path *path)
{
    return (int)min_size((size_t)(rc_path_patience(path) / SHUNT_MS), INT32_MAX);
}

bool rc_secret_matches(const struct rc_event *event, const uint8_t secret[RC_TOKEN_SIZE])
{
    return secrets_match(event->data.greeting.token, secret, RC_TOKEN_SIZE);
}

/* It receives nothing and sends nothing inline. */
static shunt_status make_qp(struct rc_path *path)
{
    shunt_host *host = path->bulk->host;
    struct rc_device *device = path->device;
    int most_sinks = device->limits.max_sge_rd > 1 ? device->limits.max_sge_rd : 1;

    if (path->id->verbs->device != device->verbs->device)
        return host->error(SHUNT_UNAVAILABLE, "rdma_cm chose %s instead of %s",
                           ibv_get_device_name(path->id->verbs->device), rc_device_name(device));
    path->max_sinks = (uint32_t)min_size(RC_SINKS_MAX, (size_t)most_sinks);
    path->cq = ibv_create_cq(device->verbs, RC_PATH_SLOTS, path, device->completions, 0);
    if (!path->cq)
        return rc_error_making(host, errno, "a completion queue for bulk");

    struct ibv_qp_init_attr wanted = {
        .send_cq = path->cq,
        .recv_cq = path->cq,
        .cap = {.max_send_wr = RC_PATH_SLOTS,
                .max_recv_wr = 1,
                .max_send_sge = path->max_sinks,
                .max_recv_sge = 1},
        .qp_type = IBV_QPT_RC,
        /*
         * With 1, mlx5 puts a short READ's bytes in its completion, and the CPU copies them to the
         * sink's address. That is a random iova here, and may stand for a GPU's memory.
         */
        .sq_sig_all = 0,
    };
    path->qp = ibv_create_qp(device->pd, &wanted);
    if (!path->qp)
        return rc_error_making(host, errno, "a QP for bulk");
    return rc_move_qp(device, path->id, path->qp, IBV_QPS_INIT, true);
}

static shunt_status activate_qp(struct rc_path *path, const struct rc_event *event)
{
    static const enum ibv_qp_state states[] = {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS};
    shunt_status status = SHUNT_OK;

    if (event->responder_resources == 0 || event->initiator_depth == 0)
        return path->bulk->host->error(SHUNT_UNAVAILABLE, "the peer's device allows no READs");
    for (size_t i = 0; i < sizeof states / sizeof *states && status == SHUNT_OK; i++)
        status = rc_move_qp(path->device, path->id, path->qp, states[i], true);
    return status;
}

/* Its completions go with its own queue, so none is left to mislead and none is missed. */
void rc_path_destroy_qp(struct rc_path *path)
{
    struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_ERR};

    if (path->qp) {
        rdma_disconnect(path->id);
        ibv_modify_qp(path->qp, &attributes, IBV_QP_STATE);
        ibv_destroy_qp(path->qp);
    }
    if (path->cq)
        ibv_destroy_cq(path->cq);
    if (path->id)
        rc_destroy_id(path->id);
}

shunt_status rc_path_run(struct rc_path *path, struct ibv_send_wr *requests, size_t count)
{
    shunt_host *host = path->bulk->host;
    const char *device = rc_device_name(path->device);
    struct ibv_send_wr *refused;
    struct ibv_wc completion;
    int found;

    for (size_t i = 0; i + 1 < count; i++)
        requests[i].next = &requests[i + 1];
    requests[count - 1].send_flags |= IBV_SEND_SIGNALED;

    int error = ibv_post_send(path->qp, requests, &refused);
    if (error)
        return host->system_error(error, "%s refused a request", device);

    shunt_time deadline = monotonic_time() + RUN_PATIENCE;
    for (bool is_late = false; (found = ibv_poll_cq(path->cq, 1, &completion)) == 0 && !is_late;) {
        is_late = monotonic_time() > deadline;
        sched_yield();
    }
    if (found == 1 && completion.status == IBV_WC_SUCCESS)
        return SHUNT_OK;
    return host->error(SHUNT_UNAVAILABLE, "a request to %s failed: %s", device,
                       found == 1 ? ibv_wc_status_str(completion.status) : "it did not complete");
}

/* ---- The server ---- */

shunt_status rc_path_accept(struct rc_path *path, const struct rc_event *request)
{
    struct rc_greeting greeting;

    path->id = request->id;
    path->id->context = &path->id_owner;
    path->state = PATH_CONNECTING;

    shunt_status status = make_qp(path);
    if (status == SHUNT_OK)
        status = activate_qp(path, request);
    if (status != SHUNT_OK)
        return status;

    struct rdma_conn_param param =
        rc_conn_param(path->device, path->qp, path->server_secret, &greeting,
                      request->responder_resources, request->initiator_depth);
    if (rdma_accept(path->id, &param) != 0)
        return path->bulk->host->system_error(errno, "rdma_accept failed");
    return SHUNT_OK;
}

/* ---- The client ---- */

/* With no source address the routing table would choose the NIC. */
shunt_status rc_path_dial(struct rc_path *path, uint16_t port)
{
    struct sockaddr_storage source = from_ipv6(&path->pair.own, 0);
    struct sockaddr_storage destination = from_ipv6(&path->pair.peer, port);

    path->state = PATH_CONNECTING;
    if (rc_create_id(path->bulk->context->channel, &path->id, &path->id_owner) != 0 ||
        rdma_resolve_addr(path->id, (struct sockaddr *)&source, (struct sockaddr *)&destination,
                          patience_ms(path)) != 0)
        return path->bulk->host->system_error(errno, "rdma_resolve_addr failed");
    return SHUNT_OK;
}

static shunt_status send_request(struct rc_path *path)
{
    struct rc_greeting greeting;
    shunt_status status = make_qp(path);

    if (status != SHUNT_OK)
        return status;

    struct rdma_conn_param param = rc_conn_param(path->device, path->qp, path->client_secret,
                                                 &greeting, RC_READS_AT_ONCE, RC_READS_AT_ONCE);
    if (rdma_connect(path->id, &param) != 0)
        return path->bulk->host->system_error(errno, "rdma_connect failed");
    return SHUNT_OK;
}

/* On iWARP the kernel has moved the QP, and the server may not send until the client has. */
static shunt_status take_response(struct rc_path *path, const struct rc_event *event)
{
    shunt_host *host = path->bulk->host;

    if (!rc_secret_matches(event, path->server_secret))
        return host->error(SHUNT_UNAVAILABLE, "whoever answered is not this connection's server");

    shunt_status status =
        rc_device_is_iwarp(path->device)
            ? rc_path_run(path, &(struct ibv_send_wr){.opcode = IBV_WR_RDMA_READ}, 1)
            : activate_qp(path, event);
    if (status == SHUNT_OK && event->type == RDMA_CM_EVENT_CONNECT_RESPONSE &&
        rdma_establish(path->id) != 0)
        status = host->system_error(errno, "rdma_establish failed");
    if (status == SHUNT_OK)
        path->state = PATH_OPEN;
    return status;
}

shunt_status rc_path_advance(struct rc_path *path, const struct rc_event *event)
{
    shunt_host *host = path->bulk->host;

    switch (event->type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        if (rdma_resolve_route(path->id, patience_ms(path)) != 0)
            return host->system_error(errno, "rdma_resolve_route failed");
        return SHUNT_OK;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        return send_request(path);
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
    case RDMA_CM_EVENT_ESTABLISHED:
        return take_response(path, event);
    default:
        return host->system_error(event->status < 0 ? -event->status : EPROTO, "rdma_cm said %s",
                                  rdma_event_str(event->type));
    }
}
