/* What the parts of the decoder share. Functions fail as the steps in <shunt/wire.h> do. */
#ifndef CODEC_DECODE_H
#define CODEC_DECODE_H

#include "codec/fields.h"

enum fault {
    FAULT_NONE,
    FAULT_MALFORMED,
    FAULT_FIELD_NUMBER,
    FAULT_UTF8,
    FAULT_DEPTH,
    FAULT_BUDGET,
    FAULT_MEMORY,
};

/* Notes a fault whose place shunt_get_fail() will add. Returns NULL. */
void *decode_fault(shunt_decoder *d, enum fault fault);

/* What lies before the items of a decoded list. */
struct list_head {
    _Alignas(16) size_t capacity;
};

void *decode_grow(shunt_decoder *d, struct list_field *list, size_t more, size_t size);

/* Makes room for `more` items, at least one, and returns the first. The count stays as it is. */
static inline void *decode_reserve(shunt_decoder *d, struct list_field *list, size_t more,
                                   size_t size)
{
    if (unlikely(list->items))
        return decode_grow(d, list, more, size);

    struct list_head *head = shunt_get_memory(d, sizeof *head + more * size);
    if (unlikely(!head))
        return NULL;
    head->capacity = more;
    return list->items = (uint8_t *)(head + 1);
}

/* Add to a message's unknown fields: bytes as they came, or a number that a closed enum lacks. */
uint8_t *decode_unknown_space(shunt_decoder *d, const shunt_message_type *type, void *message,
                              size_t size);
bool decode_unknown_enum(shunt_decoder *d, const shunt_message_type *type, void *message,
                         uint32_t number, uint64_t value);

static inline bool enum_refuses(const shunt_field *field, uint64_t value)
{
    return field->enumeration && field->enumeration->closed &&
           !shunt_enum_name(field->enumeration, (int32_t)value);
}

/* One string, bytes value or bulk, from after its key. */
uint8_t *decode_sized(shunt_decoder *d, const shunt_field *field, void *value, uint8_t *p,
                      const uint8_t *end);

/*
 * map.c. Takes in the `more` entries that lie after a map's count: the last of equal keys wins, in
 * the place of the first. Returns false when out of memory.
 */
bool map_absorb(shunt_decoder *d, const shunt_field *field, void *message, size_t more);

#endif
