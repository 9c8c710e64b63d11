/*
 * A channel's calls and its ready connections, and which goes where. Whoever makes connections
 * adds them, and hears when one can no longer be used. Calls hold it, so it can outlive its
 * channel.
 */
#ifndef CLIENT_CALL_QUEUE_H
#define CLIENT_CALL_QUEUE_H

#include "bulk/bulk_tx.h"
#include "bulk/bulk_worker.h"
#include "client/call_end.h"

struct client_conn;

struct call_queue {
    struct list ready;   /* client_conns that take calls, next in turn first */
    struct list waiting; /* calls, for a connection or a slot */
    struct scheduler *scheduler;
    struct interceptors interceptors;
    size_t max_message;
    uint64_t max_bulk;
    atomic_size_t inline_max; /* of the newest connection */
    struct bulk_worker *bulk_worker;
    struct forwards forwards;
    struct retained_budget retained;
    bool wait_for_ready;
    atomic_bool closed;
    atomic_uint posted_count; /* calls on their way to the worker, which no later one may pass */
    atomic_uint references;
    atomic_uint call_count; /* shunt_call objects, running or not */

    struct list passed_over; /* client_conns whose server does not answer */
    struct list leaving;     /* client_conns that are retired, or whose server is draining */
    struct list lingering;   /* calls that only a timer, a cancel, their stream or bulk will end */
    struct list ending;      /* calls whose status is set and whose callback is due */
    struct task dispatch;
    struct timer after_poll;
    struct { /* while calls wait for a slot */
        struct timer check;
        size_t sent_count;    /* since the last check */
        unsigned slow_checks; /* in a row */
    } slot_wait;
    shunt_status failure; /* why calls fail fast, or OK while they wait */
    const char *failure_text;
    unsigned never_progressed; /* calls that were started and given up in this one round: */
    uint64_t never_progressed_in;
    char address[PEER_TEXT_MAX]; /* the channel's, for the errors of calls that reached no server */
    shunt_time progress_until;   /* a blocking call first progresses the worker, for a handshake */

    bool probes; /* there may be more than one server, so it matters which ones answer */
    bool had_answering_server;
    struct task review;
    struct timer replacement_wait; /* calls wait for a new connection, rather than go to silence */

    /* These two may close the call_queue. The second is needed only if it `probes`. */
    void (*connection_lost)(struct call_queue *queue, const char *peer, const char *why);
    void (*reviewed)(struct call_queue *queue); /* a server has gone silent, or answers again */
    void (*tell)(struct call_queue *queue, const char *peer,
                 const char *text); /* how bulk travels */
    /* Optional: whether calls may leave though the worker is stale. It runs no callback. */
    bool (*catch_up)(struct call_queue *queue);
    void (*destroy)(struct call_queue *queue);

    struct channel_stats stats;
};

/* Starts with one reference, and holds the scheduler. The caller sets the options and the hooks. */
void call_queue_init(struct call_queue *queue, struct scheduler *scheduler);
void call_queue_hold(struct call_queue *queue);
void call_queue_release(struct call_queue *queue);

/* Closes the connections, and ends every call with CANCELLED. */
void call_queue_close(struct call_queue *queue);

/* With a status, waiting calls fail unless they wait for ready. `text` must stay as it is. */
void call_queue_set_failure(struct call_queue *queue, shunt_status status, const char *text);

/*
 * After a connection has come or gone: passes over the servers that do not answer, unless none
 * does. No callback runs inside this.
 */
void call_queue_choose_connections(struct call_queue *queue);

static inline struct copy_limits call_queue_copy_limits(struct call_queue *queue)
{
    return (struct copy_limits){queue->max_bulk, &queue->bulk_worker->client_copies,
                                &queue->forwards};
}

/* Queues a call whose request is packed. No callback runs inside this. */
void call_queue_add(struct call_queue *queue, shunt_call *call);

/* Sends waiting calls as far as that needs no callback. The dispatch task must be due. */
void call_queue_send_waiting(struct call_queue *queue);

/* Whether no call is running. */
bool call_queue_is_idle(const struct call_queue *queue);

/* Has waiting calls looked at again, because there is a new connection or a free slot. */
static inline void call_queue_wake(struct call_queue *queue)
{
    if (unlikely(!list_empty(&queue->waiting)))
        scheduler_defer(queue->scheduler, &queue->dispatch);
}

/*
 * Several calls are ended in two steps, because any callback may free other calls or close the
 * channel: first each is set aside, then their callbacks run.
 */
void call_queue_set_aside(struct call_queue *queue, shunt_call *call, shunt_status status);
void call_queue_end_set_aside(struct call_queue *queue);

/* Whether progress might run a callback or an interceptor for one of its calls. */
bool call_queue_may_call_back(const struct call_queue *queue);

#endif
