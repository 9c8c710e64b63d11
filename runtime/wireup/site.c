#include "wireup/site.h"

#include <stdlib.h>

#include "base/error.h"
#include "wireup/registry.h"

shunt_status site_driver(struct site *site, const char *name, const struct driver **driver)
{
    const shunt_transport *transport;

    for (*driver = site->drivers; *driver; *driver = (*driver)->next)
        if (strcmp((*driver)->transport->name, name) == 0)
            return SHUNT_OK;

    shunt_status status = transport_find(name, &transport);
    if (status != SHUNT_OK)
        return status;

    struct driver *made = malloc(sizeof *made);
    if (!made)
        return error_no_memory();
    *made = (struct driver){.next = site->drivers, .transport = transport};
    status = transport->open(site->host, &made->context);
    if (status != SHUNT_OK) {
        free(made);
        return status;
    }
    *driver = site->drivers = made;
    return SHUNT_OK;
}

void site_close(struct site *site)
{
    while (site->drivers) {
        struct driver *driver = site->drivers;

        site->drivers = driver->next;
        driver->transport->close(driver->context);
        free(driver);
    }
}
