/*
 * What a program sends between two rounds. No round may follow for long, so frames are flushed at
 * once. But a flush for each small frame would cost a batch most of its rate, and nothing says
 * which frame is a batch's last. So after its first frame a burst waits for the round if the
 * program followed its last bursts with one straight away, or if the burst is very long.
 */
#ifndef SCHED_BURST_H
#define SCHED_BURST_H

#include "sched/scheduler.h"

enum {
    PROMPT_BURSTS = 2,
    LONG_BURST = 256,
    UNTIMED_FRAMES = 32,
};

void burst_flush(struct scheduler *scheduler, shunt_time now);

/* The owner has sent something outside a round, from `now` on. No callback runs inside this. */
static ALWAYS_INLINE void burst_add(struct scheduler *scheduler, shunt_time now, bool is_urgent)
{
    struct burst *burst = &scheduler->burst;

    if (is_urgent || burst->size == 0 || now - burst->flushed_at >= FLUSH_INTERVAL ||
        (burst->prompt_count < PROMPT_BURSTS && burst->size < LONG_BURST)) {
        burst_flush(scheduler, now);
        return;
    }
    burst->size++;
    burst->added_at = now;
}

/* The same for a caller that has not read the clock, which is costly beside a tiny message. */
static ALWAYS_INLINE void burst_add_untimed(struct scheduler *scheduler, bool is_urgent)
{
    struct burst *burst = &scheduler->burst;

    if (!is_urgent && burst->size >= LONG_BURST && burst->size % UNTIMED_FRAMES != 0)
        burst->size++;
    else
        burst_add(scheduler, scheduler_now(scheduler), is_urgent);
}

/* At the start of a round. */
static inline void burst_end(struct scheduler *scheduler)
{
    struct burst *burst = &scheduler->burst;

    if (unlikely(burst->size > 1))
        burst->prompt_count = scheduler_now(scheduler) - burst->added_at < FLUSH_INTERVAL
                                  ? min_size(burst->prompt_count + 1, PROMPT_BURSTS)
                                  : 0;
    burst->size = 0;
}

#endif
