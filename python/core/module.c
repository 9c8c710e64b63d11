/* The module, and what all its types need. */
#include <math.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "bulk.h"
#include "rpc.h"

struct types types;
unsigned generation;

static PyObject *error_type;

PyObject *raise_error(shunt_status status, const char *text)
{
    PyObject *decoded = PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
    PyObject *args = decoded ? Py_BuildValue("(iN)", (int)status, decoded) : NULL;

    if (args)
        PyErr_SetObject(error_type, args);
    Py_XDECREF(args);
    return NULL;
}

PyObject *raise_last_error(shunt_status status)
{
    return raise_error(status, shunt_last_error());
}

PyObject *none_or_error(shunt_status status)
{
    return status == SHUNT_OK ? Py_NewRef(Py_None) : raise_last_error(status);
}

void *new_object(PyTypeObject *type)
{
    return PyType_GenericAlloc(type, 0);
}

void free_object(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);

    PyObject_Free(self);
    Py_DECREF((PyObject *)type);
}

int convert_timeout(PyObject *seconds, void *timeout)
{
    double value = seconds == Py_None ? INFINITY : PyFloat_AsDouble(seconds);

    if (value == -1 && PyErr_Occurred())
        return 0;
    if (isnan(value)) {
        PyErr_SetString(PyExc_ValueError, "a timeout must not be NaN");
        return 0;
    }
    *(shunt_time *)timeout = value <= 0     ? 0
                             : value >= 4e9 ? SHUNT_FOREVER
                                            : (shunt_time)(value * (double)SHUNT_SECOND);
    return 1;
}

bool is_main_thread(void)
{
    static _Thread_local unsigned known_in; /* 1 + the generation */
    static _Thread_local bool is_main;

    if (known_in != generation + 1)
        is_main = syscall(SYS_gettid) == getpid();
    known_in = generation + 1;
    return is_main;
}

static void forget_in_child(void)
{
    generation++;
    hub_forget_in_child();
    log_forget_in_child();
}

static PyObject *set_error_type(PyObject *module, PyObject *type)
{
    (void)module;
    error_type = Py_NewRef(type);
    return Py_NewRef(Py_None);
}

static PyObject *default_max_message(PyObject *module, PyObject *unused)
{
    int64_t value;
    shunt_status status = shunt_setting_number("SHUNT_MAX_MESSAGE", &value);

    (void)module, (void)unused;
    return status == SHUNT_OK ? PyLong_FromLongLong(value) : raise_last_error(status);
}

static PyMethodDef functions[] = {
    METHOD("default_max_message", default_max_message, METH_NOARGS),
    METHOD("set_error_type", set_error_type, METH_O),
    METHOD("add_file", schema_add_file, METH_O),
    METHOD("method", schema_method, METH_VARARGS),
    METHOD("raw_method", schema_raw_method, METH_VARARGS),
    METHOD("take_log", log_take, METH_NOARGS),
    METHOD("set_log_level", log_set_level, METH_O),
    METHOD("has_buffer", pages_has_buffer, METH_O),
    {0},
};

static bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject *base, PyTypeObject **type)
{
    *type = (PyTypeObject *)PyType_FromSpecWithBases(spec, (PyObject *)base);
    return *type && PyModule_AddType(module, *type) == 0;
}

static bool add_types(PyObject *module)
{
    return add_type(module, &hub_spec, NULL, &types.hub) &&
           add_type(module, &operation_spec, NULL, &types.operation) &&
           add_type(module, &channel_spec, types.operation, &types.channel) &&
           add_type(module, &call_spec, types.operation, &types.call) &&
           add_type(module, &request_spec, types.operation, &types.request) &&
           add_type(module, &server_spec, NULL, &types.server) &&
           add_type(module, &method_spec, NULL, &types.method) &&
           add_type(module, &values_spec, NULL, &types.values) &&
           add_type(module, &pages_spec, NULL, &types.pages) &&
           add_type(module, &memory_spec, NULL, &types.memory) &&
           add_type(module, &exporter_spec, NULL, &types.exporter);
}

static bool add_constants(PyObject *module)
{
    static const struct {
        const char *name;
        int value;
    } constants[] = {
        {"READABLE", READABLE},
        {"INPUT_ENDED", INPUT_ENDED},
        {"WRITABLE", WRITABLE},
        {"RELEASED", RELEASED},
        {"HEADERS", HEADERS},
        {"CANCELLED", CANCELLED},
        {"ENDED", ENDED},
        {"CONNECTING", CONNECTING},
        {"READY", READY},
        {"FAILED", FAILED},
        {"CLIENT_STREAMS", SHUNT_METHOD_CLIENT_STREAMS},
        {"SERVER_STREAMS", SHUNT_METHOD_SERVER_STREAMS},
        {"END_OF_STREAM", SHUNT_END_OF_STREAM},
        {"BULK_FIELDS_MAX", SHUNT_ENCODED_BULK_MAX},
    };

    for (size_t i = 0; i < sizeof constants / sizeof *constants; i++)
        if (PyModule_AddIntConstant(module, constants[i].name, constants[i].value) != 0)
            return false;
    return PyModule_AddStringConstant(module, "VERSION", SHUNT_BUILD_VERSION) == 0;
}

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "shunt._core", .m_size = -1,
                                     .m_methods = functions};
    PyObject *module = PyModule_Create(&definition);

    error_type = PyExc_RuntimeError;
    if (!module || !add_types(module) || !add_constants(module)) {
        Py_XDECREF(module);
        return NULL;
    }
    pthread_atfork(NULL, NULL, forget_in_child);
    log_start();
    return module;
}
