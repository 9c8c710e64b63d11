/* One lane's four processes and their networks, as the controller that starts them sees them. */
#ifndef SOAK_GROUP_H
#define SOAK_GROUP_H

#include "soak/resource_usage.h"

enum {
    FAULTS_MAX = 20000, /* for one group */
    USAGE_SAMPLES = 5   /* each after an equal share of the faults */
};

struct lane {
    const char *name;
    const char *setting, *reported; /* for SHUNT_LANES, and from shunt_request_lane() */
    const char *host;               /* NULL for a unix socket */
    bool is_routed;                 /* clients and servers have a router between them */
    bool has_tls;
    bool needs_rig;
};

enum delay {
    CLIENT_SEES_KILL,
    SERVER_SEES_KILL,
    CLIENT_SEES_PARTITION,
    SERVER_SEES_PARTITION,
    SERVICE_RESUMES,
    DELAYS
};

struct series {
    unsigned count;
    shunt_time values[2 * FAULTS_MAX];
};

/* Shared with the first process, which reports it. */
struct group {
    const struct lane *lane;
    uint64_t random;
    unsigned faults, faults_done;
    shunt_time keepalive;
    const char *doing; /* the fault under way */
    int client_network, router_network, server_network;
    pid_t pids[ROLES];
    struct shared_state shared;
    struct series delays[DELAYS];
    struct resource_usage samples[USAGE_SAMPLES][STEADY_ROLES];
};

/* Makes the networks and starts all four. Keys and sockets go in `folder`. */
void group_open(struct group *group, const char *folder);

/* Has all four exit, which they must do well. */
void group_close(struct group *group);

void group_start(struct group *group, enum role role);
void group_signal(struct group *group, enum role role, int number);

/* Waits for the end that `number`, SIGKILL or SIGTERM, should bring. */
void group_reap(struct group *group, enum role role, int number);

/* Drops, or passes again, every packet of the victims' links. */
void group_partition(struct group *group, bool is_cut);

/* Sleeps a moment. Fails if a process has died, or if it is a hang to be waiting since `since`. */
void group_wait(struct group *group, shunt_time since, const char *what);

#define AWAIT(group, condition) \
    for (shunt_time await_since = shunt_now(); !(condition);) \
    group_wait(group, await_since, #condition)

/* faults.c: inflicts them all, and fails on a hang or on a call that need not have failed. */
void inflict_faults(struct group *group);

/* report.c: prints the tables, and returns whether nothing grew. */
bool report(struct group *groups, size_t count);

#endif
