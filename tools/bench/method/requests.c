/*
 * Most requests are kept as their encoding alone. Bulk must travel as bulk, and all requests share
 * each file, so a request with either stays a message: its other fields are encoded ahead, and ride
 * along as unknown fields.
 */
#include "bench/method/requests.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <shunt/wire.h>

#include "common/cli/fail.h"
#include "common/messages/files.h"
#include "common/messages/input.h"
#include "common/messages/mapping.h"

struct encoded {
    const shunt_bytes *fields;
};

struct loader {
    struct loaded_method *loaded;
    const struct schema *schema;
    const struct method_options *options;
    struct attachment *files;
    bool keeps_messages;
    shunt_arena *scratch;
};

static uint8_t *write_encoded(shunt_encoder *e, const void *message, uint8_t *p, uint8_t *end)
{
    return shunt_put_unknown(e, ((const struct encoded *)message)->fields, p, end);
}

static const struct encoded nothing_encoded;
static shunt_message_type encoded_type = {
    .write = write_encoded, .defaults = &nothing_encoded, .size = sizeof(struct encoded)};

static const shunt_bytes *encode(const struct reader *reader, const struct message *message)
{
    const shunt_message_type *type = &message->type->codec;
    size_t size = shunt_message_encoded_size(type, message);

    if (size == SIZE_MAX)
        refuse_json(reader, NULL, "%s", shunt_last_error());

    shunt_bytes *bytes = allocate_in(reader->schema->arena, 1, sizeof *bytes + size);
    if (shunt_message_encode(type, message, bytes + 1, size, &size) != SHUNT_OK)
        refuse_json(reader, NULL, "%s", shunt_last_error());
    *bytes = shunt_bytes_of(bytes + 1, size);
    return bytes;
}

static bool stays_a_field(const struct loader *loader, const struct field *field)
{
    for (size_t i = 0; i < loader->options->files.count; i++)
        if (loader->files[i].fields[0] == field)
            return true;
    return field_has_bulk(field);
}

static const void *encode_ahead(const struct loader *loader, const struct reader *reader,
                                struct message *message)
{
    const struct type *type = message->type;

    if (!loader->keeps_messages) {
        struct encoded *encoded = allocate_in(loader->schema->arena, 1, sizeof *encoded);

        encoded->fields = encode(reader, message);
        return encoded;
    }

    struct message *rest = message_new(loader->scratch, type);
    for (size_t i = 0; i < type->field_count; i++) {
        if (!stays_a_field(loader, &type->fields[i])) {
            rest->values[i] = message->values[i];
            message->values[i] = (struct values){0};
        }
    }
    message->unknown = encode(reader, rest);
    return message;
}

static void append(struct loaded_method *loaded, const void *request)
{
    size_t count = loaded->request_count++;

    if ((count & (count - 1)) == 0)
        loaded->requests = must(reallocarray(loaded->requests, 2 * count + 1, sizeof request));
    loaded->requests[count] = request;
}

/* As in `shunt call`, only the first message of a client's stream has the files. */
static void add_request(struct loader *loader, const char *source, json_object *json,
                        const struct place *place)
{
    const struct schema *schema = loader->schema;
    struct loaded_method *loaded = loader->loaded;
    struct reader reader = {schema, loader->keeps_messages ? schema->arena : loader->scratch,
                            source, loader->options->ignores_unknown};
    struct message *message = message_new(reader.arena, schema->request);
    bool has_files =
        loaded->request_count == 0 || !(schema->method.flags & SHUNT_METHOD_CLIENT_STREAMS);

    read_message_json(&reader, json, message, place);
    for (size_t i = 0; has_files && i < loader->options->files.count; i++)
        input_file_attach(&loader->files[i], reader.arena, message);
    append(loaded, encode_ahead(loader, &reader, message));
    shunt_arena_reset(loader->scratch);
}

/* An array is a list of requests, unless the request's own type can be an array. */
static void add_value(struct loader *loader, const struct input *input, json_object *json)
{
    const char *type = loader->schema->request->codec.name;
    char source[1000];

    snprintf(source, sizeof source, "the request on line %zu of %.900s", input->value_line,
             input->path ? input->path : "the JSON");
    if (!json_object_is_type(json, json_type_array) || strcmp(type, "google.protobuf.Value") == 0 ||
        strcmp(type, "google.protobuf.ListValue") == 0) {
        add_request(loader, source, json, NULL);
        return;
    }
    for (size_t i = 0; i < json_object_array_length(json); i++)
        add_request(loader, source, json_object_array_get_idx(json, i),
                    &(struct place){.index = i});
}

static void open_files(struct loader *loader, bool has_piped_json)
{
    struct texts arguments = loader->options->files;
    size_t readers = has_piped_json;

    loader->files = allocate_in(loader->schema->arena, arguments.count, sizeof *loader->files);
    for (size_t i = 0; i < arguments.count; i++) {
        attachment_parse(&loader->files[i], arguments.items[i], STDIN_FILENO);
        if ((readers += loader->files[i].is_standard) > 1)
            fail(EXIT_USAGE, "standard input can be the JSON or one --in, but not several of them");
        input_file_open(&loader->files[i], loader->schema->request);
    }
}

static void open_input(struct input *input, const struct method_options *options)
{
    if (options->data_file && strcmp(options->data_file, "-") != 0)
        input_open_file(input, options->data_file);
    else
        input_open(input, options->data_file ? "-" : options->data ? options->data : "{}");
}

/* A request beyond protobuf's 2 GiB, which only bulk can make, counts as its files. */
static uint64_t size_of(const struct loader *loader, const void *request)
{
    uint64_t size = shunt_message_encoded_size(loader->loaded->method.request, request);

    if (size != SIZE_MAX)
        return size;
    size = 0;
    for (size_t i = 0; i < loader->options->files.count; i++)
        size += loader->files[i].contents.size;
    return size;
}

void requests_load(struct loaded_method *loaded, const struct schema *schema,
                   const struct method_options *options)
{
    static struct input input;
    struct loader loader = {loaded, schema, options,
                            .keeps_messages = options->files.count > 0 || schema->request->has_bulk,
                            .scratch = must(shunt_arena_new())};

    encoded_type.name = schema->request->codec.name;
    loaded->method.request = loader.keeps_messages ? &schema->request->codec : &encoded_type;
    open_input(&input, options);
    open_files(&loader, input.fd == STDIN_FILENO);
    for (json_object *json; input_next(&input, &json); json_object_put(json))
        add_value(&loader, &input, json);
    if (loaded->request_count == 0)
        fail(EXIT_USAGE, "%s has no request; give {} for an empty one",
             input.path ? input.path : "the JSON");
    for (size_t i = 0; i < loaded->request_count; i++)
        loaded->mean_size += size_of(&loader, loaded->requests[i]);
    loaded->mean_size /= loaded->request_count;
    shunt_arena_free(loader.scratch);
}
