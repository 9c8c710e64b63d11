/* How a CALL gets from its frame to a handler. */
#include "bulk/bulk_rx.h"
#include "server/server_conn.h"

enum {
    UNSENT_REFUSALS_MAX = 1024,
    TIMING_GAP_MAX = 512,
    PLAIN_FLAGS = FRAME_HAS_DEADLINE | FRAME_HAS_SENT_AT
};

static bool make_slot(struct server_conn *conn, uint32_t slot)
{
    uint32_t capacity = (uint32_t)min_size(2 * (size_t)slot + 4, conn->base.params.max_calls);
    shunt_request **slots = realloc(conn->slots, capacity * sizeof *slots);

    if (!slots)
        return false;
    memset(slots + conn->slot_capacity, 0, (capacity - conn->slot_capacity) * sizeof *slots);
    conn->slots = slots;
    conn->slot_capacity = capacity;
    return true;
}

/* False if the connection had to go. */
COLD static bool prepare_slot(struct server_conn *conn, uint32_t slot)
{
    struct connection *connection = &conn->base;
    struct server_conn_set *conns = conn->conns;

    if (slot >= connection->params.max_calls || (slot < conn->slot_capacity && conn->slots[slot])) {
        connection_violated(connection, "slot %u is in use or past the limit", slot);
        return false;
    }
    if (conns->call_count >= conns->max_calls + UNSENT_REFUSALS_MAX &&
        outbox_congested(&connection->outbox)) {
        connection_drop(connection, "the server is overloaded, and it does not read refusals",
                        true);
        return false;
    }
    if (!conns->spares && (conns->spares = request_new(conns->scheduler)))
        conns->spare_count++;
    if (!conns->spares || (slot >= conn->slot_capacity && !make_slot(conn, slot))) {
        connection_drop(connection, "the server is out of memory", true);
        return false;
    }
    return true;
}

static inline bool is_ready_for(const struct server_conn *conn, uint32_t slot)
{
    const struct server_conn_set *conns = conn->conns;

    return slot < conn->slot_capacity && !conn->slots[slot] && conns->spares &&
           conns->call_count < conns->max_calls;
}

static inline shunt_request *take_slot(struct server_conn *conn, uint32_t slot)
{
    struct server_conn_set *conns = conn->conns;
    shunt_request *rq = conns->spares;
    conns->spares = rq->next_spare;
    conns->spare_count--;
    conns->call_count++;
    conn->request_count++;
    conn->slots[slot] = rq;
    rq->conn = conn;
    rq->sendq.slot = slot;
    rq->phase = REQUEST_OPEN;
    rq->deadline = SHUNT_FOREVER;
    return rq;
}

/* The gap is drawn ahead, so a call's weight does not depend on what came before it. */
NOINLINE static void start_timing(shunt_request *rq, struct method_stats *stats)
{
    rq->arrived_at = shunt_now();
    if (stats->timed_at != rq->scheduler->now) {
        stats->timed_at = rq->scheduler->now;
        rq->stands_for = 1;
        return;
    }

    uint64_t chance = (uint64_t)rq->arrived_at * 0x9e3779b97f4a7c15 >> 32;
    rq->stands_for = stats->gap + 1;
    stats->skips = stats->gap =
        (uint32_t)(chance % min_size(stats->calls / 32 + 1, TIMING_GAP_MAX));
}

/*
 * The scheduler's time stands still between polls of descriptors. The first call after each is
 * timed for itself, so every call of a quiet method is, and of the others a random few.
 */
static inline void take_entry(shunt_request *rq, const struct binding *binding)
{
    struct method_stats *stats = binding->stats;

    rq->entry = binding->entry;
    counter_add(&stats->calls, 1);
    if (unlikely(stats->timed_at != rq->scheduler->now || stats->skips-- == 0))
        start_timing(rq, stats);
}

shunt_request *server_conn_new_request(struct server_conn *conn, uint32_t slot)
{
    return is_ready_for(conn, slot) || prepare_slot(conn, slot) ? take_slot(conn, slot) : NULL;
}

static inline enum refusal admit(struct server_conn *conn, shunt_request *rq,
                                 const struct inbound *call)
{
    const struct server_conn_set *conns = conn->conns;
    struct connection *connection = &conn->base;

    if (unlikely(!rq->entry))
        return conn->bindings[call->header.code].refusal;
    if (unlikely(call->refusal))
        return call->refusal;
    if (unlikely(conns->is_refusing))
        return REFUSAL_DRAINING;
    if (unlikely(conns->call_count > conns->max_calls))
        return REFUSAL_TOO_MANY_CALLS;
    if (unlikely(call->size > SMALL_BODY || outbox_congested(&connection->outbox))) {
        if (!budget_admits(&connection->budget, call->size))
            return REFUSAL_TOO_MANY_BYTES;
        budget_charge(&connection->budget, rq->charged = call->size);
    }
    return REFUSAL_NONE;
}

/* False if the deadline has passed. */
static ALWAYS_INLINE bool take_deadline(struct server_conn *conn, shunt_request *rq, unsigned flags,
                                        const struct opened_envelope *opened)
{
    shunt_time now = scheduler_now(rq->scheduler);

    if ((flags & FRAME_HAS_SENT_AT) && !conn->base.params.same_clock) {
        if (flags & FRAME_CLOCK_RESET)
            peer_clock_reset(&conn->clock, opened->sent_at, now);
        peer_clock_sample(&conn->clock, opened->sent_at, now);
    }
    rq->deadline = peer_clock_to_local(&conn->clock, opened->deadline);
    if (unlikely(rq->deadline <= now + SCHEDULER_LAG))
        return rq->deadline > scheduler_refresh(rq->scheduler);
    return true;
}

/*
 * `opened` is NULL where the request's bulk_rx has the message. `most` caps the memory of the
 * decoded structs, which can be far more than the encoding's.
 */
static ALWAYS_INLINE bool decode_request(shunt_request *rq, const struct opened_envelope *opened,
                                         size_t most, const void **request)
{
    const shunt_message_type *type = rq->entry->method->request;
    shunt_status status = opened ? codec_decode_within(type, opened->message, opened->message_size,
                                                       most, NULL, &rq->arena, request)
                                 : bulk_rx_decode(rq->rx, type, most, &rq->arena, request);

    if (unlikely(status != SHUNT_OK))
        shunt_request_fail(rq, status, "%s", shunt_last_error());
    return status == SHUNT_OK;
}

static bool decode_and_charge(shunt_request *rq, const struct opened_envelope *opened,
                              const void **request)
{
    struct budget *budget = &rq->conn->base.budget;
    size_t size = opened ? opened->message_size : rq->rx->state.message_size;
    size_t most = min_size(envelope_decode_budget(size, rq->conn->base.params.max_message),
                           codec_budget(0) + budget->limit);
    size_t before = rq->arena.extra_size;

    if (!decode_request(rq, opened, most, request))
        return false;
    if (rq->charged > 0) {
        rq->charged += rq->arena.extra_size - before;
        budget_charge(budget, rq->arena.extra_size - before);
    }
    return true;
}

static inline void call_handler(shunt_request *rq, const void *request)
{
    const struct method_entry *entry = rq->entry;

    entry->method->run_handler(entry->handler, rq, request, entry->state);
}

static void run_handler(shunt_request *rq, const struct opened_envelope *opened)
{
    unsigned flags = rq->entry->method->flags;
    const void *request = NULL;

    if (!(flags & SHUNT_METHOD_CLIENT_STREAMS) && !decode_and_charge(rq, opened, &request))
        return;
    if ((flags & SHUNT_METHOD_STREAMS) && !request_make_stream(rq))
        shunt_request_fail(rq, SHUNT_RESOURCE_EXHAUSTED, "the server is out of memory");
    else
        call_handler(rq, request);
}

static void on_prefetched(struct bulk_rx *rx)
{
    shunt_request *rq = rx->owner;

    request_hold(rq);
    if (rq->scope.cancelled != SHUNT_OK)
        shunt_request_fail(rq, rq->scope.cancelled, "it was cancelled while its bulk arrived");
    else
        run_handler(rq, NULL);
    request_unhold(rq);
}

static void take_bulk(shunt_request *rq, struct frame_header header,
                      const struct opened_envelope *opened)
{
    shunt_status status = bulk_rx_open(&rq->conn->base, header, opened, rq->entry->method->request,
                                       rq->entry->wants_sizes, &rq->rx);

    request_note_extras(rq);
    if (status != SHUNT_OK) {
        shunt_request_fail(rq, status, "%s", shunt_last_error());
    } else if (bulk_rx_is_settled(rq->rx)) {
        run_handler(rq, NULL);
    } else {
        rq->rx->settled = on_prefetched;
        rq->rx->owner = rq;
        bulk_rx_prefetch(rq->rx);
    }
}

/* Interceptors come first, so that they can refuse a request before its bulk takes any room. */
static void approach_handler(shunt_request *rq, struct frame_header header,
                             const struct opened_envelope *opened)
{
    const struct method_entry *entry = rq->entry;

    if (rq->conn->conns->method_table->interceptors.count && !request_intercept(rq))
        return;
    if (!(entry->method->flags & SHUNT_METHOD_CLIENT_STREAMS) &&
        bulk_rx_is_needed(&rq->conn->base, header.flags, opened, entry->method->request,
                          entry->wants_sizes))
        take_bulk(rq, header, opened);
    else
        run_handler(rq, opened);
}

/* Either answers the request, or leaves it with its handler or waiting for its bulk. */
static void serve(struct server_conn *conn, shunt_request *rq, struct inbound *call)
{
    enum refusal refusal = admit(conn, rq, call);
    unsigned flags = call->header.flags;
    struct opened_envelope opened;
    uint8_t *body = refusal ? NULL : inbound_keep(call, &rq->arena, &rq->large_request);

    if (rq->large_request)
        request_note_extras(rq);
    if (unlikely(!body)) {
        request_refuse(rq, refusal ? refusal : REFUSAL_NO_MEMORY);
    } else if (unlikely(!envelope_open(flags, body, call->size, &opened))) {
        shunt_request_fail(rq, SHUNT_INVALID_ARGUMENT, "the call's metadata is malformed");
    } else if (unlikely(opened.message_size > conn->base.params.max_message)) {
        request_refuse(rq, REFUSAL_TOO_LARGE);
    } else if ((flags & FRAME_HAS_DEADLINE) && !take_deadline(conn, rq, flags, &opened)) {
        request_refuse(rq, REFUSAL_EXPIRED);
    } else {
        if (unlikely(flags & FRAME_HAS_HEADERS)) {
            rq->metadata = opened.headers;
            request_note_extras(rq);
        }
        approach_handler(rq, call->header, &opened);
    }
}

static inline void after_handler(shunt_request *rq)
{
    if (unlikely(rq->phase == REQUEST_OPEN) && rq->deadline != SHUNT_FOREVER)
        timer_start_at(rq->scheduler, &rq->timer, rq->deadline);
    request_unhold(rq);
}

void server_conn_on_call(struct server_conn *conn, struct inbound *call)
{
    if (unlikely(call->header.code >= conn->binding_count)) {
        connection_violated(&conn->base, "method %u is not bound", call->header.code);
        return;
    }

    shunt_request *rq = server_conn_new_request(conn, call->header.slot);
    if (unlikely(!rq))
        return;
    rq->entry = NULL;
    if (conn->bindings[call->header.code].entry)
        take_entry(rq, &conn->bindings[call->header.code]);
    else
        counter_add(&conn->conns->stats.unknown_calls, 1);
    request_hold(rq);
    serve(conn, rq, call);
    after_handler(rq);
}

/* What serve() comes to for a small call with at most a deadline, on a server with room for it. */
static ALWAYS_INLINE void serve_plain(struct server_conn *conn, struct frame_header header,
                                      const uint8_t *body, size_t size)
{
    shunt_request *rq = take_slot(conn, header.slot);
    unsigned flags = header.flags & PLAIN_FLAGS;
    struct opened_envelope opened = {0};
    const void *request = NULL;

    take_entry(rq, &conn->bindings[header.code]);
    request_hold(rq);
    copy_small(rq->small_body, body, size);
    if (unlikely(!envelope_open(flags, rq->small_body, size, &opened)))
        shunt_request_fail(rq, SHUNT_INVALID_ARGUMENT, "the call's deadline is malformed");
    else if ((flags & FRAME_HAS_DEADLINE) && unlikely(!take_deadline(conn, rq, flags, &opened)))
        request_refuse(rq, REFUSAL_EXPIRED);
    else if (likely(decode_request(rq, &opened, codec_budget(SMALL_BODY), &request)))
        call_handler(rq, request);
    after_handler(rq);
}

void server_conn_on_frame(shunt_lane *lane, const void *data, size_t size)
{
    struct server_conn *conn = container_of(lane->owner, struct server_conn, base);
    size_t body_size = size - FRAME_HEADER_SIZE;

    if (likely(body_size <= conn->base.small_body)) {
        struct frame_header header = frame_read_header(data);

        if (likely(header.type == FRAME_CALL && !(header.flags & ~PLAIN_FLAGS) &&
                   header.code < conn->binding_count && conn->bindings[header.code].is_plain &&
                   is_ready_for(conn, header.slot) && !conn->conns->is_refusing &&
                   !outbox_congested(&conn->base.outbox))) {
            serve_plain(conn, header, (const uint8_t *)data + FRAME_HEADER_SIZE, body_size);
            return;
        }
    }
    connection_on_frame(lane, data, size);
}
