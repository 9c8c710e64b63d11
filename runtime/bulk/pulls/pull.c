/* A pull's end, and giving up on a read's pulls. */
#include "bulk/pulls/pull.h"

#include "base/error.h"
#include "process/log.h"

struct pull *pull_find(const struct bulk_conn *bulk_conn, uint32_t id)
{
    list_for_each (link, &bulk_conn->pulls)
        if (pull_at(link)->id == id)
            return pull_at(link);
    return NULL;
}

void pull_send_done(const struct pull *pull, unsigned flags)
{
    bulk_conn_send(pull->bulk_conn,
                   (struct frame_header){FRAME_DONE, .code = (uint16_t)flags, .slot = pull->id},
                   NULL, 0);
}

void pull_free(struct pull *pull)
{
    struct bulk_conn *bulk_conn = pull->bulk_conn;

    pool_give(&bulk_conn->bulk_worker->pool, pull->staging);
    list_remove(&pull->link);
    pull->read->pull_count--;
    pull->read->asking_count -= pull->phase == PULL_ASKING;
    bulk_conn->pull_count--;
    if (!list_empty(&bulk_conn->wanting) && bulk_conn->connection)
        scheduler_defer(bulk_conn->bulk_worker->scheduler, &bulk_conn->advance);
    free(pull);
}

bool pull_shorten(struct pull *pull, uint64_t size)
{
    if (!gaps_add(&pull->read->gaps, pull->offset + size, pull->size - size)) {
        bulk_read_end(pull->read, error_no_memory());
        return false;
    }
    pull->size = size;
    return true;
}

void pull_ask_again(struct pull *pull)
{
    struct bulk_read *read = pull->read;

    if (!pull_shorten(pull, 0))
        return;
    pull_free(pull);
    pulls_carry_on(read);
}

/* A grant that was made ahead may cross the DONE and be kept, so a VERDICT must follow it. */
static void cancel_pull(struct pull *pull)
{
    bool may_cross = pull->phase == PULL_ASKING && (pull->id & PULL_ID_AHEAD);

    if (pull->phase == PULL_FETCHING) {
        const struct bulk_lane *lane = &pull->bulk_conn->lanes[pull->way];

        lane->ops->cancel(lane->lane, &pull->fetch);
    }
    device_job_cancel(&pull->unload);
    if (pull->phase < PULL_CONFIRMING)
        pull_send_done(pull, DONE_UNFINISHED | (may_cross ? DONE_WANTS_VERDICT : 0));
    pull_free(pull);
}

void rx_proto_abandon(struct bulk_read *read)
{
    list_remove(&read->turn);
    if (read->pull_count == 0)
        return;
    list_for_each (link, &read->bulk_conn->pulls)
        if (pull_at(link)->read == read)
            cancel_pull(pull_at(link));
}

static bool has_stalled(const struct bulk_conn *bulk_conn)
{
    const struct stall_watch *stall = &bulk_conn->connection->stall;

    list_for_each (link, &bulk_conn->pulls)
        if (pull_at(link)->read->began_in != stall->period)
            return stall_is_trickle(stall, stall->bulk_bytes);
    return false;
}

void rx_proto_fail_if_stalled(struct bulk_conn *bulk_conn)
{
    static const char why[] =
        "it stalled: it has sent its bulk at under 16 KiB a second for as long as "
        "SHUNT_STALL_TIMEOUT allows; it may not be progressing its worker";

    if (!has_stalled(bulk_conn))
        return;
    log_line(warning_level(bulk_conn->bulk_worker->scheduler), "gave up on bulk from %s: %s",
             bulk_conn->connection->params.peer, why);
    while (!list_empty(&bulk_conn->pulls))
        bulk_read_end(
            pull_at(bulk_conn->pulls.next)->read,
            shunt_error(SHUNT_UNAVAILABLE, "cannot read the bulk from its sender: %s", why));
}
