/* The arena as the runtime embeds it, starting in a block that its owner supplies. */
#ifndef BASE_ARENA_H
#define BASE_ARENA_H

#include <shunt/arena.h>
#include <shunt/wire.h>

#include "base/compiler.h"

struct shunt_arena {
    shunt_room room;           /* the free part of the current block */
    uint8_t *home;             /* the block that a reset returns to */
    struct arena_block *extra; /* blocks added since the last reset, newest first */
    size_t home_size;
    size_t extra_size;
    size_t keep; /* the largest home that a reset may allocate */
    bool owns_home;
};

/* `block` is aligned to 16 and outlives the arena. It may be NULL if `size` is 0. */
void arena_init(struct shunt_arena *arena, void *block, size_t size);

/* Starts in a block of its own, if there is memory for that. Such an arena can be moved. */
void arena_init_on_heap(struct shunt_arena *arena);

/* Frees what the arena allocated. It needs arena_init() before it is used again. */
void arena_release(struct shunt_arena *arena);

void *arena_grow(struct shunt_arena *arena, size_t size);
void arena_trim(struct shunt_arena *arena);

/* `size` bytes aligned to 16, or NULL when out of memory. */
static inline void *arena_alloc(struct shunt_arena *arena, size_t size)
{
    uint8_t *start = arena->room.next;

    /* The room is a multiple of 16, so what fits still does when it is rounded up. */
    if (unlikely(size > (size_t)(arena->room.end - start)))
        return arena_grow(arena, size);
    arena->room.next = start + shunt_room_round(size);
    return start;
}

/* Empties the arena. One that had to grow moves to a single block of up to 64 KiB. */
static inline void arena_reset(struct shunt_arena *arena)
{
    if (unlikely(arena->extra))
        arena_trim(arena);
    arena->room.next = arena->home;
}

#endif
