/*
 * A bulk QP is the QP that one connection READs on, both ways, over one rail. It has a
 * completion queue to itself, so it can be waited for or destroyed with no effect on anything else.
 *
 * The end that has something to fetch starts it, by notes. The server offers it with two secrets,
 * of its own accord or when the client asks. The client dials with the first, the server accepts
 * with the second, and the client says that it is ready. Either end says when it has closed it.
 */
#ifndef TRANSPORTS_RDMA_BULK_QP_H
#define TRANSPORTS_RDMA_BULK_QP_H

#include "rdma/bulk/bulk.h"

enum {
    RC_BULK_QP_SLOTS = 128, /* of its send queue: enough to bind all the windows of a ticket */
    RC_READ_SLOTS = 32,
    RC_SINKS_MAX = 4,
    RC_SPARE_WINDOWS = 256
};

_Static_assert((int)RC_RANGES_MAX <= (int)RC_BULK_QP_SLOTS, "they fit");

/* Why a bulk QP ends. Unless it is BROKEN, its fetches fail with ABORTED and are tried again. */
enum rc_bulk_qp_end {
    BULK_QP_RETIRED,  /* as by a revoked key; the rail is as good as ever */
    BULK_QP_UNROUTED, /* the rail is excluded */
    BULK_QP_BROKEN,   /* likewise */
};

enum rc_note_kind {
    NOTE_ASK = 1,
    NOTE_OFFER = 2,
    NOTE_READY = 3,
    NOTE_CLOSED = 4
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
    };
};

/* A posted READ. */
struct rc_read {
    struct rc_fetch *fetch;
    struct rc_mr *mrs[RC_SINKS_MAX];
    unsigned mr_count;
    uint32_t size;
};

struct rc_bulk_qp {
    struct rc_bulk *bulk;
    LIST_ENTRY(rc_bulk_qp) context_link;
    struct rc_rail rail;
    struct rc_endpoint endpoint; /* IDLE while a client waits for the offer */
    bool is_open;                /* at the server, only once the client has said that it is ready */
    uint32_t serial;             /* of its offer; 0 before that */
    shunt_alarm deadline;        /* for opening */
    shunt_time used_at;

    struct rc_device *device;
    struct ibv_cq *cq;
    struct ibv_qp *verbs;
    uint32_t max_read, max_sinks;

    struct rc_fetches fetches; /* in the order of their READs */
    uint64_t posted, completed;
    size_t bytes_posted; /* and not completed */
    struct rc_read reads[RC_READ_SLOTS];

    size_t spare_count;
    struct ibv_mw *spare_windows[RC_SPARE_WINDOWS];
};

static inline struct rc_bulk_qp *rc_bulk_qp_at(struct rc_endpoint *endpoint)
{
    return container_of(endpoint, struct rc_bulk_qp, endpoint);
}

static inline bool rc_bulk_qp_is_reading(const struct rc_bulk_qp *qp)
{
    return qp->posted != qp->completed;
}

static inline void rc_bulk_qp_wake(struct rc_bulk_qp *qp)
{
    qp->bulk->host->activate(qp->bulk->host, &qp->bulk->poller);
}

/* NULL if the rail has none. */
struct rc_bulk_qp *rc_bulk_qp_find(struct rc_bulk *bulk, const struct rc_rail *rail);

/* Begins to open a rail that has none. ABORTED if the sender should choose another rail. */
shunt_status rc_bulk_qp_start(struct rc_bulk *bulk, const struct rc_rail *rail,
                              struct rc_bulk_qp **qp);

/* Tells the peer, and frees it. When this returns, the device touches none of its memory. */
void rc_bulk_qp_end(struct rc_bulk_qp *qp, enum rc_bulk_qp_end end, const char *why);

/* The same with no word to the peer. `why` may not point into the last error. */
void rc_bulk_qp_free(struct rc_bulk_qp *qp, enum rc_bulk_qp_end end, const char *why);

void rc_bulk_qp_on_note(void *lane, const uint8_t *data, size_t size, int fd);

void rc_bulk_qps_lose_device(struct rc_device *device, const char *why);

/* ---- bulk_qp_verbs.c ---- */

/* Two of its endpoint's hooks. */
shunt_status rc_bulk_qp_make_verbs(struct rc_endpoint *endpoint);
shunt_status rc_bulk_qp_check_peer(struct rc_endpoint *endpoint, const struct rc_event *event);

/* On a bulk QP that is not reading: posts an array of requests and waits, for a bounded time. */
shunt_status rc_bulk_qp_run(struct rc_bulk_qp *qp, struct ibv_send_wr *requests, size_t count);

void rc_bulk_qp_destroy_verbs(struct rc_bulk_qp *qp);

#endif
