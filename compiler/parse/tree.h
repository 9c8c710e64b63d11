/*
 * The syntax tree. The parser builds it, and each later phase fills in the members marked for it.
 */
#ifndef COMPILER_TREE_H
#define COMPILER_TREE_H

#include "util/source.h"

enum {
    FIELD_NUMBER_MAX = (1 << 29) - 1
};

/* A name as written, perhaps with dots. */
struct word {
    const char *text;
    struct span at;
};

enum value_kind {
    VALUE_WORD,
    VALUE_INTEGER,
    VALUE_REAL,
    VALUE_STRING,
    VALUE_MESSAGE,
    VALUE_LIST,
};

struct value {
    enum value_kind kind;
    struct span at;
    struct text text; /* a word, or a string's bytes */
    bool negative;
    bool too_large;   /* for 64 bits */
    uint64_t integer; /* without the sign */
    double real;      /* without the sign; set for integers too */
    LIST(struct option) members;
    LIST(struct value) items;
};

struct option_part {
    struct word name;
    bool is_extension;
};

/* `a.(b.c).d = value`, or one member of a `{...}` value. */
struct option {
    LIST(struct option_part) path;
    struct value *value;
    struct span at;
};

typedef LIST(struct option) option_list;

/* The numbers of features and of their values are those of descriptor.proto. */
enum feature {
    FEATURE_PRESENCE = 1,
    FEATURE_ENUM_TYPE,
    FEATURE_REPEATED_ENCODING,
    FEATURE_UTF8,
    FEATURE_MESSAGE_ENCODING,
    FEATURE_JSON,
    FEATURE_END,
};

enum {
    PRESENCE_EXPLICIT = 1,
    PRESENCE_IMPLICIT = 2,
    PRESENCE_REQUIRED = 3,
    ENUM_OPEN = 1,
    ENUM_CLOSED = 2,
    REPEATED_PACKED = 1,
    REPEATED_EXPANDED = 2,
    UTF8_VERIFY = 2,
    UTF8_NONE = 3,
    MESSAGE_LENGTH_PREFIXED = 1,
    MESSAGE_DELIMITED = 2,
    JSON_ALLOW = 1,
    JSON_BEST_EFFORT = 2,
};

enum decl_kind {
    DECL_FILE,
    DECL_PACKAGE,
    DECL_MESSAGE,
    DECL_FIELD,
    DECL_ONEOF,
    DECL_ENUM,
    DECL_ENUM_VALUE,
    DECL_SERVICE,
    DECL_METHOD,
    DECL_RANGE,  /* of extensions; a holder of options, with no name */
    DECL_EXTEND, /* only while parsing: its fields move to the enclosing scope */
};

/* Both ends are included. */
struct range {
    int64_t first;
    int64_t last;
    bool to_max;
    struct span at;
    struct decl *statement; /* the `extensions` statement, or NULL for reserved numbers */
};

typedef LIST(struct range) range_list;

/* The first member of everything that can be declared. */
struct decl {
    enum decl_kind kind;
    const char *name;
    struct span at;   /* the name */
    struct span head; /* from the first token to the `;` or `{` */
    unsigned depth;   /* of braces, inside its body */
    struct decl *parent;
    LIST(struct decl) children; /* in the order of the file */
    option_list options;
    range_list ranges;
    range_list sorted_ranges; /* check: the valid ones */
    LIST(struct value) reserved_names;

    /* symbols */
    struct file *file;
    struct decl *scope; /* where its name is looked up: an enum value is its enum's sibling */
    const char *full_name;
    const struct file *visible_from; /* of a file or package: set while that file is resolved */

    /* features */
    uint8_t own_features[FEATURE_END];
    uint8_t features[FEATURE_END];

    /* names */
    const char *c_name;
    const char *c_member;
    LIST(struct helper_name) c_helpers;
};

/* The numbers are those of descriptor.proto. */
enum type {
    TYPE_UNRESOLVED,
    TYPE_DOUBLE,
    TYPE_FLOAT,
    TYPE_INT64,
    TYPE_UINT64,
    TYPE_INT32,
    TYPE_FIXED64,
    TYPE_FIXED32,
    TYPE_BOOL,
    TYPE_STRING,
    TYPE_GROUP,
    TYPE_MESSAGE,
    TYPE_BYTES,
    TYPE_UINT32,
    TYPE_ENUM,
    TYPE_SFIXED32,
    TYPE_SFIXED64,
    TYPE_SINT32,
    TYPE_SINT64,
    TYPE_END,
};

enum wire_type {
    WIRE_VARINT = 0,
    WIRE_FIXED64 = 1,
    WIRE_SIZED = 2,
    WIRE_GROUP = 3,
    WIRE_FIXED32 = 5,
};

struct type_info {
    const char *name;
    const char *c_type; /* NULL unless it is a scalar */
    enum wire_type wire;
    unsigned integer_bits; /* 0 unless it is an integer */
    bool is_signed;
};

extern const struct type_info type_infos[TYPE_END];

enum label {
    LABEL_NONE,
    LABEL_OPTIONAL,
    LABEL_REQUIRED,
    LABEL_REPEATED,
};

struct field {
    struct decl decl;
    enum label label;
    struct span label_at;
    struct word type_name;
    int64_t number;
    struct span number_at;
    bool is_map;
    struct oneof *oneof;
    struct word extendee_name; /* only in an extension */

    /* resolve, unless the parser knew */
    enum type type;
    struct message *message;
    struct enumeration *enumeration;
    struct message *extendee;

    /* options */
    const struct value *default_value;
    const struct enum_value *default_enum_value;
    const char *json_name;
    bool is_bulk;

    /* check */
    const char *implied_oneof; /* of an optional field of proto3: its oneof in a descriptor */
};

typedef LIST(struct field) field_list;

struct oneof {
    struct decl decl;
    field_list fields;
    size_t index;
};

struct message {
    struct decl decl;
    field_list fields; /* with those of its oneofs, without extensions */
    LIST(struct oneof) oneofs;
    bool is_map_entry;

    /* features */
    field_list required;

    /* check */
    field_list by_number;

    /* shapes */
    LIST(struct message) holders; /* the messages with a field of this type */
    unsigned contents;            /* CONTAINS_*, at any depth */
};

struct enum_value {
    struct decl decl;
    int64_t number;
    struct span number_at;
};

struct enumeration {
    struct decl decl;
    LIST(struct enum_value) values;

    /* check */
    LIST(struct enum_value) by_number;
};

/* What a method takes or returns. */
struct payload {
    struct word type_name;
    bool streams;
    struct message *message; /* resolve */
};

struct method {
    struct decl decl;
    struct payload request;
    struct payload reply;
    bool has_body;
};

struct service {
    struct decl decl;
    LIST(struct method) methods;
};

enum import_kind {
    IMPORT_PLAIN,
    IMPORT_PUBLIC,
    IMPORT_WEAK,
};

struct import {
    struct word name;
    enum import_kind kind;
    struct file *file; /* load */
};

enum syntax {
    SYNTAX_PROTO2,
    SYNTAX_PROTO3,
    SYNTAX_2023,
};

typedef LIST(struct file) file_list;

struct file {
    struct decl decl; /* its name is the one that imports use */
    const struct source *source;
    enum syntax syntax;
    struct word package;
    LIST(struct import) imports;
    LIST(struct span) comments;

    /* load */
    bool is_loading;
    bool is_broken;
    bool is_built_in;
    bool is_wanted; /* code is generated for it */

    /* symbols */
    LIST(struct decl) decls; /* all of them, parents first */

    /* resolve */
    file_list uses; /* the files whose types its generated code refers to or forwards */
    const struct file *used_by;

    /* names */
    const struct file *imported_by;
};

#define AS(type, pointer) ((struct type *)(pointer))

/* Visits the members of a list of declarations that are of one kind. */
#define decl_for_each(item, wanted, list) \
    list_for_each (item, list) \
        if ((item)->kind == (wanted))

struct span span_join(struct span first, struct span last);

/* Allocates the struct that goes with `kind`. */
struct decl *decl_new(enum decl_kind kind, struct word name);
struct field *field_new(struct word type_name, struct word name, const struct value *number);
struct field *group_new(struct decl *message, const struct value *number);
struct field *map_new(struct word key, struct word value, struct word name,
                      const struct value *number);

/* Adds a finished declaration to its parent, with the messages that it implies. */
void decl_add(struct decl *parent, struct decl *child);

/* "message", "field" and so on. */
const char *decl_noun(enum decl_kind kind);

/* The value of a built-in option, or NULL. */
const struct value *decl_option(const struct decl *decl, const char *name);
bool decl_option_is(const struct decl *decl, const char *name, const char *word);

/* An integer with its sign, or the nearest that fits. */
int64_t value_integer(const struct value *value);

/* foo_bar gives fooBar, or with `capital` FooBar. */
const char *camel_case(const char *name, bool capital);

static inline bool field_is_extension(const struct field *field)
{
    return field->extendee_name.text;
}

/* The full name of what an extension extends; as written, if descriptor.proto was not loaded. */
static inline const char *field_extendee(const struct field *field)
{
    return field->extendee ? field->extendee->decl.full_name : field->extendee_name.text;
}

static inline bool field_is_repeated(const struct field *field)
{
    return field->label == LABEL_REPEATED || field->is_map;
}

static inline bool field_is_packable(const struct field *field)
{
    enum wire_type wire = type_infos[field->type].wire;

    return field->label == LABEL_REPEATED && wire != WIRE_SIZED && wire != WIRE_GROUP;
}

static inline bool enum_is_closed(const struct enumeration *enumeration)
{
    return enumeration->decl.features[FEATURE_ENUM_TYPE] == ENUM_CLOSED;
}

#endif
