/* The body of a CALL, MESSAGE or REPLY: times, metadata, and then a message or an error's text. */
#ifndef WIRE_ENVELOPE_H
#define WIRE_ENVELOPE_H

#include "codec/codec.h"
#include "wire/frame_buf.h"
#include "wire/metadata.h"

/* A frame to write. `header.flags` says which of the times and the metadata count. */
struct envelope {
    struct frame_header header;
    shunt_time deadline, sent_at;
    const struct shunt_metadata *headers, *trailers;
    const shunt_message_type *type; /* NULL: `text` takes the message's place */
    const void *message;
    shunt_str text;
    const struct scheduler *awaited; /* its own, if the thread that packs it will wait for it */
};

/* A frame that was read. It points into the body. */
struct opened_envelope {
    shunt_time deadline, sent_at;
    struct shunt_metadata headers, trailers;
    uint8_t *message;
    size_t message_size;
};

static inline void envelope_add_headers(struct envelope *envelope,
                                        const struct shunt_metadata *headers)
{
    if (headers->size) {
        envelope->header.flags |= FRAME_HAS_HEADERS;
        envelope->headers = headers;
    }
}

static inline void envelope_add_trailers(struct envelope *envelope,
                                         const struct shunt_metadata *trailers)
{
    if (unlikely(trailers->size)) {
        envelope->header.flags |= FRAME_HAS_TRAILERS;
        envelope->trailers = trailers;
    }
}

/* Everything but the message. */
static ALWAYS_INLINE size_t envelope_overhead(const struct envelope *envelope)
{
    unsigned flags = envelope->header.flags;

    return FRAME_HEADER_SIZE + (flags & FRAME_HAS_DEADLINE ? sizeof(shunt_time) : 0) +
           (flags & FRAME_HAS_SENT_AT ? sizeof(shunt_time) : 0) +
           (flags & FRAME_HAS_HEADERS ? sizeof(uint32_t) + envelope->headers->size : 0) +
           (flags & FRAME_HAS_TRAILERS ? sizeof(uint32_t) + envelope->trailers->size : 0);
}

static ALWAYS_INLINE uint8_t *envelope_put(uint8_t *out, const void *bytes, size_t size)
{
    copy_small(out, bytes, size);
    return out + size;
}

static ALWAYS_INLINE uint8_t *envelope_put_time(uint8_t *out, shunt_time time)
{
    return envelope_put(out, &time, sizeof time);
}

static ALWAYS_INLINE uint8_t *envelope_put_metadata(uint8_t *out,
                                                    const struct shunt_metadata *metadata)
{
    out = envelope_put(out, &metadata->size, sizeof metadata->size);
    return envelope_put(out, metadata->bytes, metadata->size);
}

/* Writes what lies between the header and the message. */
static ALWAYS_INLINE void envelope_write_extras(const struct envelope *envelope, uint8_t *out)
{
    unsigned flags = envelope->header.flags;

    if (flags & FRAME_HAS_DEADLINE)
        out = envelope_put_time(out, envelope->deadline);
    if (flags & FRAME_HAS_SENT_AT)
        out = envelope_put_time(out, envelope->sent_at);
    if (flags & FRAME_HAS_HEADERS)
        out = envelope_put_metadata(out, envelope->headers);
    if (flags & FRAME_HAS_TRAILERS)
        envelope_put_metadata(out, envelope->trailers);
}

/*
 * Writes the whole frame and returns its size. 0 if it does not fit, or if its message is invalid
 * or larger than `max_message`, or has more bulk to detach than `detacher` has room for.
 */
static ALWAYS_INLINE size_t envelope_write(const struct envelope *envelope, uint8_t *out,
                                           size_t room, size_t max_message,
                                           struct shunt_detacher *detacher)
{
    size_t overhead = FRAME_HEADER_SIZE, size = envelope->text.size;

    frame_write_header(out, envelope->header);
    if (envelope->header.flags) {
        overhead = envelope_overhead(envelope);
        if (overhead > room)
            return 0;
        envelope_write_extras(envelope, out + FRAME_HEADER_SIZE);
    }
    if (likely(envelope->type)) {
        size = codec_encode_detached(envelope->type, envelope->message, detacher, out + overhead,
                                     room - overhead);
        if (unlikely(size > max_message))
            return 0;
    } else if (size > room - overhead) {
        return 0;
    } else if (size > 0) {
        memcpy(out + overhead, envelope->text.data, size);
    }
    return overhead + size;
}

/* The size of the frame with all its bulk inside. 0 if its message is invalid. */
size_t envelope_size(const struct envelope *envelope);

/* What decoding a message may allocate. Sparse structs can take far more than their encoding. */
static inline size_t envelope_decode_budget(size_t size, size_t max_message)
{
    return codec_budget(size) + max_message;
}

shunt_status error_too_large(const shunt_message_type *type, size_t size, size_t max_message);

static inline bool envelope_take(struct opened_envelope *opened, void *out, size_t size)
{
    if (opened->message_size < size)
        return false;
    memcpy(out, opened->message, size);
    opened->message += size;
    opened->message_size -= size;
    return true;
}

static ALWAYS_INLINE bool envelope_take_metadata(struct opened_envelope *opened,
                                                 struct shunt_metadata *metadata)
{
    uint32_t size;

    if (!envelope_take(opened, &size, sizeof size) || size > opened->message_size ||
        size > METADATA_MAX)
        return false;
    *metadata = (struct shunt_metadata){.bytes = opened->message, .size = size};
    opened->message += size;
    opened->message_size -= size;
    return metadata_is_valid(metadata->bytes, size);
}

/* False if the body is malformed. Only the message, and what `flags` announce, is set. */
static ALWAYS_INLINE bool envelope_open(unsigned flags, uint8_t *body, size_t size,
                                        struct opened_envelope *opened)
{
    opened->message = body;
    opened->message_size = size;
    return !(flags & ~(unsigned)FRAME_KNOWN_FLAGS) &&
           (!(flags & FRAME_HAS_DEADLINE) ||
            envelope_take(opened, &opened->deadline, sizeof(shunt_time))) &&
           (!(flags & FRAME_HAS_SENT_AT) ||
            envelope_take(opened, &opened->sent_at, sizeof(shunt_time))) &&
           (!(flags & FRAME_HAS_HEADERS) || envelope_take_metadata(opened, &opened->headers)) &&
           (!(flags & FRAME_HAS_TRAILERS) || envelope_take_metadata(opened, &opened->trailers));
}

/* Where the message begins in a frame that this end has written. */
size_t envelope_message_offset(struct frame_buf *frame);

#endif
