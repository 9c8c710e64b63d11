/* shunt-bench: an echo server and its load generator, on generated stubs and the public API. */
#ifndef BENCH_H
#define BENCH_H

#include "bench.shunt.h"

enum {
    EXIT_USAGE = 2
};

struct arguments {
    const char *address;
    shunt_wait_mode wait;
    int cpu; /* -1: not pinned */
    uint32_t workers;
    size_t size, depth, idle_connections;
    shunt_time duration, timeout; /* the second is 0 for none */
    bool json;
};

/* Exits on a mistake, and after --help or --version. `*verb` is "serve" or "run". */
void parse_arguments(int argc, char **argv, const char **verb, struct arguments *arguments);

/* These return the exit status. */
int serve(const struct arguments *arguments);
int run(const struct arguments *arguments);

/* Exits if it cannot. */
void pin_to_cpu(int cpu);

#endif
