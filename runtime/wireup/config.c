#include "wireup/config.h"

#include <stdio.h>

#include "base/text.h"
#include "wire/lane.h"

static const char separators[] = ", \t\r\n";

bool names_have(const struct names *names, const char *name)
{
    for (size_t i = 0; i < names->count; i++)
        if (strcmp(names->of[i], name) == 0)
            return true;
    return false;
}

void names_add(struct names *names, const char *name)
{
    if (!names_have(names, name) && names->count < NAMES_MAX)
        snprintf(names->of[names->count++], TRANSPORT_NAME_MAX, "%s", name);
}

bool names_parse(const char *text, struct names *names)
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
    return true;
}

bool lane_is_default(const char *name)
{
    struct names defaults;

    names_parse(shunt_setting_at(SETTING_LANES)->default_value, &defaults);
    return names_have(&defaults, name);
}

/* Shunt's own transports may be missing here and are then passed over. Any other must exist. */
static shunt_status load_names(const char *text, const char *origin, struct names *names)
{
    const shunt_transport *transport;
    char shown[100];

    text_escape(shown, sizeof shown, text, strlen(text));
    if (!names_parse(text, names) || names->count == 0)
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

static void set_lanes(struct wireup_config *config, const struct names *names)
{
    config->lanes = (struct names){0};
    config->grpc = GRPC_NEVER;
    for (size_t i = 0; i < names->count; i++) {
        if (strcmp(names->of[i], "grpc") != 0)
            names_add(&config->lanes, names->of[i]);
        else
            config->grpc = i == 0 ? GRPC_FIRST : GRPC_IF_NEEDED;
    }
}

shunt_status wireup_config_init(struct wireup_config *config, const struct settings *settings,
                                const char *lanes)
{
    const char *wireup = setting_text(SETTING_WIREUP);

    *config = (struct wireup_config){
        .wireup_was_chosen = wireup != shunt_setting_at(SETTING_WIREUP)->default_value,
        .max_message = (size_t)settings->of[SETTING_MAX_MESSAGE],
        .stream_window = (uint32_t)settings->of[SETTING_STREAM_WINDOW],
        .max_calls = (uint32_t)settings->of[SETTING_MAX_CALLS_PER_CONNECTION],
        .encryption = (enum encryption)settings->of[SETTING_REQUIRE_ENCRYPTION],
        .wireup_delay = settings->of[SETTING_WIREUP_DELAY],
    };
    snprintf(config->lanes_origin, sizeof config->lanes_origin, "%s",
             lanes ? "the lanes option" : "SHUNT_LANES");

    struct names names;
    shunt_status status =
        load_names(lanes ? lanes : setting_text(SETTING_LANES), config->lanes_origin, &names);
    set_lanes(config, &names);
    return status != SHUNT_OK ? status : load_names(wireup, "SHUNT_WIREUP", &config->wireup);
}

enum tls_stance wireup_config_stance(const struct wireup_config *config)
{
    return !config->credentials.tls ? TLS_CANNOT_KEEP
           : config->trusts_fabric  ? TLS_KEEPS_IF_ASKED
                                    : TLS_KEEPS;
}

/* An address that demands a lane consents to plaintext only with a peer that can do no better. */
bool wireup_config_requires_encryption(const struct wireup_config *config, enum tls_stance peer)
{
    return wireup_config_stance(config) == TLS_KEEPS &&
           (peer != TLS_CANNOT_KEEP || !config->plaintext_origin[0]);
}

/*
 * With any peer: one built-in lane keeps its TLS, and the other never leaves the host. So does a
 * plugin's first lane with no bulk beside it keep its TLS. rdma need not be loaded to know that.
 */
static bool is_always_confidential(const char *name)
{
    const shunt_transport *transport;

    return transport_is_built_in(name) ||
           (!lane_is_default(name) && transport_find(name, &transport) == SHUNT_OK &&
            !transport->upgrade && !transport->bulk);
}

bool wireup_config_rules_out(const struct wireup_config *config, enum tls_stance peer,
                             const char *name)
{
    return peer == TLS_CANNOT_KEEP && wireup_config_requires_encryption(config, peer) &&
           !is_always_confidential(name);
}

#define PEER_CANNOT "it is not encrypted with a peer whose Shunt is too old to keep TLS on it, so "

const char *wireup_config_why_ruled_out(const struct wireup_config *config)
{
    if (config->encryption == ENCRYPTION_REQUIRED)
        return PEER_CANNOT "SHUNT_REQUIRE_ENCRYPTION rules it out; upgrade the older end";
    return PEER_CANNOT "the credentials rule it out; upgrade the older end, or if the fabric is "
                       "trusted, set SHUNT_REQUIRE_ENCRYPTION=no at both ends";
}

bool wireup_config_keeps_tls(const struct wireup_config *config, enum tls_stance peer,
                             const char *name)
{
    enum tls_stance own = wireup_config_stance(config);

    return own != TLS_CANNOT_KEEP && peer != TLS_CANNOT_KEEP &&
           (own == TLS_KEEPS || peer == TLS_KEEPS) && !transport_is_built_in(name);
}

shunt_status wireup_config_secure(struct wireup_config *config, const shunt_credentials *given,
                                  bool is_server, shunt_host *host)
{
    shunt_status status = credentials_load(&config->credentials, given, is_server, host);

    if (status != SHUNT_OK)
        return status;
    if (config->encryption == ENCRYPTION_NOT_REQUIRED)
        strcpy(config->plaintext_origin, "SHUNT_REQUIRE_ENCRYPTION=no");
    else if (config->encryption == ENCRYPTION_AUTO && config->credentials.trust_fabric)
        strcpy(config->plaintext_origin, "the trust_fabric option");
    config->trusts_fabric = config->plaintext_origin[0] != '\0';
    if (config->encryption == ENCRYPTION_REQUIRED && !config->credentials.tls)
        return shunt_error(
            SHUNT_INVALID_ARGUMENT,
            "SHUNT_REQUIRE_ENCRYPTION needs credentials; set SHUNT_PSK_FILE, or certificates");
    return SHUNT_OK;
}

void wireup_config_warn_of_plaintext(const struct wireup_config *config, const shunt_lane *lane,
                                     const char *peer)
{
    if (config->credentials.tls && !lane_is_encrypted(lane) && !lane_is_grpc(lane) &&
        !transport_is_built_in(lane->name))
        lane_warn_of_plaintext(lane->name, peer, config->plaintext_origin);
}

/* Its bulk would bypass TLS anyway. */
bool wireup_config_leaves_tls(const struct wireup_config *config, enum tls_stance peer,
                              const char *manager)
{
    const shunt_transport *transport;

    return config->credentials.tls && !wireup_config_requires_encryption(config, peer) &&
           !wireup_config_keeps_tls(config, peer, manager) &&
           transport_find(manager, &transport) == SHUNT_OK && transport->bulk;
}

shunt_status wireup_config_demand(struct wireup_config *config, const char *name, bool is_server)
{
    const shunt_transport *transport;

    if (!*name)
        return SHUNT_OK;

    shunt_status status = transport_find(name, &transport);
    if (status != SHUNT_OK)
        return shunt_error(status, "%s:// cannot be had: %s", name, shunt_last_error());
    if (!transport->cm && !transport->upgrade && !transport->grpc)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "the %s transport carries no messages", name);
    if (config->encryption != ENCRYPTION_REQUIRED &&
        wireup_config_rules_out(config, TLS_CANNOT_KEEP, name))
        snprintf(config->plaintext_origin, sizeof config->plaintext_origin, "the %s:// address",
                 name);
    snprintf(config->lanes_origin, sizeof config->lanes_origin, "%s://", name);
    struct names only = {0};
    names_add(&only, name);
    set_lanes(config, &only);
    if (!transport->cm)
        return SHUNT_OK;
    config->wireup = config->lanes;
    config->wireup_was_chosen = config->wireup_is_demanded = true;
    if (transport->upgrade && !is_server)
        names_add(&config->wireup, "tcp");
    return SHUNT_OK;
}

/* A plugin is worth loading only for a lane that may be used, and by default not for loopback. */
struct names wireup_config_managers(const struct wireup_config *config,
                                    const struct endpoint *endpoint)
{
    bool wants_plugins = config->wireup_was_chosen || !endpoint_is_local(endpoint);
    struct names names = {0};

    for (size_t i = 0; i < config->wireup.count && endpoint->address.ss_family != AF_UNIX; i++) {
        const char *name = config->wireup.of[i];

        if (transport_is_built_in(name) || (wants_plugins && names_have(&config->lanes, name)))
            names_add(&names, name);
    }
    if (names.count == 0)
        names_add(&names, endpoint->address.ss_family == AF_UNIX || config->lanes.count == 0
                              ? "tcp"
                              : config->wireup.of[0]);
    return names;
}
