/* A server's request, from its CALL to the release of its memory. */
#ifndef SERVER_REQUEST_H
#define SERVER_REQUEST_H

#include <shunt/request.h>

#include "rpc/cancel_scope.h"
#include "rpc/stream.h"
#include "server/handler_pool.h"
#include "server/server_conn_set.h"

enum request_phase {
    REQUEST_OPEN,         /* the handler has it */
    REQUEST_SENDING_BULK, /* its REPLY waits until the client is done with its stream's bulk */
    REQUEST_ANSWERED,     /* its REPLY waits for the lane */
    REQUEST_OVER,         /* it has left its slot */
};

/* What a request has to do at its answer, or to undo before it is used again. */
enum {
    CLEANUP_AFTERS = 1 << 0,
    CLEANUP_METADATA = 1 << 1,      /* headers or trailers */
    CLEANUP_LARGE_REQUEST = 1 << 2, /* a frame_buf, bulk, or a retained message */
    CLEANUP_CALLBACKS = 1 << 3,
    CLEANUP_CHILDREN = 1 << 4,      /* calls in its scope */
    CLEANUP_QUEUED_ANSWER = 1 << 5, /* it streams, was cancelled, or was not answered in place */
    CLEANUP_ADMISSION = 1 << 6,
};

struct request_callback {
    shunt_request_fn fn;
    void *arg;
};

struct shunt_request {
    struct server_conn *conn;
    struct scheduler *scheduler;
    const struct method_entry *entry;
    const char *name; /* of its method, if that is the fallback */
    shunt_request *next_spare;
    shunt_time deadline;
    enum request_phase phase;
    unsigned holds; /* running callbacks of the program, and its reply's bulk_tx: it must stay */
    size_t charged; /* to the connection's budget */
    uint64_t stands_for; /* so many calls, if it is being timed */
    shunt_time arrived_at;
    struct send_queue sendq;
    struct shunt_arena arena;
    atomic_uint cleanup;
    unsigned intercepted; /* `before`s that returned OK */
    void *data;
    struct shunt_metadata metadata, headers, trailers;
    struct timer timer;
    struct shunt_metadata early_headers; /* as shunt_request_send_headers() found them */
    struct task conclude, release, send_headers, catch_up;
    struct pool_job job;
    void *contexts[INTERCEPTORS_MAX];

    /* A spare one is zero from here on. */
    struct stream *stream;
    struct cancel_scope scope; /* also says whether it was cancelled */
    struct frame_buf *large_request;
    shunt_retained *retained;
    struct bulk_rx *rx;             /* of the request's bulk */
    struct bulk_tx *tx;             /* of the reply's, once that is the worker's */
    struct frame_buf *answer;       /* on its way to the worker; NULL stands for out of memory */
    char *fault;                    /* what was wrong with a stream's message, for the client */
    atomic_bool is_answered;        /* by another thread, and the worker may not know yet */
    atomic_bool has_seen_deadline;  /* the handler has, so its answer may be cut short */
    struct list waiting;            /* in its connection's, until it is admitted */
    struct frame_buf *waiting_call; /* its CALL frame meanwhile */
    bool is_counted;                /* in the server's total of calls */
    bool is_counted_as_answered;    /* by its connection */
    bool is_exempt;                 /* see admission_exempt() */
    bool headers_sent;              /* with a message */
    bool has_early_headers;
    atomic_bool has_posted_headers;
    bool handler_set_on_done; /* an interceptor's tells the handler nothing about its memory */
    struct request_callback on_cancel, on_drain, on_done, on_writable;
    void (*on_released)(shunt_request *rq, uint64_t count, void *arg);
    void *on_released_arg;
    shunt_fn on_message;
    void *on_message_arg;
};

/* NULL when out of memory. */
shunt_request *request_new(struct scheduler *scheduler);
void request_free(shunt_request *rq);

/* Points its timer and tasks at their functions. */
void request_set_hooks(shunt_request *rq);

static inline unsigned request_cleanup(const shunt_request *rq)
{
    return atomic_load_explicit(&rq->cleanup, memory_order_relaxed);
}

static inline struct message_memory request_message_memory(shunt_request *rq)
{
    return (struct message_memory){&rq->arena, rq->large_request, rq->rx};
}

/* For the first message or the answer, which repeat early headers for clients that skip those. */
static inline const struct shunt_metadata *request_final_headers(const shunt_request *rq)
{
    return unlikely(rq->has_early_headers) ? &rq->early_headers : &rq->headers;
}

/* Any thread. */
static inline void request_add_cleanup(shunt_request *rq, unsigned bit)
{
    if (!(request_cleanup(rq) & bit))
        atomic_fetch_or_explicit(&rq->cleanup, bit, memory_order_relaxed);
}

/* ---- The worker ---- */

/* Recycles a request that is over and is not held. */
void request_settle(shunt_request *rq);

static inline void request_hold(shunt_request *rq)
{
    rq->holds++;
}

static inline void request_unhold(shunt_request *rq)
{
    if (--rq->holds == 0 && rq->phase == REQUEST_OVER)
        request_settle(rq);
}

/* Answers a request that no handler has seen. */
void request_refuse(shunt_request *rq, enum refusal refusal);

/* Tells the handler to stop. `fault`, if any, is what the client is told in place of the answer. */
void request_cancel(shunt_request *rq, shunt_status why, const char *fault);

/* The `send_headers` task. */
void request_run_send_headers(struct task *task);

/* Runs that task now, if it is still posted. */
void request_send_posted_headers(shunt_request *rq);

/* Sends the answer that was held back for its stream's bulk. */
void request_send_answer(shunt_request *rq);

/* Its connection has closed. */
void request_disconnect(shunt_request *rq);

/* False when out of memory. */
bool request_make_stream(shunt_request *rq);

/* The `catch_up` task: it runs the callbacks that are owed for a cancel or a drain. */
void request_run_catch_up(struct task *task);

/* Its server has begun to drain. No callback runs inside. */
void request_note_drain(shunt_request *rq);

/* Runs the callbacks of its stream that a cancelled request still owes. It must be held. */
void request_tell_stream_callbacks(shunt_request *rq);

/* Whether the program may still be called back about it. */
static inline bool request_is_open(const shunt_request *rq)
{
    return rq->phase == REQUEST_OPEN &&
           !atomic_load_explicit(&rq->is_answered, memory_order_relaxed);
}

#endif
