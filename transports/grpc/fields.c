/* Writes this end's headers and trailers. */
#include <resolv.h>
#include <stdatomic.h>

#include "grpc/headers.h"

/* Stock peers take 8 KiB of trailers, and past that would lose the status too. */
enum {
    ESCAPED_TEXT_MAX = 6 * 1024
};

struct pair {
    shunt_str key, value;
};

/* Shunt wrote the metadata, so it is well formed. */
static struct pair take_pair(shunt_bytes *metadata)
{
    const uint8_t *at = metadata->data;
    const char *key = (const char *)at + 3;
    struct pair pair = {{key, at[0]}, {key + at[0] + 1, at[1] | (size_t)at[2] << 8}};
    size_t size = METADATA_PAIR_OVERHEAD + pair.key.size + pair.value.size;

    *metadata = (shunt_bytes){at + size, metadata->size - size};
    return pair;
}

/* Twice a pair's size holds its value in base64, and a text grows at most threefold. */
bool fields_open(struct fields *fields, shunt_bytes metadata, size_t text_size)
{
    size_t count = sizeof fields->few / sizeof *fields->few;
    size_t scratch = 2 * metadata.size + 3 * text_size;

    fields->of = fields->few;
    fields->count = 0;
    fields->scratch = NULL;
    fields->has_user_agent = false;
    if (scratch == 0)
        return true;
    for (; metadata.size > 0; count++)
        take_pair(&metadata);
    fields->of = malloc(count * sizeof *fields->of + scratch + 1);
    fields->scratch = fields->of ? (char *)(fields->of + count) : NULL;
    return fields->of != NULL;
}

void fields_close(struct fields *fields)
{
    if (fields->of != fields->few)
        free(fields->of);
}

static void add(struct fields *fields, shunt_str name, shunt_str value, uint8_t flags)
{
    fields->of[fields->count++] =
        (nghttp2_nv){(uint8_t *)name.data, (uint8_t *)value.data, name.size, value.size, flags};
}

void fields_add_literal(struct fields *fields, const char *name, const char *value)
{
    add(fields, shunt_str_of(name), shunt_str_of(value),
        NGHTTP2_NV_FLAG_NO_COPY_NAME | NGHTTP2_NV_FLAG_NO_COPY_VALUE);
}

void fields_add(struct fields *fields, const char *name, const char *value)
{
    add(fields, shunt_str_of(name), shunt_str_of(value), NGHTTP2_NV_FLAG_NO_COPY_NAME);
}

/* Rounded up, so that the server does not give up first. It would only churn the HPACK table. */
void fields_add_timeout(struct fields *fields, shunt_time timeout)
{
    static const char letters[] = "umSMH";
    static const shunt_time steps[] = {1000, 1000, 1000, 60, 60};
    char *end = fields->timeout + sizeof fields->timeout, *at = end;
    size_t unit = 0;

    timeout = timeout > 0 ? timeout : 1;
    do
        timeout = (timeout - 1) / steps[unit++] + 1;
    while (timeout > 99999999);

    *--at = letters[unit - 1];
    for (; timeout > 0; timeout /= 10)
        *--at = (char)('0' + timeout % 10);
    add(fields, shunt_str_of("grpc-timeout"), (shunt_str){at, (size_t)(end - at)},
        NGHTTP2_NV_FLAG_NO_COPY_NAME | NGHTTP2_NV_FLAG_NO_INDEX);
}

static shunt_str in_base64(struct fields *fields, shunt_str value)
{
    char *text = fields->scratch;
    int size = b64_ntop((const uint8_t *)value.data, value.size, text, 2 * value.size + 6);

    while (size > 0 && text[size - 1] == '=')
        size--;
    fields->scratch += size;
    return (shunt_str){text, (size_t)size};
}

/* A program that passes a request's metadata on has not chosen to send its grpc-encoding. */
static void warn_of_reserved_key(shunt_str key, shunt_host *host)
{
    static atomic_bool has_warned;

    if (!text_is(key, "grpc-encoding") && !atomic_exchange(&has_warned, true))
        host->log(SHUNT_LOG_WARN,
                  "the metadata key %s is not sent by gRPC, where it has a meaning of its own; "
                  "choose another key; this is said only once",
                  key.data);
}

void fields_add_metadata(struct fields *fields, shunt_bytes metadata, bool is_error,
                         shunt_host *host)
{
    while (metadata.size > 0) {
        struct pair pair = take_pair(&metadata);

        fields->has_user_agent |= text_is(pair.key, "user-agent");
        if (key_is_reserved(pair.key) ||
            (!is_error && text_is(pair.key, "grpc-status-details-bin")))
            warn_of_reserved_key(pair.key, host);
        else
            add(fields, pair.key,
                key_is_binary(pair.key) ? in_base64(fields, pair.value) : pair.value,
                NGHTTP2_NV_FLAG_NONE);
    }
}

/* HTTP/2 allows no space at either end of a value. */
static shunt_str escaped(struct fields *fields, shunt_str text)
{
    char *start = fields->scratch, *out = start;

    for (size_t i = 0; i < text.size; i++) {
        uint8_t byte = (uint8_t)text.data[i];
        bool is_at_edge = i == 0 || i == text.size - 1 || out - start >= ESCAPED_TEXT_MAX - 1;

        /* A character has three more bytes at most. */
        if (out - start >= ESCAPED_TEXT_MAX + ((byte & 0xc0) == 0x80 ? 3 * 4 : 0))
            break;
        if (byte < ' ' || byte > '~' || byte == '%' || (byte == ' ' && is_at_edge))
            out += sprintf(out, "%%%02X", byte);
        else
            *out++ = (char)byte;
    }
    fields->scratch = out;
    return (shunt_str){start, (size_t)(out - start)};
}

void fields_add_status(struct fields *fields, shunt_status status, shunt_str text)
{
    static const char codes[][3] = {"0", "1",  "2",  "3",  "4",  "5",  "6",  "7", "8",
                                    "9", "10", "11", "12", "13", "14", "15", "16"};

    fields_add_literal(fields, "grpc-status",
                       codes[status <= SHUNT_UNAUTHENTICATED ? status : SHUNT_UNKNOWN]);
    if (text.size > 0)
        add(fields, shunt_str_of("grpc-message"), escaped(fields, text),
            NGHTTP2_NV_FLAG_NO_COPY_NAME);
}
