/* A connection's session, and the plugin's tables. */
#include <stdarg.h>
#include <zlib.h>

#include "grpc/grpc.h"

#define DOES_NOT_READ "it keeps sending frames, but does not read the answers"

enum {
    SLICE = 32 * 1024, /* of the input, whose events are raised before the next is parsed */
    INFLATED_PER_TURN = 256 * 1024,
    UNSENT_FRAMES_PER_STREAM = 8,
    UNSENT_FRAMES_ALWAYS = 10000,
    KEPT_EVENTS_MAX = 1024,
};

void session_fail(struct grpc_session *session, uint32_t error_code, const char *format, ...)
{
    va_list args;

    if (session->has_failed)
        return;
    session->has_failed = true;
    va_start(args, format);
    vsnprintf(session->why, sizeof session->why, format, args);
    va_end(args);
    nghttp2_submit_goaway(session->http2, NGHTTP2_FLAG_NONE,
                          nghttp2_session_get_last_proc_stream_id(session->http2), error_code,
                          (const uint8_t *)session->why, strlen(session->why));
}

/* The callbacks fail only for lack of memory. */
void session_check(struct grpc_session *session, int result)
{
    if (likely(result >= 0) || !nghttp2_is_fatal(result))
        return;
    session->is_broken = true;
    if (session->has_failed)
        return;
    session->has_failed = true;
    if (result == NGHTTP2_ERR_NOMEM || result == NGHTTP2_ERR_CALLBACK_FAILURE)
        snprintf(session->why, sizeof session->why, "this end is out of memory");
    else if (result == NGHTTP2_ERR_FLOODED)
        snprintf(session->why, sizeof session->why, DOES_NOT_READ);
    else
        snprintf(session->why, sizeof session->why, "it broke the protocol of HTTP/2: %s",
                 nghttp2_strerror(result));
}

/* ---- Receiving ---- */

static void dispatch_to_stream(const struct event *event)
{
    struct grpc_stream *stream = event->stream;

    if (event->kind == EVENT_HEAD) {
        stream_on_head(stream, event->head);
    } else if (event->kind == EVENT_CLOSE) {
        stream_on_close(stream);
    } else {
        stream->input.queued_chunks -= event->kind == EVENT_DATA;
        stream->input.has_ended |= event->kind == EVENT_END;
        stream_run(stream, event->data);
    }
}

/* An event's handler may flush, which adds to the queue and may move it. */
static void dispatch(struct grpc_session *session)
{
    const shunt_grpc_options *options = &session->options;

    while (session->queue_at < session->queue_size) {
        struct event event = session->queue[session->queue_at++];

        if (event.stream)
            dispatch_to_stream(&event);
        else if (event.kind == EVENT_READY)
            options->events->ready(options->owner);
        else if (event.kind == EVENT_GOAWAY)
            options->events->goaway(options->owner, session->why);
        else
            options->events->probe_answered(options->owner);
    }
    session->queue_at = session->queue_size = 0;
    if (session->queue_capacity > KEPT_EVENTS_MAX) {
        free(session->queue);
        session->queue = NULL;
        session->queue_capacity = 0;
    }
}

/* Each once, so that one which runs out of allowance waits for the next turn. */
static void run_streams(struct grpc_session *session)
{
    for (size_t left = session->runnable_count; left > 0 && session->runnable_count > 0; left--) {
        struct grpc_stream *stream = TAILQ_FIRST(&session->runnable);

        TAILQ_REMOVE(&session->runnable, stream, turn);
        session->runnable_count--;
        stream->is_runnable = false;
        stream_run(stream, (shunt_bytes){0});
    }
}

static bool has_work(const struct grpc_session *session)
{
    return session->queue_at < session->queue_size || session->runnable_count > 0;
}

/* It has to queue an answer for each frame that it refuses. */
static void check_unsent_frames(struct grpc_session *session)
{
    size_t most = UNSENT_FRAMES_ALWAYS + UNSENT_FRAMES_PER_STREAM * session->options.max_streams;

    if (nghttp2_session_get_outbound_queue_size(session->http2) > most)
        session_fail(session, NGHTTP2_ENHANCE_YOUR_CALM, DOES_NOT_READ);
}

static shunt_status receive(void *opaque, const void *data, size_t size)
{
    struct grpc_session *session = opaque;

    session->allowance = INFLATED_PER_TURN;
    run_streams(session);
    dispatch(session);
    for (size_t at = 0; at < size && !session->has_failed; at += SLICE) {
        session->header_bytes = 0;

        ssize_t result = nghttp2_session_mem_recv(session->http2, (const uint8_t *)data + at,
                                                  min_size(size - at, SLICE));

        session_check(session, result < 0 ? (int)result : 0);
        dispatch(session);
        check_unsent_frames(session);
    }
    if (session->has_failed)
        return session->host->error(SHUNT_UNAVAILABLE, "%s", session->why);
    return has_work(session) ? SHUNT_WOULD_BLOCK : SHUNT_OK;
}

/* ---- Sending ---- */

static bool flush(void *opaque)
{
    struct grpc_session *session = opaque;

    if (!session->is_broken)
        session_check(session, nghttp2_session_send(session->http2));
    return has_work(session) || session->has_failed;
}

static bool wants_to_write(void *session)
{
    return nghttp2_session_want_write(((struct grpc_session *)session)->http2);
}

static shunt_grpc_counts count(void *session)
{
    return ((const struct grpc_session *)session)->counts;
}

void session_send_last_goaway(struct grpc_session *session)
{
    if (!session->has_goaway || session->has_sent_last_goaway)
        return;
    session->has_sent_last_goaway = true;
    session_check(session,
                  nghttp2_submit_goaway(session->http2, NGHTTP2_FLAG_NONE,
                                        nghttp2_session_get_last_proc_stream_id(session->http2),
                                        NGHTTP2_NO_ERROR, NULL, 0));
}

static void goaway(void *opaque, bool is_final)
{
    struct grpc_session *session = opaque;

    session->has_goaway = true;
    if (is_final)
        session_send_last_goaway(session);
    else
        session_check(session, nghttp2_submit_shutdown_notice(session->http2));
}

static bool has_room(void *opaque)
{
    struct grpc_session *session = opaque;

    return session->has_goaway ||
           session->open_count < nghttp2_session_get_remote_settings(
                                     session->http2, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);
}

static void probe(void *opaque)
{
    struct grpc_session *session = opaque;

    session_check(session, nghttp2_submit_settings(session->http2, NGHTTP2_FLAG_NONE, NULL, 0));
}

static void resume(shunt_grpc_stream *stream)
{
    if (input_is_stopped(&stream_of(stream)->input))
        stream_make_runnable(stream_of(stream));
}

static void cancel(shunt_grpc_stream *base)
{
    struct grpc_stream *stream = stream_of(base);

    stream->input.state = INPUT_OVER;
    stream_reset(stream, NGHTTP2_CANCEL);
    stream_make_runnable(stream); /* to let go of what it holds */
}

/* ---- Its life ---- */

static void close_session(void *opaque)
{
    struct grpc_session *session = opaque;

    nghttp2_session_del(session->http2);
    for (struct grpc_stream *stream = TAILQ_FIRST(&session->streams), *next; stream;
         stream = next) {
        next = TAILQ_NEXT(stream, link);
        stream_free(stream);
    }
    for (size_t i = session->queue_at; i < session->queue_size; i++)
        head_free(session->queue[i].head);
    head_free(session->head);
    free(session->queue);
    free((void *)session->options.authority);
    free(session);
}

static shunt_status open_session(shunt_host *host, const shunt_grpc_options *options, void **made)
{
    struct grpc_session *session = malloc(sizeof *session);

    if (!session)
        return out_of_memory(host);
    *session = (struct grpc_session){.host = host, .options = *options};
    TAILQ_INIT(&session->streams);
    TAILQ_INIT(&session->runnable);
    if ((options->authority && !(session->options.authority = strdup(options->authority))) ||
        !http2_open(session)) {
        close_session(session);
        return out_of_memory(host);
    }
    *made = session;
    return SHUNT_OK;
}

static shunt_status describe(shunt_host *host, void *context, shunt_report *report)
{
    (void)host, (void)context;
    report->add(report, "library", "nghttp2", "%s", nghttp2_version(0)->version_str);
    report->add(report, "library", "zlib", "%s", zlibVersion());
    return SHUNT_OK;
}

static const shunt_grpc_ops grpc_ops = {
    .size = sizeof grpc_ops,
    .open = open_session,
    .close = close_session,
    .receive = receive,
    .flush = flush,
    .wants_to_write = wants_to_write,
    .count = count,
    .goaway = goaway,
    .probe = probe,
    .has_room = has_room,
    .start = grpc_start,
    .send_headers = grpc_send_headers,
    .send = grpc_send,
    .finish = grpc_finish,
    .cancel = cancel,
    .resume = resume,
};

const shunt_transport shunt_plugin = {
    .size = sizeof shunt_plugin,
    .abi = SHUNT_TRANSPORT_ABI,
    .name = "grpc",
    .open = open_no_context,
    .close = close_no_context,
    .describe = describe,
    .grpc = &grpc_ops,
};
