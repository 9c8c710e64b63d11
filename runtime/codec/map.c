/* Keeps the keys of a decoded map distinct, and finds them. */
#include <sys/auxv.h>

#include "codec/decode.h"

/* Up to this many entries, comparing keys is cheaper than hashing them. */
enum {
    UNINDEXED_MAX = 8
};

/* Open addressing, at most half full. It describes `items` and `count`, and no other list. */
struct shunt_map_index {
    const uint8_t *items;
    size_t count;
    size_t mask;
    uint64_t seeds[2];
    uint32_t slots[]; /* 0, or an entry's position plus 1 below `mask`, and hash bits above it */
};

/* A key is the first member of its entry. Here its size is 0 for a string. */
static size_t key_size_of(const shunt_field *field)
{
    shunt_kind kind = field->message->fields[0].kind;

    return kind == SHUNT_KIND_STRING ? 0 : kind_infos[kind].size;
}

static ALWAYS_INLINE uint64_t load_key(size_t key_size, const void *key)
{
    return key_size == 8   ? shunt_load64(key)
           : key_size == 4 ? shunt_load32(key)
                           : *(const bool *)key;
}

static ALWAYS_INLINE bool keys_equal(size_t key_size, const void *a, const void *b)
{
    const struct sized_value *one = a, *other = b;

    if (key_size)
        return load_key(key_size, a) == load_key(key_size, b);
    /* Keys of one length often share a prefix, but seldom their last byte. */
    return one->size == other->size &&
           (!one->size || (one->data[one->size - 1] == other->data[one->size - 1] &&
                           memcmp(one->data, other->data, one->size) == 0));
}

static ALWAYS_INLINE uint64_t mix(uint64_t a, uint64_t b)
{
    unsigned __int128 product = (unsigned __int128)a * b;

    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* The seeds are secret, so that a sender cannot choose keys that collide. */
static ALWAYS_INLINE uint64_t hash_key(const uint64_t seeds[2], size_t key_size, const void *key)
{
    const uint64_t spread = 0x9e3779b97f4a7c15;
    const struct sized_value *text = key;

    if (key_size)
        return mix(mix(load_key(key_size, key) ^ seeds[0], seeds[1]), spread);

    const uint8_t *data = text->data;
    size_t size = text->size;
    uint64_t state = seeds[1], first = 0, last = 0;

    if (size >= 8) {
        for (size_t at = 0; at + 16 < size; at += 16)
            state = mix(shunt_load64(data + at) ^ seeds[0], shunt_load64(data + at + 8) ^ state);
        first = shunt_load64(size > 16 ? data + size - 16 : data);
        last = shunt_load64(data + size - 8);
    } else if (size >= 4) {
        first = shunt_load32(data);
        last = shunt_load32(data + size - 4);
    } else if (size) {
        first = (uint64_t)data[0] << 16 | (uint64_t)data[size / 2] << 8 | data[size - 1];
    }
    return mix(mix(first ^ seeds[0], last ^ state) ^ size, spread);
}

static uint64_t process_seeds[2];

/* From the kernel's random bytes, mixed so that they do not give away libc's stack canary. */
static __attribute__((constructor(101))) void make_seeds(void)
{
    const uint8_t *random = (const uint8_t *)getauxval(AT_RANDOM);
    uint64_t a = random ? shunt_load64(random) : 1, b = random ? shunt_load64(random + 8) : 2;

    process_seeds[0] = mix(a ^ 0x243f6a8885a308d3, b ^ 0x13198a2e03707344);
    process_seeds[1] = mix(a ^ 0xa4093822299f31d0, b ^ 0x082efa98ec4e6c89) | 1;
}

/* The slot that holds `key`, or the empty one where it belongs; `*mark` gets its hash bits. */
static ALWAYS_INLINE size_t probe(const struct shunt_map_index *index, size_t key_size, size_t step,
                                  const void *key, uint32_t *mark)
{
    uint64_t hash = hash_key(index->seeds, key_size, key);
    uint32_t mask = (uint32_t)index->mask;

    *mark = (uint32_t)(hash >> 32) & ~mask;
    for (size_t at = hash & mask;; at = (at + 1) & mask) {
        uint32_t slot = index->slots[at];

        if (!slot || ((slot & ~mask) == *mark &&
                      keys_equal(key_size, key, index->items + ((slot & mask) - 1) * step)))
            return at;
    }
}

static struct shunt_map_index *index_new(shunt_decoder *d, size_t count)
{
    size_t slots = (size_t)2 << (64 - __builtin_clzll(count - 1));
    struct shunt_map_index *index = shunt_get_memory(d, sizeof *index + slots * sizeof(uint32_t));

    if (!index)
        return NULL;
    *index = (struct shunt_map_index){NULL, 0, slots - 1, {process_seeds[0], process_seeds[1]}};
    memset(index->slots, 0, slots * sizeof(uint32_t));
    return index;
}

/* Adds the entries from the index's count up to `total`, and returns how many are left. */
static ALWAYS_INLINE size_t absorb_indexed(struct shunt_map_index *index, size_t key_size,
                                           size_t step, uint8_t *items, size_t total)
{
    size_t count = index->count;

    for (uint8_t *entry = items + count * step; entry < items + total * step; entry += step) {
        uint32_t mark, *slot = &index->slots[probe(index, key_size, step, entry, &mark)];

        if (likely(!*slot))
            *slot = mark | (uint32_t)++count;
        uint8_t *home = items + ((*slot & index->mask) - 1) * step;
        if (unlikely(home != entry))
            memcpy(home, entry, step);
    }
    return index->count = count;
}

static void absorb_few(struct list_field *list, size_t key_size, size_t step, size_t more)
{
    uint8_t *entry = list->items + list->count * step, *end = entry;

    for (; more; more--, entry += step) {
        uint8_t *home = list->items;

        while (home < end && !keys_equal(key_size, home, entry))
            home += step;
        if (home == end) {
            end += step;
            list->count++;
        }
        if (unlikely(home != entry))
            memcpy(home, entry, step);
    }
}

bool map_absorb(shunt_decoder *d, const shunt_field *field, void *message, size_t more)
{
    struct list_field *list = member_at(message, field->offset);
    struct shunt_map_index *index = load_pointer(member_at(message, field->aux_offset));
    size_t key_size = key_size_of(field), step = field->message->size, total = list->count + more;

    if (!index && total <= UNINDEXED_MAX) {
        absorb_few(list, key_size, step, more);
        return true;
    }
    if (!index || 2 * total > index->mask + 1) {
        if (!(index = index_new(d, total)))
            return false;
        store_pointer(member_at(message, field->aux_offset), index);
    }
    index->items = list->items;
    list->count = key_size ? absorb_indexed(index, key_size, step, list->items, total)
                           : absorb_indexed(index, 0, step, list->items, total);
    return true;
}

const void *shunt_map_find(const shunt_field *field, const void *message, const void *key)
{
    const struct list_field *list = member_at(message, field->offset);
    const struct shunt_map_index *index = load_pointer(member_at(message, field->aux_offset));
    size_t key_size = key_size_of(field), step = field->message->size;

    /* A program may have copied a decoded struct, and given the copy other entries. */
    if (index && index->items == list->items && index->count == list->count) {
        uint32_t mark, slot = index->slots[probe(index, key_size, step, key, &mark)];

        return slot ? list->items + ((slot & index->mask) - 1) * step : NULL;
    }
    for (size_t i = list->count; i--;) {
        if (keys_equal(key_size, key, list->items + i * step))
            return list->items + i * step;
    }
    return NULL;
}
