#include "bulk/bulk_worker.h"

#include "bulk/bulk_conn.h"
#include "memory/kinds.h"
#include "memory/layout.h"

enum {
    INVALIDATIONS_MAX = 4096
};

struct invalidation {
    struct task task;
    struct bulk_worker *bulk_worker;
    shunt_allocation allocation;
};

static void tell_lanes(struct bulk_worker *bulk_worker, const shunt_allocation *allocation)
{
    list_for_each (link, &bulk_worker->bulk_conns)
        bulk_conn_forget(container_of(link, struct bulk_conn, link), allocation);
}

static void run_invalidation(struct task *task)
{
    struct invalidation *invalidation = container_of(task, struct invalidation, task);
    struct bulk_worker *bulk_worker = invalidation->bulk_worker;

    tell_lanes(bulk_worker, &invalidation->allocation);
    bulk_worker->invalidations--;
    if (atomic_exchange(&bulk_worker->has_left_out, false))
        tell_lanes(bulk_worker, &(shunt_allocation){0});
    free(invalidation);
}

static _Atomic uint64_t *word_of(struct bulk_worker *bulk_worker, uint64_t region)
{
    return &bulk_worker->shown[region / 64 % SHOWN_REGION_WORDS];
}

static bool was_shown(struct bulk_worker *bulk_worker, uint64_t region)
{
    return *word_of(bulk_worker, region) >> region % 64 & 1;
}

void bulk_worker_show(struct bulk_worker *bulk_worker, const struct window *window)
{
    for (size_t i = 0; i < window->span.count; i++) {
        uint64_t region = window->allocations[i]->region;

        if (!was_shown(bulk_worker, region))
            *word_of(bulk_worker, region) |= (uint64_t)1 << region % 64;
    }
}

/*
 * A worker that is not progressed must not pile these up. Caches are keyed by numbers that are
 * never reused, so going without gives no wrong bytes; but a lasting key must still end with its
 * region.
 */
static void forget(struct memory_cache *cache, const shunt_allocation *allocation)
{
    struct bulk_worker *bulk_worker = container_of(cache, struct bulk_worker, cache);
    bool is_of_use = allocation->device != SHUNT_HOST || was_shown(bulk_worker, allocation->region);
    struct invalidation *invalidation = is_of_use && bulk_worker->invalidations < INVALIDATIONS_MAX
                                            ? malloc(sizeof *invalidation)
                                            : NULL;

    if (!invalidation) {
        if (is_of_use)
            bulk_worker->has_left_out = true;
        return;
    }
    bulk_worker->invalidations++;
    *invalidation = (struct invalidation){{.run = run_invalidation}, bulk_worker, *allocation};
    scheduler_post(bulk_worker->scheduler, &invalidation->task);
}

void bulk_worker_init(struct bulk_worker *bulk_worker, struct scheduler *scheduler,
                      const struct settings *settings)
{
    *bulk_worker =
        (struct bulk_worker){.scheduler = scheduler,
                             .settings = settings,
                             .client_copies.limit = (size_t)settings->of[SETTING_BULK_BUDGET],
                             .cache.forget = forget};
    pool_init(&bulk_worker->pool, scheduler);
    list_init(&bulk_worker->bulk_conns);
}

void bulk_worker_close(struct bulk_worker *bulk_worker)
{
    memory_cache_remove(&bulk_worker->cache);
    pool_close(&bulk_worker->pool);
    bulk_worker->refuses_reads = false; /* their own threads end them from here on */
}

static void on_copied(shunt_copy *copy, shunt_status status)
{
    struct device_job *job = container_of(copy, struct device_job, copy);

    job->ops = NULL;
    job->done(job, status);
}

static shunt_status start_job(struct bulk_worker *bulk_worker, struct device_job *job,
                              uint32_t kind)
{
    const shunt_memory_ops *ops = memory_kind(kind);
    const shunt_transport *transport;
    shunt_status status = ops ? bulk_worker->find_transport(bulk_worker, memory_kind_name(kind),
                                                            &transport, &job->context)
                              : SHUNT_UNAVAILABLE;

    job->copy.done = on_copied;
    if (status == SHUNT_OK)
        status = ops->start_copy(job->context, &job->copy);
    job->ops = status == SHUNT_OK ? ops : NULL;
    return status;
}

shunt_status device_job_copy(struct bulk_worker *bulk_worker, struct device_job *job,
                             const shunt_span *span, void *host, bool to_device)
{
    job->copy = (shunt_copy){.span = *span, .host = host, .to_device = to_device};
    return start_job(bulk_worker, job, SHUNT_DEVICE_KIND(span->allocation.device));
}

shunt_status device_job_await(struct bulk_worker *bulk_worker, struct device_job *job, void *event)
{
    job->copy = (shunt_copy){.event = event};
    return start_job(bulk_worker, job, SHUNT_MEMORY_CUDA);
}

void device_job_cancel(struct device_job *job)
{
    if (job->ops)
        job->ops->cancel_copy(job->context, &job->copy);
    job->ops = NULL;
}
