#include "bench/server/echo.h"

#include <stdlib.h>
#include <sys/prctl.h>
#include <time.h>

void echo_call(shunt_request *rq, const shunt_bench_Payload *request, void *state)
{
    (void)state;
    shunt_bench_Bench_Echo_reply(rq, request);
}

void echo_full(shunt_request *rq, const shunt_bench_Payload *request, void *state)
{
    (void)state;
    shunt_bench_Bench_EchoFull_reply(rq, request);
}

static bool refuses_job(shunt_request *rq, const shunt_bench_Job *job)
{
    if (job->busy_ns <= LONGEST_HANDLER_TIME)
        return false;
    shunt_request_fail(rq, SHUNT_INVALID_ARGUMENT, "a job may take at most a second");
    return true;
}

/*
 * It spins, since a sleep would last longer than asked. Like most handlers, it ignores deadlines.
 */
void echo_after_work(shunt_request *rq, const shunt_bench_Job *job, void *state)
{
    (void)state;
    if (refuses_job(rq, job))
        return;
    for (shunt_time end = shunt_now() + (shunt_time)job->busy_ns; shunt_now() < end;)
        continue;
    shunt_bench_Bench_Work_reply(rq, &(shunt_bench_Payload){.data = job->data});
}

/* The kernel's default slack would add 50 microseconds to each sleep. */
void echo_after_sleep(shunt_request *rq, const shunt_bench_Job *job, void *state)
{
    static _Thread_local bool is_punctual;

    (void)state;
    if (refuses_job(rq, job))
        return;
    if (!is_punctual)
        prctl(PR_SET_TIMERSLACK, 1);
    is_punctual = true;

    shunt_time time = (shunt_time)job->busy_ns;
    nanosleep(&(struct timespec){time / SHUNT_SECOND, time % SHUNT_SECOND}, NULL);
    shunt_bench_Bench_Sleep_reply(rq, &(shunt_bench_Payload){.data = job->data});
}

void echo_bulk(shunt_request *rq, const shunt_bench_Transfer *request, void *state)
{
    (void)state;
    shunt_bench_Bench_EchoBulk_reply(rq, request);
}

/* An echo that found no room. The stream is paused until it has gone. */
struct unsent {
    size_t size;
    uint8_t data[];
};

static void send_unsent(shunt_request *rq, void *arg)
{
    struct unsent *unsent = arg;
    shunt_bench_Payload echo = {.data = shunt_bytes_of(unsent->data, unsent->size)};

    if (shunt_bench_Bench_EchoStream_write(rq, &echo) == SHUNT_WOULD_BLOCK)
        return;
    shunt_request_on_writable(rq, NULL, NULL);
    shunt_request_on_cancel(rq, NULL, NULL);
    free(unsent);
    shunt_request_resume(rq);
}

static void hold_back(shunt_request *rq, shunt_bytes data)
{
    struct unsent *unsent = malloc(sizeof *unsent + data.size);

    if (!unsent) {
        shunt_request_fail(rq, SHUNT_RESOURCE_EXHAUSTED, "the server is out of memory");
        return;
    }
    unsent->size = data.size;
    memcpy(unsent->data, data.data, data.size);
    shunt_request_pause(rq);
    shunt_request_on_writable(rq, send_unsent, unsent);
    shunt_request_on_cancel(rq, send_unsent, unsent);
}

static void echo_message(shunt_request *rq, const shunt_bench_Payload *message, void *arg)
{
    (void)arg;
    if (!message)
        shunt_request_finish(rq);
    else if (shunt_bench_Bench_EchoStream_write(rq, message) == SHUNT_WOULD_BLOCK)
        hold_back(rq, message->data);
}

void echo_stream(shunt_request *rq, void *state)
{
    (void)state;
    shunt_bench_Bench_EchoStream_on_message(rq, echo_message, NULL);
}
