/* rdma_cm: the ECE exchange, and what differs on iWARP. */
#include <unistd.h>

#include "internal.h"

/* An iWARP client's id, between its request and the answer. */
struct request {
    struct record record;
    uint32_t qp_number;
};

EXPORTED int rdma_set_local_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
    int result = REAL(rdma_set_local_ece)(id, ece);

    if (result == 0) {
        self->counts.ece.sent++;
        self->counts.ece.last_sent = ece->options;
    }
    return result;
}

EXPORTED int rdma_get_remote_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
    int result = REAL(rdma_get_remote_ece)(id, ece);

    if (result == 0) {
        self->counts.ece.received++;
        self->counts.ece.last_received = ece->options;
    }
    return result;
}

static bool is_taken_by_tcp(const struct sockaddr *address)
{
    socklen_t size =
        address->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
    int fd = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return false;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));

    bool is_taken = bind(fd, address, size) != 0 && errno == EADDRINUSE;
    close(fd);
    return is_taken;
}

/* Without iwpmd, core/iwcm.c hands the NIC the port as it is. */
EXPORTED int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *address)
{
    if (self->settings.is_iwarp && is_taken_by_tcp(address))
        breach("an iWARP NIC would take this port from the TCP listener that has it");
    return REAL(rdma_bind_addr)(id, address);
}

EXPORTED int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *param)
{
    if (self->settings.is_iwarp && !id->qp && param && !record_find(id)) {
        struct request *request = record_new(id, sizeof *request);

        request->qp_number = param->qp_num;
    }
    return REAL(rdma_connect)(id, param);
}

EXPORTED int rdma_destroy_id(struct rdma_cm_id *id)
{
    struct request *request = record_find(id);

    if (request)
        record_unlist(&request->record);
    free(request);
    return REAL(rdma_destroy_id)(id);
}

static bool establish(struct rdma_cm_id *id, struct ibv_qp *qp)
{
    for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
        struct ibv_qp_attr change = {.qp_state = state};
        int mask;

        if (!qp || rdma_init_qp_attr(id, &change, &mask) != 0 ||
            ibv_modify_qp(qp, &change, mask) != 0)
            return false;
    }
    return rdma_establish(id) == 0;
}

/* An iWARP client is told of no response, only that it is connected. */
EXPORTED int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
    int result = REAL(rdma_get_cm_event)(channel, event);

    if (result != 0 || (*event)->event != RDMA_CM_EVENT_CONNECT_RESPONSE)
        return result;

    struct rdma_cm_id *id = (*event)->id;
    const struct request *request = record_find(id);
    if (request)
        (*event)->event = establish(id, qp_numbered(id->verbs->device, request->qp_number))
                              ? RDMA_CM_EVENT_ESTABLISHED
                              : RDMA_CM_EVENT_CONNECT_ERROR;
    return 0;
}
