#include "thread_pool.h"

#include <err.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/common.h"

/* Small enough that a pipe takes and gives it whole. */
struct job {
    job_fn *run;
    shunt_request *rq;
    const void *request;
};

static void *work(void *arg)
{
    const struct pool_thread *thread = arg;
    struct job job;

    while (read(thread->queue, &job, sizeof job) == sizeof job)
        job.run(thread, job.rq, job.request);
    return NULL;
}

void thread_pool_start(struct thread_pool *pool, int folder)
{
    if (pipe2(pool->queue, O_CLOEXEC) != 0 || fcntl(pool->queue[1], F_SETFL, O_NONBLOCK) != 0)
        err(1, "cannot make a pipe");
    for (struct pool_thread *thread = pool->threads; thread < pool->threads + POOL_THREADS;
         thread++) {
        *thread = (struct pool_thread){.queue = pool->queue[0], .folder = folder};
        /* Not shunt_mem_alloc(): a client that mapped one would see other clients' objects. */
        for (size_t i = 0; i < 2; i++) {
            if (!(thread->buffers[i] = malloc(BUFFER_SIZE)))
                errx(1, "out of memory");
            check(shunt_mem_register(thread->buffers[i], BUFFER_SIZE));
        }
        if (pthread_create(&thread->id, NULL, work, thread) != 0)
            errx(1, "cannot start a thread");
    }
}

void thread_pool_submit(struct thread_pool *pool, job_fn *run, shunt_request *rq,
                        const void *request)
{
    struct job job = {run, rq, request};

    if (write(pool->queue[1], &job, sizeof job) != sizeof job)
        shunt_request_fail(rq, SHUNT_RESOURCE_EXHAUSTED, "too many requests wait for the disk");
}

void thread_pool_stop(struct thread_pool *pool)
{
    close(pool->queue[1]);
    for (struct pool_thread *thread = pool->threads; thread < pool->threads + POOL_THREADS;
         thread++) {
        pthread_join(thread->id, NULL);
        for (size_t i = 0; i < 2; i++) {
            check(shunt_mem_unregister(thread->buffers[i]));
            free(thread->buffers[i]);
        }
    }
    close(pool->queue[0]);
}
