#include "cuda/fence.h"

/* Destroys the event on failure. */
static shunt_status record_new(CUstream stream, unsigned flags, CUevent *event)
{
    shunt_status status = driver_check(driver.cuEventCreate(event, flags), "cuEventCreate");

    if (status != SHUNT_OK)
        return status;
    status = driver_check(driver.cuEventRecord(*event, stream), "cuEventRecord");
    if (status != SHUNT_OK)
        driver.cuEventDestroy(*event);
    return status;
}

/* Each has a new stream, so none waits for another. A stream's work outlives cuStreamDestroy(). */
static shunt_status record_after(const CUevent *events, size_t count, CUevent *joined)
{
    CUstream stream;
    shunt_status status =
        driver_check(driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "cuStreamCreate");

    if (status != SHUNT_OK)
        return status;
    for (size_t i = 0; i < count && status == SHUNT_OK; i++)
        status = driver_check(driver.cuStreamWaitEvent(stream, events[i], 0), "cuStreamWaitEvent");
    if (status == SHUNT_OK)
        status = record_new(stream, CU_EVENT_DISABLE_TIMING, joined);
    driver.cuStreamDestroy(stream);
    return status;
}

static shunt_status find_context(shunt_device device, CUcontext *context)
{
    struct gpu *gpu;

    if (device == SHUNT_HOST)
        return any_context(context);

    shunt_status status = gpu_get(SHUNT_DEVICE_INDEX(device), &gpu);
    return status == SHUNT_OK ? gpu_context(gpu, context) : status;
}

/* With no events to follow, it is never recorded, and so counts as complete. */
static shunt_status join(const CUevent *events, size_t count, shunt_device device, void **fence)
{
    struct gpu_scope scope;
    CUcontext context = NULL;
    CUevent joined = NULL;
    shunt_status status = find_context(device, &context);

    if (status == SHUNT_OK)
        status = context_enter(context, &scope);
    if (status != SHUNT_OK)
        return status;
    status = count ? record_after(events, count, &joined)
                   : driver_check(driver.cuEventCreate(&joined, CU_EVENT_DISABLE_TIMING),
                                  "cuEventCreate");
    gpu_leave(&scope);
    *fence = status == SHUNT_OK ? joined : NULL;
    return status;
}

shunt_status fence_after_event(void *ready, shunt_device device, void **fence)
{
    CUevent event = ready;
    CUresult result = event_check(event, false);

    *fence = NULL;
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY)
        return driver_check(result, "the `ready` event");
    return join(&event, result == CUDA_ERROR_NOT_READY, device, fence);
}

/*
 * cudaMemcpy() and cudaMemset() queue their work on the legacy stream or on the per-thread one. An
 * event on the per-thread stream follows both. One on the legacy stream would too, but would make
 * all blocking streams wait for each other, and would spoil a capture on any of them.
 *
 * The event takes a time stamp, so that it is work in the stream and not just a note of its end.
 */
static shunt_status record_on_default(CUevent *event)
{
    CUstreamCaptureStatus capture;
    CUstream stream;
    shunt_status status = driver_check(driver.cuStreamIsCapturing(CU_STREAM_PER_THREAD, &capture),
                                       "cuStreamIsCapturing");

    if (status != SHUNT_OK)
        return status;
    if (capture == CU_STREAM_CAPTURE_STATUS_NONE)
        return record_new(CU_STREAM_PER_THREAD, CU_EVENT_DEFAULT, event);

    /* Any blocking stream follows the legacy one. */
    status = driver_check(driver.cuStreamCreate(&stream, CU_STREAM_DEFAULT), "cuStreamCreate");
    if (status != SHUNT_OK)
        return status;
    status = record_new(stream, CU_EVENT_DEFAULT, event);
    driver.cuStreamDestroy(stream);
    return status;
}

struct pending {
    CUevent events[GPUS_MAX + 1];
    size_t count;
};

static shunt_status add_pending(struct pending *pending, CUcontext context)
{
    struct gpu_scope scope;
    CUevent event = NULL;
    shunt_status status = context_enter(context, &scope);

    if (status != SHUNT_OK)
        return status;
    status = record_on_default(&event);
    if (status == SHUNT_OK && driver.cuEventQuery(event) == CUDA_SUCCESS)
        driver.cuEventDestroy(event);
    else if (status == SHUNT_OK)
        pending->events[pending->count++] = event;
    gpu_leave(&scope);
    return status;
}

/* A copy runs in the context that was current, whichever GPU has the memory. */
static shunt_status find_pending(const shunt_device *devices, size_t count, struct pending *pending)
{
    CUcontext current = thread_context(), context = NULL;
    shunt_status status = SHUNT_OK;

    for (size_t i = 0; i < count && status == SHUNT_OK; i++) {
        status = find_context(devices[i], &context);
        if (status == SHUNT_OK)
            status = add_pending(pending, context);
        current = current == context ? NULL : current;
    }
    return status == SHUNT_OK && current ? add_pending(pending, current) : status;
}

shunt_status fence_after_default_streams(const shunt_device *devices, size_t count, void **fence)
{
    struct pending pending = {0};
    shunt_status status = find_pending(devices, count, &pending);

    *fence = NULL;
    if (status == SHUNT_OK && pending.count == 1)
        *fence = pending.events[--pending.count];
    else if (status == SHUNT_OK && pending.count > 1)
        status = join(pending.events, pending.count, devices[0], fence);
    while (pending.count)
        fence_release(pending.events[--pending.count]);
    return status;
}

void fence_release(void *fence)
{
    driver.cuEventDestroy(fence);
}
