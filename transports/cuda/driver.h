/* libcuda.so.1, loaded at run time, and the GPUs that it shows. All for any thread. */
#ifndef CUDA_DRIVER_H
#define CUDA_DRIVER_H

#include <cuda.h>

#include "support.h"

enum {
    GPUS_MAX = 64,
    UUID_TEXT_SIZE = 41,
};

/*
 * cuda.h renames some by macro, so each is looked up in the version that it is declared in. It does
 * not before CUDA 13 for cuDeviceGetUuid, whose first version cannot tell MIG instances apart.
 */
/* clang-format off */
#define DRIVER_FUNCTIONS(X) \
    X(cuInit) X(cuGetErrorName) X(cuDeviceGet) X(cuDeviceGetCount) X(cuDeviceGetUuid_v2) \
    X(cuDeviceGetAttribute) X(cuDeviceGetPCIBusId) X(cuDevicePrimaryCtxRetain) \
    X(cuCtxPushCurrent) X(cuCtxPopCurrent) X(cuThreadExchangeStreamCaptureMode) \
    X(cuPointerGetAttributes) X(cuMemGetAddressRange) X(cuMemHostRegister) \
    X(cuMemHostUnregister) X(cuMemcpyAsync) X(cuStreamCreate) X(cuStreamDestroy) \
    X(cuStreamSynchronize) X(cuStreamWaitEvent) X(cuLaunchHostFunc) X(cuEventCreate) \
    X(cuEventDestroy) X(cuEventRecord) X(cuEventQuery) X(cuEventSynchronize) \
    X(cuIpcGetMemHandle) X(cuIpcOpenMemHandle) X(cuIpcCloseMemHandle) \
    X(cuMemGetAllocationGranularity) X(cuMemCreate) X(cuMemRelease) \
    X(cuMemRetainAllocationHandle) X(cuMemAddressReserve) X(cuMemAddressFree) X(cuMemMap) \
    X(cuMemUnmap) X(cuMemSetAccess) X(cuMemExportToShareableHandle) \
    X(cuMemImportFromShareableHandle) X(cuMemGetHandleForAddressRange) \
    X(cuFlushGPUDirectRDMAWrites) X(cuMemcpyPeerAsync) X(cuPointerGetAttribute) \
    X(cuDriverGetVersion) X(cuCtxGetCurrent) X(cuCtxSynchronize) X(cuStreamIsCapturing) \
    X(cuDeviceCanAccessPeer) X(cuCtxEnablePeerAccess) X(cuMemGetAccess)
/* clang-format on */

/* CUmemcpyAttributes, which the oldest cuda.h that will do lacks. */
struct copy_attributes {
    unsigned source_order;
    CUmemLocation source_hint, target_hint;
    unsigned flags;
};

#define DRIVER_MEMBER(name) __typeof__(name) *(name);
struct driver {
    DRIVER_FUNCTIONS(DRIVER_MEMBER)

    /* NULL in a driver older than CUDA 12.5, 12.8 and 13.0. */
    CUresult (*record_context)(CUcontext context, CUevent event);
    CUresult (*copy_batch_v1)(CUdeviceptr *to, CUdeviceptr *from, size_t *sizes, size_t count,
                              struct copy_attributes *attributes, size_t *starts,
                              size_t attribute_count, size_t *failed, CUstream stream);
    CUresult (*copy_batch_v2)(CUdeviceptr *to, CUdeviceptr *from, size_t *sizes, size_t count,
                              struct copy_attributes *attributes, size_t *starts,
                              size_t attribute_count, CUstream stream);
};

struct gpu {
    int ordinal;
    CUdevice device;
    CUuuid uuid;
    CUcontext _Atomic context;  /* the primary one, retained for good at its first use */
    CUstream _Atomic stream;    /* for the copies that their caller waits for */
    bool shares_host_addresses; /* of registered memory */
    _Atomic uint64_t peers_tried, peers_enabled; /* a bit for each ordinal */
};

/* Good once driver_is_loaded() has said so, or gpu_get() has succeeded. */
extern struct driver driver;
/* Only its any-thread members are set. */
extern shunt_host *process_host;

/* Whether the program has loaded the driver by now. It neither loads nor starts it. */
bool driver_is_loaded(void);
/* Whether it has also called cuInit(). */
bool driver_is_started(void);

/* SHUNT_OK, or a status with the last error set to say that `call` failed. */
shunt_status driver_check(CUresult result, const char *call);

/* Both load and start the driver if need be. */
shunt_status gpu_get(uint32_t ordinal, struct gpu **gpu);
shunt_status gpu_find(const CUuuid *uuid, struct gpu **gpu);

/* 0 for an attribute that the driver does not know. It needs no context, and is not cached. */
int gpu_attribute(const struct gpu *gpu, CUdevice_attribute attribute);
bool imex_channel_opens(void);

/* As nvidia-smi writes it. Returns `text`. */
const char *uuid_text(const CUuuid *uuid, char text[UUID_TEXT_SIZE]);

/* What gpu_leave() restores. */
struct gpu_scope {
    CUstreamCaptureMode capture_mode;
};

/* Makes the GPU's primary context current, on top of the thread's own. */
shunt_status gpu_enter(struct gpu *gpu, struct gpu_scope *scope);
/* The same for a context of the program's. */
shunt_status context_enter(CUcontext context, struct gpu_scope *scope);
void gpu_leave(struct gpu_scope *scope);

shunt_status gpu_context(struct gpu *gpu, CUcontext *context);
/* NULL if the thread has none. */
CUcontext thread_context(void);
/* The thread's context, or else one that Shunt has already, if it has any. */
shunt_status any_context(CUcontext *context);

/* Queries or waits for an event of any context. */
CUresult event_check(CUevent event, bool wait);

#endif
