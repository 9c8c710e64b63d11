/* The services that a plugin gets without a worker, and the loading of a memory kind with them. */
#include <stdlib.h>

#include "base/error.h"
#include "memory/kinds.h"
#include "plugin/registry.h"
#include "process/fork.h"
#include "process/settings.h"
#include "process/standard_streams.h"
#include "sched/warnings.h"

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

shunt_status memory_kind_load(const char *name, const shunt_memory_ops **ops)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static uint64_t started; /* a bit for each kind */
    const shunt_transport *transport;
    shunt_status status = transport_find(name, &transport);

    if (status != SHUNT_OK)
        return shunt_error(SHUNT_UNAVAILABLE, "%s", shunt_last_error());
    if (!transport->memory || !memory_kind_name(transport->memory->kind))
        return shunt_error(SHUNT_UNAVAILABLE, "the %s plugin brings no kind of memory", name);
    fork_block();
    pthread_mutex_lock(&lock);
    if (!(started & (uint64_t)1 << transport->memory->kind))
        transport->memory->init(&host_for_any_thread);
    started |= (uint64_t)1 << transport->memory->kind;
    pthread_mutex_unlock(&lock);
    fork_unblock();
    *ops = transport->memory;
    return SHUNT_OK;
}
