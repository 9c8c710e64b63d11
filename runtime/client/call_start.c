/* How a call gets from its start to a connection. */
#include <shunt/channel.h>

#include "base/error.h"
#include "bulk/bulk_rx.h"
#include "client/client_conn.h"

static shunt_status run_before(shunt_call *call)
{
    const struct interceptors *interceptors = &call->queue->interceptors;

    for (; call->intercepted < interceptors->count; call->intercepted++) {
        const struct interceptor *next = &interceptors->of[call->intercepted];
        void **context = &call->contexts[call->intercepted];
        shunt_status status = SHUNT_OK;

        *context = NULL;
        if (next->before)
            status = ((shunt_call_before_fn)next->before)(call, context, next->arg);
        exception_barrier();
        if (status != SHUNT_OK)
            return status;
    }
    return SHUNT_OK;
}

/* Nothing here is negative, so the unsigned sum cannot wrap. */
static inline void set_deadline(shunt_call *call, shunt_time now)
{
    uint64_t by_timeout = (uint64_t)now + (uint64_t)call->timeout;

    call->deadline = by_timeout < (uint64_t)call->latest ? (shunt_time)by_timeout : call->latest;
}

static inline bool has_deadline(const shunt_call *call)
{
    return (call->timeout & call->latest) != SHUNT_FOREVER;
}

static ALWAYS_INLINE struct envelope envelope_for(const shunt_call *call, const void *request,
                                                  shunt_time now, bool is_timed)
{
    return (struct envelope){
        .header = {.type = FRAME_CALL,
                   .flags = is_timed ? FRAME_HAS_DEADLINE | FRAME_HAS_SENT_AT : 0},
        .deadline = call->deadline,
        .sent_at = now,
        .type = request ? call->method->request : NULL,
        .message = request,
    };
}

static inline bool is_cancelled(const shunt_call *call)
{
    return atomic_load_explicit(&call->cancelled_ticket, memory_order_relaxed) ==
           (atomic_load_explicit(&call->ticket, memory_order_relaxed) | 1);
}

static inline void mark_launched(shunt_call *call, bool is_timed)
{
    call->launched_in_round = call->scheduler->rounds;
    if (is_timed)
        timer_start_at(call->scheduler, &call->timer, call->deadline);
}

static inline void mark_running(shunt_call *call)
{
    uint64_t ticket = atomic_load_explicit(&call->ticket, memory_order_relaxed);

    atomic_store_explicit(&call->ticket, ticket | 1, memory_order_relaxed);
    atomic_store_explicit(&call->phase, PHASE_RUNNING, memory_order_relaxed);
}

/* Once the request is encoded, for it may have pointed into these. */
static void drop_leftovers(shunt_call *call)
{
    bulk_rx_close(call->rx);
    call->rx = NULL;
    frame_buf_free(call->large_reply);
    call->large_reply = NULL;
    call->headers.size = call->trailers.size = 0;
    call->needs_care = call->background || call->is_choosy || call->queue->interceptors.count;
}

/* On the worker, for a call whose request is packed. */
static void launch(shunt_call *call)
{
    mark_launched(call, call->deadline != SHUNT_FOREVER);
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

    if (call->queue->closed) {
        call_set_error(call, "the channel was closed");
        call_end(call, SHUNT_CANCELLED);
    } else {
        launch(call);
    }
}

/* The client_conn that a call may be written to at once, or NULL. */
static ALWAYS_INLINE struct client_conn *direct_conn(shunt_call *call)
{
    struct call_queue *queue = call->queue;

    if (unlikely(list_empty(&queue->ready) || !list_empty(&queue->waiting) || is_cancelled(call) ||
                 scheduler_inherited(call->scheduler)))
        return NULL;
    return container_of(queue->ready.next, struct client_conn, link);
}

/*
 * Encodes the call straight into a lane. False if it must be packed instead. The flags are
 * constants, and leave a plain call nothing to test.
 */
static ALWAYS_INLINE bool start_in_place(shunt_call *call, const void *request, bool is_plain,
                                         bool is_timed)
{
    struct client_conn *conn = direct_conn(call);
    uint64_t ticks = is_timed ? cpu_ticks() : 0;
    shunt_time now = is_timed ? scheduler_time_at(call->scheduler, ticks) : 0;

    if (unlikely(is_timed ? scheduler_stale_at(call->scheduler, ticks)
                          : scheduler_stale(call->scheduler)))
        return false;
    if (is_timed)
        set_deadline(call, now + SCHEDULER_LAG);
    if (unlikely(!conn || (is_timed && call->deadline <= now + SCHEDULER_LAG)))
        return false;

    struct outbox *outbox = &conn->base.outbox;
    struct envelope envelope = envelope_for(call, request, now, is_timed);
    if (!is_plain)
        envelope_add_headers(&envelope, &call->metadata);
    if (unlikely(!client_conn_address(conn, call->method, &envelope.header) ||
                 !(is_plain ? outbox_try_within(outbox, &envelope, OUTBOX_FIRST_TRY)
                            : outbox_try(outbox, &envelope))))
        return false;
    client_conn_take_slot(conn, call);
    if (unlikely(conn->link.next != &call->queue->ready)) {
        list_remove(&conn->link);
        list_append(&call->queue->ready, &conn->link);
    }
    mark_running(call);
    mark_launched(call, is_timed);
    return true;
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

static shunt_status start_packed(shunt_call *call, const void *request)
{
    set_deadline(call, shunt_now());

    struct envelope envelope = envelope_for(call, request, 0, call->deadline != SHUNT_FOREVER);
    envelope_add_headers(&envelope, &call->metadata);
    envelope.awaited = call->on_done ? NULL : call->scheduler;

    shunt_status status =
        envelope_pack(&envelope, call->queue->max_message, call->queue->inline_max, &call->request);
    if (status != SHUNT_OK)
        return status;
    call->tx = call->request->tx;
    status = copy_unless_borrowed(call);
    if (status != SHUNT_OK)
        return status;
    call->attempts = 0;
    drop_leftovers(call);
    mark_running(call);
    if (call_on_worker(call)) {
        launch(call);
    } else {
        call_set_state(call, CALL_POSTED);
        call->launch.run = run_launch;
        scheduler_post(call->scheduler, &call->launch);
    }
    return SHUNT_OK;
}

static shunt_status check_start(const shunt_call *call, const void *request)
{
    if (scheduler_inherited(call->scheduler))
        return error_inherited();
    if (call->queue->closed)
        return shunt_error(SHUNT_FAILED_PRECONDITION, "the call's channel has been closed");
    if (!request && !(call->method->flags & SHUNT_METHOD_CLIENT_STREAMS))
        return shunt_error(SHUNT_INVALID_ARGUMENT, "the request of %s is NULL", call->method->name);
    return SHUNT_OK;
}

static shunt_status prepare_and_send(shunt_call *call, const void *request, shunt_fn on_message)
{
    unsigned flags = call->method->flags;
    shunt_status status = check_start(call, request);

    if (status == SHUNT_OK)
        status = run_before(call);
    if (status != SHUNT_OK)
        return status;
    if ((flags & SHUNT_METHOD_STREAMS) && !call_make_stream(call, on_message))
        return error_no_memory();
    if ((flags & SHUNT_METHOD_IDEMPOTENT) || !call_on_worker(call) ||
        !start_in_place(call, request, false, has_deadline(call)))
        return start_packed(call, request);
    drop_leftovers(call);
    if (call->stream)
        stream_attach(call->stream, &call->slot->conn->base, &call->slot->sendq);
    return SHUNT_OK;
}

NOINLINE static shunt_status start_with_extras(shunt_call *call, const void *request,
                                               shunt_fn on_message)
{
    struct stream *previous = call->stream; /* the request may point into its last message */

    call->stream = NULL;
    call->has_extras = true;
    call->deadline = SHUNT_FOREVER; /* a start in place sets it only if there is one */
    call->wants_sizes = call->delivery == SHUNT_DELIVER_SIZES;
    call->is_choosy = call->wants_sizes || (call->method->flags & SHUNT_METHOD_STREAMS);
    if (call->on_done && !call->has_had_callback)
        call->has_had_callback = true;

    shunt_status status = prepare_and_send(call, request, on_message);
    stream_free(previous);
    if (status == SHUNT_OK)
        return SHUNT_OK;

    call_set_error(call, "%s", shunt_last_error());
    stream_free(call->stream);
    call->stream = NULL;
    call->on_done = NULL;
    drop_leftovers(call);
    call_end(call, status);
    return call_report(call, status);
}

COLD static shunt_status error_in_use(const shunt_call *call)
{
    if (call->is_being_freed)
        return shunt_error(SHUNT_FAILED_PRECONDITION, "this shunt_call is being freed");
    return shunt_error(SHUNT_FAILED_PRECONDITION,
                       "this shunt_call is still running %s; wait for it or use another",
                       call->method->name);
}

static inline bool prepare_plain(shunt_call *call, const shunt_method *method, const void *request,
                                 shunt_fn on_done, void *arg)
{
    if (unlikely(call_is_running(call) || call->is_being_freed || call->needs_care ||
                 (method->flags | call->metadata.size) || !request))
        return false;
    call->method = method;
    call->on_done = on_done;
    call->arg = arg;
    return true;
}

static ALWAYS_INLINE bool start_plain_in_place(shunt_call *call, const void *request)
{
    return has_deadline(call) ? start_in_place(call, request, true, true)
                              : start_in_place(call, request, true, false);
}

bool call_start_plain(shunt_call *call, const shunt_method *method, const void *request)
{
    return prepare_plain(call, method, request, NULL, NULL) && start_plain_in_place(call, request);
}

NOINLINE shunt_status call_start(shunt_call *call, const shunt_method *method, const void *request,
                                 shunt_fn on_message, shunt_fn on_done, void *arg)
{
    if (call_is_running(call) || call->is_being_freed)
        return error_in_use(call);
    call->method = method;
    call->on_done = on_done;
    call->arg = arg;
    return start_with_extras(call, request, on_message);
}

shunt_status shunt_stub_start(shunt_call *call, const shunt_method *method, const void *request,
                              shunt_fn on_message, shunt_fn on_done, void *arg)
{
    if (unlikely(!prepare_plain(call, method, request, on_done, arg)))
        return call_start(call, method, request, on_message, on_done, arg);
    if (likely(start_plain_in_place(call, request)))
        return SHUNT_OK;
    return start_with_extras(call, request, NULL);
}
