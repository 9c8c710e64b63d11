#include "bulk/relay.h"

#include <stdio.h>

#include "base/error.h"
#include "bulk/read.h"

struct relay {
    struct task come_home;
    struct depot *depot;
    struct block *buffer;
    relay_fn fn; /* NULL once it is abandoned */
    void *owner;
    shunt_status status;
    char error[FERRY_TEXT_MAX];
    struct list link;
};

static void come_home(struct task *task)
{
    struct relay *relay = container_of(task, struct relay, come_home);
    struct depot *depot = relay->depot;

    if (relay->status != SHUNT_OK)
        shunt_error(relay->status, "it was forwarding the value, and %s", relay->error);
    if (relay->fn)
        relay->fn(relay->owner, relay->buffer, relay->status);
    else
        pool_give(&depot->pool, relay->buffer);
    list_remove(&relay->link);
    free(relay);
    scheduler_release(depot->scheduler);
}

static void on_read(shunt_status status, void *arg)
{
    struct relay *relay = arg;
    struct scheduler *scheduler = relay->depot->scheduler;

    relay->status = status;
    if (status != SHUNT_OK)
        snprintf(relay->error, sizeof relay->error, "%s", shunt_last_error());
    scheduler_hold(scheduler); /* the relay may go while the post returns */
    scheduler_post(scheduler, &relay->come_home);
    scheduler_release(scheduler);
}

shunt_status relay_start(struct depot *depot, struct shunt_bulk_state *from, uint64_t position,
                         uint64_t size, relay_fn fn, void *owner, struct relay **made)
{
    struct relay *relay = malloc(sizeof *relay);
    struct block *buffer = relay ? pool_take(&depot->pool, size, SHUNT_HOST) : NULL;
    struct read *read =
        buffer ? read_new(container_of(from, struct receipt, state), position) : NULL;

    if (!read || layout_add(&read->into, buffer->allocation.base, size, NULL) != SHUNT_OK) {
        read_free(read);
        pool_give(&depot->pool, buffer);
        free(relay);
        return error_no_memory();
    }
    *relay =
        (struct relay){{.run = come_home}, depot, buffer, fn, owner, SHUNT_OK, "", {NULL, NULL}};
    *made = relay;
    scheduler_hold(depot->scheduler);
    read->is_relay = true;
    read->on_read = on_read;
    read->arg = relay;
    read_start(read);
    return SHUNT_OK;
}

void relay_abandon(struct relay *relay, struct list *list)
{
    list_append(list, &relay->link);
    relay->fn = NULL;
}
