/* How fields lie in C structs and on the wire. */
#ifndef COMPILER_SHAPES_H
#define COMPILER_SHAPES_H

#include "check/compiler.h"

/* As shunt_shape in <shunt/message.h>. */
enum shape {
    SHAPE_PLAIN,
    SHAPE_ALWAYS,
    SHAPE_OPTIONAL,
    SHAPE_REQUIRED,
    SHAPE_ONEOF,
    SHAPE_REPEATED,
    SHAPE_MAP,
};

enum {
    CONTAINS_REQUIRED = 1 << 0,
    CONTAINS_BULK = 1 << 1,
};

/* Works out the `contents` of every message. */
void shapes_compute(struct compiler *compiler);

enum shape field_shape(const struct field *field);
size_t message_count_shape(const struct message *message, enum shape shape);

/* A message field that is delimited by tags, not by a length. */
bool field_is_group(const struct field *field);
bool field_is_packed(const struct field *field);
bool field_checks_utf8(const struct field *field);

/* The C type of one value; for a message field, the struct that it points to. */
const char *field_c_type(const struct field *field);

#endif
