/* How a thread progresses a worker until something has happened: it spins, sleeps or follows. */
#ifndef WORKER_WAIT_H
#define WORKER_WAIT_H

#include "worker/round.h"

shunt_status worker_explain_no_entry(shunt_worker *worker);

/* FAILED_PRECONDITION inside one of the worker's callbacks, and in a forked child. */
static inline shunt_status worker_check_blocking(shunt_worker *worker)
{
    if (unlikely(scheduler_runs_here(&worker->scheduler) ||
                 scheduler_inherited(&worker->scheduler)))
        return worker_explain_no_entry(worker);
    return SHUNT_OK;
}

/* Makes this thread the owner, for a function that may block. */
static ALWAYS_INLINE shunt_status worker_acquire(shunt_worker *worker)
{
    shunt_status status = worker_check_blocking(worker);

    return likely(status == SHUNT_OK) ? owner_acquire_or_refuse(&worker->scheduler) : status;
}

/* Gives up the lock, and tears down a worker whose last user went meanwhile. */
static ALWAYS_INLINE void worker_leave(shunt_worker *worker)
{
    worker->scheduler.in_round = false;
    if (unlikely(worker->users == 0))
        worker_tear_down_and_release(worker);
    else
        owner_release(&worker->scheduler);
}

/*
 * Does a round, and if there was nothing to do, waits in the worker's wait mode. False if another
 * thread has ended the wait; this one is then no longer the owner.
 */
bool worker_step(shunt_worker *worker, struct waiter *waiter);

/*
 * The owner progresses the worker, or lets others, until the waiter is done or the worker has no
 * user. It is no longer the owner afterwards.
 */
void worker_await(shunt_worker *worker, struct waiter *waiter);

/* The same until `is_done(arg)` or the deadline. False for the deadline. */
bool worker_await_until(shunt_worker *worker, bool (*is_done)(void *arg), void *arg,
                        shunt_time deadline);

/* The same for a thread that is not the owner yet, and waits to be. */
void worker_run_until(shunt_worker *worker, bool (*is_done)(void *arg), void *arg);

/* A spin has found nothing: doubles the number of waits that go without one. */
void spin_record_note_miss(struct spin_record *spins);

/* Does one round, unless another thread is the owner. */
unsigned worker_progress(shunt_worker *worker);

#endif
