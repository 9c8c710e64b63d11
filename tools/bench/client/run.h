/*
 * The client's side. Each thread of each process is a party of one team: they start each workload
 * together, and the first of them reports the sum of their outcomes. Processes meet at a server.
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
    return 2 * (LONGEST_WAIT + arguments->duration) +
           (arguments->method.name ? arguments->timeout : 0);
}

/*
 * Measures every workload, and returns the exit status. A call of --method that fails or is left
 * unfinished makes that 1, and any other failure also ends the sweep.
 */
int run(const struct arguments *arguments, struct team team);

#endif
