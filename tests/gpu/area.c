#include "gpu/area.h"

#include <dlfcn.h>
#include <stdio.h>

#include "gpu/standin/standin.h"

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

/* ---- Areas ---- */

bool is_on_gpu(gpu_Memory memory)
{
    return memory != gpu_Memory_HOST && memory != gpu_Memory_PINNED;
}

static bool is_in_chunks(gpu_Memory memory)
{
    return memory == gpu_Memory_CHUNKED || memory == gpu_Memory_PRIVATE;
}

static CUdeviceptr map_chunks(const struct area *area)
{
    CUmemLocation location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = (int)area->shape.gpu};
    CUmemAccessDesc access = {location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = location};
    CUmemGenericAllocationHandle handle;
    CUdeviceptr base;

    if (area->shape.memory == gpu_Memory_CHUNKED)
        properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    CHECK_CUDA(cuMemAddressReserve(&base, 2 * area->capacity, 0, 0, 0));
    for (size_t at = 0; at < area->capacity; at += CHUNK) {
        CHECK_CUDA(cuMemCreate(&handle, CHUNK, &properties, 0));
        CHECK_CUDA(cuMemMap(base + at, CHUNK, 0, handle, 0));
        CHECK_CUDA(cuMemRelease(handle));
    }
    CHECK_CUDA(cuMemSetAccess(base, area->capacity, &access, 1));
    return base;
}

static void *allocate(const struct area *area)
{
    CUdeviceptr address = 0;
    void *data = NULL;

    if (area->shape.memory == gpu_Memory_HOST)
        return malloc(area->capacity);
    if (area->shape.memory == gpu_Memory_VMM) {
        CHECK_OK(shunt_mem_alloc(SHUNT_CUDA(area->shape.gpu), area->capacity, &data));
        return data;
    }
    context_push(area->shape.gpu);
    if (area->shape.memory == gpu_Memory_PINNED)
        CHECK_CUDA(cuMemAllocHost(&data, area->capacity));
    else if (area->shape.memory == gpu_Memory_LEGACY)
        CHECK_CUDA(cuMemAlloc(&address, area->capacity));
    else if (area->shape.memory == gpu_Memory_MANAGED)
        CHECK_CUDA(cuMemAllocManaged(&address, area->capacity, CU_MEM_ATTACH_GLOBAL));
    else
        address = map_chunks(area);
    context_pop();
    return data ? data : (void *)address;
}

/* Pages go backwards with gaps, but each third one follows on from the one before. */
static void scatter(struct area *area, size_t start, size_t count)
{
    size_t page = area->shape.page;

    area->segments = calloc(count, sizeof *area->segments);
    CHECK(area->segments);
    for (size_t i = 0; i < count; i++) {
        size_t slot = 2 * (count - i) + (i % 3 == 2 ? 3 : 0);
        size_t left = area->shape.size - i * page;

        area->segments[i] =
            (shunt_segment){area->base + start + slot * page, left < page ? left : page};
    }
    area->bulk = shunt_bulk_of_segments(area->segments, count);
}

struct area *area_new(gpu_Shape shape, uint64_t seed)
{
    struct area *area = calloc(1, sizeof *area);
    size_t count = shape.page ? (shape.size + shape.page - 1) / shape.page : 0;
    size_t start = is_in_chunks(shape.memory) ? CHUNK - 3001 : 3001;

    CHECK(area);
    area->shape = shape;
    area->capacity = start + (count ? (2 * count + 1) * shape.page : shape.size) + 100;
    if (is_in_chunks(shape.memory))
        area->capacity = (area->capacity + CHUNK - 1) / CHUNK * CHUNK;
    area->base = allocate(area);
    CHECK(area->base && area->capacity);
    area->bulk = shunt_bulk_of(area->base + start, shape.size);
    if (count)
        scatter(area, start, count);
    area_fill(area, seed);
    return area;
}

static uint8_t *image_of(const struct area *area, uint64_t seed)
{
    shunt_segment whole = {area->bulk.data, area->bulk.size};
    const shunt_segment *segment = area->segments ? area->segments : &whole;
    uint8_t *image = malloc(area->capacity);

    CHECK(image);
    memset(image, FILLER, area->capacity);
    for (size_t done = 0; done < area->bulk.size; done += segment++->size) {
        uint8_t *to = image + ((const uint8_t *)segment->data - area->base);

        for (size_t i = 0, size = segment->size; i < size; i++)
            to[i] = pattern_at(seed, done + i);
    }
    return image;
}

static void copy_whole(const struct area *area, void *to, const void *from)
{
    if (!is_on_gpu(area->shape.memory)) {
        memcpy(to, from, area->capacity);
        return;
    }
    context_push(area->shape.gpu);
    CHECK_CUDA(cuMemcpy((CUdeviceptr)to, (CUdeviceptr)from, area->capacity));
    CHECK_CUDA(cuStreamSynchronize(NULL));
    context_pop();
}

void area_fill(const struct area *area, uint64_t seed)
{
    uint8_t *image = image_of(area, seed);

    copy_whole(area, area->base, image);
    free(image);
}

bool area_holds(const struct area *area, uint64_t seed)
{
    uint8_t *image = image_of(area, seed), *found = malloc(area->capacity);

    CHECK(found);
    copy_whole(area, found, area->base);

    bool is_same = memcmp(image, found, area->capacity) == 0;
    free(image);
    free(found);
    return is_same;
}

static void free_by_driver(const struct area *area)
{
    CUdeviceptr base = (CUdeviceptr)area->base;

    context_push(area->shape.gpu);
    if (area->shape.memory == gpu_Memory_PINNED) {
        CHECK_CUDA(cuMemFreeHost(area->base));
    } else if (is_in_chunks(area->shape.memory)) {
        for (size_t at = 0; at < area->capacity; at += CHUNK)
            CHECK_CUDA(cuMemUnmap(base + at, CHUNK));
        CHECK_CUDA(cuMemAddressFree(base, 2 * area->capacity));
    } else {
        CHECK_CUDA(cuMemFree(base));
    }
    context_pop();
}

/* It tells peers nothing unless shunt_mem_free() does, as a careless program would. */
void area_free(struct area *area)
{
    if (area->shape.memory == gpu_Memory_HOST)
        free(area->base);
    else if (area->shape.memory == gpu_Memory_VMM)
        shunt_mem_free(area->base);
    else
        free_by_driver(area);
    free(area->segments);
    free(area);
}

/* ---- Gates ---- */

struct gate gate_new(const struct area *area, uint64_t seed)
{
    struct gate gate = {.source = area_new(area->shape, seed)};
    void *flag;

    context_push(area->shape.gpu);
    CHECK_CUDA(cuMemAllocHost(&flag, sizeof *gate.flag));
    gate.flag = flag;
    *gate.flag = 0;
    CHECK_CUDA(cuStreamCreate(&gate.stream, CU_STREAM_NON_BLOCKING));
    CHECK_CUDA(cuEventCreate(&gate.event, CU_EVENT_DISABLE_TIMING));
    CHECK_CUDA(cuStreamWaitValue32(gate.stream, (CUdeviceptr)flag, 1, CU_STREAM_WAIT_VALUE_GEQ));
    CHECK_CUDA(cuMemcpyAsync((CUdeviceptr)area->base, (CUdeviceptr)gate.source->base,
                             area->capacity, gate.stream));
    CHECK_CUDA(cuEventRecord(gate.event, gate.stream));
    context_pop();
    return gate;
}

void gate_open(const struct gate *gate)
{
    __atomic_store_n(gate->flag, 1, __ATOMIC_RELEASE);
}

void gate_free(struct gate *gate)
{
    gate_open(gate);
    context_push(gate->source->shape.gpu);
    CHECK_CUDA(cuStreamSynchronize(gate->stream));
    CHECK_CUDA(cuEventDestroy(gate->event));
    CHECK_CUDA(cuStreamDestroy(gate->stream));
    CHECK_CUDA(cuMemFreeHost(gate->flag));
    context_pop();
    area_free(gate->source);
}
