/* The server's end of bulk: the buffers that clients reserve, and the calls that fill them. */
#ifndef BENCH_SINK_H
#define BENCH_SINK_H

#include "bench/common/bench.h"

/* The handlers' state, which all workers share. */
struct sink {
    uint32_t gpu;
    uint64_t max_memory;
    _Atomic uint64_t reserved, last_id;
};

/* The last two need SHUNT_DELIVER_SIZES. They keep a list in shunt_worker_data(). */
void sink_reserve(shunt_request *rq, const shunt_bench_Reservation *request, void *state);
void sink_write(shunt_request *rq, const shunt_bench_Transfer *request, void *state);
void sink_map(shunt_request *rq, const shunt_bench_Transfer *request, void *state);

#endif
