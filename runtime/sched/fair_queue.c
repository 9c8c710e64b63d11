#include "sched/fair_queue.h"

/* A queue keeps the worker for this long, so that its quick answers leave together. */
#define QUANTUM (FLUSH_INTERVAL / 2)

bool fair_queue_run_first(struct scheduler *scheduler, struct fair_queue *queue)
{
    struct task *task = container_of(list_pop(&queue->tasks), struct task, link);

    scheduler->fair.current = queue;
    scheduler->fair.is_running = true;
    task->run(task);
    scheduler->fair.is_running = false;

    bool is_open = scheduler->fair.current != NULL;
    scheduler->fair.current = NULL;
    return is_open;
}

static void run_quantum(struct scheduler *scheduler, struct fair_queue *queue)
{
    shunt_time start = scheduler_now(scheduler);

    scheduler->fair.virtual_time = queue->place.when;
    timer_remove(&queue->place);
    while (!list_empty(&queue->tasks) && scheduler_now(scheduler) - start < QUANTUM)
        if (!fair_queue_run_first(scheduler, queue))
            return;
    queue->place.when += scheduler_now(scheduler) - start;
    if (!list_empty(&queue->tasks))
        timer_heap_add(&scheduler->fair.queues, &queue->place, queue->place.when);
}

static void run_queues(struct task *task)
{
    struct scheduler *scheduler = container_of(task, struct scheduler, fair.task);
    struct timer_heap *queues = &scheduler->fair.queues;

    if (scheduler->fair.ran_in_round != scheduler->rounds) {
        scheduler->fair.ran_in_round = scheduler->rounds;
        scheduler_begin_turn(scheduler, scheduler_now(scheduler));
        while (queues->earliest && scheduler->now < scheduler->turn.ends_at) {
            run_quantum(scheduler, container_of(queues->earliest, struct fair_queue, place));
            scheduler_flush(scheduler);
        }
        scheduler->fair.was_busy = scheduler->now >= scheduler->turn.ends_at;
    }
    if (queues->earliest)
        scheduler_defer(scheduler, task);
}

/* A queue earns nothing by being idle, but then goes ahead of those that have been busy. */
void fair_queue_add(struct scheduler *scheduler, struct fair_queue *queue, struct task *task)
{
    shunt_time least = scheduler->fair.virtual_time - 1;

    list_append(&queue->tasks, &task->link);
    if (!timer_running(&queue->place))
        timer_heap_add(&scheduler->fair.queues, &queue->place,
                       queue->place.when > least ? queue->place.when : least);
    scheduler->turn.unchecked = 0;
    scheduler->fair.task.run = run_queues;
    scheduler_defer(scheduler, &scheduler->fair.task);
}

void fair_queue_close(struct scheduler *scheduler, struct fair_queue *queue)
{
    timer_stop(&queue->place);
    if (scheduler->fair.current == queue)
        scheduler->fair.current = NULL;
    for (struct list *link; (link = list_pop(&queue->tasks));)
        scheduler_defer(scheduler, container_of(link, struct task, link));
}
