/* What came of one run of calls. */
#ifndef BENCH_TALLY_H
#define BENCH_TALLY_H

#include <shunt/status.h>

#include "samples.h"

struct tally {
    struct samples samples;
    uint64_t calls, errors;
    shunt_time elapsed;
    char first_error[1100];
};

/* Starts a further run, whose sampling follows from the pace of the last. Errors stay. */
void tally_restart(struct tally *tally);

void tally_add_error(struct tally *tally, shunt_status status, const char *why);

/* Good calls a second. */
double tally_rate(const struct tally *tally);

/* Fails if a call did, and shunt_last_error() then says why. */
shunt_status tally_check(const struct tally *tally);

#endif
