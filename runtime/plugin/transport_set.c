#include "plugin/transport_set.h"

#include <stdlib.h>

#include "base/error.h"
#include "plugin/registry.h"
#include "process/fork.h"
#include "process/standard_streams.h"

static shunt_status open_transport(struct transport_set *transports, const char *name,
                                   const struct transport_context **opened)
{
    const shunt_transport *transport;
    shunt_status status = transport_find(name, &transport);
    if (status != SHUNT_OK)
        return status;

    struct transport_context *made = malloc(sizeof *made);
    if (!made)
        return error_no_memory();
    *made = (struct transport_context){.next = transports->opened, .transport = transport};
    reserve_standard_streams();
    fork_block();
    status = transport->open(transports->host, &made->context);
    fork_unblock();
    if (status != SHUNT_OK) {
        free(made);
        return status;
    }
    *opened = transports->opened = made;
    return SHUNT_OK;
}

/* Whoever asks for a transport that connects is about to have it make descriptors. */
shunt_status transport_set_get(struct transport_set *transports, const char *name,
                               const struct transport_context **opened)
{
    *opened = transports->opened;
    while (*opened && strcmp((*opened)->transport->name, name) != 0)
        *opened = (*opened)->next;
    if (!*opened)
        return open_transport(transports, name, opened);
    if ((*opened)->transport->cm || (*opened)->transport->upgrade)
        reserve_standard_streams();
    return SHUNT_OK;
}

/* NULL unless the transport opens, and is a connection manager. */
static const struct transport_context *manager_named(struct transport_set *transports,
                                                     const char *name)
{
    const struct transport_context *opened;

    return transport_set_get(transports, name, &opened) == SHUNT_OK && opened->transport->cm
               ? opened
               : NULL;
}

bool transport_set_uses_tcp_port(struct transport_set *transports, const char *name,
                                 const struct sockaddr_storage *address, bool is_server)
{
    const struct transport_context *opened = manager_named(transports, name);

    return opened && opened->transport->cm->uses_tcp_port &&
           opened->transport->cm->uses_tcp_port(opened->context, (const struct sockaddr *)address,
                                                is_server);
}

bool transport_set_needs_upgrade(struct transport_set *transports, const char *name,
                                 const struct sockaddr_storage *address)
{
    const struct transport_context *opened = manager_named(transports, name);

    return opened && opened->transport->cm->needs_upgrade &&
           opened->transport->cm->needs_upgrade(opened->context, (const struct sockaddr *)address);
}

void transport_set_close(struct transport_set *transports)
{
    while (transports->opened) {
        struct transport_context *opened = transports->opened;

        transports->opened = opened->next;
        fork_block();
        opened->transport->close(opened->context);
        fork_unblock();
        free(opened);
    }
}
