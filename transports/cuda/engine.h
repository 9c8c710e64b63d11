/* A worker's asynchronous copies, and its waits for the program's events. */
#ifndef CUDA_ENGINE_H
#define CUDA_ENGINE_H

#include "cuda/copies.h"

/* Each has its own stream on a GPU, so that they overlap. */
enum direction {
    TO_DEVICE,
    FROM_DEVICE,
    BETWEEN_DEVICES,
};

struct engine;

/* The caller sets `finish`, which runs once, from the poller, with the last error on failure. */
struct job {
    void (*finish)(struct job *job, shunt_status status);
    struct job *next;
    struct queue *queue; /* NULL for a wait */
    CUevent event;
    bool has_wakeup;
};

shunt_status engine_open(shunt_host *host, void **engine);
/* Every job has finished or been cancelled. */
void engine_close(void *engine);
shunt_host *engine_host(const struct engine *engine);

/* The lists have the same total, and are needed only until this returns. See struct copies. */
shunt_status engine_copy(struct engine *engine, struct job *job, struct gpu *gpu,
                         enum direction direction, struct segments to, struct gpu *source,
                         struct segments from);
/* Makes an event, the caller's to destroy, that follows the copy which was just begun. */
shunt_status engine_mark(const struct job *job, CUevent *event);
void engine_await(struct engine *engine, struct job *job, CUevent event);
/* Waits for a copy, but not for an event of the program's. `finish` does not run. */
void engine_cancel(struct engine *engine, struct job *job);

#endif
