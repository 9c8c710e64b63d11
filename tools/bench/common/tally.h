/*
 * The count of one run of calls. Reading the clock costs a tenth of a fast call, so only about one
 * call in every 32 microseconds is timed, at uneven steps that cannot fall in with a rhythm.
 */
#ifndef BENCH_TALLY_H
#define BENCH_TALLY_H

#include <shunt/status.h>

#include "bench/common/histogram.h"

enum {
    ERROR_SIZE = 1100
};

struct tally {
    uint64_t calls, errors;
    uint64_t shed;      /* calls that came to nothing under an overload that was intended */
    uint64_t countdown; /* to the next call that is timed */
    uint64_t step;      /* from one of those to the next, on average */
    uint64_t random;
    shunt_time clock_cost; /* what timing nothing gives, and is taken off each time */
    shunt_time started_at, stop_at, elapsed;
    bool is_stopping;
    char first_error[ERROR_SIZE];
    struct histogram times;
};

/* Starts a run, whose sampling follows from the pace of the last. Errors stay. */
void tally_start(struct tally *tally, shunt_time duration);
void tally_stop(struct tally *tally);

void tally_pick_next_sample(struct tally *tally);

/* For a call that is about to start: the time, or 0 if it is not to be timed. */
static inline shunt_time tally_begin_call(struct tally *tally)
{
    if (--tally->countdown > 0)
        return 0;
    tally_pick_next_sample(tally);
    return shunt_now();
}

void tally_add_time(struct tally *tally, shunt_time started_at);

/* Counts a call that has ended. `is_stopping` then says whether the time is up. */
static inline void tally_end_call(struct tally *tally, shunt_time started_at)
{
    tally->calls++;
    if (started_at)
        tally_add_time(tally, started_at);
}

/* Stops the run too. */
void tally_add_error(struct tally *tally, shunt_status status, const char *why);

/* Good calls a second. */
double tally_rate(const struct tally *tally);

#endif
