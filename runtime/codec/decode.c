/* The table-driven decoder, and the general forms of the inline steps. */
#include "codec/decode.h"

#include "codec/bulk.h"

/* It has three bytes or more. */
shunt_varint shunt_get_varint_slow(uint8_t *p)
{
    if (p[2] < 0x80)
        return (shunt_varint){p + 3, (p[0] & 0x7fU) | (p[1] & 0x7fU) << 7 | (uint32_t)p[2] << 14};

    uint64_t word = shunt_load64(p), stops = ~word & SHUNT_HIGH_BITS;

    /* Keep the bytes up to the first stop, and close the gaps between their seven-bit groups. */
    word &= (stops ^ (stops - 1)) & ~SHUNT_HIGH_BITS;
    word = (word & 0x007f007f007f007f) | (word & 0x7f007f007f007f00) >> 1;
    word = (word & 0x00003fff00003fff) | (word & 0x3fff00003fff0000) >> 2;
    word = (word & 0x000000000fffffff) | (word & 0x0fffffff00000000) >> 4;
    if (likely(stops))
        return (shunt_varint){p + __builtin_ctzll(stops) / 8 + 1, word};
    word |= (uint64_t)(p[8] & 0x7f) << 56;
    if (p[8] < 0x80)
        return (shunt_varint){p + 9, word};
    return (shunt_varint){p[9] < 0x80 ? p + 10 : NULL, word | (uint64_t)p[9] << 63};
}

/* Keys and lengths may be padded, but only to five bytes. */
static shunt_varint get_short_varint(uint8_t *p, const uint8_t *end)
{
    shunt_varint varint = shunt_get_varint(p);

    if (varint.next && (varint.next - p > 5 || varint.next > end))
        varint.next = NULL;
    return varint;
}

/* Five bytes hold more than the 32 bits of a key. */
static shunt_varint get_key(shunt_decoder *d, uint8_t *p, const uint8_t *end)
{
    shunt_varint key = get_short_varint(p, end);

    if (unlikely(key.next && key.value > UINT32_MAX))
        key.next = decode_fault(d, FAULT_FIELD_NUMBER);
    return key;
}

shunt_varint shunt_get_size_slow(uint8_t *p, const uint8_t *end)
{
    shunt_varint size = get_short_varint(p, end);

    if (size.next && size.value > (size_t)(end - size.next))
        size.next = NULL;
    return size;
}

bool shunt_get_utf8_slow(shunt_decoder *d, const uint8_t *data, size_t size)
{
    return shunt_is_utf8(data, size) || decode_fault(d, FAULT_UTF8);
}

void *shunt_get_memory_slow(shunt_decoder *d, size_t size)
{
    if (size > d->budget)
        return decode_fault(d, FAULT_BUDGET);
    d->budget -= size;

    void *memory = arena_alloc(container_of(d->room, struct shunt_arena, room), size);
    return memory ? memory : decode_fault(d, FAULT_MEMORY);
}

uint8_t *shunt_get_too_deep(shunt_decoder *d)
{
    return decode_fault(d, FAULT_DEPTH);
}

uint8_t *decode_unknown_space(shunt_decoder *d, const shunt_message_type *type, void *message,
                              size_t size)
{
    void *slot = member_at(message, type->unknown_offset);
    struct list_field *bytes = load_pointer(slot); /* it has the layout of a shunt_bytes */

    if (!bytes) {
        bytes = shunt_get_memory(d, sizeof *bytes);
        if (!bytes)
            return NULL;
        *bytes = (struct list_field){NULL, 0};
        store_pointer(slot, bytes);
    }
    uint8_t *space = decode_reserve(d, bytes, size, 1);
    bytes->count += size;
    return space;
}

bool decode_unknown_enum(shunt_decoder *d, const shunt_message_type *type, void *message,
                         uint32_t number, uint64_t value)
{
    uint64_t key = (uint64_t)number << 3 | WIRE_VARINT;
    uint8_t *space = decode_unknown_space(d, type, message, varint_size(key) + varint_size(value));

    if (space)
        shunt_store_varint(shunt_store_varint(space, key), value);
    return space;
}

static shunt_varint get_scalar(enum wire_type wire, uint8_t *p, const uint8_t *end)
{
    shunt_varint scalar;

    if (wire == WIRE_VARINT)
        scalar = shunt_get_varint(p);
    else if (wire == WIRE_FIXED64)
        scalar = (shunt_varint){p + 8, shunt_load64(p)};
    else
        scalar = (shunt_varint){p + 4, shunt_load32(p)};
    if (scalar.next && scalar.next > end)
        scalar.next = NULL;
    return scalar;
}

/* The value of a field that is not known, from after its key. */
static uint8_t *skip_value(shunt_decoder *d, uint32_t key, uint8_t *p, uint8_t *end);

static uint8_t *skip_group(shunt_decoder *d, uint32_t number, uint8_t *p, uint8_t *end)
{
    if (d->depth == SHUNT_MAX_DEPTH)
        return shunt_get_too_deep(d);
    d->depth++;
    while (p && p < end) {
        shunt_varint key = get_key(d, p, end);

        if (key.next && (uint32_t)key.value == (number << 3 | WIRE_GROUP_END)) {
            d->depth--;
            return key.next;
        }
        p = key.next ? skip_value(d, (uint32_t)key.value, key.next, end) : NULL;
    }
    return NULL;
}

static uint8_t *skip_value(shunt_decoder *d, uint32_t key, uint8_t *p, uint8_t *end)
{
    shunt_bytes bytes;

    if (key >> 3 == 0)
        return NULL;
    switch (key & 7) {
    case WIRE_VARINT:
    case WIRE_FIXED64:
    case WIRE_FIXED32:
        return get_scalar(key & 7, p, end).next;
    case WIRE_SIZED:
        return shunt_get_bytes(&bytes, p, end);
    case WIRE_GROUP:
        return skip_group(d, key >> 3, p, end);
    default:
        return NULL;
    }
}

/* They are copied, since a string's NUL may yet land on the first of their bytes. */
static uint8_t *keep_unknown(shunt_decoder *d, const shunt_message_type *type, void *message,
                             const uint8_t *start, uint8_t *next)
{
    if (!next || type->flags & SHUNT_TYPE_MAP_ENTRY)
        return next;

    uint8_t *space = decode_unknown_space(d, type, message, (size_t)(next - start));
    if (!space)
        return NULL;
    memcpy(space, start, (size_t)(next - start));
    return next;
}

/* Marks the field present, and returns where its next value goes. */
static void *claim_value(shunt_decoder *d, const shunt_field *field, void *message)
{
    void *value = member_at(message, field->offset), *aux = member_at(message, field->aux_offset);

    if (field_is_list(field)) {
        struct list_field *list = value;

        value = decode_reserve(d, list, 1, item_size(field));
        list->count++;
    } else if (field->shape == SHUNT_SHAPE_ONEOF) {
        if (field->message && shunt_load32(aux) != field->number)
            store_pointer(value, NULL);
        shunt_store32(aux, field->number);
    } else if (field->shape == SHUNT_SHAPE_OPTIONAL || field->shape == SHUNT_SHAPE_REQUIRED) {
        *(bool *)aux = true;
    }
    return value;
}

static uint8_t *get_group(shunt_decoder *d, const shunt_field *field, void *value, uint8_t *p,
                          uint8_t *end)
{
    const shunt_message_type *type = field->message;
    void *group = field_is_list(field) ? NULL : load_pointer(value);

    if (d->depth == SHUNT_MAX_DEPTH)
        return shunt_get_too_deep(d);
    if (!group) {
        group = field_is_list(field) ? value : shunt_get_memory(d, type->size);
        if (!group)
            return NULL;
        codec_init(type, group);
        if (group != value)
            store_pointer(value, group);
    }
    d->depth++;
    while (p && p < end) {
        shunt_varint key = get_key(d, p, end);

        if (key.next && (uint32_t)key.value == (field->number << 3 | WIRE_GROUP_END)) {
            d->depth--;
            return key.next;
        }
        p = shunt_get_field(d, type, group, p, end);
    }
    return NULL;
}

uint8_t *decode_sized(shunt_decoder *d, const shunt_field *field, void *value, uint8_t *p,
                      const uint8_t *end)
{
    if (field->kind == SHUNT_KIND_STRING)
        return shunt_get_text(d, value, field->flags & SHUNT_FIELD_UTF8, p, end);
    if (field->kind == SHUNT_KIND_BULK)
        return bulk_get(d, value, p, end);
    return shunt_get_bytes(value, p, end);
}

/* A value that has the wire type that its field calls for. */
static uint8_t *get_value(shunt_decoder *d, const shunt_message_type *type,
                          const shunt_field *field, void *message, uint8_t *p, uint8_t *end)
{
    enum wire_type wire = kind_infos[field->kind].wire;
    const shunt_message_type *inner = field->message;
    void *value;

    if (wire != WIRE_SIZED && wire != WIRE_GROUP) {
        shunt_varint scalar = get_scalar(wire, p, end);

        if (!scalar.next)
            return NULL;
        /* In a map, the whole entry becomes unknown; shunt_get_run() sees to that. */
        if (enum_refuses(field, scalar.value) && field->shape != SHUNT_SHAPE_ALWAYS)
            return decode_unknown_enum(d, type, message, field->number, scalar.value) ? scalar.next
                                                                                      : NULL;
        if (!(value = claim_value(d, field, message)))
            return NULL;
        scalar_from_wire(field->kind, value, scalar.value);
        return scalar.next;
    }
    if (wire == WIRE_SIZED && field_is_list(field))
        return shunt_get_run(d, type, field, message, p, end);
    if (!(value = claim_value(d, field, message)))
        return NULL;
    if (wire == WIRE_GROUP)
        return get_group(d, field, value, p, end);
    if (inner)
        return shunt_get_message(d, inner->read, inner->defaults, inner->size, value, p, end);
    return decode_sized(d, field, value, p, end);
}

uint8_t *shunt_get_field(shunt_decoder *d, const shunt_message_type *type, void *message,
                         uint8_t *p, uint8_t *end)
{
    shunt_varint key = get_key(d, p, end);

    if (!key.next)
        return shunt_get_fail(d, type, 0);

    uint32_t number = (uint32_t)key.value >> 3, wire = key.value & 7;
    const shunt_field *field = type_find_field(type, number);

    if (field && wire == kind_infos[field->kind].wire)
        p = get_value(d, type, field, message, key.next, end);
    else if (field && wire == WIRE_SIZED && field_is_list(field) && !field->message)
        p = shunt_get_packed(d, type, field, message, key.next, end);
    else
        p = keep_unknown(d, type, message, p, skip_value(d, (uint32_t)key.value, key.next, end));
    return p ? p : shunt_get_fail(d, type, number);
}

uint8_t *shunt_get_fields(shunt_decoder *d, const shunt_message_type *type, void *message,
                          uint8_t *p, uint8_t *end)
{
    while (p && p < end)
        p = shunt_get_field(d, type, message, p, end);
    return p;
}

static size_t budget_of(const shunt_decode_options *options, size_t size)
{
    size_t needed = offsetof(shunt_decode_options, max_memory) + sizeof options->max_memory;

    return options && options->size >= needed && options->max_memory ? options->max_memory
                                                                     : codec_budget(size);
}

static COLD shunt_status refuse_size(const shunt_message_type *type, size_t size)
{
    return shunt_error(SHUNT_INVALID_ARGUMENT,
                       "cannot decode %s: %zu bytes are past protobuf's limit of 2 GiB", type->name,
                       size);
}

shunt_status shunt_message_decode_in_place(const shunt_message_type *type, void *data, size_t size,
                                           const shunt_decode_options *options, shunt_arena *arena,
                                           const void **message)
{
    *message = NULL;
    if (unlikely(size > SHUNT_MAX_ENCODED_SIZE))
        return refuse_size(type, size);
    return codec_decode_within(type, data, size, budget_of(options, size), NULL, arena, message);
}

shunt_status shunt_message_decode(const shunt_message_type *type, const void *data, size_t size,
                                  const shunt_decode_options *options, shunt_arena *arena,
                                  const void **message)
{
    *message = NULL;
    if (unlikely(size > SHUNT_MAX_ENCODED_SIZE))
        return refuse_size(type, size);

    uint8_t *copy = arena_alloc(arena, size + SHUNT_DECODE_SLACK);
    if (unlikely(!copy))
        return codec_explain(NULL, type, size);
    memset(copy + size, 0, SHUNT_DECODE_SLACK);
    if (size <= 32)
        shunt_copy_short(copy, data, size);
    else
        memcpy(copy, data, size);
    return codec_decode_within(type, copy, size, budget_of(options, size), NULL, arena, message);
}
