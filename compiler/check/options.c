/* Checks options, and notes those that change the generated code. */
#include "check/compiler.h"

/* By number within each target, which is the order in which descriptors list them. */
const struct builtin_option builtin_options[] = {
    {DECL_FILE, "java_package", 1, TYPE_STRING, NULL},
    {DECL_FILE, "java_outer_classname", 8, TYPE_STRING, NULL},
    {DECL_FILE, "optimize_for", 9, TYPE_ENUM, "- SPEED CODE_SIZE LITE_RUNTIME"},
    {DECL_FILE, "java_multiple_files", 10, TYPE_BOOL, NULL},
    {DECL_FILE, "go_package", 11, TYPE_STRING, NULL},
    {DECL_FILE, "cc_generic_services", 16, TYPE_BOOL, NULL},
    {DECL_FILE, "java_generic_services", 17, TYPE_BOOL, NULL},
    {DECL_FILE, "py_generic_services", 18, TYPE_BOOL, NULL},
    {DECL_FILE, "java_generate_equals_and_hash", 20, TYPE_BOOL, NULL},
    {DECL_FILE, "deprecated", 23, TYPE_BOOL, NULL},
    {DECL_FILE, "java_string_check_utf8", 27, TYPE_BOOL, NULL},
    {DECL_FILE, "cc_enable_arenas", 31, TYPE_BOOL, NULL},
    {DECL_FILE, "objc_class_prefix", 36, TYPE_STRING, NULL},
    {DECL_FILE, "csharp_namespace", 37, TYPE_STRING, NULL},
    {DECL_FILE, "swift_prefix", 39, TYPE_STRING, NULL},
    {DECL_FILE, "php_class_prefix", 40, TYPE_STRING, NULL},
    {DECL_FILE, "php_namespace", 41, TYPE_STRING, NULL},
    {DECL_FILE, "php_generic_services", 42, TYPE_BOOL, NULL},
    {DECL_FILE, "php_metadata_namespace", 44, TYPE_STRING, NULL},
    {DECL_FILE, "ruby_package", 45, TYPE_STRING, NULL},
    {DECL_MESSAGE, "message_set_wire_format", 1, TYPE_BOOL, NULL},
    {DECL_MESSAGE, "no_standard_descriptor_accessor", 2, TYPE_BOOL, NULL},
    {DECL_MESSAGE, "deprecated", 3, TYPE_BOOL, NULL},
    {DECL_MESSAGE, "map_entry", 7, TYPE_BOOL, NULL},
    {DECL_MESSAGE, "deprecated_legacy_json_field_conflicts", 11, TYPE_BOOL, NULL},
    {DECL_FIELD, "ctype", 1, TYPE_ENUM, "STRING CORD STRING_PIECE"},
    {DECL_FIELD, "packed", 2, TYPE_BOOL, NULL},
    {DECL_FIELD, "deprecated", 3, TYPE_BOOL, NULL},
    {DECL_FIELD, "lazy", 5, TYPE_BOOL, NULL},
    {DECL_FIELD, "jstype", 6, TYPE_ENUM, "JS_NORMAL JS_STRING JS_NUMBER"},
    {DECL_FIELD, "weak", 10, TYPE_BOOL, NULL},
    {DECL_FIELD, "unverified_lazy", 15, TYPE_BOOL, NULL},
    {DECL_FIELD, "debug_redact", 16, TYPE_BOOL, NULL},
    {DECL_FIELD, "retention", 17, TYPE_ENUM,
     "RETENTION_UNKNOWN RETENTION_RUNTIME RETENTION_SOURCE"},
    {DECL_FIELD, "targets", 19, TYPE_MESSAGE, NULL},
    {DECL_FIELD, "edition_defaults", 20, TYPE_MESSAGE, NULL},
    {DECL_FIELD, "feature_support", 22, TYPE_MESSAGE, NULL},
    {DECL_ENUM, "allow_alias", 2, TYPE_BOOL, NULL},
    {DECL_ENUM, "deprecated", 3, TYPE_BOOL, NULL},
    {DECL_ENUM, "deprecated_legacy_json_field_conflicts", 6, TYPE_BOOL, NULL},
    {DECL_ENUM_VALUE, "deprecated", 1, TYPE_BOOL, NULL},
    {DECL_ENUM_VALUE, "debug_redact", 3, TYPE_BOOL, NULL},
    {DECL_ENUM_VALUE, "feature_support", 4, TYPE_MESSAGE, NULL},
    {DECL_SERVICE, "deprecated", 33, TYPE_BOOL, NULL},
    {DECL_METHOD, "deprecated", 33, TYPE_BOOL, NULL},
    {DECL_METHOD, "idempotency_level", 34, TYPE_ENUM,
     "IDEMPOTENCY_UNKNOWN NO_SIDE_EFFECTS IDEMPOTENT"},
    {DECL_RANGE, "declaration", 2, TYPE_MESSAGE, NULL},
    {DECL_RANGE, "verification", 3, TYPE_ENUM, "DECLARATION UNVERIFIED"},
    {0},
};

const char *options_message_name(enum decl_kind kind)
{
    static const char *const names[DECL_EXTEND + 1] = {
        [DECL_FILE] = "google.protobuf.FileOptions",
        [DECL_MESSAGE] = "google.protobuf.MessageOptions",
        [DECL_FIELD] = "google.protobuf.FieldOptions",
        [DECL_ONEOF] = "google.protobuf.OneofOptions",
        [DECL_ENUM] = "google.protobuf.EnumOptions",
        [DECL_ENUM_VALUE] = "google.protobuf.EnumValueOptions",
        [DECL_SERVICE] = "google.protobuf.ServiceOptions",
        [DECL_METHOD] = "google.protobuf.MethodOptions",
        [DECL_RANGE] = "google.protobuf.ExtensionRangeOptions",
    };

    return names[kind];
}

int options_position(const char *word, const char *words)
{
    for (int position = 0; *words; position++) {
        size_t size = strcspn(words, " ");

        if (strlen(word) == size && starts_with(words, word))
            return position;
        words += size + (words[size] == ' ');
    }
    return -1;
}

int options_choose(struct compiler *compiler, const struct value *value, const char *words)
{
    bool is_word = value->kind == VALUE_WORD && !value->negative;
    int position = is_word ? options_position(text_string(&value->text), words) : -1;

    if (position < 0)
        report_error(&compiler->report, value->at, "expected one of: %s",
                     words + strspn(words, "- "));
    return position;
}

/*
 * `seen` holds what the declaration's options have set so far, as a tree: an entry's value is the
 * owner of the entries for its fields. Returns that value, which is `mark` if the entry is new.
 */
static void *note_set(struct table *seen, const void *owner, const char *name, void *mark)
{
    void *earlier = table_add(seen, owner, name, mark);

    return earlier ? earlier : mark;
}

static void check_set_once(struct compiler *compiler, struct table *seen, const void *owner,
                           const char *name, struct option *option)
{
    if (table_add(seen, owner, name, option))
        report_error(&compiler->report, option->at, "this option is already set");
}

/* Without presence, a field that is given its zero is not set. */
static bool leaves_unset(const struct field *field, const struct value *value)
{
    if (field->decl.features[FEATURE_PRESENCE] != PRESENCE_IMPLICIT || field->oneof ||
        field->message || field->label == LABEL_OPTIONAL)
        return false;
    const char *text = text_string(&value->text);
    if (value->kind == VALUE_STRING)
        return !value->text.size;
    if (value->kind != VALUE_WORD)
        return value->real == 0;
    if (field->enumeration && field->enumeration->values.count)
        return same(text, field->enumeration->values.items[0]->decl.name);
    return options_position(text, "false False f") >= 0;
}

static void note_members(const struct compiler *compiler, struct table *seen, const void *owner,
                         const struct message *message, const struct value *value)
{
    list_for_each (member, value->members) {
        const struct option_part *part = member->path.items[0];
        const struct decl *decl = symbols_find(compiler, &message->decl, part->name.text);

        if (part->is_extension || !decl || decl->kind != DECL_FIELD ||
            leaves_unset(AS(field, decl), member->value))
            continue;
        const void *entry = note_set(seen, owner, decl->full_name, member);
        if (AS(field, decl)->message)
            note_members(compiler, seen, entry, AS(field, decl)->message, member->value);
    }
}

static void read_default(struct compiler *compiler, struct field *field, const struct value *value)
{
    const char *refusal = NULL;

    if (field->decl.file->syntax == SYNTAX_PROTO3)
        refusal = "proto3 has no default values";
    else if (field_is_repeated(field))
        refusal = "a repeated field cannot have a default";
    else if (field->message)
        refusal = "a message field cannot have a default";
    else if (field->decl.features[FEATURE_PRESENCE] == PRESENCE_IMPLICIT && !field->oneof &&
             !field_is_extension(field))
        refusal = "a field with implicit presence cannot have a default";

    if (refusal)
        report_error(&compiler->report, value->at, "%s", refusal);
    else if (field->enumeration)
        field->default_enum_value = value_find_enum(compiler, value, field->enumeration);
    else if (field->type != TYPE_UNRESOLVED)
        value_check_scalar(compiler, value, field->type, false);
    field->default_value = value;
}

static void read_json_name(struct compiler *compiler, struct field *field,
                           const struct value *value)
{
    if (field_is_extension(field))
        report_error(&compiler->report, value->at, "an extension cannot have a json_name");
    else if (value_check_scalar(compiler, value, TYPE_STRING, false))
        field->json_name = text_string(&value->text);
}

/* A name that is not known may be newer than this list, so it only draws a warning. */
static const struct builtin_option *find_builtin(struct compiler *compiler, const struct decl *decl,
                                                 struct word name)
{
    struct guess guess = {.word = name.text};

    for (const struct builtin_option *builtin = builtin_options; builtin->name; builtin++) {
        if (builtin->target == decl->kind && same(builtin->name, name.text))
            return builtin;
        if (builtin->target == decl->kind)
            guess_offer(&guess, builtin->name);
    }
    if (decl->kind == DECL_FIELD) {
        guess_offer(&guess, "default");
        guess_offer(&guess, "json_name");
    }
    report_warning(&compiler->report, name.at, "ignoring the unknown %s option '%s'%s",
                   decl_noun(decl->kind), name.text, guess_hint(&guess));
    return NULL;
}

static void read_builtin(struct compiler *compiler, struct decl *decl, struct option *option,
                         struct table *seen)
{
    struct word name = option->path.items[0]->name;

    if (same(name.text, "features"))
        return;
    if (decl->kind == DECL_FIELD && same(name.text, "default")) {
        read_default(compiler, AS(field, decl), option->value);
    } else if (decl->kind == DECL_FIELD && same(name.text, "json_name")) {
        read_json_name(compiler, AS(field, decl), option->value);
    } else {
        const struct builtin_option *builtin = find_builtin(compiler, decl, name);

        if (!builtin || builtin->type == TYPE_MESSAGE)
            return;
        if (builtin->type == TYPE_ENUM)
            options_choose(compiler, option->value, builtin->values);
        else
            value_check_scalar(compiler, option->value, builtin->type, false);
    }
    if (option->path.count > 1)
        report_error(&compiler->report, option->at, "the option '%s' has no fields", name.text);
    check_set_once(compiler, seen, NULL, name.text, option);
}

static void read_custom(struct compiler *compiler, struct decl *decl, struct option *option,
                        struct table *seen)
{
    const struct field *field = NULL;
    const void *owner = decl;

    list_for_each (part, option->path) {
        if (field && (!field->message || field_is_repeated(field))) {
            report_error(&compiler->report, part->name.at,
                         field->message ? "'%s' is repeated, so it takes whole {...} values"
                                        : "'%s' has no fields",
                         field->decl.name);
            return;
        }
        if (field)
            owner = note_set(seen, owner, field->decl.full_name, part);
        field = value_find_field(compiler, decl, part,
                                 field ? field->message->decl.full_name
                                       : options_message_name(decl->kind));
        if (!field)
            return;
    }
    if (!field)
        return;
    value_check(compiler, decl, option->value, field, false);
    if (!field_is_repeated(field))
        check_set_once(compiler, seen, owner, field->decl.full_name, option);
    if (field->message && !field_is_repeated(field))
        note_members(compiler, seen, option, field->message, option->value);
    if (decl->kind == DECL_FIELD && same(field->decl.full_name, "shunt.bulk"))
        AS(field, decl)->is_bulk = same(text_string(&option->value->text), "true");
}

void options_interpret(struct compiler *compiler, struct file *file)
{
    list_for_each (decl, file->decls) {
        struct table seen = {0};

        list_for_each (option, decl->options) {
            if (option->path.items[0]->is_extension)
                read_custom(compiler, decl, option, &seen);
            else
                read_builtin(compiler, decl, option, &seen);
        }
    }
}
