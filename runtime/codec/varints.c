#include "codec/varints.h"

enum {
    WINDOW = 64 /* bytes, one for each bit of a mask */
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

static ALWAYS_INLINE size_t lowest_bit(uint64_t mask)
{
    return (size_t)__builtin_ctzll(mask);
}

/* A bit for each byte of a window, set where a varint goes on. */
static ALWAYS_INLINE uint64_t continuations(const uint8_t *p)
{
    uint64_t mask = 0;

#pragma GCC unroll 8
    for (unsigned i = 0; i < WINDOW; i += 8)
        mask |= (shunt_load64(p + i) & SHUNT_HIGH_BITS) * 0x0002040810204081 >> 56 << i;
    return mask;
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

/* Takes whole fours out of a window whose varints are all short. Returns the bytes used. */
static ALWAYS_INLINE size_t load_window(shunt_kind kind, size_t step, uint8_t **items,
                                        const uint8_t *p, uint64_t ends)
{
    for (size_t used = 0;; *items += 4 * step) {
        uint64_t second = ends & (ends - 1), third = second & (second - 1);
        uint64_t fourth = third & (third - 1);

        if (!fourth)
            return used;
        unpack_four(kind, step, *items,
                    (lanes){shunt_load32(p + used), shunt_load32(p + 1 + lowest_bit(ends)),
                            shunt_load32(p + 1 + lowest_bit(second)),
                            shunt_load32(p + 1 + lowest_bit(third))});
        used = lowest_bit(fourth) + 1;
        ends = fourth & (fourth - 1);
    }
}

static ALWAYS_INLINE bool load_items(shunt_kind kind, size_t step, uint8_t *items, uint8_t *p,
                                     const uint8_t *end)
{
    bool has_window = end - p >= WINDOW;

    while (p < end) {
        const uint8_t *stop = end;

        if (has_window) {
            /* The last window reaches back over bytes that are done with. */
            size_t size = min_size((size_t)(end - p), WINDOW), done = WINDOW - size;
            uint64_t more = continuations(p - done) >> done, pairs = more & more >> 1;

            stop = p + size;
            if (likely(!(pairs & pairs >> 2))) {
                p += load_window(kind, step, &items, p, ~more & UINT64_MAX >> done);
                if (stop != end)
                    continue;
            }
        }
        for (; p < stop; items += step) {
            shunt_varint varint = shunt_get_varint(p);

            if (unlikely(!varint.next))
                return false;
            scalar_from_wire(kind, items, varint.value);
            p = varint.next;
        }
    }
    return true;
}

bool varints_load(shunt_kind kind, uint8_t *items, uint8_t *p, const uint8_t *end)
{
    switch (kind) {
    case SHUNT_KIND_BOOL:
        return load_items(SHUNT_KIND_BOOL, sizeof(bool), items, p, end);
    case SHUNT_KIND_SINT32:
        return load_items(SHUNT_KIND_SINT32, 4, items, p, end);
    case SHUNT_KIND_SINT64:
        return load_items(SHUNT_KIND_SINT64, 8, items, p, end);
    case SHUNT_KIND_INT64:
    case SHUNT_KIND_UINT64:
        return load_items(SHUNT_KIND_UINT64, 8, items, p, end);
    default:
        return load_items(SHUNT_KIND_UINT32, 4, items, p, end);
    }
}
