/* The bulk of a received message, whose bytes are still with its sender. */
#include "bulk.h"
#include "rpc.h"

typedef struct {
    PyObject_HEAD Rpc *rpc;
    const shunt_encoded *message; /* NULL once it has been released */
    shunt_retained *retained;
} Values;

void values_give_back(const shunt_encoded *message, shunt_retained *retained)
{
    for (size_t i = 0; i < message->type->field_count; i++) {
        if (message->bulk[i].count > 0) {
            shunt_bulk_release(message->bulk[i].items);
            break;
        }
    }
    shunt_retained_unref(retained);
}

PyObject *values_new(Rpc *rpc, const shunt_encoded *message, shunt_retained *retained)
{
    Values *self = new_object(types.values);

    if (!self) {
        values_give_back(message, retained);
        return NULL;
    }
    self->rpc = (Rpc *)Py_NewRef((PyObject *)rpc);
    self->message = message;
    self->retained = retained;
    return (PyObject *)self;
}

/* NULL once it has gone. */
static const shunt_encoded *message_of(const Values *self)
{
    return !hub_is_inherited(self->rpc->base.op->hub) && (self->retained || rpc_is_open(self->rpc))
               ? self->message
               : NULL;
}

static PyObject *release(Values *self, PyObject *unused)
{
    (void)unused;
    if (message_of(self))
        values_give_back(self->message, self->retained);
    self->message = NULL;
    self->retained = NULL;
    return Py_NewRef(Py_None);
}

static void values_dealloc(Values *self)
{
    Py_DECREF(release(self, NULL));
    Py_DECREF((PyObject *)self->rpc);
    free_object((PyObject *)self);
}

/* NULL with an exception. */
static const shunt_bulk_list *find_field(const Values *self, size_t field)
{
    const shunt_encoded *message = message_of(self);

    if (!hub_check(self->rpc->base.op->hub))
        return NULL;
    if (!message)
        raise_error(SHUNT_CANCELLED, "the bulk's call is over, and its sender has it back");
    else if (field >= message->type->field_count)
        PyErr_SetString(PyExc_IndexError, "there is no such bulk field");
    else
        return &message->bulk[field];
    return NULL;
}

/* A list of the sizes of one field's values. */
static PyObject *get_sizes(Values *self, PyObject *field)
{
    size_t index = PyLong_AsSize_t(field);
    PyObject *sizes = PyErr_Occurred() ? NULL : PyList_New(0);
    const shunt_bulk_list *list = sizes ? find_field(self, index) : NULL;
    bool is_whole = list != NULL;

    for (size_t i = 0; is_whole && i < list->count; i++) {
        PyObject *size = PyLong_FromUnsignedLongLong(list->items[i].size);

        is_whole = size && PyList_Append(sizes, size) == 0;
        Py_XDECREF(size);
    }
    if (!is_whole)
        Py_CLEAR(sizes);
    return sizes;
}

static void on_read(shunt_status status, void *arg)
{
    struct operation *op = arg;

    op->status = status;
    op->error = status == SHUNT_OK ? NULL : strdup(shunt_last_error());
    operation_change(op, ENDED, 0);
}

static shunt_status start_read(Operation *read, const shunt_bulk_list *list, size_t item,
                               uint64_t offset, const Pages *pages)
{
    if (item >= list->count || !pages->is_writable)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "there is no such value, or nowhere to put it");

    shunt_status status =
        shunt_bulk_read_start(&list->items[item], offset, pages_as_bulk(pages), on_read, read->op);
    if (status == SHUNT_OK)
        operation_watch(read);
    return status;
}

/* Starts to fill the Pages. The Operation that it gives keeps them, and itself, until it
 * ends. */
static PyObject *read_value(Values *self, PyObject *args)
{
    Py_ssize_t field, item;
    unsigned long long offset;
    Pages *pages;

    if (!PyArg_ParseTuple(args, "nnKO!", &field, &item, &offset, types.pages, &pages) ||
        !hub_check(self->rpc->base.op->hub))
        return NULL;

    Operation *read = operation_wrap(types.operation, operation_new(self->rpc->base.op->hub, 0));
    const shunt_bulk_list *list =
        read && operation_lend(read, UINT64_MAX, args) ? find_field(self, (size_t)field) : NULL;
    shunt_status status =
        list ? start_read(read, list, (size_t)item, offset, pages) : SHUNT_UNKNOWN;

    if (status == SHUNT_OK)
        return (PyObject *)read;
    if (list)
        raise_last_error(status);
    Py_XDECREF((PyObject *)read);
    return NULL;
}

static PyMethodDef methods[] = {
    METHOD("sizes", get_sizes, METH_O),
    METHOD("read", read_value, METH_VARARGS),
    METHOD("release", release, METH_NOARGS),
    {0},
};

static PyType_Slot slots[] = {SLOT(tp_dealloc, values_dealloc), SLOT(tp_methods, methods), {0}};

PyType_Spec values_spec = {"shunt._core.Values", sizeof(Values), 0,
                           Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
