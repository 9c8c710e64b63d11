/* Making, changing and destroying queues. */
#include <sys/param.h>

#include "internal.h"

enum {
    SOFT_ROCE_MAX_INLINE = 512,
    MELLANOX_PCI_ID = 0x15b3, /* which is its vendor id in ECE */
};

struct srq {
    struct record record;
    struct ibv_mr *charged;
};

static LIST_HEAD(, qp) qps;

/* ---- Completion queues ---- */

EXPORTED struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *owner,
                                      struct ibv_comp_channel *channel, int vector)
{
    struct ibv_mr *charged = profile ? charge(context, profile->cq_bytes((size_t)entries)) : NULL;
    struct ibv_cq *verbs =
        profile && !charged ? NULL : REAL(ibv_create_cq)(context, entries, owner, channel, vector);

    if (!verbs) {
        refund(charged);
        return NULL;
    }

    struct cq *cq = record_new(verbs, sizeof *cq);
    cq->charged = charged;
    TAILQ_INIT(&cq->taken);
    self->counts.cqs++;
    return verbs;
}

/* Both rings are pinned for a while. */
EXPORTED int ibv_resize_cq(struct ibv_cq *verbs, int entries)
{
    struct cq *cq = record_find(verbs);

    if (profile && profile->forbids_resize)
        breach("a resize is unsafe on %s: one that fails may leave the queue unusable",
               profile->name);
    self->counts.cq_resizes++;
    if (!profile || !cq)
        return REAL(ibv_resize_cq)(verbs, entries);

    struct ibv_mr *charged = charge(verbs->context, profile->cq_bytes((size_t)entries));
    int error = charged ? REAL(ibv_resize_cq)(verbs, entries) : errno;

    refund(error ? charged : cq->charged);
    if (!error)
        cq->charged = charged;
    return error;
}

EXPORTED int ibv_destroy_cq(struct ibv_cq *verbs)
{
    struct cq *cq = record_find(verbs);

    if (cq && !LIST_EMPTY(&cq->senders))
        return EBUSY;
    if (cq) {
        for (struct completion *left = TAILQ_FIRST(&cq->taken), *next; left; left = next) {
            next = TAILQ_NEXT(left, link);
            free(left);
        }
        record_unlist(&cq->record);
        refund(cq->charged);
        free(cq);
    }
    return REAL(ibv_destroy_cq)(verbs);
}

/* ---- Shared receive queues ---- */

EXPORTED struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *wanted)
{
    if (profile && !profile->has_srq)
        return refuse(EOPNOTSUPP);

    struct ibv_mr *charged =
        profile ? charge(pd->context, profile->srq_bytes(wanted->attr.max_wr)) : NULL;
    struct ibv_srq *verbs = profile && !charged ? NULL : REAL(ibv_create_srq)(pd, wanted);

    if (!verbs) {
        refund(charged);
        return NULL;
    }

    struct srq *srq = record_new(verbs, sizeof *srq);
    srq->charged = charged;
    self->counts.srqs++;
    return verbs;
}

EXPORTED int ibv_destroy_srq(struct ibv_srq *verbs)
{
    struct srq *srq = record_find(verbs);

    if (srq) {
        record_unlist(&srq->record);
        refund(srq->charged);
        free(srq);
    }
    return REAL(ibv_destroy_srq)(verbs);
}

/* ---- Queue pairs ---- */

static bool is_within_limits(const struct ibv_qp_cap *cap)
{
    return cap->max_inline_data <= profile->max_inline &&
           MAX(cap->max_send_sge, cap->max_recv_sge) <= profile->max_sge &&
           MAX(cap->max_send_wr, cap->max_recv_wr) <= profile->max_qp_wr;
}

static struct ibv_mr *charge_qp(struct ibv_pd *pd, struct ibv_qp_cap *cap)
{
    if (!is_within_limits(cap))
        return refuse(EINVAL);

    size_t size = profile->qp_bytes(cap);
    cap->max_inline_data = MIN(cap->max_inline_data, SOFT_ROCE_MAX_INLINE);
    return charge(pd->context, size);
}

static void add_qp(struct ibv_qp *verbs, const struct ibv_qp_init_attr *made,
                   struct ibv_mr *charged)
{
    struct cq *cq = record_find(verbs->send_cq);
    struct qp *qp = record_new(verbs, sizeof *qp);

    qp->verbs = verbs;
    qp->context = record_find(verbs->context);
    qp->number = verbs->qp_num;
    qp->charged = charged;
    qp->cap = made->cap;
    qp->signals_all = made->sq_sig_all;
    qp->ece_options = self->settings.ece_options;
    TAILQ_INIT(&qp->slots);
    STAILQ_INIT(&qp->delayed);
    lock();
    LIST_INSERT_HEAD(&cq->senders, qp, sender_link);
    LIST_INSERT_HEAD(&qps, qp, all_link);
    unlock();
    self->counts.qps++;
}

/* Under a profile a QP gets no more slots than were asked for, which no driver promises either. */
EXPORTED struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *wanted)
{
    if (!record_find(wanted->send_cq))
        return REAL(ibv_create_qp)(pd, wanted);

    struct ibv_qp_init_attr made = *wanted;
    struct ibv_mr *charged = profile ? charge_qp(pd, &made.cap) : NULL;
    struct ibv_qp_cap cap = made.cap;
    struct ibv_qp *verbs = profile && !charged ? NULL : REAL(ibv_create_qp)(pd, &made);

    if (!verbs) {
        self->counts.refused_qps++;
        refund(charged);
        return NULL;
    }
    if (profile)
        made.cap = cap;
    wanted->cap = made.cap;
    add_qp(verbs, &made, charged);
    return verbs;
}

struct ibv_qp *qp_numbered(const struct ibv_device *device, uint32_t number)
{
    struct qp *qp;

    lock();
    LIST_FOREACH (qp, &qps, all_link)
        if (qp->number == number && qp->verbs->context->device == device)
            break;
    unlock();
    return qp ? qp->verbs : NULL;
}

static bool allows_change(struct ibv_qp *verbs, const struct ibv_qp_attr *change, int mask)
{
    struct ibv_port_attr port;

    if ((mask & IBV_QP_MAX_QP_RD_ATOMIC) && change->max_rd_atomic > profile->reads_issued)
        return false;
    if ((mask & IBV_QP_MAX_DEST_RD_ATOMIC) && change->max_dest_rd_atomic > profile->reads_served)
        return false;
    return !profile->checks_mtu || !(mask & IBV_QP_PATH_MTU) ||
           (ibv_query_port(verbs->context, 1, &port) == 0 && change->path_mtu <= port.active_mtu);
}

static void agree_on_ece(struct qp *qp)
{
    qp->ece_options = qp->ece_wanted & self->settings.ece_options;
    qp->ece_wanted = 0;
    self->counts.ece.agreed_qps++;
    self->counts.ece.last_agreed = qp->ece_options;
}

EXPORTED int ibv_modify_qp(struct ibv_qp *verbs, struct ibv_qp_attr *change, int mask)
{
    struct qp *qp = record_find(verbs);

    if (profile && !allows_change(verbs, change, mask))
        return errno = EINVAL;

    int error = REAL(ibv_modify_qp)(verbs, change, mask);
    if (error || !qp || !(mask & IBV_QP_STATE))
        return error;
    lock();
    if (change->qp_state == IBV_QPS_RTR && qp->ece_wanted)
        agree_on_ece(qp);
    if (change->qp_state == IBV_QPS_ERR)
        end_delay(qp, false);
    unlock();
    return 0;
}

EXPORTED int ibv_destroy_qp(struct ibv_qp *verbs)
{
    struct qp *qp = record_find(verbs);

    if (!qp)
        return REAL(ibv_destroy_qp)(verbs);

    struct ibv_cq *sends = verbs->send_cq, *receives = verbs->recv_cq;
    struct cq *send_cq = record_find(sends), *receive_cq = record_find(receives);

    record_unlist(&qp->record);
    refund(qp->charged);
    lock();
    end_delay(qp, true);
    LIST_REMOVE(qp, all_link);
    unlock();

    int error = REAL(ibv_destroy_qp)(verbs);
    lock();
    settle_completions(qp, sends, send_cq);
    if (receive_cq && receive_cq != send_cq)
        settle_completions(qp, receives, receive_cq);
    free_slots(qp, qp->posted);
    LIST_REMOVE(qp, sender_link);
    qp->is_gone = true;
    if (!qp->has_delayer)
        free(qp);
    unlock();
    return error;
}

/* ---- ECE. As in providers/mlx5/verbs.c, a query shows nothing between a set and the next move. */

EXPORTED int ibv_query_ece(struct ibv_qp *verbs, struct ibv_ece *ece)
{
    const struct qp *qp = record_find(verbs);

    self->counts.ece.queries++;
    if (!profile || !profile->has_ece || !qp)
        return errno = EOPNOTSUPP;
    *ece = (struct ibv_ece){.vendor_id = MELLANOX_PCI_ID, .options = qp->ece_options};
    return 0;
}

EXPORTED int ibv_set_ece(struct ibv_qp *verbs, struct ibv_ece *ece)
{
    struct qp *qp = record_find(verbs);

    self->counts.ece.sets++;
    if (!profile || !profile->has_ece || !qp)
        return errno = EOPNOTSUPP;
    if (ece->vendor_id != MELLANOX_PCI_ID || ece->comp_mask)
        return errno = EINVAL;
    qp->ece_wanted = ece->options;
    qp->ece_options = 0;
    return 0;
}
