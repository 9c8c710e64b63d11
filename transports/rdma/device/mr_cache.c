#include "rdma/device/device.h"
#include "rdma/system/memlock.h"
#include "rdma/system/topology.h"
#include "secrets.h"

enum {
    CHUNKS_PER_REGION = 16,
    MOST_HOST_CHUNK = 16 << 20, /* pinning it takes a few milliseconds */
    MOST_GPU_CHUNK = 64 << 20,
    CHUNKS_PER_MEMLOCK = 16, /* at least */
    BOUNCES_MAX = 32,
};

#define IOVA_MASK (((uint64_t)1 << 62) - 1)
#define REFUSAL_TIME (60 * SHUNT_SECOND)

/* ---- Registering ---- */

/* A NIC that takes dma-bufs complains of the descriptor; any other, of the request. */
static bool takes_dmabuf(struct rc_device *device)
{
    if (!device->mr_cache.has_probed_dmabuf) {
        ibv_reg_dmabuf_mr(device->pd, 0, (size_t)getpagesize(), 0, -1, IBV_ACCESS_LOCAL_WRITE);
        device->mr_cache.takes_dmabuf = errno == EBADF;
        device->mr_cache.has_probed_dmabuf = true;
    }
    return device->mr_cache.takes_dmabuf;
}

static struct rc_gpu_mrs *gpu_mrs_of(struct rc_mr_cache *cache, shunt_device gpu)
{
    return &cache->gpus[SHUNT_DEVICE_INDEX(gpu) % RC_GPUS_MAX];
}

bool rc_mr_cache_takes_windows(struct rc_device *device, const shunt_allocation *allocation)
{
    return rc_device_has_windows(device) &&
           (!is_on_gpu(allocation) ||
            gpu_mrs_of(&device->mr_cache, allocation->device)->is_by_peermem);
}

/* The export is of whole pages and the registration of exact bytes. */
static shunt_status register_dmabuf(struct rc_mr *mr, uint32_t kind, unsigned access)
{
    shunt_host *host = mr->device->context->host;
    const shunt_memory_ops *memory = host->memory_kind(kind);
    size_t offset = (uintptr_t)mr->start % (size_t)getpagesize();
    int fd;

    if (!memory)
        return SHUNT_UNAVAILABLE;
    if (!memory->export_dmabuf || !takes_dmabuf(mr->device))
        return host->error(SHUNT_UNAVAILABLE, "it takes no dma-buf");

    shunt_status status = memory->export_dmabuf(mr->start, mr->size, &fd);
    if (status != SHUNT_OK)
        return status;
    mr->verbs = ibv_reg_dmabuf_mr(mr->device->pd, offset, mr->size, mr->iova, fd,
                                  (int)(access & ~(unsigned)IBV_ACCESS_MW_BIND));
    if (!mr->verbs)
        host->system_error(errno, "it refused the dma-buf");
    mr->is_dmabuf = mr->verbs != NULL;
    close(fd);
    return mr->verbs ? SHUNT_OK : SHUNT_RESOURCE_EXHAUSTED;
}

static bool register_pointer(struct rc_mr *mr, unsigned access)
{
    mr->verbs = ibv_reg_mr_iova2(mr->device->pd, (void *)mr->start, mr->size, mr->iova, access);
    mr->takes_windows = mr->verbs && (access & IBV_ACCESS_MW_BIND);
    return mr->verbs != NULL;
}

static shunt_status register_gpu(struct rc_mr *mr, const shunt_allocation *allocation,
                                 unsigned access)
{
    const struct rc_context *context = mr->device->context;
    shunt_host *host = context->host;
    char why[WHY_MAX];

    shunt_status status = register_dmabuf(mr, SHUNT_DEVICE_KIND(allocation->device), access);
    if (status == SHUNT_OK)
        return SHUNT_OK;
    snprintf(why, sizeof why, "%s cannot register GPU memory: %s", rc_device_name(mr->device),
             host->last_error());
    if (!topology_has_peermem(context->sysfs))
        return host->error(status, "%s, and the nvidia_peermem module is not loaded", why);
    /* For reading alone the kernel would force its way into the host's blank reservation. */
    if (register_pointer(mr, access | IBV_ACCESS_LOCAL_WRITE))
        return SHUNT_OK;
    host->system_error(errno, "%s, and peermem failed (is the GPU's BAR1 full?)", why);
    return SHUNT_RESOURCE_EXHAUSTED;
}

static shunt_status register_any(struct rc_mr *mr, const shunt_allocation *allocation,
                                 unsigned access)
{
    shunt_host *host = mr->device->context->host;

    if (is_on_gpu(allocation)) {
        shunt_status status = register_gpu(mr, allocation, access);

        mr->device->mr_cache.gpu_attempts++;
        if (status == SHUNT_OK)
            gpu_mrs_of(&mr->device->mr_cache, mr->memory)->is_by_peermem = !mr->is_dmabuf;
        return status;
    }
    if (!register_pointer(mr, access))
        return rc_error_making(host, errno, "a registration of bulk memory");
    mr->charged = memlock_cost(mr->start, mr->size);
    return SHUNT_OK;
}

static enum memlock_use use_of(const struct rc_mr *mr)
{
    return mr->region || mr->is_bounce ? MEMLOCK_CACHE : MEMLOCK_TRANSFERS;
}

/* The iova keeps the address's low bits, for the sake of huge pages. Soft-iWARP ignores it. */
static shunt_status make(struct rc_mr model, const shunt_allocation *allocation, unsigned access,
                         struct rc_mr **made)
{
    shunt_host *host = model.device->context->host;

    if (!fill_randomly(&model.iova, sizeof model.iova))
        return host->system_error(errno, "there are no random numbers");
    model.iova = (model.iova & IOVA_MASK) / RC_CHUNK * RC_CHUNK + (uintptr_t)model.start % RC_CHUNK;
    if (rc_device_is_soft_iwarp(model.device))
        model.iova = (uintptr_t)model.start;
    if (host->setting_number(host, "SHUNT_RDMA_RELAXED_ORDERING"))
        access |= IBV_ACCESS_RELAXED_ORDERING; /* only a completion says that bytes have landed */

    shunt_status status = register_any(&model, allocation, access);
    if (status != SHUNT_OK)
        return status;
    *made = malloc(sizeof model);
    if (!*made) {
        ibv_dereg_mr(model.verbs);
        return out_of_memory(host);
    }
    memlock_charge(use_of(&model), model.charged);
    **made = model;
    return SHUNT_OK;
}

static void destroy(struct rc_mr *mr)
{
    ibv_dereg_mr(mr->verbs);
    memlock_refund(use_of(mr), mr->charged);
    if (mr->is_bounce) {
        mr->device->mr_cache.bounce_count--;
        free((void *)mr->start);
    }
    free(mr);
}

static struct rc_mr *use(struct rc_mr *mr)
{
    mr->users++;
    rc_device_hold(mr->device);
    return mr;
}

void rc_mr_release(struct rc_mr *mr)
{
    struct rc_device *device = mr->device;

    if (--mr->users == 0 && mr->is_bounce)
        LIST_INSERT_HEAD(&device->mr_cache.spare_bounces, mr, link);
    else if (mr->users == 0 && !mr->is_kept)
        destroy(mr);
    rc_device_release(device);
}

/* ---- Keeping ---- */

/* A large region has large chunks, so that a pool of any size takes few registrations. */
static size_t chunk_size(const struct rc_mr_cache *cache, const shunt_allocation *allocation)
{
    size_t size = RC_CHUNK, most = is_on_gpu(allocation) ? MOST_GPU_CHUNK : cache->most_host_chunk;

    while (2 * size <= most && allocation->size / size > CHUNKS_PER_REGION)
        size *= 2;
    return size;
}

static size_t bucket_of(uint64_t region, uint64_t chunk)
{
    return (region * 61 + chunk) % RC_MR_BUCKETS;
}

static struct rc_mr *find(struct rc_mr_cache *cache, uint64_t region, uint64_t chunk,
                          bool is_shared)
{
    struct rc_mr *mr;

    LIST_FOREACH (mr, &cache->buckets[bucket_of(region, chunk)], link)
        if (mr->region == region && mr->chunk == chunk && mr->is_shared == is_shared)
            break;
    return mr;
}

static void drop(struct rc_mr_cache *cache, struct rc_mr *mr)
{
    LIST_REMOVE(mr, link);
    cache->count--;
    if (mr->memory != SHUNT_HOST)
        gpu_mrs_of(cache, mr->memory)->kept_bytes -= mr->size;
    mr->is_kept = false;
    if (mr->users == 0)
        destroy(mr);
}

/* Any one, and not the oldest, or a repeated pass over a larger pool would never find one kept. */
static bool drop_any_idle(struct rc_mr_cache *cache, shunt_device memory)
{
    size_t first = (size_t)(++cache->evictions * UINT64_C(0x9e3779b97f4a7c15) >> 40);
    struct rc_mr *mr;

    for (size_t i = 0; i < RC_MR_BUCKETS && cache->count > 0; i++)
        LIST_FOREACH (mr, &cache->buckets[(first + i * 773) % RC_MR_BUCKETS], link)
            if (mr->users == 0 && mr->memory == memory) {
                drop(cache, mr);
                return true;
            }
    return false;
}

/* The idle ones of some memory; or all, if that is NULL. False if there were none. */
static bool drop_many(struct rc_mr_cache *cache, const shunt_device *memory)
{
    size_t before = cache->count + cache->bounce_count;

    for (size_t i = 0; i < RC_MR_BUCKETS && cache->count > 0; i++) {
        for (struct rc_mr *mr = LIST_FIRST(&cache->buckets[i]), *next; mr; mr = next) {
            next = LIST_NEXT(mr, link);
            if (!memory || (mr->users == 0 && mr->memory == *memory))
                drop(cache, mr);
        }
    }
    for (struct rc_mr *mr;
         (!memory || *memory == SHUNT_HOST) && (mr = LIST_FIRST(&cache->spare_bounces));) {
        LIST_REMOVE(mr, link);
        destroy(mr);
    }
    return cache->count + cache->bounce_count < before;
}

void rc_mr_cache_drop_all(struct rc_device *device)
{
    drop_many(&device->mr_cache, NULL);
}

void rc_mr_cache_forget(struct rc_device *device, const shunt_allocation *allocation)
{
    struct rc_mr_cache *cache = &device->mr_cache;
    size_t size = chunk_size(cache, allocation);

    for (uint64_t i = 0; cache->count > 0 && i / 2 * size < allocation->size; i++) {
        struct rc_mr *mr = find(cache, allocation->region, i / 2, i % 2);

        if (mr)
            drop(cache, mr);
    }
}

/* The process keeps a quarter of its limit at most, and no chunk that is a large part of that. */
static bool make_host_room(struct rc_mr_cache *cache, const struct rc_mr *mr, size_t memlock)
{
    if (mr->size > memlock / CHUNKS_PER_MEMLOCK)
        return false;
    while (memlock_used(MEMLOCK_CACHE) + mr->size > memlock / 4)
        if (!drop_any_idle(cache, mr->memory))
            return false;
    return true;
}

/* What is kept takes up the GPU's BAR1, which other workers and libraries need as well. */
static size_t gpu_budget(const struct rc_context *context, shunt_device gpu)
{
    shunt_host *host = context->host;
    const shunt_memory_ops *memory = host->memory_kind(SHUNT_DEVICE_KIND(gpu));
    size_t budget = (size_t)host->setting_number(host, "SHUNT_RDMA_GPU_CACHE"), bar1 = 0;
    char address[32];

    if (memory && memory->pci_address &&
        memory->pci_address(SHUNT_DEVICE_INDEX(gpu), address) == SHUNT_OK)
        bar1 = topology_bar1_size(context->sysfs, address);
    return bar1 ? min_size(budget, bar1 / 4 * 3) : budget;
}

static bool make_gpu_room(struct rc_mr_cache *cache, const struct rc_mr *mr)
{
    struct rc_gpu_mrs *gpu = gpu_mrs_of(cache, mr->memory);

    if (!gpu->has_budget)
        gpu->budget = gpu_budget(mr->device->context, mr->memory);
    gpu->has_budget = true;

    size_t budget = gpu->budget;
    if (mr->size > budget)
        return false;
    while (gpu->kept_bytes > budget - mr->size)
        if (!drop_any_idle(cache, mr->memory))
            return false;
    return true;
}

static bool make_room(struct rc_mr_cache *cache, const struct rc_mr *mr, size_t memlock)
{
    return mr->memory == SHUNT_HOST ? make_host_room(cache, mr, memlock) : make_gpu_room(cache, mr);
}

static bool was_refused(const struct rc_mr_cache *cache, const shunt_allocation *allocation)
{
    for (size_t i = 0; i < min_size(cache->refused_count, RC_REFUSED_MAX); i++) {
        const struct rc_refused *refused = &cache->refused[i];

        if (refused->base == allocation->base && refused->region == allocation->region &&
            monotonic_time() < refused->until)
            return true;
    }
    return false;
}

static unsigned kept_access(const struct rc_mr *mr)
{
    if (mr->is_shared)
        return IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ;
    return IBV_ACCESS_LOCAL_WRITE | (rc_device_has_windows(mr->device) ? IBV_ACCESS_MW_BIND : 0);
}

static struct rc_mr *keep(struct rc_device *device, const shunt_allocation *allocation,
                          uint64_t chunk, bool is_shared, size_t memlock)
{
    struct rc_mr_cache *cache = &device->mr_cache;
    size_t size = chunk_size(cache, allocation);
    struct rc_mr model = {.device = device,
                          .memory = allocation->device,
                          .start = (const uint8_t *)allocation->base + chunk * size,
                          .size = min_size(size, allocation->size - chunk * size),
                          .region = allocation->region,
                          .chunk = chunk,
                          .is_kept = true,
                          .is_shared = is_shared};
    struct rc_mr *mr = NULL;

    if (!was_refused(cache, allocation) && make_room(cache, &model, memlock))
        make(model, allocation, kept_access(&model), &mr);
    if (mr) {
        LIST_INSERT_HEAD(&cache->buckets[bucket_of(mr->region, chunk)], mr, link);
        cache->count++;
        if (is_on_gpu(allocation))
            gpu_mrs_of(cache, mr->memory)->kept_bytes += mr->size;
    }
    return mr;
}

struct rc_mr *rc_mr_kept(struct rc_device *device, const shunt_allocation *allocation,
                         const uint8_t *data, bool is_shared, size_t memlock)
{
    struct rc_mr_cache *cache = &device->mr_cache;
    uint64_t offset = (uintptr_t)data - (uintptr_t)allocation->base;

    if (!allocation->region || offset >= allocation->size)
        return NULL;
    if (!cache->most_host_chunk)
        cache->most_host_chunk = min_size(MOST_HOST_CHUNK, memlock / CHUNKS_PER_MEMLOCK + 1);

    uint64_t chunk = offset / chunk_size(cache, allocation);
    struct rc_mr *mr = find(cache, allocation->region, chunk, is_shared);
    if (!mr)
        mr = keep(device, allocation, chunk, is_shared, memlock);
    return mr ? use(mr) : NULL;
}

/* It takes no other's room. */
static struct rc_mr *make_bounce(struct rc_device *device, size_t memlock)
{
    struct rc_mr model = {.device = device, .size = RC_BOUNCE_SIZE, .is_bounce = true};
    struct rc_mr *mr = NULL;

    if (device->mr_cache.bounce_count == BOUNCES_MAX ||
        memlock_used(MEMLOCK_CACHE) + RC_BOUNCE_SIZE > memlock / 8)
        return NULL;

    void *bytes = aligned_alloc((size_t)getpagesize(), RC_BOUNCE_SIZE);
    if (!bytes)
        return NULL;
    model.start = bytes;
    make(model, &(shunt_allocation){.device = SHUNT_HOST}, kept_access(&model), &mr);
    if (mr)
        device->mr_cache.bounce_count++;
    else
        free(bytes);
    return mr;
}

struct rc_mr *rc_mr_bounce(struct rc_device *device, size_t memlock)
{
    struct rc_mr *mr = LIST_FIRST(&device->mr_cache.spare_bounces);

    if (mr)
        LIST_REMOVE(mr, link);
    else
        mr = make_bounce(device, memlock);
    return mr ? use(mr) : NULL;
}

/* What is merely kept gives way to a transfer, in RLIMIT_MEMLOCK as in a GPU's BAR1. */
struct rc_mr *rc_mr_new(struct rc_device *device, const shunt_allocation *allocation,
                        const uint8_t *data, size_t size, unsigned access)
{
    struct rc_mr_cache *cache = &device->mr_cache;
    struct rc_mr model = {
        .device = device, .memory = allocation->device, .start = data, .size = size};
    struct rc_mr *mr = NULL;
    shunt_status status = make(model, allocation, access, &mr);

    if (!mr && !was_refused(cache, allocation)) {
        if (status == SHUNT_RESOURCE_EXHAUSTED && drop_many(cache, &allocation->device))
            make(model, allocation, access, &mr);
        if (!mr && is_on_gpu(allocation))
            cache->refused[cache->refused_count++ % RC_REFUSED_MAX] = (struct rc_refused){
                allocation->base, allocation->region, monotonic_time() + REFUSAL_TIME};
    }
    return mr ? use(mr) : NULL;
}
