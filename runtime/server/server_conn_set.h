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
#include "process/settings.h"
#include "server/method_table.h"
#include "server/timing/handler_cost.h"

/* A server's. */
struct server_limits {
    size_t max_calls, max_buffered;
    uint64_t bulk_budget;
    size_t worker_count;
};

/* What a server's workers hold between them. Any of them may use all of a limit. */
struct server_totals {
    atomic_size_t calls, waiting_calls, exempt_calls;
    atomic_size_t received, replies;                /* bytes */
    struct atomic_budget decoded, copies, outgoing; /* see struct server_conn */
    struct atomic_budget held;      /* what gRPC clients have sent on streams that must wait */
    struct atomic_budget collected; /* their messages that have yet to be inflated */
    _Atomic uint64_t last_connection_id;
    atomic_size_t watching; /* connections that have a call of shunt.admin.Debug/Watch */
    atomic_size_t references;
};

struct server_conn_set {
    shunt_request *spares;
    size_t spare_count;
    size_t call_count;      /* with those that wait */
    size_t uncounted_calls; /* that it may run whatever the other workers do */
    size_t max_calls, counted_calls, waiting_count, exempt_count;
    struct method_table *method_table;
    struct scheduler *scheduler;
    struct server_totals *totals;
    struct worker_budget received, replies;
    struct bulk_worker *bulk_worker;
    struct quota *quota;
    uint64_t max_bulk;
    shunt_time stall_timeout;
    enum debug_access debug_access;
    struct list open;   /* those that are open */
    struct list closed; /* those that stay for their requests */
    atomic_bool is_draining;
    atomic_size_t pooled_count; /* requests that wait for a thread, and handlers that run on one */
    unsigned references;
    struct stats stats;
    struct handler_cost *costs; /* one for each method */

    /* Connections whose calls wait: for their turn, or for their own replies to leave. */
    struct list queued, throttled;
    struct list holding; /* connections whose clients keep calls back */
    struct task admit;
    struct timer review;
    struct timer long_waits;
    struct timer trim_spares;

    /* For other threads to tell where a silent worker is. Untimed calls cannot afford it. */
    const struct method_entry *_Atomic last_timed;
    atomic_bool is_in_timed_handler;

    void (*connection_closed)(void *owner);
    void *owner;
};

/*
 * With one reference; NULL when out of memory. It shares the limits with `sibling`, unless that is
 * NULL. The caller sets the other limits and the hook.
 */
struct server_conn_set *server_conn_set_new(struct bulk_worker *bulk_worker,
                                            struct method_table *method_table,
                                            const struct server_limits *limits,
                                            const struct server_conn_set *sibling);

/* On the worker's thread, like everything else here. */
void server_conn_set_release(struct server_conn_set *conns);

/* For a set with no spare request. False when out of memory. */
bool server_conn_set_make_spare(struct server_conn_set *conns);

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
