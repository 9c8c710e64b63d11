/* Full calls, kinds of channel, busy handlers and overload. Nothing here judges a speed. */
#include <inttypes.h>

#include "bench.shunt.h"
#include "running.h"
#include "support/fixture.h"

static int run_at(const char *at, const char *options)
{
    return shell_output(output, sizeof output, BENCH " run %s --json --seconds 0.02 %s", at,
                        options);
}

static void check_run_at(const char *at, const char *options)
{
    if (run_at(at, options) != 0)
        test_fail(__FILE__, __LINE__, "%s gave: %s", options, output);
    CHECK(member("calls") > 0 && member("errors") == 0 && member("cpu_ns") > 0);
}

static void echo_if_full(shunt_request *rq, const shunt_bench_Payload *request, void *state)
{
    static uint64_t count;
    shunt_str token = shunt_metadata_get(shunt_request_metadata(rq), "authorization");
    shunt_str id = shunt_metadata_get(shunt_request_metadata(rq), "x-trace-id");
    char expected[17];

    (void)state;
    snprintf(expected, sizeof expected, "%016" PRIx64, ++count);
    if (token.size != 39 || shunt_request_deadline(rq) == SHUNT_FOREVER)
        shunt_request_fail(rq, SHUNT_INVALID_ARGUMENT, "the token or the deadline is missing");
    else if (!id.data || strcmp(id.data, expected) != 0)
        shunt_request_fail(rq, SHUNT_INVALID_ARGUMENT, "the trace id is not %s", expected);
    else
        shunt_bench_Bench_EchoFull_reply(rq, request);
}

static void serve_only_full_calls(shunt_server *made)
{
    CHECK_OK(shunt_bench_Bench_register(
        made, &(shunt_bench_Bench_handlers){.EchoFull = echo_if_full}, NULL));
}

static void each_full_call_has_a_deadline_a_token_and_the_next_trace_id(void)
{
    static const char *const options[] = {"--full", "--full --depth 64", "--full --rate 20K"};

    for (size_t i = 0; i < sizeof options / sizeof *options; i++) {
        server = server_start(&(struct server_spec){.before_run = serve_only_full_calls});
        check_run_at(server.address, options[i]);
        CHECK_CONTAINS(output, "\"full\": true");
        server_stop(&server);
    }
}

static void both_ends_must_agree_on_full_calls(void)
{
    pid_t pid;
    FILE *serving = start_serving("--full", &pid);

    check_run_at(address, "--full --threads 2 --idle-connections 2");
    CHECK_EQUAL(run_at(address, ""), 1);
    CHECK_CONTAINS(output, "UNAUTHENTICATED: the call lacks the token; give --full to both ends");
    stop_serving(serving, pid);

    serving = start_serving("", &pid);
    CHECK_EQUAL(run_at(address, "--full"), 1);
    CHECK_CONTAINS(output, "the server checks no token; give --full to both ends");
    stop_serving(serving, pid);
}

static void threads_have_a_channel_each_or_share_one(void)
{
    static const struct {
        const char *options, *channel;
        size_t connections;
    } cases[] = {
        {"", "\"supplied\", \"shared_channel\": false", 4},
        {"--channel own --depth 8", "\"own\", \"shared_channel\": false", 4},
        {"--channel own --stream", "\"own\", \"shared_channel\": false", 4},
        {"--channel background", "\"background\", \"shared_channel\": false", 4},
        {"--share-channel --size 32,4K", "\"own\", \"shared_channel\": true", 2},
        {"--share-channel --channel background", "\"background\", \"shared_channel\": true", 1},
    };
    char options[100];
    pid_t pid;
    FILE *serving = start_serving("", &pid);

    setenv("SHUNT_LOG", "info", 1);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        snprintf(options, sizeof options, "--threads 4 %s", cases[i].options);
        check_run_at(address, options);
        CHECK_CONTAINS(output, cases[i].channel);
        CHECK_EQUAL(count_of("connected to "), cases[i].connections);
    }
    CHECK_EQUAL(run_at(address, "--threads 4 --share-channel --lanes nonesuch"), 1);
    CHECK_CONTAINS(output, "4 failures");
    stop_serving(serving, pid);
}

/* These bounds follow from the handler's time, so a slower machine keeps within them. */
static void a_busy_handler_bounds_the_rate_of_all_threads_together(void)
{
    const shunt_bench_Payload *reply;
    pid_t pid;
    FILE *serving = start_serving("", &pid);

    check_run_at(address, "--handler-time 0.005 --threads 8");
    CHECK_EQUAL(member("handler_ns"), 5 * SHUNT_MS);
    CHECK(member("calls_per_s") < 201 && member("p50_ns") > 4.9 * SHUNT_MS);

    client = client_open(address, NULL);
    CHECK_STATUS(
        shunt_bench_Bench_Work(client.call, &(shunt_bench_Job){.busy_ns = UINT64_MAX}, &reply),
        SHUNT_INVALID_ARGUMENT);
    client_close(&client);
    stop_serving(serving, pid);
}

static void only_an_intended_overload_may_shed_calls(void)
{
    pid_t pid;
    FILE *serving = start_serving("", &pid);

    check_run_at(address, "--handler-time 0.01 --rate 2K --timeout 0.03 --overload");
    CHECK(member("calls") == 40 && member("unsent") == 0 && member("shed") > 0);
    CHECK(member("calls_per_s") < 101);
    CHECK_EQUAL(run_at(address, "--handler-time 0.01 --rate 2K --timeout 0.03"), 1);
    CHECK_EQUAL(run_at(address, "--full --rate 2K --timeout 30 --overload"), 1);
    CHECK_CONTAINS(output, "FAILED_PRECONDITION");
    stop_serving(serving, pid);
}

static void conditions_that_conflict_are_named(void)
{
    static const char *const cases[][2] = {
        {"--full --stream", "are for echo calls"},
        {"--handler-time 0.1 --bulk", "are for echo calls"},
        {"--full --handler-time 0.1", "rule each other out"},
        {"--handler-time 2", "at most 1 second"},
        {"--overload --rate 5", "needs --rate and --timeout"},
        {"--overload --timeout 1", "needs --rate and --timeout"},
        {"--overload --rate 1G --timeout 1000", "calls in flight"},
        {"--channel mine", "supplied, own or background"},
        {"--channel supplied --share-channel", "own or background"},
        {"--channel own --clients 2", "need --channel supplied"},
        {"--channel own --connect", "need --channel supplied"},
        {"--channel background --depth 2", "at --depth 1"},
        {"--share-channel --stream", "at --depth 1"},
        {"serve 127.0.0.1:0 --share-channel", "not an option of `serve`"},
    };

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        CHECK_EQUAL(shell_output(output, sizeof output, BENCH " %s", cases[i][0]), 2);
        CHECK_CONTAINS(output, cases[i][1]);
    }
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(each_full_call_has_a_deadline_a_token_and_the_next_trace_id),
        TEST(both_ends_must_agree_on_full_calls),
        TEST(threads_have_a_channel_each_or_share_one),
        TEST(a_busy_handler_bounds_the_rate_of_all_threads_together),
        TEST(only_an_intended_overload_may_shed_calls),
        TEST(conditions_that_conflict_are_named),
    };
    return RUN_TESTS(argc, argv, tests, NULL);
}
