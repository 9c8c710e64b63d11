/* How a call, method or stream wants its messages delivered. */
#ifndef BULK_DELIVERY_H
#define BULK_DELIVERY_H

#include <shunt/bulk.h>

/* With none of these, a message needs a bulk_rx only if it is large or has detached values. */
enum {
    DELIVERY_SIZES = 1 << 0,
    DELIVERY_ALLOCATED = 1 << 1,
    DELIVERY_CLAIMED = 1 << 2, /* a server may retain it, so it waits for the quota as bulk does */
};

struct delivery {
    unsigned flags;
    const shunt_allocator *allocator;
};

static inline uint8_t delivery_with(unsigned flags, unsigned flag, bool is_set)
{
    return (uint8_t)(is_set ? flags | flag : flags & ~flag);
}

/* Checks the program's allocator and copies it. NULL gives a zeroed one. A failure leaves `own`. */
shunt_status allocator_copy(shunt_allocator *own, const shunt_allocator *given);

#endif
