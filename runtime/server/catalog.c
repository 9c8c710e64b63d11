#include "server/catalog.h"

#include <stdlib.h>

#include "base/error.h"

struct catalog *catalog_new(void)
{
    struct catalog *catalog = calloc(1, sizeof *catalog);

    if (catalog)
        catalog->references = 1;
    return catalog;
}

void catalog_hold(struct catalog *catalog)
{
    catalog->references++;
}

void catalog_release(struct catalog *catalog)
{
    if (catalog && --catalog->references == 0) {
        free(catalog->routes);
        free(catalog);
    }
}

shunt_status catalog_check_open(const struct catalog *catalog)
{
    if (catalog->frozen)
        return shunt_error(SHUNT_FAILED_PRECONDITION,
                           "the server has begun to serve; add services and interceptors before");
    return SHUNT_OK;
}

static int compare_name(const void *name, const void *route)
{
    return strcmp(name, ((const struct route *)route)->method->name);
}

static int compare_routes(const void *a, const void *b)
{
    return compare_name(((const struct route *)a)->method->name, b);
}

const struct route *catalog_find(const struct catalog *catalog, const char *name)
{
    if (catalog->route_count == 0)
        return NULL;
    return bsearch(name, catalog->routes, catalog->route_count, sizeof *catalog->routes,
                   compare_name);
}

shunt_status catalog_add(struct catalog *catalog, const shunt_method *const *methods,
                         const shunt_fn *handlers, size_t count, void *state)
{
    shunt_status status = catalog_check_open(catalog);

    if (status != SHUNT_OK || count == 0)
        return status;
    for (size_t i = 0; i < count; i++)
        if (handlers[i] && catalog_find(catalog, methods[i]->name))
            return shunt_error(SHUNT_ALREADY_EXISTS, "the server already has a handler for %s",
                               methods[i]->name);

    struct route *routes =
        realloc(catalog->routes, (catalog->route_count + count) * sizeof *routes);
    if (!routes)
        return error_no_memory();
    catalog->routes = routes;
    for (size_t i = 0; i < count; i++)
        if (handlers[i])
            routes[catalog->route_count++] = (struct route){methods[i], handlers[i], state, false};
    qsort(routes, catalog->route_count, sizeof *routes, compare_routes);
    return SHUNT_OK;
}

shunt_status catalog_set_delivery(struct catalog *catalog, const char *name,
                                  shunt_delivery delivery)
{
    shunt_status status = catalog_check_open(catalog);
    const struct route *route = name ? catalog_find(catalog, name) : NULL;

    if (status != SHUNT_OK)
        return status;
    if (delivery != SHUNT_DELIVER_BYTES && delivery != SHUNT_DELIVER_SIZES)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "%d is no shunt_delivery", (int)delivery);
    if (!route)
        return shunt_error(SHUNT_NOT_FOUND,
                           "the server has no handler for %s; register its service first, and name "
                           "it in full, as in kv.Store/Put",
                           name ? name : "NULL");
    catalog->routes[route - catalog->routes].wants_sizes = delivery == SHUNT_DELIVER_SIZES;
    return SHUNT_OK;
}
