/* The ways in which a request ends, and its recycling. */
#include <stdarg.h>
#include <stdio.h>

#include <shunt/server.h>

#include "base/error.h"
#include "base/text.h"
#include "bulk/bulk_rx.h"
#include "bulk/bulk_tx.h"
#include "process/log.h"
#include "server/admission.h"
#include "server/recycling.h"
#include "server/timing/call_timing.h"

enum {
    KEPT_METADATA_MAX = 2048
};

/* ---- Recycling ---- */

static void empty_metadata(struct shunt_metadata *metadata)
{
    metadata->size = 0;
    if (metadata->capacity > KEPT_METADATA_MAX)
        metadata_release(metadata);
}

NOINLINE static void release_parts(shunt_request *rq)
{
    empty_metadata(&rq->early_headers);
    admission_release(rq);
    task_cancel(&rq->catch_up);
    rq->sendq.is_stream = false;
    cancel_scope_reset(&rq->scope);
    stream_free(rq->stream);
    if (rq->retained) {
        retained_hand_over(rq->retained, request_message_memory(rq));
        arena_init_on_heap(&rq->arena);
    } else {
        bulk_rx_close(rq->rx);
        frame_buf_free(rq->large_request);
    }
    free(rq->fault);
    memset(&rq->stream, 0, sizeof *rq - offsetof(shunt_request, stream));
}

static ALWAYS_INLINE void clean_up(shunt_request *rq)
{
    unsigned cleanup = request_cleanup(rq);

    atomic_store_explicit(&rq->cleanup, 0, memory_order_relaxed);
    empty_metadata(&rq->headers);
    empty_metadata(&rq->trailers);
    if (cleanup & ~(unsigned)(CLEANUP_AFTERS | CLEANUP_METADATA))
        release_parts(rq);
}

static void run_release(struct task *task)
{
    shunt_request *rq = container_of(task, shunt_request, release);

    rq->on_done.fn(rq, rq->on_done.arg);
    clean_up(rq);
    request_recycle(rq);
}

/* on_done waits for a task, so that it never runs inside the answer. */
NOINLINE void request_clean_up_and_recycle(shunt_request *rq)
{
    if (rq->on_done.fn) {
        admission_note_answer(rq);
        scheduler_defer(rq->scheduler, &rq->release);
        return;
    }
    clean_up(rq);
    request_recycle(rq);
}

void request_settle(shunt_request *rq)
{
    request_settle_inline(rq);
}

static inline void count_outcome(const shunt_request *rq, unsigned status)
{
    if (status != SHUNT_OK && rq->entry)
        call_stats_add_error(request_stats(rq), status);
}

/* For one that has nothing under way in either direction. */
static ALWAYS_INLINE void vacate_slot(shunt_request *rq, size_t reply_size)
{
    rq->conn->slots[rq->sendq.slot] = NULL;
    rq->phase = REQUEST_OVER;
    if (likely(call_timing_stop_untimed(rq, reply_size)))
        return; /* it is still being served, so it is held and has no timer */
    call_timing_stop(rq, reply_size);
    timer_stop(&rq->timer);
    if (rq->holds == 0)
        request_settle(rq);
}

static void leave_slot(shunt_request *rq)
{
    connection_end_slot(&rq->conn->base, &rq->sendq);
    vacate_slot(rq, 0);
}

static void on_drained(struct send_queue *sendq)
{
    shunt_request *rq = container_of(sendq, shunt_request, sendq);

    if (rq->phase == REQUEST_ANSWERED)
        leave_slot(rq);
}

/* ---- Answering ---- */

static void push_bare_reply(shunt_request *rq, shunt_status status, enum refusal refusal)
{
    outbox_push_last(&rq->conn->base.outbox, &rq->sendq,
                     (struct frame_header){FRAME_REPLY, .code = (uint16_t)status, .arg = refusal});
}

void request_refuse(shunt_request *rq, enum refusal refusal)
{
    static const shunt_status statuses[] = {
        [REFUSAL_NO_METHOD] = SHUNT_UNIMPLEMENTED,
        [REFUSAL_WRONG_SHAPE] = SHUNT_UNIMPLEMENTED,
        [REFUSAL_DRAINING] = SHUNT_UNAVAILABLE,
        [REFUSAL_EXPIRED] = SHUNT_DEADLINE_EXCEEDED,
        [REFUSAL_TOO_MANY_CALLS] = SHUNT_RESOURCE_EXHAUSTED,
        [REFUSAL_TOO_MANY_BYTES] = SHUNT_RESOURCE_EXHAUSTED,
        [REFUSAL_TOO_LARGE] = SHUNT_RESOURCE_EXHAUSTED,
        [REFUSAL_NO_MEMORY] = SHUNT_RESOURCE_EXHAUSTED,
        [REFUSAL_TOO_LATE] = SHUNT_DEADLINE_EXCEEDED,
        [REFUSAL_TOO_MANY_NAMES] = SHUNT_RESOURCE_EXHAUSTED,
    };
    struct envelope envelope = {
        .header = {FRAME_REPLY, 0, (uint16_t)statuses[refusal], rq->sendq.slot, refusal}};

    if (rq->stream) /* it has waited for admission */
        stream_finish(rq->stream, statuses[refusal], true, NULL);
    rq->phase = REQUEST_ANSWERED;
    count_outcome(rq, statuses[refusal]);
    if (outbox_try(&rq->conn->base.outbox, &envelope, FRAME_HEADER_SIZE))
        leave_slot(rq);
    else
        push_bare_reply(rq, statuses[refusal], refusal);
}

/* What the handler says after a cancel is of no use to the client, or hides the real cause. */
static void push_cancelled_reply(shunt_request *rq, shunt_status why)
{
    struct outbox *outbox = &rq->conn->base.outbox;
    struct frame_header header = {FRAME_REPLY, .code = (uint16_t)why};
    struct frame_buf *buf = rq->fault ? frame_buf_of(header, rq->fault, strlen(rq->fault)) : NULL;

    outbox_drop(outbox, &rq->sendq);
    if (buf)
        outbox_push(outbox, &rq->sendq, buf);
    else
        push_bare_reply(rq, why, REFUSAL_NONE);
}

static void on_reply_returned(struct bulk_tx *tx)
{
    shunt_request *rq = tx->owner;

    bulk_tx_free(tx);
    rq->tx = NULL;
    request_unhold(rq);
}

static void push_answer(shunt_request *rq, struct frame_buf *answer)
{
    struct connection *connection = &rq->conn->base;
    struct bulk_tx *tx = answer->tx;

    if (rq->entry)
        counter_add(&request_stats(rq)->sent, bulk_tx_frame_bytes(answer));
    if (tx) {
        if (tx->copy.size > 0)
            rq->conn->checked_from = 0;
        rq->tx = tx;
        tx->expires = true;
        tx->returned = on_reply_returned;
        tx->owner = rq;
        request_hold(rq);
        if (!bulk_tx_post(tx, connection, answer))
            on_reply_returned(tx);
    }
    outbox_push(&connection->outbox, &rq->sendq, answer);
}

static void discard_answer(shunt_request *rq)
{
    if (rq->answer)
        bulk_tx_free(rq->answer->tx);
    frame_buf_free(rq->answer);
    rq->answer = NULL;
}

void request_send_answer(shunt_request *rq)
{
    struct frame_buf *answer = rq->answer;

    rq->phase = REQUEST_ANSWERED;
    rq->sendq.last.type = FRAME_NONE;
    if (!connection_is_open(&rq->conn->base)) {
        discard_answer(rq);
        leave_slot(rq);
    } else if (rq->scope.cancelled != SHUNT_OK) {
        discard_answer(rq);
        push_cancelled_reply(rq, rq->scope.cancelled);
    } else if (answer) {
        rq->answer = NULL;
        push_answer(rq, answer);
    } else {
        push_bare_reply(rq, SHUNT_RESOURCE_EXHAUSTED, REFUSAL_NONE);
    }
}

static unsigned outcome_of(const shunt_request *rq)
{
    if (rq->scope.cancelled != SHUNT_OK)
        return rq->scope.cancelled;
    return rq->answer ? frame_buf_header(rq->answer).code : SHUNT_RESOURCE_EXHAUSTED;
}

static void end_reads(shunt_request *rq, shunt_status status)
{
    if (rq->rx)
        bulk_rx_end_reads(rq->rx, status);
    if (rq->stream)
        stream_end_reads(rq->stream, status);
}

/*
 * On the worker, with the answer packed. A client's call ends with the REPLY, so that comes last.
 */
static void conclude(shunt_request *rq)
{
    request_add_cleanup(rq, CLEANUP_QUEUED_ANSWER);
    request_send_posted_headers(rq);
    admission_note_answer(rq);
    count_outcome(rq, outcome_of(rq));
    rq->phase = REQUEST_SENDING_BULK;
    timer_stop(&rq->timer);
    if (rq->stream)
        stream_release_rxs(rq->stream);
    end_reads(rq, SHUNT_CANCELLED);
    if (!rq->stream || !stream_finish_sending(rq->stream))
        request_send_answer(rq);
    else /* a client that waits to send would never read what holds the REPLY back */
        outbox_push_last(&rq->conn->base.outbox, &rq->sendq,
                         (struct frame_header){.type = FRAME_CLOSE_SEND});
}

static void run_conclude(struct task *task)
{
    conclude(container_of(task, shunt_request, conclude));
}

static ALWAYS_INLINE void run_after(shunt_request *rq, shunt_status status)
{
    const struct interceptors *interceptors = &rq->conn->conns->method_table->interceptors;
    bool handler_set_on_done = rq->handler_set_on_done;

    while (rq->intercepted > 0) {
        const struct interceptor *last = &interceptors->of[--rq->intercepted];

        if (last->after)
            ((shunt_request_after_fn)last->after)(rq, status, rq->contexts[rq->intercepted],
                                                  last->arg);
        exception_barrier();
    }
    rq->handler_set_on_done = handler_set_on_done;
}

/* A reply that cannot be sent becomes an error for the client, and one for the handler. */
static shunt_status pack_answer(shunt_request *rq, struct envelope *envelope)
{
    size_t max_message = rq->conn->base.params.max_message;
    size_t inline_max = rq->conn->base.outbox.detacher.inline_max;
    shunt_status status = envelope_pack(envelope, max_message, inline_max, &rq->answer);
    char text[ERROR_TEXT_MAX];

    if (status == SHUNT_OK && !rq->handler_set_on_done && rq->scope.cancelled == SHUNT_OK)
        status = bulk_tx_copy_plain(rq->answer->tx, server_conn_copy_limits(rq->conn));
    if (status == SHUNT_OK || !envelope->type)
        return status;
    discard_answer(rq);
    snprintf(text, sizeof text, "the server could not send its reply: %.900s", shunt_last_error());
    log_line(warning_level(rq->scheduler), "%s: %s", rq->entry->method->name, text);
    envelope->header.code = status == SHUNT_INVALID_ARGUMENT ? SHUNT_INTERNAL : (uint16_t)status;
    envelope->type = NULL;
    envelope->text = shunt_str_of(text);
    envelope_pack(envelope, max_message, inline_max, &rq->answer);
    envelope->text = shunt_str_of(NULL);
    return status;
}

/* A second REPLY would end whichever call has taken the slot since. */
COLD static shunt_status refuse_second_answer(const shunt_request *rq)
{
    shunt_error(SHUNT_FAILED_PRECONDITION,
                "the handler of %s answered twice; only its first answer was sent",
                rq->entry->method->name);
    log_line(warning_level(rq->scheduler), "%s", shunt_last_error());
    return SHUNT_FAILED_PRECONDITION;
}

static void do_nothing(void *arg)
{
    (void)arg;
}

/* A handler on a pool waits for its callbacks, whose arguments may well be on its stack. */
static void post_answer(shunt_request *rq)
{
    struct scheduler *scheduler = rq->scheduler; /* the request may go while the post returns */
    bool waits = (request_cleanup(rq) & CLEANUP_CALLBACKS) && handler_pool_current();

    atomic_store_explicit(&rq->is_answered, true, memory_order_relaxed);
    scheduler_hold(scheduler);
    scheduler_post(scheduler, &rq->conclude);
    if (waits)
        scheduler_call(scheduler, do_nothing, NULL);
    scheduler_release(scheduler);
}

/* For an answer that has to wait: for room, for bulk, or for the worker's thread. */
static shunt_status queue_answer(shunt_request *rq, struct envelope *envelope)
{
    size_t room = rq->conn->base.params.max_message + ENVELOPE_MAX - envelope_overhead(envelope);

    /* Under a tiny limit on messages, the client would refuse the whole frame. */
    envelope->text.size = text_fit(envelope->text.data, envelope->text.size, room);

    shunt_status status = pack_answer(rq, envelope);

    if (scheduler_runs_here(rq->scheduler))
        conclude(rq);
    else
        post_answer(rq);
    return status;
}

/* A status, and a `reply` if that is OK and the method has one, or else a `text` or nothing. */
static ALWAYS_INLINE struct envelope envelope_for(const shunt_request *rq, shunt_status status,
                                                  const void *reply, const shunt_str *text)
{
    struct envelope envelope = {
        .header = {FRAME_REPLY, .code = (uint16_t)status, .slot = rq->sendq.slot},
        .type = reply ? rq->entry->method->reply : NULL,
        .message = reply,
        .text = text ? *text : (shunt_str){0},
    };

    if (unlikely(request_cleanup(rq) & CLEANUP_METADATA)) {
        if (!rq->headers_sent)
            envelope_add_headers(&envelope, request_final_headers(rq));
        envelope_add_trailers(&envelope, &rq->trailers);
    }
    return envelope;
}

/* A request whose connection is being closed may not have been cancelled yet. */
static ALWAYS_INLINE bool can_answer_in_place(const shunt_request *rq)
{
    return scheduler_runs_here(rq->scheduler) && !(request_cleanup(rq) & CLEANUP_QUEUED_ANSWER) &&
           connection_is_open(&rq->conn->base);
}

static ALWAYS_INLINE bool answer_in_place(shunt_request *rq, shunt_status status, const void *reply,
                                          const shunt_str *text, size_t size)
{
    struct outbox *outbox = &rq->conn->base.outbox;
    size_t room;
    uint8_t *out = outbox_reserve(outbox, size, &room);

    if (unlikely(!out))
        return false;

    struct envelope envelope = envelope_for(rq, status, reply, text);
    if (unlikely((size = outbox_encode(outbox, &envelope, out, room)) == 0))
        return false;
    outbox_commit(outbox, size);
    count_outcome(rq, status);
    if (unlikely(request_cleanup(rq) & CLEANUP_LARGE_REQUEST))
        end_reads(rq, SHUNT_CANCELLED);
    vacate_slot(rq, size - FRAME_HEADER_SIZE);
    return true;
}

NOINLINE static shunt_status measure_and_answer(shunt_request *rq, shunt_status status,
                                                const void *reply, const shunt_str *text)
{
    struct envelope envelope = envelope_for(rq, status, reply, text);
    size_t size = can_answer_in_place(rq) ? outbox_measure(&rq->conn->base.outbox, &envelope) : 0;

    return size && answer_in_place(rq, status, reply, text, size) ? SHUNT_OK
                                                                  : queue_answer(rq, &envelope);
}

static ALWAYS_INLINE shunt_status answer(shunt_request *rq, shunt_status status, const void *reply,
                                         const shunt_str *text)
{
    if (unlikely(scheduler_inherited(rq->scheduler)))
        return error_inherited();

    bool is_in_place = scheduler_runs_here(rq->scheduler);
    if (unlikely(is_in_place && rq->phase != REQUEST_OPEN))
        return refuse_second_answer(rq);
    if (unlikely(request_cleanup(rq))) {
        if (rq->has_seen_deadline && status == SHUNT_OK) {
            run_after(rq, SHUNT_DEADLINE_EXCEEDED);
            return measure_and_answer(rq, SHUNT_DEADLINE_EXCEEDED, NULL, NULL);
        }
        run_after(rq, status);
        is_in_place = is_in_place && !(request_cleanup(rq) & CLEANUP_QUEUED_ANSWER);
    }
    if (likely(is_in_place && connection_is_open(&rq->conn->base) &&
               answer_in_place(rq, status, reply, text, OUTBOX_FIRST_TRY)))
        return SHUNT_OK;
    return measure_and_answer(rq, status, reply, text);
}

static void answer_with_status(shunt_request *rq, shunt_status status, const shunt_str *text)
{
    answer(rq, status, NULL, text);
}

void shunt_request_fail_with_message(shunt_request *rq, shunt_status status, shunt_str message)
{
    bool is_error = status > SHUNT_OK && status <= SHUNT_UNAUTHENTICATED;

    message.size = text_fit(message.data, message.size, STATUS_MESSAGE_MAX);
    answer_with_status(rq, is_error ? status : SHUNT_UNKNOWN, &message);
}

/* Only a long text takes memory, and without any its start is sent. */
void shunt_request_fail(shunt_request *rq, shunt_status status, const char *format, ...)
{
    char start[ERROR_TEXT_MAX + 1], *whole = NULL;
    va_list args;

    va_start(args, format);
    int printed = vsnprintf(start, sizeof start, format, args);
    va_end(args);

    size_t size = printed < 0 ? 0 : min_size((size_t)printed, STATUS_MESSAGE_MAX + 1);
    if (size >= sizeof start && (whole = malloc(size + 1))) {
        va_start(args, format);
        vsnprintf(whole, size + 1, format, args);
        va_end(args);
    } else if (size >= sizeof start) {
        size = text_fit(start, size, ERROR_TEXT_MAX - 1);
    }
    shunt_request_fail_with_message(rq, status, (shunt_str){whole ? whole : start, size});
    free(whole);
}

COLD static shunt_status fail_misuse(shunt_request *rq, const char *what)
{
    const char *name = rq->entry->method->name;

    log_line(SHUNT_LOG_ERROR, "the handler of %s %s", name, what);
    shunt_request_fail(rq, SHUNT_INTERNAL, "the handler of %s %s", name, what);
    return shunt_error(SHUNT_INVALID_ARGUMENT, "the handler of %s %s", name, what);
}

void shunt_request_finish(shunt_request *rq)
{
    if (!(rq->entry->method->flags & SHUNT_METHOD_SERVER_STREAMS)) {
        fail_misuse(rq, "finished without the reply that the method needs");
        return;
    }

    shunt_status status =
        rq->stream ? stream_check_end(rq->stream, rq->on_writable.fn != NULL) : SHUNT_OK;
    if (status == SHUNT_OK)
        answer_with_status(rq, SHUNT_OK, NULL);
    else
        shunt_request_fail(rq, status, "%s", shunt_last_error());
}

shunt_status shunt_stub_reply(shunt_request *rq, const shunt_method *method, const void *reply)
{
    if (unlikely(!reply || !method->reply || method->reply != rq->entry->method->reply))
        return fail_misuse(rq, "replied with NULL, or through another method's function");
    return answer(rq, SHUNT_OK, reply, NULL);
}

/* ---- Cancelling ---- */

/* Takes back an answer that has not left yet, and its bulk. */
static void recall_answer(shunt_request *rq, shunt_status why)
{
    if (rq->phase == REQUEST_SENDING_BULK) {
        stream_recall_txs(rq->stream);
        discard_answer(rq);
        rq->phase = REQUEST_ANSWERED;
    } else if (rq->phase != REQUEST_ANSWERED || !rq->sendq.bufs.first) {
        return;
    }
    if (rq->tx)
        on_reply_returned(rq->tx);
    push_cancelled_reply(rq, why);
}

void request_cancel(shunt_request *rq, shunt_status why, const char *fault)
{
    recall_answer(rq, why);
    if (rq->phase != REQUEST_OPEN || rq->scope.cancelled != SHUNT_OK)
        return;
    request_add_cleanup(rq, CLEANUP_QUEUED_ANSWER);
    rq->fault = fault ? strdup(fault) : NULL;
    timer_stop(&rq->timer);
    outbox_drop(&rq->conn->base.outbox, &rq->sendq);
    request_hold(rq);

    bool has_no_handler = rq->entry && rq->entry->pooled && handler_pool_withdraw(rq);
    bool was_open = request_is_open(rq); /* a thread that hears of the cancel may answer at once */
    struct request_callback on_cancel = rq->on_cancel;

    rq->on_cancel.fn = NULL;
    cancel_scope_cancel(&rq->scope, why);
    end_reads(rq, SHUNT_ABORTED);
    if (rq->stream)
        stream_finish(rq->stream, why, true, NULL);
    if (on_cancel.fn && was_open)
        on_cancel.fn(rq, on_cancel.arg);
    if (rq->stream)
        request_tell_stream_callbacks(rq);
    if (has_no_handler && request_is_open(rq))
        shunt_request_fail(rq, why, "it ended while it waited for a thread");
    request_unhold(rq);
}

void request_disconnect(shunt_request *rq)
{
    if (rq->phase == REQUEST_SENDING_BULK) {
        stream_recall_txs(rq->stream);
        request_send_answer(rq);
        return;
    }
    if (rq->phase == REQUEST_ANSWERED) {
        leave_slot(rq);
        return;
    }
    outbox_drop(&rq->conn->base.outbox, &rq->sendq);
    request_cancel(rq, SHUNT_UNAVAILABLE, NULL);
}

static void on_deadline(struct timer *timer)
{
    request_cancel(container_of(timer, shunt_request, timer), SHUNT_DEADLINE_EXCEEDED, NULL);
}

void request_set_hooks(shunt_request *rq)
{
    rq->sendq.drained = on_drained;
    rq->timer.fire = on_deadline;
    rq->conclude.run = run_conclude;
    rq->release.run = run_release;
    rq->catch_up.run = request_run_catch_up;
    rq->send_headers.run = request_run_send_headers;
}
