/*
 * One worker's share of a server: its connections, its limits and its spare requests. Responders
 * hold it, and requests hold those, so it lasts until the last late answer.
 */
#ifndef SERVER_DISPATCHER_H
#define SERVER_DISPATCHER_H

#include "bulk/depot.h"
#include "bulk/quota.h"
#include "conn/atomic_budget.h"
#include "conn/budget.h"
#include "conn/stats.h"
#include "server/catalog.h"

struct dispatcher {
    shunt_request *spares;
    size_t spare_count;
    size_t call_count, max_calls;
    bool is_refusing; /* it is draining, and its clients have had time to hear of that */
    struct catalog *catalog;
    struct scheduler *scheduler;
    struct budget budget;
    struct atomic_budget in_hand, copies; /* see struct responder */
    struct depot *depot;
    struct quota *quota;
    uint64_t max_bulk;
    shunt_time stall_timeout;
    struct list responders; /* those that are open */
    unsigned references;
    struct stats stats;

    void (*connection_closed)(void *owner);
    void *owner;
};

/* With one reference; NULL when out of memory. The caller sets the other limits and the hook. */
struct dispatcher *dispatcher_new(struct depot *depot, struct catalog *catalog, size_t max_buffered,
                                  uint64_t bulk_budget);

/* On the worker's thread, like everything else here. */
void dispatcher_release(struct dispatcher *dispatcher);

/* False when out of memory. The catalog must be frozen. */
bool dispatcher_prepare_stats(struct dispatcher *dispatcher);

static inline struct method_stats *dispatcher_stats_of(const struct dispatcher *dispatcher,
                                                       const struct route *route)
{
    return &dispatcher->stats.methods[route - dispatcher->catalog->routes];
}

/* Tells every client to take new calls elsewhere. */
void dispatcher_say_goodbye(struct dispatcher *dispatcher);

/* Closes the connections that have no call in flight and nothing left to send. */
void dispatcher_close_idle(struct dispatcher *dispatcher);

/* Closes every connection, and cancels its requests. */
void dispatcher_close_all(struct dispatcher *dispatcher);

#endif
