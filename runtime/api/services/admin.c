#include "api/services/admin.h"

#include "base/text.h"

static const struct service {
    const char *name;
    shunt_status (*add)(shunt_server *server);
} services[] = {
    {"health", health_register},
    {"reflection", reflection_register},
    {"stats", statistics_register},
};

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
                       "%s is \"%s\", but must be none, or some of health,reflection,stats",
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
    return status;
}

void admin_reply(shunt_request *rq, const shunt_method *method, const void *reply,
                 shunt_arena *arena, bool is_whole)
{
    if (arena && is_whole)
        shunt_stub_reply(rq, method, reply);
    else
        shunt_request_fail(rq, SHUNT_RESOURCE_EXHAUSTED, "the server is out of memory");
    shunt_arena_free(arena);
}
