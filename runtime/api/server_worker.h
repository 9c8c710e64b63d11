/* One worker's part in a server: its handshakes, its connections, and its way of stopping. */
#ifndef API_SERVER_WORKER_H
#define API_SERVER_WORKER_H

#include "server/server_conn_set.h"
#include "wireup/accept/server_handshake.h"
#include "worker/worker.h"

/* What a server's server_workers count together. */
struct server_counts {
    atomic_size_t connections; /* with those still in their handshake */
    atomic_size_t handshakes;
    size_t max_connections, max_handshakes;
    atomic_size_t workers_serving;
    /*
     * Posted to `scheduler` when handshakes drop below their limit, or a server_worker has stopped.
     */
    struct task changed;
    struct scheduler *scheduler;
};

/* A client on its way from a listener to a server_worker. */
struct arrival {
    struct task task;
    struct server_worker *server_worker;
    const shunt_transport *transport;
    void *incoming;
    const struct wireup_config *config;
    const char *refusal;
};

struct server_worker {
    shunt_worker *worker;
    struct server_counts *counts;
    struct server_conn_set *conns;
    struct handshake_set handshakes;
    struct server_worker *next; /* in a ring of the server's */
    atomic_size_t load;         /* its part of the server's connections */

    _Atomic shunt_time stop_by; /* SHUNT_FOREVER while it is not draining */
    atomic_bool is_told_to_stop;
    struct task stop;
    struct timer drain_tick;
    uint64_t drain_checks, handler_checks;
    bool has_closed;         /* its connections */
    atomic_bool has_stopped; /* and its handlers on pools have returned */
};

/* Takes over one use of the worker, on failure too. `sibling` is NULL for a server's first. */
shunt_status server_worker_init(struct server_worker *server_worker, shunt_worker *worker,
                                struct server_counts *counts, struct method_table *method_table,
                                const struct settings *settings, size_t worker_count,
                                struct server_worker *sibling);

/* Closes all, if it has not stopped yet. On the worker's thread, or when there is none any more. */
void server_worker_destroy(struct server_worker *server_worker);

/* The rest is for any thread. */

/* How long it has been kept from its descriptors, as by a handler. 0 while it sleeps. */
shunt_time server_worker_silence(const struct server_worker *server_worker);

/* Takes over an arrival from malloc(), and counts it. One that is stuck passes it on. */
void server_worker_receive(struct server_worker *server_worker, struct arrival *arrival);

/* Drains until the instant `stop_by` at most; 0 stops at once. An earlier one replaces a later. */
void server_worker_stop(struct server_worker *server_worker, shunt_time stop_by);

#endif
