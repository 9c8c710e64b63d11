/* A server: on its hub's worker, or else on the thread that calls run(). */
#include "rpc.h"

typedef struct {
    PyObject_HEAD shunt_server *server; /* NULL once it has been closed */
    struct arrivals *arrivals;
    bool is_busy; /* a thread is inside it without the GIL, and the program cannot close it */
} Server;

static PyObject *server_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    shunt_server_options options = {.size = sizeof options};
    shunt_credentials credentials;
    unsigned long long max_message, max_streams;
    Py_ssize_t open_max;
    PyObject *secrets;
    Hub *hub;

    (void)keywords;
    if (!PyArg_ParseTuple(args, "O!OKKn", types.hub, &hub, &secrets, &max_message, &max_streams,
                          &open_max) ||
        !hub_check(hub->hub) ||
        (secrets != Py_None && !credentials_from_python(&credentials, secrets)))
        return NULL;
    options.worker = hub->hub->worker;
    options.max_message = max_message;
    options.max_calls_per_connection = max_streams;
    options.credentials = secrets == Py_None ? NULL : &credentials;

    Server *self = new_object(type);
    if (!self)
        return NULL;
    self->arrivals = arrivals_new(hub->hub, (size_t)open_max);

    shunt_status status = self->arrivals ? shunt_server_new(&options, &self->server)
                                         : shunt_error(SHUNT_RESOURCE_EXHAUSTED, "out of memory");
    if (status == SHUNT_OK)
        status = shunt_server_set_fallback(self->server, request_arrive, self->arrivals);
    if (status == SHUNT_OK)
        return (PyObject *)self;
    raise_last_error(status);
    Py_DECREF((PyObject *)self);
    return NULL;
}

static bool is_usable(const Server *self)
{
    return self->server && !hub_is_inherited(self->arrivals->hub);
}

/* False, with an exception, unless this thread may change it. */
static bool check(const Server *self)
{
    if (!hub_check(self->arrivals->hub))
        return false;
    if (!self->server || self->is_busy)
        raise_error(SHUNT_FAILED_PRECONDITION, "the server is running, or has stopped");
    return self->server && !self->is_busy;
}

static PyObject *server_close(Server *self, PyObject *unused)
{
    shunt_server *server = self->server;

    (void)unused;
    if (!is_usable(self))
        return Py_NewRef(Py_None);
    if (!check(self))
        return NULL;
    self->server = NULL;
    shunt_server_free(server);
    arrivals_close(self->arrivals);
    return Py_NewRef(Py_None);
}

static void server_dealloc(Server *self)
{
    Py_XDECREF(server_close(self, NULL));
    if (self->arrivals && !hub_is_inherited(self->arrivals->hub))
        arrivals_release(self->arrivals);
    free_object((PyObject *)self);
}

struct job {
    shunt_server *server;
    const char *address; /* NULL to run the server */
    shunt_status status;
};

static void do_job(void *arg)
{
    struct job *job = arg;

    job->status = job->address ? shunt_server_listen(job->server, job->address)
                               : shunt_server_run(job->server);
}

static shunt_status run_job(Server *self, const char *address)
{
    struct job job = {self->server, .address = address};

    self->is_busy = true;
    hub_run_blocking(self->arrivals->hub, do_job, &job);
    self->is_busy = false;
    return job.status;
}

/* Gives the address, with its real port. */
static PyObject *listen_on(Server *self, PyObject *args)
{
    const char *address;
    size_t index = 0;

    if (!PyArg_ParseTuple(args, "s", &address) || !check(self))
        return NULL;
    while (shunt_server_address(self->server, index))
        index++;

    shunt_status status = run_job(self, address);
    return status == SHUNT_OK ? PyUnicode_DecodeFSDefault(shunt_server_address(self->server, index))
                              : raise_last_error(status);
}

static PyObject *run(Server *self, PyObject *unused)
{
    (void)unused;
    return check(self) ? none_or_error(run_job(self, NULL)) : NULL;
}

static PyObject *add_method(Server *self, PyObject *method_object)
{
    const shunt_fn handler = (shunt_fn)request_arrive;
    Method *method;

    if (!PyArg_Parse(method_object, "O!", types.method, &method) || !check(self))
        return NULL;

    shunt_status status =
        shunt_stub_register(self->server, &method->method, &handler, 1, self->arrivals);
    if (status == SHUNT_OK && (method->method->request->flags & SHUNT_TYPE_HAS_BULK))
        status = shunt_server_set_delivery(self->server, method->method->name, SHUNT_DELIVER_SIZES);
    return none_or_error(status);
}

/* Drains for so long; 0 stops at once. */
static PyObject *stop(Server *self, PyObject *seconds)
{
    shunt_time timeout;

    if (!convert_timeout(seconds, &timeout))
        return NULL;
    if (is_usable(self) && timeout > 0)
        shunt_server_drain(self->server, timeout);
    else if (is_usable(self))
        shunt_server_stop(self->server);
    return Py_NewRef(Py_None);
}

static PyObject *has_stopped(Server *self, PyObject *unused)
{
    (void)unused;
    return PyBool_FromLong(!is_usable(self) || shunt_server_stopped(self->server));
}

static PyObject *set_health(Server *self, PyObject *args)
{
    const char *service;
    int is_serving;

    if (!PyArg_ParseTuple(args, "sp", &service, &is_serving))
        return NULL;
    return none_or_error(
        is_usable(self) ? shunt_server_set_health(self->server, service, is_serving) : SHUNT_OK);
}

/* The next Request, or None after the timeout. */
static PyObject *take(Server *self, PyObject *args)
{
    shunt_time timeout;
    int was_promised;

    if (!PyArg_ParseTuple(args, "O&p", convert_timeout, &timeout, &was_promised) ||
        !hub_check(self->arrivals->hub))
        return NULL;

    struct operation *op = arrivals_take(self->arrivals, 0, was_promised);
    if (!op && timeout > 0 && timeout != SHUNT_FOREVER) {
        PyThreadState *thread = PyEval_SaveThread();

        op = arrivals_take(self->arrivals, timeout, false);
        PyEval_RestoreThread(thread);
    }
    return op ? request_wrap(op) : Py_NewRef(Py_None);
}

static PyObject *await_demand(Server *self, PyObject *unused)
{
    (void)unused;
    if (!hub_check(self->arrivals->hub))
        return NULL;

    PyThreadState *thread = PyEval_SaveThread();
    bool is_open = arrivals_await_demand(self->arrivals);
    PyEval_RestoreThread(thread);
    return PyBool_FromLong(is_open);
}

static PyMethodDef methods[] = {
    METHOD("listen", listen_on, METH_VARARGS),
    METHOD("add_method", add_method, METH_O),
    METHOD("run", run, METH_NOARGS),
    METHOD("stop", stop, METH_O),
    METHOD("has_stopped", has_stopped, METH_NOARGS),
    METHOD("set_health", set_health, METH_VARARGS),
    METHOD("take", take, METH_VARARGS),
    METHOD("await_demand", await_demand, METH_NOARGS),
    METHOD("close", server_close, METH_NOARGS),
    {0},
};

static PyType_Slot slots[] = {
    SLOT(tp_new, server_new), SLOT(tp_dealloc, server_dealloc), SLOT(tp_methods, methods), {0}};

PyType_Spec server_spec = {"shunt._core.Server", sizeof(Server), 0, 0, slots};
