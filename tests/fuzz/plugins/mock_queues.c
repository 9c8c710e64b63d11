/* The mock device's queues. Work is done when the rig or a poll asks. See mock_rdma.h. */
#include <errno.h>
#include <sys/queue.h>
#include <unistd.h>

#include "fuzz/plugins/mock_rdma.h"

enum {
    INLINE_MAX = 96,
    SGES_MAX = 4,
    MESSAGE_MAX = 9000, /* more than a receive takes */
};

/* A request, and then its completion. */
struct work {
    STAILQ_ENTRY(work) link;
    struct ibv_send_wr request;
    struct ibv_sge pieces[SGES_MAX];
    uint8_t inlined[INLINE_MAX];
    struct ibv_wc completion;
    uint64_t number; /* among its QP's sends, from 1 */
};

struct queue {
    STAILQ_HEAD(, work) works;
    uint32_t count, capacity;
};

struct cq {
    struct ibv_cq verbs;
    LIST_ENTRY(cq) link;
    struct queue completions;
    bool is_armed, has_event;
};

struct srq {
    struct ibv_srq verbs;
    struct queue receives;
};

struct qp {
    struct ibv_qp verbs;
    LIST_ENTRY(qp) link;
    struct queue sends, receives;
    uint32_t peer_number;
    unsigned access;
    uint64_t posted, polled; /* sends */
    bool has_access_error;   /* and has yet to say so */
};

static LIST_HEAD(, cq) cqs;
static LIST_HEAD(, qp) qps;

static void queue_init(struct queue *queue, uint32_t capacity)
{
    STAILQ_INIT(&queue->works);
    queue->capacity = capacity;
}

static void queue_add(struct queue *queue, struct work *work)
{
    REQUIRE(queue->count++ < queue->capacity);
    STAILQ_INSERT_TAIL(&queue->works, work, link);
}

static struct work *queue_take(struct queue *queue)
{
    struct work *work = STAILQ_FIRST(&queue->works);

    if (work) {
        STAILQ_REMOVE_HEAD(&queue->works, link);
        queue->count--;
    }
    return work;
}

static void queue_clear(struct queue *queue)
{
    for (struct work *work; (work = queue_take(queue));)
        mock_free(work);
}

/* ---- Doing the work ---- */

static void complete(const struct qp *qp, struct work *work, enum ibv_wc_status status)
{
    struct cq *cq = (struct cq *)qp->verbs.send_cq; /* the plugin's QPs have only one */

    if (status == IBV_WC_SUCCESS && !(work->request.send_flags & IBV_SEND_SIGNALED)) {
        mock_free(work);
        return;
    }
    work->completion.wr_id = work->request.wr_id;
    work->completion.status = status;
    work->completion.qp_num = qp->verbs.qp_num;
    queue_add(&cq->completions, work);
    if (cq->is_armed && !cq->has_event)
        mock_raise(cq->verbs.channel->fd);
    cq->has_event |= cq->is_armed;
    cq->is_armed = false;
}

static struct qp *find_qp(uint32_t number)
{
    struct qp *qp = LIST_FIRST(&qps);

    while (qp && qp->verbs.qp_num != number)
        qp = LIST_NEXT(qp, link);
    return qp;
}

static struct qp *find_responder(uint32_t number)
{
    struct qp *qp = find_qp(number);

    return qp && (qp->verbs.state == IBV_QPS_RTR || qp->verbs.state == IBV_QPS_RTS) ? qp : NULL;
}

static uint8_t *local_bytes(const struct qp *qp, const struct ibv_sge *piece, unsigned access)
{
    uint8_t *bytes = mock_resolve(&qp->verbs, piece->lkey, piece->addr, piece->length, access);

    REQUIRE(bytes);
    return bytes;
}

/* A real device would send it again until there is a receive. Credits must make that needless. */
static void receive(uint64_t qp_number, shunt_bytes message, int fd)
{
    struct qp *qp = find_responder((uint32_t)qp_number);

    (void)fd;
    if (!qp)
        return;

    struct srq *srq = (struct srq *)qp->verbs.srq;
    struct work *work = queue_take(srq ? &srq->receives : &qp->receives);
    REQUIRE(work || !plugin_rig_is_honest);
    if (!work)
        return;
    if (message.size > work->pieces->length) {
        qp->verbs.state = IBV_QPS_ERR;
        complete(qp, work, IBV_WC_LOC_LEN_ERR);
        return;
    }
    memcpy(local_bytes(qp, work->pieces, IBV_ACCESS_LOCAL_WRITE), message.data, message.size);
    work->completion = (struct ibv_wc){.opcode = IBV_WC_RECV, .byte_len = (uint32_t)message.size};
    complete(qp, work, IBV_WC_SUCCESS);
}

/* A READ or a WRITE that is refused breaks the peer's QP too. */
static enum ibv_wc_status access_peer(const struct qp *qp, const struct work *work)
{
    bool reads = work->request.opcode == IBV_WR_RDMA_READ;
    unsigned access = reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
    uint64_t address = work->request.wr.rdma.remote_addr;
    struct qp *peer = find_responder(qp->peer_number);

    if (!peer || peer->peer_number != qp->verbs.qp_num)
        return IBV_WC_RETRY_EXC_ERR;
    for (int i = 0; i < work->request.num_sge; address += work->pieces[i++].length) {
        size_t size = work->pieces[i].length;
        uint8_t *own = local_bytes(qp, &work->pieces[i], reads ? IBV_ACCESS_LOCAL_WRITE : 0);
        uint8_t *theirs =
            mock_resolve(&peer->verbs, work->request.wr.rdma.rkey, address, size, access);

        REQUIRE(address + size - work->request.wr.rdma.remote_addr <= MOCK_MESSAGE_MAX);
        if (!theirs || !(peer->access & access)) {
            peer->verbs.state = IBV_QPS_ERR;
            peer->has_access_error = true;
            mock_raise(peer->verbs.context->async_fd);
            return IBV_WC_REM_ACCESS_ERR;
        }
        memmove(reads ? own : theirs, reads ? theirs : own, size);
    }
    return IBV_WC_SUCCESS;
}

static enum ibv_wc_status execute(const struct qp *qp, const struct work *work)
{
    bool is_inline = work->request.send_flags & IBV_SEND_INLINE;

    if (work->request.opcode == IBV_WR_BIND_MW)
        mock_bind_window(&qp->verbs, &work->request);
    else if (work->request.opcode == IBV_WR_LOCAL_INV)
        mock_invalidate_window(&qp->verbs, work->request.invalidate_rkey);
    else if (work->request.opcode == IBV_WR_SEND)
        packet_send(receive, qp->peer_number,
                    (shunt_bytes){is_inline ? work->inlined : local_bytes(qp, work->pieces, 0),
                                  work->pieces->length},
                    MESSAGE_MAX, -1);
    else
        return access_peer(qp, work);
    return IBV_WC_SUCCESS;
}

static bool run_qp(struct qp *qp)
{
    bool has_worked = false;

    for (struct work *work; (work = queue_take(&qp->sends)); has_worked = true) {
        enum ibv_wc_status status =
            qp->verbs.state == IBV_QPS_ERR ? IBV_WC_WR_FLUSH_ERR : execute(qp, work);

        if (status != IBV_WC_SUCCESS)
            qp->verbs.state = IBV_QPS_ERR;
        complete(qp, work, status);
    }
    for (; qp->verbs.state == IBV_QPS_ERR && qp->receives.count > 0; has_worked = true)
        complete(qp, queue_take(&qp->receives), IBV_WC_WR_FLUSH_ERR);
    return has_worked;
}

bool device_progress(void)
{
    bool has_worked = false;

    for (struct qp *qp = LIST_FIRST(&qps); qp && !device_is_stalled; qp = LIST_NEXT(qp, link))
        has_worked |= run_qp(qp);
    return has_worked;
}

/* ---- Posting and polling ---- */

static int post_send(struct ibv_qp *verbs, struct ibv_send_wr *request, struct ibv_send_wr **bad)
{
    struct qp *qp = (struct qp *)verbs;

    *bad = request;
    if (verbs->state < IBV_QPS_RTS)
        return EINVAL;
    for (; request; request = request->next) {
        struct work *work = mock_new(sizeof *work);

        REQUIRE(request->num_sge <= SGES_MAX);
        work->request = *request;
        for (int i = 0; i < request->num_sge; i++)
            work->pieces[i] = request->sg_list[i];
        if (request->send_flags & IBV_SEND_INLINE) {
            REQUIRE(work->pieces->length <= INLINE_MAX);
            memcpy(work->inlined, (const void *)work->pieces->addr, work->pieces->length);
        }
        work->number = ++qp->posted;
        REQUIRE(qp->posted - qp->polled <= qp->sends.capacity);
        queue_add(&qp->sends, work);
    }
    return 0;
}

static int add_receives(struct queue *queue, const struct ibv_recv_wr *request)
{
    for (; request; request = request->next) {
        struct work *work = mock_new(sizeof *work);

        work->request = (struct ibv_send_wr){request->wr_id, .send_flags = IBV_SEND_SIGNALED};
        work->pieces[0] = request->sg_list[0];
        queue_add(queue, work);
    }
    return 0;
}

static int post_receive(struct ibv_qp *qp, struct ibv_recv_wr *request, struct ibv_recv_wr **bad)
{
    (void)bad;
    return add_receives(&((struct qp *)qp)->receives, request);
}

static int post_shared(struct ibv_srq *srq, struct ibv_recv_wr *request, struct ibv_recv_wr **bad)
{
    (void)bad;
    return add_receives(&((struct srq *)srq)->receives, request);
}

static int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *completions)
{
    int count = 0;

    device_progress();
    for (struct work *work; count < most && (work = queue_take(&((struct cq *)cq)->completions));
         mock_free(work)) {
        struct qp *qp = find_qp(work->completion.qp_num);

        if (qp && work->number)
            qp->polled = work->number;
        completions[count++] = work->completion;
    }
    return count;
}

static int arm_cq(struct ibv_cq *cq, int only_solicited)
{
    (void)only_solicited;
    ((struct cq *)cq)->is_armed = true;
    return 0;
}

void mock_set_queue_ops(struct ibv_context_ops *ops)
{
    ops->post_send = post_send;
    ops->post_recv = post_receive;
    ops->post_srq_recv = post_shared;
    ops->poll_cq = poll_cq;
    ops->req_notify_cq = arm_cq;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **found, void **context)
{
    struct cq *cq = LIST_FIRST(&cqs);

    while (cq && !(cq->has_event && cq->verbs.channel == channel))
        cq = LIST_NEXT(cq, link);
    errno = EAGAIN;
    if (!cq)
        return -1;
    mock_lower(channel->fd);
    cq->has_event = false;
    *found = &cq->verbs;
    *context = cq->verbs.cq_context;
    return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count)
{
    (void)cq, (void)count;
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    struct qp *qp = LIST_FIRST(&qps);

    while (qp && !(qp->has_access_error && qp->verbs.context == context))
        qp = LIST_NEXT(qp, link);
    errno = EAGAIN;
    if (!qp)
        return -1;
    mock_lower(context->async_fd);
    qp->has_access_error = false;
    *event = (struct ibv_async_event){{.qp = &qp->verbs}, IBV_EVENT_QP_ACCESS_ERR};
    return 0;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
    (void)event;
}

/* ---- The objects ---- */

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    struct ibv_comp_channel *channel = mock_new(sizeof *channel);

    *channel = (struct ibv_comp_channel){context, .fd = mock_event_fd()};
    return channel;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
    close(channel->fd);
    mock_free(channel);
    return 0;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *cq_context,
                             struct ibv_comp_channel *channel, int vector)
{
    struct cq *cq = mock_new(sizeof *cq);

    (void)vector;
    cq->verbs = (struct ibv_cq){context, channel, cq_context, .cqe = size};
    queue_init(&cq->completions, (uint32_t)size);
    LIST_INSERT_HEAD(&cqs, cq, link);
    return &cq->verbs;
}

int ibv_destroy_cq(struct ibv_cq *verbs)
{
    struct cq *cq = (struct cq *)verbs;

    if (cq->has_event)
        mock_lower(verbs->channel->fd);
    queue_clear(&cq->completions);
    LIST_REMOVE(cq, link);
    mock_free(cq);
    return 0;
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *wanted)
{
    struct srq *srq = mock_new(sizeof *srq);

    srq->verbs.context = pd->context;
    queue_init(&srq->receives, wanted->attr.max_wr);
    return &srq->verbs;
}

int ibv_destroy_srq(struct ibv_srq *srq)
{
    queue_clear(&((struct srq *)srq)->receives);
    mock_free(srq);
    return 0;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *wanted)
{
    errno = EINVAL;
    if (wanted->cap.max_inline_data > INLINE_MAX)
        return NULL;

    struct qp *qp = mock_new(sizeof *qp);
    qp->verbs = (struct ibv_qp){
        pd->context, wanted->qp_context,          pd, wanted->send_cq, wanted->recv_cq,
        wanted->srq, .qp_num = mock_next_number()};
    queue_init(&qp->sends, wanted->cap.max_send_wr);
    queue_init(&qp->receives, wanted->cap.max_recv_wr);
    LIST_INSERT_HEAD(&qps, qp, link);
    return &qp->verbs;
}

int ibv_modify_qp(struct ibv_qp *verbs, struct ibv_qp_attr *wanted, int mask)
{
    struct qp *qp = (struct qp *)verbs;

    if (wanted->qp_state != IBV_QPS_ERR &&
        (wanted->qp_state > verbs->state + 1 || wanted->qp_state < verbs->state))
        return EINVAL;
    REQUIRE(!(mask & IBV_QP_PATH_MTU) ||
            (wanted->path_mtu >= IBV_MTU_256 && wanted->path_mtu <= IBV_MTU_4096));
    verbs->state = wanted->qp_state;
    qp->access = mask & IBV_QP_ACCESS_FLAGS ? wanted->qp_access_flags : qp->access;
    qp->peer_number = mask & IBV_QP_DEST_QPN ? wanted->dest_qp_num : qp->peer_number;
    return 0;
}

int ibv_destroy_qp(struct ibv_qp *verbs)
{
    struct qp *qp = (struct qp *)verbs;

    if (qp->has_access_error)
        mock_lower(verbs->context->async_fd);
    queue_clear(&qp->sends);
    queue_clear(&qp->receives);
    LIST_REMOVE(qp, link);
    mock_free(qp);
    return 0;
}

int ibv_query_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
    (void)qp;
    *ece = (struct ibv_ece){.vendor_id = 1};
    return 0;
}

int ibv_set_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
    (void)qp;
    return ece->options ? EINVAL : 0;
}
