#include "server/handler_pool.h"

#include <stdio.h>

#include "base/error.h"
#include "process/exit.h"
#include "process/thread.h"
#include "process/unwind.h"
#include "server/server_conn.h"

struct handler_pool {
    size_t number;
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    struct list turns; /* the shares that have jobs */
    bool is_closed;
    atomic_uint thread_count, busy_count;
    pthread_t threads[];
};

static _Thread_local struct handler_pool *current;

struct handler_pool *handler_pool_current(void)
{
    return current;
}

unsigned handler_pool_size(const struct handler_pool *pool)
{
    return pool->thread_count;
}

unsigned handler_pool_busy_threads(const struct handler_pool *pool)
{
    return pool->busy_count;
}

/* ---- The queue ---- */

static struct pool_share *share_of(const shunt_request *rq)
{
    return &rq->conn->pool_shares[rq->entry->pooled->pool->number];
}

/* The share goes to the back of the queue, or leaves it if that was its last job. */
static void remove_locked(struct handler_pool *pool, shunt_request *rq, bool has_had_turn)
{
    struct pool_share *share = share_of(rq);

    histogram_add(&rq->entry->pooled->queue_time, shunt_now() - rq->arrived_at);
    list_remove(&rq->job.link);
    if (has_had_turn || list_empty(&share->jobs))
        list_remove(&share->turn);
    if (has_had_turn && !list_empty(&share->jobs))
        list_append(&pool->turns, &share->turn);
}

void handler_pool_submit(shunt_fn handler, shunt_request *rq, const void *message, void *state)
{
    struct server_conn *conn = rq->conn;
    struct handler_pool *pool = rq->entry->pooled->pool;

    (void)handler, (void)state;
    if (!conn->pool_shares)
        conn->pool_shares =
            calloc(conn->conns->method_table->pool_count, sizeof *conn->pool_shares);
    if (!conn->pool_shares) {
        shunt_request_fail(rq, SHUNT_RESOURCE_EXHAUSTED, "the server is out of memory");
        return;
    }

    struct pool_share *share = share_of(rq);
    rq->job.message = message;
    rq->job.queued_at = scheduler_now(rq->scheduler);
    conn->conns->pooled_count++;
    long_waits_watch(conn->conns);

    pthread_mutex_lock(&pool->lock);
    if (!list_linked(&share->turn)) {
        list_init(&share->jobs);
        list_append(&pool->turns, &share->turn);
    }
    list_append(&share->jobs, &rq->job.link);
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_signal(&pool->has_work);
}

bool handler_pool_is_waiting(const shunt_request *rq)
{
    struct handler_pool *pool = rq->entry->pooled->pool;

    pthread_mutex_lock(&pool->lock);

    bool is_waiting = list_linked(&rq->job.link);
    pthread_mutex_unlock(&pool->lock);
    return is_waiting;
}

bool handler_pool_withdraw(shunt_request *rq)
{
    struct handler_pool *pool = rq->entry->pooled->pool;

    pthread_mutex_lock(&pool->lock);

    bool was_waiting = list_linked(&rq->job.link);
    if (was_waiting)
        remove_locked(pool, rq, false);
    pthread_mutex_unlock(&pool->lock);
    rq->conn->conns->pooled_count -= was_waiting;
    return was_waiting;
}

/* ---- The threads ---- */

/* NULL once the pool is closed. */
static shunt_request *take_locked(struct handler_pool *pool)
{
    while (list_empty(&pool->turns) && !pool->is_closed)
        pthread_cond_wait(&pool->has_work, &pool->lock);
    if (list_empty(&pool->turns))
        return NULL;

    const struct pool_share *share = container_of(pool->turns.next, struct pool_share, turn);
    shunt_request *rq = container_of(share->jobs.next, shunt_request, job.link);
    remove_locked(pool, rq, true);
    return rq;
}

static bool is_too_late_locked(const struct handler_pool *pool, const shunt_request *rq,
                               shunt_time now)
{
    enum rivals rivals = list_linked(&share_of(rq)->turn) ? RIVALS_ON_ITS_CONNECTION
                         : list_empty(&pool->turns)       ? RIVALS_NONE
                                                          : RIVALS_ELSEWHERE;

    if (rq->deadline == SHUNT_FOREVER)
        return false;
    return rq->deadline <= now || (!(rq->entry->method->flags & SHUNT_METHOD_STREAMS) &&
                                   handler_cost_refuses(&rq->entry->pooled->cost, rq->job.queued_at,
                                                        now, rq->deadline, rivals));
}

static void run_job(shunt_request *rq, bool is_too_late)
{
    const struct method_entry *entry = rq->entry;

    exit_checkpoint();
    if (is_too_late)
        shunt_request_fail(rq, SHUNT_DEADLINE_EXCEEDED,
                           "the server's threads are too busy to answer in time; "
                           "send less, or allow more time");
    else
        entry->method->run_handler(entry->handler, rq, rq->job.message, entry->state);
    exception_barrier();
    exit_note_idle();
}

/* An answer may free the request, but the server keeps its tables until it has joined the pool. */
static void *run_thread(void *arg)
{
    struct handler_pool *pool = current = arg;

    exit_note_idle();
    pthread_mutex_lock(&pool->lock);
    for (shunt_request *rq; (rq = take_locked(pool));) {
        struct server_conn_set *conns = rq->conn->conns;
        struct handler_cost *cost = &rq->entry->pooled->cost;
        shunt_time start = shunt_now();
        bool is_too_late = is_too_late_locked(pool, rq, start);

        pthread_mutex_unlock(&pool->lock);
        pool->busy_count++;
        run_job(rq, is_too_late);
        pool->busy_count--;
        conns->pooled_count--;

        shunt_time end = shunt_now();
        pthread_mutex_lock(&pool->lock);
        if (!is_too_late)
            handler_cost_add(cost, start, end);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

/* ---- Its life ---- */

shunt_status handler_pool_new(unsigned threads, size_t number, struct handler_pool **made)
{
    struct handler_pool *pool = malloc(sizeof *pool + threads * sizeof *pool->threads);
    shunt_status status = SHUNT_OK;
    char name[32];

    if (!pool)
        return error_no_memory();
    *pool = (struct handler_pool){number, PTHREAD_MUTEX_INITIALIZER,
                                  .has_work = PTHREAD_COND_INITIALIZER};
    list_init(&pool->turns);
    snprintf(name, sizeof name, "shunt-pool-%zu", number);
    while (pool->thread_count < threads && status == SHUNT_OK) {
        status = thread_start(&pool->threads[pool->thread_count], name, run_thread, pool);
        pool->thread_count += status == SHUNT_OK;
    }
    if (status == SHUNT_OK)
        *made = pool;
    else
        handler_pool_free(pool);
    return status;
}

void handler_pool_join(struct handler_pool *pool)
{
    if (pool->thread_count == 0)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->is_closed = true;
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_broadcast(&pool->has_work);
    exit_resume(0);
    while (pool->thread_count > 0)
        pthread_join(pool->threads[--pool->thread_count], NULL);
}

void handler_pool_free(struct handler_pool *pool)
{
    handler_pool_join(pool);
    pthread_cond_destroy(&pool->has_work);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}
