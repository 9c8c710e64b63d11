#include "wireup/credentials.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>

#include "base/compiler.h"
#include "base/text.h"
#include "keyring/keyring.h"
#include "plugin/registry.h"
#include "process/log.h"
#include "process/settings.h"
#include "sched/warnings.h"

struct paths {
    char psk[PATH_MAX], cert[PATH_MAX], key[PATH_MAX], ca[PATH_MAX], name[PATH_MAX];
};

static const char *from_setting(enum setting setting, char out[PATH_MAX])
{
    return *setting_trimmed(setting, out, PATH_MAX) ? out : NULL;
}

static shunt_status from_settings(shunt_credentials *files, struct paths *paths)
{
    *files = (shunt_credentials){
        .size = sizeof *files,
        .psk_file = from_setting(SETTING_PSK_FILE, paths->psk),
        .cert_file = from_setting(SETTING_CERT_FILE, paths->cert),
        .key_file = from_setting(SETTING_KEY_FILE, paths->key),
        .ca_file = from_setting(SETTING_CA_FILE, paths->ca),
        .server_name = from_setting(SETTING_SERVER_NAME, paths->name),
    };
    return settings_check_credentials();
}

static bool is_blank(shunt_str text)
{
    for (size_t i = 0; text.data && i < text.size; i++)
        if (!isspace((unsigned char)text.data[i]))
            return false;
    return true;
}

static shunt_status refuse_empty(const char *name)
{
    return shunt_error(SHUNT_INVALID_ARGUMENT,
                       "the credentials cannot be used: %s is empty, which could turn "
                       "protection off by mistake; give it a value, or leave it NULL",
                       name);
}

static shunt_status check_memory(const shunt_credentials *given)
{
    const struct {
        const char *name, *file_name, *file;
        shunt_str text;
    } members[] = {{"psk_hex", "psk_file", given->psk_file, given->psk_hex},
                   {"cert_pem", "cert_file", given->cert_file, given->cert_pem},
                   {"key_pem", "key_file", given->key_file, given->key_pem},
                   {"ca_pem", "ca_file", given->ca_file, given->ca_pem}};

    for (size_t i = 0; i < COUNT_OF(members); i++) {
        if (!members[i].text.data && members[i].text.size == 0)
            continue;
        if (is_blank(members[i].text))
            return refuse_empty(members[i].name);
        if (members[i].file)
            return shunt_error(SHUNT_INVALID_ARGUMENT,
                               "the credentials cannot be used: give %s or %s, not both",
                               members[i].name, members[i].file_name);
    }
    return SHUNT_OK;
}

static shunt_status from_option(shunt_credentials *files, const shunt_credentials *given)
{
    shunt_status status = options_copy(files, sizeof *files, given, "shunt_credentials");
    const struct {
        const char *name, *text;
    } members[] = {{"psk_file", files->psk_file},
                   {"cert_file", files->cert_file},
                   {"key_file", files->key_file},
                   {"ca_file", files->ca_file},
                   {"server_name", files->server_name}};

    for (size_t i = 0; i < COUNT_OF(members); i++)
        if (members[i].text && text_is_blank(members[i].text))
            return refuse_empty(members[i].name);
    return status == SHUNT_OK ? check_memory(files) : status;
}

/* Which credentials there are, in a file or in memory. */
struct kinds {
    bool psk, cert, key, ca;
    bool is_any_in_memory;
};

static struct kinds kinds_of(const shunt_credentials *given)
{
    return (struct kinds){
        .psk = given->psk_file || given->psk_hex.data,
        .cert = given->cert_file || given->cert_pem.data,
        .key = given->key_file || given->key_pem.data,
        .ca = given->ca_file || given->ca_pem.data,
        .is_any_in_memory = given->psk_hex.data || given->cert_pem.data || given->key_pem.data ||
                            given->ca_pem.data,
    };
}

/* NULL if they go together. */
static const char *fault_of(struct kinds has, bool is_server)
{
    if (has.psk && (has.cert || has.key || has.ca))
        return has.is_any_in_memory ? "give a pre-shared key or certificates, not both"
                                    : "give SHUNT_PSK_FILE or certificates, not both";
    if (has.psk)
        return NULL;
    if (!has.cert && (is_server || has.key))
        return has.is_any_in_memory
                   ? "cert_pem or cert_file is missing, with which this end would prove itself"
                   : "SHUNT_CERT_FILE is missing, with which this end would prove itself";
    if (!has.ca && !is_server)
        return has.is_any_in_memory
                   ? "ca_pem or ca_file is missing, by which this client would check the server"
                   : "SHUNT_CA_FILE is missing, by which this client would check the server";
    return NULL;
}

static shunt_status load(struct credentials *credentials, const shunt_credentials *files,
                         bool is_server, shunt_host *host)
{
    struct kinds has = kinds_of(files);
    const char *fault = fault_of(has, is_server);
    const shunt_transport *plugin;

    if (fault)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "the credentials cannot be used: %s", fault);
    if (files->server_name && strlen(files->server_name) >= sizeof credentials->server_name)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "SHUNT_SERVER_NAME is longer than 255 bytes");
    if (transport_find("tls", &plugin) != SHUNT_OK)
        return shunt_error(SHUNT_UNAVAILABLE, "there are credentials, but no TLS: %s",
                           shunt_last_error());
    if (!plugin->tls)
        return shunt_error(SHUNT_UNAVAILABLE,
                           "there are credentials, but the tls plugin has no TLS");
    if (has.is_any_in_memory && !plugin->tls->load_with_memory)
        return shunt_error(SHUNT_UNIMPLEMENTED,
                           "there are credentials in memory, but the tls plugin reads only files; "
                           "install the plugin of libshunt %s",
                           shunt_version());

    shunt_status status =
        keyring_get(plugin->tls, host, files, is_server, &credentials->tls, &credentials->keys);
    if (status != SHUNT_OK)
        return status;
    credentials->trust_fabric = files->trust_fabric;
    if (has.psk && files->server_name && !is_server)
        log_rationed(SHUNT_LOG_WARN,
                     "SHUNT_SERVER_NAME is not checked: a pre-shared key has no name");
    snprintf(credentials->server_name, sizeof credentials->server_name, "%s",
             files->server_name ? files->server_name : "");
    if (is_server && has.cert && !has.ca)
        log_line(SHUNT_LOG_INFO,
                 "any client may call: without SHUNT_CA_FILE none has to prove itself");
    return SHUNT_OK;
}

/* A privileged program must not obey its environment, nor run unprotected if that asks for TLS. */
static shunt_status refuse_ignored_settings(void)
{
    static const char *const names[] = {"SHUNT_PSK_FILE", "SHUNT_CERT_FILE", "SHUNT_KEY_FILE",
                                        "SHUNT_CA_FILE", "SHUNT_REQUIRE_ENCRYPTION"};

    for (size_t i = 0; getauxval(AT_SECURE) && i < COUNT_OF(names); i++)
        if (getenv(names[i]))
            return shunt_error(SHUNT_FAILED_PRECONDITION,
                               "%s is set, but a program with setuid, setgid or file capabilities "
                               "ignores its environment; it must pass credentials as an option",
                               names[i]);
    return SHUNT_OK;
}

shunt_status credentials_load(struct credentials *credentials, const shunt_credentials *given,
                              bool is_server, shunt_host *host)
{
    shunt_credentials files;
    struct paths paths;
    shunt_status status = given ? from_option(&files, given) : from_settings(&files, &paths);

    *credentials = (struct credentials){0};
    if (status != SHUNT_OK)
        return status;

    struct kinds has = kinds_of(&files);
    bool has_any = has.psk || has.cert || has.key || has.ca || (files.server_name && !is_server);
    if (given && has_any == files.without_tls)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "the credentials cannot be used: %s",
                           has_any ? "they hold a credential and also say without_tls"
                                   : "they name no file and hold nothing in memory; to go without "
                                     "TLS, set without_tls");
    if (has_any)
        return load(credentials, &files, is_server, host);
    return given ? SHUNT_OK : refuse_ignored_settings();
}

void credentials_release(struct credentials *credentials)
{
    if (!credentials->tls)
        return;
    credentials->tls->unload(credentials->keys);
    credentials->tls = NULL;
}
