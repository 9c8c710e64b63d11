#include <stdio.h>

#include "api/services/admin.h"
#include "base/arena.h"

/* Pointers in the order of adding, each once. Schemas are small enough for a linear search. */
struct set {
    const void **items;
    size_t count;
};

struct schema {
    shunt_arena *arena;
    struct set visited, files, types;
    bool has_failed;
};

/* False if it was there, or memory ran out. Its room doubles at each power of two. */
static bool add(struct schema *schema, struct set *set, const void *item)
{
    for (size_t i = 0; i < set->count; i++)
        if (set->items[i] == item)
            return false;
    if ((set->count & (set->count - 1)) == 0) {
        const void **items = arena_alloc(schema->arena, (2 * set->count + 1) * sizeof *items);

        schema->has_failed |= !items;
        if (!items)
            return false;
        if (set->count > 0)
            memcpy(items, set->items, set->count * sizeof *items);
        set->items = items;
    }
    set->items[set->count++] = item;
    return true;
}

static void add_file(struct schema *schema, const shunt_file *file)
{
    if (!file || !add(schema, &schema->visited, file))
        return;
    for (size_t i = 0; i < file->import_count; i++)
        add_file(schema, file->imports[i]);
    add(schema, &schema->files, file);
}

static void add_type(struct schema *schema, const shunt_message_type *type)
{
    if (!type || !add(schema, &schema->types, type))
        return;
    for (size_t i = 0; i < type->field_count; i++)
        add_type(schema, type->fields[i].message);
}

static bool list_files(const struct schema *schema, shunt_admin_DescribeReply *reply)
{
    shunt_bytes *files = arena_alloc(schema->arena, (schema->files.count + 1) * sizeof *files);

    for (size_t i = 0; files && i < schema->files.count; i++)
        files[reply->files.count++] = ((const shunt_file *)schema->files.items[i])->descriptor;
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
static const shunt_str *list_fields(const struct schema *schema, shunt_kind kind, size_t *count)
{
    size_t most = 1;

    for (size_t i = 0; i < schema->types.count; i++)
        most += ((const shunt_message_type *)schema->types.items[i])->field_count;

    shunt_str *names = arena_alloc(schema->arena, most * sizeof *names);
    for (size_t i = 0; names && i < schema->types.count; i++) {
        const shunt_message_type *type = schema->types.items[i];

        for (size_t j = 0; j < type->field_count; j++)
            if (type->fields[j].kind == kind &&
                !name_field(schema->arena, type, &type->fields[j], &names[(*count)++]))
                return NULL;
    }
    return names;
}

static bool fill_description(struct schema *schema, const shunt_method *method,
                             shunt_admin_DescribeReply *reply)
{
    add_file(schema, method->request->file);
    add_file(schema, method->reply->file);
    add_type(schema, method->request);
    add_type(schema, method->reply);
    reply->bulk_fields.items = list_fields(schema, SHUNT_KIND_BULK, &reply->bulk_fields.count);
    reply->group_fields.items = list_fields(schema, SHUNT_KIND_GROUP, &reply->group_fields.count);
    return !schema->has_failed && reply->bulk_fields.items && reply->group_fields.items &&
           list_files(schema, reply);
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

static void describe(shunt_request *rq, const shunt_admin_DescribeRequest *request, void *table)
{
    const struct method_entry *entry = method_table_find(table, request->method.data);

    if (!entry || method_is_fallback(entry->method) ||
        strlen(request->method.data) != request->method.size) {
        shunt_request_fail(rq, SHUNT_NOT_FOUND, "the server has no method called %.200s",
                           request->method.data);
        return;
    }

    struct schema schema = {.arena = shunt_arena_new()};
    shunt_admin_Method summary = summary_of(entry->method);
    shunt_admin_DescribeReply reply = {.method = &summary};
    bool is_whole = schema.arena && fill_description(&schema, entry->method, &reply);
    admin_reply(rq, &shunt_admin_Reflection_Describe_method, &reply, schema.arena, is_whole);
}

static void list(shunt_request *rq, const shunt_admin_ListRequest *request, void *state)
{
    const struct method_table *table = state;
    shunt_arena *arena = shunt_arena_new();
    shunt_admin_Method *methods =
        arena ? arena_alloc(arena, table->entry_count * sizeof *methods) : NULL;
    size_t count = 0;

    (void)request;
    for (size_t i = 0; methods && i < table->entry_count; i++)
        if (!method_is_fallback(table->entries[i].method))
            methods[count++] = summary_of(table->entries[i].method);
    admin_reply(rq, &shunt_admin_Reflection_List_method,
                &(shunt_admin_ListReply){.methods = {methods, count}}, arena, methods != NULL);
}

shunt_status reflection_register(shunt_server *server)
{
    shunt_status status = shunt_admin_Reflection_register(
        server, &(shunt_admin_Reflection_handlers){.List = list, .Describe = describe},
        server->method_table);

    return status == SHUNT_OK ? grpc_reflection_register(server) : status;
}
