#include "rpc.h"

#include "bulk.h"

enum {
    INBOX_MAX = 256 * 1024, /* the stream is paused past that, and resumed at half of it */
    MESSAGE_COST = 1024,
};

/* ---- Sending ---- */

static bool add_value(struct outgoing *out, size_t at, PyObject *item)
{
    Pages *pages;
    unsigned field;

    if (!PyArg_ParseTuple(item, "IO!", &field, types.pages, &pages))
        return false;

    shunt_bulk_list *list =
        field < out->encoded.type->field_count ? &out->encoded.bulk[field] : NULL;
    if (!list || (list->count > 0 && list->items + list->count != &out->values[at])) {
        PyErr_SetString(PyExc_ValueError, "the bulk's fields are unknown or out of order");
        return false;
    }
    out->values[at] = pages_as_bulk(pages);
    if (list->count++ == 0)
        list->items = &out->values[at];
    return true;
}

bool outgoing_init(struct outgoing *out, const shunt_message_type *type, PyObject *bytes,
                   PyObject *bulk)
{
    Py_ssize_t size, count = bulk == Py_None ? 0 : PyTuple_Size(bulk);
    char *data;

    out->values = NULL;
    if (count < 0 || PyBytes_AsStringAndSize(bytes, &data, &size) != 0)
        return false;
    out->encoded = shunt_encoded_of(type, shunt_bytes_of(data, (size_t)size));
    if (count > 0 && !(out->values = calloc((size_t)count, sizeof *out->values))) {
        PyErr_NoMemory();
        return false;
    }
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!add_value(out, (size_t)i, PyTuple_GetItem(bulk, i))) {
            outgoing_release(out);
            return false;
        }
    }
    return true;
}

void outgoing_release(struct outgoing *out)
{
    free(out->values);
    out->values = NULL;
}

/* WRITABLE is cleared first, so that a callback which follows a refusal cannot be missed. */
static shunt_status send_message(Rpc *self, const shunt_encoded *message, bool has_bulk)
{
    struct operation *op = self->base.op;

    if (!rpc_is_open(self))
        return shunt_error(SHUNT_END_OF_STREAM, "the call is over");
    pthread_mutex_lock(&op->hub->lock);
    op->state &= ~(unsigned)WRITABLE;
    pthread_mutex_unlock(&op->hub->lock);

    shunt_status status = self->call ? shunt_stub_send(self->call, self->method, message, false)
                                     : shunt_stub_write(self->rq, self->method, message, false);
    self->sent += status == SHUNT_OK;
    pthread_mutex_lock(&op->hub->lock);
    if (status != SHUNT_WOULD_BLOCK)
        op->state |= WRITABLE;
    if (status == SHUNT_OK && has_bulk)
        op->last_loan = self->sent;
    pthread_mutex_unlock(&op->hub->lock);
    return status;
}

/* Takes back the newest loan, whose message was not sent. */
static void cancel_loan(Operation *self)
{
    Py_ssize_t count = self->loans ? PyList_Size(self->loans) : 0;

    if (count > 0)
        PySequence_DelItem(self->loans, count - 1);
}

/* False if the reader is behind. One thread at a time may send. */
PyObject *rpc_send(Rpc *self, PyObject *args)
{
    const shunt_message_type *type = self->call ? self->method->request : self->method->reply;
    PyObject *bytes, *bulk;
    struct outgoing out;

    if (!hub_check(self->base.op->hub) || !PyArg_ParseTuple(args, "SO", &bytes, &bulk))
        return NULL;
    if (!rpc_is_open(self))
        return rpc_raise_over();
    if (!outgoing_init(&out, type, bytes, bulk))
        return NULL;
    if (out.values && !operation_lend(&self->base, self->sent + 1, bulk)) {
        outgoing_release(&out);
        return NULL;
    }

    shunt_status status = send_message(self, &out.encoded, out.values);
    if (out.values && status == SHUNT_OK)
        operation_watch(&self->base);
    else if (out.values)
        cancel_loan(&self->base);
    outgoing_release(&out);
    if (status == SHUNT_OK || status == SHUNT_WOULD_BLOCK)
        return PyBool_FromLong(status == SHUNT_OK);
    return raise_last_error(status);
}

void rpc_note_released(struct operation *op, uint64_t count)
{
    pthread_mutex_lock(&op->hub->lock);

    bool had_loans = op->released < op->last_loan;
    op->released = count;
    if (had_loans)
        operation_change_locked(op, 0, 0);
    pthread_mutex_unlock(&op->hub->lock);
}

/* ---- Receiving ---- */

static bool has_values(const shunt_encoded *encoded)
{
    for (size_t i = 0; i < encoded->type->field_count; i++)
        if (encoded->bulk[i].count > 0)
            return true;
    return false;
}

static void message_free(struct message *message)
{
    if (message && message->retained)
        values_give_back(message->encoded, message->retained);
    free(message);
}

/* NULL if there is no room. */
static struct message *keep(const shunt_encoded *encoded, shunt_call *call, shunt_request *rq)
{
    bool retains = has_values(encoded);
    size_t size = encoded->bytes.size;
    struct message *message = malloc(sizeof *message + (retains ? 0 : size));

    if (!message)
        return NULL;
    *message = (struct message){.encoded = encoded, .size = size};
    if (!retains) {
        memcpy(message->bytes, encoded->bytes.data, size);
        return message;
    }
    if ((call ? shunt_call_retain(call, &message->retained)
              : shunt_request_retain(rq, &message->retained)) == SHUNT_OK)
        return message;
    free(message);
    return NULL;
}

static void set_paused_locked(struct operation *op, shunt_call *call, shunt_request *rq,
                              bool pauses)
{
    op->is_paused = pauses;
    if (call)
        (pauses ? shunt_call_pause : shunt_call_resume)(call);
    else if (rq)
        (pauses ? shunt_request_pause : shunt_request_resume)(rq);
}

bool rpc_receive(struct operation *op, const shunt_encoded *encoded, shunt_call *call,
                 shunt_request *rq)
{
    struct message *message = keep(encoded, call, rq);

    if (!message)
        return false;
    pthread_mutex_lock(&op->hub->lock);

    bool is_wanted = op->inbox_end != NULL;
    if (is_wanted) {
        *op->inbox_end = message;
        op->inbox_end = &message->next;
        op->inbox_size += message->size + MESSAGE_COST;
        if (op->inbox_size > INBOX_MAX)
            set_paused_locked(op, call, rq, true);
        operation_change_locked(op, 0, 0);
    }
    pthread_mutex_unlock(&op->hub->lock);
    if (!is_wanted)
        message_free(message);
    return true;
}

void rpc_drop_input(struct operation *op)
{
    pthread_mutex_lock(&op->hub->lock);

    struct message *message = op->inbox;
    op->single = NULL;
    op->inbox = NULL;
    op->inbox_end = NULL;
    op->inbox_size = 0;
    op->state |= INPUT_ENDED;
    pthread_cond_broadcast(&op->changed);
    pthread_mutex_unlock(&op->hub->lock);
    for (struct message *next; message; message = next) {
        next = message->next;
        message_free(message);
    }
}

static struct message *pop_locked(Rpc *self)
{
    struct operation *op = self->base.op;
    struct message *message = op->inbox;

    if (!message)
        return NULL;
    if (!(op->inbox = message->next))
        op->inbox_end = &op->inbox;
    op->inbox_size -= message->size + MESSAGE_COST;
    if (op->is_paused && op->inbox_size <= INBOX_MAX / 2)
        set_paused_locked(op, self->call, self->rq, false);
    return message;
}

/* Takes over `retained`. The tuple comes last, since making it may end the message's life. */
static PyObject *convert(Rpc *self, const shunt_encoded *encoded, shunt_retained *retained)
{
    PyObject *values =
        has_values(encoded) ? values_new(self, encoded, retained) : Py_NewRef(Py_None);
    PyObject *bytes = values ? PyBytes_FromStringAndSize((const char *)encoded->bytes.data,
                                                         (Py_ssize_t)encoded->bytes.size)
                             : NULL;

    if (bytes)
        return Py_BuildValue("(NN)", bytes, values);
    Py_XDECREF(values);
    return NULL;
}

/* The next message as (bytes, Values or None), or None. */
PyObject *rpc_take(Rpc *self, PyObject *unused)
{
    struct operation *op = self->base.op;

    (void)unused;
    if (!hub_check(op->hub))
        return NULL;
    pthread_mutex_lock(&op->hub->lock);

    const shunt_encoded *single = rpc_is_open(self) ? op->single : NULL;
    struct message *message = pop_locked(self);
    op->single = NULL;
    pthread_mutex_unlock(&op->hub->lock);
    if (!message)
        return single ? convert(self, single, NULL) : Py_NewRef(Py_None);

    PyObject *taken = message->retained ? convert(self, message->encoded, message->retained)
                                        : Py_BuildValue("(y#O)", message->bytes,
                                                        (Py_ssize_t)message->size, Py_None);
    free(message);
    return taken;
}
