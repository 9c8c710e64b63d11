/*
 * Each message's writer and reader. They spell out the usual form of the usual fields with the
 * steps in <shunt/wire.h>, and pass whatever else comes to the table-driven codec.
 */
#include "emit/emit.h"

#include <inttypes.h>

enum {
    /* The largest number whose key takes two bytes. */
    SHORT_KEY_MAX = 2047,
    /* A C compiler's time grows with the code, so further fields of a file only get tables. */
    FIELDS_PER_FILE_MAX = 1000,
    FIELDS_PER_MESSAGE_MAX = 200,
};

/* One field, with the C expressions that its code is made of. */
struct site {
    const struct field *field;
    const struct decl *message;
    enum shape shape;
    const char *member; /* m->name */
    const char *table;  /* &M_fields[i] */
    size_t seen_index;
};

static struct site site_of(const struct message *message, size_t index)
{
    const struct field *field = message->by_number.items[index];
    struct site site = {
        .field = field,
        .message = &message->decl,
        .shape = field_shape(field),
        .member = format("m->%s", field->decl.c_member),
        .table = format("&%s[%zu]", names_helper(&message->decl, "fields"), index),
    };

    for (size_t i = 0; site.shape == SHAPE_REQUIRED && i < index; i++)
        site.seen_index += field_shape(message->by_number.items[i]) == SHAPE_REQUIRED;
    return site;
}

static enum wire_type wire_of(const struct field *field)
{
    return field_is_packed(field) ? WIRE_SIZED : type_infos[field->type].wire;
}

/* The key's bytes as a little-endian number. */
static unsigned tag_of(const struct field *field)
{
    unsigned key = (unsigned)field->number << 3 | wire_of(field);

    return key < 0x80 ? key : (key & 0x7f) | 0x80 | (key >> 7) << 8;
}

static bool is_usual(const struct field *field)
{
    return field->number <= SHORT_KEY_MAX && !field->is_bulk && !field_is_group(field);
}

/* `which` is "write" or "read". Those of another file are static there. */
static const char *function_of(const struct field *field, const char *which)
{
    const struct decl *type = &field->message->decl;

    if (type->file == field->decl.file)
        return names_helper(type, which);
    return format("%s.%s", names_helper(type, "type"), which);
}

static const char *put_value(const struct field *field, const char *value)
{
    unsigned tag = tag_of(field);

    if (field->message)
        return format("shunt_put_message(e, 0x%02x, %s, %s, p, end)", tag,
                      function_of(field, "write"), value);
    switch (field->type) {
    case TYPE_STRING:
    case TYPE_BYTES:
        return format("shunt_put_%s(e, 0x%02x, %s.data, %s.size, p, end)",
                      field_checks_utf8(field) ? "text" : "bytes", tag, value, value);
    case TYPE_SINT32:
    case TYPE_SINT64:
        return format("shunt_put_varint(e, 0x%02x, shunt_zigzag(%s), p, end)", tag, value);
    default:
        if (wire_of(field) == WIRE_VARINT)
            return format("shunt_put_varint(e, 0x%02x, (uint64_t)%s, p, end)", tag, value);
        return format("shunt_put_fixed(e, 0x%02x, &%s, sizeof %s, p, end)", tag, value, value);
    }
}

/* NULL for a field that is always written. */
static const char *presence_test(const struct site *site)
{
    const struct field *field = site->field;

    if (site->shape == SHAPE_REQUIRED || site->shape == SHAPE_ALWAYS)
        return NULL;
    if (site->shape == SHAPE_OPTIONAL)
        return format("m->%s", names_helper(&field->decl, "has"));
    if (field->oneof)
        return format("m->%s == %s", field->oneof->decl.c_member, field->decl.c_name);
    if (field_is_repeated(field))
        return format("%s.count", site->member);
    if (field->type == TYPE_STRING || field->type == TYPE_BYTES)
        return format("%s.size", site->member);
    /* By its bits, since -0.0 is not the default. */
    if (field->type == TYPE_FLOAT || field->type == TYPE_DOUBLE)
        return format("shunt_load%d(&%s)", field->type == TYPE_FLOAT ? 32 : 64, site->member);
    return site->member;
}

static void emit_put(struct text *out, const struct site *site)
{
    const struct field *field = site->field;
    const char *test = presence_test(site), *value = site->member;
    const char *step = format("shunt_put_field(e, %s, m, p, end)", site->table);

    if (!is_usual(field) || (field_is_packable(field) && !field_is_packed(field)) ||
        (field->message && site->shape == SHAPE_REQUIRED)) {
        /* The tables do it. */
    } else if (field_is_packed(field)) {
        step = format("shunt_put_packed(e, 0x%02x, %s, m, p, end)", tag_of(field), site->table);
    } else if (field_is_repeated(field)) {
        text_printf(out, "    for (size_t i = 0; i < %s.count; i++)\n    ", value);
        step = put_value(field, format("%s%s.items[i]", field->message ? "&" : "", value));
        test = NULL;
    } else {
        if (field->message && test != site->member)
            value = format("%s ? %s : &%s", value, value,
                           names_helper(&field->message->decl, "defaults"));
        step = put_value(field, value);
    }
    if (test)
        text_printf(out, "    if (%s)\n    ", test);
    text_printf(out, "    p = %s;\n", step);
}

static void emit_writer(struct text *out, const struct message *message, bool specialise)
{
    const struct decl *decl = &message->decl;

    emit_wrapped(out, decl,
                 "\nstatic uint8_t *@write(shunt_encoder *e, const void *message, uint8_t *p, "
                 "uint8_t *end)\n{\n");
    if (!specialise) {
        emit(out, decl, "    return shunt_put_fields(e, &@type, message, p, end);\n}\n");
        return;
    }
    emit(out, decl, "    const @ *m = (const @ *)message;\n\n");
    for (size_t i = 0; i < message->by_number.count; i++) {
        struct site site = site_of(message, i);

        emit_put(out, &site);
    }
    if (!message->is_map_entry)
        text_add(out, "    if (SHUNT_UNLIKELY(m->_unknown))\n"
                      "        p = shunt_put_unknown(e, m->_unknown, p, end);\n");
    text_add(out, "    return p;\n}\n");
}

/* Whether an enum's numbers have no gaps, so that one comparison checks a value. */
static bool is_dense(const struct enumeration *enumeration)
{
    for (size_t i = 1; i < enumeration->by_number.count; i++) {
        if (enumeration->by_number.items[i]->number >
            enumeration->by_number.items[i - 1]->number + 1)
            return false;
    }
    return true;
}

static bool checks_enum(const struct field *field)
{
    return field->enumeration && enum_is_closed(field->enumeration);
}

static bool has_reader(const struct field *field)
{
    if (!is_usual(field))
        return false;
    if (field_is_packable(field))
        return field_is_packed(field);
    return !checks_enum(field) || is_dense(field->enumeration);
}

static void emit_get_varint(struct text *out, const struct site *site, const char *from)
{
    const struct field *field = site->field;
    const char *value = "v.value";

    text_printf(out, "            v = shunt_get_varint(%s);\n", from);
    if (checks_enum(field)) {
        int64_t least = field->enumeration->by_number.items[0]->number;
        int64_t most =
            field->enumeration->by_number.items[field->enumeration->values.count - 1]->number;

        text_printf(out,
                    "            if ((uint64_t)((uint32_t)v.value - %" PRIu32 "u) > %" PRId64 ")\n"
                    "                break;\n",
                    (uint32_t)least, most - least);
    }
    if (field->type == TYPE_SINT32 || field->type == TYPE_SINT64)
        value = format("shunt_unzigzag(%sv.value)", field->type == TYPE_SINT32 ? "(uint32_t)" : "");
    text_printf(out, "            %s = (%s)%s;\n            p = v.next;\n", site->member,
                field_c_type(field), value);
}

/* For a field that is not a varint. `from` is the position after the key. */
static const char *get_value(const struct site *site, const char *from)
{
    const struct field *field = site->field;

    if (field_is_packed(field))
        return format("shunt_get_packed(d, &@type, %s, m, %s, end)", site->table, from);
    if (field_is_repeated(field))
        return format("shunt_get_run(d, &@type, %s, m, %s, end)", site->table, from);
    if (field->message)
        return format("shunt_get_message(d, %s, &%s, sizeof *%s, &%s, %s, end)",
                      function_of(field, "read"), names_helper(&field->message->decl, "defaults"),
                      site->member, site->member, from);
    if (field->type == TYPE_STRING)
        return format("shunt_get_text(d, &%s, %s, %s, end)", site->member,
                      field_checks_utf8(field) ? "true" : "false", from);
    if (field->type == TYPE_BYTES)
        return format("shunt_get_bytes(&%s, %s, end)", site->member, from);
    return format("shunt_get_fixed(&%s, sizeof %s, %s)", site->member, site->member, from);
}

static void emit_get(struct text *out, const struct site *site)
{
    const struct field *field = site->field;
    const char *from = tag_of(field) < 0x80 ? "p + 1" : "p + 2";
    enum wire_type wire = wire_of(field);

    text_printf(out,
                "        case %" PRId64 ":\n"
                "            if (!shunt_is_at(p, 0x%02x))\n"
                "                break;\n",
                field->number, tag_of(field));
    if (field->oneof && field->message)
        text_printf(out, "            if (m->%s != %s)\n                %s = NULL;\n",
                    field->oneof->decl.c_member, field->decl.c_name, site->member);
    if (wire == WIRE_VARINT)
        emit_get_varint(out, site, from);
    else
        emit(out, site->message, "            p = %s;\n", get_value(site, from));
    if (wire == WIRE_VARINT || wire == WIRE_SIZED)
        emit(out, site->message,
             "            if (SHUNT_UNLIKELY(!p))\n"
             "                return shunt_get_fail(d, &@type, %" PRId64 ");\n",
             field->number);
    if (site->shape == SHAPE_OPTIONAL)
        emit(out, &field->decl, "            m->@has = true;\n");
    if (site->shape == SHAPE_REQUIRED)
        text_printf(out, "            m->_seen[%zu] = true;\n", site->seen_index);
    if (field->oneof)
        emit(out, &field->decl, "            m->%s = @;\n", field->oneof->decl.c_member);
}

/* Fields mostly come in order, so each case looks for the next and falls through to it. */
static void emit_cases(struct text *out, const struct message *message)
{
    const struct field *previous = NULL;

    for (size_t i = 0; i < message->by_number.count; i++) {
        struct site site = site_of(message, i);

        if (!has_reader(site.field))
            continue;
        if (previous && previous->oneof && previous->oneof == site.field->oneof)
            text_add(out, "            continue;\n");
        else if (previous)
            text_printf(out,
                        "            if (p >= end || !shunt_is_at(p, 0x%02x))\n"
                        "                continue;\n"
                        "            SHUNT_FALLTHROUGH;\n",
                        tag_of(site.field));
        emit_get(out, &site);
        previous = site.field;
    }
    text_add(out, "            continue;\n        default:\n            break;\n");
}

static void emit_reader(struct text *out, const struct message *message, bool specialise)
{
    const struct decl *decl = &message->decl;
    const struct field *first = NULL;
    bool has_varints = false;

    list_for_each (field, message->by_number) {
        first = !first && has_reader(field) ? field : first;
        has_varints |= has_reader(field) && wire_of(field) == WIRE_VARINT;
    }
    emit_wrapped(out, decl,
                 "\nstatic uint8_t *@read(shunt_decoder *d, void *message, uint8_t *p, "
                 "uint8_t *end)\n{\n");
    if (!specialise || !first) {
        emit(out, decl, "    return shunt_get_fields(d, &@type, message, p, end);\n}\n");
        return;
    }
    emit(out, decl,
         "    @ *m = (@ *)message;\n%s\n"
         "    while (p < end) {\n"
         "        switch (shunt_peek(p, 0x%02x, %" PRId64 ")) {\n",
         has_varints ? "    shunt_varint v;\n" : "", tag_of(first), first->number);
    emit_cases(out, message);
    emit(out, decl,
         "        }\n"
         "        p = shunt_get_field(d, &@type, m, p, end);\n"
         "        if (!p)\n"
         "            return NULL;\n"
         "    }\n"
         "    return SHUNT_LIKELY(p == end) ? p : shunt_get_fail(d, &@type, 0);\n}\n");
}

void emit_codecs(struct text *out, const struct file *file)
{
    bool wants_tables = decl_option_is(&file->decl, "optimize_for", "CODE_SIZE");
    size_t budget = FIELDS_PER_FILE_MAX;

    decl_for_each (decl, DECL_MESSAGE, file->decls) {
        size_t count = AS(message, decl)->fields.count;
        bool specialise = !wants_tables && count <= budget && count <= FIELDS_PER_MESSAGE_MAX;

        budget -= specialise ? count : 0;
        emit_writer(out, AS(message, decl), specialise);
        emit_reader(out, AS(message, decl), specialise);
    }
}
