/* A channel: on its hub's worker, or else with a background thread. */
#include "rpc.h"

typedef struct {
    Operation base;
    shunt_channel *channel; /* NULL once it has been closed */
} Channel;

static void on_state(shunt_channel *channel, shunt_channel_state state, const char *why, void *op)
{
    (void)channel, (void)why;
    operation_change(op,
                     state == SHUNT_CHANNEL_READY    ? READY
                     : state == SHUNT_CHANNEL_FAILED ? FAILED
                                                     : CONNECTING,
                     CONNECTING | READY | FAILED);
}

struct opening {
    const char *address;
    shunt_channel_options options;
    shunt_channel *channel;
    shunt_status status;
};

/* It may read large files of credentials. */
static void open_channel(void *arg)
{
    struct opening *opening = arg;

    opening->status = shunt_channel_new(opening->address, &opening->options, &opening->channel);
}

static PyObject *channel_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    struct opening opening = {.options = {sizeof opening.options, .on_state = on_state}};
    shunt_channel_options *options = &opening.options;
    shunt_credentials credentials;
    PyObject *secrets;
    unsigned long long max_message;
    int round_robin;
    Hub *hub;

    (void)keywords;
    if (!PyArg_ParseTuple(args, "O!sOpKO&O&", types.hub, &hub, &opening.address, &secrets,
                          &round_robin, &max_message, convert_timeout, &options->min_backoff,
                          convert_timeout, &options->max_backoff) ||
        !hub_check(hub->hub) ||
        (secrets != Py_None && !credentials_from_python(&credentials, secrets)))
        return NULL;

    Channel *self = operation_wrap(type, operation_new(hub->hub, CONNECTING));
    if (!self)
        return NULL;
    options->worker = hub->hub->worker;
    options->background = !options->worker;
    options->round_robin = round_robin;
    options->max_message = max_message;
    options->on_state_arg = self->base.op;
    options->credentials = secrets == Py_None ? NULL : &credentials;
    hub_run_blocking(hub->hub, open_channel, &opening);
    if ((self->channel = opening.channel))
        return (PyObject *)self;
    raise_last_error(opening.status);
    Py_DECREF((PyObject *)self);
    return NULL;
}

static void close_handle(void *channel)
{
    shunt_channel_close(channel);
}

static PyObject *channel_close(Channel *self, PyObject *unused)
{
    struct operation *op = self->base.op;
    shunt_channel *channel = self->channel;

    (void)unused;
    if (channel && !hub_is_inherited(op->hub)) {
        self->channel = NULL;
        hub_run_blocking(op->hub, close_handle, channel);
        operation_change(op, ENDED, CONNECTING | READY | FAILED);
    }
    return Py_NewRef(Py_None);
}

static void channel_dealloc(Channel *self)
{
    Py_DECREF(channel_close(self, NULL));
    operation_dealloc((PyObject *)self);
}

static PyObject *start(Channel *self, PyObject *args)
{
    struct hub *hub = self->base.op->hub;

    return hub_check(hub) ? call_start(hub, &self->channel, args) : NULL;
}

static PyObject *explain(Channel *self, PyObject *unused)
{
    char text[SHUNT_EXPLAIN_MAX] = "state: closed\n";

    (void)unused;
    if (!hub_check(self->base.op->hub))
        return NULL;
    if (self->channel)
        shunt_channel_explain(self->channel, text, sizeof text);
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

static PyObject *get_lane(Channel *self, PyObject *unused)
{
    (void)unused;
    return PyUnicode_FromString(self->channel ? shunt_channel_lane(self->channel) : "");
}

static PyMethodDef methods[] = {
    METHOD("start", start, METH_VARARGS),
    METHOD("explain", explain, METH_NOARGS),
    METHOD("lane", get_lane, METH_NOARGS),
    METHOD("close", channel_close, METH_NOARGS),
    {0},
};

static PyType_Slot slots[] = {
    SLOT(tp_new, channel_new), SLOT(tp_dealloc, channel_dealloc), SLOT(tp_methods, methods), {0}};

PyType_Spec channel_spec = {"shunt._core.Channel", sizeof(Channel), 0, 0, slots};
