/* The client's stubs that wait: by progressing the worker, or, on a background one, by sleeping. */
#include "base/error.h"
#include "client/client_conn.h"
#include "process/thread.h"
#include "worker/round.h"

enum {
    BACKGROUND_SPIN_US = 20
};

static void sleep_until_ended(shunt_call *call, const shunt_worker *worker)
{
    uint64_t spin_until = cpu_ticks() + BACKGROUND_SPIN_US * cpu_ticks_per_us();
    uint32_t running = PHASE_RUNNING;

    while (worker->wait != SHUNT_WAIT_SLEEP && call_is_running(call) && cpu_ticks() < spin_until)
        cpu_relax();
    atomic_compare_exchange_strong(&call->phase, &running, PHASE_AWAITED);
    while (call->phase == PHASE_AWAITED)
        futex_wait(&call->phase, PHASE_AWAITED);
}

static inline shunt_status result_of(const shunt_call *call)
{
    return likely(call->status == SHUNT_OK) ? SHUNT_OK : call_report(call, call->status);
}

/* For a call with no callback, which could free it or start it again. */
static inline shunt_status await_end(shunt_call *call, shunt_worker *worker)
{
    if (unlikely(call->background)) {
        sleep_until_ended(call, worker);
    } else if (likely(call_is_running(call))) {
        worker_enter(worker);
        do
            worker_wait_for_work(worker);
        while (call_is_running(call));
        worker_leave(worker);
    }
    return result_of(call);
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

/*
 * Looks for news of the servers, which spares the call a frame_buf. A handshake takes several round
 * trips, and would never end in time on the progress of calls that are seconds apart.
 */
static void catch_up(shunt_worker *worker, struct call_queue *queue)
{
    worker_progress(worker);
    if (worker->users > 0 && queue->progress_until > shunt_now())
        worker_run_until(worker, needs_no_progress, queue, queue->progress_until);
}

NOINLINE static shunt_status start_blocking(shunt_call *call, const shunt_method *method,
                                            const void *request, shunt_worker *worker)
{
    if (!call->background && worker->users > 0 && scheduler_stale(&worker->scheduler))
        catch_up(worker, call->queue);
    if (call->background || worker->users == 0)
        return call_start(call, method, request, NULL, NULL, NULL);
    worker_enter(worker);

    shunt_status status = call_start(call, method, request, NULL, NULL, NULL);
    worker_leave(worker);
    return status;
}

shunt_status shunt_stub_call(shunt_call *call, const shunt_method *method, const void *request,
                             const void **reply)
{
    shunt_worker *worker = worker_of(call->scheduler);
    shunt_status status = worker_check_blocking(worker);

    *reply = NULL;
    if (unlikely(status != SHUNT_OK))
        return refuse_to_block(call, status);
    if (unlikely(!call_start_plain(call, method, request)))
        status = start_blocking(call, method, request, worker);
    if (likely(status == SHUNT_OK))
        status = await_end(call, worker);
    if (likely(status == SHUNT_OK))
        *reply = call->reply;
    return status;
}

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
    memcpy(watch->error, shunt_last_error(), strlen(shunt_last_error()) + 1);
}

shunt_status shunt_call_wait(shunt_call *call)
{
    shunt_worker *worker = worker_of(call->scheduler);
    struct end_watch watch = {.has_ended = false};

    if (!call_is_running(call)) {
        call_await_callback(call);
        return result_of(call);
    }

    shunt_status status = worker_check_blocking(worker);
    if (status != SHUNT_OK)
        return status;
    if (call->background) {
        sleep_until_ended(call, worker);
        call_await_callback(call);
        return result_of(call);
    }
    call->has_extras = true;
    call->watcher = note_end;
    call->watcher_arg = &watch;
    worker_run_until(worker, has_ended, &watch, SHUNT_FOREVER);
    return watch.status == SHUNT_OK ? SHUNT_OK : shunt_error(watch.status, "%s", watch.error);
}

static shunt_status check_waiting_on_stream(shunt_call *call, const shunt_method *method)
{
    shunt_status status = call_check_stream(call, method);

    if (status == SHUNT_OK && call->on_done && !call->background)
        return shunt_error(SHUNT_FAILED_PRECONDITION,
                           "%s was started with callbacks, so it cannot be waited on; "
                           "use _open for the blocking form",
                           method->name);
    return status != SHUNT_OK ? status : worker_check_blocking(worker_of(call->scheduler));
}

static bool can_send(void *stream)
{
    return stream_can_send(stream);
}

static bool can_take(void *stream)
{
    return stream_can_take(stream);
}

/* Whether all that the call has sent is out of this worker's hands. */
static bool has_left(void *arg)
{
    const shunt_call *call = arg;
    shunt_lane *lane = call->slot ? call->slot->conn->base.outbox.lane : NULL;

    if (!lane)
        return !call_is_running(call);
    return stream_bulk_is_released(call->stream) && !list_linked(&call->slot->sendq.link) &&
           !(lane->ops->holds_frames && lane->ops->holds_frames(lane));
}

/* Sends what a stream has made due, since the program may not come back for long. */
static void flush_worker(shunt_call *call)
{
    struct scheduler *scheduler = call->scheduler;

    if (!call->background && call_is_running(call) &&
        (!list_empty(&scheduler->tasks) || scheduler->has_posts))
        worker_progress(worker_of(scheduler));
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

shunt_status shunt_stub_send(shunt_call *call, const shunt_method *method, const void *request,
                             bool wait)
{
    if (!wait)
        return with_peer(call, call_send(call, method, request, false));

    shunt_status status = check_waiting_on_stream(call, method);
    if (status != SHUNT_OK)
        return status;
    if (call->background)
        stream_await_send(call->stream);
    else if (!stream_can_send(call->stream))
        worker_run_until(worker_of(call->scheduler), can_send, call->stream, SHUNT_FOREVER);
    status = call_send(call, method, request, true);
    if (status == SHUNT_OK && !call->background) {
        flush_worker(call);
        worker_run_until(worker_of(call->scheduler), has_left, call, SHUNT_FOREVER);
    } else if (status == SHUNT_OK) {
        stream_await_returns(call->stream);
    }
    return with_peer(call, status);
}

shunt_status shunt_stub_recv(shunt_call *call, const shunt_method *method, const void **reply)
{
    shunt_status status = check_waiting_on_stream(call, method);

    *reply = NULL;
    if (status != SHUNT_OK)
        return status;
    if (call->on_message)
        return shunt_error(SHUNT_FAILED_PRECONDITION, "the stream's messages go to its callback");
    stream_let_go(call->stream);
    if (call->background)
        stream_await_take(call->stream);
    else if (!stream_can_take(call->stream))
        worker_run_until(worker_of(call->scheduler), can_take, call->stream, SHUNT_FOREVER);
    status = call_take(call, reply);
    if (status == SHUNT_OK)
        flush_worker(call);
    return with_peer(call, status);
}

shunt_status shunt_stub_finish(shunt_call *call, const shunt_method *method, const void **reply)
{
    shunt_status status = check_waiting_on_stream(call, method);

    *reply = NULL;
    if (status != SHUNT_OK)
        return status;
    shunt_call_close_send(call);
    status = await_end(call, worker_of(call->scheduler));
    if (status == SHUNT_OK)
        *reply = call->reply;
    return status;
}
