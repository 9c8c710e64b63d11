/* Calls and requests, and what they share: their messages in both directions. */
#ifndef SHUNT_PYTHON_RPC_H
#define SHUNT_PYTHON_RPC_H

#include "operation.h"

/* A Call or a Request. */
typedef struct Rpc {
    Operation base;
    const shunt_method *method;
    shunt_call *call;  /* NULL once it has been closed */
    shunt_request *rq; /* NULL once it has been answered */
    uint64_t sent;
} Rpc;

/* A message of a stream: a copy of its bytes, or else retained for the sake of its bulk. */
struct message {
    struct message *next;
    shunt_retained *retained;
    const shunt_encoded *encoded;
    size_t size;
    char bytes[];
};

/* A message that is being sent. It borrows from the Python objects that it was made of. */
struct outgoing {
    shunt_encoded encoded;
    shunt_bulk *values;
};

/* A server's requests, between its worker and Python. Its hub's lock guards it. */
struct arrivals {
    struct hub *hub;
    unsigned holders;
    struct operation *first, **end;
    size_t waiting, open, open_max;
    size_t idle_threads, promised_threads;
    pthread_cond_t has_request, has_demand;
    bool is_closed;
};

extern PyType_Spec channel_spec, call_spec, server_spec, request_spec;

/* ---- rpc.c ---- */

static inline bool rpc_is_open(const Rpc *self)
{
    return self->call || self->rq;
}

/* Raises the error for one that is not, and returns NULL. */
static inline PyObject *rpc_raise_over(void)
{
    return raise_error(SHUNT_END_OF_STREAM, "the call is over");
}

/* `bulk` is None, or a tuple of (field's index, Pages) in that order. False with an exception. */
bool outgoing_init(struct outgoing *out, const shunt_message_type *type, PyObject *bytes,
                   PyObject *bulk);
void outgoing_release(struct outgoing *out);

/* These two are for the worker. One of `call` and `rq` is NULL. False if it could not be kept. */
bool rpc_receive(struct operation *op, const shunt_encoded *encoded, shunt_call *call,
                 shunt_request *rq);
void rpc_note_released(struct operation *op, uint64_t count);

/* Drops the messages that have not been taken, and all that come later. Any thread. */
void rpc_drop_input(struct operation *op);

PyObject *rpc_take(Rpc *self, PyObject *unused);
PyObject *rpc_send(Rpc *self, PyObject *args);

/* ---- call.c ---- */

/* Channel.start() */
PyObject *call_start(struct hub *hub, shunt_channel *const *channel, PyObject *args);

/* ---- request.c ---- */

/* The handler of every method. `arrivals` is its state. */
void request_arrive(shunt_request *rq, const shunt_encoded *request, void *arrivals);

/* Takes over one that has been taken off its queue. */
PyObject *request_wrap(struct operation *op);

/* ---- arrivals.c ---- */

/* With one holder. NULL when out of memory. */
struct arrivals *arrivals_new(struct hub *hub, size_t open_max);
void arrivals_release(struct arrivals *arrivals);

/* Counts an open request, which then holds them. False if there are too many. */
bool arrivals_admit(struct arrivals *arrivals);
void arrivals_dismiss(struct arrivals *arrivals);

void arrivals_add(struct operation *op);

/* False if Python has taken it. */
bool arrivals_withdraw(struct operation *op);

/* The oldest request, or NULL after `timeout`. A thread that was promised says so, once. */
struct operation *arrivals_take(struct arrivals *arrivals, shunt_time timeout, bool was_promised);

/* Waits until a request has no thread, and promises one. False once they are closed. */
bool arrivals_await_demand(struct arrivals *arrivals);
void arrivals_close(struct arrivals *arrivals);

#endif
