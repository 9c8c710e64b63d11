/*
 * Threads for handlers that block. A worker queues a decoded request here in place of running its
 * handler. Connections take turns, so one client's backlog does not hold up another's call.
 */
#ifndef SERVER_HANDLER_POOL_H
#define SERVER_HANDLER_POOL_H

#include <shunt/stub.h>

#include "base/list.h"
#include "conn/stats.h"
#include "server/timing/handler_cost.h"

enum {
    POOL_THREADS_MAX = 4096
};

struct handler_pool;

/* A method's place on a pool. The pool's lock guards the cost, and writes to the times. */
struct pooled_method {
    struct handler_pool *pool;
    struct handler_cost cost;
    struct histogram queue_time;
};

/* One connection's requests in one pool's queue. Zeroed is empty. The pool's lock guards it. */
struct pool_share {
    struct list turn;
    struct list jobs;
};

/* A request's place in a share. */
struct pool_job {
    struct list link; /* linked while it waits; the pool's lock guards that */
    const void *message;
    shunt_time queued_at;
};

/* Starts the threads. `number` counts the server's pools from 0. */
shunt_status handler_pool_new(unsigned threads, size_t number, struct handler_pool **pool);

/* Its queue must be empty. It waits for the threads, and does nothing the second time. */
void handler_pool_join(struct handler_pool *pool);

void handler_pool_free(struct handler_pool *pool);

/* Any thread. */
unsigned handler_pool_size(const struct handler_pool *pool);
unsigned handler_pool_busy_threads(const struct handler_pool *pool);

/* The pool that the calling thread belongs to, or NULL. */
struct handler_pool *handler_pool_current(void);

/* ---- On a request's worker ---- */

/* Stands in for a pooled method's `run_handler`. */
void handler_pool_submit(shunt_fn handler, shunt_request *rq, const void *message, void *state);

bool handler_pool_is_waiting(const shunt_request *rq);

/* True if the request was still waiting. Its handler then never runs, and the caller must answer.
 */
bool handler_pool_withdraw(shunt_request *rq);

#endif
