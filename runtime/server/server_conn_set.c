#include "server/server_conn_set.h"

#include "server/server_conn.h"

static struct server_conn *server_conn_at(struct list *link)
{
    return container_of(link, struct server_conn, link);
}

struct server_conn_set *server_conn_set_new(struct bulk_worker *bulk_worker,
                                            struct method_table *method_table, size_t max_buffered,
                                            uint64_t bulk_budget)
{
    struct scheduler *scheduler = bulk_worker->scheduler;
    struct server_conn_set *conns = malloc(sizeof *conns);
    struct quota *quota = conns ? quota_new(scheduler, bulk_budget) : NULL;

    if (!quota) {
        free(conns);
        return NULL;
    }
    *conns = (struct server_conn_set){.method_table = method_table,
                                      .scheduler = scheduler,
                                      .budget.limit = max_buffered,
                                      .decoded.limit = max_buffered,
                                      .copies.limit = bulk_budget,
                                      .bulk_worker = bulk_worker,
                                      .quota = quota,
                                      .references = 1};
    list_init(&conns->open);
    method_table_hold(method_table);
    scheduler_hold(scheduler);
    return conns;
}

void server_conn_set_release(struct server_conn_set *conns)
{
    if (--conns->references > 0)
        return;
    for (shunt_request *rq = conns->spares, *next; rq; rq = next) {
        next = rq->next_spare;
        request_free(rq);
    }
    free(conns->stats.methods);
    quota_release(conns->quota);
    method_table_release(conns->method_table);
    scheduler_release(conns->scheduler);
    free(conns);
}

bool server_conn_set_prepare_stats(struct server_conn_set *conns)
{
    if (!conns->stats.methods)
        conns->stats.methods =
            calloc(conns->method_table->entry_count + 1, sizeof(struct method_stats));
    return conns->stats.methods != NULL;
}

void server_conn_set_close_all(struct server_conn_set *conns)
{
    conns->references++; /* an on_cancel callback may free the server */
    while (!list_empty(&conns->open)) {
        struct connection *connection = &server_conn_at(conns->open.next)->base;

        outbox_flush(&connection->outbox);
        connection_drop(connection, "the server has stopped", false);
    }
    server_conn_set_release(conns);
}
