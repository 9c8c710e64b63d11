#include "server/server_conn.h"

#include "bulk/bulk_rx.h"
#include "process/log.h"
#include "server/admission.h"
#include "server/drain.h"

static bool owns_name(const struct binding *binding)
{
    return binding->entry && method_is_fallback(binding->entry->method);
}

static struct binding binding_for(struct server_conn *conn, const struct method_entry *entry,
                                  const char *name)
{
    struct binding binding = {entry, server_conn_set_stats_of(conn->conns, entry),
                              .name = entry->method->name};

    if (!owns_name(&binding))
        return binding;
    if (conn->fallback_count == FALLBACK_NAMES_MAX)
        return (struct binding){.refusal = REFUSAL_TOO_MANY_NAMES};
    binding.name = strdup(name);
    conn->fallback_count += binding.name != NULL;
    return binding.name ? binding : (struct binding){.refusal = REFUSAL_NO_MEMORY};
}

/* False when out of memory. */
static bool add_binding(struct server_conn *conn, struct binding binding)
{
    struct binding *bindings =
        realloc(conn->bindings, (conn->binding_count + 1) * sizeof *bindings);

    if (!bindings) {
        if (owns_name(&binding))
            free((void *)binding.name);
        return false;
    }
    bindings[conn->binding_count++] = binding;
    conn->bindings = bindings;
    return true;
}

enum refusal server_conn_bind(struct server_conn *conn, const struct method_entry *entry,
                              const char *name, uint16_t *number)
{
    for (uint32_t at = 0; at < conn->binding_count; at++) {
        const struct binding *known = &conn->bindings[at];

        *number = (uint16_t)at;
        if (known->entry == entry && (!owns_name(known) || strcmp(known->name, name) == 0))
            return REFUSAL_NONE;
    }
    if (conn->binding_count > UINT16_MAX)
        return REFUSAL_NO_MEMORY;

    struct binding binding = binding_for(conn, entry, name);
    *number = (uint16_t)conn->binding_count;
    return binding.entry && !add_binding(conn, binding) ? REFUSAL_NO_MEMORY : binding.refusal;
}

static void on_bind(struct server_conn *conn, const struct inbound *bind)
{
    uint32_t count = conn->binding_count;
    char name[METHOD_NAME_MAX + 1];

    if (bind->header.code != count || count == METHODS_MAX || bind->size > METHOD_NAME_MAX) {
        connection_violated(&conn->base, "a method is bound out of turn or past a limit");
        return;
    }
    memcpy(name, bind->body, bind->size);
    name[bind->size] = '\0';

    const struct method_entry *entry =
        strlen(name) == bind->size
            ? method_table_route(conn->conns->method_table, name, bind->header.arg)
            : NULL;
    struct binding binding = {.refusal = entry ? REFUSAL_WRONG_SHAPE : REFUSAL_NO_METHOD};
    if (entry && !((entry->method->flags ^ bind->header.arg) & SHUNT_METHOD_STREAMS))
        binding = binding_for(conn, entry, name);
    if (!add_binding(conn, binding))
        connection_drop(&conn->base, "the server is out of memory", true);
}

static bool is_arriving(const struct connection *connection, uint32_t slot)
{
    for (size_t track = 0; track < FRAME_TRACKS; track++) {
        const struct partial *partial = &connection->partials[track];

        if (partial->buf && partial->slot == slot &&
            frame_buf_header(partial->buf).type == FRAME_CALL)
            return true;
    }
    return false;
}

/* A CALL that is given up half way still needs the REPLY that frees its slot. */
static void on_cancel(struct server_conn *conn, shunt_request *rq, struct frame_header cancel)
{
    /* The gRPC lane also cancels a request for what was wrong with one of its messages. */
    bool is_trusted = cancel.code == SHUNT_DEADLINE_EXCEEDED || conn->is_grpc;

    if (!rq && is_arriving(&conn->base, cancel.slot)) {
        rq = server_conn_new_request(conn, cancel.slot);
        if (rq) {
            rq->entry = NULL;
            admission_refuse(rq, REFUSAL_EXPIRED);
        }
        return;
    }
    connection_forget_partials(&conn->base, cancel.slot);
    if (rq)
        request_cancel(rq, is_trusted ? (shunt_status)cancel.code : SHUNT_CANCELLED, NULL);
}

/* Another call of its method may have retained a message since the stream began. */
static shunt_status pass_message(shunt_request *rq, struct inbound *frame)
{
    if (unlikely(rq->stream->delivery != rq->entry->delivery))
        rq->stream->delivery = rq->entry->delivery;
    return stream_receive(rq->stream, frame, NULL);
}

static void pass_to_stream(struct server_conn *conn, shunt_request *rq, struct inbound *frame)
{
    struct connection *connection = &conn->base;
    unsigned type = frame->header.type;
    unsigned needs =
        type == FRAME_CREDIT ? SHUNT_METHOD_SERVER_STREAMS : SHUNT_METHOD_CLIENT_STREAMS;
    shunt_status status = SHUNT_OK;

    if (!(rq->entry->method->flags & needs) || !rq->stream)
        status = shunt_error(SHUNT_DATA_LOSS, "%s has no such stream", rq->entry->method->name);
    else if (type == FRAME_MESSAGE)
        status = pass_message(rq, frame);
    else if (type == FRAME_CLOSE_SEND)
        stream_end_input(rq->stream, SHUNT_END_OF_STREAM);
    else if (!stream_receive_credit(rq->stream, frame->header.arg))
        status = shunt_error(SHUNT_DATA_LOSS, "it gave credit for bytes that were not sent");

    if (status == SHUNT_DATA_LOSS)
        connection_violated(connection, "%s", shunt_last_error());
    else if (status != SHUNT_OK)
        request_cancel(rq, status, shunt_last_error());
}

static bool ignores(struct connection *connection, struct frame_header header)
{
    if (header.type != FRAME_MESSAGE ||
        server_conn_listener(container_of(connection, struct server_conn, base), header.slot))
        return false;
    bulk_rx_decline(connection, header);
    return true;
}

/*
 * Frames for a call that has been answered or cancelled have crossed that, and are dropped. But
 * messages that were written before the answer may still wait for credit.
 */
static void on_stream_frame(struct server_conn *conn, struct inbound *frame)
{
    shunt_request *rq = server_conn_request(conn, frame->header.slot);

    if (server_conn_listener(conn, frame->header.slot) ||
        (rq && rq->phase == REQUEST_SENDING_BULK && frame->header.type == FRAME_CREDIT))
        pass_to_stream(conn, rq, frame);
    else if (frame->header.type == FRAME_MESSAGE)
        bulk_rx_decline(&conn->base, frame->header);
}

static void receive(struct connection *connection, struct inbound *inbound)
{
    struct server_conn *conn = container_of(connection, struct server_conn, base);
    shunt_request *rq = server_conn_request(conn, inbound->header.slot);
    unsigned type = inbound->header.type;

    if (type == FRAME_CALL)
        server_conn_on_call(conn, inbound);
    else if (type == FRAME_BIND)
        on_bind(conn, inbound);
    else if (type == FRAME_CANCEL)
        on_cancel(conn, rq, inbound->header);
    else if (type != FRAME_MESSAGE && type != FRAME_CLOSE_SEND && type != FRAME_CREDIT)
        connection_violated(connection, "a frame of type %u is out of place", type);
    else
        on_stream_frame(conn, inbound);
}

static void free_conn(struct server_conn *conn)
{
    list_remove(&conn->link);
    quota_share_release(conn->base.share);
    free(conn->slots);
    for (uint32_t i = 0; i < conn->binding_count; i++)
        if (owns_name(&conn->bindings[i]))
            free((void *)conn->bindings[i].name);
    server_conn_set_release(conn->conns); /* which may free the bindings' entries */
    free(conn->bindings);
    free(conn->pool_shares);
    free(conn);
}

static void tell_of_close(struct task *task)
{
    struct server_conn *conn = container_of(task, struct server_conn, tell_of_close);
    const struct connection_hooks *hooks = &conn->conns->method_table->hooks;

    hooks->on_close(server_conn_handle(conn), hooks->arg);
    free_conn(conn);
}

/* The hook waits for a task, so that it never runs inside an answer. */
void server_conn_settle(struct server_conn *conn)
{
    if (conn->request_count > 0 || conn->is_held || connection_is_open(&conn->base))
        return;
    conn->tell_of_close.run = tell_of_close;
    if (conn->conns->method_table->hooks.on_close)
        scheduler_defer(conn->conns->scheduler, &conn->tell_of_close);
    else
        free_conn(conn);
}

static void on_lost(struct connection *connection, const char *why, bool fault)
{
    struct server_conn *conn = container_of(connection, struct server_conn, base);
    struct server_conn_set *conns = conn->conns;

    if (fault)
        log_line(warning_level(conns->scheduler), "dropped the client at %s: %s",
                 connection->params.peer, why);
    else
        log_line(SHUNT_LOG_DEBUG, "the client at %s is gone: %s", connection->params.peer, why);
    list_remove(&conn->link);
    list_append(&conns->closed, &conn->link);
    admission_forget(conn);
    counter_add(
        &stats_lane_counter(&conns->stats, LANE_COUNTER_CONNECTIONS, conn->lane_name)->ended, 1);
    if (conns->connection_closed)
        conns->connection_closed(conns->owner);

    /* First what calls nobody back, so that no callback meets a stream with a closed lane. */
    conn->is_held = true;
    for (uint32_t slot = 0; slot < conn->slot_capacity; slot++)
        if (conn->slots[slot] && conn->slots[slot]->stream)
            stream_detach(conn->slots[slot]->stream);
    for (uint32_t slot = 0; slot < conn->slot_capacity; slot++)
        if (conn->slots[slot])
            request_disconnect(conn->slots[slot]);
    conn->is_held = false;
    server_conn_settle(conn);
}

/* So that one client cannot starve the rest. */
static void take_half_of_budgets(struct server_conn *conn, struct server_conn_set *from)
{
    struct server_totals *totals = from->totals;

    conn->base.budget =
        (struct budget){.limit = from->received.limit / 2, .shared = &from->received};
    conn->replies = (struct budget){.limit = from->replies.limit / 2, .shared = &from->replies};
    conn->base.outbox.budget = &conn->replies;
    conn->decoded = (struct atomic_budget){0, totals->decoded.limit / 2, &totals->decoded};
    conn->copies = (struct atomic_budget){0, totals->copies.limit / 2, &totals->copies};
    conn->outgoing = (struct atomic_budget){0, totals->outgoing.limit / 2, &totals->outgoing};
}

bool server_conn_open(struct server_conn_set *conns, shunt_lane *lane,
                      const struct conn_params *params)
{
    static const struct connection_side side = {
        .receive = receive, .lost = on_lost, .ignores = ignores};
    static const shunt_lane_events events = CONNECTION_EVENTS(server_conn_on_frame);
    struct server_conn *conn =
        server_conn_set_prepare_stats(conns) ? calloc(1, sizeof *conn) : NULL;
    struct quota_share *share = conn ? quota_share_new(conns->quota) : NULL;

    if (!share) {
        free(conn);
        return false;
    }
    conn->conns = conns;
    conn->checked_from = UNCHARGED_MAX + 1;
    list_init(&conn->waiting);
    conn->lane_name = lane->name;
    conn->is_grpc = lane_is_grpc(lane);
    conn->has_peer_uid = lane->has_peer_uid;
    conn->peer_uid = lane->peer_uid;
    conn->peer_pid = lane->peer_pid;
    conn->id = ++conns->totals->last_connection_id;
    conn->opened_at = scheduler_now(conns->scheduler);
    if (!params->same_clock)
        conn->clock = (struct peer_clock){params->peer_clock_offset, conns->scheduler->now};
    connection_init(&conn->base, conns->scheduler, lane, params, &side, &events);
    connection_enable_bulk(&conn->base, conns->bulk_worker, conns->max_bulk);
    conn->base.stats = &conns->stats;
    conn->base.share = share;
    conn->base.stall.timeout = conns->stall_timeout;
    take_half_of_budgets(conn, conns);
    list_append(&conns->open, &conn->link);
    conns->references++;
    counter_add(&stats_lane_counter(&conns->stats, LANE_COUNTER_CONNECTIONS, lane->name)->total, 1);
    if (conns->is_draining)
        drain_send_goaway(conn);
    if (conns->method_table->hooks.on_open)
        conns->method_table->hooks.on_open(server_conn_handle(conn),
                                           conns->method_table->hooks.arg);
    return true;
}
