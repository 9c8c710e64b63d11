#include "wire/envelope.h"

#include "base/error.h"

shunt_status error_too_large(const shunt_message_type *type, size_t size, size_t max_message)
{
    return shunt_error(SHUNT_RESOURCE_EXHAUSTED,
                       "a %s of %zu bytes is past the limit of %zu; raise SHUNT_MAX_MESSAGE or "
                       "max_message at both ends, or send it in parts",
                       type->name, size, max_message);
}

size_t envelope_size(const struct envelope *envelope)
{
    size_t size = envelope->text.size;

    if (envelope->type && codec_measure(envelope->type, envelope->message, NULL, &size) != SHUNT_OK)
        return 0;
    return envelope_overhead(envelope) + size;
}

size_t envelope_message_offset(struct frame_buf *frame)
{
    struct opened_envelope opened;

    envelope_open(frame_buf_header(frame).flags, frame->bytes + FRAME_HEADER_SIZE,
                  frame->size - FRAME_HEADER_SIZE, &opened);
    return (size_t)(opened.message - frame->bytes);
}
