#include "simulation/world.h"

#include <stdarg.h>
#include <stdio.h>

#include "simulation/lanes.h"

#define START (1000 * SHUNT_SECOND)

struct world world;
bool is_tracing;
uint64_t coverage[COVERAGE_EVENT_COUNT];

shunt_time __wrap_shunt_now(void);

shunt_time __wrap_shunt_now(void)
{
    return world.now;
}

void trace(const char *format, ...)
{
    va_list args;

    printf("%9lld us  ", (long long)((world.now - START) / SHUNT_US));
    va_start(args, format);
    vprintf(format, args);
    va_end(args);
    putchar('\n');
}

size_t roll_with(uint64_t *state, size_t bound)
{
    uint64_t bits = *state += 0x9e3779b97f4a7c15U;

    for (int i = 0; i < 2; i++)
        bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93U;
    return (size_t)((bits >> 32) * bound >> 32);
}

static void on_log(shunt_log_level level, const char *text, void *arg)
{
    (void)level, (void)arg;
    TRACE("log: %s", text);
    REQUIRE(!strstr(text, "broke the protocol"), "%s", text);
    if (strstr(text, "the server has drained")) {
        world.has_unseen_close = true;
        coverage[SAW_IDLE_CLOSE]++;
    }
    if (strstr(text, "SHUNT_STALL_TIMEOUT")) {
        world.is_disrupted = true;
        coverage[SAW_STALL_TIMEOUT]++;
    }
}

static void choose_profile(struct fault_profile *profile)
{
    profile->scale = one_in(40) ? 400000 : one_in(4) ? 60000 : one_in(8) ? 200 : 6000;
    profile->breaks = one_in(3);
    profile->stalls = one_in(2);
    profile->restarts = one_in(4);
    profile->cancels = one_in(2);
    profile->has_deadlines = one_in(2);
    profile->runs_out_of_memory = one_in(5);
    profile->has_tight_limits = one_in(6);
    profile->drains = one_in(3);
    profile->is_overloaded = !profile->has_tight_limits && one_in(4);
    profile->reenters = one_in(2);
    profile->bulk_lane_fails = one_in(2);
    profile->bulk_lane_overlaps = one_in(2);
    profile->bulk_lane = (enum bulk_lane_kind)roll(BULK_LANE_KINDS);
    TRACE(
        "scale %zu, breaks %d, stalls %d, restarts %d, cancels %d, deadlines %d, out of memory "
        "%d, tight limits %d, drains %d, overloaded %d, reenters %d, bulk lane %d, which fails %d",
        profile->scale, profile->breaks, profile->stalls, profile->restarts, profile->cancels,
        profile->has_deadlines, profile->runs_out_of_memory, profile->has_tight_limits,
        profile->drains, profile->is_overloaded, profile->reenters, profile->bulk_lane,
        profile->bulk_lane_fails);
}

static void on_destroyed(struct scheduler *scheduler)
{
    container_of(scheduler, struct node, scheduler)->is_destroyed = true;
}

static void node_init(struct node *node)
{
    scheduler_init(&node->scheduler, -1, on_destroyed);
    node->scheduler.now_lasts = UINT64_MAX;
    bulk_worker_init(&node->bulk_worker, &node->scheduler, &world.settings);
    node->bulk_worker.find_transport = find_fake_transport;
    /* Regions are numbered across schedules, so nothing may depend on which have been shown. */
    for (size_t i = 0; i < SHOWN_REGION_WORDS; i++)
        node->bulk_worker.shown[i] = UINT64_MAX;
    list_init(&node->lanes);
    list_init(&node->fetches);
}

void world_begin(uint64_t seed)
{
    world = (struct world){.rng = seed * 0xd6e8feb86659fd93U, .now = START};
    shunt_log_set_handler(on_log, NULL);
    shunt_log_set_level(SHUNT_LOG_DEBUG); /* a warning may be rationed down to less */
    choose_profile(&world.profile);
    world.settings.of[SETTING_BULK_BUDGET] = 1 << 30;
    world.settings.of[SETTING_BULK_WINDOW] =
        one_in(2) ? 2 << 20 : 1024 + (int64_t)world.profile.scale / 2;
    for (size_t i = 0; i < NODE_COUNT; i++)
        node_init(&world.nodes[i]);
}

bool node_round(struct node *node)
{
    struct scheduler *scheduler = &node->scheduler;
    uintptr_t outer = scheduler_enter(scheduler);

    scheduler->in_round = true;
    scheduler->rounds++;
    scheduler_begin_turn(scheduler, scheduler->now - (one_in(4) ? TURN_LENGTH : 0));

    unsigned work = scheduler_run_tasks(scheduler);
    work += lanes_poll(node);
    work += fetches_poll(node);
    if (world.is_draining || !one_in(3)) {
        work += scheduler_run_timers(scheduler, scheduler->now);
        node->timers_ran_at = world.now;
    }
    work += scheduler_run_posts(scheduler);
    work += scheduler_run_tasks(scheduler);
    scheduler->stale_at = one_in(8) ? 0 : UINT64_MAX;
    scheduler->in_round = false;
    world.has_unseen_close &= node != &world.nodes[CLIENT_NODE];
    scheduler_leave(scheduler, outer);
    return work > 0;
}

void node_retire(struct node *node)
{
    struct scheduler *scheduler = &node->scheduler;
    uintptr_t outer = scheduler_enter(scheduler);

    bulk_worker_close(&node->bulk_worker);
    while (scheduler_run_posts(scheduler) + scheduler_run_tasks(scheduler))
        continue;
    scheduler_leave(scheduler, outer);
    REQUIRE(list_empty(&node->lanes), "a lane outlives its worker");
    scheduler_retire(scheduler);
}
