#include <errno.h>

#include "operation.h"

enum {
    ROUNDS_MAX = 16 /* then the event loop gets its turn */
};

/* The one whose thread also takes the log. It is never freed. */
static struct hub *_Atomic hub_for_log;

void condition_init(pthread_cond_t *condition)
{
    pthread_condattr_t attributes;

    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

bool condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, shunt_time until)
{
    struct timespec instant = {until / SHUNT_SECOND, until % SHUNT_SECOND};

    if (until == SHUNT_FOREVER)
        return pthread_cond_wait(condition, lock) == 0;
    return pthread_cond_timedwait(condition, lock, &instant) != ETIMEDOUT;
}

struct hub *hub_hold(struct hub *hub)
{
    hub->references++;
    return hub;
}

void hub_release(struct hub *hub)
{
    if (--hub->references > 0)
        return;
    pthread_cond_destroy(&hub->has_news);
    pthread_mutex_destroy(&hub->lock);
    free(hub);
}

static void do_nothing(void *arg)
{
    (void)arg;
}

/* An event loop looks at its hub only when the worker's descriptor is readable. */
void hub_queue_locked(struct operation *op)
{
    struct hub *hub = op->hub;

    if (op->is_queued)
        return;
    if (!hub->first && hub->worker && !hub->is_progressing)
        shunt_worker_post(hub->worker, do_nothing, NULL);
    op->is_queued = true;
    op->next = NULL;
    *hub->end = op;
    hub->end = &op->next;
    pthread_cond_signal(&hub->has_news);
}

void hub_tell_of_log(void)
{
    struct hub *hub = hub_for_log;

    if (!hub)
        return;
    pthread_mutex_lock(&hub->lock);
    pthread_cond_signal(&hub->has_news);
    pthread_mutex_unlock(&hub->lock);
}

void hub_forget_in_child(void)
{
    hub_for_log = NULL;
}

bool hub_check(const struct hub *hub)
{
    if (hub_is_inherited(hub))
        raise_error(SHUNT_FAILED_PRECONDITION,
                    "a forked child cannot use its parent's channels, calls and servers; "
                    "make new ones there");
    return !hub_is_inherited(hub);
}

void hub_run_blocking(const struct hub *hub, void (*fn)(void *arg), void *arg)
{
    PyThreadState *thread = hub == hub_for_log ? PyEval_SaveThread() : NULL;

    fn(arg);
    if (thread)
        PyEval_RestoreThread(thread);
}

/* ---- The type ---- */

static PyObject *hub_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    int has_worker;

    (void)keywords;
    if (!PyArg_ParseTuple(args, "p", &has_worker))
        return NULL;

    Hub *self = new_object(type);
    struct hub *hub = self ? self->hub = calloc(1, sizeof *hub) : NULL;
    if (!hub) {
        Py_XDECREF((PyObject *)self);
        return PyErr_NoMemory();
    }
    pthread_mutex_init(&hub->lock, NULL);
    condition_init(&hub->has_news);
    hub->end = &hub->first;
    hub->references = 1;
    hub->generation = generation;
    if (!has_worker && !hub_for_log) {
        hub_for_log = hub_hold(hub);
        return (PyObject *)self;
    }

    shunt_status status = has_worker ? shunt_worker_new(NULL, &hub->worker)
                                     : shunt_error(SHUNT_ALREADY_EXISTS, "the threads have a hub");
    if (status == SHUNT_OK)
        return (PyObject *)self;
    raise_last_error(status);
    Py_DECREF((PyObject *)self);
    return NULL;
}

static PyObject *hub_close(Hub *self, PyObject *unused)
{
    struct hub *hub = self->hub;

    (void)unused;
    if (hub && !hub_is_inherited(hub)) {
        pthread_mutex_lock(&hub->lock);

        shunt_worker *worker = hub->worker;
        hub->worker = NULL;
        pthread_mutex_unlock(&hub->lock);
        shunt_worker_free(worker);
    }
    return Py_NewRef(Py_None);
}

static void hub_dealloc(Hub *self)
{
    Py_DECREF(hub_close(self, NULL));
    if (self->hub && !hub_is_inherited(self->hub))
        hub_release(self->hub);
    free_object((PyObject *)self);
}

/* Gives a reference to its object, or NULL if there is none. It stays watched until it has ended.
 */
static Operation *take_changed(struct hub *hub, PyObject **listener)
{
    pthread_mutex_lock(&hub->lock);

    struct operation *op = hub->first;
    bool has_ended = op && (op->state & ENDED);
    if (op && !(hub->first = op->next))
        hub->end = &hub->first;
    if (op) {
        op->is_queued = false;
        op->is_watched = !has_ended;
    }
    pthread_mutex_unlock(&hub->lock);
    if (!op)
        return NULL;
    *listener = has_ended ? op->object->listener : Py_XNewRef(op->object->listener);
    if (has_ended)
        op->object->listener = NULL;
    else
        Py_INCREF((PyObject *)op->object);
    return op->object;
}

/* The listeners of all that have changed. */
static PyObject *hub_take(Hub *self, PyObject *unused)
{
    PyObject *listeners = hub_check(self->hub) ? PyList_New(0) : NULL, *listener;

    (void)unused;
    for (Operation *object; listeners && (object = take_changed(self->hub, &listener));) {
        operation_collect(object);
        if (listener && PyList_Append(listeners, listener) != 0)
            Py_CLEAR(listeners);
        Py_XDECREF(listener);
        Py_DECREF((PyObject *)object);
    }
    return listeners;
}

static PyObject *hub_wait(Hub *self, PyObject *unused)
{
    struct hub *hub = self->hub;

    (void)unused;
    if (!hub_check(hub))
        return NULL;

    PyThreadState *thread = PyEval_SaveThread();
    pthread_mutex_lock(&hub->lock);
    while (!hub->first && !log_has_lines() && !hub->is_woken)
        pthread_cond_wait(&hub->has_news, &hub->lock);
    hub->is_woken = false;
    pthread_mutex_unlock(&hub->lock);
    PyEval_RestoreThread(thread);
    return Py_NewRef(Py_None);
}

/* Ends the present wait, or else the next. */
static PyObject *hub_wake(Hub *self, PyObject *unused)
{
    (void)unused;
    if (!hub_check(self->hub))
        return NULL;
    pthread_mutex_lock(&self->hub->lock);
    self->hub->is_woken = true;
    pthread_cond_signal(&self->hub->has_news);
    pthread_mutex_unlock(&self->hub->lock);
    return Py_NewRef(Py_None);
}

static void set_progressing(struct hub *hub, bool is_progressing)
{
    pthread_mutex_lock(&hub->lock);
    hub->is_progressing = is_progressing;
    pthread_mutex_unlock(&hub->lock);
}

/* False if there is more to do, and the descriptor may not say so. */
static PyObject *hub_progress(Hub *self, PyObject *unused)
{
    struct hub *hub = self->hub;
    bool is_armed = !hub->worker;

    (void)unused;
    if (!hub_check(hub))
        return NULL;
    set_progressing(hub, true);
    for (unsigned round = 0; round < ROUNDS_MAX && !is_armed; round++)
        is_armed = shunt_worker_progress(hub->worker) == 0 && shunt_worker_arm(hub->worker);
    set_progressing(hub, false);
    return PyBool_FromLong(is_armed);
}

static PyObject *hub_fileno(Hub *self, PyObject *unused)
{
    (void)unused;
    return PyLong_FromLong(self->hub->worker ? shunt_worker_fd(self->hub->worker) : -1);
}

static PyMethodDef methods[] = {
    METHOD("take", hub_take, METH_NOARGS),
    METHOD("wait", hub_wait, METH_NOARGS),
    METHOD("progress", hub_progress, METH_NOARGS),
    METHOD("fileno", hub_fileno, METH_NOARGS),
    METHOD("close", hub_close, METH_NOARGS),
    METHOD("wake", hub_wake, METH_NOARGS),
    {0},
};

static PyType_Slot slots[] = {
    SLOT(tp_new, hub_new), SLOT(tp_dealloc, hub_dealloc), SLOT(tp_methods, methods), {0}};

PyType_Spec hub_spec = {"shunt._core.Hub", sizeof(Hub), 0, 0, slots};
