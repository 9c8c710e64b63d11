/* Memory that Python lends to Shunt, memory that it gets from Shunt, and received values. */
#ifndef SHUNT_PYTHON_BULK_H
#define SHUNT_PYTHON_BULK_H

#include "core.h"

struct Rpc;

/* Buffers and DLPack tensors, held as one value. */
typedef struct {
    PyObject_HEAD shunt_segment *segments;
    struct hold *holds;
    size_t count, capacity, hold_count;
    bool is_writable;
    bool may_change; /* some of it is not a bytes object's */
    int gpu;         /* one that some of it is on, or -1 */
} Pages;

extern PyType_Spec pages_spec, memory_spec, exporter_spec, values_spec;

/* ---- pages.c ---- */

shunt_bulk pages_as_bulk(const Pages *pages);
PyObject *pages_has_buffer(PyObject *module, PyObject *object);

/* ---- values.c ---- */

/*
 * The bulk of a message that has some. It takes over `retained`, on failure too. Without that the
 * message is the call's or the request's own.
 */
PyObject *values_new(struct Rpc *rpc, const shunt_encoded *message, shunt_retained *retained);

/* Returns the message's memory to its sender, and drops `retained`. Any thread. */
void values_give_back(const shunt_encoded *message, shunt_retained *retained);

#endif
