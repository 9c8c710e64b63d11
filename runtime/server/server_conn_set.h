/*
 * One worker's share of a server: its connections, its limits and its spare requests. Its
 * connections hold it, and requests hold those, so it lasts until the last late answer.
 */
#ifndef SERVER_SERVER_CONN_SET_H
#define SERVER_SERVER_CONN_SET_H

#include "bulk/bulk_worker.h"
#include "bulk/quota.h"
#include "conn/atomic_budget.h"
#include "conn/budget.h"
#include "conn/stats.h"
#include "server/method_table.h"

struct server_conn_set {
    shunt_request *spares;
    size_t spare_count;
    size_t call_count, max_calls;
    struct method_table *method_table;
    struct scheduler *scheduler;
    struct budget budget;
    struct atomic_budget decoded, copies; /* see struct server_conn */
    struct bulk_worker *bulk_worker;
    struct quota *quota;
    uint64_t max_bulk;
    shunt_time stall_timeout;
    struct list open; /* those that are open */
    bool is_draining;
    unsigned references;
    struct stats stats;

    void (*connection_closed)(void *owner);
    void *owner;
};

/* With one reference; NULL when out of memory. The caller sets the other limits and the hook. */
struct server_conn_set *server_conn_set_new(struct bulk_worker *bulk_worker,
                                            struct method_table *method_table, size_t max_buffered,
                                            uint64_t bulk_budget);

/* On the worker's thread, like everything else here. */
void server_conn_set_release(struct server_conn_set *conns);

/* False when out of memory. The method table must be frozen. */
bool server_conn_set_prepare_stats(struct server_conn_set *conns);

static inline struct method_stats *server_conn_set_stats_of(const struct server_conn_set *conns,
                                                            const struct method_entry *entry)
{
    return &conns->stats.methods[entry - conns->method_table->entries];
}

/* Closes every connection, and cancels its requests. */
void server_conn_set_close_all(struct server_conn_set *conns);

#endif
