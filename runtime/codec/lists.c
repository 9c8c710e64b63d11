/* Decodes repeated fields. Each run of values is counted first, so that it is allocated once. */
#include "codec/decode.h"
#include "codec/varints.h"

void *decode_grow(shunt_decoder *d, struct list_field *list, size_t more, size_t size)
{
    const struct list_head *old = (const struct list_head *)(void *)list->items - 1;

    if (list->count + more > old->capacity) {
        size_t capacity = list->count + (more > list->count ? more : list->count);
        struct list_head *head = shunt_get_memory(d, sizeof *head + capacity * size);

        if (!head)
            return NULL;
        head->capacity = capacity;
        list->items = memcpy(head + 1, list->items, list->count * size);
    }
    return list->items + list->count * size;
}

/* The values in a row, of which the first lies at `p`. 0 if one of them is cut short. */
static size_t count_run(uint64_t tag, size_t key_size, uint8_t *p, const uint8_t *end)
{
    uint64_t mask = UINT64_MAX >> (64 - 8 * key_size);

    for (size_t count = 1;; count++, p += key_size) {
        shunt_varint size = shunt_get_size(p, end);

        if (unlikely(!size.next))
            return 0;
        p = size.next + size.value;
        if (p == end || (shunt_load64(p) & mask) != tag)
            return count;
    }
}

/* count_run() has checked the lengths. */
static uint8_t *get_messages(shunt_decoder *d, const shunt_message_type *type, uint8_t *item,
                             size_t count, size_t key_size, uint8_t *p)
{
    if (unlikely(d->depth == SHUNT_MAX_DEPTH))
        return shunt_get_too_deep(d);
    d->depth++;
    for (;; item += type->size, p += key_size) {
        shunt_varint size = shunt_get_varint(p);

        codec_init(type, item);
        p = type->read(d, item, size.next, size.next + size.value);
        if (unlikely(!p) || --count == 0)
            break;
    }
    d->depth--;
    return p;
}

/* Moves an entry whose value a closed enum lacks to the unknown fields of the map's message. */
static bool set_entry_aside(shunt_decoder *d, const shunt_message_type *type,
                            const shunt_field *field, void *message, const void *entry)
{
    uint64_t key = (uint64_t)field->number << 3 | WIRE_SIZED;
    size_t size = shunt_message_encoded_size(field->message, entry);
    uint8_t *space =
        decode_unknown_space(d, type, message, varint_size(key) + varint_size(size) + size);

    if (space)
        codec_encode(field->message, entry,
                     shunt_store_varint(shunt_store_varint(space, key), size), size);
    return space;
}

/* Gives each new entry a value, and drops those that cannot stay. Returns false after a fault. */
static bool check_entries(shunt_decoder *d, const shunt_message_type *type,
                          const shunt_field *field, void *message, uint8_t *entries, size_t *count)
{
    const shunt_field *value_field = &field->message->fields[1];
    const shunt_message_type *value_type = value_field->message;
    size_t step = field->message->size, kept = 0;

    if (!value_type && !(value_field->enumeration && value_field->enumeration->closed))
        return true;
    for (size_t i = 0; i < *count; i++) {
        uint8_t *entry = entries + i * step, *value = entry + value_field->offset;

        if (value_type && unlikely(!load_pointer(value))) {
            void *empty = shunt_get_memory(d, value_type->size);

            if (!empty)
                return false;
            codec_init(value_type, empty);
            store_pointer(value, empty);
        } else if (!value_type && enum_refuses(value_field, shunt_load32(value))) {
            if (!set_entry_aside(d, type, field, message, entry))
                return false;
            continue;
        }
        if (kept++ != i)
            memcpy(entries + (kept - 1) * step, entry, step);
    }
    *count = kept;
    return true;
}

uint8_t *shunt_get_run(shunt_decoder *d, const shunt_message_type *type, const shunt_field *field,
                       void *message, uint8_t *p, uint8_t *end)
{
    struct list_field *list = member_at(message, field->offset);
    bool is_short = field->number < 16;
    uint64_t tag = is_short ? field->number << 3 | WIRE_SIZED : make_tag(field->number, WIRE_SIZED);
    size_t key_size = is_short ? 1 : tag_size(tag), step = item_size(field);
    size_t count = count_run(tag, key_size, p, end);
    uint8_t *items = count ? decode_reserve(d, list, count, step) : NULL;

    if (unlikely(!items))
        return NULL;
    if (field->message) {
        p = get_messages(d, field->message, items, count, key_size, p);
    } else {
        for (size_t i = 0; p && i < count; i++)
            p = decode_sized(d, field, items + i * step, i ? p + key_size : p, end);
    }
    if (field->shape != SHUNT_SHAPE_MAP) {
        list->count += count;
        return p;
    }
    return p && check_entries(d, type, field, message, items, &count) &&
                   map_absorb(d, field, message, count)
               ? p
               : NULL;
}

static NOINLINE bool get_closed_enums(shunt_decoder *d, const shunt_message_type *type,
                                      const shunt_field *field, void *message, shunt_bytes pack)
{
    struct list_field *list = member_at(message, field->offset);

    for (uint8_t *p = (uint8_t *)pack.data; p < pack.data + pack.size;) {
        shunt_varint varint = shunt_get_varint(p);

        if (!(p = varint.next))
            return false;
        if (!enum_refuses(field, varint.value))
            shunt_store32(list->items + sizeof(int32_t) * list->count++, (uint32_t)varint.value);
        else if (!decode_unknown_enum(d, type, message, field->number, varint.value))
            return false;
    }
    return true;
}

uint8_t *shunt_get_packed(shunt_decoder *d, const shunt_message_type *type,
                          const shunt_field *field, void *message, uint8_t *p, uint8_t *end)
{
    struct list_field *list = member_at(message, field->offset);
    struct kind_info info = kind_infos[field->kind];
    shunt_bytes pack;

    p = shunt_get_bytes(&pack, p, end);
    if (unlikely(!p || !pack.size))
        return p;
    if (unlikely(info.wire == WIRE_VARINT ? p[-1] >= 0x80 : pack.size & (info.size - 1U)))
        return NULL;

    size_t count = info.wire == WIRE_VARINT ? varints_count(pack.data, pack.size)
                                            : pack.size >> __builtin_ctz(info.size);
    uint8_t *items = decode_reserve(d, list, count, info.size);

    if (unlikely(!items))
        return NULL;
    if (unlikely(field->enumeration && field->enumeration->closed))
        return get_closed_enums(d, type, field, message, pack) ? p : NULL;
    list->count += count;
    if (info.wire == WIRE_VARINT)
        return varints_load(field->kind, (struct list_field){items, count}, p - pack.size, p)
                   ? p
                   : NULL;
    memcpy(items, pack.data, pack.size);
    return p;
}
