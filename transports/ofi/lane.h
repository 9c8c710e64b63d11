/*
 * A lane is a numbered, windowed flow of messages between two ports. Datagram endpoints do not say
 * when a peer has gone, so a lane keeps the first lane's socket as an out-of-band (oob) channel, to
 * see it end.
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

enum {
    OFI_FRAME_OVERHEAD = sizeof(struct ofi_header) + sizeof(uint16_t)
};

/* In the slot of a client's first message: it keeps addresses too, as the offer proposed. */
#define OFI_SLOT_KEEPS_ADDRESSES (UINT32_C(1) << 31)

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

/* What the oob socket carries. */
struct ofi_note {
    uint64_t token;
    uint16_t kind, reads, sent, taken;
};

struct ofi_oob {
    shunt_watch watch;
    enum {
        OOB_BORROWED,  /* our first lane still reads it */
        OOB_READ_ONLY, /* the peer's first lane may still read it */
        OOB_READ_WRITE,
    } access;
    uint8_t partial[sizeof(struct ofi_note)];
    size_t partial_size;

    shunt_alarm keepalive;
    bool is_checking, is_asking;
    uint16_t sent_when_asked;
    uint16_t taken_before, reads_before; /* as the last answer had them */
    unsigned stuck_answers;

    enum {
        OOB_NO_FIN,
        OOB_FIN_RECEIVED,
        OOB_DRAINING, /* the socket has ended, ahead of the peer's last messages */
    } ending;
    uint16_t last_number;
};

struct ofi_lane {
    shunt_lane lane;
    struct ofi_port *port;
    struct ofi_peer *peer;
    enum ofi_state state;
    bool is_server, has_heard, has_peer_left;
    uint64_t token;
    uint32_t slot, peer_slot;
    struct ofi_oob oob;
    shunt_alarm alarm;
    char failure[200]; /* what the lane fails with when the alarm rings */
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
    bool may_share, has_told_of_copies;
    LIST_HEAD(, ofi_grant) granted;
    LIST_HEAD(, ofi_buffer) reads;
    unsigned granted_count, read_count;
    uint64_t last_serial;
};

static inline struct ofi_lane *ofi_lane_of(shunt_lane *base)
{
    return container_of(base, struct ofi_lane, lane);
}

/* ---- lane.c ---- */

/* It owns `oob`, even if it fails: NULL with the last error. */
struct ofi_lane *ofi_lane_new(struct ofi_port *port, int oob);
void ofi_lane_free(struct ofi_lane *lane);

/* Only from a watch, alarm or poller. */
void ofi_lane_fail(struct ofi_lane *lane, const char *why, bool fault);
/* Fails it after `delay`, unless ofi_lane_cancel_failure() comes first. */
void ofi_lane_fail_after(struct ofi_lane *lane, shunt_time delay, const char *why);
void ofi_lane_cancel_failure(struct ofi_lane *lane);
/* Fails it soon, with the last error. */
void ofi_lane_break(struct ofi_lane *lane);

/* Sends a message or reads a piece, now or later. `completed` must call ofi_lane_finish(). */
void ofi_lane_start(struct ofi_lane *lane, struct ofi_buffer *buffer);
void ofi_lane_finish(struct ofi_buffer *buffer);
void ofi_lane_retry(struct ofi_lane *lane);

/* Lets a closed lane go as far as its operations and its peer allow. It may free the lane. */
void ofi_lane_wind_down(struct ofi_lane *lane);

/* ---- oob.c ---- */

shunt_status ofi_oob_open(struct ofi_lane *lane, int socket);
void ofi_oob_take_over(shunt_lane *base);
void ofi_oob_close(struct ofi_lane *lane);

/* An operation has started: the lane fails if the fabric then carries nothing. */
void ofi_oob_expect_progress(struct ofi_lane *lane);

/* Tells the peer how many messages it has to wait for. */
void ofi_oob_send_fin(struct ofi_lane *lane);
/* Fails the lane of a peer that has left, once the last of those has come. */
void ofi_oob_check_last_messages(struct ofi_lane *lane);

/* ---- messages.c ---- */

void *ofi_reserve(shunt_lane *base, size_t size, size_t *room);
void ofi_commit(shunt_lane *base, size_t size);
void ofi_flush(shunt_lane *base);

/* The client's first message, which tells the server how to answer. */
shunt_status ofi_introduce(struct ofi_lane *lane, bool keeps_addresses);
/* Sends a message with one empty frame, if there is room. */
void ofi_probe(struct ofi_lane *lane);

void ofi_on_report(struct ofi_lane *lane, uint16_t taken);
void ofi_on_message(struct ofi_port *port, const uint8_t *data, size_t size);

/* ---- bulk.c and grants.c ---- */

extern const shunt_bulk_ops ofi_bulk_ops;

/* Ends the keys that are this lane's own, released or not. */
void ofi_end_grants(struct ofi_lane *lane);

#endif
