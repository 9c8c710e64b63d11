#include "crew.h"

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
    const struct hand *hand = arg;
    struct job job;

    while (read(hand->queue, &job, sizeof job) == sizeof job)
        job.run(hand, job.rq, job.request);
    return NULL;
}

void crew_start(struct crew *crew, int folder)
{
    if (pipe2(crew->queue, O_CLOEXEC) != 0 || fcntl(crew->queue[1], F_SETFL, O_NONBLOCK) != 0)
        err(1, "cannot make a pipe");
    for (struct hand *hand = crew->hands; hand < crew->hands + CREW_SIZE; hand++) {
        *hand = (struct hand){.queue = crew->queue[0], .folder = folder};
        /* Not shunt_mem_alloc(): a client that mapped one would see other clients' objects. */
        for (size_t i = 0; i < 2; i++) {
            if (!(hand->buffers[i] = malloc(BUFFER_SIZE)))
                errx(1, "out of memory");
            check(shunt_mem_register(hand->buffers[i], BUFFER_SIZE));
        }
        if (pthread_create(&hand->thread, NULL, work, hand) != 0)
            errx(1, "cannot start a thread");
    }
}

void crew_submit(struct crew *crew, job_fn *run, shunt_request *rq, const void *request)
{
    struct job job = {run, rq, request};

    if (write(crew->queue[1], &job, sizeof job) != sizeof job)
        shunt_request_fail(rq, SHUNT_RESOURCE_EXHAUSTED, "too many requests wait for the disk");
}

void crew_stop(struct crew *crew)
{
    close(crew->queue[1]);
    for (struct hand *hand = crew->hands; hand < crew->hands + CREW_SIZE; hand++) {
        pthread_join(hand->thread, NULL);
        for (size_t i = 0; i < 2; i++) {
            check(shunt_mem_unregister(hand->buffers[i]));
            free(hand->buffers[i]);
        }
    }
    close(crew->queue[0]);
}
