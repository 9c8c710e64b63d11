/* Checks constants against types: defaults, and the values of options. */
#include "check/compiler.h"

#include <inttypes.h>
#include <math.h>
#include <strings.h>

static bool refuse(struct compiler *compiler, const struct value *value, const char *wanted)
{
    report_error(&compiler->report, value->at, "expected %s", wanted);
    return false;
}

static bool check_integer(struct compiler *compiler, const struct value *value,
                          const struct type_info *type)
{
    uint64_t most = UINT64_MAX >> (64 - type->integer_bits + type->is_signed);

    if (value->kind != VALUE_INTEGER)
        return refuse(compiler, value, "an integer");
    if (value->too_large || (value->negative && !type->is_signed) ||
        value->integer > most + value->negative)
        return refuse(compiler, value,
                      format("an integer from %s%" PRIu64 " to %" PRIu64,
                             type->is_signed ? "-" : "", type->is_signed ? most + 1 : 0, most));
    return true;
}

static bool is_real(const struct value *value, bool in_text)
{
    const char *word = text_string(&value->text);

    if (value->kind != VALUE_WORD)
        return value->kind == VALUE_INTEGER || value->kind == VALUE_REAL;
    if (!in_text)
        return same(word, "inf") || same(word, "nan");
    return !strcasecmp(word, "inf") || !strcasecmp(word, "infinity") || !strcasecmp(word, "nan");
}

static bool is_bool(const struct value *value, bool in_text)
{
    if (value->negative)
        return false;
    if (value->kind == VALUE_INTEGER)
        return in_text && value->integer <= 1;
    return value->kind == VALUE_WORD &&
           options_position(text_string(&value->text),
                            in_text ? "true false True False t f" : "true false") >= 0;
}

bool value_check_scalar(struct compiler *compiler, const struct value *value, enum type type,
                        bool in_text)
{
    if (type_infos[type].integer_bits)
        return check_integer(compiler, value, &type_infos[type]);
    if (type == TYPE_FLOAT || type == TYPE_DOUBLE)
        return is_real(value, in_text) || refuse(compiler, value, "a number");
    if (type == TYPE_BOOL)
        return is_bool(value, in_text) || refuse(compiler, value, "true or false");
    return value->kind == VALUE_STRING || refuse(compiler, value, "a string in quotes");
}

double value_real(const struct value *value)
{
    double real = value->real;

    if (value->kind == VALUE_WORD)
        real = same(text_string(&value->text), "nan") ? NAN : INFINITY;
    return value->negative ? -real : real;
}

const struct enum_value *value_find_enum(struct compiler *compiler, const struct value *value,
                                         const struct enumeration *enumeration)
{
    struct guess guess = {.word = text_string(&value->text)};

    if (value->kind != VALUE_WORD || value->negative) {
        refuse(compiler, value, format("the name of a value of '%s'", enumeration->decl.full_name));
        return NULL;
    }
    const struct decl *decl = symbols_find(compiler, enumeration->decl.scope, guess.word);
    if (decl && decl->parent == &enumeration->decl)
        return AS(enum_value, decl);
    for (size_t i = 0; i < enumeration->values.count && !report_is_full(&compiler->report); i++)
        guess_offer(&guess, enumeration->values.items[i]->decl.name);
    report_error(&compiler->report, value->at, "'%s' has no value '%s'%s",
                 enumeration->decl.full_name, guess.word, guess_hint(&guess));
    return NULL;
}

static const struct field *find_extension(struct compiler *compiler, const struct decl *from,
                                          struct word name, const char *owner)
{
    const struct decl *decl = symbols_resolve(compiler, from, name, LOOKUP_ANY, "option");

    if (!decl)
        return NULL;
    const struct field *field = AS(field, decl);
    if (decl->kind != DECL_FIELD || !field_is_extension(field)) {
        report_error(&compiler->report, name.at, "the %s '%s' is not an extension",
                     decl_noun(decl->kind), decl->full_name);
        return NULL;
    }
    if (!same(field_extendee(field), owner)) {
        report_error(&compiler->report, name.at, "'%s' extends %s, but this needs one of %s",
                     decl->full_name, field_extendee(field), owner);
        return NULL;
    }
    return field;
}

const struct field *value_find_field(struct compiler *compiler, const struct decl *from,
                                     const struct option_part *part, const char *owner)
{
    struct guess guess = {.word = part->name.text};

    if (part->is_extension)
        return find_extension(compiler, from, part->name, owner);
    const struct decl *message = symbols_find(compiler, &compiler->root, owner);
    if (!message || message->kind != DECL_MESSAGE)
        return NULL; /* its name is a duplicate, which has been reported */
    const struct decl *decl = symbols_find(compiler, message, guess.word);
    if (decl && decl->kind == DECL_FIELD && !field_is_extension(AS(field, decl)))
        return AS(field, decl);
    list_for_each (field, AS(message, message)->fields) {
        if (report_is_full(&compiler->report))
            break;
        /* The text format calls a group by the name of its message. */
        if (field->type == TYPE_GROUP && &field->message->decl == decl)
            return field;
        guess_offer(&guess, field->decl.name);
    }
    report_error(&compiler->report, part->name.at, "'%s' has no field '%s'%s", owner, guess.word,
                 guess_hint(&guess));
    return NULL;
}

static bool is_reserved(struct compiler *compiler, const struct decl *message, const char *name)
{
    list_for_each (reserved, message->reserved_names) {
        if (table_add(&compiler->reserved_names, message, text_string(&reserved->text), reserved))
            break; /* an earlier call has added them */
    }
    return table_get(&compiler->reserved_names, message, name);
}

static void check_enum_number(struct compiler *compiler, const struct value *value,
                              const struct field *field)
{
    struct enumeration *enumeration = field->enumeration;
    struct table *numbers = &compiler->enum_numbers;

    /* To a proto2 field, every enum is closed. */
    if (!value_check_scalar(compiler, value, TYPE_INT32, true) ||
        (!enum_is_closed(enumeration) && field->decl.file->syntax != SYNTAX_PROTO2))
        return;
    if (!table_add(numbers, enumeration, "", enumeration)) {
        list_for_each (known, enumeration->values)
            table_add(numbers, enumeration, format("%" PRId64, known->number), known);
    }
    const char *number = format("%" PRId64, value_integer(value));
    if (!table_get(numbers, enumeration, number))
        report_error(&compiler->report, value->at, "'%s' has no value with the number %s",
                     enumeration->decl.full_name, number);
}

static void check_member(struct compiler *compiler, const struct decl *from, struct option *member,
                         const struct message *message, struct table *seen)
{
    const struct option_part *part = member->path.items[0];

    /* [host/pkg.Type] { ... } spells out the contents of an Any. */
    if (part->is_extension && strchr(part->name.text, '/'))
        return;
    if (!part->is_extension && is_reserved(compiler, &message->decl, part->name.text))
        return;
    const struct field *field = value_find_field(compiler, from, part, message->decl.full_name);
    if (!field)
        return;
    const struct decl *slot = field->oneof ? &field->oneof->decl : &field->decl;
    if (!field_is_repeated(field) && table_add(seen, slot, "", member))
        report_error(&compiler->report, member->at, "the %s '%s' is already set",
                     decl_noun(slot->kind), slot->name);
    if (member->value->kind == VALUE_LIST && field_is_repeated(field)) {
        list_for_each (item, member->value->items)
            value_check(compiler, from, item, field, true);
    } else {
        value_check(compiler, from, member->value, field, true);
    }
}

static void check_message(struct compiler *compiler, const struct decl *from,
                          const struct value *value, const struct message *message)
{
    struct table seen = {0};

    if (value->kind != VALUE_MESSAGE) {
        refuse(compiler, value, format("a {...} value of '%s'", message->decl.full_name));
        return;
    }
    list_for_each (member, value->members)
        check_member(compiler, from, member, message, &seen);
    list_for_each (field, message->required) {
        if (report_is_full(&compiler->report))
            break;
        if (!table_get(&seen, &field->decl, ""))
            report_error(&compiler->report, value->at, "the required field '%s' is missing",
                         field->decl.name);
    }
}

void value_check(struct compiler *compiler, const struct decl *from, const struct value *value,
                 const struct field *field, bool in_text)
{
    if (field->message)
        check_message(compiler, from, value, field->message);
    else if (field->enumeration && in_text && value->kind == VALUE_INTEGER)
        check_enum_number(compiler, value, field);
    else if (field->enumeration)
        value_find_enum(compiler, value, field->enumeration);
    else if (field->type != TYPE_UNRESOLVED)
        value_check_scalar(compiler, value, field->type, in_text);
}
