/* Metadata and credentials, between their Python forms and Shunt's. */
#include "core.h"

static bool is_binary(const char *key)
{
    size_t size = strlen(key);

    return size >= 4 && strcasecmp(key + size - 4, "-bin") == 0;
}

static bool text_of(PyObject *object, shunt_str *text)
{
    Py_ssize_t size = 0;
    char *bytes = NULL;

    if (PyUnicode_Check(object))
        text->data = PyUnicode_AsUTF8AndSize(object, &size);
    else
        text->data = PyBytes_AsStringAndSize(object, &bytes, &size) == 0 ? bytes : NULL;
    text->size = (size_t)size;
    return text->data != NULL;
}

static bool add_pair(shunt_metadata *metadata, PyObject *key_object, PyObject *value_object)
{
    shunt_str key, value;

    if (!key_object || !value_object || !text_of(key_object, &key) ||
        !text_of(value_object, &value))
        return false;

    shunt_status status = strlen(key.data) == key.size
                              ? shunt_metadata_add(metadata, key.data, value)
                              : shunt_error(SHUNT_INVALID_ARGUMENT, "a metadata key has a NUL");
    if (status == SHUNT_INVALID_ARGUMENT)
        PyErr_SetString(PyExc_ValueError, shunt_last_error());
    else if (status != SHUNT_OK)
        raise_last_error(status);
    return status == SHUNT_OK;
}

bool metadata_from_python(shunt_metadata *metadata, PyObject *items)
{
    Py_ssize_t count = items == Py_None ? 0 : PyTuple_Size(items);

    shunt_metadata_clear(metadata);
    for (Py_ssize_t i = 0; i < count; i += 2) {
        if (!add_pair(metadata, PyTuple_GetItem(items, i), PyTuple_GetItem(items, i + 1))) {
            shunt_metadata_clear(metadata);
            return false;
        }
    }
    return count >= 0;
}

static bool append(PyObject *list, PyObject *item)
{
    bool is_done = item && PyList_Append(list, item) == 0;

    Py_XDECREF(item);
    return is_done;
}

/* Only the list is tracked by the collector. */
PyObject *metadata_to_python(const shunt_metadata *(*get)(PyObject *self), PyObject *self)
{
    PyObject *list = PyList_New(0);
    const shunt_metadata *metadata = list ? get(self) : NULL;
    const char *key;
    shunt_str value;

    for (size_t at = 0; metadata && shunt_metadata_next(metadata, &at, &key, &value);) {
        if (!append(list, PyUnicode_FromString(key)) ||
            !append(list,
                    (is_binary(key) ? PyBytes_FromStringAndSize : PyUnicode_FromStringAndSize)(
                        value.data, (Py_ssize_t)value.size))) {
            Py_DECREF(list);
            return NULL;
        }
    }
    return list;
}

static int convert_secret(PyObject *object, void *text)
{
    return object == Py_None || text_of(object, text);
}

bool credentials_from_python(shunt_credentials *credentials, PyObject *tuple)
{
    int trusts_fabric;

    *credentials = (shunt_credentials){.size = sizeof *credentials};
    if (!PyArg_ParseTuple(tuple, "O&O&O&O&zp", convert_secret, &credentials->ca_pem, convert_secret,
                          &credentials->cert_pem, convert_secret, &credentials->key_pem,
                          convert_secret, &credentials->psk_hex, &credentials->server_name,
                          &trusts_fabric))
        return false;
    credentials->trust_fabric = trusts_fabric;
    return true;
}
