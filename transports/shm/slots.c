/* Which of the sender's regions the receiver has in which slot. */
#include "shm/bulk.h"

/* The index of the first that is not below `region`. */
static size_t search(const struct shm_sender *sender, uint64_t region)
{
    size_t low = 0, high = sender->count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (sender->announced[middle].region < region)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct shm_announced *find(const struct shm_sender *sender, uint64_t region)
{
    size_t at = search(sender, region);

    return at < sender->count && sender->announced[at].region == region ? &sender->announced[at]
                                                                        : NULL;
}

uint32_t shm_slot_of(struct shm_sender *sender, uint64_t region)
{
    struct shm_announced *entry = find(sender, region);

    if (!entry)
        return SHM_NO_SLOT;
    entry->serial = sender->serial;
    return entry->slot;
}

static void remove_entry(struct shm_sender *sender, struct shm_announced *entry)
{
    sender->taken[entry->slot / 64] &= ~((uint64_t)1 << entry->slot % 64);
    memmove(entry, entry + 1,
            (--sender->count - (size_t)(entry - sender->announced)) * sizeof *entry);
}

static void add_entry(struct shm_sender *sender, uint64_t region, uint32_t slot)
{
    size_t at = search(sender, region);
    struct shm_announced *entry = &sender->announced[at];

    memmove(entry + 1, entry, (sender->count++ - at) * sizeof *entry);
    *entry = (struct shm_announced){region, sender->serial, slot};
    sender->taken[slot / 64] |= (uint64_t)1 << slot % 64;
}

static bool make_room(struct shm_sender *sender)
{
    if (sender->count < sender->capacity)
        return true;

    size_t capacity = 2 * sender->capacity + 4;
    struct shm_announced *grown = realloc(sender->announced, capacity * sizeof *grown);
    if (!grown)
        return false;
    sender->announced = grown;
    sender->capacity = capacity;
    return true;
}

static uint32_t empty_slot(const struct shm_sender *sender)
{
    uint32_t word = 0;

    while (sender->taken[word] == UINT64_MAX)
        word++;
    return word * 64 + (uint32_t)__builtin_ctzll(~sender->taken[word]);
}

/*
 * Any but those of the ticket being made; the receiver holds the mappings of earlier ones by the
 * time that it reads a later note. Were it the oldest, a pass over more regions would never find
 * one.
 */
static struct shm_announced *choose_victim(const struct shm_sender *sender)
{
    size_t first = (size_t)(sender->serial * UINT64_C(0x9e3779b97f4a7c15) >> 32);

    for (size_t i = 0; i < sender->count; i++)
        if (sender->announced[(first + i) % sender->count].serial != sender->serial)
            return &sender->announced[(first + i) % sender->count];
    return NULL;
}

uint32_t shm_announce(struct shm_bulk *bulk, const shunt_allocation *allocation, uint64_t base,
                      size_t slots)
{
    struct shm_sender *sender = &bulk->sender;
    struct shm_announced *victim = sender->count >= slots ? choose_victim(sender) : NULL;

    if (!victim && (sender->count >= slots || !make_room(sender)))
        return SHM_NO_SLOT;

    uint32_t slot = victim ? victim->slot : empty_slot(sender);
    struct shm_note note = {allocation->region, allocation->size, slot, base};
    if (!bulk->link->send_note(bulk->link, &note, sizeof note, allocation->fd))
        return SHM_NO_SLOT;
    if (victim)
        remove_entry(sender, victim);
    add_entry(sender, allocation->region, slot);
    return slot;
}

void shm_forget(void *lane, const shunt_allocation *allocation)
{
    struct shm_bulk *bulk = lane;
    struct shm_announced *entry = find(&bulk->sender, allocation->region);

    if (entry && bulk->link->send_note(bulk->link, &(struct shm_note){.slot = entry->slot},
                                       sizeof(struct shm_note), FD_NONE))
        remove_entry(&bulk->sender, entry);
}
