/* A few threads for disk work. Their buffers are all the memory that objects ever pass through. */
#ifndef EXAMPLES_OBJSTORE_CREW_H
#define EXAMPLES_OBJSTORE_CREW_H

#include <pthread.h>

#include <shunt/shunt.h>

enum {
    CREW_SIZE = 4,
    BUFFER_SIZE = 2 << 20
};

struct hand {
    pthread_t thread;
    int queue, folder;
    void *buffers[2];
};

/* It must answer the request. */
typedef void job_fn(const struct hand *hand, shunt_request *rq, const void *request);

struct crew {
    int queue[2]; /* a pipe of jobs */
    struct hand hands[CREW_SIZE];
};

/* Exits on failure. */
void crew_start(struct crew *crew, int folder);

/* Never blocks: it fails the request if too many are waiting. */
void crew_submit(struct crew *crew, job_fn *run, shunt_request *rq, const void *request);

/* Waits for the jobs that were submitted. */
void crew_stop(struct crew *crew);

#endif
