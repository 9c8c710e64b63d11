/* The transport's tables, its context, and the making of sockets. */
#include "tcp/tcp.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include "ip.h"

enum {
    KEEPALIVE_PROBES = 4
};

static void set_option(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof value);
}

static int at_least(int value, int least)
{
    return value > least ? value : least;
}

/*
 * The kernel notices that an idle peer has vanished, whether or not anyone progresses the worker.
 * It gives up one interval early, since its timers run late.
 */
static void tune(struct tcp_context *context, int fd)
{
    shunt_host *host = context->host;
    int seconds = (int)(tcp_keepalive(host) / SHUNT_SECOND);
    int interval = at_least(seconds / 2 / KEEPALIVE_PROBES, 1);
    int timeout = at_least(seconds - interval, 2);

    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, at_least(timeout - KEEPALIVE_PROBES * interval, 1));
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, interval);
    set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, timeout * 1000);
    set_option(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, TCP_UNSENT_LIMIT);
}

/* A socket that dials a free port of this host can be given that very port as its own. */
static bool has_dialled_itself(int fd, const struct sockaddr_storage *peer)
{
    struct sockaddr_storage own = {0};

    if (getsockname(fd, (struct sockaddr *)&own, &(socklen_t){sizeof own}) != 0 ||
        ip_port(&own) != ip_port(peer))
        return false;

    struct in6_addr from = as_ipv6(&own), to = as_ipv6(peer);
    return IN6_ARE_ADDR_EQUAL(&from, &to) || ip_is_wildcard(&to);
}

/* Returns an errno, or 0 if the connection is under way. */
static int dial(struct tcp_context *context, int fd, const struct sockaddr_storage *peer,
                socklen_t length)
{
    bool is_ip = peer->ss_family != AF_UNIX;

    if (is_ip) {
        tune(context, fd);
        set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1); /* a server may want the port that it gets */
    }
    if (connect(fd, (const struct sockaddr *)peer, length) != 0 && errno != EINPROGRESS)
        return errno;
    if (!is_ip || !has_dialled_itself(fd, peer))
        return 0;
    tcp_reset_on_close(fd);
    return ECONNREFUSED;
}

static shunt_status tcp_connect(void *opaque, const struct sockaddr *address, socklen_t length,
                                shunt_lane **lane)
{
    struct tcp_context *context = opaque;
    struct sockaddr_storage peer = {0};
    int fd = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return context->host->system_error(errno, "cannot make a socket");
    memcpy(&peer, address, min_size(length, sizeof peer));

    int number = dial(context, fd, &peer, length);
    if (number) {
        close(fd);
        return tcp_explain_connect(context->host, number);
    }
    return tcp_lane_new(context, fd, &peer, TCP_LANE_CONNECTING, lane);
}

shunt_status tcp_explain_connect(shunt_host *host, int number)
{
    shunt_status status = host->system_error(number, "%s", "");

    if (number == ECONNREFUSED || number == ENOENT)
        return host->error(status, "%s; is a server listening there?", host->last_error());
    if (number == EAGAIN)
        return host->error(status, "the server's queue of new connections is full");
    return status;
}

static shunt_status tcp_adopt(void *opaque, void *incoming, shunt_lane **lane)
{
    struct tcp_context *context = opaque;
    struct sockaddr_storage peer = {0};
    int fd = descriptor_of(incoming);

    getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}); /* it may have left */
    if (peer.ss_family != AF_UNIX)
        tune(context, fd);
    return tcp_lane_new(context, fd, &peer, TCP_LANE_OPEN, lane);
}

static void tcp_reject(void *incoming)
{
    close(descriptor_of(incoming));
}

static shunt_status tcp_open(shunt_host *host, void **opaque)
{
    struct tcp_context *context = malloc(sizeof *context);

    if (!context)
        return out_of_memory(host);
    memset(context, 0, offsetof(struct tcp_context, received));
    context->host = host;
    context->poller.poll = tcp_poll_last_active;
    context->poller.arm = tcp_arm_last_active;
    *opaque = context;
    return SHUNT_OK;
}

static void tcp_close(void *opaque)
{
    struct tcp_context *context = opaque;

    context->host->alarm_stop(context->host, &context->trim);
    while (context->unused_count > 0)
        free(context->unused[--context->unused_count]);
    while (context->spare_count > 0)
        free(context->spares[--context->spare_count]);
    free(context);
}

static const shunt_cm_ops cm = {
    .size = sizeof cm,
    .listen = tcp_listen,
    .pause = tcp_pause,
    .unlisten = tcp_unlisten,
    .adopt = tcp_adopt,
    .reject = tcp_reject,
    .connect = tcp_connect,
};

const shunt_transport tcp_transport = {
    .size = sizeof tcp_transport,
    .abi = SHUNT_TRANSPORT_ABI,
    .name = "tcp",
    .open = tcp_open,
    .close = tcp_close,
    .cm = &cm,
};
