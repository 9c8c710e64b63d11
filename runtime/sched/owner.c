#include "sched/owner.h"

#include <sched.h>
#include <sys/eventfd.h>

#include "process/exit.h"
#include "process/thread.h"

enum {
    LOCK_SPIN_US = 4,
    FOLLOWER_SPIN_US = 50,
    WAKES_MAX = 64,
    STANDBY_FRACTION = 8, /* of its wait so far, by which standing by may delay a waiter */
};

#define LONG_WAIT SHUNT_MS
#define LONGEST_STANDBY SHUNT_MS

static struct waiter *waiter_at(struct list *link)
{
    return container_of(link, struct waiter, link);
}

/* Spinning helps only while the thread that it waits for runs on another CPU. */
static uint64_t spin_until(const struct scheduler *scheduler, int other_cpu, uint64_t us)
{
    return scheduler->may_spin && other_cpu != sched_getcpu()
               ? cpu_ticks() + us * cpu_ticks_per_us()
               : 0;
}

/* ---- The lock ---- */

/* Takes a free lock, and else has its release wake a sleeper. Returns the state that it found. */
static uint32_t contend(struct scheduler *scheduler)
{
    uint32_t seen = scheduler->owner_lock;

    while (seen != LOCK_RETIRED && seen != LOCK_CONTENDED &&
           !atomic_compare_exchange_weak(&scheduler->owner_lock, &seen, LOCK_CONTENDED))
        continue;
    if (seen == LOCK_FREE)
        scheduler_enter(scheduler);
    return seen;
}

static bool sleep_for_lock(struct scheduler *scheduler, shunt_time deadline)
{
    for (uint32_t seen; (seen = contend(scheduler)) != LOCK_FREE;) {
        shunt_time left = deadline == SHUNT_FOREVER ? SHUNT_FOREVER : deadline - shunt_now();

        if (seen == LOCK_RETIRED || left <= 0)
            return false;
        exit_note_idle();
        futex_wait(&scheduler->owner_lock, LOCK_CONTENDED, left);
    }
    return true;
}

bool owner_acquire_until(struct scheduler *scheduler, shunt_time deadline)
{
    bool is_owner = owner_try_acquire(scheduler);

    if (is_owner)
        return true;
    scheduler->other_cpu = sched_getcpu();
    scheduler->demands += DEMAND_LOCK;
    for (uint64_t until = spin_until(scheduler, scheduler->cpu, LOCK_SPIN_US);
         !is_owner && cpu_ticks() < until; cpu_relax())
        is_owner = scheduler->owner_lock == LOCK_FREE && owner_try_acquire(scheduler);
    is_owner = is_owner || sleep_for_lock(scheduler, deadline);
    scheduler->demands -= DEMAND_LOCK;
    return is_owner || contend(scheduler) == LOCK_FREE; /* see owner_hand_over() */
}

shunt_status owner_refuse(const struct scheduler *scheduler)
{
    if (scheduler->owner_lock == LOCK_RETIRED)
        return shunt_error(SHUNT_FAILED_PRECONDITION, "the worker has been freed");
    return shunt_error(SHUNT_FAILED_PRECONDITION,
                       "another thread is using the worker, which the program supplied; use it "
                       "from one thread at a time, or give the channel a worker of its own");
}

/* Callbacks may have run outside a round, and another thread's loop may be waiting for one. */
static void note_callbacks(struct scheduler *scheduler)
{
    scheduler->work_count++;
    if (scheduler->last_thread != cpu_thread())
        owner_note_other_thread(scheduler);
    if (scheduler->armed && scheduler->armed_by && scheduler->armed_by != cpu_thread())
        scheduler_wake(scheduler);
}

bool owner_run(struct scheduler *scheduler, void (*fn)(void *arg), void *arg)
{
    if (scheduler_runs_here(scheduler)) {
        fn(arg);
        return true;
    }

    bool is_done = true;
    scheduler_hold(scheduler);
    if (!scheduler->background && owner_acquire_or_refuse(scheduler) == SHUNT_OK) {
        fn(arg);
        note_callbacks(scheduler);
        owner_release(scheduler);
    } else if (scheduler->background || scheduler->owner_lock == LOCK_RETIRED) {
        scheduler_call(scheduler, fn, arg);
    } else {
        is_done = false;
    }
    scheduler_release(scheduler);
    return is_done;
}

bool owner_note_other_thread(struct scheduler *scheduler)
{
    bool has_had_one = scheduler->last_thread != 0;

    scheduler->last_thread = cpu_thread();
    atomic_store_explicit(&scheduler->only_thread, has_had_one ? 0 : cpu_thread(),
                          memory_order_relaxed);
    atomic_store_explicit(&scheduler->other_cpu, scheduler->cpu, memory_order_relaxed);
    atomic_store_explicit(&scheduler->cpu, sched_getcpu(), memory_order_relaxed);
    return has_had_one;
}

/* ---- Waking ---- */

/* A thread that is woken may take the CPU at once, so the lock is released before that. */
struct wakes {
    size_t count;
    _Atomic uint32_t *words[WAKES_MAX];
};

static void flush_wakes(struct wakes *wakes)
{
    for (size_t i = 0; i < wakes->count; i++)
        futex_wake(wakes->words[i], 1);
    wakes->count = 0;
}

/* After WAITER_DONE the waiter may be gone. */
static void tell(struct waiter *waiter, enum waiter_state state, struct wakes *wakes)
{
    _Atomic uint32_t *word = &waiter->state;

    if (unlikely(*word == WAITER_IN_POLL))
        eventfd_write(waiter->told_by, 1);

    uint32_t before = atomic_exchange(word, state);
    if (wakes->count == WAKES_MAX)
        flush_wakes(wakes);
    if (before == WAITER_SLEEPING || before == WAITER_STANDING_BY)
        wakes->words[wakes->count++] = word;
}

static void unlist(struct waiter *waiter)
{
    list_remove(&waiter->link);
    list_remove(&waiter->check);
}

/* A waiter that is on its way to the lock finds out for itself. */
static void finish_waiters(struct scheduler *scheduler, struct wakes *wakes)
{
    list_for_each (link, &scheduler->to_check) {
        struct waiter *waiter = container_of(link, struct waiter, check);

        if (waiter == scheduler->in_epoll) {
            /* It stays to be checked, since an owner's poll may take the event. */
            if (waiter->is_done(waiter->arg))
                eventfd_write(scheduler->wake_fd, 1);
        } else if (waiter->is_done(waiter->arg)) {
            unlist(waiter);
            tell(waiter, WAITER_DONE, wakes);
        } else if (waiter->is_notified) {
            list_remove(link);
        }
    }
}

void owner_check_waiters(struct scheduler *scheduler)
{
    struct wakes wakes;

    wakes.count = 0;
    finish_waiters(scheduler, &wakes);
    flush_wakes(&wakes);
}

/* A round disarms the worker, and may take the event that was to wake whoever sleeps on it. */
static void wake_sleeper_if_disarmed(struct scheduler *scheduler)
{
    if (scheduler->armed_by == cpu_thread() && !scheduler->in_epoll)
        return;
    if (!scheduler->armed && scheduler->slept_in_round != scheduler->rounds)
        eventfd_write(scheduler->wake_fd, 1);
    scheduler->slept_in_round = scheduler->rounds;
}

/* The waiters that began last are at the end, so if the last stands by, they all may. */
static void promote_successor(struct scheduler *scheduler, struct wakes *wakes)
{
    bool needs_background = owner_needs_background_thread(scheduler);
    struct waiter *next =
        needs_background ? scheduler->background : waiter_at(scheduler->waiters.prev);

    if (list_linked(&next->link) &&
        (next->state != WAITER_STANDING_BY || needs_background || !list_empty(&scheduler->tasks) ||
         scheduler_has_posts(scheduler)))
        tell(next, WAITER_PROMOTED, wakes);
}

static void unlock_and_wake(struct scheduler *scheduler, struct wakes *wakes)
{
    _Atomic uint32_t *lock = &scheduler->owner_lock;

    if (atomic_exchange(lock, LOCK_FREE) == LOCK_CONTENDED)
        futex_wake(lock, 1);
    flush_wakes(wakes);
}

/*
 * A thread that wants the lock will progress the worker, so no waiter need be woken for it. If that
 * thread gives up meanwhile, either it finds the lock free or this one finds its demand gone.
 * True if this one is the owner again.
 */
static bool release_to_contender(struct scheduler *scheduler, struct wakes *wakes)
{
    scheduler_hold(scheduler);
    unlock_and_wake(scheduler, wakes);

    bool is_owner = !scheduler_lock_is_wanted(scheduler) && owner_try_acquire(scheduler);
    if (is_owner)
        scheduler_leave(scheduler, 0);
    scheduler_release(scheduler);
    return is_owner;
}

void owner_hand_over(struct scheduler *scheduler)
{
    struct wakes wakes;

    wakes.count = 0;
    while (scheduler->owner_lock != LOCK_RETIRED) {
        finish_waiters(scheduler, &wakes);
        if (scheduler->in_epoll || scheduler->armed_by)
            wake_sleeper_if_disarmed(scheduler);

        bool needs_successor = !scheduler->in_epoll && !list_empty(&scheduler->waiters);
        if (needs_successor && scheduler_lock_is_wanted(scheduler)) {
            if (release_to_contender(scheduler, &wakes))
                continue;
            return;
        }
        if (needs_successor)
            promote_successor(scheduler, &wakes);
        unlock_and_wake(scheduler, &wakes);
        return;
    }
}

void owner_wake_background(struct scheduler *scheduler)
{
    uint32_t expected = WAITER_STANDING_BY;

    if (scheduler->background &&
        atomic_compare_exchange_strong(&scheduler->background->state, &expected, WAITER_PROMOTED))
        futex_wake(&scheduler->background->state, 1);
}

void owner_retire(struct scheduler *scheduler)
{
    struct wakes wakes;

    wakes.count = 0;
    while (scheduler->timers.earliest) /* some lie on the stacks of waiters */
        timer_stop(scheduler->timers.earliest);
    if (scheduler->in_epoll) {
        struct waiter *sleeper = scheduler->in_epoll;

        eventfd_write(scheduler->wake_fd, 1);
        while (sleeper->state == WAITER_IN_EPOLL)
            sched_yield();
    }
    list_for_each (link, &scheduler->waiters) {
        unlist(waiter_at(link));
        tell(waiter_at(link), WAITER_DONE, &wakes);
    }
    scheduler->in_epoll = NULL;
    scheduler->armed_by = 0;
    scheduler->owner_lock = LOCK_RETIRED;
    futex_wake(&scheduler->owner_lock, INT32_MAX);
    flush_wakes(&wakes);
}

/* ---- Waiting ---- */

static shunt_time age_of(struct scheduler *scheduler, struct waiter *waiter)
{
    if (!waiter->since)
        waiter->since = scheduler_now(scheduler);
    return scheduler_now(scheduler) - waiter->since;
}

static void step_aside(struct scheduler *scheduler, struct waiter *waiter, enum waiter_state state)
{
    waiter->state = state;
    if (age_of(scheduler, waiter) >= LONG_WAIT)
        list_prepend(&scheduler->waiters, &waiter->link);
    else
        list_append(&scheduler->waiters, &waiter->link);
    if (!waiter->is_notified)
        waiter_notify(scheduler, waiter);
    scheduler_hold(scheduler);
    scheduler->in_round = false;
    owner_release(scheduler);
}

static bool come_back(struct scheduler *scheduler, struct waiter *waiter, bool may_stand_by)
{
    bool is_owner = waiter->state != WAITER_DONE && owner_acquire(scheduler);

    if (is_owner && waiter->state == WAITER_DONE) {
        owner_release(scheduler);
        is_owner = false;
    }
    if (is_owner) {
        if (scheduler->in_epoll == waiter)
            scheduler->in_epoll = NULL;
        unlist(waiter);
        waiter->state = WAITER_OWNING;
        waiter->should_stand_by = owner_begin_progress(scheduler) && may_stand_by &&
                                  age_of(scheduler, waiter) >= LONG_WAIT;
    }
    scheduler_release(scheduler); /* the worker has a reference for as long as there is an owner */
    return is_owner;
}

/* Returns once it is told to, or a whole interval has seen no thread progress the worker. */
static void stand_by(struct scheduler *scheduler, struct waiter *waiter, shunt_time interval)
{
    for (uint64_t visits = scheduler->visits; waiter->state == WAITER_STANDING_BY;) {
        if (scheduler_has_posts(scheduler) && waiter == scheduler->background)
            return;
        futex_wait(&waiter->state, WAITER_STANDING_BY, interval);
        if (visits == scheduler->visits)
            return;
        visits = scheduler->visits;
    }
}

static void spin_then_sleep(struct waiter *waiter, uint64_t until)
{
    uint32_t expected = WAITER_SPINNING;

    while (atomic_load_explicit(&waiter->state, memory_order_relaxed) == WAITER_SPINNING &&
           cpu_ticks() < until)
        cpu_relax();
    atomic_compare_exchange_strong(&waiter->state, &expected, WAITER_SLEEPING);
    while (waiter->state == WAITER_SLEEPING)
        futex_wait(&waiter->state, WAITER_SLEEPING, SHUNT_FOREVER);
}

bool waiter_follow(struct scheduler *scheduler, struct waiter *waiter)
{
    shunt_time age = age_of(scheduler, waiter);
    bool stands_by = waiter->should_stand_by && !scheduler->in_epoll &&
                     !owner_needs_background_thread(scheduler);
    uint64_t until = scheduler->in_epoll || age >= LONG_WAIT
                         ? 0
                         : spin_until(scheduler, scheduler->other_cpu, FOLLOWER_SPIN_US);

    step_aside(scheduler, waiter, stands_by ? WAITER_STANDING_BY : WAITER_SPINNING);
    exit_note_idle();
    if (stands_by)
        stand_by(scheduler, waiter, time_min(age / STANDBY_FRACTION, LONGEST_STANDBY));
    else
        spin_then_sleep(waiter, until);
    return come_back(scheduler, waiter, waiter->state == WAITER_PROMOTED);
}

void waiter_begin_epoll(struct scheduler *scheduler, struct waiter *waiter)
{
    scheduler->in_epoll = waiter;
    scheduler->slept_in_round = scheduler->rounds;
    step_aside(scheduler, waiter, WAITER_IN_EPOLL);
}

bool waiter_end_epoll(struct scheduler *scheduler, struct waiter *waiter)
{
    waiter->state = WAITER_PROMOTED;
    return come_back(scheduler, waiter, true);
}

void waiter_begin_poll(struct scheduler *scheduler, struct waiter *waiter, int told_by)
{
    waiter->told_by = told_by;
    step_aside(scheduler, waiter, WAITER_IN_POLL);
}

void waiter_note_awake(struct waiter *waiter)
{
    uint32_t expected = WAITER_IN_EPOLL;

    atomic_compare_exchange_strong(&waiter->state, &expected, WAITER_PROMOTED);
}

bool waiter_withdraw(struct scheduler *scheduler, struct waiter *waiter, shunt_time deadline)
{
    if (waiter->state != WAITER_DONE && owner_acquire_until(scheduler, deadline)) {
        if (scheduler->in_epoll == waiter)
            scheduler->in_epoll = NULL;
        unlist(waiter);
        owner_release(scheduler);
    } else if (waiter->state != WAITER_DONE) {
        return false;
    }
    scheduler_release(scheduler);
    return true;
}
