/* Encodes a frame on the heap, and detaches its bulk. */
#include "base/error.h"
#include "bulk/bulk_tx.h"
#include "memory/kinds.h"

struct shunt_detacher envelope_detacher(size_t inline_max)
{
    return (struct shunt_detacher){.inline_max = inline_max, .is_at_hand = memory_is_at_hand};
}

static size_t table_size(const struct shunt_detacher *detacher)
{
    return detacher->count ? BULK_TABLE_HEAD + detacher->count * BULK_TABLE_ENTRY : 0;
}

/* Settles what to detach. */
static shunt_status measure(const struct envelope *envelope, size_t max_message,
                            struct shunt_detacher *detacher, size_t *size)
{
    shunt_status status = codec_measure(envelope->type, envelope->message, detacher, size);

    if (status != SHUNT_OK || detacher->inline_bytes == 0 ||
        *size + table_size(detacher) <= min_size(INLINE_MESSAGE_MAX, max_message))
        return status;
    *detacher = envelope_detacher(INLINE_ALWAYS);
    return codec_measure(envelope->type, envelope->message, detacher, size);
}

/* `detacher` has counted the values that it will now collect. */
static shunt_status write_message(const struct envelope *envelope, struct shunt_detacher *detacher,
                                  uint8_t *out, size_t size, struct bulk_tx **tx)
{
    struct detached few[4];
    shunt_status status = SHUNT_OK;

    detacher->capacity = detacher->count;
    detacher->count = 0;
    detacher->values =
        detacher->capacity <= COUNT_OF(few) ? few : malloc(detacher->capacity * sizeof *few);
    if (!detacher->values)
        return error_no_memory();
    if (codec_encode_detached(envelope->type, envelope->message, detacher, out, size) != size ||
        detacher->count != detacher->capacity)
        status =
            shunt_error(SHUNT_INVALID_ARGUMENT, "the message changed while it was being encoded");
    else if (detacher->count > 0)
        status = bulk_tx_new(detacher, envelope->awaited, out, tx);
    if (detacher->values != few)
        free(detacher->values);
    detacher->values = NULL;
    return status;
}

shunt_status envelope_pack(const struct envelope *envelope, size_t max_message, size_t inline_max,
                           struct frame_buf **buf)
{
    struct shunt_detacher detacher = envelope_detacher(inline_max);
    struct frame_header header = envelope->header;
    size_t size = envelope->text.size, overhead = envelope_overhead(envelope);
    shunt_status status =
        envelope->type ? measure(envelope, max_message, &detacher, &size) : SHUNT_OK;
    size_t table = table_size(&detacher);

    if (status != SHUNT_OK)
        return status;
    if (envelope->type && table + size > max_message)
        return error_too_large(envelope->type, table + size, max_message);

    struct frame_buf *made = frame_buf_new(overhead + table + size);
    if (!made)
        return error_no_memory();
    made->message_at = overhead;
    header.flags |= table ? FRAME_HAS_BULK : 0;
    frame_write_header(made->bytes, header);
    envelope_write_extras(envelope, made->bytes + FRAME_HEADER_SIZE);
    if (envelope->type)
        status =
            write_message(envelope, &detacher, made->bytes + overhead + table, size, &made->tx);
    else if (size > 0)
        memcpy(made->bytes + overhead, envelope->text.data, size);
    if (status == SHUNT_OK)
        *buf = made;
    else
        frame_buf_free(made);
    return status;
}
