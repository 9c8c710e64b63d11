/*
 * The shm bulk lane. The receiver makes the only copy: out of its mapping of the sender's region,
 * or else with process_vm_readv().
 *
 * A grant is a serial in one of the sender's validity words, in the connection's memory. The sender
 * clears the word before it lets the memory change, and the receiver reads it after the bytes. So
 * bytes that are followed by the serial are good, and no round trip is needed to know it.
 *
 * The receiver keeps mapped regions in slots, but the sender says which region is in which, so the
 * two never disagree about an eviction.
 */
#ifndef TRANSPORTS_SHM_BULK_H
#define TRANSPORTS_SHM_BULK_H

#include "shm/lane.h"

enum {
    SHM_SLOTS = 4096,
    SHM_FEW_SLOTS = 64, /* those of a receiver whose wish has no flags */
    SHM_NO_SLOT = UINT16_MAX,
    SHM_OFFSET_BITS = 48,
};

/* ---- What the two ends exchange ---- */

/* Why a receiver cannot use process_vm_readv(). */
enum shm_obstacle {
    SHM_NO_OBSTACLE,
    SHM_OTHER_USER,
    SHM_HIDDEN_PID,
    SHM_NOT_PERMITTED,
    SHM_NO_SYSTEM_CALL,
    SHM_PID_ENDED,
};

enum {
    SHM_TAKES_MIXED = 1 /* and has all the slots */
};

struct shm_wish {
    uint8_t obstacle;
    uint8_t flags; /* optional */
};

struct shm_range {
    uint64_t offset, size;
};

/* In a ticket whose `slot` is SHM_NO_SLOT. With that slot here too, the offset is an address. */
struct __attribute__((packed)) shm_mixed_range {
    uint64_t slot_and_offset;
    uint32_t size;
};

/* Ranges follow, up to the ticket's end. */
struct shm_ticket {
    uint64_t serial;
    uint64_t region;       /* what the offsets count from, or 0 */
    uint64_t base;         /* the same, as an address of the sender's */
    uint64_t word_address; /* the sender's; 0 if the ticket gives no addresses */
    uint32_t word, slot;
};

enum {
    SHM_RANGES_MAX = (SHUNT_TICKET_MAX - sizeof(struct shm_ticket)) / sizeof(struct shm_range)
};

_Static_assert(sizeof(struct shm_ticket) + SHUNT_SPAN_MAX * sizeof(struct shm_mixed_range) <=
                   SHUNT_TICKET_MAX,
               "a whole span fits");

/* Puts the region, whose memfd comes along, in place of what the slot had. Region 0 empties it. */
struct shm_note {
    uint64_t region, size;
    uint64_t slot;
    uint64_t base; /* optional: the sender's address of it, in case it cannot be mapped */
};

/* ---- Each end's own ---- */

/* One worker's. Its copies share a poller, and so one limit for a round. */
struct shm_context {
    shunt_host *host;
    shunt_poller poller;
    struct shm_copy *first, *last; /* in the order of their next turns */
};

/* A peer's region, read-only. Its slot, copies and views each count as a user. */
struct shm_mapping {
    _Atomic size_t users;
    uint8_t *base;
    size_t size;
    pid_t process; /* a forked child has the structure, but not the memory */
};

struct shm_sender {
    _Atomic uint64_t *words;
    uint32_t words_in_use; /* a bit each */
    uint64_t serial;       /* the last one */
    bool has_sent_address, has_told_of_frames;
    struct shm_announced {
        uint64_t region;
        uint64_t serial; /* of the last ticket that named it */
        uint32_t slot;
    } * announced; /* by region */
    size_t count, capacity;
    uint64_t taken[SHM_SLOTS / 64]; /* a bit for each slot */
};

struct shm_receiver {
    _Atomic uint64_t *words;
    enum shm_obstacle obstacle;
    uint64_t mapped_size; /* of all slots */
    struct shm_cached {
        uint64_t region, base; /* the sender's */
        struct shm_mapping *mapping;
    } * slots;
    size_t slot_count; /* the rest are empty */
};

struct shm_bulk {
    struct shm_context *context;
    shunt_host *host;
    shunt_bulk_link *link;
    struct shm_sender sender;
    struct shm_receiver receiver;
};

extern const shunt_bulk_ops shm_bulk_ops;

/* Sets the last error to the obstacle and what would remove it. */
shunt_status shm_explain_obstacle(shunt_host *host, unsigned obstacle);

/* grant.c */
shunt_status shm_grant(void *lane, shunt_grant *grant, const uint8_t *wish, size_t wish_size,
                       uint8_t ticket[SHUNT_TICKET_MAX], size_t *ticket_size);
bool shm_prefers_frames(void *lane, const shunt_span *from);
void shm_revoke(void *lane, shunt_grant *grant);

/* slots.c */
/* The slot in which the peer has a region, or SHM_NO_SLOT. It is kept for the ticket being made. */
uint32_t shm_slot_of(struct shm_sender *sender, uint64_t region);
/* The same after passing it to the peer, which has so many slots. `base` is as in a note. */
uint32_t shm_announce(struct shm_bulk *bulk, const shunt_allocation *allocation, uint64_t base,
                      size_t slots);
void shm_forget(void *lane, const shunt_allocation *allocation);

/* mappings.c */
void shm_note(void *lane, const uint8_t *data, size_t size, int fd);
void shm_empty_slot(struct shm_receiver *receiver, size_t slot);
/* An empty one if there is no such slot. */
const struct shm_cached *shm_slot_at(const struct shm_receiver *receiver, size_t slot);
/* Adds a user. NULL is ignored. */
struct shm_mapping *shm_hold_mapping(struct shm_mapping *mapping);
/* Any thread. NULL is ignored. */
void shm_release_mapping(void *mapping);

/* tickets.c */
/* A ticket that has been checked. It holds none of the mappings. */
struct shm_sources {
    struct shm_ticket head;
    size_t count;
    bool lacks_region; /* one that it names is not mapped */
    shunt_segment segments[SHUNT_SPAN_MAX];
    struct shm_mapping *mappings[SHUNT_SPAN_MAX]; /* NULL where a segment is the sender's address */
};

/* INVALID_ARGUMENT unless its ranges add up to `total` and lie within bounds. */
shunt_status shm_read_ticket(const struct shm_bulk *bulk, const uint8_t *ticket, size_t size,
                             uint64_t total, struct shm_sources *sources);

/* fetch.c */
shunt_status shm_fetch(void *lane, shunt_fetch *fetch, const uint8_t *ticket, size_t ticket_size);
void shm_cancel(void *lane, shunt_fetch *fetch);
shunt_status shm_map(void *lane, const uint8_t *ticket, size_t ticket_size, uint64_t size,
                     const void **data, const char **way, void **mapping);
unsigned shm_copy_some(shunt_poller *poller);
bool shm_is_idle(shunt_poller *poller);

#endif
