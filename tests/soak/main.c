/* soak SEED FAULTS PART [LANE...]: runs the faults in equal parts of at most PART, seed by seed. */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "soak/part.h"
#include "soak/report.h"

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
        if (lane->features & HAS_RAILS && (!rig || strcmp(rig, "one") != 0))
            errx(2, "%s runs only in the guest of `make soak-rdma`", name);
        return lane;
    }
    errx(2, "there is no lane '%s'; docs/testing.md lists them", name);
}

/* With no names, all that need no guest. */
static size_t choose_lanes(struct group *totals, char **names)
{
    size_t count = 0;

    for (; names[count]; count++)
        totals[count].lane = find_lane(names[count]);
    for (const struct lane *lane = lanes; !names[0] && lane < lanes + LANES; lane++)
        if (!(lane->features & HAS_RAILS))
            totals[count++].lane = lane;
    return count;
}

static void print_verdict(const char *subject, bool passed, shunt_time began_at)
{
    double load = 0;

    getloadavg(&load, 1);
    printf("\n%s: %s, in %" PRId64 " s, load average %.1f\n", subject,
           passed ? "no wrong byte, no hang and no growth" : "FAILED",
           (monotonic_now() - began_at) / SHUNT_SECOND, load);
}

static bool run_parts(struct group *totals, size_t count, uint64_t seed, uint64_t faults,
                      uint64_t parts)
{
    bool have_passed = true;

    for (uint64_t part = 0; part < parts; part++) {
        uint64_t share = faults / parts + (part < faults % parts);
        shunt_time began_at = monotonic_now();
        char name[128];

        snprintf(name, sizeof name,
                 "Part %" PRIu64 " of %" PRIu64 " (SEED=%" PRIu64 " FAULTS=%" PRIu64 ")", part + 1,
                 parts, seed + part, share);
        printf("\n==== %s\n", name);

        bool passed = run_part(totals, count, seed + part, share);
        print_verdict(name, passed, began_at);
        have_passed &= passed;
    }
    return have_passed;
}

/* Threads' own caches and arenas fill slowly, which would look like growth. */
static void restart_with_plain_malloc(char **argv)
{
    static const char tunables[] = "glibc.malloc.tcache_count=0:glibc.malloc.arena_max=1";
    const char *present = getenv("GLIBC_TUNABLES");

    if (present && strcmp(present, tunables) == 0)
        return;
    setenv("GLIBC_TUNABLES", tunables, 1);
    execvp(argv[0], argv);
    err(2, "cannot restart");
}

int main(int argc, char **argv)
{
    restart_with_plain_malloc(argv);
    if (argc < 4 || argc > 4 + LANES)
        errx(2, "usage: soak SEED FAULTS PART [LANE...]");

    uint64_t seed = parse_number(argv[1]), faults = parse_number(argv[2]);
    uint64_t part = parse_number(argv[3]), parts = part ? (faults + part - 1) / part : 0;
    struct group *totals = groups_new(LANES);
    size_t count = choose_lanes(totals, argv + 4);
    shunt_time began_at = monotonic_now();

    if (parts == 0 || faults / parts < FAULTS_MIN * count || faults > FAULTS_MAX)
        errx(2, "a part takes at least %d faults for each of its %zu lanes, and a run at most %d",
             FAULTS_MIN, count, FAULTS_MAX);
    setvbuf(stdout, NULL, _IOLBF, 0);

    bool passed = run_parts(totals, count, seed, faults, parts);
    if (parts > 1) {
        puts("\n==== All parts");
        report_faults(totals, count);
    }
    report_delays(totals, count);
    print_verdict("The soak", passed, began_at);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
