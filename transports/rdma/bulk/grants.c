/*
 * A grant takes its rail as late as it can: it waits until one has an open QP and room. So a slow
 * rail gets less, and one that does not connect gets nothing.
 */
#include "rdma/bulk/grants.h"

#include <sched.h>

enum {
    TWO_QPS_FROM_GBPS = 400, /* one QP's READs do not fill such a port */
    REAP_BATCH = 16,
};

#define SETTLE_TIMEOUT (5 * SHUNT_MS)

static struct rc_grant *grant_of(const shunt_grant *outer)
{
    return (struct rc_grant *)(uintptr_t)outer->transport_state[0];
}

static void retry_waiting(struct rc_bulk *bulk)
{
    bulk->may_place = true;
    if (!TAILQ_EMPTY(&bulk->waiting))
        rc_bulk_wake(bulk);
}

static void make_due(struct rc_bulk *bulk, struct rc_grant *grant, enum rc_grant_state state)
{
    grant->state = state;
    TAILQ_INSERT_TAIL(&bulk->due, grant, link);
    rc_bulk_wake(bulk);
}

static void uncount(struct rc_grant *grant)
{
    grant->qp->outstanding -= grant->counted;
    grant->qp->rail->outstanding -= grant->counted;
    grant->counted = 0;
    retry_waiting(grant->qp->bulk);
}

static void leave_qp(struct rc_grant *grant)
{
    rc_keys_free_windows(grant);
    uncount(grant);
    LIST_REMOVE(grant, qp_link);
    grant->qp = NULL;
}

/* ---- Choosing a QP ---- */

static unsigned qps_wanted(const struct rc_bulk *bulk, const struct rc_rail_state *rail,
                           rc_rail_set rails)
{
    unsigned wanted = rail->local.gbps >= TWO_QPS_FROM_GBPS ? 2 : 1;

    if (bulk->is_peer_two_way || rail->state != SHUNT_RAIL_UP)
        return 1;
    wanted = bulk->qps_per_direction ? bulk->qps_per_direction : wanted;
    while (wanted * (unsigned)__builtin_popcountll(rails) > RC_BULK_QPS_MAX / 2)
        wanted--;
    return wanted;
}

static void start_qp(struct rc_bulk *bulk, const struct rc_rail_state *rail)
{
    uint32_t index = bulk->is_peer_two_way ? RC_TWO_WAY : 1U + bulk->link->is_client;

    while (rc_bulk_qp_find(bulk, &rail->rail, index))
        index += index == RC_TWO_WAY ? 1U + bulk->link->is_client : 2;
    rc_bulk_qp_start(bulk, rail->rail, index);
}

/* A rail that is down is tried with a QP and no piece, so it costs a transfer nothing. */
static void start_qps(struct rc_bulk *bulk, rc_rail_set rails)
{
    for (size_t i = 0; i < bulk->rail_count; i++) {
        const struct rc_rail_state *rail = bulk->rails[i];

        if (rail->sending_qps < qps_wanted(bulk, rail, rails) &&
            (rail->state == SHUNT_RAIL_DOWN ? rail->is_sent_on && monotonic_time() >= rail->retry_at
                                            : rails >> i & 1))
            start_qp(bulk, rail);
    }
}

static bool is_in(const struct rc_bulk *bulk, rc_rail_set rails, const struct rc_rail_state *rail)
{
    for (; rails; rails &= rails - 1)
        if (bulk->rails[__builtin_ctzll(rails)] == rail)
            return true;
    return false;
}

static bool has_room(const struct rc_bulk_qp *qp)
{
    return qp->is_open && rc_bulk_qp_sends(qp) && qp->rail->outstanding < rc_bulk_depth(qp->bulk) &&
           qp->posted - qp->completed + RC_RANGES_MAX <= RC_BULK_QP_SLOTS;
}

/* Equals take turns, so that small pieces are spread too. */
static bool is_less_loaded(const struct rc_bulk_qp *qp, const struct rc_bulk_qp *other)
{
    if (qp->rail->outstanding != other->rail->outstanding)
        return qp->rail->outstanding < other->rail->outstanding;
    if (qp->outstanding != other->outstanding)
        return qp->outstanding < other->outstanding;
    return qp->last_use < other->last_use;
}

static struct rc_bulk_qp *least_loaded(const struct rc_bulk *bulk, rc_rail_set rails)
{
    struct rc_bulk_qp *best = NULL;

    for (size_t i = 0; i < RC_BULK_QPS_MAX; i++) {
        struct rc_bulk_qp *qp = bulk->qps[i];

        if (qp && has_room(qp) && (!best || is_less_loaded(qp, best)) &&
            is_in(bulk, rails, qp->rail))
            best = qp;
    }
    return best;
}

/* ---- Placing ---- */

static void join_qp(struct rc_grant *grant, struct rc_bulk_qp *qp)
{
    grant->qp = qp;
    LIST_INSERT_HEAD(&qp->grants, grant, qp_link);
    grant->counted = grant->outer->is_ahead ? 0 : grant->outer->size;
    qp->outstanding += grant->counted;
    qp->rail->outstanding += grant->counted;
    qp->last_use = ++qp->bulk->uses;
    grant->ticket.rail = qp->rail->rail;
    grant->ticket.serial = qp->index == RC_TWO_WAY ? 0 : qp->serial;
    grant->ticket.count = (uint32_t)grant->count;
}

/* A device that keeps failing must not kill each new QP. */
static void give_up_on(struct rc_bulk_qp *qp, const char *why)
{
    qp->bulk->failed_binds++;
    rc_bulk_qp_end(qp, BULK_QP_RETIRED, why);
}

/* The ticket leaves on another QP, so it must wait until the binds are complete. */
static void bind_windows(struct rc_grant *grant)
{
    grant->state = GRANT_BINDING;
    TAILQ_INSERT_TAIL(&grant->qp->busy, grant, link);
    if (rc_keys_bind(grant) != SHUNT_OK)
        give_up_on(grant->qp, grant->qp->bulk->host->last_error());
}

/* For a grant that is in no list: gives it a QP and keys. WOULD_BLOCK if no QP has room yet. */
static shunt_status place(struct rc_bulk *bulk, struct rc_grant *grant)
{
    rc_rail_set rails = 0;
    shunt_status status =
        rc_rails_choose(bulk, &grant->outer->from.allocation, &grant->wish, &rails);
    char why[WHY_MAX] = "";

    if (status != SHUNT_OK)
        snprintf(why, sizeof why, "%s", bulk->host->last_error());
    start_qps(bulk, rails);
    if (status != SHUNT_OK)
        return bulk->host->error(status, "%s", why);

    struct rc_bulk_qp *qp = least_loaded(bulk, rails);
    if (!qp)
        return grant->outer->is_ahead ? bulk->host->error(SHUNT_UNAVAILABLE, "no rail has room")
                                      : SHUNT_WOULD_BLOCK;
    grant->outer->size = rc_keys_make(grant, qp);
    if (grant->outer->size == 0) /* what is outstanding holds registrations that will go */
        return qp->outstanding > 0 && !grant->outer->is_ahead &&
                       !is_on_gpu(&grant->outer->from.allocation)
                   ? SHUNT_WOULD_BLOCK
                   : SHUNT_UNAVAILABLE;
    join_qp(grant, qp);
    grant->state = GRANT_GIVEN;
    if (grant->kind == KEYS_WINDOWS)
        bind_windows(grant);
    return SHUNT_OK;
}

static size_t ticket_size(const struct rc_grant *grant)
{
    return offsetof(struct rc_ticket, ranges) + grant->count * sizeof *grant->ticket.ranges;
}

shunt_status rc_grant(void *lane, shunt_grant *outer, const uint8_t *wish, size_t wish_size,
                      uint8_t ticket[SHUNT_TICKET_MAX], size_t *size)
{
    struct rc_bulk *bulk = lane;

    if (outer->to_map)
        return bulk->host->error(SHUNT_UNIMPLEMENTED, "rdma cannot map a peer's memory");

    struct rc_grant *grant = malloc(sizeof *grant);
    if (!grant)
        return out_of_memory(bulk->host);
    memset(grant, 0, offsetof(struct rc_grant, wish));
    grant->outer = outer;
    grant->wish.size = wish_size;
    memcpy(grant->wish.bytes, wish, wish_size);
    outer->transport_state[0] = (uintptr_t)grant;

    bool is_its_turn = TAILQ_EMPTY(&bulk->waiting) || outer->is_ahead;
    shunt_status status = is_its_turn ? place(bulk, grant) : SHUNT_WOULD_BLOCK;
    if (status == SHUNT_WOULD_BLOCK) {
        TAILQ_INSERT_TAIL(&bulk->waiting, grant, link);
        if (!is_its_turn || bulk->may_place)
            retry_waiting(bulk);
    } else if (status != SHUNT_OK) {
        free(grant);
    } else if (grant->state == GRANT_GIVEN) {
        memcpy(ticket, &grant->ticket, *size = ticket_size(grant));
    } else {
        status = SHUNT_WOULD_BLOCK;
    }
    return status;
}

/* ---- Progress ---- */

static void on_completed(struct rc_bulk_qp *qp, struct rc_grant *grant)
{
    TAILQ_REMOVE(&qp->busy, grant, link);
    qp->completed += grant->count;
    qp->bulk->failed_binds = 0;
    if (grant->state == GRANT_VOIDING)
        rc_keys_spare_windows(grant);
    make_due(qp->bulk, grant, grant->state == GRANT_VOIDING ? GRANT_VOID : GRANT_BOUND);
    retry_waiting(qp->bulk);
}

int rc_grants_reap(struct rc_bulk_qp *qp)
{
    struct ibv_wc completions[REAP_BATCH];
    int count = ibv_poll_cq(qp->cq, REAP_BATCH, completions);
    enum ibv_wc_status status = count < 0 ? IBV_WC_FATAL_ERR : IBV_WC_SUCCESS;
    char why[WHY_MAX];

    for (int i = 0; i < count && (status = completions[i].status) == IBV_WC_SUCCESS; i++)
        on_completed(qp, TAILQ_FIRST(&qp->busy));
    if (status == IBV_WC_SUCCESS)
        return count;
    snprintf(why, sizeof why, "a request for a memory window on %s failed: %s",
             rc_device_name(qp->device), ibv_wc_status_str(status));
    if (status == IBV_WC_WR_FLUSH_ERR) /* it had died, as a stale READ makes it on each rail */
        rc_bulk_qp_end(qp, BULK_QP_RETIRED, why);
    else
        give_up_on(qp, why);
    return -1;
}

static void give(struct rc_grant *grant)
{
    grant->state = GRANT_GIVEN;
    grant->outer->granted(grant->outer, SHUNT_OK, (const uint8_t *)&grant->ticket,
                          ticket_size(grant));
}

/*
 * A callback may end any grant, so the search starts afresh after each. Those that must go on
 * waiting do not hold up later ones, which may be for other rails.
 */
static bool place_one(struct rc_bulk *bulk)
{
    for (struct rc_grant *grant = TAILQ_FIRST(&bulk->waiting), *next; grant; grant = next) {
        shunt_grant *outer = grant->outer;

        next = TAILQ_NEXT(grant, link);
        TAILQ_REMOVE(&bulk->waiting, grant, link);

        shunt_status status = place(bulk, grant);
        if (status == SHUNT_WOULD_BLOCK) {
            if (next)
                TAILQ_INSERT_BEFORE(next, grant, link);
            else
                TAILQ_INSERT_TAIL(&bulk->waiting, grant, link);
            continue;
        }
        if (status != SHUNT_OK) {
            free(grant);
            outer->granted(outer, status, NULL, 0);
        } else if (grant->state == GRANT_GIVEN) {
            give(grant);
        }
        return true;
    }
    return false;
}

unsigned rc_grants_report(struct rc_bulk *bulk)
{
    unsigned count = 0;

    if (bulk->may_place) {
        bulk->may_place = false;
        count = place_one(bulk);
        bulk->may_place |= count;
    }
    for (struct rc_grant *grant; count < SHUNT_PIECES_MAX && (grant = TAILQ_FIRST(&bulk->due));
         count++) {
        TAILQ_REMOVE(&bulk->due, grant, link);
        if (grant->state == GRANT_BOUND) {
            give(grant);
        } else {
            grant->state = GRANT_GIVEN;
            grant->outer->retired(grant->outer);
        }
    }
    return count;
}

/* ---- Ending ---- */

/* A ticket is good on its QP alone, so those that have been given are void now. */
void rc_grants_abandon(struct rc_bulk_qp *qp)
{
    struct rc_bulk *bulk = qp->bulk;

    for (struct rc_grant *grant; (grant = LIST_FIRST(&qp->grants));) {
        leave_qp(grant);
        if (grant->state == GRANT_VOIDING) {
            make_due(bulk, grant, GRANT_VOID);
        } else if (grant->state == GRANT_BINDING || grant->state == GRANT_BOUND) {
            if (grant->state == GRANT_BOUND)
                TAILQ_REMOVE(&bulk->due, grant, link);
            rc_keys_release(grant);
            grant->state = GRANT_WAITING;
            TAILQ_INSERT_HEAD(&bulk->waiting, grant, link);
        }
    }
    while (qp->spare_count > 0)
        ibv_dealloc_mw(qp->spare_windows[--qp->spare_count]);
    retry_waiting(bulk);
}

bool rc_retire(void *lane, shunt_grant *outer)
{
    struct rc_grant *grant = grant_of(outer);
    struct rc_bulk_qp *qp = grant->qp;
    struct rc_rail_state *rail = outer->was_fetched && grant->state == GRANT_GIVEN
                                     ? rc_rail_state_find(lane, &grant->ticket.rail)
                                     : NULL;

    if (rail) /* its QP may have gone since */
        rc_rail_count(lane, rail, outer->size, 0);
    grant->is_retired = true;
    if (!qp || grant->state != GRANT_GIVEN)
        return false;
    uncount(grant);
    if (grant->kind != KEYS_WINDOWS || qp->posted - qp->completed + grant->count > RC_BULK_QP_SLOTS)
        return false;
    grant->state = GRANT_VOIDING;
    TAILQ_INSERT_TAIL(&qp->busy, grant, link);
    if (rc_keys_invalidate(grant) != SHUNT_OK)
        give_up_on(qp, qp->bulk->host->last_error());
    return true;
}

/* A posted request cannot be taken back, except with its QP. A device takes microseconds. */
static void settle(struct rc_grant *grant)
{
    shunt_time deadline = monotonic_time() + SETTLE_TIMEOUT;

    while (grant->state == GRANT_BINDING || grant->state == GRANT_VOIDING) {
        if (monotonic_time() > deadline)
            rc_bulk_qp_end(grant->qp, BULK_QP_RETIRED, "another transfer on its QP was cancelled");
        else if (rc_grants_reap(grant->qp) == 0)
            sched_yield();
    }
}

/* Where a key stays good or may soon come round, a READ that may still come fails with its QP. */
void rc_revoke(void *lane, shunt_grant *outer)
{
    struct rc_grant *grant = grant_of(outer);
    struct rc_bulk *bulk = lane;

    settle(grant);
    if (grant->state != GRANT_GIVEN)
        TAILQ_REMOVE(grant->state == GRANT_WAITING ? &bulk->waiting : &bulk->due, grant, link);

    if (grant->qp && grant->state == GRANT_GIVEN && !grant->is_retired) {
        grant->qp->rail->has_revoked = true;
        if (rc_keys_may_outlast(grant))
            rc_bulk_qp_end(grant->qp, BULK_QP_RETIRED, "another transfer on its QP was cancelled");
    }
    if (grant->qp)
        leave_qp(grant);
    rc_keys_release(grant);
    free(grant);
}
