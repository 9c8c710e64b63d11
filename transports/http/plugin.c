/* Reads the head of an HTTP/1 request with llhttp, within fixed limits. */
#include <llhttp.h>
#include <stdlib.h>
#include <string.h>

#include "support.h"

enum {
    HEAD_MAX = 16 * 1024,
    TARGET_MAX = 2048,
};

struct parser {
    llhttp_t http;
    llhttp_settings_t settings;
    shunt_http_request request;
    size_t head_size, target_size;
    char target[TARGET_MAX + 1];
};

static int refuse(struct parser *parser, unsigned status, const char *why)
{
    parser->request.refusal = status;
    parser->request.why = why;
    return -1;
}

static int on_url(llhttp_t *http, const char *at, size_t size)
{
    struct parser *parser = http->data;

    if (size > TARGET_MAX - parser->target_size)
        return refuse(parser, 414, "its target is longer than 2 KiB");
    memcpy(parser->target + parser->target_size, at, size);
    parser->target_size += size;
    return 0;
}

/* A proxy may send the whole URL. */
static const char *path_of(char *target)
{
    target[strcspn(target, "?#")] = '\0';

    const char *host = *target == '/' ? NULL : strstr(target, "://");
    const char *path = host ? strchr(host + 3, '/') : target;
    return path ? path : "/";
}

/* Nothing here has a use for a body, so the parser stops. */
static int on_headers_complete(llhttp_t *http)
{
    struct parser *parser = http->data;

    if (llhttp_get_http_major(http) != 1)
        return refuse(parser, 505, "it is not HTTP/1.0 or HTTP/1.1");
    parser->request.method = llhttp_method_name((llhttp_method_t)llhttp_get_method(http));
    parser->request.path = path_of(parser->target);
    return HPE_PAUSED;
}

static void *open_parser(void)
{
    struct parser *parser = calloc(1, sizeof *parser);

    if (!parser)
        return NULL;
    llhttp_settings_init(&parser->settings);
    parser->settings.on_url = on_url;
    parser->settings.on_headers_complete = on_headers_complete;
    llhttp_init(&parser->http, HTTP_REQUEST, &parser->settings);
    parser->http.data = parser;
    return parser;
}

static const shunt_http_request *parse(void *opaque, const void *data, size_t size)
{
    struct parser *parser = opaque;
    size_t taken = min_size(size, HEAD_MAX - parser->head_size);
    llhttp_errno_t error = llhttp_execute(&parser->http, data, taken);

    parser->head_size += taken;
    if (parser->request.path || parser->request.refusal)
        return &parser->request;
    if (error != HPE_OK)
        refuse(parser, 400, llhttp_get_error_reason(&parser->http));
    else if (parser->head_size == HEAD_MAX)
        refuse(parser, 431, "its head is longer than 16 KiB");
    return parser->request.refusal ? &parser->request : NULL;
}

static shunt_status describe(shunt_host *host, void *context, shunt_report *report)
{
    (void)host, (void)context;
    report->add(report, "library", "llhttp", "%d.%d.%d", LLHTTP_VERSION_MAJOR, LLHTTP_VERSION_MINOR,
                LLHTTP_VERSION_PATCH);
    return SHUNT_OK;
}

static const shunt_http_ops http_ops = {sizeof http_ops, open_parser, free, parse};

const shunt_transport shunt_plugin = {
    .size = sizeof shunt_plugin,
    .abi = SHUNT_TRANSPORT_ABI,
    .name = "http",
    .open = open_no_context,
    .close = close_no_context,
    .describe = describe,
    .http = &http_ops,
};
