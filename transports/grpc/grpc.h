/*
 * gRPC over nghttp2. That library must not be asked to send from inside its callbacks, while a
 * handler may flush at any time. So callbacks.c only queues what nghttp2 reports, and session.c
 * raises the events afterwards.
 */
#ifndef TRANSPORTS_GRPC_H
#define TRANSPORTS_GRPC_H

#include <nghttp2/nghttp2.h>
#include <sys/queue.h>

#include "grpc/headers.h"

enum {
    GRPC_PREFIX = 5, /* of a message: whether it is compressed, and its size */
    HTTP2_FRAME_HEADER = 9,
    HTTP2_FIRST_WINDOW = 65535,
    WHY_MAX = 400,
};

#define DRAIN_PING "draining"

enum input_state {
    INPUT_PREFIX,
    INPUT_WANTS_BUFFER, /* for a compressed message */
    INPUT_MEASURING,    /* what that inflates to */
    INPUT_WANTS_ROOM,
    INPUT_COPYING,
    INPUT_INFLATING,
    INPUT_OVER, /* whatever else comes is discarded */
};

/* The messages that a stream receives. */
struct input {
    enum input_state state;
    enum encoding encoding;
    uint8_t prefix[GRPC_PREFIX];
    size_t prefix_size;
    size_t size; /* of the message, or of its compressed form until that has been measured */
    uint8_t *to;
    size_t left;
    struct inflater *inflater; /* of a compressed message */

    uint8_t *held; /* what came while it was stopped */
    size_t held_at, held_size, held_capacity;

    unsigned queued_chunks; /* that nghttp2 has counted against the window already */
    bool has_ended;
    struct head *trailers;
};

struct output {
    uint8_t prefix[GRPC_PREFIX];
    size_t prefix_left;
    shunt_bytes rest;
    bool has_message, has_headers, is_finished;
    bool is_deferred; /* nghttp2 asks for no data until it is resumed */
};

struct grpc_stream {
    shunt_grpc_stream base;
    struct grpc_session *session;
    int32_t id;
    bool has_head;   /* the first block of headers has come */
    bool is_closed;  /* in nghttp2 */
    bool is_leaving; /* and that has been dispatched, so it goes once its input is over */
    bool is_reset;   /* by this end */
    bool is_runnable;
    uint32_t error_code; /* of its closing */
    TAILQ_ENTRY(grpc_stream) link, turn;
    struct input input;
    struct output output;
};

struct event {
    enum {
        EVENT_READY,
        EVENT_GOAWAY,
        EVENT_PROBE_ANSWERED,
        EVENT_HEAD,
        EVENT_DATA,
        EVENT_END,
        EVENT_CLOSE,
    } kind;
    struct grpc_stream *stream;
    struct head *head;
    shunt_bytes data; /* in the bytes that are being received */
};

struct grpc_session {
    shunt_host *host;
    shunt_grpc_options options; /* with its own copy of the authority */
    nghttp2_session *http2;
    bool is_ready, has_goaway, has_sent_last_goaway;

    TAILQ_HEAD(, grpc_stream) streams, runnable;
    size_t runnable_count, open_count;
    size_t allowance; /* the bytes that this turn may still inflate */

    struct head *head;   /* the block that is coming in */
    size_t header_bytes; /* that this slice of the input has given */
    struct event *queue;
    size_t queue_at, queue_size, queue_capacity;

    shunt_grpc_counts counts;
    int64_t resets_left;
    shunt_time resets_counted_at;

    bool has_failed;
    bool is_broken;    /* nghttp2 has failed too, and may only be freed */
    char why[WHY_MAX]; /* it has failed, or else the server has gone away */
};

static inline struct grpc_stream *stream_of(shunt_grpc_stream *base)
{
    return container_of(base, struct grpc_stream, base);
}

static inline bool is_server(const struct grpc_session *session)
{
    return !session->options.authority;
}

static inline const shunt_grpc_events *events_of(const struct grpc_stream *stream)
{
    return stream->session->options.events;
}

/* ---- session.c ---- */

/* Sends a GOAWAY with the error code, and has `receive` fail. The first reason stands. */
void session_fail(struct grpc_session *session, uint32_t error_code, const char *format, ...)
    SHUNT_PRINTF(3, 4);

/* Fails the session if `result` is one of nghttp2's fatal errors. */
void session_check(struct grpc_session *session, int result);

void session_send_last_goaway(struct grpc_session *session);

/* ---- callbacks.c ---- */

/* Makes the session's `http2`. False when out of memory. */
bool http2_open(struct grpc_session *session);

/* ---- stream.c ---- */

/* NULL when out of memory. */
struct grpc_stream *stream_new(struct grpc_session *session);
void stream_free(struct grpc_stream *stream);

/* Takes over the head. */
void stream_on_head(struct grpc_stream *stream, struct head *head);

/* This and the next may free the stream. */
void stream_on_close(struct grpc_stream *stream);

/* Goes on with its input. */
void stream_run(struct grpc_stream *stream, shunt_bytes data);
void stream_make_runnable(struct grpc_stream *stream);

void stream_break(struct grpc_stream *stream, shunt_status status, const char *format, ...)
    SHUNT_PRINTF(3, 4);
void stream_reset(struct grpc_stream *stream, uint32_t error_code);

/* ---- input.c ---- */

/* Passes on the messages in what is held and in `data`, and holds what has to wait. */
void input_take(struct grpc_stream *stream, shunt_bytes data);

/* Whether every message that has begun has been passed on. */
bool input_is_between_messages(const struct input *input);

/* Whether it waits for this end rather than for bytes. */
bool input_is_stopped(const struct input *input);

/* Lets the peer send as far as the input can take. */
void input_open_window(struct grpc_stream *stream);

void input_release(struct input *input);

/* ---- inflate.c ---- */

/* With room for the compressed bytes at `*bytes`. NULL when out of memory. */
struct inflater *inflater_new(enum encoding encoding, size_t size, uint8_t **bytes);
void inflater_free(struct inflater *inflater);

/*
 * These give WOULD_BLOCK when they have used up the allowance, and INTERNAL for corrupt bytes.
 * Measuring stops at a size past `limit`.
 */
shunt_status inflater_measure(struct inflater *inflater, size_t limit, size_t *allowance,
                              size_t *size);
shunt_status inflater_fill(struct inflater *inflater, uint8_t *room, size_t size,
                           size_t *allowance);

/* ---- output.c ---- */

shunt_grpc_stream *grpc_start(void *session, const shunt_grpc_request *request);
void grpc_send_headers(shunt_grpc_stream *stream, shunt_bytes metadata);
void grpc_send(shunt_grpc_stream *stream, shunt_bytes message);
void grpc_finish(shunt_grpc_stream *stream, const shunt_grpc_outcome *outcome);

/* Answers a request that the owner does not get to see. */
void output_refuse(struct grpc_stream *stream, const char *http_status, shunt_status status,
                   const char *why);

/* Writes a DATA frame straight from its message to the wire. */
int output_write_data(nghttp2_session *http2, nghttp2_frame *frame, const uint8_t *header,
                      size_t size, nghttp2_data_source *source, void *session);

#endif
