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

bool envelope_take_metadata(struct opened_envelope *opened, struct shunt_metadata *metadata)
{
    uint32_t size;

    if (!envelope_take(opened, &size, sizeof size) || size > opened->message_size ||
        size > METADATA_MAX)
        return false;
    *metadata = (struct shunt_metadata){.bytes = opened->message, .size = size};
    opened->message += size;
    opened->message_size -= size;
    return metadata_is_valid(metadata);
}
