/*
 * The sending half of a connection. Frames are encoded straight into the lane while it has room.
 * The rest wait with their call's sender, and senders take turns a frame each, so that a large
 * message, which goes in parts, delays nobody for long.
 */
#ifndef CONN_OUTBOX_H
#define CONN_OUTBOX_H

#include "conn/budget.h"
#include "wire/envelope.h"
#include "wire/lane.h"

/* What one call has yet to send, in this order. Only frame_bufs allocate. Zeroed is idle. */
struct send_queue {
    struct list link; /* linked while there is anything */
    uint32_t slot;
    uint32_t credit;
    struct frame_queue bufs;
    struct frame_header last; /* a frame with no body; FRAME_NONE if there is none */
    unsigned track;           /* 1 + the track of the first frame_buf, while it goes in parts */
    size_t offset;            /* how much of that has gone */
    size_t queued;            /* the frame_bufs' bytes */
    bool is_stream;           /* its window bounds what waits here, so a slow reader is no stall */
    /* Optional: told when all has been written. It must not call back into the program. */
    void (*drained)(struct send_queue *sendq);
    /* After the frame_bufs, while `can_produce`: writes one frame and returns its size, or 0. */
    size_t (*produce)(struct send_queue *sendq, shunt_lane *lane);
    bool can_produce;
};

struct outbox {
    shunt_lane *lane;
    struct list ready; /* senders, in turn */
    struct scheduler *scheduler;
    struct task flush;
    bool has_sent_message; /* one with no bulk_tx, since bulk or a drain last cleared this */
    size_t max_message;
    struct shunt_detacher detacher; /* with no room, so that such bulk sends a frame to be packed */
    struct send_queue control;      /* goes ahead of the others */
    struct list need_a_track;       /* senders of large frame_bufs, while all tracks are taken */
    bool holds_calls;
    struct list held;      /* senders whose CALL may not begin meanwhile */
    unsigned taken_tracks; /* a bit each */
    uint64_t written;      /* the bytes of frames that had to wait, to tell progress from a stall */
    bool has_caught_up;    /* nothing was left waiting, at some time since this was cleared */
    struct budget *budget;
    size_t reply_bytes;                     /* of the REPLY frames that wait */
    void (*blocked)(struct outbox *outbox); /* the lane has filled up */
};

/* Of a large frame or a piece. With smaller parts the reader starts while the writer goes on. */
enum {
    PART_MAX = 16 * 1024 + 60
};

/* The least room that is worth waiting for. */
static inline size_t lane_part_size(const shunt_lane *lane)
{
    return min_size(lane->max_frame / 2, PART_MAX);
}

/* Asking a lane for little keeps it from wrapping early. */
enum {
    OUTBOX_FIRST_TRY = 60
};

void outbox_init(struct outbox *outbox, shunt_lane *lane, struct scheduler *scheduler);

/* Forgets the lane. Every sender but the outbox's own must still be dropped by its owner. */
void outbox_close(struct outbox *outbox);

/* Writes what waits, as far as the lane and one round's allowance go, and flushes. */
void outbox_flush(struct outbox *outbox);

static inline bool outbox_congested(const struct outbox *outbox)
{
    return !list_empty(&outbox->ready);
}

static inline void outbox_defer_flush(struct outbox *outbox)
{
    scheduler_defer_flush(outbox->scheduler, &outbox->flush);
}

static ALWAYS_INLINE void outbox_commit(struct outbox *outbox, size_t size)
{
    outbox->lane->ops->commit(outbox->lane, size);
    outbox->has_sent_message = true;
    outbox_defer_flush(outbox);
}

/*
 * The lane's room for a frame of at least `size`, or NULL if the frame must go by outbox_push().
 * Measuring costs more than encoding, so callers try OUTBOX_FIRST_TRY before they measure.
 */
static ALWAYS_INLINE uint8_t *outbox_reserve(struct outbox *outbox, size_t size, size_t *room)
{
    return unlikely(outbox_congested(outbox))
               ? NULL
               : outbox->lane->ops->reserve(outbox->lane, size, room);
}

/* The frame's size. 0 if it needs more room, or cannot go at all, which envelope_pack() reports. */
static ALWAYS_INLINE size_t outbox_encode(struct outbox *outbox, const struct envelope *envelope,
                                          uint8_t *out, size_t room)
{
    return envelope_write(envelope, out, room, outbox->max_message, &outbox->detacher);
}

/* Reserves, encodes and commits. */
static ALWAYS_INLINE size_t outbox_try(struct outbox *outbox, const struct envelope *envelope,
                                       size_t size)
{
    size_t room;
    uint8_t *out = outbox_reserve(outbox, size, &room);

    size = likely(out) ? outbox_encode(outbox, envelope, out, room) : 0;
    if (likely(size))
        outbox_commit(outbox, size);
    return size;
}

/* The same for a frame that is encoded already. */
static ALWAYS_INLINE bool outbox_try_bytes(struct outbox *outbox, const void *frame, size_t size)
{
    size_t room;
    void *out = size <= outbox->lane->max_frame ? outbox_reserve(outbox, size, &room) : NULL;

    if (unlikely(!out))
        return false;
    memcpy(out, frame, size);
    outbox_commit(outbox, size);
    return true;
}

/* The size of a frame that the lane could take whole and next; else 0. */
size_t outbox_measure(const struct outbox *outbox, const struct envelope *envelope);

/* Takes the frame_buf, and stamps it with the sender's slot. */
void outbox_push(struct outbox *outbox, struct send_queue *sendq, struct frame_buf *buf);

/* Has a frame with no body follow the sender's frame_bufs, in place of an earlier such frame. */
void outbox_push_last(struct outbox *outbox, struct send_queue *sendq, struct frame_header header);

/*
 * Sends such a frame in place of all else. It goes first, so that the peer has it before another
 * large frame takes over the sender's track.
 */
void outbox_give_up(struct outbox *outbox, struct send_queue *sendq, struct frame_header header);

void outbox_push_producer(struct outbox *outbox, struct send_queue *sendq);

/* Keeps back the CALLs that have not begun, or lets them go. */
void outbox_hold_calls(struct outbox *outbox, bool holds);

bool outbox_holds_only_streams(const struct outbox *outbox);

void outbox_push_credit(struct outbox *outbox, struct send_queue *sendq, uint32_t credit);

/* Takes back the first frame_buf, which the peer cannot have acted on. NULL if there is none. */
struct frame_buf *outbox_recall(struct outbox *outbox, struct send_queue *sendq);

void outbox_drop_slowly(struct outbox *outbox, struct send_queue *sendq);

/* Discards all that the sender has not written yet. */
static inline void outbox_drop(struct outbox *outbox, struct send_queue *sendq)
{
    if (unlikely(list_linked(&sendq->link)))
        outbox_drop_slowly(outbox, sendq);
}

#endif
