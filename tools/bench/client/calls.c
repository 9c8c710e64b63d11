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
    calls->flight_count = workload->clients * workload->depth;
    calls->flights = or_exit(calloc(calls->flight_count, sizeof *calls->flights));
    calls->payload = payload_new(workload->size);
    for (size_t i = 0; i < calls->flight_count; i++)
        calls->flights[i] = (struct flight){
            .calls = calls, .call = trial_call_new(trial, trial->channels[i % workload->clients])};
}

void calls_release(struct calls *calls, struct outcome *outcome)
{
    outcome_set_calls(outcome, &calls->tally);
    for (size_t i = 0; i < calls->flight_count; i++)
        shunt_call_free(calls->flights[i].call);
    free(calls->flights);
    free(calls->payload.bytes);
}

void flight_fail(struct flight *flight, shunt_status status)
{
    if (status == SHUNT_OK)
        tally_add_error(&flight->calls->tally, SHUNT_DATA_LOSS, WRONG_ECHO);
    else
        tally_add_error(&flight->calls->tally, status, shunt_call_error(flight->call));
}

static inline shunt_status call_method(struct flight *flight, const shunt_bench_Payload *request,
                                       const shunt_bench_Payload **reply)
{
    const struct calls *calls = flight->calls;

    if (calls->method == METHOD_ECHO)
        return shunt_bench_Bench_Echo(flight->call, request, reply);
    if (calls->method == METHOD_ECHO_FULL)
        return shunt_bench_Bench_EchoFull(flight->call, request, reply);

    shunt_bench_Job job = {.data = request->data, .busy_ns = calls->busy_ns};
    return shunt_bench_Bench_Work(flight->call, &job, reply);
}

inline void flight_call(struct flight *flight)
{
    shunt_bench_Payload request = flight_take_off(flight);
    const shunt_bench_Payload *reply;

    flight->started_at = tally_take_off(&flight->calls->tally);

    shunt_status status = call_method(flight, &request, &reply);
    flight_land(flight, status, reply);
}

static void on_reply(shunt_call *call, shunt_status status, const shunt_bench_Payload *reply,
                     void *arg);

static inline void start(struct flight *flight)
{
    shunt_bench_Payload request = flight_take_off(flight);

    flight->started_at = tally_take_off(&flight->calls->tally);

    shunt_status status = flight_start(flight, &request, on_reply);
    if (status != SHUNT_OK) {
        flight_land(flight, status, NULL);
        flight->calls->in_flight--;
    }
}

static void on_reply(shunt_call *call, shunt_status status, const shunt_bench_Payload *reply,
                     void *arg)
{
    struct flight *flight = arg;

    (void)call;
    flight_land(flight, status, reply);
    if (flight->calls->tally.is_stopping)
        flight->calls->in_flight--;
    else
        start(flight);
}

static void run_overlapped(struct calls *calls, shunt_worker *worker)
{
    for (size_t i = 0; i < calls->flight_count && !calls->tally.is_stopping; i++) {
        calls->in_flight++;
        start(&calls->flights[i]);
    }
    while (calls->in_flight > 0)
        shunt_worker_wait(worker, SHUNT_FOREVER);
}

static void run_calls(struct trial *trial, shunt_time duration)
{
    struct calls *calls = trial->state;

    tally_start(&calls->tally, duration);
    if (calls->flight_count > 1)
        run_overlapped(calls, trial->worker);
    while (!calls->tally.is_stopping)
        flight_call(&calls->flights[0]);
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
