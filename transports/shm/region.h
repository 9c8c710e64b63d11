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
    _Atomic uint32_t fds_taken;
    _Alignas(128) _Atomic uint32_t wake_for; /* not zero while it is not polling */
};

enum {
    REGION_CLIENT = 0,
    REGION_SERVER = 1
};

/*
 * The two ends; each one's validity words (see bulk.h); and then, at a page's start whatever the
 * page size, the ring that each one writes.
 */
enum {
    REGION_WORDS_AT = 2 * sizeof(struct region_end),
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

/* Gives the size of a peer's memfd, unless mapping it could make this process fault or block. */
shunt_status region_check_file(shunt_host *host, int fd, uint64_t *size);

/* Checks and maps a peer's. */
shunt_status region_accept(shunt_host *host, int fd, struct region *region);

void region_unmap(struct region *region);

static inline struct region_end *region_end(const struct region *region, unsigned end)
{
    return (struct region_end *)(void *)region->base + end;
}

static inline _Atomic uint64_t *region_words(const struct region *region, unsigned writer)
{
    return (_Atomic uint64_t *)(void *)(region->base + REGION_WORDS_AT) + writer * SHUNT_PIECES_MAX;
}

static inline uint8_t *region_ring(const struct region *region, unsigned writer)
{
    return region->base + REGION_RINGS_AT + writer * region->ring_size;
}

#endif
