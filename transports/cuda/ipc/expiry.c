#include "cuda/ipc/expiry.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

/* Times that lie close together take one run. */
#define SHORTEST_PAUSE (50 * SHUNT_MS)

enum {
    EXIT_WAIT_MS = 1000
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static shunt_time (*function)(void);
static shunt_time due = SHUNT_FOREVER;
static bool has_thread;
static atomic_bool is_expiring, is_stopping;

static void forget_thread(void)
{
    pthread_mutex_init(&lock, NULL);
    pthread_cond_init(&changed, NULL);
    due = SHUNT_FOREVER;
    has_thread = false;
    is_expiring = false;
}

/* The driver is about to be torn down. This polls, since exit() may come with any lock held. */
static void stop(void)
{
    is_stopping = true;
    for (int i = 0; is_expiring && i < EXIT_WAIT_MS; i++)
        nanosleep(&(struct timespec){.tv_nsec = SHUNT_MS}, NULL);
}

/* The driver has been started by now, so its own exit handlers run later. */
static void install_handlers(void)
{
    pthread_atfork(NULL, NULL, forget_thread);
    atexit(stop);
}

bool expiry_is_stopping(void)
{
    return is_stopping;
}

/* The lock is released meanwhile. */
static void run_function(void)
{
    shunt_time (*expire)(void) = function;

    due = SHUNT_FOREVER;
    pthread_mutex_unlock(&lock);
    is_expiring = true;

    shunt_time next = is_stopping ? SHUNT_FOREVER : expire();
    shunt_time soonest = monotonic_time() + SHORTEST_PAUSE;
    is_expiring = false;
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

/* The program's own threads are to get its signals. */
static int start_thread(void)
{
    sigset_t all, previous;
    pthread_t thread;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);

    int error = pthread_create(&thread, NULL, run_thread, NULL);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (!error)
        pthread_detach(thread);
    return error;
}

void expiry_schedule(shunt_time (*expire)(void), shunt_time when)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static atomic_flag has_warned = ATOMIC_FLAG_INIT;

    pthread_once(&once, install_handlers);
    pthread_mutex_lock(&lock);
    function = expire;
    if (when < due) {
        due = when;
        pthread_cond_signal(&changed);
    }

    int error = has_thread ? 0 : start_thread();
    has_thread = !error;
    pthread_mutex_unlock(&lock);
    if (!error || atomic_flag_test_and_set(&has_warned))
        return;
    process_host->system_error(error, "cannot start a thread");
    process_host->log(SHUNT_LOG_WARN, "idle mappings of peers' GPU memory stay open for now: %s",
                      process_host->last_error());
}
