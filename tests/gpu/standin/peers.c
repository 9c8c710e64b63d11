/* One GPU's access to another's memory within a process. */
#include "internal.h"

bool has_peer_access(CUcontext context, CUdeviceptr address)
{
    const struct range *range = range_at(address, RANGE_DEVICE);

    return !range || range->device == context->device ||
           (range->context && context->peers & 1U << range->device);
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags)
{
    ENTER(NEED_CONTEXT);
    CUcontext context = current_context();

    if (flags || !peer)
        return CUDA_ERROR_INVALID_VALUE;
    if (peer->device == context->device || machine.has_no_peers)
        return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    if (context->peers & 1U << peer->device)
        return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
    context->peers |= 1U << peer->device;
    return CUDA_SUCCESS;
}

CUresult cuMemGetAccess(unsigned long long *flags, const CUmemLocation *location,
                        CUdeviceptr address)
{
    ENTER(NEED_CONTEXT);
    const struct range *range = range_at(address, RANGE_MAPPED);

    if (!range || location->type != CU_MEM_LOCATION_TYPE_DEVICE || !is_device(location->id))
        return CUDA_ERROR_INVALID_VALUE;
    *flags = range->writers & 1U << location->id   ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
             : range->readers & 1U << location->id ? CU_MEM_ACCESS_FLAGS_PROT_READ
                                                   : CU_MEM_ACCESS_FLAGS_PROT_NONE;
    return CUDA_SUCCESS;
}
