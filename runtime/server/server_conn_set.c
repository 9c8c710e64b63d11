#include "server/server_conn_set.h"

#include "server/admission.h"
#include "server/server_conn.h"

/* HTTP/2 lets a client send 64 KiB on each of its streams before the server can stop it. */
#define HELD_MIN ((size_t)256 << 20)
#define SPARES_LAST SHUNT_SECOND

static struct server_conn *server_conn_at(struct list *link)
{
    return container_of(link, struct server_conn, link);
}

static struct server_totals *hold_totals(const struct server_limits *limits,
                                         const struct server_conn_set *sibling)
{
    struct server_totals *totals = sibling ? sibling->totals : malloc(sizeof *totals);

    if (totals && !sibling)
        *totals = (struct server_totals){.decoded.limit = limits->max_buffered,
                                         .copies.limit = limits->bulk_budget,
                                         .outgoing.limit = limits->max_buffered / 4,
                                         .collected.limit = limits->max_buffered / 4,
                                         .held.limit = limits->max_buffered > 2 * HELD_MIN
                                                           ? limits->max_buffered / 2
                                                           : HELD_MIN};
    if (totals)
        totals->references++;
    return totals;
}

/* What the workers do not tell each other comes to an eighth of a limit at most. */
static size_t unshared_part(size_t limit, size_t worker_count)
{
    return worker_count == 1 ? limit : (limit - 1) / (8 * worker_count) + 1;
}

/*
 * Each spare keeps an arena, so all but one are freed once they have lain unused from one turn of
 * the timer to the next. A call sets `conn`, and so pays nothing for this.
 */
static void trim_spares(struct timer *timer)
{
    struct server_conn_set *conns = container_of(timer, struct server_conn_set, trim_spares);

    for (shunt_request **link = &conns->spares, *rq; (rq = *link);) {
        if (rq->conn || link == &conns->spares) {
            rq->conn = NULL;
            link = &rq->next_spare;
        } else {
            *link = rq->next_spare;
            conns->spare_count--;
            request_free(rq);
        }
    }
    if (conns->spare_count + conns->call_count > 1)
        timer_start(conns->scheduler, timer, SPARES_LAST);
}

bool server_conn_set_make_spare(struct server_conn_set *conns)
{
    conns->spares = request_new(conns->scheduler);
    if (!conns->spares)
        return false;
    conns->spare_count++;
    if (conns->call_count > 0 && !timer_running(&conns->trim_spares))
        timer_start(conns->scheduler, &conns->trim_spares, SPARES_LAST);
    return true;
}

static void on_quota_blocked(void *conns)
{
    long_waits_watch(conns);
}

struct server_conn_set *server_conn_set_new(struct bulk_worker *bulk_worker,
                                            struct method_table *method_table,
                                            const struct server_limits *limits,
                                            const struct server_conn_set *sibling)
{
    struct scheduler *scheduler = bulk_worker->scheduler;
    struct server_conn_set *conns = malloc(sizeof *conns);
    struct quota *quota = conns ? quota_new(scheduler, limits->bulk_budget, limits->worker_count,
                                            sibling ? sibling->quota : NULL)
                                : NULL;
    struct server_totals *totals = quota ? hold_totals(limits, sibling) : NULL;
    size_t step = unshared_part(limits->max_buffered, limits->worker_count);

    if (!totals) {
        quota_release(quota);
        free(conns);
        return NULL;
    }
    *conns = (struct server_conn_set){
        .uncounted_calls = unshared_part(limits->max_calls, limits->worker_count),
        .max_calls = limits->max_calls,
        .method_table = method_table,
        .scheduler = scheduler,
        .totals = totals,
        .received = {.limit = limits->max_buffered, .step = step, .total = &totals->received},
        .replies = {.limit = limits->max_buffered, .step = step, .total = &totals->replies},
        .bulk_worker = bulk_worker,
        .quota = quota,
        .references = 1,
        .trim_spares.fire = trim_spares,
    };
    admission_init(conns);
    long_waits_init(conns);
    quota_on_blocked(quota, on_quota_blocked, conns);
    list_init(&conns->open);
    list_init(&conns->closed);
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
    timer_stop(&conns->long_waits);
    timer_stop(&conns->trim_spares);
    free(conns->stats.methods);
    free(conns->costs);
    quota_release(conns->quota);
    if (--conns->totals->references == 0)
        free(conns->totals);
    method_table_release(conns->method_table);
    scheduler_release(conns->scheduler);
    free(conns);
}

bool server_conn_set_prepare_stats(struct server_conn_set *conns)
{
    if (!conns->stats.methods)
        conns->stats.methods =
            calloc(conns->method_table->entry_count + 1, sizeof(struct method_stats));
    if (!conns->costs)
        conns->costs = calloc(conns->method_table->entry_count + 1, sizeof *conns->costs);
    return conns->stats.methods && conns->costs;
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
