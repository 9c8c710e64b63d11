/* Making descriptors, passing them over unix sockets, and keeping them until their frames come. */
#ifndef TRANSPORTS_DESCRIPTORS_H
#define TRANSPORTS_DESCRIPTORS_H

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <shunt/transport.h>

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

    if (__builtin_expect(passed < 0, 1))
        return send(socket, data, size, MSG_DONTWAIT | MSG_NOSIGNAL);
    control.header = (struct cmsghdr){CMSG_LEN(sizeof passed), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(&control.header), &passed, sizeof passed);
    return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

enum {
    FD_NONE = -1,
    FD_LOST = -2 /* one was sent, but this process had no room for it */
};

/* Any read may bring a descriptor, so one that lands in a closed stream's place is moved. */
static inline int move_off_standard_streams(int passed)
{
    if (passed > STDERR_FILENO)
        return passed;

    int moved = fcntl(passed, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close_passed(passed);
    return moved < 0 ? FD_LOST : moved;
}

/* recvmsg(). `*passed` is the first descriptor that came along, or an FD_*; others are closed. */
static inline ssize_t receive_with_fd(int socket, struct iovec *pieces, size_t count, int *passed)
{
    union fd_control control;
    struct msghdr message = {.msg_iov = pieces,
                             .msg_iovlen = count,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    ssize_t size = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    struct cmsghdr *header = size >= 0 ? CMSG_FIRSTHDR(&message) : NULL;

    *passed = size > 0 && (message.msg_flags & MSG_CTRUNC) ? FD_LOST : FD_NONE;
    if (!header || header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS)
        return size;
    for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= header->cmsg_len; at += sizeof(int)) {
        int fd;

        memcpy(&fd, CMSG_DATA(header) + at, sizeof fd);
        if (at == 0)
            *passed = move_off_standard_streams(fd);
        else
            close_passed(fd);
    }
    return size;
}

enum {
    FDS_AHEAD_MAX = SHUNT_PIECES_MAX, /* how many a lane passes ahead of their frames */
    FD_QUEUE_MAX = 2 * FDS_AHEAD_MAX,
};

#define FD_FLOOD "it passed more descriptors than its frames account for"

/* Descriptors in order. An FD_LOST keeps its place, so that later ones meet their own frames. */
struct fd_queue {
    int *fds; /* only while there are any */
    unsigned count;
};

/* False if it is full, and the caller keeps `fd`. */
static inline bool fd_queue_add(struct fd_queue *queue, int fd)
{
    if (!queue->fds)
        queue->fds = malloc(FD_QUEUE_MAX * sizeof *queue->fds);
    if (!queue->fds || queue->count == FD_QUEUE_MAX)
        return false;
    queue->fds[queue->count++] = fd;
    return true;
}

/* The oldest, or -1 if there is none or it was lost. */
static inline int fd_queue_take(struct fd_queue *queue)
{
    if (queue->count == 0)
        return -1;

    int fd = queue->fds[0];
    memmove(queue->fds, queue->fds + 1, --queue->count * sizeof *queue->fds);
    if (queue->count == 0) {
        free(queue->fds);
        queue->fds = NULL;
    }
    return fd < 0 ? -1 : fd;
}

static inline void fd_queue_clear(struct fd_queue *queue, void (*close_fd)(int fd))
{
    while (queue->count > 0) {
        int fd = fd_queue_take(queue);

        if (fd >= 0)
            close_fd(fd);
    }
}

/* recvmsg(), with any descriptor added to `queue`. Fails with ETOOMANYREFS if that is full. */
static inline ssize_t receive_into_queue(int socket, struct iovec *pieces, size_t count,
                                         struct fd_queue *queue)
{
    int passed;
    ssize_t size = receive_with_fd(socket, pieces, count, &passed);

    if (__builtin_expect(passed == FD_NONE, 1) || fd_queue_add(queue, passed))
        return size;
    if (passed >= 0)
        close_passed(passed);
    errno = ETOOMANYREFS;
    return -1;
}

#endif
