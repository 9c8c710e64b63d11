/* The faults, and what must hold after each. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "soak/group.h"
#include "support/harness.h"
#include "support/pattern.h"

/* Idle for this long, a process has given back its cached bulk buffers and its rings' pages. */
#define REST (2500 * SHUNT_MS)
#define SLOW_RECOVERY (10 * SHUNT_SECOND)

struct fault {
    const char *name;
    /* Returns once it has undone the fault. */
    void (*inflict)(struct group *group, enum role victim);
    unsigned weight;
    enum {
        BREAKS_NOTHING,
        BREAKS_VICTIM,
        BREAKS_BOTH_VICTIMS
    } harm;
    bool needs_router;
};

static enum link link_of(enum role victim)
{
    return victim == VICTIM_SERVER ? TO_VICTIM : FROM_VICTIM;
}

static void sleep_up_to(struct group *group, shunt_time longest)
{
    usleep((useconds_t)(next_random(&group->random) % (uint64_t)longest / SHUNT_US));
}

static void record(struct group *group, enum delay delay, shunt_time value)
{
    struct series *series = &group->delays[delay];

    series->values[series->count++] = value;
}

static void await_notice(struct group *group, enum delay delay, const struct watch *watch,
                         shunt_time since)
{
    AWAIT(group, watch->ended_at >= since);
    record(group, delay, watch->ended_at - since);
}

/* Brings the victims' links to full load, and returns the instant for the fault. */
static shunt_time rush(struct group *group)
{
    group->shared.pace = RUSHED;
    usleep(TICK / SHUNT_US);
    sleep_up_to(group, 20 * SHUNT_MS);
    group->shared.pace = PACED;
    return shunt_now();
}

static bool is_served_since(const struct link_state *link, shunt_time since)
{
    for (enum work work = 0; work < WORKS; work++)
        if (link->served_since[work] < since)
            return false;
    return true;
}

static bool is_watched(const struct link_state *link)
{
    return link->at_client.began_at > link->at_client.ended_at &&
           link->at_server.began_at > link->at_client.began_at &&
           link->at_server.began_at > link->at_server.ended_at;
}

/* A job's calls follow one another, so a new one that succeeds shows that all before it ended. */
static void await_service(struct group *group)
{
    const struct link_state *links = group->shared.links;
    shunt_time since = shunt_now();

    group->shared.pace = PACED;
    AWAIT(group, is_served_since(&links[STEADY_LINK], since) && is_watched(&links[STEADY_LINK]));
    AWAIT(group, is_served_since(&links[TO_VICTIM], since) && is_watched(&links[TO_VICTIM]));
    AWAIT(group, is_served_since(&links[FROM_VICTIM], since) && is_watched(&links[FROM_VICTIM]));
}

/* No request may be left over at a server either. */
static void await_quiet(struct group *group)
{
    const struct process_state *processes = group->shared.processes;

    group->shared.pace = QUIET;
    AWAIT(group, !processes[STEADY_CLIENT].open_calls && !processes[VICTIM_CLIENT].open_calls);
    AWAIT(group, !processes[STEADY_SERVER].open_calls && !processes[VICTIM_SERVER].open_calls);
}

static void kill_and_restart(struct group *group, enum role victim)
{
    struct link_state *link = &group->shared.links[link_of(victim)];
    shunt_time since = shunt_now();

    group_signal(group, victim, SIGKILL);
    group_reap(group, victim, SIGKILL);
    if (victim == VICTIM_SERVER)
        await_notice(group, CLIENT_SEES_KILL, &link->at_client, since);
    else
        await_notice(group, SERVER_SEES_KILL, &link->at_server, since);
    sleep_up_to(group, 100 * SHUNT_MS);
    group_start(group, victim);
}

static void kill_under_load(struct group *group, enum role victim)
{
    rush(group);
    kill_and_restart(group, victim);
}

static void stop_a_while(struct group *group, enum role victim)
{
    rush(group);
    group_signal(group, victim, SIGSTOP);
    sleep_up_to(group, 400 * SHUNT_MS);
}

static void stop_and_continue(struct group *group, enum role victim)
{
    stop_a_while(group, victim);
    group_signal(group, victim, SIGCONT);
}

static void stop_and_kill(struct group *group, enum role victim)
{
    stop_a_while(group, victim);
    kill_and_restart(group, victim);
}

/* The second fault falls about when the new process is shaking hands. */
static void kill_twice(struct group *group, enum role victim)
{
    kill_under_load(group, victim);
    sleep_up_to(group, 10 * SHUNT_MS);
    group_signal(group, victim, SIGKILL);
    group_reap(group, victim, SIGKILL);
    group_start(group, victim);
}

static void restart_in_order(struct group *group, enum role victim)
{
    rush(group);
    group_signal(group, victim, SIGTERM);
    group_reap(group, victim, SIGTERM);
    group_start(group, victim);
}

static void partition_briefly(struct group *group, enum role victim)
{
    (void)victim;
    rush(group);
    group_partition(group, true);
    sleep_up_to(group, group->keepalive / 10);
    group_partition(group, false);
}

static void heal_once_noticed(struct group *group, shunt_time since)
{
    for (enum link link = TO_VICTIM; link < LINKS; link++) {
        await_notice(group, CLIENT_SEES_PARTITION, &group->shared.links[link].at_client, since);
        await_notice(group, SERVER_SEES_PARTITION, &group->shared.links[link].at_server, since);
    }
    group_partition(group, false);
}

static void partition_under_load(struct group *group, enum role victim)
{
    shunt_time since = rush(group);

    (void)victim;
    group_partition(group, true);
    heal_once_noticed(group, since);
}

/* Calls that begin amid the silence must not set the clock back. */
static void partition_while_idle(struct group *group, enum role victim)
{
    (void)victim;
    await_quiet(group);

    shunt_time since = shunt_now();
    group_partition(group, true);
    sleep_up_to(group, group->keepalive);
    group->shared.pace = PACED;
    heal_once_noticed(group, since);
}

static const struct fault faults[] = {
    {"a kill", kill_under_load, 6, BREAKS_VICTIM, false},
    {"two kills", kill_twice, 2, BREAKS_VICTIM, false},
    {"a stop", stop_and_continue, 3, BREAKS_NOTHING, false},
    {"a stop and a kill", stop_and_kill, 2, BREAKS_VICTIM, false},
    {"an orderly restart", restart_in_order, 3, BREAKS_VICTIM, false},
    {"a brief partition", partition_briefly, 2, BREAKS_NOTHING, true},
    {"a partition under load", partition_under_load, 1, BREAKS_BOTH_VICTIMS, true},
    {"a partition while idle", partition_while_idle, 1, BREAKS_BOTH_VICTIMS, true},
};

static const struct fault *draw_fault(struct group *group)
{
    const struct fault *drawn = NULL;
    unsigned total = 0;

    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) {
        if (faults[i].needs_router && !group->lane->is_routed)
            continue;
        total += faults[i].weight;
        if (next_random(&group->random) % total < faults[i].weight)
            drawn = &faults[i];
    }
    return drawn;
}

static bool may_break(const struct fault *fault, enum role victim, enum link link)
{
    return fault->harm == BREAKS_BOTH_VICTIMS
               ? link != STEADY_LINK
               : fault->harm == BREAKS_VICTIM && link == link_of(victim);
}

static void sample_usage(struct group *group, struct resource_usage *samples)
{
    struct process_state *processes = group->shared.processes;

    group->doing = "a sample of resource usage";
    group->shared.pace = RESTING;
    usleep(REST / SHUNT_US);
    for (enum role role = 0; role < STEADY_ROLES; role++)
        processes[role].wants_usage = true;
    for (enum role role = 0; role < STEADY_ROLES; role++) {
        AWAIT(group, !processes[role].wants_usage);
        samples[role] = resource_usage_read(group->pids[role], &processes[role]);
    }
}

static void inflict_one(struct group *group)
{
    const struct fault *fault = draw_fault(group);
    enum role victim = next_random(&group->random) & 256 ? VICTIM_SERVER : VICTIM_CLIENT;
    const struct link_state *links = group->shared.links;
    shunt_time began_at = shunt_now();

    group->doing = fault->name;
    fault->inflict(group, victim);

    shunt_time undone_at = shunt_now();
    await_service(group);

    shunt_time recovery = shunt_now() - undone_at;
    record(group, SERVICE_RESUMES, recovery);
    if (recovery > SLOW_RECOVERY)
        printf("%s: service took %d s to resume after %s of the %s\n", group->lane->name,
               (int)(recovery / SHUNT_SECOND), fault->name,
               victim == VICTIM_SERVER ? "server" : "client");
    await_quiet(group);
    for (enum link link = 0; link < LINKS; link++)
        if (!may_break(fault, victim, link) && links[link].failed_at >= began_at)
            test_fail(__FILE__, __LINE__, "the fault should have spared %s, but: %s",
                      links[link].address, links[link].failure);
}

void inflict_faults(struct group *group)
{
    for (unsigned round = 1; round <= USAGE_SAMPLES; round++) {
        await_service(group);
        for (; group->faults_done < group->faults * round / USAGE_SAMPLES; group->faults_done++)
            inflict_one(group);
        sample_usage(group, group->samples[round - 1]);
        printf("%s: %u of %u faults\n", group->lane->name, group->faults_done, group->faults);
    }
}
