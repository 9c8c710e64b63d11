#include "wireup/credentials.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>

#include "base/log.h"
#include "base/settings.h"
#include "wireup/registry.h"

struct paths {
    char psk[PATH_MAX], cert[PATH_MAX], key[PATH_MAX], ca[PATH_MAX], name[PATH_MAX];
};

static shunt_credentials from_settings(struct paths *paths)
{
    return (shunt_credentials){
        .psk_file = setting_trimmed(SETTING_PSK_FILE, paths->psk, PATH_MAX),
        .cert_file = setting_trimmed(SETTING_CERT_FILE, paths->cert, PATH_MAX),
        .key_file = setting_trimmed(SETTING_KEY_FILE, paths->key, PATH_MAX),
        .ca_file = setting_trimmed(SETTING_CA_FILE, paths->ca, PATH_MAX),
        .server_name = setting_trimmed(SETTING_SERVER_NAME, paths->name, PATH_MAX),
    };
}

static const char *unless_empty(const char *text)
{
    return text && *text ? text : NULL;
}

/* NULL if they go together. */
static const char *fault_of(const shunt_credentials *files, bool is_server)
{
    if (files->psk_file && (files->cert_file || files->key_file || files->ca_file))
        return "give SHUNT_PSK_FILE or certificates, not both";
    if (files->psk_file)
        return NULL;
    if (!files->cert_file && (is_server || files->key_file))
        return "SHUNT_CERT_FILE is missing, with which this end would prove itself";
    if (!files->ca_file && !is_server)
        return "SHUNT_CA_FILE is missing, by which this client would check the server";
    return NULL;
}

static shunt_status load(struct credentials *credentials, const shunt_credentials *files,
                         bool is_server, shunt_host *host)
{
    const char *fault = fault_of(files, is_server);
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

    shunt_status status = plugin->tls->load(host, files, is_server, &credentials->keys);
    if (status != SHUNT_OK)
        return status;
    credentials->tls = plugin->tls;
    if (files->psk_file && files->server_name && !is_server)
        log_line(SHUNT_LOG_WARN, "SHUNT_SERVER_NAME is not checked: a pre-shared key has no name");
    snprintf(credentials->server_name, sizeof credentials->server_name, "%s",
             files->server_name ? files->server_name : "");
    if (is_server && files->cert_file && !files->ca_file)
        log_line(SHUNT_LOG_INFO,
                 "any client may call: without SHUNT_CA_FILE none has to prove itself");
    return SHUNT_OK;
}

/* A privileged program must not obey its environment, nor run unprotected when that asks for TLS.
 */
static shunt_status refuse_ignored_settings(void)
{
    static const char *const names[] = {"SHUNT_PSK_FILE", "SHUNT_CERT_FILE", "SHUNT_KEY_FILE",
                                        "SHUNT_CA_FILE", "SHUNT_REQUIRE_ENCRYPTION"};

    for (size_t i = 0; getauxval(AT_SECURE) && i < sizeof names / sizeof *names; i++)
        if (unless_empty(getenv(names[i])))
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
    shunt_status status = options_copy(&files, sizeof files, given, "shunt_credentials");

    *credentials = (struct credentials){0};
    if (status != SHUNT_OK)
        return status;
    if (!given)
        files = from_settings(&paths);
    files.psk_file = unless_empty(files.psk_file);
    files.cert_file = unless_empty(files.cert_file);
    files.key_file = unless_empty(files.key_file);
    files.ca_file = unless_empty(files.ca_file);
    files.server_name = unless_empty(files.server_name);

    bool has_any = files.psk_file || files.cert_file || files.key_file || files.ca_file ||
                   (files.server_name && !is_server);
    if (given && has_any == files.without_tls)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "the credentials cannot be used: %s",
                           has_any ? "they name a file and also say without_tls"
                                   : "they name no file; to go without TLS, set without_tls");
    if (has_any)
        return load(credentials, &files, is_server, host);
    return given ? SHUNT_OK : refuse_ignored_settings();
}

void credentials_release(struct credentials *credentials)
{
    if (credentials->tls)
        credentials->tls->unload(credentials->keys);
    credentials->tls = NULL;
}
