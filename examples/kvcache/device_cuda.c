#include <cuda.h>
#include <err.h>

#include "cache.h"
#include "device.h"
#include "model.h"

static CUdevice gpu;
static CUstream stream;
static CUevent computed[LAYERS];

static void check_cuda(CUresult result)
{
    const char *name = "an unknown error";

    if (result == CUDA_SUCCESS)
        return;
    cuGetErrorName(result, &name);
    errx(1, "the CUDA driver gave %s", name);
}

shunt_device device_open(void)
{
    CUcontext context;

    check_cuda(cuInit(0));
    check_cuda(cuDeviceGet(&gpu, 0));
    check_cuda(cuDevicePrimaryCtxRetain(&context, gpu));
    check_cuda(cuCtxSetCurrent(context));
    check_cuda(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    for (size_t layer = 0; layer < LAYERS; layer++)
        check_cuda(cuEventCreate(&computed[layer], CU_EVENT_DISABLE_TIMING));
    return SHUNT_CUDA(0);
}

void device_close(void)
{
    check_cuda(cuStreamSynchronize(stream));
    for (size_t layer = 0; layer < LAYERS; layer++)
        check_cuda(cuEventDestroy(computed[layer]));
    check_cuda(cuStreamDestroy(stream));
    check_cuda(cuDevicePrimaryCtxRelease(gpu));
}

/* The copies stand in for the layer's kernels. */
void *device_compute(uint32_t prompt, size_t layer, shunt_bulk pages)
{
    for (size_t i = 0; i < pages.segment_count; i++)
        check_cuda(cuMemcpyAsync((CUdeviceptr)pages.segments[i].data,
                                 (CUdeviceptr)model_page(prompt, layer, i), PAGE_BYTES, stream));
    check_cuda(cuEventRecord(computed[layer], stream));
    return computed[layer];
}
