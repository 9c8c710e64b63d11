/* A worker's asynchronous copies, and its waits for the program's events. */
#ifndef CUDA_ENGINE_H
#define CUDA_ENGINE_H

#include "cuda/driver.h"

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

/* Those that touch lie in different allocations. */
struct segments {
    const shunt_segment *at;
    size_t count;
};

static inline shunt_segment take_run(struct segments *list)
{
    list->count--;
    return *list->at++;
}

shunt_status engine_open(shunt_host *host, void **engine);
/* Every job has finished or been cancelled. */
void engine_close(void *engine);
shunt_host *engine_host(const struct engine *engine);

/* The lists have the same total, and are needed only until this returns. See gpu_copy(). */
shunt_status engine_copy(struct engine *engine, struct job *job, struct gpu *gpu,
                         enum direction direction, struct segments to, struct gpu *source,
                         struct segments from);
/* Makes an event, the caller's to destroy, that follows the copy which was just begun. */
shunt_status engine_mark(const struct job *job, CUevent *event);
void engine_await(struct engine *engine, struct job *job, CUevent event);
/* Waits for a copy, but not for an event of the program's. `finish` does not run. */
void engine_cancel(struct engine *engine, struct job *job);

#endif
