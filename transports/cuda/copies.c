#include "cuda/copies.h"

#include <stdatomic.h>

#include "cuda/buffer.h"

enum {
    BATCH_MAX = 2 * SHUNT_SPAN_MAX, /* two spans that are cut at different places */
    SOURCE_IN_STREAM_ORDER = 1,
};

#if CUDA_VERSION >= 12080
_Static_assert(sizeof(struct copy_attributes) == sizeof(CUmemcpyAttributes) &&
                   SOURCE_IN_STREAM_ORDER == (int)CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
               "the attributes must be the driver's");
#endif

struct batch {
    size_t count;
    CUdeviceptr to[BATCH_MAX], from[BATCH_MAX];
    size_t sizes[BATCH_MAX];
};

/* ---- Batches ---- */

/* A batch faults on registered memory that has another address on the GPU, as under WSL2. */
static bool may_batch(const struct copies *copies)
{
    return (driver.copy_batch_v1 || driver.copy_batch_v2) &&
           (!copies->has_host_end || copies->gpu->shares_host_addresses);
}

static CUresult queue_at_once(struct batch *batch, CUstream stream)
{
    struct copy_attributes attributes = {.source_order = SOURCE_IN_STREAM_ORDER};
    size_t start = 0, failed;

    if (driver.copy_batch_v2)
        return driver.copy_batch_v2(batch->to, batch->from, batch->sizes, batch->count, &attributes,
                                    &start, 1, stream);
    return driver.copy_batch_v1(batch->to, batch->from, batch->sizes, batch->count, &attributes,
                                &start, 1, &failed, stream);
}

static void warn_of_refusal(CUresult refusal)
{
    static atomic_flag has_warned = ATOMIC_FLAG_INIT;

    if (atomic_flag_test_and_set(&has_warned))
        return;
    driver_check(refusal, "cuMemcpyBatchAsync");
    process_host->log(SHUNT_LOG_WARN, "GPU pages are copied one by one, which is slower: %s",
                      process_host->last_error());
}

/* Empties the batch. Copying again what a refused batch has queued does no harm. */
static shunt_status flush(const struct copies *copies, struct batch *batch)
{
    bool is_batched = batch->count > 1 && may_batch(copies);
    CUresult refusal = is_batched ? queue_at_once(batch, copies->stream) : CUDA_SUCCESS;
    size_t left = is_batched && refusal == CUDA_SUCCESS ? 0 : batch->count;
    CUresult result = CUDA_SUCCESS;

    batch->count = 0;
    for (size_t i = 0; i < left && result == CUDA_SUCCESS; i++)
        result =
            driver.cuMemcpyAsync(batch->to[i], batch->from[i], batch->sizes[i], copies->stream);
    if (refusal != CUDA_SUCCESS && result == CUDA_SUCCESS)
        warn_of_refusal(refusal);
    return driver_check(result, "cuMemcpyAsync");
}

static shunt_status add(const struct copies *copies, struct batch *batch, CUdeviceptr to,
                        CUdeviceptr from, size_t size)
{
    batch->to[batch->count] = to;
    batch->from[batch->count] = from;
    batch->sizes[batch->count++] = size;
    return batch->count == BATCH_MAX ? flush(copies, batch) : SHUNT_OK;
}

/* ---- From another GPU of this process ---- */

static void tell_of_detour(const struct gpu *gpu, const struct gpu *source, const char *why)
{
    process_host->log(SHUNT_LOG_INFO, "copies from GPU %d to GPU %d pass through the host: %s",
                      source->ordinal, gpu->ordinal, why);
}

static bool try_peer(const struct gpu *gpu, const struct gpu *source)
{
    int can_access = 0;

    driver.cuDeviceCanAccessPeer(&can_access, gpu->device, source->device);
    if (!can_access) {
        tell_of_detour(gpu, source, "the two are not peers (see nvidia-smi topo -p2p r)");
        return false;
    }

    CUresult result = driver.cuCtxEnablePeerAccess(source->context, 0);
    if (result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED ||
        driver_check(result, "cuCtxEnablePeerAccess") == SHUNT_OK)
        return true;
    tell_of_detour(gpu, source, process_host->last_error());
    return false;
}

static bool enable_peer(struct gpu *gpu, const struct gpu *source)
{
    uint64_t bit = (uint64_t)1 << source->ordinal;

    if (!(atomic_fetch_or(&gpu->peers_tried, bit) & bit) && try_peer(gpu, source))
        gpu->peers_enabled |= bit;
    return gpu->peers_enabled & bit;
}

/* Peer access covers a context's allocations. VMM memory takes its own, and a pool's has none. */
static bool open_to(const struct gpu *gpu, const struct buffer *buffer)
{
    CUmemLocation location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = gpu->device};
    unsigned long long access = 0;

    if (buffer->context || buffer->is_managed)
        return buffer->context == buffer->gpu->context;
    return driver.cuMemGetAccess(&access, &location, buffer->base) == CUDA_SUCCESS &&
           (access != CU_MEM_ACCESS_FLAGS_PROT_NONE ||
            vmm_allow(buffer->base, buffer->size, gpu, CU_MEM_ACCESS_FLAGS_PROT_READ) == SHUNT_OK);
}

/* The allocation that the latest copy read. */
struct reach {
    struct buffer buffer;
    bool is_open;
};

/* Whether the GPU can read a range directly. Lowers `*size` to what that holds for. */
static bool can_read(const struct copies *copies, struct reach *reach, CUdeviceptr from,
                     size_t *size)
{
    struct buffer *buffer = &reach->buffer;

    if (!enable_peer(copies->gpu, copies->source))
        return false;
    if (from - buffer->base >= buffer->size) {
        if (!buffer_find((const void *)from, buffer))
            return false;
        reach->is_open = open_to(copies->gpu, buffer);
    }
    *size = min_size(*size, buffer->base + buffer->size - from);
    return reach->is_open;
}

/* A peer copy needs no access, since it can pass through the host. */
static shunt_status queue_peer_copy(const struct copies *copies, CUdeviceptr to, CUdeviceptr from,
                                    size_t size)
{
    return driver_check(driver.cuMemcpyPeerAsync(to, copies->gpu->context, from,
                                                 copies->source->context, size, copies->stream),
                        "cuMemcpyPeerAsync");
}

static shunt_segment take_segment(struct segments *list)
{
    list->count--;
    return *list->at++;
}

shunt_status copies_queue(const struct copies *copies)
{
    struct segments targets = copies->to, sources = copies->from;
    bool is_from_peer = copies->source && copies->source != copies->gpu;
    shunt_segment target = {0}, source = {0};
    struct reach reach = {0};
    struct batch batch;
    CUcontext context;
    shunt_status status = is_from_peer ? gpu_context(copies->source, &context) : SHUNT_OK;

    batch.count = 0;
    while (status == SHUNT_OK && (target.size || targets.count) && (source.size || sources.count)) {
        target = target.size ? target : take_segment(&targets);
        source = source.size ? source : take_segment(&sources);

        CUdeviceptr to = (CUdeviceptr)target.data, from = (CUdeviceptr)source.data;
        size_t size = min_size(target.size, source.size);
        status = !is_from_peer || can_read(copies, &reach, from, &size)
                     ? add(copies, &batch, to, from, size)
                     : queue_peer_copy(copies, to, from, size);
        target = (shunt_segment){(const char *)target.data + size, target.size - size};
        source = (shunt_segment){(const char *)source.data + size, source.size - size};
    }
    return status == SHUNT_OK ? flush(copies, &batch) : status;
}
