/* The sender's side of the bulk lane: announces regions, and makes and voids tickets. */
#include "shm/bulk.h"

enum {
    PIECE_MAX = 16 << 20 /* the receiver takes a long time without a finished piece for a stall */
};

struct grant_state {
    uint64_t word;
    struct shm_announced *slot; /* NULL if it goes by address */
};

_Static_assert(sizeof(struct grant_state) <= sizeof((shunt_grant *)0)->transport_state, "it fits");
_Static_assert(SHUNT_PIECES_MAX == 32, "words_in_use has a bit for each");

static struct shm_announced *find_slot(struct shm_sender *sender, uint64_t region)
{
    for (size_t i = 0; i < SHM_SLOTS; i++)
        if (sender->slots[i].region == region)
            return &sender->slots[i];
    return NULL;
}

/* An empty one, or else the longest unused. A ticket under way keeps its slot. */
static struct shm_announced *choose_slot(struct shm_sender *sender)
{
    struct shm_announced *oldest = NULL;

    for (struct shm_announced *slot = sender->slots; slot < sender->slots + SHM_SLOTS; slot++)
        if (slot->grants == 0 && (!oldest || slot->used_at < oldest->used_at))
            oldest = slot;
    return oldest;
}

static bool fill_slot(struct shm_bulk *bulk, struct shm_announced *slot, uint64_t region,
                      uint64_t size, int fd)
{
    struct shm_note note = {region, size, (uint64_t)(slot - bulk->sender.slots)};

    if (!bulk->link->send_note(bulk->link, &note, sizeof note, fd))
        return false;
    slot->region = region;
    slot->used_at = 0;
    return true;
}

/* The slot in which the peer has the allocation, or will by the next ticket. NULL if none. */
static struct shm_announced *announce(struct shm_bulk *bulk, const shunt_allocation *allocation)
{
    struct shm_announced *slot = find_slot(&bulk->sender, allocation->region);

    if (!slot) {
        slot = choose_slot(&bulk->sender);
        if (!slot || !fill_slot(bulk, slot, allocation->region, allocation->size, allocation->fd))
            return NULL;
    }
    slot->used_at = ++bulk->sender.clock;
    return slot;
}

void shm_forget(void *lane, const shunt_allocation *allocation)
{
    struct shm_bulk *bulk = lane;
    struct shm_announced *slot =
        allocation->region ? find_slot(&bulk->sender, allocation->region) : NULL;

    if (slot)
        fill_slot(bulk, slot, 0, 0, FD_NONE);
}

/* Leaves `*slot` NULL if the piece is to go by address. */
static shunt_status choose_way(struct shm_bulk *bulk, const shunt_grant *grant, unsigned obstacle,
                               struct shm_announced **slot)
{
    static const char not_passed[] =
        "the region's descriptor could not be passed: the sender is "
        "out of descriptors, too many are under way, or the peer has left";
    const shunt_allocation *allocation = &grant->from.allocation;
    shunt_host *host = bulk->host;

    if (!allocation->has_fd) {
        if (grant->to_map)
            return host->error(SHUNT_FAILED_PRECONDITION,
                               "only memory from shunt_mem_alloc() can be mapped");
        return obstacle ? shm_explain_obstacle(host, obstacle) : SHUNT_OK;
    }
    *slot = announce(bulk, allocation);
    if (!*slot && (grant->to_map || obstacle))
        return host->error(SHUNT_RESOURCE_EXHAUSTED, "%s", not_passed);
    if (!*slot)
        bulk->link->tell(bulk->link, SHUNT_LOG_WARN, "shm_copy in place of shm_region: %s",
                         not_passed);
    return SHUNT_OK;
}

/* Describes as much of the span as fits, and returns how many bytes of `out` that took. */
static size_t write_ranges(shunt_grant *grant, uintptr_t base, uint8_t *out)
{
    size_t count = 0, left = grant->to_map ? SIZE_MAX : PIECE_MAX;

    grant->size = 0;
    for (; count < min_size(grant->from.count, SHM_RANGES_MAX) && left > 0; count++) {
        const shunt_segment *segment = &grant->from.segments[count];
        struct shm_range range = {(uintptr_t)segment->data - base, min_size(segment->size, left)};

        memcpy(out + count * sizeof range, &range, sizeof range);
        grant->size += range.size;
        left -= (size_t)range.size;
    }
    return count * sizeof(struct shm_range);
}

static shunt_status check_grant(struct shm_bulk *bulk, const shunt_grant *grant, size_t wish_size)
{
    shunt_host *host = bulk->host;

    if (grant->from.allocation.device != SHUNT_HOST)
        return host->error(SHUNT_UNIMPLEMENTED, "shm carries only host memory");
    if (!bulk->link->may_share)
        return host->error(SHUNT_PERMISSION_DENIED, "%s", bulk->link->why_not_shared);
    if (wish_size < sizeof(struct shm_wish))
        return host->error(SHUNT_INVALID_ARGUMENT, "the receiver's wish is malformed");
    if (bulk->sender.words_in_use == UINT32_MAX)
        return host->error(SHUNT_RESOURCE_EXHAUSTED, "%d pieces are under way already",
                           SHUNT_PIECES_MAX);
    return SHUNT_OK;
}

shunt_status shm_grant(void *lane, shunt_grant *grant, const uint8_t *wish, size_t wish_size,
                       uint8_t ticket[SHUNT_TICKET_MAX], size_t *ticket_size)
{
    struct shm_bulk *bulk = lane;
    struct shm_sender *sender = &bulk->sender;
    struct shm_announced *slot = NULL;
    struct shm_wish wanted;
    shunt_status status = check_grant(bulk, grant, wish_size);

    if (status != SHUNT_OK)
        return status;
    memcpy(&wanted, wish, sizeof wanted);
    status = choose_way(bulk, grant, wanted.obstacle, &slot);
    if (status != SHUNT_OK)
        return status;

    uintptr_t base = slot ? (uintptr_t)grant->from.allocation.base : 0;
    struct shm_ticket head = {.serial = ++sender->serial,
                              .word = (uint32_t)__builtin_ctz(~sender->words_in_use)};
    if (slot) {
        head.region = slot->region;
        head.slot = (uint32_t)(slot - sender->slots);
        slot->grants++;
    }
    if (!wanted.obstacle) { /* of a region too, in case the receiver could not map it */
        head.base = base;
        head.word_address = (uintptr_t)&sender->words[head.word];
    }
    memcpy(ticket, &head, sizeof head);
    *ticket_size = sizeof head + write_ranges(grant, base, ticket + sizeof head);
    *(struct grant_state *)grant->transport_state = (struct grant_state){head.word, slot};
    sender->has_sent_address |= !slot;
    sender->words_in_use |= 1U << head.word;
    atomic_store_explicit(&sender->words[head.word], head.serial, memory_order_release);
    return SHUNT_OK;
}

/*
 * Two cores that copy at once can outrun process_vm_readv(), which pins every page. That is tried
 * first all the same, so that a denial is told at the first transfer and not at some later one.
 */
bool shm_prefers_frames(void *lane, const shunt_span *from)
{
    struct shm_bulk *bulk = lane;

    if (!bulk->sender.has_sent_address || from->allocation.has_fd)
        return false;
    if (!bulk->sender.has_told_of_frames)
        bulk->link->tell(bulk->link, SHUNT_LOG_DEBUG, "%s",
                         "frames in place of shm_copy, which can be slower while both ends spin");
    bulk->sender.has_told_of_frames = true;
    return true;
}

/* The fence keeps every later write to the memory, a streaming one too, behind the clearing. */
void shm_revoke(void *lane, shunt_grant *grant)
{
    struct shm_sender *sender = &((struct shm_bulk *)lane)->sender;
    const struct grant_state *state = (const struct grant_state *)grant->transport_state;

    atomic_store_explicit(&sender->words[state->word], 0, memory_order_relaxed);
    full_fence();
    sender->words_in_use &= ~(1U << state->word);
    if (state->slot)
        state->slot->grants--;
}
