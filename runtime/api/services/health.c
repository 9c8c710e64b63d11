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
    if (entry || (entry = add_locked(health, service))) {
        entry->is_serving = is_serving;
        health_tell_watchers_locked(server, service);
    }
    pthread_mutex_unlock(&health->lock);
    return entry ? SHUNT_OK : error_no_memory();
}

void health_note_stop(shunt_server *server)
{
    pthread_mutex_lock(&server->health.lock);
    health_tell_watchers_locked(server, "");
    pthread_mutex_unlock(&server->health.lock);
}

enum health_status health_status_locked(shunt_server *server, shunt_str service)
{
    const struct health_entry *own = find_locked(&server->health, service.data);
    const struct health_entry *whole = find_locked(&server->health, "");

    if (strlen(service.data) != service.size ||
        (service.size > 0 && !own && !method_table_has_service(server->method_table, service.data)))
        return HEALTH_SERVICE_UNKNOWN;
    return (!own || own->is_serving) && (!whole || whole->is_serving) &&
                   server->stop_by == SHUNT_FOREVER
               ? HEALTH_SERVING
               : HEALTH_NOT_SERVING;
}

/* It has failed the request if the service is unknown. */
static enum health_status look_up(shunt_request *rq, shunt_server *server, shunt_str service)
{
    pthread_mutex_lock(&server->health.lock);
    enum health_status status = health_status_locked(server, service);
    pthread_mutex_unlock(&server->health.lock);

    if (status == HEALTH_SERVICE_UNKNOWN)
        shunt_request_fail(rq, SHUNT_NOT_FOUND, "the server has no service called %.200s",
                           service.data);
    return status;
}

static void check(shunt_request *rq, const shunt_admin_HealthRequest *request, void *server)
{
    enum health_status status = look_up(rq, server, request->service);

    if (status != HEALTH_SERVICE_UNKNOWN)
        shunt_admin_Health_Check_reply(rq, &(shunt_admin_HealthReply){.status = (int32_t)status});
}

static void check_for_grpc(shunt_request *rq, const grpc_health_v1_HealthCheckRequest *request,
                           void *server)
{
    enum health_status status = look_up(rq, server, request->service);

    if (status != HEALTH_SERVICE_UNKNOWN)
        grpc_health_v1_Health_Check_reply(
            rq, &(grpc_health_v1_HealthCheckResponse){.status = (int32_t)status});
}

shunt_status health_register(shunt_server *server)
{
    shunt_status status =
        shunt_admin_Health_register(server, &(shunt_admin_Health_handlers){.Check = check}, server);

    if (status != SHUNT_OK)
        return status;
    return grpc_health_v1_Health_register(
        server, &(grpc_health_v1_Health_handlers){.Check = check_for_grpc, .Watch = health_watch},
        server);
}

void health_init(struct health *health)
{
    *health = (struct health){.lock = PTHREAD_MUTEX_INITIALIZER};
    list_init(&health->watchers);
}

void health_release(struct health *health)
{
    health_disown_watchers(health);
    tdestroy(health->entries, free);
    pthread_mutex_destroy(&health->lock);
}
