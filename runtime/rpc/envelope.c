#include "rpc/envelope.h"

#include "base/error.h"

shunt_status error_too_large(const shunt_message_type *type, size_t size, size_t max_message)
{
    return shunt_error(SHUNT_RESOURCE_EXHAUSTED,
                       "a %s of %zu bytes is past the limit of %zu; raise SHUNT_MAX_MESSAGE or "
                       "max_message at both ends, or send it in parts",
                       type->name, size, max_message);
}

shunt_status envelope_measure(const struct envelope *envelope, size_t max_message, size_t *size)
{
    size_t message_size = envelope->text.size;

    if (envelope->type) {
        shunt_status status = codec_measure(envelope->type, envelope->message, &message_size);

        if (status != SHUNT_OK)
            return status;
        if (message_size > max_message)
            return error_too_large(envelope->type, message_size, max_message);
    }
    *size = envelope_overhead(envelope) + message_size;
    return SHUNT_OK;
}

shunt_status envelope_pack(const struct envelope *envelope, size_t max_message,
                           struct packet **packet)
{
    size_t size = 0;
    shunt_status status = envelope_measure(envelope, max_message, &size);

    if (status != SHUNT_OK)
        return status;

    struct packet *made = packet_new(size);
    if (!made)
        return error_no_memory();
    made->message_at = envelope_overhead(envelope);
    made->size = envelope_write(envelope, made->bytes, size, max_message);
    if (made->size == 0) {
        free(made);
        return shunt_error(SHUNT_INVALID_ARGUMENT,
                           "the message changed while it was being encoded");
    }
    *packet = made;
    return SHUNT_OK;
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
