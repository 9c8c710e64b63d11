#include "cuda/buffer.h"

#include <stdatomic.h>

/* The pointer's attributes give a VMM reservation, which may have holes and many handles. */
static void narrow_to_mapping(struct buffer *buffer, CUdeviceptr address)
{
    struct gpu_scope scope;
    CUdeviceptr base;
    size_t size;

    if (gpu_enter(buffer->gpu, &scope) != SHUNT_OK)
        return;
    if (driver.cuMemGetAddressRange(&base, &size, address) == CUDA_SUCCESS) {
        buffer->base = base;
        buffer->size = size;
    }
    if (driver.cuPointerGetAttribute(&buffer->block_id, CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID,
                                     address) != CUDA_SUCCESS)
        buffer->block_id = 0;
    gpu_leave(&scope);
}

bool buffer_find(const void *data, struct buffer *buffer)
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
    /* This needs no context. It fails before cuInit(), when there is no GPU memory either. */
    if (!driver_is_loaded() ||
        driver.cuPointerGetAttributes(sizeof names / sizeof *names, names, values,
                                      (CUdeviceptr)data) != CUDA_SUCCESS ||
        (type != CU_MEMORYTYPE_DEVICE && !is_managed) ||
        gpu_get(ordinal < 0 ? 0 : (uint32_t)ordinal, &buffer->gpu) != SHUNT_OK)
        return false;
    buffer->is_managed = is_managed;
    buffer->reservation = buffer->base;
    buffer->reservation_size = buffer->size;
    if (!buffer->context && !is_managed)
        narrow_to_mapping(buffer, (CUdeviceptr)data);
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
    gpu_leave(&scope);
    *data = (void *)base;
    return status;
}

void buffer_free(void *data)
{
    CUmemGenericAllocationHandle handle;
    struct buffer buffer;
    struct gpu_scope scope;

    if (!buffer_find(data, &buffer) || gpu_enter(buffer.gpu, &scope) != SHUNT_OK)
        return;
    if (driver.cuMemRetainAllocationHandle(&handle, data) == CUDA_SUCCESS) {
        vmm_unmap(buffer.base, buffer.size);
        driver.cuMemRelease(handle); /* this reference */
        driver.cuMemRelease(handle); /* and cuMemCreate()'s */
    }
    gpu_leave(&scope);
}
