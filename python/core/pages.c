#include "bulk.h"
#include "dlpack.h"

/* One of these keeps an item's memory. */
struct hold {
    PyObject *pages;
    Py_buffer buffer;
    struct dlpack_managed *managed;
    struct dlpack_versioned *versioned;
    bool is_on_gpu;
    int gpu;
};

static bool refuse(PyObject *type, const char *why)
{
    PyErr_SetString(type, why);
    return false;
}

/* ---- Buffers ---- */

/* In a struct's format, names stand between colons. */
static bool holds_objects(const char *format)
{
    for (bool is_name = false; format && *format; format++) {
        is_name ^= *format == ':';
        if (*format == 'O' && !is_name)
            return true;
    }
    return false;
}

/* Some arrays, such as those of dates, can give their bytes but no format. */
static bool hold_buffer(struct hold *hold, PyObject *item, bool writes, shunt_segment *segment)
{
    int flags = PyBUF_C_CONTIGUOUS | (writes ? PyBUF_WRITABLE : 0);

    if (PyObject_GetBuffer(item, &hold->buffer, flags | PyBUF_FORMAT) != 0) {
        if (!PyErr_ExceptionMatches(PyExc_ValueError))
            return false;
        PyErr_Clear();
        if (PyObject_GetBuffer(item, &hold->buffer, flags) != 0)
            return false;
    }
    *segment = (shunt_segment){hold->buffer.buf, (size_t)hold->buffer.len};
    return !holds_objects(hold->buffer.format) ||
           refuse(PyExc_TypeError, "bulk cannot be an array of Python objects");
}

/* ---- DLPack ---- */

static bool measure(const struct dlpack_tensor *tensor, size_t *size)
{
    size_t count = 1, bits = (size_t)tensor->bits * tensor->lanes;
    bool is_compact = true;

    for (int32_t axis = tensor->rank; axis-- > 0;) {
        is_compact &=
            !tensor->strides || tensor->shape[axis] == 1 || tensor->strides[axis] == (int64_t)count;
        if (tensor->shape[axis] < 0 || __builtin_mul_overflow(count, tensor->shape[axis], &count))
            return refuse(PyExc_ValueError, "the tensor's shape is out of range");
    }
    if (bits % 8 != 0 || __builtin_mul_overflow(count, bits / 8, size))
        return refuse(PyExc_ValueError, "the tensor's elements must be whole bytes");
    return is_compact || count == 0 ||
           refuse(PyExc_ValueError, "the tensor is not contiguous; make it so, or give a list of "
                                    "its contiguous parts");
}

static bool describe(struct hold *hold, const struct dlpack_tensor *tensor, shunt_segment *segment)
{
    int32_t device = tensor->device_type;

    hold->is_on_gpu = device == DLPACK_CUDA || device == DLPACK_CUDA_MANAGED;
    hold->gpu = tensor->device_id;
    if (!hold->is_on_gpu && device != DLPACK_CPU && device != DLPACK_CUDA_HOST)
        return refuse(PyExc_ValueError, "bulk must be in host or CUDA memory");
    if (!measure(tensor, &segment->size))
        return false;
    if (segment->size == 0)
        return true;
    if (!tensor->data)
        return refuse(PyExc_ValueError, "the tensor has no memory");
    segment->data = (const char *)tensor->data + tensor->byte_offset;

    /* Else the CPU would be sent to read it. */
    shunt_device seen = hold->is_on_gpu ? shunt_mem_device(segment->data) : SHUNT_CUDA(0);
    return (seen != SHUNT_HOST && seen != SHUNT_DEVICE_UNKNOWN) ||
           refuse(PyExc_ValueError, "Shunt cannot reach the tensor's GPU memory; it may lack its "
                                    "cuda plugin, or this process is a forked child");
}

/* Renaming the capsule makes this its owner. */
static bool hold_tensor(struct hold *hold, PyObject *capsule, bool writes, shunt_segment *segment)
{
    if (PyCapsule_IsValid(capsule, DLPACK_CAPSULE)) {
        hold->managed = PyCapsule_GetPointer(capsule, DLPACK_CAPSULE);
        PyCapsule_SetName(capsule, "used_" DLPACK_CAPSULE);
        return describe(hold, &hold->managed->tensor, segment);
    }
    if (!(hold->versioned = PyCapsule_GetPointer(capsule, DLPACK_VERSIONED_CAPSULE)))
        return false;
    PyCapsule_SetName(capsule, "used_" DLPACK_VERSIONED_CAPSULE);
    if (hold->versioned->major != 1)
        return refuse(PyExc_BufferError, "the tensor is of a later DLPack than version 1");
    if (writes && (hold->versioned->flags & (DLPACK_READ_ONLY | DLPACK_IS_COPY)))
        return refuse(PyExc_BufferError, "the tensor is read-only");
    return describe(hold, &hold->versioned->tensor, segment);
}

/* ---- The type ---- */

/* A deleter may run Python code, which must not see an exception that is on its way. */
static void pages_dealloc(Pages *self)
{
    PyObject *type, *value, *traceback;

    PyErr_Fetch(&type, &value, &traceback);
    for (size_t i = 0; i < self->hold_count; i++) {
        struct hold *hold = &self->holds[i];

        Py_XDECREF(hold->pages);
        PyBuffer_Release(&hold->buffer);
        if (hold->managed && hold->managed->deleter)
            hold->managed->deleter(hold->managed);
        if (hold->versioned && hold->versioned->deleter)
            hold->versioned->deleter(hold->versioned);
    }
    PyErr_Restore(type, value, traceback);
    free(self->holds);
    free(self->segments);
    free_object((PyObject *)self);
}

static bool add_segment(Pages *self, shunt_segment segment)
{
    if (self->count == self->capacity) {
        shunt_segment *grown = reallocarray(self->segments, 2 * self->count + 1, sizeof *grown);

        if (!grown)
            return PyErr_NoMemory() != NULL;
        self->segments = grown;
        self->capacity = 2 * self->count + 1;
    }
    self->segments[self->count++] = segment;
    return true;
}

static bool hold_pages(Pages *self, struct hold *hold, Pages *other)
{
    hold->pages = Py_NewRef((PyObject *)other);
    self->may_change |= other->may_change;
    self->gpu = other->gpu >= 0 ? other->gpu : self->gpu;
    return other->is_writable || !self->is_writable ||
           refuse(PyExc_BufferError, "the memory is read-only");
}

static bool add_item(Pages *self, PyObject *item)
{
    struct hold *hold = &self->holds[self->hold_count++];
    shunt_segment segment = {0};

    if (Py_TYPE(item) == types.pages) {
        bool is_held = hold_pages(self, hold, (Pages *)item);

        for (size_t i = 0; is_held && i < ((Pages *)item)->count; i++)
            is_held = add_segment(self, ((Pages *)item)->segments[i]);
        return is_held;
    }
    if (!(PyCapsule_CheckExact(item) ? hold_tensor : hold_buffer)(hold, item, self->is_writable,
                                                                  &segment))
        return false;
    self->may_change |= !(hold->buffer.obj && PyBytes_Check(hold->buffer.obj));
    self->gpu = hold->is_on_gpu ? hold->gpu : self->gpu;
    return add_segment(self, segment);
}

static Pages *make_empty(size_t holds, bool is_writable)
{
    Pages *self = new_object(types.pages);

    if (!self)
        return NULL;
    self->is_writable = is_writable;
    self->gpu = -1;
    if ((self->holds = calloc(holds + 1, sizeof *self->holds)))
        return self;
    Py_DECREF((PyObject *)self);
    return (Pages *)PyErr_NoMemory();
}

/* Pages(a tuple of buffers, DLPack capsules and Pages, whether they are to be written to) */
static PyObject *pages_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    PyObject *items;
    int writes;

    (void)type, (void)keywords;
    if (!PyArg_ParseTuple(args, "O!p", &PyTuple_Type, &items, &writes))
        return NULL;

    Pages *self = make_empty((size_t)PyTuple_Size(items), writes);
    for (Py_ssize_t i = 0; self && i < PyTuple_Size(items); i++)
        if (!add_item(self, PyTuple_GetItem(items, i)))
            Py_CLEAR(self);
    return (PyObject *)self;
}

/* It has no segments yet. */
static Pages *make_part(Pages *whole)
{
    Pages *self = make_empty(1, whole->is_writable);

    if (self)
        hold_pages(self, &self->holds[self->hold_count++], whole);
    return self;
}

/* Its first so many bytes. */
static PyObject *take_first(Pages *whole, PyObject *size)
{
    size_t left = PyLong_AsSize_t(size);
    Pages *self = PyErr_Occurred() ? NULL : make_part(whole);

    for (size_t i = 0; self && i < whole->count && left > 0; i++) {
        shunt_segment segment = whole->segments[i];

        segment.size = segment.size < left ? segment.size : left;
        left -= segment.size;
        if (!add_segment(self, segment))
            Py_CLEAR(self);
    }
    return (PyObject *)self;
}

static bool add_page(Pages *self, shunt_segment pool, size_t page_size, PyObject *number)
{
    Py_ssize_t index = PyLong_AsSsize_t(number);

    if (index == -1 && PyErr_Occurred())
        return false;
    if (index >= 0 && (size_t)index < pool.size / page_size)
        return add_segment(
            self, (shunt_segment){(const char *)pool.data + (size_t)index * page_size, page_size});
    PyErr_Format(PyExc_IndexError, "there is no page %zd in a pool of %zu", index,
                 pool.size / page_size);
    return false;
}

/* The pages of this size with the indices in a tuple. */
static PyObject *select_pages(Pages *pool, PyObject *args)
{
    Py_ssize_t page_size;
    PyObject *indices;

    if (!PyArg_ParseTuple(args, "nO!", &page_size, &PyTuple_Type, &indices))
        return NULL;
    if (page_size <= 0 || pool->count != 1)
        return PyErr_Format(PyExc_ValueError, "pages need one array and a size above zero");

    Pages *self = make_part(pool);
    for (Py_ssize_t i = 0; self && i < PyTuple_Size(indices); i++)
        if (!add_page(self, *pool->segments, (size_t)page_size, PyTuple_GetItem(indices, i)))
            Py_CLEAR(self);
    return (PyObject *)self;
}

shunt_bulk pages_as_bulk(const Pages *pages)
{
    if (pages->count == 0)
        return shunt_bulk_of(NULL, 0);
    return pages->count == 1 ? shunt_bulk_of(pages->segments->data, pages->segments->size)
                             : shunt_bulk_of_segments(pages->segments, pages->count);
}

PyObject *pages_has_buffer(PyObject *module, PyObject *object)
{
    (void)module;
    return PyBool_FromLong(PyObject_CheckBuffer(object));
}

static PyObject *get_size(Pages *self, PyObject *unused)
{
    (void)unused;
    return PyLong_FromUnsignedLongLong(pages_as_bulk(self).size);
}

static PyObject *may_change(Pages *self, PyObject *unused)
{
    (void)unused;
    return PyBool_FromLong(self->may_change);
}

static PyObject *get_gpu(Pages *self, PyObject *unused)
{
    (void)unused;
    return PyLong_FromLong(self->gpu);
}

/* Fills it from other Pages, from an offset on. */
static PyObject *copy_from(Pages *self, PyObject *args)
{
    unsigned long long offset;
    Pages *other;

    if (!PyArg_ParseTuple(args, "O!K", types.pages, &other, &offset))
        return NULL;
    if (!self->is_writable)
        return PyErr_Format(PyExc_BufferError, "the memory is read-only");

    shunt_bulk from = pages_as_bulk(other);
    PyThreadState *thread = PyEval_SaveThread();
    shunt_status status = shunt_bulk_read(&from, offset, pages_as_bulk(self));
    PyEval_RestoreThread(thread);
    return none_or_error(status);
}

static PyMethodDef methods[] = {
    METHOD("size", get_size, METH_NOARGS),
    METHOD("may_change", may_change, METH_NOARGS),
    METHOD("gpu", get_gpu, METH_NOARGS),
    METHOD("first", take_first, METH_O),
    METHOD("select", select_pages, METH_VARARGS),
    METHOD("copy_from", copy_from, METH_VARARGS),
    {0},
};

static PyType_Slot slots[] = {
    SLOT(tp_new, pages_new), SLOT(tp_dealloc, pages_dealloc), SLOT(tp_methods, methods), {0}};

PyType_Spec pages_spec = {"shunt._core.Pages", sizeof(Pages), 0, 0, slots};
