#include "base/arena.h"

#include <stdlib.h>

enum {
    BLOCK_MIN = 4 << 10,
    BLOCK_MAX = 1 << 20,
    KEEP_EMBEDDED = 64 << 10, /* a process may have thousands of these */
    KEEP_PUBLIC = 8 << 20,
    FIRST_BLOCK = 2 << 10,
    FIRST_BLOCK_EMBEDDED = 384,
};

struct arena_block {
    struct arena_block *next;
    _Alignas(16) uint8_t data[];
};

static void use_home_block(struct shunt_arena *arena)
{
    arena->room = (shunt_room){arena->home, arena->home + arena->home_size};
}

void arena_init(struct shunt_arena *arena, void *block, size_t size)
{
    static _Alignas(16) uint8_t nothing[16]; /* so that 0 bytes are never NULL */

    *arena = (struct shunt_arena){
        .home = block ? block : nothing,
        .home_size = size & ~(size_t)15,
        .keep = KEEP_EMBEDDED,
    };
    use_home_block(arena);
}

void arena_init_on_heap(struct shunt_arena *arena)
{
    void *block = malloc(FIRST_BLOCK_EMBEDDED);

    arena_init(arena, block, block ? FIRST_BLOCK_EMBEDDED : 0);
    arena->owns_home = block != NULL;
}

void *arena_grow(struct shunt_arena *arena, size_t size)
{
    if (size > SIZE_MAX / 2)
        return NULL;
    size = shunt_room_round(size);

    /* A large request gets a block to itself, and the current block stays in use. */
    size_t usual = min_size(BLOCK_MIN + arena->extra_size, BLOCK_MAX);
    bool alone = size > usual / 2;
    size_t block_size = alone ? size : usual;
    struct arena_block *block = malloc(sizeof *block + block_size);

    if (!block)
        return NULL;
    block->next = arena->extra;
    arena->extra = block;
    arena->extra_size += block_size;
    if (!alone)
        arena->room = (shunt_room){block->data + size, block->data + block_size};
    return block->data;
}

static void free_extra(struct shunt_arena *arena)
{
    while (arena->extra) {
        struct arena_block *block = arena->extra;

        arena->extra = block->next;
        free(block);
    }
    arena->extra_size = 0;
}

void arena_trim(struct shunt_arena *arena)
{
    size_t wanted = min_size(arena->home_size + arena->extra_size, arena->keep);
    bool would_help = wanted > arena->home_size && arena->extra_size <= arena->keep;

    free_extra(arena);
    uint8_t *home = would_help ? malloc(wanted) : NULL;
    if (home) {
        if (arena->owns_home)
            free(arena->home);
        arena->home = home;
        arena->home_size = wanted;
        arena->owns_home = true;
    }
    use_home_block(arena);
}

void arena_release(struct shunt_arena *arena)
{
    free_extra(arena);
    if (arena->owns_home)
        free(arena->home);
    arena->owns_home = false;
}

shunt_arena *shunt_arena_new(void)
{
    struct {
        shunt_arena arena;
        _Alignas(16) uint8_t block[FIRST_BLOCK];
    } *both = malloc(sizeof *both);

    if (!both)
        return NULL;
    arena_init(&both->arena, both->block, sizeof both->block);
    both->arena.keep = KEEP_PUBLIC;
    return &both->arena;
}

void *shunt_arena_alloc(shunt_arena *arena, size_t size)
{
    return arena_alloc(arena, size);
}

void shunt_arena_reset(shunt_arena *arena)
{
    arena_reset(arena);
}

void shunt_arena_free(shunt_arena *arena)
{
    if (!arena)
        return;
    arena_release(arena);
    free(arena);
}
