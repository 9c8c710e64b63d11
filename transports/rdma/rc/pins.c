#include "rdma/rc/device.h"
#include "rdma/system/memlock.h"
#include "rdma/system/topology.h"
#include "secrets.h"

enum {
    MOST_KEPT = 8192
};

#define IOVA_MASK (((uint64_t)1 << 62) - 1)
#define REFUSAL_TIME (60 * SHUNT_SECOND)

/* ---- Registering ---- */

/* A NIC that takes dma-bufs complains of the descriptor; any other, of the request. */
static bool takes_dmabuf(struct rc_device *device)
{
    if (!device->pins.has_probed_dmabuf) {
        ibv_reg_dmabuf_mr(device->pd, 0, (size_t)getpagesize(), 0, -1, IBV_ACCESS_LOCAL_WRITE);
        device->pins.takes_dmabuf = errno == EBADF;
        device->pins.has_probed_dmabuf = true;
    }
    return device->pins.takes_dmabuf;
}

static struct rc_gpu_pins *pins_of(struct rc_pin_cache *cache, shunt_device gpu)
{
    return &cache->gpus[SHUNT_DEVICE_INDEX(gpu) % RC_GPUS_MAX];
}

bool rc_pins_take_windows(struct rc_device *device, const shunt_allocation *allocation)
{
    return rc_device_has_windows(device) &&
           (!is_on_gpu(allocation) || pins_of(&device->pins, allocation->device)->is_by_peermem);
}

/* The export is of whole pages and the registration of exact bytes. */
static shunt_status register_dmabuf(struct rc_pin *pin, uint32_t kind, unsigned access)
{
    shunt_host *host = pin->device->context->host;
    const shunt_memory_ops *memory = host->memory_kind(kind);
    size_t offset = (uintptr_t)pin->start % (size_t)getpagesize();
    int fd;

    if (!memory)
        return SHUNT_UNAVAILABLE;
    if (!memory->export_dmabuf || !takes_dmabuf(pin->device))
        return host->error(SHUNT_UNAVAILABLE, "it takes no dma-buf");

    shunt_status status = memory->export_dmabuf(pin->start, pin->size, &fd);
    if (status != SHUNT_OK)
        return status;
    pin->mr = ibv_reg_dmabuf_mr(pin->device->pd, offset, pin->size, pin->iova, fd,
                                (int)(access & ~(unsigned)IBV_ACCESS_MW_BIND));
    if (!pin->mr)
        host->system_error(errno, "it refused the dma-buf");
    pin->is_dmabuf = pin->mr != NULL;
    close(fd);
    return pin->mr ? SHUNT_OK : SHUNT_RESOURCE_EXHAUSTED;
}

static bool register_pointer(struct rc_pin *pin, unsigned access)
{
    pin->mr = ibv_reg_mr_iova2(pin->device->pd, (void *)pin->start, pin->size, pin->iova, access);
    pin->takes_windows = pin->mr && (access & IBV_ACCESS_MW_BIND);
    return pin->mr != NULL;
}

static shunt_status register_gpu(struct rc_pin *pin, const shunt_allocation *allocation,
                                 unsigned access)
{
    const struct rc_context *context = pin->device->context;
    shunt_host *host = context->host;
    char why[WHY_MAX];

    shunt_status status = register_dmabuf(pin, SHUNT_DEVICE_KIND(allocation->device), access);
    if (status == SHUNT_OK)
        return SHUNT_OK;
    snprintf(why, sizeof why, "%s cannot register GPU memory: %s", rc_device_name(pin->device),
             host->last_error());
    if (!topology_has_peermem(context->sysfs))
        return host->error(status, "%s, and the nvidia_peermem module is not loaded", why);
    /* For reading alone the kernel would force its way into the host's blank reservation. */
    if (register_pointer(pin, access | IBV_ACCESS_LOCAL_WRITE))
        return SHUNT_OK;
    host->system_error(errno, "%s, and peermem failed (is the GPU's BAR1 full?)", why);
    return SHUNT_RESOURCE_EXHAUSTED;
}

static shunt_status register_any(struct rc_pin *pin, const shunt_allocation *allocation,
                                 unsigned access)
{
    shunt_host *host = pin->device->context->host;

    if (is_on_gpu(allocation)) {
        shunt_status status = register_gpu(pin, allocation, access);

        pin->device->pins.gpu_attempts++;
        if (status == SHUNT_OK)
            pins_of(&pin->device->pins, pin->memory)->is_by_peermem = !pin->is_dmabuf;
        return status;
    }
    if (!register_pointer(pin, access))
        return rc_error_making(host, errno, "a registration of bulk memory");
    pin->charged = memlock_cost(pin->start, pin->size);
    return SHUNT_OK;
}

static enum memlock_use use_of(const struct rc_pin *pin)
{
    return pin->region ? MEMLOCK_CACHE : MEMLOCK_TRANSFERS;
}

/* The low bits of the iova stay the address's, so that the NIC can still use huge pages. */
static shunt_status make(struct rc_pin model, const shunt_allocation *allocation, unsigned access,
                         struct rc_pin **made)
{
    shunt_host *host = model.device->context->host;

    if (!fill_randomly(&model.iova, sizeof model.iova))
        return host->system_error(errno, "there are no random numbers");
    model.iova = (model.iova & IOVA_MASK) / RC_CHUNK * RC_CHUNK + (uintptr_t)model.start % RC_CHUNK;

    shunt_status status = register_any(&model, allocation, access);
    if (status != SHUNT_OK)
        return status;
    *made = malloc(sizeof model);
    if (!*made) {
        ibv_dereg_mr(model.mr);
        return out_of_memory(host);
    }
    memlock_charge(use_of(&model), model.charged);
    **made = model;
    return SHUNT_OK;
}

static void destroy(struct rc_pin *pin)
{
    ibv_dereg_mr(pin->mr);
    memlock_refund(use_of(pin), pin->charged);
    free(pin);
}

static struct rc_pin *use(struct rc_pin *pin)
{
    pin->users++;
    rc_device_hold(pin->device);
    return pin;
}

void rc_pin_release(struct rc_pin *pin)
{
    struct rc_device *device = pin->device;

    if (--pin->users == 0 && !pin->is_kept)
        destroy(pin);
    rc_device_release(device);
}

/* ---- Keeping ---- */

static size_t bucket_of(uint64_t region, uint64_t chunk)
{
    return (region * 61 + chunk) % RC_PIN_BUCKETS;
}

static struct rc_pin *find(struct rc_pin_cache *cache, uint64_t region, uint64_t chunk)
{
    struct rc_pin *pin;

    LIST_FOREACH(pin, &cache->buckets[bucket_of(region, chunk)], bucket_link)
    if (pin->region == region && pin->chunk == chunk)
        break;
    return pin;
}

static void drop(struct rc_pin_cache *cache, struct rc_pin *pin)
{
    LIST_REMOVE(pin, bucket_link);
    TAILQ_REMOVE(&cache->by_age, pin, age_link);
    cache->count--;
    if (pin->memory != SHUNT_HOST)
        pins_of(cache, pin->memory)->kept_bytes -= pin->size;
    pin->is_kept = false;
    if (pin->users == 0)
        destroy(pin);
}

/* Of the host's memory or one GPU's; of any, if `memory` is NULL. */
static bool drop_oldest_idle(struct rc_pin_cache *cache, const shunt_device *memory)
{
    struct rc_pin *pin;

    TAILQ_FOREACH(pin, &cache->by_age, age_link)
    if (pin->users == 0 && (!memory || pin->memory == *memory)) {
        drop(cache, pin);
        return true;
    }
    return false;
}

/* False if there were none. */
static bool drop_all_idle(struct rc_pin_cache *cache, shunt_device memory)
{
    size_t before = cache->count;

    for (struct rc_pin *pin = TAILQ_FIRST(&cache->by_age), *next; pin; pin = next) {
        next = TAILQ_NEXT(pin, age_link);
        if (pin->users == 0 && pin->memory == memory)
            drop(cache, pin);
    }
    return cache->count < before;
}

void rc_pins_drop_all(struct rc_device *device)
{
    for (struct rc_pin *pin = TAILQ_FIRST(&device->pins.by_age), *next; pin; pin = next) {
        next = TAILQ_NEXT(pin, age_link);
        drop(&device->pins, pin);
    }
}

void rc_pins_forget(struct rc_device *device, const shunt_allocation *allocation)
{
    struct rc_pin_cache *cache = &device->pins;

    for (uint64_t chunk = 0; cache->count > 0 && chunk * RC_CHUNK < allocation->size; chunk++) {
        struct rc_pin *pin = find(cache, allocation->region, chunk);

        if (pin)
            drop(cache, pin);
    }
}

/* The process keeps a quarter of its limit at most, and no chunk that is a large part of that. */
static bool make_host_room(struct rc_pin_cache *cache, const struct rc_pin *pin, size_t memlock)
{
    if (pin->size > memlock / 16)
        return false;
    while (memlock_used(MEMLOCK_CACHE) + pin->size > memlock / 4)
        if (!drop_oldest_idle(cache, &pin->memory))
            return false;
    return true;
}

/* What is kept takes up the GPU's BAR1, which other workers and libraries need as well. */
static bool make_gpu_room(struct rc_pin_cache *cache, const struct rc_pin *pin)
{
    shunt_host *host = pin->device->context->host;
    size_t budget = (size_t)host->setting_number(host, "SHUNT_RDMA_GPU_CACHE");

    if (pin->size > budget)
        return false;
    while (pins_of(cache, pin->memory)->kept_bytes > budget - pin->size)
        if (!drop_oldest_idle(cache, &pin->memory))
            return false;
    return true;
}

static bool make_room(struct rc_pin_cache *cache, const struct rc_pin *pin, size_t memlock)
{
    return (pin->memory == SHUNT_HOST ? make_host_room(cache, pin, memlock)
                                      : make_gpu_room(cache, pin)) &&
           (cache->count < MOST_KEPT || drop_oldest_idle(cache, NULL));
}

static bool was_refused(const struct rc_pin_cache *cache, const shunt_allocation *allocation)
{
    for (size_t i = 0; i < min_size(cache->refused_count, RC_REFUSED_MAX); i++) {
        const struct rc_refused *refused = &cache->refused[i];

        if (refused->base == allocation->base && refused->region == allocation->region &&
            monotonic_time() < refused->until)
            return true;
    }
    return false;
}

static struct rc_pin *keep(struct rc_device *device, const shunt_allocation *allocation,
                           uint64_t chunk, size_t memlock)
{
    struct rc_pin_cache *cache = &device->pins;
    struct rc_pin model = {.device = device,
                           .memory = allocation->device,
                           .start = (const uint8_t *)allocation->base + chunk * RC_CHUNK,
                           .size = min_size(RC_CHUNK, allocation->size - chunk * RC_CHUNK),
                           .region = allocation->region,
                           .chunk = chunk,
                           .is_kept = true};
    unsigned access =
        IBV_ACCESS_LOCAL_WRITE | (rc_device_has_windows(device) ? IBV_ACCESS_MW_BIND : 0);
    struct rc_pin *pin = NULL;

    if (!was_refused(cache, allocation) && make_room(cache, &model, memlock))
        make(model, allocation, access, &pin);
    if (pin) {
        LIST_INSERT_HEAD(&cache->buckets[bucket_of(pin->region, chunk)], pin, bucket_link);
        cache->count++;
        if (is_on_gpu(allocation))
            pins_of(cache, pin->memory)->kept_bytes += pin->size;
    }
    return pin;
}

struct rc_pin *rc_pin_kept(struct rc_device *device, const shunt_allocation *allocation,
                           const uint8_t *data, size_t memlock)
{
    uint64_t offset = (uintptr_t)data - (uintptr_t)allocation->base;

    if (!allocation->region || offset >= allocation->size)
        return NULL;

    struct rc_pin *pin = find(&device->pins, allocation->region, offset / RC_CHUNK);
    if (pin)
        TAILQ_REMOVE(&device->pins.by_age, pin, age_link);
    else
        pin = keep(device, allocation, offset / RC_CHUNK, memlock);
    if (!pin)
        return NULL;
    TAILQ_INSERT_TAIL(&device->pins.by_age, pin, age_link);
    return use(pin);
}

/* What is merely kept gives way to a transfer, in RLIMIT_MEMLOCK as in a GPU's BAR1. */
struct rc_pin *rc_pin_new(struct rc_device *device, const shunt_allocation *allocation,
                          const uint8_t *data, size_t size, unsigned access)
{
    struct rc_pin_cache *cache = &device->pins;
    struct rc_pin model = {
        .device = device, .memory = allocation->device, .start = data, .size = size};
    struct rc_pin *pin = NULL;
    shunt_status status = make(model, allocation, access, &pin);

    if (!pin && !was_refused(cache, allocation)) {
        if (status == SHUNT_RESOURCE_EXHAUSTED && drop_all_idle(cache, allocation->device))
            make(model, allocation, access, &pin);
        if (!pin && is_on_gpu(allocation))
            cache->refused[cache->refused_count++ % RC_REFUSED_MAX] = (struct rc_refused){
                allocation->base, allocation->region, monotonic_time() + REFUSAL_TIME};
    }
    return pin ? use(pin) : NULL;
}
