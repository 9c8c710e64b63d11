#include <search.h>

#include "api/services/admin.h"
#include "base/error.h"

struct health_entry {
    const char *service;
    bool is_serving;
    char text[];
};

static int compare(const void *a, const void *b)
{
    return strcmp(((const struct health_entry *)a)->service,
                  ((const struct health_entry *)b)->service);
}

static struct health_entry *find_locked(struct health *health, const char *service)
{
    struct health_entry **node =
        tfind(&(struct health_entry){.service = service}, &health->entries, compare);

    return node ? *node : NULL;
}

/* NULL when out of memory. */
static struct health_entry *add_locked(struct health *health, const char *service)
{
    size_t size = strlen(service) + 1;
    struct health_entry *entry = malloc(sizeof *entry + size);

    if (!entry)
        return NULL;
    entry->service = memcpy(entry->text, service, size);
    if (tsearch(entry, &health->entries, compare))
        return entry;
    free(entry);
    return NULL;
}

shunt_status shunt_server_set_health(shunt_server *server, const char *service, bool is_serving)
{
    struct health *health = &server->health;

    service = service ? service : "";
    pthread_mutex_lock(&health->lock);
    struct health_entry *entry = find_locked(health, service);
    if (entry || (entry = add_locked(health, service)))
        entry->is_serving = is_serving;
    pthread_mutex_unlock(&health->lock);
    return entry ? SHUNT_OK : error_no_memory();
}

static void check(shunt_request *rq, const shunt_admin_HealthRequest *request, void *state)
{
    shunt_server *server = state;
    shunt_str service = request->service;

    pthread_mutex_lock(&server->health.lock);
    const struct health_entry *own = find_locked(&server->health, service.data);
    const struct health_entry *whole = find_locked(&server->health, "");
    bool is_serving = (!own || own->is_serving) && (!whole || whole->is_serving) &&
                      server->stop_by == SHUNT_FOREVER;
    pthread_mutex_unlock(&server->health.lock);

    if (strlen(service.data) != service.size ||
        (service.size > 0 && !own && !method_table_has_service(server->method_table, service.data)))
        shunt_request_fail(rq, SHUNT_NOT_FOUND, "the server has no service called %.200s",
                           service.data);
    else
        shunt_admin_Health_Check_reply(
            rq, &(shunt_admin_HealthReply){
                    .status = is_serving ? shunt_admin_HealthReply_Status_SERVING
                                         : shunt_admin_HealthReply_Status_NOT_SERVING});
}

shunt_status health_register(shunt_server *server)
{
    return shunt_admin_Health_register(server, &(shunt_admin_Health_handlers){.Check = check},
                                       server);
}

void health_release(struct health *health)
{
    tdestroy(health->entries, free);
    pthread_mutex_destroy(&health->lock);
}
