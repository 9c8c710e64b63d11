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
    *outbox = (struct outbox){.lane = lane, .scheduler = scheduler, .flush.run = run_flush};
    list_init(&outbox->ready);
    list_init(&outbox->need_a_track);
}

void outbox_close(struct outbox *outbox)
{
    outbox_drop(outbox, &outbox->control);
    task_cancel(&outbox->flush);
    outbox->lane = NULL;
}

size_t outbox_try(struct outbox *outbox, const struct envelope *envelope)
{
    size_t size = outbox_congested(outbox) ? 0 : envelope_size(envelope);

    if (size == 0 || size > outbox->lane->max_frame)
        return 0;
    return outbox_try_within(outbox, envelope, size);
}

static void give_turn(struct outbox *outbox, struct sender *sender)
{
    if (list_linked(&sender->link))
        return;
    if (sender == &outbox->control)
        list_prepend(&outbox->ready, &sender->link);
    else
        list_append(&outbox->ready, &sender->link);
}

static void schedule(struct outbox *outbox, struct sender *sender)
{
    give_turn(outbox, sender);
    scheduler_defer(outbox->scheduler, &outbox->flush);
}

void outbox_push(struct outbox *outbox, struct sender *sender, struct packet *packet)
{
    memcpy(packet->bytes + offsetof(struct frame_header, slot), &sender->slot, sizeof sender->slot);
    outbox->has_sent_message |= !sender->produce && !(packet_header(packet).flags & FRAME_HAS_BULK);
    packet_push(&sender->packets, packet);
    sender->queued += packet->size;
    budget_charge(outbox->budget, packet->size);
    schedule(outbox, sender);
}

void outbox_push_last(struct outbox *outbox, struct sender *sender, struct frame_header header)
{
    sender->last = header;
    sender->last.slot = sender->slot;
    schedule(outbox, sender);
}

void outbox_give_up(struct outbox *outbox, struct sender *sender, struct frame_header header)
{
    outbox_drop(outbox, sender);
    list_prepend(&outbox->ready, &sender->link);
    outbox_push_last(outbox, sender, header);
}

void outbox_push_producer(struct outbox *outbox, struct sender *sender)
{
    sender->can_produce = true;
    schedule(outbox, sender);
}

bool outbox_holds_only_streams(const struct outbox *outbox)
{
    list_for_each (link, &outbox->ready)
        if (!container_of(link, struct sender, link)->is_stream)
            return false;
    return true;
}

void outbox_push_credit(struct outbox *outbox, struct sender *sender, uint32_t credit)
{
    sender->credit += credit;
    schedule(outbox, sender);
}

struct packet *outbox_recall(struct outbox *outbox, struct sender *sender)
{
    struct packet *packet = packet_pop(&sender->packets);

    if (!packet)
        return NULL;
    sender->queued -= packet->size;
    budget_refund(outbox->budget, packet->size);
    if (sender->track) {
        outbox->taken_tracks &= ~(1U << (sender->track - 1));
        list_move_all(&outbox->ready, &outbox->need_a_track);
    }
    sender->track = 0;
    sender->offset = 0;
    return packet;
}

void outbox_drop_slowly(struct outbox *outbox, struct sender *sender)
{
    while (sender->packets.first)
        packet_free(outbox_recall(outbox, sender));
    sender->credit = 0;
    sender->can_produce = false;
    sender->last.type = FRAME_NONE;
    list_remove(&sender->link);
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

static size_t write_part(shunt_lane *lane, struct sender *sender)
{
    const struct packet *packet = sender->packets.first;
    size_t left = packet->size - sender->offset, room;
    size_t least = min_size(FRAME_HEADER_SIZE + left, lane->max_frame / 2);
    uint8_t *out = lane->ops->reserve(lane, least, &room);

    if (!out)
        return LANE_FULL;

    size_t size = min_size(left, room - FRAME_HEADER_SIZE);
    struct frame_header header = {
        .type = sender->offset == 0 ? FRAME_BEGIN : FRAME_MORE,
        .code = (uint16_t)(sender->track - 1),
        .slot = sender->slot,
        .arg = (uint32_t)packet->size,
    };
    memcpy(out, &header, FRAME_HEADER_SIZE);
    memcpy(out + FRAME_HEADER_SIZE, packet->bytes + sender->offset, size);
    lane->ops->commit(lane, FRAME_HEADER_SIZE + size);
    sender->offset += size;
    return FRAME_HEADER_SIZE + size;
}

static size_t write_next(struct outbox *outbox, struct sender *sender)
{
    const struct packet *packet = sender->packets.first;
    size_t size;

    if (sender->credit) {
        struct frame_header header = {FRAME_CREDIT, .slot = sender->slot, .arg = sender->credit};

        size = write_bytes(outbox->lane, &header, FRAME_HEADER_SIZE);
        sender->credit = size ? 0 : sender->credit;
    } else if (!packet && sender->can_produce) {
        size = sender->produce(sender, outbox->lane);
    } else if (!packet) {
        size = write_bytes(outbox->lane, &sender->last, FRAME_HEADER_SIZE);
        sender->last.type = size ? FRAME_NONE : sender->last.type;
    } else {
        size = sender->track ? write_part(outbox->lane, sender)
                             : write_bytes(outbox->lane, packet->bytes, packet->size);
        if (size && (!sender->track || sender->offset == packet->size))
            packet_free(outbox_recall(outbox, sender));
    }
    return size;
}

/* False if the sender's next frame needs a track and none is free. */
static bool claim_track(struct outbox *outbox, struct sender *sender)
{
    const struct packet *packet = sender->packets.first;

    if (sender->credit || sender->track || !packet || packet->size <= outbox->lane->max_frame)
        return true;

    unsigned track = (unsigned)__builtin_ctz(~outbox->taken_tracks);
    if (track >= FRAME_TRACKS)
        return false;
    outbox->taken_tracks |= 1U << track;
    sender->track = track + 1;
    return true;
}

static bool has_more(const struct sender *sender)
{
    return sender->credit || sender->packets.first || sender->can_produce ||
           sender->last.type != FRAME_NONE;
}

static void end_turn(struct outbox *outbox, struct sender *sender)
{
    list_remove(&sender->link);
    if (has_more(sender))
        give_turn(outbox, sender);
    else if (sender->drained)
        sender->drained(sender);
}

NOINLINE static void write_waiting(struct outbox *outbox)
{
    for (size_t total = 0; outbox_congested(outbox);) {
        struct sender *sender = container_of(outbox->ready.next, struct sender, link);

        if (total >= BYTES_PER_FLUSH) {
            scheduler_defer(outbox->scheduler, &outbox->flush);
            return;
        }
        if (!claim_track(outbox, sender)) {
            list_remove(&sender->link);
            list_append(&outbox->need_a_track, &sender->link);
            continue;
        }

        size_t size = write_next(outbox, sender);
        if (size == LANE_FULL) {
            outbox->blocked(outbox);
            return;
        }
        total += size;
        outbox->written += size;
        end_turn(outbox, sender);
    }
    outbox->has_caught_up = true;
}

void outbox_flush(struct outbox *outbox)
{
    if (unlikely(outbox_congested(outbox)))
        write_waiting(outbox);
    outbox->lane->ops->flush(outbox->lane);
}
