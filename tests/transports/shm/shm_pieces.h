/* Both ends of an shm bulk lane, with the test in the place of the runtime. */
#ifndef TESTS_SHM_PIECES_H
#define TESTS_SHM_PIECES_H

#include <fcntl.h>
#include <stdarg.h>
#include <sys/mman.h>

#include "transports/lane_ends.h"

enum {
    MIB = 1 << 20,
    ALL_SEALS = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL
};

static struct side {
    shunt_bulk_link link;
    struct end end;
    void *bulk;
    unsigned notes;
    bool refuses_descriptors;
    bool is_released_peer; /* its wish has no flags */
    char told[300];
} sendq, receiver;

struct piece {
    shunt_segment from, into;
    shunt_grant grant;
    const shunt_allocation *allocations[SHUNT_SPAN_MAX];
    shunt_fetch fetch;
    uint8_t ticket[SHUNT_TICKET_MAX];
    size_t ticket_size;
    unsigned ends;
    shunt_status status;
    char error[300];
};

static const shunt_bulk_ops *const ops = &shm_bulk_ops;
static uint8_t target[4 * MIB];
static size_t descriptors_at_start;

static inline bool send_note(shunt_bulk_link *link, const void *data, size_t size, int fd)
{
    CHECK(link == &sendq.link);
    if (fd >= 0 && sendq.refuses_descriptors)
        return false;
    sendq.notes++;
    ops->note(receiver.bulk, data, size, fd < 0 ? -1 : dup(fd));
    return true;
}

SHUNT_PRINTF(3, 4)
static inline void tell(shunt_bulk_link *link, shunt_log_level level, const char *format, ...)
{
    va_list arguments;

    (void)level;
    va_start(arguments, format);
    vsnprintf(container_of(link, struct side, link)->told, sizeof sendq.told, format, arguments);
    va_end(arguments);
}

static inline void open_side(struct side *side)
{
    side->link = (shunt_bulk_link){sizeof side->link,      .may_share = true,
                                   .lane = side->end.lane, .send_note = send_note,
                                   .tell = tell,           .why_not_shared = "SHUNT_SHARE_MEMORY"};
    CHECK_OK(ops->open(shm_context, &side->link, &side->bulk));
}

static inline void reopen_receiver(void)
{
    ops->close(receiver.bulk);
    open_side(&receiver);
}

static inline void begin(void)
{
    open_contexts();
    descriptors_at_start = process_descriptors(getpid());
    open_shm_pair(&sendq.end, &receiver.end);
    open_side(&sendq);
    open_side(&receiver);
}

/* The sender's own mappings are writable, so these are the receiver's. */
static inline unsigned mapped_regions(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    unsigned count = 0;
    char line[512];

    CHECK(maps);
    while (fgets(line, sizeof line, maps))
        count += strstr(line, "memfd:test-region") && strstr(line, " r--s ");
    fclose(maps);
    return count;
}

static inline void finish(void)
{
    ops->close(sendq.bulk);
    ops->close(receiver.bulk);
    close_end(&sendq.end);
    close_end(&receiver.end);
    CHECK_EQUAL(process_descriptors(getpid()), descriptors_at_start);
    close_contexts();
}

/* Filled with the pattern of its region id. */
static inline shunt_allocation allocate(size_t size, int seals)
{
    static uint64_t last_region;
    int fd = memfd_create("test-region", MFD_ALLOW_SEALING);

    CHECK_EQUAL(ftruncate(fd, (off_t)size), 0);

    uint8_t *base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    CHECK(base != MAP_FAILED && fcntl(fd, F_ADD_SEALS, seals) == 0);
    last_region++;
    for (size_t i = 0; i < size; i++)
        base[i] = pattern_at(last_region, i);
    return (shunt_allocation){base, size, last_region, .fd = fd, .has_fd = true};
}

static inline void release(const shunt_allocation *allocation)
{
    munmap(allocation->base, allocation->size);
    close(allocation->fd);
    ops->forget(sendq.bulk, allocation);
}

static inline void note_done(shunt_fetch *fetch, shunt_status status)
{
    struct piece *piece = container_of(fetch, struct piece, fetch);

    piece->ends++;
    piece->status = status;
    snprintf(piece->error, sizeof piece->error, "%s", status ? shunt_last_error() : "");
}

/* All of the allocation, into `target`: as a region, or as if it were plain memory. */
static inline void prepare(struct piece *piece, const shunt_allocation *allocation, bool as_region)
{
    size_t size = allocation->size;

    *piece = (struct piece){.from = {allocation->base, size}, .into = {target, size}};
    piece->grant.from = (shunt_span){&piece->from, 1, size, {0}};
    piece->fetch = (shunt_fetch){.into = {&piece->into, 1, size, {0}}, .done = note_done};
    piece->grant.allocations = piece->allocations;
    for (size_t i = 0; i < SHUNT_SPAN_MAX; i++)
        piece->allocations[i] = &piece->grant.from.allocation;
    if (as_region)
        piece->grant.from.allocation = *allocation;
    memset(target, 0, size);
}

static inline shunt_status grant(struct piece *piece)
{
    uint8_t wish[SHUNT_WISH_MAX];
    size_t size;

    CHECK_OK(
        ops->wish(receiver.bulk, piece->grant.to_map ? NULL : &piece->fetch.into, wish, &size));
    size = receiver.is_released_peer ? 1 : size;
    return ops->grant(sendq.bulk, &piece->grant, wish, size, piece->ticket, &piece->ticket_size);
}

static inline shunt_status start(struct piece *piece)
{
    piece->ends = 0;
    return ops->fetch(receiver.bulk, &piece->fetch, piece->ticket, piece->ticket_size);
}

static inline shunt_status fetch(struct piece *piece)
{
    shunt_status status = start(piece);

    if (status != SHUNT_OK)
        return status;
    CHECK_EQUAL(piece->ends, 0);
    AWAIT(worker, piece->ends == 1);
    return piece->status;
}

/* Checks the bytes, and returns the way that they came. */
static inline const char *move(const shunt_allocation *allocation, bool as_region)
{
    struct piece piece;

    prepare(&piece, allocation, as_region);
    CHECK_OK(grant(&piece));
    CHECK_OK(fetch(&piece));
    ops->revoke(sendq.bulk, &piece.grant);
    CHECK(pattern_matches(shunt_bytes_of(target, allocation->size), allocation->region));
    return piece.fetch.way;
}

#endif
