#include "operation.h"

struct operation *operation_new(struct hub *hub, unsigned state)
{
    struct operation *op = malloc(sizeof *op);

    if (!op)
        return NULL;
    *op = (struct operation){hub_hold(hub), .state = state, .holders = 1, .inbox_end = &op->inbox};
    condition_init(&op->changed);
    return op;
}

void operation_release(struct operation *op)
{
    struct hub *hub = op->hub;

    pthread_mutex_lock(&hub->lock);

    bool is_last = --op->holders == 0;
    pthread_mutex_unlock(&hub->lock);
    if (!is_last)
        return;
    pthread_cond_destroy(&op->changed);
    free(op->error);
    free(op);
    hub_release(hub);
}

void operation_change_locked(struct operation *op, unsigned set, unsigned clear)
{
    op->state = (op->state & ~clear) | set;
    pthread_cond_broadcast(&op->changed);
    if (op->is_watched)
        hub_queue_locked(op);
}

void operation_change(struct operation *op, unsigned set, unsigned clear)
{
    pthread_mutex_lock(&op->hub->lock);
    operation_change_locked(op, set, clear);
    pthread_mutex_unlock(&op->hub->lock);
}

static unsigned state_locked(const struct operation *op)
{
    return op->state | (op->single || op->inbox ? READABLE : 0) |
           (op->released >= op->last_loan || (op->state & ENDED) ? RELEASED : 0);
}

/* ---- The type ---- */

void *operation_wrap(PyTypeObject *type, struct operation *op)
{
    Operation *self = op ? new_object(type) : NULL;

    if (!self) {
        if (op)
            operation_release(op);
        return PyErr_NoMemory();
    }
    self->op = op;
    op->object = self;
    return self;
}

void operation_dealloc(PyObject *object)
{
    Operation *self = (Operation *)object;

    if (!hub_is_inherited(self->op->hub))
        operation_release(self->op);
    Py_XDECREF(self->listener);
    Py_XDECREF(self->loans);
    free_object(object);
}

void operation_watch(Operation *self)
{
    struct operation *op = self->op;

    pthread_mutex_lock(&op->hub->lock);
    if (!op->is_watched)
        Py_INCREF((PyObject *)self);
    op->is_watched = true;
    if (op->state & ENDED)
        hub_queue_locked(op);
    pthread_mutex_unlock(&op->hub->lock);
}

bool operation_lend(Operation *self, uint64_t number, PyObject *owner)
{
    PyObject *loan = Py_BuildValue("(KO)", (unsigned long long)number, owner);
    PyObject *list = loan ? PyList_New(0) : NULL;

    if (list && !self->loans)
        self->loans = Py_NewRef(list);

    bool is_kept = list && PyList_Append(self->loans, loan) == 0;
    Py_XDECREF(list);
    Py_XDECREF(loan);
    return is_kept;
}

static bool is_released(PyObject *loan, uint64_t released)
{
    return PyLong_AsUnsignedLongLong(PyTuple_GetItem(loan, 0)) <= released;
}

unsigned operation_collect(Operation *self)
{
    struct operation *op = self->op;

    pthread_mutex_lock(&op->hub->lock);

    unsigned state = state_locked(op);
    uint64_t released = op->released;
    pthread_mutex_unlock(&op->hub->lock);
    if (state & ENDED)
        Py_CLEAR(self->loans);
    while (self->loans && PyList_Size(self->loans) > 0 &&
           is_released(PyList_GetItem(self->loans, 0), released)) {
        PyObject *loan = Py_NewRef(PyList_GetItem(self->loans, 0));

        PySequence_DelItem(self->loans, 0);
        Py_DECREF(loan); /* which may run any code, so the list is whole by then */
    }
    return state;
}

static PyObject *get_state(Operation *self, PyObject *unused)
{
    (void)unused;
    return hub_check(self->op->hub) ? PyLong_FromUnsignedLong(operation_collect(self)) : NULL;
}

static bool await_state(struct operation *op, unsigned mask, shunt_time until)
{
    PyThreadState *thread = PyEval_SaveThread();

    pthread_mutex_lock(&op->hub->lock);
    while (!(state_locked(op) & mask) && condition_wait_until(&op->changed, &op->hub->lock, until))
        continue;

    bool is_reached = state_locked(op) & mask;
    pthread_mutex_unlock(&op->hub->lock);
    PyEval_RestoreThread(thread);
    return is_reached;
}

/* Until the state has a bit of the mask, or the timeout. Gives the state. */
static PyObject *wait_for(Operation *self, PyObject *args)
{
    shunt_time timeout, now = shunt_now();
    unsigned mask;

    if (!PyArg_ParseTuple(args, "IO&", &mask, convert_timeout, &timeout))
        return NULL;
    for (shunt_time until = timeout == SHUNT_FOREVER ? timeout : now + timeout;
         hub_check(self->op->hub); now = shunt_now()) {
        bool is_cut = is_main_thread() && until - now > SIGNAL_CHECK_INTERVAL;

        if (await_state(self->op, mask, is_cut ? now + SIGNAL_CHECK_INTERVAL : until) || !is_cut)
            return get_state(self, NULL);
        if (PyErr_CheckSignals() != 0)
            break;
    }
    return NULL;
}

/* The hub gives the listener at each later change, and for the last time at or after the end. */
static PyObject *watch(Operation *self, PyObject *listener)
{
    PyObject *before = self->listener;

    if (!hub_check(self->op->hub))
        return NULL;
    self->listener = Py_NewRef(listener);
    operation_watch(self);
    Py_XDECREF(before);
    return Py_NewRef(Py_None);
}

/* Raises the error that a read has ended with, or that has cancelled a request. */
static PyObject *check(Operation *self, PyObject *unused)
{
    const struct operation *op = self->op;

    (void)unused;
    if (!hub_check(op->hub))
        return NULL;
    if (!(operation_collect(self) & (ENDED | CANCELLED)) || op->status == SHUNT_OK)
        return Py_NewRef(Py_None);
    return raise_error(op->status, op->error ? op->error : shunt_status_name(op->status));
}

static PyObject *count_loans(Operation *self, PyObject *unused)
{
    (void)unused;
    if (!hub_check(self->op->hub))
        return NULL;
    operation_collect(self);
    return PyLong_FromSsize_t(self->loans ? PyList_Size(self->loans) : 0);
}

static PyMethodDef methods[] = {
    METHOD("state", get_state, METH_NOARGS),
    METHOD("wait", wait_for, METH_VARARGS),
    METHOD("watch", watch, METH_O),
    METHOD("check", check, METH_NOARGS),
    METHOD("count_loans", count_loans, METH_NOARGS),
    {0},
};

static PyType_Slot slots[] = {SLOT(tp_dealloc, operation_dealloc), SLOT(tp_methods, methods), {0}};

PyType_Spec operation_spec = {"shunt._core.Operation", sizeof(Operation), 0,
                              Py_TPFLAGS_BASETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
