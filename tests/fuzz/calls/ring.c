/* A peer that writes anywhere in a connection's shared memory, at any moment. */
#include <sys/mman.h>

#include "fuzz/calls/call_rig.h"
#include "shm/lane.h"

enum {
    REWRITES_MAX = 4,
    IN_HEAD = 0x8000, /* in a place: the rest counts from the start, not from the reader */
    HEAD_SIZE = 1024,
};

/* The memory of the newest connection, in a mapping that outlasts the ends' own. */
static struct region view;
static uintptr_t mapped_at[2]; /* the ends' own mappings */

static struct rewrite {
    unsigned delay; /* 0 if it is done */
    enum direction direction;
    size_t place;
    shunt_bytes bytes;
} rewrites[REWRITES_MAX];
static unsigned waiting_count;

static size_t view_size(void)
{
    return REGION_RINGS_AT + 2 * view.ring_size;
}

void ring_clear(void)
{
    if (view.base)
        munmap(view.base, view_size());
    view.base = NULL;
    memset(rewrites, 0, sizeof rewrites);
    waiting_count = 0;
}

shunt_status __real_region_accept(shunt_host *host, int fd, struct region *region);
shunt_status __wrap_region_accept(shunt_host *host, int fd, struct region *region);
shunt_status __real_region_create(shunt_host *host, size_t size, struct region *region, int *fd);
shunt_status __wrap_region_create(shunt_host *host, size_t size, struct region *region, int *fd);

shunt_status __wrap_region_accept(shunt_host *host, int fd, struct region *region)
{
    shunt_status status = __real_region_accept(host, fd, region);

    mapped_at[REGION_SERVER] = (uintptr_t)region->base;
    return status;
}

shunt_status __wrap_region_create(shunt_host *host, size_t size, struct region *region, int *fd)
{
    REQUIRE(__real_region_create(host, size, region, fd) == SHUNT_OK);
    ring_clear();
    mapped_at[REGION_CLIENT] = (uintptr_t)region->base;
    view.ring_size = region->ring_size;
    view.base = mmap(NULL, view_size(), PROT_READ | PROT_WRITE, MAP_SHARED, *fd, 0);
    REQUIRE(view.base != MAP_FAILED);
    return SHUNT_OK;
}

/* TO_SERVER is REGION_CLIENT: a direction is also its writer. */
static void apply(const struct rewrite *rewrite)
{
    size_t reader = region_end(&view, !rewrite->direction)->consumed;
    uint8_t *ring = region_ring(&view, rewrite->direction);

    for (size_t i = 0, at = rewrite->place; i < rewrite->bytes.size; i++, at++) {
        uint8_t *byte = rewrite->place & IN_HEAD ? view.base + at % HEAD_SIZE
                                                 : ring + (reader + at) % view.ring_size;
        *byte = rewrite->bytes.data[i];
    }
}

void ring_rewrite(enum direction direction, shunt_bytes *script)
{
    struct rewrite rewrite = {.delay = take_byte(script), .direction = direction};

    rewrite.place = take_number(script, 2);
    rewrite.bytes = take_bytes(script, take_byte(script) % 16);
    if (!view.base)
        return;
    call_rig_is_honest = false;
    if (rewrite.delay == 0)
        apply(&rewrite);
    else if (waiting_count < REWRITES_MAX)
        rewrites[waiting_count++] = rewrite;
}

void ring_tick(void)
{
    for (unsigned i = waiting_count; i-- > 0;) {
        if (--rewrites[i].delay == 0) {
            apply(&rewrites[i]);
            rewrites[i] = rewrites[--waiting_count];
        }
    }
}

#ifdef __clang__
#define UNTRACED __attribute__((no_sanitize("coverage", "address")))

UNTRACED static void note_load(const void *address)
{
    if (waiting_count && ((uintptr_t)address - mapped_at[0] < view_size() ||
                          (uintptr_t)address - mapped_at[1] < view_size()))
        ring_tick();
}

/* Code that is built with -fsanitize-coverage=trace-loads calls these ahead of each load. */
#define NOTE_LOADS_OF(size) \
    void __sanitizer_cov_load##size(const void *address); \
    UNTRACED void __sanitizer_cov_load##size(const void *address) \
    { \
        note_load(address); \
    }

NOTE_LOADS_OF(1)
NOTE_LOADS_OF(2)
NOTE_LOADS_OF(4)
NOTE_LOADS_OF(8)
NOTE_LOADS_OF(16)
#endif
