/* shunt_inspect() */
#include <stdarg.h>
#include <stdio.h>

#include "api/services/admin.h"
#include "base/error.h"
#include "base/text.h"
#include "memory/kinds.h"
#include "plugin/registry.h"
#include "process/unwind.h"
#include "wireup/config.h"
#include "worker/worker.h"

struct inspection {
    shunt_report report;
    const char *transport;
    void (*fn)(const shunt_fact *fact, void *arg);
    void *arg;
};

SHUNT_PRINTF(4, 5)
static void add(shunt_report *report, const char *topic, const char *subject, const char *format,
                ...)
{
    const struct inspection *inspection = container_of(report, struct inspection, report);
    char text[ERROR_TEXT_MAX], safe_text[ERROR_TEXT_MAX], safe_subject[256];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    text_escape(safe_subject, sizeof safe_subject, subject, strlen(subject));
    text_escape(safe_text, sizeof safe_text, text, strlen(text));
    inspection->fn(&(shunt_fact){inspection->transport, topic, safe_subject, safe_text},
                   inspection->arg);
    exception_barrier();
}

static shunt_status examine(struct inspection *inspection, shunt_worker *worker)
{
    const shunt_transport *transport;
    const struct transport_context *opened = NULL;
    shunt_status status = transport_find(inspection->transport, &transport);
    char why[ERROR_TEXT_MAX];

    if (status != SHUNT_OK)
        return status;
    status = transport_set_get(&worker->transports, inspection->transport, &opened);
    if (!transport->describe)
        return status;
    if (status == SHUNT_OK)
        return transport->describe(&worker->host, opened->context, &inspection->report);
    snprintf(why, sizeof why, "%s", shunt_last_error());
    transport->describe(&worker->host, NULL, &inspection->report);
    return shunt_error(status, "%s", why);
}

/* Checks credentials with a certificate as a server's, others as a client's. Release them after. */
static shunt_status load_config(struct wireup_config *config)
{
    struct settings settings;
    shunt_status status = settings_load(&settings);

    if (status == SHUNT_OK)
        status = wireup_config_init(config, &settings, NULL);
    if (status != SHUNT_OK)
        return status;
    status = wireup_config_secure(config, NULL, *setting_text(SETTING_CERT_FILE) != '\0',
                                  &host_for_any_thread);
    return status == SHUNT_OK ? admin_check_setting() : status;
}

/* Any other plugin is asked for by NAME://, and is in no list by default. */
static shunt_status check_allowed(const struct wireup_config *config, const char *name)
{
    if (!config || !lane_is_default(name) || names_have(&config->lanes, name) ||
        (strcmp(name, "grpc") == 0 && config->grpc != GRPC_NEVER))
        return SHUNT_OK;
    return shunt_error(SHUNT_UNAVAILABLE, "%s rules it out as a lane", config->lanes_origin);
}

shunt_status shunt_inspect(void (*fn)(const shunt_fact *fact, void *arg), void *arg)
{
    struct inspection inspection = {{sizeof(shunt_report), add}, NULL, fn, arg};
    struct transport_names names;
    shunt_worker *worker;
    shunt_status status = shunt_worker_new(NULL, &worker);

    if (status != SHUNT_OK)
        return status;

    struct wireup_config config = {0};
    char fault[ERROR_TEXT_MAX];
    status = load_config(&config);
    snprintf(fault, sizeof fault, "%s", shunt_last_error());
    transport_list(&names);
    for (size_t i = 0; i < names.count; i++) {
        inspection.transport = names.of[i];
        if (examine(&inspection, worker) == SHUNT_OK &&
            check_allowed(status == SHUNT_OK ? &config : NULL, names.of[i]) == SHUNT_OK)
            add(&inspection.report, "usable", "", "%s", "");
        else
            add(&inspection.report, "unusable", "", "%s", shunt_last_error());
    }
    credentials_release(&config.credentials);
    shunt_worker_free(worker);
    return status == SHUNT_OK ? SHUNT_OK : shunt_error(status, "%s", fault);
}
