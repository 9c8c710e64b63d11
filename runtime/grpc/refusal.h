/*
 * How a server turns away a client of plain HTTP/2, with or without the plugin: by a GOAWAY that
 * carries the reason. No SETTINGS come before it, since stock clients would take those for a good
 * connection, and dial again and again instead of failing their calls.
 */
#ifndef GRPC_REFUSAL_H
#define GRPC_REFUSAL_H

#include <shunt/transport.h>

enum {
    GRPC_REFUSAL_TEXT_MAX = 240
};

void grpc_refusal_send(shunt_lane *tcp_lane, const char *why);

/* Whether a server's first bytes are such a refusal. If so, `why` gets its reason, escaped. */
bool grpc_refusal_read(const void *data, size_t size, char why[GRPC_REFUSAL_TEXT_MAX + 1]);

#endif
