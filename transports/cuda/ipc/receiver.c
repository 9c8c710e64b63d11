/* The receiving end: it checks tickets, and copies from or shows the memory that they name. */
#include "cuda/ipc/failures.h"
#include "cuda/ipc/holds.h"
#include "cuda/ipc/local_grants.h"

#define WAY_NAME "cuda_ipc"

/* A ticket that is well formed. Its ranges are addresses at the sender. */
struct claim {
    struct origin origin; /* of all the ranges; WAY_NONE for a list */
    struct address_range ranges[LISTED_MAX];
    size_t count;
};

/* Those that a copy reads. */
struct used_imports {
    size_t count;
    struct import *at[];
};

struct transfer {
    struct job job;
    struct used_imports *used; /* NULL within one process */
};

_Static_assert(sizeof(struct transfer) <= sizeof(((shunt_fetch *)0)->transport_state), "must fit");
_Static_assert(RANGES_MAX <= LISTED_MAX, "a claim holds either kind of ticket");

/* ---- Wishes and tickets ---- */

shunt_status receiver_wish(void *context, const shunt_span *into, uint8_t bytes[SHUNT_WISH_MAX],
                           size_t *size)
{
    struct lane *lane = context;
    struct wish wish = {.version = WIRE_VERSION, .process = *own_process()};
    struct end_facts own = {.shares = lane->link->may_share};
    size_t refusal_count = 0;
    struct gpu *gpu;

    if (into && SHUNT_DEVICE_KIND(into->allocation.device) != SHUNT_MEMORY_CUDA)
        return process_host->error(SHUNT_UNIMPLEMENTED, "the memory is not a GPU's");
    /* What is to be mapped may be host memory, which is no reason to start the driver. */
    if (into || driver_is_started()) {
        shunt_status status = gpu_get(into ? SHUNT_DEVICE_INDEX(into->allocation.device) : 0, &gpu);

        if (status != SHUNT_OK)
            return status;
        own = lane_own_end(lane, gpu);
        refusal_count = into ? failures_list(&lane->failures, gpu, wish.refusals) : 0;
        lane->holds.wished_for = into ? gpu : lane->holds.wished_for;
    }
    holds_drop_expired(lane); /* so that the sender exports them again for this very wish */
    wish.flags = WISH_TAKES_LISTS | (own.shares ? WISH_SHARES : 0) |
                 (own.has_fabric_attribute ? WISH_HAS_FABRIC_ATTRIBUTE : 0) |
                 (own.has_imex_channel ? WISH_HAS_IMEX_CHANNEL : 0);
    *size = offsetof(struct wish, refusals) + refusal_count * sizeof(struct refusal);
    memcpy(bytes, &wish, *size);
    return SHUNT_OK;
}

static bool read_list(const uint8_t *bytes, size_t size, struct claim *claim)
{
    const size_t fixed = offsetof(struct list_ticket, ranges);
    const struct list_ticket *ticket = (const struct list_ticket *)bytes;

    if (size < fixed || size > sizeof *ticket || (size - fixed) % sizeof(struct listed_range))
        return false;
    claim->origin = (struct origin){.way = WAY_NONE};
    claim->count = (size - fixed) / sizeof(struct listed_range);
    for (size_t i = 0; i < claim->count; i++) {
        uint64_t address = 0, length = 0;

        memcpy(&address, ticket->ranges[i].address, sizeof ticket->ranges[i].address);
        memcpy(&length, ticket->ranges[i].size, sizeof ticket->ranges[i].size);
        claim->ranges[i] = (struct address_range){le64toh(address), le64toh(length)};
    }
    return true;
}

static bool read_one_allocation(const uint8_t *bytes, size_t size, struct claim *claim)
{
    const size_t fixed = offsetof(struct ticket, ranges);
    struct origin *origin = &claim->origin;
    struct ticket ticket;

    if (size < fixed || size > sizeof ticket || (size - fixed) % sizeof(struct range))
        return false;
    memcpy(&ticket, bytes, size);
    if (ticket.version != WIRE_VERSION || ticket.way == WAY_NONE || ticket.way > WAY_FABRIC)
        return false;
    *origin = (struct origin){.way = ticket.way,
                              .process = ticket.process,
                              .gpu = ticket.gpu,
                              .buffer_id = le64toh(ticket.buffer_id),
                              .base = le64toh(ticket.base),
                              .size = le64toh(ticket.size)};
    memcpy(origin->handle, ticket.handle, HANDLE_SIZE);
    claim->count = (size - fixed) / sizeof(struct range);
    for (size_t i = 0; i < claim->count; i++) {
        uint64_t offset = le64toh(ticket.ranges[i].offset), length = le64toh(ticket.ranges[i].size);

        if (offset > origin->size || length > origin->size - offset)
            return false;
        claim->ranges[i] = (struct address_range){origin->base + offset, length};
    }
    return origin->way == WAY_POINTER ||
           range_is_valid((struct address_range){origin->base, origin->size});
}

static shunt_status read_ticket(const uint8_t *bytes, size_t size, uint64_t total,
                                struct claim *claim)
{
    if (!(size > 0 && bytes[0] == LIST_VERSION ? read_list(bytes, size, claim)
                                               : read_one_allocation(bytes, size, claim)))
        return lane_malformed("ticket");
    for (size_t i = 0; i < claim->count; i++) {
        if (!range_is_valid(claim->ranges[i]) || claim->ranges[i].size > total)
            return lane_malformed("ticket");
        total -= claim->ranges[i].size;
    }
    return (claim->origin.way == WAY_POINTER ? claim->count : total) ? lane_malformed("ticket")
                                                                     : SHUNT_OK;
}

static void tell_way(struct lane *lane, enum way way)
{
    if (!(lane->ways_told & WAY_BIT(way)))
        lane->link->tell(lane->link, SHUNT_LOG_INFO, "the peer's GPU memory is read by %s",
                         way_name(way));
    lane->ways_told |= WAY_BIT(way);
}

static shunt_status admit(struct lane *lane, const struct claim *claim, const struct gpu *user)
{
    return claim->origin.way == WAY_NONE ? SHUNT_OK : holds_admit(lane, &claim->origin, user);
}

static shunt_status use_range(struct lane *lane, struct address_range range, struct gpu *user,
                              shunt_time now, struct use *use)
{
    const struct origin *origin = NULL;
    shunt_status status = holds_find(lane, range, &origin);

    if (status == SHUNT_OK)
        status = holds_use(lane, origin, range.base, user, now, use);
    if (status == SHUNT_OK)
        tell_way(lane, origin->way);
    return status;
}

/* ---- Fetching ---- */

static void unuse_imports(struct used_imports *used)
{
    for (size_t i = 0; used && i < used->count; i++)
        import_unuse(used->at[i]);
    free(used);
}

static void finish_fetch(struct job *job, shunt_status status)
{
    shunt_fetch *fetch = container_of(job, shunt_fetch, transport_state);

    unuse_imports(container_of(job, struct transfer, job)->used);
    fetch->done(fetch, status);
}

static shunt_status use_ranges(struct lane *lane, const struct claim *claim, struct gpu *gpu,
                               struct used_imports *used, shunt_segment *from)
{
    shunt_time now = monotonic_time();

    for (used->count = 0; used->count < claim->count; used->count++) {
        struct address_range range = claim->ranges[used->count];
        struct use use = {0};
        shunt_status status = use_range(lane, range, gpu, now, &use);

        if (status != SHUNT_OK)
            return status;
        used->at[used->count] = use.import;
        from[used->count] = (shunt_segment){use.data, range.size};
    }
    return SHUNT_OK;
}

static shunt_status copy_claim(struct lane *lane, const struct claim *claim, struct gpu *gpu,
                               struct transfer *transfer, const shunt_span *into)
{
    shunt_segment from[LISTED_MAX];
    shunt_status status = admit(lane, claim, gpu);

    if (status != SHUNT_OK)
        return status;
    transfer->used = malloc(sizeof *transfer->used + claim->count * sizeof(struct import *));
    if (!transfer->used)
        return out_of_memory(process_host);
    status = use_ranges(lane, claim, gpu, transfer->used, from);
    if (status == SHUNT_OK)
        status = engine_copy(lane->engine, &transfer->job, gpu, BETWEEN_DEVICES,
                             (struct segments){into->segments, into->count}, NULL,
                             (struct segments){from, claim->count});
    if (status != SHUNT_OK)
        unuse_imports(transfer->used);
    return status;
}

shunt_status receiver_fetch(void *context, shunt_fetch *fetch, const uint8_t *ticket,
                            size_t ticket_size)
{
    struct transfer *transfer = (struct transfer *)fetch->transport_state;
    struct lane *lane = context;
    struct claim claim;
    struct gpu *gpu;
    shunt_status status = read_ticket(ticket, ticket_size, fetch->into.size, &claim);

    if (status != SHUNT_OK)
        return status;
    if (SHUNT_DEVICE_KIND(fetch->into.allocation.device) != SHUNT_MEMORY_CUDA)
        return lane_malformed("ticket"); /* no wish asked for it */
    status = gpu_get(SHUNT_DEVICE_INDEX(fetch->into.allocation.device), &gpu);
    if (status != SHUNT_OK)
        return status;
    *transfer = (struct transfer){.job.finish = finish_fetch};
    fetch->way = WAY_NAME;
    fetch->needs_confirming = claim.origin.way != WAY_POINTER; /* a local grant outlasts its copy */
    if (claim.origin.way != WAY_POINTER)
        return copy_claim(lane, &claim, gpu, transfer, &fetch->into);
    status = local_grant_copy(claim.origin.handle, lane->engine, &transfer->job, gpu, &fetch->into);
    if (status == SHUNT_OK)
        tell_way(lane, WAY_POINTER);
    return status;
}

void receiver_cancel(void *context, shunt_fetch *fetch)
{
    struct transfer *transfer = (struct transfer *)fetch->transport_state;
    struct lane *lane = context;

    engine_cancel(lane->engine, &transfer->job);
    unuse_imports(transfer->used);
}

/* ---- Mapping ---- */

struct view {
    struct use use;
    uint64_t size;
};

static shunt_status view_own(const void *data, void *arg)
{
    struct view *view = arg;

    return import_use_own(data, view->size, &view->use.import, &view->use.data);
}

/* The view is opened on the GPU that holds the memory, under whatever ordinal that has here. */
static shunt_status view_claim(struct lane *lane, const struct claim *claim, struct view *view)
{
    const struct origin *origin = &claim->origin;
    struct gpu *gpu = NULL;

    if (claim->count != 1)
        return lane_malformed("ticket");

    shunt_status status =
        origin->way == WAY_NONE ? holds_find(lane, claim->ranges[0], &origin) : SHUNT_OK;
    if (status == SHUNT_OK)
        status = gpu_find(&origin->gpu, &gpu);
    if (status == SHUNT_OK)
        status = admit(lane, claim, gpu);
    if (status == SHUNT_OK)
        status = use_range(lane, claim->ranges[0], gpu, monotonic_time(), &view->use);
    if (status == SHUNT_OK)
        import_begin_view(view->use.import, gpu);
    return status;
}

shunt_status receiver_map(void *context, const uint8_t *ticket, size_t ticket_size, uint64_t size,
                          const void **data, const char **way, void **mapping)
{
    struct lane *lane = context;
    struct view view = {.size = size};
    struct claim claim;
    shunt_status status = read_ticket(ticket, ticket_size, size, &claim);

    if (status != SHUNT_OK)
        return status;
    status = claim.origin.way == WAY_POINTER
                 ? local_grant_view(lane->link, claim.origin.handle, size, view_own, &view)
                 : view_claim(lane, &claim, &view);
    if (status != SHUNT_OK)
        return status;
    if (claim.origin.way == WAY_POINTER)
        tell_way(lane, WAY_POINTER);
    *data = view.use.data;
    *way = WAY_NAME;
    *mapping = view.use.import;
    return SHUNT_OK;
}

void receiver_unmap(void *import)
{
    if (import)
        import_end_view(import);
}
