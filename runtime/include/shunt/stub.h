/*
 * What generated service code calls. Programs use the typed functions in their `.shunt.h` files,
 * which carry the same contracts, or use these with the methods of <shunt/dynamic.h>.
 */
#ifndef SHUNT_STUB_H
#define SHUNT_STUB_H

#include <shunt/status.h>

#ifdef __cplusplus
extern "C" {
#endif

struct shunt_message_type;

/** Any typed callback. Only the method's own `run_*` functions cast it back and call it. */
typedef void (*shunt_fn)(void);

enum {
    SHUNT_METHOD_CLIENT_STREAMS = 1 << 0,
    SHUNT_METHOD_SERVER_STREAMS = 1 << 1,
    /** It declares an idempotency_level, so a unary call may be sent again. */
    SHUNT_METHOD_IDEMPOTENT = 1 << 2,
};

/** Describes one method. It must outlive every channel and server that has seen it. */
typedef struct shunt_method {
    uint32_t size;    /**< sizeof(shunt_method) */
    uint32_t flags;   /**< SHUNT_METHOD_* */
    const char *name; /**< "kv.Store/Put" */
    const struct shunt_message_type *request;
    const struct shunt_message_type *reply;

    /** Calls a handler. `request` is NULL where the client streams. */
    void (*run_handler)(shunt_fn fn, shunt_request *rq, const void *request, void *state);
    /** Calls a client's final callback. `reply` is NULL on failure and where the server streams. */
    void (*run_done)(shunt_fn fn, shunt_call *call, shunt_status status, const void *reply,
                     void *arg);
    /** Calls a client's per-message callback. NULL unless the server streams. */
    void (*run_reply_message)(shunt_fn fn, shunt_call *call, const void *reply, void *arg);
    /** Calls a server's per-message callback. NULL unless the client streams. */
    void (*run_request_message)(shunt_fn fn, shunt_request *rq, const void *request, void *arg);
} shunt_method;

/**
 * Makes a unary call and waits for it. `*reply` is valid until the call is reused or freed, and
 * NULL on failure. FAILED_PRECONDITION inside a callback of the call's own worker.
 */
SHUNT_API shunt_status shunt_stub_call(shunt_call *call, const shunt_method *method,
                                       const void *request, const void **reply);

/**
 * Starts a call of any kind; `request` is NULL where the client streams. The request is encoded
 * before this returns, and no callback runs inside it. After SHUNT_OK, `on_done` runs exactly once;
 * after a failure, never. Either callback may be NULL: without `on_message`, messages wait for
 * shunt_stub_recv(). Outside a callback, a connected channel sends the call's first frames before
 * this returns, unless the call is a small one amid a batch; the manual's "Progress" has the rest.
 */
SHUNT_API shunt_status shunt_stub_start(shunt_call *call, const shunt_method *method,
                                        const void *request, shunt_fn on_message, shunt_fn on_done,
                                        void *arg);

/**
 * Sends the next message of a client's stream. While the reader is behind it gives WOULD_BLOCK or,
 * with `wait`, blocks. Once the call has ended it gives the call's error, or END_OF_STREAM if the
 * server ended it with OK. A stream of bulk takes up to 256 messages more than its window.
 */
SHUNT_API shunt_status shunt_stub_send(shunt_call *call, const shunt_method *method,
                                       const void *request, bool wait);

/**
 * Waits for the next message of a server's stream, valid until the next one is asked for. After
 * the last it gives END_OF_STREAM, or the call's error.
 */
SHUNT_API shunt_status shunt_stub_recv(shunt_call *call, const shunt_method *method,
                                       const void **reply);

/**
 * Waits for the single reply of a call that was started without a callback, and gives it as
 * shunt_stub_call() does. It first half-closes a client's stream.
 */
SHUNT_API shunt_status shunt_stub_finish(shunt_call *call, const shunt_method *method,
                                         const void **reply);

/**
 * Adds `count` methods to a server. `handlers[i]` serves `methods[i]`; where it is NULL the method
 * answers UNIMPLEMENTED. The arrays are copied. ALREADY_EXISTS if a method is already served, and
 * FAILED_PRECONDITION once the server has begun to serve. A method of gRPC's health or reflection
 * service takes out the whole of the built-in one.
 */
SHUNT_API shunt_status shunt_stub_register(shunt_server *server, const shunt_method *const *methods,
                                           const shunt_fn *handlers, size_t count, void *state);

/**
 * Ends a request with its single reply, which is encoded before this returns. Any thread. `rq` is
 * gone afterwards, whatever the result; a failure says that the client gets an error instead.
 */
SHUNT_API shunt_status shunt_stub_reply(shunt_request *rq, const shunt_method *method,
                                        const void *reply);

/**
 * Sends the next message of a server's stream. Any thread. While the reader is behind it gives
 * WOULD_BLOCK or, with `wait` (not on the worker's thread), blocks. After a cancel it gives the
 * reason; the request must still be ended.
 */
SHUNT_API shunt_status shunt_stub_write(shunt_request *rq, const shunt_method *method,
                                        const void *reply, bool wait);

/**
 * Waits for the next message of a client's stream, valid until the next one is asked for. Not on
 * the worker's thread. END_OF_STREAM after the client's half-close; after a cancel, the reason.
 */
SHUNT_API shunt_status shunt_stub_read(shunt_request *rq, const shunt_method *method,
                                       const void **request);

/**
 * Has the worker pass each message of a client's stream to `fn`, valid until `fn` returns. Unless
 * the request has been answered, the worker finally passes NULL: after the client's half-close, or
 * at once on a cancel, even if the stream is paused. shunt_request_cancelled() tells the two apart.
 * Call this from the handler.
 */
SHUNT_API void shunt_stub_on_message(shunt_request *rq, shunt_fn fn, void *arg);

#ifdef __cplusplus
}
#endif
#endif
