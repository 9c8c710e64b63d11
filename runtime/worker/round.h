/*
 * A worker's rounds. A round flushes, polls the active pollers, and flushes again. Every 50 to 100
 * microseconds it also polls its descriptors, which is a system call, and runs its timers.
 * That begins a turn; see sched/scheduler.h.
 */
#ifndef WORKER_ROUND_H
#define WORKER_ROUND_H

#include "worker/worker.h"

enum {
    STALE_AFTER_US = 1000
};

static inline unsigned worker_run_tasks(shunt_worker *worker)
{
    return list_empty(&worker->scheduler.tasks) ? 0 : scheduler_run_tasks(&worker->scheduler);
}

static inline unsigned worker_poll_active(shunt_worker *worker)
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

/* Each of these returns how much it did. */
unsigned worker_round(shunt_worker *worker);

/* A round that begins by sleeping on the descriptors of a worker that is armed. */
unsigned worker_sleeping_round(shunt_worker *worker);

/* A round that begins with the first `event_count` of the worker's `events`. */
unsigned worker_round_after_events(shunt_worker *worker, int event_count);

/* Pauses a thread of Shunt's own while the process exits. */
unsigned worker_pause_for_exit(shunt_worker *worker);

/* False if there is work. After true, new work makes the worker's descriptor readable. */
bool worker_arm(shunt_worker *worker);

#endif
