/* A client's side of a stream. */
#include "base/error.h"
#include "client/call_queue.h"

static void on_message(struct stream *stream, const void *message)
{
    shunt_call *call = stream->owner;

    call->method->run_reply_message(call->on_message, call, message, call->arg);
}

static void on_input_ended(struct stream *stream)
{
    shunt_call *call = stream->owner;

    list_remove(&call->link);
    call_end(call, call->status);
}

/*
 * A server takes its bulk back at the deadline, and the client may hear of that before its timer.
 */
static shunt_status describe_undecodable(const shunt_call *call, shunt_status status)
{
    if (status == SHUNT_ABORTED && call->deadline <= shunt_now() + SCHEDULER_LAG)
        return shunt_error(SHUNT_DEADLINE_EXCEEDED, "%s did not end by its deadline",
                           call->method->name);
    return shunt_error(status == SHUNT_INVALID_ARGUMENT ? SHUNT_INTERNAL : status,
                       "a reply of %s cannot be used: %s", call->method->name, shunt_last_error());
}

static void on_undecodable(struct stream *stream, shunt_status status)
{
    shunt_call *call = stream->owner;

    status = describe_undecodable(call, status);
    call_set_error(call, "%s", shunt_last_error());
    call_abort(call, status);
}

static void on_send_failed(struct stream *stream, shunt_status status)
{
    shunt_call *call = stream->owner;

    call_set_error(call, "%s", shunt_last_error());
    call_abort(call, status);
}

static void on_writable(struct stream *stream)
{
    shunt_call *call = stream->owner;

    if (call->on_writable)
        call->on_writable(call, call->on_writable_arg);
}

static void on_released(struct stream *stream, uint64_t count)
{
    shunt_call *call = stream->owner;

    if (call->on_released)
        call->on_released(call, count, call->on_released_arg);
}

bool call_make_stream(shunt_call *call, shunt_fn message_fn)
{
    static const struct stream_events events = {
        on_message, on_input_ended, on_undecodable, on_send_failed, on_writable, on_released, NULL};

    call->stream =
        stream_new(call->scheduler, &events, call, call->method->reply, call->queue->max_message);
    if (!call->stream)
        return false;
    call->stream->stats = &call->stats->calls;
    call->stream->pushes = message_fn != NULL;
    call->stream->inline_max = call->queue->inline_max;
    call->stream->copy_limits = call_queue_copy_limits(call->queue);
    call->stream->delivery = call->delivery;
    call->stream->allocator = &call->allocator;
    call->stream->is_thread_bound = !call->scheduler->background;
    call->stream->tells_released = call->on_released != NULL;
    if (call->method->request->flags & SHUNT_TYPE_HAS_BULK)
        stream_allow_run_ahead(call->stream, NULL);
    call->on_message = message_fn;
    call->has_message = false;
    return true;
}

shunt_status call_check_stream(const shunt_call *call, const shunt_method *method)
{
    if (scheduler_inherited(call->scheduler))
        return error_inherited();
    if (!call->stream || call->method != method)
        return shunt_error(SHUNT_FAILED_PRECONDITION, "this shunt_call has not started %s",
                           method->name);
    return SHUNT_OK;
}

/* Gives a status of the stream its text. */
static shunt_status report(const shunt_call *call, shunt_status status)
{
    if (status == SHUNT_OK)
        return SHUNT_OK;
    if (status == SHUNT_WOULD_BLOCK)
        return shunt_error(status, "the server has not read the stream's earlier messages yet");
    if (status == SHUNT_END_OF_STREAM)
        return shunt_error(status, "the server has ended the stream");
    if (call_is_running(call) && !scheduler_runs_here(call->scheduler)) /* its text may change */
        return shunt_error(status, "the stream has ended with %s", shunt_status_name(status));
    return call_report(call, status);
}

static ALWAYS_INLINE struct envelope envelope_for(const shunt_method *method, const void *request)
{
    return (struct envelope){
        .header.type = FRAME_MESSAGE, .type = method->request, .message = request};
}

NOINLINE static shunt_status queue_message(shunt_call *call, const void *request, bool will_wait)
{
    struct envelope envelope = envelope_for(call->method, request);
    unsigned flags = (scheduler_runs_here(call->scheduler) ? SEND_ON_WORKER : 0) |
                     (will_wait || call->stream->tells_released ? SEND_BORROWS : 0);
    shunt_status refusal = SHUNT_OK;

    envelope.awaited = will_wait ? call->scheduler : NULL;

    shunt_status status = stream_send(call->stream, &envelope, flags, &refusal);
    return status != SHUNT_OK ? status : report(call, refusal);
}

/* Like a start, it never waits for another thread. */
NOINLINE static shunt_status send_from_outside(shunt_call *call, const void *request,
                                               bool will_wait)
{
    struct scheduler *scheduler = call->scheduler;

    if (owner_try_acquire(scheduler)) {
        shunt_status status = call_send(call, call->method, request, will_wait);

        if (status == SHUNT_OK && !will_wait)
            stream_add_to_burst(call->stream);
        owner_release(scheduler);
        return status;
    }
    if (!scheduler->is_shared && call_is_running(call))
        return owner_refuse(scheduler);
    return queue_message(call, request, will_wait);
}

shunt_status call_send(shunt_call *call, const shunt_method *method, const void *request,
                       bool will_wait)
{
    shunt_status status = call_check_stream(call, method);

    if (unlikely(status != SHUNT_OK))
        return status;
    if (unlikely(!request))
        return shunt_error(SHUNT_INVALID_ARGUMENT, "a message of %s is NULL", method->name);
    if (!scheduler_runs_here(call->scheduler))
        return send_from_outside(call, request, will_wait);
    if (likely(stream_send_in_place(call->stream, envelope_for(method, request), OUTBOX_FIRST_TRY)))
        return SHUNT_OK;
    return queue_message(call, request, will_wait);
}

shunt_status call_take(shunt_call *call, const void **reply)
{
    bool undecodable;
    shunt_status status = stream_take(call->stream, reply, &undecodable);
    char why[ERROR_TEXT_MAX];

    if (status == SHUNT_WOULD_BLOCK)
        return status;
    if (!undecodable)
        return report(call, status);
    status = describe_undecodable(call, status);
    memcpy(why, shunt_last_error(), strlen(shunt_last_error()) + 1);
    call_abort_and_wait(call, status, why);
    if (!call_is_running(call) &&
        call->status == SHUNT_OK) { /* the server had ended it well, but a message is missing */
        call->status = call_name_peer(call, shunt_error(status, "%s", why));
        call_set_error(call, "%s", shunt_last_error());
        stream_discard_input(call->stream, status);
    }
    return shunt_error(status, "%s", why);
}

void shunt_call_close_send(shunt_call *call)
{
    if (call->stream && (call->method->flags & SHUNT_METHOD_CLIENT_STREAMS) &&
        stream_check_end(call->stream, call->on_writable != NULL) == SHUNT_OK)
        stream_close_output(call->stream);
}

void shunt_call_on_writable(shunt_call *call, void (*fn)(shunt_call *call, void *arg), void *arg)
{
    call->on_writable = fn;
    call->on_writable_arg = arg;
}

void shunt_call_on_released(shunt_call *call,
                            void (*fn)(shunt_call *call, uint64_t count, void *arg), void *arg)
{
    call->on_released = fn;
    call->on_released_arg = arg;
}

void shunt_call_pause(shunt_call *call)
{
    if (call->stream)
        stream_set_paused(call->stream, true);
}

void shunt_call_resume(shunt_call *call)
{
    if (call->stream)
        stream_set_paused(call->stream, false);
}
