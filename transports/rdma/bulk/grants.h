/* The sender's side of a piece: which QP it goes to (grants.c), and its keys (keys.c). */
#ifndef TRANSPORTS_RDMA_GRANTS_H
#define TRANSPORTS_RDMA_GRANTS_H

#include "rdma/bulk/bulk_qp.h"

enum rc_grant_state {
    GRANT_WAITING, /* in the lane's `waiting` */
    GRANT_BINDING, /* in its QP's `busy` */
    GRANT_BOUND,   /* in the lane's `due` */
    GRANT_GIVEN,   /* the receiver has its ticket */
    GRANT_VOIDING, /* in its QP's `busy` */
    GRANT_VOID,    /* in the lane's `due` */
};

/* A key is read-only. The first two cover exactly their range, and are void after the revoke. */
enum rc_key_kind {
    KEYS_REGISTERED, /* for this grant */
    KEYS_WINDOWS,    /* over kept registrations */
    KEYS_LASTING,    /* those of kept registrations themselves, for a peer that may see them */
};

struct rc_grant {
    TAILQ_ENTRY(rc_grant) link;
    LIST_ENTRY(rc_grant) qp_link;
    shunt_grant *outer;
    enum rc_grant_state state;
    enum rc_key_kind kind;
    struct rc_bulk_qp *qp; /* NULL before it has one, and when that has gone, with its windows */
    bool is_retired;
    size_t counted; /* as outstanding */
    size_t count;
    uint64_t bound_as; /* its place in the QP's `bound_count` */

    /* These are large, and are not zeroed. */
    struct rc_wish wish;
    struct rc_ticket ticket;
    struct rc_mr *mrs[RC_RANGES_MAX];
    struct ibv_mw *windows[RC_RANGES_MAX];
};

/* ---- grants.c ---- */

shunt_status rc_grant(void *lane, shunt_grant *grant, const uint8_t *wish, size_t wish_size,
                      uint8_t ticket[SHUNT_TICKET_MAX], size_t *ticket_size);
bool rc_retire(void *lane, shunt_grant *grant);
void rc_revoke(void *lane, shunt_grant *grant);

/* Takes a QP's completions, and says how many; or -1 if that was the QP's end. */
int rc_grants_reap(struct rc_bulk_qp *qp);

/* Places grants that wait, and runs the callbacks that are due. Says how many. */
unsigned rc_grants_report(struct rc_bulk *bulk);

/* Lets go of a QP that has been stopped, and frees its windows, which must go before it. */
void rc_grants_abandon(struct rc_bulk_qp *qp);

/* ---- keys.c ---- */

/*
 * Makes keys for the start of its span, and sets its kind and its ticket's ranges. Returns the
 * bytes covered; if none, the last error says why. Windows are yet to be bound.
 */
size_t rc_keys_make(struct rc_grant *grant, struct rc_bulk_qp *qp);

/* Both post one request for each window. */
shunt_status rc_keys_bind(struct rc_grant *grant);
shunt_status rc_keys_invalidate(struct rc_grant *grant);

/* Whether its ticket could read anything once its keys are let go, while its QP lasts. */
bool rc_keys_may_outlast(const struct rc_grant *grant);

/* Keeps windows that have been invalidated, for other grants. */
void rc_keys_spare_windows(struct rc_grant *grant);

/* Voids windows at once. No request for them may be under way. */
void rc_keys_free_windows(struct rc_grant *grant);

/* Lets go of the registrations, once it has no windows. */
void rc_keys_release(struct rc_grant *grant);

#endif
