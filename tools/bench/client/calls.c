/* A closed loop: each reply starts the next call. */
#include "bench/client/calls.h"

void calls_init(struct calls *calls, const struct trial *trial)
{
    const struct workload *workload = trial->workload;
    const struct arguments *arguments = trial->arguments;

    calls->busy_ns = (uint64_t)arguments->handler_time;
    calls->method = arguments->is_full ? METHOD_ECHO_FULL
                    : calls->busy_ns   ? METHOD_WORK
                                       : METHOD_ECHO;
    calls->slot_count = workload->clients * workload->depth;
    calls->slots = or_exit(calloc(calls->slot_count, sizeof *calls->slots));
    calls->payload = payload_new(workload->size);
    for (size_t i = 0; i < calls->slot_count; i++)
        calls->slots[i] = (struct slot){
            .calls = calls, .call = trial_call_new(trial, trial->channels[i % workload->clients])};
}

void calls_release(struct calls *calls, struct outcome *outcome)
{
    outcome_set_calls(outcome, &calls->tally);
    for (size_t i = 0; i < calls->slot_count; i++)
        shunt_call_free(calls->slots[i].call);
    free(calls->slots);
    free(calls->payload.bytes);
}

void slot_fail(struct slot *slot, shunt_status status)
{
    if (status == SHUNT_OK)
        tally_add_error(&slot->calls->tally, SHUNT_DATA_LOSS, WRONG_ECHO);
    else
        tally_add_error(&slot->calls->tally, status, shunt_call_error(slot->call));
}

static inline shunt_status call_method(struct slot *slot, const shunt_bench_Payload *request,
                                       const shunt_bench_Payload **reply)
{
    const struct calls *calls = slot->calls;

    if (calls->method == METHOD_ECHO)
        return shunt_bench_Bench_Echo(slot->call, request, reply);
    if (calls->method == METHOD_ECHO_FULL)
        return shunt_bench_Bench_EchoFull(slot->call, request, reply);

    shunt_bench_Job job = {.data = request->data, .busy_ns = calls->busy_ns};
    return shunt_bench_Bench_Work(slot->call, &job, reply);
}

inline void slot_call(struct slot *slot)
{
    shunt_bench_Payload request = slot_next_request(slot);
    const shunt_bench_Payload *reply;

    slot->started_at = tally_begin_call(&slot->calls->tally);

    shunt_status status = call_method(slot, &request, &reply);
    slot_end(slot, status, reply);
}

static void on_reply(shunt_call *call, shunt_status status, const shunt_bench_Payload *reply,
                     void *arg);

static inline void start(struct slot *slot)
{
    shunt_bench_Payload request = slot_next_request(slot);

    slot->started_at = tally_begin_call(&slot->calls->tally);

    shunt_status status = slot_start(slot, &request, on_reply);
    if (status != SHUNT_OK) {
        slot_end(slot, status, NULL);
        slot->calls->in_flight--;
    }
}

static void on_reply(shunt_call *call, shunt_status status, const shunt_bench_Payload *reply,
                     void *arg)
{
    struct slot *slot = arg;

    (void)call;
    slot_end(slot, status, reply);
    if (slot->calls->tally.is_stopping)
        slot->calls->in_flight--;
    else
        start(slot);
}

static void run_overlapped(struct calls *calls, shunt_worker *worker)
{
    for (size_t i = 0; i < calls->slot_count && !calls->tally.is_stopping; i++) {
        calls->in_flight++;
        start(&calls->slots[i]);
    }
    while (calls->in_flight > 0)
        shunt_worker_wait(worker, SHUNT_FOREVER);
}

static void run_calls(struct trial *trial, shunt_time duration)
{
    struct calls *calls = trial->state;

    tally_start(&calls->tally, duration);
    if (calls->slot_count > 1)
        run_overlapped(calls, trial->worker);
    while (!calls->tally.is_stopping)
        slot_call(&calls->slots[0]);
    tally_stop(&calls->tally);
}

shunt_status calls_open(struct trial *trial)
{
    trial->state = or_exit(calloc(1, sizeof(struct calls)));
    calls_init(trial->state, trial);
    return SHUNT_OK;
}

void calls_close(struct trial *trial)
{
    calls_release(trial->state, &trial->outcome);
    free(trial->state);
}

const struct driver calls_driver = {calls_open, run_calls, calls_close};
