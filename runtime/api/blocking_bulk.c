/*
 * The reads of bulk that wait: by progressing the value's worker if that is this thread's, else
 * asleep.
 */
#include <stdio.h>

#include "base/error.h"
#include "bulk/bulk_read.h"
#include "memory/copy.h"
#include "process/thread.h"
#include "worker/wait.h"

struct read_wait {
    _Atomic uint32_t is_over; /* publishes the rest */
    shunt_status status;
    const void *view;
    char error[ERROR_TEXT_MAX];
};

static void on_mapped(shunt_status status, const void *view, void *arg)
{
    struct read_wait *wait = arg;

    wait->status = status;
    wait->view = view;
    if (status != SHUNT_OK)
        snprintf(wait->error, sizeof wait->error, "%s", shunt_last_error());
    wait->is_over = true;
    futex_wake(&wait->is_over, 1);
}

static void on_read(shunt_status status, void *arg)
{
    on_mapped(status, NULL, arg);
}

static bool is_over(void *arg)
{
    return ((struct read_wait *)arg)->is_over;
}

/* `into` is NULL for a mapping. */
static shunt_status pull_and_wait(const shunt_bulk *value, uint64_t offset, const shunt_bulk *into,
                                  const void **view)
{
    const struct bulk_rx *rx = bulk_rx_of(value);
    shunt_worker *worker = worker_of(rx->bulk_worker->scheduler);
    shunt_status status = worker_check_blocking(worker);
    struct read_wait wait;

    if (status != SHUNT_OK)
        return status;
    if (rx->is_thread_bound && !worker->scheduler.is_shared && rx->thread != cpu_thread())
        return shunt_error(
            SHUNT_FAILED_PRECONDITION,
            "only the thread that received this reply can wait for its bulk; use the "
            "form with a callback, or a channel with a worker of its own");
    atomic_init(&wait.is_over, false);
    status = into ? shunt_bulk_read_start(value, offset, *into, on_read, &wait)
                  : shunt_bulk_map_start(value, on_mapped, &wait);
    if (status != SHUNT_OK)
        return status;
    if (rx->is_thread_bound)
        worker_run_until(worker, is_over, &wait);
    while (!wait.is_over)
        futex_wait(&wait.is_over, false, SHUNT_FOREVER);
    if (view)
        *view = wait.view;
    return wait.status == SHUNT_OK ? SHUNT_OK : shunt_error(wait.status, "%s", wait.error);
}

shunt_status shunt_bulk_read(const shunt_bulk *from, uint64_t offset, shunt_bulk into)
{
    shunt_status status = bulk_read_check(from, offset, &into);

    if (status != SHUNT_OK || into.size == 0)
        return status;
    if (bulk_rx_of(from) && bulk_is_remote(from))
        return pull_and_wait(from, offset, &into, NULL);
    if (!from->data && !from->segment_count)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "bulk that is not empty has a NULL address");
    return copy_value(&into, from, offset);
}

shunt_status shunt_bulk_map(const shunt_bulk *bulk, const void **data)
{
    *data = NULL;
    if (bulk_rx_of(bulk) && bulk_is_remote(bulk))
        return pull_and_wait(bulk, 0, NULL, data);
    if (bulk->segment_count)
        return shunt_error(SHUNT_FAILED_PRECONDITION, "cannot map the bulk: it is not one range");
    *data = bulk->data ? bulk->data : "";
    return SHUNT_OK;
}
