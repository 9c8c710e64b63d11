/*
 * Passes W3C Trace Context on from a request to a call that is made for it. The pairs join the
 * call's metadata only from its start until it has been encoded, so they cannot reach a later call.
 */
#ifndef CLIENT_TRACE_CONTEXT_H
#define CLIENT_TRACE_CONTEXT_H

#include "client/call.h"

/* Keeps those of the request's pairs for the call's next start. */
void trace_context_inherit(shunt_call *call, const shunt_metadata *of_request);

/* At the start: adds them, unless the program has given the call a context of its own. */
void trace_context_add(shunt_call *call);

/* Undoes that, and forgets them. */
void trace_context_remove(shunt_call *call);

#endif
