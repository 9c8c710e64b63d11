/* The handlers that return what they are sent. */
#ifndef BENCH_ECHO_H
#define BENCH_ECHO_H

#include "bench/common/bench.h"

void echo_call(shunt_request *rq, const shunt_bench_Payload *request, void *state);
void echo_full(shunt_request *rq, const shunt_bench_Payload *request, void *state);
void echo_after_work(shunt_request *rq, const shunt_bench_Job *job, void *state);
void echo_after_sleep(shunt_request *rq, const shunt_bench_Job *job, void *state);
void echo_bulk(shunt_request *rq, const shunt_bench_Transfer *request, void *state);
void echo_stream(shunt_request *rq, void *state);

#endif
