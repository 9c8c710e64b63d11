#include "support/services/test_buffer.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/harness.h"
#include "support/pattern.h"

enum {
    PERIOD = 65521,
    POISONED = 0xff,
    GAP = 7,
    VAST_SEED = 4242
};

/* ---- The pattern. It is copied from a table, which sanitizers and emulators do quickly. ---- */

static uint8_t table[PERIOD];
static pthread_once_t table_once = PTHREAD_ONCE_INIT;

static void fill_table(void)
{
    uint64_t state = 1;

    for (size_t i = 0; i < PERIOD; i++)
        table[i] = (uint8_t)((next_random(&state) >> 24) % POISONED);
}

/* The longest run of the pattern, up to `size` bytes, that the table has in one piece. */
static shunt_bytes run_of(uint64_t seed, size_t size)
{
    size_t start = seed % PERIOD;

    pthread_once(&table_once, fill_table);
    return shunt_bytes_of(table + start, size < PERIOD - start ? size : PERIOD - start);
}

void fill_pattern(void *data, size_t size, uint64_t seed)
{
    for (size_t at = 0; at < size;) {
        shunt_bytes run = run_of(seed + at, size - at);

        memcpy((uint8_t *)data + at, run.data, run.size);
        at += run.size;
    }
}

bool has_pattern(const void *data, size_t size, uint64_t seed)
{
    for (size_t at = 0; at < size;) {
        shunt_bytes run = run_of(seed + at, size - at);

        if (memcmp((const uint8_t *)data + at, run.data, run.size) != 0)
            return false;
        at += run.size;
    }
    return true;
}

void poison(void *data, size_t size)
{
    memset(data, POISONED, size);
}

bool is_poisoned(const void *data, size_t size)
{
    const uint8_t *bytes = data;

    return size == 0 || (bytes[0] == POISONED && memcmp(bytes, bytes + 1, size - 1) == 0);
}

/* ---- Test buffer ---- */

static shunt_segment segment_at(const shunt_bulk *bulk, size_t index)
{
    return bulk->segment_count ? bulk->segments[index] : (shunt_segment){bulk->data, bulk->size};
}

static size_t segments_in(const shunt_bulk *bulk)
{
    return bulk->segment_count ? bulk->segment_count : 1;
}

static shunt_bulk cut(const struct test_buffer *buffer, size_t size, size_t count, uint64_t seed)
{
    shunt_segment *segments = calloc(count, sizeof *segments);
    const uint8_t *end = buffer->room + buffer->room_size;
    uint64_t state = seed * 0x9e3779b97f4a7c15U | 1;

    CHECK(segments);
    for (size_t i = 0; i < count; i++) {
        size_t most = 2 * size / (count - i), piece = next_random(&state) % (most + 1);

        if (i + 1 == count)
            piece = size;
        else if (i % 9 == 4)
            piece = 0;
        end -= GAP + piece;
        segments[i] = (shunt_segment){piece || i % 2 ? end : NULL, piece};
        size -= piece;
    }
    return shunt_bulk_of_segments(segments, count);
}

struct test_buffer test_buffer_blank(bulk_Memory memory, size_t size, size_t segments,
                                     uint64_t seed)
{
    struct test_buffer buffer = {.room_size = size + GAP * (segments + 2), .memory = memory};
    void *room;

    if (memory == bulk_Memory_SHARED)
        CHECK_OK(shunt_mem_alloc(SHUNT_HOST, buffer.room_size, &room));
    else
        room = malloc(buffer.room_size);
    CHECK(room);
    buffer.room = room;
    test_buffer_poison(&buffer);
    if (memory == bulk_Memory_REGISTERED)
        CHECK_OK(shunt_mem_register(room, buffer.room_size));
    buffer.bulk =
        segments ? cut(&buffer, size, segments, seed) : shunt_bulk_of(buffer.room + GAP, size);
    return buffer;
}

struct test_buffer test_buffer_new(bulk_Memory memory, size_t size, size_t segments, uint64_t seed)
{
    struct test_buffer buffer = test_buffer_blank(memory, size, segments, seed);

    for (size_t i = 0; i < segments_in(&buffer.bulk); i++) {
        shunt_segment segment = segment_at(&buffer.bulk, i);

        fill_pattern((void *)segment.data, segment.size, seed);
        seed += segment.size;
    }
    return buffer;
}

bool test_buffer_holds(const struct test_buffer *buffer, uint64_t seed)
{
    for (size_t i = 0; i < segments_in(&buffer->bulk); i++) {
        shunt_segment segment = segment_at(&buffer->bulk, i);
        const uint8_t *data = segment.data;

        if (data && !(has_pattern(data, segment.size, seed) && is_poisoned(data - GAP, GAP) &&
                      is_poisoned(data + segment.size, GAP)))
            return false;
        seed += segment.size;
    }
    return true;
}

void test_buffer_poison(const struct test_buffer *buffer)
{
    poison(buffer->room, buffer->room_size);
}

void test_buffer_free(struct test_buffer *buffer)
{
    if (!buffer->room)
        return;
    test_buffer_poison(buffer);
    __asm__ volatile("" ::: "memory"); /* else a store before free() is dead */
    if (buffer->memory == bulk_Memory_REGISTERED)
        CHECK_OK(shunt_mem_unregister(buffer->room));
    if (buffer->memory == bulk_Memory_SHARED)
        shunt_mem_free(buffer->room);
    else
        free(buffer->room);
    free((void *)buffer->bulk.segments);
    *buffer = (struct test_buffer){0};
}

/* ---- Vast ranges ---- */

uint8_t *vast_new(bool is_blank)
{
    const int access = PROT_READ | PROT_WRITE;
    size_t page = (size_t)getpagesize();
    int fd = memfd_create("tile", MFD_CLOEXEC);
    uint8_t *vast = mmap(NULL, VAST_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    CHECK(fd >= 0 && ftruncate(fd, VAST_TILE) == 0 && vast != MAP_FAILED);
    for (size_t at = 0; at < VAST_SIZE; at += VAST_TILE) {
        CHECK(mprotect(vast + at, page, access) == 0 &&
              mmap(vast + at + page, VAST_TILE - page, access,
                   MAP_SHARED | MAP_FIXED | MAP_POPULATE, fd, 0) != MAP_FAILED);
        if (!is_blank)
            fill_pattern(vast + at, page, at / VAST_TILE);
    }
    if (!is_blank)
        fill_pattern(vast + page, VAST_TILE - page, VAST_SEED);
    close(fd);
    return vast;
}

bool vast_holds(const uint8_t *vast)
{
    size_t page = (size_t)getpagesize();

    for (size_t at = 0; at < VAST_SIZE; at += VAST_TILE)
        if (!has_pattern(vast + at, page, at / VAST_TILE))
            return false;
    return has_pattern(vast + page, VAST_TILE - page, VAST_SEED);
}

void vast_free(uint8_t *vast)
{
    CHECK_EQUAL(munmap(vast, VAST_SIZE), 0);
}

/* ---- Checking what came ---- */

/* A copy in one piece. Only what has not been delivered goes through Shunt. */
static uint8_t *flatten(const shunt_bulk *value)
{
    uint8_t *flat = malloc(value->size + 1);

    CHECK(flat);
    if (value->size && !value->data && !value->segment_count) {
        CHECK_OK(shunt_bulk_read(value, 0, shunt_bulk_of(flat, value->size)));
        return flat;
    }
    for (size_t i = 0, at = 0; i < segments_in(value); i++) {
        shunt_segment segment = segment_at(value, i);

        if (segment.size)
            memcpy(flat + at, segment.data, segment.size);
        at += segment.size;
    }
    return flat;
}

bool value_holds(const shunt_bulk *value, uint64_t seed)
{
    if (value->data)
        return has_pattern(value->data, value->size, seed);

    uint8_t *flat = flatten(value);
    bool holds = has_pattern(flat, value->size, seed);
    free(flat);
    return holds;
}

static uint64_t mix(uint64_t digest, uint64_t word)
{
    digest = (digest ^ word) * 0x9e3779b97f4a7c15U;
    return digest ^ digest >> 29;
}

static uint64_t mix_value(uint64_t digest, shunt_bulk value)
{
    uint8_t *flat = flatten(&value);
    size_t at = 0;

    for (uint64_t word; at + sizeof word <= value.size; at += sizeof word) {
        memcpy(&word, flat + at, sizeof word);
        digest = mix(digest, word);
    }
    for (; at < value.size; at++)
        digest = mix(digest, flat[at]);
    free(flat);
    return mix(digest, value.size + 1);
}

uint64_t load_digest(const bulk_Load *load)
{
    uint64_t digest = mix_value(load->seed, load->data), shelves = 0;

    digest = mix_value(digest, shunt_bulk_of(load->plain.data, load->plain.size));
    for (size_t i = 0; i < load->pieces.count; i++)
        digest = mix_value(digest, load->pieces.items[i]);
    digest = mix(digest, load->inner ? load_digest(load->inner) : 0);
    for (size_t i = 0; i < load->parts.count; i++)
        digest = mix(digest, load_digest(&load->parts.items[i]));
    digest = mix(digest, load->choice_case);
    if (load->choice_case == bulk_Load_choice_chosen)
        digest = mix_value(digest, load->chosen);
    else if (load->choice_case == bulk_Load_choice_boxed)
        digest = mix(digest, load_digest(load->boxed));
    for (size_t i = 0; i < load->shelves.count; i++) { /* in any order */
        const bulk_Load_ShelvesEntry *entry = &load->shelves.items[i];

        shelves +=
            mix_value(load_digest(entry->value), shunt_bulk_of(entry->key.data, entry->key.size));
    }
    return mix(digest, shelves);
}
