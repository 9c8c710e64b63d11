/*
 * The course of a schedule: a fault phase of random steps, a drain phase in which every call must
 * end, and the teardown.
 */
#include "simulation/heap.h"
#include "simulation/network.h"
#include "simulation/programs.h"

enum {
    FAULT_PHASE_STEPS_MAX = 400,
    DRAIN_PHASE_PASSES_MAX = 100000,
    MEDDLING_DEPTH_MAX = 3,
};

static void random_action(void)
{
    if (fault_fires(world.profile.restarts, 40))
        network_restart_something();
    else if (fault_fires(world.profile.drains, 20))
        network_drain_something();
    else if (one_in(world.profile.is_overloaded ? 2 : 8))
        clients_start_call();
    else if (one_in(16))
        keeping_step();
    else if (one_in(2))
        clients_step(one_in(4));
    else
        handlers_step(one_in(4));
}

void reenter(void)
{
    if (world.depth == MEDDLING_DEPTH_MAX || !fault_fires(world.profile.reenters, 3))
        return;
    world.depth++;
    random_action();
    world.depth--;
}

static void pass_time(void)
{
    world.now += (shunt_time)roll(one_in(20) ? 30 * SHUNT_MS : SHUNT_MS);
    for (size_t i = 0; i < NODE_COUNT; i++)
        scheduler_refresh(&world.nodes[i].scheduler);
}

static void fault_phase(void)
{
    for (size_t steps = 1 + roll(FAULT_PHASE_STEPS_MAX); steps > 0; steps--) {
        if (the_heap.countdown == 0 && fault_fires(world.profile.runs_out_of_memory, 10))
            the_heap.countdown = 1 + (unsigned)roll(10);
        if (one_in(2))
            node_round(&world.nodes[roll(NODE_COUNT)]);
        else if (one_in(8))
            pass_time();
        else if (one_in(8))
            network_step();
        else
            random_action();
    }
    the_heap.countdown = 0;
    world.is_draining = true;
}

static bool drain_pass(void)
{
    bool has_worked = network_step();

    has_worked |= clients_step(true);
    has_worked |= handlers_step(true);
    has_worked |= keeping_step();
    for (size_t i = 0; i < NODE_COUNT; i++)
        has_worked |= node_round(&world.nodes[i]);
    return has_worked;
}

static void check_ended(void)
{
    clients_check_ended();
    handlers_check_ended();
    REQUIRE(world.open_reads == 0, "%u reads hang", world.open_reads);
}

/* The clock stands still, so no deadline or stall timeout can hide a hang. */
static void settle(void)
{
    TRACE("drain phase");
    for (unsigned passes = 0, idle = 0; idle < 2; passes++) {
        REQUIRE(passes < DRAIN_PHASE_PASSES_MAX, "the workers never come to rest");
        idle = drain_pass() ? 0 : idle + 1;
    }
    check_ended();
    network_check_idle();
}

/* Whatever has happened, new calls succeed. */
static void recover(void)
{
    world.is_disrupted = false;
    the_heap.failures = 0;
    clients_start_call();
    clients_start_call();
    settle();
}

static void retire_nodes(void)
{
    for (size_t i = 0, first = roll(NODE_COUNT); i < NODE_COUNT; i++)
        node_retire(&world.nodes[(first + i) % NODE_COUNT]);
}

/* Requests and calls may outlive their workers. */
static void tear_down(void)
{
    TRACE("the end");
    world.is_disrupted = true;
    network_end();
    retire_nodes();
    while (handlers_step(true))
        continue;
    clients_free_calls();
    keeping_end();
    check_ended();
    REQUIRE(world.open_bulk_lanes == 0, "a bulk lane was not closed");
    for (size_t i = 0; i < NODE_COUNT; i++)
        REQUIRE(world.nodes[i].is_destroyed, "the scheduler of node %zu is still held", i);
    buffers_end();
}

uint64_t schedule_run(uint64_t seed)
{
    the_heap = (struct heap){0};
    world_begin(seed);
    clients_begin();
    handlers_begin();
    network_begin();
    fault_phase();
    coverage[SAW_FAILED_ALLOCATION] += the_heap.failures;
    if (!one_in(5)) {
        settle();
        recover();
    }
    tear_down();
    REQUIRE(the_heap.blocks == 0 && the_heap.mappings == 0,
            "%ld blocks and %ld mappings have leaked", the_heap.blocks, the_heap.mappings);
    return world.digest ^ world.rng;
}
