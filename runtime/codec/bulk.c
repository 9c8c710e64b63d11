#include "codec/bulk.h"

#include "codec/encode.h"

bool bulk_is_consistent(const shunt_bulk *bulk)
{
    uint64_t size = 0;

    for (size_t i = 0; i < bulk->segment_count; i++) {
        if (__builtin_add_overflow(size, bulk->segments[i].size, &size))
            return false;
    }
    return !bulk->segment_count || size == bulk->size;
}

static struct pieces pieces_of_bulk(const shunt_bulk *bulk)
{
    if (bulk->segment_count)
        return (struct pieces){{NULL, 0}, bulk->segments, bulk->segment_count, bulk->size};
    return (struct pieces){{bulk->data, bulk->size}, NULL, 0, bulk->size};
}

uint8_t *bulk_put(shunt_encoder *e, uint64_t tag, const shunt_bulk *bulk, uint8_t *p, uint8_t *end)
{
    struct pieces pieces = pieces_of_bulk(bulk);
    uint8_t *body = bulk_is_consistent(bulk) ? encode_head(e, tag, bulk->size, p, end) : NULL;

    if (!body)
        return shunt_put_fail(e, end);
    pieces_gather(&pieces, body);
    return body + bulk->size;
}

uint8_t *bulk_get(shunt_bulk *bulk, uint8_t *p, const uint8_t *end)
{
    shunt_bytes bytes;

    p = shunt_get_bytes(&bytes, p, end);
    if (p)
        *bulk = shunt_bulk_of(bytes.data, bytes.size);
    return p;
}

struct pieces pieces_of(const shunt_field *field, const void *value)
{
    const struct sized_value *sized = value;

    if (field->kind == SHUNT_KIND_BULK)
        return pieces_of_bulk(value);
    return (struct pieces){{sized->data, sized->size}, NULL, 0, sized->size};
}

shunt_segment pieces_next(struct pieces *pieces, size_t most)
{
    for (; !pieces->first.size && pieces->rest_count; pieces->rest_count--)
        pieces->first = *pieces->rest++;

    shunt_segment piece = {pieces->first.data, min_size(pieces->first.size, most)};
    if (piece.size) {
        pieces->first.data = (const uint8_t *)piece.data + piece.size;
        pieces->first.size -= piece.size;
    }
    return piece;
}

void pieces_gather(struct pieces *pieces, uint8_t *to)
{
    for (shunt_segment piece; (piece = pieces_next(pieces, SIZE_MAX)).size; to += piece.size)
        memcpy(to, piece.data, piece.size);
}
