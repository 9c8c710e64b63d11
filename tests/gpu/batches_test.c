/*
 * How many copies a list of pages takes, and how many are under way. Only the stand-in counts; a
 * real driver still shows that its batches carry the right bytes.
 */
#include "gpu/gpu_service.h"

enum {
    PAGE_SIZE = 16 * KIB,
    PAGE_COUNT = 2048,
    POOL_COUNT = 160,
    PAGES_PER_POOL = PAGE_COUNT / POOL_COUNT + 1,
    CALLS_MAX = 32,
};

static const gpu_Shape paged = {
    .memory = gpu_Memory_LEGACY, .size = PAGE_COUNT * (size_t)PAGE_SIZE, .page = PAGE_SIZE};
static const gpu_Shape few = {.memory = gpu_Memory_LEGACY, .size = 100 * KIB, .page = 1000};

static long own_copies(void)
{
    return count_calls("cuMemcpyAsync") + count_calls("cuMemcpyBatchAsync") +
           count_calls("cuMemcpyPeerAsync");
}

static uint64_t server_copies(void)
{
    uint64_t singles = ask("cuMemcpyAsync")->calls;

    return singles + ask("cuMemcpyBatchAsync")->calls;
}

/* Pages that go round many allocations, as a KV cache's do. */
struct cache {
    CUdeviceptr pools[POOL_COUNT];
    shunt_segment pages[PAGE_COUNT];
    struct test_memory value;
};

static struct cache *cache_new(uint64_t seed)
{
    struct cache *cache = calloc(1, sizeof *cache);
    shunt_bytes bytes = pattern_new(seed, paged.size);

    CHECK(cache);
    context_push(0);
    for (size_t i = 0; i < POOL_COUNT; i++)
        CHECK_CUDA(cuMemAlloc(&cache->pools[i], PAGES_PER_POOL * (size_t)PAGE_SIZE));
    for (size_t i = 0; i < PAGE_COUNT; i++) {
        CUdeviceptr page = cache->pools[i % POOL_COUNT] + i / POOL_COUNT * PAGE_SIZE;

        CHECK_CUDA(cuMemcpyHtoD(page, bytes.data + i * PAGE_SIZE, PAGE_SIZE));
        cache->pages[i] = (shunt_segment){(const void *)page, PAGE_SIZE};
    }
    CHECK_CUDA(cuCtxSynchronize());
    context_pop();
    pattern_free(bytes);
    cache->value.bulk = shunt_bulk_of_segments(cache->pages, PAGE_COUNT);
    return cache;
}

static void cache_free(struct cache *cache)
{
    context_push(0);
    for (size_t i = 0; i < POOL_COUNT; i++)
        CHECK_CUDA(cuMemFree(cache->pools[i]));
    context_pop();
    free(cache);
}

/*
 * Each piece is one copy, and one that travels as frames may have as little as 256 KiB. The sender
 * asks the driver about each pool once, and about the first page of each piece that cuda_ipc turns
 * down. Its search for freed pools would add a query for each in every second that a call takes.
 */
static void check_copies_of_cache(gpu_Shape into)
{
    setenv("SHUNT_GPU_IDLE_TIMEOUT", "24h", 1);
    gpu_service_begin(NULL);

    struct cache *cache = cache_new(1);
    put(&cache->value, 1, into);

    long copies = own_copies(), queries = count_calls("cuPointerGetAttributes");
    uint64_t far_copies = server_copies();
    long most = strcmp(put(&cache->value, 1, into).way, "frames") == 0 ? 4 * CALLS_MAX : CALLS_MAX;
    CHECK(own_copies() - copies <= most);
    CHECK(server_copies() - far_copies <= (uint64_t)most);
    CHECK(count_calls("cuPointerGetAttributes") - queries <= POOL_COUNT + own_copies() - copies);
    finish();
    cache_free(cache);
}

static void staged_pages_of_many_allocations_take_few_copies_and_queries(void)
{
    check_copies_of_cache(SHAPE(.memory = gpu_Memory_HOST, .size = paged.size));
}

static void pages_that_go_to_pages_do_too(void)
{
    check_copies_of_cache(paged);
}

static void a_local_copy_of_pages_takes_few_copies_and_queries(void)
{
    struct cache *cache = cache_new(1);
    struct test_memory *into = test_memory_new(paged, 2);
    long queries = count_calls("cuPointerGetAttributes");

    CHECK_OK(shunt_bulk_read(&cache->value.bulk, 0, into->bulk));
    CHECK(own_copies() <= CALLS_MAX);
    CHECK(count_calls("cuPointerGetAttributes") - queries <= PAGE_COUNT / 4);
    CHECK(test_memory_holds(into, 1));
    test_memory_free(into);
    cache_free(cache);
}

/* Calls narrow the window for frames, so this asks the server only afterwards. */
static void a_connection_with_no_other_calls_takes_no_more_even_as_frames(void)
{
    setenv("SHUNT_SHARE_MEMORY", "nobody", 1);
    gpu_service_begin(NULL);

    struct cache *cache = cache_new(1);
    long copies = own_copies();
    put(&cache->value, 1, paged);
    CHECK(own_copies() - copies <= CALLS_MAX);
    CHECK(server_copies() <= CALLS_MAX);
    finish();
    cache_free(cache);
}

static void check_batches(bool are_wanted)
{
    put_new(few, few);
    get_new(few, few);
    CHECK_EQUAL(ask("cuMemcpyBatchAsync")->calls > 0, are_wanted);
    CHECK_EQUAL(count_calls("cuMemcpyBatchAsync") > 0, are_wanted);
    finish();
}

static void the_first_form_of_the_batch_call_is_used_too(void)
{
    need_standin("have an older version");
    if (CUDA_VERSION < 12080)
        test_skip("the stand-in was built with a cuda.h that has no batches");
    setenv("STANDIN_CUDA_VERSION", "12080", 1);
    gpu_service_begin(NULL);
    check_batches(true);
}

static void a_driver_with_no_batch_call_copies_page_by_page(void)
{
    need_standin("have an older version");
    setenv("STANDIN_CUDA_VERSION", "12030", 1);
    gpu_service_begin(NULL);
    check_batches(false);
}

static void no_batch_names_host_memory_that_has_another_address_on_the_gpu(void)
{
    need_standin("give host memory a second address");
    setenv("STANDIN_CUDA_HOST_ALIASES", "1", 1);
    setenv("SHUNT_SHARE_MEMORY", "nobody", 1);
    gpu_service_begin(NULL);
    check_batches(false);
}

static void a_refused_batch_is_copied_page_by_page_with_a_warning(void)
{
    need_standin("refuse a batch");
    setenv("STANDIN_CUDA_FAIL", "cuMemcpyBatchAsync", 1);
    gpu_service_begin(NULL);
    get_new(few, few);
    CHECK_CONTAINS(own_log(), "copied one by one");
    finish();
}

static void staging_works_with_a_warning_where_nothing_can_be_pinned(void)
{
    need_standin("refuse to pin");
    setenv("STANDIN_CUDA_FAIL", "cuMemHostRegister", 1);
    setenv("SHUNT_SHARE_MEMORY", "nobody", 1);
    gpu_service_begin(NULL);
    CHECK_PATH(put_new(few, few), false, few.memory, few.memory);
    CHECK_PATH(get_new(few, few), false, few.memory, few.memory);

    const char *warning = strstr(own_log(), "not pinned");
    CHECK(warning && !strstr(warning + 1, "not pinned"));
    CHECK_EQUAL(count_calls("cuMemHostUnregister"), 0);
    finish();
}

/* Managed memory is always staged. With slow copies, the GPU is what the pieces queue for. */
static void check_depth(shunt_bulk_path (*transfer)(gpu_Shape from, gpu_Shape into), uint32_t page)
{
    gpu_Shape shape = {.memory = gpu_Memory_MANAGED, .size = 12 * MIB, .page = page};

    need_standin("show its queues");
    gpu_service_begin(NULL);
    STANDIN(delay_copies)(100);
    CHECK_PATH(transfer(shape, shape), false, shape.memory, shape.memory);
    CHECK(STANDIN(deepest_queue)() >= 4);
    finish();
}

static void a_sender_keeps_four_staged_pieces_under_way(void)
{
    check_depth(put_new, 0);
}

static void a_sender_of_pages_does_too(void)
{
    check_depth(put_new, PAGE_SIZE);
}

static void a_receiver_keeps_four_staged_pieces_under_way(void)
{
    check_depth(get_new, 0);
}

static void a_receiver_of_pages_does_too(void)
{
    check_depth(get_new, PAGE_SIZE);
}

int main(int argc, char **argv)
{
    static const char *const lanes[] = {"shm", "tcp", NULL};
    static const struct test tests[] = {
        TEST(staged_pages_of_many_allocations_take_few_copies_and_queries),
        TEST(pages_that_go_to_pages_do_too),
        TEST(a_local_copy_of_pages_takes_few_copies_and_queries),
        TEST(a_connection_with_no_other_calls_takes_no_more_even_as_frames),
        TEST(the_first_form_of_the_batch_call_is_used_too),
        TEST(a_driver_with_no_batch_call_copies_page_by_page),
        TEST(no_batch_names_host_memory_that_has_another_address_on_the_gpu),
        TEST(a_refused_batch_is_copied_page_by_page_with_a_warning),
        TEST(staging_works_with_a_warning_where_nothing_can_be_pinned),
        TEST(a_sender_keeps_four_staged_pieces_under_way),
        TEST(a_sender_of_pages_does_too),
        TEST(a_receiver_keeps_four_staged_pieces_under_way),
        TEST(a_receiver_of_pages_does_too),
    };

    return RUN_TESTS(argc, argv, tests, lanes);
}
