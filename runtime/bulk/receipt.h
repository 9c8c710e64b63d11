/*
 * The bulk of one received message. Its owner is the call, request or stream that has the message.
 * Reads, and loans that forward its values, use it too, from any thread; it goes with the last of
 * them, on its worker. Until the sender's loan has been returned, its bytes can be pulled.
 */
#ifndef BULK_RECEIPT_H
#define BULK_RECEIPT_H

#include <shunt/bulk.h>

#include "bulk/ferry.h"
#include "bulk/quota.h"

struct receipt {
    struct shunt_bulk_state state;
    struct depot *depot;
    uint64_t size;         /* of the loan */
    uint64_t landing_size; /* what must be here before the message is delivered */
    uint64_t max_bulk;
    bool is_sizes_only, has_devices;
    bool is_of_stream;    /* the program's reads outlast its message */
    bool is_thread_bound; /* only the thread that owns its worker uses its message */
    uintptr_t thread;     /* that received it */
    shunt_time read_timeout, read_deadline;
    atomic_size_t references;
    atomic_size_t users;     /* reads and loans */
    atomic_bool is_released; /* by the program: no new user may come */
    atomic_bool is_settled;  /* publishes `status` and the landed bytes */
    shunt_status status;     /* of the landing */
    char *error;

    /* The worker's. */
    struct ferry *ferry; /* NULL once the loan has been returned, or the connection is gone */
    uint32_t loan;
    bool is_cut_off;
    char *loss;          /* how */
    shunt_status ending; /* OK, or what the program's reads get now that the call is over */
    struct list link, queue, sibling; /* the ferry's, and two of the owner's */
    struct list reads;
    struct block *landing;
    size_t next_to_land;
    uint8_t *spliced;
    struct claim claim;
    struct mapping *mappings;
    shunt_bulk_path path;
    struct task settle, release, close, destroy;
    /* From a task, unless it is closed first. The last error says why a landing failed. */
    void (*settled)(struct receipt *receipt);
    void *owner;
    struct attachment attachments[];
};

struct mapping {
    struct mapping *next;
    void (*unmap)(void *handle);
    void *handle;
};

/* Whether a message needs a receipt. One is also needed to count the bulk that rode in it. */
static inline bool receipt_is_needed(const struct connection *connection, unsigned flags,
                                     const struct opened_envelope *opened,
                                     const shunt_message_type *type, bool is_sizes_only)
{
    return (flags & FRAME_HAS_BULK) ||
           ((type->flags & SHUNT_TYPE_HAS_BULK) &&
            (is_sizes_only || opened->message_size > connection->max_bulk));
}

/*
 * For a private copy of a message, which must stay until it has been decoded. The caller sets
 * `settled` and `owner`. After a failure too, the loan goes back.
 */
shunt_status receipt_open(struct connection *connection, struct frame_header header,
                          const struct opened_envelope *opened, const shunt_message_type *type,
                          bool is_sizes_only, struct receipt **receipt);

/* Returns the loan of a message that is dropped unseen, if it has one. */
void receipt_decline(struct connection *connection, struct frame_header header);

/* Fetches what the message's delivery needs, once the quota allows, unless it is settled already.
 */
void receipt_land(struct receipt *receipt);

/* The same for a message that nobody waits for yet. False if the quota has no room to spare. */
bool receipt_land_early(struct receipt *receipt);

static inline bool receipt_is_settled(const struct receipt *receipt)
{
    return atomic_load_explicit(&receipt->is_settled, memory_order_acquire);
}

/* Decodes a settled receipt's message, or fails as its landing did. Any thread. */
shunt_status receipt_decode(struct receipt *receipt, const shunt_message_type *type, size_t budget,
                            struct shunt_arena *arena, const void **message);

/* The call is over: the landing and the program's reads end with `status`, as later ones will. */
void receipt_end_reads(struct receipt *receipt, shunt_status status);

/* The owner lets go. Any thread that may use the message. NULL is ignored. */
void receipt_close(struct receipt *receipt);

/* shunt_bulk_release() */
void receipt_release(struct receipt *receipt);

/* ---- Users: any thread ---- */

/* NULL unless the value came in a message that has a receipt. */
static inline struct receipt *receipt_of(const shunt_bulk *value)
{
    return value->state && value->state != &bulk_in_message && !value->segment_count
               ? container_of(value->state, struct receipt, state)
               : NULL;
}

static inline bool receipt_has_landed(const struct receipt *receipt, const void *data)
{
    return receipt->landing && allocation_holds(&receipt->landing->allocation, data);
}

/* Whether a new user may pull that range. */
shunt_status receipt_check(const struct receipt *receipt, uint64_t position, uint64_t size);

void receipt_use(struct receipt *receipt);
void receipt_unuse(struct receipt *receipt);

/* ---- The ferry ---- */

void receipts_cut_off(struct ferry *ferry, const char *peer, const char *why);

/* Sets the last error for a pull from a receipt that has no ferry. */
shunt_status receipt_explain_loss(const struct receipt *receipt);

/* Tells the sender, unless that has been done, that it can have its memory back. */
void receipt_return_loan(struct receipt *receipt);

/* ---- landing.c ---- */

/* Stops waiting for the quota, and gives back what it holds of that and of the pool. */
void receipt_unland(struct receipt *receipt);

/* Ends the landing, unless it has ended. A failure's text is the last error. */
void receipt_settle(struct receipt *receipt, shunt_status status);

#endif
