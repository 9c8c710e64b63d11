/* The plugin's tables, and a worker's context. */
#include <fcntl.h>
#include <sys/resource.h>

#include "rdma/bulk/bulk.h"
#include "rdma/system/locking.h"
#include "rdma/system/routes.h"

shunt_status rc_watch(shunt_host *host, shunt_watch *watch, int fd)
{
    watch->fd = fd;
    if (fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK) != 0)
        return host->system_error(errno, "cannot make an RDMA descriptor non-blocking");
    return host->watch(host, watch, EPOLLIN);
}

struct rdma_event_channel *rc_channel_open(shunt_host *host, shunt_watch *watch)
{
    struct rdma_event_channel *channel = rdma_create_event_channel();

    if (!channel) {
        host->system_error(errno, "cannot open /dev/infiniband/rdma_cm%s",
                           errno == ENOENT || errno == ENODEV ? " (is the rdma_ucm module loaded?)"
                                                              : "");
    } else if (rc_watch(host, watch, channel->fd) != SHUNT_OK) {
        rdma_destroy_event_channel(channel);
        return NULL;
    }
    return channel;
}

void rc_channel_close(shunt_host *host, struct rdma_event_channel *channel, shunt_watch *watch)
{
    host->unwatch(host, watch);
    if (channel)
        rdma_destroy_event_channel(channel);
}

shunt_status rc_error_making(shunt_host *host, int number, const char *what)
{
    struct rlimit limit;

    if ((number == ENOMEM || number == EPERM) && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
        limit.rlim_cur != RLIM_INFINITY)
        return host->error(
            SHUNT_RESOURCE_EXHAUSTED,
            "cannot make %s: RLIMIT_MEMLOCK is only %llu KiB; raise it with ulimit -l", what,
            (unsigned long long)limit.rlim_cur / 1024);
    return host->system_error(number, "cannot make %s", what);
}

int rc_rank(const struct rc_context *context, const char *device, unsigned port)
{
    static const char separators[] = ", \t\r\n";
    const char *at = context->chosen_devices + strspn(context->chosen_devices, separators);
    size_t size = strlen(device);

    if (!*at)
        return 0;
    for (int rank = 0; *at; rank++) {
        size_t item_size = strcspn(at, separators);

        if (strncmp(at, device, size) == 0 &&
            (item_size == size ||
             (at[size] == ':' && (port == 0 || strtoul(at + size + 1, NULL, 10) == port))))
            return rank;
        at += item_size + strspn(at + item_size, separators);
    }
    return -1;
}

void rc_list_devices(const struct rc_context *context, bool only_chosen, char *names,
                     size_t capacity)
{
    struct ibv_device **list = rc_get_device_list();

    names[0] = '\0';
    for (struct ibv_device **device = list; device && *device; device++) {
        const char *name = ibv_get_device_name(*device);
        size_t used = strlen(names);

        if (!only_chosen || rc_rank(context, name, 0) >= 0)
            snprintf(names + used, capacity - used, "%s%s", used ? ", " : "", name);
    }
    if (list)
        ibv_free_device_list(list);
}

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
    if (context->offer_listener)
        rc_destroy_id(context->offer_listener);
    rc_channel_close(context->host, context->channel, &context->cm_watch);
    routes_close(context->routes);
    free(context);
}

static shunt_status rc_open(shunt_host *host, void **opaque)
{
    struct rc_context *context = calloc(1, sizeof *context);

    if (!context)
        return out_of_memory(host);
    rc_locking_init(host);
    context->host = host;
    context->cm_watch.ready = rc_on_cm_events;
    snprintf(context->chosen_devices, sizeof context->chosen_devices, "%s",
             host->setting("SHUNT_DEVICES"));
    snprintf(context->sysfs, sizeof context->sysfs, "%s", host->setting("SHUNT_SYSFS"));

    shunt_status status = check_devices(context);
    if (status == SHUNT_OK) {
        prepare_for_fork(host);
        context->channel = rc_channel_open(host, &context->cm_watch);
    }
    if (!context->channel) {
        rc_close(context);
        return SHUNT_UNAVAILABLE;
    }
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
};

static const shunt_upgrade_ops upgrade = {
    .size = sizeof upgrade, .offer = rc_offer, .join = rc_join};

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
