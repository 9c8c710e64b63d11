/* A closed loop of echo calls: each reply is checked, and starts the next call. */
#ifndef BENCH_LOAD_H
#define BENCH_LOAD_H

#include "bench.h"
#include "tally.h"

struct load {
    shunt_channel *channel;
    struct flight *flights;
    size_t depth, in_flight;
    uint8_t *payload; /* starts with the call's number, as far as that fits */
    size_t size;
    uint64_t next_number;

    shunt_time stop_at;
    bool is_stopping;
    struct tally tally;
};

/* Exits when out of memory. */
void load_init(struct load *load, shunt_channel *channel, const struct arguments *arguments);
void load_release(struct load *load);

/* Runs for `duration`, or until a call fails. The tally is of the last run. */
void load_run(struct load *load, shunt_time duration);

/*
 * Makes one call at a time, until callbacks of the same worker have brought `*others` to 0. Each
 * follows a random pause: back to back, most calls would fall into the moments when the way is
 * free.
 */
void load_run_beside(struct load *load, const size_t *others);

#endif
