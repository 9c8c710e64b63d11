/* How one thread progresses several workers until something has happened on any of them. */
#ifndef WORKER_WAIT_ANY_H
#define WORKER_WAIT_ANY_H

#include <poll.h>

#include "worker/wait.h"

/* Set the first three members. `is_done` is also asked without the worker's lock. */
struct worker_wait {
    shunt_worker *worker;
    bool (*is_done)(void *arg);
    void *arg;
    struct waiter waiter;
    bool is_waiter;
};

/*
 * OK once one of the waits is done, and WOULD_BLOCK at the deadline. The caller keeps the workers'
 * schedulers alive, and has room in `fds` for `count` and one more.
 */
shunt_status workers_await_any(struct worker_wait *waits, size_t count, struct pollfd *fds,
                               shunt_time deadline);

#endif
