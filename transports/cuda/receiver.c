/* The receiving end: it checks tickets, keeps the peer's allocations open, and copies from them. */
#include <endian.h>

#include "cuda/imports.h"
#include "cuda/lane.h"
#include "cuda/local_grants.h"
#include "descriptors.h"

#define WAY_NAME "cuda_ipc"

enum {
    /* Room for each export on a few GPUs, since legacy handles are opened once for each. */
    HOLDS_MAX = 8 * EXPORTS_MAX,
    /* Each descriptor comes just ahead of a ticket, but a read that has ended ignores that. */
    PARKED_MAX = SHUNT_PIECES_MAX,
};

/* An open is slow, and one that keeps failing mostly does so for good. */
#define FAILURE_TIME (60 * SHUNT_SECOND)

struct hold {
    struct hold *next;
    uint64_t buffer_id;
    struct import *import;
    bool is_parked; /* a descriptor that has not been opened */
};

/* A ticket that has been checked. The ranges lie within `origin.size`. */
struct claim {
    struct origin origin;
    struct range ranges[RANGES_MAX];
    size_t count;
};

struct transfer {
    struct job job;
    struct import *import; /* NULL within one process */
};

_Static_assert(sizeof(struct transfer) <= sizeof(((shunt_fetch *)0)->transport_state), "must fit");

/* ---- Holds ---- */

static bool add_hold(struct lane *lane, uint64_t buffer_id, struct import *import)
{
    struct hold *hold = import && lane->hold_count < HOLDS_MAX ? malloc(sizeof *hold) : NULL;

    if (!hold) {
        if (import)
            import_release(import);
        return false;
    }
    *hold = (struct hold){lane->holds, buffer_id, import, false};
    lane->holds = hold;
    lane->hold_count++;
    return true;
}

static void drop_hold(struct lane *lane, struct hold **link)
{
    struct hold *hold = *link;

    *link = hold->next;
    lane->hold_count--;
    import_release(hold->import);
    free(hold);
}

static struct hold **find_hold(struct lane *lane, const struct origin *origin,
                               const struct gpu *user)
{
    struct hold **link = &lane->holds;

    while (*link && !import_serves((*link)->import, origin, user))
        link = &(*link)->next;
    return link;
}

/* Puts the hold for this origin first in the list. */
static shunt_status bring_forward(struct lane *lane, const struct origin *origin, struct gpu *user)
{
    struct hold **link = find_hold(lane, origin, user), *hold = *link;

    if (hold) {
        *link = hold->next;
        hold->next = lane->holds;
        lane->holds = hold;
        return SHUNT_OK;
    }
    if (origin->way == WAY_DESCRIPTOR)
        return process_host->error(SHUNT_ABORTED, "its descriptor did not arrive; see `ulimit -n`");
    if (!add_hold(lane, origin->buffer_id, import_hold(origin, user)))
        return process_host->error(SHUNT_RESOURCE_EXHAUSTED, "there is no room for its mapping");
    return SHUNT_OK;
}

/* The oldest makes way. A ticket that finds no descriptor has the sender send it again. */
static void park_descriptor(struct lane *lane, const struct note *note, int fd)
{
    struct origin origin = {.way = WAY_DESCRIPTOR,
                            .buffer_id = le64toh(note->buffer_id),
                            .base = le64toh(note->base),
                            .size = le64toh(note->size)};
    size_t parked = 0;

    if (add_hold(lane, origin.buffer_id, import_hold_descriptor(&origin, fd)))
        lane->holds->is_parked = true;
    for (struct hold **link = &lane->holds; *link; link = &(*link)->next) {
        if ((*link)->is_parked && ++parked > PARKED_MAX) {
            drop_hold(lane, link);
            return;
        }
    }
}

static struct miss *find_miss(struct lane *lane, uint64_t buffer_id)
{
    for (size_t i = 0; i < min_size(lane->miss_count, SHUNT_PIECES_MAX); i++)
        if (lane->misses[i].buffer_id == buffer_id)
            return &lane->misses[i];
    return NULL;
}

static void forget_buffer(struct lane *lane, uint64_t buffer_id)
{
    struct miss *miss = find_miss(lane, buffer_id);

    if (miss)
        miss->is_withdrawn = true;
    for (struct hold **link = &lane->holds; *link;) {
        if ((*link)->buffer_id == buffer_id)
            drop_hold(lane, link);
        else
            link = &(*link)->next;
    }
}

void receiver_note(void *context, const uint8_t *data, size_t size, int fd)
{
    struct lane *lane = context;
    struct note note = {0};

    if (size == sizeof note && data[0] == WIRE_VERSION)
        memcpy(&note, data, size);
    if (note.kind == NOTE_FORGET || note.kind == NOTE_DESCRIPTOR)
        forget_buffer(lane, le64toh(note.buffer_id));
    else if (note.kind == NOTE_UNOPENED)
        sender_withdraw(lane, le64toh(note.buffer_id));
    if (fd >= 0 && note.kind == NOTE_DESCRIPTOR && lane->link->may_share)
        park_descriptor(lane, &note, fd);
    else if (fd >= 0)
        close_passed(fd);
}

void receiver_close(struct lane *lane)
{
    while (lane->holds)
        drop_hold(lane, &lane->holds);
}

/* ---- Failed opens ---- */

static size_t list_refusals(const struct lane *lane, const struct gpu *user,
                            struct refusal refusals[REFUSALS_MAX])
{
    size_t count = 0;

    for (size_t i = 0; i < min_size(lane->failure_count, REFUSALS_MAX); i++)
        if (lane->failures[i].user == user && monotonic_time() < lane->failures[i].until)
            refusals[count++] = lane->failures[i].refusal;
    return count;
}

static bool has_failed(const struct lane *lane, const struct origin *origin, const struct gpu *user)
{
    struct refusal refusals[REFUSALS_MAX];

    for (size_t i = list_refusals(lane, user, refusals); i-- > 0;)
        if (refusals[i].way == origin->way &&
            memcmp(&refusals[i].gpu, &origin->gpu, sizeof origin->gpu) == 0)
            return true;
    return false;
}

/* Whether it has failed before by another handle. The tickets under way all have the first. */
static bool count_miss(struct lane *lane, uint64_t buffer_id)
{
    struct miss *miss = find_miss(lane, buffer_id);

    if (!miss)
        lane->misses[lane->miss_count++ % SHUNT_PIECES_MAX] = (struct miss){buffer_id, false};
    return miss && miss->is_withdrawn;
}

static void clear_miss(struct lane *lane, uint64_t buffer_id)
{
    struct miss *miss = find_miss(lane, buffer_id);

    if (miss)
        *miss = (struct miss){0};
}

static shunt_status note_failure(struct lane *lane, const struct origin *origin,
                                 const struct gpu *user, shunt_status status)
{
    struct note note = {
        .version = WIRE_VERSION, .kind = NOTE_UNOPENED, .buffer_id = htole64(origin->buffer_id)};
    bool may_pass = status == SHUNT_ABORTED || status == SHUNT_RESOURCE_EXHAUSTED;
    char uuid[UUID_TEXT_SIZE], why[200];

    snprintf(why, sizeof why, "%s", process_host->last_error());
    if (!may_pass || count_miss(lane, origin->buffer_id)) {
        lane->failures[lane->failure_count++ % REFUSALS_MAX] = (struct failure){
            {(uint8_t)origin->way, origin->gpu}, user, monotonic_time() + FAILURE_TIME};
        status = status == SHUNT_ABORTED ? SHUNT_UNAVAILABLE : status;
    }
    lane->link->send_note(lane->link, &note, sizeof note, -1);
    return process_host->error(status, "GPU %d cannot open memory of %s by %s: %s", user->ordinal,
                               uuid_text(&origin->gpu, uuid), way_name(origin->way), why);
}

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
        refusal_count = into ? list_refusals(lane, gpu, wish.refusals) : 0;
    }
    wish.flags = (own.shares ? WISH_SHARES : 0) |
                 (own.has_fabric_attribute ? WISH_HAS_FABRIC_ATTRIBUTE : 0) |
                 (own.has_imex_channel ? WISH_HAS_IMEX_CHANNEL : 0);
    *size = offsetof(struct wish, refusals) + refusal_count * sizeof(struct refusal);
    memcpy(bytes, &wish, *size);
    return SHUNT_OK;
}

static shunt_status read_ticket(const uint8_t *bytes, size_t size, uint64_t total,
                                struct claim *claim)
{
    const size_t fixed = offsetof(struct ticket, ranges);
    struct origin *origin = &claim->origin;
    struct ticket ticket;

    if (size < fixed || size > sizeof ticket || (size - fixed) % sizeof(struct range))
        return lane_malformed("ticket");
    memcpy(&ticket, bytes, size);
    if (ticket.version != WIRE_VERSION || ticket.way == WAY_NONE || ticket.way > WAY_FABRIC)
        return lane_malformed("ticket");
    *origin = (struct origin){.way = ticket.way,
                              .process = ticket.process,
                              .gpu = ticket.gpu,
                              .buffer_id = le64toh(ticket.buffer_id),
                              .base = le64toh(ticket.base),
                              .size = le64toh(ticket.size)};
    memcpy(origin->handle, ticket.handle, HANDLE_SIZE);
    claim->count = (size - fixed) / sizeof(struct range);
    for (size_t i = 0; i < claim->count; i++) {
        struct range range = {le64toh(ticket.ranges[i].offset), le64toh(ticket.ranges[i].size)};

        if (range.size == 0 || range.size > total || range.offset > origin->size ||
            range.size > origin->size - range.offset)
            return lane_malformed("ticket");
        total -= range.size;
        claim->ranges[i] = range;
    }
    return (origin->way == WAY_POINTER ? claim->count : total) ? lane_malformed("ticket")
                                                               : SHUNT_OK;
}

/* The sender chose the way, but this end opens nothing that its own facts would rule out. */
static shunt_status check_way(struct lane *lane, const struct origin *origin, struct gpu *user)
{
    struct ipc_facts facts = lane_facts(lane, &origin->process);
    const char *why = "the peer sent a handle, but claims to be this process";

    facts.sender = (struct end_facts){true, true, true};
    facts.receiver = lane_own_end(lane, user);
    facts.handles = WAY_BIT(origin->way);
    if (has_failed(lane, origin, user)) {
        const struct hold *hold = *find_hold(lane, origin, user);

        facts.failed = hold && import_is_open(hold->import, user) ? 0 : facts.handles;
    }
    if (ipc_access_way(&facts, &why) != origin->way)
        return process_host->error(SHUNT_FAILED_PRECONDITION, "%s", why);
    return SHUNT_OK;
}

static void tell_way(struct lane *lane, enum way way)
{
    if (!(lane->ways_told & WAY_BIT(way)))
        lane->link->tell(lane->link, SHUNT_LOG_INFO, "the peer's GPU memory is read by %s",
                         way_name(way));
    lane->ways_told |= WAY_BIT(way);
}

static shunt_status use_origin(struct lane *lane, const struct origin *origin, struct gpu *user,
                               struct import **import, CUdeviceptr *base)
{
    shunt_status status = check_way(lane, origin, user);

    if (status != SHUNT_OK)
        return status;
    status = bring_forward(lane, origin, user);
    if (status == SHUNT_OK)
        status = import_use(lane->holds->import, origin, user, base);
    if (status != SHUNT_OK)
        return note_failure(lane, origin, user, status);
    clear_miss(lane, origin->buffer_id);
    lane->holds->is_parked = false;
    *import = lane->holds->import;
    return SHUNT_OK;
}

/* ---- Fetching ---- */

static void finish_fetch(struct job *job, shunt_status status)
{
    shunt_fetch *fetch = container_of(job, shunt_fetch, transport_state);

    receiver_unmap(container_of(job, struct transfer, job)->import);
    fetch->done(fetch, status);
}

static shunt_status copy_claim(struct lane *lane, const struct claim *claim, struct gpu *gpu,
                               struct transfer *transfer, const shunt_span *into)
{
    shunt_segment from[RANGES_MAX];
    CUdeviceptr base = 0;
    shunt_status status = use_origin(lane, &claim->origin, gpu, &transfer->import, &base);

    if (status != SHUNT_OK)
        return status;
    for (size_t i = 0; i < claim->count; i++)
        from[i] =
            (shunt_segment){(const void *)(base + claim->ranges[i].offset), claim->ranges[i].size};
    status = engine_copy(lane->engine, &transfer->job, gpu, BETWEEN_DEVICES,
                         (struct segments){into->segments, into->count}, NULL,
                         (struct segments){from, claim->count});
    if (status != SHUNT_OK)
        import_unuse(transfer->import);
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
    status =
        claim.origin.way == WAY_POINTER
            ? local_grant_copy(claim.origin.handle, lane->engine, &transfer->job, gpu, &fetch->into)
            : copy_claim(lane, &claim, gpu, transfer, &fetch->into);
    if (status == SHUNT_OK)
        tell_way(lane, claim.origin.way);
    return status;
}

void receiver_cancel(void *context, shunt_fetch *fetch)
{
    struct transfer *transfer = (struct transfer *)fetch->transport_state;
    struct lane *lane = context;

    engine_cancel(lane->engine, &transfer->job);
    receiver_unmap(transfer->import);
}

/* ---- Mapping ---- */

struct view {
    const void *data;
    struct import *import;
};

static shunt_status view_own(const void *data, void *arg)
{
    struct view *view = arg;

    return import_use_own(data, &view->import, &view->data);
}

/* The view is opened on the GPU that holds the memory, under whatever ordinal that has here. */
static shunt_status view_claim(struct lane *lane, const struct claim *claim, struct view *view)
{
    CUdeviceptr base = 0;
    struct gpu *gpu;

    if (claim->count != 1)
        return lane_malformed("ticket");

    shunt_status status = gpu_find(&claim->origin.gpu, &gpu);
    if (status == SHUNT_OK)
        status = use_origin(lane, &claim->origin, gpu, &view->import, &base);
    view->data = (const void *)(base + claim->ranges[0].offset);
    return status;
}

shunt_status receiver_map(void *lane, const uint8_t *ticket, size_t ticket_size, uint64_t size,
                          const void **data, const char **way, void **mapping)
{
    struct view view = {0};
    struct claim claim;
    shunt_status status = read_ticket(ticket, ticket_size, size, &claim);

    if (status == SHUNT_OK)
        status = claim.origin.way == WAY_POINTER
                     ? local_grant_view(claim.origin.handle, size, view_own, &view)
                     : view_claim(lane, &claim, &view);
    if (status != SHUNT_OK)
        return status;
    tell_way(lane, claim.origin.way);
    *data = view.data;
    *way = WAY_NAME;
    *mapping = view.import;
    return SHUNT_OK;
}

void receiver_unmap(void *import)
{
    if (import)
        import_unuse(import);
}
