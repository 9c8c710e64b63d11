#include "bench/client/transfers.h"

#include <stdlib.h>

#include "bench/common/pattern.h"

enum {
    CLIENT_SEED = 1 /* of the order of its pages */
};

struct transfer {
    struct transfers *all;
    shunt_call *call;
    uint64_t payload, seed;
    shunt_time started_at; /* 0 unless it is timed */
};

static shunt_bench_Reservation shape_at(const struct bulk_workload *bulk, enum paged_ends end)
{
    shunt_bench_Reservation shape = {.memory = bulk->memory, .size = bulk->working_set};

    if (bulk->paging.page && (bulk->paging.ends == end || bulk->paging.ends == PAGED_BOTH)) {
        shape.page = bulk->paging.page;
        shape.pools = bulk->paging.pools;
        shape.value_size = bulk->size;
    }
    return shape;
}

static shunt_status reserve(struct transfers *all, shunt_channel *channel)
{
    shunt_bench_Reservation request = shape_at(all->workload, PAGED_SERVER);
    const shunt_bench_Buffer *buffer;

    all->reservation = or_exit(shunt_call_new(channel));

    shunt_status status = shunt_bench_Bench_Reserve_open(all->reservation, &request);
    if (status == SHUNT_OK)
        status = shunt_bench_Bench_Reserve_recv(all->reservation, &buffer);
    if (status != SHUNT_OK)
        return shunt_error(status, "%s: %s", shunt_status_name(status),
                           shunt_call_error(all->reservation));
    if (request.page && !buffer->is_paged)
        return shunt_error(SHUNT_UNIMPLEMENTED,
                           "the server's shunt-bench is too old to put its "
                           "buffer in pages; upgrade it, or give --paged client");
    all->buffer_id = buffer->id;
    return SHUNT_OK;
}

shunt_status transfers_init(struct transfers *all, const struct trial *trial)
{
    const struct bulk_workload *bulk = all->workload = &trial->workload->bulk;

    all->slots = or_exit(calloc(bulk->depth, sizeof *all->slots));
    all->payloads = bulk->working_set / bulk->size;
    for (size_t i = 0; i < bulk->depth; i++)
        all->slots[i] = (struct transfer){.all = all,
                                          .call = trial_call_new(trial, trial->channels[0]),
                                          .payload = i % all->payloads};

    shunt_bench_Reservation shape = shape_at(bulk, PAGED_CLIENT);
    shunt_status status = bulk->mode == BULK_WRITE ? reserve(all, trial->channels[0]) : SHUNT_OK;
    if (status == SHUNT_OK)
        status = buffer_init(&all->source, &shape, trial->arguments->gpu, CLIENT_SEED);
    return status;
}

void transfers_release(struct transfers *all, struct outcome *outcome)
{
    outcome->transfers = all->tally.calls;
    outcome->transfers_per_s = tally_rate(&all->tally);
    outcome->working_set = all->workload->working_set;
    outcome->path = all->path;
    for (size_t i = 0; i < all->workload->depth; i++)
        shunt_call_free(all->slots[i].call);
    shunt_call_free(all->reservation);
    buffer_release(&all->source);
    free(all->slots);
}

static void on_receipt(shunt_call *call, shunt_status status, const shunt_bench_Receipt *receipt,
                       void *arg);
static void on_echo(shunt_call *call, shunt_status status, const shunt_bench_Transfer *echo,
                    void *arg);

static shunt_status start_call(struct transfer *transfer, const shunt_bench_Transfer *request)
{
    switch (transfer->all->workload->mode) {
    case BULK_MAP:
        return shunt_bench_Bench_Map_start(transfer->call, request, on_receipt, transfer);
    case BULK_ECHO:
        return shunt_bench_Bench_EchoBulk_start(transfer->call, request, on_echo, transfer);
    default:
        return shunt_bench_Bench_Write_start(transfer->call, request, on_receipt, transfer);
    }
}

static void start_transfer(struct transfer *transfer)
{
    struct transfers *all = transfer->all;
    uint64_t size = all->workload->size, offset = transfer->payload * size;
    shunt_bulk data = buffer_part(&all->source, offset, size);
    shunt_status status = SHUNT_OK;

    transfer->payload = (transfer->payload + all->workload->depth) % all->payloads;
    all->started++;
    if (all->workload->verify) {
        transfer->seed = all->started;
        status = pattern_fill(data, transfer->seed);
    }

    shunt_bench_Transfer request = {
        .data = data, .buffer_id = all->buffer_id, .offset = offset, .seed = transfer->seed};
    const char *why = shunt_last_error();
    if (status == SHUNT_OK) {
        transfer->started_at = tally_begin_call(&all->tally);
        all->in_flight++; /* first, since a background channel's thread may end it at once */
        status = start_call(transfer, &request);
        if (status == SHUNT_OK)
            return;
        all->in_flight--;
        why = shunt_call_error(transfer->call);
    }
    tally_end_call(&all->tally, 0);
    tally_add_error(&all->tally, status, why);
}

static void end_transfer(struct transfer *transfer, shunt_status status, const char *why)
{
    struct transfers *all = transfer->all;

    all->in_flight--;
    tally_end_call(&all->tally, transfer->started_at);
    if (status != SHUNT_OK)
        tally_add_error(&all->tally, status, why);
    if (all->workload->computing.time > 0)
        return;
    if (!all->tally.is_stopping || (all->tally.errors == 0 && all->started < all->payloads))
        start_transfer(transfer);
    if (all->in_flight == 0)
        tally_stop(&all->tally);
}

static shunt_status check_size(const struct transfer *transfer, uint64_t size)
{
    if (size != transfer->all->workload->size)
        return shunt_error(SHUNT_DATA_LOSS, "a reply differs in size from its request");
    return SHUNT_OK;
}

static void on_receipt(shunt_call *call, shunt_status status, const shunt_bench_Receipt *receipt,
                       void *arg)
{
    struct transfer *transfer = arg;

    if (status != SHUNT_OK) {
        end_transfer(transfer, status, shunt_call_error(call));
        return;
    }
    path_set(&transfer->all->path, receipt->way.data, receipt->staged_by_sender,
             receipt->staged_by_receiver);
    status = check_size(transfer, receipt->size);
    end_transfer(transfer, status, shunt_last_error());
}

static void on_echo(shunt_call *call, shunt_status status, const shunt_bench_Transfer *echo,
                    void *arg)
{
    struct transfer *transfer = arg;

    if (status != SHUNT_OK) {
        end_transfer(transfer, status, shunt_call_error(call));
        return;
    }

    shunt_bulk_path path = shunt_bulk_get_path(&echo->data);
    path_set(&transfer->all->path, path.way, path.staged_by_sender, path.staged_by_receiver);
    status = check_size(transfer, echo->data.size);
    if (status == SHUNT_OK && transfer->seed != 0)
        status = pattern_check(echo->data, transfer->seed);
    end_transfer(transfer, status, shunt_last_error());
}

void transfers_start(struct transfers *all, shunt_time duration)
{
    tally_start(&all->tally, duration);
    for (size_t i = 0; i < all->workload->depth && all->tally.errors == 0; i++)
        start_transfer(&all->slots[i]);
}

shunt_call *transfers_start_one(struct transfers *all)
{
    start_transfer(&all->slots[0]);
    return all->slots[0].call;
}

static void run_bulk(struct trial *trial, shunt_time duration)
{
    struct transfers *all = trial->state;

    transfers_start(all, duration);
    while (all->in_flight > 0)
        shunt_worker_wait(trial->worker, SHUNT_FOREVER);
}

static shunt_status open_bulk(struct trial *trial)
{
    trial->state = or_exit(calloc(1, sizeof(struct transfers)));
    return transfers_init(trial->state, trial);
}

static void close_bulk(struct trial *trial)
{
    struct transfers *all = trial->state;

    outcome_set_calls(&trial->outcome, &all->tally);
    transfers_release(all, &trial->outcome);
    free(all);
}

const struct driver bulk_driver = {open_bulk, run_bulk, close_bulk};
