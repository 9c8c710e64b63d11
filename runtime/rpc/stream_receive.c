/* A stream's receiving half. */
#include "base/error.h"
#include "rpc/stream_parts.h"

enum {
    IDLE_CHARGE = 4096,        /* what an empty inbox may stay charged for, to spare a post */
    UNCOUNTED_MAX = 64 * 1024, /* what a reader may hold uncounted; its arena keeps as much */
    PASSING_MAX = 4096,        /* of a message that may go past the inbox */
};

/* ---- The reader's current message ---- */

void stream_uncount_locked(struct stream *stream)
{
    if (stream->decoded > 0)
        atomic_budget_give(stream->decoded_budget, stream->decoded);
    stream->decoded = 0;
}

static struct message_memory memory_of_current(struct stream *stream)
{
    return (struct message_memory){&stream->arena, stream->current,
                                   stream->current ? stream->current->rx : NULL};
}

static void free_current(struct stream *stream)
{
    if (unlikely(stream->retained))
        retained_hand_over(stream->retained, memory_of_current(stream));
    else if (stream->current)
        stream_drop_buf(stream->current);
    stream->retained = NULL;
    stream->current = NULL;
    if (stream->is_heavy) {
        arena_reset(&stream->arena);
        stream->is_heavy = false;
    }
}

shunt_status stream_retain(struct stream *stream, struct retained_account account,
                           shunt_retained **retained)
{
    const struct shunt_arena *arena = &stream->arena;

    if (!stream->current && !arena->extra && arena->room.next == arena->home)
        return shunt_error(SHUNT_FAILED_PRECONDITION, "the stream has no message to retain");
    stream->is_heavy = true;
    return retained_take(&stream->retained, account, memory_of_current(stream), retained);
}

void stream_let_go_locked(struct stream *stream)
{
    stream_uncount_locked(stream);
    free_current(stream);
}

void stream_let_go(struct stream *stream)
{
    if (stream->is_heavy) {
        stream_lock(stream);
        stream_uncount_locked(stream);
        stream_unlock(stream);
    }
    free_current(stream);
}

void stream_after_message(struct stream *stream)
{
    if (!stream->pushes || (!stream->is_heavy && !stream->current))
        return;
    stream_lock(stream);
    if (!stream->paused && !stream->finished)
        stream_let_go_locked(stream);
    stream_unlock(stream);
}

/* Structs can be far larger than their encoding, and a server's client can open many streams. */
static shunt_status count_current(struct stream *stream)
{
    size_t size = (stream->current ? stream->current->size : 0) + stream->arena.extra_size;
    bool fits = true;

    if (size <= UNCOUNTED_MAX)
        return SHUNT_OK;
    stream->is_heavy = true;
    stream_lock(stream);
    if (stream->connection && stream->decoded_budget) {
        fits = atomic_budget_take(stream->decoded_budget, size);
        stream->decoded = fits ? size : 0;
    }
    stream_unlock(stream);
    if (fits)
        return SHUNT_OK;
    return shunt_error(SHUNT_RESOURCE_EXHAUSTED,
                       "the server holds all the decoded messages that SHUNT_MAX_BUFFERED allows");
}

static size_t decode_budget(const struct stream *stream, size_t size)
{
    return min_size(envelope_decode_budget(size, stream->max_message), stream->max_decoded);
}

static ALWAYS_INLINE shunt_status decode_bytes(struct stream *stream, uint8_t *bytes, size_t size,
                                               const void **message)
{
    return codec_decode_within(stream->incoming, bytes, size, decode_budget(stream, size), NULL,
                               &stream->arena, message);
}

/* `status` is the decoder's. */
static shunt_status keep_decoded(struct stream *stream, shunt_status status, const void **message)
{
    if (status == SHUNT_OK)
        status = count_current(stream);
    if (status != SHUNT_OK) {
        *message = NULL;
        stream->is_heavy = true; /* a failed decode may have filled the arena too */
        free_current(stream);
    }
    return status;
}

static shunt_status decode_buf(struct stream *stream, struct frame_buf *buf, const void **message)
{
    struct bulk_rx *rx = buf->rx;

    stream_let_go(stream);
    stream->current = buf;
    arena_reset(&stream->arena);

    shunt_status status =
        rx ? bulk_rx_decode(rx, stream->incoming, decode_budget(stream, rx->state.message_size),
                            &stream->arena, message)
           : decode_bytes(stream, buf->bytes + buf->message_at, buf->size - buf->message_at,
                          message);
    return keep_decoded(stream, status, message);
}

static void raise_event(struct stream *stream, shunt_status status, const void *message)
{
    if (status == SHUNT_OK)
        stream->events->message(stream, message);
    else
        stream->events->undecodable(stream, status);
}

void stream_deliver(struct stream *stream, struct frame_buf *buf)
{
    const void *message = NULL;
    shunt_status status = decode_buf(stream, buf, &message);

    raise_event(stream, status, message);
}

static ALWAYS_INLINE void pass_to_reader(struct stream *stream, const uint8_t *body, size_t size)
{
    const void *message = NULL;

    arena_reset(&stream->arena);

    uint8_t *copy = arena_alloc(&stream->arena, size + SHUNT_DECODE_SLACK);
    if (copy)
        copy_small(copy, body, size);

    shunt_status status = copy ? decode_bytes(stream, copy, size, &message) : error_no_memory();
    if (unlikely(status != SHUNT_OK || stream->arena.extra_size))
        status = keep_decoded(stream, status, &message);
    raise_event(stream, status, message);
}

/* ---- The inbox ---- */

/* Gives credit that is due, and brings the budget up to date with the inbox. */
void stream_settle_locked(struct stream *stream)
{
    if (!stream->connection)
        return;
    budget_refund(&stream->connection->budget, stream->charged);
    stream->charged = stream->queued;
    budget_charge(&stream->connection->budget, stream->charged);
    if (stream->consumed >= stream->half_window && stream->input_status == SHUNT_OK) {
        outbox_push_credit(&stream->connection->outbox, stream->sendq, (uint32_t)stream->consumed);
        stream->owed -= stream->consumed;
        stream->consumed = 0;
    }
}

/* A stream that holds next to nothing is not made to pay for an overload. */
static bool is_light(const struct stream *stream, const struct inbound *inbound)
{
    return stream->charged + inbound->size <= 2 * (size_t)IDLE_CHARGE;
}

static inline bool may_receive(const struct stream *stream)
{
    return stream->owed < stream->connection->params.stream_window &&
           stream->input_status == SHUNT_OK;
}

static shunt_status check_arrival(struct stream *stream, const struct inbound *inbound)
{
    const struct connection *connection = stream->connection;

    if (!may_receive(stream))
        return shunt_error(SHUNT_DATA_LOSS, "a stream ran past its window or its end");
    if (inbound->refusal == REFUSAL_TOO_LARGE)
        return shunt_error(SHUNT_RESOURCE_EXHAUSTED,
                           "a %s in the stream is past the limit of %zu bytes; "
                           "raise SHUNT_MAX_MESSAGE or max_message at both ends",
                           stream->incoming->name, connection->params.max_message);
    if (inbound->refusal == REFUSAL_NO_MEMORY)
        return error_no_memory();
    if (inbound->refusal || (!connection->lane_awaits_room && !is_light(stream, inbound) &&
                             !budget_admits(&connection->budget, inbound->size)))
        return shunt_error(SHUNT_RESOURCE_EXHAUSTED,
                           "the server holds all the bytes that SHUNT_MAX_BUFFERED allows");
    return SHUNT_OK;
}

static shunt_status open_message(struct stream *stream, struct frame_buf *buf,
                                 struct shunt_metadata *headers)
{
    unsigned flags = frame_buf_header(buf).flags;
    size_t max_message = stream->connection->max_received;
    struct opened_envelope opened;

    if (!envelope_open(flags, buf->bytes + FRAME_HEADER_SIZE, buf->size - FRAME_HEADER_SIZE,
                       &opened))
        return shunt_error(SHUNT_DATA_LOSS, "a stream's message is malformed");
    if (opened.message_size > max_message)
        return error_too_large(stream->incoming, opened.message_size, max_message);
    if (headers && (flags & FRAME_HAS_HEADERS) && !metadata_assign(headers, &opened.headers))
        return error_no_memory();
    buf->message_at = (size_t)(opened.message - buf->bytes);
    return stream_open_rx(stream, buf, &opened);
}

/*
 * Whether serve() would raise this message's event next. If so, it has been counted as taken. The
 * worker is the reader of such a stream, so no other thread touches its inbox, and no lock is
 * needed.
 */
static ALWAYS_INLINE bool takes_at_once(struct stream *stream, size_t size)
{
    const struct connection *connection = stream->connection;
    size_t cost = stream_frame_cost(FRAME_HEADER_SIZE + size);

    if (unlikely(!stream->pushes || stream->delivery || size > PASSING_MAX ||
                 size > connection->lowest_limit || !may_receive(stream) || stream->inbox.first ||
                 atomic_load_explicit(&stream->paused, memory_order_relaxed) ||
                 list_linked(&stream->service.link) || scheduler_is_overdue(stream->scheduler)))
        return false;
    stream->owed += cost;
    stream->consumed += cost;
    counter_add(&stream->stats->received, size);
    if (unlikely(stream->current || stream->is_heavy))
        stream_let_go_locked(stream);
    if (unlikely(stream->consumed >= stream->half_window))
        stream_settle_locked(stream);
    return true;
}

bool stream_try_deliver(struct stream *stream, const uint8_t *message, size_t size)
{
    if (!takes_at_once(stream, size))
        return false;
    pass_to_reader(stream, message, size);
    return true;
}

static shunt_status add_to_inbox(struct stream *stream, struct inbound *inbound,
                                 struct shunt_metadata *headers)
{
    struct frame_buf *buf = inbound_take(inbound);
    shunt_status status = buf ? open_message(stream, buf, headers) : error_no_memory();
    if (status != SHUNT_OK || !buf) {
        frame_buf_free(buf);
        return status;
    }
    stream->owed += stream_buf_cost(buf);
    counter_add(&stream->stats->received,
                buf->size - FRAME_HEADER_SIZE + (buf->rx ? buf->rx->size : 0));
    stream_lock(stream);
    stream->queued += buf->size;
    frame_queue_push(&stream->inbox, buf);
    stream_prefetch_locked(stream, false);
    stream_settle_locked(stream);
    stream_signal_locked(stream);
    stream_unlock(stream);
    if (stream->pushes)
        stream_wake(stream);
    return SHUNT_OK;
}

shunt_status stream_receive(struct stream *stream, struct inbound *inbound,
                            struct shunt_metadata *headers)
{
    shunt_status status = check_arrival(stream, inbound);

    if (unlikely(status != SHUNT_OK))
        return status;
    if (!inbound->header.flags && !headers &&
        stream_try_deliver(stream, inbound->body, inbound->size))
        return SHUNT_OK;
    return add_to_inbox(stream, inbound, headers);
}

void stream_end_input(struct stream *stream, shunt_status status)
{
    stream_lock(stream);
    if (stream->input_status == SHUNT_OK)
        stream->input_status = status;
    stream_signal_locked(stream);
    stream_unlock(stream);
    stream_wake(stream);
}

/* A message that waits for its bulk holds up those behind it. */
static bool is_next_here_locked(const struct stream *stream)
{
    const struct frame_buf *next = stream->inbox.first;

    return next && (!next->rx || bulk_rx_is_settled(next->rx));
}

shunt_status stream_end_of_input_locked(const struct stream *stream)
{
    return stream->inbox.first ? SHUNT_OK : stream->input_status;
}

struct frame_buf *stream_pop_locked(struct stream *stream)
{
    struct frame_buf *buf = is_next_here_locked(stream) ? frame_queue_pop(&stream->inbox) : NULL;

    if (!buf)
        return NULL;
    stream->queued -= buf->size;
    stream->consumed += stream_buf_cost(buf);
    if (buf->rx) {
        stream->prefetched_ahead -= min_size(stream->prefetched_ahead, buf->rx->prefetch_size);
        stream_notify_locked(stream);
    }
    return buf;
}

shunt_status stream_take(struct stream *stream, const void **message, bool *undecodable)
{
    stream_lock(stream);
    struct frame_buf *buf = stream_pop_locked(stream);
    shunt_status status = stream_end_of_input_locked(stream);
    if (buf && (stream->consumed >= stream->half_window ||
                (stream->queued == 0 && stream->charged > IDLE_CHARGE)))
        stream_notify_locked(stream);
    stream_unlock(stream);

    *undecodable = false;
    if (!buf)
        return status == SHUNT_OK ? SHUNT_WOULD_BLOCK : status;
    status = decode_buf(stream, buf, message);
    *undecodable = status != SHUNT_OK;
    return status;
}

void stream_set_paused(struct stream *stream, bool paused)
{
    stream_lock(stream);
    stream->paused = paused;
    if (!paused)
        stream_notify_locked(stream);
    stream_unlock(stream);
}

bool stream_can_take_locked(const struct stream *stream)
{
    return is_next_here_locked(stream) || stream_end_of_input_locked(stream) != SHUNT_OK;
}
