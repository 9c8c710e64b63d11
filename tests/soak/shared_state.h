/*
 * What a group's controller and its processes tell each other. It is shared memory, so no fault
 * cuts it off. Times are monotonic_now()'s.
 *
 *   steady client --- STEADY_LINK ----------> steady server <--- the client of a burst
 *   steady client --- TO_VICTIM ------------> victim server
 *   victim client --- FROM_VICTIM ----------> steady server
 *   steady client --- STEADY_TO_REPLICAS ---> the replicas, in turn
 *   victim client --- VICTIM_TO_REPLICAS ---> the same
 */
#ifndef SOAK_SHARED_STATE_H
#define SOAK_SHARED_STATE_H

#include <stdatomic.h>
#include <time.h>

#include <shunt/shunt.h>

enum {
    REPLICAS = 3,
    PAYLOAD_MAX = 2 << 20,
    STREAM_MESSAGE_MAX = 64 << 10,
    PATTERN_OFFSETS = 1 << 20,
    ADDRESS_MAX = 200
};

enum role {
    STEADY_SERVER,
    STEADY_CLIENT,
    VICTIM_SERVER,
    VICTIM_CLIENT,
    FIRST_REPLICA,
    BURST_CLIENT = FIRST_REPLICA + REPLICAS,
    ROLES,
    STEADY_ROLES = VICTIM_SERVER
};

enum link {
    STEADY_LINK,
    TO_VICTIM,
    FROM_VICTIM,
    STEADY_TO_REPLICAS,
    VICTIM_TO_REPLICAS,
    LINKS,
    WATCHED_LINKS = STEADY_TO_REPLICAS /* those to one server, which carry a Watch call */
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
    QUIET,   /* no new calls */
    RESTING, /* the same, ahead of a sample of resource usage */
    PACED,
    BUSY,
    RUSHED, /* no pauses, so that a fault falls amid calls */
    PACES
};

/* One end's view of a link's Watch call. */
struct watch {
    _Atomic shunt_time began_at, ended_at;
};

struct link_state {
    char address[ADDRESS_MAX];
    char lane[8];      /* what every call must come by */
    char failure[300]; /* why a call last failed */
    bool has_grpcio_server;
    _Atomic enum pace pace;
    _Atomic unsigned round; /* a futex; each new value makes every kind of call due at once */
    struct watch at_client, at_server;
    _Atomic unsigned open_calls;            /* other than Watch */
    _Atomic shunt_time served_since[WORKS]; /* when the latest call that succeeded was started */
    _Atomic shunt_time failed_at;           /* when a call last failed, Watch included */
    _Atomic unsigned client_generation;     /* of the certificate that the latest call came with */
    _Atomic uint64_t succeeded, failed, bytes;
};

struct process_state {
    char addresses[2][ADDRESS_MAX]; /* where a server listens; the second may be empty */
    _Atomic bool is_up;
    _Atomic bool has_served[LINKS];
    _Atomic unsigned open_requests; /* other than Watch */
    _Atomic bool wants_usage;       /* the controller sets it, and the process clears it */
    _Atomic size_t heap;
};

/* Calls that one process starts all at once, spread over BURST_CHANNELS. */
struct burst {
    unsigned calls;
    size_t size;
    bool is_bulk;
};

enum {
    BURST_CHANNELS = 8,
    BURST_CALLS_MAX = 96
};

struct shared_state {
    shunt_proof proof; /* what every client must have */
    struct burst burst;
    _Atomic bool holds_burst;
    struct link_state links[LINKS];
    struct process_state processes[ROLES];
    uint8_t pattern[PATTERN_OFFSETS + PAYLOAD_MAX]; /* random; each payload is a part of it */
};

#define TICK (10 * SHUNT_MS)

/* Peers on grpcio have no shunt_now(). */
static inline shunt_time monotonic_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SHUNT_SECOND + now.tv_nsec;
}

static inline bool is_client(enum role role)
{
    return role == STEADY_CLIENT || role == VICTIM_CLIENT || role == BURST_CLIENT;
}

static inline enum role client_of(enum link link)
{
    return link == FROM_VICTIM || link == VICTIM_TO_REPLICAS ? VICTIM_CLIENT : STEADY_CLIENT;
}

#endif
