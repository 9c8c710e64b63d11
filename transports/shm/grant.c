/* The sender's side of the bulk lane: makes and voids tickets. */
#include "shm/bulk.h"

enum {
    PIECE_MAX = 16 << 20 /* the receiver takes a long time without a finished piece for a stall */
};

_Static_assert(SHUNT_PIECES_MAX == 32, "words_in_use has a bit for each");

static size_t slot_count(struct shm_wish wish)
{
    return wish.flags & SHM_TAKES_MIXED ? SHM_SLOTS : SHM_FEW_SLOTS;
}

static uint32_t announce(struct shm_bulk *bulk, const shunt_allocation *allocation,
                         struct shm_wish wish)
{
    return shm_announce(bulk, allocation, wish.obstacle ? 0 : (uintptr_t)allocation->base,
                        slot_count(wish));
}

/* For the span's start. Leaves `*slot` as it is if that is to go by address. */
static shunt_status choose_way(struct shm_bulk *bulk, const shunt_grant *grant,
                               struct shm_wish wish, uint32_t *slot)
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
        return wish.obstacle ? shm_explain_obstacle(host, wish.obstacle) : SHUNT_OK;
    }
    *slot = shm_slot_of(&bulk->sender, allocation->region);
    if (*slot == SHM_NO_SLOT)
        *slot = announce(bulk, allocation, wish);
    if (*slot == SHM_NO_SLOT && (grant->to_map || wish.obstacle))
        return host->error(SHUNT_RESOURCE_EXHAUSTED, "%s", not_passed);
    if (*slot == SHM_NO_SLOT)
        bulk->link->tell(bulk->link, SHUNT_LOG_WARN, "shm_copy in place of shm_region: %s",
                         not_passed);
    return SHUNT_OK;
}

/* How many segments at the span's start lie in its first region, or in none. */
static size_t count_alike(const shunt_grant *grant)
{
    const shunt_allocation *first = &grant->from.allocation;
    size_t count = 1;

    while (count < grant->from.count &&
           (first->has_fd ? grant->allocations[count]->region == first->region
                          : !grant->allocations[count]->has_fd))
        count++;
    return count;
}

/* These two describe as much of the span as they can, and return the bytes of `out` used. */
static size_t write_ranges(shunt_grant *grant, size_t alike, uintptr_t base, uint8_t *out)
{
    size_t count = 0, left = grant->to_map ? SIZE_MAX : PIECE_MAX;

    for (; count < min_size(alike, SHM_RANGES_MAX) && left > 0; count++) {
        const shunt_segment *segment = &grant->from.segments[count];
        struct shm_range range = {(uintptr_t)segment->data - base, min_size(segment->size, left)};

        memcpy(out + count * sizeof range, &range, sizeof range);
        grant->size += range.size;
        left -= (size_t)range.size;
    }
    return count * sizeof(struct shm_range);
}

/*
 * Few descriptors can be under way, so it ends at a region that the peer lacks, which the next
 * ticket passes. Once the slots are full, such a region goes by address.
 */
static size_t write_mixed_ranges(struct shm_bulk *bulk, shunt_grant *grant, struct shm_wish wish,
                                 uint8_t *out)
{
    size_t count = 0;

    for (; count < grant->from.count && grant->size < PIECE_MAX; count++) {
        const shunt_allocation *allocation = grant->allocations[count];
        const shunt_segment *segment = &grant->from.segments[count];
        uint64_t slot =
            allocation->has_fd ? shm_slot_of(&bulk->sender, allocation->region) : SHM_NO_SLOT;
        uint64_t offset =
            (uintptr_t)segment->data - (slot == SHM_NO_SLOT ? 0 : (uintptr_t)allocation->base);
        bool may_be_passed = allocation->has_fd && bulk->sender.count < SHM_SLOTS;

        if ((slot == SHM_NO_SLOT && (wish.obstacle || may_be_passed)) || offset >> SHM_OFFSET_BITS)
            break;

        struct shm_mixed_range range = {slot << SHM_OFFSET_BITS | offset,
                                        (uint32_t)min_size(segment->size, PIECE_MAX - grant->size)};
        memcpy(out + count * sizeof range, &range, sizeof range);
        grant->size += range.size;
        bulk->sender.has_sent_address |= slot == SHM_NO_SLOT;
    }
    return count * sizeof(struct shm_mixed_range);
}

/* Writes the ranges, and sets what the head says of them. Returns their size. */
static size_t describe(struct shm_bulk *bulk, shunt_grant *grant, struct shm_wish wish,
                       uint32_t slot, struct shm_ticket *head, uint8_t *out)
{
    size_t alike = count_alike(grant), size = 0;
    uintptr_t base = slot == SHM_NO_SLOT ? 0 : (uintptr_t)grant->from.allocation.base;

    grant->size = 0;
    if (alike < grant->from.count && (wish.flags & SHM_TAKES_MIXED))
        size = write_mixed_ranges(bulk, grant, wish, out);
    if (size > 0) {
        head->slot = SHM_NO_SLOT;
        return size;
    }
    if (slot != SHM_NO_SLOT) {
        head->region = grant->from.allocation.region;
        head->slot = slot;
    }
    head->base = wish.obstacle ? 0 : base; /* in case the receiver could not map it */
    bulk->sender.has_sent_address |= slot == SHM_NO_SLOT;
    return write_ranges(grant, alike, base, out);
}

static shunt_status check_grant(struct shm_bulk *bulk, const shunt_grant *grant, size_t wish_size)
{
    shunt_host *host = bulk->host;

    if (grant->from.allocation.device != SHUNT_HOST)
        return host->error(SHUNT_UNIMPLEMENTED, "shm carries only host memory");
    if (!bulk->link->may_share)
        return host->error(SHUNT_PERMISSION_DENIED, "%s", bulk->link->why_not_shared);
    if (wish_size == 0)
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
    struct shm_wish wanted = {0};
    uint32_t slot = SHM_NO_SLOT;
    shunt_status status = check_grant(bulk, grant, wish_size);

    if (status != SHUNT_OK)
        return status;
    memcpy(&wanted, wish, min_size(wish_size, sizeof wanted));

    struct shm_ticket head = {.serial = ++sender->serial,
                              .word = (uint32_t)__builtin_ctz(~sender->words_in_use)};
    status = choose_way(bulk, grant, wanted, &slot);
    if (status != SHUNT_OK)
        return status;
    head.word_address = wanted.obstacle ? 0 : (uintptr_t)&sender->words[head.word];
    *ticket_size = sizeof head + describe(bulk, grant, wanted, slot, &head, ticket + sizeof head);
    memcpy(ticket, &head, sizeof head);
    grant->transport_state[0] = head.word;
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
    uint64_t word = grant->transport_state[0];

    atomic_store_explicit(&sender->words[word], 0, memory_order_relaxed);
    full_fence();
    sender->words_in_use &= ~(1U << word);
}
