#include "process/thread.h"

#include <linux/futex.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/compiler.h"
#include "base/error.h"
#include "process/exit.h"
#include "process/standard_streams.h"

struct start {
    void *(*run)(void *arg);
    void *arg;
};

static void *run_thread(void *arg)
{
    struct start start = *(struct start *)arg;

    free(arg);
    return exit_run_pausable(start.run, start.arg);
}

shunt_status thread_start(pthread_t *thread, const char *name, void *(*run)(void *arg), void *arg)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGPROF};
    sigset_t blocked, previous;
    struct start *start = malloc(sizeof *start);

    if (!start)
        return error_no_memory();
    *start = (struct start){run, arg};
    reserve_standard_streams(); /* for the resolver's sockets */
    exit_prepare();
    sigfillset(&blocked);
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    int error = pthread_create(thread, NULL, run_thread, start);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);

    if (error) {
        free(start);
        return shunt_error(SHUNT_RESOURCE_EXHAUSTED, "cannot start a thread: %s",
                           errno_text(error));
    }
    pthread_setname_np(*thread, name);
    return SHUNT_OK;
}

shunt_status thread_pin(int cpu)
{
    cpu_set_t set;

    CPU_ZERO(&set);
    if (cpu >= 0 && cpu < CPU_SETSIZE)
        CPU_SET((size_t)cpu, &set);
    if (pthread_setaffinity_np(pthread_self(), sizeof set, &set) != 0)
        return shunt_error(SHUNT_INVALID_ARGUMENT,
                           "cannot pin a worker to CPU %d: it is not among this process's CPUs",
                           cpu);
    return SHUNT_OK;
}

void futex_wait(_Atomic uint32_t *word, uint32_t value, shunt_time timeout)
{
    struct timespec limit = timespec_of(timeout);

    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, timeout == SHUNT_FOREVER ? NULL : &limit,
            NULL, 0);
}

void futex_wake(_Atomic uint32_t *word, int count)
{
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, count, NULL, NULL, 0);
}
