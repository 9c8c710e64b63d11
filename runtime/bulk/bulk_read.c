#include "bulk/bulk_read.h"

#include <inttypes.h>

#include "base/error.h"
#include "codec/bulk.h"
#include "memory/copy.h"
#include "sched/burst.h"
#include "sched/owner.h"

static struct scheduler *scheduler_of(const struct bulk_read *read)
{
    return read->rx->bulk_worker->scheduler;
}

struct bulk_read *bulk_read_new(struct bulk_rx *rx, uint64_t position)
{
    struct bulk_read *read = malloc(sizeof *read);

    if (!read)
        return NULL;
    *read = (struct bulk_read){.rx = rx, .position = position};
    bulk_rx_use(rx);
    return read;
}

void bulk_read_free(struct bulk_read *read)
{
    if (!read)
        return;
    layout_release(&read->into);
    fences_release(&read->fences);
    bulk_rx_unuse(read->rx);
    gaps_release(&read->gaps);
    free(read->local);
    free(read->error);
    free(read);
}

/* ---- Ending ---- */

static void call_back(struct task *task)
{
    struct bulk_read *read = container_of(task, struct bulk_read, task);

    if (read->status != SHUNT_OK)
        shunt_error(read->status, "%s", read->error ? read->error : "out of memory");
    if (read->on_mapped)
        read->on_mapped(read->status, read->status == SHUNT_OK ? read->view : NULL, read->arg);
    else
        read->on_read(read->status, read->arg);
    if (read->is_programs)
        scheduler_of(read)->callback_count--;
    if (read->is_programs && !read->rx->is_thread_bound)
        read->rx->bulk_worker->reads_from_anywhere--;
    bulk_read_free(read);
}

void bulk_read_end(struct bulk_read *read, shunt_status status)
{
    read->status = status;
    read->error = status == SHUNT_OK ? NULL : strdup(shunt_last_error());
    rx_proto_abandon(read);
    device_job_cancel(&read->wait);
    timer_stop(&read->timer);
    list_remove(&read->sibling);
    read->task.run = call_back;
    scheduler_defer(scheduler_of(read), &read->task);
}

shunt_status bulk_read_explain_ending(const struct bulk_rx *rx)
{
    return shunt_error(rx->ending, "%s before the bulk had been read",
                       rx->ending == SHUNT_ABORTED ? "the sender's call ended"
                                                   : "the call ended at this end");
}

static void time_out(struct timer *timer)
{
    bulk_read_end(
        container_of(timer, struct bulk_read, timer),
        shunt_error(SHUNT_DEADLINE_EXCEEDED,
                    "the bulk was not read within its call's timeout or by its deadline"));
}

/* ---- Bytes that are here ---- */

static shunt_status copy_local(const struct bulk_read *read, const uint8_t *bytes)
{
    static const struct run heap;
    struct layout source = {0};
    shunt_status status = layout_append(&source, &heap, (uintptr_t)bytes, read->into.size);

    if (status == SHUNT_OK)
        status = copy_layout(&read->into, &source, 0);
    layout_release(&source);
    return status;
}

/* It fills one value, and so has one event at most. */
static void *event_of(const struct bulk_read *read)
{
    for (size_t i = 0; i < read->into.run_count; i++)
        if (read->into.runs[i].ready)
            return read->into.runs[i].ready;
    return NULL;
}

static shunt_status keep_view(struct bulk_read *read)
{
    struct mapping *mapping = malloc(sizeof *mapping);

    if (!mapping)
        return error_no_memory();
    *mapping = (struct mapping){read->rx->mappings, free, read->local};
    read->rx->mappings = mapping;
    read->local = NULL;
    return SHUNT_OK;
}

/* ---- Starting ---- */

static void proceed(struct bulk_read *read)
{
    if (read->local)
        bulk_read_end(read, read->on_mapped ? keep_view(read) : copy_local(read, read->local));
    else if (bulk_read_size(read) == 0)
        bulk_read_end(read, SHUNT_OK);
    else if (read->rx->memory != MEMORY_HELD)
        bulk_read_end(read, bulk_rx_explain_loss(read->rx));
    else
        rx_proto_begin(read);
}

static void on_ready(struct device_job *job, shunt_status status)
{
    struct bulk_read *read = container_of(job, struct bulk_read, wait);

    if (status == SHUNT_OK)
        proceed(read);
    else
        bulk_read_end(read, status);
}

static void begin(struct task *task)
{
    struct bulk_read *read = container_of(task, struct bulk_read, task);
    struct bulk_rx *rx = read->rx;
    struct scheduler *scheduler = scheduler_of(read);
    void *event = event_of(read);

    if (rx->ending != SHUNT_OK && !read->is_forwarded && !read->local && bulk_read_size(read) > 0) {
        bulk_read_end(read, rx->memory == MEMORY_LOST ? bulk_rx_explain_loss(rx)
                                                      : bulk_read_explain_ending(rx));
        return;
    }
    list_append(&rx->reads, &read->sibling);
    if ((rx->read_timeout & rx->read_deadline) != SHUNT_FOREVER &&
        !bulk_worker_is_closed(rx->bulk_worker)) {
        read->timer.fire = time_out;
        timer_start_at(
            scheduler, &read->timer,
            time_min(time_add(scheduler_now(scheduler), rx->read_timeout), rx->read_deadline));
    }

    shunt_status status = SHUNT_OK;
    read->wait.done = on_ready;
    if (event && !bulk_worker_is_closed(rx->bulk_worker) &&
        (status = device_job_await(rx->bulk_worker, &read->wait, event)) == SHUNT_OK)
        return;
    on_ready(&read->wait, status == SHUNT_OK ? fences_await(&read->into) : status);
}

void bulk_read_start(struct bulk_read *read)
{
    struct scheduler *scheduler = scheduler_of(read);

    read->task.run = begin;
    if (scheduler_runs_here(scheduler)) {
        begin(&read->task);
        return;
    }
    scheduler_hold(scheduler); /* the read may go while the post returns */
    scheduler_post(scheduler, &read->task);
    scheduler_release(scheduler);
}

/* ---- For programs ---- */

shunt_status bulk_read_check(const shunt_bulk *from, uint64_t offset, const shunt_bulk *into)
{
    if (!bulk_is_consistent(from) || !bulk_is_consistent(into))
        return shunt_error(SHUNT_INVALID_ARGUMENT, "a bulk's size is not the sum of its segments");
    if (into->size && !into->segment_count && !into->data)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "the memory to read bulk into is NULL");
    if (offset > from->size || into->size > from->size - offset)
        return shunt_error(SHUNT_OUT_OF_RANGE,
                           "cannot read %" PRIu64 " bytes at offset %" PRIu64
                           " of a value of %" PRIu64,
                           into->size, offset, from->size);
    return SHUNT_OK;
}

/* It counts before the check, so that whoever sets the flag sees one or the other. */
static bool admit(struct bulk_worker *bulk_worker)
{
    bulk_worker->reads_from_anywhere++;
    if (!bulk_worker->refuses_reads)
        return true;
    bulk_worker->reads_from_anywhere--;
    return false;
}

/* Outside a round, its first pulls leave at once. A read that is refused is freed. */
static shunt_status start_for_program(struct bulk_read *read)
{
    if (!read->rx->is_thread_bound && !admit(read->rx->bulk_worker)) {
        bulk_read_free(read);
        return shunt_error(SHUNT_UNAVAILABLE, "the server stopped before the bulk had been read");
    }

    struct scheduler *scheduler = scheduler_of(read);
    bool is_visiting = owner_try_visit(scheduler);

    read->is_programs = true;
    scheduler->callback_count++;
    bulk_read_start(read);
    if (!is_visiting)
        return SHUNT_OK;
    if (list_linked(&read->turn))
        rx_proto_run_advance(&read->bulk_conn->advance);
    burst_flush(scheduler, scheduler_now(scheduler));
    owner_release(scheduler);
    return SHUNT_OK;
}

static shunt_status make_for_program(const shunt_bulk *value, uint64_t offset,
                                     struct bulk_read **read)
{
    struct bulk_rx *rx = bulk_rx_of(value);

    *read = NULL;
    if (!rx || !rx->is_sizes_only)
        return shunt_error(
            SHUNT_FAILED_PRECONDITION,
            "only a value that was delivered as SHUNT_DELIVER_SIZES is read or mapped "
            "with a callback; for this one the plain form does not wait for a peer");

    shunt_status status = bulk_is_remote(value) ? bulk_rx_check(rx, value->position, value->size)
                                                : bulk_rx_check(rx, 0, 0);
    if (status == SHUNT_OK && !(*read = bulk_read_new(rx, value->position + offset)))
        return error_no_memory();
    return status;
}

/* The message may go before `into` is ready, so the bytes wait in a copy. */
static shunt_status prepare(struct bulk_read *read, const shunt_bulk *from, uint64_t offset,
                            const shunt_bulk *into)
{
    shunt_status status = layout_add_value(&read->into, into);

    if (status == SHUNT_OK)
        status = fences_capture(&read->fences, &read->into);
    if (status != SHUNT_OK || bulk_is_remote(from) || into->size == 0)
        return status;

    const uint8_t *bytes = (const uint8_t *)from->data + offset;
    if (!event_of(read)) {
        status = copy_local(read, bytes);
        layout_release(&read->into);
        return status;
    }
    read->local = malloc(into->size);
    if (!read->local)
        return error_no_memory();
    memcpy(read->local, bytes, into->size);
    return SHUNT_OK;
}

shunt_status shunt_bulk_read_start(const shunt_bulk *from, uint64_t offset, shunt_bulk into,
                                   shunt_bulk_read_fn fn, void *arg)
{
    struct bulk_read *read = NULL;
    shunt_status status = fn ? bulk_read_check(from, offset, &into)
                             : shunt_error(SHUNT_INVALID_ARGUMENT, "a read needs a callback");

    if (status == SHUNT_OK)
        status = make_for_program(from, offset, &read);
    if (!read || (status = prepare(read, from, offset, &into)) != SHUNT_OK) {
        bulk_read_free(read);
        return status;
    }
    read->on_read = fn;
    read->arg = arg;
    return start_for_program(read);
}

/* A value that rode in its message gets a view that outlasts the message as any other does. */
static bool copy_for_view(struct bulk_read *read, const shunt_bulk *value)
{
    size_t alignment = bulk_alignment(value->size);

    read->local = aligned_alloc(alignment, (value->size + alignment - 1) & ~(alignment - 1));
    if (read->local)
        read->view = memcpy(read->local, value->data, value->size);
    return read->local != NULL;
}

shunt_status shunt_bulk_map_start(const shunt_bulk *bulk, shunt_bulk_map_fn fn, void *arg)
{
    struct bulk_read *read = NULL;
    shunt_status status = fn ? make_for_program(bulk, 0, &read)
                             : shunt_error(SHUNT_INVALID_ARGUMENT, "a mapping needs a callback");

    if (!read)
        return status;
    read->map_size = bulk_is_remote(bulk) ? bulk->size : 0;
    read->view = "";
    if (bulk->data && bulk->size && !copy_for_view(read, bulk)) {
        bulk_read_free(read);
        return error_no_memory();
    }
    read->on_mapped = fn;
    read->arg = arg;
    return start_for_program(read);
}

void shunt_bulk_release(const shunt_bulk *bulk)
{
    if (bulk_rx_of(bulk))
        bulk_rx_release(bulk_rx_of(bulk));
}

shunt_bulk_path shunt_bulk_get_path(const shunt_bulk *bulk)
{
    const struct bulk_rx *rx = bulk_rx_of(bulk);

    if (rx && (!bulk->data || (bulk_rx_holds(rx, bulk->data) &&
                               (const uint8_t *)bulk->data < rx->room + rx->inline_at)))
        return rx->path;
    return (shunt_bulk_path){.way = "message"};
}
