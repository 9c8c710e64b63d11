/*
 * A real client and a real server on one worker, with a fake clock, and the input as a script for
 * whoever sits between them. It says what the two programs do, and passes, drops, repeats, rewrites
 * or makes up what either sends. So each end meets a peer that is right up to any state, then
 * wrong.
 *
 * A step is a byte, with the direction in its lowest bit and an `enum step` above, and operands.
 */
#ifndef TESTS_FUZZ_CALL_RIG_H
#define TESTS_FUZZ_CALL_RIG_H

#include <shunt/message.h>
#include <shunt/shunt.h>
#include <shunt/stub.h>

#include "fuzz/fuzz.h"

enum step {
    STEP_RUN,  /* passes everything until all is quiet */
    STEP_PASS, /* the next item: a frame, or on tcp the bytes of one read */
    STEP_DROP,
    STEP_REPEAT,
    STEP_PATCH,  /* an offset, a size below 16, and bytes */
    STEP_RESIZE, /* a size */
    STEP_SPLIT,  /* a size */
    STEP_INSERT, /* a size below 256, and bytes */
    STEP_STALL,  /* takes no more from an end, or takes again */
    STEP_BREAK,
    STEP_WAIT,    /* the power of two of nanoseconds */
    STEP_REWRITE, /* see ring_rewrite(), and call_rig_play_grpc() */
    STEP_START,   /* the call, the method, options and shape of the message */
    STEP_CLIENT,  /* the call, and an `enum call_action` with its operands */
    STEP_SERVER,  /* the request, and an `enum call_action` */
    STEP_DRAIN,
    STEP_COUNT
};

enum call_action {
    ACTION_SEND,
    ACTION_FINISH,
    ACTION_GIVE_UP,
    ACTION_PAUSE,
    ACTION_RESUME,
    ACTION_COUNT
};

enum direction {
    TO_SERVER,
    TO_CLIENT
};

enum lane_kind {
    LANE_KIND_MEMORY,  /* a lane of frames */
    LANE_KIND_TCP,     /* the tcp lane, on a socket pair at each end */
    LANE_KIND_UPGRADE, /* a lane of frames, and then another in the name of shm */
    LANE_KIND_SHM,     /* a lane of frames, and then the real shm lane */
    LANE_KIND_COUNT
};

enum {
    CALL_RIG_MAX_MESSAGE = 12 * 1024, /* so low that a few KiB of bulk are detached */
    CALL_RIG_CALLS = 4,
};

/* With `has_hello`, the script starts after the handshake. */
void call_rig_play(enum lane_kind lane_kind, bool has_hello, shunt_bytes script);

/* The same with gRPC on the tcp lane's socket pairs. `rewrite` takes each STEP_REWRITE. */
typedef void rewrite_fn(enum direction direction, shunt_bytes *script);
void call_rig_play_grpc(rewrite_fn *rewrite, bool has_hello, shunt_bytes script);

/* Whether all that the ends have heard so far is what the other said. */
extern bool call_rig_is_honest;

/*
 * ---- wire.c: transports for a worker. Only the newest lanes are under the script's control. ----
 */

void wire_install(shunt_worker *worker, enum lane_kind lane_kind);
void wire_step(enum step step, enum direction direction, shunt_bytes *script);
/* Makes the bytes the next item. */
void wire_insert(enum direction direction, shunt_bytes bytes, bool passes);
/* Moves what may move; with `passes_all`, everything. False if nothing did. */
bool wire_pump(bool passes_all);
void wire_resume(void);
/* After the worker has gone. */
void wire_clear(void);

/* ---- ring.c: the peer that rewrites shared memory ---- */

/* Takes a delay, a place, a size below 16, and bytes. Without a delay it writes at once. */
void ring_rewrite(enum direction direction, shunt_bytes *script);
/* Counts the delay down, as each load from the ring does where the compiler reports loads. */
void ring_tick(void);
void ring_clear(void);

/* ---- client.c and server.c: the two programs ---- */

enum method {
    METHOD_ECHO,
    METHOD_PLAIN,   /* at the server no field is bulk */
    METHOD_PARTIAL, /* and here, only some */
    METHOD_RELAY,   /* echoes without reading */
    METHOD_READ,
    METHOD_MAP,
    METHOD_HOLD, /* the script answers */
    METHOD_POUR,
    METHOD_GATHER,
    METHOD_BOUNCE,
    METHOD_UNSERVED,
    METHOD_COUNT
};

extern const shunt_method client_methods[METHOD_COUNT];

void client_open(shunt_channel *channel);
void client_start(shunt_bytes *script);
void client_step(shunt_bytes *script);
/* Starts an echo with bulk, which must have ended well by the close. */
void client_start_proof(void);
void client_close(void);

void server_register(shunt_server *server);
void server_step(shunt_bytes *script);
void server_answer_all(void);
/* After the worker has gone. */
void server_check_done(void);

/* ---- loads.c: what they send, and how they look at what they get ---- */

struct bulk_Load;

/* Allocates the shared memory, once, which lasts. */
void loads_prepare(void);
/* Valid until the next is made; its bulk lasts for ever. */
const struct bulk_Load *load_make(unsigned shape);
/* Reads all that a message or a set has in this process. */
void load_inspect(const shunt_message_type *type, const void *message);
void metadata_inspect(const shunt_metadata *metadata);
/* Reads or maps `data`, which came as a size. `then` runs once, if it is not NULL. */
void load_fetch(const struct bulk_Load *load, bool maps, void (*then)(void *arg), void *arg);
/* After the worker has gone. */
void loads_check_done(void);

#endif
