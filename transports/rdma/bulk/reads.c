/*
 * The receiver's READs. Each is signalled, has a slot, and pins its own sinks for as long as it is
 * posted. A fetch that has ended waits in a list, so that only the poller ever runs a `done`.
 */
#include <sched.h>

#include "rdma/bulk/bulk_qp.h"
#include "rdma/system/memlock.h"
#include "segments.h"

enum {
    REAP_BATCH = 32
};

#define CANCEL_TIMEOUT (5 * SHUNT_MS)

struct rc_fetch {
    TAILQ_ENTRY(rc_fetch) link;
    shunt_fetch *outer;
    struct rc_bulk_qp *qp; /* NULL once it has ended */
    shunt_status status;   /* after a failure nothing more is posted */
    char why[WHY_MAX];
    unsigned reads; /* posted and not completed */

    uint64_t unposted;
    const shunt_segment *segment; /* where the next READ starts, at each end */
    size_t segment_offset;
    struct rc_range *range;
    struct rc_range ranges[];
};

static const shunt_memory_ops *memory_of(shunt_host *host, const shunt_fetch *outer)
{
    return host->memory_kind(SHUNT_DEVICE_KIND(outer->into.allocation.device));
}

static void fail(struct rc_fetch *fetch, shunt_status status, const char *why)
{
    if (fetch->status != SHUNT_OK)
        return;
    fetch->status = status;
    fetch->unposted = 0;
    snprintf(fetch->why, sizeof fetch->why, "%s", why);
}

static void add_to_ended(struct rc_bulk *bulk, struct rc_fetch *fetch)
{
    fetch->qp = NULL;
    TAILQ_INSERT_TAIL(&bulk->ended, fetch, link);
    rc_bulk_wake(bulk);
}

static void end_if_over(struct rc_bulk_qp *qp, struct rc_fetch *fetch)
{
    if (fetch->unposted > 0 || fetch->reads > 0)
        return;
    TAILQ_REMOVE(&qp->fetches, fetch, link);
    add_to_ended(qp->bulk, fetch);
}

static void release_sinks(struct rc_read *read)
{
    while (read->mr_count > 0)
        rc_mr_release(read->mrs[--read->mr_count]);
}

/* ---- Posting ---- */

static const shunt_allocation *allocation_of(const struct rc_fetch *fetch,
                                             const shunt_segment *segment)
{
    return fetch->outer->allocations[segment - fetch->outer->into.segments];
}

/* iWARP shows the peer the sink's key and lets it write there, so that is never a kept one. */
static struct rc_mr *register_sink(struct rc_bulk_qp *qp, const shunt_allocation *allocation,
                                   const uint8_t *data, size_t size)
{
    bool is_iwarp = rc_device_is_iwarp(qp->device);
    struct rc_mr *mr = is_iwarp
                           ? NULL
                           : rc_mr_kept(qp->device, allocation, data,
                                        rc_bulk_may_share(qp->bulk, allocation), qp->bulk->memlock);

    if (mr)
        return mr;
    if (!is_on_gpu(allocation))
        size = min_size(size, memlock_share(qp->bulk->memlock));
    return rc_mr_new(qp->device, allocation, data, size,
                     IBV_ACCESS_LOCAL_WRITE | (is_iwarp ? IBV_ACCESS_REMOTE_WRITE : 0));
}

/* Copying a middling piece of plain memory costs less than registering it. */
static bool use_bounce_buffer(struct rc_bulk_qp *qp, struct rc_read *read, struct ibv_sge *sink)
{
    const struct rc_fetch *fetch = read->fetch;
    struct rc_mr *mr = is_plain(allocation_of(fetch, fetch->segment)) &&
                               !rc_device_is_iwarp(qp->device) &&
                               fetch->segment->size - fetch->segment_offset <= RC_BOUNCE_SIZE
                           ? rc_mr_bounce(qp->device, qp->bulk->memlock)
                           : NULL;

    if (!mr)
        return false;
    read->size = (uint32_t)min_size(min_size(fetch->range->size, qp->max_read), RC_BOUNCE_SIZE);
    read->mrs[read->mr_count++] = mr;
    read->segment = fetch->segment;
    read->segment_offset = fetch->segment_offset;
    *sink = (struct ibv_sge){rc_mr_address(mr, mr->start), read->size, mr->verbs->lkey};
    return true;
}

/* Pins as much as one READ can fill. If that is nothing, the last error says why. */
static void gather_sinks(struct rc_bulk_qp *qp, struct rc_read *read, struct ibv_sge *sinks)
{
    const struct rc_fetch *fetch = read->fetch;
    const shunt_segment *segment = fetch->segment;
    size_t offset = fetch->segment_offset, most = min_size(fetch->range->size, qp->max_read);

    while (read->size < most && read->mr_count < qp->max_sinks) {
        const uint8_t *data = (const uint8_t *)segment->data + offset;
        size_t size = min_size(segment->size - offset, most - read->size);
        struct rc_mr *mr = register_sink(qp, allocation_of(fetch, segment), data, size);

        if (!mr)
            return;
        size = rc_mr_covered(mr, data, size);
        sinks[read->mr_count] =
            (struct ibv_sge){rc_mr_address(mr, data), (uint32_t)size, mr->verbs->lkey};
        read->mrs[read->mr_count++] = mr;
        read->size += (uint32_t)size;
        offset += size;
        if (offset == segment->size) {
            segment++;
            offset = 0;
        }
    }
}

static void advance(struct rc_fetch *fetch, uint32_t size)
{
    fetch->unposted -= size;
    fetch->range->address += size;
    fetch->range->size -= size;
    if (fetch->range->size == 0)
        fetch->range++;
    fetch->segment_offset += size;
    while (fetch->unposted > 0 && fetch->segment_offset >= fetch->segment->size)
        fetch->segment_offset -= fetch->segment++->size;
}

/* False, with the last error, if nothing was posted. */
static bool post_read(struct rc_bulk_qp *qp, struct rc_fetch *fetch)
{
    struct rc_read *read = &qp->reads[qp->posted % RC_READ_SLOTS];
    struct ibv_sge sinks[RC_SINKS_MAX] = {0};

    *read = (struct rc_read){.fetch = fetch};
    if (!use_bounce_buffer(qp, read, sinks))
        gather_sinks(qp, read, sinks);
    if (read->size == 0)
        return false;

    struct ibv_send_wr request = {.sg_list = sinks,
                                  .num_sge = (int)read->mr_count,
                                  .opcode = IBV_WR_RDMA_READ,
                                  .wr.rdma = {fetch->range->address, fetch->range->key}};
    if (rc_bulk_qp_post(qp, &request, 1) != SHUNT_OK) {
        release_sinks(read);
        return false;
    }
    qp->bytes_posted += read->size;
    fetch->reads++;
    advance(fetch, read->size);
    return true;
}

static bool has_room(const struct rc_bulk_qp *qp)
{
    return qp->is_open && qp->posted - qp->completed < RC_READ_SLOTS &&
           qp->bytes_posted < rc_bulk_depth(qp->bulk);
}

/* Memory that cannot be pinned now may be once the READs before it have let go of theirs. */
static void post_reads(struct rc_bulk_qp *qp)
{
    uint64_t turn = rc_mr_cache_begin_turn(&qp->device->mr_cache);

    for (struct rc_fetch *fetch = TAILQ_FIRST(&qp->fetches), *next; fetch; fetch = next) {
        next = TAILQ_NEXT(fetch, link);
        while (fetch->unposted > 0) {
            if (!has_room(qp) ||
                (rc_bulk_qp_is_busy(qp) && rc_mr_cache_is_turn_over(&qp->device->mr_cache, turn)))
                return;
            if (post_read(qp, fetch))
                continue;
            if (rc_bulk_qp_is_busy(qp))
                return;
            fail(fetch, SHUNT_UNAVAILABLE, qp->bulk->host->last_error());
        }
        end_if_over(qp, fetch);
    }
}

/* ---- Completing ---- */

static void retire_oldest_read(struct rc_bulk_qp *qp)
{
    struct rc_read *read = &qp->reads[qp->completed++ % RC_READ_SLOTS];

    release_sinks(read);
    qp->bytes_posted -= read->size;
    read->fetch->reads--;
}

void rc_reads_abandon(struct rc_bulk_qp *qp, const char *why)
{
    struct rc_fetch *fetch;

    TAILQ_FOREACH (fetch, &qp->fetches, link)
        fail(fetch, SHUNT_ABORTED, why);
    while (qp->bytes_posted > 0)
        retire_oldest_read(qp);
    while ((fetch = TAILQ_FIRST(&qp->fetches)))
        end_if_over(qp, fetch);
}

/*
 * Devices differ in how they report a void key, and a QP that the peer's READ killed just flushes.
 */
static void end_by_completion(struct rc_bulk_qp *qp, enum ibv_wc_status status)
{
    bool is_refused = status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_INV_REQ_ERR ||
                      status == IBV_WC_REM_OP_ERR;
    enum rc_bulk_qp_end end = status == IBV_WC_WR_FLUSH_ERR ? BULK_QP_RETIRED : BULK_QP_BROKEN;
    char why[WHY_MAX];

    snprintf(why, sizeof why, "a READ on %s failed: %s", rc_device_name(qp->device),
             ibv_wc_status_str(status));
    rc_bulk_qp_end(qp, is_refused ? BULK_QP_REFUSED : end, why);
}

/* Takes the completions that are there, and says how many; or -1 if that was the bulk QP's end. */
static int reap(struct rc_bulk_qp *qp)
{
    struct ibv_wc completions[REAP_BATCH];
    int count = ibv_poll_cq(qp->cq, REAP_BATCH, completions);

    if (count < 0) {
        end_by_completion(qp, IBV_WC_FATAL_ERR);
        return -1;
    }
    for (int i = 0; i < count; i++) {
        const struct rc_read *read = &qp->reads[qp->completed % RC_READ_SLOTS];
        struct rc_fetch *fetch = read->fetch;

        if (completions[i].status != IBV_WC_SUCCESS) {
            end_by_completion(qp, completions[i].status);
            return -1;
        }
        if (read->segment && fetch->status == SHUNT_OK)
            scatter(read->segment, read->segment_offset, read->mrs[0]->start, read->size);
        retire_oldest_read(qp);
        if (fetch->status == SHUNT_OK && fetch->unposted == 0 && fetch->reads == 0)
            rc_rail_count(qp->bulk, qp->rail, 0, fetch->outer->into.size);
        end_if_over(qp, fetch);
    }
    return count;
}

unsigned rc_reads_progress(struct rc_bulk_qp *qp)
{
    bool was_reading = rc_bulk_qp_is_busy(qp);
    int count = was_reading ? reap(qp) : 0;

    if (count > 0 || !was_reading)
        post_reads(qp);
    return count < 0 ? 1 : (unsigned)count;
}

static void report(struct rc_bulk *bulk, struct rc_fetch *fetch)
{
    shunt_fetch *outer = fetch->outer;
    shunt_status status = fetch->status;
    const shunt_memory_ops *memory =
        is_on_gpu(&outer->into.allocation) ? memory_of(bulk->host, outer) : NULL;

    if (status != SHUNT_OK)
        bulk->host->error(status, "%s", fetch->why);
    else if (memory && memory->flush)
        status = memory->flush(SHUNT_DEVICE_INDEX(outer->into.allocation.device));
    free(fetch);
    outer->done(outer, status);
}

unsigned rc_reads_report(struct rc_bulk *bulk)
{
    unsigned count = 0;

    for (struct rc_fetch *fetch; count < SHUNT_PIECES_MAX && (fetch = TAILQ_FIRST(&bulk->ended));
         count++) {
        TAILQ_REMOVE(&bulk->ended, fetch, link);
        report(bulk, fetch);
    }
    return count;
}

/* ---- The table's functions ---- */

static bool read_ticket(const uint8_t *bytes, size_t size, uint64_t total, struct rc_ticket *ticket)
{
    size_t head = offsetof(struct rc_ticket, ranges);
    uint64_t sum = 0;

    if (size <= head || size > sizeof *ticket)
        return false;
    memcpy(ticket, bytes, size);
    if (size - head != (uint64_t)ticket->count * sizeof *ticket->ranges)
        return false;
    for (size_t i = 0; i < ticket->count; i++) {
        if (ticket->ranges[i].size == 0)
            return false;
        sum += ticket->ranges[i].size;
    }
    return sum == total;
}

/* NULL, with the last error, if the piece should be asked for again. */
static struct rc_bulk_qp *bulk_qp_for(struct rc_bulk *bulk, const struct rc_ticket *ticket)
{
    struct rc_rail rail = rc_rail_mirrored(ticket->rail);

    if (ticket->serial == 0) {
        struct rc_bulk_qp *qp = rc_bulk_qp_find(bulk, &rail, RC_TWO_WAY);

        return qp ? qp : rc_bulk_qp_start(bulk, rail, RC_TWO_WAY);
    }
    for (size_t i = 0; i < RC_BULK_QPS_MAX; i++)
        if (bulk->qps[i] && bulk->qps[i]->serial == ticket->serial &&
            rc_bulk_qp_receives(bulk->qps[i]))
            return bulk->qps[i];
    bulk->host->error(SHUNT_ABORTED, "the QP that its keys were for has closed");
    return NULL;
}

/*
 * On a two-way QP a window's key may have come round. A software iWARP device may send from the
 * memory itself, after its key is void.
 */
static bool needs_confirming(const struct rc_bulk_qp *qp, const struct rc_ticket *ticket)
{
    return (qp->index == RC_TWO_WAY && ticket->serial != 0) || rc_device_is_iwarp(qp->device);
}

shunt_status rc_fetch(void *lane, shunt_fetch *outer, const uint8_t *bytes, size_t size)
{
    struct rc_bulk *bulk = lane;
    struct rc_ticket ticket;

    if (!read_ticket(bytes, size, outer->into.size, &ticket))
        return bulk->host->error(SHUNT_INVALID_ARGUMENT, "the sender's ticket is malformed");

    struct rc_fetch *fetch = malloc(sizeof *fetch + ticket.count * sizeof *fetch->ranges);
    if (!fetch)
        return out_of_memory(bulk->host);
    *fetch = (struct rc_fetch){.outer = outer,
                               .unposted = outer->into.size,
                               .segment = outer->into.segments,
                               .range = fetch->ranges};
    memcpy(fetch->ranges, ticket.ranges, ticket.count * sizeof *fetch->ranges);
    outer->transport_state[0] = (uintptr_t)fetch;
    outer->way = "rdma_read";
    fetch->qp = bulk_qp_for(bulk, &ticket);
    if (!fetch->qp) {
        fail(fetch, SHUNT_ABORTED, bulk->host->last_error());
        add_to_ended(bulk, fetch);
        return SHUNT_OK;
    }
    outer->needs_confirming = needs_confirming(fetch->qp, &ticket);
    fetch->qp->last_use = ++bulk->uses;
    TAILQ_INSERT_TAIL(&fetch->qp->fetches, fetch, link);
    post_reads(fetch->qp);
    return SHUNT_OK;
}

/* A posted READ cannot be taken back, except with its QP. */
void rc_cancel(void *lane, shunt_fetch *outer)
{
    struct rc_fetch *fetch = (struct rc_fetch *)(uintptr_t)outer->transport_state[0];
    struct rc_bulk *bulk = lane;
    shunt_time deadline = monotonic_time() + CANCEL_TIMEOUT;

    fail(fetch, SHUNT_CANCELLED, "it was cancelled");
    if (fetch->qp)
        end_if_over(fetch->qp, fetch);
    while (fetch->qp) {
        if (monotonic_time() > deadline)
            rc_bulk_qp_end(fetch->qp, BULK_QP_RETIRED, "another transfer on its QP was cancelled");
        else if (reap(fetch->qp) == 0)
            sched_yield();
    }
    TAILQ_REMOVE(&bulk->ended, fetch, link);
    free(fetch);
}
