/* A server's request. Shunt holds its operation until on_done, which may follow the server's end.
 */
#include "rpc.h"

/* ---- On the worker ---- */

static void note_cancel(struct operation *op, shunt_status why, const char *text)
{
    char *error = strdup(text);

    pthread_mutex_lock(&op->hub->lock);

    bool is_first = !(op->state & CANCELLED);
    if (is_first) {
        op->status = why;
        op->error = error;
        operation_change_locked(op, CANCELLED | INPUT_ENDED | WRITABLE, 0);
    }
    pthread_mutex_unlock(&op->hub->lock);
    if (!is_first)
        free(error);
}

static void on_cancel(shunt_request *rq, void *op)
{
    shunt_status why = shunt_request_cancelled(rq);

    if (arrivals_withdraw(op)) {
        rpc_drop_input(op);
        shunt_request_fail(rq, why, "it ended while it waited for a thread");
    } else {
        note_cancel(op, why,
                    why == SHUNT_DEADLINE_EXCEEDED ? "the call's deadline has passed"
                    : why == SHUNT_UNAVAILABLE ? "the client has gone, or the server has stopped"
                                               : "the call was cancelled");
    }
}

static void on_done(shunt_request *rq, void *arg)
{
    struct operation *op = arg;

    (void)rq;
    operation_change(op, ENDED | INPUT_ENDED | WRITABLE, 0);
    arrivals_dismiss(op->arrivals);
    operation_release(op);
}

static void on_message(shunt_request *rq, const shunt_encoded *request, void *op)
{
    if (!request) {
        operation_change(op, INPUT_ENDED, 0);
    } else if (!rpc_receive(op, request, NULL, rq)) {
        rpc_drop_input(op);
        note_cancel(op, SHUNT_RESOURCE_EXHAUSTED, "the server is out of memory");
    }
}

static void on_writable(shunt_request *rq, void *op)
{
    (void)rq;
    operation_change(op, WRITABLE, 0);
}

static void on_released(shunt_request *rq, uint64_t count, void *op)
{
    (void)rq;
    rpc_note_released(op, count);
}

static void set_callbacks(shunt_request *rq, struct operation *op)
{
    const shunt_method *method = shunt_request_stub(rq);

    shunt_request_on_cancel(rq, on_cancel, op);
    shunt_request_on_done(rq, on_done, op);
    if (method->flags & SHUNT_METHOD_CLIENT_STREAMS)
        shunt_stub_on_message(rq, (shunt_fn)on_message, op);
    if (!(method->flags & SHUNT_METHOD_SERVER_STREAMS))
        return;
    shunt_request_on_writable(rq, on_writable, op);
    if (method->reply->flags & SHUNT_TYPE_HAS_BULK)
        shunt_request_on_released(rq, on_released, op);
}

void request_arrive(shunt_request *rq, const shunt_encoded *request, void *state)
{
    struct arrivals *arrivals = state;

    if (!arrivals_admit(arrivals)) {
        shunt_request_fail(rq, SHUNT_RESOURCE_EXHAUSTED,
                           "the server has as many calls as its maximum_concurrent_rpcs allows");
        return;
    }

    struct operation *op = operation_new(arrivals->hub, WRITABLE | (request ? INPUT_ENDED : 0));
    if (!op) {
        arrivals_dismiss(arrivals);
        shunt_request_fail(rq, SHUNT_RESOURCE_EXHAUSTED, "the server is out of memory");
        return;
    }
    op->arrivals = arrivals;
    op->rq = rq;
    op->single = request;
    set_callbacks(rq, op);
    arrivals_add(op);
}

/* ---- The type ---- */

PyObject *request_wrap(struct operation *op)
{
    Rpc *self = new_object(types.request);

    if (!self) {
        rpc_drop_input(op);
        shunt_request_fail(op->rq, SHUNT_RESOURCE_EXHAUSTED, "the server is out of memory");
        operation_release(op);
        return NULL;
    }
    self->base.op = op;
    op->object = &self->base;
    self->rq = op->rq;
    self->method = shunt_request_stub(op->rq);
    return (PyObject *)self;
}

/* For its answer. */
static shunt_request *take_handle(Rpc *self)
{
    shunt_request *rq = self->rq;

    self->rq = NULL;
    rpc_drop_input(self->base.op);
    return rq;
}

static shunt_request *handle_of(PyObject *self)
{
    return hub_is_inherited(((Rpc *)self)->base.op->hub) ? NULL : ((Rpc *)self)->rq;
}

static void request_dealloc(PyObject *self)
{
    if (handle_of(self))
        shunt_request_fail(take_handle((Rpc *)self), SHUNT_UNKNOWN,
                           "the server dropped the request without an answer");
    operation_dealloc(self);
}

/* Ends it well, with its single reply or, for None, after its stream. */
static PyObject *reply(PyObject *object, PyObject *args)
{
    Rpc *self = (Rpc *)object;
    PyObject *bytes, *bulk;
    struct outgoing out = {0};

    if (!PyArg_ParseTuple(args, "OO", &bytes, &bulk) ||
        (bulk != Py_None && !operation_lend(&self->base, UINT64_MAX, bulk)) ||
        (bytes != Py_None && !outgoing_init(&out, self->method->reply, bytes, bulk)))
        return NULL;
    if (handle_of(object) && out.values)
        operation_watch(&self->base);
    if (handle_of(object) && bytes != Py_None)
        shunt_stub_reply(take_handle(self), self->method, &out.encoded);
    else if (handle_of(object))
        shunt_request_finish(take_handle(self));
    outgoing_release(&out);
    return Py_NewRef(Py_None);
}

static PyObject *fail(PyObject *self, PyObject *args)
{
    const char *text;
    Py_ssize_t size;
    int status;

    if (!PyArg_ParseTuple(args, "iy#", &status, &text, &size))
        return NULL;
    if (handle_of(self))
        shunt_request_fail_with_message(take_handle((Rpc *)self), (shunt_status)status,
                                        (shunt_str){text, (size_t)size});
    return Py_NewRef(Py_None);
}

static PyObject *set_trailers(PyObject *self, PyObject *items)
{
    shunt_request *rq = handle_of(self);

    return !rq || metadata_from_python(shunt_request_trailers(rq), items) ? Py_NewRef(Py_None)
                                                                          : NULL;
}

static PyObject *send_headers(PyObject *self, PyObject *items)
{
    shunt_request *rq = handle_of(self);

    if (!rq)
        return rpc_raise_over();
    if (!metadata_from_python(shunt_request_headers(rq), items))
        return NULL;
    return none_or_error(shunt_request_send_headers(rq));
}

static const shunt_metadata *metadata_of(PyObject *self)
{
    return handle_of(self) ? shunt_request_metadata(handle_of(self)) : NULL;
}

static PyObject *get_metadata(PyObject *self, PyObject *unused)
{
    (void)unused;
    return metadata_to_python(metadata_of, self);
}

/* (name, flags, deadline on time.monotonic()'s clock or -1) */
static PyObject *describe(PyObject *self, PyObject *unused)
{
    shunt_request *rq = handle_of(self);

    (void)unused;
    if (!rq)
        return rpc_raise_over();

    shunt_time deadline = shunt_request_deadline(rq);
    return Py_BuildValue("(NId)", PyUnicode_FromString(shunt_request_method(rq)),
                         ((Rpc *)self)->method->flags,
                         deadline == SHUNT_FOREVER ? -1 : (double)deadline / (double)SHUNT_SECOND);
}

/* (address, lane, proof, name or None, user or -1) */
static PyObject *get_peer(PyObject *self, PyObject *unused)
{
    shunt_request *rq = handle_of(self);
    uid_t uid;

    (void)unused;
    if (!rq)
        return rpc_raise_over();

    const char *name = shunt_request_peer_name(rq);
    long user = shunt_request_peer_uid(rq, &uid) ? (long)uid : -1;
    return Py_BuildValue("(NsiNl)", PyUnicode_DecodeFSDefault(shunt_request_peer(rq)),
                         shunt_request_lane(rq), (int)shunt_request_peer_proof(rq),
                         name ? PyBytes_FromString(name) : Py_NewRef(Py_None), user);
}

static PyObject *is_draining(PyObject *self, PyObject *unused)
{
    (void)unused;
    return PyBool_FromLong(handle_of(self) && shunt_request_draining(handle_of(self)));
}

static PyMethodDef methods[] = {
    METHOD("take", rpc_take, METH_NOARGS),
    METHOD("send", rpc_send, METH_VARARGS),
    METHOD("reply", reply, METH_VARARGS),
    METHOD("fail", fail, METH_VARARGS),
    METHOD("set_trailers", set_trailers, METH_O),
    METHOD("send_headers", send_headers, METH_O),
    METHOD("metadata", get_metadata, METH_NOARGS),
    METHOD("describe", describe, METH_NOARGS),
    METHOD("peer", get_peer, METH_NOARGS),
    METHOD("is_draining", is_draining, METH_NOARGS),
    {0},
};

static PyType_Slot slots[] = {SLOT(tp_dealloc, request_dealloc), SLOT(tp_methods, methods), {0}};

PyType_Spec request_spec = {"shunt._core.Request", sizeof(Rpc), 0,
                            Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
