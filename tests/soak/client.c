/* A client of the soak: it keeps each kind of work going on its links, and checks what returns. */
#include <signal.h>
#include <stdio.h>

#include "soak/payload.h"
#include "soak/resource_usage.h"

#define LONGEST_PAUSE (200 * SHUNT_MS)

enum {
    STREAM_LENGTH_MAX = 48
};

static const size_t size_max[WORKS] = {
    [SMALL_CALL] = 256,    [LARGE_CALL] = 512 << 10, [STREAM] = STREAM_MESSAGE_MAX,
    [HEAP_BULK] = 2 << 20, [REGION_BULK] = 2 << 20,
};

/* One kind of work on one link. Message i of its call has the seed `seed + i`. */
struct job {
    enum link link;
    enum work work;
    shunt_call *call;
    void *buffer;
    bool is_running;
    shunt_time started_at, due_at;
    uint64_t seed, length, sent, received;
};

struct caller {
    struct link_state *link;
    shunt_channel *channel;
    shunt_call *watch_call;
    bool is_watching, is_used;
    struct job jobs[WORKS];
};

static struct shared_state *shared;
static struct process_state *self;
static uint64_t random_state;
static volatile sig_atomic_t is_leaving;

/* Spread over four octaves, so that bulk falls on both sides of what rides in a message. */
static size_t size_of(const struct job *job, uint64_t seed)
{
    uint64_t mixed = seed * 0x9e3779b97f4a7c15U;

    return (mixed >> 16) % (size_max[job->work] >> (mixed >> 62));
}

static soak_Payload next_payload(struct job *job)
{
    uint64_t seed = job->seed + job->sent;

    return payload_fill(job->buffer, seed, size_of(job, seed), job->work >= HEAP_BULK);
}

static void receive(shunt_call *call, const soak_Payload *payload, void *arg)
{
    struct job *job = arg;

    (void)call;
    CHECK_EQUAL(payload->seed, job->seed + job->received);
    CHECK_EQUAL(payload->size, size_of(job, payload->seed));
    payload_check(payload);
    job->received++;
    shared->links[job->link].bytes += payload->size;
}

static void note_failure(struct link_state *link, shunt_call *call, shunt_status status)
{
    snprintf(link->failure, sizeof link->failure, "%s", shunt_call_error(call));
    link->failed_at = shunt_now();
    if (status != SHUNT_UNAVAILABLE && !(is_leaving && status == SHUNT_CANCELLED))
        test_fail(__FILE__, __LINE__, "%s ended with %s: %s", shunt_call_method(call),
                  shunt_status_name(status), shunt_call_error(call));
}

static void start(struct job *job);

static void end(shunt_call *call, shunt_status status, void *arg)
{
    struct job *job = arg;
    struct link_state *link = &shared->links[job->link];

    CHECK(job->is_running);
    job->is_running = false;
    job->due_at = shunt_now() + (shunt_time)(next_random(&random_state) % LONGEST_PAUSE);
    if (status == SHUNT_OK) {
        CHECK_EQUAL(job->received, job->length);
        link->served_since[job->work] = job->started_at;
        link->succeeded++;
        if (shared->pace == RUSHED && job->link != STEADY_LINK && !is_leaving)
            start(job);
    } else {
        note_failure(link, call, status);
        link->failed++;
    }
    self->open_calls--;
}

static void end_echo(shunt_call *call, shunt_status status, const soak_Payload *payload, void *job)
{
    if (status == SHUNT_OK)
        receive(call, payload, job);
    end(call, status, job);
}

static void send_more(shunt_call *call, void *arg)
{
    struct job *job = arg;

    for (; job->sent < job->length; job->sent++) {
        soak_Payload payload = next_payload(job);

        if (soak_Soak_EchoStream_send(call, &payload) != SHUNT_OK)
            return; /* there will be room, or the call's end will say why not */
    }
    shunt_call_close_send(call);
}

static void start(struct job *job)
{
    self->open_calls++;
    job->is_running = true;
    job->started_at = shunt_now();
    job->seed = next_random(&random_state);
    job->length = job->work == STREAM ? 1 + job->seed % STREAM_LENGTH_MAX : 1;
    job->sent = job->received = 0;
    if (job->work == STREAM) {
        CHECK_OK(soak_Soak_EchoStream_start(job->call, receive, end, job));
        send_more(job->call, job);
    } else {
        soak_Payload payload = next_payload(job);

        CHECK_OK(soak_Soak_Echo_start(job->call, &payload, end_echo, job));
    }
}

static void end_watch(shunt_call *call, shunt_status status, const soak_Watcher *reply, void *arg)
{
    struct caller *caller = arg;

    (void)reply;
    caller->link->at_client.ended_at = shunt_now();
    caller->is_watching = false;
    note_failure(caller->link, call, status);
}

static void start_what_is_due(struct caller *caller, enum link link)
{
    enum pace pace = shared->pace;
    bool is_rushed = pace == RUSHED && link != STEADY_LINK;

    /* Only on a ready channel, so that a watch ends once for each connection that is lost. */
    if (!caller->is_watching && shunt_channel_get_state(caller->channel) == SHUNT_CHANNEL_READY) {
        caller->is_watching = true;
        caller->link->at_client.began_at = shunt_now();
        CHECK_OK(soak_Soak_Watch_start(caller->watch_call, &(soak_Watcher){.link = link}, end_watch,
                                       caller));
    }
    if (pace < PACED)
        return;
    caller->is_used = true;
    for (struct job *job = caller->jobs; job < caller->jobs + WORKS; job++)
        if (!job->is_running && (is_rushed || shunt_now() >= job->due_at))
            start(job);
}

static shunt_call *new_call(shunt_channel *channel)
{
    shunt_call *call = shunt_call_new(channel);

    CHECK(call);
    return call;
}

/*
 * A shunt_call holds its last reply, whose size is a matter of chance, so a sample of resource
 * usage has new ones.
 */
static void renew_calls(struct caller *caller)
{
    caller->is_used = false;
    for (struct job *job = caller->jobs; job < caller->jobs + WORKS; job++) {
        if (job->is_running)
            continue;
        shunt_call_free(job->call);
        job->call = new_call(caller->channel);
        shunt_call_on_writable(job->call, send_more, job);
    }
}

static void open_caller(struct caller *caller, enum link link, shunt_worker *worker)
{
    caller->link = &shared->links[link];
    CHECK_OK(shunt_channel_new(shared->links[link].address,
                               SHUNT_CHANNEL_OPTIONS(.worker = worker, .wait_for_ready = true),
                               &caller->channel));
    caller->watch_call = new_call(caller->channel);
    for (enum work work = 0; work < WORKS; work++) {
        struct job *job = &caller->jobs[work];

        *job = (struct job){.link = link, .work = work};
        if (work == REGION_BULK)
            CHECK_OK(shunt_mem_alloc(SHUNT_HOST, size_max[work], &job->buffer));
        else
            job->buffer = malloc(size_max[work]);
        CHECK(job->buffer);
        memset(job->buffer, 0xff, size_max[work]); /* resident from the start */
    }
    renew_calls(caller);
}

static void close_caller(struct caller *caller)
{
    shunt_channel_close(caller->channel);
    shunt_call_free(caller->watch_call);
    for (struct job *job = caller->jobs; job < caller->jobs + WORKS; job++) {
        shunt_call_free(job->call);
        if (job->work == REGION_BULK)
            shunt_mem_free(job->buffer);
        else
            free(job->buffer);
    }
}

static void leave(int number)
{
    (void)number;
    is_leaving = true;
}

void run_client(struct shared_state *state, enum role role, uint64_t seed)
{
    struct caller callers[LINKS] = {0};
    shunt_worker *worker;

    shared = state;
    self = &shared->processes[role];
    random_state = seed;
    CHECK_OK(shunt_worker_new(NULL, &worker));
    for (enum link link = 0; link < LINKS; link++)
        if (client_of(link) == role)
            open_caller(&callers[link], link, worker);
    signal(SIGTERM, leave);
    self->is_up = true;
    while (!is_leaving) {
        for (enum link link = 0; link < LINKS; link++) {
            if (!callers[link].channel)
                continue;
            if (shared->pace == RESTING && callers[link].is_used)
                renew_calls(&callers[link]);
            start_what_is_due(&callers[link], link);
        }
        resource_usage_answer(self);
        shunt_worker_wait(worker, TICK);
    }
    for (enum link link = 0; link < LINKS; link++)
        if (callers[link].channel)
            close_caller(&callers[link]);
    shunt_worker_free(worker);
    CHECK_EQUAL(self->open_calls, 0);
}
