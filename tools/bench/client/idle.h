/* Connections that are opened, used once, and then only held. */
#ifndef BENCH_IDLE_H
#define BENCH_IDLE_H

#include "bench/common/bench.h"

struct idlers {
    shunt_worker *worker;
    shunt_channel **channels;
    size_t count, losses;
};

/* On failure shunt_last_error() says why. Release them either way. */
shunt_status idlers_open(struct idlers *idlers, const struct arguments *arguments);

/* Fails if the server has dropped any. */
shunt_status idlers_check(struct idlers *idlers);

void idlers_release(struct idlers *idlers);

#endif
