#include "bulk/bulk_forward.h"

#include <stdio.h>

#include "base/error.h"
#include "bulk/bulk_read.h"

struct bulk_forward {
    struct task deliver;
    struct bulk_worker *bulk_worker;
    struct block *buffer;
    bulk_forward_fn fn; /* NULL once it is abandoned */
    void *owner;
    shunt_status status;
    char error[BULK_TEXT_MAX];
    struct list link;
};

static void deliver(struct task *task)
{
    struct bulk_forward *forward = container_of(task, struct bulk_forward, deliver);
    struct bulk_worker *bulk_worker = forward->bulk_worker;

    if (forward->status != SHUNT_OK)
        shunt_error(forward->status, "it was forwarding the value, and %s", forward->error);
    if (forward->fn)
        forward->fn(forward->owner, forward->buffer, forward->status);
    else
        pool_give(&bulk_worker->pool, forward->buffer);
    list_remove(&forward->link);
    free(forward);
    scheduler_release(bulk_worker->scheduler);
}

static void on_read(shunt_status status, void *arg)
{
    struct bulk_forward *forward = arg;
    struct scheduler *scheduler = forward->bulk_worker->scheduler;

    forward->status = status;
    if (status != SHUNT_OK)
        snprintf(forward->error, sizeof forward->error, "%s", shunt_last_error());
    scheduler_hold(scheduler); /* the forward may go while the post returns */
    scheduler_post(scheduler, &forward->deliver);
    scheduler_release(scheduler);
}

shunt_status bulk_forward_start(struct bulk_worker *bulk_worker, struct shunt_bulk_state *from,
                                uint64_t position, uint64_t size, bulk_forward_fn fn, void *owner,
                                struct bulk_forward **made)
{
    struct bulk_forward *forward = malloc(sizeof *forward);
    struct block *buffer = forward ? pool_take(&bulk_worker->pool, size, SHUNT_HOST) : NULL;
    struct bulk_read *read =
        buffer ? bulk_read_new(container_of(from, struct bulk_rx, state), position) : NULL;

    if (!read || layout_add(&read->into, buffer->allocation.base, size, NULL) != SHUNT_OK) {
        bulk_read_free(read);
        pool_give(&bulk_worker->pool, buffer);
        free(forward);
        return error_no_memory();
    }
    *forward =
        (struct bulk_forward){{.run = deliver}, bulk_worker, buffer, .fn = fn, .owner = owner};
    *made = forward;
    scheduler_hold(bulk_worker->scheduler);
    read->is_forwarded = true;
    read->on_read = on_read;
    read->arg = forward;
    bulk_read_start(read);
    return SHUNT_OK;
}

void bulk_forward_abandon(struct bulk_forward *forward, struct list *list)
{
    list_append(list, &forward->link);
    forward->fn = NULL;
}
