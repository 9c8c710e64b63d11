#include <stdio.h>
#include <stdlib.h>

#include "remote.h"
#include "schema.h"

static const char usage[] = "Usage: shunt list ADDR [SERVICE | METHOD]\n"
                            "\n"
                            "Lists the server's methods, or one service's. For one method, shows "
                            "the fields of its messages.\n"
                            "\n"
                            "Examples:\n"
                            "  shunt list node7:7100\n"
                            "  shunt list node7:7100 kv.Store/Put\n";

/* The types that a method's messages lead to, each once. */
struct reach {
    const struct type **types;
    size_t count;
};

static void print_method(const shunt_admin_Method *method)
{
    printf("%s(%s%s) returns (%s%s)\n", printable(method->name),
           method->client_streams ? "stream " : "", printable(method->request_type),
           method->server_streams ? "stream " : "", printable(method->reply_type));
}

static json_object *json_method(const shunt_admin_Method *method)
{
    json_object *entry = must(json_object_new_object());

    json_set(entry, "name", json_text(method->name));
    json_set(entry, "request", json_text(method->request_type));
    json_set(entry, "reply", json_text(method->reply_type));
    json_set(entry, "client_streams", must(json_object_new_boolean(method->client_streams)));
    json_set(entry, "server_streams", must(json_object_new_boolean(method->server_streams)));
    json_set(entry, "idempotent", must(json_object_new_boolean(method->idempotent)));
    return entry;
}

static void list_methods(const struct remote *remote, const char *service)
{
    const shunt_admin_ListReply *reply;
    size_t found = 0, size = service ? strlen(service) : 0;

    remote_check_built_in(
        remote, shunt_admin_Reflection_List(remote->call, &(shunt_admin_ListRequest){0}, &reply),
        "reflection");

    json_object *methods = must(json_object_new_array());
    EACH (method, reply->methods) {
        if (service &&
            (strncmp(method->name.data, service, size) != 0 || method->name.data[size] != '/'))
            continue;
        found++;
        if (remote->json)
            json_append(methods, json_method(method));
        else
            print_method(method);
    }
    if (remote->json && (found > 0 || !service))
        json_print(methods);
    else
        json_object_put(methods);
    if (service && found == 0)
        remote_fail(remote, EXIT_STATUS_BASE + SHUNT_NOT_FOUND, SHUNT_NOT_FOUND,
                    "the server has no such service; leave it out to see all");
}

static void reach_type(struct reach *reach, const struct type *type)
{
    for (size_t i = 0; i < reach->count && type; i++)
        type = reach->types[i] == type ? NULL : type;
    if (type)
        reach->types[reach->count++] = type;
}

static struct reach reach_of(const struct schema *schema)
{
    size_t most = 0;

    for (const struct type *type = schema->types; type; type = type->next)
        most++;

    struct reach reach = {allocate(schema->arena, most, sizeof(struct type *)), 0};
    reach_type(&reach, schema->request);
    reach_type(&reach, schema->reply);
    for (size_t i = 0; i < reach.count; i++)
        for (size_t j = 0; j < reach.types[i]->field_count; j++)
            reach_type(&reach, reach.types[i]->fields[j].type);
    return reach;
}

static const char *full_type_name(const struct schema *schema, const struct field *field)
{
    if (field_is_map(field))
        return format_text(schema->arena, "map<%s, %s>", field_type_name(&field->type->fields[0]),
                           field_type_name(&field->type->fields[1]));
    return format_text(schema->arena, "%s%s", field->is_repeated ? "repeated " : "",
                       field_type_name(field));
}

static void print_type(const struct schema *schema, const struct type *type)
{
    printf("\nmessage %s {\n", type->codec.name);
    for (const struct field *field = type->fields; field < type->fields + type->field_count;
         field++) {
        printf("  %s %s = %u%s;", full_type_name(schema, field), field->name,
               field->descriptor->number,
               field->kind == SHUNT_KIND_BULK ? " [(shunt.bulk) = true]" : "");
        for (size_t i = 0; field->enumeration && i < field->enumeration->descriptor->values.count;
             i++)
            printf("%s%s", i ? ", " : "  // ",
                   printable(field->enumeration->descriptor->values.items[i].name));
        putchar('\n');
    }
    puts("}");
}

static json_object *json_fields(const struct schema *schema, const struct type *type)
{
    json_object *fields = must(json_object_new_array());

    for (const struct field *field = type->fields; field < type->fields + type->field_count;
         field++) {
        json_object *entry = must(json_object_new_object());

        json_set_text(entry, "name", field->name);
        json_set_count(entry, "number", field->descriptor->number);
        json_set_text(entry, "type", full_type_name(schema, field));
        json_set(entry, "bulk", must(json_object_new_boolean(field->kind == SHUNT_KIND_BULK)));
        json_append(fields, entry);
    }
    return fields;
}

static void show_method(const struct remote *remote, const char *name)
{
    const shunt_admin_DescribeReply *reply;
    static struct schema schema;

    remote_check_built_in(
        remote,
        shunt_admin_Reflection_Describe(
            remote->call, &(shunt_admin_DescribeRequest){.method = shunt_str_of(name)}, &reply),
        "reflection");
    schema_load(&schema, reply);

    struct reach reach = reach_of(&schema);
    json_object *method = json_method(reply->method), *types = must(json_object_new_object());
    json_set(method, "types", types);
    if (!remote->json)
        print_method(reply->method);
    for (size_t i = 0; i < reach.count; i++) {
        if (reach.types[i]->is_map_entry)
            continue;
        if (remote->json)
            json_set(types, reach.types[i]->codec.name, json_fields(&schema, reach.types[i]));
        else
            print_type(&schema, reach.types[i]);
    }
    if (remote->json)
        json_print(method);
    else
        json_object_put(method);
    shunt_arena_free(schema.arena);
}

int list_main(int argc, char **argv)
{
    static struct remote remote = {"list", usage, .most_operands = 1, .timeout = 5 * SHUNT_SECOND};

    remote_parse(&remote, argc, argv);
    remote_connect(&remote, false);
    if (remote.operands[0] && strchr(remote.operands[0], '/'))
        show_method(&remote, remote.operands[0]);
    else
        list_methods(&remote, remote.operands[0]);
    return remote_finish(&remote, EXIT_SUCCESS);
}
