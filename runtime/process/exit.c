#include "process/exit.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/cpu.h"
#include "base/list.h"
#include "process/fork.h"
#include "process/log.h"

#define BUSY_LIMIT SHUNT_SECOND /* how long an exit waits for callbacks to return */
#define PAUSE_LIMIT (2 * SHUNT_SECOND)
#define POLL_INTERVAL SHUNT_MS

struct pausable {
    struct list link;
    uintptr_t thread;
    atomic_bool is_busy, is_resumed;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the next */
static struct list threads = {&threads, &threads};
static _Thread_local struct pausable *self;

static _Atomic uintptr_t exiting_thread;
static _Atomic shunt_time pause_until; /* 0 unless threads are to pause */
static atomic_bool is_registered;      /* pause_threads() is among the exit handlers, and first */

/* Everything here polls: exit() may come from a signal handler, with any lock held. */
static void sleep_briefly(void)
{
    nanosleep(&(struct timespec){.tv_nsec = POLL_INTERVAL}, NULL);
}

/* ---- The exiting thread ---- */

static bool have_all_paused(void)
{
    bool is_any_busy = false;

    if (pthread_mutex_trylock(&lock) != 0)
        return false;
    list_for_each (link, &threads) {
        struct pausable *other = container_of(link, struct pausable, link);

        other->is_resumed = false;
        is_any_busy |= other != self && other->is_busy;
    }
    pthread_mutex_unlock(&lock);
    return !is_any_busy;
}

static void pause_threads(void)
{
    static shunt_time time_left = BUSY_LIMIT; /* for all of its runs together */

    is_registered = false;
    exiting_thread = cpu_thread();
    pause_until = SHUNT_FOREVER;
    for (; !have_all_paused() && time_left > 0; time_left -= POLL_INTERVAL)
        sleep_briefly();
    pause_until = shunt_now() + PAUSE_LIMIT;
}

/* A handler that is registered during the exit runs as soon as the current one returns. */
static void register_handler(void)
{
    if (atomic_exchange(&is_registered, true))
        return;
    fork_block();
    is_registered = atexit(pause_threads) == 0;
    fork_unblock();
}

void exit_note_library(void)
{
    is_registered = false;
}

void exit_resume(uintptr_t thread)
{
    if (likely(exiting_thread != cpu_thread()))
        return;
    register_handler();
    if (!thread || pthread_mutex_trylock(&lock) != 0) {
        pause_until = 0;
        return;
    }
    list_for_each (link, &threads) {
        struct pausable *other = container_of(link, struct pausable, link);

        if (other->thread == thread)
            other->is_resumed = true;
    }
    pthread_mutex_unlock(&lock);
}

/* ---- Pausable threads ---- */

static bool must_pause(void)
{
    shunt_time until = pause_until;

    if (likely(!until) || self->is_resumed || exiting_thread == self->thread)
        return false;
    if (shunt_now() < until)
        return true;
    if (atomic_compare_exchange_strong(&pause_until, &until, 0)) {
        register_handler();
        log_line(SHUNT_LOG_INFO, "threads resume, since the exit may be waiting for them");
    }
    return false;
}

void exit_note_idle(void)
{
    if (self)
        atomic_store_explicit(&self->is_busy, false, memory_order_release);
    exit_resume(0);
}

bool exit_checkpoint(void)
{
    if (!self)
        return false;
    for (self->is_busy = true; must_pause(); self->is_busy = true) {
        self->is_busy = false;
        sleep_briefly();
    }
    return exiting_thread != 0;
}

static void unregister_thread(void *unused)
{
    (void)unused;
    pthread_mutex_lock(&lock);
    list_remove(&self->link);
    pthread_mutex_unlock(&lock);
    self = NULL;
}

void *exit_run_pausable(void *(*run)(void *arg), void *arg)
{
    struct pausable pausable = {.thread = cpu_thread()};
    void *result;

    if (self)
        return run(arg);
    self = &pausable;
    pthread_mutex_lock(&lock);
    list_append(&threads, &pausable.link);
    pthread_mutex_unlock(&lock);
    pthread_cleanup_push(unregister_thread, NULL);
    result = run(arg);
    pthread_cleanup_pop(true);
    return result;
}

void exit_prepare(void)
{
    if (!exiting_thread)
        register_handler();
    exit_resume(0);
}

/* ---- Hooks ---- */

static void forget_other_threads(void)
{
    list_init(&threads);
    if (self)
        list_append(&threads, &self->link);
    exiting_thread = 0;
    pause_until = 0;
}

static void pause_for_main_thread(void *unused)
{
    (void)unused;
    pause_threads();
}

/* glibc's registry of thread_local destructors. NOLINTBEGIN(bugprone-reserved-identifier) */
extern int __cxa_thread_atexit_impl(void (*destructor)(void *), void *arg, void *library);
/* NOLINTEND(bugprone-reserved-identifier) */

/*
 * Exit handlers run latest first, so one that is registered after Shunt's comes before it. But the
 * main thread's destructors come before them all, and run only when that thread calls exit().
 */
__attribute__((constructor(101))) static void install_hooks(void)
{
    fork_guards(&lock);
    pthread_atfork(NULL, NULL, forget_other_threads);
    if (syscall(SYS_gettid) == getpid())
        __cxa_thread_atexit_impl(pause_for_main_thread, NULL, &threads);
}
