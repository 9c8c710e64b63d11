/* shunt-bench's own server, sweeps, formats and kinds of work. Nothing here judges a speed. */
#include <unistd.h>

#include "running.h"
#include "support/peers.h"

static void check_bench(const char *options)
{
    if (shell_output(output, sizeof output, BENCH " --seconds 0.01 %s", options) != 0)
        test_fail(__FILE__, __LINE__, "%s gave: %s", options, output);
}

static void with_no_work_named_it_tries_everything_on_its_own_server(void)
{
    check_bench("");
    CHECK(strncmp(output, "work ", 5) == 0);
    CHECK_EQUAL(count_of("\n"), 1 + 14);
    CHECK_EQUAL(count_of(" shm "), 7);
    CHECK_EQUAL(count_of(" tcp "), 7);
    CHECK(count_of("\nstream ") == 2 && count_of("\nconnect ") == 2 && count_of("GB/s") == 4);
    CHECK_EQUAL(count_of("FAILED"), 0);
}

static void a_sweep_measures_every_combination_in_order(void)
{
    static const double sizes[] = {0, 24, 48, 96, 100, 2048};

    check_bench("--lanes tcp --size 0,24..100,2K --depth 1,3 --json");
    CHECK_EQUAL(count_of("\n"), 12);
    CHECK_EQUAL(count_of("{\"lane\": \"tcp\", \"work\": \"call\""), 12);
    for (size_t row = 0; row < 12; row++) {
        CHECK_EQUAL(member_in_row(row, "size"), sizes[row % 6]);
        CHECK_EQUAL(member_in_row(row, "depth"), row < 6 ? 1 : 3);
        CHECK(member_in_row(row, "calls") > 0 && member_in_row(row, "errors") == 0);
    }
}

static void progress_goes_to_stderr_and_only_when_wanted(void)
{
    check_bench("--lanes shm --depth 1..4 --progress 2>&1 >/dev/null | cat");
    CHECK_CONTAINS(output, "[3/3] call, size 32, depth 4;");
    CHECK_EQUAL(count_of("\n"), 0);
    check_bench("--lanes shm --depth 1..4");
    CHECK_EQUAL(count_of("\r"), 0);
}

static void csv_has_one_header_and_the_same_columns_in_every_row(void)
{
    check_bench("--csv --lanes shm");
    CHECK(strncmp(output, "lane,work,size,depth,clients,calls,errors,calls_per_s,", 54) == 0);
    CHECK_EQUAL(count_of("\nshm,"), 7);
    for (const char *at = output; *at; at++) {
        size_t commas = 0;

        for (; *at != '\n'; at++)
            commas += *at == ',';
        CHECK_EQUAL(commas, 34);
    }
}

/* The larger size fills the stream's window, at both ends. */
static void streams_clients_and_threads_are_counted(void)
{
    check_bench("--stream --size 32,300K --depth 40 --clients 3 --threads 2 --workers 2 --json");
    CHECK_EQUAL(count_of("\"work\": \"stream\""), 4);
    for (size_t row = 0; row < 4; row++) {
        CHECK_EQUAL(member_in_row(row, "clients"), 6);
        CHECK(member_in_row(row, "calls") >= 6 && member_in_row(row, "errors") == 0);
    }
    check_bench("--clients 200 --depth 2 --lanes tcp --json");
    CHECK(member("clients") == 200 && member("calls") >= 400);
}

static void each_call_of_the_connection_rate_has_a_connection(void)
{
    pid_t pid;
    FILE *serving = start_serving("", &pid);

    CHECK_EQUAL(shell_output(output, sizeof output,
                             "SHUNT_LOG=info " BENCH " run %s --connect --seconds 0.000001 --json",
                             address),
                0);
    CHECK_EQUAL(member("calls"), 1);
    CHECK_EQUAL(count_of("connected to "), 3); /* the first look, the warm-up and the run */
    stop_serving(serving, pid);
}

static void an_open_loop_makes_the_calls_of_its_schedule(void)
{
    check_bench("--rate 1K,20K --seconds 0.1 --lanes shm --json");
    CHECK_EQUAL(member_in_row(0, "calls") + member_in_row(0, "unsent"), 100);
    CHECK_EQUAL(member_in_row(1, "calls") + member_in_row(1, "unsent"), 2000);
    check_bench("--rate 1G --depth 1 --lanes tcp --json");
    CHECK_EQUAL(member("calls") + member("unsent"), 10000000);
    CHECK(member("unsent") > member("calls") && member("p50_ns") > 4 * SHUNT_MS);
}

static void stall_in_turns(pid_t server)
{
    for (;;) {
        kill(server, SIGSTOP);
        usleep(200000);
        kill(server, SIGCONT);
        usleep(20000);
    }
}

/*
 * The server stands still for nine tenths of the time, 0.2 s at a stretch. A slower machine only
 * makes the wait longer. Timed from when they were sent, few calls would have waited at all.
 */
static void an_open_loop_counts_a_stall_against_every_call_that_it_held_up(void)
{
    pid_t pid;
    FILE *serving = start_serving("", &pid);
    struct server staller = {.pid = fork()};

    if (staller.pid == 0)
        stall_in_turns(pid);
    CHECK_EQUAL(shell_output(output, sizeof output,
                             BENCH " run %s --rate 1K --depth 1 --seconds 0.7 --json", address),
                0);
    server_kill(&staller);
    kill(pid, SIGCONT);
    CHECK(member("p50_ns") > 20 * SHUNT_MS && member("p99_ns") > 150 * SHUNT_MS);
    stop_serving(serving, pid);
}

static void a_failure_ends_a_sweep_and_says_why(void)
{
    CHECK_EQUAL(shell_output(output, sizeof output,
                             "SHUNT_MAX_MESSAGE=64K " BENCH
                             " --size 1K,1M,2K --threads 2 --seconds 0.01 --json"),
                1);
    CHECK_EQUAL(count_of("{\"lane\""), 2);
    CHECK_CONTAINS(output, "SHUNT_MAX_MESSAGE");
    CHECK_EQUAL(shell_output(output, sizeof output, BENCH " --at nowhere"), 1);
    CHECK_CONTAINS(output, "nowhere");
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(with_no_work_named_it_tries_everything_on_its_own_server),
        TEST(a_sweep_measures_every_combination_in_order),
        TEST(progress_goes_to_stderr_and_only_when_wanted),
        TEST(csv_has_one_header_and_the_same_columns_in_every_row),
        TEST(streams_clients_and_threads_are_counted),
        TEST(each_call_of_the_connection_rate_has_a_connection),
        TEST(an_open_loop_makes_the_calls_of_its_schedule),
        TEST(an_open_loop_counts_a_stall_against_every_call_that_it_held_up),
        TEST(a_failure_ends_a_sweep_and_says_why),
    };
    return RUN_TESTS(argc, argv, tests, NULL);
}
