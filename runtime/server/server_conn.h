/* A server's end of a connection. It stays, closed, until its last request has been answered. */
#ifndef SERVER_SERVER_CONN_H
#define SERVER_SERVER_CONN_H

#include "server/peer_clock.h"
#include "server/request.h"
#include "server/waits/long_waits.h"
#include "server/waits/waits.h"

/* What a method number stands for. */
struct binding {
    const struct method_entry *entry;
    struct method_stats *stats;
    const char *name;     /* the fallback's is a copy, which lasts as long as the connection */
    enum refusal refusal; /* if there is no entry */
};

struct server_conn {
    struct server_conn_set *conns;
    shunt_request **slots; /* a request is here until its REPLY is in the lane */
    uint32_t slot_capacity;
    uint32_t binding_count, fallback_count;
    struct binding *bindings;
    size_t request_count;
    size_t checked_from;    /* the size from which a call needs admission_admit() */
    bool is_held;           /* it is being closed */
    unsigned idle_checks;   /* in a row, during a drain */
    uint64_t quick_methods; /* a bit each, modulo 64: its last timed call of that one was quick */
    struct peer_clock clock;
    const char *lane_name;
    bool is_grpc;
    bool has_peer_uid;
    uint32_t peer_uid, peer_pid;
    /*
     * The messages that readers of streams have decoded, with their structs. They are counted apart
     * from the connection's budget, so that the next message can arrive meanwhile.
     */
    struct atomic_budget decoded;
    struct atomic_budget copies;   /* of the bulk of replies */
    struct atomic_budget outgoing; /* the messages of streams that run ahead */
    struct budget replies; /* in its outbox; the connection's own budget is for what came in */
    struct list waiting;   /* requests, for admission */
    size_t waiting_count;
    struct list turn; /* in the set's `queued` or `throttled`, while requests wait */
    bool is_throttled;
    size_t exempt_count;
    size_t answered_count; /* of its requests, roughly: it leaves out those that go at once */
    struct list hold;      /* in the set's `holding`, while its client is to keep calls back */
    struct send_queue hold_sendq;
    shunt_time held_since;
    uint64_t id; /* for people */
    shunt_time opened_at;
    struct long_wait long_wait;
    const struct lane_waits *lane_waits; /* or NULL */
    size_t watch_count;                  /* its calls of shunt.admin.Debug/Watch */
    struct pool_share *pool_shares;      /* one for each pool, once it has used any */
    void *_Atomic data;                  /* the program's */
    struct task tell_of_close;
    struct list link;
    struct connection base;
};

static inline shunt_connection *server_conn_handle(struct server_conn *conn)
{
    return (shunt_connection *)conn;
}

static inline struct server_conn *server_conn_of(const shunt_connection *connection)
{
    return (struct server_conn *)connection;
}

/*
 * Adds a connection to the server_conn_set. False when out of memory, and the caller keeps the
 * lane.
 */
bool server_conn_open(struct server_conn_set *conns, shunt_lane *lane,
                      const struct conn_params *params);

/* Gives a method's number, in place of a client's BIND. Or else says why there is no room. */
enum refusal server_conn_bind(struct server_conn *conn, const struct method_entry *entry,
                              const char *name, uint16_t *number);

/* For a message that does not decode. gRPC keeps INVALID_ARGUMENT for handlers to give. */
static inline shunt_status server_conn_decode_status(const struct server_conn *conn,
                                                     shunt_status status)
{
    return conn->is_grpc && status == SHUNT_INVALID_ARGUMENT ? SHUNT_INTERNAL : status;
}

static inline struct copy_limits server_conn_copy_limits(struct server_conn *conn)
{
    return (struct copy_limits){conn->base.max_bulk, &conn->copies, NULL};
}

/* Frees it if it is closed and has no request left. */
void server_conn_settle(struct server_conn *conn);

static inline shunt_request *server_conn_request(const struct server_conn *conn, uint32_t slot)
{
    return slot < conn->slot_capacity ? conn->slots[slot] : NULL;
}

/* The slot's request, unless it has been answered or cancelled. */
static inline shunt_request *server_conn_listener(const struct server_conn *conn, uint32_t slot)
{
    shunt_request *rq = server_conn_request(conn, slot);

    return rq && rq->phase == REQUEST_OPEN && rq->scope.cancelled == SHUNT_OK ? rq : NULL;
}

/* ---- request_start.c ---- */

/* The lane's `frame`. */
void server_conn_on_frame(shunt_lane *lane, const void *data, size_t size);

void server_conn_on_call(struct server_conn *conn, struct inbound *call);

/* Goes on with a request that has waited for admission. Takes the call's frame_buf. */
void server_conn_serve(shunt_request *rq, struct inbound *call);

/* Puts a new request into a slot. NULL if the connection had to go. */
shunt_request *server_conn_new_request(struct server_conn *conn, uint32_t slot);

#endif
