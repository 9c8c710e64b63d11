/* A peer's mappings of GPU memory: they never show old bytes, and do not outlast the memory. */
#include <time.h>

#include "gpu/gpu_service.h"

#define CHUNK (2 * MIB)
#define SHORT_TIMEOUT (300 * SHUNT_MS)

static const gpu_Shape legacy = {.memory = gpu_Memory_LEGACY, .size = MIB};
static const gpu_Shape vmm = {.memory = gpu_Memory_VMM, .size = MIB};
static const gpu_Shape tensor = {.memory = gpu_Memory_CHUNKED, .size = 8 * CHUNK + 5000};

static void begin_with_timeout(const char *timeout)
{
    if (timeout)
        setenv("SHUNT_GPU_IDLE_TIMEOUT", timeout, 1);
    gpu_service_begin(NULL);
}

static void send_all(const struct test_memory *mem, uint64_t seed)
{
    gpu_Shape into = {.memory = gpu_Memory_LEGACY, .size = mem->shape.size};

    CHECK_PATH(put(mem, seed, into), true, mem->shape.memory, into.memory);
}

/*
 * Has the server map the value's last bytes. A real driver cannot count imports, but it tells
 * whether that address is still mapped.
 */
static void show_end(const struct test_memory *mem, uint64_t seed)
{
    shunt_bytes pattern = pattern_new(seed, 100);
    const uint8_t *end = (const uint8_t *)mem->bulk.data + mem->bulk.size - pattern.size;
    const gpu_Summary *summary;

    CHECK_OK(shunt_mem_copy((void *)end, pattern.data, pattern.size));
    CHECK_OK(gpu_Service_View(
        client.call, &(gpu_Payload){.data = shunt_bulk_of(end, pattern.size), .seed = seed},
        &summary));
    pattern_free(pattern);
}

static bool has_none_mapped(void)
{
    const gpu_Facts *facts = ask("");

    return !facts->has_view && facts->imports == 0;
}

static struct test_memory *new_and_mapped(gpu_Shape shape)
{
    struct test_memory *mem = test_memory_new(shape, 1);

    send_all(mem, 1);
    show_end(mem, 2);
    return mem;
}

/* ---- Remapping ---- */

/* As PyTorch's expandable segments do across empty_cache(). */
static void remap(const struct test_memory *mem)
{
    CUmemLocation location = {.type = CU_MEM_LOCATION_TYPE_DEVICE};
    CUmemAccessDesc access = {location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED,
                                      CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                      .location = location};
    CUdeviceptr base = (CUdeviceptr)mem->base;
    CUmemGenericAllocationHandle handle;

    context_push(0);
    for (size_t at = 0; at < mem->capacity; at += CHUNK) {
        CHECK_CUDA(cuMemUnmap(base + at, CHUNK));
        CHECK_CUDA(cuMemCreate(&handle, CHUNK, &properties, 0));
        CHECK_CUDA(cuMemMap(base + at, CHUNK, 0, handle, 0));
        CHECK_CUDA(cuMemRelease(handle));
    }
    CHECK_CUDA(cuMemSetAccess(base, mem->capacity, &access, 1));
    context_pop();
}

static void a_remapped_address_gives_the_new_bytes(void)
{
    begin_with_timeout("3600s");

    struct test_memory *mem = test_memory_new(SHAPE(.memory = tensor.memory, .size = 3 * MIB), 0);
    for (uint64_t seed = 0; seed < 3; seed++) {
        test_memory_fill(mem, seed);
        send_all(mem, seed);
        remap(mem);
        show_end(mem, seed + 10);
        remap(mem);
    }
    CHECK(ask("")->imports <= mem->capacity / CHUNK);
    test_memory_free(mem);
    finish();
}

static void also_if_a_remap_keeps_the_buffer_id(void)
{
    need_standin("choose its buffer ids");
    setenv("STANDIN_CUDA_ONE_ID", "1", 1);
    a_remapped_address_gives_the_new_bytes();
}

static void also_if_the_driver_names_no_physical_allocation(void)
{
    need_standin("refuse a pointer's attribute");
    setenv("STANDIN_CUDA_FAIL", "cuPointerGetAttribute", 1);
    also_if_a_remap_keeps_the_buffer_id();
}

/* ---- Freeing ---- */

static void check_release(bool before_the_unmap)
{
    begin_with_timeout("3600s");

    struct test_memory *other = new_and_mapped(tensor);
    uint64_t others = ask("")->imports;
    struct test_memory *mem = new_and_mapped(tensor);
    const void *data = mem->bulk.data;

    CHECK(ask("")->has_view);
    if (before_the_unmap)
        shunt_mem_release(data);
    else
        test_memory_free(mem);
    if (!before_the_unmap)
        shunt_mem_release(data);
    AWAIT(client.worker, !ask("")->has_view);
    CHECK_EQUAL(ask("")->imports, others);
    if (before_the_unmap)
        test_memory_free(mem);
    test_memory_free(other);
    finish();
}

static void release_covers_a_tensor_of_many_handles(void)
{
    check_release(true);
}

static void release_covers_it_after_the_unmap_too(void)
{
    check_release(false);
}

static void wait_an_hour(void)
{
    setenv("SHUNT_GPU_IDLE_TIMEOUT", "3600s", 1);
}

static void a_sender_notices_what_its_program_has_freed(void)
{
    setenv("SHUNT_GPU_IDLE_TIMEOUT", "300ms", 1);
    gpu_service_begin(wait_an_hour);

    struct test_memory *kept = new_and_mapped(vmm);
    for (size_t i = 0; i < 2; i++) {
        test_memory_free(new_and_mapped(i ? legacy : tensor));
        AWAIT(client.worker, !ask("")->has_view && ask("")->imports <= 1);
    }
    if (is_standin())
        CHECK_EQUAL(ask("")->imports, 1);
    test_memory_free(kept);
    finish();
}

static void by_default_a_sender_may_free_and_go_idle(void)
{
    begin_with_timeout(NULL);

    struct client sender = client;
    test_memory_free(new_and_mapped(tensor));
    client = client_open(server.address, NULL);
    AWAIT(client.worker, has_none_mapped());
    client_close(&sender);
    finish();
}

/* Gives the address of a view that has ended. */
static const void *map_a_reply(gpu_Shape shape)
{
    const gpu_Payload *reply;
    const void *data;

    need_gpus(1);
    CHECK_OK(gpu_Service_Get(client.call, &(gpu_Payload){.seed = 4, .shape = &shape}, &reply));
    CHECK_OK(shunt_bulk_map(&reply->data, &data));
    return data;
}

static void sleep_for(shunt_time time)
{
    nanosleep(&(struct timespec){time / SHUNT_SECOND, time % SHUNT_SECOND}, NULL);
}

static void an_idle_receiver_lets_go_but_not_of_a_view(void)
{
    begin_with_timeout("300ms");

    const void *data = map_a_reply(vmm);
    shunt_bytes copy = pattern_new(0, vmm.size);

    sleep_for(2 * SHORT_TIMEOUT);
    CHECK_OK(shunt_mem_copy((void *)copy.data, data, vmm.size));
    CHECK(pattern_matches(copy, 4));
    pattern_free(copy);
    shunt_call_free(client.call);
    for (shunt_time end = shunt_now() + 60 * SHUNT_SECOND;
         shunt_mem_device(data) != SHUNT_HOST && shunt_now() < end;)
        sleep_for(10 * SHUNT_MS);
    CHECK_EQUAL(shunt_mem_device(data), SHUNT_HOST);
    CHECK_EQUAL(count_imports(), 0);
    client.call = shunt_call_new(client.channel);
    finish();
}

/* ---- Steady work ---- */

static uint64_t count_opens(void)
{
    uint64_t legacy_opens = ask("cuIpcOpenMemHandle")->calls;

    return legacy_opens + ask("cuMemImportFromShareableHandle")->calls;
}

/*
 * A machine that stalls may let the mappings expire all the same, so a few tries are allowed.
 * Gives the number of those that opened the memory again.
 */
static int pause_until_nothing_is_reopened(struct test_memory *mem, bool progresses)
{
    for (int tries = 0; tries < 5; tries++) {
        uint64_t before = count_opens();

        if (progresses)
            linger(client.worker, 3 * SHORT_TIMEOUT);
        else
            sleep_for(2 * SHORT_TIMEOUT);

        bool was_kept = ask("")->has_view;
        show_end(mem, 3);
        if (was_kept && count_opens() == before)
            return tries;
    }
    return -1;
}

static void a_progressed_sender_keeps_unused_memory_mapped(void)
{
    int least = -1;

    begin_with_timeout("300ms");
    for (int i = 0; i < 5 && least != 0; i++) {
        client_close(&client); /* a new lane has learnt no longer timeout */
        client = client_open(server.address, NULL);

        struct test_memory *mem = new_and_mapped(vmm);
        least = pause_until_nothing_is_reopened(mem, true);
        test_memory_free(mem);
    }
    CHECK_EQUAL(least, 0);
    finish();
}

static void a_sender_that_always_pauses_soon_stops_paying(void)
{
    begin_with_timeout("300ms");

    struct test_memory *mem = new_and_mapped(vmm);
    CHECK(pause_until_nothing_is_reopened(mem, false) >= 0);
    test_memory_free(mem);
    finish();
}

static void expired_memory_is_sent_again_directly(void)
{
    begin_with_timeout("100ms");

    struct client sender = client, watcher = client_open(server.address, NULL);
    struct test_memory *mems[] = {new_and_mapped(legacy), new_and_mapped(tensor)};

    client = watcher;
    AWAIT(client.worker, has_none_mapped());
    client = sender;
    for (size_t i = 0; i < 2; i++) {
        test_memory_fill(mems[i], 5);
        send_all(mems[i], 5);
        test_memory_free(mems[i]);
    }
    CHECK(!strstr(client_explain(&client), "falls back"));
    client_close(&watcher);
    finish();
}

/* ---- Views ---- */

static void a_view_of_vmm_memory_is_read_only(void)
{
    CUmemLocation location = {.type = CU_MEM_LOCATION_TYPE_DEVICE};
    unsigned long long access = 0;

    gpu_service_begin(NULL);

    CUdeviceptr view = (CUdeviceptr)map_a_reply(vmm);
    context_push(0);
    CHECK_CUDA(cuMemGetAccess(&access, &location, view));
    CHECK_EQUAL(access, CU_MEM_ACCESS_FLAGS_PROT_READ);
    if (is_standin()) /* a real driver may fault instead */
        CHECK(cuMemsetD8(view, 0, 8) != CUDA_SUCCESS);
    context_pop();
    finish();
}

static void a_view_of_several_handles_is_refused(void)
{
    const gpu_Summary *summary;

    gpu_service_begin(NULL);

    struct test_memory *mem = test_memory_new(tensor, 1);
    CHECK_OK(shunt_mem_register(mem->base, mem->capacity));
    send_all(mem, 1);
    CHECK_STATUS(
        gpu_Service_View(client.call, &(gpu_Payload){.data = mem->bulk, .seed = 1}, &summary),
        SHUNT_FAILED_PRECONDITION);
    CHECK_OK(shunt_mem_unregister(mem->base));
    test_memory_free(mem);
    finish();
}

/* The gate's copy stands for a kernel that is launched on the view, and runs after its end. */
static void a_mapping_outlasts_the_work_that_reads_its_view(void)
{
    gpu_service_begin(NULL);

    const void *view = map_a_reply(vmm);
    struct test_memory *result = test_memory_new(legacy, 0);
    struct gate gate = gate_new(result, 1);

    context_push(0);
    CHECK_CUDA(
        cuMemcpyAsync((CUdeviceptr)result->bulk.data, (CUdeviceptr)view, vmm.size, gate.stream));
    context_pop();
    client_close(&client);
    CHECK_EQUAL(shunt_mem_device(view), SHUNT_CUDA(0));
    gate_free(&gate);
    CHECK(test_memory_holds(result, 4));
    client = client_open(server.address, NULL);
    AWAIT(client.worker, shunt_mem_device(view) == SHUNT_HOST);
    test_memory_free(result);
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_remapped_address_gives_the_new_bytes),
        TEST(also_if_a_remap_keeps_the_buffer_id),
        TEST(also_if_the_driver_names_no_physical_allocation),
        TEST(release_covers_a_tensor_of_many_handles),
        TEST(release_covers_it_after_the_unmap_too),
        TEST(a_sender_notices_what_its_program_has_freed),
        TEST(by_default_a_sender_may_free_and_go_idle),
        TEST(an_idle_receiver_lets_go_but_not_of_a_view),
        TEST(a_progressed_sender_keeps_unused_memory_mapped),
        TEST(a_sender_that_always_pauses_soon_stops_paying),
        TEST(expired_memory_is_sent_again_directly),
        TEST(a_view_of_vmm_memory_is_read_only),
        TEST(a_view_of_several_handles_is_refused),
        TEST(a_mapping_outlasts_the_work_that_reads_its_view),
    };

    return RUN_TESTS(argc, argv, tests, NULL);
}
