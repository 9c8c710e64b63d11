/* GPU allocations: what a pointer lies in, and memory made or mapped by the VMM calls. */
#ifndef CUDA_BUFFER_H
#define CUDA_BUFFER_H

#include "cuda/driver.h"

/* Of VMM memory, this is one mapping and not the whole reservation. */
struct buffer {
    struct gpu *gpu;
    CUdeviceptr base;
    size_t size;
    uint64_t id;       /* unlike the address, never used twice in a process */
    uint64_t block_id; /* of the physical allocation behind VMM memory; new each time if unknown */
    CUcontext context; /* NULL for VMM and pool memory */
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

/* NOT_FOUND for the host's memory, pinned or not. It never loads or starts the driver. */
shunt_status buffer_query(const void *data, struct buffer *buffer);

/* For memory that is known to be a GPU's. */
static inline bool buffer_find(const void *data, struct buffer *buffer)
{
    return buffer_query(data, buffer) == SHUNT_OK;
}

/* Whether a range lies in one allocation, or in adjacent mappings of one reservation and GPU. */
bool buffer_is_contiguous(const void *data, size_t size);

shunt_status buffer_allocate(uint32_t ordinal, size_t size, void **data);
/* The memory stays until the work that is queued on its GPU has finished. */
void buffer_free(void *data);

/* These need a current context. A mapping keeps its memory, with or without the handle. */
shunt_status vmm_map(CUmemGenericAllocationHandle handle, size_t size, const struct gpu *user,
                     CUmemAccess_flags access, CUdeviceptr *base);
shunt_status vmm_allow(CUdeviceptr base, size_t size, const struct gpu *user,
                       CUmemAccess_flags access);
void vmm_unmap(CUdeviceptr base, size_t size);

#endif
