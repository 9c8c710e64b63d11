/* soak SEED FAULTS LANE...: shares the faults out among the lanes, which run side by side. */
#include <err.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "soak/group.h"
#include "support/harness.h"
#include "support/namespaces.h"

enum {
    KEEPALIVE_SECONDS = 4,
    RIG_KEEPALIVE_SECONDS = 30, /* an emulated device can be silent for seconds */
    FAULTS_MIN = 20             /* for one group: fewer say nothing about growth */
};

static const struct lane lanes[] = {
    {"shm", "shm", "shm", .host = "127.0.0.1"},
    {"unix", "tcp", "unix", .host = NULL},
    {"tcp", "tcp", "tcp", .host = "10.2.0.2", .is_routed = true},
    {"tls", "tcp", "tcp", .host = "10.2.0.2", .is_routed = true, .has_tls = true},
    {"rdma", "rdma", "rdma", .host = "10.77.0.1", .needs_rig = true},
};

enum {
    LANES = sizeof lanes / sizeof *lanes
};

static uint64_t parse_number(const char *text)
{
    char *end;
    uint64_t number = strtoull(text, &end, 10);

    if (*text < '0' || *text > '9' || *end)
        errx(2, "'%s' is not a number", text);
    return number;
}

static const struct lane *find_lane(const char *name)
{
    const char *rig = getenv("RDMA_RIG");

    for (const struct lane *lane = lanes; lane < lanes + LANES; lane++) {
        if (strcmp(lane->name, name) != 0)
            continue;
        if (lane->needs_rig && (!rig || strcmp(rig, "one") != 0))
            errx(2, "%s runs only in the guest of `make soak-rdma`", name);
        return lane;
    }
    errx(2, "there is no lane '%s'; choose from shm, unix, tcp, tls and rdma", name);
}

static void plan(struct group *group, const char *name, uint64_t seed, uint64_t faults)
{
    if (faults < FAULTS_MIN || faults > FAULTS_MAX)
        errx(2, "each lane takes %d to %d faults", FAULTS_MIN, FAULTS_MAX);
    group->lane = find_lane(name);
    group->faults = (unsigned)faults;
    group->keepalive =
        (group->lane->needs_rig ? RIG_KEEPALIVE_SECONDS : KEEPALIVE_SECONDS) * SHUNT_SECOND;
    /* A lane's faults do not depend on which others run. */
    group->random = (seed * LANES + (uint64_t)(group->lane - lanes) + 1) * 0x9e3779b97f4a7c15U | 1;
}

static pid_t start_controller(struct group *group, const char *folder)
{
    char keepalive[32];
    pid_t pid = fork();

    CHECK(pid >= 0);
    if (pid > 0)
        return pid;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    snprintf(keepalive, sizeof keepalive, "%" PRId64 "ms", group->keepalive / SHUNT_MS);
    setenv("SHUNT_KEEPALIVE", keepalive, 1);
    setenv("SHUNT_MAX_BACKOFF", "200ms", 1);
    setenv("SHUNT_WAIT", "sleep", 0); /* there are more processes than cores */
    setenv("SHUNT_LOG", "error", 0);
    group_open(group, folder);
    inflict_faults(group);
    group_close(group);
    exit(EXIT_SUCCESS);
}

static bool run(struct group *groups, size_t count)
{
    char folders[LANES][32];
    pid_t controllers[LANES];
    bool passed = true;

    for (size_t i = 0; i < count; i++) {
        snprintf(folders[i], sizeof folders[i], "/tmp/shunt-soak-XXXXXX");
        CHECK(mkdtemp(folders[i]));
        controllers[i] = start_controller(&groups[i], folders[i]);
    }
    for (size_t i = 0; i < count; i++) {
        int status = -1;

        if (waitpid(controllers[i], &status, 0) < 0 || status != 0) {
            printf("FAIL  %s, after %u faults, in %s\n", groups[i].lane->name,
                   groups[i].faults_done, groups[i].doing);
            passed = false;
        }
        shell("rm -r %s", folders[i]);
    }
    return passed;
}

int main(int argc, char **argv)
{
    if (argc < 4 || argc > 3 + LANES)
        errx(2, "usage: soak SEED FAULTS LANE...");

    uint64_t seed = parse_number(argv[1]), faults = parse_number(argv[2]);
    size_t count = (size_t)argc - 3;
    struct group *groups = mmap(NULL, count * sizeof *groups, PROT_READ | PROT_WRITE,
                                MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    shunt_time began_at = shunt_now();
    double load = 0;

    CHECK(groups != MAP_FAILED);
    for (size_t i = 0; i < count; i++)
        plan(&groups[i], argv[3 + i], seed, faults / count + (i < faults % count));
    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("Soaking with seed %" PRIu64 " and %" PRIu64 " faults.\n", seed, faults);

    bool passed = run(groups, count) && report(groups, count);
    getloadavg(&load, 1);
    printf("\n%s: seed %" PRIu64 ", %" PRId64 " s, load average %.1f\n",
           passed ? "No wrong byte, no hang and no growth" : "FAILED", seed,
           (shunt_now() - began_at) / SHUNT_SECOND, load);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
