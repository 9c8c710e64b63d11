#include "wireup/plan.h"

#include <stdio.h>

#include "base/text.h"
#include "plugin/registry.h"
#include "wire/lane.h"
#include "wireup/secure_lane.h"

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
        .encryption = (enum encryption)settings->of[SETTING_REQUIRE_ENCRYPTION],
        .wireup_delay = settings->of[SETTING_WIREUP_DELAY],
    };
    snprintf(plan->lanes_origin, sizeof plan->lanes_origin, "%s",
             lanes ? "the lanes option" : "SHUNT_LANES");

    shunt_status status =
        load_names(lanes ? lanes : setting_text(SETTING_LANES), plan->lanes_origin, &plan->lanes);
    return status != SHUNT_OK ? status : load_names(wireup, "SHUNT_WIREUP", &plan->wireup);
}

bool plan_requires_encryption(const struct plan *plan)
{
    return plan->credentials.tls && !plan->plaintext_origin[0];
}

/*
 * Of the built-in lanes one keeps its TLS, and the other never leaves the host. TLS covers a
 * plugin's lane only as a first lane with no bulk beside it. rdma need not be loaded to know that.
 */
static bool is_confidential(const char *name)
{
    const shunt_transport *transport;

    return transport_is_built_in(name) ||
           (!lane_is_default(name) && transport_find(name, &transport) == SHUNT_OK &&
            !transport->upgrade && !transport->bulk);
}

const char *plan_rules_out(const struct plan *plan, const char *name)
{
    if (!plan_requires_encryption(plan) || is_confidential(name))
        return NULL;
    if (plan->encryption == ENCRYPTION_REQUIRED)
        return "it is not encrypted, so SHUNT_REQUIRE_ENCRYPTION rules it out";
    return "it is not encrypted, so the credentials rule it out; "
           "if the fabric is trusted, set SHUNT_REQUIRE_ENCRYPTION=no at both ends";
}

static shunt_status check_any_is_left(const struct plan *plan, const struct names *names,
                                      const char *origin)
{
    for (size_t i = 0; i < names->count; i++)
        if (!plan_rules_out(plan, names->of[i]))
            return SHUNT_OK;
    return shunt_error(SHUNT_INVALID_ARGUMENT,
                       "encryption rules out all that %s allows; add tcp, or if the fabric is "
                       "trusted set SHUNT_REQUIRE_ENCRYPTION=no",
                       origin);
}

static shunt_status check_usable(const struct plan *plan)
{
    shunt_status status = check_any_is_left(plan, &plan->lanes, plan->lanes_origin);

    return status != SHUNT_OK ? status : check_any_is_left(plan, &plan->wireup, "SHUNT_WIREUP");
}

shunt_status plan_secure(struct plan *plan, const shunt_credentials *given, bool is_server,
                         shunt_host *host)
{
    shunt_status status = credentials_load(&plan->credentials, given, is_server, host);

    if (status != SHUNT_OK)
        return status;
    if (plan->encryption == ENCRYPTION_NOT_REQUIRED)
        strcpy(plan->plaintext_origin, "SHUNT_REQUIRE_ENCRYPTION=no");
    else if (plan->encryption == ENCRYPTION_AUTO && plan->credentials.trust_fabric)
        strcpy(plan->plaintext_origin, "the trust_fabric option");
    if (plan->encryption != ENCRYPTION_REQUIRED) /* an address may yet demand a lane */
        return SHUNT_OK;
    if (!plan->credentials.tls)
        return shunt_error(
            SHUNT_INVALID_ARGUMENT,
            "SHUNT_REQUIRE_ENCRYPTION needs credentials; set SHUNT_PSK_FILE, or certificates");
    return check_usable(plan);
}

void plan_warn_of_plaintext(const struct plan *plan, const shunt_lane *lane, const char *peer)
{
    if (plan->credentials.tls && !secure_lane_encrypts(lane) && !transport_is_built_in(lane->name))
        lane_warn_of_plaintext(lane->name, peer, plan->plaintext_origin);
}

/* Its bulk would bypass TLS anyway. */
bool plan_sheds_tls(const struct plan *plan, const char *manager)
{
    const shunt_transport *transport;

    return plan->credentials.tls && !plan_requires_encryption(plan) &&
           transport_find(manager, &transport) == SHUNT_OK && transport->bulk;
}

static shunt_status narrow(struct plan *plan, const char *name, bool is_server)
{
    const shunt_transport *transport;
    shunt_status status = transport_find(name, &transport);

    if (status != SHUNT_OK)
        return shunt_error(status, "%s:// cannot be had: %s", name, shunt_last_error());
    if (!transport->cm && !transport->upgrade)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "the %s transport carries no messages", name);
    if (plan_rules_out(plan, name) && plan->encryption == ENCRYPTION_REQUIRED)
        return shunt_error(SHUNT_INVALID_ARGUMENT,
                           "%s:// is not encrypted, so SHUNT_REQUIRE_ENCRYPTION rules it out",
                           name);
    if (plan_rules_out(plan, name))
        snprintf(plan->plaintext_origin, sizeof plan->plaintext_origin, "the %s:// address", name);
    snprintf(plan->lanes_origin, sizeof plan->lanes_origin, "%s://", name);
    plan->lanes = (struct names){0};
    names_add(&plan->lanes, name);
    if (!transport->cm)
        return SHUNT_OK;
    plan->wireup = plan->lanes;
    plan->wireup_was_chosen = true;
    if (transport->upgrade && !is_server)
        names_add(&plan->wireup, "tcp");
    return SHUNT_OK;
}

shunt_status plan_demand(struct plan *plan, const char *name, bool is_server)
{
    shunt_status status = *name ? narrow(plan, name, is_server) : SHUNT_OK;

    return status != SHUNT_OK ? status : check_usable(plan);
}

/* A plugin is worth loading only for a lane that may be used, and by default not for loopback. */
struct names plan_wireup_for(const struct plan *plan, const struct endpoint *endpoint)
{
    bool wants_plugins = plan->wireup_was_chosen || !endpoint_is_local(endpoint);
    struct names names = {0};

    for (size_t i = 0; i < plan->wireup.count && endpoint->address.ss_family != AF_UNIX; i++) {
        const char *name = plan->wireup.of[i];

        if (transport_is_built_in(name) ||
            (wants_plugins && names_have(&plan->lanes, name) && !plan_rules_out(plan, name)))
            names_add(&names, name);
    }
    if (names.count == 0)
        names_add(&names, endpoint->address.ss_family == AF_UNIX ? "tcp" : plan->wireup.of[0]);
    return names;
}
