#include "bench/method/method.h"

#include <stdlib.h>

#include "bench/method/requests.h"
#include "common/cli/fail.h"
#include "common/cli/metadata.h"
#include "common/schemas/methods.h"

#define REFLECTION_TIMEOUT (30 * SHUNT_SECOND)

const char *const method_left_out = NULL;

void method_add_metadata(const struct loaded_method *loaded, shunt_call *call)
{
    for (size_t i = 0; i < loaded->metadata_count; i++) {
        const struct pair *pair = &loaded->metadata[i];

        if (shunt_metadata_add(shunt_call_metadata(call), pair->key, pair->value) != SHUNT_OK)
            fail(EXIT_USAGE, "%s", shunt_last_error());
    }
}

static void parse_headers(struct loaded_method *loaded, struct texts headers)
{
    loaded->metadata = must(calloc(headers.count + 1, sizeof *loaded->metadata));
    for (size_t i = 0; i < headers.count; i++) {
        struct header header = header_parse(headers.items[i], i + 1);

        loaded->metadata[loaded->metadata_count++] = (struct pair){header.key, header.value};
    }
}

static const struct proto_options *compile_protos(const struct method_options *options)
{
    static struct proto_options protos;

    EACH (path, options->protos)
        proto_options_add_file(&protos, *path);
    EACH (path, options->folders)
        proto_options_add_folder(&protos, *path);
    if (protos.file_count > 0 && !proto_compile(&protos))
        fail(EXIT_USAGE, "the files that --proto names do not compile; standard error says why");
    return &protos;
}

/* The metadata goes along, since a server may want its token for reflection too. */
static void connect_source(struct method_source *source, const struct loaded_method *loaded,
                           const char *address, const char *lanes)
{
    if (shunt_connect(address, SHUNT_CHANNEL_OPTIONS(.lanes = lanes), &source->channel) != SHUNT_OK)
        fail(EXIT_FAILURE, "%s", shunt_last_error());
    source->call = must(shunt_call_new(source->channel));
    shunt_call_set_timeout(source->call, REFLECTION_TIMEOUT);
    method_add_metadata(loaded, source->call);
}

static void describe(const struct method_source *source, const char *name, const char *address,
                     struct schema *schema)
{
    const shunt_admin_DescribeReply *description;
    shunt_status status = methods_describe(source, name, &description);

    if (status == SHUNT_NOT_FOUND)
        fail(EXIT_USAGE, "the server has no method %s; `shunt list %s` names them", name, address);
    if (status != SHUNT_OK)
        fail(EXIT_FAILURE, "cannot learn the schema of %s: %s: %s", name, shunt_status_name(status),
             methods_error(source, status));
    schema_load(schema, description);
}

static uint8_t *skip_message(struct shunt_decoder *d, void *message, uint8_t *p, uint8_t *end)
{
    (void)d, (void)message, (void)p;
    return end;
}

/* Nobody looks at a reply, so it is decoded only where that is the way to receive its bulk. */
static const shunt_message_type *reply_type(const struct schema *schema)
{
    static const shunt_bytes *const no_fields;
    static shunt_message_type skipped = {
        .read = skip_message, .defaults = &no_fields, .size = sizeof no_fields};

    skipped.name = schema->reply->codec.name;
    return schema->reply->has_bulk ? &schema->reply->codec : &skipped;
}

const struct loaded_method *method_load(const struct method_options *options, const char *address,
                                        const char *lanes)
{
    static struct loaded_method loaded;
    static struct schema schema;
    struct method_source source = {.protos = compile_protos(options)};

    parse_headers(&loaded, options->headers);
    if (options->protos.count == 0)
        connect_source(&source, &loaded, address, lanes);
    describe(&source, options->name, address, &schema);
    shunt_call_free(source.call);
    shunt_channel_close(source.channel);

    loaded.method = schema.method;
    loaded.method.reply = reply_type(&schema);
    requests_load(&loaded, &schema, options);
    return &loaded;
}
