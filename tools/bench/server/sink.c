#include "bench/server/sink.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "bench/common/buffer.h"
#include "bench/common/pattern.h"

enum {
    SERVER_SEED = 2 /* of the order of its pages, which is not the client's */
};

/* It belongs to one worker. Its Reserve call holds it, and so does each Write under way. */
struct reservation {
    struct reservation *next;
    struct sink *sink;
    struct buffer buffer;
    uint64_t id, charged;
    size_t holders;
};

struct arrival {
    shunt_request *rq;
    const shunt_bench_Transfer *request;
    struct reservation *reservation; /* NULL for a mapping */
    shunt_bulk place;                /* where the bytes are to be found */
};

static void fail(shunt_request *rq, shunt_status status)
{
    shunt_request_fail(rq, status, "the server: %s", shunt_last_error());
}

static shunt_status charge(struct sink *sink, uint64_t size)
{
    uint64_t reserved = atomic_load(&sink->reserved);

    do {
        if (size > sink->max_memory - reserved)
            return shunt_error(SHUNT_RESOURCE_EXHAUSTED,
                               "a buffer of %" PRIu64 " bytes is more than the %" PRIu64
                               " that are left; raise --max-memory of `shunt-bench serve`",
                               size, sink->max_memory - reserved);
    } while (!atomic_compare_exchange_weak(&sink->reserved, &reserved, reserved + size));
    return SHUNT_OK;
}

static shunt_status allocate_within_limit(struct sink *sink, const shunt_bench_Reservation *request,
                                          struct reservation *reservation)
{
    shunt_status status = buffer_measure(request, &reservation->charged);

    if (status == SHUNT_OK)
        status = charge(sink, reservation->charged);
    if (status != SHUNT_OK)
        return status;
    status = buffer_init(&reservation->buffer, request, sink->gpu, SERVER_SEED);
    if (status != SHUNT_OK)
        atomic_fetch_sub(&sink->reserved, reservation->charged);
    return status;
}

static void let_go(struct reservation *reservation)
{
    if (--reservation->holders > 0)
        return;
    buffer_release(&reservation->buffer);
    atomic_fetch_sub(&reservation->sink->reserved, reservation->charged);
    free(reservation);
}

static void end_reservation(shunt_request *rq, void *reservation)
{
    shunt_worker *worker = shunt_request_worker(rq);
    struct reservation *first = shunt_worker_data(worker), **link = &first;

    while (*link != reservation)
        link = &(*link)->next;
    *link = (*link)->next;
    shunt_worker_set_data(worker, first);
    let_go(reservation);
    shunt_request_finish(rq);
}

void sink_reserve(shunt_request *rq, const shunt_bench_Reservation *request, void *state)
{
    struct sink *sink = state;
    shunt_worker *worker = shunt_request_worker(rq);
    struct reservation *reservation = calloc(1, sizeof *reservation);

    if (!reservation) {
        fail(rq, shunt_error(SHUNT_RESOURCE_EXHAUSTED, "out of memory"));
        return;
    }

    shunt_status status = allocate_within_limit(sink, request, reservation);
    if (status != SHUNT_OK) {
        free(reservation);
        fail(rq, status);
        return;
    }
    reservation->sink = sink;
    reservation->id = atomic_fetch_add(&sink->last_id, 1) + 1;
    reservation->holders = 1;
    reservation->next = shunt_worker_data(worker);
    shunt_worker_set_data(worker, reservation);
    shunt_request_on_cancel(rq, end_reservation, reservation);

    shunt_bench_Buffer reply = {.id = reservation->id, .is_paged = request->page > 0};
    if (shunt_bench_Bench_Reserve_write(rq, &reply) != SHUNT_OK)
        end_reservation(rq, reservation);
}

static void send_receipt(const struct arrival *arrival)
{
    shunt_bulk_path path = shunt_bulk_get_path(&arrival->request->data);
    shunt_bench_Receipt receipt = {.size = arrival->request->data.size,
                                   .way = shunt_str_of(path.way),
                                   .staged_by_sender = path.staged_by_sender,
                                   .staged_by_receiver = path.staged_by_receiver};

    if (arrival->reservation)
        shunt_bench_Bench_Write_reply(arrival->rq, &receipt);
    else
        shunt_bench_Bench_Map_reply(arrival->rq, &receipt);
}

static void on_arrived(shunt_status status, void *arg)
{
    struct arrival *arrival = arg;
    const shunt_bench_Transfer *request = arrival->request;

    if (status == SHUNT_OK && request->seed != 0)
        status = pattern_check(arrival->place, request->seed);
    if (status == SHUNT_OK)
        send_receipt(arrival);
    else
        fail(arrival->rq, status);
    if (arrival->reservation)
        let_go(arrival->reservation);
    free(arrival);
}

static void on_mapped(shunt_status status, const void *data, void *arg)
{
    struct arrival *arrival = arg;

    arrival->place = shunt_bulk_of(data, arrival->request->data.size);
    on_arrived(status, arrival);
}

static void receive(shunt_request *rq, const shunt_bench_Transfer *request,
                    struct reservation *reservation)
{
    struct arrival *arrival = malloc(sizeof *arrival);
    shunt_status status;

    if (!arrival) {
        fail(rq, shunt_error(SHUNT_RESOURCE_EXHAUSTED, "out of memory"));
        return;
    }
    *arrival = (struct arrival){.rq = rq, .request = request, .reservation = reservation};
    if (reservation) {
        arrival->place = buffer_part(&reservation->buffer, request->offset, request->data.size);
        reservation->holders++;
        status = shunt_bulk_read_start(&request->data, 0, arrival->place, on_arrived, arrival);
    } else {
        status = shunt_bulk_map_start(&request->data, on_mapped, arrival);
    }
    if (status != SHUNT_OK)
        on_arrived(status, arrival);
}

void sink_write(shunt_request *rq, const shunt_bench_Transfer *request, void *state)
{
    struct reservation *reservation = shunt_worker_data(shunt_request_worker(rq));

    (void)state;
    while (reservation && reservation->id != request->buffer_id)
        reservation = reservation->next;
    if (!reservation)
        fail(rq, shunt_error(SHUNT_NOT_FOUND, "no such buffer is reserved"));
    else if (!buffer_has_part(&reservation->buffer, request->offset, request->data.size))
        fail(rq, shunt_error(SHUNT_OUT_OF_RANGE, "its buffer has no such place for the bulk"));
    else
        receive(rq, request, reservation);
}

void sink_map(shunt_request *rq, const shunt_bench_Transfer *request, void *state)
{
    (void)state;
    receive(rq, request, NULL);
}
