#include "rdma/endpoint/gids.h"

#include <string.h>

enum {
    ENTRIES_MAX = 512 /* in use, on all of a device's ports */
};

static bool matches(const struct ibv_gid_entry *entry, const struct in6_addr *address, int ifindex)
{
    return !address || (memcmp(&entry->gid, address, sizeof *address) == 0 &&
                        entry->ndev_ifindex == (uint32_t)ifindex);
}

bool rc_gid_find(const struct rc_context *context, struct ibv_context *verbs, uint8_t port,
                 const struct in6_addr *address, int ifindex, struct ibv_gid_entry *found)
{
    struct ibv_gid_entry entries[ENTRIES_MAX], *best = NULL;
    ssize_t count = ibv_query_gid_table(verbs, entries, ENTRIES_MAX, 0);

    for (ssize_t i = 0; i < count; i++) {
        struct ibv_gid_entry *entry = &entries[i];

        if (entry->port_num == port && matches(entry, address, ifindex) &&
            (context->gid_index < 0 || entry->gid_index == (uint32_t)context->gid_index) &&
            (!best || entry->gid_type > best->gid_type))
            best = entry;
    }
    if (best)
        *found = *best;
    return best != NULL;
}

const char *rc_gid_type_text(uint32_t type)
{
    static const char *const types[] = {"InfiniBand", "RoCE v1", "RoCE v2"};

    return type < sizeof types / sizeof *types ? types[type] : "unknown";
}
