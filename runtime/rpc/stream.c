#include "rpc/stream.h"

#include "base/error.h"
#include "rpc/loan.h"
#include "rpc/receipt.h"

enum {
    IDLE_CHARGE = 4096
}; /* what an empty inbox may stay charged for, to spare a post */

static size_t cost_of(size_t frame_size)
{
    return frame_size + STREAM_FRAME_COST;
}

/* Valid until a sent packet's loan has been posted. */
static size_t cost_of_packet(const struct packet *packet)
{
    return cost_of(packet->size) + stream_bulk_cost(packet->loan      ? packet->loan->layout.size
                                                    : packet->receipt ? packet->receipt->size
                                                                      : 0);
}

static void lock(struct stream *stream)
{
    pthread_mutex_lock(&stream->lock);
}

static void unlock(struct stream *stream)
{
    pthread_mutex_unlock(&stream->lock);
}

/* Under the lock, so that no post can follow stream_finish(). */
static void notify_worker(struct stream *stream)
{
    if (stream->finished)
        return;
    if (scheduler_runs_here(stream->scheduler))
        scheduler_defer(stream->scheduler, &stream->service);
    else
        scheduler_post(stream->scheduler, &stream->post);
}

void stream_poke(struct stream *stream)
{
    if (!stream->finished)
        scheduler_defer(stream->scheduler, &stream->service);
}

/* ---- Sending ---- */

static void flush_locked(struct stream *stream)
{
    if (!stream->connection)
        return;
    for (struct packet *packet; (packet = packet_pop(&stream->outgoing));) {
        stream->uncredited += cost_of_packet(packet);
        if (packet->loan)
            stream_post_loan_locked(stream, packet);
        outbox_push(&stream->connection->outbox, stream->sender, packet);
    }
    if (stream->closing)
        outbox_push_last(&stream->connection->outbox, stream->sender,
                         (struct frame_header){.type = FRAME_CLOSE_SEND});
    stream->closing = false;
}

static void count_sent_locked(struct stream *stream)
{
    stream->sent++;
    if (unlikely(stream->tells_released))
        notify_worker(stream);
}

static bool send_in_place(struct stream *stream, const struct envelope *envelope)
{
    if (!stream->connection || stream->outgoing.first)
        return false;

    struct envelope addressed = *envelope;
    addressed.header.slot = stream->sender->slot;

    size_t size = outbox_try(&stream->connection->outbox, &addressed);
    if (size == 0)
        return false;
    stream->window -= (int64_t)cost_of(size);
    stream->uncredited += cost_of(size);
    count_sent_locked(stream);
    return true;
}

static shunt_status send_packet(struct stream *stream, struct packet *packet, bool on_worker)
{
    lock(stream);
    shunt_status status = stream->output_status;
    if (status == SHUNT_OK) {
        stream->window -= (int64_t)cost_of_packet(packet);
        packet_push(&stream->outgoing, packet);
        if (packet->loan)
            stream_keep_loan_locked(stream, packet->loan);
        count_sent_locked(stream);
        if (on_worker)
            flush_locked(stream);
        else if (stream->outgoing.first == packet)
            notify_worker(stream);
    }
    unlock(stream);
    if (status != SHUNT_OK) {
        loan_free(packet->loan);
        free(packet);
    }
    return status;
}

shunt_status stream_send(struct stream *stream, const struct envelope *envelope, bool on_worker,
                         shunt_status *refusal)
{
    struct packet *packet;

    lock(stream);
    bool is_closed = stream->closed;
    *refusal = stream->output_status;
    if (*refusal == SHUNT_OK && !is_closed && stream->window <= 0) {
        stream->wants_room = true;
        *refusal = SHUNT_WOULD_BLOCK;
    }
    bool is_done =
        *refusal != SHUNT_OK || (!is_closed && on_worker && send_in_place(stream, envelope));
    size_t max_message = stream->max_message, inline_max = stream->inline_max;
    unlock(stream);

    if (is_done)
        return SHUNT_OK;
    if (is_closed)
        return shunt_error(SHUNT_FAILED_PRECONDITION, "the stream has been closed for sending");

    shunt_status status = envelope_pack(envelope, max_message, inline_max, &packet);
    if (status == SHUNT_OK)
        *refusal = send_packet(stream, packet, on_worker);
    return status;
}

void stream_close_output(struct stream *stream)
{
    lock(stream);
    if (!stream->closed) {
        stream->closed = stream->closing = true;
        stream->wants_room = false;
        notify_worker(stream);
    }
    unlock(stream);
}

bool stream_receive_credit(struct stream *stream, uint32_t credit)
{
    if (credit + stream->sender->queued > stream->uncredited)
        return false;
    stream->uncredited -= credit;
    lock(stream);
    stream->window += credit;
    pthread_cond_broadcast(&stream->changed);
    unlock(stream);
    stream_poke(stream);
    return true;
}

bool stream_was_wanting_room(struct stream *stream)
{
    lock(stream);
    bool wanted = stream->wants_room;
    stream->wants_room = false;
    unlock(stream);
    return wanted;
}

/* ---- Receiving ---- */

/* Gives credit that is due, and brings the budget up to date with the inbox. */
static void settle_locked(struct stream *stream)
{
    if (!stream->connection)
        return;
    budget_refund(&stream->connection->budget, stream->charged);
    stream->charged = stream->queued;
    budget_charge(&stream->connection->budget, stream->charged);
    if (stream->consumed >= stream->half_window && stream->input_status == SHUNT_OK) {
        outbox_push_credit(&stream->connection->outbox, stream->sender, (uint32_t)stream->consumed);
        stream->owed -= stream->consumed;
        stream->consumed = 0;
    }
}

/* A stream that holds next to nothing is not made to pay for an overload. */
static bool is_light(const struct stream *stream, const struct inbound *inbound)
{
    return stream->charged + inbound->size <= 2 * (size_t)IDLE_CHARGE;
}

static shunt_status check_arrival(struct stream *stream, const struct inbound *inbound)
{
    const struct connection *connection = stream->connection;

    if (stream->owed >= connection->terms.stream_window || stream->input_status != SHUNT_OK)
        return shunt_error(SHUNT_DATA_LOSS, "a stream ran past its window or its end");
    if (inbound->refusal == REFUSAL_TOO_LARGE)
        return shunt_error(SHUNT_RESOURCE_EXHAUSTED,
                           "a %s in the stream is past the limit of %zu bytes; "
                           "raise SHUNT_MAX_MESSAGE or max_message at both ends",
                           stream->incoming->name, connection->terms.max_message);
    if (inbound->refusal == REFUSAL_NO_MEMORY)
        return error_no_memory();
    if (inbound->refusal ||
        (!is_light(stream, inbound) && !budget_admits(&connection->budget, inbound->size)))
        return shunt_error(SHUNT_RESOURCE_EXHAUSTED,
                           "the server holds all the bytes that SHUNT_MAX_BUFFERED allows");
    return SHUNT_OK;
}

static shunt_status open_message(struct stream *stream, struct packet *packet,
                                 struct shunt_metadata *headers)
{
    unsigned flags = packet_header(packet).flags;
    size_t max_message = stream->connection->terms.max_message;
    struct opened_envelope opened;

    if (!envelope_open(flags, packet->bytes + FRAME_HEADER_SIZE, packet->size - FRAME_HEADER_SIZE,
                       &opened))
        return shunt_error(SHUNT_DATA_LOSS, "a stream's message is malformed");
    if (opened.message_size > max_message)
        return error_too_large(stream->incoming, opened.message_size, max_message);
    if (headers && (flags & FRAME_HAS_HEADERS) && !metadata_assign(headers, &opened.headers))
        return error_no_memory();
    packet->message_at = (size_t)(opened.message - packet->bytes);
    return stream_open_receipt(stream, packet, &opened);
}

shunt_status stream_receive(struct stream *stream, struct inbound *inbound,
                            struct shunt_metadata *headers)
{
    shunt_status status = check_arrival(stream, inbound);
    if (status != SHUNT_OK)
        return status;

    struct packet *packet = inbound_take(inbound);
    status = packet ? open_message(stream, packet, headers) : error_no_memory();
    if (status != SHUNT_OK || !packet) {
        free(packet);
        return status;
    }
    stream->owed += cost_of_packet(packet);
    lock(stream);
    stream->queued += packet->size;
    packet_push(&stream->inbox, packet);
    stream_land_ahead_locked(stream);
    settle_locked(stream);
    pthread_cond_broadcast(&stream->changed);
    unlock(stream);
    if (stream->pushes)
        stream_poke(stream);
    return SHUNT_OK;
}

void stream_end_input(struct stream *stream, shunt_status status)
{
    lock(stream);
    if (stream->input_status == SHUNT_OK)
        stream->input_status = status;
    pthread_cond_broadcast(&stream->changed);
    unlock(stream);
    stream_poke(stream);
}

/* A message that waits for its bulk holds up those behind it. */
static bool is_next_here_locked(const struct stream *stream)
{
    const struct packet *next = stream->inbox.first;

    return next && (!next->receipt || receipt_is_settled(next->receipt));
}

static shunt_status end_of_input_locked(const struct stream *stream)
{
    return stream->inbox.first ? SHUNT_OK : stream->input_status;
}

static struct packet *pop_locked(struct stream *stream)
{
    struct packet *packet = is_next_here_locked(stream) ? packet_pop(&stream->inbox) : NULL;

    if (!packet)
        return NULL;
    stream->queued -= packet->size;
    stream->consumed += cost_of_packet(packet);
    if (packet->receipt) {
        stream->landed_ahead -= min_size(stream->landed_ahead, packet->receipt->landing_size);
        notify_worker(stream);
    }
    return packet;
}

void stream_let_go(struct stream *stream)
{
    stream_drop_packet(stream->current);
    stream->current = NULL;
}

static shunt_status decode(struct stream *stream, struct packet *packet, const void **message)
{
    size_t size =
        packet->receipt ? packet->receipt->state.message_size : packet->size - packet->message_at;
    size_t budget = envelope_decode_budget(size, stream->max_message);

    stream_let_go(stream);
    stream->current = packet;
    arena_reset(&stream->arena);
    if (packet->receipt)
        return receipt_decode(packet->receipt, stream->incoming, budget, &stream->arena, message);
    return codec_decode_within(stream->incoming, packet->bytes + packet->message_at, size, budget,
                               NULL, &stream->arena, message);
}

shunt_status stream_take(struct stream *stream, const void **message, bool *undecodable)
{
    lock(stream);
    struct packet *packet = pop_locked(stream);
    shunt_status status = end_of_input_locked(stream);
    if (packet && (stream->consumed >= stream->half_window ||
                   (stream->queued == 0 && stream->charged > IDLE_CHARGE)))
        notify_worker(stream);
    unlock(stream);

    *undecodable = false;
    if (!packet)
        return status == SHUNT_OK ? SHUNT_WOULD_BLOCK : status;
    status = decode(stream, packet, message);
    *undecodable = status != SHUNT_OK;
    return status;
}

void stream_set_paused(struct stream *stream, bool paused)
{
    lock(stream);
    stream->paused = paused;
    if (!paused)
        notify_worker(stream);
    unlock(stream);
}

/* ---- Waiting ---- */

static bool can_send_locked(const struct stream *stream)
{
    return stream->window > 0 || stream->closed || stream->output_status != SHUNT_OK;
}

static bool can_take_locked(const struct stream *stream)
{
    return is_next_here_locked(stream) || end_of_input_locked(stream) != SHUNT_OK;
}

static bool lends_nothing_locked(const struct stream *stream)
{
    return list_empty(&stream->loans);
}

static bool holds(struct stream *stream, bool (*condition)(const struct stream *), bool wait)
{
    lock(stream);
    while (wait && !condition(stream))
        pthread_cond_wait(&stream->changed, &stream->lock);
    bool result = condition(stream);
    unlock(stream);
    return result;
}

bool stream_can_send(struct stream *stream)
{
    return holds(stream, can_send_locked, false);
}

bool stream_can_take(struct stream *stream)
{
    return holds(stream, can_take_locked, false);
}

bool stream_lends_nothing(struct stream *stream)
{
    return holds(stream, lends_nothing_locked, false);
}

void stream_await_returns(struct stream *stream)
{
    holds(stream, lends_nothing_locked, true);
}

void stream_await_send(struct stream *stream)
{
    holds(stream, can_send_locked, true);
}

void stream_await_take(struct stream *stream)
{
    holds(stream, can_take_locked, true);
}

/* ---- The worker's part ---- */

static void deliver(struct stream *stream, struct packet *packet)
{
    const void *message = NULL;
    shunt_status status = decode(stream, packet, &message);

    if (status == SHUNT_OK)
        stream->events->message(stream, message);
    else
        stream->events->undecodable(stream, status);
}

/* Raises at most one event, as its last act, and comes back if there may be another. */
static void serve(struct stream *stream)
{
    lock(stream);
    uint64_t released = stream->tells_released ? stream_released_locked(stream) : stream->released;
    bool has_released = released > stream->released;
    bool has_room = !has_released && stream->wants_room && stream->window > 0;
    bool delivers = !has_released && !has_room && stream->pushes && !stream->paused;
    struct packet *packet = delivers ? pop_locked(stream) : NULL;
    bool has_ended =
        delivers && !packet && end_of_input_locked(stream) != SHUNT_OK && !stream->told_of_end;

    stream->released = released;
    if (has_room)
        stream->wants_room = false;
    if (delivers)
        stream_let_go(stream);
    flush_locked(stream);
    stream_land_ahead_locked(stream);
    settle_locked(stream);
    if (has_released || has_room || (packet && can_take_locked(stream)))
        stream_poke(stream);
    unlock(stream);

    if (has_released) {
        stream->events->released(stream, released);
    } else if (has_room) {
        stream->events->writable(stream);
    } else if (packet) {
        deliver(stream, packet);
    } else if (has_ended) {
        stream->told_of_end = true;
        stream->events->input_ended(stream);
    }
}

static void run_service(struct task *task)
{
    serve(container_of(task, struct stream, service));
}

static void run_post(struct task *task)
{
    serve(container_of(task, struct stream, post));
}

struct stream *stream_new(struct scheduler *scheduler, const struct stream_events *events,
                          void *owner, const shunt_message_type *incoming, size_t max_message)
{
    struct stream *stream = malloc(sizeof *stream);

    if (!stream)
        return NULL;
    *stream = (struct stream){
        .events = events,
        .owner = owner,
        .scheduler = scheduler,
        .incoming = incoming,
        .service.run = run_service,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .post.run = run_post,
        .window = STREAM_MIN_WINDOW,
        .max_message = max_message,
        .half_window = STREAM_MIN_WINDOW / 2,
    };
    list_init(&stream->receipts);
    list_init(&stream->unlanded);
    list_init(&stream->loans);
    arena_init(&stream->arena, NULL, 0);
    return stream;
}

static void clear_inbox(struct stream *stream)
{
    while (stream->inbox.first)
        stream_drop_packet(packet_pop(&stream->inbox));
}

void stream_free(struct stream *stream)
{
    if (!stream)
        return;
    lock(stream); /* the worker may not have left stream_finish() yet */
    unlock(stream);
    clear_inbox(stream);
    packet_queue_clear(&stream->outgoing);
    stream_let_go(stream);
    arena_release(&stream->arena);
    pthread_cond_destroy(&stream->changed);
    pthread_mutex_destroy(&stream->lock);
    free(stream);
}

void stream_attach(struct stream *stream, struct connection *connection, struct sender *sender)
{
    lock(stream);
    stream->connection = connection;
    stream->sender = sender;
    stream->window += connection->terms.stream_window - STREAM_MIN_WINDOW;
    stream->half_window = connection->terms.stream_window / 2;
    stream->max_message = connection->terms.max_message;
    stream->inline_max = connection->outbox.detacher.inline_max;
    flush_locked(stream);
    if (stream->wants_room)
        stream_poke(stream);
    pthread_cond_broadcast(&stream->changed);
    unlock(stream);
}

static void leave_connection_locked(struct stream *stream)
{
    if (stream->connection)
        budget_refund(&stream->connection->budget, stream->charged);
    stream->charged = 0;
    stream->connection = NULL;
    stream->sender = NULL;
    packet_queue_clear(&stream->outgoing);
}

static shunt_status as_stream_status(shunt_status status)
{
    return status == SHUNT_OK ? SHUNT_END_OF_STREAM : status;
}

void stream_detach(struct stream *stream)
{
    lock(stream);
    leave_connection_locked(stream);
    stream_recall_loans_locked(stream);
    unlock(stream);
}

void stream_end_output(struct stream *stream, shunt_status status)
{
    lock(stream);
    stream->output_status = as_stream_status(status);
    stream->wants_room = false;
    pthread_cond_broadcast(&stream->changed);
    unlock(stream);
}

static void finish_locked(struct stream *stream, shunt_status status, bool discard)
{
    leave_connection_locked(stream);
    stream_end_reads(stream, SHUNT_CANCELLED);
    stream->finished = true;
    task_cancel(&stream->service);
    scheduler_unpost(stream->scheduler, &stream->post);
    if (discard)
        clear_inbox(stream);
    stream->input_status = stream->output_status = as_stream_status(status);
    pthread_cond_broadcast(&stream->changed);
}

void stream_finish(struct stream *stream, shunt_status status, bool discard,
                   void (*publish)(void *owner))
{
    lock(stream);
    finish_locked(stream, status, discard);
    stream_recall_loans_locked(stream);
    if (publish)
        publish(stream->owner);
    unlock(stream);
}

bool stream_finish_lending(struct stream *stream)
{
    lock(stream);
    flush_locked(stream);
    if (!stream->connection)
        stream_recall_loans_locked(stream);
    finish_locked(stream, SHUNT_OK, true);
    bool is_lending = !lends_nothing_locked(stream);
    unlock(stream);
    return is_lending;
}
