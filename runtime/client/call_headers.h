/* How a call learns its server's headers, and tells the program once. */
#ifndef CLIENT_CALL_HEADERS_H
#define CLIENT_CALL_HEADERS_H

#include "base/error.h"
#include "client/call.h"

/* On a waiting thread's stack, since a callback may free the call or start it again. */
struct headers_wait {
    struct waiter waiter;
    struct headers_wait *next;
    bool is_over;
    shunt_status status;
    char error[ERROR_TEXT_MAX];
};

/* Whether the running call's headers are final. Any thread. */
static inline bool call_knows_headers(const shunt_call *call)
{
    return atomic_load_explicit(&call->headers_ticket, memory_order_acquire) ==
           (atomic_load_explicit(&call->ticket, memory_order_relaxed) | 1);
}

/* What the program is told of the headers of a call that ends with `status` before it knew them. */
static inline shunt_status call_headers_status_at_end(const shunt_call *call, shunt_status status)
{
    return call->headers.size > 0 ? SHUNT_OK : status;
}

/* Makes the headers final. The program's callback, if any, may free the call or its connection. */
void call_tell_headers(shunt_call *call, shunt_status status);

/*
 * The same, unless they are final, for a call that is in no slot or list and is about to end with
 * `status`. False if the callback has ended it, and it must not be touched.
 */
bool call_tell_headers_at_end(shunt_call *call, shunt_status status);

/*
 * Takes a HEADERS frame. DATA_LOSS if the peer broke the protocol; RESOURCE_EXHAUSTED if the call
 * must end. After OK, the call may have been freed.
 */
shunt_status call_receive_headers(shunt_call *call, const struct inbound *frame);

#endif
