#include "cuda/buffer.h"

#include <stdatomic.h>

#include "cuda/retire.h"

/* The pointer's attributes give a VMM reservation, which may have holes and many handles. */
static shunt_status narrow_to_mapping(struct buffer *buffer, CUdeviceptr address)
{
    static _Atomic uint64_t last_made_up_id;
    struct gpu_scope scope;
    shunt_status status = gpu_enter(buffer->gpu, &scope);

    if (status != SHUNT_OK)
        return status;
    status = driver_check(driver.cuMemGetAddressRange(&buffer->base, &buffer->size, address),
                          "cuMemGetAddressRange");
    if (driver.cuPointerGetAttribute(&buffer->block_id, CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID,
                                     address) != CUDA_SUCCESS)
        buffer->block_id = --last_made_up_id;
    gpu_leave(&scope);
    return status;
}

/* A driver that has not started has given out no memory. */
static bool rules_out_gpu_memory(CUresult result)
{
    switch (result) {
    case CUDA_ERROR_NOT_INITIALIZED:
    case CUDA_ERROR_STUB_LIBRARY:
    case CUDA_ERROR_NO_DEVICE:
    case CUDA_ERROR_SYSTEM_NOT_READY:
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
    case CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE:
    case CUDA_ERROR_INVALID_CONTEXT: /* here: no context knows the pointer */
        return true;
    default:
        return false;
    }
}

shunt_status buffer_query(const void *data, struct buffer *buffer)
{
    CUpointer_attribute names[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,      CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,   CU_POINTER_ATTRIBUTE_CONTEXT,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        CU_POINTER_ATTRIBUTE_BUFFER_ID,        CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES,
    };
    unsigned type = 0, is_managed = 0;
    int ordinal = 0;
    void *values[] = {&type,         &is_managed,   &ordinal,    &buffer->context,
                      &buffer->base, &buffer->size, &buffer->id, &buffer->handle_types};

    *buffer = (struct buffer){0};
    if (!driver_is_loaded())
        return SHUNT_NOT_FOUND;

    CUresult result = driver.cuPointerGetAttributes(sizeof names / sizeof *names, names, values,
                                                    (CUdeviceptr)data);
    if (result == CUDA_SUCCESS ? type != CU_MEMORYTYPE_DEVICE && !is_managed
                               : rules_out_gpu_memory(result))
        return SHUNT_NOT_FOUND;

    shunt_status status = driver_check(result, "cuPointerGetAttributes");
    buffer->is_managed = is_managed;
    buffer->reservation = buffer->base;
    buffer->reservation_size = buffer->size;
    if (status == SHUNT_OK)
        status = gpu_get(ordinal < 0 ? 0 : (uint32_t)ordinal, &buffer->gpu);
    if (status == SHUNT_OK && !buffer->context && !is_managed)
        status = narrow_to_mapping(buffer, (CUdeviceptr)data);
    if (status != SHUNT_OK)
        *buffer = (struct buffer){0};
    return status;
}

bool buffer_is_contiguous(const void *data, size_t size)
{
    CUdeviceptr end = (CUdeviceptr)data + size;
    struct buffer first, next;

    if (!buffer_find(data, &first) || end > first.reservation + first.reservation_size)
        return false;
    for (next = first; next.base + next.size < end;)
        if (!buffer_find((const void *)(next.base + next.size), &next) || next.gpu != first.gpu)
            return false;
    return true;
}

shunt_status vmm_allow(CUdeviceptr base, size_t size, const struct gpu *user,
                       CUmemAccess_flags access)
{
    CUmemAccessDesc grant = {.location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = user->device},
                             .flags = access};

    return driver_check(driver.cuMemSetAccess(base, size, &grant, 1), "cuMemSetAccess");
}

shunt_status vmm_map(CUmemGenericAllocationHandle handle, size_t size, const struct gpu *user,
                     CUmemAccess_flags access, CUdeviceptr *base)
{
    CUdeviceptr address;
    shunt_status status =
        driver_check(driver.cuMemAddressReserve(&address, size, 0, 0, 0), "cuMemAddressReserve");

    if (status != SHUNT_OK)
        return status;
    status = driver_check(driver.cuMemMap(address, size, 0, handle, 0), "cuMemMap");
    if (status != SHUNT_OK) {
        driver.cuMemAddressFree(address, size);
        return status;
    }
    status = vmm_allow(address, size, user, access);
    if (status == SHUNT_OK)
        *base = address;
    else
        vmm_unmap(address, size);
    return status;
}

void vmm_unmap(CUdeviceptr base, size_t size)
{
    driver.cuMemUnmap(base, size);
    driver.cuMemAddressFree(base, size);
}

/* Handle types are fixed at creation, so ask for all that could be of use. */
static CUmemAllocationProp properties_for(const struct gpu *gpu)
{
    CUmemAllocationProp properties = {
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = gpu->device}};

    if (gpu_attribute(gpu, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED))
        properties.requestedHandleTypes |= CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    if (gpu_attribute(gpu, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED) &&
        imex_channel_opens())
        properties.requestedHandleTypes |= CU_MEM_HANDLE_TYPE_FABRIC;
    properties.allocFlags.gpuDirectRDMACapable =
        gpu_attribute(gpu, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED) != 0;
    return properties;
}

static shunt_status create_as(CUmemAllocationProp properties, const struct gpu *gpu, size_t size,
                              CUdeviceptr *base)
{
    CUmemGenericAllocationHandle handle;
    size_t granule;
    shunt_status status = driver_check(driver.cuMemGetAllocationGranularity(
                                           &granule, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
                                       "cuMemGetAllocationGranularity");

    if (status != SHUNT_OK)
        return status;
    if (size > SIZE_MAX - granule)
        return out_of_memory(process_host);
    size = size ? (size + granule - 1) / granule * granule : granule;
    status = driver_check(driver.cuMemCreate(&handle, size, &properties, 0), "cuMemCreate");
    if (status != SHUNT_OK)
        return status;
    status = vmm_map(handle, size, gpu, CU_MEM_ACCESS_FLAGS_PROT_READWRITE, base);
    if (status != SHUNT_OK)
        driver.cuMemRelease(handle);
    return status;
}

/* The attribute and a channel do not show that the IMEX service runs. */
static shunt_status create(const struct gpu *gpu, size_t size, CUdeviceptr *base)
{
    static atomic_flag has_warned = ATOMIC_FLAG_INIT;
    CUmemAllocationProp properties = properties_for(gpu);
    shunt_status status = create_as(properties, gpu, size, base);
    char why[200];

    if (status == SHUNT_OK || !(properties.requestedHandleTypes & CU_MEM_HANDLE_TYPE_FABRIC))
        return status;
    snprintf(why, sizeof why, "%s", process_host->last_error());
    properties.requestedHandleTypes ^= CU_MEM_HANDLE_TYPE_FABRIC;
    status = create_as(properties, gpu, size, base);
    if (status == SHUNT_OK && !atomic_flag_test_and_set(&has_warned))
        process_host->log(SHUNT_LOG_WARN,
                          "memory on GPU %d gets no fabric handle (is nvidia-imex running?): %s",
                          gpu->ordinal, why);
    return status;
}

shunt_status buffer_allocate(uint32_t ordinal, size_t size, void **data)
{
    struct gpu_scope scope;
    struct gpu *gpu;
    CUdeviceptr base = 0;
    shunt_status status = gpu_get(ordinal, &gpu);

    if (status != SHUNT_OK)
        return status;
    status = gpu_enter(gpu, &scope);
    if (status != SHUNT_OK)
        return status;
    if (gpu_attribute(gpu, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED))
        status = create(gpu, size, &base);
    else
        status = process_host->error(
            SHUNT_UNAVAILABLE, "GPU %u has no virtual memory management; use cuMemAlloc", ordinal);
    if (status == SHUNT_RESOURCE_EXHAUSTED && retire_wait(gpu))
        status = create(gpu, size, &base);
    gpu_leave(&scope);
    *data = (void *)base;
    return status;
}

static void unmap_own(void *data)
{
    CUmemGenericAllocationHandle handle;
    struct buffer buffer;

    if (buffer_find(data, &buffer) &&
        driver.cuMemRetainAllocationHandle(&handle, data) == CUDA_SUCCESS) {
        vmm_unmap(buffer.base, buffer.size);
        driver.cuMemRelease(handle); /* this reference */
        driver.cuMemRelease(handle); /* and cuMemCreate()'s */
    }
}

void buffer_free(void *data)
{
    struct buffer buffer;

    if (buffer_find(data, &buffer))
        retire(buffer.gpu, unmap_own, data);
}
