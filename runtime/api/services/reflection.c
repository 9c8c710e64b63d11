#include <stdio.h>

#include "api/services/admin.h"
#include "base/arena.h"

/* Pointers in the order of adding, each once. Schemas are small enough for a linear search. */
struct set {
    const void **items;
    size_t count;
};

struct survey {
    shunt_arena *arena;
    struct set visited, files, types;
    bool has_failed;
};

/* False if it was there, or memory ran out. Its room doubles at each power of two. */
static bool add(struct survey *survey, struct set *set, const void *item)
{
    for (size_t i = 0; i < set->count; i++)
        if (set->items[i] == item)
            return false;
    if ((set->count & (set->count - 1)) == 0) {
        const void **items = arena_alloc(survey->arena, (2 * set->count + 1) * sizeof *items);

        survey->has_failed |= !items;
        if (!items)
            return false;
        if (set->count > 0)
            memcpy(items, set->items, set->count * sizeof *items);
        set->items = items;
    }
    set->items[set->count++] = item;
    return true;
}

static void add_file(struct survey *survey, const shunt_file *file)
{
    if (!file || !add(survey, &survey->visited, file))
        return;
    for (size_t i = 0; i < file->import_count; i++)
        add_file(survey, file->imports[i]);
    add(survey, &survey->files, file);
}

static void add_type(struct survey *survey, const shunt_message_type *type)
{
    if (!type || !add(survey, &survey->types, type))
        return;
    for (size_t i = 0; i < type->field_count; i++)
        add_type(survey, type->fields[i].message);
}

static bool list_files(const struct survey *survey, shunt_admin_DescribeReply *reply)
{
    shunt_bytes *files = arena_alloc(survey->arena, (survey->files.count + 1) * sizeof *files);

    for (size_t i = 0; files && i < survey->files.count; i++)
        files[reply->files.count++] = ((const shunt_file *)survey->files.items[i])->descriptor;
    reply->files.items = files;
    return files != NULL;
}

static bool name_field(shunt_arena *arena, const shunt_message_type *type, const shunt_field *field,
                       shunt_str *name)
{
    size_t size = strlen(type->name) + 1 + strlen(field->name);
    char *text = arena_alloc(arena, size + 1);

    if (text)
        snprintf(text, size + 1, "%s.%s", type->name, field->name);
    *name = (shunt_str){text, size};
    return text != NULL;
}

/* NULL when out of memory. */
static const shunt_str *list_fields(const struct survey *survey, shunt_kind kind, size_t *count)
{
    size_t most = 1;

    for (size_t i = 0; i < survey->types.count; i++)
        most += ((const shunt_message_type *)survey->types.items[i])->field_count;

    shunt_str *names = arena_alloc(survey->arena, most * sizeof *names);
    for (size_t i = 0; names && i < survey->types.count; i++) {
        const shunt_message_type *type = survey->types.items[i];

        for (size_t j = 0; j < type->field_count; j++)
            if (type->fields[j].kind == kind &&
                !name_field(survey->arena, type, &type->fields[j], &names[(*count)++]))
                return NULL;
    }
    return names;
}

static bool fill_description(struct survey *survey, const shunt_method *method,
                             shunt_admin_DescribeReply *reply)
{
    add_file(survey, method->request->file);
    add_file(survey, method->reply->file);
    add_type(survey, method->request);
    add_type(survey, method->reply);
    reply->bulk_fields.items = list_fields(survey, SHUNT_KIND_BULK, &reply->bulk_fields.count);
    reply->group_fields.items = list_fields(survey, SHUNT_KIND_GROUP, &reply->group_fields.count);
    return !survey->has_failed && reply->bulk_fields.items && reply->group_fields.items &&
           list_files(survey, reply);
}

static shunt_admin_Method summary_of(const shunt_method *method)
{
    return (shunt_admin_Method){
        .name = shunt_str_of(method->name),
        .request_type = shunt_str_of(method->request->name),
        .reply_type = shunt_str_of(method->reply->name),
        .client_streams = method->flags & SHUNT_METHOD_CLIENT_STREAMS,
        .server_streams = method->flags & SHUNT_METHOD_SERVER_STREAMS,
        .idempotent = method->flags & SHUNT_METHOD_IDEMPOTENT,
    };
}

static void describe(shunt_request *rq, const shunt_admin_DescribeRequest *request,
                     void *method_table)
{
    const struct method_entry *entry = method_table_find(method_table, request->method.data);

    if (!entry || strlen(request->method.data) != request->method.size) {
        shunt_request_fail(rq, SHUNT_NOT_FOUND, "the server has no method called %.200s",
                           request->method.data);
        return;
    }

    struct survey survey = {.arena = shunt_arena_new()};
    shunt_admin_Method summary = summary_of(entry->method);
    shunt_admin_DescribeReply reply = {.method = &summary};
    bool is_whole = survey.arena && fill_description(&survey, entry->method, &reply);
    admin_reply(rq, &shunt_admin_Reflection_Describe_method, &reply, survey.arena, is_whole);
}

static void list(shunt_request *rq, const shunt_admin_ListRequest *request, void *state)
{
    const struct method_table *method_table = state;
    shunt_arena *arena = shunt_arena_new();
    shunt_admin_Method *methods =
        arena ? arena_alloc(arena, method_table->entry_count * sizeof *methods) : NULL;

    (void)request;
    for (size_t i = 0; methods && i < method_table->entry_count; i++)
        methods[i] = summary_of(method_table->entries[i].method);
    admin_reply(rq, &shunt_admin_Reflection_List_method,
                &(shunt_admin_ListReply){.methods = {methods, method_table->entry_count}}, arena,
                methods != NULL);
}

shunt_status reflection_register(shunt_server *server)
{
    return shunt_admin_Reflection_register(
        server, &(shunt_admin_Reflection_handlers){.List = list, .Describe = describe},
        server->method_table);
}
