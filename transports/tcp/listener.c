#include <fcntl.h>
#include <netinet/in.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "tcp/tcp.h"

enum {
    ACCEPTS_PER_ROUND = 32,
    BACKLOG = 65535
};

#define BACKOFF (100 * SHUNT_MS)

struct tcp_listener {
    shunt_listener listener;
    shunt_host *host;
    shunt_watch watch;
    shunt_alarm backoff;
    bool is_paused, is_backing_off;
    bool has_warned; /* since the last accept that worked */
    bool is_inherited;
    bool has_file;
    struct stat file; /* tells our socket's file from one that has replaced it */
};

static void update_watch(struct tcp_listener *listener)
{
    listener->host->watch(listener->host, &listener->watch,
                          listener->is_paused || listener->is_backing_off ? 0 : EPOLLIN);
}

static void end_backoff(shunt_alarm *alarm)
{
    struct tcp_listener *listener = container_of(alarm, struct tcp_listener, backoff);

    listener->is_backing_off = false;
    update_watch(listener);
}

/* The client stays in the backlog, so a level-triggered watch would spin. */
static void back_off(struct tcp_listener *listener, int number)
{
    shunt_host *host = listener->host;

    host->system_error(number, "cannot accept connections, and will keep trying");
    if (!listener->has_warned)
        host->log(SHUNT_LOG_WARN, "%s", host->last_error());
    listener->has_warned = listener->is_backing_off = true;
    update_watch(listener);
    host->alarm_start(host, &listener->backoff, BACKOFF);
}

/* A socket's holders share this flag, and systemd clears it for each process that it starts. */
static void stop_blocking(int fd)
{
    int flags = fcntl(fd, F_GETFL);

    if (flags >= 0 && !(flags & O_NONBLOCK))
        fcntl(fd, F_SETFL, flags | O_NONBLOCK);
}

/* EINVAL comes once another holder has shut the socket down. */
static bool will_recur(int number)
{
    return number == EMFILE || number == ENFILE || number == ENOMEM || number == ENOBUFS ||
           number == EINVAL;
}

static void accept_clients(shunt_watch *watch, uint32_t events)
{
    struct tcp_listener *listener = container_of(watch, struct tcp_listener, watch);

    keep_off_standard_streams(listener->host);
    for (int i = 0; i < ACCEPTS_PER_ROUND && !listener->is_paused; i++) {
        if (listener->is_inherited)
            stop_blocking(watch->fd);

        int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0 && will_recur(errno))
            back_off(listener, errno);
        else if (fd < 0 && (events & EPOLLHUP))
            back_off(listener, ESHUTDOWN);
        if (fd < 0)
            return;
        listener->has_warned = false;
        listener->listener.arrived(&listener->listener, incoming_of(fd));
    }
}

static const char *file_of(const void *address)
{
    const struct sockaddr_un *unix_address = address;

    return unix_address->sun_family == AF_UNIX && unix_address->sun_path[0] ? unix_address->sun_path
                                                                            : NULL;
}

/* Whether the path is a socket's file that a killed server left, with nobody behind it. */
static bool is_abandoned(const struct sockaddr *address, socklen_t length)
{
    struct stat status;

    if (!file_of(address) || lstat(file_of(address), &status) != 0 || !S_ISSOCK(status.st_mode))
        return false;

    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return false;

    bool is_refused = connect(probe, address, length) != 0 && errno == ECONNREFUSED;
    close(probe);
    return is_refused;
}

/* The file began with this mode less the umask, so this only ever widens it to what was asked. */
static bool complete_mode(const struct tcp_listener *listener, const char *path, mode_t mode)
{
    return !mode || (listener->has_file && (listener->file.st_mode & ALLPERMS) == mode) ||
           fchmodat(AT_FDCWD, path, mode, AT_SYMLINK_NOFOLLOW) == 0;
}

static shunt_status bind_socket(struct tcp_listener *listener, const struct sockaddr *address,
                                socklen_t length, mode_t mode)
{
    shunt_host *host = listener->host;
    int fd = listener->watch.fd, yes = 1, no = 0;

    if (address->sa_family != AF_UNIX)
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    if (address->sa_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &no, sizeof no);
    if (mode && fchmod(fd, mode) != 0) /* bind() takes the file's mode from the socket */
        return host->system_error(errno, "cannot set the socket's mode");
    if (is_abandoned(address, length))
        unlink(file_of(address));
    if (bind(fd, address, length) == 0) {
        listener->has_file = file_of(address) && lstat(file_of(address), &listener->file) == 0;
        getsockname(fd, (struct sockaddr *)&listener->listener.address,
                    &(socklen_t){sizeof listener->listener.address});
        if (!complete_mode(listener, file_of(address), mode))
            return host->system_error(errno, "cannot set the socket's mode");
        if (listen(fd, BACKLOG) == 0)
            return host->watch(host, &listener->watch, EPOLLIN);
    }

    int number = errno;
    shunt_status status = host->system_error(number, "%s", "");
    if (number == EADDRINUSE)
        return host->error(status, "%s; stop what uses it, or choose another", host->last_error());
    if (number == EADDRNOTAVAIL)
        return host->error(status, "%s; no interface of this host has it", host->last_error());
    return status;
}

/* NULL when out of memory. */
static struct tcp_listener *make_listener(shunt_host *host)
{
    struct tcp_listener *listener = calloc(1, sizeof *listener);

    if (listener) {
        listener->host = host;
        listener->watch.ready = accept_clients;
        listener->backoff.ring = end_backoff;
    }
    return listener;
}

static shunt_status return_or_unlisten(struct tcp_listener *listener, shunt_status status,
                                       shunt_listener **made)
{
    if (status == SHUNT_OK)
        *made = &listener->listener;
    else
        tcp_unlisten(&listener->listener);
    return status;
}

shunt_status tcp_listen_with_mode(void *context, const struct sockaddr *address, socklen_t length,
                                  mode_t mode, shunt_listener **made)
{
    shunt_host *host = ((struct tcp_context *)context)->host;

    if (mode && address->sa_family == AF_UNIX && !file_of(address))
        return host->error(SHUNT_INVALID_ARGUMENT,
                           "an abstract socket has no mode, so anyone could connect despite "
                           "SHUNT_SOCKET_MODE; listen on a path");

    struct tcp_listener *listener = make_listener(host);
    if (!listener)
        return out_of_memory(host);
    listener->watch.fd = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    shunt_status status = listener->watch.fd < 0
                              ? host->system_error(errno, "cannot make a socket")
                              : bind_socket(listener, address, length, file_of(address) ? mode : 0);
    return return_or_unlisten(listener, status, made);
}

shunt_status tcp_listen(void *context, const struct sockaddr *address, socklen_t length,
                        shunt_listener **made)
{
    return tcp_listen_with_mode(context, address, length, 0, made);
}

shunt_status tcp_listen_inherited(void *context, int fd, shunt_listener **made)
{
    shunt_host *host = ((struct tcp_context *)context)->host;
    struct tcp_listener *listener = make_listener(host);

    if (!listener)
        return out_of_memory(host);
    listener->is_inherited = true;
    strcpy(listener->listener.detail, "inherited");
    getsockname(fd, (struct sockaddr *)&listener->listener.address,
                &(socklen_t){sizeof listener->listener.address});
    listener->watch.fd = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);

    shunt_status status = listener->watch.fd < 0
                              ? host->system_error(errno, "cannot copy descriptor %d", fd)
                              : host->watch(host, &listener->watch, EPOLLIN);
    return return_or_unlisten(listener, status, made);
}

void tcp_pause(shunt_listener *base, bool paused)
{
    struct tcp_listener *listener = container_of(base, struct tcp_listener, listener);

    listener->is_paused = paused;
    update_watch(listener);
}

void tcp_unlisten(shunt_listener *base)
{
    struct tcp_listener *listener = container_of(base, struct tcp_listener, listener);
    const char *path = listener->has_file ? file_of(&base->address) : NULL;
    struct stat status;

    if (path && lstat(path, &status) == 0 && status.st_ino == listener->file.st_ino &&
        status.st_dev == listener->file.st_dev)
        unlink(path);
    listener->host->alarm_stop(listener->host, &listener->backoff);
    watch_close(listener->host, &listener->watch);
    free(listener);
}
