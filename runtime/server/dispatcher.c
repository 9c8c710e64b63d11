#include "server/dispatcher.h"

#include "server/responder.h"

static struct responder *responder_at(struct list *link)
{
    return container_of(link, struct responder, link);
}

struct dispatcher *dispatcher_new(struct depot *depot, struct catalog *catalog, size_t max_buffered,
                                  uint64_t bulk_budget)
{
    struct scheduler *scheduler = depot->scheduler;
    struct dispatcher *dispatcher = malloc(sizeof *dispatcher);
    struct quota *quota = dispatcher ? quota_new(scheduler, bulk_budget) : NULL;

    if (!quota) {
        free(dispatcher);
        return NULL;
    }
    *dispatcher = (struct dispatcher){.catalog = catalog,
                                      .scheduler = scheduler,
                                      .budget.limit = max_buffered,
                                      .in_hand.limit = max_buffered,
                                      .copies.limit = bulk_budget,
                                      .depot = depot,
                                      .quota = quota,
                                      .references = 1};
    list_init(&dispatcher->responders);
    catalog_hold(catalog);
    scheduler_hold(scheduler);
    return dispatcher;
}

void dispatcher_release(struct dispatcher *dispatcher)
{
    if (--dispatcher->references > 0)
        return;
    for (shunt_request *rq = dispatcher->spares, *next; rq; rq = next) {
        next = rq->next_spare;
        request_free(rq);
    }
    free(dispatcher->stats.methods);
    quota_release(dispatcher->quota);
    catalog_release(dispatcher->catalog);
    scheduler_release(dispatcher->scheduler);
    free(dispatcher);
}

bool dispatcher_prepare_stats(struct dispatcher *dispatcher)
{
    if (!dispatcher->stats.methods)
        dispatcher->stats.methods =
            calloc(dispatcher->catalog->route_count + 1, sizeof(struct method_stats));
    return dispatcher->stats.methods != NULL;
}

void dispatcher_say_goodbye(struct dispatcher *dispatcher)
{
    list_for_each (link, &dispatcher->responders) {
        struct outbox *outbox = &responder_at(link)->connection.outbox;

        outbox_push_last(outbox, &outbox->control, (struct frame_header){.type = FRAME_GOAWAY});
    }
}

static bool is_idle(const struct responder *responder)
{
    const struct connection *connection = &responder->connection;
    shunt_lane *lane = connection->outbox.lane;

    return responder->request_count == 0 && connection->partial_count == 0 &&
           !outbox_congested(&connection->outbox) &&
           (!lane->ops->drained || lane->ops->drained(lane));
}

void dispatcher_close_idle(struct dispatcher *dispatcher)
{
    list_for_each (link, &dispatcher->responders)
        if (is_idle(responder_at(link)))
            connection_drop(&responder_at(link)->connection, "the server has drained", false);
}

void dispatcher_close_all(struct dispatcher *dispatcher)
{
    dispatcher->references++; /* an on_cancel callback may free the server */
    while (!list_empty(&dispatcher->responders)) {
        struct connection *connection = &responder_at(dispatcher->responders.next)->connection;

        outbox_flush(&connection->outbox);
        connection_drop(connection, "the server has stopped", false);
    }
    dispatcher_release(dispatcher);
}
