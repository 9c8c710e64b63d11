#include "bulk/bulk_tx.h"

#include "base/error.h"
#include "base/quantity.h"
#include "bulk/bulk_rx.h"
#include "bulk/tx_proto.h"
#include "memory/kinds.h"
#include "sched/warnings.h"

enum {
    GATHERED_MAX = 64 /* values up to this size cost less to copy than to grant one by one */
};

/* The bulk_rx that must be held for the sake of a value, if any. */
static struct bulk_rx *holder_of(const shunt_bulk *value)
{
    struct bulk_rx *rx = bulk_rx_of(value);

    return rx && (bulk_is_remote(value) || bulk_rx_holds(rx, value->data)) ? rx : NULL;
}

/* A value that lies in a received message is copied because that message may go first. */
static bool is_always_copied(const shunt_bulk *value)
{
    return (value->state || value->size <= GATHERED_MAX) && value->data && !value->segment_count &&
           !holder_of(value) && memory_is_at_hand(value);
}

static shunt_status keep(struct bulk_tx *tx, struct bulk_rx *rx)
{
    for (size_t i = tx->kept_count; i > 0; i--)
        if (tx->kept[i - 1] == rx)
            return SHUNT_OK;

    struct bulk_rx **kept = realloc(tx->kept, (tx->kept_count + 1) * sizeof *kept);
    if (!kept)
        return error_no_memory();
    tx->kept = kept;
    kept[tx->kept_count++] = rx;
    rx->echoes++;
    bulk_rx_use(rx);
    return SHUNT_OK;
}

/* A thread that waits on one worker progresses no other. */
static shunt_status check_forward(const struct bulk_rx *from, const shunt_bulk *value,
                                  const struct scheduler *awaited)
{
    struct scheduler *source = from->bulk_worker->scheduler;

    if (awaited && awaited != source &&
        (scheduler_runs_here(source) || (from->is_thread_bound && from->thread == cpu_thread())))
        return shunt_error(SHUNT_FAILED_PRECONDITION,
                           "bulk that has not been read cannot be forwarded by a call that waits, "
                           "since nobody would progress the worker that it came by; read it first, "
                           "let the two share a worker, or use the form with a callback");
    return bulk_rx_check(from, value->position, value->size);
}

static shunt_status add_value(struct bulk_tx *tx, const shunt_bulk *value,
                              const struct scheduler *awaited, uint8_t **copies)
{
    struct bulk_rx *holder = holder_of(value);
    shunt_status status = holder ? keep(tx, holder) : SHUNT_OK;

    if (status != SHUNT_OK)
        return status;
    if (holder && bulk_is_remote(value)) {
        status = check_forward(holder, value, awaited);
        return status != SHUNT_OK
                   ? status
                   : layout_append(&tx->layout, &(struct run){.remote = value->state},
                                   value->position, value->size);
    }
    if (!is_always_copied(value))
        return layout_add_value(&tx->layout, value);

    uint8_t *copy = *copies;
    *copies = mempcpy(copy, value->data, value->size);
    return layout_add(&tx->layout, copy, value->size, NULL);
}

static void write_table(const struct bulk_tx *tx, const struct shunt_detacher *detacher,
                        uint8_t *message)
{
    uint8_t *out = message - detacher->count * BULK_TABLE_ENTRY;

    shunt_store32(out - BULK_TABLE_HEAD, (uint32_t)detacher->count);
    shunt_store32(out - sizeof(uint32_t), tx->layout.has_devices ? BULK_HAS_DEVICES : 0);
    for (size_t i = 0; i < detacher->count; i++, out += BULK_TABLE_ENTRY) {
        shunt_store32(out, (uint32_t)(detacher->values[i].place - message));
        shunt_store64(out + sizeof(uint32_t), detacher->values[i].value->size);
    }
}

shunt_status bulk_tx_new(const struct shunt_detacher *detacher, const struct scheduler *awaited,
                         uint8_t *message, struct bulk_tx **made)
{
    shunt_status status = SHUNT_OK;
    size_t copied = 0;

    for (size_t i = 0; i < detacher->count; i++)
        if (is_always_copied(detacher->values[i].value))
            copied += detacher->values[i].value->size;

    struct bulk_tx *tx = malloc(sizeof *tx + copied);
    if (!tx)
        return error_no_memory();
    *tx = (struct bulk_tx){.small_size = copied};

    uint8_t *copies = tx->small_values;
    for (size_t i = 0; i < detacher->count && status == SHUNT_OK; i++)
        status = add_value(tx, detacher->values[i].value, awaited, &copies);
    if (status == SHUNT_OK)
        status = fences_capture(&tx->fences, &tx->layout);
    if (status != SHUNT_OK) {
        bulk_tx_free(tx);
        return status;
    }
    write_table(tx, detacher, message);
    *made = tx;
    return SHUNT_OK;
}

static uint64_t claimed_size(const struct bulk_rx *rx)
{
    return rx->claim.share ? rx->claim.size : 0;
}

static shunt_status check_forwards(const struct bulk_rx *rx, const struct forwards *forwards)
{
    uint64_t limit;

    if (!rx->claim.share || !quota_is_full_of_forwards(&rx->claim, &limit) ||
        forwards->size < limit)
        return SHUNT_OK;
    shunt_error(SHUNT_RESOURCE_EXHAUSTED,
                "%s is too far behind: unfinished calls to it hold all the forwarded bulk that "
                "SHUNT_BULK_BUDGET allows (%s); cancel them, or give such calls a timeout",
                forwards->address, quantity_text(BYTES, (int64_t)limit).text);
    log_rationed(SHUNT_LOG_WARN, "%s", shunt_last_error());
    return SHUNT_RESOURCE_EXHAUSTED;
}

shunt_status bulk_tx_count_forwards(struct bulk_tx *tx, struct forwards *forwards)
{
    if (!tx || !forwards)
        return SHUNT_OK;
    for (size_t i = 0; i < tx->kept_count; i++)
        if (check_forwards(tx->kept[i], forwards) != SHUNT_OK)
            return SHUNT_RESOURCE_EXHAUSTED;
    tx->forwards = forwards;
    for (size_t i = 0; i < tx->kept_count; i++) {
        forwards->size += claimed_size(tx->kept[i]);
        tx->kept[i]->echoes--;
    }
    return SHUNT_OK;
}

bool bulk_tx_post(struct bulk_tx *tx, struct connection *connection, struct frame_buf *buf)
{
    struct bulk_conn *bulk_conn = bulk_conn_of(connection);

    bulk_tx_withdraw(tx);
    shunt_store32(buf->bytes + offsetof(struct frame_header, arg), 0);
    if (!bulk_conn)
        return false;
    do
        tx->id = ++bulk_conn->last_loan_id & ~PULL_ID_AHEAD;
    while (tx->id == 0 || tx_proto_find(bulk_conn, tx->id));
    tx->bulk_conn = bulk_conn;
    tx->was_used = true;
    tx->is_returned = false;
    list_append(&bulk_conn->txs[tx->id % BULK_TX_BUCKETS], &tx->bucket);
    shunt_store32(buf->bytes + offsetof(struct frame_header, arg), tx->id);
    if (tx->expires)
        connection_watch_for_stall(connection);
    tx_proto_grant_ahead(tx);
    return true;
}

bool bulk_tx_finish(struct bulk_tx *tx, void (*returned)(struct bulk_tx *tx), void *owner)
{
    if (!tx->bulk_conn)
        return false;
    tx_proto_retire_ahead(tx);
    if (tx->retiring_count == 0)
        return false;
    tx->returned = returned;
    tx->owner = owner;
    tx->is_returned = true;
    return true;
}

void bulk_tx_withdraw(struct bulk_tx *tx)
{
    if (!tx->bulk_conn)
        return;
    tx_proto_end_pieces(tx);
    list_remove(&tx->bucket);
    tx->bulk_conn = NULL;
}

void bulk_tx_free(struct bulk_tx *tx)
{
    if (!tx)
        return;
    bulk_tx_withdraw(tx);
    for (size_t i = 0; i < tx->kept_count; i++) {
        if (tx->forwards)
            tx->forwards->size -= claimed_size(tx->kept[i]);
        else
            tx->kept[i]->echoes--;
        bulk_rx_unuse(tx->kept[i]);
    }
    layout_release(&tx->layout);
    fences_release(&tx->fences);
    bulk_tx_free_copy(tx);
    free(tx->kept);
    free(tx);
}
