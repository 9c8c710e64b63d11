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
    CHECK_EQUAL(shunt_mem_device(data), SHUNT_HOST);

    size_t descriptors = process_descriptors(getpid());
    CHECK_OK(shunt_mem_alloc(SHUNT_CUDA(0), 5 * MIB, &data));
    shunt_mem_free(data);
    CHECK_EQUAL(process_descriptors(getpid()), descriptors);

    CHECK_STATUS(shunt_mem_alloc(SHUNT_CUDA(0), MIB * MIB * 64, &none), SHUNT_RESOURCE_EXHAUSTED);
    CHECK_STATUS(shunt_mem_alloc(SHUNT_CUDA(999), 1, &none), SHUNT_UNAVAILABLE);
    CHECK_CONTAINS(shunt_last_error(), "no GPU 999");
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
        TEST(a_copy_between_any_two_kinds_is_complete_when_it_returns),
        TEST(a_copy_may_go_from_one_gpu_to_another),
        TEST(any_thread_works_and_keeps_its_context),
        TEST(the_standin_is_strict),
    };

    return RUN_TESTS(argc, argv, tests, NULL);
}
