/*
 * Copy streams hold nothing but copies, so a wait for one is always short. The program's events are
 * only ever queried: a stream that waited for one could share a hardware queue with a copy.
 */
#include "cuda/engine.h"

#include <stdatomic.h>
#include <sys/eventfd.h>

enum {
    FINISHES_PER_POLL = 32,
    SPARE_EVENTS = 32,
};

/* A sleeping worker looks at the program's events after pauses that double between these. */
#define SHORTEST_PAUSE (20 * SHUNT_US)
#define LONGEST_PAUSE SHUNT_MS
/* And at copies this often, since no host function runs after a fault or behind a blocked one. */
#define FALLBACK_POLL_DELAY (10 * SHUNT_MS)

/* Wakes the worker from the driver's thread, where a host function can outlive the engine. */
struct wakeup {
    atomic_uint references;
    int fd;
};

struct jobs {
    struct job *first, *last;
};

struct queue {
    struct queue *next;
    struct gpu *gpu;
    enum direction direction;
    CUstream stream;
    CUstream wakeup_stream; /* a host function on `stream` would hold up the copies behind it */
    struct jobs jobs;
    CUevent spares[SPARE_EVENTS];
    size_t spare_count;
};

struct engine {
    shunt_host *host;
    shunt_poller poller;
    shunt_watch watch;
    shunt_alarm alarm;
    struct wakeup *wakeup;
    struct queue *queues;
    struct jobs waits;
    size_t job_count;
    shunt_time pause;
};

/* ---- Jobs ---- */

static struct jobs *list_of(struct engine *engine, const struct job *job)
{
    return job->queue ? &job->queue->jobs : &engine->waits;
}

static void add_job(struct engine *engine, struct job *job, struct queue *queue, CUevent event)
{
    *job = (struct job){.finish = job->finish, .queue = queue, .event = event};

    struct jobs *list = list_of(engine, job);
    *(list->first ? &list->last->next : &list->first) = job;
    list->last = job;
    engine->job_count++;
    engine->host->activate(engine->host, &engine->poller);
}

static void keep_event(struct queue *queue, CUevent event)
{
    struct gpu_scope scope;

    if (queue->spare_count < SPARE_EVENTS) {
        queue->spares[queue->spare_count++] = event;
    } else if (gpu_enter(queue->gpu, &scope) == SHUNT_OK) {
        driver.cuEventDestroy(event);
        gpu_leave(&scope);
    }
}

static void remove_job(struct engine *engine, struct job *job)
{
    struct jobs *list = list_of(engine, job);
    struct job **link = &list->first, *previous = NULL;

    for (; *link != job; link = &previous->next)
        previous = *link;
    *link = job->next;
    if (list->last == job)
        list->last = previous;
    engine->job_count--;
    if (job->queue)
        keep_event(job->queue, job->event);
}

/* A stream's copies finish in order, and the program's events in any. */
static struct job *find_finished(struct engine *engine, CUresult *result)
{
    for (struct queue *queue = engine->queues; queue; queue = queue->next) {
        *result =
            queue->jobs.first ? event_check(queue->jobs.first->event, false) : CUDA_ERROR_NOT_READY;
        if (*result != CUDA_ERROR_NOT_READY)
            return queue->jobs.first;
    }
    for (struct job *job = engine->waits.first; job; job = job->next) {
        *result = event_check(job->event, false);
        if (*result != CUDA_ERROR_NOT_READY)
            return job;
    }
    return NULL;
}

/* A `finish` may start and cancel others, so each search starts anew. */
static unsigned poll_jobs(shunt_poller *poller)
{
    struct engine *engine = container_of(poller, struct engine, poller);
    unsigned count = 0;
    struct job *job;
    CUresult result;

    for (; count < FINISHES_PER_POLL && (job = find_finished(engine, &result)); count++) {
        remove_job(engine, job);
        job->finish(job, driver_check(result, job->queue
                                                  ? "a GPU copy"
                                                  : "the wait for `ready` or the default stream"));
    }
    if (engine->job_count == 0) {
        engine->host->alarm_stop(engine->host, &engine->alarm);
        engine->host->deactivate(engine->host, poller);
    }
    return count;
}

/* ---- Sleeping ---- */

static void release_wakeup(struct wakeup *wakeup)
{
    if (--wakeup->references)
        return;
    close(wakeup->fd);
    free(wakeup);
}

static void signal_wakeup(void *wakeup)
{
    eventfd_write(((struct wakeup *)wakeup)->fd, 1);
    release_wakeup(wakeup);
}

static bool queue_wakeup(struct wakeup *wakeup, struct queue *queue, CUevent event)
{
    struct gpu_scope scope;

    if (gpu_enter(queue->gpu, &scope) != SHUNT_OK)
        return false;
    wakeup->references++;

    bool is_queued =
        driver.cuStreamWaitEvent(queue->wakeup_stream, event, 0) == CUDA_SUCCESS &&
        driver.cuLaunchHostFunc(queue->wakeup_stream, signal_wakeup, wakeup) == CUDA_SUCCESS;
    if (!is_queued)
        wakeup->references--;
    gpu_leave(&scope);
    return is_queued;
}

static bool arm_jobs(shunt_poller *poller)
{
    struct engine *engine = container_of(poller, struct engine, poller);
    shunt_time delay = FALLBACK_POLL_DELAY;

    for (struct queue *queue = engine->queues; queue; queue = queue->next) {
        struct job *job = queue->jobs.first;

        if (job && !job->has_wakeup)
            job->has_wakeup = queue_wakeup(engine->wakeup, queue, job->event);
        if (job && !job->has_wakeup)
            delay = LONGEST_PAUSE;
    }
    if (engine->waits.first) {
        delay = engine->pause;
        engine->pause = 2 * delay < LONGEST_PAUSE ? 2 * delay : LONGEST_PAUSE;
    }
    if (engine->job_count)
        engine->host->alarm_start(engine->host, &engine->alarm, delay);
    return true;
}

static void on_wakeup(shunt_watch *watch, uint32_t events)
{
    struct engine *engine = container_of(watch, struct engine, watch);
    eventfd_t count;

    (void)events;
    eventfd_read(watch->fd, &count);
    engine->host->activate(engine->host, &engine->poller);
}

static void on_alarm(shunt_alarm *alarm)
{
    struct engine *engine = container_of(alarm, struct engine, alarm);

    engine->host->activate(engine->host, &engine->poller);
}

/* ---- Queues ---- */

/* In its GPU's context, as are the next two. */
static void destroy_queue(struct queue *queue)
{
    while (queue->spare_count)
        driver.cuEventDestroy(queue->spares[--queue->spare_count]);
    if (queue->stream)
        driver.cuStreamDestroy(queue->stream);
    if (queue->wakeup_stream)
        driver.cuStreamDestroy(queue->wakeup_stream);
}

static shunt_status find_queue(struct engine *engine, struct gpu *gpu, enum direction direction,
                               struct queue **found)
{
    for (*found = engine->queues; *found; *found = (*found)->next)
        if ((*found)->gpu == gpu && (*found)->direction == direction)
            return SHUNT_OK;

    struct queue *queue = calloc(1, sizeof *queue);
    if (!queue)
        return out_of_memory(engine->host);
    *queue = (struct queue){.next = engine->queues, .gpu = gpu, .direction = direction};

    CUresult result = driver.cuStreamCreate(&queue->stream, CU_STREAM_NON_BLOCKING);
    if (result == CUDA_SUCCESS)
        result = driver.cuStreamCreate(&queue->wakeup_stream, CU_STREAM_NON_BLOCKING);

    shunt_status status = driver_check(result, "cuStreamCreate");
    if (status != SHUNT_OK) {
        destroy_queue(queue);
        free(queue);
        return status;
    }
    *found = engine->queues = queue;
    return SHUNT_OK;
}

static shunt_status record(struct queue *queue, CUevent *event)
{
    if (queue->spare_count) {
        *event = queue->spares[--queue->spare_count];
    } else {
        shunt_status status =
            driver_check(driver.cuEventCreate(event, CU_EVENT_DISABLE_TIMING), "cuEventCreate");

        if (status != SHUNT_OK)
            return status;
    }

    CUresult result = driver.cuEventRecord(*event, queue->stream);
    if (result != CUDA_SUCCESS)
        driver.cuEventDestroy(*event);
    return driver_check(result, "cuEventRecord");
}

/* ---- The engine ---- */

shunt_status engine_copy(struct engine *engine, struct job *job, struct gpu *gpu,
                         enum direction direction, struct segments to, struct gpu *source,
                         struct segments from)
{
    struct queue *queue = NULL;
    struct gpu_scope scope;
    CUevent event = NULL;
    shunt_status status = gpu_enter(gpu, &scope);

    if (status != SHUNT_OK)
        return status;
    status = find_queue(engine, gpu, direction, &queue);
    if (status == SHUNT_OK)
        status = copies_queue(&(struct copies){gpu, queue->stream, to, from, source,
                                               .has_host_end = direction != BETWEEN_DEVICES});
    if (status == SHUNT_OK)
        status = record(queue, &event);
    if (status == SHUNT_OK)
        add_job(engine, job, queue, event);
    else if (queue)
        driver.cuStreamSynchronize(queue->stream); /* the first few copies may be under way */
    gpu_leave(&scope);
    return status;
}

shunt_status engine_mark(const struct job *job, CUevent *event)
{
    struct gpu_scope scope;
    shunt_status status = gpu_enter(job->queue->gpu, &scope);

    if (status != SHUNT_OK)
        return status;
    status = record(job->queue, event);
    gpu_leave(&scope);
    return status;
}

void engine_await(struct engine *engine, struct job *job, CUevent event)
{
    engine->pause = SHORTEST_PAUSE;
    add_job(engine, job, NULL, event);
}

void engine_cancel(struct engine *engine, struct job *job)
{
    if (job->queue)
        event_check(job->event, true);
    remove_job(engine, job);
}

shunt_status engine_open(shunt_host *host, void **context)
{
    struct engine *engine = malloc(sizeof *engine);
    struct wakeup *wakeup = malloc(sizeof *wakeup);
    int fd = engine && wakeup ? eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC) : -1;

    if (fd < 0) {
        shunt_status status = host->system_error(errno, "cannot make an eventfd for GPU copies");

        free(engine);
        free(wakeup);
        return status;
    }
    *wakeup = (struct wakeup){.references = 1, .fd = fd};
    *engine = (struct engine){.host = host,
                              .poller = {.poll = poll_jobs, .arm = arm_jobs},
                              .watch = {.fd = fd, .ready = on_wakeup},
                              .alarm = {.ring = on_alarm},
                              .wakeup = wakeup};

    shunt_status status = host->watch(host, &engine->watch, EPOLLIN);
    if (status == SHUNT_OK)
        *context = engine;
    else
        engine_close(engine);
    return status;
}

shunt_host *engine_host(const struct engine *engine)
{
    return engine->host;
}

void engine_close(void *context)
{
    struct engine *engine = context;
    struct gpu_scope scope;

    engine->host->deactivate(engine->host, &engine->poller);
    engine->host->alarm_stop(engine->host, &engine->alarm);
    engine->host->unwatch(engine->host, &engine->watch);
    while (engine->queues) {
        struct queue *queue = engine->queues;

        engine->queues = queue->next;
        if (gpu_enter(queue->gpu, &scope) == SHUNT_OK) {
            destroy_queue(queue);
            gpu_leave(&scope);
        }
        free(queue);
    }
    release_wakeup(engine->wakeup);
    free(engine);
}
