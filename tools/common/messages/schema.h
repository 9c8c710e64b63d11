/*
 * A server's types, made at run time from what its reflection service says. To the codec every
 * field is a list, so that a value is sent exactly when the JSON has it.
 */
#ifndef SHUNT_TOOL_SCHEMA_H
#define SHUNT_TOOL_SCHEMA_H

#include "admin.shunt.h"
#include "common/cli/output.h"
#include "descriptors.shunt.h"

struct enumeration {
    struct enumeration *next;
    const char *name;
    const descriptors_Enum *descriptor;
    bool is_closed; /* a number that it does not list is no value of it */
};

struct field {
    const descriptors_Field *descriptor;
    const char *name, *json_name;
    shunt_kind kind;
    bool is_repeated;
    bool has_presence;                     /* unset differs from zero */
    const struct type *type;               /* of a message or a group */
    const struct enumeration *enumeration; /* of an enum */
};

struct type {
    shunt_message_type codec;
    struct type *next;
    const descriptors_Message *descriptor;
    const descriptors_File *file;
    struct field *fields; /* by number, like the codec's */
    size_t field_count;
    bool is_map_entry;
    bool has_bulk; /* at any depth */
};

struct values {
    uint8_t *items;
    size_t count;
    bool is_taken; /* they went to a file */
};

struct message {
    const struct type *type;
    const shunt_bytes *unknown;
    struct values values[]; /* one for each field */
};

struct schema {
    shunt_arena *arena;
    struct type *types;
    struct enumeration *enumerations;
    const struct type *request, *reply;
    shunt_method method;
};

/* Ends the program if the description does not hold together. It copies what it needs. */
void schema_load(struct schema *schema, const shunt_admin_DescribeReply *description);

/* NULL if there is none. */
const struct type *schema_find(const struct schema *schema, const char *name);
const struct field *type_find(const struct type *type, const char *name);

static inline bool field_is_map(const struct field *field)
{
    return field->is_repeated && field->type && field->type->is_map_entry;
}

static inline bool field_has_bulk(const struct field *field)
{
    return field->kind == SHUNT_KIND_BULK || (field->type && field->type->has_bulk);
}

static inline bool fields_share_oneof(const struct field *a, const struct field *b)
{
    return a->descriptor->has_oneof_index && b->descriptor->has_oneof_index &&
           a->descriptor->oneof_index == b->descriptor->oneof_index;
}

/* As in a .proto file, without `repeated`. */
const char *field_type_name(const struct field *field);

/* ---- Messages ---- */

struct message *message_new(shunt_arena *arena, const struct type *type);

/* Appends a zero value, or an empty message. Earlier ones may move. */
void *message_add(shunt_arena *arena, struct message *message, const struct field *field);

static inline const struct values *message_values(const struct message *message,
                                                  const struct field *field)
{
    return &message->values[field - message->type->fields];
}

const void *message_value(const struct message *message, const struct field *field, size_t index);

/* Whichever of the field and the rest of its oneof has a value, or NULL. */
const struct field *message_rival(const struct message *message, const struct field *field);

/* The value of a field that is not repeated; a zero one, or an empty message, if it is absent. */
const void *message_get(const struct message *message, const struct field *field);

#endif
