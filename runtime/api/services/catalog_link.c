/*
 * A client refuses a file unless it gets every import. But an import that only serves options, such
 * as shunt/options.proto, is not in the program; nor is one that only passes others on. So a file's
 * imports become the files whose types it uses. Its descriptor has no custom options to miss them.
 */
#include "api/services/catalog.h"
#include "base/arena.h"

/* ---- Extensions ---- */

static bool note_extension(struct catalog *catalog, const struct catalog_file *file,
                           const descriptors_Field *field)
{
    struct catalog_extension *extension = arena_alloc(catalog->arena, sizeof *extension);

    if (!extension)
        return false;
    *extension = (struct catalog_extension){catalog->extensions, field->extendee.data + 1,
                                            (int32_t)field->number, file};
    catalog->extensions = extension;
    catalog->extension_count++;
    return true;
}

/* Takes out those that extend or hold a type which the program lacks. The arena owns `fields`. */
static bool link_extensions(struct catalog *catalog, struct catalog_file *file,
                            const descriptors_Field *fields, size_t *count)
{
    size_t kept = 0;

    for (size_t i = 0; i < *count; i++) {
        const struct catalog_file *extended = catalog_find_symbol(catalog, fields[i].extendee);
        const struct catalog_file *held =
            fields[i].has_type_name ? catalog_find_symbol(catalog, fields[i].type_name) : file;

        if (!extended || !held || fields[i].extendee.size == 0)
            continue;
        if (!catalog_add_import(catalog, file, extended) ||
            !catalog_add_import(catalog, file, held) || !note_extension(catalog, file, &fields[i]))
            return false;
        ((descriptors_Field *)fields)[kept++] = fields[i];
    }
    *count = kept;
    return true;
}

static bool link_message(struct catalog *catalog, struct catalog_file *file,
                         descriptors_Message *message)
{
    EACH (nested, message->messages)
        if (!link_message(catalog, file, (descriptors_Message *)nested))
            return false;
    return link_extensions(catalog, file, message->extensions.items, &message->extensions.count);
}

/* ---- Imports ---- */

/* Where the file's own list has it; the list's length if nowhere. */
static size_t position_of(const descriptors_File *decoded, const struct catalog_file *import)
{
    size_t at = 0;

    while (at < decoded->imports.count &&
           !(import->source && strcmp(decoded->imports.items[at].data, import->source->name) == 0))
        at++;
    return at;
}

static bool is_public(const descriptors_File *decoded, size_t position)
{
    EACH (listed, decoded->public_imports)
        if ((size_t)*listed == position)
            return true;
    return false;
}

/* Those that it had keep their order. */
static bool link_imports(struct catalog *catalog, struct catalog_file *file)
{
    descriptors_File *decoded = &file->decoded;
    size_t most = 1, count = 0, public_count = 0;

    for (const struct catalog_import *import = file->imports; import; import = import->next)
        most++;

    shunt_str *names = arena_alloc(catalog->arena, most * sizeof *names);
    int32_t *publics = arena_alloc(catalog->arena, most * sizeof *publics);
    if (!names || !publics)
        return false;
    for (size_t at = 0; at <= decoded->imports.count; at++) {
        for (const struct catalog_import *import = file->imports; import; import = import->next) {
            if (position_of(decoded, import->file) != at)
                continue;
            if (is_public(decoded, at))
                publics[public_count++] = (int32_t)count;
            names[count++] = import->file->decoded.name;
        }
    }
    decoded->imports.items = names;
    decoded->imports.count = count;
    decoded->public_imports.items = publics;
    decoded->public_imports.count = public_count;
    decoded->weak_imports.count = 0;
    return true;
}

static bool encode(struct catalog *catalog, struct catalog_file *file)
{
    size_t size = descriptors_File_encoded_size(&file->decoded);
    uint8_t *bytes = size != SIZE_MAX ? arena_alloc(catalog->arena, size) : NULL;

    file->encoded.data = bytes;
    return bytes &&
           descriptors_File_encode(&file->decoded, bytes, size, &file->encoded.size) == SHUNT_OK;
}

bool catalog_link(struct catalog *catalog, struct catalog_file *file)
{
    descriptors_File *decoded = &file->decoded;

    EACH (message, decoded->messages)
        if (!link_message(catalog, file, (descriptors_Message *)message))
            return false;
    return link_extensions(catalog, file, decoded->extensions.items, &decoded->extensions.count) &&
           link_imports(catalog, file) && encode(catalog, file);
}
