#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/messages/mapping.h"
#include "shunt/verbs/remote.h"

static const char usage[] =
    "Usage: shunt list ADDR [SERVICE | METHOD]\n"
    "       shunt list --proto FILE [ADDR] [SERVICE | METHOD]\n"
    "\n"
    "Lists the server's methods, or one service's. For one method, shows the fields of its "
    "messages.\n"
    "With --proto it lists what the files declare, and asks no server.\n"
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
    json_set_flag(entry, "client_streams", method->client_streams);
    json_set_flag(entry, "server_streams", method->server_streams);
    json_set_flag(entry, "idempotent", method->idempotent);
    return entry;
}

/* False, with nothing printed, if the server has no such service. */
static bool list_methods(const struct remote *remote, const char *service)
{
    struct method_source source = remote_methods(remote);
    const shunt_admin_ListReply *reply = methods_list(&source, service);
    size_t found = 0, size = service ? strlen(service) : 0;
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
    return found > 0 || !service;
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

    struct reach reach = {allocate_in(schema->arena, most, sizeof(struct type *)), 0};
    reach_type(&reach, schema->request);
    reach_type(&reach, schema->reply);
    for (size_t i = 0; i < reach.count; i++)
        for (size_t j = 0; j < reach.types[i]->field_count && !well_known_example(reach.types[i]);
             j++)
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

/* NULL if it is in none, or only in the one that stands for `optional`. */
static const shunt_str *oneof_name(const struct type *type, const struct field *field)
{
    const descriptors_Field *own = field->descriptor;

    if (!own->has_oneof_index || own->proto3_optional ||
        own->oneof_index >= type->descriptor->oneofs.count)
        return NULL;
    return &type->descriptor->oneofs.items[own->oneof_index].name;
}

static bool has_own_json_name(const struct field *field)
{
    const char *json = field->json_name;

    for (const char *at = field->name; *at; at++) {
        bool starts_word = at > field->name && at[-1] == '_';

        if (*at != '_' && *json++ != (starts_word ? toupper((unsigned char)*at) : *at))
            return strcmp(field->name, field->json_name) != 0;
    }
    return *json != '\0';
}

static void print_options(const struct field *field)
{
    bool is_bulk = field->kind == SHUNT_KIND_BULK;

    if (has_own_json_name(field))
        printf(" [json_name = \"%s\"%s]", printable(shunt_str_of(field->json_name)),
               is_bulk ? ", (shunt.bulk) = true" : "");
    else if (is_bulk)
        fputs(" [(shunt.bulk) = true]", stdout);
}

static void print_field(const struct schema *schema, const struct field *field, const char *indent)
{
    printf("%s%s%s %s = %u", indent, field->descriptor->proto3_optional ? "optional " : "",
           full_type_name(schema, field), field->name, field->descriptor->number);
    print_options(field);
    putchar(';');
    for (size_t i = 0; field->enumeration && i < field->enumeration->descriptor->values.count; i++)
        printf("%s%s", i ? ", " : "  // ",
               printable(field->enumeration->descriptor->values.items[i].name));
    putchar('\n');
}

/* Prints it whole at its first member, and nothing at the others. */
static void print_oneof(const struct schema *schema, const struct type *type,
                        const struct field *member)
{
    for (const struct field *field = type->fields; field < member; field++)
        if (fields_share_oneof(field, member))
            return;
    printf("  oneof %s {\n", printable(*oneof_name(type, member)));
    for (const struct field *field = member; field < type->fields + type->field_count; field++)
        if (fields_share_oneof(field, member))
            print_field(schema, field, "    ");
    puts("  }");
}

static void print_type(const struct schema *schema, const struct type *type)
{
    if (well_known_example(type)) {
        printf("\n// %s is written in JSON as %s\n", type->codec.name, well_known_example(type));
        return;
    }
    printf("\nmessage %s {\n", type->codec.name);
    for (const struct field *field = type->fields; field < type->fields + type->field_count;
         field++) {
        if (oneof_name(type, field))
            print_oneof(schema, type, field);
        else
            print_field(schema, field, "  ");
    }
    puts("}");
}

static json_object *json_fields(const struct schema *schema, const struct type *type)
{
    json_object *fields = must(json_object_new_array());

    for (const struct field *field = type->fields; field < type->fields + type->field_count;
         field++) {
        json_object *entry = json_append_object(fields);

        json_set_text(entry, "name", field->name);
        json_set_count(entry, "number", field->descriptor->number);
        json_set_text(entry, "type", full_type_name(schema, field));
        json_set_flag(entry, "bulk", field->kind == SHUNT_KIND_BULK);
        json_set_text(entry, "json_name", field->json_name);
        json_set_flag(entry, "optional", field->descriptor->proto3_optional);
        if (oneof_name(type, field))
            json_set(entry, "oneof", json_text(*oneof_name(type, field)));
    }
    return fields;
}

static void add_json_type(const struct schema *schema, const struct type *type, json_object *method)
{
    const char *example = well_known_example(type);

    json_set(json_object_object_get(method, example ? "examples" : "types"), type->codec.name,
             example ? must(json_tokener_parse(example)) : json_fields(schema, type));
}

static void show_method(const struct remote *remote, const char *name)
{
    const shunt_admin_DescribeReply *reply;
    static struct schema schema;
    struct method_source source = remote_methods(remote);
    shunt_status status = methods_describe(&source, name, &reply);

    if (status == SHUNT_NOT_FOUND)
        fail_with_status(EXIT_STATUS_BASE + SHUNT_NOT_FOUND, SHUNT_NOT_FOUND,
                         "the server has no such service or method; leave it out to see all");
    methods_check(&source, status);
    schema_load(&schema, reply);

    struct reach reach = reach_of(&schema);
    json_object *method = json_method(reply->method);
    json_set(method, "types", must(json_object_new_object()));
    json_set(method, "examples", must(json_object_new_object()));
    if (!remote->json)
        print_method(reply->method);
    for (size_t i = 0; i < reach.count; i++) {
        if (reach.types[i]->is_map_entry)
            continue;
        if (remote->json)
            add_json_type(&schema, reach.types[i], method);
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
    static struct remote remote = {"list", usage, .most_operands = 1, .timeout = 5 * SHUNT_SECOND,
                                   .needs_only_schemas = true};

    remote_parse(&remote, argc, argv);
    if (remote.protos.file_count == 0)
        remote_connect(&remote, false);

    const char *name = remote.operands[0];
    if (!name)
        list_methods(&remote, NULL);
    else if (strchr(name, '/') || !list_methods(&remote, name + (*name == '.')))
        show_method(&remote, name);
    return remote_finish(&remote, EXIT_SUCCESS);
}
