#include "memory/kinds.h"

#include <link.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/compiler.h"
#include "base/cpu.h"
#include "base/error.h"
#include "plugin/registry.h"
#include "process/fork.h"
#include "process/log.h"
#include "process/settings.h"
#include "process/standard_streams.h"
#include "sched/warnings.h"

/* Far less than it takes to load a driver, start it and allocate. */
enum {
    ABSENCE_LASTS_US = 16
};

static const char cuda_driver[] = "libcuda.so";
static const shunt_memory_ops *_Atomic cuda;
static atomic_bool cuda_lacks_plugin;

const char *memory_kind_name(uint32_t kind)
{
    return kind == SHUNT_MEMORY_CUDA ? "cuda" : NULL;
}

static const char *get_setting(const char *name)
{
    enum setting setting = setting_named(name);

    return setting == SETTING_COUNT ? secure_getenv(name) : setting_text(setting);
}

shunt_host host_for_any_thread = {
    .size = sizeof host_for_any_thread,
    .error = shunt_error,
    .last_error = shunt_last_error,
    .system_error = error_system,
    .log = log_rationed,
    .setting = get_setting,
    .memory_kind = memory_kind,
    .reserve_standard_streams = reserve_standard_streams,
    .block_forks = fork_block,
    .unblock_forks = fork_unblock,
};

/* One thread initialises the plugin, and the others wait for that. */
static const shunt_memory_ops *load_cuda(const char *name)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    const shunt_transport *transport;

    if (transport_find(name, &transport) != SHUNT_OK)
        return NULL;
    if (!transport->memory || !memory_kind_name(transport->memory->kind)) {
        shunt_error(SHUNT_UNAVAILABLE, "the %s plugin brings no kind of memory", name);
        return NULL;
    }
    fork_block();
    pthread_mutex_lock(&lock);
    if (!cuda) {
        transport->memory->init(&host_for_any_thread);
        cuda = transport->memory;
    }
    pthread_mutex_unlock(&lock);
    fork_unblock();
    return cuda;
}

const shunt_memory_ops *memory_kind(uint32_t kind)
{
    if (!memory_kind_name(kind)) {
        shunt_error(SHUNT_INVALID_ARGUMENT, "there is no memory kind %u", kind);
        return NULL;
    }
    return cuda ? cuda : load_cuda(memory_kind_name(kind));
}

/* What this thread last saw of the loader's list. */
struct loader_cache {
    uint64_t at;
    unsigned long long loads;
    bool is_searching, has_found;
};

static int look_at_object(struct dl_phdr_info *object, size_t size, void *arg)
{
    struct loader_cache *cache = arg;
    const char *slash = strrchr(object->dlpi_name, '/');

    (void)size;
    if (!cache->is_searching && object->dlpi_adds == cache->loads)
        return 1;
    cache->is_searching = true;
    cache->loads = object->dlpi_adds;
    cache->has_found =
        strncmp(slash ? slash + 1 : object->dlpi_name, cuda_driver, strlen(cuda_driver)) == 0;
    return cache->has_found;
}

/* The loader's list takes a lock, so a thread that has just looked does not look again. */
static bool driver_has_appeared(void)
{
    static _Thread_local struct loader_cache cache;
    uint64_t now = cpu_ticks();

    if (likely(now - cache.at < ABSENCE_LASTS_US * cpu_ticks_per_us()))
        return cache.has_found;
    cache.at = now;
    cache.is_searching = false;
    fork_block();
    dl_iterate_phdr(look_at_object, &cache);
    fork_unblock();
    return cache.has_found;
}

COLD static void load_for_driver(uint32_t kind)
{
    if (!memory_kind(kind) && !atomic_exchange(&cuda_lacks_plugin, true))
        log_line(SHUNT_LOG_WARN, "this process uses CUDA, but bulk must be host memory: %s",
                 shunt_last_error());
}

const shunt_memory_ops *memory_kind_in_use(uint32_t kind)
{
    const shunt_memory_ops *ops = cuda;

    if (ops || cuda_lacks_plugin || likely(!driver_has_appeared()))
        return ops;
    load_for_driver(kind);
    return cuda;
}

bool memory_classify(const void *data, shunt_allocation *allocation)
{
    const shunt_memory_ops *ops = memory_kind_in_use(SHUNT_MEMORY_CUDA);

    *allocation = (shunt_allocation){0};
    if (ops && ops->classify(data, allocation))
        return true;
    *allocation = (shunt_allocation){0};
    return false;
}

shunt_status memory_check_known(const shunt_allocation *allocation)
{
    char why[200];

    if (likely(allocation->device != SHUNT_DEVICE_UNKNOWN))
        return SHUNT_OK;
    snprintf(why, sizeof why, "%s", shunt_last_error());
    return shunt_error(SHUNT_UNAVAILABLE,
                       "cannot tell whether memory is a GPU's or the host's, so it was left "
                       "untouched: %s",
                       why);
}

bool memory_is_at_hand(const shunt_bulk *bulk)
{
    shunt_allocation allocation;

    if (bulk->ready)
        return false;
    if (likely(!memory_kind_in_use(SHUNT_MEMORY_CUDA)))
        return true;
    for (size_t i = 0; i < bulk->segment_count; i++)
        if (bulk->segments[i].size && memory_classify(bulk->segments[i].data, &allocation))
            return false;
    return bulk->segment_count || !memory_classify(bulk->data, &allocation);
}
