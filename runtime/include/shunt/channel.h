/*
 * A channel connects a client to a server: it resolves names, chooses lanes and reconnects.
 *
 * An address is `host:port`, `[v6]:port`, `unix:/path` or `unix:@name`, or a comma-separated list
 * of those. `NAME://` in front demands the lane called NAME. gRPC's forms are taken too:
 * `dns:///host:port`, `ipv4:` and `ipv6:` lists, where a missing port is 443, `unix:///path` and
 * `unix-abstract:name`.
 *
 * Any number of threads may make calls on a channel that has its own worker, as it has by default.
 * Its callbacks run one at a time, on whichever thread is progressing that worker: one that is
 * inside a blocking call, a wait or a close. A channel on a supplied worker gives
 * FAILED_PRECONDITION to a thread that enters while another is inside.
 *
 * A channel to a name or a list probes its servers every 1.5 s, while its worker is progressed. If
 * a server leaves a probe unanswered for 2 s, the channel sends new calls to another server until
 * the silent one answers again. Calls that were already sent to the silent server go on.
 */
#ifndef SHUNT_CHANNEL_H
#define SHUNT_CHANNEL_H

#include <shunt/security.h>
#include <shunt/worker.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum shunt_channel_state {
    SHUNT_CHANNEL_CONNECTING = 1, /**< calls wait */
    SHUNT_CHANNEL_READY = 2,
    SHUNT_CHANNEL_FAILED = 3, /**< until the next attempt, calls fail unless they wait for ready */
} shunt_channel_state;

/** Runs on the channel's worker. `why` is empty for READY, and lives until it returns. */
typedef void (*shunt_state_fn)(shunt_channel *channel, shunt_channel_state state, const char *why,
                               void *arg);

typedef struct shunt_channel_options {
    uint32_t size;
    shunt_wait_mode wait; /**< of the channel's own worker */
    /** To share one, which rules out `wait` and `background`. NULL gives the channel its own. */
    shunt_worker *worker;
    /** Starts a thread that runs the callbacks, and progresses the channel when no caller does. */
    bool background;
    /** Calls wait while connecting fails, and shunt_connect() retries for `connect_timeout`. */
    bool wait_for_ready;
    /**
     * Connects to every address and takes turns, instead of using the first that answers. Names are
     * looked up again about every 5 s, to follow the servers that join and leave them.
     */
    bool round_robin;
    shunt_state_fn on_state; /**< runs at each change of state */
    void *on_state_arg;
    const char *lanes;                    /**< SHUNT_LANES */
    shunt_time connect_timeout;           /**< SHUNT_CONNECT_TIMEOUT */
    shunt_time min_backoff;               /**< SHUNT_MIN_BACKOFF */
    shunt_time max_backoff;               /**< SHUNT_MAX_BACKOFF */
    uint64_t max_message;                 /**< SHUNT_MAX_MESSAGE */
    uint64_t stream_window;               /**< SHUNT_STREAM_WINDOW */
    uint64_t max_bulk;                    /**< SHUNT_MAX_BULK */
    const shunt_credentials *credentials; /**< SHUNT_PSK_FILE and the like */
    bool require_encryption; /**< SHUNT_REQUIRE_ENCRYPTION; false leaves that as it is */
} shunt_channel_options;

/** C only: `shunt_connect(address, SHUNT_CHANNEL_OPTIONS(.background = true), &channel)`. */
#define SHUNT_CHANNEL_OPTIONS(...) \
    (&(shunt_channel_options){.size = sizeof(shunt_channel_options), __VA_ARGS__})

/**
 * Makes a channel and blocks until it is ready, or until every address has failed once. `options`
 * may be NULL. On failure `*channel` is NULL and shunt_last_error() says why. FAILED_PRECONDITION
 * inside a callback of the supplied worker.
 */
SHUNT_API shunt_status shunt_connect(const char *address, const shunt_channel_options *options,
                                     shunt_channel **channel);

/**
 * Makes a channel that connects as its worker is progressed. Never blocks, name lookup included,
 * and fails only for a bad address, option or setting, or for lack of resources.
 */
SHUNT_API shunt_status shunt_channel_new(const char *address, const shunt_channel_options *options,
                                         shunt_channel **channel);

/**
 * Closes and frees the channel, even from a callback. Running calls end with CANCELLED, and their
 * callbacks run before this returns. Other threads may be inside calls. You may free the
 * shunt_calls afterwards; until then, starting one gives FAILED_PRECONDITION. NULL is ignored.
 */
SHUNT_API void shunt_channel_close(shunt_channel *channel);

/**
 * Waits until the channel is READY, however often connecting fails meanwhile. WOULD_BLOCK, with the
 * latest reason, if `timeout` passes first. Do not close the channel during the wait.
 * FAILED_PRECONDITION inside a callback of its worker.
 */
SHUNT_API shunt_status shunt_channel_wait_ready(shunt_channel *channel, shunt_time timeout);

/** The state as of the worker's last progress. Any thread. */
SHUNT_API shunt_channel_state shunt_channel_get_state(const shunt_channel *channel);

/** The newest connection's lane, such as "shm"; "" before the first. Static. Any thread. */
SHUNT_API const char *shunt_channel_lane(const shunt_channel *channel);

/**
 * Writes, a line each, what the channel tried, chose and refused, and why, and then the state and
 * the bytes so far of each rail of its connections. Like snprintf(), it returns the length that the
 * whole text has; that is under SHUNT_EXPLAIN_MAX. Any thread.
 */
SHUNT_API size_t shunt_channel_explain(shunt_channel *channel, char *text, size_t size);
#define SHUNT_EXPLAIN_MAX 8192

/** The worker to progress for callbacks. On a background channel, only post to this worker. */
SHUNT_API shunt_worker *shunt_channel_worker(const shunt_channel *channel);

/**
 * Runs inside the start of each call, on the starting thread, and may set metadata. To refuse the
 * call it returns shunt_error(). What it stores in `*context` is handed to its `after`.
 */
typedef shunt_status (*shunt_call_before_fn)(shunt_call *call, void **context, void *arg);
/**
 * Runs once for each `before` that returned OK, ahead of the call's own callback. It runs on the
 * thread that is progressing the worker, or on the starting thread if the start fails.
 */
typedef void (*shunt_call_after_fn)(shunt_call *call, shunt_status status, void *context,
                                    void *arg);

/**
 * Adds an interceptor, of at most 8; either function may be NULL. `before`s run in the order of
 * adding and `after`s in reverse. FAILED_PRECONDITION while the channel has any shunt_call, and
 * RESOURCE_EXHAUSTED for a ninth.
 */
SHUNT_API shunt_status shunt_channel_intercept(shunt_channel *channel, shunt_call_before_fn before,
                                               shunt_call_after_fn after, void *arg);

#ifdef __cplusplus
}
#endif
#endif
