#include "plugin/site.h"

#include <stdlib.h>

#include "base/error.h"
#include "plugin/registry.h"
#include "process/fork.h"
#include "process/standard_streams.h"

static shunt_status open_driver(struct site *site, const char *name, const struct driver **driver)
{
    const shunt_transport *transport;
    shunt_status status = transport_find(name, &transport);
    if (status != SHUNT_OK)
        return status;

    struct driver *made = malloc(sizeof *made);
    if (!made)
        return error_no_memory();
    *made = (struct driver){.next = site->drivers, .transport = transport};
    reserve_standard_streams();
    fork_block();
    status = transport->open(site->host, &made->context);
    fork_unblock();
    if (status != SHUNT_OK) {
        free(made);
        return status;
    }
    *driver = site->drivers = made;
    return SHUNT_OK;
}

/* Whoever asks for a transport that connects is about to have it make descriptors. */
shunt_status site_driver(struct site *site, const char *name, const struct driver **driver)
{
    *driver = site->drivers;
    while (*driver && strcmp((*driver)->transport->name, name) != 0)
        *driver = (*driver)->next;
    if (!*driver)
        return open_driver(site, name, driver);
    if ((*driver)->transport->cm || (*driver)->transport->upgrade)
        reserve_standard_streams();
    return SHUNT_OK;
}

void site_close(struct site *site)
{
    while (site->drivers) {
        struct driver *driver = site->drivers;

        site->drivers = driver->next;
        fork_block();
        driver->transport->close(driver->context);
        fork_unblock();
        free(driver);
    }
}
