#include "bulk/bulk_conn.h"

#include "bulk/bulk_read.h"
#include "bulk/tx_proto.h"

enum {
    UNSENT_BYTES_MAX = 4 << 20
};

/* ---- Sending ---- */

static void give_up(struct task *task)
{
    struct bulk_conn *bulk_conn = container_of(task, struct bulk_conn, give_up);

    connection_drop(bulk_conn->connection, bulk_conn->breakage, true);
}

/* Has the connection dropped from a task. `why` is static. */
static void break_off(struct bulk_conn *bulk_conn, const char *why)
{
    if (bulk_conn->breakage || !bulk_conn->connection)
        return;
    bulk_conn->breakage = why;
    scheduler_defer(bulk_conn->bulk_worker->scheduler, &bulk_conn->give_up);
}

void bulk_conn_send(struct bulk_conn *bulk_conn, struct frame_header header, const void *body,
                    size_t size)
{
    if (!bulk_conn->connection || bulk_conn->breakage)
        return;

    struct outbox *outbox = &bulk_conn->connection->outbox;
    if (!bulk_conn->sendq.bufs.first && lane_write(outbox->lane, header, body, size)) {
        outbox_defer_flush(outbox);
        return;
    }
    if (bulk_conn->sendq.queued > UNSENT_BYTES_MAX) {
        break_off(bulk_conn, "it asks about bulk, but does not read the answers");
        return;
    }

    struct frame_buf *buf = frame_buf_of(header, body, size);
    bulk_conn->sendq.slot = header.slot;
    if (buf)
        outbox_push(outbox, &bulk_conn->sendq, buf);
    else
        break_off(bulk_conn, NO_MEMORY_AMID_TRANSFER);
}

/* ---- Receiving ---- */

/* False if it is malformed. `frame` is a private copy. */
static bool dispatch(struct bulk_conn *bulk_conn, const struct inbound *frame)
{
    switch (frame->header.type) {
    case FRAME_PULL:
        return tx_proto_on_pull(bulk_conn, frame);
    case FRAME_DONE:
        tx_proto_on_done(bulk_conn, frame->header);
        return true;
    case FRAME_RETURN:
        tx_proto_on_return(bulk_conn, frame->header.slot);
        return true;
    case FRAME_GRANT:
        return rx_proto_on_grant(bulk_conn, frame);
    case FRAME_VERDICT:
        return rx_proto_on_verdict(bulk_conn, frame);
    default:
        bulk_conn_on_note(bulk_conn, frame);
        return true;
    }
}

static void receive_data(struct bulk_conn *bulk_conn, const struct inbound *frame)
{
    for (size_t done = 0, step; done < frame->size; done += step) {
        step = frame->size - done;

        void *place = rx_proto_place(bulk_conn, frame->header.slot, &step);
        if (!place)
            return;
        memcpy(place, frame->body + done, step);
        rx_proto_placed(bulk_conn, frame->header.slot, step);
    }
}

static void receive(struct connection *connection, const struct inbound *frame)
{
    struct bulk_conn *bulk_conn = bulk_conn_of(connection);
    uint8_t body[BULK_BODY_MAX];
    struct inbound copy = {frame->header, .body = body, .size = frame->size};

    if (!bulk_conn) {
        connection_drop(connection, NO_MEMORY_AMID_TRANSFER, true);
        return;
    }
    if (frame->header.type == FRAME_DATA) {
        receive_data(bulk_conn, frame);
        return;
    }
    if (frame->size <= sizeof body)
        memcpy(body, frame->body, frame->size);
    if (frame->size > sizeof body || !dispatch(bulk_conn, &copy))
        connection_violated(connection, "a bulk frame of type %u is malformed or out of place",
                            frame->header.type);
}

/* ---- Its life ---- */

static bool check_for_stall(struct bulk_conn *bulk_conn)
{
    rx_proto_fail_if_stalled(bulk_conn);
    return tx_proto_expire(bulk_conn) || bulk_conn->pull_count > 0;
}

/* A task, since closing may happen inside a lane's event. It runs ahead of the lane's own close. */
static void run_free(struct task *task)
{
    struct bulk_conn *bulk_conn = container_of(task, struct bulk_conn, free);

    bulk_conn_close_lanes(bulk_conn);
    tx_proto_return_all(bulk_conn);
    free(bulk_conn);
}

struct bulk_conn *bulk_conn_of(struct connection *connection)
{
    struct bulk_conn *bulk_conn = connection->bulk_conn;

    if (likely(bulk_conn) || !(bulk_conn = malloc(sizeof *bulk_conn)))
        return bulk_conn;
    *bulk_conn = (struct bulk_conn){
        .connection = connection,
        .bulk_worker = connection->bulk_worker,
        .sendq = {.produce = tx_proto_produce, .is_stream = true},
        .peer = connection->params.host_identity,
        .give_up.run = give_up,
        .free.run = run_free,
        .advance.run = rx_proto_run_advance,
    };
    for (size_t i = 0; i < BULK_TX_BUCKETS; i++)
        list_init(&bulk_conn->txs[i]);
    list_init(&bulk_conn->pieces);
    list_init(&bulk_conn->queued);
    list_init(&bulk_conn->orphans);
    list_init(&bulk_conn->rxs);
    list_init(&bulk_conn->wanting);
    list_init(&bulk_conn->pulls);
    list_init(&bulk_conn->early_grants);
    list_append(&bulk_conn->bulk_worker->bulk_conns, &bulk_conn->link);
    connection->outbox.has_sent_message = false;
    memory_cache_add(&bulk_conn->bulk_worker->cache);
    return connection->bulk_conn = bulk_conn;
}

static void close_all(struct bulk_conn *bulk_conn, const char *why)
{
    struct connection *connection = bulk_conn->connection;

    bulk_conn->connection = NULL;
    connection->bulk_conn = NULL;
    outbox_drop(&connection->outbox, &bulk_conn->sendq);
    tx_proto_stop(bulk_conn);
    rx_proto_stop(bulk_conn);
    bulk_rx_cut_off(bulk_conn, connection->params.peer, why);
    task_cancel(&bulk_conn->give_up);
    task_cancel(&bulk_conn->advance);
    list_remove(&bulk_conn->link);
    scheduler_defer(bulk_conn->bulk_worker->scheduler, &bulk_conn->free);
}

void connection_enable_bulk(struct connection *connection, struct bulk_worker *bulk_worker,
                            uint64_t max_bulk)
{
    static const struct connection_bulk_ops ops = {receive, rx_proto_place, rx_proto_placed,
                                                   check_for_stall, close_all};
    size_t lowest_limit = min_size(connection->params.max_message, max_bulk);

    connection->bulk_ops = &ops;
    connection->bulk_worker = bulk_worker;
    connection->max_bulk = max_bulk;
    connection->lowest_limit = lowest_limit;
    connection->outbox.detacher =
        envelope_detacher(lowest_limit < INLINE_MESSAGE_MAX
                              ? INLINE_ALWAYS
                              : bulk_conn_inline_max(bulk_worker, connection->outbox.lane));
}
