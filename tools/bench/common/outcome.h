/* What came of a workload, for one thread or added up over a team. */
#ifndef BENCH_OUTCOME_H
#define BENCH_OUTCOME_H

#include "bench/common/bench.h"
#include "bench/common/tally.h"

/* The shunt_bulk_path of the last transfer. */
struct path {
    char way[NAME_SIZE];
    bool staged_by_sender, staged_by_receiver;
};

enum {
    STATUS_COUNT = SHUNT_UNAUTHENTICATED + 1
};

/* How the calls of --method ended, by status. None of these ends a run. */
struct endings {
    uint64_t counts[STATUS_COUNT];
    char first_errors[STATUS_COUNT][ERROR_SIZE];
};

/* Keeps the text, unless the status has one. */
void endings_explain(struct endings *endings, shunt_status status, const char *why);

struct outcome {
    char lane[NAME_SIZE]; /* "mixed" if the parties' differ */
    uint64_t calls, errors;
    uint64_t unsent; /* calls whose time had come, at a fixed rate, when the run ended */
    uint64_t shed, cpu_ns;
    char first_error[ERROR_SIZE];
    double calls_per_s;
    struct histogram times;

    uint64_t transfers, working_set;
    double transfers_per_s;
    struct path path;

    struct endings endings;
    uint64_t unfinished;        /* calls that were given up after the run */
    uint64_t requests, replies; /* messages */
    double replies_per_s;
};

/* The calls that failed, other than those that were shed. */
uint64_t outcome_failures(const struct outcome *outcome);

/* The way may be the server's word, so only letters, digits and `_` are kept. */
void path_set(struct path *path, const char *way, bool by_sender, bool by_receiver);

void outcome_add_errors(struct outcome *outcome, uint64_t count, const char *first);
void outcome_set_calls(struct outcome *outcome, const struct tally *tally);

struct outcome_parts {
    shunt_bench_Receipt path;
    shunt_bench_Ending endings[STATUS_COUNT];
};

/* The message borrows from the outcome and from `parts`, which it fills in. */
shunt_bench_Outcome outcome_message(const struct outcome *outcome, struct outcome_parts *parts);

/* Takes any message, from anyone. */
void outcome_add(struct outcome *outcome, const shunt_bench_Outcome *more);

#endif
