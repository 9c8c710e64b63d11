/* `shunt-bench run` against `shunt-bench serve`. Nothing here judges a speed. */
#include <unistd.h>

#include "bench.shunt.h"
#include "running.h"
#include "support/fixture.h"

#define STANDIN BUILD_FOLDER "/tests/gpu/standin"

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
    stop_serving(serving, pid);
}

static int run_bench(const char *lane, const char *options)
{
    return shell_output(output, sizeof output, BENCH " run %s://%s --seconds 0.02 %s", lane,
                        address, options);
}

static void check_run(const char *lane, const char *options)
{
    if (run_bench(lane, options) != 0)
        test_fail(__FILE__, __LINE__, "%s on %s gave: %s", options, lane, output);
}

static void bulk_is_reported_with_its_bandwidth_and_path(void)
{
    static const struct {
        const char *lane, *options, *way;
        double size, working_set;
    } cases[] = {
        {"shm", "--memory shared", "shm_region", MIB, MIB},
        {"shm", "--memory shared --working-set 5M --depth 2 --verify", "shm_region", MIB, 6 * MIB},
        {"shm", "--size 300001 --depth 3 --verify", NULL, 300001, 900003},
        {"shm", "--size 5 --verify", "message", 5, 5 * 32},
        {"shm", "--echo --verify", NULL, MIB, MIB},
        {"tcp", "--working-set 16M", "frames", MIB, 16 * MIB},
        {"tcp", "--memory shared --size 5M --verify", "frames", 5 * MIB, 10 * MIB},
        {"tcp", "--echo --verify --depth 2", "frames", MIB, 2 * MIB},
    };
    char text[200];
    pid_t pid;
    FILE *serving = start_serving("--workers 2", &pid);

    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        snprintf(text, sizeof text, "--bulk --json %s", cases[i].options);
        check_run(cases[i].lane, text);
        CHECK(member("calls") > 0 && member("errors") == 0 && member("p50_ns") > 0);
        CHECK_EQUAL(member("working_set"), cases[i].working_set);

        double rate = member("gbytes_per_s") * 1e9 / cases[i].size;
        CHECK(rate > 0.999 * member("calls_per_s") - 0.1);
        CHECK(rate < 1.001 * member("calls_per_s") + 0.1);
        if (cases[i].way) { /* the others depend on whether the kernel allows a direct copy */
            snprintf(text, sizeof text, "\"path\": \"%s\"", cases[i].way);
            CHECK_CONTAINS(output, text);
        }
    }
    check_run("tcp", "--bulk");
    CHECK_CONTAINS(output, " GB/s, plain by frames\n");
    stop_serving(serving, pid);
}

static void pages_of_each_kind_of_memory_are_verified(void)
{
    static const char *const kinds[] = {"plain", "registered", "shared"};
    static const struct {
        const char *options, *report;
    } cases[] = {
        {"--size 3M --page 16K --pools 160",
         "\"page\": 16384, \"pools\": 160, \"paged\": \"both\""},
        {"--size 300001 --page 1001 --pools 7 --paged client", "7, \"paged\": \"client\""},
        {"--size 700001 --page 300003 --paged server", "1, \"paged\": \"server\""},
        {"--size 5 --page 16K --pools 160", "\"page\": 5, \"pools\": 2,"},
        {"--echo --page 4K --pools 3", "3, \"paged\": \"client\""},
    };
    char text[200];
    pid_t pid;
    FILE *serving = start_serving("", &pid);

    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        for (size_t j = 0; j < 6; j++) {
            snprintf(text, sizeof text, "--bulk --json --verify --depth 2 --memory %s %s",
                     kinds[j / 2], cases[i].options);
            check_run(j % 2 ? "tcp" : "shm", text);
            CHECK(member("transfers") > 0 && member("errors") == 0);
            CHECK_CONTAINS(output, kinds[j / 2]);
            CHECK_CONTAINS(output, cases[i].report);
        }
    }
    check_run("tcp", "--beside 1M --page 16K --pools 4");
    CHECK_CONTAINS(output, ", 16K pages in 4 pools at both ends\n");
    stop_serving(serving, pid);
}

static void each_step_of_an_overlap_has_a_transfer_and_its_computing(void)
{
    static const char *const options[] = {"--channel background", "--channel background --asleep",
                                          "--channel own --serial", "--asleep --echo"};
    char text[200];
    pid_t pid;
    FILE *serving = start_serving("", &pid);

    for (size_t i = 0; i < 8; i++) {
        snprintf(text, sizeof text, "--bulk --json --verify --compute 0.004 %s", options[i / 2]);
        check_run(i % 2 ? "tcp" : "shm", text);
        CHECK_CONTAINS(output, "\"work\": \"overlap\"");
        CHECK_CONTAINS(output, strstr(text, "--serial") ? "\"serial\": true" : "\"serial\": false");
        CHECK(member("calls") > 0 && member("calls") == member("transfers"));
        CHECK(member("compute_ns") == 4e6 && member("mean_ns") > 3.9e6);
        CHECK(strstr(text, "--asleep") || member("cpu_ns") > 3.9e6);
    }
    CHECK_EQUAL(run_bench("tcp", "--bulk --map --compute 0.001 --channel background"), 1);
    CHECK_CONTAINS(output, "FAILED_PRECONDITION");
    stop_serving(serving, pid);
}

static void device_memory_is_verified_on_the_stand_in(void)
{
    pid_t pid;

    if (access(STANDIN "/libcuda.so.1", R_OK) != 0)
        test_skip("the CUDA stand-in was not built, for lack of cuda.h");
    setenv("LD_LIBRARY_PATH", STANDIN, 1);
    unsetenv("CUDA_VISIBLE_DEVICES");

    FILE *serving = start_serving("--gpu 1", &pid);
    check_run("shm", "--bulk --memory device --verify --depth 2");
    CHECK_CONTAINS(output, "device by cuda_ipc,");
    check_run("tcp", "--bulk --memory device --verify --depth 2 --json");
    CHECK_CONTAINS(output, "\"frames\", \"staged_by_sender\": true, \"staged_by_receiver\": true,");
    for (size_t i = 0; i < 2; i++)
        check_run(i ? "tcp" : "shm",
                  "--bulk --memory device --verify --depth 2 --page 16K --pools 5");
    stop_serving(serving, pid);
}

static void a_mapping_is_never_reported_as_bandwidth(void)
{
    pid_t pid;
    FILE *serving = start_serving("--max-memory 0", &pid);

    check_run("shm", "--bulk --map --memory shared --verify --json");
    CHECK(member("maps_per_s") > 0 && !strstr(output, "bytes_per_s"));
    check_run("shm", "--bulk --map");
    CHECK(strstr(output, " maps/s") && !strstr(output, "GB/s"));
    CHECK_EQUAL(run_bench("tcp", "--bulk --map --memory shared"), 1);
    CHECK_CONTAINS(output, "FAILED_PRECONDITION");
    stop_serving(serving, pid);
}

static void small_calls_are_timed_beside_a_transfer(void)
{
    pid_t pid;
    FILE *serving = start_serving("", &pid);

    for (size_t i = 0; i < 2; i++) {
        check_run(i ? "tcp" : "shm", "--beside 16M --json");
        CHECK(member("calls") > 0 && member("errors") == 0 && member("p99_ns") > 0);
        CHECK(member("transfers") > 0 && member("gbytes_per_s") > 0);
        CHECK_EQUAL(member("working_set"), 16 * MIB);
    }
    stop_serving(serving, pid);
}

static void the_server_bounds_its_buffers_and_frees_them(void)
{
    pid_t pid;
    FILE *serving = start_serving("--max-memory 3M --gpu 9999", &pid);

    CHECK_EQUAL(run_bench("shm", "--bulk --working-set 4M"), 1);
    CHECK_CONTAINS(output, "raise --max-memory");
    CHECK_EQUAL(run_bench("shm", "--bulk --size 5G"), 1);
    CHECK_CONTAINS(output, "a buffer of 5368709120 bytes");
    CHECK_EQUAL(run_bench("shm", "--bulk --size 3M --memory device"), 1);
    CHECK_CONTAINS(output, "UNAVAILABLE");
    for (size_t i = 0; i < 3; i++)
        AWAIT(NULL, run_bench("tcp", "--bulk --working-set 3M") == 0);
    stop_serving(serving, pid);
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

static shunt_status write_zeroes(shunt_call *call, shunt_bench_Transfer request)
{
    static const uint8_t zeroes[100 * KIB];
    const shunt_bench_Receipt *receipt;

    request.data = shunt_bulk_of(zeroes, sizeof zeroes);
    return shunt_bench_Bench_Write(call, &request, &receipt);
}

static void the_server_refuses_wrong_bytes_and_places(void)
{
    const shunt_bench_Buffer *buffer;
    pid_t pid;
    FILE *serving = start_serving("", &pid);

    client = client_open(address, NULL);

    shunt_call *holder = shunt_call_new(client.channel);
    CHECK_OK(shunt_bench_Bench_Reserve_open(holder, &(shunt_bench_Reservation){.size = 101 * KIB}));
    CHECK_OK(shunt_bench_Bench_Reserve_recv(holder, &buffer));

    shunt_bench_Transfer request = {.buffer_id = buffer->id, .offset = KIB};
    CHECK_OK(write_zeroes(client.call, request));
    request.seed = 1;
    CHECK_STATUS(write_zeroes(client.call, request), SHUNT_DATA_LOSS);
    request.offset++;
    CHECK_STATUS(write_zeroes(client.call, request), SHUNT_OUT_OF_RANGE);
    request.offset = UINT64_MAX;
    CHECK_STATUS(write_zeroes(client.call, request), SHUNT_OUT_OF_RANGE);
    shunt_call_free(holder);
    CHECK_STATUS(write_zeroes(client.call, request), SHUNT_NOT_FOUND);
    client_close(&client);
    stop_serving(serving, pid);
}

static shunt_status reserve(shunt_call *call, const shunt_bench_Reservation *shape, uint64_t *id)
{
    const shunt_bench_Buffer *buffer;

    CHECK_OK(shunt_bench_Bench_Reserve_open(call, shape));

    shunt_status status = shunt_bench_Bench_Reserve_recv(call, &buffer);
    *id = status == SHUNT_OK ? buffer->id : 0;
    return status;
}

static void the_server_refuses_wrong_pages(void)
{
    static const shunt_bench_Reservation wrong[] = {
        {.size = MIB, .page = KIB, .pools = 1},
        {.size = MIB, .page = KIB, .value_size = MIB},
        {.size = MIB, .page = KIB, .pools = 1025, .value_size = MIB},
        {.size = MIB, .page = KIB, .pools = 1, .value_size = MIB - 1},
        {.size = 32 * MIB, .page = 1, .pools = 1, .value_size = MIB},
        {.size = UINT64_MAX, .page = UINT64_MAX - 1, .pools = 1, .value_size = UINT64_MAX},
    };
    shunt_bench_Reservation shape = {
        .size = 200 * KIB, .page = 1, .pools = 3, .value_size = 100 * KIB};
    shunt_bench_Transfer request = {.offset = 100 * KIB};
    pid_t pid;
    FILE *serving = start_serving("--max-memory 1M", &pid);

    client = client_open(address, NULL);

    shunt_call *holder = shunt_call_new(client.channel);
    for (size_t i = 0; i < sizeof wrong / sizeof wrong[0]; i++)
        CHECK_STATUS(reserve(holder, &wrong[i], &request.buffer_id), SHUNT_INVALID_ARGUMENT);
    /* The list of pages counts too. */
    CHECK_STATUS(reserve(holder, &shape, &request.buffer_id), SHUNT_RESOURCE_EXHAUSTED);
    shape.page = 16 * KIB;
    CHECK_OK(reserve(holder, &shape, &request.buffer_id));
    CHECK_OK(write_zeroes(client.call, request));
    request.seed = 1;
    CHECK_STATUS(write_zeroes(client.call, request), SHUNT_DATA_LOSS);
    request.offset--;
    CHECK_STATUS(write_zeroes(client.call, request), SHUNT_OUT_OF_RANGE);
    shunt_call_free(holder);
    client_close(&client);
    stop_serving(serving, pid);
}

static void mistakes_in_the_arguments_are_named(void)
{
    static const char *const cases[][2] = {
        {"run", "`run` takes one address"},
        {"127.0.0.1:1", "neither serve nor run"},
        {"--size 64..8", "a range such as"},
        {"--size 8,", "a range such as"},
        {"--size 99999999999G", "a range such as"},
        {"--size 1..1G,1..1G,1..8", "more than 64 values"},
        {"--size 1..1G --depth 1..1K --clients 1..1K --rate 1..1K", "more than 10000 measurements"},
        {"--depth 1M --clients 2", "--depth times --clients"},
        {"--lanes shm,,tcp", "names between commas"},
        {"--at tcp://127.0.0.1:0 --lanes shm", "rules out --lanes"},
        {"--lanes shm,tcp --idle-connections 1", "only one"},
        {"--json --csv", "rule each other out"},
        {"--stream --rate 5", "--stream and --rate rule each other out"},
        {"--connect --depth 2", "no --depth"},
        {"--bulk --clients 2", "use --threads"},
        {"serve 127.0.0.1:0 --csv", "--csv is not an option of `serve`"},
        {"run 127.0.0.1:1 --at :1", "--at is not an option of `run`"},
        {"run 127.0.0.1:1 --depth 0", "--depth is \"0\""},
        {"run 127.0.0.1:1 --size 12x", "--size is \"12x\""},
        {"run 127.0.0.1:1 --seconds nan", "--seconds is \"nan\""},
        {"run 127.0.0.1:1 --wait poll", "adaptive, spin or sleep"},
        {"run 127.0.0.1:1 --workers 2", "--workers is not an option of `run`"},
        {"run 127.0.0.1:1 --size 2G", "needs --bulk"},
        {"run 127.0.0.1:1 --memory shared", "--memory needs --bulk or --beside"},
        {"run 127.0.0.1:1 --bulk --memory gpu", "plain, shared, device or registered"},
        {"--page 16K", "--page needs --bulk or --beside"},
        {"--bulk --page 0", "--page is \"0\""},
        {"--bulk --page 16K --pools 0", "--pools is \"0\""},
        {"--bulk --page 16K --pools 65537", "from 1 to 65536"},
        {"--bulk --pools 160", "--pools needs --page"},
        {"--bulk --page 16K --paged sender", "both, client or server"},
        {"--bulk --page 1 --size 1G", "raise --page"},
        {"--bulk --page 16K --map", "--map and --page rule each other out"},
        {"--bulk --page 16K --echo --paged both", "--paged can only be client"},
        {"serve 127.0.0.1:0 --page 16K", "--page is not an option of `serve`"},
        {"--compute 0.001", "--compute needs --bulk"},
        {"--bulk --asleep", "--asleep needs --compute"},
        {"--bulk --compute 0.001 --depth 2", "no --depth"},
        {"--bulk --compute 0.001 --share-channel", "a shared channel"},
        {"run 127.0.0.1:1 --bulk --size 0", "above 0"},
        {"run 127.0.0.1:1 --bulk --working-set 1K", "at least one payload"},
        {"run 127.0.0.1:1 --bulk --map --echo", "rule each other out"},
        {"run 127.0.0.1:1 --bulk --beside 1G", "--bulk and --beside rule each other out"},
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
        TEST(bulk_is_reported_with_its_bandwidth_and_path),
        TEST(pages_of_each_kind_of_memory_are_verified),
        TEST(each_step_of_an_overlap_has_a_transfer_and_its_computing),
        TEST(device_memory_is_verified_on_the_stand_in),
        TEST(a_mapping_is_never_reported_as_bandwidth),
        TEST(small_calls_are_timed_beside_a_transfer),
        TEST(the_server_bounds_its_buffers_and_frees_them),
        TEST(the_server_refuses_wrong_bytes_and_places),
        TEST(the_server_refuses_wrong_pages),
        TEST(mistakes_in_the_arguments_are_named),
    };
    return RUN_TESTS(argc, argv, tests, NULL);
}
