/* The receiver's mappings of the sender's regions. */
#include <sys/mman.h>

#include "shm/bulk.h"

/* A sparse memfd costs its sender nothing, so one peer gets only so much of the address space. */
#define MAPPED_MAX ((uint64_t)1 << (SIZE_MAX > UINT32_MAX ? 40 : 30))

enum {
    PROCESS_MAPPINGS_MAX = 32768 /* half of what Linux allows a process by default */
};

static atomic_size_t mapping_count;

const struct shm_cached *shm_slot_at(const struct shm_receiver *receiver, size_t slot)
{
    static const struct shm_cached empty;

    return slot < receiver->slot_count ? &receiver->slots[slot] : &empty;
}

struct shm_mapping *shm_hold_mapping(struct shm_mapping *mapping)
{
    if (mapping)
        atomic_fetch_add_explicit(&mapping->users, 1, memory_order_relaxed);
    return mapping;
}

void shm_release_mapping(void *opaque)
{
    struct shm_mapping *mapping = opaque;

    if (!mapping || atomic_fetch_sub_explicit(&mapping->users, 1, memory_order_acq_rel) > 1)
        return;
    if (mapping->process == getpid())
        munmap(mapping->base, mapping->size);
    mapping_count--;
    free(mapping);
}

void shm_empty_slot(struct shm_receiver *receiver, size_t slot)
{
    struct shm_mapping *mapping = receiver->slots[slot].mapping;

    receiver->mapped_size -= mapping ? mapping->size : 0;
    receiver->slots[slot] = (struct shm_cached){0};
    shm_release_mapping(mapping);
}

static shunt_status check_region(struct shm_bulk *bulk, uint64_t size, int fd)
{
    shunt_host *host = bulk->host;
    uint64_t file_size = 0;

    if (fd < 0)
        return host->error(SHUNT_RESOURCE_EXHAUSTED,
                           "its descriptor did not arrive; this process may be at its ulimit -n");

    shunt_status status = region_check_file(host, fd, &file_size);
    if (status != SHUNT_OK)
        return status;
    if (size == 0 || size > file_size)
        return host->error(SHUNT_INVALID_ARGUMENT, "its shared memory has the wrong size");
    if (mapping_count >= PROCESS_MAPPINGS_MAX)
        return host->error(SHUNT_RESOURCE_EXHAUSTED,
                           "this process has mapped %d of its peers' regions",
                           PROCESS_MAPPINGS_MAX);
    if (size > MAPPED_MAX - bulk->receiver.mapped_size)
        return host->error(SHUNT_RESOURCE_EXHAUSTED, "its regions add up to more than %u GiB",
                           (unsigned)(MAPPED_MAX >> 30));
    return SHUNT_OK;
}

static shunt_status fill_slot(struct shm_bulk *bulk, const struct shm_note *note, int fd)
{
    shunt_status status = check_region(bulk, note->size, fd);

    if (status != SHUNT_OK)
        return status;

    size_t size = (size_t)note->size;
    void *base = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0);
    if (base == MAP_FAILED)
        return bulk->host->system_error(errno, "cannot map it");
    madvise(base, size, MADV_DONTFORK);

    struct shm_mapping *mapping = malloc(sizeof *mapping);
    if (!mapping) {
        munmap(base, size);
        return out_of_memory(bulk->host);
    }
    *mapping = (struct shm_mapping){1, base, size, getpid()};
    mapping_count++;
    bulk->receiver.slots[note->slot].mapping = mapping;
    bulk->receiver.mapped_size += size;
    return SHUNT_OK;
}

static bool reach_slot(struct shm_receiver *receiver, size_t slot)
{
    size_t count = min_size(2 * slot + 4, SHM_SLOTS);

    if (slot < receiver->slot_count)
        return true;

    struct shm_cached *slots = realloc(receiver->slots, count * sizeof *slots);
    if (!slots)
        return false;
    memset(slots + receiver->slot_count, 0, (count - receiver->slot_count) * sizeof *slots);
    receiver->slots = slots;
    receiver->slot_count = count;
    return true;
}

static shunt_status take_note(struct shm_bulk *bulk, const struct shm_note *note, int fd)
{
    if (!reach_slot(&bulk->receiver, (size_t)note->slot))
        return out_of_memory(bulk->host);
    shm_empty_slot(&bulk->receiver, (size_t)note->slot);
    bulk->receiver.slots[note->slot] =
        (struct shm_cached){.region = note->region, .base = note->base};
    return note->region ? fill_slot(bulk, note, fd) : SHUNT_OK;
}

/* A region that is refused has no mapping, and its tickets then go by address. */
void shm_note(void *lane, const uint8_t *data, size_t size, int fd)
{
    struct shm_bulk *bulk = lane;
    shunt_bulk_link *link = bulk->link;
    struct shm_note note = {.slot = SHM_SLOTS};

    if (size >= offsetof(struct shm_note, base))
        memcpy(&note, data, min_size(size, sizeof note));
    if (note.slot >= SHM_SLOTS)
        link->tell(link, SHUNT_LOG_WARN, "shm: a note from the peer is malformed");
    else if (take_note(bulk, &note, fd) != SHUNT_OK)
        link->tell(link, SHUNT_LOG_WARN, "shm_region: a region of the peer is not mapped: %s",
                   bulk->host->last_error());
    if (fd >= 0)
        close_passed(fd);
}
