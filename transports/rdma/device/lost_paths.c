#include "rdma/device/lost_paths.h"

#define MEMORY (60 * SHUNT_SECOND)

static bool share_port(const struct rc_path *one, const struct rc_path *other)
{
    return one->port == other->port && strcmp(one->device, other->device) == 0;
}

static bool share_server(const struct rc_path *one, const struct rc_path *other)
{
    return IN6_ARE_ADDR_EQUAL(&one->server, &other->server);
}

bool rc_paths_are_alike(const struct rc_path *one, const struct rc_path *other)
{
    return share_port(one, other) &&
           (share_server(one, other) ||
            IN6_IS_ADDR_V4MAPPED(&one->server) != IN6_IS_ADDR_V4MAPPED(&other->server));
}

void rc_lost_paths_add(struct rc_lost_paths *lost, const struct rc_path *path)
{
    size_t at = lost->count++ % RC_LOST_PATHS_MAX;

    lost->of[at].path = *path;
    lost->of[at].at = monotonic_time();
}

struct rc_path_record rc_lost_paths_record(const struct rc_lost_paths *lost,
                                           const struct rc_path *path)
{
    struct rc_path_record record = {0};
    shunt_time now = lost->count > 0 ? monotonic_time() : 0;

    for (size_t i = 0; i < min_size(lost->count, RC_LOST_PATHS_MAX); i++) {
        const struct rc_path *other = &lost->of[i].path;

        if (now - lost->of[i].at > MEMORY)
            continue;
        record.shares_an_end |= share_port(path, other) || share_server(path, other);
        if (rc_paths_are_alike(path, other) && lost->of[i].at > record.lost_at)
            record.lost_at = lost->of[i].at;
    }
    return record;
}
