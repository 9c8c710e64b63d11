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

static bool is_word(const char *text, size_t size, const char *word)
{
    return size == strlen(word) && memcmp(text, word, size) == 0;
}

/* A bit for each service. False if a word is unknown. */
static bool parse(const char *text, unsigned *chosen)
{
    static const char separators[] = ", \t\r\n";

    for (size_t size; *(text += strspn(text, separators)); text += size) {
        size_t i = 0;

        size = strcspn(text, separators);
        while (i < COUNT_OF(services) && !is_word(text, size, services[i].name))
            i++;
        if (i == COUNT_OF(services) && !is_word(text, size, "none"))
            return false;
        *chosen |= 1U << i;
    }
    return true;
}

static shunt_status choose(const char *names, unsigned *chosen)
{
    const char *text = names ? names : setting_text(SETTING_SERVICES);
    char shown[100];

    if (parse(text, chosen))
        return SHUNT_OK;
    text_escape(shown, sizeof shown, text, strlen(text));
    return shunt_error(SHUNT_INVALID_ARGUMENT,
                       "%s is \"%s\", but must be none, or some of health,reflection,stats",
                       names ? "the services option" : "SHUNT_SERVICES", shown);
}

shunt_status admin_check_setting(void)
{
    return choose(NULL, &(unsigned){0});
}

shunt_status admin_register(shunt_server *server, const char *names)
{
    unsigned chosen = 0;
    shunt_status status = choose(names, &chosen);

    for (size_t i = 0; i < COUNT_OF(services) && status == SHUNT_OK; i++)
        if (chosen & 1U << i)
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
