#include "rdma/device/context.h"

#include <sys/resource.h>

#include "rdma/system/locking.h"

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

shunt_status rc_check_cm(const struct rc_context *context)
{
    return context->channel ? SHUNT_OK
                            : context->host->error(SHUNT_UNAVAILABLE, "%s", context->why_no_cm);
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
