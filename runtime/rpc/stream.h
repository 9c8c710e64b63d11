/*
 * The messages of a streaming call, both ways, with flow control; the same on client and server.
 *
 * A sender may send while its window is above zero. A frame costs its size plus STREAM_FRAME_COST
 * and some of its bulk, and the reader gives that back as credit once half a window has been
 * consumed. A stream of bulk also runs ahead: it accepts further messages, which wait in its queue
 * until there is credit. One thread may send and another receive while the worker moves the frames.
 */
#ifndef RPC_STREAM_H
#define RPC_STREAM_H

#include <shunt/stub.h>

#include "bulk/bulk_tx.h"
#include "conn/connection.h"
#include "conn/stats.h"
#include "rpc/retained.h"
#include "sched/burst.h"
#include "sched/owner.h"

#define SHUNT_METHOD_STREAMS (SHUNT_METHOD_CLIENT_STREAMS | SHUNT_METHOD_SERVER_STREAMS)

struct stream;

/* The worker calls these as the last thing it does with the stream, so they may free it. */
struct stream_events {
    void (*message)(struct stream *stream, const void *message);
    void (*input_ended)(struct stream *stream); /* once, after the last `message` */
    void (*undecodable)(struct stream *stream, shunt_status status);
    void (*send_failed)(struct stream *stream, shunt_status status); /* the call must end */
    void (*writable)(struct stream *stream);
    void (*released)(struct stream *stream, uint64_t count);
    void (*all_returned)(struct stream *stream); /* see stream_finish_sending() */
};

enum output_state {
    OUTPUT_OPEN,
    OUTPUT_CLOSE_QUEUED, /* the sender has closed it, and the peer is yet to be told */
    OUTPUT_CLOSED,
};

struct stream {
    const struct stream_events *events;
    void *owner;
    struct scheduler *scheduler;
    const shunt_message_type *incoming;
    _Atomic uint8_t delivery; /* DELIVERY_*; the owner sets it, and the next six */
    bool is_thread_bound, tells_released;
    const shunt_allocator *allocator;
    struct copy_limits copy_limits;
    struct call_stats *stats;
    struct atomic_budget *decoded_budget; /* a server's */

    /* The worker's. */
    struct connection *connection; /* NULL unless attached */
    struct send_queue *sendq;
    struct task service;
    bool pushes;      /* messages go to `events->message` rather than to stream_take() */
    bool *is_served;  /* during a turn of service; finishing sets it false, to end the turn */
    bool told_of_end; /* `events->input_ended` has run */
    bool told_of_send_failure;
    bool fetches_nothing;  /* no interceptor has seen its call yet */
    size_t uncredited;     /* the cost of what was sent, less the credit that came back */
    size_t owed;           /* the cost of what was received, less the credit that was given */
    struct list rxs;       /* of all messages that are still in use */
    struct list unfetched; /* those whose prefetch has not begun */
    struct waiter *sender_waiter, *reader_waiter; /* a client's threads that wait for it */
    /* What it has sent without the lock. `window` and `sent` leave these out. */
    _Atomic uint64_t cost_in_place, sent_in_place;

    /* The sender's. */
    atomic_bool was_last_refused;

    /* The reader's. */
    struct frame_buf *current;
    struct shunt_arena arena;
    shunt_retained *retained;
    atomic_bool is_heavy; /* the two are worth counting, or are retained */

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    struct task post;
    struct frame_queue inbox, outgoing;
    size_t outgoing_count, outgoing_size;
    struct atomic_budget *outgoing_budget; /* a server's */
    uint64_t runs_ahead_until;             /* so many messages have been sent */
    _Atomic int64_t window;                /* for sending */
    atomic_bool can_send_in_place;         /* as of the last unlock, but for the window */
    size_t max_message, inline_max, half_window, max_decoded;
    struct list txs;            /* of sent messages, in their order */
    uint64_t sent, released;    /* messages; the second as the owner was last told */
    uint64_t prefetched_ahead;  /* the inbox's bulk whose prefetch has begun */
    size_t consumed;            /* cost that is due to go back as credit */
    size_t queued, charged;     /* the inbox's bytes, and what the budget was charged for them */
    size_t decoded;             /* what the budget counts for the reader's message */
    shunt_status input_status;  /* OK until no more will come; then what the reader is told */
    shunt_status output_status; /* OK until no more may go; then what the sender is told */
    shunt_status send_failure;  /* OK, or why a message could not be copied */
    char *send_failure_text;
    uint64_t copied; /* the bulk of `txs` that is a copy */
    enum output_state output;
    bool has_waiter; /* in stream_await_take() */
    atomic_bool paused;
    bool wants_room, finished, is_interrupted;
};

/* NULL when out of memory. Any thread. */
struct stream *stream_new(struct scheduler *scheduler, const struct stream_events *events,
                          void *owner, const shunt_message_type *incoming, size_t max_message);

/*
 * For a new stream whose messages can have bulk. It runs ahead at its start, and after that while
 * it sends detached values. `budget`, unless NULL, counts and limits its queue.
 */
void stream_allow_run_ahead(struct stream *stream, struct atomic_budget *budget);

/* It must be finished, or never have been used. Any thread. NULL is ignored. */
void stream_free(struct stream *stream);

/* ---- The sender and the reader: any thread ---- */

enum {
    SEND_ON_WORKER = 1 << 0, /* it goes to the outbox at once */
    SEND_BORROWS = 1 << 1,   /* the sender learns when its plain bulk is free: it is not copied */
};

static inline int64_t stream_window(const struct stream *stream)
{
    return atomic_load_explicit(&stream->window, memory_order_relaxed) -
           (int64_t)atomic_load_explicit(&stream->cost_in_place, memory_order_relaxed);
}

static inline size_t stream_frame_cost(size_t frame_size)
{
    return frame_size + STREAM_FRAME_COST;
}

/*
 * On the worker, which needs no lock for it. `size` is as for outbox_try(). False if the message
 * must go by stream_send().
 */
static ALWAYS_INLINE bool stream_send_in_place(struct stream *stream, struct envelope envelope,
                                               size_t size)
{
    if (unlikely(!atomic_load_explicit(&stream->can_send_in_place, memory_order_relaxed) ||
                 stream_window(stream) <= 0 || list_linked(&stream->sendq->link)))
        return false;
    envelope.header.slot = stream->sendq->slot;
    size = outbox_try(&stream->connection->outbox, &envelope, size);
    if (unlikely(size == 0))
        return false;
    stream->uncredited += stream_frame_cost(size);
    counter_add(&stream->cost_in_place, stream_frame_cost(size));
    counter_add(&stream->sent_in_place, 1);
    counter_add(&stream->stats->sent, size - FRAME_HEADER_SIZE);
    atomic_store_explicit(&stream->was_last_refused, false, memory_order_relaxed);
    if (unlikely(stream->tells_released))
        scheduler_defer(stream->scheduler, &stream->service);
    return true;
}

/*
 * Fails if the message cannot be encoded or follows a half-close. Otherwise `*refusal` is OK,
 * WOULD_BLOCK or the output status, which have no text. If its bulk cannot be copied, every later
 * send fails too, and `send_failed` follows.
 */
shunt_status stream_send(struct stream *stream, const struct envelope *envelope, unsigned flags,
                         shunt_status *refusal);

/*
 * Whether the sender may end its messages well. It may not after a send has failed for good, nor if
 * its last gave WOULD_BLOCK and it has no callback for room. `send_failed` then follows.
 */
shunt_status stream_check_end(struct stream *stream, bool hears_of_room);

/* Sends FRAME_CLOSE_SEND after the messages so far. Later ones get FAILED_PRECONDITION. */
void stream_close_output(struct stream *stream);

/*
 * The next message, valid until the next take. WOULD_BLOCK if none has come; the input status,
 * without a text, after the last; or why it does not decode, and then `*undecodable` is set.
 */
shunt_status stream_take(struct stream *stream, const void **message, bool *undecodable);

/* Ends the life of the message that was taken last, as the next take would. */
void stream_let_go(struct stream *stream);

/* Retains the message that was taken or delivered last. */
shunt_status stream_retain(struct stream *stream, struct retained_account account,
                           shunt_retained **retained);

/* For a stream that is finished: drops what is queued, and has takes give `status`. */
void stream_discard_input(struct stream *stream, shunt_status status);

void stream_set_paused(struct stream *stream, bool paused);

/* Whether stream_send() or stream_take() would give something other than WOULD_BLOCK. */
bool stream_can_send(struct stream *stream);
bool stream_can_take(struct stream *stream);

/* Whether no message that was sent borrows memory any more. */
bool stream_bulk_is_released(struct stream *stream);

/* The same, and none waits to be handed to the outbox. */
bool stream_is_flushed(struct stream *stream);

/* For a server's other threads: sleeps until that is so. */
void stream_await_send(struct stream *stream);
void stream_await_take(struct stream *stream);

/* False if the deadline or an interruption comes first. Each interruption ends one such wait. */
bool stream_await_take_until(struct stream *stream, shunt_time deadline);
void stream_interrupt_take(struct stream *stream);
void stream_await_returns(struct stream *stream);

/* ---- The worker ---- */

/* For the owner, after a send outside a round. */
static ALWAYS_INLINE void stream_add_to_burst(struct stream *stream)
{
    if (likely(stream->connection && !stream->scheduler->background))
        burst_add_untimed(stream->scheduler, list_linked(&stream->sendq->link));
}

/* After a `message` that did not free the stream: the message goes, unless it paused. */
void stream_after_message(struct stream *stream);

void stream_attach(struct stream *stream, struct connection *connection, struct send_queue *sendq);

/* Has the worker look at the stream soon. */
void stream_wake(struct stream *stream);

/*
 * Takes a MESSAGE, and copies its headers, if any, to `headers` unless that is NULL. DATA_LOSS
 * if the peer broke the protocol; RESOURCE_EXHAUSTED if the stream must end. After OK, an event
 * may have freed the stream, but with `headers` none is raised inside this.
 */
shunt_status stream_receive(struct stream *stream, struct inbound *inbound,
                            struct shunt_metadata *headers);

/*
 * Its first step, for a frame that holds only a message: raises the event at once, if nothing comes
 * before it. False if it has done nothing.
 */
bool stream_try_deliver(struct stream *stream, const uint8_t *message, size_t size);

/* Whether any message has been handed to the outbox. */
bool stream_has_sent(struct stream *stream);

/* False if the peer gives back more than was sent. `all_returned` may follow inside this. */
bool stream_receive_credit(struct stream *stream, uint32_t credit);

/* Whether a send gave WOULD_BLOCK that no `writable` has answered. Clears that. */
bool stream_was_wanting_room(struct stream *stream);

/* No more will come. The reader gets `status` after what is queued. */
void stream_end_input(struct stream *stream, shunt_status status);

/* Leaves the connection. What is queued can still be read. */
void stream_detach(struct stream *stream);

/* Sends give `status` (OK: END_OF_STREAM) from now on, and what waits for credit is dropped. */
void stream_end_output(struct stream *stream, shunt_status status);

/*
 * The call is over: no event follows. Sends and takes give `status` (OK: END_OF_STREAM), takes
 * after what is queued unless `discard`. `publish`, if any, runs before they can see that.
 */
void stream_finish(struct stream *stream, shunt_status status, bool discard,
                   void (*publish)(void *owner));

/*
 * Finishes it well, but goes on taking credit for the messages that wait, and lets the peer go on
 * pulling their bulk. True if there is any of either: `all_returned` then follows, unless the
 * bulk_txs are recalled.
 */
bool stream_finish_sending(struct stream *stream);

void stream_recall_txs(struct stream *stream);

/* bulk_rx_release() for all its messages. */
void stream_release_rxs(struct stream *stream);

/* bulk_rx_end_reads() for all its messages. */
void stream_end_reads(struct stream *stream, shunt_status status);

#endif
