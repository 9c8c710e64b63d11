#include "bulk/loan.h"

#include "base/error.h"
#include "bulk/lender.h"
#include "bulk/receipt.h"
#include "memory/kinds.h"

enum {
    GATHERED_MAX = 64 /* values up to this size cost less to copy than to lend one by one */
};

/* The receipt that must be held for the sake of a value, if any. */
static struct receipt *keeper_of(const shunt_bulk *value)
{
    struct receipt *receipt = receipt_of(value);

    return receipt && (bulk_is_remote(value) || receipt_has_landed(receipt, value->data)) ? receipt
                                                                                          : NULL;
}

/* A value that lies in a received message is copied because that message may go first. */
static bool is_always_copied(const shunt_bulk *value)
{
    return (value->state || value->size <= GATHERED_MAX) && value->data && !value->segment_count &&
           !keeper_of(value) && memory_is_at_hand(value);
}

static shunt_status keep(struct loan *loan, struct receipt *receipt)
{
    for (size_t i = loan->kept_count; i > 0; i--)
        if (loan->kept[i - 1] == receipt)
            return SHUNT_OK;

    struct receipt **kept = realloc(loan->kept, (loan->kept_count + 1) * sizeof *kept);
    if (!kept)
        return error_no_memory();
    loan->kept = kept;
    kept[loan->kept_count++] = receipt;
    receipt_use(receipt);
    return SHUNT_OK;
}

/* A thread that waits on one worker progresses no other. */
static shunt_status check_relay(const struct receipt *from, const shunt_bulk *value,
                                const struct scheduler *awaited)
{
    struct scheduler *source = from->depot->scheduler;

    if (awaited && awaited != source &&
        (scheduler_runs_here(source) || (from->is_thread_bound && from->thread == cpu_thread())))
        return shunt_error(SHUNT_FAILED_PRECONDITION,
                           "bulk that has not been read cannot be forwarded by a call that waits, "
                           "since nobody would progress the worker that it came by; read it first, "
                           "let the two share a worker, or use the form with a callback");
    return receipt_check(from, value->position, value->size);
}

static shunt_status add_value(struct loan *loan, const shunt_bulk *value,
                              const struct scheduler *awaited, uint8_t **copies)
{
    struct receipt *keeper = keeper_of(value);
    shunt_status status = keeper ? keep(loan, keeper) : SHUNT_OK;

    if (status != SHUNT_OK)
        return status;
    if (keeper && bulk_is_remote(value)) {
        status = check_relay(keeper, value, awaited);
        return status != SHUNT_OK
                   ? status
                   : layout_append(&loan->layout, &(struct run){.remote = value->state},
                                   value->position, value->size);
    }
    if (!is_always_copied(value))
        return layout_add_value(&loan->layout, value);

    uint8_t *copy = *copies;
    *copies = mempcpy(copy, value->data, value->size);
    return layout_add(&loan->layout, copy, value->size, NULL);
}

static void write_table(const struct loan *loan, const struct shunt_detacher *detacher,
                        uint8_t *message)
{
    uint8_t *out = message - detacher->count * BULK_TABLE_ENTRY;

    shunt_store32(out - BULK_TABLE_HEAD, (uint32_t)detacher->count);
    shunt_store32(out - sizeof(uint32_t), loan->layout.has_devices ? BULK_HAS_DEVICES : 0);
    for (size_t i = 0; i < detacher->count; i++, out += BULK_TABLE_ENTRY) {
        shunt_store32(out, (uint32_t)(detacher->values[i].place - message));
        shunt_store64(out + sizeof(uint32_t), detacher->values[i].value->size);
    }
}

shunt_status loan_new(const struct shunt_detacher *detacher, const struct scheduler *awaited,
                      uint8_t *message, struct loan **made)
{
    shunt_status status = SHUNT_OK;
    size_t copied = 0;

    for (size_t i = 0; i < detacher->count; i++)
        if (is_always_copied(detacher->values[i].value))
            copied += detacher->values[i].value->size;

    struct loan *loan = malloc(sizeof *loan + copied);
    if (!loan)
        return error_no_memory();
    *loan = (struct loan){.small_size = copied};

    uint8_t *copies = loan->small_values;
    for (size_t i = 0; i < detacher->count && status == SHUNT_OK; i++)
        status = add_value(loan, detacher->values[i].value, awaited, &copies);
    if (status != SHUNT_OK) {
        loan_free(loan);
        return status;
    }
    write_table(loan, detacher, message);
    *made = loan;
    return SHUNT_OK;
}

bool loan_post(struct loan *loan, struct connection *connection, struct packet *packet)
{
    struct ferry *ferry = ferry_of(connection);

    loan_withdraw(loan);
    shunt_store32(packet->bytes + offsetof(struct frame_header, arg), 0);
    if (!ferry)
        return false;
    do
        loan->id = ++ferry->last_loan;
    while (loan->id == 0 || lender_find_loan(ferry, loan->id));
    loan->ferry = ferry;
    loan->was_used = true;
    list_append(&ferry->loans[loan->id % FERRY_BUCKETS], &loan->bucket);
    shunt_store32(packet->bytes + offsetof(struct frame_header, arg), loan->id);
    if (loan->expires)
        ferry_watch_for_stall(ferry);
    return true;
}

void loan_withdraw(struct loan *loan)
{
    if (!loan->ferry)
        return;
    lender_end_pieces(loan);
    list_remove(&loan->bucket);
    loan->ferry = NULL;
}

void loan_free(struct loan *loan)
{
    if (!loan)
        return;
    loan_withdraw(loan);
    for (size_t i = 0; i < loan->kept_count; i++)
        receipt_unuse(loan->kept[i]);
    layout_release(&loan->layout);
    loan_free_copy(loan);
    free(loan->kept);
    free(loan);
}
