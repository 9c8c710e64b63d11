/*
 * A bulk QP is a QP on which one end of a connection READs, over one rail. The other end posts only
 * binds and invalidations there, so those never wait behind a READ. It has a completion queue to
 * itself, so it can be destroyed with no effect on anything else.
 *
 * The end that has something to grant starts it, by notes. The server offers it with two secrets,
 * of its own accord or when the client asks. The client dials with the first, the server accepts
 * with the second, and the client says that it is ready. Either end says when it has closed it.
 * An offer with no port is for a direct connection, whose request and response are notes too.
 *
 * The client is ready once it has READ a packet of full size. A server that READs does so too.
 */
#ifndef TRANSPORTS_RDMA_BULK_QP_H
#define TRANSPORTS_RDMA_BULK_QP_H

#include "rdma/bulk/bulk.h"

enum {
    RC_BULK_QP_SLOTS = 256, /* of its send queue: to bind one ticket's windows and void another's */
    RC_READ_SLOTS = 128,
    RC_SINKS_MAX = 4,
    RC_SPARE_WINDOWS = 512,
    RC_QPS_PER_DIRECTION_MAX = 4,
    /*
     * A QP's index on its rail. The server grants on odd ones, and the client on even ones. Both do
     * on this one, without windows.
     */
    RC_TWO_WAY = 0,
};

_Static_assert(2 * RC_RANGES_MAX <= RC_BULK_QP_SLOTS, "they fit");

/* Why a bulk QP ends. Its fetches fail with ABORTED, and are asked for again. */
enum rc_bulk_qp_end {
    BULK_QP_RETIRED,  /* the rail is as good as ever */
    BULK_QP_UNROUTED, /* the rail is down */
    BULK_QP_BROKEN,   /* likewise */
    BULK_QP_REFUSED,  /* a key was void; the sender knows whether it should have been */
};

enum rc_note_kind {
    NOTE_ASK = 1,
    NOTE_OFFER = 2,
    NOTE_READY = 3,
    NOTE_CLOSED = 4,
    NOTE_CONNECT = 5
};

struct rc_note {
    uint8_t kind;
    uint8_t end;     /* CLOSED: an rc_bulk_qp_end */
    uint16_t port;   /* OFFER: big-endian */
    uint32_t serial; /* ASK: that of the last offer that the client has seen */
    struct rc_rail rail;
    union {
        struct {
            uint8_t client[RC_TOKEN_SIZE], server[RC_TOKEN_SIZE];
        } secrets;     /* OFFER */
        char why[200]; /* CLOSED */
        struct rc_qp_note connect;
    };
    uint32_t index; /* of the QP; RC_TWO_WAY if the note ends before it */
};

/* A posted READ. */
struct rc_read {
    struct rc_fetch *fetch;
    struct rc_mr *mrs[RC_SINKS_MAX];
    unsigned mr_count;
    uint32_t size;
    const shunt_segment *segment; /* where its bytes go, if they land in a bounce buffer */
    size_t segment_offset;
};

struct rc_bulk_qp {
    struct rc_bulk *bulk;
    LIST_ENTRY(rc_bulk_qp) context_link;
    struct rc_rail_state *rail;
    uint32_t index;
    struct rc_endpoint endpoint; /* IDLE while a client waits for the offer */
    bool is_open;                /* at the server, only once the client has said that it is ready */
    bool is_probing, was_rejected, is_watched;
    uint32_t serial;      /* of its offer; 0 before that */
    shunt_alarm deadline; /* for opening, and then for a completion */
    uint64_t last_use;

    struct rc_device *device;
    struct ibv_cq *cq;
    struct ibv_qp *verbs;
    size_t charged;                                     /* to RLIMIT_MEMLOCK, for those two */
    uint64_t posted, completed, completed_when_watched; /* work requests */

    uint32_t max_read, max_sinks;
    struct rc_fetches fetches; /* in the order of their READs */
    size_t bytes_posted;       /* and not completed */
    struct rc_read reads[RC_READ_SLOTS];

    LIST_HEAD(, rc_grant) grants;
    struct rc_grants busy; /* those with requests posted, in order */
    size_t outstanding;    /* bytes granted */
    uint64_t bound_count;  /* grants with windows, ever */
    size_t spare_count;
    struct ibv_mw *spare_windows[RC_SPARE_WINDOWS];
};

static inline struct rc_bulk_qp *rc_bulk_qp_at(struct rc_endpoint *endpoint)
{
    return container_of(endpoint, struct rc_bulk_qp, endpoint);
}

static inline bool rc_bulk_qp_is_busy(const struct rc_bulk_qp *qp)
{
    return qp->posted != qp->completed;
}

/* Whether this end grants on it. */
static inline bool rc_bulk_qp_sends(const struct rc_bulk_qp *qp)
{
    return qp->index == RC_TWO_WAY || qp->index % 2 != qp->bulk->link->is_client;
}

/* Whether this end READs on it. */
static inline bool rc_bulk_qp_receives(const struct rc_bulk_qp *qp)
{
    return qp->index == RC_TWO_WAY || !rc_bulk_qp_sends(qp);
}

/* NULL if the rail has none with that index. */
struct rc_bulk_qp *rc_bulk_qp_find(struct rc_bulk *bulk, const struct rc_rail *rail,
                                   uint32_t index);

/* Begins to open one that the rail lacks. NULL, with the last error, on failure. */
struct rc_bulk_qp *rc_bulk_qp_start(struct rc_bulk *bulk, struct rc_rail rail, uint32_t index);

/*
 * Tells the peer, and frees it, and the others of a rail that is down. When this returns, the
 * device touches none of its memory.
 */
void rc_bulk_qp_end(struct rc_bulk_qp *qp, enum rc_bulk_qp_end end, const char *why);

/* Frees it alone, with no word to the peer. `why` may not point into the last error. */
void rc_bulk_qp_free(struct rc_bulk_qp *qp, const char *why);

/* Ends all those of a rail. */
void rc_bulk_qps_retire(struct rc_bulk *bulk, const struct rc_rail_state *rail, const char *why);

/* For one that `is_probing`. Says how much it did, which may be to open or to end the QP. */
unsigned rc_bulk_qp_reap_probe(struct rc_bulk_qp *qp);

void rc_bulk_qp_on_note(void *lane, const uint8_t *data, size_t size, int fd);

void rc_bulk_qps_lose_device(struct rc_device *device, const char *why);

/* ---- bulk_qp_verbs.c ---- */

/* Two of its endpoint's hooks. */
shunt_status rc_bulk_qp_make_verbs(struct rc_endpoint *endpoint);
shunt_status rc_bulk_qp_check_peer(struct rc_endpoint *endpoint, const struct rc_event *event);

/* Posts an array of requests on an open QP, and has the last one signalled. */
shunt_status rc_bulk_qp_post(struct rc_bulk_qp *qp, struct ibv_send_wr *requests, size_t count);

void rc_bulk_qp_destroy_verbs(struct rc_bulk_qp *qp);

#endif
