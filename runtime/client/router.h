/*
 * A channel's calls and its ready connections, and which goes where. Whoever makes connections
 * adds them, and hears when one can no longer be used. Calls hold it, so it can outlive its
 * channel.
 */
#ifndef CLIENT_ROUTER_H
#define CLIENT_ROUTER_H

#include "bulk/depot.h"
#include "client/call.h"

struct requester;

struct router {
    struct list ready;   /* requesters that take calls, next in turn first */
    struct list waiting; /* calls, for a connection or a slot */
    struct scheduler *scheduler;
    struct interceptors interceptors;
    size_t max_message;
    uint64_t max_bulk;
    atomic_size_t inline_max; /* of the newest connection */
    struct depot *depot;
    bool background, wait_for_ready;
    atomic_bool closed;
    atomic_uint references;
    atomic_uint call_count; /* shunt_call objects, running or not */

    struct list passed_over; /* requesters whose server does not answer */
    struct list leaving;     /* requesters that are retired, or whose server is draining */
    struct list lingering;   /* calls that only a timer, a cancel, their stream or bulk will end */
    struct list ending;      /* calls whose status is set and whose callback is due */
    struct task dispatch;
    struct timer after_look;
    shunt_status failure; /* why calls fail fast, or OK while they wait */
    const char *failure_text;
    unsigned never_progressed;   /* calls given up with no round of progress since their start */
    char address[PEER_TEXT_MAX]; /* the channel's, for the errors of calls that reached no server */
    shunt_time progress_until;   /* a blocking call first progresses the worker, for a handshake */

    bool probes; /* there may be more than one server, so it matters which ones answer */
    bool had_answering_server;
    struct task review;
    struct timer replacement_wait; /* calls wait for a new connection, rather than go to silence */

    /* These two may close the router. The second is needed only if it `probes`. */
    void (*connection_lost)(struct router *router, const char *peer, const char *why);
    void (*reviewed)(struct router *router); /* a server has gone silent, or answers again */
    void (*tell)(struct router *router, const char *peer, const char *text); /* how bulk travels */
    void (*destroy)(struct router *router);
};

/* Starts with one reference, and holds the scheduler. The caller sets the options and the hooks. */
void router_init(struct router *router, struct scheduler *scheduler);
void router_hold(struct router *router);
void router_release(struct router *router);

/* Closes the connections, and ends every call with CANCELLED. */
void router_close(struct router *router);

/* With a status, waiting calls fail unless they wait for ready. `text` must stay as it is. */
void router_set_failure(struct router *router, shunt_status status, const char *text);

/*
 * After a connection has come or gone: passes over the servers that do not answer, unless none
 * does. No callback runs inside this.
 */
void router_choose_connections(struct router *router);

static inline struct copy_limits router_copy_limits(const struct router *router)
{
    return (struct copy_limits){router->max_bulk, &router->depot->client_copies};
}

/* Queues a call whose request is packed. No callback runs inside this. */
void router_park(struct router *router, shunt_call *call);

/* Has waiting calls looked at again, because there is a new connection or a free slot. */
static inline void router_poke(struct router *router)
{
    if (unlikely(!list_empty(&router->waiting)))
        scheduler_defer(router->scheduler, &router->dispatch);
}

/*
 * Several calls are ended in two steps, because any callback may free other calls or close the
 * channel: first each is set aside, then their callbacks run.
 */
void router_set_aside(struct router *router, shunt_call *call, shunt_status status);
void router_end_set_aside(struct router *router);

#endif
