/* What the calls of a gRPC client wait for inside the lane, where its server_conn cannot see. */
#include "grpc/parts.h"
#include "server/server_conn.h"

static const struct grpc_lane *lane_of(const struct server_conn *conn)
{
    return container_of(conn->base.outbox.lane, struct grpc_lane, lane);
}

static enum wait wait_without_slot(const struct grpc_call *call)
{
    if (call->is_answered)
        return WAIT_CLIENT_READING;
    if (list_linked(&call->turn))
        return WAIT_MAX_CALLS_PER_CONNECTION;
    return list_linked(&call->wait) ? WAIT_MAX_BUFFERED : WAIT_CLIENT_SENDING;
}

static void visit(const struct server_conn *conn, waits_visitor visitor, void *arg)
{
    list_for_each (link, &lane_of(conn)->calls) {
        const struct grpc_call *call = container_of(link, struct grpc_call, link);
        const struct method_entry *entry =
            conn->bindings[frame_read_header(call->opening).code].entry;

        if (!call->has_slot && !entry->is_exempt)
            visitor(&(struct wait_state){entry, wait_without_slot(call), call->opened_at,
                                         grpc_server_deadline(call), false},
                    arg);
    }
}

static void amend(const struct server_conn *conn, uint32_t slot, enum wait *wait)
{
    const struct grpc_call *call = grpc_lane_find(lane_of(conn), slot);

    if (call && list_linked(&call->wait))
        *wait = WAIT_MAX_BUFFERED;
    else if (call && call->outgoing.first && *wait != WAIT_UNREAD_BULK)
        *wait = WAIT_CLIENT_READING;
}

static size_t held_bytes(const struct server_conn *conn)
{
    return lane_of(conn)->held.used + lane_of(conn)->collected.used;
}

const struct lane_waits grpc_server_waits = {visit, amend, held_bytes};

void grpc_server_note_wait(const struct grpc_lane *lane)
{
    struct connection *connection = grpc_lane_connection(lane);

    if (connection && !connection->side->is_client)
        long_waits_watch(container_of(connection, struct server_conn, base)->conns);
}
