/* Puts a plugin's own clock, and its short waits for a device, on the worker's fake time. */
#include <time.h>
#include <unistd.h>

#include "fuzz/worker.h"

int __real_clock_gettime(clockid_t clock, struct timespec *time);
int __wrap_clock_gettime(clockid_t clock, struct timespec *time);
int __wrap_sched_yield(void);
int __wrap_usleep(useconds_t duration);

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
    if (clock != CLOCK_MONOTONIC)
        return __real_clock_gettime(clock, time);
    *time = (struct timespec){shunt_now() / SHUNT_SECOND, shunt_now() % SHUNT_SECOND};
    return 0;
}

int __wrap_sched_yield(void)
{
    fuzz_worker_add_time(SHUNT_MS);
    return 0;
}

int __wrap_usleep(useconds_t duration)
{
    fuzz_worker_add_time(duration * SHUNT_US);
    return 0;
}
