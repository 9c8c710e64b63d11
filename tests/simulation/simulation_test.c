/*
 * Seeded schedules of the RPC layers on fake lanes. SIMULATION_SEEDS=FIRST+COUNT runs others than
 * the usual ones, and SIMULATION_SEED=N runs one with a trace.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "simulation/watcher.h"
#include "simulation/world.h"

enum {
    USUAL_COUNT = 5000,
    REPEATED_COUNT = 100,
    REGIONS_MAX = 1000,
};

static const char *const coverage_names[COVERAGE_EVENT_COUNT] = {
    [SAW_SUCCESS] = "good calls",
    [SAW_CANCEL] = "cancelled calls",
    [SAW_DEADLINE] = "missed deadlines",
    [SAW_LOSS] = "calls lost with a connection",
    [SAW_REFUSAL] = "calls past a limit",
    [SAW_SECOND_RUN] = "idempotent calls that ran again",
    [SAW_FULL_WINDOW] = "full stream windows",
    [SAW_FULL_LANE] = "full lanes",
    [SAW_TORN_FRAME] = "breaks inside a frame",
    [SAW_STALL_TIMEOUT] = "stall timeouts",
    [SAW_READ] = "good reads",
    [SAW_FAILED_READ] = "failed reads",
    [SAW_MAPPING] = "mappings",
    [SAW_REVOKED_FETCH] = "copies after a revocation",
    [SAW_GRANT_AHEAD] = "grants made ahead",
    [SAW_UNREAD_FORWARD] = "requests forwarded unread",
    [SAW_LATE_ANSWER] = "answers after a cancel",
    [SAW_FAILED_ALLOCATION] = "failed allocations",
    [SAW_DRAINED_BACKLOG] = "calls that arrived during a drain",
    [SAW_IDLE_CLOSE] = "idle connections closed by a drain",
    [SAW_CALL_NOT_RUN] = "calls reported as not run",
    [SAW_WAIT_FOR_CALLS] = "waits for other calls",
    [SAW_WAIT_FOR_REPLIES] = "waits for replies to leave",
    [SAW_HOLD] = "clients asked to keep calls back",
    [SAW_RETAINED] = "messages kept past their call",
    [SAW_SUPPLIED_MEMORY] = "blocks from an allocator",
};

/* The process's table of regions never shrinks, so it must not grow within a schedule. */
static void grow_region_table(void)
{
    static uint8_t bytes[REGIONS_MAX];

    for (size_t i = 0; i < REGIONS_MAX; i++)
        CHECK_OK(shunt_mem_register(&bytes[i], 1));
    for (size_t i = 0; i < REGIONS_MAX; i++)
        CHECK_OK(shunt_mem_unregister(&bytes[i]));
}

static uint64_t run_seed(uint64_t seed)
{
    begin_trial(seed);
    return schedule_run(seed);
}

static void watch(void (*run)(void))
{
    uint64_t seed;

    bool has_passed = watch_trials(run, &seed);
    REQUIRE(has_passed,
            "seed %" PRIu64 " failed; for a trace: SIMULATION_SEED=%" PRIu64 " %s promise", seed,
            seed, program_invocation_name);
}

static void run_many(void)
{
    const char *one = getenv("SIMULATION_SEED"), *range = getenv("SIMULATION_SEEDS");
    uint64_t first = 1, count = USUAL_COUNT;

    grow_region_table();
    if (one) {
        is_tracing = true;
        run_seed(strtoull(one, NULL, 10));
        return;
    }
    REQUIRE(!range || sscanf(range, "%" SCNu64 "+%" SCNu64, &first, &count) == 2,
            "SIMULATION_SEEDS must be FIRST+COUNT");
    for (uint64_t i = 0; i < count; i++)
        run_seed(first + i);
    for (size_t i = 0; i < COVERAGE_EVENT_COUNT; i++) {
        if (range)
            printf("      %10" PRIu64 " %s\n", coverage[i], coverage_names[i]);
        REQUIRE(coverage[i] > 0 || count < USUAL_COUNT, "no schedule had %s", coverage_names[i]);
    }
}

static void every_promise_holds_in_every_schedule(void)
{
    watch(run_many);
}

static void run_forwards_and_backwards(void)
{
    uint64_t digests[REPEATED_COUNT];

    grow_region_table();
    for (size_t i = 0; i < REPEATED_COUNT; i++)
        digests[i] = run_seed(i);
    for (size_t i = REPEATED_COUNT; i-- > 0;)
        REQUIRE(run_seed(i) == digests[i], "the schedule went differently the second time");
}

static void a_schedule_depends_on_its_seed_alone(void)
{
    watch(run_forwards_and_backwards);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(every_promise_holds_in_every_schedule),
        TEST(a_schedule_depends_on_its_seed_alone),
    };
    return RUN_TESTS(argc, argv, tests, NULL);
}
