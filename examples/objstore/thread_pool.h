/* A few threads for disk work. Their buffers are all the memory that objects ever pass through. */
#ifndef EXAMPLES_OBJSTORE_THREAD_POOL_H
#define EXAMPLES_OBJSTORE_THREAD_POOL_H

#include <pthread.h>

#include <shunt/shunt.h>

enum {
    POOL_THREADS = 4,
    BUFFER_SIZE = 2 << 20
};

struct pool_thread {
    pthread_t id;
    int queue, folder;
    void *buffers[2];
};

/* It must answer the request. */
typedef void job_fn(const struct pool_thread *thread, shunt_request *rq, const void *request);

struct thread_pool {
    int queue[2]; /* a pipe of jobs */
    struct pool_thread threads[POOL_THREADS];
};

/* Exits on failure. */
void thread_pool_start(struct thread_pool *pool, int folder);

/* Never blocks: it fails the request if too many are waiting. */
void thread_pool_submit(struct thread_pool *pool, job_fn *run, shunt_request *rq,
                        const void *request);

/* Waits for the jobs that were submitted. */
void thread_pool_stop(struct thread_pool *pool);

#endif
