/* What a worker has for the bulk of all its connections. It lasts as long as the scheduler. */
#ifndef BULK_BULK_WORKER_H
#define BULK_BULK_WORKER_H

#include "conn/atomic_budget.h"
#include "memory/pool.h"
#include "memory/regions.h"
#include "process/settings.h"

enum {
    SHOWN_REGION_WORDS = 64
};

struct window;

struct bulk_worker {
    struct scheduler *scheduler;
    const struct settings *settings;
    struct pool pool;
    struct list bulk_conns;
    struct atomic_budget client_copies;         /* of the bulk that its channels send */
    struct memory_cache cache;                  /* stands for the caches of their bulk lanes */
    _Atomic uint64_t shown[SHOWN_REGION_WORDS]; /* a bit for each region that they may have seen */
    atomic_uint invalidations;                  /* that are posted */
    atomic_bool has_left_out;                   /* one, since the lanes were last told */
    atomic_bool refuses_reads;       /* its server has stopped, and it is not yet freed */
    atomic_uint reads_from_anywhere; /* the program's, of values that are not bound to a thread */

    /* The worker's context of a transport, opened at first need. */
    shunt_status (*find_transport)(struct bulk_worker *bulk_worker, const char *name,
                                   const shunt_transport **transport, void **context);
};

/* The caller sets `find_transport`. */
void bulk_worker_init(struct bulk_worker *bulk_worker, struct scheduler *scheduler,
                      const struct settings *settings);

/* After the last connection has closed. */
void bulk_worker_close(struct bulk_worker *bulk_worker);

static inline bool bulk_worker_is_closed(const struct bulk_worker *bulk_worker)
{
    return bulk_worker->pool.is_closed;
}

/* Comes before a bulk lane is given the memory that the window shows. */
void bulk_worker_show(struct bulk_worker *bulk_worker, const struct window *window);

/* A copy between a device and a staging buffer, or a wait for an event. Zeroed is idle. */
struct device_job {
    shunt_copy copy;
    const shunt_memory_ops *ops; /* while it runs */
    void *context;
    void (*done)(struct device_job *job, shunt_status status);
};

shunt_status device_job_copy(struct bulk_worker *bulk_worker, struct device_job *job,
                             const shunt_span *span, void *host, bool to_device);
shunt_status device_job_await(struct bulk_worker *bulk_worker, struct device_job *job, void *event);

/* Afterwards it touches no memory, and `done` does not run. Does nothing to an idle one. */
void device_job_cancel(struct device_job *job);

#endif
