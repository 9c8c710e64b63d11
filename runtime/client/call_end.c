#include "client/call_end.h"

#include <shunt/channel.h>

#include "base/error.h"
#include "bulk/bulk_rx.h"
#include "bulk/bulk_tx.h"
#include "client/client_conn.h"

static void run_after(shunt_call *call)
{
    while (call->intercepted > 0) {
        const struct interceptor *last = &call->queue->interceptors.of[--call->intercepted];

        if (last->after)
            ((shunt_call_after_fn)last->after)(call, call->status,
                                               call->contexts[call->intercepted], last->arg);
        exception_barrier();
    }
}

static void publish(void *call)
{
    call_publish(call);
}

static void drop_rx(shunt_call *call)
{
    bulk_rx_close(call->rx);
    call->rx = NULL;
}

void call_drop_reply(shunt_call *call)
{
    if (call->retained) {
        retained_hand_over(call->retained, call_reply_memory(call));
        arena_init_on_heap(&call->arena);
    } else {
        bulk_rx_close(call->rx);
        frame_buf_free(call->large_reply);
    }
    call->retained = NULL;
    call->rx = NULL;
    call->large_reply = NULL;
    call->headers.size = call->trailers.size = 0;
}

bool call_prepare_retry(shunt_call *call)
{
    const struct request_copy *copy = &call->copy;

    if (call->attempts >= CALL_ATTEMPTS_MAX || call_knows_headers(call))
        return false;
    if (!call->request && call_is_idempotent(call) && (call->request = frame_buf_new(copy->size))) {
        memcpy(call->request->bytes, copy->bytes, copy->size);
        call->request->message_at = envelope_message_offset(call->request);
        call->cleanup |= CLEANUP_REQUEST;
    }
    return call->request != NULL;
}

void call_clean_up_and_publish(shunt_call *call, bool discard)
{
    unsigned cleanup = call->cleanup;

    call_set_state(call, CALL_ENDING);
    call->cleanup = cleanup & (CLEANUP_REPLY | CLEANUP_STREAM) ? CLEANUP_REPLY : 0;
    if (unlikely(cleanup & CLEANUP_HEADERS) && call->on_headers)
        call->cleanup |= CLEANUP_HEADERS;
    if (cleanup & CLEANUP_REQUEST) {
        frame_buf_free(call->request);
        call->request = NULL;
        bulk_tx_free(call->tx);
        call->tx = NULL;
    }
    if ((cleanup & CLEANUP_FETCH) && call->status != SHUNT_OK)
        drop_rx(call);
    if (cleanup & CLEANUP_SCOPE) {
        cancel_scope_leave(&call->member);
        call_set_deadlines(call, call->fixed_deadline, SHUNT_FOREVER);
    }
    if (cleanup & CLEANUP_CALLBACK_COUNT)
        call->scheduler->callback_count--;
    if (cleanup & CLEANUP_AFTER)
        run_after(call);
    if (cleanup & CLEANUP_WATCHER)
        call->watcher(call, call->watcher_arg);
    if (call->stream)
        stream_finish(call->stream, call->status, discard, publish);
    else
        publish(call);
}

NOINLINE void call_count_ticks(const shunt_call *call, uint64_t ticks)
{
    channel_stats_add_ticks(&call->queue->stats, call->stats, ticks);
}

void call_end(shunt_call *call, shunt_status status)
{
    call_finish(call, status, false);
}

void call_conclude(shunt_call *call, shunt_status status)
{
    if (!call->stream || !call->stream->pushes) {
        call_end(call, status);
        return;
    }
    if (!call_tell_headers_at_end(call, status)) /* a pause can put the end off for long */
        return;
    call->status = status;
    call_set_state(call, CALL_DELIVERING);
    list_append(&call->queue->lingering, &call->link);
    stream_detach(call->stream);
    stream_end_output(call->stream, status);
    stream_end_input(call->stream, SHUNT_END_OF_STREAM);
}

static void note_if_never_progressed(const shunt_call *call)
{
    const struct scheduler *scheduler = call->scheduler;
    struct call_queue *queue = call->queue;

    if (call->launched_in_round != scheduler->rounds || scheduler->in_round ||
        scheduler->background)
        return;
    if (queue->never_progressed_in != scheduler->rounds)
        queue->never_progressed = 0;
    queue->never_progressed_in = scheduler->rounds;
    queue->never_progressed++;
}

void call_abort(shunt_call *call, shunt_status status)
{
    if (call_state(call) == CALL_POSTED) {
        call->queue->posted_count--;
        counter_add(&call->stats->calls.begun, 1);
    } else {
        note_if_never_progressed(call);
    }
    if (call->slot)
        client_conn_cancel(call, status);
    list_remove(&call->link);
    call_finish(call, status, true);
}

struct abort_args {
    shunt_call *call;
    shunt_status status;
    const char *why;
};

static void abort_if_running(void *arg)
{
    const struct abort_args *args = arg;
    shunt_call *call = args->call;

    if (!call_is_running(call))
        return;
    scheduler_unpost(call->scheduler, &call->launch);
    call_set_error(call, "%s", args->why);
    call_abort(call, args->status);
}

bool call_abort_and_wait(shunt_call *call, shunt_status status, const char *why)
{
    return !call_is_running(call) ||
           owner_run(call->scheduler, abort_if_running, &(struct abort_args){call, status, why});
}

/* ---- Replies ---- */

COLD static shunt_status take_failure(shunt_call *call, const struct connection *connection,
                                      struct frame_header header,
                                      const struct opened_envelope *opened)
{
    shunt_status status = header.code <= SHUNT_UNAUTHENTICATED ? header.code : SHUNT_UNKNOWN;

    call_note_peer(call, connection);
    if (header.arg != REFUSAL_NONE)
        call_set_error(call, "the server refused %s: %s", call->method->name,
                       refusal_text(header.arg));
    else if (opened->message_size == 0)
        call_set_error(call, "the server ended %s with %s", call->method->name,
                       shunt_status_name(status));
    else
        call_set_handlers_error(call, opened->message, opened->message_size);
    return status;
}

COLD static shunt_status reject_reply(shunt_call *call, shunt_status status, const char *why)
{
    call_set_error(call, "the reply to %s cannot be used: %s", call->method->name, why);
    return status == SHUNT_INVALID_ARGUMENT ? SHUNT_INTERNAL : status;
}

COLD shunt_status call_reject_reply(shunt_call *call, const struct connection *from,
                                    shunt_status status, const char *why)
{
    call_note_peer(call, from);
    return reject_reply(call, status, why);
}

static bool take_metadata(shunt_call *call, unsigned flags, const struct opened_envelope *opened)
{
    bool has_headers = (flags & FRAME_HAS_HEADERS) && !call_knows_headers(call);

    return (!has_headers || metadata_assign(&call->headers, &opened->headers)) &&
           (!(flags & FRAME_HAS_TRAILERS) || metadata_assign(&call->trailers, &opened->trailers));
}

static shunt_status decode_with_bulk(shunt_call *call)
{
    struct bulk_rx *rx = call->rx;
    shunt_status status =
        bulk_rx_decode(rx, call->method->reply,
                       envelope_decode_budget(rx->state.message_size, call->queue->max_message),
                       &call->arena, &call->reply);

    rx->read_timeout = call->timeout;
    rx->read_deadline = call->latest;
    return status == SHUNT_OK ? SHUNT_OK : reject_reply(call, status, shunt_last_error());
}

static void on_revoked(struct bulk_tx *tx)
{
    shunt_call *call = tx->owner;

    list_remove(&call->link);
    call_end(call, call->status);
}

/* The program gets its memory back with the call's end, so no key to it may outlast that. */
static void conclude_answered(shunt_call *call, shunt_status status)
{
    if (!call->tx || call->stream || !bulk_tx_finish(call->tx, on_revoked, call)) {
        call_conclude(call, status);
        return;
    }
    call->status = status;
    call_set_state(call, CALL_REVOKING);
    list_append(&call->queue->lingering, &call->link);
}

static void on_prefetched(struct bulk_rx *rx)
{
    shunt_call *call = rx->owner;

    list_remove(&call->link);
    if (rx->prefetch == PREFETCH_FAILED && rx->memory == MEMORY_LOST && call_prepare_retry(call)) {
        call_drop_reply(call);
        call_queue_add(call->queue, call);
        return;
    }
    conclude_answered(call, decode_with_bulk(call));
}

/* WOULD_BLOCK while the bulk is being prefetched. */
static shunt_status take_bulk(shunt_call *call, struct inbound *reply,
                              const struct opened_envelope *opened, struct connection *connection)
{
    shunt_status status =
        bulk_rx_open(connection, reply->header, opened, call->method->reply,
                     (struct delivery){call->delivery, &call->allocator}, &call->rx);

    call_note_peer(call, connection);
    reply->header.flags &= (uint8_t)~FRAME_HAS_BULK;
    if (status != SHUNT_OK)
        return reject_reply(call, status, shunt_last_error());
    counter_add(&call->stats->calls.received, call->rx->size);
    call->cleanup |= CLEANUP_FETCH | CLEANUP_REPLY;
    call->rx->is_thread_bound = !call->scheduler->background;
    if (bulk_rx_is_settled(call->rx))
        return decode_with_bulk(call);
    if (call->stream) {
        stream_detach(call->stream);
        stream_end_output(call->stream, SHUNT_OK);
    }
    call->rx->settled = on_prefetched;
    call->rx->owner = call;
    call_set_state(call, CALL_FETCHING_BULK);
    list_append(&call->queue->lingering, &call->link);
    bulk_rx_prefetch(call->rx);
    return SHUNT_WOULD_BLOCK;
}

/* WOULD_BLOCK as from take_bulk(). */
static shunt_status open_reply(shunt_call *call, struct inbound *reply, uint8_t *body,
                               struct connection *connection)
{
    static const char too_large[] = "it is larger than SHUNT_MAX_MESSAGE allows";
    unsigned flags = reply->header.flags;
    struct opened_envelope opened;

    call->cleanup |= flags || call->large_reply ? CLEANUP_REPLY : 0;
    call->reply = NULL;
    if (reply->refusal || !body)
        return call_reject_reply(call, connection, SHUNT_RESOURCE_EXHAUSTED,
                                 reply->refusal == REFUSAL_TOO_LARGE ? too_large : "out of memory");
    if (!envelope_open(flags, body, reply->size, &opened))
        return call_reject_reply(call, connection, SHUNT_INTERNAL, "its metadata is malformed");
    if (flags && !take_metadata(call, flags, &opened))
        return call_reject_reply(call, connection, SHUNT_RESOURCE_EXHAUSTED, "out of memory");
    if (reply->header.code != SHUNT_OK)
        return take_failure(call, connection, reply->header, &opened);
    if (call->method->flags & SHUNT_METHOD_SERVER_STREAMS) {
        call_note_peer(call, connection); /* its messages are yet to be decoded */
        return SHUNT_OK;
    }
    if (opened.message_size > connection->max_received)
        return call_reject_reply(call, connection, SHUNT_RESOURCE_EXHAUSTED, too_large);
    if (bulk_rx_is_needed(connection, flags, &opened, call->method->reply, call->delivery))
        return take_bulk(call, reply, &opened, connection);
    return call_decode_reply(call, connection, opened.message, opened.message_size);
}

void call_open_reply(shunt_call *call, struct inbound *reply, uint8_t *body,
                     struct connection *connection)
{
    shunt_status status = open_reply(call, reply, body, connection);

    if (status == SHUNT_WOULD_BLOCK)
        return;
    bulk_rx_decline(connection, reply->header);
    conclude_answered(call, status);
}
