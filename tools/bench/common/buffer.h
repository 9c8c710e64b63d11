/* The memory that bulk leaves from and lands in. */
#ifndef BENCH_BUFFER_H
#define BENCH_BUFFER_H

#include "bench/common/bench.h"

enum {
    PAGES_MAX = 1 << 24, /* of a buffer */
    POOLS_MAX = 1 << 16
};

struct buffer {
    shunt_bench_Reservation shape;
    void **pools;
    size_t pool_count;
    shunt_segment *pages; /* of each value in turn; NULL if the buffer is one range */
};

/* How many pages hold `size` bytes, which are above 0. */
static inline uint64_t pages_for(uint64_t size, uint64_t page)
{
    return (size - 1) / page + 1;
}

/* Takes any shape, from anyone, and gives the bytes that its buffer needs, or INVALID_ARGUMENT. */
shunt_status buffer_measure(const shunt_bench_Reservation *shape, uint64_t *bytes);

/*
 * `shape` must be valid, and `seed` chooses the order of its pages. All host memory has been
 * written to, so none faults later. On failure shunt_last_error() says why, and the buffer is
 * empty.
 */
shunt_status buffer_init(struct buffer *buffer, const shunt_bench_Reservation *shape, uint32_t gpu,
                         unsigned seed);
void buffer_release(struct buffer *buffer);

/* Whether buffer_part() can give that part. A buffer in pages gives only whole values. */
bool buffer_has_part(const struct buffer *buffer, uint64_t offset, uint64_t size);
shunt_bulk buffer_part(const struct buffer *buffer, uint64_t offset, uint64_t size);

#endif
