/*
 * No launcher tells a rank where another one runs. So unless the user has given a whole address,
 * rank 0 writes its own into a file in the working directory, which the hosts of a cluster share.
 */
#include "launcher.h"

#include <ctype.h>
#include <err.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "bench/client/run.h"
#include "bench/common/meeting.h"
#include "bench/server/gather.h"
#include "bench/server/serve.h"

enum {
    ADDRESS_SIZE = 400,
    RANKS_MAX = 1 << 20
};

/* mpirun comes first, since it may itself run inside a step of Slurm's. */
static const struct launcher {
    const char *rank, *ranks, *job, *step;
} launchers[] = {
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "PMIX_NAMESPACE", NULL},
    {"PMI_RANK", "PMI_SIZE", "SLURM_JOB_ID", "PMI_JOBID"}, /* MPICH, MVAPICH and Intel MPI */
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_JOB_ID", "SLURM_STEP_ID"},
};

static const char *text_in(const char *name)
{
    const char *text = name ? getenv(name) : NULL;

    return text ? text : "0";
}

static unsigned number_in(const char *name, unsigned long least, unsigned long most)
{
    const char *text = text_in(name);
    char *end;
    unsigned long value = strtoul(text, &end, 10);

    if (end == text || *end || value < least || value > most)
        errx(EXIT_USAGE, "the launcher's %s must be a number from %lu to %lu", name, least, most);
    return (unsigned)value;
}

struct launch launch_from_environment(void)
{
    struct launch launch = {.ranks = 1};

    for (size_t i = 0; i < sizeof launchers / sizeof *launchers; i++) {
        const struct launcher *launcher = &launchers[i];

        if (!getenv(launcher->rank) || !getenv(launcher->ranks))
            continue;
        launch.ranks = number_in(launcher->ranks, 1, RANKS_MAX);
        launch.rank = number_in(launcher->rank, 0, launch.ranks - 1);
        snprintf(launch.job, sizeof launch.job, "%s-%s", text_in(launcher->job),
                 text_in(launcher->step));
        for (char *at = launch.job; *at; at++)
            *at = isalnum((unsigned char)*at) ? *at : '-';
        break;
    }
    return launch;
}

static bool is_whole(const char *address)
{
    const char *port = address ? strrchr(address, ':') : NULL;

    return port && strcmp(port, ":0") != 0;
}

static void name_file(char *path, size_t capacity, const struct launch *launch)
{
    snprintf(path, capacity, ".shunt-bench-%s", launch->job);
}

static bool read_address(const char *path, char address[ADDRESS_SIZE])
{
    FILE *file = fopen(path, "re");
    bool is_read = file && fgets(address, ADDRESS_SIZE, file);

    if (file)
        fclose(file);
    address[is_read ? strcspn(address, "\n") : 0] = '\0';
    return is_read;
}

static bool answers(const struct launch *launch, const char *address)
{
    shunt_channel *channel;
    shunt_status status = meeting_connect(address, launch->meets_apart, &channel);

    shunt_channel_close(channel);
    return status == SHUNT_OK;
}

/* ---- Rank 0 ---- */

static char address_file[200];
static const char *wanted_address;
static unsigned patience_seconds;

static void withdraw(void)
{
    if (*address_file)
        unlink(address_file);
}

static void give_up(int signal_number)
{
    static const char text[] = "shunt-bench: rank 0 has not heard from the other ranks in time\n";

    (void)signal_number;
    withdraw();
    (void)!write(STDERR_FILENO, text, sizeof text - 1);
    _exit(EXIT_FAILURE);
}

/* The file appears whole, or not at all. */
static void publish(const char *bound)
{
    char draft[sizeof address_file + 8], host[HOST_NAME_MAX + 1] = "";
    int kept = (int)(strrchr(wanted_address, ':') - wanted_address);

    alarm(patience_seconds);
    if (!*address_file)
        return;
    if (kept == 0 || wanted_address[kept - 1] == '/') /* all interfaces */
        gethostname(host, sizeof host - 1);
    snprintf(draft, sizeof draft, "%s.draft", address_file);
    unlink(draft);

    FILE *file = fopen(draft, "wxe");
    if (!file || fprintf(file, "%.*s%s%s\n", kept, wanted_address, host, strrchr(bound, ':')) < 0 ||
        fclose(file) != 0 || rename(draft, address_file) != 0)
        err(EXIT_FAILURE, "rank 0 needs --at HOST:PORT, or a working directory that it can write");
}

static void on_gathered(bool was_last)
{
    withdraw();
    alarm(patience_seconds);
    if (was_last)
        serve_no_more();
}

int launch_serve(const struct launch *launch, struct arguments *arguments)
{
    char other[ADDRESS_SIZE];

    if (!is_whole(arguments->address))
        name_file(address_file, sizeof address_file, launch);
    if (*address_file && read_address(address_file, other) && answers(launch, other))
        errx(EXIT_FAILURE, "another job is using %s; start elsewhere, or give --at HOST:PORT",
             address_file);
    wanted_address = arguments->address = arguments->address ? arguments->address : ":0";
    patience_seconds = (unsigned)(team_patience(arguments) / SHUNT_SECOND);
    signal(SIGALRM, give_up);
    gather_on_complete(on_gathered);

    int status = serve(arguments, publish);
    withdraw();
    return status;
}

/* ---- The other ranks ---- */

/* The file is read anew each time, since it may at first be one that a killed job left. */
const char *launch_find_server(const struct launch *launch, const char *given_address)
{
    static char address[ADDRESS_SIZE];
    char path[sizeof address_file];

    name_file(path, sizeof path, launch);
    if (is_whole(given_address))
        snprintf(address, sizeof address, "%s", given_address);
    for (shunt_time start = shunt_now(); shunt_now() - start < LONGEST_WAIT; usleep(50000))
        if ((is_whole(given_address) || read_address(path, address)) && answers(launch, address))
            return address;
    if (*address)
        errx(EXIT_FAILURE, "rank %u cannot reach rank 0: %s", launch->rank, shunt_last_error());
    errx(EXIT_FAILURE,
         "rank %u finds no %s from rank 0; start in a directory that all hosts share, or give "
         "--at HOST:PORT of rank 0",
         launch->rank, path);
}
