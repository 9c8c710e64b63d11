/*
 * The .shunt.c file's tables. Their initialisers have no designators, so that C++ takes them too.
 */
#include "emit/emit.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>

static const char *const shape_names[] = {
    [SHAPE_PLAIN] = "PLAIN",   [SHAPE_OPTIONAL] = "OPTIONAL", [SHAPE_REQUIRED] = "REQUIRED",
    [SHAPE_ONEOF] = "ONEOF",   [SHAPE_REPEATED] = "REPEATED", [SHAPE_MAP] = "MAP",
    [SHAPE_ALWAYS] = "ALWAYS",
};

static const char *kind_name(const struct field *field)
{
    char *name = format("%s", field->is_bulk          ? "bulk"
                              : field_is_group(field) ? "group"
                                                      : type_infos[field->type].name);

    for (char *c = name; *c; c++)
        *c = (char)toupper((unsigned char)*c);
    return name;
}

static void emit_enum_tables(struct text *out, const struct enumeration *enumeration)
{
    const struct decl *decl = &enumeration->decl;

    emit(out, decl, "\nstatic const shunt_enum_value @values[] = {\n");
    list_for_each (value, enumeration->by_number)
        emit(out, &value->decl, "    {\"%s\", @},\n", value->decl.name);
    emit(out, decl, "};\n\nconst shunt_enum_type @type = {\"%s\", @values, %zu, %s};\n",
         decl->full_name, enumeration->values.count,
         enum_is_closed(enumeration) ? "true" : "false");
}

static void emit_real(struct text *out, double real, bool is_float)
{
    const char *text = real_text(real, is_float);

    if (isnan(real))
        text_printf(out, "__builtin_nan%s(\"\")", is_float ? "f" : "");
    else if (strstr(text, "inf"))
        text_printf(out, "%s__builtin_inf%s()", real < 0 ? "-" : "", is_float ? "f" : "");
    else
        text_printf(out, "%s%s%s", text, strpbrk(text, ".e") ? "" : ".0", is_float ? "f" : "");
}

static void emit_scalar(struct text *out, const struct field *field, const struct value *value)
{
    if (field->type == TYPE_FLOAT || field->type == TYPE_DOUBLE)
        emit_real(out, value_real(value), field->type == TYPE_FLOAT);
    else if (field->type == TYPE_BOOL)
        text_add(out, text_string(&value->text));
    else if (value->negative && value->integer > INT64_MAX)
        text_add(out, "INT64_MIN");
    else
        text_printf(out, "%s%" PRIu64 "%s", value->negative ? "-" : "", value->integer,
                    type_infos[field->type].is_signed ? "" : "u");
}

static void emit_default(struct text *out, const struct field *field)
{
    const struct value *value = field->default_value;

    if (field_is_repeated(field)) {
        text_add(out, "{NULL, 0}");
    } else if (field->message) {
        text_add(out, "NULL");
    } else if (field->is_bulk) {
        text_add(out, "{\"\", 0, NULL, 0, NULL, NULL, 0}");
    } else if (field->enumeration) {
        const struct enum_value *first = field->enumeration->values.items[0];

        text_add(out, (value ? field->default_enum_value : first)->decl.c_name);
    } else if (type_infos[field->type].wire == WIRE_SIZED) {
        size_t size = value ? value->text.size : 0;

        text_add(out, field->type == TYPE_BYTES ? "{(const uint8_t *)" : "{");
        emit_string(out, value ? value->text.data : "", size);
        text_printf(out, ", %zu}", size);
    } else if (value) {
        emit_scalar(out, field, value);
    } else {
        text_add(out, field->type == TYPE_BOOL ? "false" : "0");
    }
}

static void emit_defaults(struct text *out, const struct message *message)
{
    emit(out, &message->decl, "\nconst @ @defaults = {\n");
    list_for_each (field, message->fields) {
        if (field->oneof && field != field->oneof->fields.items[0])
            continue;
        text_add(out, field->oneof                           ? "    0, {"
                      : field_shape(field) == SHAPE_OPTIONAL ? "    false, "
                                                             : "    ");
        emit_default(out, field);
        text_printf(out, "%s, /* %s */\n", field->oneof ? "}" : "",
                    field->oneof ? field->oneof->decl.name : field->decl.name);
    }
    if (!message->is_map_entry)
        text_printf(out, "    NULL,%s%s\n",
                    message_count_shape(message, SHAPE_MAP) ? " {NULL}," : "",
                    message_count_shape(message, SHAPE_REQUIRED) ? " {false}," : "");
    text_add(out, "};\n");
}

/* `before` counts the fields of the same shape with lower numbers. */
static const char *aux_member(const struct field *field, size_t before)
{
    switch (field_shape(field)) {
    case SHAPE_OPTIONAL:
        return names_helper(&field->decl, "has");
    case SHAPE_REQUIRED:
        return format("_seen[%zu]", before);
    case SHAPE_ONEOF:
        return field->oneof->decl.c_member;
    case SHAPE_MAP:
        return format("_index[%zu]", before);
    default:
        return NULL;
    }
}

static const char *type_address(const struct decl *decl)
{
    return decl ? format("&%s", names_helper(decl, "type")) : "NULL";
}

static void emit_fields(struct text *out, const struct message *message)
{
    const struct decl *decl = &message->decl;
    size_t counts[COUNT_OF(shape_names)] = {0};

    emit(out, decl, "\nstatic const shunt_field @fields[] = {\n");
    list_for_each (field, message->by_number) {
        enum shape shape = field_shape(field);
        const char *aux = aux_member(field, counts[shape]++);

        emit_wrapped(out, decl,
                     "    {\"%s\", %s, %s, %" PRId64 ", offsetof(@, %s), %s, SHUNT_KIND_%s, "
                     "SHUNT_SHAPE_%s, %s},\n",
                     field->decl.name, type_address(AS(decl, field->message)),
                     type_address(AS(decl, field->enumeration)), field->number,
                     field->decl.c_member, aux ? format("offsetof(@, %s)", aux) : "0",
                     kind_name(field), shape_names[shape],
                     field_is_packed(field)     ? "SHUNT_FIELD_PACKED"
                     : field_checks_utf8(field) ? "SHUNT_FIELD_UTF8"
                                                : "0");
    }
    text_add(out, "};\n");
}

static const char *type_flags(const struct message *message)
{
    const char *flags =
        format("%s%s%s", message->is_map_entry ? " | SHUNT_TYPE_MAP_ENTRY" : "",
               message->contents & CONTAINS_REQUIRED ? " | SHUNT_TYPE_HAS_REQUIRED" : "",
               message->contents & CONTAINS_BULK ? " | SHUNT_TYPE_HAS_BULK" : "");

    return *flags ? flags + strlen(" | ") : "0";
}

static void emit_message_tables(struct text *out, const struct message *message)
{
    const struct decl *decl = &message->decl;

    emit(out, decl, "\nstatic shunt_writer @write;\nstatic shunt_reader @read;\n");
    emit_defaults(out, message);
    if (message->fields.count)
        emit_fields(out, message);
    emit_wrapped(out, decl,
                 "\nconst shunt_message_type @type = {\n"
                 "    @write, @read, &@defaults, sizeof(@), %s,\n"
                 "    \"%s\", %s, %zu, %s, &%s,\n};\n",
                 type_flags(message), decl->full_name, message->fields.count ? "@fields" : "NULL",
                 message->fields.count, message->is_map_entry ? "0" : "offsetof(@, _unknown)",
                 decl->file->decl.c_name);
}

static void emit_file_tables(struct text *out, const struct file *file)
{
    const struct decl *decl = &file->decl;
    struct text descriptor = {0};

    emit_descriptor(&descriptor, file);
    emit(out, decl, "\nstatic const uint8_t @descriptor[] = {");
    for (size_t i = 0; i < descriptor.size; i++)
        text_printf(out, "%s%u,", i % 24 ? "" : "\n    ", (uint8_t)descriptor.data[i]);
    text_add(out, "\n};\n");
    if (file->uses.count) {
        emit(out, decl, "\nstatic const shunt_file *const @imports[] = {\n");
        list_for_each (used, file->uses)
            emit(out, &used->decl, "    &@,\n");
        text_add(out, "};\n");
    }
    emit(out, decl, "\nconst shunt_file @ = {\n    ");
    emit_string(out, decl->name, strlen(decl->name));
    emit(out, decl,
         ",\n    {@descriptor, %zu},\n    %s, %zu,\n    &shunt_runs_generated_code_1,\n};\n",
         descriptor.size, file->uses.count ? "@imports" : "NULL", file->uses.count);
}

void emit_source(struct text *out, const struct file *file)
{
    const char *header = path_base(output_name(file, ".shunt.h"));

    emit_banner(out, file);
    text_printf(out, "#include \"%s\"\n\n#include <shunt/wire.h>\n", header);
    decl_for_each (decl, DECL_ENUM, file->decls)
        emit_enum_tables(out, AS(enumeration, decl));
    decl_for_each (decl, DECL_MESSAGE, file->decls)
        emit_message_tables(out, AS(message, decl));
    emit_codecs(out, file);
    decl_for_each (decl, DECL_SERVICE, file->decls)
        emit_service_source(out, AS(service, decl));
    emit_file_tables(out, file);
}
