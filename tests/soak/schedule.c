#include "soak/schedule.h"

#include <stdio.h>
#include <unistd.h>

#include "soak/faults/faults.h"
#include "support/harness.h"
#include "support/pattern.h"

/* Idle for this long, a process has given back its cached bulk buffers and its rings' pages. */
#define REST (2500 * SHUNT_MS)
#define SLOW_RECOVERY (10 * SHUNT_SECOND)

struct fault {
    const char *name;
    fault_fn *inflict;
    unsigned weight;
    enum {
        BREAKS_NOTHING,
        BREAKS_VICTIM,
        BREAKS_BOTH_VICTIMS
    } harm;
    unsigned needs; /* a lane's features */
};

static const struct fault faults[FAULT_KINDS] = {
    {"kill", kill_under_load, 8, BREAKS_VICTIM, 0},
    {"two kills", kill_twice, 3, BREAKS_VICTIM, 0},
    {"stop", stop_and_continue, 4, BREAKS_NOTHING, 0},
    {"stop and kill", stop_and_kill, 3, BREAKS_VICTIM, 0},
    {"orderly restart", restart_in_order, 4, BREAKS_VICTIM, 0},
    {"brief partition", partition_briefly, 2, BREAKS_NOTHING, HAS_ROUTER},
    {"partition under load", partition_under_load, 1, BREAKS_BOTH_VICTIMS, HAS_ROUTER},
    {"partition while idle", partition_while_idle, 1, BREAKS_BOTH_VICTIMS, HAS_ROUTER},
    {"burst of calls", overload_with_calls, 2, BREAKS_NOTHING, 0},
    {"burst of messages", overload_with_messages, 1, BREAKS_NOTHING, 0},
    {"burst of bulk", overload_with_bulk, 1, BREAKS_NOTHING, HAS_BULK_BUDGET},
    {"rolling restart", restart_replicas_in_turn, 2, BREAKS_NOTHING, 0},
    {"renewal in place", renew_in_place, 1, BREAKS_NOTHING, HAS_CERTIFICATES},
    {"renewal by rename", renew_by_rename, 1, BREAKS_NOTHING, HAS_CERTIFICATES},
    {"renewal by symlink", renew_by_symlink, 1, BREAKS_NOTHING, HAS_CERTIFICATES},
    {"rail down and up", take_rail_down, 10, BREAKS_NOTHING, HAS_RAILS},
};

const char *fault_name(unsigned kind)
{
    return faults[kind].name;
}

static bool can_suffer(const struct group *group, unsigned kind)
{
    return (faults[kind].needs & ~group->lane->features) == 0;
}

static unsigned draw_kind(struct group *group)
{
    unsigned drawn = 0, total = 0;

    for (unsigned kind = 0; kind < FAULT_KINDS; kind++) {
        if (!can_suffer(group, kind))
            continue;
        total += faults[kind].weight;
        if (next_random(&group->random) % total < faults[kind].weight)
            drawn = kind;
    }
    return drawn;
}

static bool may_break(const struct fault *fault, enum role victim, enum link link)
{
    return fault->harm == BREAKS_BOTH_VICTIMS
               ? link == TO_VICTIM || link == FROM_VICTIM
               : fault->harm == BREAKS_VICTIM && link == link_of(victim);
}

static void await_recovery(struct group *group)
{
    shunt_time undone_at = monotonic_now();

    load_await_service(group);

    shunt_time recovery = monotonic_now() - undone_at;
    tally_note_delay(&group->tally, SERVICE_RESUMES, recovery);
    if (recovery > SLOW_RECOVERY)
        printf("%s: service took %d s to resume after a %s\n", group->lane->name,
               (int)(recovery / SHUNT_SECOND), group->doing);
    load_await_quiet(group);
}

static void inflict(struct group *group, unsigned kind)
{
    const struct fault *fault = &faults[kind];
    enum role victim = next_random(&group->random) & 256 ? VICTIM_SERVER : VICTIM_CLIENT;
    const struct link_state *links = group->shared->links;
    uint64_t random = group->random;
    shunt_time began_at = monotonic_now();

    group->doing = fault->name;
    fault->inflict(group, victim);
    /* How many numbers a fault draws depends on timing, and must not change the later faults. */
    group->random = random * 0x9e3779b97f4a7c15U | 1;
    await_recovery(group);
    for (enum link link = 0; link < LINKS; link++)
        if (!may_break(fault, victim, link) && links[link].failed_at >= began_at)
            test_fail(__FILE__, __LINE__, "the fault should have spared link %d to %s, but: %s",
                      (int)link, links[link].address, links[link].failure);
    group->tally.faults++;
    group->tally.faults_by_kind[kind]++;
}

static void sample_usage(struct group *group, struct resource_usage *samples)
{
    struct process_state *processes = group->shared->processes;

    group->doing = "a sample of resource usage";
    for (enum link link = 0; link < LINKS; link++)
        load_set_pace(group, link, RESTING);
    usleep(REST / SHUNT_US);
    for (enum role role = 0; role < STEADY_ROLES; role++)
        processes[role].wants_usage = true;
    for (enum role role = 0; role < STEADY_ROLES; role++) {
        AWAIT(group, !processes[role].wants_usage);
        samples[role] = resource_usage_read(group->pids[role], &processes[role]);
    }
}

/* Each kind comes once before the first sample, so that no first use looks like growth. */
void inflict_faults(struct group *group)
{
    load_await_service(group);
    load_await_quiet(group);
    for (unsigned kind = 0; kind < FAULT_KINDS; kind++)
        if (can_suffer(group, kind))
            inflict(group, kind);

    unsigned first = group->tally.faults, rest = group->faults - first;
    for (unsigned sample = 0; sample < USAGE_SAMPLES; sample++) {
        while (group->tally.faults < first + rest * sample / (USAGE_SAMPLES - 1))
            inflict(group, draw_kind(group));
        sample_usage(group, group->samples[sample]);
    }
}
