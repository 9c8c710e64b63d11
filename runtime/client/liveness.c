#include "client/liveness.h"

#include "bulk/bulk_conn.h"
#include "client/client_conn.h"

#define TIME_TO_READ (100 * SHUNT_MS) /* from OVERDUE to SILENT */
#define RETRY_INTERVAL (250 * SHUNT_MS)

static struct client_conn *client_conn_on(const shunt_lane *lane)
{
    return container_of(lane->owner, struct client_conn, base);
}

static void set_state(struct client_conn *conn, enum liveness_state state)
{
    struct call_queue *queue = conn->queue;

    if (liveness_is_doubtful(&conn->liveness) || state >= LIVENESS_OVERDUE)
        scheduler_defer(queue->scheduler, &queue->review);
    conn->liveness.state = state;
}

static void take_answer(struct client_conn *conn)
{
    struct liveness *liveness = &conn->liveness;

    conn->base.outbox.lane->events = liveness->events;
    liveness->is_probe_unsent = false;
    set_state(conn, LIVENESS_ANSWERED);
    timer_start_at(conn->queue->scheduler, &liveness->timer, liveness->probed_at + PROBE_INTERVAL);
}

static void on_frame(shunt_lane *lane, const void *data, size_t size)
{
    take_answer(client_conn_on(lane));
    lane->events->frame(lane, data, size);
}

static void *on_place(shunt_lane *lane, uint32_t tag, size_t *size)
{
    take_answer(client_conn_on(lane));
    return connection_place(lane, tag, size);
}

/* A probe is one more open pull for a moment, and one too many would end the connection. */
static bool has_all_pulls_open(const struct bulk_conn *bulk_conn)
{
    return bulk_conn && bulk_conn->pull_count >= SHUNT_PIECES_MAX;
}

/* It must not overtake the DONE of an earlier pull, nor take the number of an open one. */
static bool write_probe(struct connection *connection)
{
    static const uint8_t range[PROBE_SIZE];
    const struct bulk_conn *bulk_conn = connection->bulk_conn;
    struct frame_header header = {FRAME_PULL,
                                  .slot = bulk_conn ? bulk_conn->last_pull ^ 1U << 30 : 0};

    if (has_all_pulls_open(bulk_conn) || (bulk_conn && bulk_conn->sendq.bufs.first) ||
        !lane_write(connection->outbox.lane, header, range, sizeof range))
        return false;
    outbox_defer_flush(&connection->outbox);
    return true;
}

/* The lane's events change until a frame comes, so that no other frame pays for the watching. */
static void begin_probe(struct client_conn *conn, shunt_time now)
{
    static const shunt_lane_events listening = {.size = sizeof listening,
                                                .frame = on_frame,
                                                .writable = connection_on_writable,
                                                .failed = connection_on_failed,
                                                .place = on_place,
                                                .placed = connection_placed};
    struct liveness *liveness = &conn->liveness;

    conn->base.outbox.lane->events = &listening;
    liveness->state = LIVENESS_PROBING;
    liveness->probed_at = now;
    liveness->written = conn->base.outbox.written;
    liveness->is_probe_unsent = !write_probe(&conn->base);
}

/* The server's time starts again for as long as it makes room in the lane, or cannot be asked. */
static void retry_probe(struct client_conn *conn, shunt_time now)
{
    struct liveness *liveness = &conn->liveness;
    struct connection *connection = &conn->base;

    liveness->is_probe_unsent = !write_probe(connection);
    if (!liveness->is_probe_unsent || connection->outbox.written != liveness->written ||
        has_all_pulls_open(connection->bulk_conn))
        liveness->probed_at = now;
    liveness->written = connection->outbox.written;
}

static shunt_time next_check(const struct liveness *liveness, shunt_time now)
{
    if (liveness->state == LIVENESS_OVERDUE)
        return now + TIME_TO_READ;
    if (liveness->is_probe_unsent)
        return now + RETRY_INTERVAL;
    return liveness->state == LIVENESS_PROBING ? liveness->probed_at + PROBE_TIMEOUT
                                               : SHUNT_FOREVER;
}

/* Timers fire after the worker has read its lanes, so an answer that came meanwhile has counted. */
static void check(struct timer *timer)
{
    struct client_conn *conn = container_of(timer, struct client_conn, liveness.timer);
    struct liveness *liveness = &conn->liveness;
    struct scheduler *scheduler = conn->queue->scheduler;
    shunt_time now = scheduler_now(scheduler);

    if (liveness->state == LIVENESS_ANSWERED)
        begin_probe(conn, now);
    else if (liveness->is_probe_unsent)
        retry_probe(conn, now);
    if (liveness->state != LIVENESS_SILENT) {
        if (now - liveness->probed_at < PROBE_TIMEOUT)
            set_state(conn, LIVENESS_PROBING);
        else
            set_state(conn, liveness_is_doubtful(liveness) ? LIVENESS_SILENT : LIVENESS_OVERDUE);
    }
    if (next_check(liveness, now) != SHUNT_FOREVER)
        timer_start_at(scheduler, timer, next_check(liveness, now));
}

void liveness_start(struct client_conn *conn)
{
    conn->liveness.events = conn->base.outbox.lane->events;
    conn->liveness.timer.fire = check;
    timer_start(conn->queue->scheduler, &conn->liveness.timer, PROBE_INTERVAL);
}

void liveness_stop(struct client_conn *conn)
{
    struct liveness *liveness = &conn->liveness;

    if (liveness->state != LIVENESS_ANSWERED && connection_is_open(&conn->base))
        conn->base.outbox.lane->events = liveness->events;
    liveness->state = LIVENESS_ANSWERED;
    timer_stop(&liveness->timer);
}
