/* Prints the outcome of a run, as text or as one JSON object. */
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H

#include "transfers.h"

/* `calls` are those whose rate and round trip are wanted. `transfers` is NULL without bulk. */
void report(const struct arguments *arguments, const char *lane, struct tally *calls,
            const struct transfers *transfers);

#endif
