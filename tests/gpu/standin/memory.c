/* Physical blocks, address ranges, plain allocations and what can be asked about a pointer. */
#include <fcntl.h>
#include <search.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "internal.h"

#define DEVICE_MEMORY ((size_t)64 << 30)

struct range *ranges;

static uint64_t last_buffer_id, last_block_id;
static CUdeviceptr last_freed;
static void *backed, *reserved; /* search trees; within each, no ranges overlap */

/* ---- Blocks ---- */

static const char *fabric_path(const struct block *block, char path[256])
{
    snprintf(path, 256, "%s/%s", machine.fabric_folder, block->name);
    return path;
}

static int create_file(struct block *block)
{
    unsigned long long number = 0;
    char path[256];

    if (!(block->label.handle_types & CU_MEM_HANDLE_TYPE_FABRIC))
        return memfd_create("cuda-standin", MFD_CLOEXEC);
    if (getrandom(&number, sizeof number, 0) < 0)
        return -1;
    snprintf(block->name, sizeof block->name, "%016llx", number);
    return open(fabric_path(block, path), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
}

static struct block *map_block(struct block *block, bool is_good)
{
    void *bytes =
        is_good ? mmap(NULL, block->label.size, PROT_READ | PROT_WRITE, MAP_SHARED, block->fd, 0)
                : MAP_FAILED;

    block->id = ++last_block_id;
    block->references = 1;
    if (bytes != MAP_FAILED) {
        block->bytes = bytes;
        return block;
    }
    block_release(block);
    return NULL;
}

struct block *block_new(int device, size_t size, uint32_t handle_types)
{
    if (size > DEVICE_MEMORY)
        return NULL;

    struct block *block = zeroed(sizeof *block);
    struct label *label = &block->label;

    label->gpu = machine.visible[device]->uuid;
    label->size = (size + PAGE - 1) / PAGE * PAGE;
    label->handle_types = handle_types;
    block->fd = create_file(block);
    return map_block(block, block->fd >= 0 && pwrite(block->fd, label, sizeof *label,
                                                     (off_t)label->size) == sizeof *label);
}

struct block *block_import(int fd)
{
    struct block *block = zeroed(sizeof *block);
    struct label *label = &block->label;
    struct stat file = {0};

    block->fd = fd;
    block->is_imported = true;
    fstat(fd, &file);

    off_t size = file.st_size - (off_t)sizeof *label;
    return map_block(block, size > 0 && pread(fd, label, sizeof *label, size) == sizeof *label &&
                                label->size == (uint64_t)size);
}

void block_release(struct block *block)
{
    char path[256];

    if (--block->references)
        return;
    if (block->bytes)
        munmap(block->bytes, block->label.size);
    if (block->name[0])
        unlink(fabric_path(block, path));
    if (block->fd >= 0)
        close(block->fd);
    free(block);
}

/* ---- Ranges ---- */

static CUdeviceptr map_nothing(CUdeviceptr address, size_t size, int flags)
{
    void *memory = mmap((void *)address, size, PROT_NONE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | flags, -1, 0);

    return memory == MAP_FAILED ? 0 : (CUdeviceptr)memory;
}

CUdeviceptr addresses_reserve(size_t size)
{
    size_t whole = (size + PAGE - 1) / PAGE * PAGE;
    CUdeviceptr start = last_freed ? map_nothing(last_freed, whole, 0) : 0;

    if (start == last_freed && start)
        return start;
    if (start)
        munmap((void *)start, whole);
    start = size < SIZE_MAX / 2 ? map_nothing(0, whole + GRANULE, 0) : 0;
    if (!start)
        return 0;

    size_t lead = -start % GRANULE;
    if (lead)
        munmap((void *)start, lead);
    munmap((void *)(start + lead + whole), GRANULE - lead);
    return start + lead;
}

void addresses_free(CUdeviceptr base, size_t size)
{
    munmap((void *)base, size);
    last_freed = base;
}

static int compare_ranges(const void *left, const void *right)
{
    const struct range *a = left, *b = right;

    if (a->base < b->base)
        return b->base - a->base < a->size ? 0 : -1;
    return a->base - b->base < b->size ? 0 : 1;
}

static void **tree_of(unsigned kinds)
{
    return kinds == RANGE_RESERVED ? &reserved : &backed;
}

struct range *range_add(enum range_kind kind, CUdeviceptr base, size_t size, struct block *block)
{
    struct range *range = zeroed(sizeof *range);
    int owner = block ? device_of(&block->label.gpu) : -1;
    CUcontext context = current_context();

    *range = (struct range){.next = ranges,
                            .kind = kind,
                            .base = base,
                            .size = size,
                            .buffer_id = ++last_buffer_id,
                            .context = kind & (RANGE_MAPPED | RANGE_RESERVED) ? NULL : context,
                            .device = owner >= 0 || !context ? owner : context->device,
                            .block = block};
    if (ranges)
        ranges->previous = range;
    ranges = range;
    if (!tsearch(range, tree_of(kind), compare_ranges))
        die("out of host memory");
    if (block && machine.is_accessible &&
        mmap((void *)base, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, block->fd, 0) ==
            MAP_FAILED)
        die("cannot make device memory accessible");
    return range;
}

void range_remove(struct range *range)
{
    *(range->previous ? &range->previous->next : &ranges) = range->next;
    if (range->next)
        range->next->previous = range->previous;
    tdelete(range, tree_of(range->kind), compare_ranges);
    if (range->kind == RANGE_MAPPED)
        map_nothing(range->base, range->size, MAP_FIXED);
    else if (range->kind != RANGE_REGISTERED)
        addresses_free(range->base, range->size);
    if (range->block)
        block_release(range->block);
    free(range);
}

struct range *range_at(CUdeviceptr address, unsigned kinds)
{
    struct range **found =
        tfind(&(struct range){.base = address, .size = 1}, tree_of(kinds), compare_ranges);

    return found && ((*found)->kind & kinds) ? *found : NULL;
}

struct range *range_starting_at(CUdeviceptr address, unsigned kinds)
{
    struct range *range = range_at(address, kinds);

    return range && range->base == address ? range : NULL;
}

uint8_t *resolve(CUdeviceptr address, size_t *size, int device, bool writes)
{
    const struct range *range = range_at(address, RANGE_BACKED);

    if (!range)
        return range_at(address, RANGE_RESERVED) ? NULL : (uint8_t *)address;

    size_t left = range->base + range->size - address;
    if (range->kind == RANGE_MAPPED) {
        if (!((writes ? range->writers : range->readers) & 1U << device))
            return NULL;
        *size = *size < left ? *size : left;
    }
    if (*size > left)
        return NULL;
    return range->block ? range->block->bytes + (address - range->base) : (uint8_t *)address;
}

/* ---- Allocations ---- */

static CUresult allocate(enum range_kind kind, CUdeviceptr *address, size_t size)
{
    struct block *block = NULL;

    if (size == 0)
        return CUDA_ERROR_INVALID_VALUE;
    *address = addresses_reserve(size);
    if (!*address)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (kind == RANGE_DEVICE)
        block = block_new(current_context()->device, size, 0);
    if (kind == RANGE_DEVICE ? !block : mprotect((void *)*address, size, PROT_READ | PROT_WRITE)) {
        addresses_free(*address, size);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    range_add(kind, *address, size, block);
    return CUDA_SUCCESS;
}

static CUresult release(CUdeviceptr address, unsigned kinds)
{
    struct range *range = range_starting_at(address, kinds);

    if (!range)
        return CUDA_ERROR_INVALID_VALUE;
    range_remove(range);
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size)
{
    ENTER(NEED_CONTEXT);
    return allocate(RANGE_DEVICE, address, size);
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags)
{
    ENTER(NEED_CONTEXT);
    return flags ? allocate(RANGE_MANAGED, address, size) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemFree(CUdeviceptr address)
{
    ENTER(NEED_CONTEXT);
    forbid_to_shunt(CALLER, "Shunt called cuMemFree, which may synchronise the device");
    return release(address, RANGE_DEVICE | RANGE_MANAGED);
}

/* Memory of a pool belongs to no context. It is there at once, and must be idle when freed. */
CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream)
{
    ENTER(NEED_CONTEXT);
    (void)stream;

    CUresult result = allocate(RANGE_DEVICE, address, size);
    if (result == CUDA_SUCCESS)
        range_at(*address, RANGE_DEVICE)->context = NULL;
    return result;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
    ENTER(NEED_CONTEXT);
    (void)stream;
    return release(address, RANGE_DEVICE);
}

CUresult cuMemAllocHost(void **data, size_t size)
{
    CUdeviceptr address = 0;

    ENTER(NEED_CONTEXT);
    CUresult result = allocate(RANGE_PINNED, &address, size);
    *data = (void *)address;
    return result;
}

CUresult cuMemFreeHost(void *data)
{
    ENTER(NEED_CONTEXT);
    return release((CUdeviceptr)data, RANGE_PINNED);
}

CUresult cuMemHostRegister(void *data, size_t size, unsigned flags)
{
    ENTER(NEED_CONTEXT);
    (void)flags;
    for (const struct range *range = ranges; range; range = range->next)
        if ((CUdeviceptr)data < range->base + range->size && range->base < (CUdeviceptr)data + size)
            return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    range_add(RANGE_REGISTERED, (CUdeviceptr)data, size, NULL);
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *data)
{
    ENTER(NEED_CONTEXT);
    return release((CUdeviceptr)data, RANGE_REGISTERED);
}

/* ---- Questions ---- */

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *size, CUdeviceptr address)
{
    ENTER(NEED_CONTEXT);
    const struct range *range = range_at(address, RANGE_BACKED);

    if (!range)
        return CUDA_ERROR_NOT_FOUND;
    if (base)
        *base = range->base;
    if (size)
        *size = range->size;
    return CUDA_SUCCESS;
}

static CUresult describe(void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
    static const struct range nothing = {.device = CU_DEVICE_INVALID};
    const struct range *range = range_at(address, RANGE_BACKED);
    const struct range *outer = range_at(address, RANGE_RESERVED);

    range = range ? range : &nothing;
    outer = outer ? outer : range;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        *(CUcontext *)value = range->context;
        break;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(unsigned *)value = range->kind & RANGE_ON_HOST ? CU_MEMORYTYPE_HOST
                             : range->kind               ? CU_MEMORYTYPE_DEVICE
                                                         : 0;
        break;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        *(unsigned long long *)value = machine.has_one_id ? outer->buffer_id : range->buffer_id;
        break;
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
        *(unsigned long long *)value = range->block ? range->block->id : 0;
        break;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        *(unsigned *)value = range->kind == RANGE_MANAGED;
        break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *(int *)value = range->device;
        break;
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE: /* false for all, as in some drivers */
        *(unsigned *)value = 0;
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        *(CUdeviceptr *)value = outer->base;
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        *(size_t *)value = outer->size;
        break;
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        *(uint64_t *)value = range->block ? range->block->label.handle_types : 0;
        break;
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
    ENTER(NEED_INIT);
    return range_at(address, RANGE_BACKED) ? describe(value, attribute, address)
                                           : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values,
                                CUdeviceptr address)
{
    CUresult result = CUDA_SUCCESS;

    ENTER(NEED_INIT);
    for (unsigned i = 0; i < count && result == CUDA_SUCCESS; i++)
        result = describe(values[i], attributes[i], address);
    return result;
}

CUresult cuMemGetHandleForAddressRange(void *fd, CUdeviceptr address, size_t size,
                                       CUmemRangeHandleType type, unsigned long long flags)
{
    ENTER(NEED_CONTEXT);
    const struct range *range = range_at(address, RANGE_DEVICE | RANGE_MAPPED);

    if (!machine.has_dmabuf)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (!range || type != CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD || flags || (address | size) % PAGE ||
        size > range->base + range->block->label.size - address)
        return CUDA_ERROR_INVALID_VALUE;

    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", range->block->fd);
    *(int *)fd = open(path, O_RDWR | O_CLOEXEC);
    if (*(int *)fd < 0)
        return CUDA_ERROR_OUT_OF_MEMORY;
    lseek(*(int *)fd, (off_t)(address - range->base), SEEK_SET);
    return CUDA_SUCCESS;
}
