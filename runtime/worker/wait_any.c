/*
 * The thread holds one lock at a time. To sleep it becomes a waiter of each shared worker: the one
 * that sleeps on its descriptor, or else a follower. Other threads then count on it, so meanwhile
 * it runs no callback, and never waits long for a lock, whose owner may be one of those threads.
 */
#include "worker/wait_any.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/error.h"
#include "process/exit.h"
#include "process/standard_streams.h"

#define LOCK_PATIENCE (100 * SHUNT_US)

struct wait_set {
    struct worker_wait *waits;
    size_t count;
    struct pollfd *fds; /* one for each wait, and then the eventfd that followers are told by */
    shunt_time deadline;
};

static _Thread_local struct spin_record spins;

static bool is_any_done(const struct wait_set *set)
{
    for (size_t i = 0; i < set->count; i++)
        if (set->waits[i].is_done(set->waits[i].arg))
            return true;
    return false;
}

/* Another owner does the work of those that it skips. */
static unsigned progress_all(const struct wait_set *set)
{
    unsigned work = 0;

    for (size_t i = 0; i < set->count; i++) {
        shunt_worker *worker = set->waits[i].worker;

        if (!owner_try_acquire(&worker->scheduler))
            continue;
        if (!owner_must_yield_to_background(&worker->scheduler)) {
            owner_begin_progress(&worker->scheduler);
            work += worker_round(worker);
        }
        worker_leave(worker);
    }
    return work;
}

static bool spin(const struct wait_set *set)
{
    const shunt_worker *first = set->waits[0].worker;
    bool is_adaptive = first->wait != SHUNT_WAIT_SPIN;

    if (first->wait == SHUNT_WAIT_SLEEP)
        return false;
    if (is_adaptive && spins.skips_left > 0) {
        spins.skips_left--;
        return false;
    }
    for (shunt_time until =
             time_min(set->deadline, is_adaptive ? shunt_now() + first->spin_time : SHUNT_FOREVER);
         shunt_now() < until; cpu_relax()) {
        if (progress_all(set) || is_any_done(set)) {
            spins.skips_after_miss = 0;
            return true;
        }
    }
    spin_record_note_miss(&spins);
    return false;
}

/* ---- Sleeping ---- */

static shunt_status follow(struct worker_wait *wait, struct pollfd *told_by)
{
    struct scheduler *scheduler = &wait->worker->scheduler;

    if (told_by->fd < 0) {
        reserve_standard_streams();
        told_by->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    }
    if (told_by->fd < 0) {
        shunt_status status = error_system(errno, "cannot wait for several channels");

        owner_release(scheduler);
        return status;
    }
    wait->is_waiter = true;
    waiter_begin_poll(scheduler, &wait->waiter, told_by->fd);
    return SHUNT_OK;
}

/* WOULD_BLOCK if the thread must not sleep. */
static shunt_status prepare_to_sleep(const struct wait_set *set, size_t index)
{
    struct worker_wait *wait = &set->waits[index];
    struct scheduler *scheduler = &wait->worker->scheduler;

    if (!owner_try_acquire(scheduler)) {
        if (!scheduler->is_shared)
            return wait->is_done(wait->arg) ? SHUNT_WOULD_BLOCK : owner_refuse(scheduler);
        if (!owner_acquire_until(scheduler, shunt_now() + LOCK_PATIENCE))
            return SHUNT_WOULD_BLOCK;
    }

    bool leaves_it = owner_must_yield_to_background(scheduler);
    if (wait->is_done(wait->arg) || (!leaves_it && !worker_arm(wait->worker))) {
        owner_release(scheduler);
        return SHUNT_WOULD_BLOCK;
    }
    wait->waiter = (struct waiter){.is_done = wait->is_done, .arg = wait->arg};
    if (leaves_it || scheduler->in_epoll)
        return follow(wait, &set->fds[set->count]);
    set->fds[index].fd = wait->worker->epoll_fd;
    wait->is_waiter = scheduler->is_shared;
    if (wait->is_waiter)
        waiter_begin_epoll(scheduler, &wait->waiter);
    else
        owner_release(scheduler);
    return SHUNT_OK;
}

static void stop_waiting(const struct wait_set *set)
{
    for (size_t i = 0; i < set->count; i++)
        if (set->waits[i].is_waiter)
            waiter_note_awake(&set->waits[i].waiter);
    for (bool is_left = true; is_left;) {
        is_left = false;
        for (size_t i = 0; i < set->count; i++) {
            struct worker_wait *wait = &set->waits[i];

            wait->is_waiter =
                wait->is_waiter && !waiter_withdraw(&wait->worker->scheduler, &wait->waiter,
                                                    shunt_now() + LOCK_PATIENCE);
            is_left |= wait->is_waiter;
        }
    }
}

static shunt_status sleep_once(const struct wait_set *set)
{
    struct pollfd *told_by = &set->fds[set->count];
    shunt_status status = SHUNT_OK;
    eventfd_t count;

    for (size_t i = 0; i < set->count; i++)
        set->fds[i] = (struct pollfd){-1, .events = POLLIN};
    for (size_t i = 0; i < set->count && status == SHUNT_OK; i++)
        status = prepare_to_sleep(set, i);

    shunt_time left = time_subtract(set->deadline, shunt_now());
    if (status == SHUNT_OK && left > 0) {
        struct timespec timeout = timespec_of(left);

        exit_note_idle();
        if (ppoll(set->fds, set->count + 1, &timeout, NULL) < 0 && errno != EINTR)
            status = error_system(errno, "cannot wait for several channels");
    }
    stop_waiting(set);
    if (told_by->fd >= 0)
        eventfd_read(told_by->fd, &count);
    return status == SHUNT_WOULD_BLOCK ? SHUNT_OK : status;
}

/* Each worker gets a round first, so that a timeout of 0 is a poll. */
static shunt_status await(const struct wait_set *set)
{
    shunt_status status = SHUNT_OK;

    while (status == SHUNT_OK) {
        bool has_worked = progress_all(set) > 0;

        if (is_any_done(set))
            break;
        if (shunt_now() >= set->deadline)
            return SHUNT_WOULD_BLOCK;
        if (!has_worked && !spin(set))
            status = sleep_once(set);
    }
    return status;
}

shunt_status workers_await_any(struct worker_wait *waits, size_t count, struct pollfd *fds,
                               shunt_time deadline)
{
    shunt_status status = SHUNT_OK;

    for (size_t i = 0; i < count && status == SHUNT_OK; i++) {
        status = worker_check_blocking(waits[i].worker);
        waits[i].is_waiter = false;
    }
    fds[count] = (struct pollfd){-1, .events = POLLIN};
    if (status == SHUNT_OK)
        status = await(&(struct wait_set){waits, count, fds, deadline});
    if (fds[count].fd >= 0)
        close(fds[count].fd);
    return status;
}
