/* cuda_ipc with pages in many allocations: how many pieces, copies and imports they take. */
#include <stdio.h>
#include <sys/resource.h>

#include "gpu/gpu_service.h"

#define CHUNK (2 * MIB)
#define PAGE (16 * KIB)

enum {
    PAGES = 2048,
    PIECES_MAX = 32,
};

/* Page after page lies in the next pool, and none touches another. With no pools, one range. */
struct cache {
    gpu_Shape shape;
    size_t pool_count, pool_size;
    CUdeviceptr *pools;
    shunt_segment *pages;
    shunt_bulk bulk;
};

/* ---- Caches ---- */

static void map_pool(const struct cache *cache, CUdeviceptr base)
{
    CUmemLocation location = {.type = CU_MEM_LOCATION_TYPE_DEVICE};
    CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED,
                                      CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                      .location = location};
    CUmemGenericAllocationHandle handle;
    CUresult result = cuMemCreate(&handle, cache->pool_size, &properties, 0);

    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        test_skip("it takes more memory than this GPU has free");
    CHECK_CUDA(result);
    CHECK_CUDA(cuMemMap(base, cache->pool_size, 0, handle, 0));
    CHECK_CUDA(cuMemRelease(handle));
    CHECK_CUDA(cuMemSetAccess(base, cache->pool_size,
                              &(CUmemAccessDesc){location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}, 1));
}

static void allocate_pools(struct cache *cache)
{
    CUdeviceptr base = 0;

    context_push(0);
    if (cache->shape.memory == gpu_Memory_CHUNKED)
        CHECK_CUDA(cuMemAddressReserve(&base, cache->pool_count * cache->pool_size, 0, 0, 0));
    for (size_t i = 0; i < cache->pool_count; i++) {
        if (base)
            map_pool(cache, cache->pools[i] = base + i * cache->pool_size);
        else
            CHECK_CUDA(cuMemAlloc(&cache->pools[i], cache->pool_size));
    }
    context_pop();
}

/* It lasts as long as the process. */
static void cache_init(struct cache *cache, gpu_Shape shape)
{
    size_t count = shape.size / shape.page, pools = shape.pools ? shape.pools : 1;
    size_t stride = (shape.pools ? 2 : 1) * (size_t)shape.page;
    size_t used = (count + pools - 1) / pools * stride;

    *cache = (struct cache){shape, pools, (used + CHUNK - 1) / CHUNK * CHUNK,
                            .pools = calloc(pools, sizeof *cache->pools),
                            .pages = calloc(count, sizeof *cache->pages)};
    CHECK(cache->pools && cache->pages);
    allocate_pools(cache);
    for (size_t i = 0; i < count; i++)
        cache->pages[i] = (shunt_segment){
            (const void *)(cache->pools[i % pools] + i / pools * stride), shape.page};
    cache->bulk = shunt_bulk_of_segments(cache->pages, count);
}

/* Each word holds its own position, so that no page can stand in for another. */
static uint64_t *image_of(const struct cache *cache, uint64_t seed)
{
    uint64_t *words = malloc(cache->shape.size);

    CHECK(words);
    for (size_t i = 0; i < cache->shape.size / sizeof *words; i++)
        words[i] = seed << 32 | i;
    return words;
}

static void copy_pages(const struct cache *cache, void *host, bool to_device)
{
    CUresult result = CUDA_SUCCESS;

    context_push(0);
    for (size_t i = 0; i < cache->bulk.segment_count && result == CUDA_SUCCESS; i++) {
        CUdeviceptr page = (CUdeviceptr)cache->pages[i].data;
        uint8_t *bytes = (uint8_t *)host + i * cache->shape.page;

        result = to_device ? cuMemcpyHtoD(page, bytes, cache->shape.page)
                           : cuMemcpyDtoH(bytes, page, cache->shape.page);
    }
    CHECK_CUDA(result);
    CHECK_CUDA(cuCtxSynchronize());
    context_pop();
}

/* ---- A server that reads into one cache ---- */

static struct cache target;

static void on_read(shunt_status status, void *rq)
{
    const gpu_Payload *payload = shunt_request_data(rq);
    shunt_bulk_path path = shunt_bulk_get_path(&payload->data);

    CHECK_OK(status);

    uint64_t *wanted = image_of(&target, payload->seed), *found = image_of(&target, 0);
    copy_pages(&target, found, false);
    CHECK(memcmp(found, wanted, target.shape.size) == 0);
    free(wanted);
    free(found);
    gpu_Service_Put_reply(rq, &(gpu_Summary){.way = shunt_str_of(path.way)});
}

static void serve_put(shunt_request *rq, const gpu_Payload *payload, void *state)
{
    (void)state;
    if (!target.pools)
        cache_init(&target, *payload->shape);
    shunt_request_set_data(rq, (void *)payload);
    CHECK_OK(shunt_bulk_read_start(&payload->data, 0, target.bulk, on_read, rq));
}

static void serve_ask(shunt_request *rq, const gpu_Question *question, void *state)
{
    (void)state;
    gpu_Service_Ask_reply(rq,
                          &(gpu_Facts){.imports = (uint64_t)count_imports(),
                                       .calls = (uint64_t)count_calls(question->function.data)});
}

static void register_handlers(shunt_server *own)
{
    CHECK_OK(gpu_Service_register(own, &(gpu_Service_handlers){.Put = serve_put, .Ask = serve_ask},
                                  NULL));
    CHECK_OK(shunt_server_set_delivery(own, "gpu.Service/Put", SHUNT_DELIVER_SIZES));
}

/* ---- Passes ---- */

static struct cache source;
static gpu_Shape into;

/* The stand-in's counts, which are all 0 on a real driver. The bytes are checked on both. */
struct costs {
    uint64_t pieces, copies, imports, queries;
};

static struct costs costs_so_far(void)
{
    struct costs costs = {.queries = (uint64_t)count_calls("cuPointerGetAttributes")};

    costs.pieces = ask("cuEventRecord")->calls;
    costs.copies = ask("cuMemcpyAsync")->calls;
    costs.copies += ask("cuMemcpyBatchAsync")->calls;
    costs.imports = ask("cuIpcOpenMemHandle")->calls;
    costs.imports += ask("cuMemImportFromShareableHandle")->calls;
    return costs;
}

static struct costs pass(void)
{
    static uint64_t seed;
    uint64_t *image = image_of(&source, ++seed);
    const gpu_Summary *summary;

    copy_pages(&source, image, true);
    free(image);

    struct costs before = costs_so_far();
    CHECK_OK(gpu_Service_Put(
        client.call, &(gpu_Payload){.data = source.bulk, .seed = seed, .shape = &into}, &summary));
    CHECK_TEXT(summary->way.data, "cuda_ipc");

    struct costs after = costs_so_far();
    CHECK(!strstr(client_explain(&client), "falls back"));
    return (struct costs){after.pieces - before.pieces, after.copies - before.copies,
                          after.imports - before.imports, after.queries - before.queries};
}

static void begin_between(const char *address, gpu_Shape from, gpu_Shape to)
{
    struct rlimit limit;

    CHECK_EQUAL(getrlimit(RLIMIT_NOFILE, &limit), 0);
    if (is_standin() && limit.rlim_max < from.pools + to.pools + 200)
        test_skip("the stand-in takes a descriptor for each allocation, and the limit is too low");
    limit.rlim_cur = limit.rlim_max;
    CHECK_EQUAL(setrlimit(RLIMIT_NOFILE, &limit), 0);
    server =
        server_start(&(struct server_spec){.address = address, .before_run = register_handlers});
    client = client_open(server.address, NULL);
    cache_init(&source, from);
    into = to;
}

/* ---- Pieces ---- */

static void check_pieces(const char *address, gpu_Memory memory, uint32_t from, uint32_t to)
{
    gpu_Shape shape = {.memory = memory, .size = PAGES * PAGE, .page = PAGE, .pools = from};
    gpu_Shape other = shape;

    other.pools = to;
    begin_between(address, shape, other);
    for (int i = 0; i < 2; i++) {
        struct costs costs = pass();

        if (!is_standin())
            continue;
        CHECK(costs.pieces <= PIECES_MAX);
        CHECK(costs.copies <= PIECES_MAX);
        CHECK_EQUAL(costs.imports, i ? 0 : source.pool_count);
        CHECK(costs.queries <= (i ? 1 : 3) * source.pool_count + PIECES_MAX);
    }
    finish();
}

static void two_legacy_allocations_at_the_sender(void)
{
    check_pieces(NULL, gpu_Memory_LEGACY, 2, 0);
}

static void two_vmm_handles_at_both_ends(void)
{
    check_pieces(NULL, gpu_Memory_CHUNKED, 2, 2);
}

static void many_legacy_allocations_at_both_ends(void)
{
    check_pieces(NULL, gpu_Memory_LEGACY, 160, 160);
}

static void many_legacy_allocations_at_the_receiver(void)
{
    check_pieces(NULL, gpu_Memory_LEGACY, 0, 160);
}

static void many_vmm_handles_at_the_sender(void)
{
    check_pieces(NULL, gpu_Memory_CHUNKED, 160, 0);
}

static void many_vmm_handles_at_both_ends_of_a_unix_socket(void)
{
    char address[200];

    snprintf(address, sizeof address, "tcp://unix:%s/socket", test_folder());
    check_pieces(address, gpu_Memory_CHUNKED, 160, 160);
}

/* ---- Imports ---- */

static void begin_with_handles(uint32_t count)
{
    gpu_Shape from = {.memory = gpu_Memory_CHUNKED, .size = count * 64, .page = 64, .pools = count};

    begin_between(NULL, from, SHAPE(.memory = gpu_Memory_LEGACY, .size = from.size, .page = 64));
}

static void check_second_pass(uint32_t handles)
{
    need_standin("count imports");
    begin_with_handles(handles);
    CHECK_EQUAL(pass().imports, handles);
    CHECK_EQUAL(pass().imports, 0);
    finish();
}

static void a_second_pass_over_1025_handles_imports_none(void)
{
    check_second_pass(1025);
}

static void a_second_pass_over_8192_handles_imports_none(void)
{
    check_second_pass(8192);
}

static void a_few_handles_too_many_cost_a_few_imports(void)
{
    setenv("SHUNT_GPU_MAPPINGS", "500", 1);
    begin_with_handles(510);
    pass();
    for (int i = 0; i < 3; i++)
        CHECK(pass().imports < 100);
    if (is_standin())
        CHECK_EQUAL(ask("")->imports, 500);
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(two_legacy_allocations_at_the_sender),
        TEST(two_vmm_handles_at_both_ends),
        TEST(many_legacy_allocations_at_both_ends),
        TEST(many_legacy_allocations_at_the_receiver),
        TEST(many_vmm_handles_at_the_sender),
        TEST(many_vmm_handles_at_both_ends_of_a_unix_socket),
        TEST(a_second_pass_over_1025_handles_imports_none),
        TEST(a_second_pass_over_8192_handles_imports_none),
        TEST(a_few_handles_too_many_cost_a_few_imports),
    };

    setenv("SHUNT_GPU_IDLE_TIMEOUT", "3600s", 1); /* the counts must hold on a slow machine */
    return RUN_TESTS(argc, argv, tests, NULL);
}
