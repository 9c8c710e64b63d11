/* Echo calls, as the drivers that make them share them. Each reply is checked. */
#ifndef BENCH_CALLS_H
#define BENCH_CALLS_H

#include "bench/client/trial.h"
#include "bench/common/payload.h"

struct slot {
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
    struct slot *slots; /* neighbours belong to different clients */
    size_t slot_count, in_flight;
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
void slot_call(struct slot *slot);

static inline shunt_bench_Payload slot_next_request(struct slot *slot)
{
    slot->number = slot->calls->next_number++;
    return payload_stamp(&slot->calls->payload, slot->number);
}

static inline shunt_status slot_start(struct slot *slot, const shunt_bench_Payload *request,
                                      void (*on_reply)(shunt_call *call, shunt_status status,
                                                       const shunt_bench_Payload *reply,
                                                       void *slot))
{
    const struct calls *calls = slot->calls;

    if (calls->method == METHOD_ECHO)
        return shunt_bench_Bench_Echo_start(slot->call, request, on_reply, slot);
    if (calls->method == METHOD_ECHO_FULL)
        return shunt_bench_Bench_EchoFull_start(slot->call, request, on_reply, slot);

    shunt_bench_Job job = {.data = request->data, .busy_ns = calls->busy_ns};
    return shunt_bench_Bench_Work_start(slot->call, &job, on_reply, slot);
}

__attribute__((cold)) void slot_fail(struct slot *slot, shunt_status status);

static inline void slot_end(struct slot *slot, shunt_status status,
                            const shunt_bench_Payload *reply)
{
    struct calls *calls = slot->calls;

    tally_end_call(&calls->tally, slot->started_at);
    if (status != SHUNT_OK || !payload_is_echoed(&calls->payload, slot->number, reply->data))
        slot_fail(slot, status);
}

#endif
