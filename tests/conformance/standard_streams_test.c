/* No descriptor of Shunt's takes the place of a standard stream that the program has closed. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "support/fixture.h"

static int saved[3];

static void close_streams(void)
{
    for (int fd = 0; fd < 3; fd++)
        close(fd);
}

static void close_streams_of(shunt_server *unused)
{
    (void)unused;
    close_streams();
}

static void set_streams_aside(void)
{
    for (int fd = 0; fd < 3; fd++)
        saved[fd] = fcntl(fd, F_DUPFD_CLOEXEC, 3);
    close_streams();
}

/* Names what is in a stream's place, if that is neither nothing nor /dev/null. */
static const char *intruder_in(pid_t pid)
{
    static char target[200];
    char path[64];

    for (int fd = 0; fd < 3; fd++) {
        snprintf(path, sizeof path, "/proc/%d/fd/%d", pid, fd);
        memset(target, 0, sizeof target);
        if (readlink(path, target, sizeof target - 1) > 0 && strcmp(target, "/dev/null") != 0)
            return target;
    }
    return "";
}

static void restore_streams_and_check(void)
{
    const char *intruder = intruder_in(getpid());
    bool takes_output = write(STDOUT_FILENO, "x", 1) == 1;

    for (int fd = 0; fd < 3; fd++) {
        dup2(saved[fd], fd);
        close(saved[fd]);
    }
    CHECK_TEXT(intruder, "");
    CHECK(!takes_output);
}

static void check_server(const struct server_spec *spec)
{
    server = server_start(spec);
    client = client_open(server.address, NULL);
    client_check_echo(&client, 10);
    CHECK_TEXT(intruder_in(server.pid), "");
    finish();
}

static void a_server_closes_them_first(void)
{
    check_server(&(struct server_spec){.before_new = close_streams});
}

static void a_server_closes_them_once_it_listens(void)
{
    check_server(&(struct server_spec){.before_run = close_streams_of});
    check_server(&(struct server_spec){.before_run = close_streams_of,
                                       .options = SHUNT_SERVER_OPTIONS(.workers = 2)});
}

static void a_client_closes_them_first(void)
{
    server = server_start(NULL);
    set_streams_aside();
    client = client_open(server.address, NULL);
    restore_streams_and_check();
    finish();
}

static void a_client_closes_them_between_two_connections(void)
{
    shunt_worker *worker;

    server = server_start(NULL);
    CHECK_OK(shunt_worker_new(NULL, &worker));

    struct client first = client_open(server.address, SHUNT_CHANNEL_OPTIONS(.worker = worker));
    set_streams_aside();
    client = client_open(server.address, SHUNT_CHANNEL_OPTIONS(.worker = worker));
    restore_streams_and_check();
    client_close(&first);
    finish();
    shunt_worker_free(worker);
}

static void shared_memory_is_allocated_after_they_close(void)
{
    void *memory;

    set_streams_aside();
    CHECK_OK(shunt_mem_alloc(SHUNT_HOST, 1, &memory));
    restore_streams_and_check();
    CHECK_EQUAL(*(char *)memory, 0);
    shunt_mem_free(memory);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_server_closes_them_first),
        TEST(a_server_closes_them_once_it_listens),
        TEST(a_client_closes_them_first),
        TEST(a_client_closes_them_between_two_connections),
        TEST(shared_memory_is_allocated_after_they_close),
    };

    return RUN_TESTS(argc, argv, tests, conformance_lanes());
}
