/* What both handshakes need in order to settle on gRPC, which has no hello and no other lanes. */
#ifndef WIREUP_GRPC_WIREUP_H
#define WIREUP_GRPC_WIREUP_H

#include "plugin/transport_set.h"
#include "wireup/config.h"

/* What the first bytes of a peer that is not Shunt's look like. */
enum opening {
    OPENING_OTHER,
    OPENING_HTTP,  /* a client's preface of HTTP/2, or a server's settings or HTTP/1 answer */
    OPENING_HTTP1, /* a client's request */
    OPENING_TLS,
};

enum opening opening_of_client(const void *data, size_t size);
enum opening opening_of_server(const void *data, size_t size);

/* Fails, and says why, unless this end may speak gRPC and has the plugin. */
shunt_status grpc_wireup_check(const struct wireup_config *config);

/*
 * Makes a gRPC lane of a tcp lane, with or without TLS, or closes that later and fails. It sets the
 * limits in `params`. `server` is NULL on a server.
 */
shunt_status grpc_wireup_wrap(struct transport_set *transports, const struct wireup_config *config,
                              const struct endpoint *server, struct conn_params *params,
                              shunt_lane **lane);

#endif
