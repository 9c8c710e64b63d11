#include "cuda/driver.h"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>

#include "cuda/threads.h"

#define LIBRARY "libcuda.so.1"
#define IMEX_CHANNELS "/dev/nvidia-caps-imex-channels/channel*"

#define TEXT_OF(name) #name
#define DRIVER_SYMBOL(name) {TEXT_OF(name), offsetof(struct driver, name)},

struct driver driver;
shunt_host *process_host;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool is_loaded;
static atomic_int gpu_count; /* 0 until the driver has been started */
static struct gpu gpus[GPUS_MAX];

/* Forks do not wait for the lock, since starting the driver takes seconds. */
static void reset_lock(void)
{
    pthread_mutex_init(&lock, NULL);
}

__attribute__((constructor)) static void install_fork_handler(void)
{
    pthread_atfork(NULL, NULL, reset_lock);
}

/* ---- Loading ---- */

static void *open_library(int flags)
{
    block_forks(process_host);
    void *library = dlopen(LIBRARY, RTLD_NOW | flags);
    unblock_forks(process_host);
    return library;
}

static void take_if_since(void *library, int since, const char *name, void *member)
{
    int version = 0;

    driver.cuDriverGetVersion(&version);

    void *function = version >= since ? dlsym(library, name) : NULL;
    memcpy(member, &function, sizeof function);
}

static shunt_status take_functions(void *library)
{
    static const struct {
        const char *name;
        size_t offset;
    } symbols[] = {DRIVER_FUNCTIONS(DRIVER_SYMBOL)};

    for (size_t i = 0; i < sizeof symbols / sizeof *symbols; i++) {
        void *function = dlsym(library, symbols[i].name);

        if (!function)
            return process_host->error(SHUNT_UNAVAILABLE,
                                       LIBRARY " lacks %s; install a driver for CUDA 12 or later",
                                       symbols[i].name);
        memcpy((char *)&driver + symbols[i].offset, &function, sizeof function);
    }
    take_if_since(library, 12050, "cuCtxRecordEvent", &driver.record_context);
    take_if_since(library, 12080, "cuMemcpyBatchAsync", &driver.copy_batch_v1);
    take_if_since(library, 13000, "cuMemcpyBatchAsync_v2", &driver.copy_batch_v2);
    is_loaded = true;
    return SHUNT_OK;
}

/* The library stays for good: the driver does not survive being unloaded. */
static shunt_status adopt(void *library)
{
    pthread_mutex_lock(&lock);

    shunt_status status = is_loaded ? SHUNT_OK : take_functions(library);
    pthread_mutex_unlock(&lock);
    return status;
}

static int read_load_count(struct dl_phdr_info *info, size_t size, void *count)
{
    (void)size;
    *(unsigned long long *)count = info->dlpi_adds;
    return 1;
}

bool driver_is_loaded(void)
{
    static atomic_ullong absent_at;
    unsigned long long loads = 0;

    if (likely(is_loaded))
        return true;
    /* Even RTLD_NOLOAD searches the file system, so look only after some library was loaded. */
    block_forks(process_host);
    dl_iterate_phdr(read_load_count, &loads);
    unblock_forks(process_host);
    if (loads == absent_at)
        return false;

    void *library = open_library(RTLD_NOLOAD);
    if (library && adopt(library) == SHUNT_OK)
        return true;
    if (library)
        process_host->log(SHUNT_LOG_WARN, "GPU memory cannot be told from the host's: %s",
                          process_host->last_error());
    absent_at = loads;
    return false;
}

bool driver_is_started(void)
{
    int count;

    return gpu_count || (driver_is_loaded() && driver.cuDeviceGetCount(&count) == CUDA_SUCCESS);
}

static shunt_status load(void)
{
    if (is_loaded)
        return SHUNT_OK;

    void *library = open_library(0);
    if (!library)
        return process_host->error(SHUNT_UNAVAILABLE, "there is no CUDA driver: %s", dlerror());
    return adopt(library);
}

static const char *remedy_for(CUresult result)
{
    switch (result) {
    case CUDA_ERROR_NOT_INITIALIZED:
        return "; a child forked after CUDA was started must exec before it uses a GPU";
    case CUDA_ERROR_STUB_LIBRARY:
        return "; that is the toolkit's stub, so take its folder off the library path";
    case CUDA_ERROR_NO_DEVICE:
        return "; see nvidia-smi and CUDA_VISIBLE_DEVICES";
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_FAILED:
        return "; after such a fault the process cannot use CUDA any more";
    default:
        return "";
    }
}

shunt_status driver_check(CUresult result, const char *call)
{
    const char *name = NULL;

    if (likely(result == CUDA_SUCCESS))
        return SHUNT_OK;

    shunt_status status =
        result == CUDA_ERROR_OUT_OF_MEMORY ? SHUNT_RESOURCE_EXHAUSTED : SHUNT_UNAVAILABLE;
    driver.cuGetErrorName(result, &name);
    process_host->error(status, "%s failed with %s (%d)%s", call, name ? name : "an error",
                        (int)result, remedy_for(result));
    return status;
}

/* ---- GPUs ---- */

static shunt_status list_gpus(void)
{
    int count = 0;
    shunt_status status = driver_check(driver.cuInit(0), "cuInit");

    if (status == SHUNT_OK)
        status = driver_check(driver.cuDeviceGetCount(&count), "cuDeviceGetCount");
    count = count < GPUS_MAX ? count : GPUS_MAX;
    for (int i = 0; i < count && status == SHUNT_OK; i++) {
        gpus[i].ordinal = i;
        status = driver_check(driver.cuDeviceGet(&gpus[i].device, i), "cuDeviceGet");
        if (status == SHUNT_OK)
            status = driver_check(driver.cuDeviceGetUuid_v2(&gpus[i].uuid, gpus[i].device),
                                  "cuDeviceGetUuid");
        gpus[i].shares_host_addresses =
            gpu_attribute(&gpus[i], CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM);
    }
    if (status != SHUNT_OK)
        return status;
    threads_stop_at_exit();
    gpu_count = count;
    return SHUNT_OK;
}

static shunt_status start(void)
{
    if (likely(gpu_count))
        return SHUNT_OK;

    keep_off_standard_streams(process_host);

    shunt_status status = load();
    if (status != SHUNT_OK)
        return status;
    pthread_mutex_lock(&lock);
    status = gpu_count ? SHUNT_OK : list_gpus();
    pthread_mutex_unlock(&lock);
    return status;
}

shunt_status gpu_get(uint32_t ordinal, struct gpu **gpu)
{
    shunt_status status = start();

    if (status != SHUNT_OK)
        return status;
    if (ordinal >= (uint32_t)gpu_count) {
        process_host->error(SHUNT_UNAVAILABLE,
                            "there is no GPU %u: this process sees %d (see CUDA_VISIBLE_DEVICES)",
                            ordinal, gpu_count);
        return SHUNT_UNAVAILABLE;
    }
    *gpu = &gpus[ordinal];
    return SHUNT_OK;
}

shunt_status gpu_find(const CUuuid *uuid, struct gpu **gpu)
{
    char text[UUID_TEXT_SIZE];
    shunt_status status = start();

    if (status != SHUNT_OK)
        return status;
    for (int i = 0; i < gpu_count; i++) {
        if (memcmp(&gpus[i].uuid, uuid, sizeof *uuid) == 0) {
            *gpu = &gpus[i];
            return SHUNT_OK;
        }
    }
    process_host->error(SHUNT_UNAVAILABLE,
                        "this process does not see %s (see CUDA_VISIBLE_DEVICES)",
                        uuid_text(uuid, text));
    return SHUNT_UNAVAILABLE;
}

int gpu_attribute(const struct gpu *gpu, CUdevice_attribute attribute)
{
    int value = 0;

    return driver.cuDeviceGetAttribute(&value, attribute, gpu->device) == CUDA_SUCCESS ? value : 0;
}

bool imex_channel_opens(void)
{
    bool opens = false;
    glob_t found;

    if (glob(IMEX_CHANNELS, GLOB_NOSORT, NULL, &found) == 0)
        for (size_t i = 0; i < found.gl_pathc && !opens; i++)
            opens = eaccess(found.gl_pathv[i], R_OK | W_OK) == 0;
    globfree(&found);
    return opens;
}

const char *uuid_text(const CUuuid *uuid, char text[UUID_TEXT_SIZE])
{
    char *at = stpcpy(text, "GPU");

    for (size_t i = 0; i < sizeof uuid->bytes; i++) {
        if (i == 0 || (i >= 4 && i <= 10 && i % 2 == 0))
            *at++ = '-';
        at += snprintf(at, 3, "%02x", (uint8_t)uuid->bytes[i]);
    }
    return text;
}

/* ---- Contexts ---- */

/* Two threads may both retain it. It is the same context, and is never released. */
static shunt_status retain_context(struct gpu *gpu)
{
    CUcontext context;

    keep_off_standard_streams(process_host);
    shunt_status status = driver_check(driver.cuDevicePrimaryCtxRetain(&context, gpu->device),
                                       "cuDevicePrimaryCtxRetain");

    if (status == SHUNT_OK)
        gpu->context = context;
    return status;
}

/* In any other mode, a query or a wait would spoil a graph that some thread is capturing. */
static void relax_capture(struct gpu_scope *scope)
{
    scope->capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    driver.cuThreadExchangeStreamCaptureMode(&scope->capture_mode);
}

shunt_status gpu_context(struct gpu *gpu, CUcontext *context)
{
    shunt_status status = gpu->context ? SHUNT_OK : retain_context(gpu);

    *context = gpu->context;
    return status;
}

CUcontext thread_context(void)
{
    CUcontext context;

    return driver.cuCtxGetCurrent(&context) == CUDA_SUCCESS ? context : NULL;
}

shunt_status context_enter(CUcontext context, struct gpu_scope *scope)
{
    shunt_status status = driver_check(driver.cuCtxPushCurrent(context), "cuCtxPushCurrent");

    if (status == SHUNT_OK)
        relax_capture(scope);
    return status;
}

shunt_status gpu_enter(struct gpu *gpu, struct gpu_scope *scope)
{
    CUcontext context;
    shunt_status status = gpu_context(gpu, &context);

    return status == SHUNT_OK ? context_enter(context, scope) : status;
}

void gpu_leave(struct gpu_scope *scope)
{
    CUcontext popped;

    driver.cuThreadExchangeStreamCaptureMode(&scope->capture_mode);
    driver.cuCtxPopCurrent(&popped);
}

/* A context on a GPU that the program does not use would take much of that GPU's memory. */
static struct gpu *gpu_in_use(void)
{
    for (int i = 0; i < gpu_count; i++)
        if (gpus[i].context)
            return &gpus[i];
    return &gpus[0];
}

shunt_status any_context(CUcontext *context)
{
    *context = thread_context();
    if (*context)
        return SHUNT_OK;

    shunt_status status = start();
    return status == SHUNT_OK ? gpu_context(gpu_in_use(), context) : status;
}

CUresult event_check(CUevent event, bool wait)
{
    CUresult (*check)(CUevent) = wait ? driver.cuEventSynchronize : driver.cuEventQuery;
    struct gpu_scope scope;

    relax_capture(&scope);

    CUresult result = check(event);
    driver.cuThreadExchangeStreamCaptureMode(&scope.capture_mode);
    if (result == CUDA_ERROR_INVALID_CONTEXT && start() == SHUNT_OK &&
        gpu_enter(gpu_in_use(), &scope) == SHUNT_OK) {
        result = check(event);
        gpu_leave(&scope);
    }
    return result;
}
