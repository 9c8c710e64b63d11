/*
 * Which thread may touch a worker, and how the other threads wait.
 *
 * The owner is the thread that holds the scheduler's lock. A thread that waits for something
 * progresses the worker for as long as it is the owner. On a shared worker it gives the lock up to
 * sleep, and whenever another thread asks for it. It is then a waiter: the next owner does its
 * work, and tells it when its wait is over. An owner that leaves waiters behind sees to it that one
 * of them goes on progressing the worker.
 *
 * Functions that promise not to block never wait for the lock, because a callback may be holding
 * it. They post their work instead.
 */
#ifndef SCHED_OWNER_H
#define SCHED_OWNER_H

#include "sched/scheduler.h"

enum lock_state {
    LOCK_FREE,
    LOCK_HELD,
    LOCK_CONTENDED, /* and a thread may be asleep on it */
    LOCK_RETIRED,
};

enum waiter_state {
    WAITER_OWNING,
    WAITER_SPINNING,
    WAITER_SLEEPING,
    /*
     * It has waited long, and other threads come and go. It checks now and then whether they still
     * do, so that they need not wake it each time they leave.
     */
    WAITER_STANDING_BY,
    WAITER_IN_EPOLL,
    WAITER_IN_POLL,  /* it waits for several workers, and is told by `told_by` */
    WAITER_PROMOTED, /* it is to become the owner */
    WAITER_DONE,
};

/* On the waiting thread's stack. Set the first three members, and zero the rest. */
struct waiter {
    bool (*is_done)(void *arg); /* whichever thread is the owner asks it */
    void *arg;
    bool is_notified; /* waiter_notify() says when to ask; else that is after all work */
    bool should_stand_by;
    _Atomic uint32_t state;
    int told_by; /* an eventfd */
    shunt_time since;
    struct list link, check;
};

/* ---- The lock ---- */

static ALWAYS_INLINE bool owner_try_acquire(struct scheduler *scheduler)
{
    uint32_t expected = LOCK_FREE;

    if (unlikely(!atomic_compare_exchange_strong_explicit(&scheduler->owner_lock, &expected,
                                                          LOCK_HELD, memory_order_acquire,
                                                          memory_order_relaxed)))
        return false;
    scheduler_enter(scheduler);
    return true;
}

/*
 * For a function that any thread may call. Takes the lock unless the worker has a thread of its
 * own, or that could make it refuse the thread that progresses it.
 */
static inline bool owner_try_visit(struct scheduler *scheduler)
{
    return (scheduler->is_shared ? !scheduler->background
                                 : scheduler->only_thread == cpu_thread()) &&
           !scheduler_runs_here(scheduler) && !scheduler_inherited(scheduler) &&
           owner_try_acquire(scheduler);
}

/* Waits for the lock. False at the deadline, or once the scheduler is retired. */
bool owner_acquire_until(struct scheduler *scheduler, shunt_time deadline);

static inline bool owner_acquire(struct scheduler *scheduler)
{
    return owner_acquire_until(scheduler, SHUNT_FOREVER);
}

/* Sets the last error for a thread that cannot have the lock. */
shunt_status owner_refuse(const struct scheduler *scheduler);

/* For a function of the program's that may block. Only a shared worker is waited for. */
static ALWAYS_INLINE shunt_status owner_acquire_or_refuse(struct scheduler *scheduler)
{
    if (likely(owner_try_acquire(scheduler)) || (scheduler->is_shared && owner_acquire(scheduler)))
        return SHUNT_OK;
    return owner_refuse(scheduler);
}

void owner_hand_over(struct scheduler *scheduler);

static ALWAYS_INLINE void owner_release(struct scheduler *scheduler)
{
    uint32_t expected = LOCK_HELD;

    scheduler_leave(scheduler, 0);
    if (unlikely(!list_empty(&scheduler->waiters) || scheduler->armed_by ||
                 !atomic_compare_exchange_strong_explicit(&scheduler->owner_lock, &expected,
                                                          LOCK_FREE, memory_order_release,
                                                          memory_order_relaxed)))
        owner_hand_over(scheduler);
}

/*
 * Runs `fn(arg)` as the owner, and on the background thread if there is one. False, with the last
 * error, if another thread is inside a worker that is not shared.
 */
bool owner_run(struct scheduler *scheduler, void (*fn)(void *arg), void *arg);

/* Ends every wait, and the lock. It comes before the worker's descriptors are closed. */
void owner_retire(struct scheduler *scheduler);

/* ---- Waiters. These are for the owner. ---- */

/* Whether the owner must not call the program back, as in place of the background thread. */
static inline bool owner_is_guest(const struct scheduler *scheduler)
{
    return scheduler->background ? scheduler->background_thread != cpu_thread()
                                 : scheduler->is_silent;
}

static inline bool owner_needs_background_thread(const struct scheduler *scheduler)
{
    return scheduler->background &&
           (scheduler->callback_count > 0 || scheduler_has_posts(scheduler));
}

static inline bool owner_must_yield_to_background(const struct scheduler *scheduler)
{
    return owner_is_guest(scheduler) && owner_needs_background_thread(scheduler);
}

/* Notes that this thread is about to progress the worker. True if another was the last to. */
bool owner_note_other_thread(struct scheduler *scheduler);

static inline bool owner_begin_progress(struct scheduler *scheduler)
{
    atomic_store_explicit(&scheduler->visits,
                          atomic_load_explicit(&scheduler->visits, memory_order_relaxed) + 1,
                          memory_order_relaxed);
    scheduler->in_round = true;
    return unlikely(scheduler->last_thread != cpu_thread()) && owner_note_other_thread(scheduler);
}

/* Its condition may have changed. NULL is ignored. */
static inline void waiter_notify(struct scheduler *scheduler, struct waiter *waiter)
{
    if (waiter && list_linked(&waiter->link) && !list_linked(&waiter->check))
        list_append(&scheduler->to_check, &waiter->check);
}

/* Wakes the waiters whose wait is over. */
void owner_check_waiters(struct scheduler *scheduler);

/* Gives up the lock, and waits. True with the lock again; false, without, if the wait is over. */
bool waiter_follow(struct scheduler *scheduler, struct waiter *waiter);

/* These bracket a sleep on the worker's descriptors, without the lock. The result is as above. */
void waiter_begin_epoll(struct scheduler *scheduler, struct waiter *waiter);
bool waiter_end_epoll(struct scheduler *scheduler, struct waiter *waiter);

/* Gives up the lock as a follower that sleeps on an eventfd of its own. */
void waiter_begin_poll(struct scheduler *scheduler, struct waiter *waiter, int told_by);

/* ---- Any thread ---- */

/* Its thread has woken from either kind of sleep, and no longer uses the worker's descriptors. */
void waiter_note_awake(struct waiter *waiter);

/* Then it leaves without becoming the owner. False if the lock cannot be had by the deadline. */
bool waiter_withdraw(struct scheduler *scheduler, struct waiter *waiter, shunt_time deadline);

/* Has the background thread, if it is standing by, look at its posts. */
void owner_wake_background(struct scheduler *scheduler);

#endif
