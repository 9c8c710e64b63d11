/* Collects the files, and names them and their symbols. */
#include "api/services/catalog.h"

#include <search.h>
#include <stdarg.h>
#include <stdio.h>

#include "api/services/admin.h"
#include "base/arena.h"

enum {
    LEVEL_IDEMPOTENT = 2
};

/* ---- Names ---- */

struct name {
    shunt_str text;
    const struct catalog_file *file;
};

static int compare_names(const void *a, const void *b)
{
    shunt_str one = ((const struct name *)a)->text, other = ((const struct name *)b)->text;

    return one.size != other.size ? (one.size > other.size) - (one.size < other.size)
                                  : memcmp(one.data, other.data, one.size);
}

static const struct catalog_file *find(void *const *tree, shunt_str text)
{
    struct name **node = tfind(&(struct name){.text = text}, tree, compare_names);

    return node ? (*node)->file : NULL;
}

const struct catalog_file *catalog_find_file(const struct catalog *catalog, shunt_str name)
{
    return find(&catalog->file_names, name);
}

const struct catalog_file *catalog_find_symbol(const struct catalog *catalog, shunt_str name)
{
    size_t dot = name.size > 0 && name.data[0] == '.';

    return find(&catalog->symbols, (shunt_str){name.data + dot, name.size - dot});
}

/* Its `data` is NULL when out of memory. */
SHUNT_PRINTF(2, 3) static shunt_str format_name(struct catalog *catalog, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, args);
    va_end(args);

    char *text = arena_alloc(catalog->arena, size + 1);
    if (!text)
        return (shunt_str){0};
    va_start(args, format);
    vsnprintf(text, size + 1, format, args);
    va_end(args);
    return (shunt_str){text, size};
}

static shunt_str name_in(struct catalog *catalog, shunt_str scope, shunt_str name)
{
    return scope.size > 0 ? format_name(catalog, "%s.%s", scope.data, name.data) : name;
}

static bool add_name(struct catalog *catalog, void **tree, shunt_str text,
                     const struct catalog_file *file)
{
    struct name *name = text.data ? arena_alloc(catalog->arena, sizeof *name) : NULL;

    if (!name)
        return false;
    *name = (struct name){text, file};
    return tsearch(name, tree, compare_names) != NULL;
}

/* ---- Symbols ---- */

struct scope {
    struct catalog *catalog;
    const struct catalog_file *file;
    shunt_str name;
    bool *has_failed;
};

/* Returns the scope within it. */
static struct scope declare(struct scope scope, shunt_str name)
{
    scope.name = name_in(scope.catalog, scope.name, name);
    *scope.has_failed |= !add_name(scope.catalog, &scope.catalog->symbols, scope.name, scope.file);
    return scope;
}

/* Its values are its siblings. */
static void declare_enum(struct scope scope, const descriptors_Enum *enumeration)
{
    declare(scope, enumeration->name);
    EACH (value, enumeration->values)
        declare(scope, value->name);
}

static void declare_message(struct scope outer, const descriptors_Message *message)
{
    struct scope scope = declare(outer, message->name);

    EACH (field, message->fields)
        declare(scope, field->name);
    EACH (extension, message->extensions)
        declare(scope, extension->name);
    EACH (oneof, message->oneofs)
        declare(scope, oneof->name);
    EACH (nested, message->enums)
        declare_enum(scope, nested);
    EACH (nested, message->messages)
        declare_message(scope, nested);
}

static bool declare_symbols(struct catalog *catalog, const struct catalog_file *file)
{
    bool has_failed = false;
    struct scope scope = {catalog, file, file->decoded.package, &has_failed};

    EACH (message, file->decoded.messages)
        declare_message(scope, message);
    EACH (enumeration, file->decoded.enums)
        declare_enum(scope, enumeration);
    EACH (extension, file->decoded.extensions)
        declare(scope, extension->name);
    EACH (service, file->decoded.services) {
        struct scope within = declare(scope, service->name);

        EACH (method, service->methods)
            declare(within, method->name);
    }
    return !has_failed;
}

/* ---- Files ---- */

/* Two schemas may have been compiled under one name, such as admin.proto. The later is renamed. */
static struct catalog_file *add_file(struct catalog *catalog, const descriptors_File *decoded,
                                     const shunt_file *source)
{
    struct catalog_file *file = arena_alloc(catalog->arena, sizeof *file);
    shunt_str name = decoded->name;

    if (!file)
        return NULL;
    for (unsigned number = 2; name.data && catalog_find_file(catalog, name); number++)
        name = format_name(catalog, "%u/%s", number, decoded->name.data);
    *file =
        (struct catalog_file){catalog->files, catalog->file_count++, source, .decoded = *decoded};
    file->decoded.name = name;
    catalog->files = file;
    return add_name(catalog, &catalog->file_names, name, file) && declare_symbols(catalog, file)
               ? file
               : NULL;
}

bool catalog_add_import(struct catalog *catalog, struct catalog_file *file,
                        const struct catalog_file *import)
{
    struct catalog_import **end = &file->imports;

    while (*end && (*end)->file != import)
        end = &(*end)->next;
    if (*end || import == file)
        return true;
    if ((*end = arena_alloc(catalog->arena, sizeof **end)))
        **end = (struct catalog_import){.file = import};
    return *end != NULL;
}

/* The file that has one of this one's messages already, as a program's copy of health.proto may. */
static bool find_twin(struct catalog *catalog, const descriptors_File *decoded,
                      const struct catalog_file **twin)
{
    EACH (message, decoded->messages) {
        shunt_str name = name_in(catalog, decoded->package, message->name);

        if (!name.data || (*twin = catalog_find_symbol(catalog, name)))
            return name.data != NULL;
    }
    return true;
}

/* Adds it and its imports. `*found` stays NULL for a type that was not generated, and has none. */
static bool add_source(struct catalog *catalog, const shunt_file *source,
                       const struct catalog_file **found)
{
    const descriptors_File *decoded;

    for (*found = source ? catalog->files : NULL; *found && (*found)->source != source;)
        *found = (*found)->next;
    if (*found || !source)
        return true;

    shunt_status status = descriptors_File_decode(source->descriptor.data, source->descriptor.size,
                                                  catalog->arena, &decoded);
    if (status != SHUNT_OK)
        return status == SHUNT_INVALID_ARGUMENT;
    if (!find_twin(catalog, decoded, found) || *found)
        return *found != NULL;

    struct catalog_file *file = add_file(catalog, decoded, source);
    for (size_t i = 0; file && i < source->import_count; i++)
        if (!add_source(catalog, source->imports[i], found) ||
            (*found && !catalog_add_import(catalog, file, *found)))
            return false;
    *found = file;
    return file != NULL;
}

static bool add_sources(struct catalog *catalog, const struct method_table *table, bool built_in)
{
    const struct catalog_file *found;

    for (size_t i = 0; i < table->entry_count; i++) {
        const shunt_method *method = table->entries[i].method;

        if (admin_owns(method) == built_in &&
            !(add_source(catalog, method->request->file, &found) &&
              add_source(catalog, method->reply->file, &found)))
            return false;
    }
    return true;
}

/* ---- Services ---- */

static size_t service_size(const shunt_method *method)
{
    return strcspn(method->name, "/");
}

static bool is_describable(const struct catalog *catalog, const shunt_method *method)
{
    return strchr(method->name, '/') &&
           catalog_find_symbol(catalog, shunt_str_of(method->request->name)) &&
           catalog_find_symbol(catalog, shunt_str_of(method->reply->name));
}

static bool describe_method(struct catalog *catalog, const shunt_method *method,
                            descriptors_Method *described)
{
    static const descriptors_MethodOptions idempotent = {true, LEVEL_IDEMPOTENT, NULL};
    bool client_streams = method->flags & SHUNT_METHOD_CLIENT_STREAMS;
    bool server_streams = method->flags & SHUNT_METHOD_SERVER_STREAMS;

    *described = (descriptors_Method){
        .has_name = true,
        .name = shunt_str_of(method->name + service_size(method) + 1),
        .has_request_type = true,
        .request_type = format_name(catalog, ".%s", method->request->name),
        .has_reply_type = true,
        .reply_type = format_name(catalog, ".%s", method->reply->name),
        .options = method->flags & SHUNT_METHOD_IDEMPOTENT ? &idempotent : NULL,
        .has_client_streams = client_streams,
        .client_streams = client_streams,
        .has_server_streams = server_streams,
        .server_streams = server_streams,
    };
    return described->request_type.data && described->reply_type.data;
}

/* The file of kv.Store is called kv.Store.proto, and has the methods that are served. */
static bool make_up_file(struct catalog *catalog, shunt_str name,
                         const struct method_entry *entries, size_t count)
{
    descriptors_Service *service = arena_alloc(catalog->arena, sizeof *service);
    descriptors_Method *methods = arena_alloc(catalog->arena, count * sizeof *methods);
    const char *dot = strrchr(name.data, '.');
    descriptors_File decoded = {
        .has_name = true,
        .name = format_name(catalog, "%s.proto", name.data),
        .has_package = dot != NULL,
        .package = format_name(catalog, "%.*s", dot ? (int)(dot - name.data) : 0, name.data),
        .services = {service, 1},
        .has_syntax = true,
        .syntax = shunt_str_of("proto3"),
    };

    if (!service || !methods || !decoded.package.data)
        return false;
    *service = (descriptors_Service){.has_name = true,
                                     .name = shunt_str_of(dot ? dot + 1 : name.data),
                                     .methods.items = methods};
    for (size_t i = 0; i < count; i++)
        if (is_describable(catalog, entries[i].method) &&
            !describe_method(catalog, entries[i].method, &methods[service->methods.count++]))
            return false;

    struct catalog_file *file = add_file(catalog, &decoded, NULL);
    EACH (method, service->methods)
        if (!file ||
            !catalog_add_import(catalog, file,
                                catalog_find_symbol(catalog, method->request_type)) ||
            !catalog_add_import(catalog, file, catalog_find_symbol(catalog, method->reply_type)))
            return false;
    return file != NULL;
}

/* The table is sorted, so a service's methods are side by side. */
static bool add_services(struct catalog *catalog, const struct method_table *table)
{
    const struct method_entry *end = table->entries + table->entry_count;

    catalog->services.items = arena_alloc(catalog->arena, table->entry_count * sizeof(shunt_str));
    for (const struct method_entry *first = table->entries, *next; first < end; first = next) {
        size_t size = service_size(first->method);
        shunt_str name = format_name(catalog, "%.*s", (int)size, first->method->name);

        next = first + 1;
        while (next < end && strncmp(next->method->name, first->method->name, size + 1) == 0)
            next++;
        if (method_is_fallback(first->method))
            continue;
        if (!catalog->services.items || !name.data ||
            !(catalog_find_symbol(catalog, name) ||
              make_up_file(catalog, name, first, (size_t)(next - first))))
            return false;
        catalog->services.items[catalog->services.count++] = name;
    }
    return true;
}

/* ---- The whole ---- */

/* The program's files come first, so that they keep their names and symbols. */
struct catalog *catalog_new(const struct method_table *table)
{
    struct catalog *catalog = calloc(1, sizeof *catalog);
    bool is_whole = catalog && (catalog->arena = shunt_arena_new()) &&
                    add_sources(catalog, table, false) && add_sources(catalog, table, true) &&
                    add_services(catalog, table);

    for (struct catalog_file *file = is_whole ? catalog->files : NULL; file; file = file->next)
        is_whole = is_whole && catalog_link(catalog, file);
    if (is_whole)
        return catalog;
    catalog_free(catalog);
    return NULL;
}

static void leave_to_arena(void *name)
{
    (void)name;
}

void catalog_free(struct catalog *catalog)
{
    if (!catalog)
        return;
    tdestroy(catalog->file_names, leave_to_arena);
    tdestroy(catalog->symbols, leave_to_arena);
    shunt_arena_free(catalog->arena);
    free(catalog);
}
