/* <shunt/memory.h> */
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/error.h"
#include "memory/copy.h"
#include "memory/kinds.h"
#include "memory/regions.h"
#include "process/fork.h"
#include "process/log.h"
#include "process/standard_streams.h"
#include "sched/warnings.h"

/* The last leaves this process's mapping the only one that can ever write. */
enum {
    SEALS = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL | F_SEAL_FUTURE_WRITE
};

static void close_memfd(shunt_allocation *allocation)
{
    if (!allocation->has_fd)
        return;
    fork_forgets(allocation->fd);
    close(allocation->fd);
    allocation->has_fd = false;
}

static shunt_status allocate_shared(shunt_allocation *allocation)
{
    void *base = MAP_FAILED;

    reserve_standard_streams();
    allocation->fd = memfd_create("shunt-region", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    allocation->has_fd = allocation->fd >= 0;
    if (allocation->has_fd && fork_closes(allocation->fd) &&
        ftruncate(allocation->fd, (off_t)allocation->size) == 0)
        base = mmap(NULL, allocation->size, PROT_READ | PROT_WRITE, MAP_SHARED, allocation->fd, 0);
    if (base == MAP_FAILED) {
        shunt_status status =
            error_system(errno, "cannot allocate %zu shared bytes", (size_t)allocation->size);

        close_memfd(allocation);
        return status;
    }
    allocation->base = base;
    if (fcntl(allocation->fd, F_ADD_SEALS, SEALS) != 0) {
        log_rationed(
            SHUNT_LOG_WARN,
            "peers will get copies of a region, not a mapping: it cannot be sealed against "
            "their writes, which takes Linux 5.1: %s",
            errno_text(errno));
        close_memfd(allocation);
    }
    return SHUNT_OK;
}

static shunt_status allocate_private(shunt_allocation *allocation, rlim_t file_size_limit)
{
    static atomic_bool has_warned;
    size_t size = allocation->size;
    void *base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (base == MAP_FAILED)
        return error_system(errno, "cannot allocate %zu bytes", size);
    allocation->base = base;
    log_line(atomic_exchange(&has_warned, true) ? SHUNT_LOG_INFO : SHUNT_LOG_WARN,
             "shunt_mem_alloc() gives private memory, so peers will get copies, not a mapping: "
             "%zu bytes exceed the file size limit of %llu; raise ulimit -f",
             size, (unsigned long long)file_size_limit);
    return SHUNT_OK;
}

/* The file size limit applies to a memfd too, and growing one past it raises SIGXFSZ. */
static shunt_status allocate_on_host(size_t size, shunt_allocation *allocation)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};

    allocation->size = (size + page - 1) / page * page;
    getrlimit(RLIMIT_FSIZE, &limit);

    shunt_status status = allocation->size > limit.rlim_cur
                              ? allocate_private(allocation, limit.rlim_cur)
                              : allocate_shared(allocation);
    if (status == SHUNT_OK) {
        madvise(allocation->base, allocation->size, MADV_DONTFORK);
        madvise(allocation->base, allocation->size, MADV_HUGEPAGE);
    }
    return status;
}

static shunt_status allocate_on_device(size_t size, shunt_allocation *allocation)
{
    uint32_t kind = SHUNT_DEVICE_KIND(allocation->device);

    if (!memory_kind_name(kind))
        return shunt_error(SHUNT_INVALID_ARGUMENT,
                           "%#x is no device; use SHUNT_HOST or SHUNT_CUDA()", allocation->device);

    const shunt_memory_ops *ops = memory_kind(kind);
    allocation->size = size;
    return ops ? ops->allocate(SHUNT_DEVICE_INDEX(allocation->device), size, &allocation->base)
               : SHUNT_UNAVAILABLE;
}

static void deallocate(shunt_allocation *allocation)
{
    if (allocation->device != SHUNT_HOST) {
        memory_kind(SHUNT_DEVICE_KIND(allocation->device))->free(allocation->base);
        return;
    }
    munmap(allocation->base, allocation->size);
    close_memfd(allocation);
}

static shunt_status check_size(size_t size)
{
    if (size == 0 || size > PTRDIFF_MAX / 2)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "memory cannot have a size of %zu", size);
    return SHUNT_OK;
}

shunt_status shunt_mem_alloc(shunt_device device, size_t size, void **data)
{
    shunt_allocation allocation = {.device = device};
    shunt_status status = check_size(size);

    *data = NULL;
    if (status == SHUNT_OK)
        status = device == SHUNT_HOST ? allocate_on_host(size, &allocation)
                                      : allocate_on_device(size, &allocation);
    if (status != SHUNT_OK)
        return status;
    status = regions_add(&allocation, REGION_ALLOCATED);
    if (status == SHUNT_OK)
        *data = allocation.base;
    else
        deallocate(&allocation);
    return status;
}

void shunt_mem_free(void *data)
{
    if (data && !regions_free(data, deallocate))
        log_line(SHUNT_LOG_ERROR,
                 "shunt_mem_free(%p): this process's shunt_mem_alloc() did not "
                 "give that, or it has been freed",
                 data);
}

static shunt_status check_device_range(shunt_allocation *first, const void *data, size_t size)
{
    const shunt_memory_ops *ops = memory_kind(SHUNT_DEVICE_KIND(first->device));
    shunt_status status = memory_check_known(first);

    if (status != SHUNT_OK || allocation_clip(first, data, size) == size)
        return status;
    memset(first->identity, 0, sizeof first->identity); /* it would name the first mapping only */
    if (ops->is_contiguous && ops->is_contiguous(data, size))
        return SHUNT_OK;
    return shunt_error(SHUNT_INVALID_ARGUMENT,
                       "the %zu bytes at %p do not lie in one GPU allocation, nor in adjacent "
                       "mappings of one reservation; register each by itself",
                       size, data);
}

shunt_status shunt_mem_register(void *data, size_t size)
{
    shunt_allocation allocation;
    shunt_status status = check_size(size);

    if (status != SHUNT_OK)
        return status;
    if (!data || (uintptr_t)data + size < size)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "there are no %zu bytes at %p", size, data);
    if (memory_classify(data, &allocation) &&
        (status = check_device_range(&allocation, data, size)) != SHUNT_OK)
        return status;
    allocation.base = data;
    allocation.size = size;
    return regions_add(&allocation, REGION_REGISTERED);
}

shunt_status shunt_mem_unregister(void *data)
{
    if (!regions_remove(data, REGION_REGISTERED))
        return shunt_error(SHUNT_NOT_FOUND, "no registration starts at %p", data);
    return SHUNT_OK;
}

void shunt_mem_release(const void *data)
{
    shunt_allocation allocation;

    memory_find(data, &allocation);
    /* GPU memory that has been unmapped looks like the host's, but lanes know it by its address. */
    if (!allocation.size && data && memory_kind_in_use(SHUNT_MEMORY_CUDA))
        allocation = (shunt_allocation){(void *)data, 1, .device = SHUNT_CUDA(0)};
    if (allocation.size)
        memory_caches_forget(&allocation);
}

shunt_device shunt_mem_device(const void *data)
{
    shunt_allocation allocation;

    memory_find(data, &allocation);
    return allocation.device;
}

shunt_status shunt_mem_copy(void *to, const void *from, size_t size)
{
    shunt_bulk target = shunt_bulk_of(to, size), source = shunt_bulk_of(from, size);

    return size ? copy_value(&target, &source, 0) : SHUNT_OK;
}
