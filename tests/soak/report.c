#include "soak/report.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "soak/schedule.h"

/* ---- Faults ---- */

typedef uint64_t figure_fn(const struct tally *tally, unsigned kind);

static uint64_t faults_of_kind(const struct tally *tally, unsigned kind)
{
    return tally->faults_by_kind[kind];
}

static uint64_t overall(const struct tally *tally, unsigned row)
{
    return (uint64_t[]){tally->faults, tally->failed, tally->succeeded, tally->bytes >> 20}[row];
}

static int column_width(const struct group *group)
{
    int length = (int)strlen(group->lane->name);

    return 1 + (length > 6 ? length : 6);
}

static void print_row(const char *name, const struct group *groups, size_t count, figure_fn *figure,
                      unsigned index)
{
    uint64_t total = 0;

    printf("%-21s", name);
    for (const struct group *group = groups; group < groups + count; group++) {
        total += figure(&group->tally, index);
        printf("%*" PRIu64, column_width(group), figure(&group->tally, index));
    }
    printf("%9" PRIu64 "\n", total);
}

void report_faults(const struct group *groups, size_t count)
{
    static const char *const rows[] = {"all faults", "calls cut short", "calls that succeeded",
                                       "MiB echoed"};

    printf("\n%-21s", "");
    for (const struct group *group = groups; group < groups + count; group++)
        printf("%*s", column_width(group), group->lane->name);
    printf("%9s\n", "all");
    for (unsigned kind = 0; kind < FAULT_KINDS; kind++)
        print_row(fault_name(kind), groups, count, faults_of_kind, kind);
    for (unsigned row = 0; row < sizeof rows / sizeof *rows; row++)
        print_row(rows[row], groups, count, overall, row);
}

/* ---- Delays ---- */

static int compare_times(const void *a, const void *b)
{
    shunt_time left = *(const shunt_time *)a, right = *(const shunt_time *)b;

    return (left > right) - (left < right);
}

static double in_ms(shunt_time time)
{
    return (double)time / (double)SHUNT_MS;
}

static void print_delay(struct series *series)
{
    char text[48] = "";

    qsort(series->values, series->count, sizeof *series->values, compare_times);
    if (series->count > 0)
        snprintf(text, sizeof text, "%.0f / %.0f", in_ms(series->values[series->count / 2]),
                 in_ms(series->values[series->count - 1]));
    printf("%19s", text);
}

void report_delays(struct group *groups, size_t count)
{
    printf("\nMedian / worst ms until a fault is noticed, and until all kinds of call work again\n"
           "%-10s%7s%19s%19s%19s%19s%19s\n",
           "", "faults", "kill, client", "kill, server", "partition, client", "partition, server",
           "recovery");
    for (struct group *group = groups; group < groups + count; group++) {
        printf("%-10s%7u", group->lane->name, group->tally.faults);
        for (enum delay delay = 0; delay < DELAYS; delay++)
            print_delay(&group->tally.delays[delay]);
        putchar('\n');
    }
}

/* ---- Growth ---- */

/*
 * The slack is for what the allocator keeps, and for the arena of a spare request. A resting client
 * still probes its replicas, which takes from one to three of tcp's send buffers of 192 KiB.
 */
static const struct {
    const char *name;
    long slack[STEADY_ROLES];
} holdings[HOLDINGS] = {
    [DESCRIPTORS] = {"descriptors", {0, 0}},
    [MAPPINGS] = {"mappings", {8, 8}},
    [HEAP_KIB] = {"heap in use, KiB", {[STEADY_SERVER] = 256, [STEADY_CLIENT] = 512}},
    [RESIDENT_KIB] = {"resident, KiB", {8192, 8192}},
};

/* The lesser of two samples in a row. What comes and goes does not raise that, but a leak does. */
static long least_held(const struct group *group, enum role role, enum holding holding, int first)
{
    long one = group->samples[first][role].of[holding];
    long other = group->samples[first + 1][role].of[holding];

    return one < other ? one : other;
}

static bool report_process(const struct group *group, enum role role)
{
    bool is_flat = true;

    printf("%-10s%-7s", group->lane->name, role == STEADY_SERVER ? "server" : "client");
    for (enum holding holding = 0; holding < HOLDINGS; holding++) {
        long early = least_held(group, role, holding, 0);
        long late = least_held(group, role, holding, USAGE_SAMPLES - 2);

        printf("%9ld ->%7ld", early, late);
        is_flat &= late <= early + holdings[holding].slack[role];
    }
    puts(is_flat ? "   flat" : "   GREW");
    return is_flat;
}

bool report_growth(const struct group *groups, size_t count)
{
    bool is_flat = true;

    printf("\n%-17s", "early -> late");
    for (enum holding holding = 0; holding < HOLDINGS; holding++)
        printf("%19s", holdings[holding].name);
    putchar('\n');
    for (const struct group *group = groups; group < groups + count; group++)
        for (enum role role = 0; role < STEADY_ROLES && group->has_finished; role++)
            is_flat &= report_process(group, role);
    return is_flat;
}
