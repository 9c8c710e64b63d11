/* --method, on the examples and on servers that check what arrives. Nothing here judges a speed. */
#include <unistd.h>

#include "bench.shunt.h"
#include "running.h"
#include "support/fixture.h"

#define ECHO "--method shunt.bench.Bench/Echo "

#define CHECK_LOAD(expected, ...) \
    do { \
        char options_[1000]; \
        snprintf(options_, sizeof options_, __VA_ARGS__); \
        if (shell_output(output, sizeof output, BENCH " run %s %s", address, options_) != \
            (expected)) \
            test_fail(__FILE__, __LINE__, "%s gave: %s", options_, output); \
    } while (0)

static FILE *start_example(const char *name, pid_t *pid)
{
    char command[500];

    snprintf(command, sizeof command, "'" BUILD_FOLDER "/examples/%s/server' 127.0.0.1:0", name);
    return start_command(command, pid);
}

static void write_file(const char *name, const char *text)
{
    CHECK(chdir(test_folder()) == 0);

    FILE *file = fopen(name, "we");
    CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static double calls_in_histogram(void)
{
    double sum = 0;

    for (size_t bin = 0; bin < count_of("\"up_to_ns\""); bin++)
        sum += member_in_row(bin, "count");
    return sum;
}

/* ---- A server that ends each call as it is told ---- */

/* The data is the status's code, as one byte. 'w' is never answered, and 'x' ends the process. */
static void end_as_told(shunt_request *rq, const shunt_bench_Payload *request, void *state)
{
    uint8_t code = request->data.size ? request->data.data[0] : 0;

    (void)state;
    if (code == 'x')
        _exit(0);
    if (code == 0)
        shunt_bench_Bench_Echo_reply(rq, request);
    else if (code != 'w')
        shunt_request_fail(rq, (shunt_status)code, "told so by Zoë");
}

static void check_transfer(shunt_request *rq, const shunt_bench_Transfer *request, void *state)
{
    const shunt_metadata *metadata = shunt_request_metadata(rq);
    shunt_str token = shunt_metadata_get(metadata, "token"),
              id = shunt_metadata_get(metadata, "id-bin");
    const char *data = request->data.data;

    (void)state;
    if (token.size != 3 || memcmp(token.data, "a b", 3) != 0 || id.size != 2 ||
        memcmp(id.data, "\0\1", 2) != 0 || shunt_request_deadline(rq) == SHUNT_FOREVER)
        shunt_request_fail(rq, SHUNT_UNAUTHENTICATED, "the metadata or the deadline is wrong");
    else if (request->data.size != request->offset ||
             (data && request->offset && data[request->offset - 1] != '\n') || request->seed != 7)
        shunt_request_fail(rq, SHUNT_DATA_LOSS, "the fields are wrong");
    else
        shunt_bench_Bench_EchoBulk_reply(rq, request);
}

static void register_checks(shunt_server *made)
{
    CHECK_OK(shunt_bench_Bench_register(
        made, &(shunt_bench_Bench_handlers){.Echo = end_as_told, .EchoBulk = check_transfer},
        NULL));
}

static void start_checker(void)
{
    server = server_start(&(struct server_spec){.before_run = register_checks});
    snprintf(address, sizeof address, "%.99s", server.address);
}

#define OK_AND_TWO_FAILURES "--data '{} {\"data\": \"BQ==\"} {} {\"data\": \"CA==\"}' "

static void each_status_is_counted_and_the_sweep_goes_on(void)
{
    start_checker();
    CHECK_LOAD(1, ECHO OK_AND_TWO_FAILURES "--calls 40 --threads 3 --clients 2 --depth 1,4 --json");
    CHECK_EQUAL(
        count_of("\"statuses\": {\"OK\": 60, \"NOT_FOUND\": 30, \"RESOURCE_EXHAUSTED\": 30}"), 2);
    CHECK(member("calls") == 120 && member("errors") == 60 && member("clients") == 6);
    CHECK_EQUAL(calls_in_histogram(), 2 * 60);
    CHECK_CONTAINS(output, "30 ended with NOT_FOUND, the first: told so by Zoë");

    CHECK_LOAD(1, ECHO OK_AND_TWO_FAILURES "--calls 40 --rate 2K");
    CHECK_CONTAINS(output, "\nNOT_FOUND                    10  25.00%\n");
    CHECK_CONTAINS(output, "100.00% #");

    CHECK_LOAD(1, ECHO OK_AND_TWO_FAILURES "--calls 40 --csv");
    CHECK_CONTAINS(output, ",OK,CANCELLED,UNKNOWN,INVALID_ARGUMENT,DEADLINE_EXCEEDED,NOT_FOUND,");
    CHECK_CONTAINS(output, ",20,0,0,0,0,10,0,0,10,0,0,0,0,0,0,0,0,");

    CHECK_LOAD(0, ECHO
               "--data '{} {\"data\": \"CA==\"}' --rate 1K -t 30 --overload --calls 10 --json");
    CHECK(member("shed") == 5 && member("errors") == 0);
    CHECK_LOAD(0, ECHO "--seconds 0.02 --idle-connections 2 --channel own --json");
    CHECK(member("calls") > 0 && member("calls") == member("OK"));
    server_stop(&server);
}

static void calls_that_never_end_or_lose_their_server_are_counted(void)
{
    start_checker();
    CHECK_LOAD(1, ECHO "--data '{\"data\": \"dw==\"}' --calls 3 --timeout 0.01 --json");
    CHECK_CONTAINS(output, "\"statuses\": {\"DEADLINE_EXCEEDED\": 3}");
    CHECK_LOAD(1, ECHO "--data '{\"data\": \"dw==\"}' --calls 9 --depth 2 --seconds 0.01 --json");
    CHECK(member("unfinished") == 2 && member("calls") == 0 &&
          member("p50_ns") > 0.9 * SHUNT_SECOND);
    CHECK_CONTAINS(output, "2 had not ended");
    CHECK_LOAD(1, ECHO "--data '{\"data\": \"eA==\"}' --seconds 0.05 --json");
    CHECK(member("UNAVAILABLE") > 0 && member("UNAVAILABLE") == member("calls"));
    server_await_exit(&server);
}

static void metadata_deadlines_and_files_reach_the_handler(void)
{
    static const char call[] = "--method shunt.bench.Bench.EchoBulk -H 'Token: a b' --header "
                               "'id-bin: AAE=' -t 30 --calls 4 --depth 2 --lanes shm,tcp --json";

    start_checker();
    CHECK(chdir(test_folder()) == 0);
    shell("yes | head -c 3000000 >value");
    CHECK_LOAD(0,
               "%s --in data=value --data '{\"offset\": 3000000, \"seed\": 7} {\"seed\": 7, "
               "\"offset\": \"3000000\"}'",
               call);
    CHECK(count_of("{\"OK\": 4}") == 2 && member("size") > 3000000);
    CHECK_LOAD(0, "%s --data '{\"data\": \"eQo=\", \"offset\": 2, \"seed\": 7} {\"seed\": 7}'",
               call);
    CHECK_LOAD(1, "%s --in data=value", call);
    CHECK_CONTAINS(output, "{\"DATA_LOSS\": 4}");

    shell("printf '\\005' >code");
    CHECK_LOAD(1, ECHO "--in data=- --calls 2 --json <code");
    CHECK_CONTAINS(output, "{\"NOT_FOUND\": 2}");
    server_stop(&server);
}

/* ---- The examples ---- */

static void a_file_of_requests_is_read_as_people_save_it(void)
{
    static const char *const mistakes[][2] = {
        {"{}\r\n\r\n{\"kye\": \"a\"}", "the request on line 3 of keys.jsonl, at .kye"},
        {"{}\n{\"key\": 5}\n", "the request on line 2 of keys.jsonl, at .key"},
        {"{}\n{\"key\": \"a\"\n{}\n", "(the value starts on line 2)"},
        {"{},\n{}", "keys.jsonl is malformed on line 1"},
        {"[{}, 5]", "the request on line 1 of keys.jsonl, at [1]"},
        {"\xff\xfe{", "keys.jsonl is in UTF-16"},
        {"\xef\xbb\xbf\r\n", "keys.jsonl has no request"},
    };
    pid_t pid;
    FILE *serving = start_example("kv", &pid);

    write_file("keys.jsonl",
               "\xef\xbb\xbf{\"key\": \"a\"}\r\n\r\n  \r\n{\"key\": \"é\"}\r\n{\"key\": \"c\"}");
    CHECK_LOAD(
        0,
        "--method kv.Store/Put --data-file keys.jsonl --in value=keys.jsonl --calls 1 --threads 3");
    CHECK_LOAD(0, "--method kv.Store/Get --data - --calls 6 <keys.jsonl");
    CHECK_LOAD(1,
               "--method kv.Store/Delete --ignore-unknown --calls 4 --json "
               "--data '[{\"key\": \"c\", \"new\": 1}, {\"key\": \"\\u00e9\"}, {\"key\": \"a\"}]'");
    CHECK_CONTAINS(output, "{\"OK\": 3, \"NOT_FOUND\": 1}");
    CHECK_CONTAINS(output, "there is no key 'c'");
    for (size_t i = 0; i < sizeof mistakes / sizeof *mistakes; i++) {
        write_file("keys.jsonl", mistakes[i][0]);
        CHECK_LOAD(2, "--method kv.Store/Get --data-file keys.jsonl");
        CHECK_CONTAINS(output, mistakes[i][1]);
    }
    CHECK_LOAD(2, "--method kv.Store/Get --data-file absent");
    CHECK_CONTAINS(output, "cannot read absent");
    CHECK_LOAD(2, "--method kv.Store/Fetch");
    CHECK_CONTAINS(output, "the server has no method kv.Store/Fetch");
    CHECK_LOAD(2, "--method kv.Store/Get --messages 2");
    CHECK_CONTAINS(output, "takes one request");
    stop_serving(serving, pid);
}

static void each_kind_of_stream_is_loaded_in_either_loop(void)
{
    static const struct {
        const char *options;
        double requests, replies;
    } cases[] = {
        {"Count --data '{\"value\": 1} {\"value\": 10}'", 4, 22},
        {"Sum --data '{\"value\": 1} {} {}'", 12, 4},
        {"Double --data '{\"value\": 1} {} {}'", 12, 12},
        {"Double --data '{\"value\": 1}' --messages 50K", 200000, 200000},
    };
    pid_t pid;
    FILE *serving = start_example("stream", &pid);

    for (size_t i = 0; i < 2 * sizeof cases / sizeof *cases; i++) {
        CHECK_LOAD(0, "--method demo.Numbers/%s --calls 4 --json %s", cases[i / 2].options,
                   i % 2 ? "--rate 1K" : "--depth 2");
        CHECK_CONTAINS(output, "{\"OK\": 4}");
        CHECK(member("requests") == cases[i / 2].requests &&
              member("replies") == cases[i / 2].replies);
    }
    stop_serving(serving, pid);
}

static void a_message_that_cannot_be_sent_fails_its_own_call(void)
{
    pid_t pid;
    FILE *serving = start_serving("", &pid);

    CHECK(chdir(test_folder()) == 0);
    shell("head -c 200000 /dev/zero >value");
    setenv("SHUNT_MAX_MESSAGE", "64K", 1);
    CHECK_LOAD(1, ECHO "--in data=value --calls 3 --json");
    CHECK_CONTAINS(output, "{\"RESOURCE_EXHAUSTED\": 3}");
    CHECK_LOAD(1, "--method shunt.bench.Bench/EchoStream --in data=value --calls 3 --json");
    CHECK_CONTAINS(output, "{\"RESOURCE_EXHAUSTED\": 3}");
    CHECK_CONTAINS(output, "SHUNT_MAX_MESSAGE");
    stop_serving(serving, pid);
}

static void proto_files_take_the_place_of_reflection(void)
{
    pid_t pid;

    setenv("SHUNT_SERVICES", "none", 1);

    FILE *serving = start_example("hello", &pid);
    CHECK_LOAD(1, "--method hello.Greeter/Greet");
    CHECK_CONTAINS(output, "name its .proto files with --proto");
    write_file("names.proto", "syntax = 'proto3'; message Name { string name = 1; }");
    shell("mkdir imports && mv names.proto imports");
    write_file("hello.proto", "syntax = 'proto3'; package hello; import 'names.proto';\n"
                              "service Greeter { rpc Greet(Name) returns (Name); }");
    CHECK_LOAD(0, "--method hello.Greeter/Greet --proto hello.proto -I . -I imports --calls 2 "
                  "--data '{\"name\": \"a\"}' --json");
    CHECK_CONTAINS(output, "{\"OK\": 2}");
    stop_serving(serving, pid);
}

/* The store has no Gather, and rank 1 alone asks for a key that is missing. */
static void ranks_meet_apart_from_the_server(void)
{
    pid_t pid;
    FILE *serving = start_example("kv", &pid);

    CHECK(chdir(test_folder()) == 0);
    shell_output(
        output, sizeof output,
        "rank() { PMI_SIZE=2 PMI_RANK=$1 " BENCH " run %s --at 127.0.0.1:0 --calls 5 "
        "--threads 2 --depth 1,2 --json --method kv.Store/$2 --data $3; echo exit $?; }; "
        "{ rank 1 Get '{\"key\":\"b\"}' & rank 0 Put '{\"key\":\"a\"}'; wait; ls -A; } 2>&1",
        address);
    CHECK_EQUAL(count_of("{\"OK\": 10, \"NOT_FOUND\": 10}"), 2);
    CHECK(member("clients") == 4 && count_of("exit 1") == 2 && count_of(".shunt-bench") == 0);
    CHECK_CONTAINS(output, "there is no key 'b'");
    stop_serving(serving, pid);
}

/* One after another, the sleeps would take twice as long as their deadline. */
static void handler_threads_sleep_side_by_side(void)
{
    pid_t pid;
    FILE *serving = start_serving("--handler-threads 64", &pid);

    CHECK_LOAD(0, "--method shunt.bench.Bench/Sleep --data '{\"busyNs\": 200000000}' --calls 64 "
                  "--depth 64 --timeout 6 --json");
    CHECK(member("OK") == 64 && member("p50_ns") > 198 * SHUNT_MS);
    stop_serving(serving, pid);
}

static void mistakes_in_the_options_are_named(void)
{
    static const char *const cases[][2] = {
        {"--data {}", "--data needs --method"},
        {"-H a=b", "--header needs --method"},
        {"--method Echo", "such as kv.Store/Put"},
        {ECHO "--size 8", "--method and --size rule each other out"},
        {ECHO "--stream", "--method and --stream rule each other out"},
        {ECHO "--channel background", "rule each other out"},
        {ECHO "--data {} --data-file a", "give one --data"},
        {ECHO "-I .", "and there is none"},
        {ECHO "-H", "-H lacks its value"},
        {ECHO "-H secret", "header 1 must be"},
        {ECHO "--data - --in data=-", "not several of them"},
        {ECHO "run 127.0.0.1:0 --at 127.0.0.1:0", "where a launcher's ranks meet"},
        {ECHO "serve 127.0.0.1:0", "not an option of `serve`"},
    };

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        CHECK_EQUAL(shell_output(output, sizeof output, BENCH " %s", cases[i][0]), 2);
        CHECK_CONTAINS(output, cases[i][1]);
    }
}

static void without_json_c_it_measures_echoes_and_says_why_no_more(void)
{
    static const char plain[] = "'" BUILD_FOLDER "/bench/without-json-c/shunt-bench'";

    CHECK_EQUAL(shell_output(output, sizeof output, "%s --size 8 --seconds 0.01", plain), 0);
    CHECK_EQUAL(shell_output(output, sizeof output, "%s " ECHO, plain), 2);
    CHECK_CONTAINS(output, "built without json-c");
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(each_status_is_counted_and_the_sweep_goes_on),
        TEST(calls_that_never_end_or_lose_their_server_are_counted),
        TEST(metadata_deadlines_and_files_reach_the_handler),
        TEST(a_file_of_requests_is_read_as_people_save_it),
        TEST(each_kind_of_stream_is_loaded_in_either_loop),
        TEST(a_message_that_cannot_be_sent_fails_its_own_call),
        TEST(proto_files_take_the_place_of_reflection),
        TEST(ranks_meet_apart_from_the_server),
        TEST(handler_threads_sleep_side_by_side),
        TEST(mistakes_in_the_options_are_named),
        TEST(without_json_c_it_measures_echoes_and_says_why_no_more),
    };
    return RUN_TESTS(argc, argv, tests, NULL);
}
