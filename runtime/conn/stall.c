/* A server's watch over a client that holds its memory, and makes too little progress. */
#include <stdio.h>

#include "base/quantity.h"
#include "conn/connection.h"

static bool has_stopped_sending(const struct connection *connection)
{
    if (connection->backlog.bytes > 0)
        return false; /* the rest may be there */
    for (size_t track = 0; track < FRAME_TRACKS; track++) {
        const struct partial *partial = &connection->partials[track];

        if (partial->buf && partial->began_in != connection->stall.period)
            return stall_is_trickle(&connection->stall, connection->stall.part_bytes);
    }
    return false;
}

static bool has_stopped_reading(const struct connection *connection)
{
    const struct outbox *outbox = &connection->outbox;

    return !outbox_holds_only_streams(outbox) && !outbox->has_caught_up &&
           stall_is_trickle(&connection->stall, outbox->written - connection->stall.written_before);
}

static enum stall judge(struct connection *connection)
{
    if (connection->check_lane_for_stall)
        return connection->check_lane_for_stall(connection);
    if (has_stopped_reading(connection))
        return STALL_IN_READING;
    if (has_stopped_sending(connection))
        return STALL_IN_SENDING;
    return outbox_congested(&connection->outbox) || connection->partial_count > 0 ? STALL_POSSIBLE
                                                                                  : STALL_NONE;
}

static void check_for_stall(struct timer *timer)
{
    struct connection *connection = container_of(timer, struct connection, stall.check.timer);

    if (!timeout_has_expired(connection->outbox.scheduler, &connection->stall.check))
        return;

    /* A running timer keeps the flush from starting anew. */
    timer_start(connection->outbox.scheduler, timer, connection->stall.timeout);
    outbox_flush(&connection->outbox);

    bool has_bulk =
        connection->bulk_conn && (connection->backlog.was_paused ||
                                  connection->bulk_ops->check_for_stall(connection->bulk_conn));
    enum stall stall = judge(connection);
    timer_stop(timer);
    if (stall == STALL_IN_READING || stall == STALL_IN_SENDING) {
        char why[200];

        snprintf(why, sizeof why,
                 "it stalled: it has %s under 16 KiB a second, for %s (SHUNT_STALL_TIMEOUT); "
                 "it may not be progressing its worker",
                 stall == STALL_IN_READING ? "read nothing, or" : "left a message unfinished, at",
                 duration_text(connection->stall.timeout).text);
        connection_drop(connection, why, true);
    } else if (has_bulk || stall == STALL_POSSIBLE) {
        connection_watch_for_stall(connection);
    }
}

void connection_watch_for_stall(struct connection *connection)
{
    struct stall_watch *stall = &connection->stall;

    if (timer_running(&stall->check.timer) || stall->timeout == SHUNT_FOREVER)
        return;
    *stall = (struct stall_watch){stall->timeout,
                                  {.timer.fire = check_for_stall},
                                  stall->period + 1,
                                  .written_before = connection->outbox.written};
    connection->outbox.has_caught_up = !outbox_congested(&connection->outbox);
    timeout_start(connection->outbox.scheduler, &stall->check, stall->timeout);
}
