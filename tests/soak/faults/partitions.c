/* The router drops every packet of the victims' watched links. */
#include <stdlib.h>

#include "soak/faults/faults.h"
#include "support/harness.h"
#include "support/namespaces.h"

static shunt_time cut(void)
{
    shunt_time since = monotonic_now();

    shell("nft 'add rule ip soak cut tcp dport %d-%d counter drop; "
          "add rule ip soak cut tcp sport %d-%d drop'",
          FIRST_PORT + TO_VICTIM, FIRST_PORT + FROM_VICTIM, FIRST_PORT + TO_VICTIM,
          FIRST_PORT + FROM_VICTIM);
    return since;
}

static void heal(void)
{
    shell("nft flush chain ip soak cut");
}

static bool has_dropped_packets(void)
{
    char rules[1000];

    CHECK_EQUAL(shell_output(rules, sizeof rules, "nft list chain ip soak cut"), 0);
    CHECK_CONTAINS(rules, "counter packets ");
    return !strstr(rules, "counter packets 0 ");
}

static void set_victims_pace(struct group *group, enum pace pace)
{
    load_set_pace(group, TO_VICTIM, pace);
    load_set_pace(group, FROM_VICTIM, pace);
}

static shunt_time cut_under_load(struct group *group)
{
    load_rush(group, TO_VICTIM);
    load_rush(group, FROM_VICTIM);

    shunt_time since = cut();
    set_victims_pace(group, PACED);
    return since;
}

static void heal_once_noticed(struct group *group, shunt_time since)
{
    for (enum link link = TO_VICTIM; link <= FROM_VICTIM; link++) {
        await_notice(group, CLIENT_SEES_PARTITION, &group->shared->links[link].at_client, since);
        await_notice(group, SERVER_SEES_PARTITION, &group->shared->links[link].at_server, since);
    }
    heal();
}

void partition_briefly(struct group *group, enum role victim)
{
    (void)victim;
    cut_under_load(group);
    group_sleep_up_to(group, group->keepalive / 10);
    AWAIT(group, has_dropped_packets());
    heal();
}

void partition_under_load(struct group *group, enum role victim)
{
    (void)victim;
    heal_once_noticed(group, cut_under_load(group));
}

/* Calls that begin amid the silence must not set the clock back. */
void partition_while_idle(struct group *group, enum role victim)
{
    shunt_time since = cut();

    (void)victim;
    group_sleep_up_to(group, group->keepalive);
    set_victims_pace(group, PACED);
    heal_once_noticed(group, since);
}
