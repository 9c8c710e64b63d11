/*
 * Slow binds and invalidations. The request itself is held back, so its key does not work early
 * and its completion wakes a sleeper. A thread posts it in due time.
 */
#include <pthread.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

#include "internal.h"

enum {
    MOST_PIECES = 32,
    MOST_INLINE = 512 /* Soft-RoCE's */
};

/* With copies of all that the request points to. */
struct delayed {
    struct ibv_send_wr request;
    struct ibv_sge pieces[MOST_PIECES];
    struct ibv_mw window;
    struct ibv_mr mr;
    uint8_t bytes[MOST_INLINE];
    int64_t since;
    STAILQ_ENTRY(delayed) link;
};

static int64_t milliseconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static bool is_for_window(const struct ibv_send_wr *request)
{
    return request->opcode == IBV_WR_BIND_MW || request->opcode == IBV_WR_LOCAL_INV;
}

bool must_delay(const struct qp *qp, const struct ibv_send_wr *request)
{
    return !STAILQ_EMPTY(&qp->delayed) ||
           (is_for_window(request) && self->settings.window_delay_ms);
}

static bool is_due(const struct delayed *delayed)
{
    return !is_for_window(&delayed->request) ||
           milliseconds() - delayed->since >= self->settings.window_delay_ms;
}

static void release_first(struct qp *qp, bool drops)
{
    struct delayed *delayed = STAILQ_FIRST(&qp->delayed);
    struct ibv_send_wr *refused;

    if (!drops && qp->context->ops.post_send(qp->verbs, &delayed->request, &refused) != 0 &&
        qp->verbs->state != IBV_QPS_ERR)
        breach("Soft-RoCE refused a request that had been delayed");
    STAILQ_REMOVE_HEAD(&qp->delayed, link);
    free(delayed);
    self->counts.delayed--;
}

void end_delay(struct qp *qp, bool drops)
{
    while (!STAILQ_EMPTY(&qp->delayed))
        release_first(qp, drops);
}

static void *post_when_due(void *argument)
{
    struct qp *qp = argument;

    for (bool goes_on = true; goes_on;) {
        usleep(2000);
        lock();
        while (!STAILQ_EMPTY(&qp->delayed) && is_due(STAILQ_FIRST(&qp->delayed)))
            release_first(qp, false);
        goes_on = qp->has_delayer = !STAILQ_EMPTY(&qp->delayed);
        if (!goes_on && qp->is_gone)
            free(qp);
        unlock();
    }
    return NULL;
}

/* The thread must take none of the program's signals. */
static void start_delayer(struct qp *qp)
{
    sigset_t all, before;
    pthread_t thread;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, post_when_due, qp) != 0)
        breach("cannot start a thread");
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_detach(thread);
    qp->has_delayer = true;
}

static void copy_pieces(struct delayed *delayed, const struct ibv_send_wr *request)
{
    size_t used = 0;

    if (request->num_sge > MOST_PIECES)
        breach("a request has more pieces than Soft-RoCE takes");
    for (int i = 0; i < request->num_sge; i++) {
        struct ibv_sge *piece = &delayed->pieces[i];

        *piece = request->sg_list[i];
        if (!(request->send_flags & IBV_SEND_INLINE))
            continue;
        if (piece->length > MOST_INLINE - used)
            breach("a request has more inline bytes than Soft-RoCE takes");
        piece->addr =
            (uintptr_t)memcpy(delayed->bytes + used, (void *)(uintptr_t)piece->addr, piece->length);
        used += piece->length;
    }
    delayed->request.sg_list = delayed->pieces;
}

void delay(struct qp *qp, const struct ibv_send_wr *request)
{
    struct delayed *delayed = zeroed(sizeof *delayed);

    delayed->request = *request;
    delayed->since = milliseconds();
    copy_pieces(delayed, request);
    if (request->opcode == IBV_WR_BIND_MW) {
        delayed->window = *request->bind_mw.mw;
        delayed->mr = *request->bind_mw.bind_info.mr;
        delayed->request.bind_mw.mw = &delayed->window;
        delayed->request.bind_mw.bind_info.mr = &delayed->mr;
    }
    STAILQ_INSERT_TAIL(&qp->delayed, delayed, link);
    self->counts.delayed++;
    if (!qp->has_delayer)
        start_delayer(qp);
}
