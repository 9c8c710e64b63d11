#include "bulk/depot.h"

#include "bulk/ferry.h"
#include "memory/kinds.h"

enum {
    FORGETTINGS_MAX = 4096
};

struct forgetting {
    struct task task;
    struct depot *depot;
    shunt_allocation allocation;
};

static void run_forgetting(struct task *task)
{
    struct forgetting *forgetting = container_of(task, struct forgetting, task);

    list_for_each (link, &forgetting->depot->ferries)
        ferry_forget(container_of(link, struct ferry, link), &forgetting->allocation);
    forgetting->depot->forgettings--;
    free(forgetting);
}

static _Atomic uint64_t *word_of(struct depot *depot, uint64_t region)
{
    return &depot->shown[region / 64 % DEPOT_SHOWN_WORDS];
}

static bool was_shown(struct depot *depot, uint64_t region)
{
    return *word_of(depot, region) >> region % 64 & 1;
}

void depot_show(struct depot *depot, const shunt_allocation *allocation)
{
    if (!was_shown(depot, allocation->region))
        *word_of(depot, allocation->region) |= (uint64_t)1 << allocation->region % 64;
}

/*
 * A worker that is not progressed must not pile these up. Going without is safe, since caches are
 * keyed by numbers that are never reused: they keep the allocation until they evict it or close.
 */
static void forget(struct memory_cache *cache, const shunt_allocation *allocation)
{
    struct depot *depot = container_of(cache, struct depot, cache);
    bool is_of_use = allocation->device != SHUNT_HOST || was_shown(depot, allocation->region);
    struct forgetting *forgetting =
        is_of_use && depot->forgettings < FORGETTINGS_MAX ? malloc(sizeof *forgetting) : NULL;

    if (!forgetting)
        return;
    depot->forgettings++;
    *forgetting = (struct forgetting){{.run = run_forgetting}, depot, *allocation};
    scheduler_post(depot->scheduler, &forgetting->task);
}

void depot_init(struct depot *depot, struct scheduler *scheduler, const struct settings *settings)
{
    *depot = (struct depot){.scheduler = scheduler,
                            .settings = settings,
                            .client_copies.limit = (size_t)settings->of[SETTING_BULK_BUDGET],
                            .cache.forget = forget};
    pool_init(&depot->pool, scheduler);
    list_init(&depot->ferries);
}

void depot_close(struct depot *depot)
{
    memory_cache_remove(&depot->cache);
    pool_close(&depot->pool);
}

static void on_copied(shunt_copy *copy, shunt_status status)
{
    struct device_job *job = container_of(copy, struct device_job, copy);

    job->ops = NULL;
    job->done(job, status);
}

static shunt_status start_job(struct depot *depot, struct device_job *job, uint32_t kind)
{
    const shunt_memory_ops *ops = memory_kind(kind);
    const shunt_transport *transport;
    shunt_status status =
        ops ? depot->find_transport(depot, memory_kind_name(kind), &transport, &job->context)
            : SHUNT_UNAVAILABLE;

    job->copy.done = on_copied;
    if (status == SHUNT_OK)
        status = ops->start_copy(job->context, &job->copy);
    job->ops = status == SHUNT_OK ? ops : NULL;
    return status;
}

shunt_status device_job_copy(struct depot *depot, struct device_job *job, const shunt_span *span,
                             void *host, bool to_device)
{
    job->copy = (shunt_copy){.span = *span, .host = host, .to_device = to_device};
    return start_job(depot, job, SHUNT_DEVICE_KIND(span->allocation.device));
}

shunt_status device_job_await(struct depot *depot, struct device_job *job, void *event)
{
    job->copy = (shunt_copy){.event = event};
    return start_job(depot, job, SHUNT_MEMORY_CUDA);
}

void device_job_cancel(struct device_job *job)
{
    if (job->ops)
        job->ops->cancel_copy(job->context, &job->copy);
    job->ops = NULL;
}
