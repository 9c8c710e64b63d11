/* One measurement, as every form of the report reads it. */
#ifndef BENCH_ROW_H
#define BENCH_ROW_H

#include "bench/common/outcome.h"

struct row {
    const struct arguments *arguments;
    const struct workload *workload;
    const struct outcome *outcome;
    uint64_t parties;
    struct summary times;
};

static inline uint64_t payload_size(const struct arguments *arguments,
                                    const struct workload *workload)
{
    return arguments->loaded ? arguments->loaded->mean_size : workload->size;
}

static inline const char *work_name(const struct workload *workload)
{
    static const char *const names[] = {
        [WORK_CALLS] = "call",      [WORK_PACED] = "paced",   [WORK_STREAM] = "stream",
        [WORK_CONNECT] = "connect", [WORK_BESIDE] = "beside", [WORK_OVERLAP] = "overlap"};
    static const char *const bulk_names[] = {
        [BULK_WRITE] = "bulk", [BULK_MAP] = "bulk-map", [BULK_ECHO] = "bulk-echo"};

    return workload->work == WORK_BULK ? bulk_names[workload->bulk.mode] : names[workload->work];
}

/* A mapping moves no bytes, so it has none. */
static inline bool has_bandwidth(const struct workload *workload)
{
    return workload->bulk.size > 0 && workload->bulk.mode != BULK_MAP;
}

static inline double gbytes_per_second(const struct row *row)
{
    return row->outcome->transfers_per_s * (double)row->workload->bulk.size / 1e9;
}

#endif
