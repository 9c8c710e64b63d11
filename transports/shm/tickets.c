/* Checks a ticket, and turns its ranges into segments. */
#include "shm/bulk.h"

/* Where a range's offset counts from. */
struct origin {
    struct shm_mapping *mapping;
    uint64_t base, size;
};

static struct origin origin_of(struct shm_mapping *mapping, uint64_t senders_base)
{
    if (mapping)
        return (struct origin){mapping, (uintptr_t)mapping->base, mapping->size};
    return (struct origin){NULL, senders_base, UINTPTR_MAX - min_size(senders_base, UINTPTR_MAX)};
}

static bool add_range(struct shm_sources *sources, struct origin origin, struct shm_range range,
                      uint64_t *left)
{
    if (range.size == 0 || range.size > *left || range.offset > origin.size ||
        range.size > origin.size - range.offset || sources->count == SHUNT_SPAN_MAX)
        return false;
    sources->mappings[sources->count] = origin.mapping;
    sources->segments[sources->count++] =
        (shunt_segment){(void *)(uintptr_t)(origin.base + range.offset), range.size};
    *left -= range.size;
    return true;
}

static bool read_ranges(const struct shm_receiver *receiver, const uint8_t *at, size_t size,
                        uint64_t *left, struct shm_sources *sources)
{
    const struct shm_ticket *head = &sources->head;
    const struct shm_cached *slot = shm_slot_at(receiver, head->slot);
    struct origin origin =
        origin_of(slot->region == head->region ? slot->mapping : NULL, head->base);
    struct shm_range range;

    sources->lacks_region = head->region && !origin.mapping;
    for (; size >= sizeof range; at += sizeof range, size -= sizeof range) {
        memcpy(&range, at, sizeof range);
        if (!add_range(sources, origin, range, left))
            return false;
    }
    return size == 0 && head->slot < SHM_SLOTS;
}

static bool read_mixed_ranges(const struct shm_receiver *receiver, const uint8_t *at, size_t size,
                              uint64_t *left, struct shm_sources *sources)
{
    struct shm_mixed_range mixed;

    for (; size >= sizeof mixed; at += sizeof mixed, size -= sizeof mixed) {
        memcpy(&mixed, at, sizeof mixed);

        size_t index = (size_t)(mixed.slot_and_offset >> SHM_OFFSET_BITS);
        const struct shm_cached *slot = shm_slot_at(receiver, index);
        struct shm_range range = {mixed.slot_and_offset & (((uint64_t)1 << SHM_OFFSET_BITS) - 1),
                                  mixed.size};

        sources->lacks_region |= index != SHM_NO_SLOT && !slot->mapping;
        if ((index != SHM_NO_SLOT && !slot->region) ||
            !add_range(sources, origin_of(slot->mapping, slot->base), range, left))
            return false;
    }
    return size == 0;
}

shunt_status shm_read_ticket(const struct shm_bulk *bulk, const uint8_t *ticket, size_t size,
                             uint64_t total, struct shm_sources *sources)
{
    struct shm_ticket *head = &sources->head;

    sources->count = 0;
    sources->lacks_region = false;
    if (size > sizeof *head && size <= SHUNT_TICKET_MAX) {
        memcpy(head, ticket, sizeof *head);
        if (head->serial != 0 && head->word < SHUNT_PIECES_MAX &&
            (head->slot == SHM_NO_SLOT ? read_mixed_ranges : read_ranges)(
                &bulk->receiver, ticket + sizeof *head, size - sizeof *head, &total, sources) &&
            total == 0)
            return SHUNT_OK;
    }
    bulk->host->error(SHUNT_INVALID_ARGUMENT, "the sender's ticket is malformed");
    return SHUNT_INVALID_ARGUMENT;
}
