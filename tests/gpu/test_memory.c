#include "gpu/test_memory.h"

#include <stdio.h>

#define CHUNK (2 * MIB)
#define FILLER 0xa5

void context_push(uint32_t gpu)
{
    CUcontext context;
    CUdevice device;

    CHECK_CUDA(cuInit(0));
    CHECK_CUDA(cuDeviceGet(&device, (int)gpu));
    CHECK_CUDA(cuDevicePrimaryCtxRetain(&context, device));
    CHECK_CUDA(cuCtxPushCurrent(context));
}

void context_pop(void)
{
    CUcontext context;

    CHECK_CUDA(cuCtxPopCurrent(&context));
}

void need_gpus(int count)
{
    int found;

    CHECK_CUDA(cuInit(0));
    CHECK_CUDA(cuDeviceGetCount(&found));
    if (found < count)
        test_skip("it takes more GPUs than this machine has");
}

bool is_standin(void)
{
    return dlsym(RTLD_DEFAULT, "standin_calls") != NULL;
}

void need_standin(const char *what)
{
    char reason[200];

    snprintf(reason, sizeof reason, "only the stand-in can be made to %s", what);
    if (!is_standin())
        test_skip(reason);
}

long count_calls(const char *function)
{
    __typeof__(standin_calls) *calls = dlsym(RTLD_DEFAULT, "standin_calls");

    return calls ? calls(function) : 0;
}

long count_imports(void)
{
    __typeof__(standin_imports) *imports = dlsym(RTLD_DEFAULT, "standin_imports");

    return imports ? imports() : 0;
}

/* ---- Test memory ---- */

bool is_on_gpu(gpu_Memory memory)
{
    return memory != gpu_Memory_HOST && memory != gpu_Memory_PINNED;
}

static bool is_in_chunks(gpu_Memory memory)
{
    return memory == gpu_Memory_CHUNKED || memory == gpu_Memory_PRIVATE;
}

static CUdeviceptr map_chunks(const struct test_memory *mem)
{
    CUmemLocation location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = (int)mem->shape.gpu};
    CUmemAccessDesc access = {location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = location};
    CUmemGenericAllocationHandle handle;
    CUdeviceptr base;

    if (mem->shape.memory == gpu_Memory_CHUNKED)
        properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    CHECK_CUDA(cuMemAddressReserve(&base, 2 * mem->capacity, 0, 0, 0));
    for (size_t at = 0; at < mem->capacity; at += CHUNK) {
        CHECK_CUDA(cuMemCreate(&handle, CHUNK, &properties, 0));
        CHECK_CUDA(cuMemMap(base + at, CHUNK, 0, handle, 0));
        CHECK_CUDA(cuMemRelease(handle));
    }
    CHECK_CUDA(cuMemSetAccess(base, mem->capacity, &access, 1));
    return base;
}

static void *allocate(const struct test_memory *mem)
{
    CUdeviceptr address = 0;
    void *data = NULL;

    if (mem->shape.memory == gpu_Memory_HOST)
        return malloc(mem->capacity);
    if (mem->shape.memory == gpu_Memory_VMM) {
        CHECK_OK(shunt_mem_alloc(SHUNT_CUDA(mem->shape.gpu), mem->capacity, &data));
        return data;
    }
    context_push(mem->shape.gpu);
    if (mem->shape.memory == gpu_Memory_PINNED)
        CHECK_CUDA(cuMemAllocHost(&data, mem->capacity));
    else if (mem->is_pooled)
        CHECK_CUDA(cuMemAllocAsync(&address, mem->capacity, NULL));
    else if (mem->shape.memory == gpu_Memory_LEGACY)
        CHECK_CUDA(cuMemAlloc(&address, mem->capacity));
    else if (mem->shape.memory == gpu_Memory_MANAGED)
        CHECK_CUDA(cuMemAllocManaged(&address, mem->capacity, CU_MEM_ATTACH_GLOBAL));
    else
        address = map_chunks(mem);
    context_pop();
    return data ? data : (void *)address;
}

/* Pages go backwards with gaps, but each third one follows on from the one before. */
static void scatter(struct test_memory *mem, size_t start, size_t count)
{
    size_t page = mem->shape.page;

    mem->segments = calloc(count, sizeof *mem->segments);
    CHECK(mem->segments);
    for (size_t i = 0; i < count; i++) {
        size_t slot = 2 * (count - i) + (i % 3 == 2 ? 3 : 0);
        size_t left = mem->shape.size - i * page;

        mem->segments[i] =
            (shunt_segment){mem->base + start + slot * page, left < page ? left : page};
    }
    mem->bulk = shunt_bulk_of_segments(mem->segments, count);
}

static struct test_memory *make(gpu_Shape shape, bool is_pooled, uint64_t seed)
{
    struct test_memory *mem = calloc(1, sizeof *mem);
    size_t count = shape.page ? (shape.size + shape.page - 1) / shape.page : 0;
    size_t start = is_in_chunks(shape.memory) ? CHUNK - 3001 : 3001;

    CHECK(mem);
    mem->shape = shape;
    mem->is_pooled = is_pooled;
    mem->capacity = start + (count ? (2 * count + 1) * shape.page : shape.size) + 100;
    if (is_in_chunks(shape.memory))
        mem->capacity = (mem->capacity + CHUNK - 1) / CHUNK * CHUNK;
    mem->base = allocate(mem);
    CHECK(mem->base && mem->capacity);
    mem->bulk = shunt_bulk_of(mem->base + start, shape.size);
    if (count)
        scatter(mem, start, count);
    test_memory_fill(mem, seed);
    return mem;
}

struct test_memory *test_memory_new(gpu_Shape shape, uint64_t seed)
{
    return make(shape, false, seed);
}

struct test_memory *test_memory_new_pooled(gpu_Shape shape, uint64_t seed)
{
    return make(shape, true, seed);
}

static uint8_t *image_of(const struct test_memory *mem, uint64_t seed)
{
    shunt_segment whole = {mem->bulk.data, mem->bulk.size};
    const shunt_segment *segment = mem->segments ? mem->segments : &whole;
    uint8_t *image = malloc(mem->capacity);

    CHECK(image);
    memset(image, FILLER, mem->capacity);
    for (size_t done = 0; done < mem->bulk.size; done += segment++->size) {
        uint8_t *to = image + ((const uint8_t *)segment->data - mem->base);

        for (size_t i = 0, size = segment->size; i < size; i++)
            to[i] = pattern_at(seed, done + i);
    }
    return image;
}

static void copy_whole(const struct test_memory *mem, void *to, const void *from)
{
    if (!is_on_gpu(mem->shape.memory)) {
        memcpy(to, from, mem->capacity);
        return;
    }
    context_push(mem->shape.gpu);
    CHECK_CUDA(cuMemcpy((CUdeviceptr)to, (CUdeviceptr)from, mem->capacity));
    CHECK_CUDA(cuStreamSynchronize(NULL));
    context_pop();
}

void test_memory_fill(const struct test_memory *mem, uint64_t seed)
{
    uint8_t *image = image_of(mem, seed);

    copy_whole(mem, mem->base, image);
    free(image);
}

bool test_memory_holds(const struct test_memory *mem, uint64_t seed)
{
    uint8_t *image = image_of(mem, seed), *found = malloc(mem->capacity);

    CHECK(found);
    copy_whole(mem, found, mem->base);

    bool is_same = memcmp(image, found, mem->capacity) == 0;
    free(image);
    free(found);
    return is_same;
}

static void free_by_driver(const struct test_memory *mem)
{
    CUdeviceptr base = (CUdeviceptr)mem->base;

    context_push(mem->shape.gpu);
    if (mem->shape.memory == gpu_Memory_PINNED) {
        CHECK_CUDA(cuMemFreeHost(mem->base));
    } else if (is_in_chunks(mem->shape.memory)) {
        for (size_t at = 0; at < mem->capacity; at += CHUNK)
            CHECK_CUDA(cuMemUnmap(base + at, CHUNK));
        CHECK_CUDA(cuMemAddressFree(base, 2 * mem->capacity));
    } else if (mem->is_pooled) {
        CHECK_CUDA(cuMemFreeAsync(base, NULL));
    } else {
        CHECK_CUDA(cuMemFree(base));
    }
    context_pop();
}

/* It tells peers nothing unless shunt_mem_free() does, as a careless program would. */
void test_memory_free(struct test_memory *mem)
{
    if (mem->shape.memory == gpu_Memory_HOST)
        free(mem->base);
    else if (mem->shape.memory == gpu_Memory_VMM)
        shunt_mem_free(mem->base);
    else
        free_by_driver(mem);
    free(mem->segments);
    free(mem);
}

/* ---- Gates ---- */

struct gate gate_new_on(CUstream stream, uint32_t gpu, const struct test_memory *mem, uint64_t seed)
{
    struct gate gate = {.stream = stream, .gpu = gpu, .source = test_memory_new(mem->shape, seed)};
    void *flag;

    context_push(gpu);
    CHECK_CUDA(cuMemAllocHost(&flag, sizeof *gate.flag));
    gate.flag = flag;
    *gate.flag = 0;
    CHECK_CUDA(cuEventCreate(&gate.event, CU_EVENT_DISABLE_TIMING));
    CHECK_CUDA(cuStreamWaitValue32(gate.stream, (CUdeviceptr)flag, 1, CU_STREAM_WAIT_VALUE_GEQ));
    CHECK_CUDA(cuMemcpyAsync((CUdeviceptr)mem->base, (CUdeviceptr)gate.source->base, mem->capacity,
                             gate.stream));
    CHECK_CUDA(cuEventRecord(gate.event, gate.stream));
    context_pop();
    return gate;
}

struct gate gate_new(const struct test_memory *mem, uint64_t seed)
{
    CUstream stream;

    context_push(mem->shape.gpu);
    CHECK_CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    context_pop();

    struct gate gate = gate_new_on(stream, mem->shape.gpu, mem, seed);
    gate.owns_stream = true;
    return gate;
}

void gate_open(const struct gate *gate)
{
    __atomic_store_n(gate->flag, 1, __ATOMIC_RELEASE);
}

void gate_free(struct gate *gate)
{
    gate_open(gate);
    context_push(gate->gpu);
    CHECK_CUDA(cuStreamSynchronize(gate->stream));
    CHECK_CUDA(cuEventDestroy(gate->event));
    if (gate->owns_stream)
        CHECK_CUDA(cuStreamDestroy(gate->stream));
    CHECK_CUDA(cuMemFreeHost(gate->flag));
    context_pop();
    test_memory_free(gate->source);
}
