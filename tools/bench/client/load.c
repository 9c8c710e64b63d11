/* Calls of the method that --method names, of any kind and in either loop. Failures are counted. */
#include <stdio.h>
#include <stdlib.h>

#include "bench/client/schedule.h"
#include "bench/client/trial.h"

#define LEAST_GRACE SHUNT_SECOND

struct slot {
    struct load *load;
    shunt_call *call;
    shunt_time started_at; /* 0 unless it is timed */
    bool is_running;
    uint64_t unsent;          /* messages of a client's stream */
    size_t next_request;      /* of a client's stream */
    shunt_status send_status; /* of a message that this end refused */
};

struct load {
    const struct arguments *arguments;
    const struct loaded_method *loaded;
    shunt_method method;
    size_t next_request;

    struct slot *slots;  /* neighbours belong to different clients */
    struct slot **spare; /* a ring, which keeps the clients in turn */
    size_t slot_count;
    uint64_t taken, returned;

    bool is_paced;
    struct schedule schedule;
    uint64_t calls_left; /* that a closed loop may start */
    bool is_winding_down, is_giving_up;

    struct tally tally;
    struct endings endings;
    uint64_t unfinished, sent, received;
    uint64_t received_in_time; /* within the tally's elapsed time */
};

static size_t in_flight(const struct load *load)
{
    return load->slot_count - (size_t)(load->returned - load->taken);
}

static const void *take_request(const struct load *load, size_t *next)
{
    const void *request = load->loaded->requests[*next];

    *next = *next + 1 == load->loaded->request_count ? 0 : *next + 1;
    return request;
}

/* The rates are taken up to the last call that ended, so that one that never does lowers none. */
static void note_time(struct load *load)
{
    tally_stop(&load->tally);
    load->received_in_time = load->received;
}

/* ---- One call ---- */

static void run_done(shunt_fn fn, shunt_call *call, shunt_status status, const void *reply,
                     void *arg)
{
    (void)call, (void)reply;
    ((void (*)(struct slot *, shunt_status))fn)(arg, status);
}

static void run_reply_message(shunt_fn fn, shunt_call *call, const void *reply, void *arg)
{
    (void)call, (void)reply;
    ((void (*)(struct slot *))fn)(arg);
}

static void on_message(struct slot *slot)
{
    slot->load->received++;
}

/* Having this makes Shunt borrow the bulk of a stream's messages, as it does a request's. */
static void on_released(shunt_call *call, uint64_t count, void *arg)
{
    (void)call, (void)count, (void)arg;
}

static void send_more(shunt_call *call, void *arg)
{
    struct slot *slot = arg;
    struct load *load = slot->load;

    for (; slot->unsent > 0; slot->unsent--, load->sent++) {
        size_t next = slot->next_request;
        shunt_status status =
            shunt_stub_send(call, &load->method, take_request(load, &next), false);

        if (status == SHUNT_WOULD_BLOCK || status == SHUNT_END_OF_STREAM)
            return;
        if (status != SHUNT_OK) {
            slot->send_status = status;
            endings_explain(&load->endings, status, shunt_last_error());
            shunt_call_cancel(call);
            return;
        }
        slot->next_request = next;
    }
    shunt_call_close_send(call);
}

__attribute__((cold)) static void count_failure(struct slot *slot, shunt_status status)
{
    struct load *load = slot->load;

    if (status == SHUNT_CANCELLED && slot->send_status != SHUNT_OK) {
        status = slot->send_status;
    } else if (status == SHUNT_CANCELLED && load->is_giving_up) {
        load->unfinished++;
        if (slot->started_at) /* it would have taken at least as long */
            tally_add_time(&load->tally, slot->started_at);
        return;
    }
    endings_explain(&load->endings, status, shunt_call_error(slot->call));
    load->endings.counts[status]++;
    load->tally.calls++;
    load->tally.shed += load->arguments->is_overload && is_shed(status);
}

static void count(struct slot *slot, shunt_status status)
{
    struct load *load = slot->load;

    if (status == SHUNT_OK) {
        load->endings.counts[SHUNT_OK]++;
        load->received += !(load->method.flags & SHUNT_METHOD_SERVER_STREAMS);
        tally_end_call(&load->tally, slot->started_at);
    } else {
        count_failure(slot, status);
    }
    if (load->is_winding_down && !load->is_giving_up)
        note_time(load);
}

static void put_back(struct slot *slot)
{
    struct load *load = slot->load;

    slot->is_running = false;
    load->spare[load->returned++ % load->slot_count] = slot;
}

static void on_done(struct slot *slot, shunt_status status);

static void start(struct slot *slot, shunt_time started_at)
{
    struct load *load = slot->load;
    bool sends_stream = load->method.flags & SHUNT_METHOD_CLIENT_STREAMS;
    bool gets_stream = load->method.flags & SHUNT_METHOD_SERVER_STREAMS;
    shunt_status status = shunt_stub_start(
        slot->call, &load->method, sends_stream ? NULL : take_request(load, &load->next_request),
        gets_stream ? (shunt_fn)on_message : NULL, (shunt_fn)on_done, slot);

    slot->started_at = started_at;
    slot->is_running = true;
    slot->send_status = SHUNT_OK;
    if (status != SHUNT_OK) {
        count(slot, status);
        put_back(slot);
    } else if (sends_stream) {
        slot->unsent =
            load->arguments->messages ? load->arguments->messages : load->loaded->request_count;
        slot->next_request = 0;
        send_more(slot->call, slot);
    } else {
        load->sent++;
    }
}

static void start_in_closed_loop(struct slot *slot)
{
    slot->load->calls_left--;
    start(slot, tally_begin_call(&slot->load->tally));
}

static void on_done(struct slot *slot, shunt_status status)
{
    count(slot, status);
    if (slot->load->calls_left > 0)
        start_in_closed_loop(slot);
    else
        put_back(slot);
}

/* ---- The loops ---- */

static struct slot *take_spare(struct load *load)
{
    return load->spare[load->taken++ % load->slot_count];
}

static bool start_when_due(void *arg, shunt_time due)
{
    struct load *load = arg;

    if (load->taken == load->returned)
        return false;
    start(take_spare(load), due);
    return true;
}

/* A call that fails as it starts leaves its slot spare, and is followed in the next round. */
static void run_closed_loop(struct load *load, shunt_worker *worker, uint64_t most)
{
    load->calls_left = most;
    for (shunt_time left = load->tally.stop_at - load->tally.started_at; left > 0;
         left = load->tally.stop_at - shunt_now()) {
        for (uint64_t end = load->returned; load->taken < end && load->calls_left > 0;)
            start_in_closed_loop(take_spare(load));
        if (load->calls_left == 0)
            break;
        if (load->taken < load->returned)
            shunt_worker_progress(worker);
        else
            shunt_worker_wait(worker, left);
    }
    load->calls_left = 0;
}

/* Waits for the calls in flight, and at `limit` cancels those that are left. */
static void wind_down(struct load *load, shunt_worker *worker, shunt_time limit)
{
    load->is_winding_down = true;
    note_time(load);
    for (shunt_time left; in_flight(load) > 0 && (left = limit - shunt_now()) > 0;)
        shunt_worker_wait(worker, left);
    load->is_giving_up = true;
    for (size_t i = 0; i < load->slot_count; i++)
        if (load->slots[i].is_running)
            shunt_call_cancel(load->slots[i].call);
    while (in_flight(load) > 0)
        shunt_worker_wait(worker, SHUNT_FOREVER);
    load->is_winding_down = load->is_giving_up = false;
}

/* How long the last calls may go on after the time is up. */
static shunt_time grace(const struct arguments *arguments, shunt_time duration)
{
    if (arguments->timeout && duration == arguments->duration)
        return arguments->timeout + LEAST_GRACE;
    return duration > LEAST_GRACE ? duration : LEAST_GRACE;
}

/*
 * Above a million calls a second, the clock would show in the rate. The last run's median says how
 * fast calls can be, even if a stall has lowered that run's own rate.
 */
static bool can_time_all(const struct load *load)
{
    shunt_time median = histogram_summarise(&load->tally.times).p50;

    return median == 0 || median >= (shunt_time)load->slot_count * SHUNT_US;
}

static void run_load(struct trial *trial, shunt_time duration)
{
    struct load *load = trial->state;
    uint64_t most = load->arguments->calls ? load->arguments->calls : UINT64_MAX;
    bool times_all = can_time_all(load);

    load->endings = (struct endings){0};
    load->unfinished = load->sent = load->received = 0;
    tally_start(&load->tally, duration);
    if (times_all)
        load->tally.step = 1;
    if (load->is_paced)
        schedule_keep(&load->schedule, trial->worker, most);
    else
        run_closed_loop(load, trial->worker, most);
    wind_down(load, trial->worker, load->tally.stop_at + grace(load->arguments, duration));
    if (load->is_paced)
        schedule_settle(&load->schedule);
}

static void open_slot(struct load *load, const struct trial *trial, size_t index)
{
    struct slot *slot = &load->slots[index];

    *slot = (struct slot){
        .load = load,
        .call = trial_call_new(trial, trial->channels[index % trial->workload->clients])};
    method_add_metadata(load->loaded, slot->call);
    if (load->method.flags & SHUNT_METHOD_CLIENT_STREAMS) {
        shunt_call_on_writable(slot->call, send_more, slot);
        shunt_call_on_released(slot->call, on_released, NULL);
    }
    put_back(slot);
}

/* The parties start evenly spread over the requests, so that they do not all ask the same. */
static shunt_status open_load(struct trial *trial)
{
    const struct workload *workload = trial->workload;
    struct load *load = trial->state = or_exit(calloc(1, sizeof *load));

    load->arguments = trial->arguments;
    load->loaded = trial->arguments->loaded;
    load->method = load->loaded->method;
    load->method.run_done = run_done;
    if (load->method.flags & SHUNT_METHOD_SERVER_STREAMS)
        load->method.run_reply_message = run_reply_message;
    load->next_request = load->loaded->request_count * trial->party / trial->parties;
    load->is_paced = workload->work == WORK_PACED;
    if (load->is_paced)
        schedule_init(&load->schedule, &load->tally, workload->rate, start_when_due, load);
    load->slot_count = workload->clients * workload->depth;
    load->slots = or_exit(calloc(load->slot_count, sizeof *load->slots));
    load->spare = or_exit(calloc(load->slot_count, sizeof(struct slot *)));
    for (size_t i = 0; i < load->slot_count; i++)
        open_slot(load, trial, i);
    return SHUNT_OK;
}

static void close_load(struct trial *trial)
{
    struct load *load = trial->state;
    struct outcome *outcome = &trial->outcome;
    double seconds = (double)(load->tally.elapsed + 1) / (double)SHUNT_SECOND;

    outcome_set_calls(outcome, &load->tally);
    outcome->calls_per_s = (double)load->endings.counts[SHUNT_OK] / seconds;
    outcome->endings = load->endings;
    outcome->unsent = load->schedule.scheduled - load->schedule.sent;
    outcome->unfinished = load->unfinished;
    outcome->requests = load->sent;
    outcome->replies = load->received;
    outcome->replies_per_s = (double)load->received_in_time / seconds;
    for (size_t i = 0; i < load->slot_count; i++)
        shunt_call_free(load->slots[i].call);
    free(load->slots);
    free(load->spare);
    free(load);
}

const struct driver load_driver = {open_load, run_load, close_load};
