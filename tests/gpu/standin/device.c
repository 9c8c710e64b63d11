/* Initialisation, devices and contexts. */
#include <ctype.h>
#include <dlfcn.h>

#include "internal.h"

enum {
    STACK_MAX = 32,
    FUNCTIONS_MAX = 128,
};

struct machine machine = {.lock = PTHREAD_MUTEX_INITIALIZER};

static bool is_initialised, is_forked;
static char failing[400];
static struct CUctx_st primaries[GPUS_MAX];
static struct {
    const char *function;
    long count;
} calls[FUNCTIONS_MAX];

static _Thread_local CUcontext stack[STACK_MAX];
static _Thread_local unsigned depth;
static _Thread_local CUstreamCaptureMode capture_mode;

void die(const char *what)
{
    fprintf(stderr, "CUDA stand-in: %s\n", what);
    abort();
}

void forbid_to_shunt(const void *caller, const char *what)
{
    Dl_info info;

    if (dladdr(caller, &info) && strncmp(basename(info.dli_fname), "libshunt", 8) == 0)
        die(what);
}

void need_version(int version)
{
    if (machine.version < version)
        die("a function was called that a driver of this version lacks");
}

void *zeroed(size_t size)
{
    void *memory = calloc(1, size);

    if (!memory)
        die("out of host memory");
    return memory;
}

/* Whether the first `length` characters of `name` are the function's, apart from its version. */
static bool names(const char *name, size_t length, const char *function)
{
    return strcspn(function, "_") == length && strncmp(name, function, length) == 0;
}

bool must_fail(const char *function)
{
    for (const char *name = failing; *name; name += strspn(name, ",")) {
        size_t length = strcspn(name, ",");

        if (names(name, length, function))
            return true;
        name += length;
    }
    return false;
}

static void count_call(const char *function)
{
    size_t i = 0;

    while (calls[i].function && calls[i].function != function)
        i++;
    calls[i].function = function;
    calls[i].count++;
}

CUresult enter(const char *function, enum need need)
{
    if (is_forked)
        return CUDA_ERROR_NOT_INITIALIZED;
    pthread_mutex_lock(&machine.lock);
    count_call(function);
    if (!is_initialised)
        return CUDA_ERROR_NOT_INITIALIZED;
    if (need == NEED_CONTEXT && !current_context())
        return CUDA_ERROR_INVALID_CONTEXT;
    if (need != NEED_INIT && machine.is_broken)
        return CUDA_ERROR_ILLEGAL_ADDRESS;
    return must_fail(function) ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS;
}

void leave(const CUresult *entered)
{
    (void)entered;
    if (!is_forked)
        pthread_mutex_unlock(&machine.lock);
}

long standin_calls(const char *name)
{
    long count = 0;

    pthread_mutex_lock(&machine.lock);
    for (size_t i = 0; calls[i].function; i++)
        count += names(name, strlen(name), calls[i].function) ? calls[i].count : 0;
    pthread_mutex_unlock(&machine.lock);
    return count;
}

void standin_break(void)
{
    pthread_mutex_lock(&machine.lock);
    machine.is_broken = true;
    pthread_mutex_unlock(&machine.lock);
}

void standin_fail(const char *names)
{
    pthread_mutex_lock(&machine.lock);
    snprintf(failing, sizeof failing, "%s", names);
    pthread_mutex_unlock(&machine.lock);
}

/* ---- Initialisation ---- */

static const char *setting(const char *name, const char *otherwise)
{
    const char *value = getenv(name);

    return value ? value : otherwise;
}

static bool is_set(const char *name)
{
    return strcmp(setting(name, ""), "1") == 0;
}

static void add_gpu(const char *text)
{
    struct gpu *gpu = &machine.gpus[machine.gpu_count++];
    const char *uuid = strchr(text, '=');

    /* The driver writes addresses in capitals, unlike sysfs. */
    for (size_t i = 0; text[i] && text[i] != '=' && i < sizeof gpu->uuid; i++)
        gpu->uuid.bytes[i] = gpu->pci_address[i] = (char)toupper(text[i]);
    if (uuid && strlen(++uuid) != 2 * sizeof gpu->uuid)
        die("a UUID in STANDIN_CUDA_GPUS is not 32 hex digits");
    for (size_t i = 0; uuid && i < sizeof gpu->uuid; i++)
        gpu->uuid.bytes[i] = (char)strtol((char[]){uuid[2 * i], uuid[2 * i + 1], 0}, NULL, 16);
}

static void choose_visible(const char *list)
{
    char *end;

    for (int i = 0; !list && i < machine.gpu_count; i++)
        machine.visible[machine.visible_count++] = &machine.gpus[i];
    for (; list && machine.visible_count < GPUS_MAX; list = end + (*end == ',')) {
        long number = strtol(list, &end, 10);

        if (end == list || number < 0 || number >= machine.gpu_count)
            break;
        machine.visible[machine.visible_count++] = &machine.gpus[number];
    }
}

static void read_settings(void)
{
    char list[1024], *rest;

    machine.gpu_count = 0;
    snprintf(list, sizeof list, "%s", setting("STANDIN_CUDA_GPUS", "0000:3b:00.0,0000:5e:00.0"));
    for (char *item = strtok_r(list, ",", &rest); item && machine.gpu_count < GPUS_MAX;
         item = strtok_r(NULL, ",", &rest))
        add_gpu(item);
    choose_visible(getenv("CUDA_VISIBLE_DEVICES"));
    machine.is_accessible = is_set("STANDIN_CUDA_ACCESSIBLE");
    machine.has_dmabuf = is_set("STANDIN_CUDA_DMABUF");
    machine.is_ordered = is_set("STANDIN_CUDA_ORDERED");
    machine.has_no_peers = is_set("STANDIN_CUDA_NO_PEERS");
    machine.has_one_id = is_set("STANDIN_CUDA_ONE_ID");
    machine.has_host_aliases = is_set("STANDIN_CUDA_HOST_ALIASES");
    cuDriverGetVersion(&machine.version);
    snprintf(machine.fabric_folder, sizeof machine.fabric_folder, "%s",
             setting("STANDIN_CUDA_FABRIC", ""));
    snprintf(failing, sizeof failing, "%s", setting("STANDIN_CUDA_FAIL", ""));
}

static void note_fork(void)
{
    is_forked = true;
}

CUresult cuInit(unsigned flags)
{
    __attribute__((cleanup(leave))) CUresult entered = enter(__func__, NEED_INIT);

    if (is_forked || is_initialised)
        return entered;
    if (flags)
        return CUDA_ERROR_INVALID_VALUE;
    read_settings();
    if (machine.visible_count == 0)
        return CUDA_ERROR_NO_DEVICE;
    pthread_atfork(NULL, NULL, note_fork);
    is_initialised = true;
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version)
{
    const char *given = getenv("STANDIN_CUDA_VERSION");

    *version = given ? (int)strtol(given, NULL, 10) : CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name)
{
    static const struct {
        CUresult error;
        const char *name;
    } table[] = {
        {CUDA_SUCCESS, "CUDA_SUCCESS"},
        {CUDA_ERROR_INVALID_VALUE, "CUDA_ERROR_INVALID_VALUE"},
        {CUDA_ERROR_OUT_OF_MEMORY, "CUDA_ERROR_OUT_OF_MEMORY"},
        {CUDA_ERROR_NOT_INITIALIZED, "CUDA_ERROR_NOT_INITIALIZED"},
        {CUDA_ERROR_NO_DEVICE, "CUDA_ERROR_NO_DEVICE"},
        {CUDA_ERROR_INVALID_DEVICE, "CUDA_ERROR_INVALID_DEVICE"},
        {CUDA_ERROR_INVALID_CONTEXT, "CUDA_ERROR_INVALID_CONTEXT"},
        {CUDA_ERROR_ALREADY_MAPPED, "CUDA_ERROR_ALREADY_MAPPED"},
        {CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, "CUDA_ERROR_PEER_ACCESS_UNSUPPORTED"},
        {CUDA_ERROR_INVALID_HANDLE, "CUDA_ERROR_INVALID_HANDLE"},
        {CUDA_ERROR_NOT_FOUND, "CUDA_ERROR_NOT_FOUND"},
        {CUDA_ERROR_NOT_READY, "CUDA_ERROR_NOT_READY"},
        {CUDA_ERROR_ILLEGAL_ADDRESS, "CUDA_ERROR_ILLEGAL_ADDRESS"},
        {CUDA_ERROR_NOT_PERMITTED, "CUDA_ERROR_NOT_PERMITTED"},
        {CUDA_ERROR_NOT_SUPPORTED, "CUDA_ERROR_NOT_SUPPORTED"},
        {CUDA_ERROR_UNKNOWN, "CUDA_ERROR_UNKNOWN"},
    };

    *name = NULL;
    for (size_t i = 0; i < sizeof table / sizeof *table; i++)
        if (table[i].error == error)
            *name = table[i].name;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char **text)
{
    return cuGetErrorName(error, text);
}

/* ---- Devices ---- */

bool is_device(int device)
{
    return device >= 0 && device < machine.visible_count;
}

int device_of(const CUuuid *uuid)
{
    for (int i = 0; i < machine.visible_count; i++)
        if (memcmp(&machine.visible[i]->uuid, uuid, sizeof *uuid) == 0)
            return i;
    return -1;
}

bool can_reach(int device, const CUuuid *owner)
{
    for (int i = 0; i < machine.gpu_count && !machine.has_no_peers; i++)
        if (memcmp(&machine.gpus[i].uuid, owner, sizeof *owner) == 0)
            return true;
    return device_of(owner) == device;
}

CUresult cuDeviceGetCount(int *count)
{
    ENTER(NEED_INIT);
    *count = machine.visible_count;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    ENTER(NEED_INIT);
    *device = ordinal;
    return is_device(ordinal) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device)
{
    ENTER(NEED_INIT);
    snprintf(name, (size_t)size, "CUDA stand-in");
    return is_device(device) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device)
{
    ENTER(NEED_INIT);
    if (!is_device(device))
        return CUDA_ERROR_INVALID_DEVICE;
    *uuid = machine.visible[device]->uuid;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *address, int size, CUdevice device)
{
    ENTER(NEED_INIT);
    if (!is_device(device))
        return CUDA_ERROR_INVALID_DEVICE;
    snprintf(address, (size_t)size, "%s", machine.visible[device]->pci_address);
    return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer)
{
    ENTER(NEED_INIT);
    *can = device != peer && !machine.has_no_peers;
    return is_device(device) && is_device(peer) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    ENTER(NEED_INIT);
    if (!is_device(device))
        return CUDA_ERROR_INVALID_DEVICE;
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS: /* OPTION_HOST */
        *value = 1;
        return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED:
        *value = machine.fabric_folder[0] != '\0';
        return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
        *value = !machine.has_host_aliases;
        return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED:
        *value = machine.has_dmabuf;
        return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING:
        *value = machine.is_ordered ? CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER
                                    : CU_GPU_DIRECT_RDMA_WRITES_ORDERING_NONE;
        return CUDA_SUCCESS;
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuFlushGPUDirectRDMAWrites(CUflushGPUDirectRDMAWritesTarget target,
                                    CUflushGPUDirectRDMAWritesScope scope)
{
    ENTER(NEED_CONTEXT);
    (void)target, (void)scope;
    return CUDA_SUCCESS;
}

/* ---- Contexts ---- */

CUcontext current_context(void)
{
    return depth ? stack[depth - 1] : NULL;
}

static CUresult push(CUcontext context)
{
    if (!context || !context->retains || depth == STACK_MAX)
        return CUDA_ERROR_INVALID_CONTEXT;
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    ENTER(NEED_DRIVER);
    if (!is_device(device))
        return CUDA_ERROR_INVALID_DEVICE;
    *context = &primaries[device];
    primaries[device].device = device;
    primaries[device].retains++;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    ENTER(NEED_INIT);
    if (!is_device(device) || !primaries[device].retains)
        return CUDA_ERROR_INVALID_CONTEXT;
    primaries[device].retains--;
    return CUDA_SUCCESS;
}

#if CUDA_VERSION >= 13000
CUresult cuCtxCreate(CUcontext *context, CUctxCreateParams *params, unsigned flags, CUdevice device)
#else
CUresult cuCtxCreate(CUcontext *context, unsigned flags, CUdevice device)
#endif
{
    static struct CUctx_st made[GPUS_MAX];
    static size_t count;

    ENTER(NEED_DRIVER);
#if CUDA_VERSION >= 13000
    (void)params;
#endif
    if (flags || !is_device(device) || count == GPUS_MAX)
        return CUDA_ERROR_INVALID_VALUE;
    made[count] = (struct CUctx_st){.device = device, .retains = 1};
    *context = &made[count++];
    return push(*context);
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    ENTER(NEED_INIT);
    return push(context);
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    ENTER(NEED_INIT);
    if (context)
        *context = current_context();
    if (!depth)
        return CUDA_ERROR_INVALID_CONTEXT;
    depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    ENTER(NEED_INIT);
    forbid_to_shunt(CALLER, "Shunt overwrote the thread's context");
    depth -= depth > 0;
    return context ? push(context) : CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    ENTER(NEED_INIT);
    *context = current_context();
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    ENTER(NEED_CONTEXT);
    *device = current_context()->device;
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    CUstreamCaptureMode previous = capture_mode;

    ENTER(NEED_INIT);
    capture_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}
