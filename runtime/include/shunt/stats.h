/*
 * What a server or a channel has counted, as a snapshot. The manual's "Metrics" says what each
 * figure means. Any thread may take a snapshot, also inside a callback, and it stops no worker. One
 * thread at a time may use it. It may outlive its server and channels.
 *
 * Shunt owns the structs here, and may add members at their ends. They last until the snapshot is
 * freed or added to.
 */
#ifndef SHUNT_STATS_H
#define SHUNT_STATS_H

#include <shunt/status.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct shunt_stats shunt_stats;

typedef struct shunt_histogram {
    uint32_t size;
    size_t bucket_count;
    const uint64_t *bounds; /**< in nanoseconds: the upper end of each bucket but the last */
    const uint64_t *counts; /**< each bucket's own; they are not cumulative */
    uint64_t count;         /**< in all */
    uint64_t sum;           /**< in nanoseconds */
} shunt_histogram;

typedef struct shunt_method_stats {
    uint32_t size;
    const char *name;   /**< "kv.Store/Put" */
    const char *target; /**< a channel's address; NULL for a server's method */
    uint64_t calls;     /**< that have begun */
    uint64_t in_flight;
    uint64_t ended[SHUNT_UNAUTHENTICATED + 1]; /**< by status, with SHUNT_OK */
    uint64_t received_bytes, sent_bytes;
    const shunt_histogram *latency;
    const shunt_histogram *queue_time; /**< NULL for a channel */
} shunt_method_stats;

typedef struct shunt_budget_stats {
    uint32_t size;
    const char *name; /**< "request_bytes" */
    uint64_t used, limit;
} shunt_budget_stats;

/**
 * Takes a snapshot of a server, whatever SHUNT_SERVICES says. It lists no methods until the server
 * has begun to serve. These two fail only for lack of memory, and `*stats` is then NULL.
 */
SHUNT_API shunt_status shunt_server_stats(const shunt_server *server, shunt_stats **stats);

/** Takes a snapshot of a channel, with the methods that have been called on it. */
SHUNT_API shunt_status shunt_channel_stats(const shunt_channel *channel, shunt_stats **stats);

/**
 * Adds a channel to any snapshot, so that one text has them all. Channels with the same address are
 * summed. After a failure, for lack of memory, some of its methods may be missing.
 */
SHUNT_API shunt_status shunt_stats_add_channel(shunt_stats *stats, const shunt_channel *channel);

/** NULL is ignored. */
SHUNT_API void shunt_stats_free(shunt_stats *stats);

/** The methods in turn, a server's first. NULL past the last. */
SHUNT_API const shunt_method_stats *shunt_stats_method(const shunt_stats *stats, size_t index);

/** The first method of that name, or NULL. */
SHUNT_API const shunt_method_stats *shunt_stats_find_method(const shunt_stats *stats,
                                                            const char *name);

/** A server's budgets in turn. NULL past the last. */
SHUNT_API const shunt_budget_stats *shunt_stats_budget(const shunt_stats *stats, size_t index);

/**
 * All of it in Prometheus's text format, version 0.0.4, until the snapshot is freed or added to.
 * NULL when out of memory.
 */
SHUNT_API const char *shunt_stats_prometheus(shunt_stats *stats);

/**
 * The whole part of any figure, by its series as that text spells it, such as
 * `shunt_open_connections{lane="tcp"}`. NOT_FOUND if there is none, and `*value` is then 0.
 */
SHUNT_API shunt_status shunt_stats_value(shunt_stats *stats, const char *series, uint64_t *value);

/**
 * The upper end of the bucket that holds this share of the counts, such as 0.99. It is 0 for an
 * empty histogram, and SHUNT_FOREVER for the last bucket.
 */
SHUNT_API shunt_time shunt_histogram_quantile(const shunt_histogram *histogram, double share);

#ifdef __cplusplus
}
#endif
#endif
