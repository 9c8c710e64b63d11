#include "worker/round.h"

#include <sched.h>
#include <sys/timerfd.h>

#include "memory/block_cache.h"
#include "process/exit.h"
#include "sched/burst.h"
#include "sched/timeout.h"

enum {
    POLL_FDS_EVERY_US = 64,
    DENSE_WORK = 1000, /* between two checks for idle pollers: a frame a microsecond */
    READ_AHEAD_POLLS = 128,
    QUIET_POLLS = 4, /* a provider may need several to bring one frame to light */
    READ_AHEAD_BYTES = 4 << 20,
};

#define IDLE_CHECK_EVERY SHUNT_MS
#define STALL (50 * SHUNT_MS)
#define HOLD_UP (500 * SHUNT_US)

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

static void note_absence(struct scheduler *scheduler, shunt_time absence)
{
    if (absence - scheduler->absence > STALL - ATTENTION_SPAN)
        scheduler->stalled_at = scheduler->now;
    scheduler->absence = absence;
}

static void end_turn(struct scheduler *scheduler)
{
    note_absence(scheduler, absence_at(scheduler, scheduler->now));
    scheduler_note_lateness(scheduler, scheduler->now);
}

/* A worker that wakes long after its alarm was stopped at some time in its sleep. */
static void note_waking(shunt_worker *worker, shunt_time now)
{
    struct scheduler *scheduler = &worker->scheduler;
    shunt_time since = worker->alarm_at > worker->polled_fds_at ? worker->alarm_at : now;

    if (now - since > STALL)
        note_absence(scheduler, scheduler->absence + now - (since + worker->polled_fds_at) / 2);
    scheduler_disarm(scheduler);
}

static void note_fd_poll(shunt_worker *worker)
{
    struct scheduler *scheduler = &worker->scheduler;
    shunt_time now = scheduler_refresh(scheduler);

    if (worker->was_armed || worker->wait == SHUNT_WAIT_SLEEP ||
        now - worker->polled_fds_at > HOLD_UP)
        scheduler->spinning_since = now;
    if (worker->was_armed)
        note_waking(worker, now);
    else
        end_turn(scheduler);
    worker->was_armed = false;
    worker->polled_fds_at = now;
    atomic_store_explicit(&scheduler->attended_at, now, memory_order_relaxed);
    scheduler_begin_turn(scheduler, now);
    if (scheduler->is_shared)
        atomic_store_explicit(&scheduler->cpu, sched_getcpu(), memory_order_relaxed);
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

/*
 * During an exit posts come first: a handler may be closing what is no longer safe to use.
 */
unsigned worker_pause_for_exit(shunt_worker *worker)
{
    return unlikely(exit_checkpoint()) && !owner_is_guest(&worker->scheduler)
               ? scheduler_run_posts(&worker->scheduler)
               : 0;
}

/* Only a worker that has served has a backlog's reserve. */
static bool is_serving_slowly(struct scheduler *scheduler)
{
    return scheduler->fair.queues.earliest || scheduler->fair.was_busy ||
           (scheduler->turn.closely > 0 && scheduler->backlog_memory.reserve &&
            scheduler_now(scheduler) >= scheduler->turn.ends_at);
}

/* Moves frames to the backlogs, or those that share a completion queue would take no turns. */
static unsigned read_ahead(shunt_worker *worker)
{
    struct scheduler *scheduler = &worker->scheduler;
    shunt_time until = scheduler_now(scheduler) + TURN_LENGTH;
    unsigned total = 0;

    scheduler->fair.was_busy = false;
    scheduler->turn.ends_at = scheduler->now;
    scheduler->turn.unchecked = 0;
    for (unsigned polls = 0, quiet = 0; polls < READ_AHEAD_POLLS && quiet < QUIET_POLLS &&
                                        scheduler->backlog_memory.bytes < READ_AHEAD_BYTES;
         polls++) {
        unsigned work = worker_poll_active(worker);

        quiet = work ? 0 : quiet + 1;
        total += work;
        if (scheduler_now(scheduler) >= until)
            break;
    }
    if (!scheduler->fair.queues.earliest)
        scheduler_begin_turn(scheduler, scheduler->now);
    return total;
}

/* Timers come last, so that what has arrived in time is not taken for late. */
static unsigned handle_events(shunt_worker *worker, int event_count)
{
    struct scheduler *scheduler = &worker->scheduler;

    worker->event_count = event_count;

    unsigned work = worker_pause_for_exit(worker);
    note_fd_poll(worker);
    for (int i = 0; i < worker->event_count; i++) {
        shunt_watch *watch = worker->events[i].data.ptr;

        if (watch) {
            watch->ready(watch, worker->events[i].events);
            work++;
        }
    }

    worker->event_count = 0;
    work += worker_poll_active(worker);
    if (unlikely(is_serving_slowly(scheduler)))
        work += read_ahead(worker);
    work += scheduler_run_timers(scheduler, worker->polled_fds_at);
    if (scheduler->now >= worker->idle_check_at) {
        arm_idle_pollers(worker);
        schedule_cache_trim(worker);
    }
    worker->poll_fds_at = next_fd_poll(worker, event_count);
    return work;
}

NOINLINE static unsigned poll_fds(shunt_worker *worker, int timeout_ms)
{
    exit_note_idle();
    return handle_events(worker,
                         epoll_wait(worker->epoll_fd, worker->events, EVENTS_PER_POLL, timeout_ms));
}

/* A post may call the program back, so on a background worker only its own thread runs them. */
static ALWAYS_INLINE unsigned finish_round(shunt_worker *worker, unsigned work)
{
    struct scheduler *scheduler = &worker->scheduler;

    if (unlikely(scheduler_demands(scheduler) & DEMAND_POSTS) && !owner_is_guest(scheduler))
        work += scheduler_run_posts(scheduler);
    work += worker_run_tasks(worker);
    scheduler->work_count += work;
    return work;
}

unsigned worker_round(shunt_worker *worker)
{
    burst_end(&worker->scheduler);

    unsigned work = worker_run_tasks(worker);

    worker->scheduler.rounds++;
    if (cpu_ticks() >= worker->poll_fds_at)
        return finish_round(worker, work + poll_fds(worker, 0));
    return finish_round(worker, work + worker_poll_active(worker));
}

unsigned worker_sleeping_round(shunt_worker *worker)
{
    worker->scheduler.rounds++;
    return finish_round(worker, poll_fds(worker, -1));
}

unsigned worker_round_after_events(shunt_worker *worker, int event_count)
{
    worker->scheduler.rounds++;
    return finish_round(worker, handle_events(worker, event_count));
}

/* ---- Sleeping ---- */

/*
 * An alarm that is early only costs a round, so it is left alone when timers stop or move back. One
 * whose time has come is not: a poll that led to no round may have taken its event.
 */
static void set_alarm(shunt_worker *worker, shunt_time when)
{
    struct itimerspec alarm = {.it_value = timespec_of(when)};

    if (when == SHUNT_FOREVER || (worker->alarm_at <= when && worker->alarm_at > shunt_now()))
        return;
    worker->alarm_at = when;
    timerfd_settime(worker->timer_fd, TFD_TIMER_ABSTIME, &alarm, NULL);
}

/* Arming a poller may start a timer, so timers are read after that. */
bool worker_arm(shunt_worker *worker)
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
    if (scheduler->attended_at)
        end_turn(scheduler);
    atomic_store_explicit(&scheduler->attended_at, 0, memory_order_relaxed);
    worker->was_armed = true;
    return true;
}
