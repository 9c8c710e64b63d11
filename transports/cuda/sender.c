/* The sending end: it makes tickets, and remembers which allocations the peer may have open. */
#include <endian.h>

#include "cuda/buffer.h"
#include "cuda/lane.h"
#include "cuda/local_grants.h"
#include "descriptors.h"

struct exported {
    struct exported *next;
    uint64_t buffer_id;
    CUdeviceptr base;
    size_t size;
    enum way way;
    uint8_t handle[HANDLE_SIZE];
};

/* ---- Exports ---- */

static bool send_note(struct lane *lane, enum note_kind kind, const struct exported *entry, int fd)
{
    struct note note = {.version = WIRE_VERSION,
                        .kind = (uint8_t)kind,
                        .buffer_id = htole64(entry->buffer_id),
                        .base = htole64(entry->base),
                        .size = htole64(entry->size)};

    return lane->link->send_note(lane->link, &note, sizeof note, fd);
}

/* The id alone is not enough: the driver need not give each mapping of VMM memory its own. */
static struct exported **find_export(struct lane *lane, const struct buffer *buffer)
{
    struct exported **link = &lane->exports;

    while (*link && ((*link)->buffer_id != buffer->id || (*link)->base != buffer->base ||
                     (*link)->size != buffer->size))
        link = &(*link)->next;
    return link;
}

static void withdraw(struct lane *lane, struct exported **link)
{
    struct exported *entry = *link;

    *link = entry->next;
    lane->export_count--;
    send_note(lane, NOTE_FORGET, entry, -1);
    free(entry);
}

static void withdraw_range(struct lane *lane, CUdeviceptr base, size_t size)
{
    for (struct exported **link = &lane->exports; *link;) {
        if ((*link)->base - base < size || base - (*link)->base < (*link)->size)
            withdraw(lane, link);
        else
            link = &(*link)->next;
    }
}

void sender_withdraw(struct lane *lane, uint64_t buffer_id)
{
    struct exported **link = &lane->exports;

    while (*link && (*link)->buffer_id != buffer_id)
        link = &(*link)->next;
    if (*link)
        withdraw(lane, link);
}

static void withdraw_oldest(struct lane *lane)
{
    struct exported **link = &lane->exports;

    while (*link && (*link)->next)
        link = &(*link)->next;
    if (*link)
        withdraw(lane, link);
}

static shunt_status make_shareable(const struct exported *entry, void *shareable,
                                   CUmemAllocationHandleType type)
{
    CUmemGenericAllocationHandle handle;
    shunt_status status =
        driver_check(driver.cuMemRetainAllocationHandle(&handle, (void *)entry->base),
                     "cuMemRetainAllocationHandle");

    if (status != SHUNT_OK)
        return status;
    keep_off_standard_streams(process_host);
    status = driver_check(driver.cuMemExportToShareableHandle(shareable, handle, type, 0),
                          "cuMemExportToShareableHandle");
    driver.cuMemRelease(handle);
    return status;
}

static shunt_status send_descriptor(struct lane *lane, const struct exported *entry)
{
    int fd = -1;
    shunt_status status = make_shareable(entry, &fd, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);

    if (status != SHUNT_OK)
        return status;
    if (!send_note(lane, NOTE_DESCRIPTOR, entry, fd))
        status = process_host->error(SHUNT_UNAVAILABLE, "the socket takes no descriptor just now");
    close(fd);
    return status;
}

static shunt_status make_handle(struct lane *lane, struct exported *entry,
                                const struct buffer *buffer)
{
    CUipcMemHandle legacy = {0};
    struct gpu_scope scope;
    shunt_status status = gpu_enter(buffer->gpu, &scope);

    if (status != SHUNT_OK)
        return status;
    if (entry->way == WAY_DESCRIPTOR) {
        status = send_descriptor(lane, entry);
    } else if (entry->way == WAY_FABRIC) {
        status = make_shareable(entry, entry->handle, CU_MEM_HANDLE_TYPE_FABRIC);
    } else {
        status = driver_check(driver.cuIpcGetMemHandle(&legacy, buffer->base), "cuIpcGetMemHandle");
        memcpy(entry->handle, &legacy, sizeof legacy);
    }
    gpu_leave(&scope);
    return status;
}

/* Puts the buffer's export first in the list. */
static shunt_status bring_forward(struct lane *lane, const struct buffer *buffer, enum way way)
{
    struct exported **link = find_export(lane, buffer), *entry = *link;

    if (entry && entry->way == way) {
        *link = entry->next;
    } else {
        /* Whatever was at these addresses has been freed, though the program may not have said. */
        withdraw_range(lane, buffer->base, buffer->size);
        sender_withdraw(lane, buffer->id);
        if (lane->export_count == EXPORTS_MAX)
            withdraw_oldest(lane);
        entry = malloc(sizeof *entry);
        if (!entry)
            return out_of_memory(process_host);
        *entry = (struct exported){
            .buffer_id = buffer->id, .base = buffer->base, .size = buffer->size, .way = way};

        shunt_status status = make_handle(lane, entry, buffer);
        if (status != SHUNT_OK) {
            free(entry);
            return status;
        }
        lane->export_count++;
    }
    entry->next = lane->exports;
    lane->exports = entry;
    return SHUNT_OK;
}

/* ---- Grants ---- */

/* Only cuMemAlloc() memory has a context. Some drivers wrongly deny IS_LEGACY_CUDA_IPC_CAPABLE. */
static unsigned handles_of(const struct buffer *buffer)
{
    if (buffer->is_managed)
        return 0;
    if (buffer->context)
        return WAY_BIT(WAY_LEGACY);
    return (buffer->handle_types & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
                ? WAY_BIT(WAY_DESCRIPTOR)
                : 0) |
           (buffer->handle_types & CU_MEM_HANDLE_TYPE_FABRIC ? WAY_BIT(WAY_FABRIC) : 0);
}

static shunt_status choose_way(struct lane *lane, const struct buffer *buffer, const uint8_t *bytes,
                               size_t size, enum way *way)
{
    const size_t fixed = offsetof(struct wish, refusals);
    struct wish wish;
    const char *why;

    if (size < fixed || size > sizeof wish || (size - fixed) % sizeof(struct refusal) ||
        bytes[0] != WIRE_VERSION)
        return lane_malformed("wish");
    memcpy(&wish, bytes, size);

    struct ipc_facts facts = lane_facts(lane, &wish.process);
    facts.handles = handles_of(buffer);
    facts.sender = lane_own_end(lane, buffer->gpu);
    facts.receiver =
        (struct end_facts){.shares = wish.flags & WISH_SHARES,
                           .has_fabric_attribute = wish.flags & WISH_HAS_FABRIC_ATTRIBUTE,
                           .has_imex_channel = wish.flags & WISH_HAS_IMEX_CHANNEL};
    for (size_t i = 0; i < (size - fixed) / sizeof(struct refusal); i++)
        if (wish.refusals[i].way <= WAY_FABRIC &&
            memcmp(&wish.refusals[i].gpu, &buffer->gpu->uuid, sizeof(CUuuid)) == 0)
            facts.failed |= WAY_BIT(wish.refusals[i].way);

    /* The receiver reports each export that does not open, so it may well have this one open. */
    const struct exported *entry = facts.failed ? *find_export(lane, buffer) : NULL;
    if (entry)
        facts.failed &= ~WAY_BIT(entry->way);
    *way = ipc_access_way(&facts, &why);
    if (!facts.sender.shares && lane->link->size > offsetof(shunt_bulk_link, why_not_shared))
        why = lane->link->why_not_shared;
    return *way == WAY_NONE ? process_host->error(SHUNT_FAILED_PRECONDITION, "%s", why) : SHUNT_OK;
}

/* Lists as much of the span as fits, and returns the number of ranges. */
static size_t describe(struct ticket *ticket, const struct buffer *buffer, shunt_grant *grant)
{
    struct segments left = {grant->from.segments, grant->from.count};
    size_t count = 0;

    ticket->gpu = buffer->gpu->uuid;
    ticket->buffer_id = htole64(buffer->id);
    ticket->base = htole64(buffer->base);
    ticket->size = htole64(buffer->size);
    for (grant->size = 0; left.count && count < RANGES_MAX; count++) {
        shunt_segment run = take_run(&left);

        ticket->ranges[count] =
            (struct range){htole64((CUdeviceptr)run.data - buffer->base), htole64(run.size)};
        grant->size += run.size;
    }
    return count;
}

shunt_status sender_grant(void *context, shunt_grant *grant, const uint8_t *wish, size_t wish_size,
                          uint8_t bytes[SHUNT_TICKET_MAX], size_t *ticket_size)
{
    struct lane *lane = context;
    struct local_grant *local = NULL;
    struct buffer buffer;
    enum way way = WAY_NONE;

    if (!buffer_find(grant->from.segments->data, &buffer))
        return process_host->error(SHUNT_UNIMPLEMENTED, "the memory is not a GPU's");

    shunt_status status = choose_way(lane, &buffer, wish, wish_size, &way);
    if (status != SHUNT_OK)
        return status;

    struct ticket ticket = {
        .version = WIRE_VERSION, .way = (uint8_t)way, .process = *own_process()};
    status = way == WAY_POINTER ? local_grant_begin(&grant->from, ticket.handle, &local)
                                : bring_forward(lane, &buffer, way);
    if (status != SHUNT_OK)
        return status;
    *ticket_size = offsetof(struct ticket, ranges);
    if (way == WAY_POINTER) {
        grant->size = grant->from.size;
    } else {
        memcpy(ticket.handle, lane->exports->handle, HANDLE_SIZE);
        *ticket_size += describe(&ticket, &buffer, grant) * sizeof(struct range);
    }
    grant->transport_state[0] = (uintptr_t)local;
    memcpy(bytes, &ticket, *ticket_size);
    return SHUNT_OK;
}

/* A handle cannot be taken back, which is why a fetch by one needs confirming. */
void sender_revoke(void *lane, shunt_grant *grant)
{
    (void)lane;
    if (grant->transport_state[0])
        local_grant_end((struct local_grant *)(uintptr_t)grant->transport_state[0]);
}

void sender_forget(void *lane, const shunt_allocation *allocation)
{
    withdraw_range(lane, (CUdeviceptr)allocation->base, allocation->size);
}

/* The peer drops its mappings when its own end closes. */
void sender_close(struct lane *lane)
{
    while (lane->exports) {
        struct exported *entry = lane->exports;

        lane->exports = entry->next;
        free(entry);
    }
}
