/*
 * What a server serves: its methods and interceptors. It is frozen before the first request, and
 * from then on its workers share it without a lock. Requests hold it through their dispatcher.
 */
#ifndef SERVER_CATALOG_H
#define SERVER_CATALOG_H

#include <stdatomic.h>

#include <shunt/bulk.h>

#include "rpc/interceptors.h"

struct route {
    const shunt_method *method;
    shunt_fn handler;
    void *state;
    bool wants_sizes;
};

struct catalog {
    struct interceptors interceptors;
    struct route *routes; /* sorted by name */
    size_t route_count;
    atomic_bool frozen;
    atomic_uint references;
};

/* With one reference; NULL when out of memory. */
struct catalog *catalog_new(void);
void catalog_hold(struct catalog *catalog);
void catalog_release(struct catalog *catalog);

/* FAILED_PRECONDITION once it is frozen. */
shunt_status catalog_check_open(const struct catalog *catalog);

/* shunt_stub_register(): adds all of them or none. */
shunt_status catalog_add(struct catalog *catalog, const shunt_method *const *methods,
                         const shunt_fn *handlers, size_t count, void *state);

/* shunt_server_set_delivery() */
shunt_status catalog_set_delivery(struct catalog *catalog, const char *name,
                                  shunt_delivery delivery);

const struct route *catalog_find(const struct catalog *catalog, const char *name);

#endif
