/* The little that Shunt's own transports share beyond <shunt/transport.h>. */
#ifndef TRANSPORTS_SUPPORT_H
#define TRANSPORTS_SUPPORT_H

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

#include <shunt/transport.h>

#include "compat.h"

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define container_of(pointer, type, member) \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* Why a lane fails whose peer has simply gone. */
#define PEER_LEFT "it closed the connection, or its process ended"

static inline size_t min_size(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline shunt_time monotonic_time(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SHUNT_SECOND + now.tv_nsec;
}

static inline shunt_status out_of_memory(shunt_host *host)
{
    host->error(SHUNT_RESOURCE_EXHAUSTED, "out of memory");
    return SHUNT_RESOURCE_EXHAUSTED;
}

/* Puts '?' for each byte of a peer's text that is not printable ASCII. */
static inline char *make_printable(char *text)
{
    for (char *at = text; *at; at++)
        if (*at < ' ' || *at > '~')
            *at = '?';
    return text;
}

/* The `open` and `close` of a plugin that keeps nothing for a worker. */
static inline shunt_status open_no_context(shunt_host *host, void **context)
{
    *context = host;
    return SHUNT_OK;
}

static inline void close_no_context(void *context)
{
    (void)context;
}

/* Unwatches and closes. Does nothing to a watch whose descriptor is -1. */
static inline void watch_close(shunt_host *host, shunt_watch *watch)
{
    if (watch->fd < 0)
        return;
    host->unwatch(host, watch);
    close(watch->fd);
    watch->fd = -1;
}

/* Ends a function that makes a lane: its caller gets the lane only on success. */
static inline shunt_status return_or_close(shunt_lane *lane, shunt_status status, shunt_lane **made)
{
    if (status == SHUNT_OK)
        *made = lane;
    else
        lane->ops->close(lane);
    return status;
}

/* Takes a socket's pending errno, or 0. */
static inline int socket_error(int fd)
{
    int number = 0;

    getsockopt(fd, SOL_SOCKET, SO_ERROR, &number, &(socklen_t){sizeof number});
    return number;
}

/* The start of a small file, as a string. False if it cannot be read. */
static inline bool read_text(const char *path, char *text, size_t capacity)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? -1 : read(fd, text, capacity - 1);

    if (fd >= 0)
        close(fd);
    text[size > 0 ? size : 0] = '\0';
    return size > 0;
}

static inline bool maps_every_uid(void)
{
    unsigned long long mapped = 0;
    char text[1024];

    read_text("/proc/self/uid_map", text, sizeof text);
    for (char *at = text, *end = NULL; at != end;) { /* inner uid, outer uid and count */
        end = at;
        strtoull(at, &at, 10);
        strtoull(at, &at, 10);
        mapped += strtoull(at, &at, 10);
    }
    return mapped == UINT32_MAX;
}

/* The kernel reports every user whom this user namespace does not map as the overflow uid. */
static inline bool may_be_unmapped(uid_t uid)
{
    char text[16];
    bool is_known = read_text("/proc/sys/kernel/overflowuid", text, sizeof text);

    return uid == (is_known ? strtoul(text, NULL, 10) : 65534) && !maps_every_uid();
}

/* Fills in who a lane's peer is, from a unix socket that this process connected or accepted. */
static inline void take_peer_identity(shunt_lane *lane, int fd)
{
    struct ucred credentials;
    socklen_t size = sizeof credentials;

    lane->has_peer_uid = getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size) == 0 &&
                         !may_be_unmapped(credentials.uid);
    lane->peer_uid = lane->has_peer_uid ? credentials.uid : 0;
    lane->peer_pid = lane->has_peer_uid ? (uint32_t)credentials.pid : 0;
}

#endif
