/* GPU allocations: what a pointer lies in, and memory made or mapped by the VMM calls. */
#ifndef CUDA_BUFFER_H
#define CUDA_BUFFER_H

#include "cuda/driver.h"

/* Of VMM memory, this is one mapping and not the whole reservation. */
struct buffer {
    struct gpu *gpu;
    CUdeviceptr base;
    size_t size;
    uint64_t id;           /* unlike the address, never used twice in a process */
    uint64_t block_id;     /* of the physical allocation behind VMM memory; 0 if unknown */
    CUcontext context;     /* NULL for VMM and pool memory */
    uint64_t handle_types; /* a mask of CU_MEM_HANDLE_TYPE_* */
    bool is_managed;
    CUdeviceptr reservation; /* the start of the whole; `base` unless it is VMM memory */
    size_t reservation_size;
};

/* A driver need not give each mapping of VMM memory its own id, nor a new one after a remap. */
static inline uint64_t buffer_identity(const struct buffer *buffer)
{
    return buffer->id ^ buffer->block_id * 0x9e3779b97f4a7c15 ^ buffer->base * 0xd6e8feb86659fd93;
}

/* False for the host's memory, pinned or not. It never loads or starts the driver. */
bool buffer_find(const void *data, struct buffer *buffer);

shunt_status buffer_allocate(uint32_t ordinal, size_t size, void **data);
void buffer_free(void *data);

/* These need a current context. A mapping keeps its memory, with or without the handle. */
shunt_status vmm_map(CUmemGenericAllocationHandle handle, size_t size, const struct gpu *user,
                     CUmemAccess_flags access, CUdeviceptr *base);
shunt_status vmm_allow(CUdeviceptr base, size_t size, const struct gpu *user,
                       CUmemAccess_flags access);
void vmm_unmap(CUdeviceptr base, size_t size);

#endif
