/* Says why decoding failed, and checks required fields once all merging is over. */
#include <stdio.h>

#include "codec/decode.h"

void *decode_fault(shunt_decoder *d, enum fault fault)
{
    d->fault = fault;
    d->fault_type = NULL;
    return NULL;
}

uint8_t *shunt_get_fail(shunt_decoder *d, const shunt_message_type *type, uint32_t number)
{
    if (d->fault == FAULT_NONE)
        decode_fault(d, FAULT_MALFORMED);
    if (!d->fault_type) {
        d->fault_type = type;
        d->fault_number = number;
    }
    return NULL;
}

shunt_status codec_explain(const shunt_decoder *decoder, const shunt_message_type *type,
                           size_t size)
{
    static const char *const reasons[] = {
        [FAULT_MALFORMED] = "is cut short or malformed",
        [FAULT_FIELD_NUMBER] = "has a field number past the limit of 536870911",
        [FAULT_UTF8] = "is not valid UTF-8",
        [FAULT_DEPTH] = "is nested more than 100 deep",
        [FAULT_BUDGET] = "needs more memory than the limit for an input of this size",
    };
    char place[32] = "";

    if (!decoder || decoder->fault == FAULT_MEMORY)
        return shunt_error(SHUNT_RESOURCE_EXHAUSTED, "cannot decode %s: out of memory", type->name);

    const shunt_field *field = type_find_field(decoder->fault_type, decoder->fault_number);
    if (!field && decoder->fault_number)
        snprintf(place, sizeof place, "field %u of ", decoder->fault_number);
    return shunt_error(decoder->fault == FAULT_BUDGET ? SHUNT_RESOURCE_EXHAUSTED
                                                      : SHUNT_INVALID_ARGUMENT,
                       "cannot decode %zu bytes as %s: %s%s%s%s %s", size, type->name, place,
                       decoder->fault_type->name, field ? "." : "", field ? field->name : "",
                       reasons[decoder->fault]);
}

shunt_status codec_check_required(const shunt_message_type *type, const void *message)
{
    for (const shunt_field *field = type->fields; field < type->fields + type->field_count;
         field++) {
        if (field->shape == SHUNT_SHAPE_REQUIRED && !*(bool *)member_at(message, field->aux_offset))
            return shunt_error(SHUNT_INVALID_ARGUMENT,
                               "cannot decode %s: its required field '%s' is missing", type->name,
                               field->name);
        if (!field->message || !(field->message->flags & SHUNT_TYPE_HAS_REQUIRED))
            continue;

        struct list_field values = field_values(field, message);
        for (size_t i = 0; i < values.count; i++) {
            if (codec_check_required(field->message, values.items + i * field->message->size))
                return SHUNT_INVALID_ARGUMENT;
        }
    }
    return SHUNT_OK;
}
