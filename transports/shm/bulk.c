/* The bulk lane's table and life, and what a receiver can do. */
#include "shm/bulk.h"

#include "secrets.h"

enum {
    INLINE_MAX = 32 * 1024 /* about where a round trip and process_vm_readv() catch up */
};

shunt_status shm_explain_obstacle(shunt_host *host, unsigned obstacle)
{
    static const char *const reasons[] = {
        [SHM_NO_OBSTACLE] = "the sender gave no addresses",
        [SHM_OTHER_USER] = "the two ends run as different users",
        [SHM_HIDDEN_PID] = "the sender is outside the receiver's PID namespace",
        [SHM_NOT_PERMITTED] = ("process_vm_readv is not permitted (Yama's ptrace_scope, a seccomp "
                               "filter, or a sender that is not dumpable)"),
        [SHM_NO_SYSTEM_CALL] = "the kernel, or a seccomp filter, does not offer process_vm_readv",
        [SHM_PID_ENDED] = "the sender's main thread has ended",
    };

    return host->error(SHUNT_PERMISSION_DENIED,
                       "cross-process copy is denied: %s; "
                       "send from shunt_mem_alloc() memory, which needs none",
                       obstacle < sizeof reasons / sizeof reasons[0] ? reasons[obstacle]
                                                                     : "the receiver declines it");
}

/* A privileged receiver must not read, for a peer, what that peer's user could not. */
static enum shm_obstacle foresee_obstacle(const shunt_lane *lane)
{
    if (!lane->has_peer_uid || lane->peer_uid != geteuid())
        return SHM_OTHER_USER;
    return lane->peer_pid ? SHM_NO_OBSTACLE : SHM_HIDDEN_PID;
}

static shunt_status open_bulk(void *opaque, shunt_bulk_link *link, void **made)
{
    struct shm_context *context = opaque;
    struct shm_lane *lane = shm_lane_from(link->lane);
    shunt_host *host = context->host;
    uint64_t serial;

    if (!lane || !lane->region.base)
        return host->error(SHUNT_UNIMPLEMENTED, "the connection is not on shm");
    /* No other process that comes to have the sender's pid will hold these by chance. */
    if (!fill_randomly(&serial, sizeof serial))
        return host->system_error(errno, "there are no random numbers");

    struct shm_bulk *bulk = malloc(sizeof *bulk);
    if (!bulk)
        return out_of_memory(host);
    *bulk = (struct shm_bulk){
        .context = context,
        .host = host,
        .link = link,
        .sender = {.words = region_words(&lane->region, lane->end), .serial = serial >> 1},
        .receiver = {.words = region_words(&lane->region, !lane->end),
                     .obstacle = foresee_obstacle(link->lane)},
    };
    *made = bulk;
    return SHUNT_OK;
}

static void close_bulk(void *lane)
{
    struct shm_bulk *bulk = lane;

    for (size_t slot = 0; slot < bulk->receiver.slot_count; slot++)
        shm_empty_slot(&bulk->receiver, slot);
    free(bulk->receiver.slots);
    free(bulk->sender.announced);
    free(bulk);
}

static shunt_status make_wish(void *lane, const shunt_span *into, uint8_t wish[SHUNT_WISH_MAX],
                              size_t *wish_size)
{
    struct shm_bulk *bulk = lane;

    if (into && into->allocation.device != SHUNT_HOST)
        return bulk->host->error(SHUNT_UNIMPLEMENTED, "shm carries only host memory");
    *wish_size = sizeof(struct shm_wish);
    memcpy(wish, &(struct shm_wish){(uint8_t)bulk->receiver.obstacle, SHM_TAKES_MIXED}, *wish_size);
    return SHUNT_OK;
}

const shunt_bulk_ops shm_bulk_ops = {
    .size = sizeof shm_bulk_ops,
    .inline_max = INLINE_MAX,
    .open = open_bulk,
    .close = close_bulk,
    .wish = make_wish,
    .grant = shm_grant,
    .revoke = shm_revoke,
    .fetch = shm_fetch,
    .cancel = shm_cancel,
    .map = shm_map,
    .unmap = shm_release_mapping,
    .note = shm_note,
    .forget = shm_forget,
    .prefers_frames = shm_prefers_frames,
    .mixes_allocations = true,
};
