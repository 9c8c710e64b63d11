/* The memory that bulk leaves from and lands in, and the patterns that tell whether it did. */
#ifndef BENCH_BUFFER_H
#define BENCH_BUFFER_H

#include "bench/common/bench.h"

struct buffer {
    uint8_t *data;
    uint64_t size;
    shunt_bench_Memory memory;
};

/* Every page has been written to, so none faults later. On failure shunt_last_error() says why. */
shunt_status buffer_init(struct buffer *buffer, shunt_bench_Memory memory, uint32_t gpu,
                         uint64_t size);
void buffer_release(struct buffer *buffer);

/* These take host or GPU memory. The second gives DATA_LOSS if a byte differs. */
shunt_status pattern_fill(void *data, uint64_t size, uint64_t seed);
shunt_status pattern_check(const void *data, uint64_t size, uint64_t seed);

#endif
