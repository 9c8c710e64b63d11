/* A server's end of a connection. It stays, closed, until its last request has been answered. */
#ifndef SERVER_RESPONDER_H
#define SERVER_RESPONDER_H

#include "server/peer_clock.h"
#include "server/request.h"

/* What a method number stands for. */
struct binding {
    const struct route *route;
    struct method_stats *stats;
    enum refusal refusal; /* if there is no route */
    bool is_plain;        /* unary, and with no interceptor to pass */
};

struct responder {
    struct dispatcher *dispatcher;
    shunt_request **slots; /* a request is here until its REPLY is in the lane */
    uint32_t slot_capacity;
    uint32_t binding_count;
    struct binding *bindings;
    size_t request_count;
    bool is_held; /* it is being closed */
    struct peer_clock clock;
    const char *lane_name;
    bool has_peer_uid;
    uint32_t peer_uid;
    /*
     * The messages that readers of streams have in hand, with their structs. They are counted apart
     * from the connection's budget, so that the next message can arrive meanwhile.
     */
    struct atomic_budget in_hand;
    struct atomic_budget copies; /* of the bulk of replies */
    struct list link;
    struct connection connection;
};

/* Adds a connection to the dispatcher. False when out of memory, and the caller keeps the lane. */
bool responder_open(struct dispatcher *dispatcher, shunt_lane *lane, const struct terms *terms);

static inline struct copy_limits responder_copy_limits(struct responder *responder)
{
    return (struct copy_limits){responder->connection.max_bulk, &responder->copies};
}

/* Frees it if it is closed and has no request left. */
void responder_settle(struct responder *responder);

/* ---- request_start.c ---- */

/* The lane's `frame`. It takes a short cut for a small, plain call. */
void responder_on_frame(shunt_lane *lane, const void *data, size_t size);

void responder_on_call(struct responder *responder, struct inbound *call);

/* Puts a new request into a slot. NULL if the connection had to go. */
shunt_request *responder_seat(struct responder *responder, uint32_t slot);

#endif
