/* The tables, and the verdict on growth. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "soak/group.h"

#define KILL_TARGET (100 * SHUNT_MS)

static const char *const delay_names[DELAYS] = {
    [CLIENT_SEES_KILL] = "client notices a kill",
    [SERVER_SEES_KILL] = "server notices a kill",
    [CLIENT_SEES_PARTITION] = "client notices a partition",
    [SERVER_SEES_PARTITION] = "server notices a partition",
    [SERVICE_RESUMES] = "all kinds of call work again",
};

/* The slack is for what the allocator keeps, and for one more of TCP's spare send buffers. */
static const struct {
    const char *name;
    long slack;
} holdings[HOLDINGS] = {
    [DESCRIPTORS] = {"descriptors", 0},
    [MAPPINGS] = {"mappings", 8},
    [HEAP_KIB] = {"heap in use, KiB", 256},
    [RESIDENT_KIB] = {"resident, KiB", 8192},
};

static int compare_times(const void *a, const void *b)
{
    shunt_time left = *(const shunt_time *)a, right = *(const shunt_time *)b;

    return (left > right) - (left < right);
}

static double in_ms(shunt_time time)
{
    return (double)time / (double)SHUNT_MS;
}

static void report_load(const struct group *group)
{
    uint64_t succeeded = 0, failed = 0, bytes = 0;

    for (enum link link = 0; link < LINKS; link++) {
        succeeded += group->shared.links[link].succeeded;
        failed += group->shared.links[link].failed;
        bytes += group->shared.links[link].bytes;
    }
    printf("\n%s: %u faults cut %" PRIu64 " calls short; %" PRIu64 " calls echoed %" PRIu64
           " MiB\n",
           group->lane->name, group->faults_done, failed, succeeded, bytes >> 20);
}

static void report_delay(struct group *group, enum delay delay)
{
    struct series *series = &group->delays[delay];
    shunt_time target = delay <= SERVER_SEES_KILL ? KILL_TARGET : group->keepalive;
    unsigned late = 0;

    if (series->count == 0)
        return;
    qsort(series->values, series->count, sizeof *series->values, compare_times);
    printf("  %-30s%8u%10.1f%10.1f", delay_names[delay], series->count,
           in_ms(series->values[series->count / 2]), in_ms(series->values[series->count - 1]));
    for (unsigned i = 0; i < series->count; i++)
        late += series->values[i] > target;
    if (delay == SERVICE_RESUMES)
        putchar('\n');
    else if (late > 0)
        printf("   target %.0f: MISSED by %u\n", in_ms(target), late);
    else
        printf("   target %.0f: met\n", in_ms(target));
}

/* The lesser of two samples in a row. What comes and goes does not raise that, but a leak does. */
static long least_held(const struct group *group, enum role role, enum holding holding, int first)
{
    long one = group->samples[first][role].of[holding];
    long other = group->samples[first + 1][role].of[holding];

    return one < other ? one : other;
}

static bool report_holding(const struct group *group, enum holding holding)
{
    bool is_flat = true;

    printf("  %-22s", holdings[holding].name);
    for (enum role role = 0; role < STEADY_ROLES; role++) {
        long early = least_held(group, role, holding, 0);
        long late = least_held(group, role, holding, USAGE_SAMPLES - 2);

        printf("%8ld ->%7ld", early, late);
        is_flat &= late <= early + holdings[holding].slack;
    }
    puts(is_flat ? "   flat" : "   GREW");
    return is_flat;
}

bool report(struct group *groups, size_t count)
{
    bool is_flat = true;

    for (struct group *group = groups; group < groups + count; group++) {
        report_load(group);
        printf("  %-30s%8s%10s%10s\n", "ms until", "times", "median", "worst");
        for (enum delay delay = 0; delay < DELAYS; delay++)
            report_delay(group, delay);
        printf("  %-22s%18s%18s\n", "early -> late", "server", "client");
        for (enum holding holding = 0; holding < HOLDINGS; holding++)
            is_flat &= report_holding(group, holding);
    }
    return is_flat;
}
