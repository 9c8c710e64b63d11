/*
 * Both ends of the plugin that is linked in, with the rig in the place of the runtime, and the
 * input as a script for whoever sits between them. All that one end tells the other is a packet: an
 * offer, a note, a wish, a ticket, or what a mock device carries. The script passes, drops,
 * reorders, replays or rewrites those.
 *
 * A step is a byte, with an `enum side` in its lowest bit and an `enum step` above, and operands.
 */
#ifndef TESTS_FUZZ_PLUGIN_RIG_H
#define TESTS_FUZZ_PLUGIN_RIG_H

#include <shunt/transport.h>

#include "fuzz/fuzz.h"

enum step {
    STEP_RUN,  /* passes every packet until all is quiet */
    STEP_PASS, /* how many; or with the side's bit just one, and no round follows */
    STEP_DROP,
    STEP_DEFER,  /* moves the next packet behind the others */
    STEP_REPLAY, /* how long ago it passed; the side's bit flips that of its tag */
    STEP_PATCH,  /* an offset, a size below 16, and bytes */
    STEP_ADD,    /* an offset, a signed byte, and the power of two that this counts */
    STEP_RESIZE, /* a size */
    STEP_WAIT,   /* the power of two of nanoseconds */
    STEP_STALL,  /* stops the mock device, or starts it again */
    STEP_SEND,   /* how many frames, and their size in units of 32 bytes */
    STEP_READ,   /* the piece, and the shapes of its source and of its sink */
    STEP_CANCEL, /* the piece */
    STEP_REVOKE, /* the piece */
    STEP_FORGET, /* the piece, and the shape of its source */
    STEP_CLOSE,
    STEP_RECONNECT,
    STEP_COUNT
};

enum side {
    SERVER,
    CLIENT
};

/* The input's first two bytes. A mock device gives the bits of the second their meaning. */
enum mode {
    MODE_SERVER_SHARES = 1, /* lets its peer share memory */
    MODE_CLIENT_SHARES = 2,
    MODE_BY_CM = 4,      /* the plugin's lane is the first, and no upgrade */
    MODE_FROM_START = 8, /* the script begins before the two ends have connected */
    MODE_OTHER_HOST = 16,
    MODE_FOR_DEVICE = 256,
};

void plugin_rig_play(shunt_bytes script);

extern unsigned plugin_rig_mode;
/* Whether all that the ends have heard so far is what the other said. */
extern bool plugin_rig_is_honest;

static inline bool side_shares(enum side side)
{
    return plugin_rig_mode & (side == SERVER ? MODE_SERVER_SHARES : MODE_CLIENT_SHARES);
}

/* ---- packets.c ---- */

/* It owns `fd`. A replay may bring any tag, so that is a number to look up, and no pointer. */
typedef void deliver_fn(uint64_t tag, shunt_bytes bytes, int fd);

/* The script cannot make it longer than `size_max`. A copy of `fd` goes along unless that is -1. */
void packet_send(deliver_fn *deliver, uint64_t tag, shunt_bytes bytes, size_t size_max, int fd);
/* False if none was waiting. */
bool packet_pass(void);
void packets_edit(enum step step, enum side side, shunt_bytes *script);
void packets_clear(void);

/* ---- ends.c: the two contexts, and the connection between them ---- */

/* Whose table is being called. */
extern enum side ends_acting;

void ends_open(shunt_host *host);
void ends_close(void);

void ends_connect(void);
void end_disconnect(enum side side);
/* Does what the ends must leave until their events are over. False if there was nothing. */
bool ends_progress(void);

void end_send_frames(enum side side, unsigned count, size_t size);
/* Whether both are connected, and each has got all that the other has sent. */
bool ends_are_in_step(void);
/* For a call of the bulk table. NULL while that end is not connected. */
void *end_bulk_lane(enum side side);

/* ---- first_lane.c: what an upgrade sees of the connection that it replaces ---- */

shunt_lane *first_lane_open(enum side side);
void first_lane_close(enum side side);
/* Turns what the plugin has written to its socket into packets. False if there was nothing. */
bool first_lanes_read(void);

/* ---- pieces.c: the runtime's part in bulk ---- */

enum {
    PIECES = 8
};

void piece_read(enum side receiver, unsigned index, unsigned source_shape, unsigned sink_shape);
void piece_cancel(unsigned index);
void piece_revoke(unsigned index);
bool piece_has_arrived(unsigned index);
/* Ends that side's fetches and grants, as its bulk lane is about to close. */
void pieces_abandon(enum side side);
/* After both sides have. */
void pieces_clear(void);

/* ---- What each fuzzer supplies: memory, and a device ---- */

enum {
    SECRET_BYTE = 0xee, /* fills all memory but a source that is granted */
    BUFFER_SIZE_MAX = 250000,
};

struct buffer {
    shunt_span span;
    shunt_segment segments[SHUNT_SPAN_MAX];
    shunt_allocation allocations[SHUNT_SPAN_MAX];
    const shunt_allocation *allocation_of[SHUNT_SPAN_MAX];
    void *block; /* on the heap, or NULL */
};

/* A shape has three bits of size, two of the kind of memory, two of segments, and SHAPE_OTHERWISE.
 */
enum {
    SHAPE_OTHERWISE = 128 /* a source is granted ahead, and a sink is a mapping */
};

static inline size_t shape_size(unsigned shape)
{
    return (size_t[]){1, 100, 300, 5000, 20000, 40000, 70000, BUFFER_SIZE_MAX}[shape % 8];
}

static inline unsigned shape_kind(unsigned shape)
{
    return shape / 8 % 4;
}

static inline size_t shape_segments(unsigned shape, size_t size)
{
    size_t count = (size_t[]){1, 2, 7, SHUNT_SPAN_MAX}[shape / 32 % 4];

    return count < size ? count : size;
}

/* Both fill in the segments, their allocations and their count. No two pieces share a byte. */
void memory_make_source(struct buffer *source, unsigned shape, unsigned piece);
void memory_make_sink(struct buffer *sink, unsigned shape, size_t size, unsigned piece);
/* One end is the rig's own memory. */
void memory_copy(void *to, const void *from, size_t size);

/* Whether the mock device completes nothing for now. */
extern bool device_is_stalled;

/* Before the worker opens. */
void device_open(void);
/* False if it had nothing to do. */
bool device_progress(void);
/* After the lanes have closed. Fails if a key or a mapping is left of them. */
void device_check_idle(void);
/* After the contexts have closed. Fails if they have left anything behind. */
void device_close(void);

#endif
