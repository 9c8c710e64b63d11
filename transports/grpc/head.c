/* Reads a peer's headers and trailers. */
#include <ctype.h>
#include <resolv.h>

#include "grpc/headers.h"

enum {
    FIRST_CAPACITY = 256,
    FIELD_OVERHEAD = 32,
    BASE64_MAX = (METADATA_MAX / 3 + 1) * 4,
};

static shunt_str text_of(nghttp2_rcbuf *buffer)
{
    nghttp2_vec bytes = nghttp2_rcbuf_get_buf(buffer);

    return (shunt_str){(const char *)bytes.base, bytes.len};
}

struct head *head_new(void)
{
    struct head *head = malloc(sizeof *head + FIRST_CAPACITY);

    if (head)
        *head = (struct head){.http_status = -1,
                              .grpc_status = -1,
                              .timeout = SHUNT_FOREVER,
                              .capacity = FIRST_CAPACITY};
    return head;
}

void head_free(struct head *head)
{
    if (!head)
        return;
    nghttp2_rcbuf_decref(head->path);
    nghttp2_rcbuf_decref(head->text);
    free(head);
}

static void note_fault(struct head *head, shunt_status status, const char *text)
{
    if (head->fault != SHUNT_OK)
        return;
    head->fault = status;
    head->fault_text = text;
}

static void note_too_large(struct head *head)
{
    note_fault(head, SHUNT_RESOURCE_EXHAUSTED, "its metadata is past the limit of 16 KiB");
}

/* ---- Metadata ---- */

bool key_is_reserved(shunt_str key)
{
    static const char *const names[] = {
        "connection",   "content-length",       "content-type",      "host",        "keep-alive",
        "te",           "proxy-connection",     "transfer-encoding", "upgrade",     "grpc-encoding",
        "grpc-message", "grpc-accept-encoding", "grpc-message-type", "grpc-status", "grpc-timeout"};

    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (names[i][0] == key.data[0] && text_is(key, names[i]))
            return true;
    return false;
}

static void add_pair(struct head **place, shunt_str key, shunt_str value)
{
    struct head *head = *place;
    size_t size = head->size + METADATA_PAIR_OVERHEAD + key.size + value.size;

    if (size > METADATA_MAX) {
        note_too_large(head);
        return;
    }
    if (size > head->capacity) {
        head = realloc(head, sizeof *head + 2 * size);
        if (!head) {
            note_fault(*place, SHUNT_RESOURCE_EXHAUSTED, "there is no memory for its metadata");
            return;
        }
        head->capacity = 2 * size;
        *place = head;
    }

    uint8_t *out = head->metadata + head->size;
    *out++ = (uint8_t)key.size;
    *out++ = (uint8_t)value.size;
    *out++ = (uint8_t)(value.size >> 8);
    out = mempcpy(out, key.data, key.size);
    *out++ = 0;
    out = mempcpy(out, value.data, value.size);
    *out = 0;
    head->size = size;
}

/* Peers may leave the padding out, which b64_pton() insists on. */
static void add_base64(struct head **head, shunt_str key, shunt_str text)
{
    char padded[BASE64_MAX + 4];
    uint8_t bytes[METADATA_MAX + 8];
    size_t size = 0;

    if (text.size > BASE64_MAX) {
        note_too_large(*head);
        return;
    }
    for (size_t i = 0; i < text.size; i++)
        if (text.data[i] != ' ')
            padded[size++] = text.data[i];
    while (size % 4)
        padded[size++] = '=';
    padded[size] = '\0';

    int decoded = b64_pton(padded, bytes, sizeof bytes);
    if (decoded < 0)
        note_fault(*head, SHUNT_INTERNAL, "the value of a key that ends in -bin is not base64");
    else
        add_pair(head, key, (shunt_str){(const char *)bytes, (size_t)decoded});
}

/* A proxy may join the values of one key with commas. */
static void add_binary(struct head **head, shunt_str key, shunt_str values)
{
    for (const char *at = values.data, *end = at + values.size; !(*head)->fault;) {
        const char *comma = memchr(at, ',', (size_t)(end - at));

        add_base64(head, key, (shunt_str){at, (size_t)((comma ? comma : end) - at)});
        if (!comma)
            return;
        at = comma + 1;
    }
}

static bool is_key(shunt_str key)
{
    return key.size <= METADATA_KEY_MAX &&
           strspn(key.data, "abcdefghijklmnopqrstuvwxyz0123456789-_.") == key.size;
}

static bool is_printable(shunt_str value)
{
    bool is_so = true;

    for (size_t i = 0; i < value.size; i++)
        is_so &= value.data[i] >= ' ' && value.data[i] <= '~';
    return is_so;
}

/* HTTP allows more than gRPC's metadata does, and gRPC forbids failing a call for that. */
static void add_metadata(struct head **head, shunt_str key, shunt_str value, shunt_host *host)
{
    if (!is_key(key) || !is_printable(value))
        host->log(SHUNT_LOG_DEBUG, "the gRPC header %.100s is left out: it is not valid metadata",
                  key.data);
    else if (key_is_binary(key))
        add_binary(head, key, value);
    else
        add_pair(head, key, value);
}

/* ---- The fields that have a meaning ---- */

/* -1 unless it is 1 to TIMEOUT_DIGITS digits. */
static int parse_number(shunt_str text)
{
    int number = 0;

    if (text.size == 0 || text.size > TIMEOUT_DIGITS)
        return -1;
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] < '0' || text.data[i] > '9')
            return -1;
        number = number * 10 + text.data[i] - '0';
    }
    return number;
}

static void take_timeout(struct head *head, shunt_str text)
{
    static const char letters[] = {'n', 'u', 'm', 'S', 'M', 'H'};
    static const shunt_time units[] = {
        1, SHUNT_US, SHUNT_MS, SHUNT_SECOND, 60 * SHUNT_SECOND, 3600 * SHUNT_SECOND};
    const char *letter =
        text.size ? memchr(letters, text.data[text.size - 1], sizeof letters) : NULL;
    int count = letter ? parse_number((shunt_str){text.data, text.size - 1}) : -1;

    if (count < 0)
        note_fault(head, SHUNT_INTERNAL, "its grpc-timeout is malformed");
    else if (__builtin_mul_overflow(count, units[letter - letters], &head->timeout))
        head->timeout = SHUNT_FOREVER;
}

/* Other subtypes, such as +json, name codecs that Shunt lacks. */
static bool is_grpc_type(shunt_str type)
{
    type.size = strcspn(type.data, "; ");
    return text_is(type, "application/grpc") || text_is(type, "application/grpc+proto");
}

static enum encoding encoding_named(shunt_str name)
{
    if (text_is(name, "identity"))
        return ENCODING_IDENTITY;
    if (text_is(name, "gzip"))
        return ENCODING_GZIP;
    return text_is(name, "deflate") ? ENCODING_DEFLATE : ENCODING_UNKNOWN;
}

static void keep(nghttp2_rcbuf **place, nghttp2_rcbuf *value)
{
    nghttp2_rcbuf_decref(*place);
    nghttp2_rcbuf_incref(*place = value);
}

static void take_pseudo_header(struct head *head, shunt_str name, nghttp2_rcbuf *value)
{
    if (text_is(name, ":path"))
        keep(&head->path, value);
    else if (text_is(name, ":method"))
        head->is_post = text_is(text_of(value), "POST");
    else if (text_is(name, ":status"))
        head->http_status = parse_number(text_of(value));
}

static void take_status(struct head *head, shunt_str text)
{
    int code = parse_number(text);

    head->grpc_status = code < 0 || code > SHUNT_UNAUTHENTICATED ? SHUNT_UNKNOWN : code;
}

/* A request's grpc-encoding is passed on, as the only sign that its messages may be compressed. */
static void take_encoding(struct head **head, shunt_str name, shunt_str value, shunt_host *host)
{
    (*head)->encoding = encoding_named(value);
    if ((*head)->encoding != ENCODING_IDENTITY && (*head)->path)
        add_metadata(head, name, value, host);
}

void head_add(struct head **place, nghttp2_rcbuf *name_buffer, nghttp2_rcbuf *value_buffer,
              shunt_host *host)
{
    shunt_str name = text_of(name_buffer), value = text_of(value_buffer);
    struct head *head = *place;

    head->list_size += name.size + value.size + FIELD_OVERHEAD;
    if (head->list_size > HEADER_LIST_MAX)
        note_too_large(head);

    if (name.data[0] == ':')
        take_pseudo_header(head, name, value_buffer);
    else if (text_is(name, "content-type"))
        head->is_grpc = is_grpc_type(value);
    else if (head->fault != SHUNT_OK)
        return;
    else if (text_is(name, "grpc-timeout"))
        take_timeout(head, value);
    else if (text_is(name, "grpc-status"))
        take_status(head, value);
    else if (text_is(name, "grpc-message"))
        keep(&head->text, value_buffer);
    else if (text_is(name, "grpc-encoding"))
        take_encoding(place, name, value, host);
    else if (!key_is_reserved(name))
        add_metadata(place, name, value, host);
}

/* A bad escape stays as it is. */
shunt_str head_take_text(const struct head *head)
{
    shunt_str escaped = head->text ? text_of(head->text) : (shunt_str){0};
    char *text = escaped.size ? malloc(escaped.size) : NULL;
    size_t size = 0;

    for (size_t i = 0; text && i < escaped.size; i++) {
        const char *at = escaped.data + i; /* nghttp2 ends it with a NUL */

        if (at[0] == '%' && isxdigit((uint8_t)at[1]) && isxdigit((uint8_t)at[2])) {
            text[size++] = (char)strtoul((char[]){at[1], at[2], '\0'}, NULL, 16);
            i += 2;
        } else {
            text[size++] = *at;
        }
    }
    return (shunt_str){text, size};
}
