#include "transfers.h"

#include <stdlib.h>

struct transfer {
    struct transfers *all;
    shunt_call *call;
    uint64_t slot, seed;
    shunt_time started_at; /* 0 unless it is timed */
};

/*
 * Each flight steps through the slots by the depth. To verify, no two may ever meet in one, which
 * holds when the slots are a multiple of the depth.
 */
static uint64_t count_slots(const struct bulk_arguments *arguments)
{
    uint64_t slots = arguments->working_set / arguments->size, depth = arguments->depth;

    return arguments->verify ? (slots + depth - 1) / depth * depth : slots;
}

static shunt_status reserve(struct transfers *all, uint64_t size)
{
    shunt_bench_Reservation request = {.memory = all->arguments->memory, .size = size};
    const shunt_bench_Buffer *buffer;

    all->reservation = or_exit(shunt_call_new(all->channel));

    shunt_status status = shunt_bench_Bench_Reserve_open(all->reservation, &request);
    if (status == SHUNT_OK)
        status = shunt_bench_Bench_Reserve_recv(all->reservation, &buffer);
    if (status != SHUNT_OK)
        return shunt_error(status, "%s: %s", shunt_status_name(status),
                           shunt_call_error(all->reservation));
    all->buffer_id = buffer->id;
    return SHUNT_OK;
}

shunt_status transfers_init(struct transfers *all, shunt_channel *channel,
                            const struct arguments *arguments)
{
    const struct bulk_arguments *bulk = &arguments->bulk;

    *all = (struct transfers){
        .channel = channel,
        .arguments = bulk,
        .flights = or_exit(calloc(bulk->depth, sizeof *all->flights)),
        .slots = count_slots(bulk),
    };
    for (size_t i = 0; i < bulk->depth; i++) {
        all->flights[i] = (struct transfer){
            .all = all, .call = or_exit(shunt_call_new(channel)), .slot = i % all->slots};
        if (arguments->timeout)
            shunt_call_set_timeout(all->flights[i].call, arguments->timeout);
    }

    uint64_t size = all->slots * bulk->size;
    shunt_status status = bulk->mode == BULK_WRITE ? reserve(all, size) : SHUNT_OK;
    if (status == SHUNT_OK)
        status = buffer_init(&all->source, bulk->memory, arguments->gpu, size);
    return status;
}

void transfers_release(struct transfers *all)
{
    for (size_t i = 0; i < all->arguments->depth; i++)
        shunt_call_free(all->flights[i].call);
    shunt_call_free(all->reservation);
    buffer_release(&all->source);
    samples_release(&all->tally.samples);
    free(all->flights);
}

/* The way may be the server's word, and goes into JSON. */
static void note_path(struct path *path, const char *way, bool by_sender, bool by_receiver)
{
    size_t length = strspn(way, "abcdefghijklmnopqrstuvwxyz0123456789_");

    length = length < sizeof path->way ? length : sizeof path->way - 1;
    *path = (struct path){.staged_by_sender = by_sender, .staged_by_receiver = by_receiver};
    memcpy(path->way, way, length);
}

static bool wants_more(const struct transfers *all, shunt_time now)
{
    return all->tally.errors == 0 && (now < all->stop_at || all->started < all->slots);
}

static void on_receipt(shunt_call *call, shunt_status status, const shunt_bench_Receipt *receipt,
                       void *arg);
static void on_echo(shunt_call *call, shunt_status status, const shunt_bench_Transfer *echo,
                    void *arg);

static shunt_status start_call(struct transfer *flight, const shunt_bench_Transfer *request)
{
    switch (flight->all->arguments->mode) {
    case BULK_MAP:
        return shunt_bench_Bench_Map_start(flight->call, request, on_receipt, flight);
    case BULK_ECHO:
        return shunt_bench_Bench_EchoBulk_start(flight->call, request, on_echo, flight);
    default:
        return shunt_bench_Bench_Write_start(flight->call, request, on_receipt, flight);
    }
}

static void take_off(struct transfer *flight)
{
    struct transfers *all = flight->all;
    uint64_t size = all->arguments->size, offset = flight->slot * size;
    shunt_status status = SHUNT_OK;

    flight->slot = (flight->slot + all->arguments->depth) % all->slots;
    all->started++;
    if (all->arguments->verify) {
        flight->seed = all->started;
        status = pattern_fill(all->source.data + offset, size, flight->seed);
    }

    shunt_bench_Transfer request = {.data = shunt_bulk_of(all->source.data + offset, size),
                                    .buffer_id = all->buffer_id,
                                    .offset = offset,
                                    .seed = flight->seed};
    const char *why = shunt_last_error();
    if (status == SHUNT_OK) {
        flight->started_at = samples_want(&all->tally.samples) ? shunt_now() : 0;
        status = start_call(flight, &request);
        why = shunt_call_error(flight->call);
    }
    if (status == SHUNT_OK) {
        all->in_flight++;
    } else {
        all->tally.calls++;
        tally_add_error(&all->tally, status, why);
    }
}

static void land(struct transfer *flight, shunt_status status, const char *why)
{
    struct transfers *all = flight->all;
    shunt_time now = shunt_now();

    all->in_flight--;
    all->tally.calls++;
    all->tally.elapsed = now - all->started_at;
    if (flight->started_at)
        samples_add(&all->tally.samples, now - flight->started_at);
    if (status != SHUNT_OK)
        tally_add_error(&all->tally, status, why);
    if (wants_more(all, now))
        take_off(flight);
}

static shunt_status check_size(const struct transfer *flight, uint64_t size)
{
    if (size != flight->all->arguments->size)
        return shunt_error(SHUNT_DATA_LOSS, "a reply differs in size from its request");
    return SHUNT_OK;
}

static void on_receipt(shunt_call *call, shunt_status status, const shunt_bench_Receipt *receipt,
                       void *arg)
{
    struct transfer *flight = arg;

    if (status != SHUNT_OK) {
        land(flight, status, shunt_call_error(call));
        return;
    }
    note_path(&flight->all->path, receipt->way.data, receipt->staged_by_sender,
              receipt->staged_by_receiver);
    status = check_size(flight, receipt->size);
    land(flight, status, shunt_last_error());
}

static void on_echo(shunt_call *call, shunt_status status, const shunt_bench_Transfer *echo,
                    void *arg)
{
    struct transfer *flight = arg;

    if (status != SHUNT_OK) {
        land(flight, status, shunt_call_error(call));
        return;
    }

    shunt_bulk_path path = shunt_bulk_get_path(&echo->data);
    note_path(&flight->all->path, path.way, path.staged_by_sender, path.staged_by_receiver);
    status = check_size(flight, echo->data.size);
    if (status == SHUNT_OK && flight->seed != 0)
        status = pattern_check(echo->data.data, echo->data.size, flight->seed);
    land(flight, status, shunt_last_error());
}

void transfers_start(struct transfers *all, shunt_time duration)
{
    tally_restart(&all->tally);
    all->started_at = shunt_now();
    all->stop_at = all->started_at + duration;
    for (size_t i = 0; i < all->arguments->depth && all->tally.errors == 0; i++)
        take_off(&all->flights[i]);
}

void transfers_run(struct transfers *all, shunt_time duration)
{
    transfers_start(all, duration);
    while (all->in_flight > 0)
        shunt_worker_wait(shunt_channel_worker(all->channel), SHUNT_FOREVER);
}
