/* The table-driven encoder, and the general forms of the inline steps. */
#include "codec/bulk.h"
#include "codec/varints.h"

/* Below this, moving a value costs less than working out whether it will have to move. */
enum {
    LARGE_VALUE = 2048
};

static size_t room(const uint8_t *p, const uint8_t *end)
{
    return (size_t)(end - p);
}

static uint8_t *store_tag(uint8_t *p, uint64_t tag)
{
    do
        *p++ = (uint8_t)tag;
    while (tag >>= 8);
    return p;
}

static uint8_t *put_tag(shunt_encoder *e, uint64_t tag, uint8_t *p, uint8_t *end)
{
    return room(p, end) < tag_size(tag) ? shunt_put_fail(e, end) : store_tag(p, tag);
}

uint8_t *shunt_put_varint_slow(shunt_encoder *e, uint64_t tag, uint64_t value, uint8_t *p,
                               uint8_t *end)
{
    if (room(p, end) < tag_size(tag) + varint_size(value))
        return shunt_put_fail(e, end);
    return shunt_store_varint(store_tag(p, tag), value);
}

/* Gives the open submessage at `level` room for a length. Returns the new `p`, or NULL. */
static uint8_t *widen(shunt_encoder *e, uint32_t level, size_t length, uint8_t *p, uint8_t *end)
{
    uint8_t *body = e->bodies[level];
    size_t width = varint_size(length);

    if (width <= e->widths[level])
        return p;
    size_t more = width - e->widths[level];
    if (more > room(p, end))
        return NULL;
    memmove(body + more, body, (size_t)(p - body));
    if (e->detacher)
        bulk_move_places(e->detacher, body, more);
    e->widths[level] = (uint8_t)width;
    e->bodies[level] += more;
    for (level++; level < e->depth; level++)
        e->bodies[level] += more;
    return p + more;
}

uint8_t *shunt_put_close_slow(shunt_encoder *e, uint8_t *p, uint8_t *end)
{
    uint32_t level = e->depth;
    size_t length = (size_t)(p - e->bodies[level]);

    if (e->failed || !(p = widen(e, level, length, p, end)))
        return shunt_put_fail(e, end);
    shunt_store_varint(e->bodies[level] - e->widths[level], length);
    return p;
}

/*
 * The submessages around a large value will be at least as long as it is. Widening their lengths
 * now moves only what comes before it.
 */
static uint8_t *prepare_large(shunt_encoder *e, size_t size, uint8_t *p, uint8_t *end)
{
    for (uint32_t level = e->depth; p && level--;)
        p = widen(e, level, (size_t)(p - e->bodies[level]) + size, p, end);
    return p;
}

uint8_t *encode_head(shunt_encoder *e, uint64_t tag, uint64_t size, uint8_t *p, uint8_t *end)
{
    if (size > room(p, end) || (size >= LARGE_VALUE && !(p = prepare_large(e, size, p, end))))
        return NULL;
    if (tag_size(tag) + varint_size(size) + size > room(p, end))
        return NULL;
    return shunt_store_varint(store_tag(p, tag), size);
}

uint8_t *shunt_put_bytes_slow(shunt_encoder *e, uint64_t tag, const void *data, size_t size,
                              uint8_t *p, uint8_t *end)
{
    /* A one-byte key and a two-byte length, with no submessage around them to widen. */
    if (size - 0x80 < 0x4000 - 0x80 && tag < 0x80 && e->depth == 0 && size + 3 <= room(p, end)) {
        shunt_store32(p, (uint32_t)(tag | (size & 0x7f) << 8 | 0x8000 | size >> 7 << 16));
        return (uint8_t *)memcpy(p + 3, data, size) + size;
    }
    p = encode_head(e, tag, size, p, end);
    if (!p)
        return shunt_put_fail(e, end);
    if (size)
        memcpy(p, data, size);
    return p + size;
}

uint8_t *shunt_put_unknown(shunt_encoder *e, const shunt_bytes *unknown, uint8_t *p, uint8_t *end)
{
    if (unknown->size > room(p, end))
        return shunt_put_fail(e, end);
    if (unknown->size)
        memcpy(p, unknown->data, unknown->size);
    return p + unknown->size;
}

size_t encode_scalars_size(shunt_kind kind, struct list_field list)
{
    size_t step = kind_infos[kind].size, size = 0;

    if (kind_infos[kind].wire != WIRE_VARINT)
        return list.count * step;
    for (size_t i = 0; i < list.count; i++)
        size += varint_size(scalar_to_wire(kind, list.items + i * step));
    return size;
}

/* For a buffer that may be too small: measures first, and then writes as fast as room allows. */
static NOINLINE uint8_t *put_varints_exactly(shunt_encoder *e, uint64_t tag, shunt_kind kind,
                                             struct list_field list, uint8_t *p, uint8_t *end)
{
    size_t step = kind_infos[kind].size;

    p = encode_head(e, tag, encode_scalars_size(kind, list), p, end);
    if (!p)
        return shunt_put_fail(e, end);
    while (list.count) {
        struct list_field safe = {list.items, min_size(list.count, room(p, end) / 10)};

        if (safe.count)
            p = varints_store(kind, safe, p);
        else
            p = shunt_store_varint(p, scalar_to_wire(kind, list.items + step * safe.count++));
        list.items += step * safe.count;
        list.count -= safe.count;
    }
    return p;
}

uint8_t *shunt_put_packed(shunt_encoder *e, uint64_t tag, const shunt_field *field,
                          const void *message, uint8_t *p, uint8_t *end)
{
    struct list_field list = *(const struct list_field *)member_at(message, field->offset);
    struct kind_info info = kind_infos[field->kind];

    if (info.wire != WIRE_VARINT || field->kind == SHUNT_KIND_BOOL)
        return shunt_put_bytes_slow(e, tag, list.items, list.count * info.size, p, end);
    if (unlikely(room(p, end) / 10 <= list.count + 1))
        return put_varints_exactly(e, tag, field->kind, list, p, end);

    /* Each item takes a byte or more, so the length is at least as wide as the count. */
    size_t guess = varint_size(list.count);
    uint8_t *head = store_tag(p, tag), *body = head + guess;
    size_t length = (size_t)(varints_store(field->kind, list, body) - body);
    size_t width = varint_size(length);

    if (width != guess)
        memmove(head + width, body, length);
    return shunt_store_varint(head, length) + length;
}

static uint8_t *put_message(shunt_encoder *e, const shunt_field *field, uint64_t tag,
                            const void *message, uint8_t *p, uint8_t *end)
{
    if (room(p, end) <= tag_size(tag) || e->depth == SHUNT_MAX_DEPTH)
        return shunt_put_fail(e, end);
    p = store_tag(p, tag);
    if (field->kind == SHUNT_KIND_MESSAGE) {
        shunt_put_open(e, p + 1);
        return shunt_put_close(e, field->message->write(e, message, p + 1, end), end);
    }

    /* A group counts as a level, but has no length that could need widening. */
    shunt_put_open(e, p);
    e->widths[e->depth - 1] = UINT8_MAX;
    p = field->message->write(e, message, p, end);
    e->depth--;
    return put_tag(e, make_tag(field->number, WIRE_GROUP_END), p, end);
}

static uint8_t *put_value(shunt_encoder *e, const shunt_field *field, uint64_t tag,
                          const void *value, uint8_t *p, uint8_t *end)
{
    struct kind_info info = kind_infos[field->kind];
    const struct sized_value *sized = value;

    if (info.wire == WIRE_VARINT)
        return shunt_put_varint_slow(e, tag, scalar_to_wire(field->kind, value), p, end);
    if (field->message)
        return put_message(e, field, tag, value, p, end);
    if (field->kind == SHUNT_KIND_BULK)
        return bulk_put(e, tag, value, p, end);
    if (info.wire != WIRE_SIZED)
        return shunt_put_unknown(e, &(shunt_bytes){value, info.size}, put_tag(e, tag, p, end), end);
    if (field->flags & SHUNT_FIELD_UTF8 && !shunt_is_utf8(sized->data, sized->size))
        return shunt_put_fail(e, end);
    return shunt_put_bytes_slow(e, tag, sized->data, sized->size, p, end);
}

uint8_t *shunt_put_field(shunt_encoder *e, const shunt_field *field, const void *message,
                         uint8_t *p, uint8_t *end)
{
    struct list_field values = field_values(field, message);

    if (!values.count)
        return field->shape == SHUNT_SHAPE_REQUIRED ? shunt_put_fail(e, end) : p;
    if (field->flags & SHUNT_FIELD_PACKED)
        return shunt_put_packed(e, make_tag(field->number, WIRE_SIZED), field, message, p, end);

    uint64_t tag = make_tag(field->number, kind_infos[field->kind].wire);
    size_t step = item_size(field);

    for (size_t i = 0; i < values.count && !e->failed; i++)
        p = put_value(e, field, tag, values.items + i * step, p, end);
    return p;
}

uint8_t *shunt_put_fields(shunt_encoder *e, const shunt_message_type *type, const void *message,
                          uint8_t *p, uint8_t *end)
{
    for (size_t i = 0; i < type->field_count; i++)
        p = shunt_put_field(e, &type->fields[i], message, p, end);
    return shunt_put_unknown(e, unknown_fields(type, message), p, end);
}

static COLD shunt_status explain(const shunt_message_type *type, const void *message,
                                 size_t capacity, size_t *size)
{
    *size = shunt_message_encoded_size(type, message);
    if (*size == SIZE_MAX)
        return SHUNT_INVALID_ARGUMENT;
    return shunt_error(SHUNT_RESOURCE_EXHAUSTED,
                       "cannot encode %s: it takes %zu bytes, and the buffer has %zu", type->name,
                       *size, capacity);
}

shunt_status shunt_message_encode(const shunt_message_type *type, const void *message, void *out,
                                  size_t capacity, size_t *size)
{
    static uint8_t nowhere[1];
    size_t written = codec_encode(type, message, out ? out : nowhere,
                                  out ? min_size(capacity, SHUNT_MAX_ENCODED_SIZE) : 0);

    if (unlikely(written == CODEC_NO_ROOM))
        return explain(type, message, capacity, size);
    *size = written;
    return SHUNT_OK;
}
