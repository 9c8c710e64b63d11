#include "api/dynamic/schema.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/arena.h"
#include "base/error.h"
#include "base/text.h"

shunt_schema *shunt_schema_new(void)
{
    shunt_arena *arena = shunt_arena_new();
    shunt_schema *schema = arena ? arena_alloc(arena, sizeof *schema) : NULL;

    if (schema)
        *schema = (shunt_schema){.arena = arena};
    else
        shunt_arena_free(arena);
    return schema;
}

void shunt_schema_free(shunt_schema *schema)
{
    if (schema)
        shunt_arena_free(schema->arena);
}

shunt_status schema_error(shunt_status status, const char *format, ...)
{
    char text[ERROR_TEXT_MAX], escaped[ERROR_TEXT_MAX];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    text_escape(escaped, sizeof escaped, text, strlen(text));
    return shunt_error(status, "%s", escaped);
}

/* ---- Finding ---- */

/* Takes the scope and its dot off the front of the name, if they are there. */
static bool enter(shunt_str *name, shunt_str scope)
{
    if (scope.size == 0)
        return true;
    if (name->size <= scope.size || name->data[scope.size] != '.' ||
        memcmp(name->data, scope.data, scope.size) != 0)
        return false;
    *name = (shunt_str){name->data + scope.size + 1, name->size - scope.size - 1};
    return true;
}

const descriptors_Service *schema_find_service(const shunt_schema *schema, shunt_str name)
{
    for (const struct schema_file *file = schema->files; file; file = file->next) {
        shunt_str rest = name;

        if (!enter(&rest, file->decoded->package))
            continue;
        EACH (service, file->decoded->services)
            if (names_equal(service->name, rest))
                return service;
    }
    return NULL;
}

static const descriptors_Message *find_within(const descriptors_Message *message, shunt_str name)
{
    const descriptors_Message *found = NULL;

    if (names_equal(message->name, name))
        return message;
    if (!enter(&name, message->name))
        return NULL;
    EACH (nested, message->messages)
        found = found ? found : find_within(nested, name);
    return found;
}

const descriptors_Message *schema_find_message(const shunt_schema *schema, shunt_str name,
                                               const shunt_file **found_in)
{
    for (const struct schema_file *file = schema->files; file; file = file->next) {
        shunt_str rest = name;

        if (!enter(&rest, file->decoded->package))
            continue;
        *found_in = &file->file;
        EACH (message, file->decoded->messages) {
            const descriptors_Message *found = find_within(message, rest);

            if (found)
                return found;
        }
    }
    return NULL;
}

static const shunt_file *find_file(const shunt_schema *schema, const char *name)
{
    const struct schema_file *file = schema->files;

    while (file && strcmp(file->file.name, name) != 0)
        file = file->next;
    return file ? &file->file : NULL;
}

/* ---- Adding ---- */

static shunt_status keep_file(shunt_schema *schema, shunt_bytes descriptor, size_t import_count)
{
    struct schema_file *file = arena_alloc(schema->arena, sizeof *file);
    const shunt_file **imports = arena_alloc(schema->arena, (import_count + 1) * sizeof(void *));
    uint8_t *copy = arena_alloc(schema->arena, descriptor.size);

    if (!file || !imports || !copy ||
        descriptors_File_decode(descriptor.data, descriptor.size, schema->arena, &file->decoded))
        return error_no_memory();
    for (size_t i = 0; i < import_count; i++)
        imports[i] = find_file(schema, file->decoded->imports.items[i].data);
    file->file = (shunt_file){file->decoded->name.data,
                              {memcpy(copy, descriptor.data, descriptor.size), descriptor.size},
                              imports,
                              .import_count = import_count};
    file->next = schema->files;
    schema->files = file;
    return SHUNT_OK;
}

static shunt_status add_file(shunt_schema *schema, shunt_bytes descriptor,
                             const descriptors_File *decoded)
{
    const shunt_file *twin = find_file(schema, decoded->name.data);

    if (decoded->name.size == 0)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "the descriptor names no file");
    if (twin && twin->descriptor.size == descriptor.size &&
        memcmp(twin->descriptor.data, descriptor.data, descriptor.size) == 0)
        return SHUNT_OK;
    if (twin)
        return schema_error(SHUNT_ALREADY_EXISTS, "the schema has another file called %s",
                            twin->name);
    EACH (import, decoded->imports)
        if (!find_file(schema, import->data))
            return schema_error(SHUNT_NOT_FOUND, "%s imports %s; add that file first",
                                decoded->name.data, import->data);
    return keep_file(schema, descriptor, decoded->imports.count);
}

/* It is decoded apart at first, so that a file which is not kept leaves nothing behind. */
shunt_status shunt_schema_add_file(shunt_schema *schema, shunt_bytes descriptor)
{
    shunt_arena *scratch = shunt_arena_new();
    const descriptors_File *decoded;

    if (!scratch)
        return error_no_memory();

    shunt_status status =
        descriptors_File_decode(descriptor.data, descriptor.size, scratch, &decoded);
    if (status == SHUNT_OK)
        status = add_file(schema, descriptor, decoded);
    shunt_arena_free(scratch);
    return status;
}

shunt_status shunt_schema_add_file_set(shunt_schema *schema, shunt_bytes set)
{
    shunt_arena *scratch = shunt_arena_new();
    const descriptors_FileSet *decoded;

    if (!scratch)
        return error_no_memory();

    shunt_status status = descriptors_FileSet_decode(set.data, set.size, scratch, &decoded);
    for (size_t i = 0; status == SHUNT_OK && i < decoded->files.count; i++)
        status = shunt_schema_add_file(schema, decoded->files.items[i]);
    shunt_arena_free(scratch);
    return status;
}
