/*
 * Memory for bulk fields. A bulk field takes any host or GPU pointer, but these functions make
 * transfers faster. Any thread may call them. GPUs need the cuda plugin, which Shunt loads once the
 * process has loaded libcuda.so.1 or asks for GPU memory here.
 */
#ifndef SHUNT_MEMORY_H
#define SHUNT_MEMORY_H

#include <shunt/status.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Where memory lies: a kind in the upper 16 bits, and a device of that kind in the lower. */
typedef uint32_t shunt_device;

enum {
    SHUNT_MEMORY_HOST = 0,
    SHUNT_MEMORY_CUDA = 1,
};

#define SHUNT_HOST ((shunt_device)0)
/** The GPU with this CUDA ordinal. */
#define SHUNT_CUDA(ordinal) ((shunt_device)SHUNT_MEMORY_CUDA << 16 | (shunt_device)(ordinal))
/** The driver would not say where the memory lies. */
#define SHUNT_DEVICE_UNKNOWN SHUNT_CUDA(0xffff)
#define SHUNT_DEVICE_KIND(device) ((uint32_t)(device) >> 16)
#define SHUNT_DEVICE_INDEX(device) ((uint32_t)(device)&0xffffU)

/**
 * Allocates page-aligned memory that a peer on this host can map; host memory is mapped read-only.
 * Such a peer sees the whole allocation, so SHUNT_SHARE_MEMORY says who may: by default, the same
 * user in the same PID namespace. Host memory is zeroed, takes one descriptor, and is not inherited
 * by a forked child. An allocation past the file size limit (ulimit -f) cannot be shared, so peers
 * get copies, and the log says so. UNAVAILABLE, with the reason, if there is no such device.
 */
SHUNT_API shunt_status shunt_mem_alloc(shunt_device device, size_t size, void **data);

/**
 * Frees what shunt_mem_alloc() gave, as soon as no transfer is using it. GPU memory also stays
 * until the work that is queued on its GPU has finished. It does not wait. NULL is ignored.
 * Freeing GPU memory invalidates a graph capture that is under way on a non-blocking stream there.
 */
SHUNT_API void shunt_mem_free(void *data);

/**
 * Promises that a range of your own stays mapped as it is until shunt_mem_unregister(), so that
 * transports may keep it pinned between transfers. ALREADY_EXISTS if it overlaps another. On a GPU
 * it must lie in one allocation, or in adjacent VMM mappings of one reservation.
 */
SHUNT_API shunt_status shunt_mem_register(void *data, size_t size);

/** Ends the registration that starts at `data`, or gives NOT_FOUND. No transfer may be using it. */
SHUNT_API shunt_status shunt_mem_unregister(void *data);

/**
 * Asks peers to drop their mappings of the allocation that holds `data`: for VMM memory, of all in
 * its address reservation. It may come before or after the free or unmap. Each worker sends the
 * request when it is next progressed. Without it, peers let go of freed GPU memory by themselves
 * within seconds. shunt_mem_free() and shunt_mem_unregister() make the request too.
 */
SHUNT_API void shunt_mem_release(const void *data);

/**
 * Where `data` lies. Managed memory counts as its GPU's, and pinned memory as the host's. With
 * SHUNT_DEVICE_UNKNOWN, shunt_last_error() says why.
 */
SHUNT_API shunt_device shunt_mem_device(const void *data);

/**
 * Copies between ranges of any kind that do not overlap, and waits until the bytes have landed.
 * Like cudaMemcpy(), a copy to or from a GPU follows the work that is queued on the default stream.
 */
SHUNT_API shunt_status shunt_mem_copy(void *to, const void *from, size_t size);

#ifdef __cplusplus
}
#endif
#endif
