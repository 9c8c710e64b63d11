/* A server's side of a stream. */
#include "server/server_conn.h"

static inline void tell_message(shunt_request *rq, const void *message)
{
    if (!request_is_open(rq))
        return;
    request_hold(rq);
    rq->entry->method->run_request_message(rq->on_message, rq, message, rq->on_message_arg);
    if (unlikely(rq->stream->is_heavy))
        stream_after_message(rq->stream);
    request_unhold(rq);
}

static void on_message(struct stream *stream, const void *message)
{
    tell_message(stream->owner, message);
}

static void on_input_ended(struct stream *stream)
{
    tell_message(stream->owner, NULL);
}

static void on_failed(struct stream *stream, shunt_status status)
{
    request_cancel(stream->owner, status, shunt_last_error());
}

static void on_undecodable(struct stream *stream, shunt_status status)
{
    const shunt_request *rq = stream->owner;

    on_failed(stream, server_conn_decode_status(rq->conn, status));
}

static void on_writable(struct stream *stream)
{
    shunt_request *rq = stream->owner;

    if (!rq->on_writable.fn || !request_is_open(rq))
        return;
    request_hold(rq);
    rq->on_writable.fn(rq, rq->on_writable.arg);
    request_unhold(rq);
}

static void on_released(struct stream *stream, uint64_t count)
{
    shunt_request *rq = stream->owner;

    if (!rq->on_released || !request_is_open(rq))
        return;
    request_hold(rq);
    rq->on_released(rq, count, rq->on_released_arg);
    request_unhold(rq);
}

static void on_all_returned(struct stream *stream)
{
    request_send_answer(stream->owner);
}

bool request_make_stream(shunt_request *rq)
{
    static const struct stream_events events = {on_message,     on_input_ended, on_undecodable,
                                                on_failed,      on_writable,    on_released,
                                                on_all_returned};
    struct connection *connection = &rq->conn->base;

    request_add_cleanup(rq, CLEANUP_QUEUED_ANSWER);
    rq->sendq.is_stream = true;
    rq->stream = stream_new(rq->scheduler, &events, rq, rq->entry->method->request,
                            connection->params.max_message);
    if (!rq->stream)
        return false;
    rq->stream->stats = &server_conn_set_stats_of(rq->conn->conns, rq->entry)->served;
    rq->stream->copy_limits = server_conn_copy_limits(rq->conn);
    rq->stream->decoded_budget = &rq->conn->decoded;
    rq->stream->delivery = rq->entry->delivery;
    rq->stream->allocator = &rq->entry->allocator;
    if (rq->entry->method->reply->flags & SHUNT_TYPE_HAS_BULK)
        stream_allow_run_ahead(rq->stream, &rq->conn->outgoing);
    if (long_waits_concern_stream(rq->entry->method))
        long_waits_watch(rq->conn->conns);
    stream_attach(rq->stream, connection, &rq->sendq);
    if (unlikely(rq->conn->conns->is_draining))
        stream_interrupt_take(rq->stream);
    return true;
}

void request_tell_stream_callbacks(shunt_request *rq)
{
    struct stream *stream = rq->stream;

    if (stream_was_wanting_room(stream))
        on_writable(stream);
    if (stream->pushes && !stream->told_of_end) {
        stream->told_of_end = true;
        tell_message(rq, NULL);
    }
}

static inline shunt_status check_stream(const shunt_request *rq, const shunt_method *method,
                                        bool waits)
{
    if (scheduler_inherited(rq->scheduler))
        return error_inherited();
    if (rq->entry->method != method)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "the request is one of %s, not of %s",
                           rq->entry->method->name, method->name);
    if (waits && scheduler_runs_here(rq->scheduler))
        return shunt_error(SHUNT_FAILED_PRECONDITION,
                           "waiting on a stream would block its own worker; "
                           "use the callback form, or hand the request to another thread");
    return SHUNT_OK;
}

static shunt_status report(shunt_status status)
{
    if (status == SHUNT_OK)
        return SHUNT_OK;
    if (status == SHUNT_WOULD_BLOCK)
        return shunt_error(status, "the client has not read the stream's earlier messages yet");
    if (status == SHUNT_END_OF_STREAM)
        return shunt_error(status, "the client has ended its stream");
    return shunt_error(status, "the request was cancelled (%s)", shunt_status_name(status));
}

static ALWAYS_INLINE struct envelope envelope_for(const shunt_request *rq, const void *reply)
{
    struct envelope envelope = {
        .header.type = FRAME_MESSAGE, .type = rq->entry->method->reply, .message = reply};

    if (unlikely(!rq->headers_sent))
        envelope_add_headers(&envelope, request_final_headers(rq));
    return envelope;
}

NOINLINE static shunt_status queue_message(shunt_request *rq, const void *reply, bool wait)
{
    struct envelope envelope = envelope_for(rq, reply);
    unsigned flags = (scheduler_runs_here(rq->scheduler) ? SEND_ON_WORKER : 0) |
                     (wait || rq->on_released || rq->handler_set_on_done ? SEND_BORROWS : 0);
    shunt_status refusal = SHUNT_OK;

    if (wait) {
        envelope.awaited = rq->scheduler;
        stream_await_send(rq->stream);
    }

    shunt_status status = stream_send(rq->stream, &envelope, flags, &refusal);
    if (status != SHUNT_OK)
        return status;
    if (refusal == SHUNT_OK)
        rq->headers_sent = true;
    if (wait)
        stream_await_returns(rq->stream);
    return report(refusal);
}

static ALWAYS_INLINE shunt_status write_on_worker(shunt_request *rq, const void *reply)
{
    if (unlikely(!stream_send_in_place(rq->stream, envelope_for(rq, reply), OUTBOX_FIRST_TRY)))
        return queue_message(rq, reply, false);
    rq->headers_sent = true;
    return SHUNT_OK;
}

/* The thread that progresses the worker may not do so again for long. */
NOINLINE static shunt_status write_from_outside(shunt_request *rq, const void *reply, bool wait)
{
    struct scheduler *scheduler = rq->scheduler;

    if (wait || !owner_try_visit(scheduler))
        return queue_message(rq, reply, wait);

    shunt_status status = write_on_worker(rq, reply);
    if (status == SHUNT_OK)
        stream_add_to_burst(rq->stream);
    owner_release(scheduler);
    return status;
}

shunt_status shunt_stub_write(shunt_request *rq, const shunt_method *method, const void *reply,
                              bool wait)
{
    shunt_status status = check_stream(rq, method, wait);

    if (unlikely(status != SHUNT_OK))
        return status;
    if (unlikely(!reply))
        return shunt_error(SHUNT_INVALID_ARGUMENT, "a message of %s is NULL", method->name);
    return likely(scheduler_runs_here(rq->scheduler)) ? write_on_worker(rq, reply)
                                                      : write_from_outside(rq, reply, wait);
}

/* Ends the life of the last message. */
static shunt_status prepare_to_read(shunt_request *rq, const shunt_method *method)
{
    shunt_status status = check_stream(rq, method, true);

    if (status != SHUNT_OK)
        return status;
    if (rq->on_message)
        return shunt_error(SHUNT_FAILED_PRECONDITION, "the stream's messages go to its callback");
    stream_let_go(rq->stream);
    return SHUNT_OK;
}

shunt_status shunt_request_wait_readable(shunt_request *rq, shunt_time timeout)
{
    const shunt_method *method = rq->entry->method;

    if (!(method->flags & SHUNT_METHOD_CLIENT_STREAMS))
        return shunt_error(SHUNT_INVALID_ARGUMENT, "%s has no stream of requests", method->name);

    shunt_status status = prepare_to_read(rq, method);
    if (status != SHUNT_OK || stream_await_take_until(rq->stream, time_add(shunt_now(), timeout)))
        return status;
    return shunt_error(SHUNT_WOULD_BLOCK, "the client has not sent the next message yet");
}

shunt_status shunt_stub_read(shunt_request *rq, const shunt_method *method, const void **request)
{
    shunt_status status = prepare_to_read(rq, method);
    bool undecodable;

    *request = NULL;
    if (status != SHUNT_OK)
        return status;
    stream_await_take(rq->stream);
    status = stream_take(rq->stream, request, &undecodable);
    return undecodable ? server_conn_decode_status(rq->conn, status) : report(status);
}

void shunt_request_pause(shunt_request *rq)
{
    if (rq->stream)
        stream_set_paused(rq->stream, true);
}

void shunt_request_resume(shunt_request *rq)
{
    if (rq->stream)
        stream_set_paused(rq->stream, false);
}
