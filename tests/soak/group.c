#include "soak/group.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "soak/peers/peer.h"
#include "soak/peers/programs.h"
#include "support/harness.h"
#include "support/namespaces.h"
#include "support/pattern.h"

#define HANG_TIME (30 * SHUNT_SECOND)
#define PYTHON_PEER BUILD_FOLDER "/tests/soak/python-peer"

static const char *const role_names[ROLES] = {
    "steady server", "steady client",  "victim server", "victim client",
    "first replica", "second replica", "third replica", "client of the burst"};

static _Noreturn void become_python(const struct group *group, enum program program, enum role role,
                                    uint64_t seed)
{
    static const char *const names[] = {
        [PYTHON_BLOCKING] = "blocking", [PYTHON_AIO] = "aio", [GRPCIO] = "grpcio"};
    char numbers[3][24];

    snprintf(numbers[0], sizeof numbers[0], "%d", group->shared_descriptor);
    snprintf(numbers[1], sizeof numbers[1], "%d", (int)role);
    snprintf(numbers[2], sizeof numbers[2], "%" PRIu64, seed);
    execl(PYTHON_PEER, PYTHON_PEER, names[program], is_client(role) ? "client" : "server",
          numbers[0], numbers[1], numbers[2], (char *)NULL);
    test_fail(__FILE__, __LINE__, "cannot run " PYTHON_PEER ": %m");
}

static _Noreturn void become_peer(const struct group *group, enum role role, uint64_t seed)
{
    bool is_victim = role == VICTIM_SERVER || role == VICTIM_CLIENT;
    enum program program = is_victim ? group->lane->victims : group->lane->steady;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (group->lane->features & HAS_ROUTER)
        network_enter(is_client(role) ? group->client_network : group->server_network);
    if (role != BURST_CLIENT && program >= PYTHON_BLOCKING)
        become_python(group, program, role, seed);
    munmap(group->shared, sizeof *group->shared);
    peer_attach(group->shared_descriptor, role, seed);
    if (role == BURST_CLIENT)
        run_burst_client();
    else if (program == C_THREADS)
        is_client(role) ? run_threaded_client() : run_threaded_server();
    else
        is_client(role) ? run_callback_client() : run_callback_server();
    exit(EXIT_SUCCESS);
}

void group_start(struct group *group, enum role role)
{
    struct process_state *process = &group->shared->processes[role];
    uint64_t seed = next_random(&group->random);

    process->is_up = false;
    process->open_requests = 0;
    for (enum link link = 0; link < LINKS; link++) {
        process->has_served[link] = false;
        if (client_of(link) == role)
            group->shared->links[link].open_calls = 0;
    }

    pid_t pid = fork();
    CHECK(pid >= 0);
    if (pid == 0)
        become_peer(group, role, seed);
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

void group_end(struct group *group, enum role role, int number)
{
    pid_t pid = group->pids[role];
    int status = -1;

    group_signal(group, role, number);
    group->pids[role] = 0;
    AWAIT(group, waitpid(pid, &status, WNOHANG) == pid);
    if (number == SIGKILL ? !WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL : status != 0)
        fail_for_end(role, status);
}

static _Noreturn void fail_for_hang(const struct group *group, const char *what)
{
    for (enum link link = 0; link < LINKS; link++) {
        const struct link_state *state = &group->shared->links[link];

        printf("link %d to %s has %u calls open, after %" PRIu64 " successes; last failure: %s\n",
               (int)link, state->address, state->open_calls, state->succeeded, state->failure);
    }
    for (enum role role = 0; role < ROLES; role++)
        if (group->shared->processes[role].open_requests > 0)
            printf("the %s has requests open\n", role_names[role]);
    test_fail(__FILE__, __LINE__, "a hang on %s, waiting for %s", group->lane->name, what);
}

void group_wait(struct group *group, shunt_time since, const char *what)
{
    int status;

    for (enum role role = 0; role < ROLES; role++)
        if (group->pids[role] > 0 && waitpid(group->pids[role], &status, WNOHANG) > 0)
            fail_for_end(role, status);
    if (monotonic_now() - since > HANG_TIME + group->keepalive)
        fail_for_hang(group, what);
    usleep(TICK / SHUNT_US);
}

void group_sleep_up_to(struct group *group, shunt_time longest)
{
    usleep((useconds_t)(next_random(&group->random) % (uint64_t)longest / SHUNT_US));
}
