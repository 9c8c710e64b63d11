#include "soak/group.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/harness.h"
#include "support/namespaces.h"
#include "support/pattern.h"

#define HANG_TIME (30 * SHUNT_SECOND)

enum {
    FIRST_PORT = 7100 /* each link has its own */
};

static const char *const role_names[ROLES] = {"steady server", "steady client", "victim server",
                                              "victim client"};

static void build_networks(struct group *group)
{
    isolate();
    if (!group->lane->is_routed)
        return;
    group->client_network = network_new();
    group->router_network = network_new();
    group->server_network = network_new();
    network_join("near", group->client_network, "10.1.0.2/24", group->router_network,
                 "10.1.0.1/24");
    network_join("far", group->server_network, "10.2.0.2/24", group->router_network, "10.2.0.1/24");
    network_enter(group->client_network);
    shell("ip route add default via 10.1.0.1");
    network_enter(group->server_network);
    shell("ip route add default via 10.2.0.1");
    network_enter(group->router_network); /* where the controller stays */
    shell("echo 1 >/proc/sys/net/ipv4/ip_forward && nft 'add table ip soak; "
          "add chain ip soak cut { type filter hook forward priority 0; }'");
}

void group_partition(struct group *group, bool is_cut)
{
    CHECK(group->lane->is_routed);
    if (is_cut)
        shell("nft 'add rule ip soak cut tcp sport %d-%d drop; "
              "add rule ip soak cut tcp dport %d-%d drop'",
              FIRST_PORT + TO_VICTIM, FIRST_PORT + FROM_VICTIM, FIRST_PORT + TO_VICTIM,
              FIRST_PORT + FROM_VICTIM);
    else
        shell("nft flush chain ip soak cut");
}

static void make_key(const char *folder)
{
    char path[100];

    snprintf(path, sizeof path, "%s/key", folder);
    shell("umask 077 && openssl rand -hex 32 >%s", path);
    setenv("SHUNT_PSK_FILE", path, 1);
}

void group_open(struct group *group, const char *folder)
{
    const struct lane *lane = group->lane;

    group->doing = "the start";
    /* Soft-RoCE needs a guest's first namespace. A second device would look like growth. */
    if (lane->needs_rig)
        setenv("SHUNT_DEVICES", "rxe0", 1);
    else
        build_networks(group);
    if (lane->has_tls)
        make_key(folder);
    setenv("SHUNT_LANES", lane->setting, 1);
    setenv("SHUNT_WIREUP", lane->needs_rig ? "rdma" : "tcp", 1);
    group->shared.lane = lane->reported;
    group->shared.has_tls = lane->has_tls;
    for (int i = 0; i < LINKS; i++) {
        struct link_state *link = &group->shared.links[i];

        if (lane->host)
            snprintf(link->address, sizeof link->address, "%s:%d", lane->host, FIRST_PORT + i);
        else
            snprintf(link->address, sizeof link->address, "unix:%s/socket%d", folder, i);
    }
    for (enum role role = 0; role < ROLES; role++)
        group_start(group, role);
}

void group_close(struct group *group)
{
    group->doing = "the end";
    for (int role = ROLES - 1; role >= 0; role--) {
        group_signal(group, (enum role)role, SIGTERM);
        group_reap(group, (enum role)role, SIGTERM);
    }
}

void group_start(struct group *group, enum role role)
{
    bool is_server = role == STEADY_SERVER || role == VICTIM_SERVER;
    struct process_state *process = &group->shared.processes[role];
    uint64_t seed = next_random(&group->random);

    process->is_up = false;
    process->open_calls = 0;

    pid_t pid = fork();
    CHECK(pid >= 0);
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (group->lane->is_routed)
            network_enter(is_server ? group->server_network : group->client_network);
        if (is_server)
            run_server(&group->shared, role);
        else
            run_client(&group->shared, role, seed);
        exit(EXIT_SUCCESS);
    }
    group->pids[role] = pid;
    AWAIT(group, process->is_up);
}

void group_signal(struct group *group, enum role role, int number)
{
    CHECK(group->pids[role] > 0);
    CHECK_EQUAL(kill(group->pids[role], number), 0);
}

static _Noreturn void fail_for_end(enum role role, int status)
{
    test_fail(__FILE__, __LINE__, "the %s ended: %s", role_names[role],
              WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it exited");
}

void group_reap(struct group *group, enum role role, int number)
{
    pid_t pid = group->pids[role];
    int status = -1;

    group->pids[role] = 0;
    AWAIT(group, waitpid(pid, &status, WNOHANG) == pid);
    if (number == SIGKILL ? !WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL : status != 0)
        fail_for_end(role, status);
}

void group_wait(struct group *group, shunt_time since, const char *what)
{
    int status;

    for (enum role role = 0; role < ROLES; role++)
        if (group->pids[role] > 0 && waitpid(group->pids[role], &status, WNOHANG) > 0)
            fail_for_end(role, status);
    if (shunt_now() - since > HANG_TIME + group->keepalive)
        test_fail(__FILE__, __LINE__, "a hang, waiting for %s", what);
    usleep(TICK / SHUNT_US);
}
