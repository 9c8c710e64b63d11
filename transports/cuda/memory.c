/* GPU memory as a memory kind: telling it apart, copying it, and what a NIC needs of it. */
#include <ctype.h>
#include <stdatomic.h>

#include "cuda/buffer.h"
#include "cuda/engine.h"
#include "cuda/fence.h"
#include "cuda/tables.h"

_Static_assert(sizeof(struct job) <= sizeof(((shunt_copy *)0)->transport_state), "a job must fit");

static void init(shunt_host *host)
{
    process_host = host;
}

static bool classify(const void *data, shunt_allocation *allocation)
{
    struct buffer buffer;
    shunt_status status = buffer_query(data, &buffer);

    if (status == SHUNT_NOT_FOUND)
        return false;
    allocation->base = (void *)buffer.base;
    allocation->size = buffer.size;
    allocation->device =
        status == SHUNT_OK ? SHUNT_CUDA(buffer.gpu->ordinal) : SHUNT_DEVICE_UNKNOWN;
    allocation->is_managed = buffer.is_managed;
    memcpy(allocation->identity, &(uint64_t){buffer_identity(&buffer)}, sizeof(uint64_t));
    return true;
}

static shunt_status enter_ordinal(uint32_t ordinal, struct gpu_scope *scope)
{
    struct gpu *gpu;
    shunt_status status = gpu_get(ordinal, &gpu);

    return status == SHUNT_OK ? gpu_enter(gpu, scope) : status;
}

/* ---- Waiting in the caller's thread ---- */

static shunt_status make_shared_stream(struct gpu *gpu)
{
    CUstream stream, none = NULL;
    shunt_status status =
        driver_check(driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "cuStreamCreate");

    if (status == SHUNT_OK && !atomic_compare_exchange_strong(&gpu->stream, &none, stream))
        driver.cuStreamDestroy(stream);
    return status;
}

static shunt_status copy_and_wait(struct copies *copies)
{
    struct gpu *gpu = copies->gpu;
    shunt_status status = gpu->stream ? SHUNT_OK : make_shared_stream(gpu);

    if (status != SHUNT_OK)
        return status;
    copies->stream = gpu->stream;
    status = copies_queue(copies);

    CUresult result = driver.cuStreamSynchronize(copies->stream);
    return status == SHUNT_OK ? driver_check(result, "a GPU copy") : status;
}

/* NULL for the host. */
static shunt_status gpu_of(const shunt_span *span, struct gpu **gpu)
{
    shunt_device device = span->allocation.device;

    *gpu = NULL;
    return device == SHUNT_HOST ? SHUNT_OK : gpu_get(SHUNT_DEVICE_INDEX(device), gpu);
}

static shunt_status copy_spans_now(const shunt_span *to, const shunt_span *from)
{
    struct copies copies = {.to = {to->segments, to->count}, .from = {from->segments, from->count}};
    struct gpu_scope scope;
    shunt_status status = gpu_of(to, &copies.gpu);

    if (status == SHUNT_OK)
        status = gpu_of(from, &copies.source);
    if (status != SHUNT_OK)
        return status;
    copies.has_host_end = !copies.gpu || !copies.source;
    copies.gpu = copies.gpu ? copies.gpu : copies.source;
    if (!copies.gpu)
        return process_host->error(SHUNT_INVALID_ARGUMENT, "neither range is a GPU's memory");
    status = gpu_enter(copies.gpu, &scope);
    if (status != SHUNT_OK)
        return status;
    status = copy_and_wait(&copies);
    gpu_leave(&scope);
    return status;
}

static shunt_status copy_now(void *to, const void *from, size_t size)
{
    shunt_span target = {&(shunt_segment){to, size}, 1, .size = size};
    shunt_span source = {&(shunt_segment){from, size}, 1, .size = size};

    classify(to, &target.allocation);
    classify(from, &source.allocation);
    return copy_spans_now(&target, &source);
}

static shunt_status check_has_events(void)
{
    return driver_is_loaded() ? SHUNT_OK
                              : process_host->error(SHUNT_INVALID_ARGUMENT,
                                                    "`ready` is set, but this process has no CUDA");
}

static shunt_status await_now(void *event)
{
    shunt_status status = check_has_events();

    return status == SHUNT_OK ? driver_check(event_check(event, true),
                                             "the wait for `ready` or the default stream")
                              : status;
}

static shunt_status capture_event(void *ready, shunt_device device, void **event)
{
    shunt_status status = check_has_events();

    return status == SHUNT_OK ? fence_after_event(ready, device, event) : status;
}

/* ---- Staging ---- */

static shunt_status pin(uint32_t ordinal, void *host, size_t size)
{
    struct gpu_scope scope;
    shunt_status status = enter_ordinal(ordinal, &scope);

    if (status != SHUNT_OK)
        return status;
    status = driver_check(driver.cuMemHostRegister(host, size, CU_MEMHOSTREGISTER_PORTABLE),
                          "cuMemHostRegister");
    gpu_leave(&scope);
    return status;
}

static void unpin(uint32_t ordinal, void *host)
{
    struct gpu_scope scope;

    if (enter_ordinal(ordinal, &scope) != SHUNT_OK)
        return;
    driver.cuMemHostUnregister(host);
    gpu_leave(&scope);
}

static void finish_copy(struct job *job, shunt_status status)
{
    shunt_copy *copy = container_of(job, shunt_copy, transport_state);

    copy->done(copy, status);
}

static shunt_status start_copy(void *engine, shunt_copy *copy)
{
    struct job *job = (struct job *)copy->transport_state;
    struct segments device = {copy->span.segments, copy->span.count};
    struct segments host = {&(shunt_segment){copy->host, copy->span.size}, 1};
    struct gpu *gpu;
    shunt_status status;

    job->finish = finish_copy;
    if (device.count == 0) {
        status = check_has_events();
        if (status == SHUNT_OK)
            engine_await(engine, job, copy->event);
        return status;
    }
    status = gpu_get(SHUNT_DEVICE_INDEX(copy->span.allocation.device), &gpu);
    if (status != SHUNT_OK)
        return status;
    return copy->to_device ? engine_copy(engine, job, gpu, TO_DEVICE, device, NULL, host)
                           : engine_copy(engine, job, gpu, FROM_DEVICE, host, gpu, device);
}

static void cancel_copy(void *engine, shunt_copy *copy)
{
    engine_cancel(engine, (struct job *)copy->transport_state);
}

/* ---- GPUDirect RDMA ---- */

static shunt_status pci_address(uint32_t ordinal, char address[32])
{
    struct gpu *gpu;
    shunt_status status = gpu_get(ordinal, &gpu);

    if (status == SHUNT_OK)
        status = driver_check(driver.cuDeviceGetPCIBusId(address, 32, gpu->device),
                              "cuDeviceGetPCIBusId");
    for (char *at = address; status == SHUNT_OK && *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return status;
}

/* Small allocations share pages, so the first page may start in one that has been freed. */
static shunt_status export_dmabuf(const void *data, size_t size, int *fd)
{
    size_t page = (size_t)getpagesize(), lead = (uintptr_t)data % page;
    struct buffer buffer;
    struct gpu_scope scope;

    if (!buffer_find(data, &buffer) || buffer.is_managed)
        return process_host->error(SHUNT_INVALID_ARGUMENT, "only device memory has a dma-buf");
    if (!gpu_attribute(buffer.gpu, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED))
        return process_host->error(SHUNT_UNAVAILABLE,
                                   "GPU %d offers no dma-buf, which takes the open kernel modules",
                                   buffer.gpu->ordinal);

    shunt_status status = gpu_enter(buffer.gpu, &scope);
    if (status != SHUNT_OK)
        return status;
    keep_off_standard_streams(process_host);
    status = driver_check(driver.cuMemGetHandleForAddressRange(
                              fd, (CUdeviceptr)data - lead, (lead + size + page - 1) / page * page,
                              CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0),
                          "cuMemGetHandleForAddressRange");
    gpu_leave(&scope);
    return status;
}

static shunt_status flush(uint32_t ordinal)
{
    struct gpu_scope scope;
    struct gpu *gpu;
    shunt_status status = gpu_get(ordinal, &gpu);

    if (status != SHUNT_OK ||
        gpu_attribute(gpu, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING) >=
            CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER)
        return status;
    if (!(gpu_attribute(gpu, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS) &
          CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST))
        return process_host->error(
            SHUNT_UNAVAILABLE, "GPU %u neither orders a NIC's writes nor can flush them", ordinal);
    status = gpu_enter(gpu, &scope);
    if (status != SHUNT_OK)
        return status;
    status = driver_check(
        driver.cuFlushGPUDirectRDMAWrites(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
                                          CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER),
        "cuFlushGPUDirectRDMAWrites");
    gpu_leave(&scope);
    return status;
}

const shunt_memory_ops cuda_memory_ops = {
    .size = sizeof cuda_memory_ops,
    .kind = SHUNT_MEMORY_CUDA,
    .init = init,
    .classify = classify,
    .allocate = buffer_allocate,
    .free = buffer_free,
    .copy_now = copy_now,
    .await_now = await_now,
    .pin = pin,
    .unpin = unpin,
    .start_copy = start_copy,
    .cancel_copy = cancel_copy,
    .pci_address = pci_address,
    .export_dmabuf = export_dmabuf,
    .flush = flush,
    .capture_event = capture_event,
    .capture_default = fence_after_default_streams,
    .release_event = fence_release,
    .copy_spans_now = copy_spans_now,
    .is_contiguous = buffer_is_contiguous,
};
