/*
 * A client's handshake with one endpoint. Connection managers race, each with a head start on the
 * next; the first to bring an answer carries the hello; then lanes are asked for, best first.
 */
#ifndef WIREUP_CONNECT_CLIENT_HANDSHAKE_H
#define WIREUP_CONNECT_CLIENT_HANDSHAKE_H

#include "plugin/transport_set.h"
#include "wireup/config.h"

struct client_handshake;

struct handshake_result {
    shunt_lane *lane; /* for the callback to own; NULL on failure */
    const struct conn_params *params;
    shunt_status status;
    const char *why;   /* on failure */
    const char *trace; /* each step, a line each */
};

/* Called once, never inside client_handshake_start(), and then the handshake is gone. */
typedef void handshake_done_fn(void *owner, const struct handshake_result *result);

/* `config` outlives the handshake. NULL when out of memory. */
struct client_handshake *client_handshake_start(struct transport_set *transports,
                                                const struct wireup_config *config,
                                                const struct endpoint *endpoint,
                                                handshake_done_fn *done, void *owner);

/* `done` is not called. */
void client_handshake_cancel(struct client_handshake *handshake);

#endif
