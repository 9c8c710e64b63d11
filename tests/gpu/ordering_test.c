/*
 * Transfers follow the GPU work that the program has queued, and no more of it than they must.
 * Nothing is allocated or freed by the driver behind a shut gate, as that may wait.
 */
#include <pthread.h>
#include <unistd.h>

#include "gpu/gpu_service.h"

static const gpu_Shape plain = {.memory = gpu_Memory_LEGACY, .size = MIB + 5};

static shunt_call *start_put(shunt_bulk data, uint64_t seed, struct outcome *outcome)
{
    shunt_call *call = shunt_call_new(client.channel);

    CHECK_OK(gpu_Service_Put_start(call,
                                   &(gpu_Payload){.data = data, .seed = seed, .shape = &plain},
                                   record_summary, outcome));
    return call;
}

static void check_held_back(const struct gate *gate, struct outcome *outcome)
{
    linger(client.worker, 30 * SHUNT_MS);
    CHECK_EQUAL(outcome->ends, 0);
    gate_open(gate);
    AWAIT(client.worker, outcome->ends);
    CHECK_OK(outcome->status);
}

/* The server checks that it gets the pattern of seed 2. */
static void check_send_waits(const struct test_memory *mem, struct gate gate)
{
    struct outcome outcome = {0};

    context_push(gate.gpu);

    shunt_call *call = start_put(mem->bulk, 2, &outcome);
    context_pop();
    check_held_back(&gate, &outcome);
    shunt_call_free(call);
    gate_free(&gate);
}

static struct test_memory *memory_number(unsigned number, uint64_t seed)
{
    static const gpu_Memory kinds[] = {gpu_Memory_LEGACY, gpu_Memory_MANAGED, gpu_Memory_VMM,
                                       gpu_Memory_CHUNKED};

    if (number < sizeof kinds / sizeof *kinds)
        return test_memory_new(SHAPE(.memory = kinds[number], .size = plain.size), seed);
    return number == sizeof kinds / sizeof *kinds ? test_memory_new_pooled(plain, seed) : NULL;
}

/* ---- The default streams ---- */

static void a_first_send_straight_after_a_memcpy_carries_the_new_bytes(void)
{
    shunt_bytes pageable = pattern_new(2, plain.size);

    gpu_service_begin(NULL);

    struct test_memory *mem, *other = test_memory_new(plain, 3);
    for (unsigned i = 0; (mem = memory_number(i, 1)); i++) {
        CUdeviceptr data = (CUdeviceptr)mem->bulk.data;

        context_push(0);
        CHECK_CUDA(cuMemcpyHtoD(data, pageable.data, plain.size));
        context_pop();
        put(mem, 2, plain);
        context_push(0);
        CHECK_CUDA(cuMemcpyDtoD(data, (CUdeviceptr)other->bulk.data, plain.size));
        context_pop();
        put(mem, 3, plain);
        test_memory_free(mem);
    }
    test_memory_free(other);
    pattern_free(pageable);
    finish();
}

static void a_send_waits_for_either_default_stream_but_its_caller_does_not(void)
{
    struct test_memory *mem;

    gpu_service_begin(NULL);
    for (unsigned i = 0; (mem = memory_number(i, 1)); i++) {
        check_send_waits(mem,
                         gate_new_on(i % 2 ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY, 0, mem, 2));
        test_memory_free(mem);
    }
    finish();
}

static void a_send_waits_for_a_copy_that_was_made_under_another_gpu(void)
{
    gpu_service_begin(NULL);
    need_gpus(2);

    struct test_memory *mem = test_memory_new(plain, 1);
    check_send_waits(mem, gate_new_on(CU_STREAM_LEGACY, 1, mem, 2));
    test_memory_free(mem);
    finish();
}

static void *open_soon(void *gate)
{
    usleep(30000);
    gate_open(gate);
    return NULL;
}

static void copy_behind(struct gate gate, const struct test_memory *to,
                        const struct test_memory *from)
{
    pthread_t thread;

    CHECK_EQUAL(pthread_create(&thread, NULL, open_soon, &gate), 0);
    CHECK_OK(shunt_mem_copy((void *)to->bulk.data, from->bulk.data, plain.size));
    pthread_join(thread, NULL);
    gate_free(&gate);
}

static void a_local_copy_follows_the_default_stream_at_both_ends(void)
{
    struct test_memory *host = test_memory_new(SHAPE(.size = plain.size), 0), *mem;

    for (unsigned i = 0; (mem = memory_number(i, 1)); i++) {
        copy_behind(gate_new_on(CU_STREAM_LEGACY, 0, mem, 2), host, mem);
        CHECK(test_memory_holds(host, 2));
        copy_behind(gate_new_on(CU_STREAM_LEGACY, 0, mem, 3), mem, host);
        CHECK(test_memory_holds(mem, 2));
        test_memory_free(mem);
    }
    test_memory_free(host);
}

static void a_send_does_not_wait_for_other_streams(void)
{
    CUstream blocking;

    gpu_service_begin(NULL);

    struct test_memory *mem = test_memory_new(plain, 1), *other = test_memory_new(plain, 3);
    put(mem, 1, plain);
    context_push(0);
    CHECK_CUDA(cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
    context_pop();

    struct gate gate = gate_new_on(blocking, 0, other, 4);
    put(mem, 1, plain);
    gate_free(&gate);
    test_memory_free(mem);
    test_memory_free(other);
    finish();
}

static void a_value_with_an_event_does_not_wait_for_the_default_stream(void)
{
    CUevent unrecorded;

    gpu_service_begin(NULL);

    struct test_memory *mem = test_memory_new(plain, 1), *other = test_memory_new(plain, 3);
    context_push(0);
    CHECK_CUDA(cuEventCreate(&unrecorded, CU_EVENT_DISABLE_TIMING));
    context_pop();
    mem->bulk.ready = unrecorded;
    put(mem, 1, plain);

    struct gate gate = gate_new_on(CU_STREAM_LEGACY, 0, other, 4);
    put(mem, 1, plain);
    gate_free(&gate);
    CHECK_CUDA(cuEventDestroy(unrecorded));
    test_memory_free(mem);
    test_memory_free(other);
    finish();
}

static void end_capture(CUstream stream)
{
    CUresult (*destroy)(CUgraph) = dlsym(RTLD_DEFAULT, "cuGraphDestroy");
    CUgraph graph;

    CHECK_CUDA(cuStreamEndCapture(stream, &graph));
    if (graph)
        CHECK_CUDA(destroy(graph));
}

static void a_send_amid_a_graph_capture_waits_and_leaves_the_capture_whole(void)
{
    CUstream streams[3] = {CU_STREAM_PER_THREAD};

    gpu_service_begin(NULL);

    struct test_memory *mem = test_memory_new(plain, 1);
    put(mem, 1, plain);
    context_push(0);
    CHECK_CUDA(cuStreamCreate(&streams[1], CU_STREAM_DEFAULT));
    CHECK_CUDA(cuStreamCreate(&streams[2], CU_STREAM_NON_BLOCKING));
    for (uint64_t i = 0; i < 3; i++) {
        struct gate gate = gate_new_on(CU_STREAM_LEGACY, 0, mem, 2 + i);
        struct outcome outcome = {0};

        CHECK_CUDA(cuStreamBeginCapture(streams[i], CU_STREAM_CAPTURE_MODE_GLOBAL));

        shunt_call *call = start_put(mem->bulk, 2 + i, &outcome);
        check_held_back(&gate, &outcome);
        end_capture(streams[i]);
        shunt_call_free(call);
        gate_free(&gate);
    }
    context_pop();
    test_memory_free(mem);
    finish();
}

/* ---- `ready` ---- */

/* Leaves the gate with another event, which is complete. */
static void reuse_event(struct gate *gate, bool destroys)
{
    CUstream idle;

    context_push(0);
    if (destroys) {
        CHECK_CUDA(cuEventDestroy(gate->event));
        CHECK_CUDA(cuEventCreate(&gate->event, CU_EVENT_DISABLE_TIMING));
    } else {
        CHECK_CUDA(cuStreamCreate(&idle, CU_STREAM_NON_BLOCKING));
        CHECK_CUDA(cuEventRecord(gate->event, idle));
        CHECK_CUDA(cuStreamDestroy(idle));
    }
    context_pop();
}

static void a_source_s_event_may_be_recorded_again_or_destroyed_at_once(void)
{
    gpu_service_begin(NULL);
    for (int i = 0; i < 4; i++) {
        struct test_memory *mem = test_memory_new(
            SHAPE(.memory = i < 2 ? gpu_Memory_LEGACY : gpu_Memory_PINNED, .size = plain.size), 1);
        struct gate gate = gate_new(mem, 2);
        struct outcome outcome = {0};

        mem->bulk.ready = gate.event;

        shunt_call *call = start_put(mem->bulk, 2, &outcome);
        reuse_event(&gate, i % 2);
        check_held_back(&gate, &outcome);
        shunt_call_free(call);
        gate_free(&gate);
        test_memory_free(mem);
    }
    finish();
}

static void a_later_send_does_not_wait_for_an_earlier_one_s_event(void)
{
    struct outcome early = {0}, late = {0};

    gpu_service_begin(NULL);

    struct test_memory *a = test_memory_new(plain, 1), *b = test_memory_new(plain, 1);
    put(b, 1, plain);

    struct gate first = gate_new(a, 2);
    CUevent filled;
    CUstream stream;
    context_push(0);
    CHECK_CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CHECK_CUDA(cuEventCreate(&filled, CU_EVENT_DISABLE_TIMING));
    CHECK_CUDA(
        cuMemcpyAsync((CUdeviceptr)b->base, (CUdeviceptr)first.source->base, b->capacity, stream));
    CHECK_CUDA(cuEventRecord(filled, stream));
    a->bulk.ready = first.event;
    b->bulk.ready = filled;

    shunt_call *calls[] = {start_put(a->bulk, 2, &early), start_put(b->bulk, 2, &late)};
    CHECK_CUDA(cuEventDestroy(filled));
    context_pop();
    AWAIT(client.worker, late.ends);
    CHECK_OK(late.status);
    check_held_back(&first, &early);
    shunt_call_free(calls[0]);
    shunt_call_free(calls[1]);
    gate_free(&first);
    test_memory_free(a);
    test_memory_free(b);
    finish();
}

/* ---- Destinations ---- */

/* So small a value of host memory rides in its message. */
static const gpu_Shape sources[] = {{.memory = gpu_Memory_LEGACY, .size = MIB + 5},
                                    {.memory = gpu_Memory_HOST, .size = 10}};

static const shunt_bulk *get_sizes(const gpu_Shape *shape)
{
    const gpu_Payload *reply;

    CHECK_OK(gpu_Service_Get(client.call, &(gpu_Payload){.seed = 3, .shape = shape}, &reply));
    return &reply->data;
}

static void a_late_memcpy_or_memset_does_not_overwrite_what_was_read(void)
{
    shunt_bytes pageable = pattern_new(2, plain.size);
    struct test_memory *mem;

    gpu_service_begin(NULL);
    for (unsigned i = 0; (mem = memory_number(i, 1)); i++) {
        const shunt_bulk *value = get_sizes(&plain);

        context_push(0);
        CHECK_CUDA(i % 2 ? cuMemsetD8((CUdeviceptr)mem->bulk.data, 0, plain.size)
                         : cuMemcpyHtoD((CUdeviceptr)mem->bulk.data, pageable.data, plain.size));
        context_pop();
        CHECK_OK(shunt_bulk_read(value, 0, mem->bulk));
        CHECK(test_memory_holds(mem, 3));
        test_memory_free(mem);
    }
    pattern_free(pageable);
    finish();
}

static void check_read_waits(const gpu_Shape *source, bool has_event)
{
    struct test_memory *mem =
        test_memory_new(SHAPE(.memory = gpu_Memory_VMM, .size = source->size), 1);
    const shunt_bulk *value = get_sizes(source);
    struct gate gate = has_event ? gate_new(mem, 2) : gate_new_on(CU_STREAM_LEGACY, 0, mem, 2);
    struct outcome outcome = {0};

    mem->bulk.ready = has_event ? gate.event : NULL;
    CHECK_OK(shunt_bulk_read_start(value, 0, mem->bulk, record_read, &outcome));
    reuse_event(&gate, false);
    check_held_back(&gate, &outcome);
    gate_free(&gate);
    CHECK(test_memory_holds(mem, 3));
    test_memory_free(mem);
}

static void a_read_waits_for_the_default_stream_but_its_caller_does_not(void)
{
    gpu_service_begin(NULL);
    check_read_waits(&sources[0], false);
    check_read_waits(&sources[1], false);
    finish();
}

static void a_destination_s_event_may_be_recorded_again_at_once(void)
{
    gpu_service_begin(NULL);
    check_read_waits(&sources[0], true);
    check_read_waits(&sources[1], true);
    finish();
}

static void a_read_into_memory_of_unknown_kind_is_a_status(void)
{
    need_standin("fail a query");
    gpu_service_begin(NULL);

    struct test_memory *mem = test_memory_new(plain, 1);
    const shunt_bulk *value = get_sizes(&plain);
    STANDIN(fail)("cuPointerGetAttributes");
    CHECK_STATUS(shunt_bulk_read(value, 0, mem->bulk), SHUNT_UNAVAILABLE);
    CHECK_CONTAINS(shunt_last_error(), "cuPointerGetAttributes");
    STANDIN(fail)("");
    test_memory_free(mem);
    finish();
}

int main(int argc, char **argv)
{
    static const char *const lanes[] = {"shm", "tcp", NULL};
    static const struct test tests[] = {
        TEST(a_first_send_straight_after_a_memcpy_carries_the_new_bytes),
        TEST(a_send_waits_for_either_default_stream_but_its_caller_does_not),
        TEST(a_send_waits_for_a_copy_that_was_made_under_another_gpu),
        TEST(a_local_copy_follows_the_default_stream_at_both_ends),
        TEST(a_send_does_not_wait_for_other_streams),
        TEST(a_value_with_an_event_does_not_wait_for_the_default_stream),
        TEST(a_send_amid_a_graph_capture_waits_and_leaves_the_capture_whole),
        TEST(a_source_s_event_may_be_recorded_again_or_destroyed_at_once),
        TEST(a_later_send_does_not_wait_for_an_earlier_one_s_event),
        TEST(a_late_memcpy_or_memset_does_not_overwrite_what_was_read),
        TEST(a_read_waits_for_the_default_stream_but_its_caller_does_not),
        TEST(a_destination_s_event_may_be_recorded_again_at_once),
        TEST(a_read_into_memory_of_unknown_kind_is_a_status),
    };

    return RUN_TESTS(argc, argv, tests, lanes);
}
