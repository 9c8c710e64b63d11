/* What `shunt info` says of this host's GPUs. It starts the driver. */
#include "cuda/driver.h"
#include "cuda/tables.h"

static const char *if_it_has(const struct gpu *gpu, CUdevice_attribute attribute, const char *text)
{
    return gpu_attribute(gpu, attribute) ? text : "";
}

shunt_status cuda_describe(shunt_host *host, void *context, shunt_report *report)
{
    struct gpu *gpu;
    uint32_t count = 0;

    (void)context;
    if (!host->memory_kind(SHUNT_MEMORY_CUDA))
        return SHUNT_UNAVAILABLE;
    for (; gpu_get(count, &gpu) == SHUNT_OK; count++) {
        char subject[16], uuid[UUID_TEXT_SIZE], address[32] = "no PCI address";

        snprintf(subject, sizeof subject, "GPU %u", count);
        cuda_memory_ops.pci_address(count, address);
        report->add(report, "gpu", subject, "%s, %s%s%s", uuid_text(&gpu->uuid, uuid), address,
                    if_it_has(gpu, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, ", dma-buf"),
                    if_it_has(gpu, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED,
                              imex_channel_opens() ? ", fabric handles"
                                                   : ", fabric handles but no IMEX channel"));
    }
    return count > 0 ? SHUNT_OK : SHUNT_UNAVAILABLE;
}
