#include "parse/tree.h"

#include <ctype.h>

const struct type_info type_infos[TYPE_END] = {
    [TYPE_DOUBLE] = {"double", "double", WIRE_FIXED64, 0, true},
    [TYPE_FLOAT] = {"float", "float", WIRE_FIXED32, 0, true},
    [TYPE_INT64] = {"int64", "int64_t", WIRE_VARINT, 64, true},
    [TYPE_UINT64] = {"uint64", "uint64_t", WIRE_VARINT, 64, false},
    [TYPE_INT32] = {"int32", "int32_t", WIRE_VARINT, 32, true},
    [TYPE_FIXED64] = {"fixed64", "uint64_t", WIRE_FIXED64, 64, false},
    [TYPE_FIXED32] = {"fixed32", "uint32_t", WIRE_FIXED32, 32, false},
    [TYPE_BOOL] = {"bool", "bool", WIRE_VARINT, 0, false},
    [TYPE_STRING] = {"string", "shunt_str", WIRE_SIZED, 0, false},
    [TYPE_GROUP] = {"group", NULL, WIRE_GROUP, 0, false},
    [TYPE_MESSAGE] = {"message", NULL, WIRE_SIZED, 0, false},
    [TYPE_BYTES] = {"bytes", "shunt_bytes", WIRE_SIZED, 0, false},
    [TYPE_UINT32] = {"uint32", "uint32_t", WIRE_VARINT, 32, false},
    [TYPE_ENUM] = {"enum", NULL, WIRE_VARINT, 0, true},
    [TYPE_SFIXED32] = {"sfixed32", "int32_t", WIRE_FIXED32, 32, true},
    [TYPE_SFIXED64] = {"sfixed64", "int64_t", WIRE_FIXED64, 64, true},
    [TYPE_SINT32] = {"sint32", "int32_t", WIRE_VARINT, 32, true},
    [TYPE_SINT64] = {"sint64", "int64_t", WIRE_VARINT, 64, true},
};

static const struct {
    const char *noun;
    size_t size;
} decl_infos[] = {
    [DECL_FILE] = {"file", sizeof(struct file)},
    [DECL_PACKAGE] = {"package", sizeof(struct decl)},
    [DECL_MESSAGE] = {"message", sizeof(struct message)},
    [DECL_FIELD] = {"field", sizeof(struct field)},
    [DECL_ONEOF] = {"oneof", sizeof(struct oneof)},
    [DECL_ENUM] = {"enum", sizeof(struct enumeration)},
    [DECL_ENUM_VALUE] = {"enum value", sizeof(struct enum_value)},
    [DECL_SERVICE] = {"service", sizeof(struct service)},
    [DECL_METHOD] = {"method", sizeof(struct method)},
    [DECL_RANGE] = {"extension range", sizeof(struct decl)},
    [DECL_EXTEND] = {"extend block", sizeof(struct decl)},
};

struct span span_join(struct span first, struct span last)
{
    return (struct span){first.source, first.begin, last.end};
}

const char *decl_noun(enum decl_kind kind)
{
    return decl_infos[kind].noun;
}

struct decl *decl_new(enum decl_kind kind, struct word name)
{
    struct decl *decl = allocate(decl_infos[kind].size);

    decl->kind = kind;
    decl->name = name.text;
    decl->at = name.at;
    return decl;
}

int64_t value_integer(const struct value *value)
{
    int64_t size =
        value->too_large || value->integer > INT64_MAX ? INT64_MAX : (int64_t)value->integer;

    return value->negative ? -size : size;
}

const char *camel_case(const char *name, bool capital)
{
    struct text text = {0};

    for (; *name; name++) {
        if (*name != '_')
            text_add_char(&text, capital ? toupper((unsigned char)*name) : *name);
        capital = *name == '_';
    }
    return text_string(&text);
}

struct field *field_new(struct word type_name, struct word name, const struct value *number)
{
    struct field *field = AS(field, decl_new(DECL_FIELD, name));

    field->type_name = type_name;
    field->number = value_integer(number);
    field->number_at = number->at;
    for (enum type type = TYPE_DOUBLE; type < TYPE_END; type++) {
        if (type_infos[type].c_type && same(type_infos[type].name, type_name.text))
            field->type = type;
    }
    return field;
}

struct field *group_new(struct decl *message, const struct value *number)
{
    char *lower = copy_text(message->name, strlen(message->name));

    for (char *c = lower; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    struct field *field = field_new((struct word){message->name, message->at},
                                    (struct word){lower, message->at}, number);
    field->type = TYPE_GROUP;
    field->message = AS(message, message);
    return field;
}

static void add_entry_field(struct decl *entry, struct word type, const char *name, uint64_t number)
{
    struct value value = {.kind = VALUE_INTEGER, .at = type.at, .integer = number};

    decl_add(entry, &field_new(type, (struct word){name, type.at}, &value)->decl);
}

struct field *map_new(struct word key, struct word value, struct word name,
                      const struct value *number)
{
    struct word entry_name = {format("%sEntry", camel_case(name.text, true)), name.at};
    struct decl *entry = decl_new(DECL_MESSAGE, entry_name);
    struct field *field = field_new(entry_name, name, number);

    AS(message, entry)->is_map_entry = true;
    add_entry_field(entry, key, "key", 1);
    add_entry_field(entry, value, "value", 2);
    field->is_map = true;
    field->type = TYPE_MESSAGE;
    field->message = AS(message, entry);
    return field;
}

static void adopt(struct decl *parent, struct decl *child)
{
    child->parent = parent;
    list_add(parent->children, child);
}

static void add_field(struct decl *parent, struct field *field)
{
    if (parent->kind == DECL_MESSAGE || parent->kind == DECL_FILE) {
        if (field->message)
            adopt(parent, &field->message->decl);
        if (!field_is_extension(field))
            list_add(AS(message, parent)->fields, field);
    }
    adopt(parent, &field->decl);
}

/* The fields of a oneof belong to its message. */
static void add_oneof(struct message *message, struct oneof *oneof)
{
    oneof->index = message->oneofs.count;
    list_add(message->oneofs, oneof);
    adopt(&message->decl, &oneof->decl);
    list_for_each (member, oneof->decl.children) {
        AS(field, member)->oneof = oneof;
        list_add(oneof->fields, AS(field, member));
        add_field(&message->decl, AS(field, member));
    }
    oneof->decl.children.count = 0;
}

void decl_add(struct decl *parent, struct decl *child)
{
    switch (child->kind) {
    case DECL_FIELD:
        add_field(parent, AS(field, child));
        return;
    case DECL_ONEOF:
        add_oneof(AS(message, parent), AS(oneof, child));
        return;
    case DECL_EXTEND:
        list_for_each (member, child->children) {
            AS(field, member)->extendee_name = (struct word){child->name, child->at};
            add_field(parent, AS(field, member));
        }
        return;
    case DECL_ENUM_VALUE:
        list_add(AS(enumeration, parent)->values, AS(enum_value, child));
        break;
    case DECL_METHOD:
        list_add(AS(service, parent)->methods, AS(method, child));
        break;
    default:
        break;
    }
    adopt(parent, child);
}

const struct value *decl_option(const struct decl *decl, const char *name)
{
    list_for_each (option, decl->options) {
        const struct option_part *part = option->path.items[0];

        if (option->path.count == 1 && !part->is_extension && same(part->name.text, name))
            return option->value;
    }
    return NULL;
}

bool decl_option_is(const struct decl *decl, const char *name, const char *word)
{
    const struct value *value = decl_option(decl, name);

    return value && value->kind == VALUE_WORD && same(text_string(&value->text), word);
}
