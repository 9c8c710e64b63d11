#include "process/standard_streams.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <unistd.h>

/* A daemon's root may have no /dev. An empty epoll instance refuses reads and writes as well. */
static int open_placeholder(void)
{
    int fd = open("/dev/null", O_PATH | O_CLOEXEC);

    return fd >= 0 ? fd : epoll_create1(EPOLL_CLOEXEC);
}

/* The kernel picks the lowest free number, so this replaces nothing that another thread opens. */
void reserve_standard_streams(void)
{
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++) {
        int fd = fcntl(stream, F_GETFD) < 0 ? open_placeholder() : -1;

        if (fd > STDERR_FILENO)
            close(fd);
    }
}
