/* A closed loop of echo calls: each reply is checked, and starts the next call. */
#ifndef BENCH_LOAD_H
#define BENCH_LOAD_H

#include "bench.h"
#include "samples.h"

struct load {
    shunt_channel *channel;
    struct flight *flights;
    size_t depth, in_flight;
    uint8_t *payload; /* starts with the call's number, as far as that fits */
    size_t size;
    uint64_t next_number;

    shunt_time stop_at;
    bool is_stopping;
    struct samples samples;
    uint64_t calls, errors;
    shunt_time elapsed;
    char first_error[1100];
};

/* Exits when out of memory. */
void load_init(struct load *load, shunt_channel *channel, const struct arguments *arguments);
void load_release(struct load *load);

/* Runs for `duration`, or until a call fails. The counts and samples are of the last run. */
void load_run(struct load *load, shunt_time duration);

#endif
