/* The client's stubs that wait. The thread that waits progresses the worker whenever it can. */
#include "base/error.h"
#include "client/call_start.h"
#include "grpc/grpc_lane.h"
#include "worker/wait.h"

static inline shunt_status result_of(shunt_call *call)
{
    atomic_store_explicit(&call->reported_ticket,
                          atomic_load_explicit(&call->ticket, memory_order_relaxed),
                          memory_order_relaxed);
    return likely(call->status == SHUNT_OK) ? SHUNT_OK : call_report(call, call->status);
}

/* ---- Unary calls ---- */

static bool is_idle(void *call)
{
    return !call_is_running(call);
}

/* For the owner, and a call with no callback, which could free it or start it again. */
static ALWAYS_INLINE void await_end(shunt_call *call, shunt_worker *worker)
{
    struct waiter waiter = {.is_done = is_idle, .arg = call, .is_notified = true};

    owner_begin_progress(&worker->scheduler);
    for (call->waiter = &waiter; call_is_running(call);)
        if (unlikely(!worker_step(worker, &waiter)))
            return;
    worker_leave(worker);
}

COLD static shunt_status refuse_to_block(shunt_call *call, shunt_status status)
{
    if (!call_is_running(call)) {
        call_set_error(call, "%s", shunt_last_error());
        call->status = status;
    }
    return status;
}

static bool needs_no_progress(void *queue)
{
    return ((const struct call_queue *)queue)->progress_until == 0;
}

static shunt_status acquire_by_deadline(const shunt_call *call)
{
    struct scheduler *scheduler = call->scheduler;

    if (scheduler->is_shared ? owner_acquire_until(scheduler, call->latest)
                             : owner_try_acquire(scheduler))
        return SHUNT_OK;
    if (call->queue->closed)
        return shunt_error(SHUNT_FAILED_PRECONDITION, "the call's channel has been closed");
    if (!scheduler->is_shared)
        return owner_refuse(scheduler);
    return shunt_error(SHUNT_DEADLINE_EXCEEDED,
                       "%s could not start by its deadline, because a callback of its channel kept "
                       "the worker busy",
                       call->method->name);
}

/*
 * Looks for news of the servers, which spares the call a wait in the queue. A handshake takes
 * several round trips, and would never end in time on the progress of calls that are seconds apart.
 */
static shunt_status catch_up(shunt_call *call, shunt_worker *worker)
{
    struct call_queue *queue = call->queue;

    if (worker->scheduler.background || !scheduler_stale(&worker->scheduler))
        return SHUNT_OK;
    owner_begin_progress(&worker->scheduler);
    worker_round(worker);
    if (worker->users > 0 && queue->progress_until <= shunt_now())
        return SHUNT_OK;
    worker_await_until(worker, needs_no_progress, queue,
                       time_min(queue->progress_until, call->latest));
    return acquire_by_deadline(call);
}

/*
 * Its timeout runs from now on, and `latest` carries that to the submit. It is the owner after OK.
 */
NOINLINE static shunt_status wait_and_submit(shunt_call *call, const void *request, bool is_owner)
{
    struct scheduler *scheduler = call->scheduler;

    if (call->timeout != SHUNT_FOREVER)
        call->latest = time_min(call->latest, time_add(shunt_now(), call->timeout));

    shunt_status status = is_owner ? SHUNT_OK : acquire_by_deadline(call);
    if (status != SHUNT_OK || (status = catch_up(call, worker_of(scheduler))) != SHUNT_OK) {
        call_fail_start(call, status, false);
    } else {
        uint64_t before_waiting = call->start_tick;

        scheduler->in_round = true;
        call->start_tick = cpu_ticks();
        status = call_submit(call, request);
        call->start_tick = before_waiting;
        if (status != SHUNT_OK)
            worker_leave(worker_of(scheduler));
    }
    call_set_deadlines(call, call->fixed_deadline, call->parent_deadline);
    return status;
}

shunt_status shunt_stub_call(shunt_call *call, const shunt_method *method, const void *request,
                             const void **reply)
{
    struct scheduler *scheduler = call->scheduler;
    shunt_worker *worker = worker_of(scheduler);

    *reply = NULL;
    if (unlikely(scheduler_runs_here(scheduler)))
        return refuse_to_block(call, worker_explain_no_entry(worker));
    if (unlikely(!call_begin(call, method, request, NULL, NULL)))
        return call_refuse_start(call, method);

    shunt_status status = call_prepare(call, NULL);
    if (unlikely(status != SHUNT_OK))
        return status;

    bool is_owner = owner_try_acquire(scheduler);
    call->start_tick = cpu_ticks();
    if (likely(is_owner && !scheduler_stale_at(scheduler, call->start_tick))) {
        scheduler->in_round = true;
        if (unlikely((status = call_submit(call, request)) != SHUNT_OK))
            worker_leave(worker);
    } else {
        status = wait_and_submit(call, request, is_owner);
    }
    if (likely(status == SHUNT_OK))
        await_end(call, worker);
    *reply = call->reply;
    return result_of(call);
}

/* ---- Calls that were started ---- */

/* Learns of the end of a call whose callback may then free it or start it again. */
struct end_watch {
    shunt_status status;
    bool has_ended;
    char error[ERROR_TEXT_MAX];
};

static bool has_ended(void *arg)
{
    return ((const struct end_watch *)arg)->has_ended;
}

static void note_end(shunt_call *call, void *arg)
{
    struct end_watch *watch = arg;

    watch->has_ended = true;
    watch->status = result_of(call);
    call->reported_ticket = (call->ticket | 1) + 1; /* as call_publish() is about to leave it */
    memcpy(watch->error, shunt_last_error(), strlen(shunt_last_error()) + 1);
}

shunt_status shunt_call_wait(shunt_call *call)
{
    shunt_worker *worker = worker_of(call->scheduler);
    struct end_watch watch;
    struct waiter waiter = {.is_done = has_ended, .arg = &watch, .is_notified = true};

    /* An end that is seen only after the wait for the callback may have one still running. */
    bool was_running = call_is_running(call);
    if (!was_running && !scheduler_inherited(call->scheduler))
        call_await_callback(call);
    if (!was_running && !call_is_running(call))
        return result_of(call);

    shunt_status status = worker_acquire(worker);
    if (!call_is_running(call)) {
        shunt_status result = result_of(call);

        if (status == SHUNT_OK)
            owner_release(&worker->scheduler);
        return result;
    }
    if (status != SHUNT_OK)
        return status;
    watch.has_ended = false;
    call->cleanup |= CLEANUP_WATCHER;
    call->watcher = note_end;
    call->watcher_arg = &watch;
    call->waiter = &waiter;
    worker_await(worker, &waiter);
    return watch.status == SHUNT_OK ? SHUNT_OK : shunt_error(watch.status, "%s", watch.error);
}

/* ---- Headers ---- */

static bool is_headers_wait_over(void *wait)
{
    return ((const struct headers_wait *)wait)->is_over;
}

/* For the owner, or for a call that has ended. WOULD_BLOCK while they may still come. */
static shunt_status headers_result(const shunt_call *call)
{
    shunt_status status;

    if (call->headers_ticket == call_latest_ticket(call))
        status = call->headers_status;
    else if (call_is_running(call))
        return SHUNT_WOULD_BLOCK;
    else
        status = call_headers_status_at_end(call, call->status);
    return status == SHUNT_OK ? SHUNT_OK : call_report(call, status);
}

shunt_status shunt_call_wait_for_headers(shunt_call *call)
{
    shunt_worker *worker = worker_of(call->scheduler);
    struct headers_wait wait = {{is_headers_wait_over, &wait, .is_notified = true}, .next = NULL};

    if (!call_is_running(call))
        return headers_result(call);
    if (call_knows_headers(call) && call->headers_status == SHUNT_OK)
        return SHUNT_OK;

    shunt_status status = worker_acquire(worker);
    if (status != SHUNT_OK)
        return call_is_running(call) ? status : headers_result(call);
    if ((status = headers_result(call)) != SHUNT_WOULD_BLOCK) {
        owner_release(&worker->scheduler);
        return status;
    }
    wait.next = call->headers_waits;
    call->headers_waits = &wait;
    call->cleanup |= CLEANUP_HEADERS;
    worker_await(worker, &wait.waiter);
    return wait.status == SHUNT_OK ? SHUNT_OK : shunt_error(wait.status, "%s", wait.error);
}

/* ---- Streams ---- */

static shunt_status check_waiting_on_stream(shunt_call *call, const shunt_method *method)
{
    shunt_status status = call_check_stream(call, method);

    if (status == SHUNT_OK && call->on_done && !call->scheduler->background)
        return shunt_error(SHUNT_FAILED_PRECONDITION,
                           "%s was started with callbacks, so it cannot be waited on; "
                           "use _open for the blocking form",
                           method->name);
    return status != SHUNT_OK ? status : worker_check_blocking(worker_of(call->scheduler));
}

struct stream_wait {
    struct stream *stream;
    bool (*holds)(struct stream *stream);
    struct waiter **place; /* where the stream finds the waiter */
};

static bool is_stream_wait_over(void *arg)
{
    const struct stream_wait *wait = arg;
    bool is_over = wait->holds(wait->stream);

    if (is_over)
        *wait->place = NULL;
    return is_over;
}

/* A worker that has gone has finished its streams, so nothing is left to wait for. */
static shunt_status await_stream(shunt_call *call, struct stream_wait wait)
{
    struct waiter waiter = {.is_done = is_stream_wait_over, .arg = &wait, .is_notified = true};

    if (wait.holds(wait.stream))
        return SHUNT_OK;

    shunt_status status = owner_acquire_or_refuse(call->scheduler);
    if (status != SHUNT_OK)
        return wait.holds(wait.stream) ? SHUNT_OK : status;
    *wait.place = &waiter;
    worker_await(worker_of(call->scheduler), &waiter);
    return SHUNT_OK;
}

/* Whether all that the call has sent is out of this worker's hands. */
static bool has_left(void *arg)
{
    const shunt_call *call = arg;
    shunt_lane *lane = call->slot ? call->slot->conn->base.outbox.lane : NULL;

    if (!lane)
        return !call_is_running(call);
    if (!stream_is_flushed(call->stream) || list_linked(&call->slot->sendq.link))
        return false;
    if (lane_is_grpc(lane))
        return !grpc_lane_holds_frames_of(lane, call->slot->sendq.slot);
    return !(lane->ops->holds_frames && lane->ops->holds_frames(lane));
}

/* Sends what a stream has made due, since the program may not come back for long. */
static void flush_worker(shunt_call *call)
{
    struct scheduler *scheduler = call->scheduler;

    if (scheduler->background || !call_is_running(call) || !owner_try_acquire(scheduler))
        return;
    if (!list_empty(&scheduler->tasks) || scheduler_has_posts(scheduler)) {
        owner_begin_progress(scheduler);
        worker_round(worker_of(scheduler));
    }
    worker_leave(worker_of(scheduler));
}

COLD static shunt_status name_peer_if_failed(const shunt_call *call, shunt_status status)
{
    bool is_failure = status != SHUNT_WOULD_BLOCK && status != SHUNT_END_OF_STREAM;

    return is_failure ? call_name_peer(call, status) : status;
}

/* For the result of one operation on a stream. */
static inline shunt_status with_peer(const shunt_call *call, shunt_status status)
{
    return likely(status == SHUNT_OK) ? SHUNT_OK : name_peer_if_failed(call, status);
}

/* A background thread sends the rest by itself, so only borrowed memory is waited for. */
NOINLINE static shunt_status send_and_wait(shunt_call *call, const shunt_method *method,
                                           const void *request)
{
    struct stream *stream = call->stream;
    shunt_status status = check_waiting_on_stream(call, method);

    if (status == SHUNT_OK)
        status = await_stream(
            call, (struct stream_wait){stream, stream_can_send, &stream->sender_waiter});
    if (status == SHUNT_OK)
        status = call_send(call, method, request, true);
    if (status != SHUNT_OK)
        return status;
    if (call->scheduler->background)
        return await_stream(
            call, (struct stream_wait){stream, stream_bulk_is_released, &stream->sender_waiter});
    flush_worker(call);
    worker_run_until(worker_of(call->scheduler), has_left, call);
    return SHUNT_OK;
}

shunt_status shunt_stub_send(shunt_call *call, const shunt_method *method, const void *request,
                             bool wait)
{
    return with_peer(call, wait ? send_and_wait(call, method, request)
                                : call_send(call, method, request, false));
}

shunt_status shunt_stub_recv(shunt_call *call, const shunt_method *method, const void **reply)
{
    struct stream *stream = call->stream;
    shunt_status status = check_waiting_on_stream(call, method);

    *reply = NULL;
    if (status != SHUNT_OK)
        return status;
    if (call->on_message)
        return shunt_error(SHUNT_FAILED_PRECONDITION, "the stream's messages go to its callback");
    stream_let_go(stream);
    status =
        await_stream(call, (struct stream_wait){stream, stream_can_take, &stream->reader_waiter});
    if (status == SHUNT_OK)
        status = call_take(call, reply);
    if (status == SHUNT_OK)
        flush_worker(call);
    return with_peer(call, status);
}

static bool can_take(void *stream)
{
    return stream_can_take(stream);
}

static bool can_send(void *stream)
{
    return stream_can_send(stream);
}

static shunt_status await_stream_for(shunt_call *call, bool (*holds)(void *stream),
                                     shunt_time timeout)
{
    shunt_worker *worker = worker_of(call->scheduler);
    shunt_status status = holds(call->stream) ? SHUNT_END_OF_STREAM : worker_acquire(worker);

    if (status == SHUNT_OK)
        worker_await_until(worker, holds, call->stream, time_add(shunt_now(), timeout));
    if (holds(call->stream))
        return SHUNT_OK;
    return status != SHUNT_OK ? status : shunt_error(SHUNT_WOULD_BLOCK, "the wait timed out");
}

static shunt_status check_timed_wait(shunt_call *call, unsigned flag)
{
    if (!call->stream || !(call->method->flags & flag))
        return shunt_error(SHUNT_FAILED_PRECONDITION, "this shunt_call has no such stream");
    return check_waiting_on_stream(call, call->method);
}

shunt_status shunt_call_wait_readable(shunt_call *call, shunt_time timeout)
{
    shunt_status status = check_timed_wait(call, SHUNT_METHOD_SERVER_STREAMS);

    if (status != SHUNT_OK)
        return status;
    if (call->on_message)
        return shunt_error(SHUNT_FAILED_PRECONDITION, "the stream's messages go to its callback");
    stream_let_go(call->stream);
    return await_stream_for(call, can_take, timeout);
}

shunt_status shunt_call_wait_writable(shunt_call *call, shunt_time timeout)
{
    shunt_status status = check_timed_wait(call, SHUNT_METHOD_CLIENT_STREAMS);

    return status == SHUNT_OK ? await_stream_for(call, can_send, timeout) : status;
}

/* A callback could free the call, and its reply with it. */
static shunt_status check_waiting_on_unary(const shunt_call *call, const shunt_method *method)
{
    if (call->method != method)
        return shunt_error(SHUNT_FAILED_PRECONDITION, "this shunt_call has not started %s",
                           method->name);
    if (call->on_done)
        return shunt_error(SHUNT_FAILED_PRECONDITION,
                           "%s was started with a callback, which gets the reply", method->name);
    return SHUNT_OK;
}

shunt_status shunt_stub_finish(shunt_call *call, const shunt_method *method, const void **reply)
{
    bool is_stream = method->flags & SHUNT_METHOD_STREAMS;
    shunt_status status =
        is_stream ? check_waiting_on_stream(call, method) : check_waiting_on_unary(call, method);

    *reply = NULL;
    if (status != SHUNT_OK)
        return status;
    if (is_stream)
        shunt_call_close_send(call);
    status = shunt_call_wait(call);
    if (status == SHUNT_OK)
        *reply = call->reply;
    return status;
}
