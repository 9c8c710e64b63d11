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
