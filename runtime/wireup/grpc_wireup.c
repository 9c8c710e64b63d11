#include "wireup/grpc_wireup.h"

#include <stdio.h>

#include "grpc/grpc_lane.h"

enum {
    TLS_ALERT = 0x15,
    TLS_HANDSHAKE = 0x16,
    HTTP2_SETTINGS = 4,
};

/* A read may have brought only the first few bytes. */
static bool may_start_with(const void *data, size_t size, const char *start)
{
    return memcmp(data, start, min_size(size, strlen(start))) == 0;
}

enum opening opening_of_client(const void *data, size_t size)
{
    static const char *const methods[] = {"GET ",     "HEAD ",  "POST ",  "PUT ",    "DELETE ",
                                          "OPTIONS ", "PATCH ", "TRACE ", "CONNECT "};

    if (*(const uint8_t *)data == TLS_HANDSHAKE)
        return OPENING_TLS;
    if (may_start_with(data, size, "PRI * HTTP/2"))
        return OPENING_HTTP;
    for (size_t i = 0; i < COUNT_OF(methods); i++)
        if (may_start_with(data, size, methods[i]))
            return OPENING_HTTP1;
    return OPENING_OTHER;
}

/* A proxy that has taken Shunt's preamble for HTTP/1 may well speak HTTP/2 too. */
enum opening opening_of_server(const void *data, size_t size)
{
    const uint8_t *bytes = data;

    if (bytes[0] == TLS_ALERT)
        return OPENING_TLS;
    return (bytes[0] == 0 && (size < 4 || bytes[3] == HTTP2_SETTINGS)) ||
                   may_start_with(data, size, "HTTP/")
               ? OPENING_HTTP
               : OPENING_OTHER;
}

static shunt_status find_plugin(const shunt_grpc_ops **grpc)
{
    const shunt_transport *plugin;

    if (transport_find("grpc", &plugin) != SHUNT_OK)
        return SHUNT_UNAVAILABLE;
    *grpc = plugin->grpc;
    return *grpc ? SHUNT_OK : shunt_error(SHUNT_UNAVAILABLE, "the grpc plugin has no gRPC");
}

shunt_status grpc_wireup_check(const struct wireup_config *config)
{
    const shunt_grpc_ops *grpc;

    if (config->grpc == GRPC_NEVER)
        return shunt_error(SHUNT_UNAVAILABLE, "%s rules lane grpc out", config->lanes_origin);
    return find_plugin(&grpc);
}

/* Proxies route by it, so it is the name that the server was asked for by. */
static struct address_text authority_of(const struct wireup_config *config,
                                        const struct endpoint *server)
{
    struct address address = {.port = sockaddr_port(&server->address)};
    const char *chosen = config->credentials.server_name;
    struct address_text authority;

    if (!*chosen && *server->host) {
        memcpy(address.host, server->host, sizeof address.host);
        return address_to_text(&address);
    }
    snprintf(authority.text, sizeof authority.text, strchr(chosen, ':') ? "[%s]" : "%s",
             *chosen                                ? chosen
             : server->address.ss_family == AF_UNIX ? "localhost"
                                                    : server->text);
    return authority;
}

shunt_status grpc_wireup_wrap(struct transport_set *transports, const struct wireup_config *config,
                              const struct endpoint *server, struct conn_params *params,
                              shunt_lane **lane)
{
    const shunt_grpc_ops *grpc = NULL;
    shunt_status status = find_plugin(&grpc);

    if (status == SHUNT_OK)
        status = (*lane)->ops->carry_bytes(*lane);
    if (status != SHUNT_OK) {
        lane_abandon(transports->scheduler, *lane);
        *lane = NULL;
        return status;
    }
    params->max_message = config->max_message;
    params->stream_window = config->stream_window;
    params->max_calls = config->max_calls;
    params->host_identity = (shunt_peer){.size = sizeof(shunt_peer)};
    return grpc_lane_wrap(transports->scheduler, transports->host, grpc, params,
                          server ? authority_of(config, server).text : NULL, lane);
}
