/* The server's end of a team: where its parties wait for each other, and add up their outcomes. */
#ifndef BENCH_GATHER_H
#define BENCH_GATHER_H

#include "bench/common/bench.h"

void gather(shunt_request *rq, const shunt_bench_Arrival *arrival, void *state);

/* Has `fn` run, on any worker, whenever a team has been answered. Set it before serving. */
void gather_on_complete(void (*fn)(bool was_last));

#endif
