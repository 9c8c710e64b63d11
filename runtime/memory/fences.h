/*
 * Holds a layout back behind the GPU work that was queued when the program handed its memory over.
 * The runs' events are Shunt's own, so the program may record or destroy its events at once.
 */
#ifndef MEMORY_FENCES_H
#define MEMORY_FENCES_H

#include "memory/layout.h"

/* Zeroed is empty. */
struct fences {
    void **events;
    size_t count;
};

/*
 * For a complete layout, on the program's thread. Replaces each `ready` by a capture of it, and has
 * GPU memory with none follow the default streams. Fails for memory of unknown kind.
 */
shunt_status fences_capture(struct fences *fences, struct layout *layout);

/* Blocks until the layout's memory may be touched. */
shunt_status fences_await(struct layout *layout);

/* Once nothing waits for them. */
void fences_release(struct fences *fences);

#endif
