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
};

struct ring {
    uint8_t *data;
    uint64_t size; /* a power of two */
    uint64_t position;
    uint64_t limit;             /* writer: what it may fill up to, when it last asked */
    _Atomic uint64_t *consumed; /* shared: the reader's position */
    unsigned shift;
};

static inline void ring_init(struct ring *ring, void *data, uint64_t size,
                             _Atomic uint64_t *consumed)
{
    *ring =
        (struct ring){data, size, 0, size - RING_LINE, consumed, (unsigned)__builtin_ctzll(size)};
}

/* A quarter, so that a writer which finds no room has at least half the ring outstanding. */
static inline size_t ring_max_frame(const struct ring *ring)
{
    return min_size((size_t)ring->size / 4, 64 * 1024) - RING_PREFIX;
}

static inline size_t ring_offset(const struct ring *ring, uint64_t position)
{
    return (size_t)(position & (ring->size - 1));
}

static inline _Atomic uint32_t *ring_word(const struct ring *ring, uint64_t position)
{
    return (_Atomic uint32_t *)(void *)(ring->data + ring_offset(ring, position));
}

/* Never zero, so fresh or trimmed memory is an empty ring. */
static inline uint32_t ring_stamp(const struct ring *ring, uint64_t position)
{
    return (uint32_t)(position >> ring->shift) << RING_SIZE_BITS | 0x80000000U;
}

static inline bool ring_is_stamped(const struct ring *ring, uint64_t position, uint32_t word)
{
    return (word ^ ring_stamp(ring, position)) >> RING_SIZE_BITS == 0;
}

static inline size_t ring_record_size(size_t frame_size)
{
    return (RING_PREFIX + frame_size + RING_LINE - 1) & ~(size_t)(RING_LINE - 1);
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

/* ---- The writer ---- */

/*
 * The line after a record is always free. Old bytes there can look like the next record by chance,
 * and are cleared before the release lets the reader come that far.
 */
static inline void ring_publish(struct ring *ring, size_t size_field, size_t record_size)
{
    uint64_t position = ring->position, next = position + record_size;

    if (unlikely(ring_is_stamped(
            ring, next, atomic_load_explicit(ring_word(ring, next), memory_order_relaxed))))
        atomic_store_explicit(ring_word(ring, next), 0, memory_order_relaxed);
    atomic_store_explicit(ring_word(ring, position),
                          ring_stamp(ring, position) | (uint32_t)size_field, memory_order_release);
    ring->position = next;
}

/* Asks how far the reader has come. A position that cannot be true is ignored. */
static inline void ring_refresh_limit(struct ring *ring)
{
    uint64_t consumed = atomic_load_explicit(ring->consumed, memory_order_acquire);
    uint64_t limit = consumed + ring->size - RING_LINE;

    if (consumed <= ring->position && consumed % RING_LINE == 0 && limit > ring->limit)
        ring->limit = limit;
}

static inline size_t ring_room(const struct ring *ring)
{
    return min_size((size_t)ring->size - ring_offset(ring, ring->position),
                    (size_t)(ring->limit - ring->position));
}

/* Whether a frame of `size` fits now, if need be after padding to the start. */
static inline bool ring_fits(struct ring *ring, size_t size)
{
    size_t to_end = (size_t)ring->size - ring_offset(ring, ring->position);
    size_t padding = to_end < RING_PREFIX + size ? to_end : 0;

    ring_refresh_limit(ring);
    return ring->limit - ring->position >= padding + RING_PREFIX + size;
}

/* Makes ring_room() enough for a frame of `size`, or returns false. */
static inline bool ring_make_room(struct ring *ring, size_t size)
{
    if (!ring_fits(ring, size))
        return false;
    if (ring_room(ring) < RING_PREFIX + size)
        ring_publish(ring, RING_PADDING, ring_room(ring));
    return true;
}

static inline uint8_t *ring_frame(const struct ring *ring)
{
    return ring->data + ring_offset(ring, ring->position) + RING_PREFIX;
}

static inline void ring_commit(struct ring *ring, size_t size)
{
    ring_publish(ring, size, ring_record_size(size));
}

static inline bool ring_is_drained(const struct ring *ring)
{
    return atomic_load_explicit(ring->consumed, memory_order_acquire) == ring->position;
}

/* ---- The reader ---- */

enum ring_news {
    RING_EMPTY,
    RING_FRAME,
    RING_SKIPPED,
    RING_CORRUPT
};

static inline bool ring_has_record(const struct ring *ring)
{
    return ring_is_stamped(
        ring, ring->position,
        atomic_load_explicit(ring_word(ring, ring->position), memory_order_acquire));
}

/* Steps past the next record. A frame stays intact until ring_release(), if the writer is honest.
 */
static inline enum ring_news ring_read(struct ring *ring, const uint8_t **frame, size_t *size)
{
    uint32_t word = atomic_load_explicit(ring_word(ring, ring->position), memory_order_acquire);
    size_t to_end = (size_t)ring->size - ring_offset(ring, ring->position);

    if (!ring_is_stamped(ring, ring->position, word))
        return RING_EMPTY;
    *size = word & RING_PADDING;
    *frame = ring_frame(ring);
    if (unlikely(RING_PREFIX + *size > to_end || *size > 64 * 1024)) {
        ring->position += to_end;
        return *size == RING_PADDING ? RING_SKIPPED : RING_CORRUPT;
    }
    ring->position += ring_record_size(*size);
    return RING_FRAME;
}

static inline void ring_release(struct ring *ring)
{
    atomic_store_explicit(ring->consumed, ring->position, memory_order_release);
}

#endif
