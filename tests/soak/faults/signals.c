/* A victim is killed, stopped or restarted. */
#include <signal.h>
#include <sys/wait.h>

#include "soak/faults/faults.h"

/* The watch at the victim's peer. */
static const struct watch *watch_of(const struct group *group, enum role victim)
{
    const struct link_state *link = &group->shared->links[link_of(victim)];

    return victim == VICTIM_SERVER ? &link->at_client : &link->at_server;
}

static void rush(struct group *group, enum role victim)
{
    load_rush(group, link_of(victim));
    load_set_pace(group, link_of(victim), PACED);
}

static void kill_and_restart(struct group *group, enum role victim)
{
    shunt_time since = monotonic_now();

    group_end(group, victim, SIGKILL);
    await_notice(group, victim == VICTIM_SERVER ? CLIENT_SEES_KILL : SERVER_SEES_KILL,
                 watch_of(group, victim), since);
    group_sleep_up_to(group, 100 * SHUNT_MS);
    group_start(group, victim);
}

void kill_under_load(struct group *group, enum role victim)
{
    rush(group, victim);
    kill_and_restart(group, victim);
}

/* The second kill falls about when the new process is shaking hands. */
void kill_twice(struct group *group, enum role victim)
{
    kill_under_load(group, victim);
    group_sleep_up_to(group, 10 * SHUNT_MS);
    group_end(group, victim, SIGKILL);
    group_start(group, victim);
}

static bool has_stopped(pid_t pid)
{
    siginfo_t info = {0};

    return waitid(P_PID, (id_t)pid, &info, WSTOPPED | WNOHANG) == 0 && info.si_pid == pid;
}

static void stop_a_while(struct group *group, enum role victim)
{
    rush(group, victim);
    group_signal(group, victim, SIGSTOP);
    AWAIT(group, has_stopped(group->pids[victim]));
    group_sleep_up_to(group, 400 * SHUNT_MS);
}

void stop_and_continue(struct group *group, enum role victim)
{
    stop_a_while(group, victim);
    group_signal(group, victim, SIGCONT);
}

void stop_and_kill(struct group *group, enum role victim)
{
    stop_a_while(group, victim);
    kill_and_restart(group, victim);
}

void restart_in_order(struct group *group, enum role victim)
{
    shunt_time since = monotonic_now();

    rush(group, victim);
    group_end(group, victim, SIGTERM);
    AWAIT(group, watch_of(group, victim)->ended_at >= since);
    group_start(group, victim);
}
