/* A stream's sending half. */
#include <stdio.h>

#include "base/error.h"
#include "rpc/stream_parts.h"

static void discard_buf(struct frame_buf *buf)
{
    bulk_tx_free(buf->tx);
    frame_buf_free(buf);
}

static shunt_status send_buf(struct stream *stream, struct frame_buf *buf, bool on_worker)
{
    stream_lock(stream);
    shunt_status status = stream->output_status;
    if (status == SHUNT_OK) {
        stream->window -= (int64_t)stream_buf_cost(buf);
        stream_enqueue_locked(stream, buf);
        if (buf->tx)
            stream_keep_tx_locked(stream, buf->tx);
        stream->sent++;
        if (stream->tells_released)
            stream_notify_locked(stream);
        if (on_worker)
            stream_flush_locked(stream);
        else if (stream->outgoing.first == buf)
            stream_notify_locked(stream);
    }
    stream_unlock(stream);
    if (status != SHUNT_OK)
        discard_buf(buf);
    return status;
}

shunt_status stream_check_sends_locked(const struct stream *stream)
{
    if (likely(stream->send_failure == SHUNT_OK))
        return SHUNT_OK;
    return shunt_error(stream->send_failure, "%s",
                       stream->send_failure_text ? stream->send_failure_text : "out of memory");
}

static shunt_status stream_check_sends(struct stream *stream)
{
    stream_lock(stream);
    shunt_status status = stream_check_sends_locked(stream);
    stream_unlock(stream);
    return status;
}

/* A sender that ignores the result must not end its stream well with a message missing. */
COLD static shunt_status fail_sends(struct stream *stream, shunt_status status)
{
    char *text = strdup(shunt_last_error());

    stream_lock(stream);
    stream->send_failure = status;
    stream->send_failure_text = text;
    stream_notify_locked(stream);
    stream_unlock(stream);
    return status;
}

shunt_status stream_check_end(struct stream *stream, bool hears_of_room)
{
    if (!stream->was_last_refused || hears_of_room || stream->send_failure != SHUNT_OK)
        return stream_check_sends(stream);
    return fail_sends(
        stream,
        shunt_error(
            SHUNT_INTERNAL,
            "the sender ended its stream without its last message, which got SHUNT_WOULD_BLOCK; "
            "set on_writable and send it again from there, or use the send that waits"));
}

static bool measure_and_send(struct stream *stream, const struct envelope *envelope)
{
    size_t size =
        stream->can_send_in_place ? outbox_measure(&stream->connection->outbox, envelope) : 0;

    return size && stream_send_in_place(stream, *envelope, size);
}

shunt_status stream_send(struct stream *stream, const struct envelope *envelope, unsigned flags,
                         shunt_status *refusal)
{
    struct frame_buf *buf;

    if (unlikely(stream->send_failure)) /* only the sender writes it */
        return stream_check_sends(stream);
    *refusal = SHUNT_OK;
    if ((flags & SEND_ON_WORKER) && measure_and_send(stream, envelope))
        return SHUNT_OK;
    stream_lock(stream);
    bool is_closed = stream->output != OUTPUT_OPEN;
    *refusal = stream->output_status;
    if (*refusal == SHUNT_OK && !is_closed && !stream_has_room_locked(stream)) {
        stream->wants_room = true;
        *refusal = SHUNT_WOULD_BLOCK;
    }
    stream->was_last_refused = *refusal == SHUNT_WOULD_BLOCK;

    size_t max_message = stream->max_message, inline_max = stream->inline_max;
    stream_unlock(stream);

    if (*refusal != SHUNT_OK)
        return SHUNT_OK;
    if (is_closed)
        return shunt_error(SHUNT_FAILED_PRECONDITION, "the stream has been closed for sending");

    shunt_status status = envelope_pack(envelope, max_message, inline_max, &buf);
    if (status != SHUNT_OK)
        return status;
    status = bulk_tx_count_forwards(buf->tx, stream->copy_limits.forwards);
    if (status == SHUNT_OK && !(flags & SEND_BORROWS))
        status = bulk_tx_copy_plain(buf->tx, stream->copy_limits);
    if (status != SHUNT_OK) {
        discard_buf(buf);
        return fail_sends(stream, shunt_error(status, "a %s in the stream could not be sent: %s",
                                              envelope->type->name, shunt_last_error()));
    }
    *refusal = send_buf(stream, buf, flags & SEND_ON_WORKER);
    return SHUNT_OK;
}

void stream_close_output(struct stream *stream)
{
    struct scheduler *scheduler = stream->scheduler;
    bool is_visiting = owner_try_visit(scheduler);

    stream_lock(stream);
    if (stream->output == OUTPUT_OPEN) {
        stream->output = OUTPUT_CLOSE_QUEUED;
        stream->wants_room = false;
        stream_notify_locked(stream);
    }
    if (is_visiting)
        stream_flush_locked(stream);
    stream_unlock(stream);
    if (!is_visiting)
        return;
    burst_flush(scheduler, scheduler_now(scheduler));
    owner_release(scheduler);
}

bool stream_has_sent(struct stream *stream)
{
    stream_lock(stream);
    bool has_sent = stream_sent_locked(stream) > stream->outgoing_count;
    stream_unlock(stream);
    return has_sent;
}

bool stream_receive_credit(struct stream *stream, uint32_t credit)
{
    if (credit + stream->sendq->queued > stream->uncredited)
        return false;
    stream->uncredited -= credit;
    stream_lock(stream);
    stream->window += credit;
    stream_flush_locked(stream);
    stream_signal_locked(stream);
    if (stream->wants_room)
        stream_wake(stream);
    stream_unlock_and_check_sent(stream);
    return true;
}

bool stream_was_wanting_room(struct stream *stream)
{
    stream_lock(stream);
    bool wanted = stream->wants_room;
    stream->wants_room = false;
    stream_unlock(stream);
    return wanted;
}
