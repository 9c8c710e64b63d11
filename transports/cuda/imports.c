#include "cuda/imports.h"

#include <pthread.h>

#include "cuda/buffer.h"
#include "descriptors.h"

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

/* A child has none of its parent's mappings, and must not inherit the lock held. */
static void forget_imports(void)
{
    pthread_mutex_init(&lock, NULL);
    imports = NULL;
}

__attribute__((constructor)) static void install_fork_handler(void)
{
    pthread_atfork(NULL, NULL, forget_imports);
}

/* ---- Closing, which can wait for the GPU, and so is never done with the lock held ---- */

static void close_mapping(const struct import *import)
{
    struct gpu_scope scope;

    if (!import->base || gpu_enter(import->gpu, &scope) != SHUNT_OK)
        return;
    if (import->origin.way == WAY_LEGACY)
        driver.cuIpcCloseMemHandle(import->base);
    else
        vmm_unmap(import->base, import->size);
    gpu_leave(&scope);
}

/* Takes one off `count`, which is its holds or its uses. */
static void let_go(struct import *import, unsigned *count)
{
    struct import **link = &imports;

    pthread_mutex_lock(&lock);
    --*count;

    bool is_idle = !import->holds && !import->uses;
    if (is_idle) {
        while (*link != import)
            link = &(*link)->next;
        *link = import->next;
    }
    pthread_mutex_unlock(&lock);
    if (!is_idle)
        return;
    close_mapping(import);
    if (import->fd >= 0)
        close_passed(import->fd);
    free(import);
}

static bool is_same_process(const struct origin *a, const struct origin *b)
{
    return memcmp(&a->process, &b->process, sizeof a->process) == 0;
}

static bool is_same_buffer(const struct origin *a, const struct origin *b)
{
    return a->buffer_id == b->buffer_id && a->base == b->base && a->size == b->size;
}

static bool is_predecessor(const struct import *import, const struct origin *origin)
{
    const struct origin *old = &import->origin;

    return old->way == WAY_LEGACY && import->base && !import->uses &&
           is_same_process(old, origin) && !is_same_buffer(old, origin) &&
           (old->base - origin->base < origin->size || origin->base - old->base < old->size);
}

/* What the sender had at these addresses before is freed, and can make the open ALREADY_MAPPED. */
static void close_predecessors(const struct origin *origin)
{
    struct import taken;

    do {
        pthread_mutex_lock(&lock);

        struct import *import = imports;
        while (import && !is_predecessor(import, origin))
            import = import->next;
        taken = import ? *import : (struct import){0};
        if (import)
            import->base = 0;
        pthread_mutex_unlock(&lock);
        close_mapping(&taken);
    } while (taken.base);
}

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

static bool is_open(const struct import *import, const struct gpu *user)
{
    return import->base && (import->users >> user->ordinal & 1);
}

/* The driver has no one code for a handle whose memory has been freed. */
static shunt_status check_open(CUresult result, const char *call)
{
    shunt_status status = driver_check(result, call);

    switch (result) {
    case CUDA_SUCCESS:
    case CUDA_ERROR_OUT_OF_MEMORY:
    case CUDA_ERROR_INVALID_DEVICE:
    case CUDA_ERROR_PEER_ACCESS_UNSUPPORTED:
    case CUDA_ERROR_TOO_MANY_PEERS:
    case CUDA_ERROR_NOT_PERMITTED:
    case CUDA_ERROR_NOT_SUPPORTED:
        return status;
    default:
        return SHUNT_ABORTED;
    }
}

static shunt_status open_legacy(struct import *import)
{
    CUdeviceptr base, start = 0;
    CUipcMemHandle handle;
    size_t size = 0;

    memcpy(&handle, import->origin.handle, sizeof handle);

    shunt_status status =
        check_open(driver.cuIpcOpenMemHandle(&base, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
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
    shunt_status status =
        vmm_map(handle, size, import->gpu, CU_MEM_ACCESS_FLAGS_PROT_READWRITE, &import->base);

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
    shunt_status status = check_open(result, "cuMemImportFromShareableHandle");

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
    struct gpu_scope scope;
    shunt_status status = gpu_enter(user, &scope);

    if (status != SHUNT_OK)
        return status;
    if (import->base) {
        status = vmm_allow(import->base, import->size, user, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    } else if (import->origin.way == WAY_LEGACY) {
        status = open_legacy(import);
    } else {
        import->gpu = user;
        status = open_vmm(import, size);
    }
    if (status == SHUNT_OK)
        import->users |= (uint64_t)1 << user->ordinal;
    gpu_leave(&scope);
    return status;
}

/* ---- Entry points ---- */

/* What this reads never changes. A legacy handle is opened once for each GPU, the others once. */
bool import_serves(const struct import *import, const struct origin *origin, const struct gpu *user)
{
    const struct origin *own = &import->origin;

    if (own->way != origin->way || !is_same_buffer(own, origin))
        return false;
    if (own->way == WAY_DESCRIPTOR)
        return true; /* only the lane that it came on holds it */
    return is_same_process(own, origin) && memcmp(own->handle, origin->handle, HANDLE_SIZE) == 0 &&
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

struct import *import_hold_descriptor(const struct origin *origin, int fd)
{
    pthread_mutex_lock(&lock);

    struct import *import = add(origin, NULL);
    if (import) {
        import->holds = 1;
        import->fd = fd;
    }
    pthread_mutex_unlock(&lock);
    if (!import)
        close_passed(fd);
    return import;
}

void import_release(struct import *import)
{
    let_go(import, &import->holds);
}

bool import_is_open(const struct import *import, const struct gpu *user)
{
    pthread_mutex_lock(&lock);

    bool answer = is_open(import, user);
    pthread_mutex_unlock(&lock);
    return answer;
}

shunt_status import_use(struct import *import, const struct origin *origin, struct gpu *user,
                        CUdeviceptr *base)
{
    shunt_status status = SHUNT_OK;

    if (origin->way == WAY_LEGACY && !import_is_open(import, user))
        close_predecessors(origin);
    pthread_mutex_lock(&lock);
    if (!is_open(import, user))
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
    let_go(import, &import->uses);
}

static shunt_status map_again(const struct buffer *buffer, struct import **made)
{
    CUmemGenericAllocationHandle handle;

    if (driver.cuMemRetainAllocationHandle(&handle, (void *)buffer->base) != CUDA_SUCCESS)
        return SHUNT_OK; /* a pool's */
    pthread_mutex_lock(&lock);

    struct import *import = add(&(struct origin){.way = WAY_POINTER}, buffer->gpu);
    pthread_mutex_unlock(&lock);
    if (!import) {
        driver.cuMemRelease(handle);
        return out_of_memory(process_host);
    }
    import->uses = 1; /* of one that is by pointer, other threads read only the origin */

    shunt_status status = map_handle(import, handle, buffer->size);
    if (status == SHUNT_OK)
        *made = import;
    else
        import_unuse(import);
    return status;
}

shunt_status import_use_own(const void *data, struct import **import, const void **view)
{
    struct buffer buffer;
    struct gpu_scope scope;

    *import = NULL;
    *view = data;
    if (!buffer_find(data, &buffer) || buffer.context)
        return SHUNT_OK;

    shunt_status status = gpu_enter(buffer.gpu, &scope);
    if (status != SHUNT_OK)
        return status;
    status = map_again(&buffer, import);
    if (*import)
        *view = (const void *)((*import)->base + ((CUdeviceptr)data - buffer.base));
    gpu_leave(&scope);
    return status;
}
