/* One schema serves the process, and is never freed. The package makes each method only once. */
#include "core.h"

static shunt_schema *get_schema(void)
{
    static shunt_schema *schema;

    if (!schema && !(schema = shunt_schema_new()))
        PyErr_NoMemory();
    return schema;
}

PyObject *schema_add_file(PyObject *module, PyObject *descriptor)
{
    char *data;
    Py_ssize_t size;

    (void)module;
    if (!get_schema() || PyBytes_AsStringAndSize(descriptor, &data, &size) != 0)
        return NULL;
    return none_or_error(shunt_schema_add_file(get_schema(), shunt_bytes_of(data, (size_t)size)));
}

static PyObject *wrap(shunt_status status, const shunt_method *method)
{
    if (status != SHUNT_OK)
        return raise_last_error(status);

    Method *self = new_object(types.method);
    if (self)
        self->method = method;
    return (PyObject *)self;
}

PyObject *schema_method(PyObject *module, PyObject *args)
{
    const char *name, *request_bulk, *reply_bulk;
    const shunt_method *method;

    (void)module;
    if (!get_schema() || !PyArg_ParseTuple(args, "sss", &name, &request_bulk, &reply_bulk))
        return NULL;

    shunt_status status =
        shunt_schema_method(get_schema(), name, request_bulk, reply_bulk, &method);
    return wrap(status, method);
}

PyObject *schema_raw_method(PyObject *module, PyObject *args)
{
    const char *name;
    unsigned flags;
    const shunt_method *method;

    (void)module;
    if (!get_schema() || !PyArg_ParseTuple(args, "sI", &name, &flags))
        return NULL;

    shunt_status status = shunt_schema_raw_method(get_schema(), name, flags, &method);
    return wrap(status, method);
}

static PyType_Slot slots[] = {SLOT(tp_dealloc, free_object), {0}};

PyType_Spec method_spec = {"shunt._core.Method", sizeof(Method), 0,
                           Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
