#include "bulk/receipt.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/error.h"
#include "base/quantity.h"
#include "bulk/loan.h"
#include "bulk/read.h"

/* ---- Letting go ---- */

static void send_return(struct ferry *ferry, uint32_t loan)
{
    ferry_send(ferry, (struct frame_header){FRAME_RETURN, .slot = loan}, NULL, 0);
}

void receipt_decline(struct connection *connection, struct frame_header header)
{
    if (!(header.flags & FRAME_HAS_BULK))
        return;

    struct ferry *ferry = ferry_of(connection);
    if (ferry)
        send_return(ferry, header.arg);
    else
        connection_starve(connection);
}

void receipt_return_loan(struct receipt *receipt)
{
    struct ferry *ferry = receipt->ferry;

    if (!ferry)
        return;
    receipt->ferry = NULL;
    list_remove(&receipt->link);
    send_return(ferry, receipt->loan);

    struct connection *connection = ferry->connection;
    if (list_empty(&ferry->receipts) && connection->side->bulk_received)
        connection->side->bulk_received(connection);
    if (!receipt->depot->scheduler->in_round && !ferry->sender.packets.first)
        connection->outbox.lane->ops->flush(connection->outbox.lane); /* no round may come soon */
}

static void destroy(struct task *task)
{
    struct receipt *receipt = container_of(task, struct receipt, destroy);
    struct scheduler *scheduler = receipt->depot->scheduler;

    for (struct mapping *mapping = receipt->mappings, *next; mapping; mapping = next) {
        next = mapping->next;
        mapping->unmap(mapping->handle);
        free(mapping);
    }
    receipt_unland(receipt);
    receipt_return_loan(receipt);
    list_remove(&receipt->sibling);
    task_cancel(&receipt->settle);
    free(receipt->spliced);
    free(receipt->error);
    free(receipt->loss);
    free(receipt);
    scheduler_release(scheduler);
}

static void run_on_worker(struct receipt *receipt, struct task *task, bool is_owner)
{
    struct scheduler *scheduler = receipt->depot->scheduler;

    if (scheduler_inherited(scheduler))
        return;
    if (scheduler_runs_here(scheduler) ||
        (is_owner && receipt->is_thread_bound && !depot_is_closed(receipt->depot))) {
        task->run(task);
        return;
    }
    scheduler_hold(scheduler); /* the receipt may go while the post returns */
    scheduler_post(scheduler, task);
    scheduler_release(scheduler);
}

static void drop(struct receipt *receipt, bool is_on_worker)
{
    if (atomic_fetch_sub_explicit(&receipt->references, 1, memory_order_acq_rel) > 1)
        return;
    if (is_on_worker)
        destroy(&receipt->destroy);
    else
        run_on_worker(receipt, &receipt->destroy, false);
}

static void return_if_unused(struct receipt *receipt)
{
    if (receipt->is_released && receipt->users == 0)
        receipt_return_loan(receipt);
}

static void run_close(struct task *task)
{
    struct receipt *receipt = container_of(task, struct receipt, close);

    if (!receipt->is_of_stream || !receipt_is_settled(receipt))
        receipt_end_reads(receipt, SHUNT_CANCELLED);
    receipt->settled = NULL;
    drop(receipt, true);
}

void receipt_close(struct receipt *receipt)
{
    if (!receipt)
        return;
    run_on_worker(receipt, &receipt->close, true);
}

static void run_release(struct task *task)
{
    struct receipt *receipt = container_of(task, struct receipt, release);

    return_if_unused(receipt);
    drop(receipt, true);
}

void receipt_release(struct receipt *receipt)
{
    if (atomic_exchange(&receipt->is_released, true))
        return;
    receipt->references++;
    run_on_worker(receipt, &receipt->release, receipt->thread == cpu_thread());
}

void receipt_use(struct receipt *receipt)
{
    receipt->references++;
    receipt->users++;
}

/* A loan on another worker leaves a released receipt's return to its end. */
void receipt_unuse(struct receipt *receipt)
{
    receipt->users--;
    if (scheduler_runs_here(receipt->depot->scheduler))
        return_if_unused(receipt);
    drop(receipt, false);
}

void receipt_end_reads(struct receipt *receipt, shunt_status status)
{
    if (receipt->ending != SHUNT_OK)
        return;
    receipt->ending = status;
    list_for_each (link, &receipt->reads) {
        struct read *read = container_of(link, struct read, sibling);

        if (!read->is_relay)
            read_end(read, read_explain_ending(receipt));
    }
    if (!receipt_is_settled(receipt))
        receipt_settle(receipt, read_explain_ending(receipt));
}

shunt_status receipt_explain_loss(const struct receipt *receipt)
{
    if (!receipt->loss)
        return shunt_error(receipt->is_cut_off ? SHUNT_UNAVAILABLE : SHUNT_FAILED_PRECONDITION,
                           "the bulk's sender no longer lends it");
    return shunt_error(SHUNT_UNAVAILABLE, "%s", receipt->loss);
}

static void cut_off(struct receipt *receipt, const char *peer, const char *why)
{
    receipt->ferry = NULL;
    receipt->is_cut_off = true;
    if (asprintf(&receipt->loss, "the connection to %s was lost before its bulk had been read: %s",
                 peer, why) < 0)
        receipt->loss = NULL;
    list_for_each (link, &receipt->reads)
        read_end(container_of(link, struct read, sibling), receipt_explain_loss(receipt));
    if (!receipt_is_settled(receipt))
        receipt_settle(receipt, receipt_explain_loss(receipt));
}

void receipts_cut_off(struct ferry *ferry, const char *peer, const char *why)
{
    for (struct list *link; (link = list_pop(&ferry->receipts));)
        cut_off(container_of(link, struct receipt, link), peer, why);
}

/* ---- Opening ---- */

static shunt_status refuse_table(const shunt_message_type *type)
{
    return shunt_error(SHUNT_INVALID_ARGUMENT, "cannot decode %s: its list of bulk is malformed",
                       type->name);
}

static bool read_table(struct receipt *receipt, const uint8_t *entry)
{
    for (size_t i = 0; i < receipt->state.count; i++, entry += BULK_TABLE_ENTRY) {
        struct attachment *attachment = &receipt->attachments[i];

        *attachment = (struct attachment){.place = shunt_load32(entry),
                                          .position = receipt->size,
                                          .size = shunt_load64(entry + sizeof(uint32_t))};
        if (attachment->size == 0 || attachment->size > INT64_MAX - receipt->size)
            return false;
        receipt->size += attachment->size;
    }
    return true;
}

static shunt_status check_bulk_size(const struct receipt *receipt, const shunt_message_type *type,
                                    uint64_t size)
{
    if (size <= receipt->max_bulk)
        return SHUNT_OK;
    return shunt_error(SHUNT_RESOURCE_EXHAUSTED,
                       "a %s with %" PRIu64 " bytes of bulk is past its receiver's limit of %s; "
                       "raise SHUNT_MAX_BULK there, or use SHUNT_DELIVER_SIZES",
                       type->name, size, quantity_text(BYTES, (int64_t)receipt->max_bulk).text);
}

static shunt_status plan_landing(struct receipt *receipt, const struct connection *connection,
                                 const shunt_message_type *type)
{
    shunt_status status =
        codec_splice(type, &receipt->state, connection->terms.max_message, &receipt->spliced);
    uint64_t of_bulk = 0;

    for (size_t i = 0; i < receipt->state.count && status == SHUNT_OK; i++) {
        const struct attachment *attachment = &receipt->attachments[i];

        if (!attachment->is_bulk || !receipt->is_sizes_only)
            receipt->landing_size += attachment->size;
        if (attachment->is_bulk && !receipt->is_sizes_only)
            of_bulk += attachment->size;
    }
    return status == SHUNT_OK ? check_bulk_size(receipt, type, of_bulk) : status;
}

static struct receipt *make(struct depot *depot, const struct opened_envelope *opened,
                            size_t table_size, size_t count)
{
    struct receipt *receipt = malloc(sizeof *receipt + count * sizeof(struct attachment));

    if (!receipt)
        return NULL;
    *receipt = (struct receipt){
        .state = {opened->message + table_size, opened->message_size - table_size,
                  receipt->attachments, count},
        .depot = depot,
        .thread = cpu_thread(),
        .read_timeout = SHUNT_FOREVER,
        .read_deadline = SHUNT_FOREVER,
        .references = 1,
        .path.way = "",
        .release.run = run_release,
        .close.run = run_close,
        .destroy.run = destroy,
    };
    list_init(&receipt->reads);
    scheduler_hold(depot->scheduler);
    return receipt;
}

static shunt_status take_loan(struct receipt *receipt, struct connection *connection, uint32_t loan,
                              const uint8_t *table, const shunt_message_type *type)
{
    receipt->ferry = ferry_of(connection);
    if (!receipt->ferry) {
        connection_starve(connection);
        return error_no_memory();
    }
    receipt->loan = loan;
    receipt->has_devices = shunt_load32(table + sizeof(uint32_t)) & BULK_HAS_DEVICES;
    list_append(&receipt->ferry->receipts, &receipt->link);
    return read_table(receipt, table + BULK_TABLE_HEAD) ? plan_landing(receipt, connection, type)
                                                        : refuse_table(type);
}

shunt_status receipt_open(struct connection *connection, struct frame_header header,
                          const struct opened_envelope *opened, const shunt_message_type *type,
                          bool is_sizes_only, struct receipt **made)
{
    bool has_table = header.flags & FRAME_HAS_BULK;
    size_t count =
        has_table && opened->message_size >= BULK_TABLE_HEAD ? shunt_load32(opened->message) : 0;
    size_t table_size = has_table ? BULK_TABLE_HEAD + count * BULK_TABLE_ENTRY : 0;
    bool fits = table_size <= opened->message_size;
    struct receipt *receipt = fits ? make(connection->depot, opened, table_size, count) : NULL;

    if (!receipt) {
        receipt_decline(connection, header);
        return fits ? error_no_memory() : refuse_table(type);
    }
    receipt->is_sizes_only = is_sizes_only;
    receipt->max_bulk = connection->max_bulk;

    shunt_status status =
        has_table ? take_loan(receipt, connection, header.arg, opened->message, type) : SHUNT_OK;
    if (status != SHUNT_OK) {
        destroy(&receipt->destroy);
        return status;
    }
    receipt->is_settled = receipt->landing_size == 0;
    *made = receipt;
    return SHUNT_OK;
}

shunt_status receipt_decode(struct receipt *receipt, const shunt_message_type *type, size_t budget,
                            struct shunt_arena *arena, const void **message)
{
    struct shunt_bulk_state *state = &receipt->state;

    if (receipt->status != SHUNT_OK)
        return shunt_error(receipt->status, "%s",
                           receipt->error ? receipt->error : "out of memory");

    shunt_status status = codec_decode_within(type, state->message, state->message_size, budget,
                                              state, arena, message);
    if (status != SHUNT_OK)
        return status;
    if (receipt->is_sizes_only)
        codec_attach_absent(type, (void *)*message, state);
    else if (receipt->size + state->message_size > receipt->max_bulk)
        status = check_bulk_size(receipt, type, codec_bulk_size(type, *message));
    return status;
}

shunt_status receipt_check(const struct receipt *receipt, uint64_t position, uint64_t size)
{
    if (scheduler_inherited(receipt->depot->scheduler))
        return error_inherited();
    if (receipt->is_released)
        return shunt_error(SHUNT_FAILED_PRECONDITION, "the bulk has been released");
    if (position > receipt->size || size > receipt->size - position)
        return shunt_error(SHUNT_OUT_OF_RANGE, "the bulk is larger than what was received");
    return SHUNT_OK;
}
