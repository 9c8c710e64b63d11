/* One worker's part in a server: its handshakes, its connections, and its way of stopping. */
#ifndef API_SHARD_H
#define API_SHARD_H

#include "server/dispatcher.h"
#include "wireup/greeter.h"
#include "worker/worker.h"

/* What a server's shards count together. */
struct census {
    atomic_size_t connections; /* with those still in their handshake */
    atomic_size_t handshakes;
    size_t max_connections, max_handshakes;
    atomic_size_t shards_serving;
    /* Posted to `scheduler` when handshakes drop below their limit, or a shard has stopped. */
    struct task changed;
    struct scheduler *scheduler;
};

/* A client on its way from a listener to a shard. */
struct arrival {
    struct task task;
    struct shard *shard;
    const shunt_transport *transport;
    void *incoming;
    const struct plan *plan;
    const char *refusal;
};

struct shard {
    shunt_worker *worker;
    struct census *census;
    struct dispatcher *dispatcher;
    struct greeter greeter;
    atomic_size_t load; /* its share of the census's connections */

    _Atomic shunt_time stop_by; /* SHUNT_FOREVER while it is not draining */
    atomic_bool is_told_to_stop;
    struct task stop;
    struct timer drain_tick;
    shunt_time draining_since;
    bool has_stopped;
};

/* Takes over one use of the worker, on failure too. */
shunt_status shard_init(struct shard *shard, shunt_worker *worker, struct census *census,
                        struct catalog *catalog, const struct settings *settings,
                        size_t shard_count);

/* Closes all, if it has not stopped yet. On the worker's thread, or when there is none any more. */
void shard_destroy(struct shard *shard);

/* These two are for any thread. */

/* Takes over an arrival from malloc(), and counts it. */
void shard_receive(struct shard *shard, struct arrival *arrival);

/* Drains until the instant `stop_by` at most; 0 stops at once. An earlier one replaces a later. */
void shard_stop(struct shard *shard, shunt_time stop_by);

#endif
