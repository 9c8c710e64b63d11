/* The plugin's tables, and the life of a worker's context. */
#include "rdma/bulk/bulk_qp.h"
#include "rdma/endpoint/listen_ids.h"
#include "rdma/endpoint/source.h"
#include "rdma/system/locking.h"
#include "rdma/system/routes.h"

static shunt_status check_devices(const struct rc_context *context)
{
    char names[200];

    rc_list_devices(context, true, names, sizeof names);
    if (names[0])
        return SHUNT_OK;
    rc_list_devices(context, false, names, sizeof names);
    if (!names[0])
        return context->host->error(SHUNT_UNAVAILABLE, "there is no RDMA device (see ibv_devices)");
    return context->host->error(SHUNT_UNAVAILABLE,
                                "SHUNT_DEVICES is \"%s\", but the RDMA devices are %s",
                                context->chosen_devices, names);
}

/* On an old kernel, a fork would move pages from under the device. */
static void prepare_for_fork(shunt_host *host)
{
    if (ibv_is_fork_initialized() == IBV_FORK_DISABLED && ibv_fork_init() != 0)
        host->log(SHUNT_LOG_WARN, "rdma: fork() is unsafe in this process, which registered memory "
                                  "before ibv_fork_init(); set RDMAV_FORK_SAFE=1");
}

static void rc_close(void *opaque)
{
    struct rc_context *context = opaque;

    while (!LIST_EMPTY(&context->devices))
        rc_device_close(LIST_FIRST(&context->devices));
    rc_listen_ids_close(&context->offer_listener, &context->ipv4_offer_listener);
    rc_channel_close(context->host, context->channel, &context->cm_watch);
    rc_aliases_free(context);
    routes_close(context->routes);
    free(context);
}

/* -1 for auto, and where the library has no such setting. */
static int read_number(shunt_host *host, const char *name)
{
    return host->setting(name) ? (int)host->setting_number(host, name) : -1;
}

/* Without it, QPs connect directly. */
static void open_cm(struct rc_context *context)
{
    shunt_host *host = context->host;

    if (context->gid_index >= 0)
        host->error(SHUNT_UNAVAILABLE, "SHUNT_RDMA_GID_INDEX is set, which rdma_cm would ignore");
    else
        context->channel = rc_channel_open(host, &context->cm_watch);
    if (!context->channel)
        snprintf(context->why_no_cm, sizeof context->why_no_cm, "%s", host->last_error());
}

static shunt_status rc_open(shunt_host *host, void **opaque)
{
    struct rc_context *context = calloc(1, sizeof *context);

    if (!context)
        return out_of_memory(host);
    rc_locking_init(host);
    context->host = host;
    context->cm_watch.ready = rc_on_cm_events;
    context->on_device_lost = rc_bulk_qps_lose_device;
    snprintf(context->chosen_devices, sizeof context->chosen_devices, "%s",
             host->setting("SHUNT_DEVICES"));
    snprintf(context->sysfs, sizeof context->sysfs, "%s", host->setting("SHUNT_SYSFS"));
    context->traffic_class = read_number(host, "SHUNT_RDMA_TRAFFIC_CLASS");
    context->service_level = read_number(host, "SHUNT_RDMA_SERVICE_LEVEL");
    context->gid_index = read_number(host, "SHUNT_RDMA_GID_INDEX");
    if (check_devices(context) != SHUNT_OK) {
        rc_close(context);
        return SHUNT_UNAVAILABLE;
    }
    prepare_for_fork(host);
    open_cm(context);
    *opaque = context;
    return SHUNT_OK;
}

static const shunt_cm_ops cm = {
    .size = sizeof cm,
    .listen = rc_listen,
    .pause = rc_pause,
    .unlisten = rc_unlisten,
    .adopt = rc_adopt,
    .reject = rc_reject,
    .connect = rc_connect,
    .uses_tcp_port = rc_uses_tcp_port,
    .needs_upgrade = rc_needs_upgrade,
};

static const shunt_upgrade_ops upgrade = {
    .size = sizeof upgrade, .offer = rc_offer, .join = rc_join, .note = rc_take_note};

const shunt_transport shunt_plugin = {
    .size = sizeof shunt_plugin,
    .abi = SHUNT_TRANSPORT_ABI,
    .name = "rdma",
    .open = rc_open,
    .close = rc_close,
    .cm = &cm,
    .upgrade = &upgrade,
    .bulk = &rc_bulk_ops,
    .describe = rc_describe,
};
