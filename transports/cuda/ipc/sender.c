/* The sending end: it chooses how the peer is to open each allocation, and makes tickets. */
#include "cuda/ipc/exports.h"
#include "cuda/ipc/local_grants.h"

enum {
    /* Half of what a connection takes. The rest is for host memory, and for views. */
    UNTAKEN_MAX = SHUNT_PIECES_MAX / 2
};

struct checked_wish {
    struct wish wish;
    size_t refusal_count;
};

struct waiting_grant {
    TAILQ_ENTRY(waiting_grant) link;
    shunt_grant *grant;
    struct checked_wish wish;
};

struct grant_state {
    struct local_grant *local;
    struct waiting_grant *waiting;
};

_Static_assert(sizeof(struct grant_state) <= sizeof(((shunt_grant *)0)->transport_state), "fits");

/* The start of a span, cut wherever an allocation ends. */
struct draft {
    const shunt_grant *grant;
    const struct checked_wish *wish;
    const struct exported *first;
    struct address_range ranges[LISTED_MAX];
    size_t count;
    uint64_t size;
};

static struct grant_state *state_of(shunt_grant *grant)
{
    return (struct grant_state *)grant->transport_state;
}

/* An older library's grants end before `granted` and `allocations`. */
static bool has_whole_grants(const struct lane *lane)
{
    return HAS_MEMBER(lane->link, count_rail);
}

/* ---- Ways ---- */

static bool read_wish(const uint8_t *bytes, size_t size, struct checked_wish *checked)
{
    const size_t fixed = offsetof(struct wish, refusals);

    if (size < fixed || size > sizeof checked->wish || (size - fixed) % sizeof(struct refusal) ||
        bytes[0] != WIRE_VERSION)
        return false;
    memcpy(&checked->wish, bytes, size);
    checked->refusal_count = (size - fixed) / sizeof(struct refusal);
    return true;
}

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

static shunt_status choose_way(struct lane *lane, const struct buffer *buffer,
                               const struct checked_wish *checked, enum way *way)
{
    const struct wish *wish = &checked->wish;
    struct ipc_facts facts = lane_facts(lane, &wish->process);
    const char *why;

    facts.handles = handles_of(buffer);
    facts.sender = lane_own_end(lane, buffer->gpu);
    facts.receiver =
        (struct end_facts){.shares = wish->flags & WISH_SHARES,
                           .has_fabric_attribute = wish->flags & WISH_HAS_FABRIC_ATTRIBUTE,
                           .has_imex_channel = wish->flags & WISH_HAS_IMEX_CHANNEL};
    for (size_t i = 0; i < checked->refusal_count; i++)
        if (wish->refusals[i].way <= WAY_FABRIC &&
            memcmp(&wish->refusals[i].gpu, &buffer->gpu->uuid, sizeof(CUuuid)) == 0)
            facts.failed |= WAY_BIT(wish->refusals[i].way);
    *way = ipc_access_way(&facts, &why);
    if (!facts.sender.shares && HAS_MEMBER(lane->link, why_not_shared))
        why = lane->link->why_not_shared;
    return *way == WAY_NONE ? process_host->error(SHUNT_FAILED_PRECONDITION, "%s", why) : SHUNT_OK;
}

/* ---- Drafts ---- */

/*
 * Names memory as it was when the program gave it to Shunt, and it stays so while it is lent. So
 * the driver is asked only about an export that was last seen under another name.
 */
static uint64_t name_of(const shunt_allocation *allocation)
{
    uint64_t identity;

    memcpy(&identity, allocation->identity, sizeof identity);
    return allocation->region ? allocation->region : identity;
}

/* Grants take turns, so that the peer has few descriptors that no ticket has named yet. */
static bool may_send_descriptor(const struct lane *lane, const shunt_grant *grant)
{
    const struct waiting_grant *next = TAILQ_FIRST(&lane->waiting);

    return grant->to_map ||
           (lane->exports.untaken < UNTAKEN_MAX && (!next || next->grant == grant));
}

static shunt_status export_buffer(struct lane *lane, const struct draft *draft,
                                  const struct buffer *buffer, struct exported **entry)
{
    enum way way = WAY_NONE;
    shunt_status status = choose_way(lane, buffer, draft->wish, &way);

    if (status != SHUNT_OK)
        return status;
    if (way == WAY_DESCRIPTOR && !may_send_descriptor(lane, draft->grant))
        return SHUNT_WOULD_BLOCK;
    return exports_add(lane, buffer, way, entry);
}

/* A refusal spares what is exported: the receiver reports each export that does not open. */
static shunt_status find_export(struct lane *lane, const struct draft *draft, uint64_t address,
                                const shunt_allocation *allocation, struct exported **found)
{
    struct exported *entry = exports_find(lane, address);
    struct buffer buffer;

    if (!entry ||
        (entry->ticket != lane->exports.ticket && entry->seen_in != name_of(allocation))) {
        if (!buffer_find((const void *)address, &buffer))
            return process_host->error(SHUNT_UNIMPLEMENTED, "the memory is not a GPU's");

        shunt_status status = entry && exported_is(entry, &buffer)
                                  ? SHUNT_OK
                                  : export_buffer(lane, draft, &buffer, &entry);
        if (status != SHUNT_OK)
            return status;
        entry->seen_in = name_of(allocation);
    }
    entry->ticket = lane->exports.ticket;
    entry->was_used = true;
    *found = entry;
    return SHUNT_OK;
}

static bool has_room(const struct lane *lane, const struct draft *draft, uint64_t address)
{
    if (lane->exports.are_listed)
        return draft->count < LISTED_MAX;
    return draft->count < RANGES_MAX &&
           (!draft->first || range_holds(draft->first->range, address));
}

/* Stops when the ticket is full, or at memory that cannot be exported, and says why. */
static shunt_status fill_draft(struct lane *lane, struct draft *draft)
{
    const shunt_grant *grant = draft->grant;

    lane->exports.ticket++;
    for (size_t i = 0; i < grant->from.count; i++) {
        const shunt_allocation *allocation =
            has_whole_grants(lane) ? grant->allocations[i] : &grant->from.allocation;
        uint64_t address = (uintptr_t)grant->from.segments[i].data;

        for (uint64_t left = grant->from.segments[i].size, step; left > 0; left -= step) {
            struct exported *entry = NULL;

            if (!has_room(lane, draft, address))
                return SHUNT_OK;

            shunt_status status = find_export(lane, draft, address, allocation, &entry);
            if (!entry)
                return status;
            step = min_size(left, entry->range.base + entry->range.size - address);
            draft->first = draft->first ? draft->first : entry;
            draft->ranges[draft->count++] = (struct address_range){address, step};
            draft->size += step;
            address += step;
        }
    }
    return SHUNT_OK;
}

/* ---- Tickets ---- */

static size_t write_list(const struct draft *draft, uint8_t *bytes)
{
    struct list_ticket *ticket = (struct list_ticket *)bytes;

    ticket->version = LIST_VERSION;
    ticket->reserved = 0;
    for (size_t i = 0; i < draft->count; i++) {
        struct listed_range *range = &ticket->ranges[i];

        memcpy(range->address, &(uint64_t){htole64(draft->ranges[i].base)}, sizeof range->address);
        memcpy(range->size, &(uint64_t){htole64(draft->ranges[i].size)}, sizeof range->size);
    }
    return offsetof(struct list_ticket, ranges) + draft->count * sizeof(struct listed_range);
}

static size_t write_ticket(const struct draft *draft, uint8_t *bytes)
{
    const struct exported *entry = draft->first;
    size_t size = offsetof(struct ticket, ranges) + draft->count * sizeof(struct range);
    struct ticket ticket = {.version = WIRE_VERSION,
                            .way = (uint8_t)entry->way,
                            .process = *own_process(),
                            .gpu = entry->gpu->uuid,
                            .buffer_id = htole64(entry->identity),
                            .base = htole64(entry->range.base),
                            .size = htole64(entry->range.size)};

    memcpy(ticket.handle, entry->handle, HANDLE_SIZE);
    for (size_t i = 0; i < draft->count; i++)
        ticket.ranges[i] = (struct range){htole64(draft->ranges[i].base - entry->range.base),
                                          htole64(draft->ranges[i].size)};
    memcpy(bytes, &ticket, size);
    return size;
}

/* WOULD_BLOCK only while a NOTE_TAKEN is sure to come. */
static shunt_status grant_by_handles(struct lane *lane, shunt_grant *grant,
                                     const struct checked_wish *wish, uint8_t *bytes, size_t *size)
{
    struct draft draft = {.grant = grant, .wish = wish};
    shunt_status status = fill_draft(lane, &draft);

    if (status == SHUNT_WOULD_BLOCK && !grant->to_map &&
        (lane->exports.untaken > 0 || !may_send_descriptor(lane, grant)))
        return status;
    if (!draft.first)
        return status == SHUNT_WOULD_BLOCK
                   ? process_host->error(SHUNT_UNAVAILABLE,
                                         "the socket takes no descriptor just now")
                   : status;
    if (grant->to_map && (draft.count > 1 || draft.size < grant->from.size))
        return process_host->error(SHUNT_FAILED_PRECONDITION,
                                   "the value lies in more than one GPU allocation; read it");
    grant->size = draft.size;
    *size = lane->exports.are_listed ? write_list(&draft, bytes) : write_ticket(&draft, bytes);
    return SHUNT_OK;
}

static shunt_status grant_by_pointer(struct lane *lane, shunt_grant *grant, uint8_t *bytes,
                                     size_t *size)
{
    struct ticket ticket = {.version = WIRE_VERSION, .way = WAY_POINTER, .process = *own_process()};
    shunt_status status =
        local_grant_begin(lane->link, grant, ticket.handle, &state_of(grant)->local);

    grant->size = grant->from.size;
    *size = offsetof(struct ticket, ranges);
    memcpy(bytes, &ticket, *size);
    return status;
}

/* ---- Grants ---- */

static shunt_status start_waiting(struct lane *lane, shunt_grant *grant,
                                  const struct checked_wish *wish)
{
    struct waiting_grant *waiting = malloc(sizeof *waiting);

    if (!waiting)
        return out_of_memory(process_host);
    *waiting = (struct waiting_grant){.grant = grant, .wish = *wish};
    TAILQ_INSERT_TAIL(&lane->waiting, waiting, link);
    state_of(grant)->waiting = waiting;
    return SHUNT_WOULD_BLOCK;
}

static void stop_waiting(struct lane *lane, shunt_grant *grant)
{
    struct waiting_grant *waiting = state_of(grant)->waiting;

    TAILQ_REMOVE(&lane->waiting, waiting, link);
    state_of(grant)->waiting = NULL;
    free(waiting);
}

/* False if none waits, or the first must wait on. */
static bool answer_first(struct lane *lane)
{
    struct waiting_grant *waiting = TAILQ_FIRST(&lane->waiting);
    uint8_t ticket[SHUNT_TICKET_MAX];
    size_t size = 0;

    if (!waiting)
        return false;

    shunt_grant *grant = waiting->grant;
    shunt_status status = grant_by_handles(lane, grant, &waiting->wish, ticket, &size);
    if (status == SHUNT_WOULD_BLOCK)
        return false;
    stop_waiting(lane, grant);
    grant->granted(grant, status, ticket, size);
    return true;
}

void sender_on_taken(struct lane *lane)
{
    lane->exports.untaken -= lane->exports.untaken > 0;
    if (lane->exports.untaken > UNTAKEN_MAX / 2)
        return;
    while (answer_first(lane))
        continue;
}

shunt_status sender_grant(void *context, shunt_grant *grant, const uint8_t *bytes, size_t size,
                          uint8_t ticket[SHUNT_TICKET_MAX], size_t *ticket_size)
{
    struct lane *lane = context;
    struct checked_wish wish;

    if (SHUNT_DEVICE_KIND(grant->from.allocation.device) != SHUNT_MEMORY_CUDA)
        return process_host->error(SHUNT_UNIMPLEMENTED, "the memory is not a GPU's");
    if (!read_wish(bytes, size, &wish))
        return lane_malformed("wish");
    *state_of(grant) = (struct grant_state){0};
    if (lane_facts(lane, &wish.wish.process).is_same_process)
        return grant_by_pointer(lane, grant, ticket, ticket_size);
    lane->exports.are_listed |= (wish.wish.flags & WISH_TAKES_LISTS) && has_whole_grants(lane);

    shunt_status status = grant_by_handles(lane, grant, &wish, ticket, ticket_size);
    return status == SHUNT_WOULD_BLOCK ? start_waiting(lane, grant, &wish) : status;
}

/* A handle cannot be taken back, which is why a fetch by one needs confirming. */
void sender_revoke(void *lane, shunt_grant *grant)
{
    if (state_of(grant)->waiting)
        stop_waiting(lane, grant);
    if (state_of(grant)->local)
        local_grant_end(state_of(grant)->local);
}
