/*
 * One schedule: a few workers in one thread, with a clock that moves only when it is told to. All
 * chance comes from roll(). Roll at most once between sequence points, or compilers will disagree
 * on what a seed means.
 */
#ifndef TESTS_SIMULATION_WORLD_H
#define TESTS_SIMULATION_WORLD_H

#include "bulk/bulk_worker.h"
#include "support/harness.h"

enum {
    BACK_NODE,   /* a server */
    FRONT_NODE,  /* a server that may forward to that one */
    CLIENT_NODE, /* calls both */
    SIDE_NODE,   /* a second worker of the front server's thread */
    NODE_COUNT,
};

/* Stands for a worker. */
struct node {
    struct scheduler scheduler;
    struct bulk_worker bulk_worker;
    struct list lanes, fetches;
    shunt_time timers_ran_at;
    bool is_destroyed;
};

enum bulk_lane_kind {
    BULK_LANE_NONE,
    BULK_LANE_UNUSABLE, /* it only lowers the size from which values are detached */
    BULK_LANE_VALIDATING,
    BULK_LANE_CONFIRMING,
    BULK_LANE_KINDS,
};

/* What a seed decides at the outset. Each schedule has only some of the faults. */
struct fault_profile {
    size_t scale; /* of the largest values */
    bool breaks, stalls, restarts, cancels, has_deadlines, runs_out_of_memory, has_tight_limits;
    bool drains; /* with all the time that they need, which excuses no failure */
    bool
        is_overloaded; /* calls come faster, at limits that no client passes alone; nor does this */
    bool reenters;     /* callbacks act on other calls, channels and servers */
    bool bulk_lane_fails;
    bool bulk_lane_overlaps; /* it has a piece size, grants ahead or later, and retires grants */
    enum bulk_lane_kind bulk_lane;
};

/* What happened, so that the test can tell that the schedules reach what they are meant to. */
enum coverage_event {
    SAW_SUCCESS,
    SAW_CANCEL,
    SAW_DEADLINE,
    SAW_LOSS,
    SAW_REFUSAL,
    SAW_SECOND_RUN,
    SAW_FULL_WINDOW,
    SAW_FULL_LANE,
    SAW_TORN_FRAME,
    SAW_STALL_TIMEOUT,
    SAW_READ,
    SAW_FAILED_READ,
    SAW_MAPPING,
    SAW_REVOKED_FETCH,
    SAW_GRANT_AHEAD,
    SAW_UNREAD_FORWARD,
    SAW_LATE_ANSWER,
    SAW_FAILED_ALLOCATION,
    SAW_DRAINED_BACKLOG,
    SAW_IDLE_CLOSE,
    SAW_CALL_NOT_RUN,
    SAW_WAIT_FOR_CALLS,
    SAW_WAIT_FOR_REPLIES,
    SAW_HOLD,
    SAW_RETAINED,
    SAW_SUPPLIED_MEMORY,
    COVERAGE_EVENT_COUNT,
};

struct world {
    uint64_t rng, digest;
    shunt_time now;
    struct fault_profile profile;
    struct settings settings;
    struct node nodes[NODE_COUNT];
    bool is_draining;      /* faults have stopped, and the programs only finish what they began */
    bool is_disrupted;     /* something has happened that may fail any call */
    bool has_unseen_close; /* by a drain, since the last round of the clients' node */
    unsigned depth;        /* of nested calls of reenter() */
    unsigned lane_count;
    unsigned open_bulk_lanes, open_reads;
};

extern struct world world;
extern bool is_tracing;
extern uint64_t coverage[COVERAGE_EVENT_COUNT];

#define TRACE(...) (is_tracing ? trace(__VA_ARGS__) : (void)0)
#define REQUIRE(condition, ...) ((condition) ? (void)0 : test_fail(__FILE__, __LINE__, __VA_ARGS__))

void trace(const char *format, ...) SHUNT_PRINTF(1, 2);

/* The next number of the sequence whose state is `*state`, below `bound`. */
size_t roll_with(uint64_t *state, size_t bound);

static inline size_t roll(size_t bound)
{
    return roll_with(&world.rng, bound);
}

static inline bool one_in(size_t count)
{
    return roll(count) == 0;
}

/* Whether a fault of a kind that the profile enables happens now. */
static inline bool fault_fires(bool is_in_profile, size_t rarity)
{
    return is_in_profile && !world.is_draining && one_in(rarity);
}

void world_begin(uint64_t seed);

/* As a worker's round. False if there was nothing to do. */
bool node_round(struct node *node);

/* As the end of a worker. Requests may still be answered. */
void node_retire(struct node *node);

/* ---- schedule.c ---- */

/* Returns a digest of all that happened. A broken promise fails the test. */
uint64_t schedule_run(uint64_t seed);

/* The last step of a callback: perhaps does anything else that a program may do there. */
void reenter(void);

#endif
