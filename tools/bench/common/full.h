/* What a full call carries beyond its payload, and the interceptors that write and read it. */
#ifndef BENCH_FULL_H
#define BENCH_FULL_H

#include "bench/common/bench.h"

/* Has the call send the token from now on. Exits if out of memory. */
void full_add_token(shunt_call *call);

/* The client's interceptor, which gives each call a trace id of its own. */
shunt_status full_set_trace_id(shunt_call *call, void **context, void *arg);

/* The server's interceptor, which refuses a request that lacks the token. */
shunt_status full_check_token(shunt_request *rq, void **context, void *arg);

#endif
