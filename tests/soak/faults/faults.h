/*
 * The faults. Each checks that it has taken effect, and returns once it has been undone. `victim`
 * is the victim server or the victim client; a fault that strikes neither ignores it.
 */
#ifndef SOAK_FAULTS_FAULTS_H
#define SOAK_FAULTS_FAULTS_H

#include "soak/load.h"

typedef void fault_fn(struct group *group, enum role victim);

fault_fn kill_under_load, kill_twice, stop_and_continue, stop_and_kill, restart_in_order;
fault_fn partition_briefly, partition_under_load, partition_while_idle;
fault_fn overload_with_calls, overload_with_messages, overload_with_bulk;
fault_fn restart_replicas_in_turn;
fault_fn renew_in_place, renew_by_rename, renew_by_symlink;
fault_fn take_rail_down;

/* Drains one replica under load, and waits until both clients call its successor. */
void restart_replica(struct group *group, enum role replica);

static inline enum link link_of(enum role victim)
{
    return victim == VICTIM_SERVER ? TO_VICTIM : FROM_VICTIM;
}

static inline void await_notice(struct group *group, enum delay delay, const struct watch *watch,
                                shunt_time since)
{
    AWAIT(group, watch->ended_at >= since);
    tally_note_delay(&group->tally, delay, watch->ended_at - since);
}

#endif
