/* The little that Shunt's own transports share beyond <shunt/transport.h>. */
#ifndef TRANSPORTS_SUPPORT_H
#define TRANSPORTS_SUPPORT_H

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <shunt/transport.h>

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define container_of(pointer, type, member) \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

static inline size_t min_size(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline shunt_status out_of_memory(shunt_host *host)
{
    host->error(SHUNT_RESOURCE_EXHAUSTED, "out of memory");
    return SHUNT_RESOURCE_EXHAUSTED;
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

/* Fills in a lane's peer_uid from a connected unix socket. */
static inline void take_peer_uid(shunt_lane *lane, int fd)
{
    struct ucred credentials;
    socklen_t size = sizeof credentials;

    lane->has_peer_uid = getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size) == 0;
    lane->peer_uid = lane->has_peer_uid ? credentials.uid : 0;
}

/* A peer's descriptor may be a socket that would linger, and block the worker. */
static inline void close_passed(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){0}, sizeof(struct linger));
    close(fd);
}

union fd_control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

/* send(), with a descriptor for the peer unless `passed` is -1. */
static inline ssize_t send_with_fd(int socket, const void *data, size_t size, int passed)
{
    union fd_control control = {.bytes = {0}};
    struct iovec piece = {(void *)data, size};
    struct msghdr message = {.msg_iov = &piece,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};

    if (likely(passed < 0))
        return send(socket, data, size, MSG_DONTWAIT | MSG_NOSIGNAL);
    control.header = (struct cmsghdr){CMSG_LEN(sizeof passed), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(&control.header), &passed, sizeof passed);
    return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* recvmsg(). `*passed` is the first descriptor that came along, or -1; any others are closed. */
static inline ssize_t receive_with_fd(int socket, struct iovec *pieces, size_t count, int *passed)
{
    union fd_control control;
    struct msghdr message = {.msg_iov = pieces,
                             .msg_iovlen = count,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    ssize_t size = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    struct cmsghdr *header = size >= 0 ? CMSG_FIRSTHDR(&message) : NULL;

    *passed = -1;
    if (!header || header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS)
        return size;
    for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= header->cmsg_len; at += sizeof(int)) {
        int fd;

        memcpy(&fd, CMSG_DATA(header) + at, sizeof fd);
        if (at == 0)
            *passed = fd;
        else
            close_passed(fd);
    }
    return size;
}

#endif
