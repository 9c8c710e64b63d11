/* Methods that are made at run time. */
#include <stdio.h>

#include "api/dynamic/schema.h"
#include "base/arena.h"
#include "base/error.h"
#include "base/text.h"
#include "codec/encoded.h"
#include "rpc/stream.h"

enum {
    FIELD_NUMBER_MAX = (1 << 29) - 1
};

static bool is_listed(const char *names, shunt_str name)
{
    for (shunt_str item; text_next_item(&names, &item);)
        if (names_equal(item, name))
            return true;
    return false;
}

static bool is_bulk(const descriptors_Field *field, const char *names)
{
    return field->type == SHUNT_KIND_BYTES &&
           (names ? is_listed(names, field->name) : field->options && field->options->bulk);
}

static shunt_status check_names(const descriptors_Message *message, const char *names)
{
    for (shunt_str item; names && text_next_item(&names, &item);) {
        bool is_found = false;

        EACH (field, message->fields)
            is_found |= field->type == SHUNT_KIND_BYTES && names_equal(field->name, item);
        if (!is_found)
            return schema_error(SHUNT_NOT_FOUND, "%s has no bytes field called %.*s",
                                message->name.data, (int)item.size, item.data);
    }
    return SHUNT_OK;
}

static shunt_status check_numbers(const descriptors_Message *message, const char *names)
{
    EACH (field, message->fields) {
        if (!is_bulk(field, names))
            continue;

        bool is_valid = field->number > 0 && field->number <= FIELD_NUMBER_MAX;
        EACH (other, message->fields)
            is_valid &= other == field || other->number != field->number;
        if (!is_valid)
            return schema_error(SHUNT_INVALID_ARGUMENT,
                                "the number of %s.%s is out of range, or is another field's too",
                                message->name.data, field->name.data);
    }
    return SHUNT_OK;
}

/* The bulk field with the lowest number above `number`, or NULL. */
static const descriptors_Field *next_bulk(const descriptors_Message *message, const char *names,
                                          uint32_t number)
{
    const descriptors_Field *next = NULL;

    EACH (field, message->fields)
        if (field->number > number && (!next || field->number < next->number) &&
            is_bulk(field, names))
            next = field;
    return next;
}

static shunt_status make_type(shunt_schema *schema, shunt_str reference, const char *bulk,
                              const shunt_message_type **made)
{
    bool has_dot = *reference.data == '.';
    shunt_str name = {reference.data + has_dot, reference.size - has_dot};
    const shunt_file *file;
    const descriptors_Message *message = schema_find_message(schema, name, &file);

    if (!message)
        return schema_error(SHUNT_NOT_FOUND, "the schema has no message called %s", name.data);
    if (check_names(message, bulk) != SHUNT_OK)
        return SHUNT_NOT_FOUND;
    if (check_numbers(message, bulk) != SHUNT_OK)
        return SHUNT_INVALID_ARGUMENT;

    struct encoded_type *type = arena_alloc(schema->arena, sizeof *type);
    if (!type)
        return error_no_memory();
    encoded_type_init(type, name.data, file);
    for (const descriptors_Field *field = next_bulk(message, bulk, 0); field;
         field = next_bulk(message, bulk, field->number))
        if (!encoded_type_add_bulk(type, field->name.data, field->number))
            return schema_error(SHUNT_INVALID_ARGUMENT, "%s cannot have more than %d bulk fields",
                                name.data, SHUNT_ENCODED_BULK_MAX);
    *made = &type->type;
    return SHUNT_OK;
}

static shunt_status keep_method(shunt_schema *schema, shunt_method made, const shunt_method **kept)
{
    if (!method_name_is_valid(shunt_str_of(made.name)))
        return shunt_error(SHUNT_INVALID_ARGUMENT,
                           "a method's name has 1 to %d visible ASCII characters, and does not "
                           "begin with *",
                           METHOD_NAME_MAX);

    size_t size = strlen(made.name) + 1;
    shunt_method *method = arena_alloc(schema->arena, sizeof *method + size);

    if (!method)
        return error_no_memory();
    *method = made;
    method->name = memcpy(method + 1, made.name, size);
    *kept = method;
    return SHUNT_OK;
}

static const descriptors_Method *find_method(const shunt_schema *schema, const char *name)
{
    const char *slash = strchr(name, '/');
    const descriptors_Service *service =
        slash ? schema_find_service(schema, (shunt_str){name, (size_t)(slash - name)}) : NULL;

    if (!service)
        return NULL;
    EACH (method, service->methods)
        if (strcmp(method->name.data, slash + 1) == 0)
            return method;
    return NULL;
}

static uint32_t flags_of(const descriptors_Method *method)
{
    return (method->client_streams ? SHUNT_METHOD_CLIENT_STREAMS : 0U) |
           (method->server_streams ? SHUNT_METHOD_SERVER_STREAMS : 0U) |
           (method->options && method->options->idempotency_level ? SHUNT_METHOD_IDEMPOTENT : 0U);
}

shunt_status shunt_schema_method(shunt_schema *schema, const char *name, const char *request_bulk,
                                 const char *reply_bulk, const shunt_method **method)
{
    const descriptors_Method *described = find_method(schema, name);
    const shunt_message_type *request = NULL, *reply = NULL;

    *method = NULL;
    if (!described)
        return schema_error(SHUNT_NOT_FOUND,
                            "the schema has no method called %s; name it as in kv.Store/Put", name);

    shunt_status status = make_type(schema, described->request_type, request_bulk, &request);
    if (status == SHUNT_OK)
        status = make_type(schema, described->reply_type, reply_bulk, &reply);
    return status == SHUNT_OK
               ? keep_method(schema, encoded_method(name, flags_of(described), request, reply),
                             method)
               : status;
}

shunt_status shunt_schema_raw_method(shunt_schema *schema, const char *name, uint32_t flags,
                                     const shunt_method **method)
{
    const shunt_message_type *type = &encoded_raw_type.type;

    *method = NULL;
    if (flags & ~(uint32_t)(SHUNT_METHOD_STREAMS | SHUNT_METHOD_IDEMPOTENT))
        return shunt_error(SHUNT_INVALID_ARGUMENT, "%#x are no flags of a method", flags);
    return keep_method(schema, encoded_method(name, flags, type, type), method);
}

shunt_status shunt_schema_register(shunt_server *server, shunt_schema *schema, const char *name,
                                   shunt_encoded_request_fn handler, void *state)
{
    const descriptors_Service *service = schema_find_service(schema, shunt_str_of(name));

    if (!service)
        return schema_error(SHUNT_NOT_FOUND, "the schema has no service called %s", name);

    size_t count = service->methods.count;
    const shunt_method **methods = arena_alloc(schema->arena, (count + 1) * sizeof(void *));
    shunt_fn *handlers = arena_alloc(schema->arena, (count + 1) * sizeof *handlers);
    shunt_status status = SHUNT_OK;
    char full[METHOD_NAME_MAX + 1];

    if (!methods || !handlers)
        return error_no_memory();
    for (size_t i = 0; i < count && status == SHUNT_OK; i++) {
        snprintf(full, sizeof full, "%s/%s", name, service->methods.items[i].name.data);
        status = shunt_schema_method(schema, full, NULL, NULL, &methods[i]);
        handlers[i] = (shunt_fn)handler;
    }
    return status == SHUNT_OK ? shunt_stub_register(server, methods, handlers, count, state)
                              : status;
}

/* ---- The fallback ---- */

static shunt_method fallbacks[SHUNT_METHOD_STREAMS + 1];

static void make_fallbacks(void)
{
    for (uint32_t flags = 0; flags < COUNT_OF(fallbacks); flags++)
        fallbacks[flags] = encoded_method(method_table_fallback_name(flags), flags,
                                          &encoded_raw_type.type, &encoded_raw_type.type);
}

shunt_status shunt_server_set_fallback(shunt_server *server, shunt_encoded_request_fn handler,
                                       void *state)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const shunt_method *methods[COUNT_OF(fallbacks)];
    shunt_fn handlers[COUNT_OF(fallbacks)];

    pthread_once(&once, make_fallbacks);
    for (size_t i = 0; i < COUNT_OF(fallbacks); i++) {
        methods[i] = &fallbacks[i];
        handlers[i] = (shunt_fn)handler;
    }
    return shunt_stub_register(server, methods, handlers, COUNT_OF(fallbacks), state);
}
