#include "sched/burst.h"

enum {
    FLUSH_PASSES = 3 /* enough for the largest message that bulk rides in */
};

void burst_flush(struct scheduler *scheduler, shunt_time now)
{
    struct burst *burst = &scheduler->burst;

    if (now - burst->added_at >= FLUSH_INTERVAL) {
        /* A long one is likely to meet a preemption, which says nothing about the program. */
        if (burst->size > 1 && burst->size < LONG_BURST)
            burst->prompt_count = 0;
        burst->size = 0;
    }
    for (int pass = 0; pass < FLUSH_PASSES && scheduler_has_flushes(scheduler); pass++)
        scheduler_flush(scheduler);
    burst->size++;
    burst->added_at = burst->flushed_at = scheduler_now(scheduler);
}
