/* What the parts of the codec share: reaching into a message by its tables, keys and scalars. */
#ifndef CODEC_FIELDS_H
#define CODEC_FIELDS_H

#include <shunt/dynamic.h>

#include "codec/codec.h"

enum wire_type {
    WIRE_VARINT,
    WIRE_FIXED64,
    WIRE_SIZED,
    WIRE_GROUP,
    WIRE_GROUP_END,
    WIRE_FIXED32,
};

/* Every repeated field and map, whatever its items are. */
struct __attribute__((may_alias)) list_field {
    uint8_t *items;
    size_t count;
};

/* shunt_str and shunt_bytes alike. */
struct __attribute__((may_alias)) sized_value {
    const uint8_t *data;
    size_t size;
};

struct kind_info {
    uint8_t wire;
    uint8_t size; /* in memory; 0 for a message */
};

extern const struct kind_info kind_infos[SHUNT_KIND_BULK + 1];

/* The field with a number, or NULL. */
const shunt_field *type_find_field(const shunt_message_type *type, uint32_t number);

/*
 * The values that an encoding of the field holds: none, one, or its items. They lie item_size()
 * apart, and those of a message field are the structs themselves. A missing required submessage
 * gives none.
 */
struct list_field field_values(const shunt_field *field, const void *message);

/* Writes a key and a length. Returns where the `size` bytes go, or NULL if they do not fit. */
uint8_t *encode_head(shunt_encoder *e, uint64_t tag, uint64_t size, uint8_t *p, uint8_t *end);

/* The bytes that a list of scalars takes, without keys. */
size_t encode_scalars_size(shunt_kind kind, struct list_field list);

static inline void *member_at(const void *message, size_t offset)
{
    return (uint8_t *)message + offset;
}

static inline void *load_pointer(const void *at)
{
    void *pointer;

    memcpy(&pointer, at, sizeof pointer);
    return pointer;
}

static inline void store_pointer(void *at, const void *pointer)
{
    memcpy(at, &pointer, sizeof pointer);
}

static inline bool field_is_list(const shunt_field *field)
{
    return field->shape >= SHUNT_SHAPE_REPEATED;
}

static inline size_t item_size(const shunt_field *field)
{
    return field->message ? field->message->size : kind_infos[field->kind].size;
}

/* Never NULL. */
static inline const shunt_bytes *unknown_fields(const shunt_message_type *type, const void *message)
{
    static const shunt_bytes none = {NULL, 0};

    if (unlikely(type->flags & SHUNT_TYPE_ENCODED))
        return &((const shunt_encoded *)message)->bytes;

    const shunt_bytes *unknown = type->flags & SHUNT_TYPE_MAP_ENTRY
                                     ? NULL
                                     : load_pointer(member_at(message, type->unknown_offset));

    return unknown ? unknown : &none;
}

static inline size_t varint_size(uint64_t value)
{
    return (size_t)((63 - __builtin_clzll(value | 1)) * 9 + 73) / 64;
}

/* The bytes of a field's key, as a little-endian number. */
static inline uint64_t make_tag(uint32_t number, enum wire_type wire)
{
    uint8_t bytes[16] = {0};

    shunt_store_varint(bytes, (uint64_t)number << 3 | wire);
    return shunt_load64(bytes);
}

static inline size_t tag_size(uint64_t tag)
{
    return (size_t)(71 - __builtin_clzll(tag)) / 8;
}

/* What a scalar of any kind is on the wire: a varint's value, or fixed-width bits. */
static ALWAYS_INLINE uint64_t scalar_to_wire(shunt_kind kind, const void *value)
{
    switch (kind) {
    case SHUNT_KIND_BOOL:
        return *(const bool *)value;
    case SHUNT_KIND_INT32:
    case SHUNT_KIND_ENUM:
        return (uint64_t)(int32_t)shunt_load32(value);
    case SHUNT_KIND_SINT32:
        return shunt_zigzag((int32_t)shunt_load32(value));
    case SHUNT_KIND_SINT64:
        return shunt_zigzag((int64_t)shunt_load64(value));
    case SHUNT_KIND_UINT32:
    case SHUNT_KIND_FIXED32:
    case SHUNT_KIND_SFIXED32:
    case SHUNT_KIND_FLOAT:
        return shunt_load32(value);
    default:
        return shunt_load64(value);
    }
}

static ALWAYS_INLINE void scalar_from_wire(shunt_kind kind, void *value, uint64_t wire)
{
    switch (kind) {
    case SHUNT_KIND_BOOL:
        *(bool *)value = wire != 0;
        break;
    case SHUNT_KIND_SINT32:
        shunt_store32(value, (uint32_t)shunt_unzigzag((uint32_t)wire));
        break;
    case SHUNT_KIND_SINT64:
        shunt_store64(value, (uint64_t)shunt_unzigzag(wire));
        break;
    case SHUNT_KIND_INT32:
    case SHUNT_KIND_ENUM:
    case SHUNT_KIND_UINT32:
    case SHUNT_KIND_FIXED32:
    case SHUNT_KIND_SFIXED32:
    case SHUNT_KIND_FLOAT:
        shunt_store32(value, (uint32_t)wire);
        break;
    default:
        shunt_store64(value, wire);
    }
}

#endif
