/*
 * The process's large heap blocks that are kept for reuse. malloc() gives such blocks back to the
 * kernel, and faulting them in again takes many times as long as filling them. Any thread.
 */
#ifndef MEMORY_SPARES_H
#define MEMORY_SPARES_H

#include <stdlib.h>

#include <shunt/types.h>

enum {
    SPARE_MIN = 32 << 10
};

#define SPARES_LAST SHUNT_SECOND

void *spare_take_large(size_t size);
void spare_give_large(void *block, size_t size);

/* As malloc() and free(). Both must be given the same size. */
static inline void *spare_take(size_t size)
{
    return size < SPARE_MIN ? malloc(size) : spare_take_large(size);
}

static inline void spare_give(void *block, size_t size)
{
    if (block && size >= SPARE_MIN)
        spare_give_large(block, size);
    else
        free(block);
}

/* Blocks are kept only while there is a keeper, which trims them whenever it runs. */
void spares_add_keeper(void);
void spares_remove_keeper(void);
bool spares_exist(void);

/* Frees those that have lain unused for SPARES_LAST. */
void spares_trim(void);

#endif
