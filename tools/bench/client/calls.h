/* Echo calls, as the drivers that make them share them. Each reply is checked. */
#ifndef BENCH_CALLS_H
#define BENCH_CALLS_H

#include "bench/client/trial.h"
#include "bench/common/payload.h"

struct flight {
    struct calls *calls;
    shunt_call *call;
    uint64_t number;
    shunt_time started_at; /* 0 unless it is timed */
};

enum method {
    METHOD_ECHO,
    METHOD_ECHO_FULL,
    METHOD_WORK,
};

struct calls {
    enum method method;
    uint64_t busy_ns;
    struct flight *flights; /* neighbours belong to different clients */
    size_t flight_count, in_flight;
    struct payload payload;
    uint64_t next_number;
    struct tally tally;
};

void calls_init(struct calls *calls, const struct trial *trial);

/* Writes the last run's figures into the outcome first. */
void calls_release(struct calls *calls, struct outcome *outcome);

/* For a driver whose state is a `struct calls` and no more. */
shunt_status calls_open(struct trial *trial);
void calls_close(struct trial *trial);

/* Makes one blocking call. */
void flight_call(struct flight *flight);

static inline shunt_bench_Payload flight_take_off(struct flight *flight)
{
    flight->number = flight->calls->next_number++;
    return payload_stamp(&flight->calls->payload, flight->number);
}

static inline shunt_status flight_start(struct flight *flight, const shunt_bench_Payload *request,
                                        void (*on_reply)(shunt_call *call, shunt_status status,
                                                         const shunt_bench_Payload *reply,
                                                         void *flight))
{
    const struct calls *calls = flight->calls;

    if (calls->method == METHOD_ECHO)
        return shunt_bench_Bench_Echo_start(flight->call, request, on_reply, flight);
    if (calls->method == METHOD_ECHO_FULL)
        return shunt_bench_Bench_EchoFull_start(flight->call, request, on_reply, flight);

    shunt_bench_Job job = {.data = request->data, .busy_ns = calls->busy_ns};
    return shunt_bench_Bench_Work_start(flight->call, &job, on_reply, flight);
}

__attribute__((cold)) void flight_fail(struct flight *flight, shunt_status status);

static inline void flight_land(struct flight *flight, shunt_status status,
                               const shunt_bench_Payload *reply)
{
    struct calls *calls = flight->calls;

    tally_land(&calls->tally, flight->started_at);
    if (status != SHUNT_OK || !payload_is_echoed(&calls->payload, flight->number, reply->data))
        flight_fail(flight, status);
}

#endif
