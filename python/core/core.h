/*
 * shunt._core: the thin layer between libshunt and the Python package.
 *
 * Shunt's callbacks never take the GIL and never touch a Python object. They change an `operation`
 * under its hub's lock, and Python waits for that or is told of it. The GIL guards every handle of
 * Shunt's: a handle is set to NULL before the GIL is released to close it. Making an object that
 * the collector tracks may run any Python code, so a handle is read only after that.
 */
#ifndef SHUNT_PYTHON_CORE_H
#define SHUNT_PYTHON_CORE_H

#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <strings.h>

#include <shunt/dynamic.h>
#include <shunt/shunt.h>

/* The limited API wants every slot as a void pointer, and every method as a PyCFunction. */
#define SLOT(name, value) \
    { \
        Py_##name, __extension__(void *)(value) \
    }
#define METHOD(name, function, flags) \
    { \
        name, (PyCFunction)(void (*)(void))(function), flags, NULL \
    }

/* ---- module.c ---- */

struct types {
    PyTypeObject *hub, *operation, *channel, *call, *server, *request, *method, *values, *pages,
        *memory, *exporter;
};

extern struct types types;

/* Grows in each forked child. An object that remembers another value was inherited. */
extern unsigned generation;

/* Raises the package's Error(status, text), and returns NULL. */
PyObject *raise_error(shunt_status status, const char *text);
PyObject *raise_last_error(shunt_status status);
PyObject *none_or_error(shunt_status status);

/* Zeroed. */
void *new_object(PyTypeObject *type);
void free_object(PyObject *self);

/* For "O&": seconds, or None for SHUNT_FOREVER. */
int convert_timeout(PyObject *seconds, void *timeout);

/* Whether a long wait must be cut into short ones, so that signal handlers can run. */
bool is_main_thread(void);

#define SIGNAL_CHECK_INTERVAL (20 * SHUNT_MS)

/* ---- metadata.c ---- */

/* From None, or a tuple of keys and values in turn. False with an exception. */
bool metadata_from_python(shunt_metadata *metadata, PyObject *items);

/* Such a list. `get` is asked again after each allocation, and may give NULL for none. */
PyObject *metadata_to_python(const shunt_metadata *(*get)(PyObject *self), PyObject *self);

/* Fills it from a tuple of _credentials.py, which must outlive it. False with an exception. */
bool credentials_from_python(shunt_credentials *credentials, PyObject *tuple);

/* ---- schema.c ---- */

extern PyType_Spec method_spec;

/* Its method lives as long as the process. */
typedef struct {
    PyObject_HEAD const shunt_method *method;
} Method;

PyObject *schema_add_file(PyObject *module, PyObject *descriptor);
PyObject *schema_method(PyObject *module, PyObject *args);
PyObject *schema_raw_method(PyObject *module, PyObject *args);

/* ---- log.c ---- */

void log_start(void);
void log_forget_in_child(void);
bool log_has_lines(void);
PyObject *log_take(PyObject *module, PyObject *unused);
PyObject *log_set_level(PyObject *module, PyObject *level);

#endif
