/* The codec as the rest of the runtime calls it. */
#ifndef CODEC_CODEC_H
#define CODEC_CODEC_H

#include <shunt/wire.h>

#include "base/arena.h"
#include "codec/detached.h"

#define CODEC_NO_ROOM SIZE_MAX

/*
 * Encodes in one pass and returns the size, or CODEC_NO_ROOM if the message does not fit or is
 * invalid; codec_measure() tells which. A capacity of exactly the measured size is enough. `out` is
 * not NULL, and any of its `capacity` bytes may be overwritten. Bytes already written may be moved
 * but are never interpreted, so `out` may be memory that a peer can write.
 */
static ALWAYS_INLINE size_t codec_encode_detached(const shunt_message_type *type,
                                                  const void *message,
                                                  struct shunt_detacher *detacher, void *out,
                                                  size_t capacity)
{
    shunt_encoder encoder;
    uint8_t *start = out;

    encoder.depth = 0;
    encoder.failed = false;
    encoder.detacher = detacher;
    uint8_t *end = type->write(&encoder, message, start, start + capacity);
    return unlikely(encoder.failed) ? CODEC_NO_ROOM : (size_t)(end - start);
}

static ALWAYS_INLINE size_t codec_encode(const shunt_message_type *type, const void *message,
                                         void *out, size_t capacity)
{
    return codec_encode_detached(type, message, NULL, out, capacity);
}

/* How much of a message is printed. */
struct print_limits {
    size_t whole_value, start_of_value; /* bytes: up to the first all, and else the second */
    size_t list_items;
    size_t lists_stop_at; /* bytes of text, since lists within lists multiply */
    bool (*is_at_hand)(const shunt_bulk *bulk);
};

/* shunt_message_print() */
size_t codec_print(const shunt_message_type *type, const void *message,
                   const struct print_limits *limits, char *out, size_t capacity);

/*
 * Gives the size of the encoding. INVALID_ARGUMENT, with the thread's error text, if there is none.
 * It leaves SHUNT_MAX_ENCODED_SIZE to the caller, whose own limit is lower. `detacher` may be NULL.
 */
shunt_status codec_measure(const shunt_message_type *type, const void *message,
                           struct shunt_detacher *detacher, size_t *size);

/* What decoding `size` bytes may allocate by default. */
static inline size_t codec_budget(size_t size)
{
    return ((size_t)1 << 20) + 64 * size;
}

/* Says why decoding `size` bytes failed. Without a decoder, memory ran out. */
shunt_status codec_explain(const shunt_decoder *decoder, const shunt_message_type *type,
                           size_t size);
shunt_status codec_check_required(const shunt_message_type *type, const void *message);

/* Gives a message its defaults. */
static inline void codec_init(const shunt_message_type *type, void *message)
{
    copy_small(message, type->defaults, type->size);
}

/*
 * Decodes in place. `data` is private, is followed by SHUNT_DECODE_SLACK (16) writable bytes of any
 * value, and lives as long as the arena's contents: the message points into it, and parts of it are
 * overwritten. Sets `*message` only on success. INVALID_ARGUMENT for malformed input and
 * RESOURCE_EXHAUSTED for too much memory, with the thread's error text.
 */
static ALWAYS_INLINE shunt_status codec_decode_within(const shunt_message_type *type, void *data,
                                                      size_t size, size_t budget,
                                                      struct shunt_bulk_state *attached,
                                                      struct shunt_arena *arena,
                                                      const void **message)
{
    shunt_decoder decoder;
    uint8_t *start = data;
    void *root = arena_alloc(arena, type->size);

    if (unlikely(!root))
        return codec_explain(NULL, type, size);
    codec_init(type, root);
    decoder.room = &arena->room;
    decoder.budget = budget;
    decoder.nul = start + size;
    decoder.depth = 0;
    decoder.fault = 0;
    decoder.attached = attached;
    if (unlikely(!type->read(&decoder, root, start, start + size)))
        return codec_explain(&decoder, type, size);
    *decoder.nul = 0;
    if (unlikely(type->flags & SHUNT_TYPE_HAS_REQUIRED) && codec_check_required(type, root))
        return SHUNT_INVALID_ARGUMENT;
    *message = root;
    return SHUNT_OK;
}

#endif
