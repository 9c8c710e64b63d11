/* What the threads of one process share while they measure a workload. */
#ifndef BENCH_THREAD_GROUP_H
#define BENCH_THREAD_GROUP_H

#include <pthread.h>

#include "bench/common/bench.h"
#include "bench/common/outcome.h"

struct thread_group {
    pthread_barrier_t barrier;

    /* With --share-channel. The first thread writes these before a barrier. */
    shunt_channel *channel;
    shunt_status status;
    char error[ERROR_SIZE];

    /* From the first thread's start to the last one's stop. */
    pthread_mutex_t lock;
    unsigned size, started;
    shunt_time started_at, stopped_at;
    shunt_time cpu_at_start, cpu_at_stop; /* of the whole process */

    struct outcome sum; /* under the lock, until a barrier */
};

/* Exits on failure. */
void thread_group_init(struct thread_group *group, unsigned size);
void thread_group_release(struct thread_group *group);

/* Returns once every thread has called it. */
void thread_group_wait(struct thread_group *group);

/* Each thread calls both for each workload. They return the time; the second waits for the rest. */
shunt_time thread_group_start(struct thread_group *group);
shunt_time thread_group_stop(struct thread_group *group);

/*
 * Each thread calls it. Their outcomes are added up, the first thread passes the sum through
 * `finish`, and each gets the result back.
 */
void thread_group_add_up(struct thread_group *group, bool is_first, struct outcome *outcome,
                         void (*finish)(struct outcome *sum, void *arg), void *arg);

#endif
