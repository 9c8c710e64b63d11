/* HTTP/2 header blocks: head.c reads them, and fields.c writes them. */
#ifndef TRANSPORTS_GRPC_HEADERS_H
#define TRANSPORTS_GRPC_HEADERS_H

#include <nghttp2/nghttp2.h>

#include "support.h"

enum {
    METADATA_MAX = 16384,
    METADATA_KEY_MAX = 255,
    METADATA_PAIR_OVERHEAD = 5,
    HEADER_LIST_MAX = 65536, /* as HTTP/2 counts: with base64, and 32 bytes a field */
    TIMEOUT_DIGITS = 8,
};

enum encoding {
    ENCODING_IDENTITY,
    ENCODING_GZIP,
    ENCODING_DEFLATE,
    ENCODING_UNKNOWN,
};

/* What one block of headers or trailers says. */
struct head {
    nghttp2_rcbuf *path, *text;   /* either may be NULL */
    int http_status, grpc_status; /* -1 if absent */
    shunt_time timeout;
    enum encoding encoding;
    bool is_post, is_grpc, ends_stream;
    shunt_status fault; /* OK, or why the block cannot be used */
    const char *fault_text;
    size_t list_size;
    size_t size, capacity;
    uint8_t metadata[];
};

static inline bool text_is(shunt_str text, const char *literal)
{
    return text.size == strlen(literal) && memcmp(text.data, literal, text.size) == 0;
}

static inline bool key_is_binary(shunt_str key)
{
    return key.size >= 4 && memcmp(key.data + key.size - 4, "-bin", 4) == 0;
}

static inline shunt_bytes head_metadata(const struct head *head)
{
    return (shunt_bytes){head->metadata, head->size};
}

/* ---- head.c ---- */

/* Whether HTTP/2 or gRPC gives the key a meaning, so that it cannot be metadata. */
bool key_is_reserved(shunt_str key);

/* NULL when out of memory. */
struct head *head_new(void);

/* NULL is ignored. */
void head_free(struct head *head);

/* It may move the head. What goes wrong becomes its `fault`. */
void head_add(struct head **head, nghttp2_rcbuf *name, nghttp2_rcbuf *value, shunt_host *host);

/* Its grpc-message, unescaped, in memory from malloc(). `data` is NULL if there is none. */
shunt_str head_take_text(const struct head *head);

/* ---- fields.c ---- */

/* A block that is being written. It points into the values that it was given. */
struct fields {
    nghttp2_nv *of;
    size_t count;
    char *scratch; /* for encoded values */
    bool has_user_agent;
    char timeout[TIMEOUT_DIGITS + 2];
    nghttp2_nv few[10];
};

/* Makes room for `few` fields, the metadata and a status text. False when out of memory. */
bool fields_open(struct fields *fields, shunt_bytes metadata, size_t text_size);
void fields_close(struct fields *fields);

/* The name is a literal. In the first, so is the value. */
void fields_add_literal(struct fields *fields, const char *name, const char *value);
void fields_add(struct fields *fields, const char *name, const char *value);

void fields_add_timeout(struct fields *fields, shunt_time timeout);
void fields_add_metadata(struct fields *fields, shunt_bytes metadata, bool is_error,
                         shunt_host *host);
void fields_add_status(struct fields *fields, shunt_status status, shunt_str text);

#endif
