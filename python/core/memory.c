/* Memory that Python owns, and offers by the buffer protocol and by DLPack. */
#include <sys/mman.h>

#include "bulk.h"
#include "dlpack.h"

enum {
    ALIGNMENT = 256 /* as DLPack asks */
};

/* Counted apart from its object, since a DLPack deleter may run on any thread and without the GIL.
 */
struct block {
    atomic_uint references;
    void *data;
    int64_t size;
    shunt_device device;
    bool is_shunts;
    unsigned generation;
};

typedef struct {
    PyObject_HEAD struct block *block;
} Memory;

static void block_release(struct block *block)
{
    if (--block->references > 0)
        return;
    if (!block->is_shunts)
        free(block->data);
    else if (block->generation == generation)
        shunt_mem_free(block->data);
    else if (block->device == SHUNT_HOST)
        munmap(block->data, (size_t)block->size);
    free(block);
}

/* A forked child may well touch an array that it has inherited, so it shares the memory too. */
static shunt_status allocate(struct block *block)
{
    size_t size = block->size > 0 ? (size_t)block->size : 1;

    if (!block->is_shunts)
        return posix_memalign(&block->data, ALIGNMENT, size) == 0
                   ? SHUNT_OK
                   : shunt_error(SHUNT_RESOURCE_EXHAUSTED, "there is no memory for %zu bytes",
                                 size);

    shunt_status status = shunt_mem_alloc(block->device, size, &block->data);
    if (status == SHUNT_OK && block->device == SHUNT_HOST)
        madvise(block->data, size, MADV_DOFORK);
    return status;
}

/* ---- DLPack ---- */

static void delete_managed(struct dlpack_managed *managed)
{
    block_release(managed->context);
    free(managed);
}

static void delete_versioned(struct dlpack_versioned *versioned)
{
    block_release(versioned->context);
    free(versioned);
}

/* A consumer renames the capsule, and then calls the deleter itself. */
static void destroy_capsule(PyObject *capsule)
{
    if (PyCapsule_IsValid(capsule, DLPACK_CAPSULE))
        delete_managed(PyCapsule_GetPointer(capsule, DLPACK_CAPSULE));
    else if (PyCapsule_IsValid(capsule, DLPACK_VERSIONED_CAPSULE))
        delete_versioned(PyCapsule_GetPointer(capsule, DLPACK_VERSIONED_CAPSULE));
}

static struct dlpack_tensor tensor_of(struct block *block)
{
    static int64_t stride = 1;

    return (struct dlpack_tensor){
        .data = block->data,
        .device_type = block->device == SHUNT_HOST ? DLPACK_CPU : DLPACK_CUDA,
        .device_id = (int32_t)SHUNT_DEVICE_INDEX(block->device),
        .rank = 1,
        .type_code = DLPACK_UINT,
        .bits = 8,
        .lanes = 1,
        .shape = &block->size,
        .strides = &stride,
    };
}

static PyObject *make_capsule(Memory *self, PyObject *wants_versioned)
{
    struct block *block = self->block;
    bool is_versioned = wants_versioned == Py_True;
    void *managed = malloc(sizeof(struct dlpack_versioned));

    if (!managed)
        return PyErr_NoMemory();
    if (is_versioned)
        *(struct dlpack_versioned *)managed =
            (struct dlpack_versioned){1, 0, block, delete_versioned, 0, tensor_of(block)};
    else
        *(struct dlpack_managed *)managed =
            (struct dlpack_managed){tensor_of(block), block, delete_managed};

    PyObject *capsule = PyCapsule_New(
        managed, is_versioned ? DLPACK_VERSIONED_CAPSULE : DLPACK_CAPSULE, destroy_capsule);
    if (capsule)
        block->references++;
    else
        free(managed);
    return capsule;
}

/* ---- The type ---- */

static void memory_dealloc(Memory *self)
{
    if (self->block)
        block_release(self->block);
    free_object((PyObject *)self);
}

/* Memory(size, a GPU's ordinal or -1, whether peers may map it) */
static PyObject *memory_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    long long size;
    int gpu, is_shared;

    (void)keywords;
    if (!PyArg_ParseTuple(args, "Lip", &size, &gpu, &is_shared))
        return NULL;
    if (size < 0 || gpu >= 0xffff)
        return PyErr_Format(PyExc_ValueError, "the size or the device is out of range");

    Memory *self = new_object(type);
    struct block *block = self ? self->block = malloc(sizeof *block) : NULL;
    if (!block) {
        Py_XDECREF((PyObject *)self);
        return PyErr_NoMemory();
    }
    *block = (struct block){
        1, NULL, size, gpu < 0 ? SHUNT_HOST : SHUNT_CUDA(gpu), is_shared || gpu >= 0, generation};

    PyThreadState *thread = PyEval_SaveThread();
    shunt_status status = allocate(block);
    PyEval_RestoreThread(thread);
    if (status == SHUNT_OK)
        return (PyObject *)self;
    raise_last_error(status);
    Py_DECREF((PyObject *)self);
    return NULL;
}

static int get_buffer(Memory *self, Py_buffer *view, int flags)
{
    if (self->block->device == SHUNT_HOST)
        return PyBuffer_FillInfo(view, (PyObject *)self, self->block->data,
                                 (Py_ssize_t)self->block->size, 0, flags);
    view->obj = NULL;
    PyErr_SetString(PyExc_BufferError, "the memory is on a GPU; take it by DLPack");
    return -1;
}

static PyMethodDef methods[] = {METHOD("capsule", make_capsule, METH_O), {0}};

static PyType_Slot slots[] = {SLOT(tp_new, memory_new),
                              SLOT(tp_dealloc, memory_dealloc),
                              SLOT(tp_methods, methods),
                              SLOT(bf_getbuffer, get_buffer),
                              {0}};

PyType_Spec memory_spec = {"shunt._core.Memory", sizeof(Memory), 0, 0, slots};

/* ---- A base for classes that offer a buffer, which Python 3.11 cannot write by itself ---- */

static int get_buffer_of_memory(PyObject *self, Py_buffer *view, int flags)
{
    PyObject *memory = PyObject_CallMethod(self, "_get_memory", NULL);
    int result = memory ? PyObject_GetBuffer(memory, view, flags) : -1;

    if (result != 0)
        view->obj = NULL;
    Py_XDECREF(memory);
    return result;
}

static PyType_Slot exporter_slots[] = {SLOT(bf_getbuffer, get_buffer_of_memory), {0}};

PyType_Spec exporter_spec = {"shunt._core.Exporter", sizeof(PyObject), 0, Py_TPFLAGS_BASETYPE,
                             exporter_slots};
