/* A stream's life, its waits, and the worker's service of it. */
#include "rpc/stream_parts.h"

enum {
    EVENTS_PER_TURN = 32
};

/* Under the lock, so that no post can follow stream_finish(). */
void stream_notify_locked(struct stream *stream)
{
    if (stream->finished)
        return;
    if (scheduler_runs_here(stream->scheduler))
        scheduler_defer(stream->scheduler, &stream->service);
    else
        scheduler_post(stream->scheduler, &stream->post);
}

void stream_wake(struct stream *stream)
{
    if (!stream->finished)
        scheduler_defer(stream->scheduler, &stream->service);
}

/* ---- Waiting ---- */

static bool can_send_locked(const struct stream *stream)
{
    return stream_has_room_locked(stream) || stream->output != OUTPUT_OPEN ||
           stream->output_status != SHUNT_OK;
}

static bool bulk_is_released_locked(const struct stream *stream)
{
    return list_empty(&stream->txs);
}

static bool holds(struct stream *stream, bool (*condition)(const struct stream *), bool wait)
{
    stream_lock(stream);
    while (wait && !condition(stream))
        pthread_cond_wait(&stream->changed, &stream->lock);
    bool result = condition(stream);
    stream_unlock(stream);
    return result;
}

bool stream_can_send(struct stream *stream)
{
    return holds(stream, can_send_locked, false);
}

bool stream_can_take(struct stream *stream)
{
    return holds(stream, stream_can_take_locked, false);
}

bool stream_bulk_is_released(struct stream *stream)
{
    return holds(stream, bulk_is_released_locked, false);
}

static bool is_flushed_locked(const struct stream *stream)
{
    return !stream->outgoing.first && bulk_is_released_locked(stream);
}

bool stream_is_flushed(struct stream *stream)
{
    return holds(stream, is_flushed_locked, false);
}

void stream_await_returns(struct stream *stream)
{
    holds(stream, bulk_is_released_locked, true);
}

void stream_await_send(struct stream *stream)
{
    holds(stream, can_send_locked, true);
}

static void begin_take_locked(struct stream *stream)
{
    stream->has_waiter = true;
    if (stream->inbox.first && !stream_can_take_locked(stream))
        stream_notify_locked(stream); /* the message's bulk may not have been asked for yet */
}

void stream_await_take(struct stream *stream)
{
    stream_lock(stream);
    begin_take_locked(stream);
    while (!stream_can_take_locked(stream))
        pthread_cond_wait(&stream->changed, &stream->lock);
    stream->has_waiter = false;
    stream_unlock(stream);
}

bool stream_await_take_until(struct stream *stream, shunt_time deadline)
{
    struct timespec until = timespec_of(deadline);

    stream_lock(stream);
    begin_take_locked(stream);
    while (!stream_can_take_locked(stream) && !stream->is_interrupted &&
           pthread_cond_timedwait(&stream->changed, &stream->lock, &until) == 0)
        continue;

    bool can_take = stream_can_take_locked(stream);
    stream->is_interrupted &= can_take;
    stream->has_waiter = !can_take; /* so that its bulk is fetched meanwhile */
    stream_unlock(stream);
    return can_take;
}

void stream_interrupt_take(struct stream *stream)
{
    stream_lock(stream);
    stream->is_interrupted = true;
    pthread_cond_broadcast(&stream->changed);
    stream_unlock(stream);
}

/* ---- The worker's part ---- */

/* Unlocks. */
COLD static void raise_send_failure_locked(struct stream *stream)
{
    shunt_status status = stream_check_sends_locked(stream);

    stream->told_of_send_failure = true;
    stream_unlock(stream);
    stream->events->send_failed(stream, status);
}

/* Raises at most one event, as its last act, and comes back if there may be another. */
static void serve(struct stream *stream)
{
    stream_lock(stream);
    if (unlikely(stream->send_failure) && !stream->told_of_send_failure) {
        raise_send_failure_locked(stream);
        return;
    }

    uint64_t released = stream->tells_released ? stream_released_locked(stream) : stream->released;
    bool has_released = released > stream->released;
    bool has_room = !has_released && stream->wants_room && stream_has_room_locked(stream);
    bool delivers = !has_released && !has_room && stream->pushes && !stream->paused;
    struct frame_buf *buf = delivers ? stream_pop_locked(stream) : NULL;
    bool has_ended =
        delivers && !buf && stream_end_of_input_locked(stream) != SHUNT_OK && !stream->told_of_end;

    stream->released = released;
    if (has_room)
        stream->wants_room = false;
    if (delivers)
        stream_let_go_locked(stream);
    if (stream->output != OUTPUT_OPEN) /* another thread may have closed it */
        waiter_notify(stream->scheduler, stream->sender_waiter);
    stream_flush_locked(stream);
    stream_prefetch_locked(stream, buf != NULL); /* its callback may pause */
    stream_settle_locked(stream);
    if (has_released || has_room ||
        (buf && (stream->inbox.first || stream_can_take_locked(stream))))
        stream_wake(stream);
    stream_unlock(stream);

    if (has_released) {
        stream->events->released(stream, released);
    } else if (has_room) {
        stream->events->writable(stream);
    } else if (buf) {
        stream_deliver(stream, buf);
    } else if (has_ended) {
        stream->told_of_end = true;
        stream->events->input_ended(stream);
    }
}

/* Several events in a row, so that what their callbacks send leaves together. */
static void run_service(struct task *task)
{
    struct stream *stream = container_of(task, struct stream, service);
    bool is_served = true;

    if (stream->connection && backlog_take_task(stream->connection, task))
        return;
    stream->is_served = &is_served;
    for (int events = 0; events < EVENTS_PER_TURN; events++) {
        task_cancel(task);
        serve(stream);
        if (!is_served)
            return;
        stream_after_message(stream);
        if (!list_linked(&task->link))
            break;
        scheduler_count_callback(stream->scheduler);
        if (!is_served)
            return;
        if (scheduler_is_overdue(stream->scheduler))
            break;
    }
    stream->is_served = NULL;
}

static void run_post(struct task *task)
{
    run_service(&container_of(task, struct stream, post)->service);
}

static void init_on_monotonic_clock(pthread_cond_t *condition)
{
    pthread_condattr_t attributes;

    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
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
        .post.run = run_post,
        .window = STREAM_MIN_WINDOW,
        .max_message = max_message,
        .half_window = STREAM_MIN_WINDOW / 2,
    };
    init_on_monotonic_clock(&stream->changed);
    list_init(&stream->rxs);
    list_init(&stream->unfetched);
    list_init(&stream->txs);
    arena_init(&stream->arena, NULL, 0);
    return stream;
}

static void clear_inbox(struct stream *stream)
{
    while (stream->inbox.first)
        stream_drop_buf(frame_queue_pop(&stream->inbox));
}

void stream_discard_input(struct stream *stream, shunt_status status)
{
    stream_lock(stream);
    clear_inbox(stream);
    stream->input_status = status;
    stream_unlock(stream);
}

void stream_free(struct stream *stream)
{
    if (!stream)
        return;
    stream_lock(stream); /* the worker may not have left stream_finish() yet */
    stream_unlock(stream);
    clear_inbox(stream);
    stream_clear_queue_locked(stream);
    stream_let_go(stream);
    arena_release(&stream->arena);
    free(stream->send_failure_text);
    pthread_cond_destroy(&stream->changed);
    pthread_mutex_destroy(&stream->lock);
    free(stream);
}

void stream_attach(struct stream *stream, struct connection *connection, struct send_queue *sendq)
{
    stream_lock(stream);
    stream->connection = connection;
    stream->sendq = sendq;
    stream->window += connection->params.stream_window - STREAM_MIN_WINDOW;
    stream->half_window = connection->params.stream_window / 2;
    stream->max_message = connection->params.max_message;
    stream->max_decoded = codec_budget(0) + connection->budget.limit;
    stream->inline_max = connection->outbox.detacher.inline_max;
    stream_flush_locked(stream);
    if (stream->wants_room)
        stream_wake(stream);
    stream_signal_locked(stream);
    stream_unlock(stream);
}

static void refund_input_locked(struct stream *stream)
{
    if (stream->connection)
        budget_refund(&stream->connection->budget, stream->charged);
    stream_uncount_locked(stream);
    stream->charged = 0;
}

static void leave_connection_locked(struct stream *stream)
{
    refund_input_locked(stream);
    stream->connection = NULL;
    stream->sendq = NULL;
    stream_clear_queue_locked(stream);
}

static shunt_status as_stream_status(shunt_status status)
{
    return status == SHUNT_OK ? SHUNT_END_OF_STREAM : status;
}

void stream_detach(struct stream *stream)
{
    stream_lock(stream);
    leave_connection_locked(stream);
    stream_unlock(stream);
}

void stream_end_output(struct stream *stream, shunt_status status)
{
    stream_lock(stream);
    stream->output_status = as_stream_status(status);
    stream->wants_room = false;
    stream_drop_unsent_locked(stream);
    stream_signal_locked(stream);
    stream_unlock(stream);
}

static void finish_locked(struct stream *stream, shunt_status status, bool discard)
{
    refund_input_locked(stream);
    stream_end_reads(stream, SHUNT_CANCELLED);
    stream->finished = true;
    if (stream->is_served)
        *stream->is_served = false;
    stream->is_served = NULL;
    task_cancel(&stream->service);
    scheduler_unpost(stream->scheduler, &stream->post);
    if (discard)
        clear_inbox(stream);
    stream->input_status = stream->output_status = as_stream_status(status);
    stream_signal_locked(stream);
}

void stream_finish(struct stream *stream, shunt_status status, bool discard,
                   void (*publish)(void *owner))
{
    stream_lock(stream);
    leave_connection_locked(stream);
    finish_locked(stream, status, discard);
    stream_recall_txs_locked(stream);
    if (publish)
        publish(stream->owner);
    stream_unlock(stream);
}

bool stream_finish_sending(struct stream *stream)
{
    stream_lock(stream);
    stream_flush_locked(stream);
    if (!stream->connection)
        stream_recall_txs_locked(stream);
    finish_locked(stream, SHUNT_OK, true);
    bool is_sent = is_flushed_locked(stream);
    if (is_sent)
        leave_connection_locked(stream);
    stream_unlock(stream);
    return !is_sent;
}

void stream_unlock_and_check_sent(struct stream *stream)
{
    bool is_sent = stream->finished && is_flushed_locked(stream);

    if (is_sent)
        leave_connection_locked(stream);
    stream_unlock(stream);
    if (is_sent)
        stream->events->all_returned(stream);
}

void stream_recall_txs(struct stream *stream)
{
    stream_lock(stream);
    leave_connection_locked(stream);
    stream_recall_txs_locked(stream);
    stream_unlock(stream);
}
