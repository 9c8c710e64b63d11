#include "api/services/admin.h"

#include "base/text.h"
#include "grpc/reflection/v1alpha/reflection.shunt.h"

static const struct service {
    const char *name;
    shunt_status (*add)(shunt_server *server);
} services[] = {
    {"health", health_register},
    {"reflection", reflection_register},
    {"stats", statistics_register},
    {"debug", debug_register},
};

/* A server that is merely full must pass its probes, and be able to say what fills it. */
static const shunt_method *const exempt_methods[] = {
    &shunt_admin_Health_Check_method, &grpc_health_v1_Health_Check_method,
    &shunt_admin_Stats_Get_method,    &shunt_admin_Debug_Inspect_method,
    &shunt_admin_Debug_Watch_method,  &shunt_admin_Debug_Log_method,
};

static void mark_built_in(struct method_entry *entry)
{
    entry->is_built_in = true;
    for (size_t i = 0; i < COUNT_OF(exempt_methods); i++)
        entry->is_exempt |= entry->method == exempt_methods[i];
}

static shunt_status choose(const char *names, struct names *chosen)
{
    const char *text = names ? names : setting_text(SETTING_SERVICES);
    bool is_list = names_parse(text, chosen);
    size_t known = names_have(chosen, "none");
    char shown[100];

    for (size_t i = 0; i < COUNT_OF(services); i++)
        known += names_have(chosen, services[i].name);
    if (is_list && known == chosen->count)
        return SHUNT_OK;
    text_escape(shown, sizeof shown, text, strlen(text));
    return shunt_error(SHUNT_INVALID_ARGUMENT,
                       "%s is \"%s\", but must be none, or some of health,reflection,stats,debug",
                       names ? "the services option" : "SHUNT_SERVICES", shown);
}

shunt_status admin_check_setting(void)
{
    return choose(NULL, &(struct names){0});
}

shunt_status admin_register(shunt_server *server, const char *names)
{
    struct names chosen;
    shunt_status status = choose(names, &chosen);

    for (size_t i = 0; i < COUNT_OF(services) && status == SHUNT_OK; i++)
        if (names_have(&chosen, services[i].name))
            status = services[i].add(server);
    for (size_t i = 0; i < server->method_table->entry_count; i++)
        mark_built_in(&server->method_table->entries[i]);
    return status;
}

bool admin_owns(const shunt_method *method)
{
    const shunt_file *file = method->request ? method->request->file : NULL;

    return file == shunt_admin_Health_file || file == shunt_admin_Debug_file ||
           file == grpc_health_v1_Health_file || file == grpc_reflection_v1_ServerReflection_file;
}

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Both versions of reflection go: a client that finds v1 would not ask a program's v1alpha. */
void admin_give_way(struct method_table *table, const shunt_method *method)
{
    if (admin_owns(method))
        return;
    if (starts_with(method->name, "grpc.health.v1.Health/")) {
        method_table_remove(table, &grpc_health_v1_Health_Check_method);
        method_table_remove(table, &grpc_health_v1_Health_Watch_method);
    } else if (starts_with(method->name, "grpc.reflection.v1.ServerReflection/") ||
               starts_with(method->name, "grpc.reflection.v1alpha.ServerReflection/")) {
        method_table_remove(table,
                            &grpc_reflection_v1_ServerReflection_ServerReflectionInfo_method);
        method_table_remove(table,
                            &grpc_reflection_v1alpha_ServerReflection_ServerReflectionInfo_method);
    }
}

void admin_fail_for_memory(shunt_request *rq)
{
    shunt_request_fail(rq, SHUNT_RESOURCE_EXHAUSTED, "the server is out of memory");
}

void admin_reply(shunt_request *rq, const shunt_method *method, const void *reply,
                 shunt_arena *arena, bool is_whole)
{
    if (arena && is_whole)
        shunt_stub_reply(rq, method, reply);
    else
        admin_fail_for_memory(rq);
    shunt_arena_free(arena);
}
