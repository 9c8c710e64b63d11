/* Limits and broken streams that would have the kernel raise a signal. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "support/fixture.h"

static void limit_file_size(rlim_t size)
{
    struct rlimit limit;

    CHECK_EQUAL(getrlimit(RLIMIT_FSIZE, &limit), 0);
    limit.rlim_cur = size < limit.rlim_max ? size : limit.rlim_max;
    CHECK_EQUAL(setrlimit(RLIMIT_FSIZE, &limit), 0);
}

static void a_file_size_limit_makes_a_connection_fall_back_and_say_why(void)
{
    server = server_start(NULL);
    limit_file_size(100 * KIB);
    client = client_open(server.address, SHUNT_CHANNEL_OPTIONS(.lanes = "shm,tcp"));
    limit_file_size(RLIM_INFINITY);
    CHECK_TEXT(shunt_channel_lane(client.channel), "tcp");
    CHECK_CONTAINS(client_explain(&client), "file size limit of 102400; raise ulimit -f");
    finish();
}

static void a_file_size_limit_fails_a_demand_for_shm_and_says_why(void)
{
    char address[300];

    server = server_start(NULL);
    snprintf(address, sizeof address, "shm://%s", server.address);
    limit_file_size(100 * KIB);
    shunt_status status = shunt_connect(address, NULL, &client.channel);
    limit_file_size(RLIM_INFINITY);
    CHECK(status != SHUNT_OK);
    CHECK_CONTAINS(shunt_last_error(), "ulimit -f");
    server_stop(&server);
}

static void memory_past_a_file_size_limit_is_private_and_the_log_says_so(void)
{
    void *within, *past;

    capture_own_log();
    limit_file_size(MIB);
    CHECK_OK(shunt_mem_alloc(SHUNT_HOST, MIB, &within));
    CHECK_TEXT(own_log(), "");
    CHECK_OK(shunt_mem_alloc(SHUNT_HOST, MIB + 1, &past));
    limit_file_size(RLIM_INFINITY);
    CHECK_CONTAINS(own_log(), "warning: shunt_mem_alloc() gives private memory");
    CHECK_EQUAL(process_mappings(getpid(), "shunt-region"), 1);
    CHECK_EQUAL(((char *)past)[MIB], 0);
    memset(past, 1, MIB + 1);
    shunt_mem_free(within);
    shunt_mem_free(past);
}

static void log_an_error(void)
{
    static char never_allocated;

    shunt_mem_free(&never_allocated);
}

static bool is_pending(int number)
{
    sigset_t pending;

    return sigpending(&pending) == 0 && sigismember(&pending, number);
}

static void check_log_raises_no(int number)
{
    sigset_t blocked;

    signal(number, SIG_DFL);
    log_an_error();

    sigemptyset(&blocked);
    sigaddset(&blocked, number);
    pthread_sigmask(SIG_BLOCK, &blocked, NULL);
    log_an_error();
    bool has_raised = is_pending(number);

    raise(number);
    log_an_error();
    limit_file_size(RLIM_INFINITY);
    CHECK(!has_raised);
    CHECK(is_pending(number));
}

static void a_log_into_a_closed_pipe_raises_no_signal(void)
{
    int ends[2];

    CHECK_EQUAL(pipe(ends), 0);
    close(ends[0]);
    dup2(ends[1], STDERR_FILENO);
    check_log_raises_no(SIGPIPE);
}

static void a_log_into_a_full_file_raises_no_signal(void)
{
    char path[200];

    snprintf(path, sizeof path, "%s/stderr", test_folder());
    CHECK_EQUAL(dup2(creat(path, 0600), STDERR_FILENO), STDERR_FILENO);
    limit_file_size(10);
    check_log_raises_no(SIGXFSZ);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_file_size_limit_makes_a_connection_fall_back_and_say_why),
        TEST(a_file_size_limit_fails_a_demand_for_shm_and_says_why),
        TEST(memory_past_a_file_size_limit_is_private_and_the_log_says_so),
        TEST(a_log_into_a_closed_pipe_raises_no_signal),
        TEST(a_log_into_a_full_file_raises_no_signal),
    };

    return RUN_TESTS(argc, argv, tests, NULL);
}
