/* shunt-bench as a user runs it. Nothing here judges a speed. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "support/fixture.h"
#include "support/namespaces.h"

#define BENCH "'" BUILD_FOLDER "/bin/shunt-bench'"

static char output[4000], address[100];

static FILE *start_serving(const char *options, pid_t *pid)
{
    char command[500], line[100];

    snprintf(command, sizeof command, "echo $$; exec " BENCH " serve 127.0.0.1:0 %s", options);

    FILE *pipe = popen(command, "re");
    CHECK(pipe && fgets(line, sizeof line, pipe));
    *pid = (pid_t)strtol(line, NULL, 10);
    CHECK_EQUAL(fscanf(pipe, "listening on %99s", address), 1);
    return pipe;
}

static double member(const char *name)
{
    char key[40];

    snprintf(key, sizeof key, "\"%s\": ", name);
    CHECK_CONTAINS(output, key);
    return strtod(strstr(output, key) + strlen(key), NULL);
}

static void a_run_reports_one_json_object(void)
{
    static const char *const options[] = {"--size 0", "--depth 64 --timeout 30",
                                          "--size 300K --depth 3 --wait sleep",
                                          "--idle-connections 20"};
    pid_t pid;
    FILE *serving = start_serving("--workers 2", &pid);

    for (size_t i = 0; i < 8; i++) {
        CHECK_EQUAL(shell_output(output, sizeof output, BENCH " run %s%s --json --seconds 0.02 %s",
                                 i % 2 ? "tcp://" : "", address, options[i / 2]),
                    0);
        CHECK_CONTAINS(output, i % 2 ? "{\"lane\": \"tcp\"" : "{\"lane\": \"shm\"");
        CHECK_TEXT(strchr(output, '}'), "}\n");
        CHECK(member("calls") > 0 && member("errors") == 0 && member("calls_per_s") > 0 &&
              member("mean_ns") > 0);
        CHECK(0 < member("p50_ns") && member("p50_ns") <= member("p99_ns") &&
              member("p99_ns") <= member("p999_ns"));
    }
    kill(pid, SIGTERM);
    CHECK_EQUAL(pclose(serving), 0);
}

static void echo_wrongly(shunt_request *rq, const probe_Order *order, void *state)
{
    shunt_bytes data = pattern_new(1, order->data.size);

    (void)state;
    probe_Probe_Echo_reply(rq, &(probe_Answer){.data = data});
    pattern_free(data);
}

static void serve_wrong_echo(shunt_server *made)
{
    static shunt_method method;

    method = probe_Probe_Echo_method;
    method.name = "shunt.bench.Bench/Echo";
    CHECK_OK(shunt_stub_register(made, (const shunt_method *[]){&method},
                                 (shunt_fn[]){(shunt_fn)echo_wrongly}, 1, NULL));
}

static void a_failed_or_wrong_reply_fails_the_run(void)
{
    server = server_start(NULL);
    CHECK_EQUAL(shell_output(output, sizeof output, BENCH " run %s --depth 4", server.address), 1);
    CHECK_CONTAINS(output, "UNIMPLEMENTED");
    server_stop(&server);
    CHECK_EQUAL(shell_output(output, sizeof output, BENCH " run %s", server.address), 1);
    CHECK_CONTAINS(output, "Connection refused");
    server = server_start(&(struct server_spec){.before_run = serve_wrong_echo});
    CHECK_EQUAL(shell_output(output, sizeof output, BENCH " run %s", server.address), 1);
    CHECK_CONTAINS(output, "a reply differs from its request");
    server_stop(&server);
}

static void mistakes_in_the_arguments_are_named(void)
{
    static const char *const cases[][2] = {
        {"run", "Usage:"},
        {"run 127.0.0.1:1 --depth 0", "--depth is \"0\""},
        {"run 127.0.0.1:1 --size 12x", "--size is \"12x\""},
        {"run 127.0.0.1:1 --seconds nan", "--seconds is \"nan\""},
        {"run 127.0.0.1:1 --wait poll", "adaptive, spin or sleep"},
        {"run 127.0.0.1:1 --workers 2", "--workers is not an option of `run`"},
    };

    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        CHECK_EQUAL(shell_output(output, sizeof output, BENCH " %s", cases[i][0]), 2);
        CHECK_CONTAINS(output, cases[i][1]);
    }
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_run_reports_one_json_object),
        TEST(a_failed_or_wrong_reply_fails_the_run),
        TEST(mistakes_in_the_arguments_are_named),
    };
    return RUN_TESTS(argc, argv, tests, NULL);
}
