/*
 * A path: the QP that one connection READs on, both ways, between one pair of addresses. It has a
 * completion queue to itself, so it can be waited for or destroyed with no effect on anything else.
 *
 * The end that has something to fetch starts it, by notes. The server offers it with two secrets,
 * of its own accord or when the client asks. The client dials with the first, the server accepts
 * with the second, and the client says that it is ready. Either end says when it has closed it.
 */
#ifndef TRANSPORTS_RDMA_PATH_H
#define TRANSPORTS_RDMA_PATH_H

#include "rdma/bulk/bulk.h"

enum {
    RC_PATH_SLOTS = 128, /* of its send queue: enough to bind all the windows of a ticket */
    RC_READ_SLOTS = 32,
    RC_SINKS_MAX = 4,
    RC_SPARE_WINDOWS = 256
};

_Static_assert((int)RC_RANGES_MAX <= (int)RC_PATH_SLOTS, "they fit");

enum rc_path_state {
    PATH_ASKED,   /* client: no offer has come yet */
    PATH_OFFERED, /* server: no client has come yet */
    PATH_CONNECTING,
    PATH_OPEN,
};

/* Why a path ends. Its fetches fail with ABORTED, and are asked for again, unless it is BROKEN. */
enum rc_path_end {
    PATH_SPENT,    /* as by a revoked key; the pair is as good as ever */
    PATH_UNROUTED, /* the pair is shunned */
    PATH_BROKEN,   /* likewise */
};

enum rc_note_kind {
    NOTE_ASK = 1,
    NOTE_OFFER = 2,
    NOTE_READY = 3,
    NOTE_CLOSED = 4
};

struct rc_note {
    uint8_t kind;
    uint8_t end;     /* CLOSED: an rc_path_end */
    uint16_t port;   /* OFFER: big-endian */
    uint32_t serial; /* ASK: that of the last offer that the client has seen */
    struct rc_pair pair;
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
    struct rc_pin *pins[RC_SINKS_MAX];
    unsigned pin_count;
    uint32_t size;
};

struct rc_path {
    struct rc_bulk *bulk;
    LIST_ENTRY(rc_path) context_link;
    struct rc_pair pair;
    enum rc_path_state state;
    uint32_t serial; /* of its offer; 0 before that */
    uint8_t client_secret[RC_TOKEN_SIZE], server_secret[RC_TOKEN_SIZE];
    shunt_alarm deadline; /* for opening */
    shunt_time used_at;

    struct rc_device *device;
    struct rdma_cm_id *id;
    struct rc_id_owner id_owner;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    uint32_t max_read, max_sinks;

    struct rc_fetches fetches; /* in the order of their READs */
    uint64_t posted, completed;
    size_t bytes_posted; /* and not completed */
    struct rc_read reads[RC_READ_SLOTS];

    size_t spare_count;
    struct ibv_mw *spare_windows[RC_SPARE_WINDOWS];
};

static inline bool rc_path_is_reading(const struct rc_path *path)
{
    return path->posted != path->completed;
}

static inline void rc_path_wake(struct rc_path *path)
{
    path->bulk->host->activate(path->bulk->host, &path->bulk->poller);
}

/* NULL if the pair has none. */
struct rc_path *rc_path_find(struct rc_bulk *bulk, const struct rc_pair *pair);

/* Begins to open a pair that has none. ABORTED if the sender should choose another pair. */
shunt_status rc_path_start(struct rc_bulk *bulk, const struct rc_pair *pair, struct rc_path **path);

/* Tells the peer, and frees it. When this returns, the device touches none of its memory. */
void rc_path_end(struct rc_path *path, enum rc_path_end end, const char *why);

/* The same with no word to the peer. */
void rc_path_free(struct rc_path *path, enum rc_path_end end, const char *why);

void rc_path_on_note(void *lane, const uint8_t *data, size_t size, int fd);

/* Takes a CONNECT_REQUEST that has a path's secret. False if it has not. */
bool rc_path_claim(struct rc_context *context, const struct rc_event *request);

void rc_paths_lose_device(struct rc_device *device, const char *why);

/* ---- path_qp.c ---- */

/* Whether a connect or an accept has this secret. It takes as long for one guess as for another. */
bool rc_secret_matches(const struct rc_event *event, const uint8_t secret[RC_TOKEN_SIZE]);

/* Client: begins to connect. `port` is big-endian. */
shunt_status rc_path_dial(struct rc_path *path, uint16_t port);

/* Client: takes the next step. Sets the state to PATH_OPEN after the last. */
shunt_status rc_path_advance(struct rc_path *path, const struct rc_event *event);

/* Server: gives the path the request's id, on failure too. */
shunt_status rc_path_accept(struct rc_path *path, const struct rc_event *request);

/* On a path that is not reading: posts an array of requests and waits, for a bounded time. */
shunt_status rc_path_run(struct rc_path *path, struct ibv_send_wr *requests, size_t count);

void rc_path_destroy_qp(struct rc_path *path);

/* How long a path may take to open. */
shunt_time rc_path_patience(const struct rc_path *path);

#endif
