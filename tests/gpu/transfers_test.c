/* GPU memory in requests, replies and streams, on each lane, to the end or cut short. */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gpu/gpu_service.h"

/* On TCP the kernel vouches for no peer, so by default it gets no handles. */
static bool is_direct(gpu_Memory from, gpu_Memory into)
{
    return strcmp(test_variant(), "tcp") != 0 && is_on_gpu(into) &&
           (from == gpu_Memory_LEGACY || from == gpu_Memory_VMM || from == gpu_Memory_CHUNKED);
}

static void check_both_ways(gpu_Shape from, gpu_Shape into)
{
    bool direct = is_direct(from.memory, into.memory);

    CHECK_PATH(put_new(from, into), direct, from.memory, into.memory);
    CHECK_PATH(get_new(from, into), direct, from.memory, into.memory);
}

static void every_kind_goes_to_every_kind(void)
{
    gpu_service_begin(NULL);
    for (gpu_Memory from = gpu_Memory_HOST; from <= gpu_Memory_PRIVATE; from++)
        for (gpu_Memory into = gpu_Memory_HOST; into <= gpu_Memory_CHUNKED; into++)
            check_both_ways(SHAPE(.memory = from, .size = 150 * KIB + 1),
                            SHAPE(.memory = into, .size = 150 * KIB + 1));
    finish();
}

static void sizes_run_from_a_byte_to_many_staging_buffers(void)
{
    static const size_t sizes[] = {1, 64, MIB, MIB + 1, 5 * MIB + 7};

    gpu_service_begin(NULL);
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        check_both_ways(SHAPE(.memory = gpu_Memory_LEGACY, .size = sizes[i]),
                        SHAPE(.memory = gpu_Memory_VMM, .size = sizes[i]));
    finish();
}

static void each_end_scatters_its_pages_in_its_own_way(void)
{
    const size_t size = 600 * (4 * KIB) + 5;

    gpu_service_begin(NULL);
    check_both_ways(SHAPE(.memory = gpu_Memory_LEGACY, .size = size, .page = 4096),
                    SHAPE(.memory = gpu_Memory_VMM, .size = size, .page = 7001));
    check_both_ways(SHAPE(.memory = gpu_Memory_CHUNKED, .size = size, .page = 3000),
                    SHAPE(.memory = gpu_Memory_LEGACY, .size = size));
    check_both_ways(SHAPE(.memory = gpu_Memory_VMM, .size = size, .page = 4096),
                    SHAPE(.memory = gpu_Memory_HOST, .size = size, .page = 5000));
    finish();
}

static void a_value_is_delivered_in_host_memory_by_default(void)
{
    gpu_Shape shape = {.memory = gpu_Memory_LEGACY, .size = 2 * MIB + 3, .page = 65536};
    const gpu_Summary *summary;
    const gpu_Payload *reply;

    gpu_service_begin(NULL);

    struct test_memory *mem = test_memory_new(shape, 5);
    CHECK_OK(gpu_Service_Deliver(
        client.call, &(gpu_Payload){.data = mem->bulk, .seed = 5, .shape = &shape}, &summary));
    CHECK(summary->staged_by_sender && !summary->staged_by_receiver);

    shunt_call_set_delivery(client.call, SHUNT_DELIVER_BYTES);
    CHECK_OK(gpu_Service_Get(client.call, &(gpu_Payload){.seed = 6, .shape = &shape}, &reply));
    CHECK(pattern_matches(shunt_bytes_of(reply->data.data, shape.size), 6));
    CHECK_OK(shunt_bulk_read(&reply->data, 0, mem->bulk));
    CHECK(test_memory_holds(mem, 6));
    test_memory_free(mem);
    finish();
}

static void stream_messages_go_both_ways(void)
{
    gpu_Shape own = {.memory = gpu_Memory_LEGACY, .size = MIB + 9}, far = own;
    const gpu_Payload *reply;

    gpu_service_begin(NULL);

    struct test_memory *from = test_memory_new(own, 0), *into = test_memory_new(own, 0);
    CHECK_OK(gpu_Service_EchoStream_open(client.call));
    for (uint64_t seed = 1; seed <= 4; seed++) {
        far.memory = seed % 2 ? gpu_Memory_VMM : gpu_Memory_MANAGED;
        test_memory_fill(from, seed);
        CHECK_OK(gpu_Service_EchoStream_send_wait(
            client.call, &(gpu_Payload){.data = from->bulk, .seed = seed, .shape = &far}));
        test_memory_fill(from, 0);
        CHECK_OK(gpu_Service_EchoStream_recv(client.call, &reply));
        CHECK_OK(shunt_bulk_read(&reply->data, 0, into->bulk));
        CHECK(test_memory_holds(into, seed));
        CHECK_PATH(shunt_bulk_get_path(&reply->data), is_direct(far.memory, own.memory), far.memory,
                   own.memory);
    }
    shunt_call_close_send(client.call);
    CHECK_STATUS(gpu_Service_EchoStream_recv(client.call, &reply), SHUNT_END_OF_STREAM);
    test_memory_free(from);
    test_memory_free(into);
    finish();
}

static const gpu_Shape large = {.memory = gpu_Memory_VMM, .size = MIB + 200 * KIB, .page = 3000};

static shunt_call *start_put(shunt_bulk data, uint64_t seed, struct outcome *outcome)
{
    shunt_call *call = shunt_call_new(client.channel);

    CHECK_OK(gpu_Service_Put_start(call,
                                   &(gpu_Payload){.data = data, .seed = seed, .shape = &large},
                                   record_summary, outcome));
    return call;
}

/* ---- `ready` events. Nothing is allocated or freed behind a shut gate, as that may wait. ---- */

static void a_source_waits_for_its_event_and_holds_up_no_other(void)
{
    struct outcome outcome = {0};

    gpu_service_begin(NULL);

    struct test_memory *mem = test_memory_new(large, 1), *other = test_memory_new(large, 3);
    put(other, 3, large);

    struct gate gate = gate_new(mem, 2);
    mem->bulk.ready = gate.event;

    shunt_call *call = start_put(mem->bulk, 2, &outcome);
    put(other, 3, large);
    CHECK_EQUAL(outcome.ends, 0);
    gate_open(&gate);
    CHECK_OK(shunt_call_wait(call));
    shunt_call_free(call);
    gate_free(&gate);
    test_memory_free(mem);
    test_memory_free(other);
    finish();
}

static void a_destination_waits_for_its_event(void)
{
    struct outcome outcome = {0};
    const gpu_Payload *reply;

    gpu_service_begin(NULL);
    CHECK_OK(gpu_Service_Get(client.call, &(gpu_Payload){.seed = 3, .shape = &large}, &reply));

    struct test_memory *mem = test_memory_new(large, 1);
    struct gate gate = gate_new(mem, 2);
    mem->bulk.ready = gate.event;
    CHECK_OK(shunt_bulk_read_start(&reply->data, 0, mem->bulk, record_read, &outcome));
    linger(client.worker, 30 * SHUNT_MS);
    CHECK_EQUAL(outcome.ends, 0);
    gate_open(&gate);
    AWAIT(client.worker, outcome.ends);
    CHECK_OK(outcome.status);
    gate_free(&gate);
    CHECK(test_memory_holds(mem, 3));
    test_memory_free(mem);
    finish();
}

static void a_deadline_does_not_wait_for_the_event(void)
{
    const gpu_Summary *summary;

    gpu_service_begin(NULL);

    struct test_memory *mem = test_memory_new(large, 1);
    struct gate gate = gate_new(mem, 2);
    mem->bulk.ready = gate.event;
    shunt_call_set_timeout(client.call, 50 * SHUNT_MS);
    CHECK_STATUS(gpu_Service_Put(client.call,
                                 &(gpu_Payload){.data = mem->bulk, .seed = 2, .shape = &large},
                                 &summary),
                 SHUNT_DEADLINE_EXCEEDED);
    shunt_call_set_timeout(client.call, SHUNT_FOREVER);
    gate_free(&gate);
    test_memory_free(mem);
    AWAIT(client.worker, ask("")->reading == 0);
    finish();
}

/* ---- Cut short. The server checks every read that succeeds. ---- */

/* Progresses through so many rounds that did something. */
static void take_steps(unsigned steps, const struct outcome *outcome)
{
    for (; steps && !outcome->ends; steps--)
        CHECK_OK(shunt_worker_wait(client.worker, 60 * SHUNT_SECOND));
}

static void memory_that_is_reused_after_a_cancel_is_never_taken_for_good(void)
{
    gpu_service_begin(NULL);

    struct test_memory *mem = test_memory_new(large, 1);
    for (unsigned steps = 0; steps < 12; steps += 1 + steps / 3) {
        struct outcome outcome = {0};
        shunt_call *call = start_put(mem->bulk, 1, &outcome);

        /* Frozen, it copies with its tickets only after the memory has been written again. */
        take_steps(steps, &outcome);
        usleep(20000);
        server_freeze(&server);
        linger(client.worker, 3 * SHUNT_MS);
        shunt_call_free(call);
        test_memory_fill(mem, 2);
        server_thaw(&server);
        AWAIT(client.worker, ask("")->reading == 0);
        test_memory_fill(mem, 1);
    }
    CHECK(ask("")->failed_reads > 0);
    test_memory_free(mem);
    finish();
}

static void nothing_writes_once_a_read_has_been_cancelled(void)
{
    unsigned cancelled = 0;

    gpu_service_begin(NULL);

    struct test_memory *mem = test_memory_new(large, 0);
    for (unsigned steps = 0; steps < 12; steps += 1 + steps / 3) {
        shunt_call *call = shunt_call_new(client.channel);
        struct outcome outcome = {0};
        const gpu_Payload *reply;

        shunt_call_set_delivery(call, SHUNT_DELIVER_SIZES);
        CHECK_OK(gpu_Service_Get(call, &(gpu_Payload){.seed = 1, .shape = &large}, &reply));
        CHECK_OK(shunt_bulk_read_start(&reply->data, 0, mem->bulk, record_read, &outcome));
        take_steps(steps, &outcome);
        shunt_call_free(call);
        AWAIT(client.worker, outcome.ends);
        CHECK(outcome.status == SHUNT_OK ? test_memory_holds(mem, 1)
                                         : outcome.status == SHUNT_CANCELLED);
        cancelled += outcome.status == SHUNT_CANCELLED;
        test_memory_fill(mem, 2);
        context_push(0);
        CHECK_CUDA(cuCtxSynchronize());
        context_pop();
        CHECK(test_memory_holds(mem, 2));
    }
    CHECK(cancelled > 1);
    test_memory_free(mem);
    finish();
}

static void a_sender_killed_amid_a_read_fails_it_and_leaves_no_mapping(void)
{
    struct outcome outcome = {0};
    const gpu_Payload *reply;

    gpu_service_begin(NULL);

    struct test_memory *mem = test_memory_new(large, 0);
    CHECK_OK(gpu_Service_Get(client.call, &(gpu_Payload){.seed = 1, .shape = &large}, &reply));
    CHECK_OK(shunt_bulk_read_start(&reply->data, 0, mem->bulk, record_read, &outcome));
    take_steps(2, &outcome);
    server_kill(&server);
    AWAIT(client.worker, outcome.ends);
    CHECK_STATUS(outcome.status, SHUNT_UNAVAILABLE);
    test_memory_free(mem);
    AWAIT(client.worker, count_imports() == 0);
    client_close(&client);
}

static void a_receiver_killed_amid_a_read_ends_the_call(void)
{
    struct outcome outcome = {0};

    gpu_service_begin(NULL);

    struct test_memory *mem = test_memory_new(large, 1);
    shunt_call *call = start_put(mem->bulk, 1, &outcome);
    take_steps(2, &outcome);
    server_kill(&server);
    CHECK_STATUS(shunt_call_wait(call), SHUNT_UNAVAILABLE);
    test_memory_free(mem);
    context_push(0);
    CHECK_CUDA(cuCtxSynchronize()); /* no copy from the freed memory is left */
    context_pop();
    shunt_call_free(call);
    client_close(&client);
}

static _Noreturn void send_and_die(unsigned steps)
{
    struct outcome outcome = {0};

    client = client_open(server.address, NULL);
    start_put(test_memory_new(large, 1)->bulk, 1, &outcome);
    take_steps(steps, &outcome);
    raise(SIGKILL);
    abort();
}

static void a_server_outlives_clients_killed_at_each_stage(void)
{
    gpu_service_begin(NULL);
    for (unsigned steps = 1; steps < 12; steps += 1 + steps / 2) {
        int status = 0;
        pid_t pid = fork();

        if (pid == 0)
            send_and_die(steps);
        CHECK_EQUAL(waitpid(pid, &status, 0), pid);
        CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
        AWAIT(client.worker, ask("")->reading == 0 && ask("")->imports == 0);
    }
    CHECK(ask("")->failed_reads > 0);
    check_both_ways(large, large);
    finish();
}

int main(int argc, char **argv)
{
    static const char *const lanes[] = {"shm", "tcp", "unix", NULL};
    static const struct test tests[] = {
        TEST(every_kind_goes_to_every_kind),
        TEST(sizes_run_from_a_byte_to_many_staging_buffers),
        TEST(each_end_scatters_its_pages_in_its_own_way),
        TEST(a_value_is_delivered_in_host_memory_by_default),
        TEST(stream_messages_go_both_ways),
        TEST(a_source_waits_for_its_event_and_holds_up_no_other),
        TEST(a_destination_waits_for_its_event),
        TEST(a_deadline_does_not_wait_for_the_event),
        TEST(memory_that_is_reused_after_a_cancel_is_never_taken_for_good),
        TEST(nothing_writes_once_a_read_has_been_cancelled),
        TEST(a_sender_killed_amid_a_read_fails_it_and_leaves_no_mapping),
        TEST(a_receiver_killed_amid_a_read_ends_the_call),
        TEST(a_server_outlives_clients_killed_at_each_stage),
    };

    return RUN_TESTS(argc, argv, tests, lanes);
}
