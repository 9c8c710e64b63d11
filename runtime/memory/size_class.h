/* Blocks that are kept for reuse come in few sizes, so that a like request finds one. */
#ifndef MEMORY_SIZE_CLASS_H
#define MEMORY_SIZE_CLASS_H

#include <stdint.h>

/* Rounds up, to one of four sizes in each doubling. `size` is at least 4. */
static inline uint64_t size_class(uint64_t size)
{
    uint64_t step = (uint64_t)1 << (61 - __builtin_clzll(size));

    return (size + step - 1) & ~(step - 1);
}

#endif
