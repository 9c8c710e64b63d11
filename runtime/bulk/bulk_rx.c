#include "bulk/bulk_rx.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/error.h"
#include "base/quantity.h"
#include "bulk/bulk_read.h"
#include "bulk/bulk_tx.h"
#include "sched/owner.h"

/* ---- Letting go ---- */

static void send_return(struct bulk_conn *bulk_conn, uint32_t loan_id)
{
    bulk_conn_send(bulk_conn, (struct frame_header){FRAME_RETURN, .slot = loan_id}, NULL, 0);
}

void bulk_rx_decline(struct connection *connection, struct frame_header header)
{
    if (!(header.flags & FRAME_HAS_BULK))
        return;

    struct bulk_conn *bulk_conn = bulk_conn_of(connection);
    if (bulk_conn)
        send_return(bulk_conn, header.arg);
    else
        connection_fail_no_memory(connection);
}

void bulk_rx_return(struct bulk_rx *rx)
{
    struct bulk_conn *bulk_conn = rx->bulk_conn;

    if (rx->memory != MEMORY_HELD)
        return;
    rx->memory = MEMORY_RETURNED;
    list_remove(&rx->link);
    send_return(bulk_conn, rx->loan_id);

    struct connection *connection = bulk_conn->connection;
    if (list_empty(&bulk_conn->rxs) && connection->side->bulk_received)
        connection->side->bulk_received(connection);
    if (!rx->bulk_worker->scheduler->in_round && !bulk_conn->sendq.bufs.first)
        connection->outbox.lane->ops->flush(connection->outbox.lane); /* no round may come soon */
}

static void destroy(struct task *task)
{
    struct bulk_rx *rx = container_of(task, struct bulk_rx, destroy);
    struct scheduler *scheduler = rx->bulk_worker->scheduler;

    for (struct mapping *mapping = rx->mappings, *next; mapping; mapping = next) {
        next = mapping->next;
        mapping->unmap(mapping->handle);
        free(mapping);
    }
    bulk_rx_drop_prefetch(rx);
    bulk_rx_return(rx);
    list_remove(&rx->sibling);
    task_cancel(&rx->settle);
    free(rx->spliced);
    free(rx->error);
    free(rx->loss);
    free(rx);
    scheduler_release(scheduler);
}

static void run_on_worker(struct bulk_rx *rx, struct task *task, bool is_owner)
{
    struct scheduler *scheduler = rx->bulk_worker->scheduler;

    if (scheduler_inherited(scheduler))
        return;
    if (scheduler_runs_here(scheduler)) {
        task->run(task);
        return;
    }
    scheduler_hold(scheduler); /* the bulk_rx may go meanwhile */
    if (rx->is_thread_bound && (is_owner || scheduler->is_shared) && owner_try_acquire(scheduler)) {
        task->run(task);
        owner_release(scheduler);
    } else {
        scheduler_post(scheduler, task);
    }
    scheduler_release(scheduler);
}

static void drop(struct bulk_rx *rx, bool is_on_worker)
{
    if (atomic_fetch_sub_explicit(&rx->references, 1, memory_order_acq_rel) > 1)
        return;
    if (is_on_worker)
        destroy(&rx->destroy);
    else
        run_on_worker(rx, &rx->destroy, false);
}

static void return_if_unused(struct bulk_rx *rx)
{
    if (rx->is_released && rx->users == 0)
        bulk_rx_return(rx);
}

/* Its sender has no say in how long a third party takes. */
static void uncharge_if_forwarded(struct bulk_rx *rx)
{
    if (rx->is_closed && rx->users > 0 && rx->echoes == 0)
        quota_claim_forward(&rx->claim);
}

static void run_close(struct task *task)
{
    struct bulk_rx *rx = container_of(task, struct bulk_rx, close);

    if (!rx->is_of_stream || !bulk_rx_is_settled(rx))
        bulk_rx_end_reads(rx, SHUNT_CANCELLED);
    rx->settled = NULL;
    rx->is_closed = true;
    uncharge_if_forwarded(rx);
    drop(rx, true);
}

void bulk_rx_close(struct bulk_rx *rx)
{
    if (!rx)
        return;
    run_on_worker(rx, &rx->close, true);
}

static void run_release(struct task *task)
{
    struct bulk_rx *rx = container_of(task, struct bulk_rx, release);

    return_if_unused(rx);
    drop(rx, true);
}

void bulk_rx_release(struct bulk_rx *rx)
{
    if (atomic_exchange(&rx->is_released, true))
        return;
    rx->references++;
    run_on_worker(rx, &rx->release, rx->thread == cpu_thread());
}

void bulk_rx_use(struct bulk_rx *rx)
{
    rx->references++;
    rx->users++;
}

/* A bulk_tx on another worker leaves a released bulk_rx's return to its end. */
void bulk_rx_unuse(struct bulk_rx *rx)
{
    rx->users--;
    if (scheduler_runs_here(rx->bulk_worker->scheduler)) {
        return_if_unused(rx);
        uncharge_if_forwarded(rx);
    }
    drop(rx, false);
}

void bulk_rx_end_reads(struct bulk_rx *rx, shunt_status status)
{
    if (rx->ending != SHUNT_OK)
        return;
    rx->ending = status;
    list_for_each (link, &rx->reads) {
        struct bulk_read *read = container_of(link, struct bulk_read, sibling);

        if (!read->is_forwarded)
            bulk_read_end(read, bulk_read_explain_ending(rx));
    }
    if (!bulk_rx_is_settled(rx))
        bulk_rx_settle(rx, bulk_read_explain_ending(rx));
}

shunt_status bulk_rx_explain_loss(const struct bulk_rx *rx)
{
    if (!rx->loss)
        return shunt_error(rx->memory == MEMORY_LOST ? SHUNT_UNAVAILABLE
                                                     : SHUNT_FAILED_PRECONDITION,
                           "the bulk's sender no longer lends it");
    return shunt_error(SHUNT_UNAVAILABLE, "%s", rx->loss);
}

static void cut_off(struct bulk_rx *rx, const char *peer, const char *why)
{
    rx->memory = MEMORY_LOST;
    if (asprintf(&rx->loss, "the connection to %s was lost before its bulk had been read: %s", peer,
                 why) < 0)
        rx->loss = NULL;
    list_for_each (link, &rx->reads)
        bulk_read_end(container_of(link, struct bulk_read, sibling), bulk_rx_explain_loss(rx));
    if (!bulk_rx_is_settled(rx))
        bulk_rx_settle(rx, bulk_rx_explain_loss(rx));
}

void bulk_rx_cut_off(struct bulk_conn *bulk_conn, const char *peer, const char *why)
{
    for (struct list *link; (link = list_pop(&bulk_conn->rxs));)
        cut_off(container_of(link, struct bulk_rx, link), peer, why);
}

/* ---- Opening ---- */

static shunt_status refuse_table(const shunt_message_type *type)
{
    return shunt_error(SHUNT_INVALID_ARGUMENT, "cannot decode %s: its list of bulk is malformed",
                       type->name);
}

static bool read_table(struct bulk_rx *rx, const uint8_t *entry)
{
    for (size_t i = 0; i < rx->state.count; i++, entry += BULK_TABLE_ENTRY) {
        struct attachment *attachment = &rx->attachments[i];

        *attachment = (struct attachment){.place = shunt_load32(entry),
                                          .position = rx->size,
                                          .size = shunt_load64(entry + sizeof(uint32_t))};
        if (attachment->size == 0 || attachment->size > INT64_MAX - rx->size)
            return false;
        rx->size += attachment->size;
    }
    return true;
}

static shunt_status check_bulk_size(const struct bulk_rx *rx, const shunt_message_type *type,
                                    uint64_t size)
{
    if (size <= rx->max_bulk)
        return SHUNT_OK;
    return shunt_error(SHUNT_RESOURCE_EXHAUSTED,
                       "a %s with %" PRIu64 " bytes of bulk is past its receiver's limit of %s; "
                       "raise SHUNT_MAX_BULK there, or use SHUNT_DELIVER_SIZES",
                       type->name, size, quantity_text(BYTES, (int64_t)rx->max_bulk).text);
}

static shunt_status plan_prefetch(struct bulk_rx *rx, const struct connection *connection,
                                  const shunt_message_type *type)
{
    shunt_status status =
        codec_splice(type, &rx->state, connection->params.max_message, &rx->spliced);
    uint64_t of_bulk = 0;

    for (size_t i = 0; i < rx->state.count && status == SHUNT_OK; i++) {
        const struct attachment *attachment = &rx->attachments[i];

        if (!attachment->is_bulk || !rx->is_sizes_only)
            rx->prefetch_size += attachment->size;
        if (attachment->is_bulk && !rx->is_sizes_only)
            of_bulk += attachment->size;
    }
    return status == SHUNT_OK ? check_bulk_size(rx, type, of_bulk) : status;
}

static struct bulk_rx *make(struct bulk_worker *bulk_worker, const struct opened_envelope *opened,
                            size_t table_size, size_t count)
{
    struct bulk_rx *rx = malloc(sizeof *rx + count * sizeof(struct attachment));

    if (!rx)
        return NULL;
    *rx = (struct bulk_rx){
        .state = {opened->message + table_size, opened->message_size - table_size, rx->attachments,
                  count},
        .bulk_worker = bulk_worker,
        .thread = cpu_thread(),
        .read_timeout = SHUNT_FOREVER,
        .read_deadline = SHUNT_FOREVER,
        .references = 1,
        .path.way = "",
        .release.run = run_release,
        .close.run = run_close,
        .destroy.run = destroy,
    };
    list_init(&rx->reads);
    scheduler_hold(bulk_worker->scheduler);
    return rx;
}

static shunt_status take_table(struct bulk_rx *rx, struct connection *connection, uint32_t loan_id,
                               const uint8_t *table, const shunt_message_type *type)
{
    rx->bulk_conn = bulk_conn_of(connection);
    if (!rx->bulk_conn) {
        connection_fail_no_memory(connection);
        return error_no_memory();
    }
    rx->memory = MEMORY_HELD;
    rx->loan_id = loan_id;
    rx->has_devices = shunt_load32(table + sizeof(uint32_t)) & BULK_HAS_DEVICES;
    list_append(&rx->bulk_conn->rxs, &rx->link);
    return read_table(rx, table + BULK_TABLE_HEAD) ? plan_prefetch(rx, connection, type)
                                                   : refuse_table(type);
}

/* With no quota to wait for, room for values that rode in the message is taken at decoding. */
static shunt_status plan_delivery(struct bulk_rx *rx, const shunt_message_type *type,
                                  shunt_bytes message, unsigned delivery)
{
    shunt_status status = bulk_rx_plan_room(rx, type, message);

    if (rx->allocator.alloc && (rx->share || rx->prefetch_size > 0)) {
        rx->prefetch_size = rx->room_size;
        for (size_t i = 0; i < rx->state.count; i++)
            rx->prefetch_size += rx->attachments[i].is_bulk ? 0 : rx->attachments[i].size;
    }
    if (delivery & DELIVERY_CLAIMED)
        rx->prefetch_size += rx->claimed_for_message = FRAME_HEADER_SIZE + message.size;
    rx->prefetch = rx->prefetch_size > 0 ? PREFETCH_PENDING : PREFETCH_DONE;
    return status;
}

shunt_status bulk_rx_open(struct connection *connection, struct frame_header header,
                          const struct opened_envelope *opened, const shunt_message_type *type,
                          struct delivery delivery, struct bulk_rx **made)
{
    bool has_table = header.flags & FRAME_HAS_BULK;
    size_t count =
        has_table && opened->message_size >= BULK_TABLE_HEAD ? shunt_load32(opened->message) : 0;
    size_t table_size = has_table ? BULK_TABLE_HEAD + count * BULK_TABLE_ENTRY : 0;
    bool fits = table_size <= opened->message_size;
    struct bulk_rx *rx = fits ? make(connection->bulk_worker, opened, table_size, count) : NULL;

    if (!rx) {
        bulk_rx_decline(connection, header);
        return fits ? error_no_memory() : refuse_table(type);
    }
    rx->is_sizes_only = delivery.flags & DELIVERY_SIZES;
    rx->max_bulk = connection->max_bulk;
    rx->share = connection->share;
    if ((delivery.flags & DELIVERY_ALLOCATED) && !rx->is_sizes_only)
        rx->allocator = *delivery.allocator;

    shunt_bytes message = {rx->state.message, rx->state.message_size};
    shunt_status status =
        has_table ? take_table(rx, connection, header.arg, opened->message, type) : SHUNT_OK;
    if (status == SHUNT_OK)
        status = plan_delivery(rx, type, message, delivery.flags);
    if (status != SHUNT_OK) {
        destroy(&rx->destroy);
        return status;
    }
    *made = rx;
    return SHUNT_OK;
}

shunt_status bulk_rx_decode(struct bulk_rx *rx, const shunt_message_type *type, size_t budget,
                            struct shunt_arena *arena, const void **message)
{
    struct shunt_bulk_state *state = &rx->state;

    if (rx->prefetch == PREFETCH_FAILED)
        return shunt_error(rx->status, "%s", rx->error ? rx->error : "out of memory");

    shunt_status status = codec_decode_within(type, state->message, state->message_size, budget,
                                              state, arena, message);
    if (status != SHUNT_OK)
        return status;
    if (rx->is_sizes_only)
        codec_attach_absent(type, (void *)*message, state);
    else if (rx->size + state->message_size > rx->max_bulk)
        status = check_bulk_size(rx, type, codec_bulk_size(type, *message));
    if (status == SHUNT_OK && rx->allocator.alloc)
        status = bulk_rx_move_inline(rx, type, (void *)*message);
    return status;
}

shunt_status bulk_rx_check(const struct bulk_rx *rx, uint64_t position, uint64_t size)
{
    if (scheduler_inherited(rx->bulk_worker->scheduler))
        return error_inherited();
    if (rx->is_released)
        return shunt_error(SHUNT_FAILED_PRECONDITION, "the bulk has been released");
    if (position > rx->size || size > rx->size - position)
        return shunt_error(SHUNT_OUT_OF_RANGE, "the bulk is larger than what was received");
    return SHUNT_OK;
}
