#include "cuda/ipc/imports.h"

#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "cuda/buffer.h"
#include "cuda/ipc/expiry.h"
#include "cuda/retire.h"
#include "cuda/threads.h"
#include "descriptors.h"

/* How soon one whose time is up, but that is in use, is looked at again. */
#define IN_USE_DELAY SHUNT_SECOND

struct import {
    TAILQ_ENTRY(import) link;
    struct origin origin;
    struct gpu *gpu; /* whose context opens it */
    struct gpu *_Atomic viewer;
    int fd; /* until it is opened */
    unsigned holds, uses;
    CUdeviceptr base; /* 0 while it is closed */
    size_t size;
    uint64_t users; /* a bit for each GPU that has access */
    shunt_time until;
    bool has_expired;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static TAILQ_HEAD(, import) imports = TAILQ_HEAD_INITIALIZER(imports);
static size_t import_count;
static void *by_handle; /* a tsearch() tree */
static _Atomic uint64_t expired_count;

/* A child has none of its parent's mappings, and must not inherit the lock held. */
static void forget_imports(void)
{
    pthread_mutex_init(&lock, NULL);
    TAILQ_INIT(&imports);
    import_count = 0;
    by_handle = NULL;
}

__attribute__((constructor)) static void install_fork_handler(void)
{
    pthread_atfork(NULL, NULL, forget_imports);
}

/* ---- Telling them apart ---- */

static bool has_handle(const struct origin *origin)
{
    return origin->way == WAY_LEGACY || origin->way == WAY_FABRIC;
}

/* A descriptor needs no more than its place: only the lane that it came on holds it. */
static int compare_origins(const struct origin *a, const struct origin *b)
{
    const uint64_t place_a[] = {a->way, a->buffer_id, a->base, a->size};
    const uint64_t place_b[] = {b->way, b->buffer_id, b->base, b->size};
    int order = memcmp(place_a, place_b, sizeof place_a);

    if (order || !has_handle(a))
        return order;
    order = memcmp(&a->process, &b->process, sizeof a->process);
    return order ? order : memcmp(a->handle, b->handle, HANDLE_SIZE);
}

static int compare_imports(const void *left, const void *right)
{
    const struct import *a = left, *b = right;
    int order = compare_origins(&a->origin, &b->origin);

    return order || a->origin.way != WAY_LEGACY ? order : a->gpu->ordinal - b->gpu->ordinal;
}

bool origin_equals(const struct origin *a, const struct origin *b)
{
    return compare_origins(a, b) == 0;
}

/* ---- Closing, which can wait for the GPU, and so is never done with the lock held ---- */

static void close_import(const struct import *import)
{
    struct gpu_scope scope;

    if (import->fd >= 0)
        close_passed(import->fd);
    if (!import->base || gpu_enter(import->gpu, &scope) != SHUNT_OK)
        return;
    if (import->origin.way == WAY_LEGACY)
        driver.cuIpcCloseMemHandle(import->base);
    else
        vmm_unmap(import->base, import->size);
    gpu_leave(&scope);
}

/* Leaves it closed for those who hold it. The lock is released meanwhile. */
static void close_while_held(struct import *import)
{
    struct import taken = {.origin.way = import->origin.way,
                           .gpu = import->gpu,
                           .fd = import->fd,
                           .base = import->base,
                           .size = import->size};

    import->base = 0;
    import->users = 0;
    import->fd = -1;
    pthread_mutex_unlock(&lock);
    close_import(&taken);
    pthread_mutex_lock(&lock);
}

/* Takes one off `count`, which is its holds or its uses. */
static void let_go(struct import *import, unsigned *count)
{
    pthread_mutex_lock(&lock);
    --*count;

    bool is_idle = !import->holds && !import->uses;
    if (is_idle) {
        TAILQ_REMOVE(&imports, import, link);
        import_count--;
    }
    if (is_idle && has_handle(&import->origin))
        tdelete(import, &by_handle, compare_imports);
    pthread_mutex_unlock(&lock);
    if (!is_idle)
        return;
    close_import(import);
    free(import);
}

static bool is_predecessor(const struct import *import, const struct origin *origin)
{
    const struct origin *old = &import->origin;

    return old->way == WAY_LEGACY &&
           (old->base - origin->base < origin->size || origin->base - old->base < old->size) &&
           import->base && !import->uses &&
           memcmp(&old->process, &origin->process, sizeof old->process) == 0 &&
           (old->buffer_id != origin->buffer_id || old->base != origin->base ||
            old->size != origin->size);
}

/* What the sender had at these addresses before is freed, and can make the open ALREADY_MAPPED. */
static void close_predecessors(const struct origin *origin)
{
    for (struct import *import = TAILQ_FIRST(&imports); import;) {
        if (is_predecessor(import, origin)) {
            close_while_held(import);
            import = TAILQ_FIRST(&imports);
        } else {
            import = TAILQ_NEXT(import, link);
        }
    }
}

/* The list turns once. Others only add at its end, so none is missed while the lock is released. */
static shunt_time close_expired(void)
{
    shunt_time now = monotonic_time(), next = SHUNT_FOREVER;

    pthread_mutex_lock(&lock);
    for (size_t left = import_count; left > 0 && import_count > 0 && !threads_are_stopping();
         left--) {
        struct import *import = TAILQ_FIRST(&imports);

        TAILQ_REMOVE(&imports, import, link);
        TAILQ_INSERT_TAIL(&imports, import, link);
        if (!import->holds || (!import->base && import->fd < 0))
            continue;
        if (import->until > now || import->uses) {
            shunt_time due = import->until > now ? import->until : now + IN_USE_DELAY;

            next = due < next ? due : next;
            continue;
        }
        import->has_expired = true;
        expired_count++;
        close_while_held(import);
    }
    pthread_mutex_unlock(&lock);
    return next;
}

/* ---- With the lock held ---- */

static struct import *add(const struct origin *origin, struct gpu *gpu)
{
    struct import *import = malloc(sizeof *import);

    if (!import)
        return NULL;
    *import = (struct import){.origin = *origin, .gpu = gpu, .fd = -1};
    if (has_handle(origin) && !tsearch(import, &by_handle, compare_imports)) {
        free(import);
        return NULL;
    }
    TAILQ_INSERT_TAIL(&imports, import, link);
    import_count++;
    return import;
}

static void renew(struct import *import, shunt_time until)
{
    import->until = until > import->until ? until : import->until;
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
        vmm_map(handle, size, import->gpu, CU_MEM_ACCESS_FLAGS_PROT_READ, &import->base);

    import->size = size;
    driver.cuMemRelease(handle);
    return status;
}

static shunt_status open_vmm(struct import *import)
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
        status = map_handle(import, handle, import->origin.size);
    if (status == SHUNT_OK && import->fd >= 0) {
        close(import->fd);
        import->fd = -1;
    }
    return status;
}

static shunt_status give_access(struct import *import, struct gpu *user)
{
    struct gpu_scope scope;

    if (import->has_expired && !has_handle(&import->origin))
        return process_host->error(SHUNT_ABORTED, "its mapping has just been closed as idle");

    shunt_status status = gpu_enter(user, &scope);
    if (status != SHUNT_OK)
        return status;
    if (import->base) {
        status = vmm_allow(import->base, import->size, user, CU_MEM_ACCESS_FLAGS_PROT_READ);
    } else if (import->origin.way == WAY_LEGACY) {
        status = open_legacy(import);
    } else {
        import->gpu = user;
        status = open_vmm(import);
    }
    if (status == SHUNT_OK) {
        import->users |= (uint64_t)1 << user->ordinal;
        import->has_expired = false;
    }
    gpu_leave(&scope);
    return status;
}

/* ---- Entry points ---- */

struct import *import_hold(const struct origin *origin, struct gpu *user)
{
    pthread_mutex_lock(&lock);

    struct import **found =
        tfind(&(struct import){.origin = *origin, .gpu = user}, &by_handle, compare_imports);
    struct import *import = found ? *found : add(origin, user);
    bool was_unheld = import && import->holds++ == 0 && import->base;
    pthread_mutex_unlock(&lock);
    if (was_unheld)
        expiry_schedule(close_expired, monotonic_time() + IN_USE_DELAY);
    return import;
}

struct import *import_hold_descriptor(const struct origin *origin, int fd, shunt_time until)
{
    pthread_mutex_lock(&lock);

    struct import *import = add(origin, NULL);
    if (import) {
        import->holds = 1;
        import->fd = fd;
        import->until = until;
    }
    pthread_mutex_unlock(&lock);
    if (import)
        expiry_schedule(close_expired, until);
    else
        close_passed(fd);
    return import;
}

void import_release(struct import *import)
{
    let_go(import, &import->holds);
}

void import_renew(struct import *import, shunt_time until)
{
    pthread_mutex_lock(&lock);
    renew(import, until);
    pthread_mutex_unlock(&lock);
}

bool import_has_expired(const struct import *import)
{
    pthread_mutex_lock(&lock);

    bool answer = import->has_expired;
    pthread_mutex_unlock(&lock);
    return answer;
}

uint64_t imports_expired(void)
{
    return expired_count;
}

/* What this reads never changes. */
bool import_serves(const struct import *import, const struct gpu *user)
{
    return import->origin.way != WAY_LEGACY || import->gpu == user;
}

bool import_is_open(const struct import *import, const struct gpu *user)
{
    pthread_mutex_lock(&lock);

    bool answer = is_open(import, user);
    pthread_mutex_unlock(&lock);
    return answer;
}

shunt_status import_use(struct import *import, struct gpu *user, shunt_time until,
                        CUdeviceptr *base)
{
    pthread_mutex_lock(&lock);
    if (import->origin.way == WAY_LEGACY && !is_open(import, user))
        close_predecessors(&import->origin);

    bool opens = !is_open(import, user);
    shunt_status status = opens ? give_access(import, user) : SHUNT_OK;
    if (status == SHUNT_OK && import->origin.size > import->size)
        status = process_host->error(SHUNT_DATA_LOSS, "the peer overstated an allocation's size");
    import->uses += status == SHUNT_OK;
    renew(import, until);
    *base = import->base;
    pthread_mutex_unlock(&lock);
    if (opens)
        expiry_schedule(close_expired, until);
    return status;
}

void import_unuse(struct import *import)
{
    let_go(import, &import->uses);
}

void import_begin_view(struct import *import, struct gpu *viewer)
{
    import->viewer = viewer;
}

static void unuse_retired(void *import)
{
    import_unuse(import);
}

void import_end_view(struct import *import)
{
    retire(import->viewer, unuse_retired, import);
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
    import->uses = 1; /* of one that is by pointer, other threads read only the origin and holds */
    import_begin_view(import, buffer->gpu);

    shunt_status status = map_handle(import, handle, buffer->size);
    if (status == SHUNT_OK)
        *made = import;
    else
        import_unuse(import);
    return status;
}

shunt_status import_use_own(const void *data, uint64_t size, struct import **import,
                            const void **view)
{
    struct buffer buffer;
    struct gpu_scope scope;

    *import = NULL;
    *view = data;
    if (!buffer_find(data, &buffer) || buffer.context)
        return SHUNT_OK;
    if (size > buffer.base + buffer.size - (CUdeviceptr)data)
        return process_host->error(SHUNT_FAILED_PRECONDITION,
                                   "the value lies in more than one GPU allocation; read it");

    shunt_status status = gpu_enter(buffer.gpu, &scope);
    if (status != SHUNT_OK)
        return status;
    status = map_again(&buffer, import);
    if (*import)
        *view = (const void *)((*import)->base + ((CUdeviceptr)data - buffer.base));
    gpu_leave(&scope);
    return status;
}
