/*
 * A ring of frames in shared memory, with one writer and one reader that do not trust each other.
 *
 * A record starts on a cache line, with a uint32 of its size and a stamp that names the lap. The
 * reader polls that word, so a small frame and the news of it cross between cores as one line.
 * Positions count bytes from the start and never wrap. Each end keeps its own position in private
 * memory, and checks what it reads of the other's.
 */
#ifndef TRANSPORTS_SHM_RING_H
#define TRANSPORTS_SHM_RING_H

#include <stdatomic.h>

#include "support.h"

enum {
    RING_LINE = 64,
    RING_PREFIX = sizeof(uint32_t),
    RING_SIZE_BITS = 24,
    RING_PADDING = (1 << RING_SIZE_BITS) - 1, /* as a size: go on at the start of the ring */
    RING_MAX_RECORD = 64 * 1024,
};

struct ring {
    uint8_t *at;    /* the next record */
    uint8_t *stop;  /* writer: the end of the room that it knows of; reader: the ring's end */
    uint32_t stamp; /* of this lap; never zero, so fresh or trimmed memory is an empty ring */
    uint8_t *start;
    size_t size; /* a power of two */
    uint64_t lap_position;
    uint64_t limit;             /* writer: the position that it may fill up to */
    _Atomic uint64_t *consumed; /* shared: the reader's position */
};

struct ring_record {
    _Atomic uint32_t *word;
    uint32_t value;
};

static inline void ring_init(struct ring *ring, uint8_t *start, size_t size,
                             _Atomic uint64_t *consumed, bool is_writer)
{
    *ring = (struct ring){.at = start,
                          .stop = start + size - (is_writer ? RING_LINE : 0),
                          .stamp = 0x80U << RING_SIZE_BITS,
                          .start = start,
                          .size = size,
                          .limit = size - RING_LINE,
                          .consumed = consumed};
}

/*
 * Just over a quarter, so that a power of two fits with its header, and a writer which finds no
 * room has over a third of the ring outstanding.
 */
static inline size_t ring_max_frame(const struct ring *ring)
{
    return min_size(ring->size / 16 * 5, RING_MAX_RECORD) - RING_PREFIX;
}

static inline uint64_t ring_position(const struct ring *ring)
{
    return ring->lap_position + (uint64_t)(ring->at - ring->start);
}

static inline size_t ring_to_end(const struct ring *ring)
{
    return (size_t)(ring->start + ring->size - ring->at);
}

static inline _Atomic uint32_t *ring_word(uint8_t *record)
{
    return (_Atomic uint32_t *)(void *)record;
}

static inline size_t ring_record_size(size_t frame_size)
{
    return (RING_PREFIX + frame_size + RING_LINE - 1) & ~(size_t)(RING_LINE - 1);
}

static inline void ring_next_lap(struct ring *ring)
{
    ring->at = ring->start;
    ring->lap_position += ring->size;
    ring->stamp = (ring->stamp + (1U << RING_SIZE_BITS)) | 0x80U << RING_SIZE_BITS;
}

/* Orders this thread's earlier stores before its later loads, as another process sees them. */
static inline void full_fence(void)
{
#ifdef __SANITIZE_THREAD__
    __sync_synchronize(); /* the same, but gcc does not refuse it under TSan */
#else
    atomic_thread_fence(memory_order_seq_cst);
#endif
}

/* ---- The writer. It leaves the ring's last line for padding, and a line ahead of it free. ---- */

/*
 * Old bytes where the next record will go can look like one by chance. They are cleared before the
 * release lets the reader come that far. The first line always holds a true stamp, or none.
 */
static inline struct ring_record ring_add(struct ring *ring, size_t size)
{
    uint8_t *record = ring->at, *next = record + ring_record_size(size);
    uint32_t stamp = ring->stamp;

    if (unlikely((atomic_load_explicit(ring_word(next), memory_order_relaxed) ^ stamp) <=
                 RING_PADDING))
        atomic_store_explicit(ring_word(next), 0, memory_order_relaxed);
    ring->at = next;
    return (struct ring_record){ring_word(record), stamp | (uint32_t)size};
}

/* The reader gets no further than a record that has been added and not yet published. */
static inline void ring_publish(struct ring_record record)
{
    atomic_store_explicit(record.word, record.value, memory_order_release);
}

static inline size_t ring_room(const struct ring *ring)
{
    return (size_t)(ring->stop - ring->at);
}

/* Asks how far the reader has come. A position that cannot be true is ignored. */
static inline uint64_t ring_free_bytes(struct ring *ring)
{
    uint64_t consumed = atomic_load_explicit(ring->consumed, memory_order_acquire);
    uint64_t limit = consumed + ring->size - RING_LINE;

    if (consumed <= ring_position(ring) && consumed % RING_LINE == 0 && limit > ring->limit)
        ring->limit = limit;
    return ring->limit - ring_position(ring);
}

static inline size_t ring_padding_for(const struct ring *ring, size_t size)
{
    return ring_to_end(ring) - RING_LINE < RING_PREFIX + size ? ring_to_end(ring) : 0;
}

/* Whether a frame of `size` fits now, if need be after padding to the start. */
static inline bool ring_fits(struct ring *ring, size_t size)
{
    return ring_free_bytes(ring) >= ring_padding_for(ring, size) + RING_PREFIX + size;
}

/* Makes ring_room() enough for a frame of `size`, or returns false. */
static inline bool ring_make_room(struct ring *ring, size_t size)
{
    if (!ring_fits(ring, size))
        return false;
    if (ring_padding_for(ring, size)) {
        atomic_store_explicit(ring_word(ring->at), ring->stamp | RING_PADDING,
                              memory_order_release);
        ring_next_lap(ring);
    }
    ring->stop = ring->at + min_size(ring_to_end(ring) - RING_LINE,
                                     (size_t)(ring->limit - ring_position(ring)));
    return true;
}

static inline bool ring_is_drained(const struct ring *ring)
{
    return atomic_load_explicit(ring->consumed, memory_order_acquire) == ring_position(ring);
}

/* ---- The reader ---- */

enum ring_result {
    RING_EMPTY,
    RING_FRAME,
    RING_SKIPPED,
    RING_CORRUPT
};

/* The next record's size field, or more than RING_PADDING if there is none yet. */
static inline uint32_t ring_peek(const struct ring *ring)
{
    return atomic_load_explicit(ring_word(ring->at), memory_order_acquire) ^ ring->stamp;
}

static inline bool ring_has_record(const struct ring *ring)
{
    return ring_peek(ring) <= RING_PADDING;
}

/*
 * Steps past the next record. A frame stays intact until ring_release(), if the writer is honest.
 */
static inline enum ring_result ring_read(struct ring *ring, const uint8_t **frame, size_t *size)
{
    *size = ring_peek(ring);
    if (likely(*size <= RING_MAX_RECORD && ring_record_size(*size) < ring_room(ring))) {
        *frame = ring->at + RING_PREFIX;
        ring->at += ring_record_size(*size);
        return RING_FRAME;
    }
    if (*size != RING_PADDING)
        return *size > RING_PADDING ? RING_EMPTY : RING_CORRUPT;
    ring_next_lap(ring);
    return RING_SKIPPED;
}

static inline void ring_release(struct ring *ring)
{
    atomic_store_explicit(ring->consumed, ring_position(ring), memory_order_release);
}

#endif
