/*
 * Bounds the prefetched bulk that one worker of a server holds, by making further bulk wait. Each
 * connection has a share, of at most half. One claim that is larger than that may be held besides,
 * so that it neither waits for all others to end nor shuts them out. Shares take turns, and within
 * one, claims keep their order.
 *
 * The worker's limit is its part of the server's. A claim that would wait borrows instead from what
 * the server as a whole has to spare, up to half of the server's limit for a connection.
 *
 * An early claim is for bulk that nobody waits for yet. It may be held for ever, so it takes only
 * spare room, and beside it another claim still counts as coming alone.
 *
 * A forced claim is for a message that the program retains. It never waits, so it may pass the
 * limits.
 */
#ifndef BULK_QUOTA_H
#define BULK_QUOTA_H

#include "sched/scheduler.h"

struct quota;
struct quota_share;

/* Zeroed is none. */
struct quota_claim {
    struct list link; /* linked while it waits */
    struct quota_share *share;
    uint64_t size;
    bool is_early, is_borrowed, is_forced;
    bool is_forwarded;                           /* see quota_claim_forward() */
    void (*admitted)(struct quota_claim *claim); /* it must start no claim */
};

/*
 * These are NULL when out of memory. A quota lasts until its shares have gone, and they their
 * claims. `limit` is the server's, and `sibling` another worker's quota, or NULL for the first.
 */
struct quota *quota_new(struct scheduler *scheduler, uint64_t limit, size_t worker_count,
                        const struct quota *sibling);
struct quota_share *quota_share_new(struct quota *quota);

/* Before the first claim. `fn` runs when a share begins to wait. */
void quota_on_blocked(struct quota *quota, void (*fn)(void *arg), void *arg);

/* What the whole server holds. Any thread. */
uint64_t quota_total_used(const struct quota *quota);

/* Any thread that has a reference. */
void quota_share_hold(struct quota_share *share);

bool quota_share_is_waiting(const struct quota_share *share);

/* The bytes of its admitted claims, but for those that are forwarded. */
uint64_t quota_share_held(const struct quota_share *share);

/* NULL is ignored. */
void quota_release(struct quota *quota);
void quota_share_release(struct quota_share *share);

/* `admitted` runs once there is room, perhaps before this returns. */
void quota_claim_start(struct quota_claim *claim, struct quota_share *share, uint64_t size);

/* Runs `admitted` at once, or else does nothing and returns false. */
bool quota_claim_early(struct quota_claim *claim, struct quota_share *share, uint64_t size);

void quota_claim_force(struct quota_claim *claim, struct quota_share *share, uint64_t size);

/*
 * For an admitted claim whose bulk only forwarding calls still hold: gives back its room, and
 * counts it as forwarded until its end.
 */
void quota_claim_forward(struct quota_claim *claim);

/*
 * Whether the server holds its limit of such bulk, and the limit. Any thread that holds the claim.
 */
bool quota_is_full_of_forwards(const struct quota_claim *claim, uint64_t *limit);

/* Gives back what it holds, or stops waiting. */
void quota_claim_end(struct quota_claim *claim);

#endif
