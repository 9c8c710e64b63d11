/*
 * The bulk lane: the receiver READs, on QPs of their own, because a revoked key kills the QP that
 * uses it. A wish lists the receiver's addresses with what each costs it. From that the sender
 * works out the rails, each of which is one address at each end, and opens bulk QPs on them. A
 * grant goes to the rail with the fewest bytes outstanding, and its ticket names the QP and the
 * keys.
 */
#ifndef TRANSPORTS_RDMA_BULK_H
#define TRANSPORTS_RDMA_BULK_H

#include "rdma/lane/lane.h"

enum {
    RC_RANGES_MAX = 120,
    RC_PIECE_MAX = 1 << 20,
    RC_RAIL_BYTES_MAX = 4 << 20, /* outstanding: four times what 400 Gb/s carries in 20 us */
    RC_BULK_QPS_MAX = 64,
    RC_RAILS_MAX = 64,
    RC_WISHED_MAX = 27,
};

/* One address at each end; IPv4 ones are mapped. Each end's rail is the other's mirror image. */
struct rc_rail {
    struct in6_addr own, peer;
};

/* A wish is an array of these, and then an rc_wish_end. */
struct rc_wished {
    uint8_t address[16];
    uint8_t link_layer;
    uint8_t cost; /* 0 for host memory; else it grows with the distance from the GPU */
};

/* A peer that leaves this out, and so skips it, has one QP a rail for both directions. */
struct rc_wish_end {
    uint8_t version;
    uint8_t ports[(RC_WISHED_MAX + 1) / 2]; /* four bits for each address; equal on one port */
};

_Static_assert(sizeof(struct rc_wish_end) < sizeof(struct rc_wished), "it is no address");

struct rc_wish {
    size_t size;
    uint8_t bytes[SHUNT_WISH_MAX];
};

struct rc_range {
    uint64_t address;
    uint32_t key, size;
};

/* Only the ranges in use are sent. */
struct rc_ticket {
    struct rc_rail rail; /* the sender's */
    uint32_t serial;     /* of the one bulk QP that the keys are good on; 0 for the two-way QP */
    uint32_t count;
    struct rc_range ranges[RC_RANGES_MAX];
};

_Static_assert(sizeof(struct rc_ticket) <= SHUNT_TICKET_MAX, "it fits");

/* What a connection knows of a rail that it has used or tried. */
struct rc_rail_state {
    struct rc_rail rail;
    struct local_address local;
    char port[IBV_SYSFS_NAME_MAX + 4]; /* this and the next are for people */
    struct address_text peer;
    shunt_rail_state state;
    bool was_up;
    bool is_sent_on;      /* so this end tries it again when it is down */
    bool has_revoked;     /* a key, since the receiver last found one void */
    unsigned qp_failures; /* QPs lost with no good reason, since it last carried a piece */
    unsigned sending_qps; /* those that serve this end's grants, open or not */
    size_t outstanding;   /* bytes granted */
    shunt_time backoff, retry_at, used_at;
};

/* A bit for each place in a bulk lane's `rails`. */
typedef uint64_t rc_rail_set;

TAILQ_HEAD(rc_fetches, rc_fetch);
TAILQ_HEAD(rc_grants, rc_grant);

struct rc_bulk {
    shunt_poller poller; /* active while requests are posted or callbacks are due */
    struct rc_context *context;
    shunt_host *host;
    shunt_bulk_link *link;
    size_t memlock; /* the limit */

    struct rc_bulk_qp *qps[RC_BULK_QPS_MAX]; /* with gaps */
    uint32_t serial;                         /* of the server's latest offer */
    unsigned qps_per_direction;              /* SHUNT_RDMA_QPS */
    uint64_t uses;                           /* of QPs, ever */
    struct rc_fetches ended;                 /* their `done` is due */
    struct rc_grants waiting;                /* for a QP with room */
    struct rc_grants due;                    /* their `granted` or `retired` */
    bool may_place;                          /* something has changed for those that wait */
    bool is_peer_two_way;                    /* by its latest wish */
    unsigned failed_binds;                   /* in a row */
    bool has_told_of_registering;

    struct rc_rail message_rail;
    uint8_t peer_flags; /* its message lane's rc_private_flags */
    struct rc_rail_state *rails[RC_RAILS_MAX];
    size_t rail_count;
    char why_down[WHY_MAX];               /* the rail that went down last */
    SLIST_HEAD(, rc_rail_choice) choices; /* the newest first */
    SLIST_HEAD(, nic_ranking) rankings;
    shunt_time period_end; /* when those go, and `lookups` starts over */
    size_t lookups;        /* of routes */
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

static inline bool rc_rail_has_gid(const struct rc_rail *rail)
{
    return address_is_gid(rail->own) || address_is_gid(rail->peer);
}

static inline void rc_bulk_wake(struct rc_bulk *bulk)
{
    bulk->host->activate(bulk->host, &bulk->poller);
}

/* Whether the peer may have a lasting key to all of it. */
static inline bool rc_bulk_may_share(const struct rc_bulk *bulk, const shunt_allocation *allocation)
{
    return bulk->link->may_share && allocation->is_shareable;
}

/* How much may be outstanding on a rail, or posted on a QP. It may be registered for that long. */
static inline size_t rc_bulk_depth(const struct rc_bulk *bulk)
{
    return min_size(RC_RAIL_BYTES_MAX, bulk->memlock / 8 + 1);
}

/* ---- rail_states.c ---- */

/* NULL if it has not been used or tried. */
struct rc_rail_state *rc_rail_state_find(const struct rc_bulk *bulk, const struct rc_rail *rail);

/* Its place in `rails`. It may take that of the least recently used. -1 when out of memory. */
int rc_rail_state_place(struct rc_bulk *bulk, const struct rc_rail *rail,
                        const struct local_address *local);

/* Reports its state, and bytes that it has carried, which make it trusted again. */
void rc_rail_count(struct rc_bulk *bulk, struct rc_rail_state *rail, size_t sent, size_t received);

/* A QP has opened on it. */
void rc_rail_up(struct rc_bulk *bulk, struct rc_rail_state *rail);

/* Keeps it out of the choice until a QP opens on it, which is tried after a backoff. */
void rc_rail_down(struct rc_bulk *bulk, struct rc_rail_state *rail, const char *why);

/* ---- choices.c, wishes.c and stripes.c ---- */

shunt_status rc_wish(void *lane, const shunt_span *into, uint8_t wish[SHUNT_WISH_MAX],
                     size_t *wish_size);

/* The rails to stripe this memory over, for this wish. None is down. */
shunt_status rc_rails_choose(struct rc_bulk *bulk, const shunt_allocation *from,
                             const struct rc_wish *wish, rc_rail_set *rails);

/* Checks a rail that the peer named: this end must be usable, and have a route to the other. */
shunt_status rc_rail_check(struct rc_bulk *bulk, const struct rc_rail *rail,
                           struct local_address *local);

void rc_rail_choices_drop(struct rc_bulk *bulk);
void rc_nic_rankings_drop(struct rc_bulk *bulk);

/* ---- reads.c ---- */

shunt_status rc_fetch(void *lane, shunt_fetch *fetch, const uint8_t *ticket, size_t ticket_size);
void rc_cancel(void *lane, shunt_fetch *fetch);

/* Takes a QP's completions and posts more. Says how much it did, which may be to end the QP. */
unsigned rc_reads_progress(struct rc_bulk_qp *qp);

/* Runs the `done` of some fetches that have ended, and says how many. */
unsigned rc_reads_report(struct rc_bulk *bulk);

/* Ends all the fetches of a bulk QP whose verbs objects have been destroyed. */
void rc_reads_abandon(struct rc_bulk_qp *qp, const char *why);

#endif
