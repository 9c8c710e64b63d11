#include "values.h"

#include <pthread.h>

#include <shunt/bulk.h>

#include "support/harness.h"
#include "support/pattern.h"

#define POOL_SIZE (MAX_VALUE_SIZE + 2 * MAX_SEED)

static uint8_t *pool_new(pair_Memory memory)
{
    void *data = NULL;

    if (memory == pair_Memory_SHARED)
        CHECK_OK(shunt_mem_alloc(SHUNT_HOST, POOL_SIZE, &data));
    else
        data = malloc(POOL_SIZE);
    CHECK(data);
    if (memory == pair_Memory_REGISTERED)
        CHECK_OK(shunt_mem_register(data, POOL_SIZE));
    return data;
}

/* Each kind of memory holds the pattern once, as far as it was needed. A seed is an offset. */
static const uint8_t *pattern_in(pair_Memory memory, uint32_t seed, size_t size)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static uint8_t *pools[pair_Memory_SHARED + 1];
    static size_t filled[pair_Memory_SHARED + 1];

    CHECK(seed + size <= POOL_SIZE);
    pthread_mutex_lock(&lock);
    if (!pools[memory])
        pools[memory] = pool_new(memory);

    uint8_t *pool = pools[memory];
    size_t at = filled[memory];
    for (; at < seed + size; at++)
        pool[at] = pattern_at(0, at);
    filled[memory] = at;
    pthread_mutex_unlock(&lock);
    return pool + seed;
}

static shunt_bulk value_new(const pair_Shape *shape, uint32_t seed, shunt_arena *arena)
{
    const uint8_t *data = pattern_in(shape->memory, seed, shape->value_size);
    size_t size = shape->value_size, step = shape->segment_size, count = 0;

    if (step == 0)
        return shunt_bulk_of(data, size);

    shunt_segment *segments = shunt_arena_alloc(arena, (size / step + 1) * sizeof *segments);
    CHECK(segments);
    for (size_t at = 0; at < size; at += step)
        segments[count++] = (shunt_segment){data + at, size - at < step ? size - at : step};
    return shunt_bulk_of_segments(segments, count);
}

pair_Data data_new(const pair_Shape *shape, shunt_arena *arena)
{
    shunt_bulk *values = shunt_arena_alloc(arena, (shape->value_count + 1) * sizeof *values);
    pair_Shape *copy = shunt_arena_alloc(arena, sizeof *copy);

    CHECK(values && copy);
    *copy = *shape;
    for (uint32_t i = 0; i < shape->value_count; i++)
        values[i] = value_new(shape, shape->seed + i, arena);
    return (pair_Data){
        .shape = copy,
        .plain = shunt_bytes_of(pattern_in(pair_Memory_PLAIN, shape->seed, shape->plain_size),
                                shape->plain_size),
        .values = {values, shape->value_count},
    };
}

bool has_pattern(shunt_bytes bytes, uint32_t seed)
{
    return bytes.size == 0 ||
           memcmp(bytes.data, pattern_in(pair_Memory_PLAIN, seed, bytes.size), bytes.size) == 0;
}

static bool value_has_pattern(const shunt_bulk *value, uint32_t seed)
{
    if (value->data || value->size == 0)
        return has_pattern(shunt_bytes_of(value->data, value->size), seed);

    void *buffer = calloc(1, value->size);
    CHECK(buffer);
    CHECK_OK(shunt_bulk_read(value, 0, shunt_bulk_of(buffer, value->size)));

    bool has = has_pattern(shunt_bytes_of(buffer, value->size), seed);
    free(buffer);
    return has;
}

bool is_intact(const pair_Data *data)
{
    const pair_Shape *shape = data->shape;

    if (!shape || data->plain.size != shape->plain_size || data->values.count != shape->value_count)
        return false;
    for (uint32_t i = 0; i < shape->value_count; i++) {
        const shunt_bulk *value = &data->values.items[i];

        if (value->size != shape->value_size || !value_has_pattern(value, shape->seed + i))
            return false;
    }
    return has_pattern(data->plain, shape->seed);
}

const char *way_of(const pair_Data *data)
{
    size_t count = data->values.count;

    return count ? shunt_bulk_get_path(&data->values.items[count - 1]).way : "";
}
