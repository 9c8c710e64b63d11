/* A client's call, from its start to its one end. */
#ifndef CLIENT_CALL_H
#define CLIENT_CALL_H

#include <assert.h>

#include <shunt/bulk.h>
#include <shunt/call.h>

#include "client/channel_stats.h"
#include "rpc/cancel_scope.h"
#include "rpc/interceptors.h"
#include "rpc/stream.h"
#include "sched/owner.h"

enum {
    CALL_ATTEMPTS_MAX = 3
};

/* Where a call is. */
enum call_state {
    CALL_IDLE,
    CALL_POSTED,        /* by another thread, and the worker has not seen it yet */
    CALL_QUEUED,        /* its request waits for a connection or a slot */
    CALL_SENT,          /* in a slot */
    CALL_FETCHING_BULK, /* of its reply */
    CALL_REVOKING,   /* it has its outcome, and a lane is voiding the keys of its request's bulk */
    CALL_DELIVERING, /* its stream's last messages, to their callback */
    CALL_ENDING,     /* its status is set, and its interceptors and callback are due */
};

/* What a call has to undo at its end. */
enum {
    CLEANUP_REQUEST = 1 << 0, /* its frame_buf and bulk_tx */
    CLEANUP_FETCH = 1 << 1,   /* its reply's bulk, if it fails */
    CLEANUP_SCOPE = 1 << 2,
    CLEANUP_AFTER = 1 << 3,
    CLEANUP_WATCHER = 1 << 4,
    CLEANUP_STREAM = 1 << 5,
    CLEANUP_CALLBACK_COUNT = 1 << 6,
    CLEANUP_REPLY = 1 << 7, /* only at the next start: the rest of the reply, and a trace context */
    CLEANUP_HEADERS = 1 << 8, /* a callback or a thread is to be told of them */
};

/* The body of a HEADERS frame, as far as it has come. */
struct headers_parts {
    uint64_t ticket; /* of the call that it belongs to */
    uint8_t *bytes;
    size_t filled, size, capacity;
};

/* An idempotent call's CALL frame, which it keeps in order to send it again. */
struct request_copy {
    uint8_t *bytes;
    size_t size, capacity;
};

struct shunt_call {
    struct call_queue *queue;
    struct scheduler *scheduler;
    struct slot *slot;
    struct stream *stream;
    const shunt_method *method;
    struct channel_method *stats; /* of that */
    uint64_t start_tick; /* one reading serves its statistics, its deadline and the worker */
    shunt_fn on_done;
    void *arg;
    const void *reply;
    _Atomic enum call_state state; /* its return to idle publishes the result */
    unsigned cleanup;
    struct waiter *waiter; /* of the thread that waits for its end */
    shunt_status status;
    _Atomic uint64_t ticket; /* odd while it runs, so one read tells a cancel which call, if any */
    _Atomic uint64_t cancelled_ticket;
    _Atomic uint64_t reported_ticket; /* as it was when a wait last gave the result */
    uint64_t launched_in_round;
    shunt_time timeout, fixed_deadline, parent_deadline; /* as set */
    shunt_time latest;                                   /* the earlier of those two deadlines */
    shunt_time deadline;                                 /* of the running call */
    bool wait_for_ready;
    uint8_t next_delivery, delivery; /* DELIVERY_*: as set, and of the running call */
    bool is_being_freed;
    struct request_copy copy;
    struct shunt_metadata metadata;
    struct shunt_metadata trace_context; /* of its parent, until the next start */
    bool has_added_trace_context;
    struct timer timer;
    unsigned intercepted; /* `before`s that returned OK */
    void *contexts[INTERCEPTORS_MAX];
    struct shunt_arena arena;

    struct list link;
    struct frame_buf *request; /* while it waits for a slot, or may be sent again */
    struct frame_buf *large_reply;
    struct bulk_tx *tx;       /* of the request's bulk, until the end */
    struct bulk_rx *rx;       /* of the reply's */
    shunt_retained *retained; /* the reply */
    shunt_allocator allocator;
    unsigned attempts;
    bool outlasts_failure; /* it waits for ready, and a failure of the channel has passed it by */
    struct task launch, cancel;
    char *error;            /* ERROR_TEXT_MAX bytes, once there has been one */
    bool is_programs_error; /* the text is a handler's or an interceptor's, and stays as it is */
    char *status_message;   /* the peer's own bytes, if `error` was made from them */
    size_t status_message_size;
    _Atomic uint64_t busy_ticket; /* of the last call that a start was refused for */
    uint64_t peer_ticket;         /* of the call that `peer` was noted for */
    char peer[PEER_TEXT_MAX];
    struct shunt_metadata headers, trailers;
    struct cancel_member member; /* of its parent request's scope */
    uint64_t scoped_ticket;
    void (*watcher)(shunt_call *call, void *arg); /* told of the end, ahead of the callback */
    void *watcher_arg;

    _Atomic uint64_t headers_ticket; /* of the last call whose headers became final */
    shunt_status headers_status;
    struct headers_parts headers_parts;
    struct headers_wait *headers_waits;
    void (*on_headers)(shunt_call *call, shunt_status status, void *arg);
    void *on_headers_arg;
    bool *ended_in_on_headers; /* while that runs at the call's end */

    struct stream *last_stream; /* during a start, whose request may point into it */
    bool has_message;
    shunt_fn on_message;
    void (*on_writable)(shunt_call *call, void *arg);
    void *on_writable_arg;
    void (*on_released)(shunt_call *call, uint64_t count, void *arg);
    void *on_released_arg;
};

/* NULL when out of memory. Holds the call_queue. */
shunt_call *call_new(struct call_queue *queue);

/* For a method other than its last. */
void call_set_method(shunt_call *call, const shunt_method *method);

static inline enum call_state call_state(const shunt_call *call)
{
    return atomic_load_explicit(&call->state, memory_order_relaxed);
}

static ALWAYS_INLINE void call_set_state(shunt_call *call, enum call_state next)
{
    static const unsigned comes_from[] = {
        [CALL_IDLE] = ~0U,
        [CALL_POSTED] = 1 << CALL_IDLE,
        [CALL_QUEUED] =
            1 << CALL_IDLE | 1 << CALL_POSTED | 1 << CALL_SENT | 1 << CALL_FETCHING_BULK,
        [CALL_SENT] = 1 << CALL_IDLE | 1 << CALL_QUEUED,
        [CALL_FETCHING_BULK] = 1 << CALL_SENT,
        [CALL_REVOKING] = 1 << CALL_SENT | 1 << CALL_FETCHING_BULK,
        [CALL_DELIVERING] = 1 << CALL_SENT | 1 << CALL_FETCHING_BULK | 1 << CALL_ENDING,
        [CALL_ENDING] = ~0U,
    };

    assert(!CHECKS_STATES || (comes_from[next] & 1U << call_state(call)));
    atomic_store_explicit(&call->state, next,
                          next == CALL_IDLE ? memory_order_release : memory_order_relaxed);
}

static inline bool call_is_running(const shunt_call *call)
{
    return atomic_load_explicit(&call->state, memory_order_acquire) != CALL_IDLE;
}

/* Of the call that is running, or else of the last. */
static inline uint64_t call_latest_ticket(const shunt_call *call)
{
    return (call->ticket - 1) | 1;
}

/* For a call that has ended: whether a wait has given its result, or it has never started. */
static inline bool call_is_reported(const shunt_call *call)
{
    return call->reported_ticket == atomic_load_explicit(&call->ticket, memory_order_relaxed);
}

static inline struct message_memory call_reply_memory(shunt_call *call)
{
    return (struct message_memory){&call->arena, call->large_reply, call->rx};
}

static inline bool call_has_callbacks(const shunt_call *call)
{
    return call->on_done || call->on_headers ||
           (call->stream && (call->on_message || call->on_writable || call->on_released));
}

static inline bool call_is_idempotent(const shunt_call *call)
{
    return call->method->flags == SHUNT_METHOD_IDEMPOTENT;
}

static inline void call_set_deadlines(shunt_call *call, shunt_time fixed, shunt_time of_parent)
{
    call->fixed_deadline = fixed < 0 ? 0 : fixed;
    call->parent_deadline = of_parent < 0 ? 0 : of_parent;
    call->latest = time_min(call->fixed_deadline, call->parent_deadline);
}

/* shunt_call_set_parent() */
void call_set_parent(shunt_call *call, struct cancel_scope *parent, shunt_time deadline,
                     const shunt_metadata *metadata);

/* Copies the call's error to the thread's, and returns `status`. */
shunt_status call_report(const shunt_call *call, shunt_status status);

/* Adds the call's server, or else its channel's address, to the thread's error. Any thread. */
shunt_status call_name_peer(const shunt_call *call, shunt_status status);

/* For a call that has ended: waits while another thread is running its callback. */
void call_await_callback(const shunt_call *call);

/* Ends the call, if it is running, before returning. False, with the last error, if it cannot. */
bool call_abort_and_wait(shunt_call *call, shunt_status status, const char *why);

/* ---- The worker ---- */

/* Remembers the server for the sake of an error that may come once the call has left its slot. */
void call_note_peer(shunt_call *call, const struct connection *connection);

/* The text gains the call's server, or else its channel's address, unless it names that. */
void call_set_error(shunt_call *call, const char *format, ...) SHUNT_PRINTF(2, 3);

/* Keeps the text that a handler gave, and sets the error to it, escaped and with nothing added. */
void call_set_handlers_error(shunt_call *call, const void *text, size_t size);

/* The same for an interceptor's text. */
void call_set_programs_error(shunt_call *call, const char *text);

/* Makes the stream of a call that is starting. False when out of memory. */
bool call_make_stream(shunt_call *call, shunt_fn on_message);

/* Sends and takes without waiting, as shunt_stub_send() and shunt_stub_recv() otherwise do. */
shunt_status call_send(shunt_call *call, const shunt_method *method, const void *request,
                       bool will_wait);
shunt_status call_take(shunt_call *call, const void **reply);

/* FAILED_PRECONDITION unless the call is a stream of `method`. */
shunt_status call_check_stream(const shunt_call *call, const shunt_method *method);

#endif
