#include "emit/shapes.h"

enum shape field_shape(const struct field *field)
{
    unsigned presence = field->decl.features[FEATURE_PRESENCE];

    if (field->is_map)
        return SHAPE_MAP;
    if (field->label == LABEL_REPEATED)
        return SHAPE_REPEATED;
    if (field->oneof)
        return SHAPE_ONEOF;
    if (presence == PRESENCE_REQUIRED)
        return SHAPE_REQUIRED;
    if (AS(message, field->decl.parent)->is_map_entry)
        return SHAPE_ALWAYS;
    return presence == PRESENCE_EXPLICIT && !field->message ? SHAPE_OPTIONAL : SHAPE_PLAIN;
}

size_t message_count_shape(const struct message *message, enum shape shape)
{
    size_t count = 0;

    list_for_each (field, message->fields)
        count += field_shape(field) == shape;
    return count;
}

bool field_is_group(const struct field *field)
{
    return field->message && field->decl.features[FEATURE_MESSAGE_ENCODING] == MESSAGE_DELIMITED;
}

bool field_is_packed(const struct field *field)
{
    return field_is_packable(field) &&
           field->decl.features[FEATURE_REPEATED_ENCODING] == REPEATED_PACKED;
}

bool field_checks_utf8(const struct field *field)
{
    return field->type == TYPE_STRING && field->decl.features[FEATURE_UTF8] == UTF8_VERIFY;
}

const char *field_c_type(const struct field *field)
{
    if (field->message)
        return field->message->decl.c_name;
    if (field->enumeration)
        return field->enumeration->decl.c_name;
    return field->is_bulk ? "shunt_bulk" : type_infos[field->type].c_type;
}

/* A work list, since a chain of messages can be longer than the stack is deep. */
static void spread(struct message *origin, unsigned contents)
{
    LIST(struct message) pending = {0};

    list_add(pending, origin);
    for (size_t i = 0; i < pending.count; i++) {
        struct message *message = pending.items[i];

        if (message->contents & contents)
            continue;
        message->contents |= contents;
        list_for_each (holder, message->holders)
            list_add(pending, holder);
    }
}

void shapes_compute(struct compiler *compiler)
{
    field_list fields = {0};

    list_for_each (file, compiler->files) {
        decl_for_each (decl, DECL_MESSAGE, file->decls) {
            list_for_each (field, AS(message, decl)->fields) {
                list_add(fields, field);
                if (field->message)
                    list_add(field->message->holders, AS(message, decl));
            }
        }
    }
    list_for_each (field, fields) {
        if (field_shape(field) == SHAPE_REQUIRED)
            spread(AS(message, field->decl.parent), CONTAINS_REQUIRED);
        if (field->is_bulk)
            spread(AS(message, field->decl.parent), CONTAINS_BULK);
    }
}
