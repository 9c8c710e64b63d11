#include "server/drain.h"

static void push_goaway(struct server_conn *conn, uint16_t code)
{
    struct outbox *outbox = &conn->base.outbox;

    outbox_push_last(outbox, &outbox->control, (struct frame_header){FRAME_GOAWAY, .code = code});
}

void drain_send_goaway(struct server_conn *conn)
{
    push_goaway(conn, 0);
}

static void begin(struct server_conn *conn)
{
    drain_send_goaway(conn);
    for (uint32_t slot = 0; slot < conn->slot_capacity; slot++)
        if (server_conn_listener(conn, slot))
            request_note_drain(conn->slots[slot]);
}

void drain_begin(struct server_conn_set *conns)
{
    conns->is_draining = true;
    list_for_each (link, &conns->open)
        begin(container_of(link, struct server_conn, link));
}

static bool is_idle(const struct server_conn *conn)
{
    const struct connection *connection = &conn->base;
    shunt_lane *lane = connection->outbox.lane;

    return conn->request_count == 0 && connection->partial_count == 0 &&
           connection->backlog.bytes == 0 && !connection->is_peer_pipelining &&
           !connection->outbox.has_sent_message && !outbox_congested(&connection->outbox) &&
           (!lane->ops->drained || lane->ops->drained(lane));
}

static void check(struct server_conn *conn)
{
    conn->idle_checks = is_idle(conn) ? conn->idle_checks + 1 : 0;
    conn->base.outbox.has_sent_message = false; /* to notice calls that end between two checks */
    if (conn->idle_checks < DRAIN_IDLE_CHECKS)
        return;
    push_goaway(conn, GOAWAY_FINAL);
    outbox_flush(&conn->base.outbox);
    connection_drop(&conn->base, "the server has drained", false);
}

void drain_check(struct server_conn_set *conns)
{
    list_for_each (link, &conns->open)
        check(container_of(link, struct server_conn, link));
}
