/*
 * Protobuf's JSON mapping: from_json.c, to_json.c, and well_known.c for the types with forms of
 * their own.
 */
#ifndef SHUNT_TOOL_MAPPING_H
#define SHUNT_TOOL_MAPPING_H

#include "common/messages/schema.h"

/* Where in the JSON a value lies, for errors. */
struct place {
    const struct place *outer;
    const char *key; /* NULL in an array */
    size_t index;
};

struct reader {
    const struct schema *schema;
    shunt_arena *arena;   /* of the message */
    const char *source;   /* such as "the request" */
    bool ignores_unknown; /* fields, and values of enums */
};

/* NULL unless it is a string with no NUL in it. */
const char *string_of(json_object *json);

/* Mistakes in the JSON end the program. */
void read_message_json(const struct reader *reader, json_object *json, struct message *message,
                       const struct place *place);
void read_field_json(const struct reader *reader, json_object *json, struct message *message,
                     const struct field *field, const struct place *place);
void read_members(const struct reader *reader, json_object *json, struct message *message,
                  const char *skipped, const struct place *place);
_Noreturn void refuse_json(const struct reader *reader, const struct place *place,
                           const char *format, ...) SHUNT_PRINTF(3, 4);

struct writer {
    const struct schema *schema;
    bool emits_defaults;
    unsigned depth; /* of messages, through each Any too */
};

/* NULL is JSON's null. Bulk that has not been read is read. */
json_object *message_json(struct writer *writer, const struct message *message);
json_object *field_json(struct writer *writer, const struct message *message,
                        const struct field *field);

/* Ends the program: the reply has something that no JSON would be read back as. */
_Noreturn void refuse_reply(const char *name, const char *why);

/* Both are false, and do nothing, for a type with the usual form. */
bool read_well_known(const struct reader *reader, json_object *json, struct message *message,
                     const struct place *place);
bool well_known_json(struct writer *writer, const struct message *message, json_object **json);

/* One line of JSON, or NULL for a type with the usual form. */
const char *well_known_example(const struct type *type);

/* Whether JSON's null is a value of the field, rather than its absence. */
bool field_takes_null(const struct field *field);

#endif
