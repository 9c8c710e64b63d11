#include "client/liveness.h"

#include "bulk/ferry.h"
#include "client/requester.h"

#define TIME_TO_READ (100 * SHUNT_MS) /* from OVERDUE to SILENT */
#define RETRY_INTERVAL (250 * SHUNT_MS)

static struct requester *requester_on(const shunt_lane *lane)
{
    return container_of(lane->owner, struct requester, connection);
}

static void set_state(struct requester *requester, enum liveness_state state)
{
    struct router *router = requester->router;

    if (liveness_is_doubtful(&requester->liveness) || state >= LIVENESS_OVERDUE)
        scheduler_defer(router->scheduler, &router->review);
    requester->liveness.state = state;
}

static void take_answer(struct requester *requester)
{
    struct liveness *liveness = &requester->liveness;

    requester->connection.outbox.lane->events = liveness->events;
    liveness->is_probe_unsent = false;
    set_state(requester, LIVENESS_ANSWERED);
    timer_start_at(requester->router->scheduler, &liveness->timer,
                   liveness->probed_at + PROBE_INTERVAL);
}

static void on_frame(shunt_lane *lane, const void *data, size_t size)
{
    take_answer(requester_on(lane));
    lane->events->frame(lane, data, size);
}

static void *on_place(shunt_lane *lane, uint32_t tag, size_t *size)
{
    take_answer(requester_on(lane));
    return connection_place(lane, tag, size);
}

/* A probe is one more open pull for a moment, and one too many would end the connection. */
static bool has_all_pulls_open(const struct ferry *ferry)
{
    return ferry && ferry->pull_count >= SHUNT_PIECES_MAX;
}

/* It must not overtake the DONE of an earlier pull, nor take the number of an open one. */
static bool write_probe(struct connection *connection)
{
    static const uint8_t range[PROBE_SIZE];
    const struct ferry *ferry = connection->ferry;
    struct frame_header header = {FRAME_PULL, .slot = ferry ? ferry->last_pull ^ 1U << 31 : 0};

    if (has_all_pulls_open(ferry) || (ferry && ferry->sender.packets.first) ||
        !lane_write(connection->outbox.lane, header, range, sizeof range))
        return false;
    scheduler_defer(connection->outbox.scheduler, &connection->outbox.flush);
    return true;
}

/* The lane's events change until a frame comes, so that no other frame pays for the watching. */
static void begin_probe(struct requester *requester, shunt_time now)
{
    static const shunt_lane_events listening = {.size = sizeof listening,
                                                .frame = on_frame,
                                                .writable = connection_on_writable,
                                                .failed = connection_on_failed,
                                                .place = on_place,
                                                .placed = connection_placed};
    struct liveness *liveness = &requester->liveness;

    requester->connection.outbox.lane->events = &listening;
    liveness->state = LIVENESS_PROBING;
    liveness->probed_at = now;
    liveness->written = requester->connection.outbox.written;
    liveness->is_probe_unsent = !write_probe(&requester->connection);
}

/* The server's time starts again for as long as it makes room in the lane, or cannot be asked. */
static void retry_probe(struct requester *requester, shunt_time now)
{
    struct liveness *liveness = &requester->liveness;
    struct connection *connection = &requester->connection;

    liveness->is_probe_unsent = !write_probe(connection);
    if (!liveness->is_probe_unsent || connection->outbox.written != liveness->written ||
        has_all_pulls_open(connection->ferry))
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
    struct requester *requester = container_of(timer, struct requester, liveness.timer);
    struct liveness *liveness = &requester->liveness;
    struct scheduler *scheduler = requester->router->scheduler;
    shunt_time now = scheduler_now(scheduler);

    if (liveness->state == LIVENESS_ANSWERED)
        begin_probe(requester, now);
    else if (liveness->is_probe_unsent)
        retry_probe(requester, now);
    if (liveness->state != LIVENESS_SILENT) {
        if (now - liveness->probed_at < PROBE_TIMEOUT)
            set_state(requester, LIVENESS_PROBING);
        else
            set_state(requester,
                      liveness_is_doubtful(liveness) ? LIVENESS_SILENT : LIVENESS_OVERDUE);
    }
    if (next_check(liveness, now) != SHUNT_FOREVER)
        timer_start_at(scheduler, timer, next_check(liveness, now));
}

void liveness_start(struct requester *requester)
{
    requester->liveness.events = requester->connection.outbox.lane->events;
    requester->liveness.timer.fire = check;
    timer_start(requester->router->scheduler, &requester->liveness.timer, PROBE_INTERVAL);
}

void liveness_stop(struct requester *requester)
{
    struct liveness *liveness = &requester->liveness;

    if (liveness->state != LIVENESS_ANSWERED && connection_is_open(&requester->connection))
        requester->connection.outbox.lane->events = liveness->events;
    liveness->state = LIVENESS_ANSWERED;
    timer_stop(&liveness->timer);
}
