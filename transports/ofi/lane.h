/*
 * A lane is a numbered, windowed flow of messages between two ports. Datagram endpoints do not say
 * when a peer has gone, so a lane keeps the first lane's socket, the tether, only to see it end.
 */
#ifndef OFI_LANE_H
#define OFI_LANE_H

#include "ofi/port.h"

enum {
    OFI_WINDOW = 16 /* messages that the peer has not yet said it has taken */
};

/* A message with nothing after this only reports `taken`, and has no number of its own. */
struct ofi_header {
    uint64_t token;
    uint32_t slot; /* the receiver's */
    uint16_t number;
    uint16_t taken;
};

enum ofi_state {
    OFI_OFFERED, /* at the server, until the client's first message */
    OFI_OPEN,
    OFI_FAILED,
    OFI_CLOSED, /* by its owner; it stays until the provider and the peer are done with it */
};

struct ofi_early {
    uint8_t *data;
    size_t size;
};

struct ofi_lane {
    shunt_lane lane;
    struct ofi_port *port;
    struct ofi_peer *peer;
    enum ofi_state state;
    bool has_heard, has_peer_left;
    uint64_t token;
    uint32_t slot, peer_slot;
    shunt_watch tether;
    shunt_alarm alarm;
    char trouble[200]; /* what the lane fails with when the alarm rings */
    bool is_broken;    /* it will, whatever comes meanwhile */

    struct ofi_buffer *filling;
    struct ofi_queue unposted;
    LIST_ENTRY(ofi_lane) waiting;
    unsigned operations, sends; /* unposted or incomplete; the second counts only messages */
    uint16_t sent, peer_taken;
    bool wants_room, is_reporting;

    uint16_t taken, reported;
    struct ofi_early early[OFI_WINDOW]; /* providers may complete receives in any order */
    unsigned early_count;

    shunt_bulk_link *link;
    LIST_HEAD(, ofi_buffer) loans, reads;
    unsigned loan_count, read_count;
    uint64_t last_serial;
};

static inline struct ofi_lane *ofi_lane_of(shunt_lane *base)
{
    return container_of(base, struct ofi_lane, lane);
}

/* ---- lane.c ---- */

/* It owns `tether`, even if it fails: NULL with the last error. */
struct ofi_lane *ofi_lane_new(struct ofi_port *port, int tether);
void ofi_lane_free(struct ofi_lane *lane);

/* Only from a watch, alarm or poller. */
void ofi_lane_fail(struct ofi_lane *lane, const char *why, bool fault);
/* Fails it after `delay`, unless ofi_lane_reprieve() comes first. */
void ofi_lane_fail_after(struct ofi_lane *lane, shunt_time delay, const char *why);
void ofi_lane_reprieve(struct ofi_lane *lane);
/* Fails it soon, with the last error. */
void ofi_lane_break(struct ofi_lane *lane);

/* Sends a message or reads a piece, now or later. `completed` must call ofi_lane_finish(). */
void ofi_lane_start(struct ofi_lane *lane, struct ofi_buffer *buffer);
void ofi_lane_finish(struct ofi_buffer *buffer);
void ofi_lane_retry(struct ofi_lane *lane);

/* ---- messages.c ---- */

void *ofi_reserve(shunt_lane *base, size_t size, size_t *room);
void ofi_commit(shunt_lane *base, size_t size);
void ofi_flush(shunt_lane *base);

/* The client's first message, which tells the server how to answer. */
shunt_status ofi_introduce(struct ofi_lane *lane);
void ofi_on_message(struct ofi_port *port, const uint8_t *data, size_t size);

/* ---- bulk.c ---- */

extern const shunt_bulk_ops ofi_bulk_ops;

#endif
