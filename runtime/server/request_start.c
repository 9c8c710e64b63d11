/* How a CALL gets from its frame to a handler. */
#include "bulk/receipt.h"
#include "server/responder.h"

enum {
    UNSENT_REFUSALS_MAX = 1024,
    TIMING_GAP_MAX = 512,
    PLAIN_FLAGS = FRAME_HAS_DEADLINE | FRAME_HAS_SENT_AT
};

static bool make_slot(struct responder *responder, uint32_t slot)
{
    uint32_t capacity =
        (uint32_t)min_size(2 * (size_t)slot + 4, responder->connection.terms.max_calls);
    shunt_request **slots = realloc(responder->slots, capacity * sizeof *slots);

    if (!slots)
        return false;
    memset(slots + responder->slot_capacity, 0,
           (capacity - responder->slot_capacity) * sizeof *slots);
    responder->slots = slots;
    responder->slot_capacity = capacity;
    return true;
}

/* False if the connection had to go. */
COLD static bool prepare_slot(struct responder *responder, uint32_t slot)
{
    struct connection *connection = &responder->connection;
    struct dispatcher *dispatcher = responder->dispatcher;

    if (slot >= connection->terms.max_calls ||
        (slot < responder->slot_capacity && responder->slots[slot])) {
        connection_violated(connection, "slot %u is in use or past the limit", slot);
        return false;
    }
    if (dispatcher->call_count >= dispatcher->max_calls + UNSENT_REFUSALS_MAX &&
        outbox_congested(&connection->outbox)) {
        connection_drop(connection, "the server is overloaded, and it does not read refusals",
                        true);
        return false;
    }
    if (!dispatcher->spares && (dispatcher->spares = request_new(dispatcher->scheduler)))
        dispatcher->spare_count++;
    if (!dispatcher->spares || (slot >= responder->slot_capacity && !make_slot(responder, slot))) {
        connection_drop(connection, "the server is out of memory", true);
        return false;
    }
    return true;
}

static inline bool is_ready_for(const struct responder *responder, uint32_t slot)
{
    const struct dispatcher *dispatcher = responder->dispatcher;

    return slot < responder->slot_capacity && !responder->slots[slot] && dispatcher->spares &&
           dispatcher->call_count < dispatcher->max_calls;
}

static inline shunt_request *take_seat(struct responder *responder, uint32_t slot)
{
    struct dispatcher *dispatcher = responder->dispatcher;
    shunt_request *rq = dispatcher->spares;
    dispatcher->spares = rq->next_spare;
    dispatcher->spare_count--;
    dispatcher->call_count++;
    responder->request_count++;
    responder->slots[slot] = rq;
    rq->responder = responder;
    rq->sender.slot = slot;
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
 * The scheduler's time stands still between looks. The first call after each is timed for itself,
 * so every call of a quiet method is, and of the others a random few.
 */
static inline void take_route(shunt_request *rq, const struct binding *binding)
{
    struct method_stats *stats = binding->stats;

    rq->route = binding->route;
    counter_add(&stats->calls, 1);
    if (unlikely(stats->timed_at != rq->scheduler->now || stats->skips-- == 0))
        start_timing(rq, stats);
}

shunt_request *responder_seat(struct responder *responder, uint32_t slot)
{
    return is_ready_for(responder, slot) || prepare_slot(responder, slot)
               ? take_seat(responder, slot)
               : NULL;
}

static inline enum refusal admit(struct responder *responder, shunt_request *rq,
                                 const struct inbound *call)
{
    const struct dispatcher *dispatcher = responder->dispatcher;
    struct connection *connection = &responder->connection;

    if (unlikely(!rq->route))
        return responder->bindings[call->header.code].refusal;
    if (unlikely(call->refusal))
        return call->refusal;
    if (unlikely(dispatcher->is_refusing))
        return REFUSAL_DRAINING;
    if (unlikely(dispatcher->call_count > dispatcher->max_calls))
        return REFUSAL_TOO_MANY_CALLS;
    if (unlikely(call->size > SMALL_BODY || outbox_congested(&connection->outbox))) {
        if (!budget_admits(&connection->budget, call->size))
            return REFUSAL_TOO_MANY_BYTES;
        budget_charge(&connection->budget, rq->charged = call->size);
    }
    return REFUSAL_NONE;
}

/* False if the deadline has passed. */
static ALWAYS_INLINE bool take_deadline(struct responder *responder, shunt_request *rq,
                                        unsigned flags, const struct opened_envelope *opened)
{
    shunt_time now = scheduler_now(rq->scheduler);

    if ((flags & FRAME_HAS_SENT_AT) && !responder->connection.terms.same_clock) {
        if (flags & FRAME_CLOCK_RESET)
            peer_clock_reset(&responder->clock, opened->sent_at, now);
        peer_clock_sample(&responder->clock, opened->sent_at, now);
    }
    rq->deadline = peer_clock_to_local(&responder->clock, opened->deadline);
    if (unlikely(rq->deadline <= now + SCHEDULER_LAG))
        return rq->deadline > scheduler_refresh(rq->scheduler);
    return true;
}

/*
 * `opened` is NULL where the request's receipt has the message. `most` caps the memory of the
 * decoded structs, which can be far more than the encoding's.
 */
static ALWAYS_INLINE bool decode_request(shunt_request *rq, const struct opened_envelope *opened,
                                         size_t most, const void **request)
{
    const shunt_message_type *type = rq->route->method->request;
    shunt_status status = opened ? codec_decode_within(type, opened->message, opened->message_size,
                                                       most, NULL, &rq->arena, request)
                                 : receipt_decode(rq->receipt, type, most, &rq->arena, request);

    if (unlikely(status != SHUNT_OK))
        shunt_request_fail(rq, status, "%s", shunt_last_error());
    return status == SHUNT_OK;
}

static bool decode_and_charge(shunt_request *rq, const struct opened_envelope *opened,
                              const void **request)
{
    struct budget *budget = &rq->responder->connection.budget;
    size_t size = opened ? opened->message_size : rq->receipt->state.message_size;
    size_t most =
        min_size(envelope_decode_budget(size, rq->responder->connection.terms.max_message),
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
    const struct route *route = rq->route;

    route->method->run_handler(route->handler, rq, request, route->state);
}

static void run_handler(shunt_request *rq, const struct opened_envelope *opened)
{
    unsigned flags = rq->route->method->flags;
    const void *request = NULL;

    if (!(flags & SHUNT_METHOD_CLIENT_STREAMS) && !decode_and_charge(rq, opened, &request))
        return;
    if ((flags & SHUNT_METHOD_STREAMS) && !request_make_stream(rq))
        shunt_request_fail(rq, SHUNT_RESOURCE_EXHAUSTED, "the server is out of memory");
    else
        call_handler(rq, request);
}

static void on_landed(struct receipt *receipt)
{
    shunt_request *rq = receipt->owner;

    request_hold(rq);
    if (rq->parent.cancelled != SHUNT_OK)
        shunt_request_fail(rq, rq->parent.cancelled, "it was cancelled while its bulk arrived");
    else
        run_handler(rq, NULL);
    request_unhold(rq);
}

static void take_bulk(shunt_request *rq, struct frame_header header,
                      const struct opened_envelope *opened)
{
    shunt_status status =
        receipt_open(&rq->responder->connection, header, opened, rq->route->method->request,
                     rq->route->wants_sizes, &rq->receipt);

    request_note_extras(rq);
    if (status != SHUNT_OK) {
        shunt_request_fail(rq, status, "%s", shunt_last_error());
    } else if (receipt_is_settled(rq->receipt)) {
        run_handler(rq, NULL);
    } else {
        rq->receipt->settled = on_landed;
        rq->receipt->owner = rq;
        receipt_land(rq->receipt);
    }
}

/* Interceptors come first, so that they can refuse a request before its bulk takes any room. */
static void approach_handler(shunt_request *rq, struct frame_header header,
                             const struct opened_envelope *opened)
{
    const struct route *route = rq->route;

    if (rq->responder->dispatcher->catalog->interceptors.count && !request_intercept(rq))
        return;
    if (!(route->method->flags & SHUNT_METHOD_CLIENT_STREAMS) &&
        receipt_is_needed(&rq->responder->connection, header.flags, opened, route->method->request,
                          route->wants_sizes))
        take_bulk(rq, header, opened);
    else
        run_handler(rq, opened);
}

/* Either answers the request, or leaves it with its handler or waiting for its bulk. */
static void serve(struct responder *responder, shunt_request *rq, struct inbound *call)
{
    enum refusal refusal = admit(responder, rq, call);
    unsigned flags = call->header.flags;
    struct opened_envelope opened;
    uint8_t *body = refusal ? NULL : inbound_keep(call, &rq->arena, &rq->large_request);

    if (rq->large_request)
        request_note_extras(rq);
    if (unlikely(!body)) {
        request_refuse(rq, refusal ? refusal : REFUSAL_NO_MEMORY);
    } else if (unlikely(!envelope_open(flags, body, call->size, &opened))) {
        shunt_request_fail(rq, SHUNT_INVALID_ARGUMENT, "the call's metadata is malformed");
    } else if (unlikely(opened.message_size > responder->connection.terms.max_message)) {
        request_refuse(rq, REFUSAL_TOO_LARGE);
    } else if ((flags & FRAME_HAS_DEADLINE) && !take_deadline(responder, rq, flags, &opened)) {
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

void responder_on_call(struct responder *responder, struct inbound *call)
{
    if (unlikely(call->header.code >= responder->binding_count)) {
        connection_violated(&responder->connection, "method %u is not bound", call->header.code);
        return;
    }

    shunt_request *rq = responder_seat(responder, call->header.slot);
    if (unlikely(!rq))
        return;
    rq->route = NULL;
    if (responder->bindings[call->header.code].route)
        take_route(rq, &responder->bindings[call->header.code]);
    else
        counter_add(&responder->dispatcher->stats.unknown_calls, 1);
    request_hold(rq);
    serve(responder, rq, call);
    after_handler(rq);
}

/* What serve() comes to for a small call with at most a deadline, on a server with room for it. */
static ALWAYS_INLINE void serve_plain(struct responder *responder, struct frame_header header,
                                      const uint8_t *body, size_t size)
{
    shunt_request *rq = take_seat(responder, header.slot);
    unsigned flags = header.flags & PLAIN_FLAGS;
    struct opened_envelope opened = {0};
    const void *request = NULL;

    take_route(rq, &responder->bindings[header.code]);
    request_hold(rq);
    copy_small(rq->small_body, body, size);
    if (unlikely(!envelope_open(flags, rq->small_body, size, &opened)))
        shunt_request_fail(rq, SHUNT_INVALID_ARGUMENT, "the call's deadline is malformed");
    else if ((flags & FRAME_HAS_DEADLINE) &&
             unlikely(!take_deadline(responder, rq, flags, &opened)))
        request_refuse(rq, REFUSAL_EXPIRED);
    else if (likely(decode_request(rq, &opened, codec_budget(SMALL_BODY), &request)))
        call_handler(rq, request);
    after_handler(rq);
}

void responder_on_frame(shunt_lane *lane, const void *data, size_t size)
{
    struct responder *responder = container_of(lane->owner, struct responder, connection);
    size_t body_size = size - FRAME_HEADER_SIZE;

    if (likely(body_size <= responder->connection.small_body)) {
        struct frame_header header = frame_read_header(data);

        if (likely(header.type == FRAME_CALL && !(header.flags & ~PLAIN_FLAGS) &&
                   header.code < responder->binding_count &&
                   responder->bindings[header.code].is_plain &&
                   is_ready_for(responder, header.slot) && !responder->dispatcher->is_refusing &&
                   !outbox_congested(&responder->connection.outbox))) {
            serve_plain(responder, header, (const uint8_t *)data + FRAME_HEADER_SIZE, body_size);
            return;
        }
    }
    connection_on_frame(lane, data, size);
}
