/* Memory that is handed out piece by piece and given back all at once. One thread at a time. */
#ifndef SHUNT_ARENA_H
#define SHUNT_ARENA_H

#include <shunt/types.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct shunt_arena shunt_arena;

/** An empty arena, or NULL when out of memory. */
SHUNT_API shunt_arena *shunt_arena_new(void);

/** `size` uninitialised bytes, aligned to 16, or NULL when out of memory. */
SHUNT_API void *shunt_arena_alloc(shunt_arena *arena, size_t size);

/**
 * Ends the life of everything in the arena. It keeps up to 8 MiB, so that doing the same work again
 * allocates nothing.
 */
SHUNT_API void shunt_arena_reset(shunt_arena *arena);

/** Frees the arena and everything in it. NULL is allowed. */
SHUNT_API void shunt_arena_free(shunt_arena *arena);

#ifdef __cplusplus
}
#endif
#endif
