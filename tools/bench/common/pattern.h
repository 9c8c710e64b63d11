/* The contents that tell whether bulk landed where it should. */
#ifndef BENCH_PATTERN_H
#define BENCH_PATTERN_H

#include "bench/common/bench.h"

/* These take host or GPU memory, in one range or many. The second gives DATA_LOSS if a byte
 * differs. */
shunt_status pattern_fill(shunt_bulk value, uint64_t seed);
shunt_status pattern_check(shunt_bulk value, uint64_t seed);

#endif
