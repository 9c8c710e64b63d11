#include "cuda/imports.h"

#include <pthread.h>

#include "cuda/buffer.h"

struct import {
    struct import *next;
    struct origin origin;
    struct gpu *gpu; /* whose context opens it */
    int fd;          /* until it is opened */
    unsigned holds, uses;
    CUdeviceptr base; /* 0 while it is closed */
    size_t size;
    uint64_t users; /* a bit for each GPU that has access */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct import *imports;

/* ---- With the lock held ---- */

static struct import *add(const struct origin *origin, struct gpu *gpu)
{
    struct import *import = malloc(sizeof *import);

    if (import) {
        *import = (struct import){.next = imports, .origin = *origin, .gpu = gpu, .fd = -1};
        imports = import;
    }
    return import;
}

static void close_mapping(struct import *import)
{
    struct visit visit;

    if (import->base && gpu_enter(import->gpu, &visit) == SHUNT_OK) {
        if (import->origin.way == WAY_LEGACY)
            driver.cuIpcCloseMemHandle(import->base);
        else
            vmm_unmap(import->base, import->size);
        gpu_leave(&visit);
    }
    import->base = 0;
}

static void drop_if_idle(struct import *import)
{
    struct import **link = &imports;

    if (import->holds || import->uses)
        return;
    while (*link != import)
        link = &(*link)->next;
    *link = import->next;
    close_mapping(import);
    if (import->fd >= 0)
        close_passed(import->fd);
    free(import);
}

static bool is_same_process(const struct origin *a, const struct origin *b)
{
    return memcmp(&a->process, &b->process, sizeof a->process) == 0;
}

/* What the sender had at these addresses before is freed, and can make the open ALREADY_MAPPED. */
static void close_predecessors(const struct origin *origin)
{
    for (struct import *import = imports; import; import = import->next) {
        const struct origin *old = &import->origin;

        if (old->way == WAY_LEGACY && !import->uses && is_same_process(old, origin) &&
            old->buffer_id != origin->buffer_id &&
            (old->base - origin->base < origin->size || origin->base - old->base < old->size))
            close_mapping(import);
    }
}

static shunt_status open_legacy(struct import *import)
{
    CUdeviceptr base, start = 0;
    CUipcMemHandle handle;
    size_t size = 0;

    close_predecessors(&import->origin);
    memcpy(&handle, import->origin.handle, sizeof handle);

    shunt_status status =
        driver_check(driver.cuIpcOpenMemHandle(&base, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
                     "cuIpcOpenMemHandle");
    if (status != SHUNT_OK)
        return status;
    /* The size is the driver's word, not the peer's. */
    status = driver_check(driver.cuMemGetAddressRange(&start, &size, base), "cuMemGetAddressRange");
    if (status != SHUNT_OK) {
        driver.cuIpcCloseMemHandle(base);
        return status;
    }
    import->base = base;
    import->size = start + size - base;
    return SHUNT_OK;
}

/* It takes the handle. The driver refuses a size that the memory does not have. */
static shunt_status map_handle(struct import *import, CUmemGenericAllocationHandle handle,
                               size_t size)
{
    shunt_status status = vmm_map(handle, size, import->gpu, &import->base);

    import->size = size;
    driver.cuMemRelease(handle);
    return status;
}

static shunt_status open_vmm(struct import *import, size_t size)
{
    CUmemGenericAllocationHandle handle;
    CUresult result =
        import->origin.way == WAY_FABRIC
            ? driver.cuMemImportFromShareableHandle(&handle, import->origin.handle,
                                                    CU_MEM_HANDLE_TYPE_FABRIC)
            : driver.cuMemImportFromShareableHandle(&handle, (void *)(intptr_t)import->fd,
                                                    CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    shunt_status status = driver_check(result, "cuMemImportFromShareableHandle");

    if (status == SHUNT_OK)
        status = map_handle(import, handle, size);
    if (status == SHUNT_OK && import->fd >= 0) {
        close(import->fd);
        import->fd = -1;
    }
    return status;
}

static shunt_status give_access(struct import *import, size_t size, struct gpu *user)
{
    struct visit visit;
    shunt_status status = gpu_enter(user, &visit);

    if (status != SHUNT_OK)
        return status;
    if (import->base) {
        status = vmm_allow(import->base, import->size, user);
    } else if (import->origin.way == WAY_LEGACY) {
        status = open_legacy(import);
    } else {
        import->gpu = user;
        status = open_vmm(import, size);
    }
    if (status == SHUNT_OK)
        import->users |= (uint64_t)1 << user->ordinal;
    gpu_leave(&visit);
    return status;
}

/* ---- Entry points ---- */

/* What this reads never changes. A legacy handle is opened once for each GPU, the others once. */
bool import_serves(const struct import *import, const struct origin *origin, const struct gpu *user)
{
    const struct origin *own = &import->origin;

    if (own->way != origin->way || own->way == WAY_DESCRIPTOR)
        return own->way == origin->way;
    return own->buffer_id == origin->buffer_id && is_same_process(own, origin) &&
           memcmp(own->handle, origin->handle, HANDLE_SIZE) == 0 &&
           (own->way != WAY_LEGACY || import->gpu == user);
}

struct import *import_hold(const struct origin *origin, struct gpu *user)
{
    pthread_mutex_lock(&lock);

    struct import *import = imports;
    while (import && !import_serves(import, origin, user))
        import = import->next;
    import = import ? import : add(origin, user);
    if (import)
        import->holds++;
    pthread_mutex_unlock(&lock);
    return import;
}

struct import *import_hold_descriptor(int fd)
{
    pthread_mutex_lock(&lock);

    struct import *import = add(&(struct origin){.way = WAY_DESCRIPTOR}, NULL);
    if (import) {
        import->holds = 1;
        import->fd = fd;
    } else {
        close_passed(fd);
    }
    pthread_mutex_unlock(&lock);
    return import;
}

void import_release(struct import *import)
{
    pthread_mutex_lock(&lock);
    import->holds--;
    drop_if_idle(import);
    pthread_mutex_unlock(&lock);
}

shunt_status import_use(struct import *import, const struct origin *origin, struct gpu *user,
                        CUdeviceptr *base)
{
    shunt_status status = SHUNT_OK;

    pthread_mutex_lock(&lock);
    if (!import->base || !(import->users >> user->ordinal & 1))
        status = give_access(import, origin->size, user);
    if (status == SHUNT_OK && origin->size > import->size)
        status = process_host->error(SHUNT_DATA_LOSS, "the peer overstated an allocation's size");
    import->uses += status == SHUNT_OK;
    *base = import->base;
    pthread_mutex_unlock(&lock);
    return status;
}

void import_unuse(struct import *import)
{
    pthread_mutex_lock(&lock);
    import->uses--;
    drop_if_idle(import);
    pthread_mutex_unlock(&lock);
}

static shunt_status map_again(const struct buffer *buffer, struct import **made)
{
    CUmemGenericAllocationHandle handle;

    if (driver.cuMemRetainAllocationHandle(&handle, (void *)buffer->base) != CUDA_SUCCESS)
        return SHUNT_OK; /* a pool's */

    struct import *import = add(&(struct origin){.way = WAY_POINTER}, buffer->gpu);
    if (!import) {
        driver.cuMemRelease(handle);
        return out_of_memory(process_host);
    }

    shunt_status status = map_handle(import, handle, buffer->size);
    import->uses = status == SHUNT_OK;
    *made = import->uses ? import : NULL;
    drop_if_idle(import);
    return status;
}

shunt_status import_use_own(const void *data, struct import **import, const void **view)
{
    struct buffer buffer;
    struct visit visit;

    *import = NULL;
    *view = data;
    if (!buffer_find(data, &buffer) || buffer.context)
        return SHUNT_OK;

    shunt_status status = gpu_enter(buffer.gpu, &visit);
    if (status != SHUNT_OK)
        return status;
    pthread_mutex_lock(&lock);
    status = map_again(&buffer, import);
    if (*import)
        *view = (const void *)((*import)->base + ((CUdeviceptr)data - buffer.base));
    pthread_mutex_unlock(&lock);
    gpu_leave(&visit);
    return status;
}
