/* The transports that one worker has opened, with its scheduler. */
#ifndef PLUGIN_TRANSPORT_SET_H
#define PLUGIN_TRANSPORT_SET_H

#include <shunt/transport.h>

#include "sched/scheduler.h"

struct transport_context {
    struct transport_context *next;
    const shunt_transport *transport;
    void *context;
};

struct transport_set {
    struct scheduler *scheduler;
    shunt_host *host;
    struct transport_context *opened;
};

/* Opens the transport at first need. A failure is not remembered: a device may yet appear. */
shunt_status transport_set_get(struct transport_set *transports, const char *name,
                               const struct transport_context **opened);

/* Asks a connection manager's `uses_tcp_port`. False if it has none, or does not open. */
bool transport_set_uses_tcp_port(struct transport_set *transports, const char *name,
                                 const struct sockaddr_storage *address, bool is_server);

/* Likewise its `needs_upgrade`. */
bool transport_set_needs_upgrade(struct transport_set *transports, const char *name,
                                 const struct sockaddr_storage *address);

/* After the last lane and listener have been closed. */
void transport_set_close(struct transport_set *transports);

#endif
