/* Legacy handles, and virtual memory management with its descriptors and fabric handles. */
#include <fcntl.h>
#include <sys/stat.h>

#include "internal.h"

long standin_imports(void)
{
    long count = 0;

    pthread_mutex_lock(&machine.lock);
    for (const struct range *range = ranges; range; range = range->next)
        count += range->block && range->block->is_imported;
    pthread_mutex_unlock(&machine.lock);
    return count;
}

/* ---- Legacy handles ---- */

static uint64_t pid_namespace(void)
{
    struct stat file;

    return stat("/proc/self/ns/pid", &file) == 0 ? file.st_ino : 0;
}

static uint64_t inode_of(int fd)
{
    struct stat file;

    return fstat(fd, &file) == 0 ? file.st_ino : 0;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address)
{
    ENTER(NEED_CONTEXT);
    const struct range *range = range_at(address, RANGE_DEVICE);

    if (!range)
        return CUDA_ERROR_INVALID_VALUE;

    struct legacy_handle own = {.pid_namespace = pid_namespace(),
                                .inode = inode_of(range->block->fd),
                                .base = range->base,
                                .buffer_id = range->buffer_id,
                                .pid = getpid(),
                                .fd = range->block->fd};
    memset(handle, 0, sizeof *handle);
    memcpy(handle, &own, sizeof own);
    return CUDA_SUCCESS;
}

static struct block *open_block(const struct legacy_handle *origin)
{
    struct stat file;
    char path[64];

    snprintf(path, sizeof path, "/proc/%d/fd/%d", origin->pid, origin->fd);
    if (stat(path, &file) != 0 || !S_ISREG(file.st_mode) || file.st_ino != origin->inode)
        return NULL; /* to open a terminal or a pipe could disturb it */

    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd >= 0 && inode_of(fd) == origin->inode)
        return block_import(fd);
    if (fd >= 0)
        close(fd);
    return NULL;
}

/* An earlier open that stands in the way: of the same memory, or of what was at its address. */
static struct range *find_opened(const struct legacy_handle *origin, int device)
{
    for (struct range *range = ranges; range; range = range->next)
        if (range->kind == RANGE_OPENED && range->context->device == device &&
            range->origin.pid == origin->pid && origin->base - range->origin.base < range->size)
            return range;
    return NULL;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags)
{
    struct legacy_handle origin;

    ENTER(NEED_CONTEXT);
    memcpy(&origin, &handle, sizeof origin);
    if (flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS || origin.pid_namespace != pid_namespace())
        return CUDA_ERROR_INVALID_VALUE;
    if (origin.pid == getpid())
        return CUDA_ERROR_INVALID_CONTEXT;

    struct range *range = find_opened(&origin, current_context()->device);
    if (range && (range->origin.inode != origin.inode || range->context != current_context()))
        return CUDA_ERROR_ALREADY_MAPPED;
    if (!range) {
        struct block *block = open_block(&origin);

        if (!block)
            return CUDA_ERROR_INVALID_HANDLE;

        bool is_reached = can_reach(current_context()->device, &block->label.gpu);
        CUdeviceptr base = is_reached ? addresses_reserve(block->label.size) : 0;
        if (!base) {
            block_release(block);
            return is_reached ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
        }
        range = range_add(RANGE_OPENED, base, block->label.size, block);
        range->origin = origin;
    }
    range->opens++;
    *address = range->base;
    return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address)
{
    ENTER(NEED_CONTEXT);
    struct range *range = range_starting_at(address, RANGE_OPENED);

    if (!range || range->context != current_context())
        die("cuIpcCloseMemHandle of what this context has not opened");
    if (--range->opens == 0)
        range_remove(range);
    return CUDA_SUCCESS;
}

/* ---- Physical memory ---- */

static struct block *block_of(CUmemGenericAllocationHandle handle)
{
    return (struct block *)(uintptr_t)handle;
}

static CUresult check_fabric(void)
{
    if (!machine.fabric_folder[0])
        return CUDA_ERROR_NOT_SUPPORTED;
    return access("/dev/nvidia-caps-imex-channels/channel0", R_OK | W_OK) == 0
               ? CUDA_SUCCESS
               : CUDA_ERROR_NOT_PERMITTED;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option)
{
    ENTER(NEED_DRIVER);
    (void)option;
    *granularity = GRANULE;
    return is_device(properties->location.id) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    uint32_t types = properties->requestedHandleTypes;

    ENTER(NEED_CONTEXT);
    if (flags || !size || size % GRANULE || properties->type != CU_MEM_ALLOCATION_TYPE_PINNED ||
        properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
        !is_device(properties->location.id))
        return CUDA_ERROR_INVALID_VALUE;
    if ((types & CU_MEM_HANDLE_TYPE_FABRIC) && check_fabric() != CUDA_SUCCESS)
        die("a fabric allocation was tried without the attribute or an IMEX channel");
    if ((types & CU_MEM_HANDLE_TYPE_FABRIC) && access(machine.fabric_folder, F_OK) != 0)
        return CUDA_ERROR_NOT_PERMITTED;
    *handle = (uintptr_t)block_new(properties->location.id, size, types);
    return *handle ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address)
{
    ENTER(NEED_CONTEXT);
    const struct range *range = range_at((CUdeviceptr)address, RANGE_MAPPED);

    if (!range)
        return CUDA_ERROR_INVALID_VALUE;
    range->block->references++;
    *handle = (uintptr_t)range->block;
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    ENTER(NEED_CONTEXT);
    block_release(block_of(handle));
    return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *shareable, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags)
{
    const struct block *block = block_of(handle);

    ENTER(NEED_CONTEXT);
    if (flags || !(block->label.handle_types & type) || block->is_imported)
        return CUDA_ERROR_INVALID_VALUE;
    if (type == CU_MEM_HANDLE_TYPE_FABRIC) {
        memset(shareable, 0, sizeof(CUmemFabricHandle));
        memcpy(shareable, block->name, sizeof block->name);
        return CUDA_SUCCESS;
    }
    *(int *)shareable = fcntl(block->fd, F_DUPFD_CLOEXEC, 0);
    return *(int *)shareable < 0 ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *shareable,
                                        CUmemAllocationHandleType type)
{
    char path[256];
    int fd;

    ENTER(NEED_CONTEXT);
    if (type == CU_MEM_HANDLE_TYPE_FABRIC) {
        if (check_fabric() != CUDA_SUCCESS)
            return check_fabric();
        snprintf(path, sizeof path, "%s/%.16s", machine.fabric_folder, (const char *)shareable);
        fd = open(path, O_RDWR | O_CLOEXEC);
    } else {
        fd = fcntl((int)(intptr_t)shareable, F_DUPFD_CLOEXEC, 0);
    }
    *handle = fd < 0 ? 0 : (uintptr_t)block_import(fd);
    return *handle ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* ---- Virtual addresses ---- */

static bool has_mapping_in(CUdeviceptr base, size_t size)
{
    for (size_t at = 0; at < size; at += GRANULE)
        if (range_at(base + at, RANGE_MAPPED))
            return true;
    return false;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags)
{
    ENTER(NEED_CONTEXT);
    (void)hint;
    if (flags || !size || size % GRANULE || alignment > GRANULE)
        return CUDA_ERROR_INVALID_VALUE;
    *address = addresses_reserve(size);
    if (!*address)
        return CUDA_ERROR_OUT_OF_MEMORY;
    range_add(RANGE_RESERVED, *address, size, NULL);
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size)
{
    ENTER(NEED_CONTEXT);
    struct range *range = range_starting_at(address, RANGE_RESERVED);

    if (!range || range->size != size || has_mapping_in(address, size))
        die("cuMemAddressFree of what is not a whole, unmapped reservation");
    range_remove(range);
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    struct block *block = block_of(handle);

    ENTER(NEED_CONTEXT);
    const struct range *outer = range_at(address, RANGE_RESERVED);

    if (flags || offset || address % GRANULE || size != block->label.size || !outer ||
        size > outer->base + outer->size - address || has_mapping_in(address, size))
        return CUDA_ERROR_INVALID_VALUE;
    block->references++;
    range_add(RANGE_MAPPED, address, size, block);
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size)
{
    ENTER(NEED_CONTEXT);
    while (size) {
        struct range *range = range_starting_at(address, RANGE_MAPPED);

        if (!range || range->size > size)
            die("cuMemUnmap of what is not whole mappings");
        address += range->size;
        size -= range->size;
        range_remove(range);
    }
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access,
                        size_t count)
{
    ENTER(NEED_CONTEXT);
    while (size) {
        struct range *range = range_starting_at(address, RANGE_MAPPED);

        if (!range || range->size > size)
            return CUDA_ERROR_INVALID_VALUE;
        for (size_t i = 0; i < count; i++) {
            int device = access[i].location.id;

            if (!is_device(device) || !can_reach(device, &range->block->label.gpu))
                return CUDA_ERROR_INVALID_DEVICE;
            range->readers &= ~(1U << device);
            range->writers &= ~(1U << device);
            if (access[i].flags != CU_MEM_ACCESS_FLAGS_PROT_NONE)
                range->readers |= 1U << device;
            if (access[i].flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
                range->writers |= 1U << device;
        }
        address += range->size;
        size -= range->size;
    }
    return CUDA_SUCCESS;
}
