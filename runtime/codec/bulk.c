#include "codec/bulk.h"

#include <stdlib.h>

#include "codec/decode.h"

struct shunt_bulk_state bulk_in_message;

bool bulk_is_consistent(const shunt_bulk *bulk)
{
    uint64_t size = 0;

    for (size_t i = 0; i < bulk->segment_count; i++) {
        if (__builtin_add_overflow(size, bulk->segments[i].size, &size))
            return false;
    }
    return !bulk->segment_count || size == bulk->size;
}

struct pieces pieces_of_bulk(const shunt_bulk *bulk)
{
    if (bulk->segment_count)
        return (struct pieces){{NULL, 0}, bulk->segments, bulk->segment_count, bulk->size};
    return (struct pieces){{bulk->data, bulk->size}, NULL, 0, bulk->size};
}

static bool is_detached(const struct shunt_detacher *detacher, const shunt_bulk *bulk)
{
    return detacher && bulk->size > 0 &&
           (bulk->size > detacher->inline_max || bulk_is_remote(bulk) ||
            !detacher->is_at_hand(bulk));
}

uint64_t bulk_measure(struct shunt_detacher *detacher, const shunt_bulk *bulk)
{
    if (is_detached(detacher, bulk)) {
        detacher->count++;
        return 0;
    }
    if (detacher)
        detacher->inline_bytes += bulk->size;
    return bulk->size;
}

static uint8_t *put_detached(shunt_encoder *e, uint64_t tag, const shunt_bulk *bulk, uint8_t *p,
                             uint8_t *end)
{
    struct shunt_detacher *detacher = e->detacher;

    if (detacher->count == detacher->capacity || !(p = encode_head(e, tag, 0, p, end)))
        return shunt_put_fail(e, end);
    detacher->values[detacher->count++] = (struct detached){bulk, p};
    return p;
}

uint8_t *bulk_put(shunt_encoder *e, uint64_t tag, const shunt_bulk *bulk, uint8_t *p, uint8_t *end)
{
    struct pieces pieces = pieces_of_bulk(bulk);

    if (!bulk_is_consistent(bulk))
        return shunt_put_fail(e, end);
    if (is_detached(e->detacher, bulk))
        return put_detached(e, tag, bulk, p, end);
    if (bulk_is_remote(bulk) || !(p = encode_head(e, tag, bulk->size, p, end)))
        return shunt_put_fail(e, end);
    for (shunt_segment piece; (piece = pieces_next(&pieces, SIZE_MAX)).size;)
        p = mempcpy(p, piece.data, piece.size);
    return p;
}

void bulk_move_places(struct shunt_detacher *detacher, const uint8_t *from, size_t distance)
{
    for (size_t i = detacher->count; i > 0 && detacher->values[i - 1].place > from; i--)
        detacher->values[i - 1].place += distance;
}

static int compare_place(const void *place, const void *attachment)
{
    uint32_t a = *(const uint32_t *)place, b = ((const struct attachment *)attachment)->place;

    return (a > b) - (a < b);
}

static void attach(struct shunt_bulk_state *state, shunt_bulk *bulk)
{
    uint32_t place = (uint32_t)((const uint8_t *)bulk->data - state->message);
    const struct attachment *found =
        bulk->size == 0 && state->count > 0
            ? bsearch(&place, state->attachments, state->count, sizeof *found, compare_place)
            : NULL;

    if (found)
        *bulk = (shunt_bulk){found->data, found->size, .position = found->position};
    bulk->state = state;
}

/* The copy is at most twice the input, so it is not charged to the decoder's budget. */
static bool align_value(shunt_decoder *d, shunt_bytes *value)
{
    uintptr_t mask = value->size ? bulk_alignment(value->size) - 1 : 0;

    if (((uintptr_t)value->data & mask) == 0)
        return true;

    uint8_t *room =
        arena_alloc(container_of(d->room, struct shunt_arena, room), value->size + (mask & ~15U));
    if (!room)
        return decode_fault(d, FAULT_MEMORY);
    value->data = memcpy(room + (-(uintptr_t)room & mask), value->data, value->size);
    return true;
}

uint8_t *bulk_get(shunt_decoder *d, shunt_bulk *bulk, uint8_t *p, const uint8_t *end)
{
    shunt_bytes bytes;

    p = shunt_get_bytes(&bytes, p, end);
    if (!p || !align_value(d, &bytes))
        return NULL;
    *bulk = (shunt_bulk){bytes.data, bytes.size, .state = &bulk_in_message};
    if (d->attached)
        attach(d->attached, bulk);
    return p;
}

void codec_visit_bulk(const shunt_message_type *type, void *message,
                      void (*visit)(shunt_bulk *value, void *arg), void *arg)
{
    for (const shunt_field *field = type->fields; field < type->fields + type->field_count;
         field++) {
        if (field->message ? !(field->message->flags & SHUNT_TYPE_HAS_BULK)
                           : field->kind != SHUNT_KIND_BULK)
            continue;

        struct list_field values = field_values(field, message);
        for (size_t i = 0; i < values.count; i++) {
            void *value = values.items + i * item_size(field);

            if (field->message)
                codec_visit_bulk(field->message, value, visit, arg);
            else
                visit(value, arg);
        }
    }
}

static void add_size(shunt_bulk *value, void *size)
{
    *(uint64_t *)size += value->size;
}

uint64_t codec_bulk_size(const shunt_message_type *type, const void *message)
{
    uint64_t size = 0;

    codec_visit_bulk(type, (void *)message, add_size, &size);
    return size;
}

void codec_attach_absent(const shunt_message_type *type, void *message,
                         struct shunt_bulk_state *state)
{
    for (const shunt_field *field = type->fields; field < type->fields + type->field_count;
         field++) {
        if (field->kind == SHUNT_KIND_BULK && !field_is_list(field) &&
            field->shape != SHUNT_SHAPE_ONEOF)
            ((shunt_bulk *)member_at(message, field->offset))->state = state;
        if (!field->message || !(field->message->flags & SHUNT_TYPE_HAS_BULK))
            continue;

        struct list_field values = field_values(field, message);
        for (size_t i = 0; i < values.count && values.items != field->message->defaults; i++)
            codec_attach_absent(field->message, values.items + i * item_size(field), state);
    }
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
