/*
 * One run of shuntc, and its phases. A file goes through them after the files that it imports:
 *
 *   load -> parse -> symbols -> resolve -> features -> options -> check
 *
 * Once every file has passed, the rest cannot depend on errors:
 *
 *   shapes -> names -> emitters -> output
 */
#ifndef COMPILER_COMPILER_H
#define COMPILER_COMPILER_H

#include "parse/tree.h"
#include "util/table.h"

#define OPTIONS_PROTO "shunt/options.proto"

struct compiler {
    struct report report;
    string_list include_path;
    bool include_path_is_default;
    bool needs_every_import; /* even the one of shunt/options.proto */

    struct table files_by_name;
    file_list files;   /* imports first */
    file_list loading; /* the chain of imports being followed */

    struct decl root; /* the scope outside every package */
    struct table symbols;
    struct table extension_numbers;
    struct table reserved_names; /* of the messages, and */
    struct table enum_numbers;   /* of the enums, that the values of options have needed */
};

/* load.c: loads a file named on the command line. NULL, or a broken file, after an error. */
struct file *load_input(struct compiler *compiler, const char *path);

/* Sets the include path from the values of -I, each DIR or DIR:DIR. Gives each input once. */
file_list load_inputs(struct compiler *compiler, string_list include_options, string_list paths);

/* symbols.c. Returns false if the file is beyond a limit. */
bool symbols_declare(struct compiler *compiler, struct file *file);

enum lookup {
    LOOKUP_ANY,
    LOOKUP_TYPES, /* passes over fields and the like in inner scopes */
};

/* Finds `name` as seen from `from`, by protobuf's scoping rules. Reports a failure. */
struct decl *symbols_resolve(struct compiler *compiler, const struct decl *from, struct word name,
                             enum lookup lookup, const char *noun);

/* Finds a dotted name below `scope`, whether or not it is imported. */
struct decl *symbols_find(const struct compiler *compiler, const struct decl *scope,
                          const char *name);

/* resolve.c */
void resolve_file(struct compiler *compiler, struct file *file);

/* features.c */
void features_resolve(struct compiler *compiler, struct file *file);

/* options.c */
void options_interpret(struct compiler *compiler, struct file *file);

struct builtin_option {
    enum decl_kind target;
    const char *name;
    unsigned number;
    enum type type;     /* BOOL, STRING or ENUM; MESSAGE for one whose value is not looked at */
    const char *values; /* of an enum: names in the order of their numbers, from 0 */
};

/* Ends with an entry that has no name. */
extern const struct builtin_option builtin_options[];

/* The position of a word in a list of words separated by spaces, or -1. The first reports that. */
int options_choose(struct compiler *compiler, const struct value *value, const char *words);
int options_position(const char *word, const char *words);

/* "google.protobuf.FieldOptions" and the like. */
const char *options_message_name(enum decl_kind kind);

/* values.c. Each reports what is wrong. `in_text` allows the text format's extra spellings. */
bool value_check_scalar(struct compiler *compiler, const struct value *value, enum type type,
                        bool in_text);
void value_check(struct compiler *compiler, const struct decl *from, const struct value *value,
                 const struct field *field, bool in_text);
const struct enum_value *value_find_enum(struct compiler *compiler, const struct value *value,
                                         const struct enumeration *enumeration);

/* The field or extension of the message called `owner` that one part of an option names. */
const struct field *value_find_field(struct compiler *compiler, const struct decl *from,
                                     const struct option_part *part, const char *owner);

/* A checked value of a float or double field, with its sign. */
double value_real(const struct value *value);

/* check.c */
void check_file(struct compiler *compiler, struct file *file);
void check_bulk(struct compiler *compiler, const struct field *field);

/* numbers.c: the numbers, ranges and reserved names of a message or an enum. */
void numbers_check_message(struct compiler *compiler, struct message *message);
void numbers_check_enum(struct compiler *compiler, struct enumeration *enumeration);
void numbers_check_extension(struct compiler *compiler, struct field *field);

#endif
