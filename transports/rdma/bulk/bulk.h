/*
 * The bulk lane: the receiver READs, on QPs of their own, because a revoked key kills the QP that
 * uses it. A wish lists the receiver's addresses with what each costs it. The sender picks the
 * rail, which is one address at each end, and its ticket names that rail and the keys. The receiver
 * opens the rail's bulk QP.
 */
#ifndef TRANSPORTS_RDMA_BULK_H
#define TRANSPORTS_RDMA_BULK_H

#include "rdma/rc/lane.h"

enum {
    RC_RANGES_MAX = 120,
    RC_PIECE_MAX = 4 << 20,
    RC_BULK_QPS_MAX = 16,
    RC_EXCLUDED_MAX = 16
};

/* One address at each end; IPv4 ones are mapped. Each end's rail is the other's mirror image. */
struct rc_rail {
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
    struct rc_rail rail; /* the sender's */
    uint32_t serial; /* of the one bulk QP that the keys are good on; 0 if on any of the rail's */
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

    struct rc_bulk_qp *qps[RC_BULK_QPS_MAX]; /* with gaps */
    uint32_t serial;                         /* of the server's latest offer */
    struct rc_fetches ended;                 /* their `done` is due */
    LIST_HEAD(, rc_grant) grants;
    unsigned failed_binds; /* in a row */

    struct rc_rail message_rail;
    SLIST_HEAD(, rc_rail_choice) choices; /* the newest first */
    SLIST_HEAD(, nic_ranking) rankings;
    shunt_time period_end; /* when those go, and `lookups` starts over */
    size_t lookups;        /* of routes */
    struct {
        struct rc_rail rail;
        shunt_time until;
    } excluded[RC_EXCLUDED_MAX];
    size_t excluded_count; /* ever */
    char why_excluded[WHY_MAX];
};

extern const shunt_bulk_ops rc_bulk_ops;

static inline struct rc_rail rc_rail_mirrored(struct rc_rail rail)
{
    return (struct rc_rail){rail.peer, rail.own};
}

static inline bool rc_rail_equals(const struct rc_rail *a, const struct rc_rail *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

/* ---- rails.c ---- */

shunt_status rc_wish(void *lane, const shunt_span *into, uint8_t wish[SHUNT_WISH_MAX],
                     size_t *wish_size);

/* The best rail for this memory and this wish, and the device at this end of it. */
shunt_status rc_rail_choose(struct rc_bulk *bulk, const shunt_allocation *from, const uint8_t *wish,
                            size_t wish_size, struct rc_rail *rail, struct rc_device **device);

/* Checks a rail that the peer named: this end must be usable, and have a route to the other. */
shunt_status rc_rail_check(struct rc_bulk *bulk, const struct rc_rail *rail,
                           struct local_address *local);

/* Keeps a rail that did not work out of the choice for a while. */
void rc_rail_exclude(struct rc_bulk *bulk, const struct rc_rail *rail, const char *why);

void rc_rail_choices_drop(struct rc_bulk *bulk);
void rc_nic_rankings_drop(struct rc_bulk *bulk);

/* ---- grants.c ---- */

shunt_status rc_grant(void *lane, shunt_grant *grant, const uint8_t *wish, size_t wish_size,
                      uint8_t ticket[SHUNT_TICKET_MAX], size_t *ticket_size);
void rc_revoke(void *lane, shunt_grant *grant);

/* Frees all of a bulk QP's windows, which must go before its verbs objects. */
void rc_windows_drop(struct rc_bulk_qp *qp);

/* ---- reads.c ---- */

shunt_status rc_fetch(void *lane, shunt_fetch *fetch, const uint8_t *ticket, size_t ticket_size);
void rc_cancel(void *lane, shunt_fetch *fetch);
unsigned rc_bulk_poll(shunt_poller *poller);
bool rc_bulk_arm(shunt_poller *poller);

/* Ends all the fetches of a bulk QP whose verbs objects have been destroyed. */
void rc_reads_abandon(struct rc_bulk_qp *qp, shunt_status status, const char *why);

#endif
