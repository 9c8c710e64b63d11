/*
 * The bulk lane: the receiver READs, on QPs of their own, because a revoked key kills the QP that
 * uses it. A wish lists the receiver's addresses with what each costs it. The sender picks the pair
 * of addresses, and its ticket names that pair and the keys. The receiver opens the pair's path.
 */
#ifndef TRANSPORTS_RDMA_BULK_H
#define TRANSPORTS_RDMA_BULK_H

#include "rdma/rc/cm.h"

enum {
    RC_RANGES_MAX = 120,
    RC_PIECE_MAX = 4 << 20,
    RC_PATHS_MAX = 16,
    RC_SHUNNED_MAX = 16
};

/* IPv4 addresses are mapped. Each end's pair is the other's mirror image. */
struct rc_pair {
    struct in6_addr own, peer;
};

/* A wish is an array of these. */
struct rc_wished {
    uint8_t address[16];
    uint8_t link_layer;
    uint8_t cost; /* 0 for host memory; else it grows with the distance from the GPU */
};

struct rc_range {
    uint64_t address;
    uint32_t key, size;
};

/* Only the ranges in use are sent. */
struct rc_ticket {
    struct rc_pair pair; /* the sender's */
    uint32_t serial;     /* of the one path that the keys are good on; 0 if on any of the pair's */
    uint32_t count;
    struct rc_range ranges[RC_RANGES_MAX];
};

_Static_assert(sizeof(struct rc_ticket) <= SHUNT_TICKET_MAX, "it fits");

TAILQ_HEAD(rc_fetches, rc_fetch);

struct rc_bulk {
    shunt_poller poller; /* active while READs are posted or fetches have ended */
    struct rc_context *context;
    shunt_host *host;
    shunt_bulk_link *link;
    size_t memlock; /* the limit */

    struct rc_path *paths[RC_PATHS_MAX]; /* with gaps */
    uint32_t serial;                     /* of the server's latest offer */
    struct rc_fetches ended;             /* their `done` is due */
    LIST_HEAD(, rc_grant) grants;
    unsigned failed_binds; /* in a row */

    struct rc_pair message_pair;
    SLIST_HEAD(, rc_plan) plans; /* the newest first */
    SLIST_HEAD(, survey) surveys;
    shunt_time period_end; /* when those go, and `judgements` starts over */
    size_t judgements;     /* of routes */
    struct {
        struct rc_pair pair;
        shunt_time until;
    } shunned[RC_SHUNNED_MAX];
    size_t shunned_count; /* ever */
    char why_shunned[WHY_MAX];
};

extern const shunt_bulk_ops rc_bulk_ops;

static inline struct rc_pair rc_pair_mirrored(struct rc_pair pair)
{
    return (struct rc_pair){pair.peer, pair.own};
}

static inline bool rc_pair_equals(const struct rc_pair *a, const struct rc_pair *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

/* ---- pairs.c ---- */

shunt_status rc_wish(void *lane, const shunt_span *into, uint8_t wish[SHUNT_WISH_MAX],
                     size_t *wish_size);

/* The best pair for this memory and this wish, and the device at this end of it. */
shunt_status rc_pair_choose(struct rc_bulk *bulk, const shunt_allocation *from, const uint8_t *wish,
                            size_t wish_size, struct rc_pair *pair, struct rc_device **device);

/* Checks a pair that the peer named: this end's address must be usable, with a route to the other.
 */
shunt_status rc_pair_check(struct rc_bulk *bulk, const struct rc_pair *pair,
                           struct local_address *local);

/* Keeps a pair that did not work out of the choice for a while. */
void rc_pair_shun(struct rc_bulk *bulk, const struct rc_pair *pair, const char *why);

void rc_plans_drop(struct rc_bulk *bulk);
void rc_surveys_drop(struct rc_bulk *bulk);

/* ---- grants.c ---- */

shunt_status rc_grant(void *lane, shunt_grant *grant, const uint8_t *wish, size_t wish_size,
                      uint8_t ticket[SHUNT_TICKET_MAX], size_t *ticket_size);
void rc_revoke(void *lane, shunt_grant *grant);

/* Frees all of a path's windows, which must go before its QP. */
void rc_windows_drop(struct rc_path *path);

/* ---- reads.c ---- */

shunt_status rc_fetch(void *lane, shunt_fetch *fetch, const uint8_t *ticket, size_t ticket_size);
void rc_cancel(void *lane, shunt_fetch *fetch);
unsigned rc_bulk_poll(shunt_poller *poller);
bool rc_bulk_arm(shunt_poller *poller);

/* Ends all the fetches of a path whose QP has been destroyed. */
void rc_reads_abandon(struct rc_path *path, shunt_status status, const char *why);

#endif
