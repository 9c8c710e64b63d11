/* The servers behind two round_robin channels drain and restart. */
#include <signal.h>

#include "soak/faults/faults.h"

static void set_pace(struct group *group, enum pace pace)
{
    load_set_pace(group, STEADY_TO_REPLICAS, pace);
    load_set_pace(group, VICTIM_TO_REPLICAS, pace);
}

static void await_calls_at(struct group *group, enum role replica)
{
    const struct process_state *process = &group->shared->processes[replica];

    AWAIT(group, process->has_served[STEADY_TO_REPLICAS]);
    AWAIT(group, process->has_served[VICTIM_TO_REPLICAS]);
}

void restart_replica(struct group *group, enum role replica)
{
    struct process_state *process = &group->shared->processes[replica];

    process->has_served[STEADY_TO_REPLICAS] = process->has_served[VICTIM_TO_REPLICAS] = false;
    set_pace(group, BUSY);
    await_calls_at(group, replica);
    load_rush(group, STEADY_TO_REPLICAS);
    set_pace(group, BUSY);
    group_end(group, replica, SIGTERM);
    set_pace(group, PACED);
    group_start(group, replica);
    set_pace(group, BUSY);
    await_calls_at(group, replica);
}

void restart_replicas_in_turn(struct group *group, enum role victim)
{
    (void)victim;
    for (enum role replica = FIRST_REPLICA; replica < FIRST_REPLICA + REPLICAS; replica++)
        restart_replica(group, replica);
    load_await_calls(group, STEADY_TO_REPLICAS);
    load_await_calls(group, VICTIM_TO_REPLICAS);
}
