#include "api/services/admin.h"
#include "base/error.h"

struct verdict {
    struct verdict *next;
    bool is_serving;
    char service[];
};

static struct verdict *find_locked(const struct health *health, const char *service)
{
    struct verdict *verdict = health->verdicts;

    while (verdict && strcmp(verdict->service, service) != 0)
        verdict = verdict->next;
    return verdict;
}

static struct verdict *add_locked(struct health *health, const char *service)
{
    struct verdict *verdict = malloc(sizeof *verdict + strlen(service) + 1);

    if (verdict) {
        memcpy(verdict->service, service, strlen(service) + 1);
        verdict->next = health->verdicts;
        health->verdicts = verdict;
    }
    return verdict;
}

shunt_status shunt_server_set_health(shunt_server *server, const char *service, bool is_serving)
{
    struct health *health = &server->health;

    service = service ? service : "";
    pthread_mutex_lock(&health->lock);
    struct verdict *verdict = find_locked(health, service);
    if (verdict || (verdict = add_locked(health, service)))
        verdict->is_serving = is_serving;
    pthread_mutex_unlock(&health->lock);
    return verdict ? SHUNT_OK : error_no_memory();
}

static bool has_handlers(const struct catalog *catalog, shunt_str service)
{
    for (size_t i = 0; i < catalog->route_count; i++) {
        const char *name = catalog->routes[i].method->name;

        if (strncmp(name, service.data, service.size) == 0 && name[service.size] == '/')
            return true;
    }
    return false;
}

static void check(shunt_request *rq, const shunt_admin_HealthRequest *request, void *state)
{
    shunt_server *server = state;
    shunt_str service = request->service;

    pthread_mutex_lock(&server->health.lock);
    const struct verdict *own = find_locked(&server->health, service.data);
    const struct verdict *whole = find_locked(&server->health, "");
    bool is_serving = (!own || own->is_serving) && (!whole || whole->is_serving) &&
                      server->stop_by == SHUNT_FOREVER;
    pthread_mutex_unlock(&server->health.lock);

    if (strlen(service.data) != service.size ||
        (service.size > 0 && !own && !has_handlers(server->catalog, service)))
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
    for (struct verdict *verdict = health->verdicts, *next; verdict; verdict = next) {
        next = verdict->next;
        free(verdict);
    }
    pthread_mutex_destroy(&health->lock);
}
