/*
 * The table of the `grpc` plugin, which keeps nghttp2 and zlib out of libshunt. A session speaks
 * gRPC over HTTP/2, and does no I/O: Shunt gives it the bytes that arrive, and a lane to write to.
 * No other transport needs this.
 *
 * Metadata is in the form that docs/protocol.md gives, with binary values decoded. Texts call the
 * peer "it".
 */
#ifndef SHUNT_TRANSPORT_GRPC_H
#define SHUNT_TRANSPORT_GRPC_H

#include <shunt/status.h>

#ifdef __cplusplus
extern "C" {
#endif

struct shunt_host;
struct shunt_lane;

/** One call. The session owns it, and frees it after `closed`. */
typedef struct shunt_grpc_stream {
    void *owner;         /**< while it is NULL, the stream raises no event */
    size_t max_message;  /**< at first the session's; the owner may raise it */
    uint32_t read_ahead; /**< how far the peer may send past a message; the owner may raise it */
    bool has_left;       /**< client: the request's headers have been written */
} shunt_grpc_stream;

typedef struct shunt_grpc_request {
    const char *method; /**< "kv.Store/Put" */
    shunt_time timeout; /**< or SHUNT_FOREVER */
    shunt_bytes metadata;
} shunt_grpc_request;

typedef struct shunt_grpc_outcome {
    shunt_status status;
    shunt_str text;
    shunt_bytes trailers;
} shunt_grpc_outcome;

/** The bytes of messages so far. */
typedef struct shunt_grpc_counts {
    uint64_t received, sent;
} shunt_grpc_counts;

/**
 * Only `receive` raises these, except for `sent`. Their arguments last until they return. They may
 * call any function of the table but `receive` and `close`.
 */
typedef struct shunt_grpc_events {
    uint32_t size;

    /** The first event: the peer has sent its settings. */
    void (*ready)(void *owner);
    /** Client: no more calls may start. `why` is empty unless the server named an error. */
    void (*goaway)(void *owner, const char *why);
    void (*probe_answered)(void *owner);

    /** Server: a new call. The handler sets the stream's `owner`, or finishes it. */
    void (*opened)(void *owner, shunt_grpc_stream *stream, const shunt_grpc_request *request);
    /** Client: the headers of the response, unless it has only trailers. */
    void (*headers)(shunt_grpc_stream *stream, shunt_bytes metadata);
    /**
     * Gives memory for the next message, which stays until `message`, `finish` or `cancel`.
     * WOULD_BLOCK stops the stream until `resume`. After any other failure its input is discarded.
     */
    shunt_status (*room)(shunt_grpc_stream *stream, size_t size, uint8_t **room);
    /** That memory has been filled. */
    void (*message)(shunt_grpc_stream *stream);
    /** After the last message: a client's half-close, with no `outcome`, or a server's status. */
    void (*ended)(shunt_grpc_stream *stream, const shunt_grpc_outcome *outcome);
    /** In place of `ended`: the rest of the input is of no use, for this reason. */
    void (*broken)(shunt_grpc_stream *stream, shunt_status status, const char *why);
    /** The last event. `never_ran` tells a client that the server has not acted on the call. */
    void (*closed)(shunt_grpc_stream *stream, bool never_ran);

    /** Inside `flush`, which it must not call: the message of the last `send` has left. */
    void (*sent)(shunt_grpc_stream *stream);

    /** Whether a stopped stream may keep so many bytes in all. If not, it is `broken`. */
    bool (*may_hold)(shunt_grpc_stream *stream, size_t size);
    /** Whether it may collect a compressed message, or must await `resume`. 0 ends that. */
    bool (*may_collect)(shunt_grpc_stream *stream, size_t size);
} shunt_grpc_events;

typedef struct shunt_grpc_options {
    uint32_t size;
    const shunt_grpc_events *events;
    void *owner;
    struct shunt_lane *wire; /**< carries bytes; only its `reserve` and `commit` are used */
    const char *authority;   /**< NULL on a server; copied */
    bool has_tls;
    size_t max_message; /**< after inflating */
    uint32_t max_streams;
    uint32_t stream_window;
} shunt_grpc_options;

/** The functions that return nothing leave a lack of memory for `receive` to report. */
typedef struct shunt_grpc_ops {
    uint32_t size;

    shunt_status (*open)(struct shunt_host *host, const shunt_grpc_options *options,
                         void **session);
    /** Frees the streams too, and raises no event. */
    void (*close)(void *session);

    /**
     * Takes bytes from the peer, or none, and raises the events that are due. WOULD_BLOCK asks for
     * another call soon, since it does a bounded amount of work. Any other failure ends the
     * session.
     */
    shunt_status (*receive)(void *session, const void *data, size_t size);
    /** Writes as much as the wire takes. True if it has left `receive` something to do. */
    bool (*flush)(void *session);
    /** Whether it has something that only a full wire keeps back. */
    bool (*wants_to_write)(void *session);
    shunt_grpc_counts (*count)(void *session);

    /** Server: begins gRPC's two steps of a drain, or names the last call at once. */
    void (*goaway)(void *session, bool is_final);
    /** Client: asks for a sign of life, in a way that servers do not ration as they do PINGs. */
    void (*probe)(void *session);

    /** Client: whether the server's limit on streams lets another call start now. */
    bool (*has_room)(void *session);
    /** Client: starts a call. NULL if the connection can start no more. */
    shunt_grpc_stream *(*start)(void *session, const shunt_grpc_request *request);
    /** Server: once, and before any message. */
    void (*send_headers)(shunt_grpc_stream *stream, shunt_bytes metadata);
    /** One at a time. The memory stays until `sent` or `closed`. */
    void (*send)(shunt_grpc_stream *stream, shunt_bytes message);
    /**
     * While no message is under way: a client's half-close, with no `outcome`, or a server's
     * status, after which its input is discarded.
     */
    void (*finish)(shunt_grpc_stream *stream, const shunt_grpc_outcome *outcome);
    /** Resets the stream. Only `closed` follows, from a later `receive`. */
    void (*cancel)(shunt_grpc_stream *stream);
    /** Has the next `receive` go on with a stream that was stopped. */
    void (*resume)(shunt_grpc_stream *stream);
} shunt_grpc_ops;

#ifdef __cplusplus
}
#endif

#endif
