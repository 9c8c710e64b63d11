#include "cuda/ipc/ipc_access.h"

/* Each gives what stands in the way, or NULL. */

static const char *against_legacy(const struct ipc_facts *facts)
{
    if (facts->host == SHUNT_MATCH_DIFFERENT)
        return "the two ends are on different hosts";
    if (facts->host != SHUNT_MATCH_SAME)
        return "the peer did not say which host it is on";
    if (facts->pid_namespace == SHUNT_MATCH_DIFFERENT)
        return "cuMemAlloc memory cannot cross PID namespaces; use shunt_mem_alloc() and a unix "
               "socket";
    if (facts->pid_namespace != SHUNT_MATCH_SAME)
        return "the peer did not say which PID namespace it is in";
    return NULL;
}

static const char *against_descriptor(const struct ipc_facts *facts)
{
    return facts->passes_descriptors ? NULL
                                     : "this memory is shared by descriptor, and no unix socket "
                                       "joins the two ends";
}

static const char *against_fabric(const struct ipc_facts *facts)
{
    if (!facts->sender.has_fabric_attribute || !facts->receiver.has_fabric_attribute)
        return "one end's GPU has no fabric handles";
    if (!facts->sender.has_imex_channel || !facts->receiver.has_imex_channel)
        return "one end can open no IMEX channel under /dev/nvidia-caps-imex-channels";
    return NULL;
}

static const char *why_not_shared(const struct ipc_facts *facts)
{
    if (facts->host == SHUNT_MATCH_DIFFERENT)
        return "between hosts, CUDA handles need SHUNT_SHARE_MEMORY=anyone at both ends, and with "
               "credentials SHUNT_REQUIRE_ENCRYPTION=no";
    if (facts->pid_namespace != SHUNT_MATCH_SAME && facts->passes_descriptors)
        return "between PID namespaces, CUDA handles need "
               "SHUNT_SHARE_MEMORY=same-user-any-container at both ends";
    return "SHUNT_SHARE_MEMORY at one end allows no CUDA handles with the other";
}

enum way ipc_access_way(const struct ipc_facts *facts, const char **why)
{
    const char *obstacles[] = {[WAY_LEGACY] = against_legacy(facts),
                               [WAY_DESCRIPTOR] = against_descriptor(facts),
                               [WAY_FABRIC] = against_fabric(facts)};

    /* A process cannot open its own handles, and needs nobody's leave to read its own memory. */
    if (facts->is_same_process)
        return WAY_POINTER;
    if (!facts->sender.shares || !facts->receiver.shares) {
        *why = why_not_shared(facts);
        return WAY_NONE;
    }
    *why = "the memory has no handle: it is managed or a pool's, or was made without one";
    for (enum way way = WAY_LEGACY; way <= WAY_FABRIC; way++) {
        if (!(facts->handles & WAY_BIT(way)))
            continue;
        if (!obstacles[way] && !(facts->failed & WAY_BIT(way)))
            return way;
        *why =
            obstacles[way] ? obstacles[way] : "the receiver has failed to open this GPU's memory";
    }
    return WAY_NONE;
}

const char *way_name(enum way way)
{
    static const char *const names[] = {"nothing", "its pointer", "a legacy handle", "a descriptor",
                                        "a fabric handle"};

    return names[way];
}
