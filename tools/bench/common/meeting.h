/*
 * Processes meet at the server that they measure. With --method that may be anybody's, so rank 0
 * runs another one apart from it.
 */
#ifndef BENCH_MEETING_H
#define BENCH_MEETING_H

#include "bench/common/bench.h"

#define MEETING_LANES "tcp"

/* Of a meeting apart. A pre-shared key serves both ends, but a client's certificates do not. */
const shunt_credentials *meeting_credentials(void);

shunt_status meeting_connect(const char *address, bool is_apart, shunt_channel **channel);

#endif
