/*
 * The allocations that a lane's peer may have open. A peer's mapping keeps memory from being
 * freed, and programs free without saying so, so the lane keeps looking for exports that are gone.
 */
#ifndef CUDA_IPC_EXPORTS_H
#define CUDA_IPC_EXPORTS_H

#include "cuda/buffer.h"
#include "cuda/ipc/lane.h"

struct exported {
    struct address_range range, reservation;
    struct gpu *gpu;
    uint64_t identity; /* the `buffer_id` on the wire */
    uint64_t seen_in;  /* the region, or else the identity, of the allocation last sent from it */
    uint64_t ticket;   /* the latest that names it */
    bool was_used;     /* since the search for freed ones last came by */
    enum way way;
    uint8_t handle[HANDLE_SIZE];
};

void exports_open(struct lane *lane);
/* The peer drops its mappings when its own end closes. */
void exports_close(struct lane *lane);

/* Whatever is at that address, which may have been freed since. */
struct exported *exports_find(const struct lane *lane, uint64_t address);

static inline bool exported_is(const struct exported *entry, const struct buffer *buffer)
{
    return entry->identity == buffer_identity(buffer) && entry->range.base == buffer->base &&
           entry->range.size == buffer->size;
}

/*
 * Tells the peer what it needs ahead of a ticket. It evicts none of the current ticket's exports.
 * WOULD_BLOCK if the socket takes no descriptor just now.
 */
shunt_status exports_add(struct lane *lane, const struct buffer *buffer, enum way way,
                         struct exported **added);

void exports_forget(void *lane, const shunt_allocation *allocation);
void exports_on_unopened(struct lane *lane, const struct note *note);

#endif
