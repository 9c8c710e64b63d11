/* shunt-bench: an echo server and its load generator, on generated stubs and the public API. */
#ifndef BENCH_H
#define BENCH_H

#include "bench.shunt.h"

enum {
    EXIT_USAGE = 2
};

enum bulk_mode {
    BULK_WRITE, /* the server reads it into a buffer of its own */
    BULK_MAP,
    BULK_ECHO, /* Shunt delivers it, both ways */
};

struct bulk_arguments {
    uint64_t size; /* 0: there is no bulk */
    uint64_t working_set;
    size_t depth;
    enum bulk_mode mode;
    shunt_bench_Memory memory;
    bool verify;
};

struct arguments {
    const char *address;
    shunt_wait_mode wait;
    int cpu; /* -1: not pinned */
    uint32_t workers, gpu;
    uint64_t max_memory;
    uint64_t size; /* of the calls without bulk */
    size_t depth;  /* of those; 0 if there are none */
    struct bulk_arguments bulk;
    size_t idle_connections;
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

/* Returns what was allocated, or exits if that is NULL. */
void *or_exit(void *memory);

#endif
