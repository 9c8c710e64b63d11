/* A worker as wireup sees it: a scheduler, and the contexts that it has opened of transports. */
#ifndef PLUGIN_SITE_H
#define PLUGIN_SITE_H

#include <shunt/transport.h>

#include "sched/scheduler.h"

struct driver {
    struct driver *next;
    const shunt_transport *transport;
    void *context;
};

struct site {
    struct scheduler *scheduler;
    shunt_host *host;
    struct driver *drivers;
};

/* Opens the transport at first need. A failure is not remembered: a device may yet appear. */
shunt_status site_driver(struct site *site, const char *name, const struct driver **driver);

/* After the last lane and listener have been closed. */
void site_close(struct site *site);

#endif
