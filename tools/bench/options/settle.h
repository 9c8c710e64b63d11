/* How options bear on each other: which need or rule out others, and the defaults that follow. */
#ifndef BENCH_SETTLE_H
#define BENCH_SETTLE_H

#include "bench/options/plan.h"

/* The name of an option of each group that was given, or NULL. */
struct given {
    const char *work, *kind, *bulk, *client, *server, *memory, *channel, *paging, *ends, *computing;
    const char *method;
    struct sweep sweep;
};

/* Completes the arguments, with their workloads. Exits if the options conflict. */
void settle_options(struct arguments *arguments, struct given *given, bool is_launched);

#endif
