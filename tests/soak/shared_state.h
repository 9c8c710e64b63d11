/*
 * What a group's controller and its four processes tell each other. It is shared memory, so no
 * fault cuts it off, and each member has one writer at a time. Times are shunt_now()'s.
 *
 *   steady client --- STEADY_LINK ---> steady server
 *   steady client --- TO_VICTIM -----> victim server
 *   victim client --- FROM_VICTIM ---> steady server
 */
#ifndef SOAK_SHARED_STATE_H
#define SOAK_SHARED_STATE_H

#include <stdatomic.h>

#include <shunt/shunt.h>

enum role {
    STEADY_SERVER,
    STEADY_CLIENT,
    VICTIM_SERVER,
    VICTIM_CLIENT,
    ROLES,
    STEADY_ROLES = VICTIM_SERVER
};

enum link {
    STEADY_LINK,
    TO_VICTIM,
    FROM_VICTIM,
    LINKS
};

/* A link has one call of each kind under way at most, and none has a deadline to hide a hang. */
enum work {
    SMALL_CALL,
    LARGE_CALL,
    STREAM,
    HEAP_BULK,
    REGION_BULK,
    WORKS
};

enum pace {
    RESTING, /* quiet, ahead of a sample of resource usage */
    QUIET,   /* no new calls */
    PACED,
    RUSHED /* no pauses, so that a fault falls amid calls */
};

/* One end's view of a link's Watch call. */
struct watch {
    _Atomic shunt_time began_at, ended_at;
};

struct link_state {
    char address[100];
    char failure[300]; /* why a call last failed */
    struct watch at_client, at_server;
    _Atomic shunt_time served_since[WORKS]; /* when the latest call that succeeded was started */
    _Atomic shunt_time failed_at;           /* when a call last failed, Watch included */
    _Atomic uint64_t succeeded, failed, bytes;
};

struct process_state {
    _Atomic bool is_up;
    _Atomic unsigned open_calls; /* other than Watch */
    _Atomic bool wants_usage;    /* the controller sets it, and the process clears it */
    _Atomic size_t heap;
};

struct shared_state {
    const char *lane; /* what every call must come by */
    bool has_tls;
    _Atomic enum pace pace;
    struct link_state links[LINKS];
    struct process_state processes[ROLES];
};

#define TICK (5 * SHUNT_MS)

static inline enum role server_of(enum link link)
{
    return link == TO_VICTIM ? VICTIM_SERVER : STEADY_SERVER;
}

static inline enum role client_of(enum link link)
{
    return link == FROM_VICTIM ? VICTIM_CLIENT : STEADY_CLIENT;
}

/* Each returns after SIGTERM. */
void run_server(struct shared_state *state, enum role role);
void run_client(struct shared_state *state, enum role role, uint64_t seed);

#endif
