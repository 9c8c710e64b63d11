/*
 * How a call gets from its start to a connection. Every call takes the same steps, and leaves them
 * only to wait: for a connection, a slot, room in the lane, or another thread.
 */
#ifndef CLIENT_CALL_START_H
#define CLIENT_CALL_START_H

#include <shunt/channel.h>

#include "client/client_conn.h"
#include "client/trace_context.h"

shunt_status call_refuse_start(shunt_call *call, const shunt_method *method);
shunt_status call_begin_stream(shunt_call *call, shunt_fn on_message);

/* Ends a call that cannot start. The last error becomes its own, as it is if `is_programs`. */
shunt_status call_fail_start(shunt_call *call, shunt_status status, bool is_programs);

/* Whether the call can start. If not, call_refuse_start() says why. */
static ALWAYS_INLINE bool call_begin(shunt_call *call, const shunt_method *method,
                                     const void *request, shunt_fn on_done, void *arg)
{
    if (unlikely(call_is_running(call) || call->is_being_freed ||
                 scheduler_inherited(call->scheduler) ||
                 (!request && !(method->flags & SHUNT_METHOD_CLIENT_STREAMS))))
        return false;
    call->on_done = on_done;
    call->arg = arg;
    call->delivery = call->next_delivery;
    if (unlikely(call->method != method))
        call_set_method(call, method);
    return true;
}

static ALWAYS_INLINE shunt_status call_run_before(shunt_call *call)
{
    const struct interceptors *interceptors = &call->queue->interceptors;
    shunt_status status = SHUNT_OK;
    unsigned passed = 0;

    for (; passed < interceptors->count; passed++) {
        const struct interceptor *next = &interceptors->of[passed];

        call->contexts[passed] = NULL;
        if (next->before && unlikely((status = ((shunt_call_before_fn)next->before)(
                                          call, &call->contexts[passed], next->arg)) != SHUNT_OK))
            break;
    }
    exception_barrier();
    if (interceptors->has_after) {
        call->intercepted = passed;
        call->cleanup |= CLEANUP_AFTER;
    }
    return likely(status == SHUNT_OK) ? SHUNT_OK : call_fail_start(call, status, true);
}

static inline bool call_has_stream_to_change(const shunt_call *call)
{
    return (call->method->flags & SHUNT_METHOD_STREAMS) || call->stream;
}

/*
 * Runs the interceptors and makes the stream, which needs no lock. After OK the call must be
 * submitted or failed. A failure's text is both the call's and the thread's.
 */
static ALWAYS_INLINE shunt_status call_prepare(shunt_call *call, shunt_fn on_message)
{
    if (unlikely(call->trace_context.size))
        trace_context_add(call);

    shunt_status status = call->queue->interceptors.count ? call_run_before(call) : SHUNT_OK;
    return likely(status == SHUNT_OK) && unlikely(call_has_stream_to_change(call))
               ? call_begin_stream(call, on_message)
               : status;
}

/*
 * For the owner of the worker: encodes the call into a lane, or else queues it. `start_tick` must
 * have just been read, for it also stands for the present.
 */
shunt_status call_submit(shunt_call *call, const void *request);

#endif
