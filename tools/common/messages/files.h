/* The bytes fields of a call that come from files, or go to them. Failures end the program. */
#ifndef SHUNT_TOOL_FILES_H
#define SHUNT_TOOL_FILES_H

#include "common/messages/schema.h"

enum {
    FIELD_PATH_MAX = 16
};

struct attachment {
    const char *argument; /* FIELD=PATH, where FIELD may be a.b.c */
    const char *path;
    const struct field *fields[FIELD_PATH_MAX];
    size_t depth;
    shunt_bytes contents; /* of an input */
    int fd;               /* of an output */
    char *draft; /* its name until the call has succeeded, or NULL if it is written in place */
    char *target;
    bool is_standard;           /* the path means standard input, or standard output */
    bool was_found, was_missed; /* in any of the replies */
};

/* Splits the argument. `standard_fd` is what "-" means. */
void attachment_parse(struct attachment *attachment, const char *argument, int standard_fd);

bool attachments_share_field(const struct attachment *a, const struct attachment *b);

/* Keeps standard output for the outputs that name it. What is printed goes to standard error. */
void reserve_standard_output(void);

/* These two come before the call, so that a mistake costs none. */
void input_file_open(struct attachment *input, const struct type *type);
void output_file_open(struct attachment *output, const struct type *type);

/* Sets the field, or appends to a repeated one. */
void input_file_attach(const struct attachment *input, shunt_arena *arena, struct message *message);

/* Appends the field's values to the file, and takes them out of the message. */
void output_file_take(struct attachment *output, struct message *message);

/*
 * Gives the file its name, unless the replies lacked the field. Without that, the program's end
 * removes it.
 */
void output_file_keep(struct attachment *output);

#endif
