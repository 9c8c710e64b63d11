#include "sched/scheduler.h"

#include <semaphore.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "process/exit.h"
#include "sched/owner.h"

enum {
    TASK_PASSES = 3,
    POSTS_PER_ROUND = 256,
    TIMERS_PER_ROUND = 1024,
    CALLBACKS_PER_CHECK = 16,
};

void scheduler_init(struct scheduler *scheduler, int wake_fd,
                    void (*destroy)(struct scheduler *scheduler))
{
    *scheduler = (struct scheduler){
        .generation = fork_generation,
        .turn = {.flush_at = SHUNT_FOREVER, .ends_at = SHUNT_FOREVER},
        .rounds = 1,
        .now_lasts = (uint64_t)(SCHEDULER_LAG / SHUNT_US / CPU_TICK_ERROR) * cpu_ticks_per_us(),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .wake_fd = wake_fd,
        .references = 1,
        .destroy = destroy,
    };
    list_init(&scheduler->tasks);
    list_init(&scheduler->posts);
    list_init(&scheduler->waiters);
    list_init(&scheduler->to_check);
    scheduler_refresh(scheduler);
}

void scheduler_hold(struct scheduler *scheduler)
{
    atomic_fetch_add_explicit(&scheduler->references, 1, memory_order_relaxed);
}

void scheduler_release(struct scheduler *scheduler)
{
    if (atomic_fetch_sub_explicit(&scheduler->references, 1, memory_order_acq_rel) == 1) {
        pthread_mutex_destroy(&scheduler->lock);
        free(scheduler->backlog_memory.reserve);
        scheduler->destroy(scheduler);
    }
}

shunt_time scheduler_refresh_at(struct scheduler *scheduler, uint64_t ticks)
{
    scheduler->now_read_at = ticks;
    scheduler->now = shunt_now();
    return scheduler->now;
}

void timer_start(struct scheduler *scheduler, struct timer *timer, shunt_time delay)
{
    shunt_time lag = delay > 0 ? SCHEDULER_LAG : 0; /* never early */

    timer_start_at(scheduler, timer, time_add(scheduler_now(scheduler) + lag, delay));
}

/* A flush that has more to send defers itself, and waits for the next time. */
void scheduler_flush(struct scheduler *scheduler)
{
    struct list batch, *link;

    list_init(&batch);
    while (scheduler_has_flushes(scheduler))
        list_prepend(&batch, list_pop(&scheduler->tasks));
    while ((link = list_pop(&batch))) {
        struct task *task = container_of(link, struct task, link);
        task->run(task);
    }
}

shunt_time scheduler_pace(struct scheduler *scheduler)
{
    struct turn *turn = &scheduler->turn;
    shunt_time now = scheduler_now(scheduler);

    if (unlikely(now >= turn->flush_at)) {
        scheduler_note_lateness(scheduler, now);
        turn->flush_at = now + FLUSH_INTERVAL;
        scheduler_flush(scheduler);
    }
    return now;
}

void scheduler_check_turn(struct scheduler *scheduler)
{
    struct turn *turn = &scheduler->turn;

    turn->is_over = scheduler_pace(scheduler) >= turn->ends_at;
    turn->unchecked = 0;
    if (turn->closely > 0)
        turn->closely--;
    else if (!turn->is_over && !scheduler->fair.queues.earliest && !scheduler->fair.is_running)
        turn->unchecked = CALLBACKS_PER_CHECK - 1;
}

/* A task that defers itself waits for the next pass, so the round ends. */
unsigned scheduler_run_tasks(struct scheduler *scheduler)
{
    unsigned count = 0;

    for (int pass = 0; pass < TASK_PASSES && !list_empty(&scheduler->tasks); pass++) {
        struct list batch, *link;

        list_init(&batch);
        list_move_all(&batch, &scheduler->tasks);
        for (; (link = list_pop(&batch)); count++) {
            struct task *task = container_of(link, struct task, link);

            task->run(task);
            if (unlikely(!list_empty(&batch)))
                scheduler_count_callback(scheduler);
        }
        if (pass == TASK_PASSES - 1) /* no round may follow for long */
            scheduler_flush(scheduler);
    }
    return count;
}

/* One at a time, so that a post can take back another. */
static struct task *next_post(struct scheduler *scheduler)
{
    pthread_mutex_lock(&scheduler->lock);
    struct list *link = list_pop(&scheduler->posts);
    if (list_empty(&scheduler->posts))
        scheduler->demands &= ~(uint32_t)DEMAND_POSTS;
    pthread_mutex_unlock(&scheduler->lock);
    return link ? container_of(link, struct task, link) : NULL;
}

unsigned scheduler_run_posts(struct scheduler *scheduler)
{
    shunt_time until = scheduler_now(scheduler) + TURN_LENGTH;
    unsigned count = 0;

    for (struct task *task;
         count < POSTS_PER_ROUND && (count == 0 || scheduler_pace(scheduler) < until) &&
         (task = next_post(scheduler));
         count++)
        task->run(task);
    return count;
}

/* Only those that were due when the lanes were last read, or what came in time would seem late. */
unsigned scheduler_run_timers(struct scheduler *scheduler, shunt_time due)
{
    unsigned count = 0;

    if (timer_heap_next(&scheduler->timers) > due)
        return 0;
    for (shunt_time until = scheduler_pace(scheduler) + TURN_LENGTH;
         count < TIMERS_PER_ROUND && timer_heap_next(&scheduler->timers) <= due;) {
        struct timer *timer = scheduler->timers.earliest;

        timer_stop(timer);
        timer->fire(timer);
        count++;
        if (scheduler_pace(scheduler) >= until)
            break;
    }
    return count;
}

/* Called with the lock held, which it drops. One thread at a time stands in for the worker. */
static void run_retired(struct scheduler *scheduler)
{
    scheduler_hold(scheduler);
    scheduler->running_retired = true;
    do {
        pthread_mutex_unlock(&scheduler->lock);
        uintptr_t outer = scheduler_enter(scheduler);
        while (scheduler_run_posts(scheduler) + scheduler_run_tasks(scheduler))
            continue;
        scheduler_leave(scheduler, outer);
        pthread_mutex_lock(&scheduler->lock);
    } while (!list_empty(&scheduler->posts));
    scheduler->running_retired = false;
    pthread_mutex_unlock(&scheduler->lock);
    scheduler_release(scheduler);
}

void scheduler_retire(struct scheduler *scheduler)
{
    warnings_summarise(&scheduler->warnings);
    scheduler_disarm(scheduler);
    while (scheduler->timers.earliest)
        timer_stop(scheduler->timers.earliest);
    pthread_mutex_lock(&scheduler->lock);
    scheduler->retired = true;
    run_retired(scheduler);
    scheduler_release(scheduler);
}

/* The eventfd is written under the lock, because it is closed once the scheduler is retired. */
static void wake_locked(struct scheduler *scheduler)
{
    if (scheduler->sleeping)
        eventfd_write(scheduler->wake_fd, 1);
    scheduler->sleeping = false;
}

void scheduler_post(struct scheduler *scheduler, struct task *task)
{
    if (scheduler_inherited(scheduler))
        return;
    pthread_mutex_lock(&scheduler->lock);
    if (!list_linked(&task->link))
        list_append(&scheduler->posts, &task->link);
    scheduler->demands |= DEMAND_POSTS;
    if (scheduler->retired && !scheduler->running_retired) {
        run_retired(scheduler);
        return;
    }
    wake_locked(scheduler);

    uintptr_t thread =
        scheduler->background ? scheduler->background_thread : scheduler->running_thread;
    owner_wake_background(scheduler);
    pthread_mutex_unlock(&scheduler->lock);
    exit_resume(thread);
}

void scheduler_unpost(struct scheduler *scheduler, struct task *task)
{
    pthread_mutex_lock(&scheduler->lock);
    list_remove(&task->link);
    pthread_mutex_unlock(&scheduler->lock);
}

struct awaited_call {
    struct task task;
    void (*fn)(void *arg);
    void *arg;
    sem_t done;
};

static void run_awaited_call(struct task *task)
{
    struct awaited_call *call = container_of(task, struct awaited_call, task);

    call->fn(call->arg);
    sem_post(&call->done);
}

void scheduler_call(struct scheduler *scheduler, void (*fn)(void *arg), void *arg)
{
    struct awaited_call call = {.task.run = run_awaited_call, .fn = fn, .arg = arg};

    if (scheduler_inherited(scheduler))
        return;
    sem_init(&call.done, 0, 0);
    scheduler_post(scheduler, &call.task);
    while (sem_wait(&call.done) != 0)
        continue;
    sem_destroy(&call.done);
}

bool scheduler_arm(struct scheduler *scheduler)
{
    if (!list_empty(&scheduler->tasks))
        return false;
    pthread_mutex_lock(&scheduler->lock);
    scheduler->armed = scheduler->sleeping = list_empty(&scheduler->posts);
    pthread_mutex_unlock(&scheduler->lock);
    return scheduler->armed;
}

void scheduler_disarm(struct scheduler *scheduler)
{
    scheduler->armed = false;
    pthread_mutex_lock(&scheduler->lock);
    scheduler->sleeping = false;
    pthread_mutex_unlock(&scheduler->lock);
}

void scheduler_wake(struct scheduler *scheduler)
{
    scheduler->armed = false;
    pthread_mutex_lock(&scheduler->lock);
    wake_locked(scheduler);
    pthread_mutex_unlock(&scheduler->lock);
}
