/* Queues the copies between two lists of ranges, in as few calls as the driver allows. */
#ifndef CUDA_COPIES_H
#define CUDA_COPIES_H

#include "cuda/driver.h"

/* Those that touch lie in different allocations. */
struct segments {
    const shunt_segment *at;
    size_t count;
};

struct copies {
    struct gpu *gpu; /* whose context is current, and has the stream */
    CUstream stream;
    struct segments to, from; /* with the same total */
    /* The GPU of this process's own memory at `from`; NULL if it is the host's or an import. */
    struct gpu *source;
    bool has_host_end;
};

/* After a failure, some may be under way. */
shunt_status copies_queue(const struct copies *copies);

#endif
