/* Decides whether this process serves, measures, or does both. */
#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/client/run.h"
#include "bench/common/cpus.h"
#include "bench/options/arguments.h"
#include "bench/server/serve.h"
#include "launcher.h"

static const struct team alone = {.processes = 1};
static int address_pipe[2];

/* The usual soft limit of 1024 is too low for thousands of connections. */
static void allow_many_descriptors(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

static void tell_user(const char *address)
{
    printf("listening on %s\n", address);
    fflush(stdout);
}

static void tell_parent(const char *address)
{
    dprintf(address_pipe[1], "%s", address);
}

static pid_t start_own_server(struct arguments *arguments)
{
    static char address[400];
    pid_t parent = getpid(), pid = pipe2(address_pipe, O_CLOEXEC) == 0 ? fork() : -1;

    if (pid < 0)
        err(EXIT_FAILURE, "cannot start a server");
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        arguments->address = arguments->address ? arguments->address : "127.0.0.1:0";
        exit(getppid() == parent ? serve(arguments, tell_parent) : EXIT_FAILURE);
    }
    close(address_pipe[1]);
    if (read(address_pipe[0], address, sizeof address - 1) <= 0)
        exit(EXIT_FAILURE); /* it has said why */
    close(address_pipe[0]);
    arguments->address = address;
    return pid;
}

static int load_and_run(struct arguments *arguments, struct team team)
{
    const char *lane = arguments->workloads[0].lane;

    if (arguments->method.name)
        arguments->loaded =
            method_load(&arguments->method, arguments->address, *lane ? lane : NULL);
    if (arguments->messages && !(arguments->loaded->method.flags & SHUNT_METHOD_CLIENT_STREAMS))
        errx(EXIT_USAGE, "--messages is for a client's stream, and %s takes one request",
             arguments->method.name);
    return run(arguments, team);
}

/* Left to the scheduler, two ends that wake each other would often share a core. */
static int run_with_own_server(struct arguments *arguments, unsigned cpu_count)
{
    int ending = -1;

    if (arguments->cpu < 0 && cpu_count >= arguments->workers + arguments->threads)
        arguments->cpu = cpu_after(-1, 1);

    pid_t server = start_own_server(arguments);
    if (arguments->cpu >= 0)
        arguments->cpu = cpu_after(arguments->cpu, arguments->workers);

    int status = load_and_run(arguments, alone);
    kill(server, SIGTERM);
    waitpid(server, &ending, 0);
    return ending == 0 ? status : EXIT_FAILURE;
}

static pid_t start_meeting(struct arguments *arguments, const struct launch *launch)
{
    pid_t parent = getpid(), pid = fork();

    if (pid < 0)
        err(EXIT_FAILURE, "cannot start a server");
    if (pid > 0)
        return pid;
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    if (getenv("SHUNT_CA_FILE"))
        warnx("the certificates are for the measured server; the ranks add up their figures "
              "without TLS");
    arguments->role = ROLE_MEET;
    arguments->address = arguments->meeting_address;
    arguments->wait = SHUNT_WAIT_SLEEP;
    exit(getppid() == parent ? launch_serve(launch, arguments) : EXIT_FAILURE);
}

/* The meeting's server ends by itself, once every rank has the last sum. */
static int run_and_meet_apart(struct arguments *arguments, struct launch *launch)
{
    launch->meets_apart = true;

    pid_t meeting = launch->rank == 0 ? start_meeting(arguments, launch) : 0;
    arguments->meeting_address = launch_find_server(launch, arguments->meeting_address);

    int status = load_and_run(arguments, (struct team){launch->job, launch->rank, launch->ranks});
    if (meeting)
        waitpid(meeting, NULL, 0);
    return status;
}

static int play_rank(struct arguments *arguments, struct launch *launch)
{
    if (arguments->role == ROLE_RUN && arguments->method.name)
        return run_and_meet_apart(arguments, launch);
    if (arguments->role == ROLE_RUN)
        return load_and_run(arguments, (struct team){launch->job, launch->rank, launch->ranks});
    if (launch->rank == 0)
        return launch_serve(launch, arguments);
    arguments->address = launch_find_server(launch, arguments->address);
    return load_and_run(arguments, (struct team){launch->job, launch->rank - 1, launch->ranks - 1});
}

int main(int argc, char **argv)
{
    static struct arguments arguments;
    struct launch launch = launch_from_environment();
    unsigned cpu_count = cpus_note();

    parse_arguments(argc, argv, launch.ranks > 1, &arguments);
    allow_many_descriptors();
    if (arguments.role == ROLE_SERVE)
        return serve(&arguments, tell_user);
    if (launch.ranks > 1)
        return play_rank(&arguments, &launch);
    if (arguments.role == ROLE_RUN)
        return load_and_run(&arguments, alone);
    return run_with_own_server(&arguments, cpu_count);
}
