#include "codec/varints.h"

enum {
    CHUNK_MIN = 16,
    CHUNK_MAX = 248, /* so that an offset fits a byte */
};

typedef uint32_t lanes __attribute__((vector_size(16)));
typedef int8_t signed_bytes __attribute__((vector_size(16)));
typedef int32_t signed_lanes __attribute__((vector_size(16)));

/* Four items as they go on the wire. Returns false if one takes more than four bytes. */
static ALWAYS_INLINE bool load_four(shunt_kind kind, const uint8_t *items, lanes *four)
{
    if (kind == SHUNT_KIND_UINT64 || kind == SHUNT_KIND_SINT64) {
        uint64_t a = scalar_to_wire(kind, items), b = scalar_to_wire(kind, items + 8);
        uint64_t c = scalar_to_wire(kind, items + 16), d = scalar_to_wire(kind, items + 24);

        *four = (lanes){(uint32_t)a, (uint32_t)b, (uint32_t)c, (uint32_t)d};
        return !((a | b | c | d) >> 28);
    }
    memcpy(four, items, sizeof *four);
    if (kind == SHUNT_KIND_SINT32)
        *four = *four << 1 ^ (lanes)((signed_lanes)*four >> 31);

    uint64_t halves[2];
    memcpy(halves, four, sizeof halves);
    return !((halves[0] | halves[1]) & 0xf0000000f0000000);
}

static ALWAYS_INLINE uint8_t *store_four(uint8_t *p, lanes four)
{
    lanes two_or_more = (lanes)((signed_lanes)four > 0x7f);
    lanes three_or_more = (lanes)((signed_lanes)four > 0x3fff);
    lanes all_four = (lanes)((signed_lanes)four > 0x1fffff);
    lanes sizes = 1 - two_or_more - three_or_more - all_four;

    four = (four & 0x3fff) | (four & 0x0fffc000) << 2;
    four += four & 0x3f803f80;
    four |= (two_or_more & 0x80) | (three_or_more & 0x8000) | (all_four & 0x800000);

    uint64_t words[2], steps[2];
    memcpy(words, &four, sizeof words);
    memcpy(steps, &sizes, sizeof steps);
    for (int i = 0; i < 2; i++) {
        shunt_store32(p, (uint32_t)words[i]);
        p += (uint32_t)steps[i];
        shunt_store32(p, (uint32_t)(words[i] >> 32));
        p += steps[i] >> 32;
    }
    return p;
}

static ALWAYS_INLINE uint8_t *store_items(shunt_kind kind, size_t step, struct list_field list,
                                          uint8_t *p)
{
    for (size_t i = 0; i < list.count;) {
        lanes four;

        for (; list.count - i >= 4 && likely(load_four(kind, list.items + i * step, &four)); i += 4)
            p = store_four(p, four);
        for (size_t stop = min_size(i + 4, list.count); i < stop; i++)
            p = shunt_store_varint(p, scalar_to_wire(kind, list.items + i * step));
    }
    return p;
}

uint8_t *varints_store(shunt_kind kind, struct list_field list, uint8_t *p)
{
    switch (kind) {
    case SHUNT_KIND_INT32:
    case SHUNT_KIND_ENUM:
        return store_items(SHUNT_KIND_INT32, 4, list, p);
    case SHUNT_KIND_UINT32:
        return store_items(SHUNT_KIND_UINT32, 4, list, p);
    case SHUNT_KIND_SINT32:
        return store_items(SHUNT_KIND_SINT32, 4, list, p);
    case SHUNT_KIND_SINT64:
        return store_items(SHUNT_KIND_SINT64, 8, list, p);
    default:
        return store_items(SHUNT_KIND_UINT64, 8, list, p);
    }
}

/* The bytes of `word` must add up to less than 256. */
static ALWAYS_INLINE size_t sum_bytes(uint64_t word)
{
    return word * (SHUNT_HIGH_BITS >> 7) >> 56;
}

/* Each varint has one byte whose top bit is clear. */
size_t varints_count(const uint8_t *p, size_t size)
{
    size_t count = size;

    while (size >= 16) {
        signed_bytes sums = {0}, block;
        uint64_t halves[2];

        for (size_t blocks = min_size(size / 16, 15); blocks; blocks--, p += 16, size -= 16) {
            memcpy(&block, p, sizeof block);
            sums -= block < 0;
        }
        memcpy(halves, &sums, sizeof halves);
        count -= sum_bytes(halves[0] + halves[1]);
    }
    for (; size >= 8; p += 8, size -= 8)
        count -= sum_bytes((shunt_load64(p) & SHUNT_HIGH_BITS) >> 7);
    uint64_t rest = shunt_load64(p) & ((UINT64_C(1) << (8 * size)) - 1);
    return count - sum_bytes((rest & SHUNT_HIGH_BITS) >> 7);
}

/* For a mask with a bit for each of 8 bytes: the offsets just past its set bits, and how many. */
#define OFFSET(mask, bit) \
    ((uint64_t)((mask) >> (bit)&1) * ((bit) + 1) << 8 * __builtin_popcount((mask) % (1 << (bit))))
#define OFFSETS(mask) \
    (OFFSET(mask, 0) | OFFSET(mask, 1) | OFFSET(mask, 2) | OFFSET(mask, 3) | OFFSET(mask, 4) | \
     OFFSET(mask, 5) | OFFSET(mask, 6) | OFFSET(mask, 7))
#define EACH_4(f, n) f(n), f((n) + 1), f((n) + 2), f((n) + 3)
#define EACH_16(f, n) EACH_4(f, n), EACH_4(f, (n) + 4), EACH_4(f, (n) + 8), EACH_4(f, (n) + 12)
#define EACH_64(f, n) \
    EACH_16(f, n), EACH_16(f, (n) + 16), EACH_16(f, (n) + 32), EACH_16(f, (n) + 48)
#define EACH_MASK(f) EACH_64(f, 0), EACH_64(f, 64), EACH_64(f, 128), EACH_64(f, 192)

static const uint64_t mask_offsets[256] = {EACH_MASK(OFFSETS)};
static const uint8_t mask_counts[256] = {EACH_MASK(__builtin_popcount)};

/* `stops` has the top bit of each byte that ends a varint; each byte of `base` is their offset. */
static ALWAYS_INLINE size_t add_starts(uint8_t *starts, uint64_t stops, uint64_t base)
{
    uint64_t mask = stops * 0x0002040810204081 >> 56;

    shunt_store64(starts, mask_offsets[mask] + base);
    return mask_counts[mask];
}

/*
 * Lists where the varints that end in a chunk start, and where the last of them ends. Returns their
 * number. With the offsets known, no load has to wait for the length of the varint before it.
 */
static size_t find_starts(const uint8_t *p, size_t size, uint8_t starts[CHUNK_MAX + 9])
{
    size_t count = 0;
    uint64_t base = 0;

    starts[0] = 0;
    for (; size > 8; p += 8, size -= 8, base += SHUNT_HIGH_BITS >> 4)
        count += add_starts(starts + 1 + count, ~shunt_load64(p) & SHUNT_HIGH_BITS, base);
    return count + add_starts(starts + 1 + count,
                              ~shunt_load64(p) & SHUNT_HIGH_BITS >> (64 - 8 * size), base);
}

/* Each lane starts with a varint, and holds bytes of the next after it. */
static ALWAYS_INLINE void unpack_four(shunt_kind kind, size_t step, uint8_t *items, lanes four)
{
    lanes stops = ~four & 0x80808080;

    four &= stops ^ (stops - 1);
    four = (four & 0x007f007f) | (four & 0x7f007f00) >> 1;
    four = (four & 0x3fff) | (four & 0x3fff0000) >> 2;
    if (kind == SHUNT_KIND_UINT32) {
        memcpy(items, &four, sizeof four);
        return;
    }
    for (size_t i = 0; i < 4; i++)
        scalar_from_wire(kind, items + i * step, four[i]);
}

/* Returns the end of the last, or NULL. */
static ALWAYS_INLINE uint8_t *load_singly(shunt_kind kind, size_t step, uint8_t *items,
                                          size_t count, uint8_t *p)
{
    for (; count && p; count--, items += step) {
        shunt_varint varint = shunt_get_varint(p);

        scalar_from_wire(kind, items, varint.value);
        p = varint.next;
    }
    return p;
}

static ALWAYS_INLINE bool load_items(shunt_kind kind, size_t step, struct list_field list,
                                     uint8_t *p, const uint8_t *end)
{
    while (list.count >= 4 && end - p >= CHUNK_MIN) {
        uint8_t starts[CHUNK_MAX + 9];
        size_t count = find_starts(p, min_size((size_t)(end - p), CHUNK_MAX), starts) & ~(size_t)3;

        if (unlikely(!count))
            return false;
        for (const uint8_t *at = starts; at < starts + count; at += 4, list.items += 4 * step) {
            uint32_t sizes = shunt_load32(at + 1) - shunt_load32(at);

            if (likely(!((sizes - 0x01010101) & 0xfcfcfcfc)))
                unpack_four(kind, step, list.items,
                            (lanes){shunt_load32(p + at[0]), shunt_load32(p + at[1]),
                                    shunt_load32(p + at[2]), shunt_load32(p + at[3])});
            else if (!load_singly(kind, step, list.items, 4, p + at[0]))
                return false;
        }
        p += starts[count];
        list.count -= count;
    }
    return load_singly(kind, step, list.items, list.count, p);
}

bool varints_load(shunt_kind kind, struct list_field list, uint8_t *p, const uint8_t *end)
{
    switch (kind) {
    case SHUNT_KIND_BOOL:
        return load_items(SHUNT_KIND_BOOL, sizeof(bool), list, p, end);
    case SHUNT_KIND_SINT32:
        return load_items(SHUNT_KIND_SINT32, 4, list, p, end);
    case SHUNT_KIND_SINT64:
        return load_items(SHUNT_KIND_SINT64, 8, list, p, end);
    case SHUNT_KIND_INT64:
    case SHUNT_KIND_UINT64:
        return load_items(SHUNT_KIND_UINT64, 8, list, p, end);
    default:
        return load_items(SHUNT_KIND_UINT32, 4, list, p, end);
    }
}
