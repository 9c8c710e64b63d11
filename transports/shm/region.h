/* The memory of one connection: a sealed memfd that the client makes and the server checks. */
#ifndef TRANSPORTS_SHM_REGION_H
#define TRANSPORTS_SHM_REGION_H

#include <stdatomic.h>

#include "support.h"

enum {
    WAKE_FOR_FRAMES = 1,
    WAKE_FOR_ROOM = 2
};

/* What one end tells the other. Apart by two lines, since processors fetch lines in pairs. */
struct region_end {
    _Alignas(128) _Atomic uint64_t consumed;
    _Alignas(128) _Atomic uint32_t wake_for; /* not zero while it is not polling */
};

enum {
    REGION_CLIENT = 0,
    REGION_SERVER = 1
};

/* The two ends, and then, at a page's start whatever the page size, the ring that each one writes.
 */
enum {
    REGION_RINGS_AT = 64 * 1024,
    REGION_MIN_RING = 16 * 1024,
    REGION_MAX_RING = 16 << 20
};

struct region {
    uint8_t *base; /* NULL until mapped */
    size_t ring_size;
};

/* Makes and maps one whose rings have at least `ring_size` bytes. The caller closes `*fd`. */
shunt_status region_create(shunt_host *host, size_t ring_size, struct region *region, int *fd);

/* Maps a peer's, unless that could make this process fault or block. */
shunt_status region_accept(shunt_host *host, int fd, struct region *region);

void region_unmap(struct region *region);

static inline struct region_end *region_end(const struct region *region, unsigned end)
{
    return (struct region_end *)(void *)region->base + end;
}

static inline uint8_t *region_ring(const struct region *region, unsigned writer)
{
    return region->base + REGION_RINGS_AT + writer * region->ring_size;
}

#endif
