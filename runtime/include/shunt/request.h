/*
 * A shunt_request is one call as its handler sees it. Answer it exactly once, with the generated
 * _reply(), shunt_request_finish() or shunt_request_fail(). The request and its message live until
 * then, even after a cancel, a disconnect or the end of the server. Meanwhile you may hand the
 * request to any thread; one thread may write to its stream while another reads.
 */
#ifndef SHUNT_REQUEST_H
#define SHUNT_REQUEST_H

#include <sys/types.h>

#include <shunt/metadata.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef void (*shunt_request_fn)(shunt_request *rq, void *arg);

/**
 * Answers with an error. A code that is not one of gRPC's errors is sent as UNKNOWN. The text is
 * sent as it is, up to 16 KiB; a longer one is cut between two UTF-8 characters.
 */
SHUNT_API void shunt_request_fail(shunt_request *rq, shunt_status status, const char *format, ...)
    SHUNT_PRINTF(3, 4);

/** The same for a text that may hold NULs, such as one from shunt_call_status_message(). */
SHUNT_API void shunt_request_fail_with_message(shunt_request *rq, shunt_status status,
                                               shunt_str message);

/**
 * Ends a stream of replies with OK, after the messages written so far. If the last write gave
 * WOULD_BLOCK and there is no on_writable callback, it ends with INTERNAL instead, as does a
 * method that has a single reply.
 */
SHUNT_API void shunt_request_finish(shunt_request *rq);

/** Such as "kv.Store/Put". */
SHUNT_API const char *shunt_request_method(const shunt_request *rq);

/** The instant of shunt_now() at which the client gives up, or SHUNT_FOREVER. */
SHUNT_API shunt_time shunt_request_deadline(const shunt_request *rq);

/** The worker that serves it. */
SHUNT_API shunt_worker *shunt_request_worker(const shunt_request *rq);

/** The address that the client connected from, such as "10.0.0.7:51234" or "unix:". */
SHUNT_API const char *shunt_request_peer(const shunt_request *rq);

/**
 * Gives the client's user id, if the kernel vouches for it: on shm and on unix sockets, unless this
 * process's user namespace does not map that user.
 */
SHUNT_API bool shunt_request_peer_uid(const shunt_request *rq, uid_t *uid);

/** The lane that carries it, such as "shm". Static. */
SHUNT_API const char *shunt_request_lane(const shunt_request *rq);

/** One pointer for the program's own use, as from an interceptor to a handler. NULL until set. */
SHUNT_API void shunt_request_set_data(shunt_request *rq, void *data);
SHUNT_API void *shunt_request_data(const shunt_request *rq);

/** The metadata that the client sent. */
SHUNT_API const shunt_metadata *shunt_request_metadata(const shunt_request *rq);

/**
 * The metadata that goes back with shunt_request_send_headers(), or else with the first message,
 * or else with the status. Later changes are not sent.
 */
SHUNT_API shunt_metadata *shunt_request_headers(shunt_request *rq);

/**
 * Sends the headers at once, even if they are empty, in any kind of call. It does not block, and
 * counts as a write: any thread may call it, but not while another writes or answers.
 * FAILED_PRECONDITION the second time and after a message; the reason, if the request has been
 * cancelled. A client of Shunt 0.1.0 gets them with the first message or the status.
 */
SHUNT_API shunt_status shunt_request_send_headers(shunt_request *rq);

/** The metadata that goes back with the status. */
SHUNT_API shunt_metadata *shunt_request_trailers(shunt_request *rq);

/**
 * SHUNT_OK while the client still wants the answer. Otherwise the reason: CANCELLED,
 * DEADLINE_EXCEEDED, UNAVAILABLE for a lost connection, or the error in a stream's message. While a
 * handler keeps its worker busy, the worker reads no frames, so only a passed deadline shows here.
 * Once this has given DEADLINE_EXCEEDED, an answer of OK reaches the client as that status.
 */
SHUNT_API shunt_status shunt_request_cancelled(const shunt_request *rq);

/**
 * The worker runs `fn` once if the request is cancelled before it is answered. Set it in the
 * handler. `fn` can run while another thread answers, so free `arg` in the on_done callback.
 */
SHUNT_API void shunt_request_on_cancel(shunt_request *rq, shunt_request_fn fn, void *arg);

/** Whether the server has begun to drain. A stream that has no end of its own should then end. */
SHUNT_API bool shunt_request_draining(const shunt_request *rq);

/**
 * The worker runs `fn` once when the server begins to drain, or soon if it is draining already,
 * unless the request has been answered or cancelled. Set it in the handler, as on_cancel.
 */
SHUNT_API void shunt_request_on_drain(shunt_request *rq, shunt_request_fn fn, void *arg);

/**
 * Waits until the generated _read() would not block, and ends the life of the last message as that
 * does. WOULD_BLOCK if `timeout` passes first, and also once, without waiting, when the server
 * drains. FAILED_PRECONDITION on the worker's thread, and INVALID_ARGUMENT unless the client
 * streams.
 */
SHUNT_API shunt_status shunt_request_wait_readable(shunt_request *rq, shunt_time timeout);

/**
 * The worker runs `fn` once, last of all, when the request has been answered and Shunt has let go
 * of the answer's memory. Set it before answering. `fn` may only read from `rq`. Once a handler has
 * set it, the bulk that it sends is borrowed until then, not copied; see <shunt/bulk.h>.
 */
SHUNT_API void shunt_request_on_done(shunt_request *rq, shunt_request_fn fn, void *arg);

/**
 * Streams: the worker runs `fn` once after a write gave WOULD_BLOCK, when there is room or when the
 * request has been cancelled. A cancel runs on_cancel, then this, then the NULL message, each only
 * if the request is still unanswered. Set it in the handler.
 */
SHUNT_API void shunt_request_on_writable(shunt_request *rq, shunt_request_fn fn, void *arg);

/** Streams: stops and resumes the per-message callback. A pause soon stalls the sender. */
SHUNT_API void shunt_request_pause(shunt_request *rq);
SHUNT_API void shunt_request_resume(shunt_request *rq);

#ifdef __cplusplus
}
#endif
#endif
