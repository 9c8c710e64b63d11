/* How a call gets from its REPLY, or from whatever else ends it, to its callback. */
#ifndef CLIENT_CALL_END_H
#define CLIENT_CALL_END_H

#include "client/call_headers.h"

/*
 * Readies a call to be queued again. False after headers or its last attempt, and otherwise unless
 * its request never left or it is idempotent.
 */
bool call_prepare_retry(shunt_call *call);

/* Lets go of the reply's bulk, large frame and metadata. */
void call_drop_reply(shunt_call *call);

/* Ends a call that is in no slot or list. Its callback may free or restart it. */
void call_end(shunt_call *call, shunt_status status);

/* The same, but a stream's callback first gets the messages that have come. */
void call_conclude(shunt_call *call, shunt_status status);

/* Ends a launched call wherever it is, and tells the server. Its error text is set. */
void call_abort(shunt_call *call, shunt_status status);

/* ---- The steps of call_take_reply() ---- */

void call_clean_up_and_publish(shunt_call *call, bool discard);

/* Sets the call's error, and returns its status. */
shunt_status call_reject_reply(shunt_call *call, const struct connection *from, shunt_status status,
                               const char *why);

/* For a REPLY that is more than a message within the limits, or ends a loan. `body` is its private
 * copy. */
void call_open_reply(shunt_call *call, struct inbound *reply, uint8_t *body,
                     struct connection *connection);

void call_count_ticks(const shunt_call *call, uint64_t ticks);

static ALWAYS_INLINE void call_count_end(const shunt_call *call, shunt_status status)
{
    struct channel_method *stats = call->stats;
    uint64_t ticks = cpu_ticks() - call->start_tick;

    if (status != SHUNT_OK)
        call_stats_add_error(&stats->calls, status);
    if (unlikely(ticks >= stats->tick_limit)) {
        call_count_ticks(call, ticks);
        return;
    }

    uint64_t time = ticks * stats->tick_length >> TICK_LENGTH_SHIFT;
    counter_add(&stats->calls.latency.sum, time);
    counter_add(&stats->calls.latency.counts[histogram_bucket((shunt_time)time)], 1);
}

/* After this the call belongs to the program again, and any thread may free it. */
static ALWAYS_INLINE void call_publish(shunt_call *call)
{
    uint64_t ticket = atomic_load_explicit(&call->ticket, memory_order_relaxed);

    if (call->waiter) {
        waiter_notify(call->scheduler, call->waiter);
        call->waiter = NULL;
    }
    atomic_store_explicit(&call->ticket, (ticket | 1) + 1, memory_order_relaxed);
    call_set_state(call, CALL_IDLE);
}

static ALWAYS_INLINE void call_publish_and_tell(shunt_call *call, shunt_status status, bool discard,
                                                bool cleans_up)
{
    if (status == SHUNT_OK || (call->ticket & 1)) /* or else it could not start */
        call_count_end(call, status);

    const shunt_method *method = call->method;
    const void *reply = call->reply = status == SHUNT_OK ? call->reply : NULL;
    shunt_fn on_done = call->on_done;
    void *arg = call->arg;
    struct scheduler *scheduler = call->scheduler;
    const void *outer = on_done ? scheduler->ending_call : NULL;

    if (on_done)
        atomic_store_explicit(&scheduler->ending_call, outer ? (void *)scheduler : call,
                              memory_order_release);
    timer_stop(&call->timer);
    call->status = status;
    if (cleans_up)
        call_clean_up_and_publish(call, discard);
    else
        call_publish(call);
    if (!on_done)
        return;
    method->run_done(on_done, call, status, reply, arg);
    atomic_store_explicit(&scheduler->ending_call, outer, memory_order_release);
}

/* With `discard`, a stream's messages that have not been delivered are dropped. */
static ALWAYS_INLINE void call_finish(shunt_call *call, shunt_status status, bool discard)
{
    if (likely(!(call->cleanup & ~(unsigned)CLEANUP_REPLY)))
        call_publish_and_tell(call, status, discard, false);
    else if (likely(!(call->cleanup & CLEANUP_HEADERS)) || call_tell_headers_at_end(call, status))
        call_publish_and_tell(call, status, discard, true);
}

static ALWAYS_INLINE shunt_status call_decode_reply(shunt_call *call, const struct connection *from,
                                                    uint8_t *message, size_t size)
{
    shunt_status status = codec_decode_within(
        call->method->reply, message, size, envelope_decode_budget(size, from->params.max_message),
        NULL, &call->arena, &call->reply);

    return likely(status == SHUNT_OK) ? SHUNT_OK
                                      : call_reject_reply(call, from, status, shunt_last_error());
}

/* Ends a call that has left its slot with what its REPLY says, once the bulk of that is here. */
static ALWAYS_INLINE void call_take_reply(shunt_call *call, struct inbound *reply,
                                          struct connection *connection)
{
    struct frame_header header = reply->header;
    size_t size = reply->size;
    bool is_large = reply->buf || reply->refusal;

    counter_add(&call->stats->calls.received, size);
    arena_reset(&call->arena);

    uint8_t *body = inbound_keep(reply, &call->arena, &call->large_reply);
    if (unlikely((header.flags | header.code) || is_large || size > connection->lowest_limit ||
                 !body || call->delivery || call->stream || call->tx)) {
        call_open_reply(call, &(struct inbound){header, reply->refusal, .size = size}, body,
                        connection);
        return;
    }

    shunt_status status = call_decode_reply(call, connection, body, size);
    if (likely(status == SHUNT_OK))
        call_finish(call, SHUNT_OK, false);
    else
        call_end(call, status);
}

#endif
