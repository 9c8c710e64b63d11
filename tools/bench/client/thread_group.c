#include "bench/client/thread_group.h"

#include <err.h>
#include <errno.h>
#include <stdlib.h>
#include <time.h>

void thread_group_init(struct thread_group *group, unsigned size)
{
    *group = (struct thread_group){.lock = PTHREAD_MUTEX_INITIALIZER, .size = size};
    errno = pthread_barrier_init(&group->barrier, NULL, size);
    if (errno)
        err(EXIT_FAILURE, "cannot make a barrier");
}

void thread_group_release(struct thread_group *group)
{
    pthread_barrier_destroy(&group->barrier);
}

void thread_group_wait(struct thread_group *group)
{
    pthread_barrier_wait(&group->barrier);
}

static shunt_time process_cpu_time(void)
{
    struct timespec used;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return used.tv_sec * SHUNT_SECOND + used.tv_nsec;
}

shunt_time thread_group_start(struct thread_group *group)
{
    pthread_mutex_lock(&group->lock);

    shunt_time now = shunt_now();
    if (group->started++ % group->size == 0) {
        group->started_at = now;
        group->cpu_at_start = process_cpu_time();
    }
    pthread_mutex_unlock(&group->lock);
    return now;
}

shunt_time thread_group_stop(struct thread_group *group)
{
    pthread_mutex_lock(&group->lock);

    shunt_time now = group->stopped_at = shunt_now();
    group->cpu_at_stop = process_cpu_time();
    pthread_mutex_unlock(&group->lock);
    thread_group_wait(group);
    return now;
}

void thread_group_add_up(struct thread_group *group, bool is_first, struct outcome *outcome,
                         void (*finish)(struct outcome *sum, void *arg), void *arg)
{
    struct outcome_parts parts;
    shunt_bench_Outcome own = outcome_message(outcome, &parts);

    thread_group_wait(group);
    if (is_first)
        group->sum = (struct outcome){0};
    thread_group_wait(group);
    pthread_mutex_lock(&group->lock);
    outcome_add(&group->sum, &own);
    pthread_mutex_unlock(&group->lock);
    thread_group_wait(group);
    if (is_first)
        finish(&group->sum, arg);
    thread_group_wait(group);
    *outcome = group->sum;
}
