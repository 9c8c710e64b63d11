/* From what the user asked for to the list of workloads. */
#ifndef BENCH_PLAN_H
#define BENCH_PLAN_H

#include "bench/options/values.h"

/* A series that was not given is empty. */
struct sweep {
    enum work work;
    const char *lanes; /* between commas; NULL leaves the choice to Shunt */
    struct series sizes, depths, clients, rates;
    uint64_t beside;
    struct bulk_workload bulk; /* without its size and depth */
};

/* Every combination. Exits if its parts conflict. */
void plan_sweep(struct arguments *arguments, const struct sweep *sweep);

/* A little of everything, on each lane. */
void plan_overview(struct arguments *arguments, const char *lanes);

#endif
