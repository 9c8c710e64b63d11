#include "server/responder.h"

#include "bulk/receipt.h"
#include "process/log.h"

static void on_bind(struct responder *responder, const struct inbound *bind)
{
    uint32_t count = responder->binding_count;
    char name[METHOD_NAME_MAX + 1];

    if (bind->header.code != count || count == METHODS_MAX || bind->size > METHOD_NAME_MAX) {
        connection_violated(&responder->connection,
                            "a method is bound out of turn or past a limit");
        return;
    }
    memcpy(name, bind->body, bind->size);
    name[bind->size] = '\0';

    struct binding *bindings = realloc(responder->bindings, (count + 1) * sizeof *bindings);
    if (!bindings) {
        connection_drop(&responder->connection, "the server is out of memory", true);
        return;
    }

    const struct route *route = catalog_find(responder->dispatcher->catalog, name);
    if (!route || strlen(name) != bind->size)
        bindings[count] = (struct binding){.refusal = REFUSAL_NO_METHOD};
    else if ((route->method->flags ^ bind->header.arg) & SHUNT_METHOD_STREAMS)
        bindings[count] = (struct binding){.refusal = REFUSAL_WRONG_SHAPE};
    else
        bindings[count] = (struct binding){
            .route = route,
            .stats = dispatcher_stats_of(responder->dispatcher, route),
            .is_plain = !(route->method->flags & SHUNT_METHOD_STREAMS) && !route->wants_sizes &&
                        !responder->dispatcher->catalog->interceptors.count};
    responder->bindings = bindings;
    responder->binding_count++;
}

static bool is_arriving(const struct connection *connection, uint32_t slot)
{
    for (size_t track = 0; track < FRAME_TRACKS; track++) {
        const struct partial *partial = &connection->partials[track];

        if (partial->packet && partial->slot == slot &&
            packet_header(partial->packet).type == FRAME_CALL)
            return true;
    }
    return false;
}

/* A CALL that is given up half way still needs the REPLY that frees its slot. */
static void on_cancel(struct responder *responder, shunt_request *rq, struct frame_header cancel)
{
    bool is_late = cancel.code == SHUNT_DEADLINE_EXCEEDED;

    if (!rq && is_arriving(&responder->connection, cancel.slot)) {
        rq = responder_seat(responder, cancel.slot);
        if (rq) {
            rq->route = NULL;
            request_refuse(rq, REFUSAL_EXPIRED);
        }
        return;
    }
    connection_forget_partials(&responder->connection, cancel.slot);
    if (rq)
        request_cancel(rq, is_late ? SHUNT_DEADLINE_EXCEEDED : SHUNT_CANCELLED, NULL);
}

static void on_stream_frame(struct responder *responder, shunt_request *rq, struct inbound *frame)
{
    struct connection *connection = &responder->connection;
    unsigned type = frame->header.type;
    unsigned needs =
        type == FRAME_CREDIT ? SHUNT_METHOD_SERVER_STREAMS : SHUNT_METHOD_CLIENT_STREAMS;
    shunt_status status = SHUNT_OK;

    if (!(rq->route->method->flags & needs) || !rq->stream)
        status = shunt_error(SHUNT_DATA_LOSS, "%s has no such stream", rq->route->method->name);
    else if (type == FRAME_MESSAGE)
        status = stream_receive(rq->stream, frame, NULL);
    else if (type == FRAME_CLOSE_SEND)
        stream_end_input(rq->stream, SHUNT_END_OF_STREAM);
    else if (!stream_receive_credit(rq->stream, frame->header.arg))
        status = shunt_error(SHUNT_DATA_LOSS, "it gave credit for bytes that were not sent");

    if (status == SHUNT_DATA_LOSS)
        connection_violated(connection, "%s", shunt_last_error());
    else if (status != SHUNT_OK)
        request_cancel(rq, status, shunt_last_error());
}

static shunt_request *request_in(const struct responder *responder, uint32_t slot)
{
    return slot < responder->slot_capacity ? responder->slots[slot] : NULL;
}

static bool is_listening(const shunt_request *rq)
{
    return rq && rq->phase == REQUEST_OPEN && rq->parent.cancelled == SHUNT_OK;
}

static bool ignores(struct connection *connection, struct frame_header header)
{
    if (header.type != FRAME_MESSAGE ||
        is_listening(
            request_in(container_of(connection, struct responder, connection), header.slot)))
        return false;
    receipt_decline(connection, header);
    return true;
}

/* Frames for a call that has been answered or cancelled have crossed that, and are dropped. */
static void receive(struct connection *connection, struct inbound *inbound)
{
    struct responder *responder = container_of(connection, struct responder, connection);
    shunt_request *rq = request_in(responder, inbound->header.slot);
    unsigned type = inbound->header.type;

    if (type == FRAME_CALL)
        responder_on_call(responder, inbound);
    else if (type == FRAME_BIND)
        on_bind(responder, inbound);
    else if (type == FRAME_CANCEL)
        on_cancel(responder, rq, inbound->header);
    else if (type != FRAME_MESSAGE && type != FRAME_CLOSE_SEND && type != FRAME_CREDIT)
        connection_violated(connection, "a frame of type %u is out of place", type);
    else if (is_listening(rq))
        on_stream_frame(responder, rq, inbound);
    else if (type == FRAME_MESSAGE)
        receipt_decline(connection, inbound->header);
}

void responder_settle(struct responder *responder)
{
    if (responder->request_count > 0 || responder->is_held ||
        connection_is_open(&responder->connection))
        return;
    dispatcher_release(responder->dispatcher);
    free(responder->slots);
    free(responder->bindings);
    free(responder);
}

static void on_lost(struct connection *connection, const char *why, bool fault)
{
    struct responder *responder = container_of(connection, struct responder, connection);
    struct dispatcher *dispatcher = responder->dispatcher;

    if (fault)
        log_line(warning_level(dispatcher->scheduler), "dropped the client at %s: %s",
                 connection->terms.peer, why);
    else
        log_line(SHUNT_LOG_DEBUG, "the client at %s is gone: %s", connection->terms.peer, why);
    list_remove(&responder->link);
    counter_add(&stats_tally(&dispatcher->stats, TALLY_CONNECTIONS, responder->lane_name)->ended,
                1);
    if (dispatcher->connection_closed)
        dispatcher->connection_closed(dispatcher->owner);

    /* First what calls nobody back, so that no callback meets a stream with a closed lane. */
    responder->is_held = true;
    for (uint32_t slot = 0; slot < responder->slot_capacity; slot++)
        if (responder->slots[slot] && responder->slots[slot]->stream)
            stream_detach(responder->slots[slot]->stream);
    for (uint32_t slot = 0; slot < responder->slot_capacity; slot++)
        if (responder->slots[slot])
            request_orphan(responder->slots[slot]);
    responder->is_held = false;
    responder_settle(responder);
}

/* So that one client cannot starve the rest. */
static void take_half_of_budgets(struct responder *responder, struct dispatcher *from)
{
    responder->connection.budget = (struct budget){0, from->budget.limit / 2, &from->budget};
    responder->in_hand = (struct atomic_budget){0, from->in_hand.limit / 2, &from->in_hand};
    responder->copies = (struct atomic_budget){0, from->copies.limit / 2, &from->copies};
}

bool responder_open(struct dispatcher *dispatcher, shunt_lane *lane, const struct terms *terms)
{
    static const struct connection_side side = {
        .receive = receive, .lost = on_lost, .ignores = ignores};
    static const shunt_lane_events events = CONNECTION_EVENTS(responder_on_frame);
    struct responder *responder =
        dispatcher_prepare_stats(dispatcher) ? calloc(1, sizeof *responder) : NULL;

    if (!responder)
        return false;
    responder->dispatcher = dispatcher;
    responder->lane_name = lane->name;
    responder->has_peer_uid = lane->has_peer_uid;
    responder->peer_uid = lane->peer_uid;
    if (!terms->same_clock)
        responder->clock =
            (struct peer_clock){terms->peer_clock_offset, dispatcher->scheduler->now};
    connection_init(&responder->connection, dispatcher->scheduler, lane, terms, &side, &events);
    connection_enable_bulk(&responder->connection, dispatcher->depot, dispatcher->max_bulk);
    responder->connection.stats = &dispatcher->stats;
    responder->connection.quota = dispatcher->quota;
    responder->connection.stall_timeout = dispatcher->stall_timeout;
    take_half_of_budgets(responder, dispatcher);
    list_append(&dispatcher->responders, &responder->link);
    dispatcher->references++;
    counter_add(&stats_tally(&dispatcher->stats, TALLY_CONNECTIONS, lane->name)->total, 1);
    return true;
}
