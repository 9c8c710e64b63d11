#include "worker/round.h"

#include <sys/timerfd.h>

#include "memory/block_cache.h"
#include "process/exit.h"

enum {
    POLL_FDS_EVERY_US = 64,
    DENSE_WORK = 1000, /* between two checks for idle pollers: a frame a microsecond */
    STALE_AFTER_US = 1000,
    EAGER_POLLS = 128,    /* at the start of a spin: about one round trip over shm */
    POLLS_PER_ROUND = 16, /* after those */
    SKIPS_MAX = 1023,
};

#define IDLE_CHECK_EVERY SHUNT_MS
#define STALL (50 * SHUNT_MS)
#define HOLD_UP (500 * SHUNT_US)

/* ---- Rounds ---- */

static inline unsigned run_tasks(struct scheduler *scheduler)
{
    return list_empty(&scheduler->tasks) ? 0 : scheduler_run_tasks(scheduler);
}

static inline bool has_posts(struct scheduler *scheduler)
{
    return atomic_load_explicit(&scheduler->has_posts, memory_order_relaxed);
}

static inline unsigned poll_active(shunt_worker *worker)
{
    unsigned total = 0;

    list_for_each (link, &worker->pollers) {
        shunt_poller *poller = poller_at(link);
        unsigned work = poller->poll(poller);

        if (work) {
            poller_state(poller)->work += work;
            total += work;
        }
    }
    return total;
}

static void trim_cache(struct timer *timer)
{
    (void)timer;
    block_cache_trim();
}

static void schedule_cache_trim(shunt_worker *worker)
{
    if (block_cache_has_blocks() && !timer_running(&worker->trim)) {
        worker->trim.fire = trim_cache;
        timer_start(&worker->scheduler, &worker->trim, CACHED_BLOCKS_LAST);
    }
}

/* Arms the pollers that have been idle. A lone one costs nothing to keep. */
static void arm_idle_pollers(shunt_worker *worker)
{
    uint64_t work = 0;

    worker->idle_check_at = worker->scheduler.now + IDLE_CHECK_EVERY;
    worker->scheduler.poller_count = 0;
    list_for_each (link, &worker->pollers) {
        shunt_poller *poller = poller_at(link);
        bool is_alone = worker->pollers.next == worker->pollers.prev;

        if (poller_state(poller)->work == 0 && !is_alone && poller->arm(poller))
            list_remove(link);
        else
            worker->scheduler.poller_count++;
        work += poller_state(poller)->work;
        poller_state(poller)->work = 0;
    }
    worker->has_dense_traffic = work >= DENSE_WORK;
}

static void note_fd_poll(shunt_worker *worker)
{
    struct scheduler *scheduler = &worker->scheduler;
    shunt_time now = scheduler_refresh(scheduler);

    if (worker->was_armed || worker->wait == SHUNT_WAIT_SLEEP ||
        now - worker->polled_fds_at > HOLD_UP)
        scheduler->spinning_since = now;
    if (worker->was_armed)
        scheduler_disarm(scheduler);
    else if (worker->polled_fds_at && now - worker->polled_fds_at > STALL)
        scheduler->stalled_at = now;
    worker->was_armed = false;
    worker->polled_fds_at = now;
    scheduler->stale_at = scheduler->now_read_at + STALE_AFTER_US * cpu_ticks_per_us();
}

/*
 * In dense traffic poll_fds() doubles the time of the call that it holds up, and the two ends'
 * polls would meet one call in a hundred. So they are half as frequent while they have nothing to
 * do.
 */
static uint64_t next_fd_poll(const shunt_worker *worker, int event_count)
{
    const struct scheduler *scheduler = &worker->scheduler;
    shunt_time until_timer = timer_heap_next(&scheduler->timers) - scheduler->now;
    uint64_t ticks = scheduler->now_read_at, interval = POLL_FDS_EVERY_US * cpu_ticks_per_us();

    if (event_count == EVENTS_PER_POLL || list_empty(&worker->pollers) ||
        ticks < worker->closely_until || until_timer <= SCHEDULER_LAG)
        return 0;
    if (worker->has_dense_traffic && event_count == 0 && until_timer > IDLE_CHECK_EVERY)
        return ticks + 2 * interval;
    return ticks + interval;
}

/* During an exit posts come first: a handler may be closing what is no longer safe to use.
 */
static unsigned pause_for_exit(shunt_worker *worker)
{
    return unlikely(exit_checkpoint()) ? scheduler_run_posts(&worker->scheduler) : 0;
}

/* Timers come last, so that what has arrived in time is not taken for late. */
NOINLINE static unsigned poll_fds(shunt_worker *worker, int timeout_ms)
{
    struct scheduler *scheduler = &worker->scheduler;

    exit_note_idle();
    worker->event_count = epoll_wait(worker->epoll_fd, worker->events, EVENTS_PER_POLL, timeout_ms);

    unsigned work = pause_for_exit(worker);
    note_fd_poll(worker);
    for (int i = 0; i < worker->event_count; i++) {
        shunt_watch *watch = worker->events[i].data.ptr;

        if (watch) {
            watch->ready(watch, worker->events[i].events);
            work++;
        }
    }

    int event_count = worker->event_count;
    worker->event_count = 0;
    work += poll_active(worker);
    work += scheduler_run_timers(scheduler);
    if (scheduler->now >= worker->idle_check_at) {
        arm_idle_pollers(worker);
        schedule_cache_trim(worker);
    }
    worker->poll_fds_at = next_fd_poll(worker, event_count);
    return work;
}

static ALWAYS_INLINE unsigned round_with(shunt_worker *worker, int timeout_ms)
{
    struct scheduler *scheduler = &worker->scheduler;
    unsigned work = 0;

    scheduler->rounds++;
    if (timeout_ms != 0 || cpu_ticks() >= worker->poll_fds_at)
        work += poll_fds(worker, timeout_ms);
    else
        work += poll_active(worker);
    if (unlikely(has_posts(scheduler)))
        work += scheduler_run_posts(scheduler);
    return work + run_tasks(scheduler);
}

unsigned worker_round(shunt_worker *worker)
{
    unsigned work = run_tasks(&worker->scheduler);

    return work + round_with(worker, 0);
}

/* ---- Sleeping ---- */

/* An alarm that is early only costs a round, so it is left alone when timers stop or move back. */
static void set_alarm(shunt_worker *worker, shunt_time when)
{
    struct itimerspec alarm = {.it_value = {when / SHUNT_SECOND, when % SHUNT_SECOND}};

    if (when == SHUNT_FOREVER ||
        (worker->alarm_at > worker->polled_fds_at && worker->alarm_at <= when))
        return;
    worker->alarm_at = when;
    timerfd_settime(worker->timer_fd, TFD_TIMER_ABSTIME, &alarm, NULL);
}

/* False if there is work. Arming a poller may start a timer, so timers are read after that. */
static bool arm(shunt_worker *worker)
{
    struct scheduler *scheduler = &worker->scheduler;

    if (scheduler->armed)
        scheduler_disarm(scheduler);
    worker->poll_fds_at = 0;
    schedule_cache_trim(worker);
    list_for_each (link, &worker->pollers) {
        if (!poller_at(link)->arm(poller_at(link)))
            return false;
        list_remove(link);
    }

    shunt_time next = timer_heap_next(&scheduler->timers);
    if (!list_empty(&worker->pollers) || next <= scheduler_now(scheduler) ||
        !scheduler_arm(scheduler))
        return false;
    set_alarm(worker, next);
    worker->was_armed = true;
    return true;
}

/* ---- Waiting ---- */

/* True if work came. Pausing spares a sibling thread, but delays the news by half a pause. */
static ALWAYS_INLINE bool poll_repeatedly(shunt_worker *worker, unsigned count, bool pauses)
{
    struct scheduler *scheduler = &worker->scheduler;

    for (; count > 0 && worker->poll_fds_at && !has_posts(scheduler); count--) {
        if (poll_active(worker)) {
            run_tasks(scheduler);
            return true;
        }
        if (pauses)
            cpu_relax();
    }
    return false;
}

/* True if work came within `duration`. */
static ALWAYS_INLINE bool spin(shunt_worker *worker, shunt_time duration)
{
    struct scheduler *scheduler = &worker->scheduler;

    if (poll_repeatedly(worker, EAGER_POLLS, false))
        return true;
    for (shunt_time until = time_add(scheduler_now(scheduler), duration);
         scheduler_now(scheduler) < until;)
        if (worker_round(worker) || poll_repeatedly(worker, POLLS_PER_ROUND, true))
            return true;
    return false;
}

static bool sleep_once(shunt_worker *worker)
{
    return arm(worker) ? round_with(worker, -1) > 0 : worker_round(worker) > 0;
}

/*
 * A spin that finds nothing doubles the number of waits that go without one. It misses for one of
 * two reasons. If the peer wanted this very core, work comes as soon as the worker sleeps, and
 * spinning stays rare. If traffic was sparse, the sleep is long; a short one later shows that
 * traffic is dense again, and spinning resumes at once.
 */
NOINLINE static bool sleep_and_learn(shunt_worker *worker, bool has_missed)
{
    struct spin_record *spins = &worker->spins;
    shunt_time start = scheduler_now(&worker->scheduler);
    bool has_worked = sleep_once(worker);
    bool was_long = worker->polled_fds_at - start > worker->spin_time;

    if (has_missed) {
        spins->skips_left = spins->skips_after_miss;
        spins->skips_after_miss = 2 * spins->skips_after_miss % (SKIPS_MAX + 1) + 1;
        spins->missed_for_idleness = was_long;
    } else if (spins->missed_for_idleness && !was_long) {
        spins->skips_left = 0;
    } else {
        spins->skips_left--;
    }
    return has_worked;
}

static ALWAYS_INLINE bool wait_once(shunt_worker *worker)
{
    if (worker->wait == SHUNT_WAIT_SLEEP)
        return sleep_once(worker);
    if (worker->spins.skips_left > 0)
        return sleep_and_learn(worker, false);

    if (!spin(worker, worker->wait == SHUNT_WAIT_SPIN ? SHUNT_FOREVER : worker->spin_time))
        return sleep_and_learn(worker, true);
    worker->spins.skips_after_miss = 0;
    return true;
}

void worker_wait_for_work(shunt_worker *worker)
{
    if (worker_round(worker))
        return;
    while (!wait_once(worker))
        continue;
}

struct wait_limit {
    struct timer timer;
    bool is_reached;
};

static void reach_limit(struct timer *timer)
{
    container_of(timer, struct wait_limit, timer)->is_reached = true;
}

bool worker_run_until(shunt_worker *worker, bool (*is_done)(void *arg), void *arg,
                      shunt_time deadline)
{
    struct wait_limit limit = {.timer.fire = reach_limit};
    bool has_finished;

    worker_enter(worker);
    pause_for_exit(worker);
    if (deadline != SHUNT_FOREVER)
        timer_start_at(&worker->scheduler, &limit.timer, deadline);
    while (!(has_finished = is_done(arg)) && !limit.is_reached && worker->users > 0)
        worker_wait_for_work(worker);
    timer_stop(&limit.timer);
    worker_leave(worker);
    return has_finished;
}

unsigned worker_progress(shunt_worker *worker)
{
    worker_enter(worker);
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
                       "use the callback form (_start), or a channel with a worker of its own");
}

static shunt_status check_progress(shunt_worker *worker)
{
    if (worker->is_background)
        return shunt_error(SHUNT_FAILED_PRECONDITION, "a background worker progresses itself");
    if (worker->users == 0)
        return shunt_error(SHUNT_FAILED_PRECONDITION, "the worker has been freed");
    return worker_check_blocking(worker);
}

unsigned shunt_worker_progress(shunt_worker *worker)
{
    return check_progress(worker) == SHUNT_OK ? worker_progress(worker) : 0;
}

shunt_status shunt_worker_wait(shunt_worker *worker, shunt_time timeout)
{
    struct wait_limit limit = {.timer.fire = reach_limit};
    shunt_status status = check_progress(worker);

    if (status != SHUNT_OK)
        return status;
    worker_enter(worker);
    if (!worker_round(worker)) {
        if (timeout != SHUNT_FOREVER)
            timer_start(&worker->scheduler, &limit.timer, timeout);
        while (!wait_once(worker))
            continue;
        timer_stop(&limit.timer);
    }
    worker_leave(worker);
    return limit.is_reached ? shunt_error(SHUNT_DEADLINE_EXCEEDED, "the wait timed out") : SHUNT_OK;
}

bool shunt_worker_arm(shunt_worker *worker)
{
    return check_progress(worker) != SHUNT_OK || arm(worker);
}
