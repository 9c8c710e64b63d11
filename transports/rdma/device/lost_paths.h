/* The paths on which a worker's message lanes have lately failed, so that new ones avoid them. */
#ifndef TRANSPORTS_RDMA_LOST_PATHS_H
#define TRANSPORTS_RDMA_LOST_PATHS_H

#include <infiniband/verbs.h>

#include "ip.h"
#include "support.h"

enum {
    RC_LOST_PATHS_MAX = 16
};

/* From a port of this host to a server's address. */
struct rc_path {
    char device[IBV_SYSFS_NAME_MAX];
    uint8_t port;
    struct in6_addr server;
};

struct rc_lost_paths {
    size_t count; /* ever */
    struct {
        struct rc_path path;
        shunt_time at;
    } of[RC_LOST_PATHS_MAX];
};

/* What is remembered against a path. Less is better, in the order of the members. */
struct rc_path_record {
    shunt_time lost_at; /* 0 if it was not */
    bool shares_an_end; /* with one that was */
};

void rc_lost_paths_add(struct rc_lost_paths *lost, const struct rc_path *path);
struct rc_path_record rc_lost_paths_record(const struct rc_lost_paths *lost,
                                           const struct rc_path *path);

/* A port's path to an address of the other family most likely leads to the same NIC. */
bool rc_paths_are_alike(const struct rc_path *one, const struct rc_path *other);

#endif
