/*
 * A server offers services on some addresses, and spreads its connections over its workers. A
 * handler occupies its worker until it returns, so one that blocks belongs on threads: see
 * shunt_server_set_threads().
 */
#ifndef SHUNT_SERVER_H
#define SHUNT_SERVER_H

#include <shunt/security.h>
#include <shunt/worker.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct shunt_server_options {
    uint32_t size;
    shunt_wait_mode wait; /**< of the server's own workers */
    /**
     * Serves on this worker whenever it is progressed, with or without shunt_server_run(). Rules
     * out `wait`, several `workers`, `cpus` and the hooks.
     */
    shunt_worker *worker;
    /** How many workers, up to 1024. One, the default, runs on shunt_server_run()'s own thread. */
    uint32_t workers;
    uint32_t cpu_count;
    const int *cpus; /**< pins worker i to cpus[i % cpu_count]; copied */
    /** Runs on each worker's thread before any worker serves. An error fails shunt_server_run(). */
    shunt_status (*worker_init)(shunt_worker *worker, unsigned index, void *arg);
    /**
     * Runs on that thread, unless its init failed, once the worker's connections have closed and
     * its handlers have returned. Nothing that was posted runs later, and no timer fires.
     */
    void (*worker_fini)(shunt_worker *worker, unsigned index, void *arg);
    void *hook_arg;
    const char *lanes;                    /**< SHUNT_LANES */
    shunt_time handshake_timeout;         /**< SHUNT_HANDSHAKE_TIMEOUT */
    shunt_time stall_timeout;             /**< SHUNT_STALL_TIMEOUT */
    uint64_t max_message;                 /**< SHUNT_MAX_MESSAGE */
    uint64_t stream_window;               /**< SHUNT_STREAM_WINDOW */
    uint64_t max_connections;             /**< SHUNT_MAX_CONNECTIONS */
    uint64_t max_handshakes;              /**< SHUNT_MAX_HANDSHAKES */
    uint64_t max_calls;                   /**< SHUNT_MAX_CALLS */
    uint64_t max_calls_per_connection;    /**< SHUNT_MAX_CALLS_PER_CONNECTION */
    uint64_t max_buffered;                /**< SHUNT_MAX_BUFFERED */
    uint64_t max_bulk;                    /**< SHUNT_MAX_BULK */
    uint64_t bulk_budget;                 /**< SHUNT_BULK_BUDGET */
    const shunt_credentials *credentials; /**< SHUNT_PSK_FILE and the like */
    bool require_encryption; /**< SHUNT_REQUIRE_ENCRYPTION; false leaves that as it is */
    const char *services;    /**< SHUNT_SERVICES */
    uint32_t socket_mode;    /**< SHUNT_SOCKET_MODE, such as 0660 */
} shunt_server_options;

/** C only: `shunt_server_new(SHUNT_SERVER_OPTIONS(.workers = 4), &server)`. */
#define SHUNT_SERVER_OPTIONS(...) \
    (&(shunt_server_options){.size = sizeof(shunt_server_options), __VA_ARGS__})

/** `options` may be NULL. On failure `*server` is NULL. */
SHUNT_API shunt_status shunt_server_new(const shunt_server_options *options, shunt_server **server);

/**
 * Listens on one more address, before shunt_server_run(): `host:port`, `[v6]:port`, `:port` for all
 * interfaces, `unix:/path` or `unix:@name`. Port 0 picks a free one. `NAME://` in front admits only
 * that lane. Blocks to look a name up. ALREADY_EXISTS if the address is in use, and
 * FAILED_PRECONDITION once the server has run, or has been told to stop or drain.
 *
 * `fd:N` takes a TCP or unix socket that already listens. `systemd:NAME` takes those that systemd
 * passed under that name, and `systemd:` all that it passed; each counts as one listen. The server
 * makes such a socket non-blocking and uses a copy of its descriptor, so you may close yours. It
 * never shuts the socket down or removes its file, so clients can wait in it for the next server.
 */
SHUNT_API shunt_status shunt_server_listen(shunt_server *server, const char *address);

/**
 * The address of the `index`th successful listen with its real port, or NULL past the last. It
 * lives as long as the server, and a client on this host can connect to it as it is.
 */
SHUNT_API const char *shunt_server_address(const shunt_server *server, size_t index);

/**
 * Runs handlers on a new pool of `threads` threads, up to 4096, where they may block: in stubs, in
 * _read() and _write_wait(), in shunt_bulk_read() or in the program's own work. `names` lists
 * registered services and methods, with commas between them: "kv.Store" or
 * "kv.Store/Put,kv.Store/Get". A later call overrides an earlier one, and 0 threads puts a method
 * back on the workers.
 *
 * Requests wait for a thread within the server's limits, and connections take turns. One that is
 * cancelled, or that cannot finish by its deadline, is answered without its handler. Interceptors'
 * `before`s and all callbacks still run on the worker; once an answer on a pool's thread has
 * returned, no callback of that request runs but on_done.
 *
 * NOT_FOUND for a name with no handler of the program's, and FAILED_PRECONDITION once the server
 * has begun to serve.
 */
SHUNT_API shunt_status shunt_server_set_threads(shunt_server *server, const char *names,
                                                unsigned threads);

/**
 * Serves until a stop or the end of a drain. A server runs once. Fails if it listens nowhere, or if
 * a worker cannot be started, pinned or initialised.
 */
SHUNT_API shunt_status shunt_server_run(shunt_server *server);

/**
 * Closes the listeners and the connections, cancels unanswered requests and makes
 * shunt_server_run() return as soon as all handlers have. Does not wait. Any thread, and safe in a
 * signal handler.
 */
SHUNT_API void shunt_server_stop(shunt_server *server);

/**
 * Closes the listeners and tells clients to take new calls elsewhere. Calls that still arrive are
 * served, and handlers can hear of it: see shunt_request_on_drain(). It stops when every client has
 * left or is idle, or `timeout` has passed. With an inherited socket, handshakes first get up to a
 * second to finish. Does not wait. Any thread, and signal-safe.
 */
SHUNT_API void shunt_server_drain(shunt_server *server, shunt_time timeout);

/**
 * Sets what the built-in health service says of a service, such as "kv.Store", or with NULL or ""
 * of the whole server. By default both are serving. No service counts as serving while the whole
 * server is not serving or is draining. A name needs no handlers to be set, and checks of any other
 * such name get NOT_FOUND. Calls are not affected. Fails only when out of memory. Any thread.
 */
SHUNT_API shunt_status shunt_server_set_health(shunt_server *server, const char *service,
                                               bool is_serving);

/** Whether a stop or a drain has completed. Any thread. */
SHUNT_API bool shunt_server_stopped(const shunt_server *server);

/**
 * Stops the server if need be, waits for the handlers on its threads, and frees it. Not during
 * shunt_server_run(), nor on one of those threads. NULL is ignored.
 */
SHUNT_API void shunt_server_free(shunt_server *server);

/**
 * Runs on the worker ahead of each handler. To refuse the request it returns shunt_error(). What it
 * stores in `*context` is handed to its `after`.
 */
typedef shunt_status (*shunt_request_before_fn)(shunt_request *rq, void **context, void *arg);
/** Runs once for each `before` that returned OK, on the answering thread. It may add trailers. */
typedef void (*shunt_request_after_fn)(shunt_request *rq, shunt_status status, void *context,
                                       void *arg);

/**
 * Adds an interceptor, of at most 8; either function may be NULL. `before`s run in the order of
 * adding and `after`s in reverse. FAILED_PRECONDITION once the server has begun to serve, and
 * RESOURCE_EXHAUSTED for a ninth. They also run for the built-in services.
 */
SHUNT_API shunt_status shunt_server_intercept(shunt_server *server, shunt_request_before_fn before,
                                              shunt_request_after_fn after, void *arg);

#ifdef __cplusplus
}
#endif
#endif
