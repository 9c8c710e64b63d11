#include "client/requester.h"

#include <stdio.h>

#include "base/error.h"
#include "bulk/loan.h"
#include "bulk/receipt.h"

static struct outbox *outbox_of(struct requester *requester)
{
    return &requester->connection.outbox;
}

/* ---- Slots ---- */

static bool add_slot(struct requester *requester)
{
    if (requester->slot_count == requester->slot_capacity) {
        uint32_t capacity = 2 * requester->slot_capacity + 4;
        struct slot **slots = realloc(requester->slots, capacity * sizeof *slots);

        if (!slots)
            return false;
        requester->slots = slots;
        requester->slot_capacity = capacity;
    }

    struct slot *slot = calloc(1, sizeof *slot);
    if (!slot)
        return false;
    slot->requester = requester;
    slot->sender.slot = requester->slot_count;
    requester->slots[requester->slot_count++] = slot;
    requester->free_slots = slot;
    return true;
}

static inline void free_slot(struct requester *requester, struct slot *slot)
{
    connection_end_slot(&requester->connection, &slot->sender);
    slot->busy = false;
    slot->next_free = requester->free_slots;
    requester->free_slots = slot;
    router_poke(requester->router);
}

/* The call still points to the slot. */
static inline shunt_call *take_call(struct requester *requester, struct slot *slot)
{
    shunt_call *call = slot->call;

    slot->call = NULL;
    if (--requester->call_count == 0 && unlikely(requester->is_leaving))
        scheduler_defer(requester->router->scheduler, &requester->close_if_idle);
    return call;
}

static inline shunt_call *unseat(struct requester *requester, struct slot *slot)
{
    slot->call->slot = NULL;
    return take_call(requester, slot);
}

static inline struct slot *busy_slot(const struct requester *requester, uint32_t index)
{
    struct slot *slot = index < requester->slot_count ? requester->slots[index] : NULL;

    return slot && slot->busy ? slot : NULL;
}

/* ---- Sending ---- */

static shunt_status bind_method(struct requester *requester, const shunt_method *method)
{
    struct frame_header header = {FRAME_BIND, .code = (uint16_t)requester->methods.count,
                                  .arg = method->flags & SHUNT_METHOD_STREAMS};
    size_t size = strlen(method->name);

    if (size > METHOD_NAME_MAX)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "a method's name is longer than %d bytes",
                           METHOD_NAME_MAX);
    if (requester->methods.count == METHODS_MAX)
        return shunt_error(SHUNT_RESOURCE_EXHAUSTED,
                           "one connection can call at most %d methods; use a second channel",
                           METHODS_MAX);

    struct packet *packet = packet_of(header, method->name, size);
    if (!packet || !method_numbers_add(&requester->methods, method)) {
        packet_free(packet);
        return error_no_memory();
    }
    outbox_push(outbox_of(requester), &outbox_of(requester)->control, packet);
    return SHUNT_OK;
}

/* An idempotent call keeps its own packet, to send it again. NULL when out of memory. */
static struct packet *packet_to_send(shunt_call *call)
{
    struct packet *packet = call->request;

    if ((call->method->flags & SHUNT_METHOD_IDEMPOTENT) && !call->stream)
        return packet_of(packet_header(packet), packet->bytes + FRAME_HEADER_SIZE,
                         packet->size - FRAME_HEADER_SIZE);
    call->request = NULL;
    return packet;
}

/* A packed call with a deadline always has room for the time of sending. */
static void address_packet(struct requester *requester, struct packet *packet, uint16_t method)
{
    struct frame_header header = packet_header(packet);

    header.code = method;
    if (header.flags & FRAME_HAS_SENT_AT) {
        shunt_time now = scheduler_now(requester->router->scheduler);

        memcpy(packet->bytes + FRAME_HEADER_SIZE + sizeof(shunt_time), &now, sizeof now);
        header.flags |= requester->clock_misjudged ? FRAME_CLOCK_RESET : 0;
        requester->clock_misjudged = false;
    }
    memcpy(packet->bytes, &header, FRAME_HEADER_SIZE);
}

shunt_status requester_send_packed(struct requester *requester, shunt_call *call)
{
    size_t size = call->request->size - call->request->message_at;
    size_t max_message = requester->connection.terms.max_message;

    if (size > max_message)
        return error_too_large(call->method->request, size, max_message);
    if (method_numbers_find(&requester->methods, call->method)->method != call->method) {
        shunt_status status = bind_method(requester, call->method);

        if (status != SHUNT_OK)
            return status;
    }

    struct packet *packet =
        requester->free_slots || add_slot(requester) ? packet_to_send(call) : NULL;
    if (!packet)
        return error_no_memory();
    address_packet(requester, packet,
                   method_numbers_find(&requester->methods, call->method)->number);
    if (call->loan)
        loan_post(call->loan, &requester->connection, packet);
    outbox_push(outbox_of(requester), &requester->free_slots->sender, packet);
    requester_seat(requester, call);
    if (call->stream)
        stream_attach(call->stream, &requester->connection, &call->slot->sender);
    call->attempts++;
    return SHUNT_OK;
}

void requester_vacate(struct slot *slot, bool has_left, shunt_status why)
{
    struct requester *requester = slot->requester;

    unseat(requester, slot);
    if (has_left)
        outbox_give_up(outbox_of(requester), &slot->sender,
                       (struct frame_header){FRAME_CANCEL, .code = (uint16_t)why});
    else
        free_slot(requester, slot);
}

void requester_cancel(shunt_call *call, shunt_status why)
{
    struct slot *slot = call->slot;
    bool has_left = !slot_holds_call_frame(slot) || slot->sender.offset > 0;

    requester_vacate(slot, has_left, why);
    if (has_left && !call->background) /* its worker may not be progressed again for long */
        outbox_flush(outbox_of(slot->requester));
}

/* ---- Ending ---- */

/* Moves every call to `calls`, with its request if that provably never left, and frees the rest. */
static void dismantle(struct requester *requester, struct list *calls)
{
    list_remove(&requester->link);
    liveness_stop(requester);
    connection_close(&requester->connection, "the channel was closed");
    for (uint32_t index = 0; index < requester->slot_count; index++) {
        struct slot *slot = requester->slots[index];
        shunt_call *call = slot->call;

        if (call && !call->request && !call->stream && slot_holds_call_frame(slot))
            call->request = outbox_recall(outbox_of(requester), &slot->sender);
        if (call && call->stream)
            stream_detach(call->stream);
        if (call) {
            call_note_peer(call, &requester->connection);
            list_append(calls, &unseat(requester, slot)->link);
        }
        outbox_drop(outbox_of(requester), &slot->sender);
        free(slot);
    }
    task_cancel(&requester->close_if_idle);
    method_numbers_release(&requester->methods);
    free(requester->slots);
    free(requester);
}

void requester_close(struct requester *requester)
{
    outbox_flush(outbox_of(requester));
    dismantle(requester, &requester->router->lingering);
}

static void close_if_idle(struct task *task)
{
    struct requester *requester = container_of(task, struct requester, close_if_idle);
    const struct ferry *ferry = requester->connection.ferry;

    if (requester->call_count == 0 && (!ferry || list_empty(&ferry->receipts)))
        requester_close(requester);
}

static void begin_leaving(struct requester *requester)
{
    struct router *router = requester->router;

    requester->is_leaving = true;
    liveness_stop(requester);
    list_remove(&requester->link);
    list_append(&router->leaving, &requester->link);
    scheduler_defer(router->scheduler, &requester->close_if_idle);
    router_choose_connections(router);
}

void requester_retire(struct requester *requester)
{
    requester->is_retired = true;
    begin_leaving(requester);
}

static void on_bulk_received(struct connection *connection)
{
    struct requester *requester = container_of(connection, struct requester, connection);

    if (requester->is_leaving)
        scheduler_defer(requester->router->scheduler, &requester->close_if_idle);
}

static void tell(struct connection *connection, const char *text)
{
    struct router *router = container_of(connection, struct requester, connection)->router;

    router->tell(router, connection->terms.peer, text);
}

static void on_lost(struct connection *connection, const char *why, bool fault)
{
    struct requester *requester = container_of(connection, struct requester, connection);
    struct router *router = requester->router;
    bool was_ready = !requester->is_leaving;
    char peer[PEER_TEXT_MAX];
    struct list calls;

    if (!was_ready && !requester->is_retired && !fault)
        why = "the server was draining, and stopped before the call had ended";
    memcpy(peer, connection->terms.peer, sizeof peer);
    list_init(&calls);
    dismantle(requester, &calls);
    router_choose_connections(router);
    for (struct list *link; (link = list_pop(&calls));) {
        shunt_call *call = container_of(link, shunt_call, link);

        if (call_may_go_again(call)) {
            router_park(router, call);
            continue;
        }
        call_set_error(call,
                       "the connection to %s was lost during the call, which may have run: %s",
                       peer, why);
        router_set_aside(router, call, SHUNT_UNAVAILABLE);
    }
    router_hold(router);
    if (was_ready)
        router->connection_lost(router, peer, why);
    router_end_set_aside(router);
    router_release(router);
}

/* ---- Receiving ---- */

static void on_goaway(struct requester *requester)
{
    struct router *router = requester->router;
    char peer[PEER_TEXT_MAX];

    requester->is_retired = false;
    if (requester->is_leaving)
        return;
    begin_leaving(requester);
    memcpy(peer, requester->connection.terms.peer, sizeof peer);
    router->connection_lost(router, peer, "the server is shutting down");
}

/* True if the call was queued again. It never reached a handler. */
COLD static bool note_refusal(struct requester *requester, shunt_call *call, enum refusal refusal)
{
    if (refusal == REFUSAL_EXPIRED && !requester->connection.terms.same_clock &&
        call->deadline > scheduler_refresh(call->scheduler) + SCHEDULER_LAG)
        requester->clock_misjudged = true;
    if (refusal != REFUSAL_DRAINING || !call_may_go_again(call))
        return false;
    router_park(requester->router, call);
    return true;
}

static void on_reply(struct requester *requester, struct inbound *reply)
{
    struct slot *slot = busy_slot(requester, reply->header.slot);

    if (unlikely(!slot)) {
        connection_violated(&requester->connection, "a reply answers no call");
        return;
    }
    free_slot(requester, slot);
    if (unlikely(!slot->call)) {
        receipt_decline(&requester->connection, reply->header);
        return;
    }

    shunt_call *call = unseat(requester, slot);
    if (reply->header.code != SHUNT_OK && note_refusal(requester, call, reply->header.arg))
        return;
    call_take_reply(call, reply, &requester->connection);
}

static void on_message(struct requester *requester, shunt_call *call, struct inbound *message)
{
    if (!(call->method->flags & SHUNT_METHOD_SERVER_STREAMS)) {
        connection_violated(&requester->connection, "%s has no stream of replies",
                            call->method->name);
        return;
    }

    struct shunt_metadata *headers = call->has_message ? NULL : &call->headers;
    call->has_message = true;

    shunt_status status = stream_receive(call->stream, message, headers);
    if (status == SHUNT_DATA_LOSS) {
        connection_violated(&requester->connection, "%s", shunt_last_error());
    } else if (status != SHUNT_OK) {
        call_set_error(call, "%s", shunt_last_error());
        call_abort(call, status);
    }
}

static void receive(struct connection *connection, struct inbound *inbound)
{
    struct requester *requester = container_of(connection, struct requester, connection);
    struct slot *slot = busy_slot(requester, inbound->header.slot);
    unsigned type = inbound->header.type;

    if (type == FRAME_REPLY)
        on_reply(requester, inbound);
    else if (type == FRAME_GOAWAY)
        on_goaway(requester);
    else if (!slot || (type != FRAME_MESSAGE && type != FRAME_CREDIT && type != FRAME_CLOSE_SEND))
        connection_violated(connection, "a frame of type %u is out of place", type);
    else if (!slot->call)
        return; /* it crossed a cancel */
    else if (type == FRAME_MESSAGE)
        on_message(requester, slot->call, inbound);
    else if (type == FRAME_CLOSE_SEND && slot->call->stream)
        stream_end_output(slot->call->stream, SHUNT_OK);
    else if (!slot->call->stream || !stream_receive_credit(slot->call->stream, inbound->header.arg))
        connection_violated(connection, "it gave credit for bytes that were not sent");
}

/* Takes a short cut for a small, plain and successful reply. */
static void on_frame(shunt_lane *lane, const void *data, size_t size)
{
    struct requester *requester = container_of(lane->owner, struct requester, connection);
    size_t body_size = size - FRAME_HEADER_SIZE;

    if (likely(body_size <= requester->connection.small_body)) {
        struct frame_header header = frame_read_header(data);
        struct slot *slot =
            header.slot < requester->slot_count ? requester->slots[header.slot] : NULL;

        if (likely(header.type == FRAME_REPLY && !header.flags && !header.code && slot &&
                   slot->call && !slot->call->is_choosy && !list_linked(&slot->sender.link) &&
                   !requester->connection.partial_count)) {
            free_slot(requester, slot);
            call_take_small_reply(take_call(requester, slot),
                                  (const uint8_t *)data + FRAME_HEADER_SIZE, body_size);
            return;
        }
    }
    connection_on_frame(lane, data, size);
}

struct requester *requester_open(struct router *router, shunt_lane *lane, const struct terms *terms)
{
    static const struct connection_side side = {.receive = receive,
                                                .lost = on_lost,
                                                .bulk_received = on_bulk_received,
                                                .tell = tell,
                                                .is_client = true};
    static const shunt_lane_events events = CONNECTION_EVENTS(on_frame);
    struct requester *requester = calloc(1, sizeof *requester);

    if (!requester || !method_numbers_init(&requester->methods)) {
        free(requester);
        return NULL;
    }
    requester->router = router;
    requester->close_if_idle.run = close_if_idle;
    connection_init(&requester->connection, router->scheduler, lane, terms, &side, &events);
    connection_enable_bulk(&requester->connection, router->depot, router->max_bulk);
    router->inline_max = requester->connection.outbox.detacher.inline_max;
    list_append(&router->ready, &requester->link);
    if (router->probes)
        liveness_start(requester);
    router_choose_connections(router);
    router_poke(router);
    return requester;
}
