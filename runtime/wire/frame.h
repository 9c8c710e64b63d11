/* The frames that lanes carry. docs/protocol.md is the reference. */
#ifndef WIRE_FRAME_H
#define WIRE_FRAME_H

#include <stdint.h>

/* Little-endian. With a lane's 4-byte prefix, a small call fits one cache line. */
struct frame_header {
    uint8_t type;
    uint8_t flags;
    uint16_t code;
    uint32_t slot; /* names a call from its CALL to its REPLY */
    uint32_t arg;
};

enum frame_type {
    FRAME_NONE = 0,
    FRAME_CALL = 1,       /* code: method number */
    FRAME_REPLY = 2,      /* code: status; arg: enum refusal. The last frame of its call. */
    FRAME_MESSAGE = 3,    /* of a stream */
    FRAME_CLOSE_SEND = 4, /* the client's half-close; from a server, a request for it */
    FRAME_CANCEL = 5,     /* code: status */
    FRAME_CREDIT = 6,     /* arg: bytes of a stream that were consumed */
    FRAME_BIND = 7,       /* code: method number; arg: its streaming flags; body: its name */
    FRAME_GOAWAY = 8,     /* the server is draining; code: GOAWAY_* */
    FRAME_BEGIN = 9,      /* code: track; arg: size of a large frame; body: its first part */
    FRAME_MORE = 10,      /* code: track; body: the next part */

    /* Bulk. `slot` names a pull, but is a loan id in a RETURN. */
    FRAME_PULL = 11,    /* code: PULL_*; arg: the loan id; body: offset, size and wishes */
    FRAME_GRANT = 12,   /* code: enum way; arg: GRANT_*; body: size and ticket */
    FRAME_DATA = 13,    /* body: the next bytes of a piece that was granted as frames */
    FRAME_DONE = 14,    /* code: DONE_* */
    FRAME_VERDICT = 15, /* code: status; body: why the piece is no good */
    FRAME_RETURN = 16,  /* the receiver needs that bulk no more */
    FRAME_NOTE = 17,    /* code: enum way; arg: NOTE_*; body: from one bulk lane to the other */

    FRAME_HELLO = 32, /* the handshake: bodies are tagged fields */
    FRAME_WELCOME = 33,
    FRAME_REFUSE = 34,
    FRAME_ASK = 35,
    FRAME_DECLINE = 36,
    FRAME_ACCEPT = 37,
    FRAME_OFFER = 38,
    FRAME_PROOF = 39,
    FRAME_SELECT = 40,
    FRAME_TLS = 41, /* body: ciphertext */

    FRAME_FIRST_IGNORABLE = 128, /* a receiver skips types from here on that it does not know */
    FRAME_PIPELINING = 160, /* code: 1 from a client's second call in flight, 0 after the last */
    FRAME_HOLD = 161,    /* code: 1 to have the client keep further calls back, 0 to let them go */
    FRAME_HEADERS = 162, /* code: HEADERS_*; arg: bytes to follow; body: an envelope, or a part */
};

enum {
    UNCHARGED_MAX = 512 /* the body of a CALL that no budget counts, and that a HOLD lets pass */
};

enum {
    HEADERS_FIRST = 0, /* or only */
    HEADERS_MORE = 1,
};

enum {
    GOAWAY_FINAL = 1 /* the connection closes, and no call without a REPLY has run */
};

/* What precedes the message in a CALL, MESSAGE or REPLY, in this order. */
enum {
    FRAME_HAS_DEADLINE = 1 << 0, /* an int64 on the client's clock */
    FRAME_HAS_SENT_AT = 1 << 1,  /* likewise */
    FRAME_HAS_HEADERS = 1 << 2,  /* a uint32 size and metadata */
    FRAME_HAS_TRAILERS = 1 << 3, /* likewise */
    FRAME_CLOCK_RESET = 1 << 4,  /* no bytes: the server has misjudged the client's clock */
    FRAME_HAS_BULK = 1 << 5,     /* a table of detached values; `arg` is their loan id */
    FRAME_KNOWN_FLAGS = (1 << 6) - 1,
};

/* Why a call never reached a handler. The client words these, so refusing allocates nothing. */
enum refusal {
    REFUSAL_NONE = 0,
    REFUSAL_NO_METHOD = 1,
    REFUSAL_WRONG_SHAPE = 2,
    REFUSAL_DRAINING = 3,
    REFUSAL_EXPIRED = 4,
    REFUSAL_TOO_MANY_CALLS = 5,
    REFUSAL_TOO_MANY_BYTES = 6,
    REFUSAL_TOO_LARGE = 7,
    REFUSAL_NO_MEMORY = 8,
    REFUSAL_TOO_LATE = 9,
    REFUSAL_TOO_MANY_NAMES = 10,
};

/* Static, for any number. It calls the server "it". */
const char *refusal_text(uint32_t refusal);

enum {
    FRAME_HEADER_SIZE = sizeof(struct frame_header),
    FRAME_TRACKS = 4,             /* large frames that may be under way at once, each way */
    METHODS_MAX = 4096,           /* bound on one connection */
    FALLBACK_NAMES_MAX = 1024,    /* of those; refusal_text() has the figure too */
    METHOD_NAME_MAX = 1024,       /* bytes */
    METADATA_MAX = 16384,         /* bytes in one set */
    STATUS_MESSAGE_MAX = 16384,   /* bytes of an error's text that are sent and kept */
    DEFAULT_INLINE_MAX = 131072,  /* bulk that rides in its message, on a lane with no bulk table */
    STREAM_BULK_COST_MAX = 32768, /* of a window, for all the detached bulk of a message */
    PROBE_SIZE = 16,              /* the body of a PULL for loan 0 */
    STREAM_MIN_WINDOW = 65536,
    STREAM_FRAME_COST = 64, /* added to a frame's size, so that empty messages use a window up */
    ENVELOPE_MAX = FRAME_HEADER_SIZE + 2 * 8 + 2 * (4 + METADATA_MAX) + 1024, /* with error text */
};

_Static_assert(FRAME_HEADER_SIZE == 12, "the header has no padding");

typedef uint64_t frame_u64 __attribute__((aligned(1), may_alias));
typedef uint32_t frame_u32 __attribute__((aligned(1), may_alias));

/* Whole words, so that a header can stay in registers. */
static inline void frame_write_header(void *frame, struct frame_header header)
{
    *(frame_u64 *)frame = header.type | (uint64_t)header.flags << 8 | (uint64_t)header.code << 16 |
                          (uint64_t)header.slot << 32;
    ((frame_u32 *)frame)[2] = header.arg;
}

/* Reads each byte once, since a peer may rewrite shared memory between two reads. */
static inline struct frame_header frame_read_header(const void *frame)
{
    uint64_t word = *(const volatile frame_u64 *)frame;

    return (struct frame_header){(uint8_t)word, (uint8_t)(word >> 8), (uint16_t)(word >> 16),
                                 (uint32_t)(word >> 32), ((const volatile frame_u32 *)frame)[2]};
}

#endif
