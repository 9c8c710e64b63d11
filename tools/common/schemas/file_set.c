#include "common/schemas/file_set.h"

#include <stdlib.h>

#include "common/cli/fail.h"

bool file_set_has_file(const struct file_set *set, const char *name)
{
    for (const struct set_file *file = set->first; file; file = file->next)
        if (strcmp(file->decoded->name.data, name) == 0)
            return true;
    return false;
}

void file_set_add(struct file_set *set, shunt_bytes encoded)
{
    const descriptors_File *decoded;

    if (descriptors_File_decode(encoded.data, encoded.size, set->arena, &decoded) != SHUNT_OK)
        fail(EXIT_FAILURE, "the server's schema cannot be used: it does not decode: %s",
             shunt_last_error());
    set->size += encoded.size;
    if (file_set_has_file(set, decoded->name.data))
        return;

    struct set_file *file = allocate_in(set->arena, 1, sizeof *file);
    uint8_t *copy = allocate_in(set->arena, encoded.size + 1, 1);
    *file = (struct set_file){.decoded = decoded,
                              .encoded = {memcpy(copy, encoded.data, encoded.size), encoded.size}};
    *(set->last ? &set->last->next : &set->first) = file;
    set->last = file;
    set->count++;
}

static bool is_called(const descriptors_File *file, const descriptors_Service *service,
                      const char *name)
{
    size_t size = strlen(file->package.data);

    return strncmp(name, file->package.data, size) == 0 && (size == 0 || name[size] == '.') &&
           strcmp(name + size + (size > 0), service->name.data) == 0;
}

bool file_set_has_service(const struct file_set *set, const char *name)
{
    for (const struct set_file *file = set->first; file; file = file->next)
        EACH (service, file->decoded->services)
            if (is_called(file->decoded, service, name))
                return true;
    return false;
}

static shunt_str without_dot(shunt_str name)
{
    return shunt_str_of(name.data + (name.data[0] == '.'));
}

static shunt_admin_Method summary_of(shunt_arena *arena, const descriptors_File *file,
                                     const descriptors_Service *service,
                                     const descriptors_Method *method)
{
    return (shunt_admin_Method){
        .name = shunt_str_of(format_text(arena, "%s%s%s/%s", file->package.data,
                                         file->package.size > 0 ? "." : "", service->name.data,
                                         method->name.data)),
        .request_type = without_dot(method->request_type),
        .reply_type = without_dot(method->reply_type),
        .client_streams = method->client_streams,
        .server_streams = method->server_streams,
        .idempotent = method->options && method->options->idempotency_level != 0,
    };
}

static int compare_methods(const void *a, const void *b)
{
    return strcmp(((const shunt_admin_Method *)a)->name.data,
                  ((const shunt_admin_Method *)b)->name.data);
}

shunt_admin_ListReply *file_set_list(const struct file_set *set)
{
    shunt_admin_ListReply *list = allocate_in(set->arena, 1, sizeof *list);
    size_t most = 1;

    for (const struct set_file *file = set->first; file; file = file->next)
        EACH (service, file->decoded->services)
            most += service->methods.count;

    shunt_admin_Method *methods = allocate_in(set->arena, most, sizeof *methods);
    for (const struct set_file *file = set->first; file; file = file->next)
        EACH (service, file->decoded->services)
            EACH (method, service->methods)
                methods[list->methods.count++] =
                    summary_of(set->arena, file->decoded, service, method);
    qsort(methods, list->methods.count, sizeof *methods, compare_methods);
    list->methods.items = methods;
    return list;
}

shunt_admin_DescribeReply *file_set_describe(const struct file_set *set, const char *method)
{
    const shunt_admin_ListReply *list = file_set_list(set);
    shunt_admin_DescribeReply *reply = allocate_in(set->arena, 1, sizeof *reply);
    shunt_bytes *files = allocate_in(set->arena, set->count + 1, sizeof *files);

    reply->method =
        bsearch(&(shunt_admin_Method){.name = shunt_str_of(method)}, list->methods.items,
                list->methods.count, sizeof *list->methods.items, compare_methods);
    for (const struct set_file *file = set->first; file; file = file->next)
        files[reply->files.count++] = file->encoded;
    reply->files.items = files;
    return reply->method ? reply : NULL;
}
