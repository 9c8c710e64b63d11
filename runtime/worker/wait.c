#include "worker/wait.h"

#include "process/exit.h"

enum {
    EAGER_POLLS = 128,    /* at the start of a spin: about one round trip over shm */
    POLLS_PER_ROUND = 16, /* after those */
    SKIPS_MAX = 1023,
    SHORT_SLEEPS_MAX = 255,
};

/* How one attempt at waiting ended. */
enum outcome {
    FOUND_NOTHING,
    FOUND_WORK,
    INTERRUPTED, /* the owner must step aside */
    OVER,        /* another thread has ended the wait, and this one is not the owner */
};

static bool must_step_aside(const struct scheduler *scheduler)
{
    return (scheduler->is_shared && scheduler_lock_is_wanted(scheduler)) ||
           owner_must_yield_to_background(scheduler);
}

/* ---- Spinning ---- */

/* True if work came. Pausing spares a sibling thread, but delays the news by half a pause. */
static ALWAYS_INLINE bool poll_repeatedly(shunt_worker *worker, unsigned count, bool pauses)
{
    for (; count > 0 && worker->poll_fds_at && !scheduler_demands(&worker->scheduler); count--) {
        if (worker_poll_active(worker)) {
            worker_run_tasks(worker);
            worker->scheduler.work_count++;
            return true;
        }
        if (pauses)
            cpu_relax();
    }
    return false;
}

static ALWAYS_INLINE enum outcome spin(shunt_worker *worker, shunt_time duration)
{
    struct scheduler *scheduler = &worker->scheduler;

    if (poll_repeatedly(worker, EAGER_POLLS, false))
        return FOUND_WORK;
    for (shunt_time until = time_add(scheduler_now(scheduler), duration);
         scheduler_now(scheduler) < until;) {
        if (must_step_aside(scheduler))
            return INTERRUPTED;
        if (worker_round(worker) || poll_repeatedly(worker, POLLS_PER_ROUND, true))
            return FOUND_WORK;
    }
    return FOUND_NOTHING;
}

/* ---- Sleeping ---- */

static enum outcome outcome_of(unsigned work)
{
    return work > 0 ? FOUND_WORK : FOUND_NOTHING;
}

/* Other owners may have closed a watch meanwhile, and the events are then read again. */
static enum outcome sleep_without_lock(shunt_worker *worker, struct waiter *waiter)
{
    struct scheduler *scheduler = &worker->scheduler;
    struct epoll_event events[EVENTS_PER_POLL];
    unsigned watch_changes = worker->watch_changes;
    int epoll_fd = worker->epoll_fd;

    waiter_begin_epoll(scheduler, waiter);
    exit_note_idle();

    int count = epoll_wait(epoll_fd, events, EVENTS_PER_POLL, -1);
    if (!waiter_end_epoll(scheduler, waiter))
        return OVER;
    worker->poll_fds_at = 0;
    if (must_step_aside(scheduler) || count < 0 || watch_changes != worker->watch_changes)
        return INTERRUPTED;
    memcpy(worker->events, events, (size_t)count * sizeof *events);
    return outcome_of(worker_round_after_events(worker, count));
}

static enum outcome sleep_once(shunt_worker *worker, struct waiter *waiter)
{
    struct scheduler *scheduler = &worker->scheduler;

    if (!worker_arm(worker))
        return must_step_aside(scheduler) ? INTERRUPTED : outcome_of(worker_round(worker));
    if (!scheduler->is_shared)
        return outcome_of(worker_sleeping_round(worker));
    if (!scheduler->in_epoll)
        return sleep_without_lock(worker, waiter);
    return waiter_follow(scheduler, waiter) ? INTERRUPTED : OVER;
}

static unsigned doubled_up_to(unsigned count, unsigned max)
{
    return count < max ? 2 * count + 1 : max;
}

void spin_record_note_miss(struct spin_record *spins)
{
    spins->skips_left = spins->skips_after_miss;
    spins->skips_after_miss = doubled_up_to(spins->skips_after_miss, SKIPS_MAX);
    if (spins->has_resumed_early)
        spins->short_sleeps_to_resume =
            doubled_up_to(spins->short_sleeps_to_resume, SHORT_SLEEPS_MAX);
    spins->has_resumed_early = false;
    spins->short_sleeps = 0;
}

static void note_short_sleep(struct spin_record *spins)
{
    if (spins->short_sleeps++ < spins->short_sleeps_to_resume)
        return;
    spins->skips_left = 0;
    spins->has_resumed_early = true;
}

/*
 * A spin that finds nothing doubles the number of waits that go without one. It misses for one of
 * two reasons. If the peer wanted this very core, work comes as soon as the worker sleeps, and
 * spinning stays rare. If traffic was sparse, the sleep is long; a short one later shows that
 * traffic is dense again, and spinning resumes at once. A crowded core makes sleeps of both
 * lengths, so each time that such a spin misses too, it takes twice as many short ones.
 */
NOINLINE static enum outcome sleep_and_learn(shunt_worker *worker, struct waiter *waiter,
                                             bool has_missed)
{
    struct spin_record *spins = &worker->spins;
    shunt_time start = scheduler_now(&worker->scheduler);

    if (has_missed)
        spin_record_note_miss(spins);
    else
        spins->skips_left--;

    enum outcome outcome = sleep_once(worker, waiter);
    if (outcome == OVER)
        return OVER;

    bool was_long = worker->polled_fds_at - start > worker->spin_time;
    if (has_missed)
        spins->missed_for_idleness = was_long;
    else if (spins->missed_for_idleness && !was_long)
        note_short_sleep(spins);
    return outcome;
}

static ALWAYS_INLINE enum outcome wait_once(shunt_worker *worker, struct waiter *waiter)
{
    if (worker->wait == SHUNT_WAIT_SLEEP)
        return sleep_once(worker, waiter);
    if (worker->spins.skips_left > 0)
        return sleep_and_learn(worker, waiter, false);

    enum outcome outcome =
        spin(worker, worker->wait == SHUNT_WAIT_SPIN ? SHUNT_FOREVER : worker->spin_time);
    if (outcome == FOUND_NOTHING)
        return sleep_and_learn(worker, waiter, true);
    if (outcome == FOUND_WORK && unlikely(worker->spins.skips_after_miss))
        worker->spins = (struct spin_record){0};
    return outcome;
}

/* ---- Waiting ---- */

/* A thread that comes back does a round, so that threads which only come and go starve nobody. */
NOINLINE static bool share_worker(shunt_worker *worker, struct waiter *waiter)
{
    struct scheduler *scheduler = &worker->scheduler;

    if (!waiter_follow(scheduler, waiter))
        return false;
    if (!waiter->should_stand_by && !owner_must_yield_to_background(scheduler))
        worker_round(worker);
    return true;
}

static bool stands_by(const struct scheduler *scheduler, struct waiter *waiter)
{
    waiter->should_stand_by &= list_empty(&scheduler->tasks) && !scheduler_has_posts(scheduler) &&
                               !owner_needs_background_thread(scheduler);
    return waiter->should_stand_by;
}

bool worker_step(shunt_worker *worker, struct waiter *waiter)
{
    struct scheduler *scheduler = &worker->scheduler;

    if (unlikely(scheduler_demands(scheduler) || scheduler->background ||
                 waiter->should_stand_by) &&
        (stands_by(scheduler, waiter) || must_step_aside(scheduler)))
        return share_worker(worker, waiter);
    if (unlikely(!list_empty(&scheduler->to_check)))
        owner_check_waiters(scheduler);
    return worker_round(worker) || wait_once(worker, waiter) != OVER;
}

void worker_await(shunt_worker *worker, struct waiter *waiter)
{
    owner_begin_progress(&worker->scheduler);
    worker_pause_for_exit(worker);
    while (!waiter->is_done(waiter->arg) && worker->users > 0)
        if (!worker_step(worker, waiter))
            return;
    worker_leave(worker);
}

struct timed_wait {
    bool (*is_done)(void *arg);
    void *arg;
    struct timer timer;
    bool has_finished, is_late;
};

static void reach_limit(struct timer *timer)
{
    container_of(timer, struct timed_wait, timer)->is_late = true;
}

/* Whichever owner finds the wait over stops its timer. */
static bool is_timed_wait_over(void *arg)
{
    struct timed_wait *wait = arg;

    wait->has_finished = wait->is_done(wait->arg);
    if (wait->has_finished)
        timer_stop(&wait->timer);
    return wait->has_finished || wait->is_late;
}

bool worker_await_until(shunt_worker *worker, bool (*is_done)(void *arg), void *arg,
                        shunt_time deadline)
{
    struct timed_wait wait = {is_done, arg, .timer.fire = reach_limit};

    if (deadline != SHUNT_FOREVER)
        timer_start_at(&worker->scheduler, &wait.timer, deadline);
    worker_await(worker, &(struct waiter){.is_done = is_timed_wait_over, .arg = &wait});
    return wait.has_finished;
}

void worker_run_until(shunt_worker *worker, bool (*is_done)(void *arg), void *arg)
{
    if (owner_acquire(&worker->scheduler))
        worker_await(worker, &(struct waiter){.is_done = is_done, .arg = arg});
}

unsigned worker_progress(shunt_worker *worker)
{
    if (!owner_try_acquire(&worker->scheduler))
        return 0;
    owner_begin_progress(&worker->scheduler);
    if (worker->scheduler.armed_by == cpu_thread())
        worker->scheduler.armed_by = 0;

    unsigned work = worker_round(worker);
    worker_leave(worker);
    return work;
}

/* ---- For programs ---- */

shunt_status worker_explain_no_entry(shunt_worker *worker)
{
    if (scheduler_inherited(&worker->scheduler))
        return error_inherited();
    return shunt_error(SHUNT_FAILED_PRECONDITION,
                       "blocking inside a callback would stall the worker that runs it; "
                       "use the callback form (_start), or hand the work to another thread");
}

static shunt_status check_progress(shunt_worker *worker)
{
    if (worker->scheduler.background)
        return shunt_error(SHUNT_FAILED_PRECONDITION, "a background worker progresses itself");
    return worker_check_blocking(worker);
}

unsigned shunt_worker_progress(shunt_worker *worker)
{
    return check_progress(worker) == SHUNT_OK ? worker_progress(worker) : 0;
}

struct work_wait {
    const shunt_worker *worker;
    uint64_t count;
};

static bool has_worked(void *arg)
{
    const struct work_wait *wait = arg;

    return wait->worker->scheduler.work_count != wait->count;
}

/* Another thread may have run the very callback that this one waits for, since it last looked. */
shunt_status shunt_worker_wait(shunt_worker *worker, shunt_time timeout)
{
    struct scheduler *scheduler = &worker->scheduler;
    shunt_status status = check_progress(worker);

    if (status != SHUNT_OK || (status = owner_acquire_or_refuse(scheduler)) != SHUNT_OK)
        return status;

    bool may_have_missed_work = owner_begin_progress(scheduler) && scheduler->is_shared;
    if (worker_round(worker) || may_have_missed_work) {
        worker_leave(worker);
        return SHUNT_OK;
    }

    struct work_wait work = {worker, worker->scheduler.work_count};
    struct timed_wait wait = {has_worked, &work, .timer.fire = reach_limit};
    if (timeout != SHUNT_FOREVER)
        timer_start(scheduler, &wait.timer, timeout);
    worker_await(worker, &(struct waiter){.is_done = is_timed_wait_over, .arg = &wait});
    return wait.is_late ? shunt_error(SHUNT_DEADLINE_EXCEEDED, "the wait timed out") : SHUNT_OK;
}

bool shunt_worker_arm(shunt_worker *worker)
{
    struct scheduler *scheduler = &worker->scheduler;

    if (check_progress(worker) != SHUNT_OK)
        return true;
    if (owner_acquire_or_refuse(scheduler) != SHUNT_OK)
        return false;

    bool may_have_missed_work = scheduler->last_thread != cpu_thread() &&
                                owner_note_other_thread(scheduler) && scheduler->is_shared;
    bool is_armed = !may_have_missed_work && worker_arm(worker);
    worker->has_loop |= is_armed;
    if (is_armed && scheduler->is_shared) {
        scheduler->armed_by = cpu_thread();
        scheduler->slept_in_round = scheduler->rounds;
    }
    owner_release(scheduler);
    return is_armed;
}
