/*
 * Posting and polling. All three providers free a send slot only when its completion, or a later
 * one, is polled, and delete a QP's completions with it. Soft-RoCE does neither.
 */
#include "internal.h"

/* Soft-RoCE sees a send's number with this bit, since a failed completion has no opcode. */
#define IS_SEND ((uint64_t)1 << 63)

enum {
    SCATTERED_BYTES = 32 /* what a completion of 64 bytes carries itself */
};

struct slot {
    uint64_t number, id, read_bytes;
    TAILQ_ENTRY(slot) link;
};

/* ---- Posting ---- */

static uint64_t size_of(const struct ibv_send_wr *request)
{
    uint64_t size = 0;

    for (int i = 0; i < request->num_sge; i++)
        size += request->sg_list[i].length;
    return size;
}

/* A poll would copy these bytes with the CPU, to the addresses that the request gives. */
static void check_scatter(const struct qp *qp, const struct ibv_send_wr *read)
{
    if (!profile->scatters_to_cqe || !qp->signals_all || size_of(read) > SCATTERED_BYTES)
        return;
    for (int i = 0; i < read->num_sge; i++)
        if (!is_addressable(qp->verbs->pd, read->sg_list[i].lkey))
            breach("%s would copy a short READ to an address that is no pointer", profile->name);
}

static int check(const struct qp *qp, const struct ibv_send_wr *request)
{
    bool is_read = request->opcode == IBV_WR_RDMA_READ;

    if (qp->posted - qp->completed >= qp->cap.max_send_wr)
        return ENOMEM;
    if ((uint32_t)request->num_sge > (is_read ? profile->max_sge_rd : profile->max_sge) ||
        (uint32_t)request->num_sge > qp->cap.max_send_sge ||
        ((request->send_flags & IBV_SEND_INLINE) && size_of(request) > qp->cap.max_inline_data))
        return profile->oversized_post_error;
    if (size_of(request) > profile->max_message)
        breach("%s would fail a QP for a request of this size", profile->name);
    if (is_read)
        check_scatter(qp, request);
    return 0;
}

static void count_read(const struct qp *qp, uint64_t size)
{
    struct shim_device_counts *device = &self->counts.devices[qp->context->number];

    self->counts.reads++;
    device->reads++;
    device->read_bytes += size;
    device->read_bytes_outstanding += size;
    if (device->read_bytes_outstanding > device->most_read_bytes_outstanding)
        device->most_read_bytes_outstanding = device->read_bytes_outstanding;
}

static void take_slot(struct qp *qp, const struct ibv_send_wr *request)
{
    struct shim_counts *counts = &self->counts;
    struct slot *slot = zeroed(sizeof *slot);
    enum ibv_wr_opcode opcode = request->opcode;
    bool is_send =
        opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_SEND_WITH_INV;

    slot->number = ++qp->posted;
    slot->id = request->wr_id;
    TAILQ_INSERT_TAIL(&qp->slots, slot, link);
    if (opcode == IBV_WR_RDMA_READ) {
        slot->read_bytes = size_of(request);
        count_read(qp, slot->read_bytes);
    }
    counts->sends += is_send;
    counts->inline_sends += is_send && (request->send_flags & IBV_SEND_INLINE);
    counts->writes += opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
    counts->binds += opcode == IBV_WR_BIND_MW;
    counts->invalidations += opcode == IBV_WR_LOCAL_INV;
    counts->signalled += qp->signals_all || (request->send_flags & IBV_SEND_SIGNALED);
}

static int post_one(struct qp *qp, const struct ibv_send_wr *request)
{
    struct ibv_send_wr numbered = *request, *refused;
    int error = profile ? check(qp, request) : 0;

    if (error)
        return error;
    numbered.wr_id = IS_SEND | (qp->posted + 1);
    numbered.next = NULL;
    if (must_delay(qp, request))
        delay(qp, &numbered);
    else
        error = qp->context->ops.post_send(qp->verbs, &numbered, &refused);
    if (!error)
        take_slot(qp, request);
    return error;
}

int post_send(struct ibv_qp *verbs, struct ibv_send_wr *request, struct ibv_send_wr **refused)
{
    struct qp *qp = record_find(verbs);
    int error = 0;

    if (!qp)
        return ((struct context *)record_find(verbs->context))
            ->ops.post_send(verbs, request, refused);
    self->counts.doorbells++;
    lock();
    while (request && (error = post_one(qp, request)) == 0)
        request = request->next;
    unlock();
    *refused = request;
    return error;
}

/* ibv_post_recv(3) and the InfiniBand specification allow neither. */
int post_receive(struct ibv_qp *verbs, struct ibv_recv_wr *request, struct ibv_recv_wr **refused)
{
    const struct context *context = record_find(verbs->context);

    if (profile && (verbs->state == IBV_QPS_RESET || verbs->srq)) {
        *refused = request;
        return EINVAL;
    }
    return context->ops.post_recv(verbs, request, refused);
}

/* ---- Polling ---- */

void free_slots(struct qp *qp, uint64_t through)
{
    struct slot *slot = TAILQ_FIRST(&qp->slots);

    for (struct slot *next; slot && slot->number <= through; slot = next) {
        next = TAILQ_NEXT(slot, link);
        self->counts.devices[qp->context->number].read_bytes_outstanding -= slot->read_bytes;
        qp->completed = slot->number;
        TAILQ_REMOVE(&qp->slots, slot, link);
        free(slot);
    }
}

/* Gives a send's completion the program's own id back. */
static void complete(const struct cq *cq, struct ibv_wc *completion)
{
    uint64_t number = completion->wr_id & ~IS_SEND;
    struct slot *slot;
    struct qp *qp;

    if (!(completion->wr_id & IS_SEND))
        return;
    LIST_FOREACH (qp, &cq->senders, sender_link)
        if (qp->number == completion->qp_num)
            break;
    if (!qp)
        return;
    TAILQ_FOREACH (slot, &qp->slots, link)
        if (slot->number == number)
            break;
    if (!slot)
        breach("send %llu of QP %u completed out of turn", (unsigned long long)number, qp->number);
    completion->wr_id = slot->id;
    free_slots(qp, number);
}

int poll_cq(struct ibv_cq *verbs, int capacity, struct ibv_wc *completions)
{
    const struct context *context = record_find(verbs->context);
    struct cq *cq = record_find(verbs);
    int count = 0;

    if (!cq)
        return context->ops.poll_cq(verbs, capacity, completions);
    lock();
    for (struct completion *taken = TAILQ_FIRST(&cq->taken), *next; taken && count < capacity;
         taken = next) {
        next = TAILQ_NEXT(taken, link);
        completions[count++] = taken->verbs;
        TAILQ_REMOVE(&cq->taken, taken, link);
        free(taken);
    }

    int more = context->ops.poll_cq(verbs, capacity - count, completions + count);
    if (more > 0 || count == 0)
        count += more;
    for (int i = 0; i < count; i++)
        complete(cq, &completions[i]);
    unlock();
    return count;
}

void settle_completions(struct qp *qp, struct ibv_cq *verbs, struct cq *cq)
{
    for (struct ibv_wc found; qp->context->ops.poll_cq(verbs, 1, &found) == 1;) {
        struct completion *taken = zeroed(sizeof *taken);

        taken->verbs = found;
        TAILQ_INSERT_TAIL(&cq->taken, taken, link);
    }
    for (struct completion *taken = TAILQ_FIRST(&cq->taken), *next; taken; taken = next) {
        next = TAILQ_NEXT(taken, link);
        if (taken->verbs.qp_num != qp->number)
            continue;
        complete(cq, &taken->verbs);
        if (profile) {
            TAILQ_REMOVE(&cq->taken, taken, link);
            free(taken);
        }
    }
}
