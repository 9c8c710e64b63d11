#include "load.h"

#include <stdlib.h>

#define LONGEST_PAUSE (500 * SHUNT_US)

struct flight {
    struct load *load;
    shunt_call *call;
    uint64_t number;
    shunt_time started_at; /* 0 unless it is timed */
};

void load_init(struct load *load, shunt_channel *channel, const struct arguments *arguments)
{
    *load = (struct load){
        .channel = channel,
        .flights = or_exit(calloc(arguments->depth, sizeof *load->flights)),
        .depth = arguments->depth,
        .payload = or_exit(malloc(arguments->size + sizeof(uint64_t))),
        .size = arguments->size,
    };
    for (size_t i = 0; i < load->size; i++)
        load->payload[i] = (uint8_t)(i * 131 + (i >> 8));
    for (size_t i = 0; i < load->depth; i++) {
        load->flights[i] = (struct flight){load, or_exit(shunt_call_new(channel)), 0, 0};
        if (arguments->timeout)
            shunt_call_set_timeout(load->flights[i].call, arguments->timeout);
    }
}

void load_release(struct load *load)
{
    for (size_t i = 0; i < load->depth; i++)
        shunt_call_free(load->flights[i].call);
    samples_release(&load->tally.samples);
    free(load->flights);
    free(load->payload);
}

static inline shunt_bench_Payload take_off(struct flight *flight)
{
    struct load *load = flight->load;

    flight->number = load->next_number++;
    memcpy(load->payload, &flight->number, sizeof flight->number);
    flight->started_at = samples_want(&load->tally.samples) ? shunt_now() : 0;
    return (shunt_bench_Payload){.data = shunt_bytes_of(load->payload, load->size)};
}

/* For a few words, a call of memcmp() would be a tenth of all that is measured. */
static inline bool is_same(const uint8_t *a, const uint8_t *b, size_t size)
{
    if (size < 16 || size > 32)
        return memcmp(a, b, size) == 0;
    return memcmp(a, b, 16) == 0 && memcmp(a + size - 16, b + size - 16, 16) == 0;
}

static inline bool is_echo(const struct flight *flight, shunt_bytes data)
{
    const struct load *load = flight->load;
    size_t stamp = sizeof flight->number;

    if (data.size != load->size)
        return false;
    if (data.size < stamp)
        return memcmp(data.data, &flight->number, data.size) == 0;
    return memcmp(data.data, &flight->number, stamp) == 0 &&
           is_same(data.data + stamp, load->payload + stamp, data.size - stamp);
}

__attribute__((cold)) static void note_error(struct flight *flight, shunt_status status)
{
    struct load *load = flight->load;

    if (status == SHUNT_OK)
        tally_add_error(&load->tally, SHUNT_DATA_LOSS, "a reply differs from its request");
    else
        tally_add_error(&load->tally, status, shunt_call_error(flight->call));
    load->is_stopping = true;
}

static inline void land(struct flight *flight, shunt_status status,
                        const shunt_bench_Payload *reply)
{
    struct load *load = flight->load;

    if (flight->started_at) {
        shunt_time now = shunt_now();

        samples_add(&load->tally.samples, now - flight->started_at);
        load->is_stopping |= now >= load->stop_at;
    }
    load->tally.calls++;
    if (status != SHUNT_OK || !is_echo(flight, reply->data))
        note_error(flight, status);
}

static inline void call_and_wait(struct flight *flight)
{
    shunt_bench_Payload request = take_off(flight);
    const shunt_bench_Payload *reply;
    shunt_status status = shunt_bench_Bench_Echo(flight->call, &request, &reply);

    land(flight, status, reply);
}

static void run_blocking(struct load *load)
{
    while (!load->is_stopping)
        call_and_wait(&load->flights[0]);
}

static void on_reply(shunt_call *call, shunt_status status, const shunt_bench_Payload *reply,
                     void *arg);

static inline void start(struct flight *flight)
{
    shunt_bench_Payload request = take_off(flight);
    shunt_status status = shunt_bench_Bench_Echo_start(flight->call, &request, on_reply, flight);

    if (status != SHUNT_OK) {
        land(flight, status, NULL);
        flight->load->in_flight--;
    }
}

static void on_reply(shunt_call *call, shunt_status status, const shunt_bench_Payload *reply,
                     void *arg)
{
    struct flight *flight = arg;

    (void)call;
    land(flight, status, reply);
    if (flight->load->is_stopping)
        flight->load->in_flight--;
    else
        start(flight);
}

static void run_overlapped(struct load *load)
{
    for (size_t i = 0; i < load->depth && !load->is_stopping; i++) {
        load->in_flight++;
        start(&load->flights[i]);
    }
    while (load->in_flight > 0)
        shunt_worker_wait(shunt_channel_worker(load->channel), SHUNT_FOREVER);
}

void load_run(struct load *load, shunt_time duration)
{
    tally_restart(&load->tally);
    load->is_stopping = false;

    shunt_time started_at = shunt_now();
    load->stop_at = started_at + duration;
    if (load->depth == 1)
        run_blocking(load);
    else
        run_overlapped(load);
    load->tally.elapsed = shunt_now() - started_at;
}

void load_run_beside(struct load *load, const size_t *others)
{
    shunt_worker *worker = shunt_channel_worker(load->channel);

    tally_restart(&load->tally);
    load->stop_at = SHUNT_FOREVER;

    shunt_time started_at = shunt_now();
    while (*others > 0) {
        if (load->tally.errors == 0)
            call_and_wait(&load->flights[0]);

        shunt_time now = shunt_now(), next = now + random() % LONGEST_PAUSE;
        for (; now < next; now = shunt_now())
            shunt_worker_wait(worker, next - now);
    }
    load->tally.elapsed = shunt_now() - started_at;
}
