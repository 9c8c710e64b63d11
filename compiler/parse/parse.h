/* Turns a source into a tree. What the lexer and the grammar's actions share lives here too. */
#ifndef COMPILER_PARSE_H
#define COMPILER_PARSE_H

#include "parse/tree.h"

/* Fills in `file` from its source. Returns false after reporting the errors. */
bool parse_file(struct report *report, struct file *file);

struct parser {
    struct report *report;
    struct file *file;
    void *scanner;
    uint32_t offset;      /* of the next byte to scan */
    unsigned depth;       /* of open braces */
    unsigned value_depth; /* of open `{...}` and `<...>` values */
    struct span token;    /* the latest token, and the one before it */
    struct span previous;
    bool has_statement;
    bool stopped; /* an error has ended the scan, so the early end of the file is no news */
};

/* literal.c. Each reports its own errors, and still returns a value. */
struct value *literal_integer(struct parser *parser, const char *text, struct span at);
struct value *literal_real(const char *text, struct span at);
struct value *literal_string(struct parser *parser, struct span at);
struct value *literal_word(struct word word);

/* Reports that the current token is none of the `count` things that could have come next. */
void parse_unexpected(struct parser *parser, const char *const *expected, size_t count);

/* Enters one more level of `*depth`. Returns false, and stops the scan, past the limit. */
bool parse_nest(struct parser *parser, unsigned *depth, struct span at);

struct word parse_word(struct parser *parser, struct span at);
struct word parse_join(struct parser *parser, struct word left, char separator, struct word right);
struct value *parse_compound(enum value_kind kind, struct span at);
struct option *parse_option_part(struct option *option, struct word name, bool is_extension);
struct range *parse_range(const struct value *first, const struct value *last, struct span at);

/* Begins the declaration whose head, which ends in `{`, has just been read. */
struct decl *parse_open(struct parser *parser, enum decl_kind kind, struct word name,
                        struct span head);

/* Names a message after its body has been read. */
struct decl *parse_name(struct decl *message, struct word name, struct span keyword);

struct decl *parse_field(struct field *field, option_list options, struct span head);
struct decl *parse_enum_value(struct word name, const struct value *number, option_list options,
                              struct span head);
void parse_reserved(struct decl *decl, const struct decl *holder);
void parse_syntax(struct parser *parser, bool is_edition, const struct value *value);
void parse_package(struct parser *parser, struct word name);
void parse_import(struct parser *parser, enum import_kind kind, const struct value *name);
struct decl *parse_label(struct decl *field, enum label label, struct span at);
void parse_extensions(struct decl *message, range_list ranges, option_list options, struct span at);

#endif
