#include "server/admission.h"

#include <shunt/server.h>

#include "server/server_conn.h"

#define REVIEW_INTERVAL (2 * SHUNT_MS)

enum {
    WAITING_MAX = 65536, /* calls of a server, beyond the first few of each connection */
    WAITING_ALWAYS = 16,
    UNSENT_REFUSALS_MAX = 1024,
    EXEMPT_MAX = 4,         /* of a connection */
    EXEMPT_SIZE_MAX = 8192, /* of such a call, which may carry a token */
};

/* ---- The limits ---- */

static size_t running_count(const struct server_conn_set *conns)
{
    return conns->call_count - conns->waiting_count - conns->exempt_count;
}

static bool has_room_for_a_call(const struct server_conn_set *conns, size_t arriving)
{
    size_t running = running_count(conns) - arriving;
    size_t elsewhere =
        atomic_load_explicit(&conns->totals->calls, memory_order_relaxed) - conns->counted_calls;

    return running < conns->uncounted_calls || running + elsewhere < conns->max_calls;
}

/*
 * Streams refill as fast as they are read, so their messages hold back only further streams, and
 * only once they take all that they may.
 */
static bool has_too_many_replies(const struct server_conn *conn, const shunt_request *rq)
{
    const struct worker_budget *all = &conn->conns->replies;
    size_t unary = conn->base.outbox.reply_bytes, total = worker_budget_total(all);

    if (unary > 0 && (unary >= all->limit / 8 || total >= all->limit / 2))
        return true;
    return (rq->entry->method->flags & SHUNT_METHOD_SERVER_STREAMS) && conn->replies.used > 0 &&
           (conn->replies.used >= conn->replies.limit || total >= all->limit);
}

/* The copies of a client with no other call in flight are ones that it has chosen to keep. */
static bool has_too_many_copies(const struct server_conn *conn, const shunt_request *rq)
{
    return (rq->entry->method->reply->flags & SHUNT_TYPE_HAS_BULK) &&
           conn->base.is_peer_pipelining && atomic_budget_is_tight(&conn->copies);
}

static bool is_throttled(const struct server_conn *conn, const shunt_request *rq)
{
    return has_too_many_replies(conn, rq) || has_too_many_copies(conn, rq);
}

static bool is_alone_past_max_calls(const struct server_conn *conn)
{
    return conn->request_count - conn->answered_count >
               conn->exempt_count + conn->conns->max_calls &&
           conn->waiting_count == 0 && !outbox_congested(&conn->base.outbox);
}

/* Only calls beyond a worker's first few are counted where the other workers see them. */
static void count_call(shunt_request *rq)
{
    struct server_conn_set *conns = rq->conn->conns;

    if (running_count(conns) <= conns->uncounted_calls)
        return;
    request_add_cleanup(rq, CLEANUP_ADMISSION);
    rq->is_counted = true;
    conns->counted_calls++;
    atomic_fetch_add_explicit(&conns->totals->calls, 1, memory_order_relaxed);
}

static void start_reviews(struct server_conn_set *conns)
{
    if (!timer_running(&conns->review))
        timer_start(conns->scheduler, &conns->review, REVIEW_INTERVAL);
}

static void stop_reviews_if_idle(struct server_conn_set *conns)
{
    if (conns->waiting_count > 0 || !list_empty(&conns->holding))
        return;
    timer_stop(&conns->review);
    task_cancel(&conns->admit);
}

/* ---- Holding calls at their client ---- */

/*
 * Not before the limit is reached, since handlers may keep what they have until a later call comes.
 * The server's reserve covers a connection that holds little.
 */
static bool is_short_of_room(const struct server_conn *conn)
{
    const struct budget *own = &conn->base.budget;
    const struct worker_budget *all = own->shared;
    size_t used = own->used + conn->base.backlog.bytes;

    return ((conn->waiting_count > 0 || quota_share_is_waiting(conn->base.share)) &&
            used > own->limit / 8) ||
           (used > all->limit / 64 &&
            worker_budget_total(all) + conn->base.backlog.bytes > all->limit);
}

/* What was on its way when the client was asked may pass its own half. */
static void update_hold(struct server_conn *conn)
{
    bool holds = is_short_of_room(conn);

    if (holds == list_linked(&conn->hold))
        return;
    outbox_give_up(&conn->base.outbox, &conn->hold_sendq,
                   (struct frame_header){FRAME_HOLD, .code = holds});
    conn->base.budget.overdraft = holds ? conn->conns->received.limit / 4 : 0;
    list_remove(&conn->hold);
    if (!holds)
        return;
    list_append(&conn->conns->holding, &conn->hold);
    start_reviews(conn->conns);
    conn->held_since = scheduler_now(conn->conns->scheduler);
    long_waits_watch(conn->conns);
}

void admission_forget(struct server_conn *conn)
{
    outbox_drop(&conn->base.outbox, &conn->hold_sendq);
    list_remove(&conn->hold);
    stop_reviews_if_idle(conn->conns);
}

/* ---- Waiting ---- */

static void queue_conn(struct server_conn *conn)
{
    conn->is_throttled = false;
    list_remove(&conn->turn);
    list_append(&conn->conns->queued, &conn->turn);
    scheduler_defer(conn->conns->scheduler, &conn->conns->admit);
}

/* Returns its CALL frame. */
static struct frame_buf *stop_waiting(shunt_request *rq)
{
    struct server_conn *conn = rq->conn;
    struct server_conn_set *conns = conn->conns;

    list_remove(&rq->waiting);
    rq->on_cancel.fn = NULL;
    atomic_fetch_sub_explicit(&conns->totals->waiting_calls, 1, memory_order_relaxed);
    if (--conn->waiting_count == 0)
        list_remove(&conn->turn);
    conns->waiting_count--;
    stop_reviews_if_idle(conns);
    return rq->waiting_call;
}

static void on_cancel(shunt_request *rq, void *arg)
{
    (void)arg;
    frame_buf_free(stop_waiting(rq));
    shunt_request_fail(rq, rq->scope.cancelled, "it was cancelled while it waited for its turn");
}

/* A client's stream gets its inbox now, since its messages follow at once. */
static enum refusal begin_waiting(shunt_request *rq, struct inbound *call)
{
    struct server_conn *conn = rq->conn;
    struct server_conn_set *conns = conn->conns;

    if (conn->waiting_count >= WAITING_ALWAYS && conns->totals->waiting_calls >= WAITING_MAX)
        return REFUSAL_TOO_MANY_CALLS;
    if (((rq->entry->method->flags & SHUNT_METHOD_CLIENT_STREAMS) && !request_make_stream(rq)) ||
        !(rq->waiting_call = inbound_take(call)))
        return REFUSAL_NO_MEMORY;
    if (rq->stream)
        rq->stream->fetches_nothing = true;
    shunt_request_on_cancel(rq, on_cancel, NULL);
    list_append(&conn->waiting, &rq->waiting);
    atomic_fetch_add_explicit(&conns->totals->waiting_calls, 1, memory_order_relaxed);
    conns->waiting_count++;
    start_reviews(conns);
    long_waits_watch(conns);
    if (conn->waiting_count++ == 0)
        queue_conn(conn);
    return REFUSAL_NONE;
}

/* The handler may free the server, so this comes last. */
static void resume(shunt_request *rq)
{
    struct frame_buf *buf = stop_waiting(rq);
    struct inbound call = {frame_buf_header(buf), .body = buf->bytes + FRAME_HEADER_SIZE,
                           .size = buf->size - FRAME_HEADER_SIZE, .buf = buf};

    if (rq->stream)
        rq->stream->fetches_nothing = false;
    count_call(rq);
    server_conn_serve(rq, &call);
}

/* One call a time, so that its reply leaves and counts before the next is looked at. */
static void admit_next(struct task *task)
{
    struct server_conn_set *conns = container_of(task, struct server_conn_set, admit);

    while (!list_empty(&conns->queued) && has_room_for_a_call(conns, 0)) {
        struct server_conn *conn = container_of(conns->queued.next, struct server_conn, turn);
        shunt_request *rq = container_of(conn->waiting.next, shunt_request, waiting);

        if (backlog_take_task(&conn->base, task)) {
            fair_queue_move_to_front(&conn->base.backlog.queue, task); /* its call came first */
            return;
        }
        if (!is_throttled(conn, rq)) {
            queue_conn(conn);
            resume(rq);
            return;
        }
        conn->is_throttled = true;
        list_remove(&conn->turn);
        list_append(&conns->throttled, &conn->turn);
    }
}

enum wait admission_wait(const struct server_conn *conn)
{
    const shunt_request *first = container_of(conn->waiting.next, shunt_request, waiting);

    if (has_too_many_replies(conn, first))
        return WAIT_UNREAD_REPLIES;
    if (has_too_many_copies(conn, first))
        return WAIT_UNREAD_BULK;
    return conn->base.backlog.bytes > 0 && has_room_for_a_call(conn->conns, 0) ? WAIT_WORKER
                                                                               : WAIT_MAX_CALLS;
}

shunt_time admission_deadline(const shunt_request *rq)
{
    struct frame_buf *call = list_linked(&rq->waiting) ? rq->waiting_call : NULL;
    struct opened_envelope opened = {0};

    if (!call || !(frame_buf_header(call).flags & FRAME_HAS_DEADLINE) ||
        !envelope_open(frame_buf_header(call).flags, call->bytes + FRAME_HEADER_SIZE,
                       call->size - FRAME_HEADER_SIZE, &opened))
        return rq->deadline;
    return peer_clock_to_local(&rq->conn->clock, opened.deadline);
}

void admission_review(struct server_conn_set *conns)
{
    list_move_all(&conns->queued, &conns->throttled);
    list_for_each (link, &conns->queued)
        container_of(link, struct server_conn, turn)->is_throttled = false;
    list_for_each (link, &conns->holding)
        update_hold(container_of(link, struct server_conn, hold));
    scheduler_defer(conns->scheduler, &conns->admit);
    start_reviews(conns);
    stop_reviews_if_idle(conns);
}

static void review(struct timer *timer)
{
    admission_review(container_of(timer, struct server_conn_set, review));
}

void admission_init(struct server_conn_set *conns)
{
    list_init(&conns->queued);
    list_init(&conns->throttled);
    list_init(&conns->holding);
    conns->admit.run = admit_next;
    conns->review.fire = review;
}

/* ---- Arriving and leaving ---- */

void admission_refuse(shunt_request *rq, enum refusal refusal)
{
    struct connection *connection = &rq->conn->base;
    const struct server_conn_set *conns = rq->conn->conns;

    request_refuse(rq, refusal);
    if (conns->call_count - conns->waiting_count > conns->max_calls + UNSENT_REFUSALS_MAX &&
        outbox_congested(&connection->outbox))
        connection_drop(connection, "the server is overloaded, and it does not read refusals",
                        true);
}

static enum refusal charge(shunt_request *rq, size_t size)
{
    struct budget *budget = &rq->conn->base.budget;
    bool has_room = rq->conn->base.lane_awaits_room &&
                    !(rq->entry->method->flags & SHUNT_METHOD_CLIENT_STREAMS);

    if (is_alone_past_max_calls(rq->conn))
        return REFUSAL_TOO_MANY_CALLS;
    if (size <= UNCHARGED_MAX)
        return REFUSAL_NONE;
    if (!has_room && !budget_admits(budget, size))
        return REFUSAL_TOO_MANY_BYTES;
    budget_charge(budget, rq->charged = size);
    return REFUSAL_NONE;
}

void admission_exempt(shunt_request *rq)
{
    if (rq->is_exempt || rq->conn->exempt_count == EXEMPT_MAX)
        return;
    request_add_cleanup(rq, CLEANUP_ADMISSION);
    rq->is_exempt = true;
    rq->conn->exempt_count++;
    rq->conn->conns->exempt_count++;
    atomic_fetch_add_explicit(&rq->conn->conns->totals->exempt_calls, 1, memory_order_relaxed);
}

bool admission_admit(shunt_request *rq, struct inbound *call)
{
    struct server_conn *conn = rq->conn;

    if (unlikely(rq->entry->is_exempt) && call->size <= EXEMPT_SIZE_MAX)
        admission_exempt(rq);
    if (unlikely(rq->is_exempt))
        return true;

    enum refusal refusal = charge(rq, call->size);
    bool waits = conn->waiting_count > 0 || !list_empty(&conn->conns->queued) ||
                 !has_room_for_a_call(conn->conns, 1) || is_throttled(conn, rq);

    conn->checked_from = waits || conn->copies.used > 0 ? 0 : UNCHARGED_MAX + 1;
    if (refusal == REFUSAL_NONE && waits)
        refusal = begin_waiting(rq, call);
    update_hold(conn);
    if (refusal != REFUSAL_NONE) {
        admission_refuse(rq, refusal);
        return false;
    }
    if (!waits)
        count_call(rq);
    return !waits;
}

void admission_note_answer(shunt_request *rq)
{
    rq->conn->answered_count += !rq->is_counted_as_answered;
    rq->is_counted_as_answered = true;
}

void admission_release(shunt_request *rq)
{
    struct server_conn *conn = rq->conn;
    struct server_conn_set *conns = conn->conns;

    conn->answered_count -= rq->is_counted_as_answered;
    if (rq->is_exempt) {
        conn->exempt_count--;
        conns->exempt_count--;
        atomic_fetch_sub_explicit(&conns->totals->exempt_calls, 1, memory_order_relaxed);
    }
    if (rq->is_counted) {
        conns->counted_calls--;
        atomic_fetch_sub_explicit(&conns->totals->calls, 1, memory_order_relaxed);
    }
    if (conn->waiting_count > 0 && conn->is_throttled)
        queue_conn(conn);
    else if (!list_empty(&conns->queued))
        scheduler_defer(conns->scheduler, &conns->admit);
}
