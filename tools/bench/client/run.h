/*
 * The client's side. Each thread of each process is a party of one team: they start each workload
 * together, the server adds up their outcomes, and the first of them reports.
 */
#ifndef BENCH_RUN_H
#define BENCH_RUN_H

#include "bench/common/bench.h"

#define LONGEST_WAIT (60 * SHUNT_SECOND)

struct team {
    const char *name; /* NULL for a process on its own */
    unsigned process, processes;
};

/* How long a party may be away on one workload. */
static inline shunt_time team_patience(const struct arguments *arguments)
{
    return 2 * (LONGEST_WAIT + arguments->duration);
}

/* Measures every workload, or up to the first that fails, and returns the exit status. */
int run(const struct arguments *arguments, struct team team);

#endif
