#include "api/services/admin.h"
#include "base/error.h"

struct health_entry {
    struct health_entry *next;
    bool is_serving;
    char service[];
};

/* The link to the service's entry, or the NULL at the end of the list. */
static struct health_entry **find_locked(struct health *health, const char *service)
{
    struct health_entry **link = &health->entries;

    while (*link && strcmp((*link)->service, service) != 0)
        link = &(*link)->next;
    return link;
}

shunt_status shunt_server_set_health(shunt_server *server, const char *service, bool is_serving)
{
    struct health *health = &server->health;

    service = service ? service : "";
    pthread_mutex_lock(&health->lock);
    struct health_entry **link = find_locked(health, service), *entry = *link;
    if (!entry && (entry = *link = calloc(1, sizeof *entry + strlen(service) + 1)))
        memcpy(entry->service, service, strlen(service) + 1);
    if (entry)
        entry->is_serving = is_serving;
    pthread_mutex_unlock(&health->lock);
    return entry ? SHUNT_OK : error_no_memory();
}

static bool has_handlers(const struct method_table *method_table, shunt_str service)
{
    for (size_t i = 0; i < method_table->entry_count; i++) {
        const char *name = method_table->entries[i].method->name;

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
    const struct health_entry *own = *find_locked(&server->health, service.data);
    const struct health_entry *whole = *find_locked(&server->health, "");
    bool is_serving = (!own || own->is_serving) && (!whole || whole->is_serving) &&
                      server->stop_by == SHUNT_FOREVER;
    pthread_mutex_unlock(&server->health.lock);

    if (strlen(service.data) != service.size ||
        (service.size > 0 && !own && !has_handlers(server->method_table, service)))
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
    for (struct health_entry *entry = health->entries, *next; entry; entry = next) {
        next = entry->next;
        free(entry);
    }
    pthread_mutex_destroy(&health->lock);
}
