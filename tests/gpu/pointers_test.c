/* <shunt/memory.h> on GPU memory, and the strictness of the stand-in that the tests rely on. */
#include <pthread.h>
#include <unistd.h>

#include "gpu/gpu_service.h"

static void each_kind_is_told_apart(void)
{
    for (gpu_Memory memory = gpu_Memory_HOST; memory <= gpu_Memory_PRIVATE; memory++) {
        struct test_memory *mem = test_memory_new(SHAPE(.memory = memory, .size = 3 * MIB), 1);
        shunt_device device = is_on_gpu(memory) ? SHUNT_CUDA(0) : SHUNT_HOST;

        CHECK_EQUAL(shunt_mem_device(mem->base), device);
        CHECK_EQUAL(shunt_mem_device(mem->base + mem->capacity - 1), device);
        test_memory_free(mem);
    }
}

static void a_second_gpu_has_its_own_ordinal(void)
{
    need_gpus(2);
    for (gpu_Memory memory = gpu_Memory_LEGACY; memory <= gpu_Memory_PRIVATE; memory++) {
        struct test_memory *mem =
            test_memory_new(SHAPE(.memory = memory, .gpu = 1, .size = 100), 1);

        CHECK_EQUAL(shunt_mem_device(mem->bulk.data), SHUNT_CUDA(1));
        test_memory_free(mem);
    }
}

static void allocations_are_vmm_and_go_when_freed(void)
{
    CUmemGenericAllocationHandle handle;
    void *data, *none;

    CHECK_OK(shunt_mem_alloc(SHUNT_CUDA(0), 1, &data));
    context_push(0);
    CHECK_CUDA(cuMemRetainAllocationHandle(&handle, data));
    CHECK_CUDA(cuMemRelease(handle));
    context_pop();
    shunt_mem_free(data);
    AWAIT(NULL, shunt_mem_device(data) == SHUNT_HOST);

    size_t descriptors = process_descriptors(getpid());
    CHECK_OK(shunt_mem_alloc(SHUNT_CUDA(0), 5 * MIB, &data));
    shunt_mem_free(data);
    AWAIT(NULL, process_descriptors(getpid()) <= descriptors);

    CHECK_STATUS(shunt_mem_alloc(SHUNT_CUDA(0), MIB * MIB * 64, &none), SHUNT_RESOURCE_EXHAUSTED);
    CHECK_STATUS(shunt_mem_alloc(SHUNT_CUDA(999), 1, &none), SHUNT_UNAVAILABLE);
    CHECK_CONTAINS(shunt_last_error(), "no GPU 999");
}

static void check_free_waits_for_queued_work(void)
{
    struct test_memory *mem = test_memory_new(SHAPE(.memory = gpu_Memory_VMM, .size = MIB), 1);
    struct gate gate = gate_new(mem, 2);
    const void *data = mem->base;

    test_memory_free(mem);
    usleep(20000);
    CHECK_EQUAL(shunt_mem_device(data), SHUNT_CUDA(0));
    gate_open(&gate);
    AWAIT(NULL, shunt_mem_device(data) == SHUNT_HOST);
    gate_free(&gate);
}

static void freed_memory_stays_until_queued_work_has_finished(void)
{
    check_free_waits_for_queued_work();
    check_free_waits_for_queued_work();
}

static void it_does_so_on_a_driver_that_cannot_record_a_context(void)
{
    need_standin("have an older version");
    setenv("STANDIN_CUDA_VERSION", "12030", 1);
    check_free_waits_for_queued_work();
}

static void it_does_so_on_a_driver_that_refuses_to(void)
{
    need_standin("refuse to record a context");
    setenv("STANDIN_CUDA_FAIL", "cuCtxRecordEvent", 1);
    check_free_waits_for_queued_work();
}

static void check_driver_is_left_alone(void)
{
    long queries = count_calls("cuEventQuery");

    usleep(50000);
    if (count_calls("cuEventQuery") != queries)
        test_fail(__FILE__, __LINE__, "a thread still calls the driver");
}

/* The handler is older than cuInit(), so it runs no sooner than those that tear a driver down. */
static void freed_memory_that_still_waits_keeps_no_thread_in_the_driver_at_exit(void)
{
    static volatile struct gate gate;

    need_standin("count calls");
    atexit(check_driver_is_left_alone);

    struct test_memory *mem = test_memory_new(SHAPE(.memory = gpu_Memory_VMM, .size = MIB), 1);
    gate = gate_new(mem, 2);
    CHECK(gate.event);
    test_memory_free(mem);
}

static void a_free_waits_out_a_capture_on_a_blocking_stream(void)
{
    CUgraph graph;
    void *data;

    CHECK_OK(shunt_mem_alloc(SHUNT_CUDA(0), 1, &data));
    context_push(0);
    CHECK_CUDA(cuStreamBeginCapture(CU_STREAM_PER_THREAD, CU_STREAM_CAPTURE_MODE_GLOBAL));
    shunt_mem_free(data);
    usleep(20000);
    CHECK_CUDA(cuStreamEndCapture(CU_STREAM_PER_THREAD, &graph));
    context_pop();
    AWAIT(NULL, shunt_mem_device(data) == SHUNT_HOST);
}

static void a_failed_pointer_query_is_a_status(void)
{
    static const char *const queries[] = {"cuPointerGetAttributes", "cuMemGetAddressRange"};
    uint8_t host[100];

    need_standin("fail a query");
    gpu_service_begin(NULL);

    struct test_memory *mem = test_memory_new(SHAPE(.memory = gpu_Memory_CHUNKED, .size = 100), 1);
    const gpu_Summary *summary;
    for (size_t i = 0; i < 2; i++) {
        STANDIN(fail)(queries[i]);
        CHECK_EQUAL(shunt_mem_device(mem->base), SHUNT_DEVICE_UNKNOWN);
        CHECK_STATUS(shunt_mem_copy(host, mem->base, sizeof host), SHUNT_UNAVAILABLE);
        CHECK_STATUS(shunt_mem_copy(mem->base, host, sizeof host), SHUNT_UNAVAILABLE);
        CHECK_STATUS(shunt_mem_register(mem->base, 100), SHUNT_UNAVAILABLE);
        CHECK_STATUS(gpu_Service_Deliver(client.call, &(gpu_Payload){.data = mem->bulk}, &summary),
                     SHUNT_UNAVAILABLE);
        CHECK_CONTAINS(shunt_last_error(), queries[i]);
    }
    STANDIN(fail)("");
    put(mem, 1, mem->shape);
    test_memory_free(mem);
    finish();
}

static void a_registration_may_span_the_handles_of_a_reservation(void)
{
    struct test_memory *mem =
        test_memory_new(SHAPE(.memory = gpu_Memory_CHUNKED, .size = 5 * MIB), 1);
    struct test_memory *copy =
        test_memory_new(SHAPE(.memory = gpu_Memory_LEGACY, .size = 5 * MIB), 2);

    CHECK_STATUS(shunt_mem_register(mem->base, mem->capacity + 1), SHUNT_INVALID_ARGUMENT);
    CHECK_STATUS(shunt_mem_register(copy->base, 4 * copy->capacity), SHUNT_INVALID_ARGUMENT);
    CHECK_OK(shunt_mem_register(mem->base, mem->capacity));
    CHECK_OK(shunt_mem_copy((void *)copy->bulk.data, mem->bulk.data, 5 * MIB));
    CHECK(test_memory_holds(copy, 1));
    CHECK_OK(shunt_mem_unregister(mem->base));
    test_memory_free(mem);
    test_memory_free(copy);
}

static void check_copy(gpu_Memory from, gpu_Memory to)
{
    struct test_memory *source = test_memory_new(SHAPE(.memory = from, .size = 10000), 1);
    struct test_memory *target = test_memory_new(SHAPE(.memory = to, .size = 10000), 2);

    CHECK_OK(shunt_mem_copy((void *)target->bulk.data, source->bulk.data, 10000));
    test_memory_free(source);
    CHECK(test_memory_holds(target, 1));
    test_memory_free(target);
}

static void a_copy_between_any_two_kinds_is_complete_when_it_returns(void)
{
    for (gpu_Memory from = gpu_Memory_HOST; from <= gpu_Memory_CHUNKED; from++)
        for (gpu_Memory to = gpu_Memory_HOST; to <= gpu_Memory_CHUNKED; to++)
            check_copy(from, to);
}

static void a_copy_may_go_from_one_gpu_to_another(void)
{
    need_gpus(2);
    for (gpu_Memory memory = gpu_Memory_LEGACY; memory <= gpu_Memory_PRIVATE; memory++) {
        struct test_memory *source = test_memory_new(SHAPE(.memory = memory, .size = 10000), 1);
        struct test_memory *target =
            test_memory_new(SHAPE(.memory = memory, .gpu = 1, .size = 10000), 2);

        CHECK_OK(shunt_mem_copy((void *)target->bulk.data, source->bulk.data, 10000));
        CHECK(test_memory_holds(target, 1));
        test_memory_free(source);
        test_memory_free(target);
    }
}

static void a_copy_between_peers_gets_direct_access(void)
{
    CUmemLocation reader = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = 1};
    unsigned long long access;
    CUcontext owner;
    int are_peers;

    need_gpus(2);
    CHECK_CUDA(cuDeviceCanAccessPeer(&are_peers, 1, 0));
    if (!are_peers)
        test_skip("the first two GPUs are not peers");

    struct test_memory *to =
        test_memory_new(SHAPE(.memory = gpu_Memory_VMM, .gpu = 1, .size = 3 * MIB), 0);
    for (gpu_Memory memory = gpu_Memory_LEGACY; memory <= gpu_Memory_CHUNKED; memory++) {
        struct test_memory *from =
            test_memory_new(SHAPE(.memory = memory, .size = 3 * MIB), (uint64_t)memory);

        CHECK_OK(shunt_mem_copy((void *)to->bulk.data, from->bulk.data, 3 * MIB));
        CHECK(test_memory_holds(to, (uint64_t)memory));
        context_push(1);
        if (memory >= gpu_Memory_VMM) {
            CHECK_CUDA(cuMemGetAccess(&access, &reader, (CUdeviceptr)from->base));
            CHECK_EQUAL(access, CU_MEM_ACCESS_FLAGS_PROT_READ);
        }
        context_pop();
        test_memory_free(from);
    }
    CHECK_EQUAL(count_calls("cuMemcpyPeerAsync"), 0);
    CHECK_CUDA(cuDevicePrimaryCtxRetain(&owner, 0));
    context_push(1);
    CHECK_EQUAL(cuCtxEnablePeerAccess(owner, 0), CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
    context_pop();
    test_memory_free(to);
}

static void a_copy_between_gpus_that_are_not_peers_passes_through_the_host(void)
{
    need_standin("keep its GPUs apart");
    setenv("STANDIN_CUDA_NO_PEERS", "1", 1);
    capture_own_log();
    a_copy_may_go_from_one_gpu_to_another();
    CHECK_CONTAINS(own_log(), "pass through the host");
}

static void *work_under(void *context)
{
    CUcontext found;

    if (context)
        CHECK_CUDA(cuCtxPushCurrent(context));
    for (int i = 0; i < 10; i++) {
        check_copy(gpu_Memory_HOST, gpu_Memory_VMM);
        check_copy(gpu_Memory_VMM, gpu_Memory_LEGACY);
        CHECK_CUDA(cuCtxGetCurrent(&found));
        CHECK(found == context);
    }
    return NULL;
}

static void any_thread_works_and_keeps_its_context(void)
{
    CUcontext contexts[4] = {NULL, NULL};
    pthread_t threads[4];
    int count;

    need_gpus(1);
    CHECK_CUDA(cuDeviceGetCount(&count));
    CHECK_CUDA(cuDevicePrimaryCtxRetain(&contexts[2], count - 1));
#if CUDA_VERSION >= 13000
    CHECK_CUDA(cuCtxCreate(&contexts[3], NULL, 0, 0));
#else
    CHECK_CUDA(cuCtxCreate(&contexts[3], 0, 0));
#endif
    context_pop();
    for (size_t i = 0; i < 4; i++)
        CHECK_EQUAL(pthread_create(&threads[i], NULL, work_under, contexts[i]), 0);
    for (size_t i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
}

static void the_standin_is_strict(void)
{
    CUdeviceptr address;
    CUipcMemHandle handle;
    CUstream stream;
    int ends[2];

    need_standin("do the worst that the driver's rules allow");

    struct test_memory *a = test_memory_new(SHAPE(.memory = gpu_Memory_LEGACY, .size = 100), 1);
    struct test_memory *b = test_memory_new(a->shape, 2);
    CHECK_EQUAL(pipe(ends), 0);
    CHECK_EQUAL(write(ends[1], a->base, 1), -1); /* the CPU cannot read it */
    CHECK_EQUAL(cuMemAlloc(&address, 1), CUDA_ERROR_INVALID_CONTEXT);

    context_push(0);
    CHECK_CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CHECK_CUDA(cuMemcpyAsync((CUdeviceptr)b->base, (CUdeviceptr)a->base, a->capacity, stream));
    CHECK(test_memory_holds(b, 2));
    CHECK_CUDA(cuStreamSynchronize(stream));
    CHECK(test_memory_holds(b, 1));
    CHECK_CUDA(cuIpcGetMemHandle(&handle, (CUdeviceptr)a->base));
    CHECK_EQUAL(cuIpcOpenMemHandle(&address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
                CUDA_ERROR_INVALID_CONTEXT);
    context_pop();
    test_memory_free(a);
    test_memory_free(b);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(each_kind_is_told_apart),
        TEST(a_second_gpu_has_its_own_ordinal),
        TEST(allocations_are_vmm_and_go_when_freed),
        TEST(freed_memory_stays_until_queued_work_has_finished),
        TEST(it_does_so_on_a_driver_that_cannot_record_a_context),
        TEST(it_does_so_on_a_driver_that_refuses_to),
        TEST(freed_memory_that_still_waits_keeps_no_thread_in_the_driver_at_exit),
        TEST(a_free_waits_out_a_capture_on_a_blocking_stream),
        TEST(a_failed_pointer_query_is_a_status),
        TEST(a_registration_may_span_the_handles_of_a_reservation),
        TEST(a_copy_between_any_two_kinds_is_complete_when_it_returns),
        TEST(a_copy_may_go_from_one_gpu_to_another),
        TEST(a_copy_between_peers_gets_direct_access),
        TEST(a_copy_between_gpus_that_are_not_peers_passes_through_the_host),
        TEST(any_thread_works_and_keeps_its_context),
        TEST(the_standin_is_strict),
    };

    return RUN_TESTS(argc, argv, tests, NULL);
}
