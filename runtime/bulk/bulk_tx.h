/*
 * The detached values of one message, which its sender borrows from the program. The peer sees them
 * as one range of bytes. A bulk_tx is made on any thread, and is its worker's from bulk_tx_post()
 * on.
 */
#ifndef BULK_BULK_TX_H
#define BULK_BULK_TX_H

#include "base/list.h"
#include "codec/detached.h"
#include "conn/atomic_budget.h"
#include "memory/fences.h"
#include "wire/envelope.h"

struct connection;
struct scheduler;

/* The bulk that a server has fetched and that the calls of one channel hold, to pass it on. */
struct forwards {
    _Atomic uint64_t size;
    const char *address; /* the channel's */
};

struct bulk_tx {
    struct layout layout;
    struct fences fences;
    struct bulk_rx **kept; /* of the received values in it */
    size_t kept_count;
    struct forwards *forwards;   /* that count those, or NULL */
    struct bulk_conn *bulk_conn; /* NULL unless it is posted */
    struct list bucket;
    uint32_t id;
    bool expires;            /* if the peer leaves it alone for the stall timeout */
    bool was_used;           /* since that was last checked */
    bool is_returned;        /* and is withdrawn once the next is 0 */
    unsigned retiring_count; /* pieces whose lane is voiding their keys */
    /* Optional: the peer is done with it or gone, and it has been withdrawn. */
    void (*returned)(struct bulk_tx *tx);
    void *owner;
    struct list link; /* the owner's */
    uint64_t number;  /* of its message in a stream */
    struct plain_copy {
        uint8_t *bytes;
        uint64_t size;
        struct atomic_budget *budget;
    } copy;
    size_t small_size;
    uint8_t small_values[]; /* copies of tiny ones, and of those that lay in a received message */
};

/* The size of a frame's body and of its detached bulk. */
static inline uint64_t bulk_tx_frame_bytes(const struct frame_buf *buf)
{
    return buf->size - FRAME_HEADER_SIZE + (buf->tx ? buf->tx->layout.size : 0);
}

/* What a sender may copy: for one message, and in all. */
struct copy_limits {
    uint64_t max_bulk;
    struct atomic_budget *budget;
    struct forwards *forwards; /* a client's */
};

/* What precedes a message that has FRAME_HAS_BULK. */
enum {
    BULK_TABLE_HEAD = 8,   /* a uint32 count, and uint32 flags */
    BULK_TABLE_ENTRY = 12, /* a uint32 place, and a uint64 size */
    BULK_HAS_DEVICES = 1 << 0,
};

/*
 * Makes the bulk_tx of what an encoder has detached, and writes its table just before `message`.
 * `awaited` is as in an envelope.
 */
shunt_status bulk_tx_new(const struct shunt_detacher *detacher, const struct scheduler *awaited,
                         uint8_t *message, struct bulk_tx **tx);

/*
 * Lets the connection's peer pull it, and names it in the frame_buf. False when out of memory: the
 * frame_buf then names no bulk_tx, and the peer's pulls fail.
 */
bool bulk_tx_post(struct bulk_tx *tx, struct connection *connection, struct frame_buf *buf);

/*
 * Counts the received values in a client's new bulk_tx against its channel, so that they stop
 * counting against their sender once that has been answered. RESOURCE_EXHAUSTED if the channel is
 * too far behind. Either argument may be NULL.
 */
shunt_status bulk_tx_count_forwards(struct bulk_tx *tx, struct forwards *forwards);

/* Takes the memory back at once: pulls fail, those under way too. It may be posted again. */
void bulk_tx_withdraw(struct bulk_tx *tx);

/*
 * The call of a request's bulk_tx has had its REPLY. True if a lane is still voiding keys: then
 * `returned` runs when it has, and withdrawing it sooner would have to wait for the lane.
 */
bool bulk_tx_finish(struct bulk_tx *tx, void (*returned)(struct bulk_tx *tx), void *owner);

/* Withdraws it first. NULL is ignored. */
void bulk_tx_free(struct bulk_tx *tx);

/* ---- pack.c ---- */

/*
 * Bulk must never take a message past a limit by riding in it. So it rides only in messages of up
 * to INLINE_MESSAGE_MAX, and not at all where a limit is lower or unknown. The exception is a value
 * of up to INLINE_ALWAYS bytes, which is no larger than the entry that would describe it.
 */
enum {
    INLINE_MESSAGE_MAX = 256 * 1024,
    INLINE_ALWAYS = 12,
};

/* Bulk up to `inline_max` stays in its message. */
struct shunt_detacher envelope_detacher(size_t inline_max);

/*
 * Writes the frame to a new frame_buf, whose `message_at` it sets. The caller takes over the
 * frame_buf's `tx`, if it has one. INVALID_ARGUMENT, or RESOURCE_EXHAUSTED for a message past the
 * limit.
 */
shunt_status envelope_pack(const struct envelope *envelope, size_t max_message, size_t inline_max,
                           struct frame_buf **buf);

/* ---- bulk_tx_copy.c ---- */

/*
 * Replaces the plain memory of a bulk_tx that has not been posted by a copy. The program's regions,
 * GPU memory, values that wait for an event and received values stay borrowed. After a failure the
 * bulk_tx can only be freed. NULL is ignored.
 */
shunt_status bulk_tx_copy_plain(struct bulk_tx *tx, struct copy_limits limits);

void bulk_tx_free_copy(struct bulk_tx *tx);

#endif
