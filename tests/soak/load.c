#include "soak/load.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

void load_set_pace(struct group *group, enum link link, enum pace pace)
{
    struct link_state *state = &group->shared->links[link];

    state->pace = pace;
    state->round++;
    if (pace != QUIET)
        syscall(SYS_futex, &state->round, FUTEX_WAKE, INT_MAX);
}

void load_rush(struct group *group, enum link link)
{
    struct link_state *state = &group->shared->links[link];

    load_set_pace(group, STEADY_LINK, PACED);
    load_set_pace(group, link, RUSHED);
    AWAIT(group, state->open_calls > 0);
    group_sleep_up_to(group, 10 * SHUNT_MS);
}

/* A job's calls follow one another, so a new one that succeeds shows that all before it ended. */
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

void load_await_calls(struct group *group, enum link link)
{
    shunt_time since = monotonic_now();

    load_set_pace(group, link, PACED);
    AWAIT(group, is_served_since(&group->shared->links[link], since));
}

void load_await_service(struct group *group)
{
    const struct link_state *links = group->shared->links;
    shunt_time since = monotonic_now();

    for (enum link link = 0; link < WATCHED_LINKS; link++)
        load_set_pace(group, link, PACED);
    AWAIT(group, is_served_since(&links[STEADY_LINK], since));
    AWAIT(group, is_served_since(&links[TO_VICTIM], since));
    AWAIT(group, is_served_since(&links[FROM_VICTIM], since));
    AWAIT(group, is_watched(&links[STEADY_LINK]));
    AWAIT(group, is_watched(&links[TO_VICTIM]));
    AWAIT(group, is_watched(&links[FROM_VICTIM]));
}

void load_await_quiet(struct group *group)
{
    const struct shared_state *shared = group->shared;

    for (enum link link = 0; link < LINKS; link++)
        load_set_pace(group, link, QUIET);
    for (enum link link = 0; link < LINKS; link++)
        AWAIT(group, shared->links[link].open_calls == 0);
    for (enum role role = 0; role < ROLES; role++)
        AWAIT(group, shared->processes[role].open_requests == 0);
}
