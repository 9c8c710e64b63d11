/* A client's call. Freeing its shunt_call ends its callbacks, so they need no holder of their own.
 */
#include "rpc.h"

static void on_done(shunt_call *call, shunt_status status, const shunt_encoded *reply, void *arg)
{
    struct operation *op = arg;

    (void)call;
    pthread_mutex_lock(&op->hub->lock);
    if (op->status == SHUNT_OK)
        op->status = status;
    op->single = op->inbox_end ? reply : NULL;
    operation_change_locked(op, ENDED | INPUT_ENDED | WRITABLE | HEADERS, 0);
    pthread_mutex_unlock(&op->hub->lock);
}

/* The stream must not go on without the message. */
static void on_message(shunt_call *call, const shunt_encoded *reply, void *arg)
{
    struct operation *op = arg;

    if (op->status != SHUNT_OK || rpc_receive(op, reply, call, NULL))
        return;
    op->status = SHUNT_RESOURCE_EXHAUSTED;
    op->error = strdup("the client has no room for a reply (SHUNT_BULK_BUDGET, or memory)");
    shunt_call_cancel(call);
}

static void on_headers(shunt_call *call, shunt_status status, void *op)
{
    (void)call;
    if (status == SHUNT_OK)
        operation_change(op, HEADERS, 0);
}

static void on_writable(shunt_call *call, void *op)
{
    (void)call;
    operation_change(op, WRITABLE, 0);
}

static void on_released(shunt_call *call, uint64_t count, void *op)
{
    (void)call;
    rpc_note_released(op, count);
}

/* ---- Starting ---- */

struct start {
    Method *method;
    PyObject *bytes, *bulk, *metadata;
    shunt_time timeout;
    int waits_for_ready, takes_sizes, is_blocking;
};

static void configure(Rpc *self, const struct start *start)
{
    shunt_call *call = self->call;

    shunt_call_set_timeout(call, start->timeout);
    shunt_call_set_wait_for_ready(call, start->waits_for_ready);
    shunt_call_set_delivery(call, start->takes_sizes ? SHUNT_DELIVER_SIZES : SHUNT_DELIVER_BYTES);
    if (start->is_blocking)
        return;
    shunt_call_on_headers(call, on_headers, self->base.op);
    shunt_call_on_writable(call, on_writable, self->base.op);
    if (self->method->request->flags & SHUNT_TYPE_HAS_BULK)
        shunt_call_on_released(call, on_released, self->base.op);
}

/* A start that fails gives a call that has ended. */
static bool launch(Rpc *self, const struct start *start)
{
    const shunt_method *method = self->method;
    bool streams = method->flags & SHUNT_METHOD_CLIENT_STREAMS;
    struct outgoing out = {0};

    if (!metadata_from_python(shunt_call_metadata(self->call), start->metadata) ||
        (!streams && !outgoing_init(&out, method->request, start->bytes, start->bulk)))
        return false;
    configure(self, start);

    shunt_status status =
        shunt_stub_start(self->call, method, streams ? NULL : &out.encoded,
                         method->flags & SHUNT_METHOD_SERVER_STREAMS ? (shunt_fn)on_message : NULL,
                         start->is_blocking ? NULL : (shunt_fn)on_done, self->base.op);
    if (status != SHUNT_OK)
        on_done(self->call, status, NULL, self->base.op);
    if (out.values && !start->is_blocking)
        operation_watch(&self->base);
    outgoing_release(&out);
    return true;
}

PyObject *call_start(struct hub *hub, shunt_channel *const *channel, PyObject *args)
{
    struct start start;

    if (!PyArg_ParseTuple(args, "O!OOOO&ppp", types.method, &start.method, &start.bytes,
                          &start.bulk, &start.metadata, convert_timeout, &start.timeout,
                          &start.waits_for_ready, &start.takes_sizes, &start.is_blocking))
        return NULL;

    Rpc *self = operation_wrap(types.call, operation_new(hub, WRITABLE));
    if (!self)
        return NULL;
    self->method = start.method->method;
    if (start.bulk == Py_None || operation_lend(&self->base, UINT64_MAX, start.bulk)) {
        if (!*channel)
            raise_error(SHUNT_CANCELLED, "the channel has been closed");
        else if (!(self->call = shunt_call_new(*channel)))
            PyErr_NoMemory();
        else if (launch(self, &start))
            return (PyObject *)self;
    }
    Py_DECREF((PyObject *)self);
    return NULL;
}

/* ---- The type ---- */

static void free_call(void *call)
{
    shunt_call_free(call);
}

/* Afterwards Shunt touches none of the call's memory. */
static PyObject *close_call(Rpc *self, PyObject *unused)
{
    struct operation *op = self->base.op;
    shunt_call *call = self->call;

    (void)unused;
    if (!call || hub_is_inherited(op->hub))
        return Py_NewRef(Py_None);
    self->call = NULL;
    rpc_drop_input(op);
    hub_run_blocking(op->hub, free_call, call);
    if (!(operation_collect(&self->base) & ENDED))
        on_done(NULL, SHUNT_CANCELLED, NULL, op);
    operation_collect(&self->base);
    return Py_NewRef(Py_None);
}

static void call_dealloc(Rpc *self)
{
    Py_DECREF(close_call(self, NULL));
    operation_dealloc((PyObject *)self);
}

static shunt_status await_end(shunt_call *call, size_t *index)
{
    shunt_time slice = is_main_thread() ? SIGNAL_CHECK_INTERVAL : SHUNT_FOREVER;
    PyThreadState *thread = PyEval_SaveThread();
    shunt_status status = shunt_call_wait_any(&call, 1, slice, index);

    PyEval_RestoreThread(thread);
    return status;
}

/*
 * For a call that was started as blocking, and that no other thread has. This thread progresses the
 * channel meanwhile. True if the call has a reply.
 */
static PyObject *finish(Rpc *self, PyObject *unused)
{
    shunt_status status;
    const void *reply = NULL;
    size_t index;

    (void)unused;
    if (!self->call || !hub_check(self->base.op->hub))
        return self->call ? NULL : raise_error(SHUNT_CANCELLED, "the call is over");
    while ((status = await_end(self->call, &index)) == SHUNT_WOULD_BLOCK)
        if (PyErr_CheckSignals() != 0)
            return NULL;
    if (index != 0)
        return raise_last_error(status);
    if (status == SHUNT_OK)
        status = shunt_stub_finish(self->call, self->method, &reply);
    on_done(self->call, status, reply, self->base.op);
    if (self->base.loans)
        operation_collect(&self->base);
    return PyBool_FromLong(status == SHUNT_OK);
}

static bool has_reached(Rpc *self, unsigned state)
{
    return !hub_is_inherited(self->base.op->hub) && (operation_collect(&self->base) & state) &&
           self->call;
}

/* (status, the server's text, a sentence for people), for a call that has ended. */
static PyObject *get_outcome(Rpc *self, PyObject *unused)
{
    const struct operation *op = self->base.op;

    (void)unused;
    if (!has_reached(self, ENDED))
        return Py_BuildValue("(iys)", SHUNT_CANCELLED, "", "the call was cancelled");

    shunt_str given = shunt_call_status_message(self->call);
    const char *error = op->error ? op->error : shunt_call_error(self->call);
    PyObject *text = PyBytes_FromStringAndSize(given.data, (Py_ssize_t)given.size);
    PyObject *sentence = PyUnicode_DecodeUTF8(error, (Py_ssize_t)strlen(error), "replace");
    return Py_BuildValue("(iNN)", (int)op->status, text, sentence);
}

static const shunt_metadata *headers_of(PyObject *self)
{
    return has_reached((Rpc *)self, HEADERS) ? shunt_call_headers(((Rpc *)self)->call) : NULL;
}

static const shunt_metadata *trailers_of(PyObject *self)
{
    return has_reached((Rpc *)self, ENDED) ? shunt_call_trailers(((Rpc *)self)->call) : NULL;
}

static PyObject *get_headers(PyObject *self, PyObject *unused)
{
    (void)unused;
    return metadata_to_python(headers_of, self);
}

static PyObject *get_trailers(PyObject *self, PyObject *unused)
{
    (void)unused;
    return metadata_to_python(trailers_of, self);
}

static PyObject *close_send(Rpc *self, PyObject *unused)
{
    (void)unused;
    if (self->call && !hub_is_inherited(self->base.op->hub))
        shunt_call_close_send(self->call);
    return Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {
    METHOD("take", rpc_take, METH_NOARGS),
    METHOD("send", rpc_send, METH_VARARGS),
    METHOD("close_send", close_send, METH_NOARGS),
    METHOD("finish", finish, METH_NOARGS),
    METHOD("outcome", get_outcome, METH_NOARGS),
    METHOD("headers", get_headers, METH_NOARGS),
    METHOD("trailers", get_trailers, METH_NOARGS),
    METHOD("close", close_call, METH_NOARGS),
    {0},
};

static PyType_Slot slots[] = {SLOT(tp_dealloc, call_dealloc), SLOT(tp_methods, methods), {0}};

PyType_Spec call_spec = {"shunt._core.Call", sizeof(Rpc), 0, Py_TPFLAGS_DISALLOW_INSTANTIATION,
                         slots};
