/*
 * What generated `.shunt.c` files build their encoders and decoders from. Programs do not use it.
 *
 * The common cases are inline. For anything else generated code hands one field to the library,
 * which works from the type's tables and implements the whole format.
 */
#ifndef SHUNT_WIRE_H
#define SHUNT_WIRE_H

#include <shunt/message.h>

#ifdef __cplusplus
extern "C" {
#endif

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Shunt needs a little-endian machine"
#endif

#define SHUNT_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define SHUNT_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define SHUNT_FALLTHROUGH __attribute__((fallthrough))
#define SHUNT_INLINE static inline __attribute__((always_inline))

/** The top bit of each byte: set where a varint goes on, and where text is not ASCII. */
#define SHUNT_HIGH_BITS UINT64_C(0x8080808080808080)

/** Unused memory. Both ends are aligned to 16. */
typedef struct shunt_room {
    uint8_t *next;
    uint8_t *end;
} shunt_room;

SHUNT_INLINE size_t shunt_room_round(size_t size)
{
    return (size + 15) & ~(size_t)15;
}

SHUNT_INLINE uint64_t shunt_load64(const void *from)
{
    uint64_t word;

    memcpy(&word, from, sizeof word);
    return word;
}

SHUNT_INLINE uint32_t shunt_load32(const void *from)
{
    uint32_t word;

    memcpy(&word, from, sizeof word);
    return word;
}

SHUNT_INLINE void shunt_store64(void *to, uint64_t word)
{
    memcpy(to, &word, sizeof word);
}

SHUNT_INLINE void shunt_store32(void *to, uint32_t word)
{
    memcpy(to, &word, sizeof word);
}

SHUNT_INLINE uint64_t shunt_zigzag(int64_t value)
{
    return ((uint64_t)value << 1) ^ (uint64_t)(value >> 63);
}

SHUNT_INLINE int64_t shunt_unzigzag(uint64_t value)
{
    return (int64_t)((value >> 1) ^ (0 - (value & 1)));
}

/** Whether `size` bytes are valid UTF-8. */
SHUNT_API bool shunt_is_utf8(const void *data, size_t size);

/*
 * Encoding runs forwards, in one pass. Each step takes the write position `p` and returns the next.
 * A step that fails sets `failed` and returns `end`, where every later step fails too, so nothing
 * is checked in between. A `tag` is a field's key as it lies on the wire, one or two bytes.
 */

typedef struct shunt_encoder {
    uint32_t depth;
    bool failed;
    struct shunt_detacher *detacher; /**< NULL: bulk is written as plain bytes */
    /* The open submessages. Each starts with one byte for its length, and is moved to get more. */
    uint8_t widths[SHUNT_MAX_DEPTH];
    uint8_t *bodies[SHUNT_MAX_DEPTH];
} shunt_encoder;

/** Writes every field of a message, or one field if it is present, from the tables. */
SHUNT_API uint8_t *shunt_put_fields(shunt_encoder *e, const shunt_message_type *type,
                                    const void *message, uint8_t *p, uint8_t *end);
SHUNT_API uint8_t *shunt_put_field(shunt_encoder *e, const shunt_field *field, const void *message,
                                   uint8_t *p, uint8_t *end);
SHUNT_API uint8_t *shunt_put_packed(shunt_encoder *e, uint64_t tag, const shunt_field *field,
                                    const void *message, uint8_t *p, uint8_t *end);
SHUNT_API uint8_t *shunt_put_unknown(shunt_encoder *e, const shunt_bytes *unknown, uint8_t *p,
                                     uint8_t *end);

/** The general forms of the inline steps below. These take tags of any length. */
SHUNT_API uint8_t *shunt_put_varint_slow(shunt_encoder *e, uint64_t tag, uint64_t value, uint8_t *p,
                                         uint8_t *end);
SHUNT_API uint8_t *shunt_put_bytes_slow(shunt_encoder *e, uint64_t tag, const void *data,
                                        size_t size, uint8_t *p, uint8_t *end);
SHUNT_API uint8_t *shunt_put_close_slow(shunt_encoder *e, uint8_t *p, uint8_t *end);

SHUNT_INLINE uint8_t *shunt_put_fail(shunt_encoder *e, uint8_t *end)
{
    e->failed = true;
    return end;
}

SHUNT_INLINE size_t shunt_tag_size(uint32_t tag)
{
    return tag < 0x80 ? 1 : 2;
}

SHUNT_INLINE uint8_t *shunt_store_tag(uint8_t *p, uint32_t tag)
{
    memcpy(p, &tag, shunt_tag_size(tag));
    return p + shunt_tag_size(tag);
}

/** Needs room for 10 bytes. */
SHUNT_INLINE uint8_t *shunt_store_varint(uint8_t *p, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *p++ = (uint8_t)(value | 0x80);
    *p = (uint8_t)value;
    return p + 1;
}

SHUNT_INLINE uint8_t *shunt_put_varint(shunt_encoder *e, uint32_t tag, uint64_t value, uint8_t *p,
                                       uint8_t *end)
{
    if (SHUNT_UNLIKELY(end - p < 12))
        return shunt_put_varint_slow(e, tag, value, p, end);
    return shunt_store_varint(shunt_store_tag(p, tag), value);
}

SHUNT_INLINE uint8_t *shunt_put_fixed(shunt_encoder *e, uint32_t tag, const void *value,
                                      size_t size, uint8_t *p, uint8_t *end)
{
    if (SHUNT_UNLIKELY((size_t)(end - p) < shunt_tag_size(tag) + size))
        return shunt_put_fail(e, end);
    p = shunt_store_tag(p, tag);
    memcpy(p, value, size);
    return p + size;
}

SHUNT_INLINE uint64_t shunt_copy16(uint8_t *to, const uint8_t *from)
{
    memcpy(to, from, 16);
    return shunt_load64(from) | shunt_load64(from + 8);
}

/** Copies fewer than 128 bytes by overlapping moves, and returns all of them or-ed into a word. */
SHUNT_INLINE uint64_t shunt_copy_short(uint8_t *to, const uint8_t *from, size_t size)
{
    if (size > 16) {
        uint64_t bits = shunt_copy16(to + size - 16, from + size - 16);

        for (size_t i = 0; i < size - 16; i += 16)
            bits |= shunt_copy16(to + i, from + i);
        return bits;
    }
    if (size >= 8) {
        uint64_t first = shunt_load64(from), last = shunt_load64(from + size - 8);

        shunt_store64(to, first);
        shunt_store64(to + size - 8, last);
        return first | last;
    }
    if (size >= 4) {
        uint32_t first = shunt_load32(from), last = shunt_load32(from + size - 4);

        shunt_store32(to, first);
        shunt_store32(to + size - 4, last);
        return first | last;
    }
    if (size == 0)
        return 0;
    uint8_t first = from[0], middle = from[size / 2], last = from[size - 1];
    to[0] = first;
    to[size / 2] = middle;
    to[size - 1] = last;
    return first | middle | last;
}

SHUNT_INLINE uint8_t *shunt_put_sized(shunt_encoder *e, uint32_t tag, const void *data, size_t size,
                                      bool utf8, uint8_t *p, uint8_t *end)
{
    if (SHUNT_LIKELY(size < 0x80 && shunt_tag_size(tag) + size < (size_t)(end - p))) {
        p = shunt_store_tag(p, tag);
        *p++ = (uint8_t)size;
        uint64_t bits = shunt_copy_short(p, (const uint8_t *)data, size);
        p += size;
        if (!utf8 || SHUNT_LIKELY(!(bits & SHUNT_HIGH_BITS)))
            return p;
    } else {
        p = shunt_put_bytes_slow(e, tag, data, size, p, end);
    }
    return !utf8 || shunt_is_utf8(data, size) ? p : shunt_put_fail(e, end);
}

static inline uint8_t *shunt_put_bytes(shunt_encoder *e, uint32_t tag, const void *data,
                                       size_t size, uint8_t *p, uint8_t *end)
{
    return shunt_put_sized(e, tag, data, size, false, p, end);
}

static inline uint8_t *shunt_put_text(shunt_encoder *e, uint32_t tag, const void *data, size_t size,
                                      uint8_t *p, uint8_t *end)
{
    return shunt_put_sized(e, tag, data, size, true, p, end);
}

/** Begins a value whose length is not known yet. One byte for it must be free before `body`. */
SHUNT_INLINE void shunt_put_open(shunt_encoder *e, uint8_t *body)
{
    uint32_t level = e->depth++;

    e->bodies[level] = body;
    e->widths[level] = 1;
}

SHUNT_INLINE uint8_t *shunt_put_close(shunt_encoder *e, uint8_t *p, uint8_t *end)
{
    uint8_t *body = e->bodies[--e->depth];

    if (p - body >= 0x80)
        return shunt_put_close_slow(e, p, end);
    body[-1] = (uint8_t)(p - body);
    return p;
}

typedef uint8_t *shunt_writer(shunt_encoder *e, const void *message, uint8_t *p, uint8_t *end);

SHUNT_INLINE uint8_t *shunt_put_message(shunt_encoder *e, uint32_t tag, shunt_writer *writer,
                                        const void *message, uint8_t *p, uint8_t *end)
{
    if (SHUNT_UNLIKELY((size_t)(end - p) <= shunt_tag_size(tag) || e->depth == SHUNT_MAX_DEPTH))
        return shunt_put_fail(e, end);
    p = shunt_store_tag(p, tag) + 1;
    shunt_put_open(e, p);
    return shunt_put_close(e, writer(e, message, p, end), end);
}

/*
 * Decoding works in a private buffer with SHUNT_DECODE_SLACK bytes to spare, so a step may read a
 * key and a scalar without a check; overshooting `end` is noticed afterwards. Each step takes the
 * read position and returns the next, or NULL once it has noted a fault in the decoder.
 */

typedef struct shunt_decoder {
    shunt_room *room; /**< the arena's first member */
    size_t budget;    /**< bytes that it may still allocate */
    uint8_t *nul;     /**< the end of the latest string: see shunt_get_text() */
    uint32_t depth;
    uint32_t fault;
    struct shunt_bulk_state *attached; /**< NULL: all bulk lies in the message */
    /* Where the fault lies. Valid only once there is one. */
    const shunt_message_type *fault_type;
    uint32_t fault_number;
} shunt_decoder;

/** Reads the fields up to `end`, or the one field whose key is at `p`, by the tables. */
SHUNT_API uint8_t *shunt_get_fields(shunt_decoder *d, const shunt_message_type *type, void *message,
                                    uint8_t *p, uint8_t *end);
SHUNT_API uint8_t *shunt_get_field(shunt_decoder *d, const shunt_message_type *type, void *message,
                                   uint8_t *p, uint8_t *end);

/**
 * Notes that a message failed in field `number` (0: in no known one), unless a message inside it
 * has done so. Without a fault of another kind, the field is malformed. Returns NULL.
 */
SHUNT_API uint8_t *shunt_get_fail(shunt_decoder *d, const shunt_message_type *type,
                                  uint32_t number);

/** Read a repeated field from after its key: length-delimited values while it recurs, or a pack. */
SHUNT_API uint8_t *shunt_get_run(shunt_decoder *d, const shunt_message_type *type,
                                 const shunt_field *field, void *message, uint8_t *p, uint8_t *end);
SHUNT_API uint8_t *shunt_get_packed(shunt_decoder *d, const shunt_message_type *type,
                                    const shunt_field *field, void *message, uint8_t *p,
                                    uint8_t *end);

SHUNT_INLINE bool shunt_is_at(const uint8_t *p, uint32_t tag)
{
    return tag < 0x80 ? p[0] == tag : (shunt_load32(p) & 0xffff) == tag;
}

/**
 * The field number in the key at `p`, trying the likeliest first. It is wrong for a key of more
 * than two bytes, which shunt_is_at() then turns away.
 */
SHUNT_INLINE uint32_t shunt_peek(const uint8_t *p, uint32_t likely_tag, uint32_t likely_number)
{
    if (SHUNT_LIKELY(shunt_is_at(p, likely_tag)))
        return likely_number;
    return p[0] < 0x80 ? p[0] >> 3U : (p[0] & 0x7fU) >> 3 | (uint32_t)p[1] << 4;
}

typedef struct shunt_varint {
    uint8_t *next; /**< NULL if it is malformed */
    uint64_t value;
} shunt_varint;

/** The rare cases of the inline steps below. */
SHUNT_API shunt_varint shunt_get_varint_slow(uint8_t *p);
SHUNT_API shunt_varint shunt_get_size_slow(uint8_t *p, const uint8_t *end);
SHUNT_API bool shunt_get_utf8_slow(shunt_decoder *d, const uint8_t *data, size_t size);
SHUNT_API void *shunt_get_memory_slow(shunt_decoder *d, size_t size);
SHUNT_API uint8_t *shunt_get_too_deep(shunt_decoder *d);

SHUNT_INLINE shunt_varint shunt_get_varint(uint8_t *p)
{
    shunt_varint varint = {p + 1, p[0]};

    if (SHUNT_LIKELY(varint.value < 0x80))
        return varint;
    if (p[1] >= 0x80)
        return shunt_get_varint_slow(p);
    varint.next = p + 2;
    varint.value += ((uint64_t)p[1] << 7) - 0x80;
    return varint;
}

/** Reads a length, and checks that so many bytes lie before `end`. */
SHUNT_INLINE shunt_varint shunt_get_size(uint8_t *p, const uint8_t *end)
{
    shunt_varint size = {p + 1, p[0]};

    if (SHUNT_UNLIKELY(size.value >= 0x80 || (ptrdiff_t)size.value >= end - p))
        return shunt_get_size_slow(p, end);
    if (!size.next)
        __builtin_unreachable();
    return size;
}

SHUNT_INLINE uint8_t *shunt_get_fixed(void *value, size_t size, uint8_t *p)
{
    memcpy(value, p, size);
    return p + size;
}

SHUNT_INLINE uint8_t *shunt_get_bytes(shunt_bytes *bytes, uint8_t *p, const uint8_t *end)
{
    shunt_varint size = shunt_get_size(p, end);

    if (SHUNT_UNLIKELY(!size.next))
        return NULL;
    bytes->data = size.next;
    bytes->size = size.value;
    return size.next + size.value;
}

/** For up to 32 bytes, with no branch on their number. Reads 16 even if there are fewer. */
SHUNT_INLINE bool shunt_is_ascii(const uint8_t *data, size_t size)
{
    static const uint64_t masks[4] = {SHUNT_HIGH_BITS, SHUNT_HIGH_BITS, 0, 0};
    size_t first = size < 16 ? size : 16;
    const uint8_t *last = data + size - first, *mask = (const uint8_t *)masks + 16 - first;

    return !(((shunt_load64(data) | shunt_load64(last)) & shunt_load64(mask)) |
             ((shunt_load64(data + 8) | shunt_load64(last + 8)) & shunt_load64(mask + 8)));
}

/**
 * A string stays where it is. Its NUL belongs on the next field's key, which has not been read yet,
 * so each string terminates the one before it and the end of decoding terminates the last.
 */
static inline uint8_t *shunt_get_text(shunt_decoder *d, shunt_str *text, bool utf8, uint8_t *p,
                                      const uint8_t *end)
{
    shunt_varint size = shunt_get_size(p, end);

    if (SHUNT_UNLIKELY(!size.next))
        return NULL;
    p = size.next;
    text->data = (const char *)p;
    text->size = size.value;
    *d->nul = 0;
    d->nul = p + size.value;
    if (utf8 && SHUNT_UNLIKELY(size.value > 32 || !shunt_is_ascii(p, size.value)) &&
        !shunt_get_utf8_slow(d, p, size.value))
        return NULL;
    return p + size.value;
}

SHUNT_INLINE void *shunt_get_memory(shunt_decoder *d, size_t size)
{
    shunt_room *room = d->room;
    uint8_t *start = room->next;

    if (SHUNT_UNLIKELY(size > (size_t)(room->end - start) || size > d->budget))
        return shunt_get_memory_slow(d, size);
    d->budget -= size;
    room->next = start + shunt_room_round(size);
    return start;
}

typedef uint8_t *shunt_reader(shunt_decoder *d, void *message, uint8_t *p, uint8_t *end);

/** Merges a submessage into the one that `*slot` points to, which it first makes if need be. */
SHUNT_INLINE uint8_t *shunt_get_message(shunt_decoder *d, shunt_reader *reader,
                                        const void *defaults, size_t struct_size, void *slot,
                                        uint8_t *p, const uint8_t *end)
{
    shunt_varint size = shunt_get_size(p, end);
    void *message;

    if (SHUNT_UNLIKELY(!size.next))
        return NULL;
    if (SHUNT_UNLIKELY(d->depth == SHUNT_MAX_DEPTH))
        return shunt_get_too_deep(d);
    memcpy(&message, slot, sizeof message);
    if (SHUNT_LIKELY(!message)) {
        message = shunt_get_memory(d, struct_size);
        if (SHUNT_UNLIKELY(!message))
            return NULL;
        memcpy(message, defaults, struct_size);
        memcpy(slot, &message, sizeof message);
    }
    d->depth++;
    p = reader(d, message, size.next, size.next + size.value);
    d->depth--;
    return p;
}

#ifdef __cplusplus
}
#endif
#endif
