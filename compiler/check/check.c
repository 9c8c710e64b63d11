/* Refuses what parses but has no meaning, or is not part of the file's syntax. */
#include "check/compiler.h"

#include <ctype.h>

static bool in_map_entry(const struct field *field)
{
    const struct decl *parent = field->decl.parent;

    return parent->kind == DECL_MESSAGE && AS(message, parent)->is_map_entry;
}

static const char *label_fault(const struct field *field)
{
    enum syntax syntax = field->decl.file->syntax;

    if (field->label == LABEL_NONE)
        return syntax == SYNTAX_PROTO2 && !field->oneof && !field->is_map && !in_map_entry(field)
                   ? "a proto2 field starts with 'optional', 'required' or 'repeated'; for proto3, "
                     "begin the file with: syntax = \"proto3\";"
                   : NULL;
    if (field->oneof)
        return "a field of a oneof has no label";
    if (field->is_map)
        return "a map field has no label";
    if (field->label == LABEL_REPEATED)
        return NULL;
    if (syntax == SYNTAX_2023)
        return "editions have no such label; use features.field_presence";
    if (field->label == LABEL_REQUIRED && syntax == SYNTAX_PROTO3)
        return "proto3 has no required fields";
    if (field->label == LABEL_REQUIRED && field_is_extension(field))
        return "an extension cannot be required";
    return NULL;
}

static const char *map_fault(const struct field *field, struct span *at)
{
    const struct field *key = field->message->fields.items[0];
    const struct field *value = field->message->fields.items[1];

    if (field->oneof)
        return "a oneof cannot hold a map";
    if (field_is_extension(field))
        return "an extension cannot be a map";
    *at = key->type_name.at;
    if (key->type != TYPE_UNRESOLVED && !type_infos[key->type].integer_bits &&
        key->type != TYPE_BOOL && key->type != TYPE_STRING)
        return "a map's key must be an integer, a bool or a string";
    *at = value->type_name.at;
    if (value->enumeration && value->enumeration->values.count &&
        value->enumeration->values.items[0]->number != 0)
        return "an enum in a map must have 0 as its first value";
    return NULL;
}

static const char *type_fault(const struct field *field, struct span *at)
{
    enum syntax syntax = field->decl.file->syntax;

    if (field->is_map)
        return map_fault(field, at);
    if (field->type == TYPE_GROUP && syntax != SYNTAX_PROTO2)
        return "only proto2 has groups; use a message";
    if (field->type == TYPE_GROUP && !isupper((unsigned char)field->type_name.text[0]))
        return "a group's name must start with a capital letter";
    if (field->extendee &&
        decl_option_is(&field->extendee->decl, "message_set_wire_format", "true") &&
        (field->type != TYPE_MESSAGE || field_is_repeated(field)))
        return "an extension of a message set must be an optional message";
    if (!field->enumeration || !enum_is_closed(field->enumeration))
        return NULL;
    if (syntax == SYNTAX_PROTO3)
        return "proto3 cannot use a closed enum, such as one from proto2";
    if (field->decl.features[FEATURE_PRESENCE] == PRESENCE_IMPLICIT && !field->oneof &&
        field->label != LABEL_REPEATED && !field_is_extension(field))
        return "a field with implicit presence cannot be of a closed enum";
    return NULL;
}

static const char *option_fault(const struct field *field)
{
    const struct decl *decl = &field->decl;

    if (decl_option(decl, "packed") && decl->file->syntax == SYNTAX_2023)
        return "editions have no 'packed'; use features.repeated_field_encoding";
    if (decl_option_is(decl, "packed", "true") && !field_is_packable(field))
        return "only repeated numbers, bools and enums can be packed";
    if ((decl_option_is(decl, "lazy", "true") || decl_option_is(decl, "unverified_lazy", "true")) &&
        field->type != TYPE_MESSAGE)
        return "only a message field can be lazy";
    if (decl_option(decl, "jstype") && !decl_option_is(decl, "jstype", "JS_NORMAL") &&
        type_infos[field->type].integer_bits != 64)
        return "only a 64-bit integer can have a jstype";
    return NULL;
}

static bool holds_strings(const struct field *field)
{
    if (!field->is_map)
        return field->type == TYPE_STRING;
    return holds_strings(field->message->fields.items[0]) ||
           holds_strings(field->message->fields.items[1]);
}

static const char *feature_fault(const struct field *field)
{
    const uint8_t *own = field->decl.own_features;

    if (in_map_entry(field))
        return NULL;
    if (own[FEATURE_PRESENCE] &&
        (field->oneof || field_is_repeated(field) || field_is_extension(field)))
        return "field_presence cannot be set in a oneof, on a repeated field or on an extension";
    if (own[FEATURE_PRESENCE] == PRESENCE_IMPLICIT && field->message)
        return "a message field cannot have implicit presence";
    if (own[FEATURE_REPEATED_ENCODING] && !field_is_repeated(field))
        return "only a repeated field can have a repeated_field_encoding";
    if (own[FEATURE_REPEATED_ENCODING] == REPEATED_PACKED && !field_is_packable(field))
        return "only repeated numbers, bools and enums can be packed";
    if (own[FEATURE_UTF8] && !holds_strings(field))
        return "only strings can have a utf8_validation";
    if (own[FEATURE_MESSAGE_ENCODING] && (!field->message || field->is_map))
        return "only a message field can have a message_encoding";
    return NULL;
}

static bool extends_options(const struct field *field)
{
    for (enum decl_kind kind = DECL_FILE; kind <= DECL_RANGE; kind++) {
        if (options_message_name(kind) && same(options_message_name(kind), field_extendee(field)))
            return true;
    }
    return false;
}

static void refuse_if(struct compiler *compiler, struct span at, const char *fault)
{
    if (fault)
        report_error(&compiler->report, at, "%s", fault);
}

void check_bulk(struct compiler *compiler, const struct field *field)
{
    if (field->type != TYPE_BYTES)
        refuse_if(compiler, field->decl.at, "only a bytes field can be bulk");
    else if (field->default_value)
        refuse_if(compiler, field->decl.at, "a bulk field cannot have a default");
}

static void check_field(struct compiler *compiler, struct field *field)
{
    struct span at = field->type_name.at;

    refuse_if(compiler, field->label ? field->label_at : at, label_fault(field));
    if (field_is_extension(field)) {
        numbers_check_extension(compiler, field);
        if (field->extendee && field->decl.file->syntax == SYNTAX_PROTO3 && !extends_options(field))
            refuse_if(compiler, field->extendee_name.at, "proto3 can extend only options");
    }
    if (field->type == TYPE_UNRESOLVED)
        return;
    const char *fault = type_fault(field, &at);
    refuse_if(compiler, at, fault);
    refuse_if(compiler, field->decl.at, option_fault(field));
    refuse_if(compiler, field->decl.at, feature_fault(field));
    if (field->is_bulk)
        check_bulk(compiler, field);
}

static bool needs_distinct_json(const struct decl *decl)
{
    return decl->features[FEATURE_JSON] == JSON_ALLOW &&
           !decl_option_is(decl, "deprecated_legacy_json_field_conflicts", "true");
}

static void check_json_names(struct compiler *compiler, const struct message *message)
{
    struct table names = {0};

    list_for_each (field, message->fields) {
        const char *name = camel_case(field->decl.name, false);
        const struct field *other = table_add(&names, NULL, name, field);

        if (other && !same(other->decl.name, field->decl.name))
            report_error(&compiler->report, field->decl.at, "'%s' and '%s' are both '%s' in JSON",
                         other->decl.name, field->decl.name, name);
    }
}

/*
 * In a descriptor, each optional field of proto3 has a oneof, which avoids only fields and oneofs.
 */
static void name_implied_oneofs(struct compiler *compiler, const struct message *message)
{
    struct table names = {0};

    list_for_each (oneof, message->oneofs)
        table_add(&names, NULL, oneof->decl.name, oneof);
    list_for_each (field, message->fields)
        table_add(&names, NULL, field->decl.name, field);
    list_for_each (field, message->fields) {
        const char *name = field->decl.name;

        if (field->label != LABEL_OPTIONAL)
            continue;
        name = name[0] == '_' ? name : format("_%s", name);
        while (table_add(&names, NULL, name, field))
            name = format("X%s", name);
        field->implied_oneof = name;

        const struct decl *other = symbols_find(compiler, &message->decl, name);
        if (other)
            report_error(
                &compiler->report, other->at,
                "'%s' is already defined; the optional field '%s' declares a oneof of that name",
                other->full_name, field->decl.name);
    }
}

static void check_message(struct compiler *compiler, struct message *message)
{
    const struct decl *decl = &message->decl;

    numbers_check_message(compiler, message);
    if (decl->file->syntax == SYNTAX_PROTO3 && !compiler->report.errors)
        name_implied_oneofs(compiler, message);
    if (needs_distinct_json(decl))
        check_json_names(compiler, message);
    if (decl_option_is(decl, "map_entry", "true"))
        refuse_if(compiler, decl->at, "map_entry cannot be set by hand; use map<KEY, VALUE>");
    if (!decl_option_is(decl, "message_set_wire_format", "true"))
        return;
    if (decl->file->syntax == SYNTAX_PROTO3)
        refuse_if(compiler, decl->at, "proto3 has no message sets");
    else if (message->fields.count)
        refuse_if(compiler, decl->at, "a message set has only extensions, no fields");
}

/* What languages that drop the enum's own name and change the case would call a value. */
static const char *short_value_name(const char *enum_name, const char *name)
{
    const char *rest = name;
    struct text lower = {0};

    for (; *enum_name; enum_name++) {
        if (*enum_name == '_')
            continue;
        rest += strspn(rest, "_");
        if (tolower((unsigned char)*rest) != tolower((unsigned char)*enum_name))
            break;
        rest++;
    }
    if (*enum_name || !rest[strspn(rest, "_")])
        rest = name;
    for (; *rest; rest++)
        text_add_char(&lower, tolower((unsigned char)*rest));
    return camel_case(text_string(&lower), true);
}

static void check_value_names(struct compiler *compiler, const struct enumeration *enumeration)
{
    struct table names = {0};

    list_for_each (value, enumeration->values) {
        const char *name = short_value_name(enumeration->decl.name, value->decl.name);
        const struct enum_value *other = table_add(&names, NULL, name, value);

        if (other && other->number != value->number && !same(other->decl.name, value->decl.name))
            report_error(&compiler->report, value->decl.at,
                         "'%s' and '%s' differ only in case or by the enum's name",
                         other->decl.name, value->decl.name);
    }
}

static void check_enum(struct compiler *compiler, struct enumeration *enumeration)
{
    if (!enumeration->values.count)
        refuse_if(compiler, enumeration->decl.at, "an enum needs at least one value");
    else if (!enum_is_closed(enumeration) && enumeration->values.items[0]->number != 0)
        refuse_if(compiler, enumeration->values.items[0]->number_at,
                  "the first value of an open enum, as in proto3, must be 0");
    numbers_check_enum(compiler, enumeration);
    if (needs_distinct_json(&enumeration->decl))
        check_value_names(compiler, enumeration);
}

static void check_payload(struct compiler *compiler, const struct payload *payload)
{
    if (payload->message && payload->message->is_map_entry)
        refuse_if(compiler, payload->type_name.at, "a method cannot use the entry type of a map");
}

void check_file(struct compiler *compiler, struct file *file)
{
    list_for_each (decl, file->decls) {
        if (decl->kind == DECL_MESSAGE)
            check_message(compiler, AS(message, decl));
        if (decl->kind == DECL_ENUM)
            check_enum(compiler, AS(enumeration, decl));
        if (decl->kind == DECL_ONEOF && !AS(oneof, decl)->fields.count)
            refuse_if(compiler, decl->at, "a oneof needs at least one field");
        if (decl->kind == DECL_RANGE && file->syntax == SYNTAX_PROTO3)
            refuse_if(compiler, decl->at, "proto3 has no extension ranges");
        if (decl->kind == DECL_METHOD) {
            check_payload(compiler, &AS(method, decl)->request);
            check_payload(compiler, &AS(method, decl)->reply);
        }
    }
    /* After the messages, since an extension needs the ranges of the one that it extends. */
    decl_for_each (decl, DECL_FIELD, file->decls)
        check_field(compiler, AS(field, decl));
}
