/*
 * Bulk values that travel beside their message. In the encoding each leaves an empty value behind,
 * which is known by its place: the offset just after its length.
 */
#ifndef CODEC_DETACHED_H
#define CODEC_DETACHED_H

#include <shunt/wire.h>

/* Decides which values an encoder leaves out, and collects them. */
struct shunt_detacher {
    uint64_t inline_max;
    bool (*is_at_hand)(const shunt_bulk *value);
    size_t count;
    uint64_t inline_bytes; /* only measuring counts these */
    size_t capacity;       /* encoding fails at one value more */
    struct detached {
        const shunt_bulk *value;
        uint8_t *place;
    } * values;
};

struct attachment {
    uint32_t place;
    bool is_bulk;      /* in the receiver's schema */
    uint64_t position; /* in the concatenation of all of them */
    uint64_t size;
    uint8_t *data; /* where its bytes are or will be; NULL while they stay with the sender */
};

/* What a decoder puts in the place of the empty values, and what its values then point to. */
struct shunt_bulk_state {
    uint8_t *message;
    size_t message_size;
    struct attachment *attachments; /* by place */
    size_t count;
};

/* The state of a decoded value that lies in its message and has nothing else to it. */
extern struct shunt_bulk_state bulk_in_message;

/* Whether a value's bytes are still with its sender. */
static inline bool bulk_is_remote(const shunt_bulk *value)
{
    return value->state && !value->data && !value->segment_count && value->size;
}

/*
 * How a delivered value is aligned. Padding never doubles a value, so that a peer cannot multiply
 * its bulk by cutting it up. `size` is not 0.
 */
static inline uint64_t bulk_alignment(uint64_t size)
{
    return size >= 64 ? 64 : (uint64_t)1 << (63 - __builtin_clzll(size));
}

/* The sum of all bulk values in a decoded message. */
uint64_t codec_bulk_size(const shunt_message_type *type, const void *message);

/* Calls `visit` for each of those values. */
void codec_visit_bulk(const shunt_message_type *type, void *message,
                      void (*visit)(shunt_bulk *value, void *arg), void *arg);

/*
 * The sum of the bulk values in an encoding, each rounded up to `alignment`, as far as that is well
 * formed. SHUNT_DECODE_SLACK bytes must follow it.
 */
uint64_t codec_inline_bulk_size(const shunt_message_type *type, shunt_bytes encoding,
                                uint64_t alignment);

/* Gives `state` to the bulk fields of a decoded message that its encoding left out, too. */
void codec_attach_absent(const shunt_message_type *type, void *message,
                         struct shunt_bulk_state *state);

/*
 * Sets each attachment's `is_bulk`. If there are any that `type` takes as anything else, or does
 * not know, it makes an encoding with room for their bytes, points their `data` there, and has
 * `state` describe that; the caller then frees `*spliced`. INVALID_ARGUMENT if a place is not that
 * of an empty value, and RESOURCE_EXHAUSTED past `max_size`.
 */
shunt_status codec_splice(const shunt_message_type *type, struct shunt_bulk_state *state,
                          size_t max_size, uint8_t **spliced);

#endif
