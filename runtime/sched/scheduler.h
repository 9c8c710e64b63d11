/*
 * The part of a worker that has no I/O: the time, timers, tasks, and posts from other threads.
 *
 * It is counted, and outlives its worker for the sake of requests that are answered late. Once it
 * is retired, whichever thread posts to it runs the post.
 */
#ifndef SCHED_SCHEDULER_H
#define SCHED_SCHEDULER_H

#include <stdatomic.h>

#include "base/clock.h"
#include "base/cpu.h"
#include "base/list.h"
#include "process/fork.h"
#include "process/unwind.h"
#include "sched/timer.h"
#include "sched/warnings.h"

/* Zero it and set `run`. Use any one task either for deferring or for posting, never both. */
struct task {
    struct list link;
    void (*run)(struct task *task);
    bool is_flush; /* it only sends what is ready, and may run amid other callbacks */
};

/* How far scheduler_now() can lag. */
#define SCHEDULER_LAG (16 * SHUNT_US * CPU_TICK_ERROR)

/* What other threads want of the owner. */
enum {
    DEMAND_POSTS = 1,
    DEMAND_LOCK = 2, /* once for each thread that waits for it */
};

/* How long what is ready to leave may wait for further callbacks. */
#define FLUSH_INTERVAL (100 * SHUNT_US)

/* How long one kind of work may keep the others waiting. Any batch of quick calls takes less. */
#define TURN_LENGTH (500 * SHUNT_US)

/* A run of callbacks. It is timed by few readings of the clock, until one shows a slow callback. */
struct turn {
    int unchecked;    /* so many more may start before the next reading */
    unsigned closely; /* so many more get a reading each */
    bool is_over;
    shunt_time flush_at, ends_at;
};

enum {
    CLOSE_CHECKS = 4096, /* after a slow callback */
    BACKLOG_RESERVE = 32 * 1024,
};

/* What the connections' backlogs share; see conn/backlog.c. */
struct backlog_memory {
    size_t bytes;
    uint8_t *reserve;
    size_t reserve_used, reserve_users;
};

/* See burst.h. */
struct burst {
    size_t size;
    size_t prompt_count; /* of the last bursts in a row that a round followed at once */
    shunt_time added_at, flushed_at;
};

struct waiter;

struct scheduler {
    struct list tasks;
    _Atomic uintptr_t running_thread; /* the thread that is running callbacks, or 0 */
    _Atomic uint32_t demands;
    bool armed; /* the owner may be about to sleep, so new work must write `wake_fd` */
    unsigned generation;
    bool in_round;
    bool is_silent; /* the round is inside a function that must not call the program back */
    _Atomic(const void *) ending_call; /* whose last callback is running; itself for several */
    struct turn turn;
    uint64_t rounds;
    struct burst burst;
    uint64_t stale_at;     /* the tick from which the last poll of descriptors is too old */
    shunt_time stalled_at; /* when the worker last came back from being left alone for long */
    _Atomic shunt_time attended_at; /* the last poll of descriptors; 0 from the start of a sleep */
    shunt_time absence;             /* how long it has been held up in all; see timeout.h */
    shunt_time spinning_since;      /* the last such poll after a sleep or a hold-up */
    unsigned poller_count;          /* that are active, as of a millisecond ago */
    shunt_time now;
    uint64_t now_read_at; /* in ticks */
    uint64_t now_lasts;   /* in ticks; a simulation makes it endless, and sets `now` */
    struct timer_heap timers;
    struct warnings warnings;

    struct {                      /* see fair_queue.h */
        struct timer_heap queues; /* that have tasks */
        struct fair_queue *current;
        bool is_running; /* a task of `current`, which may have closed since */
        bool was_busy;   /* their last turn was used up */
        shunt_time virtual_time;
        uint64_t ran_in_round;
        struct task task;
    } fair;
    struct backlog_memory backlog_memory;

    /* See owner.h. */
    _Atomic uint32_t owner_lock;
    bool is_shared; /* threads take turns at it; else a second one is refused */
    bool may_spin;
    _Atomic int cpu, other_cpu;    /* the owner's, and that of the last other thread */
    uintptr_t last_thread;         /* that progressed it */
    _Atomic uintptr_t only_thread; /* that ever has; else 0 */
    _Atomic uint64_t visits;       /* how often a thread has begun to */
    uint64_t work_count;           /* grows whenever any thread finds work */
    struct list waiters, to_check; /* all, and those whose wait may be over */
    struct waiter *in_epoll;       /* the one that sleeps on the descriptors */
    uintptr_t armed_by;            /* the thread of an event loop that may be asleep on them */
    uint64_t slept_in_round;
    struct waiter *background; /* that of the thread that runs the program's callbacks */
    _Atomic uintptr_t background_thread;
    atomic_uint callback_count; /* calls, reads and timers that need that thread */

    _Alignas(64) pthread_mutex_t lock; /* guards the next four */
    struct list posts;
    bool sleeping, retired, running_retired;
    int wake_fd;
    atomic_uint references;
    void (*destroy)(struct scheduler *scheduler);
};

/* Starts with one reference. `wake_fd` is an eventfd that the caller closes after retiring. */
void scheduler_init(struct scheduler *scheduler, int wake_fd,
                    void (*destroy)(struct scheduler *scheduler));

/* Runs what is left and drops the owner's reference. No timer fires any more. */
void scheduler_retire(struct scheduler *scheduler);

/* ---- Any thread ---- */

void scheduler_hold(struct scheduler *scheduler);
void scheduler_release(struct scheduler *scheduler);

/* Does nothing to a task that is posted already. */
void scheduler_post(struct scheduler *scheduler, struct task *task);
void scheduler_unpost(struct scheduler *scheduler, struct task *task);

/* Posts `fn(arg)` and waits until it has run. Not on the scheduler's own thread. */
void scheduler_call(struct scheduler *scheduler, void (*fn)(void *arg), void *arg);

/* Whether the calling thread is the owner. Code of the program's is then inside a callback. */
static inline bool scheduler_runs_here(struct scheduler *scheduler)
{
    return atomic_load_explicit(&scheduler->running_thread, memory_order_relaxed) == cpu_thread();
}

static inline uint32_t scheduler_demands(const struct scheduler *scheduler)
{
    return atomic_load_explicit(&scheduler->demands, memory_order_relaxed);
}

static inline bool scheduler_has_posts(const struct scheduler *scheduler)
{
    return scheduler->demands & DEMAND_POSTS;
}

static inline bool scheduler_lock_is_wanted(const struct scheduler *scheduler)
{
    return scheduler->demands >= DEMAND_LOCK;
}

static inline bool scheduler_inherited(const struct scheduler *scheduler)
{
    return scheduler->generation != fork_generation;
}

/* ---- The owning thread ---- */

/*
 * These two bracket the running of callbacks, whose exceptions stop at the function that leaves.
 * They nest: hand `leave` what `enter` returned.
 */
static inline uintptr_t scheduler_enter(struct scheduler *scheduler)
{
    uintptr_t outer = atomic_load_explicit(&scheduler->running_thread, memory_order_relaxed);

    atomic_store_explicit(&scheduler->running_thread, cpu_thread(), memory_order_relaxed);
    return outer;
}

static ALWAYS_INLINE void scheduler_leave(struct scheduler *scheduler, uintptr_t outer)
{
    exception_barrier();
    atomic_store_explicit(&scheduler->running_thread, outer, memory_order_relaxed);
}

/* Makes `wake_fd` readable and disarms. */
void scheduler_wake(struct scheduler *scheduler);

/* Runs `task` later in this round or in the next. Does nothing if it is waiting already. */
static inline void scheduler_defer(struct scheduler *scheduler, struct task *task)
{
    if (list_linked(&task->link))
        return;
    list_append(&scheduler->tasks, &task->link);
    if (unlikely(scheduler->armed))
        scheduler_wake(scheduler);
}

/* The same for a task that `is_flush`. Those are kept ahead of the others. */
static inline void scheduler_defer_flush(struct scheduler *scheduler, struct task *task)
{
    if (list_linked(&task->link))
        return;
    list_prepend(&scheduler->tasks, &task->link);
    if (unlikely(scheduler->armed))
        scheduler_wake(scheduler);
}

static inline bool scheduler_has_flushes(const struct scheduler *scheduler)
{
    return !list_empty(&scheduler->tasks) &&
           container_of(scheduler->tasks.next, struct task, link)->is_flush;
}

/* Runs those now. */
void scheduler_flush(struct scheduler *scheduler);

static inline void task_cancel(struct task *task)
{
    list_remove(&task->link);
}

/* Reads the clock, after a reading of cpu_ticks(). */
shunt_time scheduler_refresh_at(struct scheduler *scheduler, uint64_t ticks);

static inline shunt_time scheduler_refresh(struct scheduler *scheduler)
{
    return scheduler_refresh_at(scheduler, cpu_ticks());
}

/* The time at a reading of cpu_ticks(), at most SCHEDULER_LAG behind. */
static inline shunt_time scheduler_time_at(struct scheduler *scheduler, uint64_t ticks)
{
    if (unlikely(ticks - scheduler->now_read_at > scheduler->now_lasts))
        return scheduler_refresh_at(scheduler, ticks);
    return scheduler->now;
}

static inline shunt_time scheduler_now(struct scheduler *scheduler)
{
    return scheduler_time_at(scheduler, cpu_ticks());
}

/* Whether peers may have closed or sent a GOAWAY unnoticed, since nobody has polled lately. */
static inline bool scheduler_stale_at(const struct scheduler *scheduler, uint64_t ticks)
{
    return ticks >= scheduler->stale_at && !scheduler->in_epoll;
}

static inline bool scheduler_stale(const struct scheduler *scheduler)
{
    return !scheduler->in_round && scheduler_stale_at(scheduler, cpu_ticks());
}

/* A quiet worker's second callback is checked already. */
static inline void scheduler_begin_turn(struct scheduler *scheduler, shunt_time now)
{
    struct turn *turn = &scheduler->turn;

    turn->unchecked = turn->unchecked > 0;
    turn->is_over = false;
    turn->flush_at = now + FLUSH_INTERVAL;
    turn->ends_at = now + TURN_LENGTH;
}

/* A slow callback may also be the last of its turn, which no check follows. */
static inline void scheduler_note_lateness(struct scheduler *scheduler, shunt_time now)
{
    if (now - scheduler->turn.flush_at >= FLUSH_INTERVAL)
        scheduler->turn.closely = CLOSE_CHECKS;
}

/* Between two callbacks: flushes if that is due, and returns the time. */
shunt_time scheduler_pace(struct scheduler *scheduler);

/* The same, which also finds whether the turn is over, and sets the count to the next check. */
void scheduler_check_turn(struct scheduler *scheduler);

/* Counts a callback that is about to start. True if scheduler_check_turn() must come first. */
static inline bool scheduler_turn_needs_check(struct scheduler *scheduler)
{
    return unlikely(--scheduler->turn.unchecked < 0);
}

static inline void scheduler_count_callback(struct scheduler *scheduler)
{
    if (scheduler_turn_needs_check(scheduler))
        scheduler_check_turn(scheduler);
}

/*
 * Whether a run of callbacks should break off, because a post such as a cancel is waiting, or
 * timers and other peers are.
 */
static inline bool scheduler_is_overdue(const struct scheduler *scheduler)
{
    return scheduler->turn.is_over || scheduler_has_posts(scheduler);
}

/* Whether the worker has been answering at once for a while, and so probably will go on to. */
static inline bool scheduler_is_spinning(const struct scheduler *scheduler)
{
    return scheduler->spinning_since && scheduler->now - scheduler->spinning_since > 2 * SHUNT_MS;
}

/* Starts or restarts a timer. */
static inline void timer_start_at(struct scheduler *scheduler, struct timer *timer, shunt_time when)
{
    timer_stop(timer);
    timer_heap_add(&scheduler->timers, timer, when);
    if (unlikely(scheduler->armed))
        scheduler_wake(scheduler);
}

void timer_start(struct scheduler *scheduler, struct timer *timer, shunt_time delay);

/* Each of these does a bounded amount of work, and returns how many callbacks it ran. */
unsigned scheduler_run_tasks(struct scheduler *scheduler);
unsigned scheduler_run_posts(struct scheduler *scheduler);
unsigned scheduler_run_timers(struct scheduler *scheduler, shunt_time due);

/* False if a task or a post is waiting. After true, new work writes `wake_fd`. */
bool scheduler_arm(struct scheduler *scheduler);
void scheduler_disarm(struct scheduler *scheduler);

#endif
