#include "cuda/ipc/lane.h"

#include "cuda/ipc/exports.h"
#include "cuda/ipc/holds.h"
#include "cuda/ipc/local_grants.h"
#include "cuda/tables.h"
#include "descriptors.h"

/* For a library that does not know the setting. */
#define DEFAULT_IDLE_TIMEOUT (5 * SHUNT_SECOND)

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
    lane->host = engine_host(engine);
    lane->link = link;
    lane->idle_timeout = lane->host->setting_number(lane->host, "SHUNT_GPU_IDLE_TIMEOUT");
    if (lane->idle_timeout == 0)
        lane->idle_timeout = DEFAULT_IDLE_TIMEOUT;
    TAILQ_INIT(&lane->waiting);
    exports_open(lane);
    holds_open(lane);
    *made = lane;
    return SHUNT_OK;
}

static void close_lane(void *lane)
{
    exports_close(lane);
    holds_close(lane);
    free(lane);
}

static void take_plain_note(struct lane *lane, const struct note *note)
{
    switch (note->kind) {
    case NOTE_FORGET:
        holds_forget(lane, note_range(note));
        break;
    case NOTE_UNOPENED:
        exports_on_unopened(lane, note);
        break;
    case NOTE_TAKEN:
        sender_on_taken(lane);
        break;
    case NOTE_ALIVE:
        holds_renew(lane);
        lane_signal(lane, NOTE_HEARD);
        break;
    case NOTE_HEARD:
        lane->exports.awaits_answer = false;
        break;
    default:
        break;
    }
}

static void take_note(void *lane, const uint8_t *data, size_t size, int fd)
{
    struct export_note whole = {0};

    if (size >= sizeof whole.note && data[0] == WIRE_VERSION &&
        size == (data[1] == NOTE_EXPORT ? sizeof whole : sizeof whole.note))
        memcpy(&whole, data, size);
    if (whole.note.kind == NOTE_DESCRIPTOR || whole.note.kind == NOTE_EXPORT) {
        holds_on_export(lane, &whole, fd);
        return;
    }
    if (fd >= 0)
        close_passed(fd);
    take_plain_note(lane, &whole.note);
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
    .note = take_note,
    .forget = exports_forget,
    .piece_size = UINT32_MAX, /* only the number of ranges limits a grant */
    .mixes_allocations = true,
};
