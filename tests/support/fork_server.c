#include "support/fork_server.h"

#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "descriptors.h"
#include "support/harness.h"

struct spawn_request {
    fork_child_fn run;
    _Alignas(max_align_t) char order[2048];
    char environment[32 << 10]; /* strings, the last of them empty */
};

static void pack_environment(struct spawn_request *request)
{
    size_t used = 0;

    for (char **entry = environ; *entry; used += strlen(*entry++) + 1) {
        CHECK(used + strlen(*entry) + 1 < sizeof request->environment);
        memcpy(request->environment + used, *entry, strlen(*entry) + 1);
    }
    request->environment[used] = '\0';
}

static void run_child(struct spawn_request *request, int fd)
{
    clearenv();
    for (char *entry = request->environment; *entry; entry += strlen(entry) + 1)
        putenv(entry);
    request->run(request->order, fd);
}

/* The process in between ends at once, so that the test, as a subreaper, becomes the parent. */
static pid_t fork_for_test(int control_fd, struct spawn_request *request, int fd)
{
    int report[2];
    pid_t pid = -1;

    CHECK_EQUAL(pipe(report), 0);
    pid_t between = fork();
    if (between == 0 && (pid = fork()) == 0) {
        close(control_fd), close(report[0]), close(report[1]);
        run_child(request, fd);
    }
    if (between == 0)
        _exit(write(report[1], &pid, sizeof pid) != sizeof pid);
    CHECK_EQUAL(waitpid(between, NULL, 0), between);
    close(report[1]);
    CHECK_EQUAL(read(report[0], &pid, sizeof pid), sizeof pid);
    close(report[0]);
    return pid;
}

static _Noreturn void run_fork_server(int control_fd)
{
    static struct spawn_request request;
    int fd;

    while (recv(control_fd, &request, 1, MSG_PEEK) > 0 &&
           receive_with_fd(control_fd, &(struct iovec){&request, sizeof request}, 1, &fd) > 0) {
        pid_t pid = fork_for_test(control_fd, &request, fd);

        close(fd);
        CHECK_EQUAL(write(control_fd, &pid, sizeof pid), sizeof pid);
    }
    _exit(EXIT_SUCCESS);
}

static int open_fork_server(int fd)
{
    int ends[2];

    CHECK_EQUAL(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
    CHECK_EQUAL(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends), 0);
    pid_t pid = fork();
    CHECK(pid >= 0);
    if (pid == 0) {
        close(fd), close(ends[0]);
        run_fork_server(ends[1]);
    }
    close(ends[1]);
    return ends[0];
}

pid_t fork_server_spawn(fork_child_fn run, const void *order, size_t size, int fd)
{
    static struct spawn_request request;
    static int control_fd = -1;
    pid_t pid;

    if (control_fd < 0)
        control_fd = open_fork_server(fd);
    CHECK(size <= sizeof request.order);
    request.run = run;
    memcpy(request.order, order, size);
    pack_environment(&request);
    CHECK_EQUAL(send_with_fd(control_fd, &request, sizeof request, fd), sizeof request);
    CHECK_EQUAL(read(control_fd, &pid, sizeof pid), sizeof pid);
    CHECK(pid > 0);
    return pid;
}
