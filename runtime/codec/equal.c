#include <stdlib.h>

#include "codec/bulk.h"

/* Up to this many entries, searching a map is cheaper than sorting it. */
enum {
    UNSORTED_MAX = 32
};

struct keyed_entry {
    const void *key;
    size_t key_size;
    const uint8_t *entry;
};

static bool messages_equal(const shunt_message_type *type, const void *a, const void *b,
                           unsigned depth);

static bool pieces_equal(struct pieces a, struct pieces b)
{
    if (a.size != b.size)
        return false;
    for (shunt_segment left; (left = pieces_next(&a, SIZE_MAX)).size;) {
        while (left.size) {
            shunt_segment right = pieces_next(&b, left.size);

            if (!right.size || memcmp(left.data, right.data, right.size) != 0)
                return false;
            left = (shunt_segment){(const uint8_t *)left.data + right.size, left.size - right.size};
        }
    }
    return true;
}

static bool values_equal(const shunt_field *field, const void *a, const void *b, unsigned depth)
{
    if (field->message)
        return messages_equal(field->message, a, b, depth + 1);
    if (field->kind == SHUNT_KIND_BULK && (bulk_is_remote(a) || bulk_is_remote(b)))
        return memcmp(a, b, sizeof(shunt_bulk)) == 0;
    if (kind_infos[field->kind].wire == WIRE_SIZED)
        return pieces_equal(pieces_of(field, a), pieces_of(field, b));
    return memcmp(a, b, kind_infos[field->kind].size) == 0;
}

/* A map that a program built may repeat a key, so counts alone prove nothing. */
static bool searched_maps_equal(const shunt_field *field, const void *a, const void *b,
                                unsigned depth)
{
    struct list_field left = field_values(field, a), right = field_values(field, b);
    size_t step = field->message->size;

    for (size_t i = 0; i < left.count; i++) {
        const void *entry = left.items + i * step, *other = shunt_map_find(field, b, entry);

        if (!other ||
            (shunt_map_find(field, a, entry) == entry && !values_equal(field, entry, other, depth)))
            return false;
    }
    for (size_t i = 0; i < right.count; i++) {
        if (!shunt_map_find(field, a, right.items + i * step))
            return false;
    }
    return true;
}

static int compare_keys(const struct keyed_entry *a, const struct keyed_entry *b)
{
    if (a->key_size != b->key_size)
        return a->key_size < b->key_size ? -1 : 1;
    return a->key_size ? memcmp(a->key, b->key, a->key_size) : 0;
}

/* Of equal keys the last counts, so it sorts first. */
static int compare_entries(const void *left, const void *right)
{
    const struct keyed_entry *a = left, *b = right;
    int order = compare_keys(a, b);

    return order ? order : (a->entry < b->entry) - (a->entry > b->entry);
}

/* Fills `sorted` with the entries that count, and returns how many they are. */
static size_t sort_map(const shunt_field *field, struct list_field map, struct keyed_entry *sorted)
{
    shunt_kind kind = field->message->fields[0].kind;
    size_t distinct = 0;

    for (size_t i = 0; i < map.count; i++) {
        const void *entry = map.items + i * field->message->size;
        const struct sized_value *text = entry;

        sorted[i] = kind == SHUNT_KIND_STRING
                        ? (struct keyed_entry){text->data, text->size, entry}
                        : (struct keyed_entry){entry, kind_infos[kind].size, entry};
    }
    qsort(sorted, map.count, sizeof *sorted, compare_entries);
    for (size_t i = 0; i < map.count; i++) {
        if (!distinct || compare_keys(&sorted[distinct - 1], &sorted[i]) != 0)
            sorted[distinct++] = sorted[i];
    }
    return distinct;
}

static bool is_quick_to_search(const shunt_field *field, const void *message)
{
    return field_values(field, message).count <= UNSORTED_MAX ||
           load_pointer(member_at(message, field->aux_offset));
}

static bool maps_equal(const shunt_field *field, const void *a, const void *b, unsigned depth)
{
    struct list_field left = field_values(field, a), right = field_values(field, b);

    if (is_quick_to_search(field, a) && is_quick_to_search(field, b))
        return searched_maps_equal(field, a, b, depth);
    if (!left.count || !right.count)
        return left.count == right.count;
    struct keyed_entry *ours = calloc(left.count + right.count, sizeof *ours);
    if (!ours)
        return searched_maps_equal(field, a, b, depth);

    struct keyed_entry *theirs = ours + left.count;
    size_t count = sort_map(field, left, ours);
    bool equal = count == sort_map(field, right, theirs);
    for (size_t i = 0; equal && i < count; i++)
        equal = values_equal(field, ours[i].entry, theirs[i].entry, depth);
    free(ours);
    return equal;
}

static bool fields_equal(const shunt_field *field, const void *a, const void *b, unsigned depth)
{
    struct list_field left = field_values(field, a), right = field_values(field, b);

    if (field->shape == SHUNT_SHAPE_MAP)
        return maps_equal(field, a, b, depth);
    if (left.count != right.count)
        return false;
    for (size_t i = 0, step = item_size(field); i < left.count; i++) {
        if (!values_equal(field, left.items + i * step, right.items + i * step, depth))
            return false;
    }
    return true;
}

static bool messages_equal(const shunt_message_type *type, const void *a, const void *b,
                           unsigned depth)
{
    const shunt_bytes *left = unknown_fields(type, a), *right = unknown_fields(type, b);

    if (a == b)
        return true;
    if (depth > SHUNT_MAX_DEPTH || left->size != right->size ||
        (left->size && memcmp(left->data, right->data, left->size) != 0))
        return false;
    for (size_t i = 0; i < type->field_count; i++) {
        if (!fields_equal(&type->fields[i], a, b, depth))
            return false;
    }
    return true;
}

bool shunt_message_equal(const shunt_message_type *type, const void *a, const void *b)
{
    return a && b ? messages_equal(type, a, b, 0) : a == b;
}
