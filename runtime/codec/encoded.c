/* To the codec, such a message has a list for each bulk field, and the rest is unknown fields. */
#include "codec/encoded.h"

#include "base/error.h"
#include "codec/fields.h"

/* ---- Types ---- */

/* The first list from `from` on that has values, or SHUNT_ENCODED_BULK_MAX. */
static size_t find_values(const shunt_encoded *message, size_t from)
{
    while (from < SHUNT_ENCODED_BULK_MAX && message->bulk[from].count == 0)
        from++;
    return from;
}

static const shunt_message_type *own_type(const shunt_encoded *message)
{
    return message->type ? message->type : &encoded_raw_type.type;
}

const shunt_message_type *encoded_type_to_write(const shunt_message_type *type,
                                                const shunt_encoded *message)
{
    const shunt_message_type *chosen = type->field_count > 0 ? own_type(message) : type;
    size_t stray = find_values(message, chosen->field_count);

    if (stray == SHUNT_ENCODED_BULK_MAX)
        return chosen;
    shunt_error(SHUNT_INVALID_ARGUMENT,
                "cannot encode %s: bulk[%zu] has values, but the type has %zu bulk fields; name "
                "the field to shunt_schema_method(), and give the message its type",
                chosen->name, stray, (size_t)chosen->field_count);
    return NULL;
}

static uint8_t *write_as(const shunt_message_type *type, shunt_encoder *e,
                         const shunt_encoded *message, uint8_t *p, uint8_t *end)
{
    p = shunt_put_unknown(e, &message->bytes, p, end);
    for (size_t i = find_values(message, 0); i < SHUNT_ENCODED_BULK_MAX;
         i = find_values(message, i + 1)) {
        if (i >= type->field_count)
            return shunt_put_fail(e, end);
        p = shunt_put_field(e, &type->fields[i], message, p, end);
    }
    return p;
}

static uint8_t *write_plain(shunt_encoder *e, const void *message, uint8_t *p, uint8_t *end)
{
    return write_as(&encoded_raw_type.type, e, message, p, end);
}

static uint8_t *write_with_bulk(shunt_encoder *e, const void *message, uint8_t *p, uint8_t *end)
{
    return write_as(own_type(message), e, message, p, end);
}

static uint8_t *read_plain(shunt_decoder *d, void *message, uint8_t *p, uint8_t *end)
{
    (void)d;
    ((shunt_encoded *)message)->bytes = (shunt_bytes){p, (size_t)(end - p)};
    return end;
}

static uint8_t *read_with_bulk(shunt_decoder *d, void *message, uint8_t *p, uint8_t *end)
{
    shunt_encoded *encoded = message;

    encoded->bytes.data = p;
    p = shunt_get_fields(d, encoded->type, message, p, end);
    if (encoded->reserved)
        encoded->bytes = *(const shunt_bytes *)encoded->reserved;
    return p;
}

const struct encoded_type encoded_raw_type = {
    .type = {write_plain, read_plain, &encoded_raw_type.defaults, sizeof(shunt_encoded),
             SHUNT_TYPE_ENCODED, "bytes", .unknown_offset = offsetof(shunt_encoded, reserved)},
    .defaults.type = &encoded_raw_type.type,
};

void encoded_type_init(struct encoded_type *type, const char *name, const shunt_file *file)
{
    *type = encoded_raw_type;
    type->type.defaults = &type->defaults;
    type->type.name = name;
    type->type.fields = type->fields;
    type->type.file = file;
    type->defaults.type = &type->type;
}

bool encoded_type_add_bulk(struct encoded_type *type, const char *name, uint32_t number)
{
    size_t at = type->type.field_count;

    if (at == SHUNT_ENCODED_BULK_MAX)
        return false;
    type->fields[at] = (shunt_field){
        .name = name,
        .number = number,
        .offset = (uint32_t)(offsetof(shunt_encoded, bulk) + at * sizeof(shunt_bulk_list)),
        .kind = SHUNT_KIND_BULK,
        .shape = SHUNT_SHAPE_REPEATED};
    type->type.field_count++;
    type->type.flags |= SHUNT_TYPE_HAS_BULK;
    type->type.write = write_with_bulk;
    type->type.read = read_with_bulk;
    return true;
}

/* ---- Methods ---- */

static void run_request(shunt_fn fn, shunt_request *rq, const void *request, void *arg)
{
    ((shunt_encoded_request_fn)fn)(rq, request, arg);
}

static void run_done(shunt_fn fn, shunt_call *call, shunt_status status, const void *reply,
                     void *arg)
{
    ((shunt_encoded_done_fn)fn)(call, status, reply, arg);
}

static void run_reply(shunt_fn fn, shunt_call *call, const void *reply, void *arg)
{
    ((shunt_encoded_reply_fn)fn)(call, reply, arg);
}

shunt_method encoded_method(const char *name, uint32_t flags, const shunt_message_type *request,
                            const shunt_message_type *reply)
{
    return (shunt_method){sizeof(shunt_method),
                          flags,
                          name,
                          request,
                          reply,
                          run_request,
                          run_done,
                          flags & SHUNT_METHOD_SERVER_STREAMS ? run_reply : NULL,
                          flags & SHUNT_METHOD_CLIENT_STREAMS ? run_request : NULL};
}
