/*
 * The bulk of one received message. Its owner is the call, request or stream that has the message.
 * Reads, and bulk_txs that forward its values, use it too, from any thread; it goes with the last
 * of them, on its worker. Until the sender's loan has been returned, its bytes can be pulled.
 */
#ifndef BULK_BULK_RX_H
#define BULK_BULK_RX_H

#include <shunt/bulk.h>

#include "bulk/bulk_conn.h"
#include "bulk/delivery.h"
#include "bulk/quota.h"

enum prefetch_state {
    PREFETCH_PENDING,
    PREFETCH_DONE,
    PREFETCH_FAILED,
};

enum senders_memory {
    MEMORY_RETURNED, /* or the message had no detached bulk */
    MEMORY_HELD,     /* its bytes can be pulled through `bulk_conn` */
    MEMORY_LOST,     /* with the connection */
};

struct bulk_rx {
    struct shunt_bulk_state state;
    struct bulk_worker *bulk_worker;
    uint64_t size;                 /* of the loan */
    uint64_t prefetch_size;        /* the memory that it needs before the message is delivered */
    uint64_t claimed_for_message;  /* of that */
    struct quota_share *share;     /* a server's; its owner holds that */
    shunt_allocator allocator;     /* or zeroed */
    uint8_t *room;                 /* of the values that are delivered as bytes */
    uint64_t room_size, inline_at; /* those that rode in the message come last */
    uint64_t max_bulk;
    bool is_sizes_only, has_devices;
    bool is_of_stream;    /* the program's reads outlast its message */
    bool is_thread_bound; /* only the threads that use its message progress its worker */
    uintptr_t thread;     /* that received it */
    shunt_time read_timeout, read_deadline;
    atomic_size_t references;
    atomic_size_t users;     /* reads and bulk_txs */
    atomic_size_t echoes;    /* those bulk_txs that no channel counts: a server's own messages */
    atomic_bool is_released; /* by the program: no new user may come */
    atomic_bool is_retained;
    _Atomic enum prefetch_state prefetch; /* publishes the bytes, or the next two */
    shunt_status status;
    char *error;

    /* The worker's. */
    bool is_closed;
    enum senders_memory memory;
    struct bulk_conn *bulk_conn;
    uint32_t loan_id;
    bool has_begun;      /* a pull has had the chance of a grant made ahead */
    char *loss;          /* how the connection was lost */
    shunt_status ending; /* OK, or what the program's reads get now that the call is over */
    struct list link, queue, sibling; /* the bulk_conn's, and two of the owner's */
    struct list reads;
    struct block *block; /* of `room`, unless that is the allocator's */
    size_t next_to_fetch;
    uint8_t *spliced;
    struct quota_claim claim;
    struct mapping *mappings;
    shunt_bulk_path path;
    struct task settle, release, close, destroy;
    /* From a task, unless it is closed first. The last error says why a prefetch failed. */
    void (*settled)(struct bulk_rx *rx);
    void *owner;
    struct attachment attachments[];
};

struct mapping {
    struct mapping *next;
    void (*unmap)(void *handle);
    void *handle;
};

/* Whether a message needs a bulk_rx. One is also needed to count the bulk that rode in it. */
static inline bool bulk_rx_is_needed(const struct connection *connection, unsigned flags,
                                     const struct opened_envelope *opened,
                                     const shunt_message_type *type, unsigned delivery)
{
    return (flags & FRAME_HAS_BULK) || (delivery & DELIVERY_CLAIMED) ||
           ((type->flags & SHUNT_TYPE_HAS_BULK) &&
            (delivery || opened->message_size > connection->max_bulk));
}

/*
 * For a private copy of a message, which must stay until it has been decoded. The caller sets
 * `settled` and `owner`. After a failure too, the loan goes back.
 */
shunt_status bulk_rx_open(struct connection *connection, struct frame_header header,
                          const struct opened_envelope *opened, const shunt_message_type *type,
                          struct delivery delivery, struct bulk_rx **rx);

/* Returns the loan of a message that is dropped unseen, if it has one. */
void bulk_rx_decline(struct connection *connection, struct frame_header header);

/*
 * Fetches what the message's delivery needs, once the quota allows, unless it is settled already.
 */
void bulk_rx_prefetch(struct bulk_rx *rx);

/* The same for a message that nobody waits for yet. False if the quota has no room to spare. */
bool bulk_rx_prefetch_early(struct bulk_rx *rx);

static inline bool bulk_rx_is_settled(const struct bulk_rx *rx)
{
    return atomic_load_explicit(&rx->prefetch, memory_order_acquire) != PREFETCH_PENDING;
}

/* Decodes a settled bulk_rx's message, or fails as its prefetch did. Any thread. */
shunt_status bulk_rx_decode(struct bulk_rx *rx, const shunt_message_type *type, size_t budget,
                            struct shunt_arena *arena, const void **message);

/* The call is over: the prefetch and the program's reads end with `status`, as later ones will. */
void bulk_rx_end_reads(struct bulk_rx *rx, shunt_status status);

/* The owner lets go. Any thread that may use the message. NULL is ignored. */
void bulk_rx_close(struct bulk_rx *rx);

/* shunt_bulk_release() */
void bulk_rx_release(struct bulk_rx *rx);

/* ---- Users: any thread ---- */

/* NULL unless the value came in a message that has a bulk_rx. */
static inline struct bulk_rx *bulk_rx_of(const shunt_bulk *value)
{
    return value->state && value->state != &bulk_in_message && !value->segment_count
               ? container_of(value->state, struct bulk_rx, state)
               : NULL;
}

static inline bool bulk_rx_holds(const struct bulk_rx *rx, const void *data)
{
    return rx->room && (uintptr_t)data - (uintptr_t)rx->room < rx->room_size;
}

/* Whether a new user may pull that range. */
shunt_status bulk_rx_check(const struct bulk_rx *rx, uint64_t position, uint64_t size);

void bulk_rx_use(struct bulk_rx *rx);
void bulk_rx_unuse(struct bulk_rx *rx);

/* ---- The bulk_conn ---- */

void bulk_rx_cut_off(struct bulk_conn *bulk_conn, const char *peer, const char *why);

/* Sets the last error for a pull from a bulk_rx whose memory is not held. */
shunt_status bulk_rx_explain_loss(const struct bulk_rx *rx);

/* Tells the sender, unless that has been done, that it can have its memory back. */
void bulk_rx_return(struct bulk_rx *rx);

/* ---- room.c ---- */

/* Sets `room_size`, once it is known which attachments are bulk. `message` is as it came. */
shunt_status bulk_rx_plan_room(struct bulk_rx *rx, const shunt_message_type *type,
                               shunt_bytes message);

/* Takes the room, unless it has, and points the attachments into it. */
shunt_status bulk_rx_take_room(struct bulk_rx *rx);
void bulk_rx_free_room(struct bulk_rx *rx);

/* Moves the values that rode in a decoded message to the allocator's memory. Any thread. */
shunt_status bulk_rx_move_inline(struct bulk_rx *rx, const shunt_message_type *type, void *message);

/* ---- prefetch.c ---- */

/* Stops waiting for the quota, and gives back what it holds of that, and its room. */
void bulk_rx_drop_prefetch(struct bulk_rx *rx);

/* Ends the prefetch, unless it has ended. A failure's text is the last error. */
void bulk_rx_settle(struct bulk_rx *rx, shunt_status status);

#endif
