/*
 * Keeping a received message past its usual life, with no copy. The message stays at its address,
 * with all that it points to: strings, submessages, bulk values, and the views that were mapped.
 * It may outlive its call, connection, channel, server and worker.
 *
 * Bytes that were delivered as sizes only stay with their sender, so they can be read only for as
 * long as that lends them: a request's until it is answered, a stream message's until its call
 * ends, and a reply's until the connection closes or the server takes them back. A server cannot
 * end a stream whose memory is still lent, so call shunt_bulk_release() when you have read them.
 */
#ifndef SHUNT_RETAIN_H
#define SHUNT_RETAIN_H

#include <shunt/status.h>

#ifdef __cplusplus
extern "C" {
#endif

/** A counted reference to one received message. */
typedef struct shunt_retained shunt_retained;

/**
 * Gives a reference to the request's message or, where the client streams, to the message that was
 * delivered last, which must still be alive. It is for the thread that has that message.
 *
 * The message and its bulk count against SHUNT_BULK_BUDGET until the last reference has gone. While
 * that is used up, further messages to this method wait, as does all bulk that the server would
 * fetch. So this fails only when out of memory, or with FAILED_PRECONDITION before a stream's first
 * message. On failure `*retained` is NULL.
 */
SHUNT_API shunt_status shunt_request_retain(shunt_request *rq, shunt_retained **retained);

/**
 * The same for a call's reply or, where the server streams, its last message. FAILED_PRECONDITION
 * if there is none. RESOURCE_EXHAUSTED if the channel's retained messages would pass
 * SHUNT_BULK_BUDGET; the message then lives as long as usual.
 */
SHUNT_API shunt_status shunt_call_retain(shunt_call *call, shunt_retained **retained);

/** Adds a reference, and returns its argument. Any thread. */
SHUNT_API shunt_retained *shunt_retained_ref(shunt_retained *retained);

/**
 * Drops a reference. The message goes once it has none and its usual life has ended too. Any
 * thread; it never waits for another. NULL is ignored.
 */
SHUNT_API void shunt_retained_unref(shunt_retained *retained);

#ifdef __cplusplus
}
#endif
#endif
