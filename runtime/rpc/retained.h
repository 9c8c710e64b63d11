/*
 * A received message that the program keeps. Its owner, a call, request or stream, has a reference
 * too, and hands the message's memory over when it would otherwise reuse or free that.
 */
#ifndef RPC_RETAINED_H
#define RPC_RETAINED_H

#include <shunt/retain.h>

#include "bulk/bulk_rx.h"

/* A channel's. `release` runs once for each message that it has counted, on any thread. */
struct retained_budget {
    struct atomic_budget bytes;
    void (*hold)(struct retained_budget *budget);
    void (*release)(struct retained_budget *budget);
};

/* What counts a message: a server's `share` or a client's `budget`. */
struct retained_account {
    struct scheduler *scheduler;
    struct quota_share *share;
    struct retained_budget *budget;
};

/* Where a message lies. The last two may be NULL. */
struct message_memory {
    struct shunt_arena *arena;
    struct frame_buf *buf;
    struct bulk_rx *rx;
};

/* Gives the program a reference to the owner's `*own`, which it makes if that is NULL. */
shunt_status retained_take(shunt_retained **own, struct retained_account account,
                           struct message_memory memory, shunt_retained **programs);

/* Takes the memory, leaves the arena empty, and drops the owner's reference. */
void retained_hand_over(shunt_retained *own, struct message_memory memory);

#endif
