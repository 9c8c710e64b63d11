#include "wireup/plan.h"

#include <stdio.h>

#include "base/text.h"
#include "wireup/registry.h"

static const char separators[] = ", \t\r\n";

bool names_have(const struct names *names, const char *name)
{
    for (size_t i = 0; i < names->count; i++)
        if (strcmp(names->of[i], name) == 0)
            return true;
    return false;
}

static void names_add(struct names *names, const char *name)
{
    if (!names_have(names, name) && names->count < NAMES_MAX)
        snprintf(names->of[names->count++], TRANSPORT_NAME_MAX, "%s", name);
}

static bool parse_names(const char *text, struct names *names)
{
    *names = (struct names){0};
    for (text += strspn(text, separators); *text; text += strspn(text, separators)) {
        size_t size = strcspn(text, separators);
        char name[TRANSPORT_NAME_MAX] = "";

        if (!transport_name_is_plain(text, size) || names->count == NAMES_MAX)
            return false;
        memcpy(name, text, size);
        names_add(names, name);
        text += size;
    }
    return names->count > 0;
}

bool lane_is_default(const char *name)
{
    struct names defaults;

    parse_names(shunt_setting_at(SETTING_LANES)->default_value, &defaults);
    return names_have(&defaults, name);
}

/* Shunt's own transports may be missing here and are then passed over. Any other must exist. */
static shunt_status load_names(const char *text, const char *origin, struct names *names)
{
    const shunt_transport *transport;
    char shown[100];

    text_escape(shown, sizeof shown, text, strlen(text));
    if (!parse_names(text, names))
        return shunt_error(SHUNT_INVALID_ARGUMENT,
                           "%s is \"%s\", but must be 1 to %d transport names, such as shm,tcp",
                           origin, shown, NAMES_MAX);
    for (size_t i = 0; i < names->count; i++)
        if (!lane_is_default(names->of[i]) &&
            transport_find(names->of[i], &transport) == SHUNT_INVALID_ARGUMENT)
            return shunt_error(SHUNT_INVALID_ARGUMENT, "%s is \"%s\", but %s", origin, shown,
                               shunt_last_error());
    return SHUNT_OK;
}

shunt_status plan_init(struct plan *plan, const struct settings *settings, const char *lanes)
{
    const char *wireup = setting_text(SETTING_WIREUP);

    *plan = (struct plan){
        .wireup_was_chosen = wireup != shunt_setting_at(SETTING_WIREUP)->default_value,
        .max_message = (size_t)settings->of[SETTING_MAX_MESSAGE],
        .stream_window = (uint32_t)settings->of[SETTING_STREAM_WINDOW],
        .max_calls = (uint32_t)settings->of[SETTING_MAX_CALLS_PER_CONNECTION],
        .requires_encryption = settings->of[SETTING_REQUIRE_ENCRYPTION],
        .wireup_delay = settings->of[SETTING_WIREUP_DELAY],
    };
    snprintf(plan->lanes_origin, sizeof plan->lanes_origin, "%s",
             lanes ? "the lanes option" : "SHUNT_LANES");

    shunt_status status =
        load_names(lanes ? lanes : setting_text(SETTING_LANES), plan->lanes_origin, &plan->lanes);
    return status != SHUNT_OK ? status : load_names(wireup, "SHUNT_WIREUP", &plan->wireup);
}

/* Of the built-in lanes one keeps its TLS, and the other never leaves the host. */
static void keep_built_in(struct names *names)
{
    struct names all = *names;

    *names = (struct names){0};
    for (size_t i = 0; i < all.count; i++)
        if (transport_is_built_in(all.of[i]))
            names_add(names, all.of[i]);
}

shunt_status plan_secure(struct plan *plan, const shunt_credentials *given, bool is_server,
                         shunt_host *host)
{
    shunt_status status = credentials_load(&plan->credentials, given, is_server, host);

    if (status != SHUNT_OK || !plan->requires_encryption)
        return status;
    if (!plan->credentials.tls)
        return shunt_error(
            SHUNT_INVALID_ARGUMENT,
            "SHUNT_REQUIRE_ENCRYPTION needs credentials; set SHUNT_PSK_FILE, or certificates");
    keep_built_in(&plan->lanes);
    keep_built_in(&plan->wireup);
    if (plan->lanes.count == 0 || plan->wireup.count == 0)
        return shunt_error(SHUNT_INVALID_ARGUMENT,
                           "SHUNT_REQUIRE_ENCRYPTION rules out all that %s allows; add tcp",
                           plan->lanes.count ? "SHUNT_WIREUP" : plan->lanes_origin);
    text_append(plan->lanes_origin, sizeof plan->lanes_origin, " with SHUNT_REQUIRE_ENCRYPTION");
    return SHUNT_OK;
}

/* Its bulk would bypass TLS anyway. */
bool plan_sheds_tls(const struct plan *plan, const char *manager)
{
    const shunt_transport *transport;

    return plan->credentials.tls && transport_find(manager, &transport) == SHUNT_OK &&
           transport->bulk;
}

shunt_status plan_demand(struct plan *plan, const char *name, bool is_server)
{
    const shunt_transport *transport;

    if (!*name)
        return SHUNT_OK;

    shunt_status status = transport_find(name, &transport);
    if (status != SHUNT_OK)
        return shunt_error(status, "%s:// cannot be had: %s", name, shunt_last_error());
    if (!transport->cm && !transport->upgrade)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "the %s transport carries no messages", name);
    if (plan->requires_encryption && !transport_is_built_in(name))
        return shunt_error(SHUNT_INVALID_ARGUMENT,
                           "%s:// is not encrypted, so SHUNT_REQUIRE_ENCRYPTION rules it out",
                           name);
    snprintf(plan->lanes_origin, sizeof plan->lanes_origin, "%s://", name);
    plan->lanes = (struct names){0};
    names_add(&plan->lanes, name);
    if (!transport->cm)
        return SHUNT_OK;
    plan->wireup = plan->lanes;
    plan->wireup_was_chosen = true;
    if (transport->upgrade && !is_server)
        names_add(&plan->wireup, tcp_transport.name);
    return SHUNT_OK;
}

/* A plugin is worth loading only for a lane that may be used, and by default not for loopback. */
struct names plan_wireup_for(const struct plan *plan, const struct endpoint *endpoint)
{
    bool wants_plugins = plan->wireup_was_chosen || !endpoint_is_local(endpoint);
    struct names names = {0};

    for (size_t i = 0; i < plan->wireup.count && endpoint->address.ss_family != AF_UNIX; i++) {
        const char *name = plan->wireup.of[i];

        if (transport_is_built_in(name) || (wants_plugins && names_have(&plan->lanes, name)))
            names_add(&names, name);
    }
    if (names.count == 0)
        names_add(&names,
                  endpoint->address.ss_family == AF_UNIX ? tcp_transport.name : plan->wireup.of[0]);
    return names;
}
