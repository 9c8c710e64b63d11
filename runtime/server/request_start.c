/* How a CALL gets from its frame to a handler. */
#include <shunt/server.h>

#include "bulk/bulk_rx.h"
#include "server/admission.h"
#include "server/recycling.h"
#include "server/timing/call_timing.h"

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
    if ((!conns->spares && !server_conn_set_make_spare(conns)) ||
        (slot >= conn->slot_capacity && !make_slot(conn, slot))) {
        connection_drop(connection, "the server is out of memory", true);
        return false;
    }
    return true;
}

static inline bool is_ready_for(const struct server_conn *conn, uint32_t slot)
{
    const struct server_conn_set *conns = conn->conns;

    return slot < conn->slot_capacity && !conn->slots[slot] && conns->spares;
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
    rq->data = NULL;
    rq->metadata.size = 0;
    return rq;
}

shunt_request *server_conn_new_request(struct server_conn *conn, uint32_t slot)
{
    if (!is_ready_for(conn, slot) && !prepare_slot(conn, slot))
        return NULL;

    shunt_request *rq = take_slot(conn, slot);
    rq->stands_for = 1;
    return rq;
}

/* False if the request has been refused, or waits. */
static ALWAYS_INLINE bool admit(struct server_conn *conn, shunt_request *rq, struct inbound *call)
{
    const struct server_conn_set *conns = conn->conns;

    if (unlikely(!rq->entry || call->refusal)) {
        admission_refuse(rq, rq->entry ? call->refusal : conn->bindings[call->header.code].refusal);
        return false;
    }
    if (likely(conns->call_count <= conns->uncounted_calls && call->size < conn->checked_from &&
               !outbox_congested(&conn->base.outbox)))
        return true;

    struct inbound copy = *call; /* so that the call can stay in registers */
    bool is_admitted = admission_admit(rq, &copy);
    call->buf = copy.buf;
    if (!is_admitted && rq->phase == REQUEST_OPEN && !rq->stands_for)
        call_timing_start_waiting(rq);
    return is_admitted;
}

/* False if the deadline has passed. */
static ALWAYS_INLINE bool take_deadline(struct server_conn *conn, shunt_request *rq, unsigned flags,
                                        const struct opened_envelope *opened)
{
    shunt_time now = scheduler_now(rq->scheduler);

    if ((flags & FRAME_HAS_SENT_AT) && !conn->base.params.same_clock) {
        shunt_time arrived_at = conn->base.backlog.arrived_at ? conn->base.backlog.arrived_at : now;

        if (flags & FRAME_CLOCK_RESET)
            peer_clock_reset(&conn->clock, opened->sent_at, arrived_at);
        if (!conn->base.backlog.was_paused) /* or its wait in the lane would pass for drift */
            peer_clock_sample(&conn->clock, opened->sent_at, arrived_at);
    }
    rq->deadline = peer_clock_to_local(&conn->clock, opened->deadline);
    if (unlikely(rq->deadline <= now + SCHEDULER_LAG))
        return rq->deadline > scheduler_refresh(rq->scheduler);
    return true;
}

/*
 * `message` is NULL where the request's bulk_rx has it. Decoded structs can take far more memory
 * than their encoding, so they are capped, and counted if the encoding was.
 */
static ALWAYS_INLINE bool decode_request(shunt_request *rq, uint8_t *message, size_t size,
                                         bool is_charged, const void **request)
{
    const shunt_message_type *type = rq->entry->method->request;
    struct connection *connection = &rq->conn->base;
    size_t most = !is_charged
                      ? codec_budget(size)
                      : min_size(envelope_decode_budget(size, connection->params.max_message),
                                 codec_budget(0) + connection->budget.limit);
    size_t before = rq->arena.extra_size;
    shunt_status status =
        message ? codec_decode_within(type, message, size, most, NULL, &rq->arena, request)
                : bulk_rx_decode(rq->rx, type, most, &rq->arena, request);

    if (unlikely(status != SHUNT_OK)) {
        shunt_request_fail(rq, server_conn_decode_status(rq->conn, status), "%s",
                           shunt_last_error());
        return false;
    }
    if (is_charged) {
        rq->charged += rq->arena.extra_size - before;
        budget_charge(&connection->budget, rq->arena.extra_size - before);
    }
    return true;
}

static ALWAYS_INLINE void run_handler(shunt_request *rq, uint8_t *message, size_t size,
                                      bool is_charged)
{
    const struct method_entry *entry = rq->entry;
    unsigned flags = entry->method->flags;
    const void *request = NULL;

    if (likely(!(flags & SHUNT_METHOD_CLIENT_STREAMS)) &&
        !decode_request(rq, message, size, is_charged, &request))
        return;
    if (unlikely(flags & SHUNT_METHOD_STREAMS) && !rq->stream && !request_make_stream(rq))
        shunt_request_fail(rq, SHUNT_RESOURCE_EXHAUSTED, "the server is out of memory");
    else
        entry->run_handler(entry->handler, rq, request, entry->state);
}

/* ---- Slow handlers ---- */

static struct handler_cost *cost_of(const shunt_request *rq)
{
    return &rq->conn->conns->costs[rq->entry - rq->conn->conns->method_table->entries];
}

static uint64_t bit_of_method(const shunt_request *rq)
{
    return (uint64_t)1 << (rq->entry - rq->conn->conns->method_table->entries) % 64;
}

static enum rivals rivals_of(const struct server_conn *conn)
{
    if (conn->waiting_count > 0 || !list_empty(&conn->base.backlog.queue.tasks))
        return RIVALS_ON_ITS_CONNECTION;
    return conn->conns->scheduler->fair.queues.earliest || conn->conns->waiting_count > 0
               ? RIVALS_ELSEWHERE
               : RIVALS_NONE;
}

/*
 * Every request that has waited in the backlog, and every one of a slow method, is being timed. A
 * light client whose own calls are quick is not judged by the slow calls of others.
 */
static bool is_too_late(const shunt_request *rq)
{
    if (rq->deadline == SHUNT_FOREVER || !rq->stands_for ||
        (rq->entry->method->flags & SHUNT_METHOD_STREAMS))
        return false;

    enum rivals rivals = rivals_of(rq->conn);
    return (rivals == RIVALS_ON_ITS_CONNECTION || !(rq->conn->quick_methods & bit_of_method(rq))) &&
           handler_cost_refuses(cost_of(rq), rq->arrived_at, scheduler_now(rq->scheduler),
                                rq->deadline, rivals);
}

/* The request must be held. */
NOINLINE static void run_and_time_handler(shunt_request *rq, uint8_t *message, size_t size)
{
    struct scheduler *scheduler = rq->scheduler;
    struct server_conn_set *conns = rq->conn->conns;
    struct handler_cost *cost = cost_of(rq);

    if (handler_cost_may_be_slow(cost))
        scheduler_flush(scheduler);

    shunt_time start = scheduler_now(scheduler);
    if (rq->stands_for)
        call_timing_note_handler(rq, start);
    atomic_store_explicit(&conns->last_timed, rq->entry, memory_order_relaxed);
    atomic_store_explicit(&conns->is_in_timed_handler, true, memory_order_relaxed);
    run_handler(rq, message, size, rq->charged > 0);
    atomic_store_explicit(&conns->is_in_timed_handler, false, memory_order_relaxed);
    if (handler_cost_add(cost, start, scheduler_now(scheduler)))
        rq->conn->quick_methods |= bit_of_method(rq);
    else
        rq->conn->quick_methods &= ~bit_of_method(rq);
    if (handler_cost_may_be_slow(cost)) {
        server_conn_set_stats_of(rq->conn->conns, rq->entry)->timed_at = 0;
        scheduler->turn.unchecked = 0;
    }
}

/* ---- Bulk ---- */

static void run_handler_with_bulk(shunt_request *rq)
{
    run_and_time_handler(rq, NULL, rq->rx->state.message_size);
}

static void on_prefetched(struct bulk_rx *rx)
{
    shunt_request *rq = rx->owner;

    if (backlog_take_task(&rq->conn->base, &rx->settle))
        return;
    request_hold(rq);
    if (rq->scope.cancelled != SHUNT_OK)
        shunt_request_fail(rq, rq->scope.cancelled, "it was cancelled while its bulk arrived");
    else if (rq->deadline != SHUNT_FOREVER && rq->deadline <= scheduler_now(rq->scheduler))
        shunt_request_fail(rq, SHUNT_DEADLINE_EXCEEDED,
                           "its deadline passed while it waited for room or for its bulk");
    else if (rq->scheduler->fair.is_running && is_too_late(rq))
        shunt_request_fail(
            rq, SHUNT_DEADLINE_EXCEEDED,
            "the server is too loaded to answer in time; send less, or allow more time");
    else
        run_handler_with_bulk(rq);
    request_unhold(rq);
}

NOINLINE static void take_any_bulk(shunt_request *rq, struct frame_header header, uint8_t *message,
                                   size_t size)
{
    struct opened_envelope opened = {.message = message, .message_size = size};
    const struct method_entry *entry = rq->entry;
    const shunt_message_type *type = entry->method->request;
    struct delivery delivery = {entry->delivery, &entry->allocator};

    if ((entry->method->flags & SHUNT_METHOD_CLIENT_STREAMS) ||
        !bulk_rx_is_needed(&rq->conn->base, header.flags, &opened, type, delivery.flags)) {
        run_and_time_handler(rq, message, size);
        return;
    }

    shunt_status status = bulk_rx_open(&rq->conn->base, header, &opened, type, delivery, &rq->rx);
    request_add_cleanup(rq, CLEANUP_LARGE_REQUEST);
    if (status != SHUNT_OK) {
        shunt_request_fail(rq, status, "%s", shunt_last_error());
        return;
    }
    counter_add(&request_stats(rq)->received, rq->rx->size);
    if (bulk_rx_is_settled(rq->rx)) {
        run_handler_with_bulk(rq);
    } else {
        if (!rq->stands_for)
            call_timing_start_waiting(rq);
        rq->rx->settled = on_prefetched;
        rq->rx->owner = rq;
        bulk_rx_prefetch(rq->rx);
    }
}

/* False if one refused the request, which has then been answered. */
static ALWAYS_INLINE bool run_before(shunt_request *rq, const struct interceptors *interceptors)
{
    shunt_status status = SHUNT_OK;
    unsigned passed = 0;

    for (; passed < interceptors->count; passed++) {
        const struct interceptor *next = &interceptors->of[passed];

        rq->contexts[passed] = NULL;
        if (next->before && unlikely((status = ((shunt_request_before_fn)next->before)(
                                          rq, &rq->contexts[passed], next->arg)) != SHUNT_OK))
            break;
    }
    if (interceptors->has_after) { /* no other thread has the request yet */
        rq->intercepted = passed;
        atomic_store_explicit(&rq->cleanup, request_cleanup(rq) | CLEANUP_AFTERS,
                              memory_order_relaxed);
    }
    rq->handler_set_on_done = false;
    if (unlikely(status != SHUNT_OK))
        shunt_request_fail(rq, status, "%s", shunt_last_error());
    return status == SHUNT_OK;
}

/* Takes what comes before the message. Returns that message, or NULL once it has answered. */
static ALWAYS_INLINE uint8_t *open_envelope(struct server_conn *conn, shunt_request *rq,
                                            unsigned flags, uint8_t *body, size_t size)
{
    struct opened_envelope opened = {0};

    if (unlikely(!envelope_open(flags, body, size, &opened))) {
        shunt_request_fail(rq, SHUNT_INVALID_ARGUMENT, "the call's metadata is malformed");
        return NULL;
    }
    if ((flags & FRAME_HAS_DEADLINE) && unlikely(!take_deadline(conn, rq, flags, &opened))) {
        request_refuse(rq, REFUSAL_EXPIRED);
        return NULL;
    }
    rq->metadata.bytes = opened.headers.bytes;
    rq->metadata.size = opened.headers.size;
    return opened.message;
}

/*
 * Either answers the request, or leaves it with its handler or waiting for its bulk. Interceptors
 * come before the bulk, so that they can refuse a request before that takes any room.
 */
static ALWAYS_INLINE void serve(struct server_conn *conn, shunt_request *rq, struct inbound *call,
                                bool is_timed)
{
    const struct interceptors *interceptors = &conn->conns->method_table->interceptors;
    unsigned flags = call->header.flags;

    if (unlikely(call->buf))
        request_add_cleanup(rq, CLEANUP_LARGE_REQUEST);

    uint8_t *body = inbound_keep(call, &rq->arena, &rq->large_request);
    if (unlikely(!body)) {
        request_refuse(rq, REFUSAL_NO_MEMORY);
        return;
    }

    uint8_t *message = flags ? open_envelope(conn, rq, flags, body, call->size) : body;
    if (unlikely(!message))
        return;
    if (is_timed && is_too_late(rq)) {
        request_refuse(rq, REFUSAL_TOO_LATE);
        return;
    }

    size_t size = call->size - (size_t)(message - body);
    bool is_large = size > conn->base.lowest_limit;
    if (unlikely(is_large) && size > conn->base.max_received) {
        request_refuse(rq, REFUSAL_TOO_LARGE);
        return;
    }
    if (interceptors->count && !run_before(rq, interceptors))
        return;
    if (unlikely(is_large || (flags & FRAME_HAS_BULK) || rq->entry->delivery))
        take_any_bulk(rq, call->header, message, size);
    else if (is_timed || unlikely(rq->charged > 0))
        run_and_time_handler(rq, message, size);
    else
        run_handler(rq, message, size, false);
}

static ALWAYS_INLINE void unhold_served(shunt_request *rq)
{
    if (likely(rq->phase == REQUEST_OVER)) {
        if (likely(--rq->holds == 0))
            request_settle_inline(rq);
        return;
    }
    if (!rq->stands_for)
        call_timing_start_late(rq);
    if (rq->phase == REQUEST_OPEN && rq->deadline != SHUNT_FOREVER)
        timer_start_at(rq->scheduler, &rq->timer, rq->deadline);
    request_unhold(rq);
}

void server_conn_serve(shunt_request *rq, struct inbound *call)
{
    request_hold(rq);
    serve(rq->conn, rq, call, true);
    unhold_served(rq);
}

static ALWAYS_INLINE void admit_and_serve(struct server_conn *conn, shunt_request *rq,
                                          struct inbound *call, bool is_timed)
{
    request_hold(rq);
    if (likely(admit(conn, rq, call)))
        serve(conn, rq, call, is_timed);
    unhold_served(rq);
}

static inline void count_arrival(struct method_stats *stats, const struct inbound *call)
{
    counter_add(&stats->served.begun, 1);
    counter_add(&stats->served.received, call->size);
}

NOINLINE void server_conn_on_call(struct server_conn *conn, struct inbound *call)
{
    if (call->header.code >= conn->binding_count) {
        connection_violated(&conn->base, "method %u is not bound", call->header.code);
        return;
    }

    shunt_request *rq = server_conn_new_request(conn, call->header.slot);
    if (!rq)
        return;

    struct method_stats *stats = conn->bindings[call->header.code].stats;
    rq->entry = conn->bindings[call->header.code].entry;
    rq->name = conn->bindings[call->header.code].name;
    if (rq->entry) {
        count_arrival(stats, call);
        call_timing_start(rq, stats);
    } else {
        counter_add(&conn->conns->stats.unknown_calls, 1);
    }
    admit_and_serve(conn, rq, call, true);
}

/* False, with nothing done, unless the call is in order and need not be timed. */
static ALWAYS_INLINE bool serve_untimed(struct server_conn *conn, struct inbound *call)
{
    if (unlikely(call->header.code >= conn->binding_count ||
                 !is_ready_for(conn, call->header.slot)))
        return false;

    const struct binding *binding = &conn->bindings[call->header.code];
    if (unlikely(!binding->entry ||
                 call_timing_is_due(binding->stats, conn->base.outbox.scheduler)))
        return false;

    struct method_stats *stats = conn->conns->stats.untimed = binding->stats;
    shunt_request *rq = take_slot(conn, call->header.slot);
    rq->entry = binding->entry;
    rq->name = binding->name;
    stats->skips--;
    count_arrival(stats, call);
    admit_and_serve(conn, rq, call, false);
    return true;
}

static ALWAYS_INLINE bool try_deliver(const struct server_conn *conn, const struct inbound *message)
{
    const shunt_request *rq = server_conn_listener(conn, message->header.slot);

    return rq && rq->stream && !message->header.flags &&
           stream_try_deliver(rq->stream, message->body, message->size);
}

void server_conn_on_frame(shunt_lane *lane, const void *data, size_t size)
{
    struct server_conn *conn = container_of(lane->owner, struct server_conn, base);
    struct inbound inbound;

    if (scheduler_turn_needs_check(conn->base.outbox.scheduler) &&
        backlog_take_frame(&conn->base, data, size))
        return;

    unsigned type = inbound_init(&inbound, data, size) ? inbound.header.type : FRAME_NONE;
    if (likely(type == FRAME_CALL) ? unlikely(!serve_untimed(conn, &inbound))
                                   : type != FRAME_MESSAGE || !try_deliver(conn, &inbound))
        connection_on_frame(lane, data, size);
}
