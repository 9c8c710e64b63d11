#include "support/nursery.h"

#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "descriptors.h"
#include "support/harness.h"

struct wish {
    nursling_fn run;
    _Alignas(max_align_t) char order[2048];
    char environment[32 << 10]; /* strings, the last of them empty */
};

static void pack_environment(struct wish *wish)
{
    size_t used = 0;

    for (char **entry = environ; *entry; used += strlen(*entry++) + 1) {
        CHECK(used + strlen(*entry) + 1 < sizeof wish->environment);
        memcpy(wish->environment + used, *entry, strlen(*entry) + 1);
    }
    wish->environment[used] = '\0';
}

static void grow_up(struct wish *wish, int fd)
{
    clearenv();
    for (char *entry = wish->environment; *entry; entry += strlen(entry) + 1)
        putenv(entry);
    wish->run(wish->order, fd);
}

/* The process in between ends at once, so that the test, as a subreaper, becomes the parent. */
static pid_t fork_for_test(int line, struct wish *wish, int fd)
{
    int report[2];
    pid_t pid = -1;

    CHECK_EQUAL(pipe(report), 0);
    pid_t between = fork();
    if (between == 0 && (pid = fork()) == 0) {
        close(line), close(report[0]), close(report[1]);
        grow_up(wish, fd);
    }
    if (between == 0)
        _exit(write(report[1], &pid, sizeof pid) != sizeof pid);
    CHECK_EQUAL(waitpid(between, NULL, 0), between);
    close(report[1]);
    CHECK_EQUAL(read(report[0], &pid, sizeof pid), sizeof pid);
    close(report[0]);
    return pid;
}

static _Noreturn void run_nursery(int line)
{
    static struct wish wish;
    int fd;

    while (recv(line, &wish, 1, MSG_PEEK) > 0 &&
           receive_with_fd(line, &(struct iovec){&wish, sizeof wish}, 1, &fd) > 0) {
        pid_t pid = fork_for_test(line, &wish, fd);

        close(fd);
        CHECK_EQUAL(write(line, &pid, sizeof pid), sizeof pid);
    }
    _exit(EXIT_SUCCESS);
}

static int open_nursery(int fd)
{
    int ends[2];

    CHECK_EQUAL(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
    CHECK_EQUAL(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends), 0);
    pid_t pid = fork();
    CHECK(pid >= 0);
    if (pid == 0) {
        close(fd), close(ends[0]);
        run_nursery(ends[1]);
    }
    close(ends[1]);
    return ends[0];
}

pid_t nursery_spawn(nursling_fn run, const void *order, size_t size, int fd)
{
    static struct wish wish;
    static int line = -1;
    pid_t pid;

    if (line < 0)
        line = open_nursery(fd);
    CHECK(size <= sizeof wish.order);
    wish.run = run;
    memcpy(wish.order, order, size);
    pack_environment(&wish);
    CHECK_EQUAL(send_with_fd(line, &wish, sizeof wish, fd), sizeof wish);
    CHECK_EQUAL(read(line, &pid, sizeof pid), sizeof pid);
    CHECK(pid > 0);
    return pid;
}
