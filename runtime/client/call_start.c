#include "client/call_start.h"

#include "base/error.h"
#include "bulk/bulk_rx.h"
#include "sched/burst.h"

enum {
    KEPT_COPY_MAX = 64 * 1024
};

/* ---- Beginning ---- */

/* Only once the request is encoded, for it may have pointed into these. */
NOINLINE static void drop_last_reply(shunt_call *call)
{
    call->cleanup &= ~(unsigned)CLEANUP_REPLY;
    stream_free(call->last_stream);
    call->last_stream = NULL;
    call_drop_reply(call);
    if (call->trace_context.size)
        trace_context_remove(call);
}

COLD shunt_status call_fail_start(shunt_call *call, shunt_status status, bool is_programs)
{
    if (is_programs)
        call_set_programs_error(call, shunt_last_error());
    else
        call_set_error(call, "%s", shunt_last_error());
    stream_free(call->stream);
    call->stream = NULL;
    call->on_done = NULL;
    drop_last_reply(call);
    call->stats->unstarted[(unsigned)status < STATUS_COUNT ? status : SHUNT_UNKNOWN]++;
    call_end(call, status);
    return call_report(call, status);
}

COLD shunt_status call_refuse_start(shunt_call *call, const shunt_method *method)
{
    if (call->is_being_freed)
        return shunt_error(SHUNT_FAILED_PRECONDITION, "this shunt_call is being freed");
    if (call_is_running(call)) {
        call->busy_ticket = call_latest_ticket(call);
        return shunt_error(SHUNT_FAILED_PRECONDITION,
                           "this shunt_call is still running %s; wait for it or use another",
                           call->method->name);
    }
    call_set_method(call, method);
    if (scheduler_inherited(call->scheduler))
        return call_fail_start(call, error_inherited(), false);
    return call_fail_start(
        call, shunt_error(SHUNT_INVALID_ARGUMENT, "the request of %s is NULL", method->name),
        false);
}

shunt_status call_begin_stream(shunt_call *call, shunt_fn on_message)
{
    call->last_stream = call->stream;
    call->stream = NULL;
    call->cleanup |= CLEANUP_REPLY;
    if (!(call->method->flags & SHUNT_METHOD_STREAMS))
        return SHUNT_OK;
    call->cleanup |= CLEANUP_STREAM;
    return call_make_stream(call, on_message) ? SHUNT_OK
                                              : call_fail_start(call, error_no_memory(), false);
}

/* ---- What both ways of sending share ---- */

/* Nothing here is negative, so the unsigned sum cannot wrap. */
static inline shunt_time deadline_from(const shunt_call *call, shunt_time now)
{
    uint64_t by_timeout = (uint64_t)now + (uint64_t)call->timeout;

    return by_timeout < (uint64_t)call->latest ? (shunt_time)by_timeout : call->latest;
}

static inline bool has_deadline(const shunt_call *call)
{
    return (call->timeout & call->latest) != SHUNT_FOREVER;
}

static ALWAYS_INLINE struct envelope envelope_for(const shunt_call *call, const void *request)
{
    struct envelope envelope = {.header.type = FRAME_CALL,
                                .type = request ? call->method->request : NULL,
                                .message = request};

    envelope_add_headers(&envelope, &call->metadata);
    return envelope;
}

static ALWAYS_INLINE void add_deadline(shunt_call *call, struct envelope *envelope, shunt_time now,
                                       shunt_time lag)
{
    envelope->header.flags |= FRAME_HAS_DEADLINE | FRAME_HAS_SENT_AT;
    envelope->sent_at = now;
    envelope->deadline = call->deadline = deadline_from(call, now + lag);
}

static inline bool is_cancelled(const shunt_call *call)
{
    return atomic_load_explicit(&call->cancelled_ticket, memory_order_relaxed) ==
           (atomic_load_explicit(&call->ticket, memory_order_relaxed) | 1);
}

/* The request has been encoded, and the call will end by way of the worker. */
static ALWAYS_INLINE void mark_running(shunt_call *call)
{
    uint64_t ticket = atomic_load_explicit(&call->ticket, memory_order_relaxed);

    if (unlikely(call->cleanup & CLEANUP_REPLY))
        drop_last_reply(call);
    atomic_store_explicit(&call->ticket, ticket | 1, memory_order_relaxed);
}

static ALWAYS_INLINE void mark_launched(shunt_call *call)
{
    call->launched_in_round = call->scheduler->rounds;
    if (call->deadline != SHUNT_FOREVER)
        timer_start_at(call->scheduler, &call->timer, call->deadline);
    if (unlikely(call->scheduler->background) && call_has_callbacks(call)) {
        call->scheduler->callback_count++;
        call->cleanup |= CLEANUP_CALLBACK_COUNT;
    }
}

/* ---- A call that has to wait ---- */

static void launch(shunt_call *call)
{
    counter_add(&call->stats->calls.begun, 1);
    mark_launched(call);
    if (is_cancelled(call) || call->deadline <= scheduler_now(call->scheduler)) {
        call_set_state(call, CALL_QUEUED);
        list_append(&call->queue->lingering, &call->link);
        if (is_cancelled(call))
            scheduler_post(call->scheduler, &call->cancel);
    } else {
        call_queue_add(call->queue, call);
    }
}

static void run_launch(struct task *task)
{
    shunt_call *call = container_of(task, shunt_call, launch);

    call->queue->posted_count--;
    if (call->queue->closed) {
        counter_add(&call->stats->calls.begun, 1);
        call_set_error(call, "the channel was closed");
        call_end(call, SHUNT_CANCELLED);
    } else {
        launch(call);
    }
}

/*
 * Nothing tells the caller of _open when the request of a stream of replies is free. And small bulk
 * is copied that would have ridden in its message, had the channel known its server's limits.
 */
static shunt_status copy_unless_borrowed(const shunt_call *call)
{
    struct copy_limits limits = call_queue_copy_limits(call->queue);

    if (!call->tx || (call->stream && !call->on_done))
        return bulk_tx_copy_plain(call->tx, limits);
    if (call->queue->inline_max > INLINE_ALWAYS || call->tx->layout.size > DEFAULT_INLINE_MAX)
        return SHUNT_OK;
    limits.max_bulk = DEFAULT_INLINE_MAX;
    return bulk_tx_copy_plain(call->tx, limits);
}

/* Any thread. */
static shunt_status pack_request(shunt_call *call, const void *request)
{
    struct envelope envelope = envelope_for(call, request);

    if (call->queue->closed)
        return shunt_error(SHUNT_FAILED_PRECONDITION, "the call's channel has been closed");
    call->deadline = SHUNT_FOREVER;
    if (has_deadline(call))
        add_deadline(call, &envelope, shunt_now(), 0);
    envelope.awaited = call->on_done ? NULL : call->scheduler;

    shunt_status status =
        envelope_pack(&envelope, call->queue->max_message, call->queue->inline_max, &call->request);
    if (status != SHUNT_OK)
        return status;
    call->tx = call->request->tx;
    call->attempts = 0;
    call->cleanup |= CLEANUP_REQUEST;
    status = bulk_tx_count_forwards(call->tx, &call->queue->forwards);
    return status == SHUNT_OK ? copy_unless_borrowed(call) : status;
}

static shunt_status pack_and_queue(shunt_call *call, const void *request)
{
    shunt_status status = pack_request(call, request);

    if (status != SHUNT_OK)
        return call_fail_start(call, status, false);
    mark_running(call);
    if (scheduler_runs_here(call->scheduler) && call->queue->posted_count == 0) {
        launch(call);
        return SHUNT_OK;
    }

    struct scheduler *scheduler = call->scheduler; /* the callback may free the call at once */
    call_set_state(call, CALL_POSTED);
    call->launch.run = run_launch;
    call->queue->posted_count++;
    scheduler_hold(scheduler);
    scheduler_post(scheduler, &call->launch);
    scheduler_release(scheduler);
    return SHUNT_OK;
}

/* ---- A call that goes at once ---- */

static ALWAYS_INLINE bool can_send_now(const shunt_call *call)
{
    const struct call_queue *queue = call->queue;
    const struct scheduler *scheduler = call->scheduler;

    return likely(!list_empty(&queue->ready)) && likely(list_empty(&queue->waiting)) &&
           likely(atomic_load_explicit(&queue->posted_count, memory_order_relaxed) == 0) &&
           likely(!is_cancelled(call)) &&
           likely(scheduler->in_round || !scheduler_stale_at(scheduler, call->start_tick));
}

static inline struct client_conn *next_conn(const shunt_call *call)
{
    return container_of(call->queue->ready.next, struct client_conn, link);
}

/* The frame's size, or 0 if it must take the way of a call that waits. */
static ALWAYS_INLINE size_t write_frame(shunt_call *call, struct client_conn *conn,
                                        const void *request, uint8_t *out, size_t room)
{
    struct envelope envelope = envelope_for(call, request);

    if (unlikely(!client_conn_address(conn, call->method, &envelope.header)))
        return 0;
    call->deadline = SHUNT_FOREVER;
    if (has_deadline(call)) {
        add_deadline(call, &envelope, scheduler_time_at(call->scheduler, call->start_tick),
                     SCHEDULER_LAG);
        if (unlikely(conn->clock_misjudged || call->deadline <= envelope.sent_at + SCHEDULER_LAG))
            return 0;
        if (conn->base.params.same_clock && !call_is_idempotent(call))
            envelope.header.flags &= (uint8_t)~FRAME_HAS_SENT_AT;
    }
    return outbox_encode(&conn->base.outbox, &envelope, out, room);
}

/* A peer can rewrite the lane, so a request that may go again is encoded in the call first. */
static ALWAYS_INLINE bool send_frame(shunt_call *call, struct client_conn *conn,
                                     const void *request, size_t size)
{
    struct outbox *outbox = &conn->base.outbox;
    bool is_kept = call_is_idempotent(call);
    size_t room = call->copy.capacity;
    uint8_t *out = is_kept ? call->copy.bytes : outbox_reserve(outbox, size, &room);

    if (unlikely(!out || (size = write_frame(call, conn, request, out, room)) == 0))
        return false;
    if (is_kept) {
        call->copy.size = size;
        call->attempts = 1;
        if (unlikely(!outbox_try_bytes(outbox, out, size)))
            return false;
    } else {
        outbox_commit(outbox, size);
    }

    struct call_stats *stats = &call->stats->calls;
    counter_add(&stats->begun, 1);
    counter_add(&stats->sent, size - FRAME_HEADER_SIZE);
    return true;
}

/* Asks the lane for `size` bytes, and uses all the room that it gets. */
static ALWAYS_INLINE bool send_in_place(shunt_call *call, const void *request, size_t size)
{
    struct client_conn *conn = next_conn(call);

    if (unlikely(!send_frame(call, conn, request, size)))
        return false;
    client_conn_take_slot(conn, call);
    if (unlikely(conn->link.next != &call->queue->ready)) {
        list_remove(&conn->link);
        list_append(&call->queue->ready, &conn->link);
    }
    mark_running(call);
    mark_launched(call);
    if (unlikely(call->stream))
        stream_attach(call->stream, &conn->base, &call->slot->sendq);
    return true;
}

/* The copy stays with the shunt_call, so a large request goes by a frame_buf instead. */
static bool reserve_copy(struct request_copy *copy, size_t size)
{
    uint8_t *bytes = size > copy->capacity && size <= KEPT_COPY_MAX ? malloc(2 * size) : NULL;

    if (bytes) {
        free(copy->bytes);
        *copy = (struct request_copy){bytes, .capacity = 2 * size};
    }
    return size <= copy->capacity;
}

/* The size of the call's frame, if it is worth a try in place; else 0. */
static size_t measure_frame(shunt_call *call, const void *request)
{
    const struct outbox *outbox = &next_conn(call)->base.outbox;
    struct envelope envelope = envelope_for(call, request);

    envelope.header.flags |= has_deadline(call) ? FRAME_HAS_DEADLINE | FRAME_HAS_SENT_AT : 0;

    size_t size = outbox_measure(outbox, &envelope);
    return !call_is_idempotent(call) || reserve_copy(&call->copy, size) ? size : 0;
}

NOINLINE static shunt_status measure_and_submit(shunt_call *call, const void *request)
{
    size_t size = can_send_now(call) ? measure_frame(call, request) : 0;

    return size && send_in_place(call, request, size) ? SHUNT_OK : pack_and_queue(call, request);
}

shunt_status call_submit(shunt_call *call, const void *request)
{
    if (likely(can_send_now(call) && send_in_place(call, request, OUTBOX_FIRST_TRY)))
        return SHUNT_OK;
    return measure_and_submit(call, request);
}

/* ---- A call that starts outside a round ---- */

/* The background thread sends the rest, or leaves it to the next round. */
NOINLINE static shunt_status submit_for_next_round(shunt_call *call, const void *request)
{
    shunt_status status = call_submit(call, request);

    if (status == SHUNT_OK && call->slot && client_conn_must_show_calls(call->slot->conn))
        scheduler_flush(call->scheduler);
    return status;
}

/* With `in_round`, the steps of a start take the worker's news for fresh. */
static ALWAYS_INLINE shunt_status submit_and_flush(shunt_call *call, const void *request,
                                                   shunt_time now)
{
    struct scheduler *scheduler = call->scheduler;
    struct call_queue *queue = call->queue;

    scheduler->in_round = true;

    shunt_status status = call_submit(call, request);
    bool is_urgent = status != SHUNT_OK || !call->slot;
    if (unlikely(is_urgent) && status == SHUNT_OK)
        call_queue_send_waiting(queue);
    scheduler->in_round = false;
    if (likely(status == SHUNT_OK && call->slot))
        is_urgent |= client_conn_must_show_calls(call->slot->conn);
    burst_add(scheduler, now, is_urgent);
    return status;
}

COLD static bool catch_up(struct call_queue *queue)
{
    return !queue->closed && queue->catch_up && queue->catch_up(queue);
}

static ALWAYS_INLINE shunt_status submit_as_owner(shunt_call *call, const void *request)
{
    struct scheduler *scheduler = call->scheduler;
    uint64_t ticks = call->start_tick;

    if (unlikely(scheduler->background) ||
        (unlikely(scheduler_stale_at(scheduler, ticks)) && !catch_up(call->queue)))
        return submit_for_next_round(call, request);
    return submit_and_flush(call, request, scheduler_time_at(scheduler, ticks));
}

/* A start never waits for another thread, whose callback may be waiting for this one. */
NOINLINE static shunt_status submit_from_outside(shunt_call *call, const void *request)
{
    struct scheduler *scheduler = call->scheduler;

    if (owner_try_acquire(scheduler)) {
        shunt_status status = submit_as_owner(call, request);

        owner_release(scheduler);
        return status;
    }
    if (!scheduler->is_shared && !call->queue->closed)
        return call_fail_start(call, owner_refuse(scheduler), false);
    return pack_and_queue(call, request);
}

static ALWAYS_INLINE shunt_status submit_from_anywhere(shunt_call *call, const void *request)
{
    call->start_tick = cpu_ticks();
    return likely(scheduler_runs_here(call->scheduler)) ? call_submit(call, request)
                                                        : submit_from_outside(call, request);
}

NOINLINE static shunt_status prepare_and_submit(shunt_call *call, const void *request,
                                                shunt_fn on_message)
{
    shunt_status status = call_prepare(call, on_message);

    return likely(status == SHUNT_OK) ? submit_from_anywhere(call, request) : status;
}

shunt_status shunt_stub_start(shunt_call *call, const shunt_method *method, const void *request,
                              shunt_fn on_message, shunt_fn on_done, void *arg)
{
    if (unlikely(!call_begin(call, method, request, on_done, arg)))
        return call_refuse_start(call, method);
    if (call->queue->interceptors.count ||
        unlikely(call_has_stream_to_change(call) || call->trace_context.size))
        return prepare_and_submit(call, request, on_message);
    return submit_from_anywhere(call, request);
}
