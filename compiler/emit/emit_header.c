/* The .shunt.h file: what a person reads first, then the wrappers that they need not. */
#include "emit/emit.h"

#include <inttypes.h>

static const char codec_summary[] =
    "/*\n"
    " * The codec. <shunt/message.h> has the contracts. Every message M has:\n"
    " *\n"
    " *   M_encoded_size(message)                   M_copy(message, arena, &copy)\n"
    " *   M_encode(message, out, capacity, &size)   M_equal(a, b)\n"
    " *   M_decode(data, size, arena, &message)     M_print(message, out, capacity)\n"
    " *   M_FIELD_find(message, key), for a map     M_type and M_defaults\n"
    " */\n";

static void emit_enum(struct text *out, const struct enumeration *enumeration)
{
    text_add(out, "\n");
    emit_comment(out, &enumeration->decl, "");
    emit(out, &enumeration->decl, "typedef int32_t @;\nenum {\n");
    list_for_each (value, enumeration->values) {
        emit_comment(out, &value->decl, "    ");
        if (value->number == INT32_MIN)
            emit(out, &value->decl, "    @ = INT32_MIN,\n");
        else
            emit(out, &value->decl, "    @ = %" PRId64 ",\n", value->number);
    }
    text_add(out, "};\n");
}

static void emit_cases(struct text *out, const struct oneof *oneof)
{
    emit(out, &oneof->decl, "\ntypedef uint32_t @case;\nenum {\n    @NOT_SET = 0,\n");
    list_for_each (field, oneof->fields)
        emit(out, &field->decl, "    @ = %" PRId64 ",\n", field->number);
    text_add(out, "};\n");
}

static void emit_member(struct text *out, const struct field *field, const char *indent)
{
    const char *type = field_c_type(field), *name = field->decl.c_member;
    enum shape shape = field_shape(field);

    emit_comment(out, &field->decl, indent);
    if (shape == SHAPE_OPTIONAL)
        emit(out, &field->decl, "%sbool @has;\n", indent);
    if (field_is_repeated(field))
        text_printf(out, "%sstruct { const %s *items; size_t count; } %s;", indent, type, name);
    else if (field->message)
        text_printf(out, "%sconst %s *%s;", indent, type, name);
    else
        text_printf(out, "%s%s %s;", indent, type, name);
    text_add(out, shape == SHAPE_REQUIRED ? " /* required */\n" : "\n");
}

static void emit_union(struct text *out, const struct oneof *oneof)
{
    emit_comment(out, &oneof->decl, "    ");
    emit(out, &oneof->decl, "    @case %s;\n    union {\n", oneof->decl.c_member);
    list_for_each (field, oneof->fields)
        emit_member(out, field, "        ");
    text_add(out, "    };\n");
}

static void emit_private_members(struct text *out, const struct message *message)
{
    size_t maps = message_count_shape(message, SHAPE_MAP);
    size_t required = message_count_shape(message, SHAPE_REQUIRED);

    text_add(out, message->fields.count ? "\n" : "");
    text_add(out, "    const shunt_bytes *_unknown;\n");
    if (maps)
        text_printf(out, "    const shunt_map_index *_index[%zu];\n", maps);
    if (required)
        text_printf(out, "    bool _seen[%zu];\n", required);
}

static void emit_struct(struct text *out, const struct message *message)
{
    list_for_each (oneof, message->oneofs)
        emit_cases(out, oneof);
    text_add(out, "\n");
    emit_comment(out, &message->decl, "");
    emit(out, &message->decl, "struct @ {\n");
    list_for_each (field, message->fields) {
        if (!field->oneof)
            emit_member(out, field, "    ");
        else if (field == field->oneof->fields.items[0])
            emit_union(out, field->oneof);
    }
    if (!message->is_map_entry)
        emit_private_members(out, message);
    text_add(out, "};\n");
}

static void emit_find(struct text *out, const struct message *message, size_t index)
{
    const struct field *field = message->by_number.items[index];
    const char *entry = field_c_type(field);

    emit_wrapped(out, &field->decl, "\nstatic inline const %s *@find(const %s *message, %s key)\n",
                 entry, message->decl.c_name, field_c_type(field->message->fields.items[0]));
    emit_wrapped(
        out, &message->decl,
        "{\n    return (const %s *)shunt_map_find(&@type.fields[%zu], message, &key);\n}\n", entry,
        index);
}

static void emit_message_functions(struct text *out, const struct message *message)
{
    emit(out, &message->decl,
         "\nextern const shunt_message_type @type;\nextern const @ @defaults;\n");
    if (message->is_map_entry)
        return;
    emit_wrapped(
        out, &message->decl,
        "\nstatic inline size_t @encoded_size(const @ *message)\n"
        "{\n    return shunt_message_encoded_size(&@type, message);\n}\n"
        "\nstatic inline shunt_status @encode(const @ *message, void *out, size_t capacity, "
        "size_t *size)\n"
        "{\n    return shunt_message_encode(&@type, message, out, capacity, size);\n}\n"
        "\nstatic inline shunt_status @decode(const void *data, size_t size, shunt_arena *arena, "
        "const @ **message)\n"
        "{\n    const void *result;\n"
        "    shunt_status status = shunt_message_decode(&@type, data, size, NULL, arena, "
        "&result);\n"
        "    *message = (const @ *)result;\n    return status;\n}\n"
        "\nstatic inline shunt_status @copy(const @ *message, shunt_arena *arena, const @ **copy)\n"
        "{\n    const void *result;\n"
        "    shunt_status status = shunt_message_copy(&@type, message, arena, &result);\n"
        "    *copy = (const @ *)result;\n    return status;\n}\n"
        "\nstatic inline bool @equal(const @ *a, const @ *b)\n"
        "{\n    return shunt_message_equal(&@type, a, b);\n}\n"
        "\nstatic inline size_t @print(const @ *message, char *out, size_t capacity)\n"
        "{\n    return shunt_message_print(&@type, message, out, capacity);\n}\n");
    for (size_t i = 0; i < message->by_number.count; i++) {
        if (message->by_number.items[i]->is_map)
            emit_find(out, message, i);
    }
}

/* Stands for the set of the file's messages that have bulk at any depth; 0 if there are none. */
static uint32_t bulk_fingerprint(const struct file *file)
{
    uint32_t hash = 0;

    decl_for_each (decl, DECL_MESSAGE, file->decls) {
        if (AS(message, decl)->contents & CONTAINS_BULK)
            hash = (uint32_t)hash_bytes(hash, decl->full_name, strlen(decl->full_name)) | 1;
    }
    return hash;
}

/* A type that holds bulk without knowing it would send that as plain bytes. */
static void emit_bulk_check(struct text *out, const struct file *used)
{
    emit(out, &used->decl, "#if defined(@bulk) && @bulk != %" PRIu32 "u\n", bulk_fingerprint(used));
    text_printf(
        out,
        "#error \"%s was generated with other bulk fields; give shuntc the same --bulk options "
        "for it and for this file\"\n#endif\n",
        used->decl.name);
}

/*
 * The guard depends on the name that a file was generated under, as do the symbols that it lends.
 */
static void emit_import_check(struct text *out, const struct file *used)
{
    const char *name = used->decl.name;

    emit(out, &used->decl, "#ifndef @guard\n");
    text_printf(
        out,
        "#error \"%s is imported by that name, but %s was generated under another name or from "
        "another version; run shuntc on %s with the same -I folders as for this file\"\n"
        "#endif\n",
        name, output_name(used, ".shunt.h"), name);
}

static void emit_includes(struct text *out, const struct file *file)
{
    text_add(out, file_has_services(file) ? "#include <shunt/shunt.h>\n#include <shunt/stub.h>\n"
                                          : "#include <shunt/message.h>\n");
    text_add(out, file->uses.count ? "\n" : "");
    /* From a subfolder, quotes would look there first, where another file of that name may lie. */
    const char *quotes = strchr(file->decl.name, '/') ? "<>" : "\"\"";
    list_for_each (used, file->uses) {
        text_printf(out, "#include %c%s%c /* if it is missing, use shuntc --with-imports */\n",
                    quotes[0], output_name(used, ".shunt.h"), quotes[1]);
        emit_import_check(out, used);
        emit_bulk_check(out, used);
    }
    text_add(out, "\n#if SHUNT_GENERATED_VERSION < 1\n"
                  "#error \"this file needs a newer Shunt; upgrade that, or generate it again with "
                  "its shuntc\"\n"
                  "#endif\n");
}

void emit_header(struct text *out, const struct file *file)
{
    emit_banner(out, file);
    emit(out, &file->decl, "#ifndef @guard\n#define @guard\n");
    if (bulk_fingerprint(file))
        emit(out, &file->decl, "#define @bulk %" PRIu32 "u\n", bulk_fingerprint(file));
    text_add(out, "\n");
    emit_includes(out, file);
    text_add(out, "\n#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n");
    decl_for_each (decl, DECL_MESSAGE, file->decls)
        emit(out, decl, "typedef struct @ @;\n");
    decl_for_each (decl, DECL_ENUM, file->decls)
        emit_enum(out, AS(enumeration, decl));
    decl_for_each (decl, DECL_MESSAGE, file->decls)
        emit_struct(out, AS(message, decl));
    decl_for_each (decl, DECL_SERVICE, file->decls)
        emit_service_header(out, AS(service, decl));

    emit(out, &file->decl, "\n%s\nextern const shunt_file @;\n", codec_summary);
    decl_for_each (decl, DECL_ENUM, file->decls)
        emit(out, decl,
             "\nextern const shunt_enum_type @type;\n"
             "\nstatic inline const char *@name(@ value)\n"
             "{\n    return shunt_enum_name(&@type, value);\n}\n");
    decl_for_each (decl, DECL_MESSAGE, file->decls)
        emit_message_functions(out, AS(message, decl));
    text_add(out, "\n#ifdef __cplusplus\n}\n#endif\n#endif\n");
}
