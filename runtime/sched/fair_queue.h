/*
 * Start-time fair queueing of a worker's time. Each connection has a queue of tasks that had to
 * wait, and the queue that has used the least time runs next. The queues get one turn a round.
 */
#ifndef SCHED_FAIR_QUEUE_H
#define SCHED_FAIR_QUEUE_H

#include "sched/scheduler.h"

struct fair_queue {
    struct list tasks;
    struct timer place; /* in the scheduler's `fair.queues`; `when` is the time that it has used */
};

static inline void fair_queue_init(struct fair_queue *queue)
{
    *queue = (struct fair_queue){0};
    list_init(&queue->tasks);
}

/* Whether work that has just come must wait: the turn is over, or earlier work is waiting. */
static inline bool fair_queue_must_wait(const struct scheduler *scheduler)
{
    return !scheduler->fair.is_running &&
           (scheduler->turn.is_over || scheduler->fair.queues.earliest);
}

/* The task must not be waiting already. task_cancel() takes it back. */
void fair_queue_add(struct scheduler *scheduler, struct fair_queue *queue, struct task *task);

static inline void fair_queue_move_to_front(struct fair_queue *queue, struct task *task)
{
    list_remove(&task->link);
    list_prepend(&queue->tasks, &task->link);
}

/* Runs its first task out of turn. False if that closed the queue. */
bool fair_queue_run_first(struct scheduler *scheduler, struct fair_queue *queue);

/* What is left in it becomes the scheduler's ordinary tasks. */
void fair_queue_close(struct scheduler *scheduler, struct fair_queue *queue);

#endif
