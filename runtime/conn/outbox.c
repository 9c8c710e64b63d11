#include "conn/outbox.h"

enum {
    BYTES_PER_FLUSH = 128 * 1024,
    LANE_FULL = 0
};

static void run_flush(struct task *task)
{
    outbox_flush(container_of(task, struct outbox, flush));
}

void outbox_init(struct outbox *outbox, shunt_lane *lane, struct scheduler *scheduler)
{
    *outbox = (struct outbox){
        .lane = lane, .scheduler = scheduler, .flush = {.run = run_flush, .is_flush = true}};
    list_init(&outbox->ready);
    list_init(&outbox->need_a_track);
    list_init(&outbox->held);
}

void outbox_close(struct outbox *outbox)
{
    outbox_drop(outbox, &outbox->control);
    task_cancel(&outbox->flush);
    outbox->lane = NULL;
}

size_t outbox_measure(const struct outbox *outbox, const struct envelope *envelope)
{
    size_t size = outbox_congested(outbox) ? 0 : envelope_size(envelope);

    return size <= outbox->lane->max_frame ? size : 0;
}

static void give_turn(struct outbox *outbox, struct send_queue *sendq)
{
    if (list_linked(&sendq->link))
        return;
    if (sendq == &outbox->control)
        list_prepend(&outbox->ready, &sendq->link);
    else
        list_append(&outbox->ready, &sendq->link);
}

static void schedule(struct outbox *outbox, struct send_queue *sendq)
{
    give_turn(outbox, sendq);
    outbox_defer_flush(outbox);
}

static size_t reply_size(const struct frame_buf *buf)
{
    return frame_buf_header(buf).type == FRAME_REPLY ? buf->size : 0;
}

void outbox_push(struct outbox *outbox, struct send_queue *sendq, struct frame_buf *buf)
{
    memcpy(buf->bytes + offsetof(struct frame_header, slot), &sendq->slot, sizeof sendq->slot);
    outbox->has_sent_message |= !sendq->produce && !(frame_buf_header(buf).flags & FRAME_HAS_BULK);
    frame_queue_push(&sendq->bufs, buf);
    sendq->queued += buf->size;
    outbox->reply_bytes += reply_size(buf);
    budget_charge(outbox->budget, buf->size);
    schedule(outbox, sendq);
}

void outbox_push_last(struct outbox *outbox, struct send_queue *sendq, struct frame_header header)
{
    sendq->last = header;
    sendq->last.slot = sendq->slot;
    schedule(outbox, sendq);
}

void outbox_give_up(struct outbox *outbox, struct send_queue *sendq, struct frame_header header)
{
    outbox_drop(outbox, sendq);
    list_prepend(&outbox->ready, &sendq->link);
    outbox_push_last(outbox, sendq, header);
}

void outbox_push_producer(struct outbox *outbox, struct send_queue *sendq)
{
    sendq->can_produce = true;
    schedule(outbox, sendq);
}

void outbox_hold_calls(struct outbox *outbox, bool holds)
{
    outbox->holds_calls = holds;
    if (holds)
        return;
    list_move_all(&outbox->ready, &outbox->held);
    outbox_defer_flush(outbox);
}

bool outbox_holds_only_streams(const struct outbox *outbox)
{
    list_for_each (link, &outbox->ready)
        if (!container_of(link, struct send_queue, link)->is_stream)
            return false;
    return true;
}

/* Credit that waited here would make every frame behind it wait too, on the heap. */
void outbox_push_credit(struct outbox *outbox, struct send_queue *sendq, uint32_t credit)
{
    struct frame_header header = {FRAME_CREDIT, .slot = sendq->slot, .arg = credit};

    if (outbox->lane && !outbox_congested(outbox) && lane_write(outbox->lane, header, NULL, 0)) {
        outbox_defer_flush(outbox);
        return;
    }
    sendq->credit += credit;
    schedule(outbox, sendq);
}

/* Only the first in line, or many large frames would take quadratic time. */
static void offer_free_track(struct outbox *outbox)
{
    if (!list_empty(&outbox->need_a_track) && outbox->taken_tracks != (1U << FRAME_TRACKS) - 1)
        list_append(&outbox->ready, list_pop(&outbox->need_a_track));
}

struct frame_buf *outbox_recall(struct outbox *outbox, struct send_queue *sendq)
{
    struct frame_buf *buf = frame_queue_pop(&sendq->bufs);

    if (!buf)
        return NULL;
    sendq->queued -= buf->size;
    outbox->reply_bytes -= reply_size(buf);
    budget_refund(outbox->budget, buf->size);
    if (sendq->track)
        outbox->taken_tracks &= ~(1U << (sendq->track - 1));
    offer_free_track(outbox);
    sendq->track = 0;
    sendq->offset = 0;
    return buf;
}

void outbox_drop_slowly(struct outbox *outbox, struct send_queue *sendq)
{
    while (sendq->bufs.first)
        frame_buf_free(outbox_recall(outbox, sendq));
    sendq->credit = 0;
    sendq->can_produce = false;
    sendq->last.type = FRAME_NONE;
    list_remove(&sendq->link);
}

/* Each write_*() writes one frame and returns its size, or LANE_FULL. */
static size_t write_bytes(shunt_lane *lane, const void *frame, size_t size)
{
    size_t room;
    void *out = lane->ops->reserve(lane, size, &room);

    if (!out)
        return LANE_FULL;
    memcpy(out, frame, size);
    lane->ops->commit(lane, size);
    return size;
}

static size_t write_part(shunt_lane *lane, struct send_queue *sendq)
{
    const struct frame_buf *buf = sendq->bufs.first;
    size_t left = buf->size - sendq->offset, room;
    size_t least = min_size(FRAME_HEADER_SIZE + left, lane_part_size(lane));
    uint8_t *out = lane->ops->reserve(lane, least, &room);

    if (!out)
        return LANE_FULL;

    size_t size = min_size(left, min_size(room, PART_MAX) - FRAME_HEADER_SIZE);
    struct frame_header header = {
        .type = sendq->offset == 0 ? FRAME_BEGIN : FRAME_MORE,
        .code = (uint16_t)(sendq->track - 1),
        .slot = sendq->slot,
        .arg = (uint32_t)buf->size,
    };
    memcpy(out, &header, FRAME_HEADER_SIZE);
    memcpy(out + FRAME_HEADER_SIZE, buf->bytes + sendq->offset, size);
    lane->ops->commit(lane, FRAME_HEADER_SIZE + size);
    sendq->offset += size;
    return FRAME_HEADER_SIZE + size;
}

static size_t write_next(struct outbox *outbox, struct send_queue *sendq)
{
    const struct frame_buf *buf = sendq->bufs.first;
    size_t size;

    if (sendq->credit) {
        struct frame_header header = {FRAME_CREDIT, .slot = sendq->slot, .arg = sendq->credit};

        size = write_bytes(outbox->lane, &header, FRAME_HEADER_SIZE);
        sendq->credit = size ? 0 : sendq->credit;
    } else if (!buf && sendq->can_produce) {
        size = sendq->produce(sendq, outbox->lane);
    } else if (!buf) {
        size = write_bytes(outbox->lane, &sendq->last, FRAME_HEADER_SIZE);
        sendq->last.type = size ? FRAME_NONE : sendq->last.type;
    } else {
        size = sendq->track ? write_part(outbox->lane, sendq)
                            : write_bytes(outbox->lane, buf->bytes, buf->size);
        if (size && (!sendq->track || sendq->offset == buf->size))
            frame_buf_free(outbox_recall(outbox, sendq));
    }
    return size;
}

/* False if the sender's next frame needs a track and none is free. */
static bool claim_track(struct outbox *outbox, struct send_queue *sendq)
{
    const struct frame_buf *buf = sendq->bufs.first;

    if (sendq->credit || sendq->track || !buf || buf->size <= outbox->lane->max_frame)
        return true;

    unsigned track = (unsigned)__builtin_ctz(~outbox->taken_tracks);
    if (track >= FRAME_TRACKS)
        return false;
    outbox->taken_tracks |= 1U << track;
    sendq->track = track + 1;
    return true;
}

/* One that has a track goes on, or it could keep that from a stream's messages. */
static bool is_held(const struct outbox *outbox, const struct send_queue *sendq)
{
    const struct frame_buf *buf = sendq->bufs.first;

    return outbox->holds_calls && !sendq->track && buf &&
           frame_buf_header(buf).type == FRAME_CALL &&
           (sendq->is_stream || buf->size > FRAME_HEADER_SIZE + UNCHARGED_MAX);
}

/* A call that is held may have been offered a track, which then goes to the next in line. */
static bool set_aside_if_blocked(struct outbox *outbox, struct send_queue *sendq)
{
    bool holds = is_held(outbox, sendq);

    if (!holds && claim_track(outbox, sendq))
        return false;
    list_remove(&sendq->link);
    list_append(holds ? &outbox->held : &outbox->need_a_track, &sendq->link);
    offer_free_track(outbox);
    return true;
}

static bool has_more(const struct send_queue *sendq)
{
    return sendq->credit || sendq->bufs.first || sendq->can_produce ||
           sendq->last.type != FRAME_NONE;
}

static void end_turn(struct outbox *outbox, struct send_queue *sendq)
{
    list_remove(&sendq->link);
    if (has_more(sendq))
        give_turn(outbox, sendq);
    else if (sendq->drained)
        sendq->drained(sendq);
}

NOINLINE static void write_waiting(struct outbox *outbox)
{
    for (size_t total = 0; outbox_congested(outbox);) {
        struct send_queue *sendq = container_of(outbox->ready.next, struct send_queue, link);

        if (total >= BYTES_PER_FLUSH) {
            outbox_defer_flush(outbox);
            return;
        }
        if (set_aside_if_blocked(outbox, sendq))
            continue;

        size_t size = write_next(outbox, sendq);
        if (size == LANE_FULL) {
            outbox->blocked(outbox);
            return;
        }
        total += size;
        outbox->written += size;
        end_turn(outbox, sendq);
    }
    outbox->has_caught_up = true;
}

void outbox_flush(struct outbox *outbox)
{
    if (unlikely(outbox_congested(outbox)))
        write_waiting(outbox);
    outbox->lane->ops->flush(outbox->lane);
}
