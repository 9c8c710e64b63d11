/* Ranks that mpirun or srun has started. No MPI library is used: the environment says enough. */
#ifndef BENCH_LAUNCHER_H
#define BENCH_LAUNCHER_H

#include "bench/common/bench.h"

struct launch {
    unsigned rank, ranks; /* 0 and 1 without a launcher */
    bool meets_apart;     /* rank 0 serves only the meeting, and is a client too */
    char job[100];        /* fit for a file name; the same in all ranks */
};

/* Exits if the launcher's variables make no sense. */
struct launch launch_from_environment(void);

/* Serves the other ranks until they have finished, and returns the exit status. */
int launch_serve(const struct launch *launch, struct arguments *arguments);

/* Waits until rank 0 serves, and returns its address, which is static. Exits if it does not. */
const char *launch_find_server(const struct launch *launch, const char *given_address);

#endif
