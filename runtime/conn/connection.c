#include "conn/connection.h"

#include <stdarg.h>
#include <stdio.h>

#include "conn/rails.h"

static void on_blocked(struct outbox *outbox)
{
    connection_watch_for_stall(container_of(outbox, struct connection, outbox));
}

static void run_no_memory(struct task *task)
{
    connection_drop(container_of(task, struct connection, no_memory), NO_MEMORY_AMID_TRANSFER,
                    true);
}

void connection_init(struct connection *connection, struct scheduler *scheduler, shunt_lane *lane,
                     const struct conn_params *params, const struct connection_side *side,
                     const shunt_lane_events *events)
{
    *connection = (struct connection){
        .side = side,
        .lane_awaits_room = lane_is_grpc(lane),
        .max_received = lane_is_grpc(lane) ? SIZE_MAX : params->max_message,
        .params = *params,
        .budget.limit = SIZE_MAX / 2,
        .stall.timeout = SHUNT_FOREVER,
        .no_memory.run = run_no_memory,
    };
    outbox_init(&connection->outbox, lane, scheduler);
    connection->outbox.max_message = params->max_message;
    connection->outbox.budget = &connection->budget;
    connection->outbox.blocked = on_blocked;
    fair_queue_init(&connection->backlog.queue);
    lane_own(lane, events, connection);
}

static struct frame_buf *take_partial(struct connection *connection, struct partial *partial)
{
    struct frame_buf *buf = partial->buf;

    if (buf)
        budget_refund(&connection->budget, buf->size);
    if (partial->size > 0)
        connection->partial_count--;
    partial->buf = NULL;
    partial->size = 0;
    return buf;
}

void connection_forget_partials(struct connection *connection, uint32_t slot)
{
    for (size_t track = 0; track < FRAME_TRACKS; track++)
        if (connection->partials[track].slot == slot)
            frame_buf_free(take_partial(connection, &connection->partials[track]));
}

void connection_close(struct connection *connection, const char *why)
{
    if (!connection_is_open(connection))
        return;
    if (connection->bulk_conn)
        connection->bulk_ops->close(connection->bulk_conn, why);
    connection_forget_rails(connection);
    lane_abandon(connection->outbox.scheduler, connection->outbox.lane);
    outbox_close(&connection->outbox);
    backlog_close(connection);
    timer_stop(&connection->stall.check.timer);
    task_cancel(&connection->no_memory);
    for (size_t track = 0; track < FRAME_TRACKS; track++)
        frame_buf_free(take_partial(connection, &connection->partials[track]));
}

void connection_drop(struct connection *connection, const char *why, bool fault)
{
    connection_close(connection, why);
    connection->side->lost(connection, why, fault);
}

void connection_violated(struct connection *connection, const char *format, ...)
{
    char why[200] = "it broke the protocol: ";
    va_list args;

    va_start(args, format);
    vsnprintf(why + strlen(why), sizeof why - strlen(why), format, args);
    va_end(args);
    connection_drop(connection, why, true);
}

void connection_on_failed(shunt_lane *lane, const char *why, bool fault)
{
    if (!backlog_take_failure(lane->owner, why, fault))
        connection_drop(lane->owner, why, fault);
}

void connection_on_writable(shunt_lane *lane)
{
    struct connection *connection = lane->owner;

    outbox_defer_flush(&connection->outbox);
}

void *connection_place(shunt_lane *lane, uint32_t tag, size_t *size)
{
    struct connection *connection = lane->owner;

    return connection->bulk_conn ? connection->bulk_ops->place(connection->bulk_conn, tag, size)
                                 : NULL;
}

void connection_placed(shunt_lane *lane, uint32_t tag, size_t size)
{
    struct connection *connection = lane->owner;

    if (connection->bulk_conn)
        connection->bulk_ops->placed(connection->bulk_conn, tag, size);
}

struct frame_buf *inbound_take(struct inbound *inbound)
{
    struct frame_buf *buf = inbound->buf;

    inbound->buf = NULL;
    return buf ? buf : frame_buf_of(inbound->header, inbound->body, inbound->size);
}

static void refuse(struct connection *connection, struct frame_header header, enum refusal refusal)
{
    struct inbound refused = {header, refusal, .body = (const uint8_t *)""};

    connection->side->receive(connection, &refused);
}

void connection_receive_large(struct connection *connection, struct frame_buf *buf)
{
    struct inbound whole = {
        .header = frame_buf_header(buf),
        .body = buf->bytes + FRAME_HEADER_SIZE,
        .size = buf->size - FRAME_HEADER_SIZE,
        .buf = buf,
    };

    connection->side->receive(connection, &whole);
    frame_buf_free(whole.buf);
}

static void add_part(struct connection *connection, struct partial *partial,
                     const struct inbound *part)
{
    if (partial->size == 0)
        return; /* its frame was refused, or its call is over */
    if (part->size > partial->size - partial->filled) {
        connection_violated(connection, "a large frame is longer than it was announced");
        return;
    }
    if (partial->buf)
        memcpy(partial->buf->bytes + partial->filled, part->body, part->size);
    partial->filled += part->size;
    connection->stall.part_bytes += part->size;
    if (partial->filled < partial->size)
        return;

    struct frame_buf *buf = take_partial(connection, partial);
    if (!buf)
        refuse(connection, partial->header, partial->refusal);
    else if (connection->side->is_client || !backlog_take_large(connection, buf))
        connection_receive_large(connection, buf);
}

static enum refusal make_room(struct connection *connection, size_t size, struct frame_buf **buf)
{
    if (size > connection->params.max_message + ENVELOPE_MAX)
        return REFUSAL_TOO_LARGE;
    if (!budget_admits(&connection->budget, size))
        return REFUSAL_TOO_MANY_BYTES;
    *buf = frame_buf_new(size);
    if (!*buf)
        return REFUSAL_NO_MEMORY;
    budget_charge(&connection->budget, size);
    return REFUSAL_NONE;
}

/* A frame that is still on the track was given up by its sender. */
static void begin_large(struct connection *connection, struct partial *partial,
                        const struct inbound *part)
{
    frame_buf_free(take_partial(connection, partial));
    if (part->size < FRAME_HEADER_SIZE || part->header.arg < part->size) {
        connection_violated(connection, "a large frame has an impossible size");
        return;
    }

    struct frame_header header = frame_read_header(part->body);
    if (connection->side->ignores && connection->side->ignores(connection, header))
        return;

    /* A REPLY frees its slot, which the server holds until it has sent the last byte. */
    struct frame_buf *buf = NULL;
    enum refusal refusal = make_room(connection, part->header.arg, &buf);
    if (refusal != REFUSAL_NONE && !(connection->side->is_client && header.type == FRAME_REPLY)) {
        refuse(connection, header, refusal);
        return;
    }
    *partial = (struct partial){buf,
                                part->header.slot,
                                .size = part->header.arg,
                                .header = header,
                                .refusal = refusal,
                                .began_in = connection->stall.period};
    connection->partial_count++;
    connection_watch_for_stall(connection);
    add_part(connection, partial, part);
}

/* A probe and its answer need no bulk_conn, so a connection that has no bulk gets none for them. */
static bool take_probe(struct connection *connection, const struct inbound *frame)
{
    struct frame_header answer = {FRAME_VERDICT, .code = SHUNT_ABORTED, .slot = frame->header.slot};

    if (connection->bulk_conn)
        return false;
    if (connection->side->is_client)
        return frame->header.type == FRAME_VERDICT && frame->header.slot == 0;
    if (frame->header.type != FRAME_PULL || frame->header.arg != 0 || frame->size != PROBE_SIZE ||
        !lane_write(connection->outbox.lane, answer, NULL, 0))
        return false;
    outbox_defer_flush(&connection->outbox);
    return true;
}

static void receive_bulk_frame(struct connection *connection, const struct inbound *frame)
{
    if (!take_probe(connection, frame))
        connection->bulk_ops->receive(connection, frame);
}

void connection_on_frame(shunt_lane *lane, const void *data, size_t size)
{
    struct connection *connection = lane->owner;
    struct inbound inbound;

    if (!inbound_init(&inbound, data, size)) {
        connection_violated(connection, "a frame of %zu bytes is too short", size);
        return;
    }

    bool begins = inbound.header.type == FRAME_BEGIN;
    if (inbound.header.type == FRAME_PIPELINING)
        connection->is_peer_pipelining = inbound.header.code != 0;
    if (inbound.header.type == FRAME_HOLD && connection->side->is_client)
        outbox_hold_calls(&connection->outbox, inbound.header.code != 0);
    if (inbound.header.type >= FRAME_FIRST_IGNORABLE &&
        !(inbound.header.type == FRAME_HEADERS && connection->side->is_client))
        return;
    if (inbound.header.type >= FRAME_PULL && inbound.header.type <= FRAME_NOTE)
        receive_bulk_frame(connection, &inbound);
    else if (!begins && inbound.header.type != FRAME_MORE)
        connection->side->receive(connection, &inbound);
    else if (inbound.header.code >= FRAME_TRACKS)
        connection_violated(connection, "there is no track %u", inbound.header.code);
    else if (begins)
        begin_large(connection, &connection->partials[inbound.header.code], &inbound);
    else
        add_part(connection, &connection->partials[inbound.header.code], &inbound);
}
