/* Copying between one buffer and segments of host memory, which must hold enough. */
#ifndef TRANSPORTS_SEGMENTS_H
#define TRANSPORTS_SEGMENTS_H

#include <string.h>

#include "support.h"

static inline void gather(uint8_t *to, const shunt_segment *from, size_t size)
{
    for (size_t done = 0; done < size; done += from++->size)
        memcpy(to + done, from->data, min_size(from->size, size - done));
}

/* Begins `offset` bytes into the first segment. */
static inline void scatter(const shunt_segment *to, size_t offset, const uint8_t *from, size_t size)
{
    for (size_t done = 0, step; done < size; done += step, offset = 0, to++) {
        step = min_size(to->size - offset, size - done);
        memcpy((uint8_t *)to->data + offset, from + done, step);
    }
}

#endif
