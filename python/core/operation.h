/* Whatever Python can wait for: a call, a request, a read of bulk, or a channel's state. */
#ifndef SHUNT_PYTHON_OPERATION_H
#define SHUNT_PYTHON_OPERATION_H

#include "core.h"

enum {
    READABLE = 1 << 0,
    INPUT_ENDED = 1 << 1, /* no message follows those that wait */
    WRITABLE = 1 << 2,
    RELEASED = 1 << 3, /* all the memory that it has sent from */
    HEADERS = 1 << 4,
    CANCELLED = 1 << 5,
    ENDED = 1 << 6,
    CONNECTING = 1 << 7,
    READY = 1 << 8,
    FAILED = 1 << 9,
};

/* Collects the operations that have changed, for the one thread or event loop that is told. */
struct hub {
    pthread_mutex_t lock; /* guards its operations too */
    pthread_cond_t has_news;
    struct operation *first, **end;
    atomic_uint references;
    unsigned generation;
    /* An event loop's. Only the holder of the GIL uses it, so that is never released inside it. */
    shunt_worker *worker;
    bool is_progressing, is_woken;
};

struct operation {
    struct hub *hub;
    pthread_cond_t changed;
    unsigned state;
    unsigned holders; /* its Python object, and Shunt for as long as it may call back */
    bool is_watched, is_queued;
    struct operation *next;
    struct Operation *object; /* which it keeps alive while it is watched */

    shunt_status status;
    char *error;

    const shunt_encoded *single; /* a message that lives as long as its call or request */
    struct message *inbox, **inbox_end;
    size_t inbox_size;
    bool is_paused;
    uint64_t released, last_loan; /* counts of messages */

    struct arrivals *arrivals; /* a request's */
    struct operation *next_arrival;
    shunt_request *rq;
    bool is_waiting;
};

typedef struct {
    PyObject_HEAD struct hub *hub;
} Hub;

typedef struct Operation {
    PyObject_HEAD struct operation *op;
    PyObject *listener;
    PyObject
        *loans; /* NULL, or a list of what Shunt may be using, each with its message's number */
} Operation;

extern PyType_Spec hub_spec, operation_spec;

/* ---- hub.c ---- */

void condition_init(pthread_cond_t *condition);

/* False once the instant has passed. */
bool condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, shunt_time until);

struct hub *hub_hold(struct hub *hub);
void hub_release(struct hub *hub);
void hub_queue_locked(struct operation *op);

/* Wakes the thread that waits for the hub without a worker. Any thread. */
void hub_tell_of_log(void);
void hub_forget_in_child(void);

static inline bool hub_is_inherited(const struct hub *hub)
{
    return hub->generation != generation;
}

/* False, with an exception, in a forked child. */
bool hub_check(const struct hub *hub);

/* Runs `fn`, which may wait for a thread of Shunt's, and without the GIL where that is allowed. */
void hub_run_blocking(const struct hub *hub, void (*fn)(void *arg), void *arg);

/* ---- operation.c. The first four are for any thread. ---- */

/* With one holder. NULL when out of memory. */
struct operation *operation_new(struct hub *hub, unsigned state);
void operation_release(struct operation *op);
void operation_change_locked(struct operation *op, unsigned set, unsigned clear);
void operation_change(struct operation *op, unsigned set, unsigned clear);

/* Takes over a holder, on failure too. */
void *operation_wrap(PyTypeObject *type, struct operation *op);
void operation_dealloc(PyObject *self);

/* Keeps the object alive until it has been seen to end. */
void operation_watch(Operation *self);

/* Keeps `owner` until the message with this number is released. False with an exception. */
bool operation_lend(Operation *self, uint64_t number, PyObject *owner);

/* Lets go of what Shunt has finished with, and returns the state. */
unsigned operation_collect(Operation *self);

#endif
