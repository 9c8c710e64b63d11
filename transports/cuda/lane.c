#include "cuda/lane.h"

#include "cuda/local_grants.h"
#include "cuda/tables.h"

struct end_facts lane_own_end(struct lane *lane, const struct gpu *gpu)
{
    uint64_t bit = (uint64_t)1 << gpu->ordinal;

    /* An attribute of the device, so the answer does not depend on a current context. */
    if (!(lane->gpus_asked & bit) &&
        gpu_attribute(gpu, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED)) {
        lane->gpus_with_fabric |= bit;
        lane->has_imex_channel = imex_channel_opens();
    }
    lane->gpus_asked |= bit;
    return (struct end_facts){.shares = lane->link->may_share,
                              .has_fabric_attribute = lane->gpus_with_fabric & bit,
                              .has_imex_channel = lane->has_imex_channel};
}

struct ipc_facts lane_facts(const struct lane *lane, const struct process_id *peer)
{
    return (struct ipc_facts){.is_same_process = memcmp(peer, own_process(), sizeof *peer) == 0,
                              .host = lane->link->peer->host,
                              .pid_namespace = lane->link->peer->pid_namespace,
                              .passes_descriptors = lane->link->passes_descriptors};
}

static shunt_status open_lane(void *engine, shunt_bulk_link *link, void **made)
{
    struct lane *lane = calloc(1, sizeof *lane);

    if (!lane)
        return out_of_memory(process_host);
    lane->engine = engine;
    lane->link = link;
    *made = lane;
    return SHUNT_OK;
}

static void close_lane(void *lane)
{
    sender_close(lane);
    receiver_close(lane);
    free(lane);
}

const shunt_bulk_ops cuda_ipc_ops = {
    .size = sizeof cuda_ipc_ops,
    .open = open_lane,
    .close = close_lane,
    .wish = receiver_wish,
    .grant = sender_grant,
    .revoke = sender_revoke,
    .fetch = receiver_fetch,
    .cancel = receiver_cancel,
    .map = receiver_map,
    .unmap = receiver_unmap,
    .note = receiver_note,
    .forget = sender_forget,
};
