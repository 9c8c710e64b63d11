/*
 * With one server_worker, its worker also accepts. With several, each has a thread, and one more
 * accepts.
 */
#ifndef API_SERVER_H
#define API_SERVER_H

#include <shunt/server.h>

#include "api/acceptor.h"
#include "api/services/health.h"

struct shunt_server {
    shunt_server_options options; /* with its own copy of `cpus` */
    shunt_worker *worker;         /* the one that accepts */
    struct method_table *method_table;
    struct server_counts counts;
    struct acceptor acceptor;
    struct server_worker *workers;
    size_t worker_count;
    struct health health;
    pthread_mutex_t catalog_lock;
    struct catalog *catalog; /* NULL until gRPC reflection is first asked */
    shunt_time made_at;

    shunt_watch stop_signal;    /* an eventfd, since a signal handler can do little else */
    _Atomic shunt_time stop_by; /* SHUNT_FOREVER until a stop or a drain is asked for */
    struct timer handover;      /* runs while a drain waits for handshakes */
    shunt_time handover_by;     /* 0 until then */
    atomic_bool has_stopped;
    bool has_run;
    atomic_bool is_running;
};

/* Closes the listeners and tells the server_workers. On the accepting worker's thread. */
void server_begin_stopping(shunt_server *server);

#endif
