/* One lane's processes, as the controller that starts them sees them. */
#ifndef SOAK_GROUP_H
#define SOAK_GROUP_H

#include "soak/lane.h"
#include "soak/resource_usage.h"
#include "soak/tally.h"

enum {
    USAGE_SAMPLES = 5,
    FIRST_PORT = 7100, /* each watched link has its own, and then each replica */
    /* Every server's limits. The steady load fits in them, and a burst does not. */
    MAX_CALLS = 64,
    MAX_BUFFERED = 16 << 20,
    BULK_BUDGET = 16 << 20
};

/* Shared with the first process, which reports it. */
struct group {
    const struct lane *lane;
    uint64_t random;
    unsigned faults;
    shunt_time keepalive;
    char folder[32];   /* for keys and sockets */
    const char *doing; /* the fault under way */
    bool has_finished;
    int client_network, server_network, shared_descriptor;
    unsigned generation; /* of the certificate */
    pid_t pids[ROLES];
    struct shared_state *shared; /* mapped only in the controller */
    struct resource_usage samples[USAGE_SAMPLES][STEADY_ROLES];
    struct tally tally;
};

void group_start(struct group *group, enum role role);
void group_signal(struct group *group, enum role role, int number);

/* Sends SIGKILL, SIGTERM, or with 0 nothing, and waits for the end that should follow. */
void group_end(struct group *group, enum role role, int number);

/* Sleeps a moment. Fails if a process has died, or if it is a hang to be waiting since `since`. */
void group_wait(struct group *group, shunt_time since, const char *what);

#define AWAIT(group, condition) \
    for (shunt_time await_since = monotonic_now(); !(condition);) \
    group_wait(group, await_since, #condition)

void group_sleep_up_to(struct group *group, shunt_time longest);

#endif
