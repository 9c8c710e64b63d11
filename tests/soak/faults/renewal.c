/* The certificate and its key change on disk, under processes that go on running. */
#include <stdio.h>
#include <unistd.h>

#include "soak/certificates.h"
#include "soak/faults/faults.h"
#include "soak/server_stats.h"
#include "support/namespaces.h"

static bool server_presents_newest(const struct group *group)
{
    char name[32];

    snprintf(name, sizeof name, "%u.soak", group->generation);
    usleep(400000); /* each try is a process and a handshake */
    return server_stats_come_from(group, name);
}

/* The steady client makes a new connection only to a new server. */
static bool client_presents_newest(struct group *group)
{
    const struct link_state *link = &group->shared->links[STEADY_TO_REPLICAS];

    for (enum role replica = FIRST_REPLICA; replica < FIRST_REPLICA + REPLICAS; replica++)
        restart_replica(group, replica);
    load_await_quiet(group);
    load_await_calls(group, STEADY_TO_REPLICAS);
    return link->client_generation == group->generation;
}

/* The shell command has the new files' folder in $n. */
static void renew(struct group *group, const char *command)
{
    certificates_issue(group);
    load_await_service(group);
    shell("cd %s && n=%u && %s", group->folder, group->generation, command);
    AWAIT(group, server_presents_newest(group));
    AWAIT(group, client_presents_newest(group));
}

void renew_in_place(struct group *group, enum role victim)
{
    (void)victim;
    renew(group, "cat $n/key.pem >current/key.pem && cat $n/cert.pem >current/cert.pem");
}

void renew_by_rename(struct group *group, enum role victim)
{
    (void)victim;
    renew(group, "mv $n/cert.pem $n/key.pem current/");
}

void renew_by_symlink(struct group *group, enum role victim)
{
    (void)victim;
    renew(group, "ln -s $n next && mv -T next current");
}
