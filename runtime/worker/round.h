/*
 * A worker's rounds, and its waiting. A round flushes, polls the active pollers, and flushes again.
 * Every 50 to 100 microseconds it also polls its descriptors, which is a system call, and runs its
 * timers.
 */
#ifndef WORKER_ROUND_H
#define WORKER_ROUND_H

#include "worker/worker.h"

/* Rounds run between these two. Leaving tears down a worker whose last user went meanwhile. */
static inline void worker_enter(shunt_worker *worker)
{
    scheduler_enter(&worker->scheduler);
    worker->scheduler.in_round = true;
}

static ALWAYS_INLINE void worker_leave(shunt_worker *worker)
{
    worker->scheduler.in_round = false;
    scheduler_leave(&worker->scheduler, 0);
    if (unlikely(worker->users == 0))
        worker_tear_down(worker);
}

shunt_status worker_explain_no_entry(shunt_worker *worker);

/* FAILED_PRECONDITION unless this thread may block on the worker, by progressing it or otherwise.
 */
static inline shunt_status worker_check_blocking(shunt_worker *worker)
{
    if (unlikely(scheduler_runs_here(&worker->scheduler) ||
                 scheduler_inherited(&worker->scheduler)))
        return worker_explain_no_entry(worker);
    return SHUNT_OK;
}

/* Returns how much it did. */
unsigned worker_round(shunt_worker *worker);

/* Does rounds, in the worker's wait mode, until one has done something. */
void worker_wait_for_work(shunt_worker *worker);

/* Enters, and progresses until `is_done(arg)` or the deadline. False for the deadline. */
bool worker_run_until(shunt_worker *worker, bool (*is_done)(void *arg), void *arg,
                      shunt_time deadline);

/* Enters, and does one round. */
unsigned worker_progress(shunt_worker *worker);

#endif
