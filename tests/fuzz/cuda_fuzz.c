/*
 * What the cuda plugin takes from a peer: wishes, tickets and notes, with their handles and
 * descriptors. It runs on the stand-in. See plugins/plugin_rig.h.
 */
#include <pthread.h>
#include <semaphore.h>

#include "cuda/ipc/local_grants.h"
#include "cuda/retire.h"
#include "fuzz/plugins/plugin_rig.h"
#include "gpu/standin/standin.h"
#include "memory/kinds.h"

const char fuzzer_name[] = "cuda";

enum {
    MODE_ONE_PROCESS = MODE_FOR_DEVICE,
    GRANULE = 2 << 20,
    CHUNKS = 36,             /* more than a receiver parks descriptors for */
    ROOM = GRANULE / PIECES, /* for a piece */
    GAP = 4096,
};

_Static_assert(GAP + BUFFER_SIZE_MAX < ROOM, "it fits");

/* Of a source. A sink's kind is only its GPU. */
enum kind {
    KIND_LEGACY,
    KIND_LEGACY_ON_SECOND_GPU,
    KIND_VMM,
    KIND_CHUNKS,
};

static CUcontext contexts[2];
static CUdeviceptr legacy[2], chunks, sinks[2];
static pid_t other_thread;

/* ---- Two processes in one ---- */

const struct process_id *__wrap_own_process(void);

const struct process_id *__wrap_own_process(void)
{
    static const struct process_id ids[] = {{{0}}, {{1}}};

    return &ids[plugin_rig_mode & MODE_ONE_PROCESS ? SERVER : ends_acting];
}

static void *stay(void *has_started)
{
    other_thread = gettid();
    sem_post(has_started);
    for (;;)
        pause();
    return NULL;
}

/*
 * The stand-in opens a handle through /proc, and refuses this process's own. A thread's id passes
 * for another process's, and no input can name a process that really is another.
 */
static CUresult open_handle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags)
{
    memcpy(handle.reserved + offsetof(struct legacy_handle, pid), &other_thread, sizeof(int32_t));
    return cuIpcOpenMemHandle(address, handle, flags);
}

/* ---- Memory, which lasts ---- */

static void must(CUresult result)
{
    REQUIRE(result == CUDA_SUCCESS);
}

static void fill_with_secrets(CUdeviceptr granule)
{
    must(cuMemsetD8(granule, SECRET_BYTE, GRANULE));
    must(cuCtxSynchronize());
}

static void map_chunk(CUdeviceptr address)
{
    CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED,
                                      CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                      .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle handle;

    must(cuMemCreate(&handle, GRANULE, &properties, 0));
    must(cuMemMap(address, GRANULE, 0, handle, 0));
    must(cuMemRelease(handle));
    must(cuMemSetAccess(address, GRANULE, &access, 1));
    fill_with_secrets(address);
}

static void allocate_all(void)
{
    must(cuInit(0));
    for (int gpu = 1; gpu >= 0; gpu--) {
        must(cuDevicePrimaryCtxRetain(&contexts[gpu], gpu));
        must(cuCtxPushCurrent(contexts[gpu]));
        must(cuMemAlloc(&legacy[gpu], GRANULE));
        must(cuMemAlloc(&sinks[gpu], GRANULE));
        fill_with_secrets(legacy[gpu]);
    }
    must(cuMemAddressReserve(&chunks, (size_t)CHUNKS * GRANULE, 0, 0, 0));
    for (size_t i = 0; i < CHUNKS; i++)
        map_chunk(chunks + i * GRANULE);
}

static void lay_out(struct buffer *buffer, unsigned shape, size_t size, CUdeviceptr base,
                    size_t chunk_count)
{
    size_t count = buffer->span.count = shape_segments(shape, size);

    for (size_t i = 0; i < count; i++) {
        size_t from = i * size / count;
        const void *data = (const void *)(base + i % chunk_count * GRANULE + from);

        buffer->segments[i] = (shunt_segment){data, (i + 1) * size / count - from};
        buffer->allocations[i] = (shunt_allocation){0};
        REQUIRE(shunt_plugin.memory->classify(data, &buffer->allocations[i]));
    }
}

void memory_make_source(struct buffer *source, unsigned shape, unsigned piece)
{
    enum kind kind = shape_kind(shape);

    lay_out(source, shape, shape_size(shape),
            (kind < KIND_VMM ? legacy[kind] : chunks) + (size_t)piece * ROOM + GAP,
            kind == KIND_CHUNKS ? CHUNKS : 1);
}

void memory_make_sink(struct buffer *sink, unsigned shape, size_t size, unsigned piece)
{
    lay_out(sink, shape, size, sinks[shape_kind(shape) % 2] + (size_t)piece * ROOM, 1);
}

void memory_copy(void *to, const void *from, size_t size)
{
    REQUIRE(shunt_plugin.memory->copy_now(to, from, size) == SHUNT_OK);
}

/* ---- The device ---- */

static void set_up(void)
{
    shunt_allocation allocation = {0};
    pthread_t thread;
    sem_t has_started;

    sem_init(&has_started, 0, 0);
    REQUIRE(pthread_create(&thread, NULL, stay, &has_started) == 0 && pthread_detach(thread) == 0);
    while (sem_wait(&has_started) != 0)
        continue;
    allocate_all();
    shunt_plugin.memory->init(&host_for_any_thread);
    REQUIRE(shunt_plugin.memory->classify((const void *)chunks, &allocation));
    driver.cuIpcOpenMemHandle = open_handle;
}

void device_open(void)
{
    if (!other_thread)
        set_up();
}

bool device_progress(void)
{
    return false;
}

/* A thread of the plugin's closes views. */
void device_check_idle(void)
{
    for (uint32_t index = 0; index < 2; index++) {
        struct gpu *gpu;

        REQUIRE(gpu_get(index, &gpu) == SHUNT_OK);
        retire_wait(gpu);
    }
    REQUIRE(standin_imports() == 0);
}

void device_close(void)
{
    device_check_idle();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    plugin_rig_play((shunt_bytes){data, size});
    return 0;
}
