/* A client's end of a connection. */
#ifndef CLIENT_REQUESTER_H
#define CLIENT_REQUESTER_H

#include "client/liveness.h"
#include "client/method_numbers.h"
#include "client/router.h"

/*
 * A call's place on the wire. It stays busy until the server's REPLY, even if the call ends
 * earlier, so that a late frame cannot meet a newer call.
 */
struct slot {
    shunt_call *call; /* NULL once the call has ended */
    struct slot *next_free;
    struct requester *requester;
    bool busy;
    struct sender sender;
};

struct requester {
    struct list link; /* in the router's `ready`, `passed_over` or `leaving` */
    struct slot *free_slots;
    struct slot **slots;
    uint32_t slot_count, slot_capacity;
    uint32_t call_count;
    bool is_leaving;
    bool is_retired;      /* it leaves by the wish of this end */
    bool clock_misjudged; /* the server thought that a deadline had passed which had not */
    struct method_numbers methods;
    struct router *router;
    struct task close_if_idle;
    struct connection connection;
    struct liveness liveness;
};

/* Adds a connection to the router. NULL when out of memory, and the caller keeps the lane. */
struct requester *requester_open(struct router *router, shunt_lane *lane,
                                 const struct terms *terms);

/* Gives it no more calls, and closes it once those that it has are over. No hook is told. */
void requester_retire(struct requester *requester);

/* Frees it, and leaves its calls in the router's `lingering`. */
void requester_close(struct requester *requester);

static inline bool requester_has_room(const struct requester *requester)
{
    return requester->free_slots || requester->slot_count < requester->connection.terms.max_calls;
}

/* Sends the packed request of a call, which then is in a slot; or fails and leaves it as it was. */
shunt_status requester_send_packed(struct requester *requester, shunt_call *call);

/* Takes a call out of its slot, and tells the server why. */
void requester_cancel(shunt_call *call, shunt_status why);

/* The same for a slot's call, of which the server is told only if it `has_left`, even in part. */
void requester_vacate(struct slot *slot, bool has_left, shunt_status why);

/* Whether some of the slot's CALL frame, or all, is still in the outbox. */
static inline bool slot_holds_call_frame(const struct slot *slot)
{
    const struct packet *first = slot->sender.packets.first;

    return first && packet_header(first).type == FRAME_CALL;
}

/* Puts the call into the first free slot, for which its CALL frame was written. */
static inline void requester_seat(struct requester *requester, shunt_call *call)
{
    struct slot *slot = requester->free_slots;

    requester->free_slots = slot->next_free;
    requester->call_count++;
    slot->busy = true;
    slot->call = call;
    call->slot = slot;
}

/* Completes the header of a CALL. False if it needs a new slot or method number first. */
static ALWAYS_INLINE bool requester_address(struct requester *requester, const shunt_method *method,
                                            struct frame_header *header)
{
    const struct method_number *entry = method_numbers_find(&requester->methods, method);

    if (unlikely(!requester->free_slots || entry->method != method))
        return false;
    if (header->flags & FRAME_HAS_DEADLINE) {
        if (unlikely(requester->clock_misjudged))
            return false;
        if (likely(requester->connection.terms.same_clock))
            header->flags &= (uint8_t)~FRAME_HAS_SENT_AT;
    }
    header->code = entry->number;
    header->slot = requester->free_slots->sender.slot;
    return true;
}

#endif
