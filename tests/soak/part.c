#include "soak/part.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "soak/report.h"
#include "soak/schedule.h"
#include "soak/setup.h"
#include "support/harness.h"
#include "support/namespaces.h"

enum {
    KEEPALIVE_SECONDS = 4,
    RIG_KEEPALIVE_SECONDS = 30, /* an emulated device can be silent for seconds */
    BASE_SECONDS = 180          /* the time limit is this, and a keepalive time for each fault */
};

struct group *groups_new(size_t count)
{
    struct group *groups = mmap(NULL, count * sizeof *groups, PROT_READ | PROT_WRITE,
                                MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    CHECK(groups != MAP_FAILED);
    return groups;
}

static void plan(struct group *group, const struct lane *lane, uint64_t seed, uint64_t faults)
{
    group->lane = lane;
    group->faults = (unsigned)faults;
    group->keepalive =
        (lane->features & HAS_RAILS ? RIG_KEEPALIVE_SECONDS : KEEPALIVE_SECONDS) * SHUNT_SECOND;
    /* A lane's faults do not depend on which others run. */
    group->random = (seed * LANES + (uint64_t)(lane - lanes) + 1) * 0x9e3779b97f4a7c15U | 1;
    snprintf(group->folder, sizeof group->folder, "/tmp/shunt-soak-XXXXXX");
    CHECK(mkdtemp(group->folder));
}

static pid_t start_controller(struct group *group)
{
    pid_t pid = fork();

    CHECK(pid >= 0);
    if (pid > 0)
        return pid;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(BASE_SECONDS + group->faults * (unsigned)(group->keepalive / SHUNT_SECOND));
    group_open(group);
    inflict_faults(group);
    group_close(group);
    group->has_finished = true;
    exit(EXIT_SUCCESS);
}

/* As each ends, so that a failure's line follows its cause. */
static bool await_controller(const struct group *groups, const pid_t *controllers)
{
    int status = -1;
    pid_t pid = wait(&status);
    const struct group *group = groups;

    CHECK(pid > 0);
    while (controllers[group - groups] != pid)
        group++;
    if (status != 0)
        printf("FAIL  %s, after %u faults, in: %s%s\n", group->lane->name, group->tally.faults,
               group->doing,
               WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM ? ", at the time limit" : "");
    shell("rm -r %s", group->folder);
    return status == 0;
}

bool run_part(struct group *totals, size_t count, uint64_t seed, uint64_t faults)
{
    struct group *groups = groups_new(count);
    pid_t controllers[LANES] = {0};
    bool passed = true;

    for (size_t i = 0; i < count; i++) {
        plan(&groups[i], totals[i].lane, seed, faults / count + (i < faults % count));
        controllers[i] = start_controller(&groups[i]);
    }
    for (size_t i = 0; i < count; i++)
        passed &= await_controller(groups, controllers);
    report_faults(groups, count);
    passed &= report_growth(groups, count);
    for (size_t i = 0; i < count; i++)
        tally_add(&totals[i].tally, &groups[i].tally);
    munmap(groups, count * sizeof *groups);
    return passed;
}
