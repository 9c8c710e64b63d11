#include "simulation/buffers.h"

#include <sys/mman.h>

#include "simulation/heap.h"
#include "simulation/world.h"

enum {
    SCRATCH_SIZE = 1 << 29,
    GAP = 32,
    FORBIDDEN = 0xdd,
};

void __asan_poison_memory_region(const volatile void *memory, size_t size) __attribute__((weak));
void __asan_unpoison_memory_region(const volatile void *memory, size_t size) __attribute__((weak));

static uint8_t *scratch;
static size_t used;
static struct buffer *newest;

void scratch_forbid(void *memory, size_t size)
{
    memset(memory, FORBIDDEN, size);
    if (__asan_poison_memory_region)
        __asan_poison_memory_region(memory, size);
}

void scratch_allow(void *memory, size_t size)
{
    if (__asan_unpoison_memory_region)
        __asan_unpoison_memory_region(memory, size);
}

void *scratch_take(size_t size)
{
    size_t start = used;

    if (!scratch) {
        scratch = mmap(NULL, SCRATCH_SIZE, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        REQUIRE(scratch != MAP_FAILED, "cannot map the simulation's memory");
        the_heap.mappings--;
    }
    used += size / GAP * GAP + 2 * (size_t)GAP;
    REQUIRE(used <= SCRATCH_SIZE, "the simulation has used up its memory");
    scratch_forbid(scratch + start + size, used - start - size);
    return scratch + start;
}

struct buffer *buffer_new(size_t size)
{
    struct buffer *buffer = scratch_take(sizeof *buffer);

    *buffer = (struct buffer){newest, size, .bytes = scratch_take(size)};
    memset(buffer->bytes, 0, size);
    return newest = buffer;
}

void buffer_retire(struct buffer *buffer)
{
    if (!buffer || buffer->is_retired)
        return;
    buffer->is_retired = true;
    scratch_forbid(buffer->bytes, buffer->size);
}

static bool is_untouched(const struct buffer *buffer)
{
    return buffer->size == 0 || (buffer->bytes[0] == FORBIDDEN &&
                                 memcmp(buffer->bytes, buffer->bytes + 1, buffer->size - 1) == 0);
}

void buffers_end(void)
{
    scratch_allow(scratch, used);
    for (; newest; newest = newest->older) {
        REQUIRE(newest->is_retired, "a buffer was never given back");
        REQUIRE(is_untouched(newest), "a buffer was written to after it was given back");
    }
    used = 0;
}

/* The bytes at `offset`, as far as their segment goes. */
static shunt_segment part_at(const shunt_segment **at, size_t *offset, size_t most)
{
    for (; *offset >= (*at)->size; ++*at)
        *offset -= (*at)->size;

    shunt_segment part = {(const uint8_t *)(*at)->data + *offset,
                          min_size(most, (*at)->size - *offset)};
    *offset += part.size;
    return part;
}

void segments_write(const shunt_segment *segments, size_t offset, const uint8_t *from, size_t size)
{
    for (size_t done = 0; done < size;) {
        shunt_segment part = part_at(&segments, &offset, size - done);

        memcpy((void *)part.data, from + done, part.size);
        done += part.size;
    }
}

void segments_read(const shunt_segment *segments, size_t offset, uint8_t *to, size_t size)
{
    for (size_t done = 0; done < size;) {
        shunt_segment part = part_at(&segments, &offset, size - done);

        memcpy(to + done, part.data, part.size);
        done += part.size;
    }
}
