/*
 * A shunt_call makes one call at a time, any number of times, through the generated functions. It
 * holds the settings for those calls, and the last reply and error.
 *
 * Any one thread at a time may use a shunt_call, so threads that share a channel each make their
 * own. One thread may send on a stream while another receives. On a worker that the program
 * supplied, only one thread at a time may use any of the calls.
 */
#ifndef SHUNT_CALL_H
#define SHUNT_CALL_H

#include <shunt/metadata.h>

#ifdef __cplusplus
extern "C" {
#endif

/** NULL when out of memory. Any thread. */
SHUNT_API shunt_call *shunt_call_new(shunt_channel *channel);

/**
 * Frees the call, even from its own callback. A running call ends with CANCELLED, and its callback
 * runs before this returns. NULL is ignored.
 */
SHUNT_API void shunt_call_free(shunt_call *call);

/** Gives each later call this long from its start. SHUNT_FOREVER, the default, is no limit. */
SHUNT_API void shunt_call_set_timeout(shunt_call *call, shunt_time timeout);

/** Ends later calls at this instant of shunt_now(), unless their timeout comes first. */
SHUNT_API void shunt_call_set_deadline(shunt_call *call, shunt_time deadline);

/** Whether later calls wait for a FAILED channel to recover, or fail fast. */
SHUNT_API void shunt_call_set_wait_for_ready(shunt_call *call, bool wait);

/**
 * Makes the next call, and only that, work on behalf of `rq`: it ends by the request's deadline,
 * and is cancelled when the request is. It carries the request's `traceparent` and `tracestate`,
 * unless its own metadata has either; interceptors see them, and may change them for that call.
 * `rq` must be unanswered now, but may be answered later. It does nothing while a call is running.
 */
SHUNT_API void shunt_call_set_parent(shunt_call *call, shunt_request *rq);

/** The metadata that later calls send. It stays until you change it. */
SHUNT_API shunt_metadata *shunt_call_metadata(shunt_call *call);

/**
 * The server's headers. Read them once shunt_call_on_headers() or shunt_call_wait_for_headers() has
 * told of them, or after the first message or the call's end. They stay until the next start.
 */
SHUNT_API const shunt_metadata *shunt_call_headers(const shunt_call *call);

/**
 * The worker runs `fn` once for each call that starts, as soon as its headers are known, and before
 * its callbacks for messages and for its end. `status` is OK if the server has sent headers, a
 * message or a reply. Otherwise the call is failing with `status`, and the headers are empty. The
 * call is still running: `fn` may cancel it, and may free it unless a blocking function is using
 * it. Set it before the start; it stays for later calls.
 */
SHUNT_API void shunt_call_on_headers(shunt_call *call,
                                     void (*fn)(shunt_call *call, shunt_status status, void *arg),
                                     void *arg);

/**
 * Blocks until the headers of the running call, or else the last, are known, and gives the status
 * that shunt_call_on_headers() describes. No callback may free or restart the call if another
 * thread may run it. FAILED_PRECONDITION if it would block inside a callback of the same worker.
 */
SHUNT_API shunt_status shunt_call_wait_for_headers(shunt_call *call);

/** The metadata that came with the server's status. Read it after the call has ended. */
SHUNT_API const shunt_metadata *shunt_call_trailers(const shunt_call *call);

/** The running or last call's method, such as "kv.Store/Put"; "" before the first. */
SHUNT_API const char *shunt_call_method(const shunt_call *call);

/**
 * Why the last call failed, until the next start; "" if it did not. While a stream is running, why
 * this thread's last operation failed. A peer's text has its control characters escaped.
 */
SHUNT_API const char *shunt_call_error(const shunt_call *call);

/**
 * The text that the server gave with the last call's error, byte for byte and up to 16 KiB, until
 * the next start. Empty if it gave none, or if the call failed at this end. A NUL follows it. It is
 * untrusted and may hold any byte, so show people shunt_call_error() instead.
 */
SHUNT_API shunt_str shunt_call_status_message(const shunt_call *call);

/**
 * The address of the server at which the last call failed, until the next start; "" if it did not
 * fail, or reached none. shunt_call_error() names it too, unless that is the text of a handler or
 * an interceptor, which stays as it was given.
 */
SHUNT_API const char *shunt_call_error_peer(const shunt_call *call);

/**
 * Blocks until the running call, if any, has ended and its callback has returned, and gives its
 * status. That callback must not free or restart the call if another thread may run it, as on a
 * background channel. FAILED_PRECONDITION inside a callback of the same worker.
 */
SHUNT_API shunt_status shunt_call_wait(shunt_call *call);

/**
 * Waits until one of the calls has ended, sets `*index` to its place, and gives its status. Each
 * end is given once: a call is passed over until its next start once this or any other wait has
 * given its result, and so are NULLs. A start that failed counts as an end. If it failed because
 * the call was still running, that earlier call's end is given as FAILED_PRECONDITION, and only
 * shunt_call_wait() and _finish give its own result.
 *
 * Otherwise `*index` is `count`, and the status is WOULD_BLOCK if `timeout` has passed,
 * END_OF_STREAM if no call is left, or the reason why it cannot wait, as for shunt_call_wait(). The
 * calls may be on any channels, and it progresses all their workers. Their callbacks must not free
 * or restart them.
 */
SHUNT_API shunt_status shunt_call_wait_any(shunt_call *const *calls, size_t count,
                                           shunt_time timeout, size_t *index);

/**
 * The same until all have ended. It gives OK, or the status of the first in the array whose last
 * call failed. After WOULD_BLOCK the calls go on.
 */
SHUNT_API shunt_status shunt_call_wait_all(shunt_call *const *calls, size_t count,
                                           shunt_time timeout);

/**
 * Streams: these wait until the generated _recv() would not block, or _send() would not give
 * WOULD_BLOCK, which is also so once the call has ended. WOULD_BLOCK if `timeout` passes first; the
 * call then goes on. The first ends the life of the last message, as _recv() does.
 * FAILED_PRECONDITION without such a stream, and inside a callback of the same worker.
 */
SHUNT_API shunt_status shunt_call_wait_readable(shunt_call *call, shunt_time timeout);
SHUNT_API shunt_status shunt_call_wait_writable(shunt_call *call, shunt_time timeout);

/**
 * Cancels the call that is running now, if any, and tells its handler. The call ends with CANCELLED
 * when the worker is next progressed, unless its reply arrives first. Any thread.
 */
SHUNT_API void shunt_call_cancel(shunt_call *call);

/** Names the running call, or else the next one, for shunt_call_cancel_ticket(). Any thread. */
SHUNT_API uint64_t shunt_call_ticket(const shunt_call *call);

/**
 * Cancels the call that `ticket` names and no other, however late this comes. If that call has not
 * started, it ends as soon as it does. Any thread.
 */
SHUNT_API void shunt_call_cancel_ticket(shunt_call *call, uint64_t ticket);

/**
 * Streams: tells the server, after the messages sent so far, that no more follow. If the last send
 * gave WOULD_BLOCK and there is no on_writable callback, the call fails with INTERNAL instead.
 */
SHUNT_API void shunt_call_close_send(shunt_call *call);

/**
 * Streams: the worker runs `fn` once there is room after a send gave WOULD_BLOCK, unless the call
 * ends first. Set it before the start; it stays for later calls.
 */
SHUNT_API void shunt_call_on_writable(shunt_call *call, void (*fn)(shunt_call *call, void *arg),
                                      void *arg);

/** Streams: stops and resumes the per-message callback. A pause soon stalls the sender. */
SHUNT_API void shunt_call_pause(shunt_call *call);
SHUNT_API void shunt_call_resume(shunt_call *call);

#ifdef __cplusplus
}
#endif
#endif
