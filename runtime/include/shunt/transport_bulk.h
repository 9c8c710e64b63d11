/*
 * The bulk lane table of <shunt/transport.h>, which includes this.
 *
 * A bulk lane moves a piece of a value from the sender's memory to the receiver's, beside the
 * message lane. For each piece the receiver says what it can use (a wish), and the sender says how
 * to read the piece (a ticket). The receiver then fetches the piece, and the sender revokes its
 * grant. Shunt carries wishes and tickets without reading them, so the lane must check them.
 *
 * Shunt first tries the transport of the memory's kind, and then the message lane's transport. If
 * those fail, it copies device memory to host buffers and tries again. Last, it sends the bytes as
 * frames. Any function may therefore fail, and Shunt reports the error's text as the reason.
 */
#ifndef SHUNT_TRANSPORT_BULK_H
#define SHUNT_TRANSPORT_BULK_H

#include <shunt/log.h>
#include <shunt/transport_memory.h>

#ifdef __cplusplus
extern "C" {
#endif

struct shunt_lane;
struct shunt_peer;

#define SHUNT_WISH_MAX 512
/** The most that a ticket or a note may hold. */
#define SHUNT_TICKET_MAX 2000
/** The most fetches that one connection has at a time; and grants, unless ahead or retiring. */
#define SHUNT_PIECES_MAX 32

/** A rail is the path from one of this end's ports to one of the peer's. */
typedef enum shunt_rail_state {
    SHUNT_RAIL_CONNECTING = 0,
    SHUNT_RAIL_UP = 1,
    SHUNT_RAIL_DOWN = 2,
} shunt_rail_state;

/** A connection as its bulk lanes see it. It outlives them, and so does `lane`. */
typedef struct shunt_bulk_link {
    uint32_t size;
    bool is_client; /**< only the client dials */
    /** SHUNT_SHARE_MEMORY lets this peer see whole allocations. Else make no such ticket. */
    bool may_share;
    bool passes_descriptors;
    /** Its `first_lane` is NULL. With `has_tls`, nothing may leave the host unencrypted. */
    const struct shunt_peer *peer;
    struct shunt_lane *lane; /**< the message lane; only to read from */

    /**
     * Sends bytes to the peer's `note`, in order with other notes and ahead of any later wish or
     * ticket. A copy of `fd` goes along unless that is -1. False if the descriptor cannot go now.
     */
    bool (*send_note)(struct shunt_bulk_link *link, const void *data, size_t size, int fd);
    /** Logs a choice or a fallback, once a connection, and keeps it for shunt_channel_explain(). */
    void (*tell)(struct shunt_bulk_link *link, shunt_log_level level, const char *format, ...)
        SHUNT_PRINTF(3, 4);

    /** Unless `may_share`: the cause and the remedy, for a sender's error. Static. */
    const char *why_not_shared;

    /**
     * Sets a rail's state and adds to its bytes, for shunt_channel_explain() and the server's
     * statistics. It is cheap enough for every piece. `port` is this end's, such as "mlx5_0:1", and
     * never a peer's text. `peer` is the other end's address. The first 63 bytes of each name the
     * rail. A connection lists 64 rails; further ones count only towards their port's bytes. Absent
     * where `size` ends before it.
     */
    void (*count_rail)(struct shunt_bulk_link *link, const char *port, const char *peer,
                       shunt_rail_state state, uint64_t sent, uint64_t received);
} shunt_bulk_link;

/** The sender's side of a piece. Shunt owns it, and keeps it and its span until `revoke`. */
typedef struct shunt_grant {
    shunt_span from; /**< complete: any event has been waited for */
    bool to_map;     /**< the span is one segment; grant all of it or fail */
    uint64_t size;   /**< the lane sets it: how much of the span's start the ticket covers, not 0 */
    uint64_t transport_state[8];

    /* The rest is there wherever the link has `count_rail`. */

    /** Nobody has asked for it, and it may never be fetched, so it must hold nothing up. */
    bool is_ahead;
    bool was_fetched; /**< for `retire`: the receiver says that it has all the bytes */
    /**
     * If `grant` returned WOULD_BLOCK, the lane calls this once, from a watch, alarm or poller,
     * unless `retire` or `revoke` comes first. After a failure, for which it first sets the last
     * error, the grant is over and is not revoked.
     */
    void (*granted)(struct shunt_grant *grant, shunt_status status, const uint8_t *ticket,
                    size_t ticket_size);
    /** Likewise if `retire` returned true, once the keys are void. It calls `revoke`. */
    void (*retired)(struct shunt_grant *grant);
    const shunt_allocation *const *allocations; /**< of each segment; equal ones may repeat */
} shunt_grant;

/** The receiver's side of a piece. Shunt owns it, and keeps it and its span until it is over. */
typedef struct shunt_fetch {
    shunt_span into; /**< as large as the grant; segmented in its own way */
    const char *way; /**< the lane sets it: static, such as "rdma_read" */
    /**
     * The lane sets it if it cannot itself tell that the grant held until the last byte was read.
     * Shunt then asks the sender before it accepts the bytes.
     */
    bool needs_confirming;
    /**
     * The lane calls this once, from a watch, alarm or poller, when nothing writes to `into` any
     * more. For a failure it first sets the last error. ABORTED means that the grant may have been
     * revoked, or that another piece's failure broke this one. Shunt then asks again a few times,
     * and reports no fallback.
     */
    void (*done)(struct shunt_fetch *fetch, shunt_status status);
    uint64_t transport_state[8];
    const shunt_allocation *const *allocations; /**< as in a grant */
} shunt_fetch;

/**
 * These all run on the connection's worker. None may block for long or call a fetch's `done`. A
 * `done` may call any of them but `close`. `wish` and `grant` return UNIMPLEMENTED for a kind of
 * memory that this lane does not handle, and Shunt does not report that as a fallback.
 */
typedef struct shunt_bulk_ops {
    uint32_t size;
    /** With this transport's message lane, host values up to this size ride in their message. */
    uint32_t inline_max;

    /** Makes one end, when the connection first needs it or gets a wish or a note for it. */
    shunt_status (*open)(void *context, shunt_bulk_link *link, void **lane);
    /** Comes after the last grant and fetch. Mappings may remain, until `unmap`. */
    void (*close)(void *lane);

    /** Receiver: says what the sender needs to know of `into`, which is NULL for a mapping. */
    shunt_status (*wish)(void *lane, const shunt_span *into, uint8_t wish[SHUNT_WISH_MAX],
                         size_t *wish_size);
    /**
     * Sender: lets the peer read the start of `grant->from`, and says how in `ticket`. Except for a
     * mapping, it may instead return WOULD_BLOCK, and give the ticket to `granted`.
     */
    shunt_status (*grant)(void *lane, shunt_grant *grant, const uint8_t *wish, size_t wish_size,
                          uint8_t ticket[SHUNT_TICKET_MAX], size_t *ticket_size);
    /**
     * Sender: ends a grant, fetched or not. The memory may be reused or freed as soon as this
     * returns, so a fetch that overlaps it must fail, or else have `needs_confirming`.
     */
    void (*revoke)(void *lane, shunt_grant *grant);

    /** Receiver: begins to copy. `ticket` is needed only until this returns. */
    shunt_status (*fetch)(void *lane, shunt_fetch *fetch, const uint8_t *ticket,
                          size_t ticket_size);
    /** Receiver: returns, within a bounded time, once nothing writes any more. No `done` runs. */
    void (*cancel)(void *lane, shunt_fetch *fetch);

    /** Optional: a view of the ticket's `size` bytes, valid until `unmap(*mapping)`. */
    shunt_status (*map)(void *lane, const uint8_t *ticket, size_t ticket_size, uint64_t size,
                        const void **data, const char **way, void **mapping);
    /** It may come after the lane and its context have closed, and then on any thread. */
    void (*unmap)(void *mapping);

    /** Optional: a note from the peer. The lane owns `fd`, which is -1 if none came. */
    void (*note)(void *lane, const uint8_t *data, size_t size, int fd);
    /**
     * Optional: the program has freed, unregistered or released an allocation, which may be gone
     * and its address reused by now. Drop what is cached of it, and tell the peer to. One
     * that is all zeros stands for any number that Shunt has left out: end every lasting key.
     */
    void (*forget)(void *lane, const shunt_allocation *allocation);

    /**
     * Optional: whether this host memory could arrive sooner through the message lane. Shunt asks
     * only while both ends spin, the sender has no other peer to serve and has lately sent only
     * bulk, and the receiver has not found frames slower.
     */
    bool (*prefers_frames)(void *lane, const shunt_span *from);

    /**
     * Optional: the receiver says that it has stopped reading a grant. Returns true if the lane has
     * begun to void its keys, and will call `retired`; else `revoke` follows at once. `revoke` also
     * comes, with or without this, whenever the sender needs its memory back.
     */
    bool (*retire)(void *lane, shunt_grant *grant);
    /**
     * Optional: the most that one grant covers. With it, a receiver asks for many ranges of up to
     * that size without waiting for their grants.
     */
    uint32_t piece_size;
    /**
     * With `piece_size`: a sender may grant the first piece of a message's bulk along with the
     * message, by an earlier wish. That saves a round trip.
     */
    bool grants_ahead;
    /**
     * A span may lie in many allocations, and in plain memory too, so that scattered pages make few
     * pieces. A grant's and a fetch's `allocations` tell them apart. A wish sees only the first.
     */
    bool mixes_allocations;
} shunt_bulk_ops;

#ifdef __cplusplus
}
#endif
#endif
