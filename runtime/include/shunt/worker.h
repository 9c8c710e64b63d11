/*
 * A worker is an event loop: it moves the bytes of its channels and servers, and runs their
 * timers and callbacks. Blocking stubs and shunt_server_run() progress their worker themselves, so
 * only a program with its own loop needs this header.
 *
 * Threads may share the worker that a channel has made for itself. Any other worker, with all that
 * is on it, is for one thread at a time; functions marked "any thread" are the exceptions.
 *
 * Every handler and callback must return. A C++ exception that leaves one ends the process through
 * std::terminate(), with a message, whatever `try` surrounds the call into Shunt.
 */
#ifndef SHUNT_WORKER_H
#define SHUNT_WORKER_H

#include <shunt/status.h>

#ifdef __cplusplus
extern "C" {
#endif

/** What a worker does while it has nothing to do. */
typedef enum shunt_wait_mode {
    SHUNT_WAIT_DEFAULT = 0,  /**< as SHUNT_WAIT says, whose default is adaptive */
    SHUNT_WAIT_ADAPTIVE = 1, /**< spin briefly, less often when it does not pay, then sleep */
    SHUNT_WAIT_SPIN = 2,     /**< never sleep: takes a whole core */
    SHUNT_WAIT_SLEEP = 3,    /**< never spin */
} shunt_wait_mode;

/**
 * In every options struct `size` is the struct's sizeof, and a member left at zero takes its value
 * from the SHUNT_* setting that is named beside it.
 */
typedef struct shunt_worker_options {
    uint32_t size;
    shunt_wait_mode wait; /**< SHUNT_WAIT */
    shunt_time spin_time; /**< SHUNT_SPIN_TIME */
} shunt_worker_options;

/** C only: `shunt_worker_new(SHUNT_WORKER_OPTIONS(.wait = SHUNT_WAIT_SPIN), &worker)`. */
#define SHUNT_WORKER_OPTIONS(...) \
    (&(shunt_worker_options){.size = sizeof(shunt_worker_options), __VA_ARGS__})

/** `options` may be NULL. */
SHUNT_API shunt_status shunt_worker_new(const shunt_worker_options *options, shunt_worker **worker);

/**
 * Releases the worker. Shunt frees it once its last channel and server have gone too, after running
 * the functions that were posted to it. NULL is ignored.
 */
SHUNT_API void shunt_worker_free(shunt_worker *worker);

/**
 * Does one bounded round of work without blocking, and returns a count of what it did: 0 if there
 * was nothing. It does nothing inside the worker's own callbacks, or while another thread is
 * progressing the worker.
 */
SHUNT_API unsigned shunt_worker_progress(shunt_worker *worker);

/**
 * Progresses until there was something to do, waiting in the worker's wait mode. DEADLINE_EXCEEDED
 * if `timeout` passes first; FAILED_PRECONDITION inside one of the worker's own callbacks. Where
 * threads share the worker, their work ends the wait too, so check your condition in a loop.
 */
SHUNT_API shunt_status shunt_worker_wait(shunt_worker *worker, shunt_time timeout);

/**
 * The descriptor that an event loop watches for reading. It covers peers, timers and posts. Never
 * read or close it.
 */
SHUNT_API int shunt_worker_fd(const shunt_worker *worker);

/**
 * Prepares to sleep on shunt_worker_fd(). If this returns true, any new work makes the descriptor
 * readable, including a call that this thread starts. If it returns false, there is work now:
 * progress the worker, and arm it again. Every round of progress disarms the worker. Only one
 * thread may sleep on the descriptor. Callbacks that other threads have run count as work.
 */
SHUNT_API bool shunt_worker_arm(shunt_worker *worker);

/**
 * Has the worker run `fn(arg)`, once, in the order of posting. FAILED_PRECONDITION once the
 * worker's `worker_fini` has begun; all earlier posts run before that. Any thread.
 */
SHUNT_API shunt_status shunt_worker_post(shunt_worker *worker, void (*fn)(void *arg), void *arg);

/** One pointer for the program's own use, such as a server worker's state. NULL until set. */
SHUNT_API void shunt_worker_set_data(shunt_worker *worker, void *data);
SHUNT_API void *shunt_worker_data(const shunt_worker *worker);

/** A timer that fires on a worker. A thread that may use the worker may use its functions. */
typedef struct shunt_timer shunt_timer;

/** Makes a stopped timer that will run `fn(arg)`. NULL when out of memory. */
SHUNT_API shunt_timer *shunt_timer_new(shunt_worker *worker, void (*fn)(void *arg), void *arg);

/** Fires it once, after `delay`. Replaces an earlier start. */
SHUNT_API void shunt_timer_start(shunt_timer *timer, shunt_time delay);

/** Does nothing to a timer that is not running. */
SHUNT_API void shunt_timer_stop(shunt_timer *timer);

/** Stops and frees the timer, even from its own callback. NULL is ignored. */
SHUNT_API void shunt_timer_free(shunt_timer *timer);

#ifdef __cplusplus
}
#endif
#endif
