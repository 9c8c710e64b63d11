#include "cuda/ipc/expiry.h"

#include <pthread.h>
#include <stdatomic.h>

#include "cuda/threads.h"

/* Times that lie close together take one run. */
#define SHORTEST_PAUSE (50 * SHUNT_MS)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static shunt_time (*function)(void);
static shunt_time due = SHUNT_FOREVER;
static bool has_thread;

static void forget_thread(void)
{
    pthread_mutex_init(&lock, NULL);
    pthread_cond_init(&changed, NULL);
    due = SHUNT_FOREVER;
    has_thread = false;
}

__attribute__((constructor)) static void install_fork_handler(void)
{
    pthread_atfork(NULL, NULL, forget_thread);
}

/* The lock is released meanwhile. */
static void run_function(void)
{
    shunt_time (*expire)(void) = function;
    shunt_time next = SHUNT_FOREVER;

    due = SHUNT_FOREVER;
    pthread_mutex_unlock(&lock);
    if (thread_enter_driver()) {
        next = expire();
        thread_leave_driver();
    }

    shunt_time soonest = monotonic_time() + SHORTEST_PAUSE;
    next = next > soonest ? next : soonest;
    pthread_mutex_lock(&lock);
    due = next < due ? next : due;
}

static void *run_thread(void *unused)
{
    pthread_setname_np(pthread_self(), "shunt-gpu-idle");
    pthread_mutex_lock(&lock);
    while (due != SHUNT_FOREVER) {
        if (monotonic_time() < due)
            pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC,
                                   &(struct timespec){due / SHUNT_SECOND, due % SHUNT_SECOND});
        else
            run_function();
    }
    has_thread = false;
    pthread_mutex_unlock(&lock);
    return unused;
}

void expiry_schedule(shunt_time (*expire)(void), shunt_time when)
{
    static atomic_flag has_warned = ATOMIC_FLAG_INIT;

    pthread_mutex_lock(&lock);
    function = expire;
    if (when < due) {
        due = when;
        pthread_cond_signal(&changed);
    }

    int error = has_thread ? 0 : thread_start_detached(run_thread);
    has_thread = !error;
    pthread_mutex_unlock(&lock);
    if (!error || atomic_flag_test_and_set(&has_warned))
        return;
    process_host->system_error(error, "cannot start a thread");
    process_host->log(SHUNT_LOG_WARN, "idle mappings of peers' GPU memory stay open for now: %s",
                      process_host->last_error());
}
