/* nghttp2's callbacks, which only queue events and write to the wire. */
#include "grpc/grpc.h"

enum {
    RESETS_AT_ONCE = 20000,
    RESETS_A_SECOND = 5000,
    MAX_FRAME_SIZE = 256 * 1024,
    CONNECTION_WINDOW = 1 << 30, /* the streams' own windows do all the holding back */
    READ_HEADER_LIST_MAX = 2 * HEADER_LIST_MAX,
    HEADER_BYTES_PER_SLICE =
        16 << 20, /* twice what calls that each use all of HPACK's table give */
};

/* Distributions add these to older versions, so only the linker can tell who has them. */
/* NOLINTBEGIN(readability-redundant-declaration) */
__attribute__((weak)) void
nghttp2_option_set_stream_reset_rate_limit(nghttp2_option *option, uint64_t burst, uint64_t rate);
__attribute__((weak)) void
nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(nghttp2_option *option, int value);
/* NOLINTEND(readability-redundant-declaration) */

static int queue(struct grpc_session *session, struct event event)
{
    if (session->queue_size == session->queue_capacity) {
        size_t capacity = 2 * session->queue_capacity + 16;
        struct event *grown = realloc(session->queue, capacity * sizeof *grown);

        if (!grown)
            return NGHTTP2_ERR_CALLBACK_FAILURE;
        session->queue = grown;
        session->queue_capacity = capacity;
    }
    session->queue[session->queue_size++] = event;
    return 0;
}

static int queue_close(struct grpc_stream *stream, uint32_t error_code)
{
    stream->session->open_count -= !stream->is_closed;
    stream->is_closed = true;
    stream->error_code = error_code;
    return queue(stream->session, (struct event){EVENT_CLOSE, .stream = stream});
}

static struct grpc_stream *find_stream(const struct grpc_session *session, int32_t id)
{
    return nghttp2_session_get_stream_user_data(session->http2, id);
}

/* ---- Receiving ---- */

static int on_begin_headers(nghttp2_session *http2, const nghttp2_frame *frame, void *opaque)
{
    struct grpc_session *session = opaque;

    head_free(session->head);
    session->head = head_new();
    if (!session->head)
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    if (frame->hd.type != NGHTTP2_HEADERS || frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;

    struct grpc_stream *stream = stream_new(session);
    if (!stream)
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    stream->id = frame->hd.stream_id;
    return nghttp2_session_set_stream_user_data(http2, stream->id, stream);
}

/* One byte can stand for a field of 4 KiB, so reading on would let a peer take much time. */
static int on_header(nghttp2_session *http2, const nghttp2_frame *frame, nghttp2_rcbuf *name,
                     nghttp2_rcbuf *value, uint8_t flags, void *opaque)
{
    struct grpc_session *session = opaque;
    size_t before = session->head->list_size;

    (void)http2, (void)frame, (void)flags;
    head_add(&session->head, name, value, session->host);
    session->header_bytes += session->head->list_size - before;
    if (session->head->list_size <= READ_HEADER_LIST_MAX &&
        session->header_bytes <= HEADER_BYTES_PER_SLICE)
        return 0;
    session_fail(session, NGHTTP2_ENHANCE_YOUR_CALM,
                 "its headers are far past the limit of 16 KiB of metadata a call");
    return NGHTTP2_ERR_PAUSE;
}

static int queue_data(struct grpc_stream *stream, shunt_bytes data)
{
    stream->input.queued_chunks++;
    stream->session->counts.received += data.size;
    return queue(stream->session, (struct event){EVENT_DATA, stream, .data = data});
}

static int on_data(nghttp2_session *http2, uint8_t flags, int32_t id, const uint8_t *data,
                   size_t size, void *session)
{
    struct grpc_stream *stream = find_stream(session, id);

    (void)flags;
    session_check(session, nghttp2_session_consume_connection(http2, size));
    return stream ? queue_data(stream, (shunt_bytes){data, size}) : 0;
}

static int on_stream_frame(struct grpc_stream *stream, const nghttp2_frame *frame)
{
    struct grpc_session *session = stream->session;
    bool is_last = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    int result = 0;

    if (frame->hd.type == NGHTTP2_HEADERS) {
        session->head->ends_stream = is_last;
        result = queue(session, (struct event){EVENT_HEAD, stream, .head = session->head});
        if (result == 0)
            session->head = NULL;
    } else if (frame->data.padlen > 0) {
        result = queue_data(stream, (shunt_bytes){0}); /* padding uses the window up too */
    }
    return result == 0 && is_last ? queue(session, (struct event){EVENT_END, .stream = stream})
                                  : result;
}

static int on_settings(struct grpc_session *session, const nghttp2_frame *frame)
{
    if (frame->hd.flags & NGHTTP2_FLAG_ACK)
        return is_server(session) ? 0
                                  : queue(session, (struct event){.kind = EVENT_PROBE_ANSWERED});
    if (session->is_ready)
        return 0;
    session->is_ready = true;
    return queue(session, (struct event){.kind = EVENT_READY});
}

static void describe_goaway(char why[WHY_MAX], const char *start, const nghttp2_goaway *goaway)
{
    snprintf(why, WHY_MAX, "%s%s%s%.*s", start, nghttp2_http2_strerror(goaway->error_code),
             goaway->opaque_data_len ? ": " : "", (int)min_size(goaway->opaque_data_len, WHY_MAX),
             goaway->opaque_data_len ? (const char *)goaway->opaque_data : "");
    make_printable(why);
}

/* nghttp2 would keep those that wait for the server's limit until another stream had ended. */
static int refuse_waiting_streams(struct grpc_session *session)
{
    struct grpc_stream *stream;

    TAILQ_FOREACH (stream, &session->streams, link) {
        if (stream->is_closed || nghttp2_session_find_stream(session->http2, stream->id))
            continue;
        nghttp2_session_set_stream_user_data(session->http2, stream->id, NULL);
        if (queue_close(stream, NGHTTP2_REFUSED_STREAM) != 0)
            return NGHTTP2_ERR_CALLBACK_FAILURE;
    }
    return 0;
}

static int on_goaway(struct grpc_session *session, const nghttp2_goaway *goaway)
{
    if (is_server(session) || session->has_failed)
        return 0;
    if (goaway->error_code != NGHTTP2_NO_ERROR)
        describe_goaway(session->why, "it ended the connection with ", goaway);
    session->has_goaway = true;

    int result = queue(session, (struct event){.kind = EVENT_GOAWAY});
    return result == 0 ? refuse_waiting_streams(session) : result;
}

static int on_frame(nghttp2_session *http2, const nghttp2_frame *frame, void *opaque)
{
    struct grpc_session *session = opaque;
    struct grpc_stream *stream;

    (void)http2;
    switch (frame->hd.type) {
    case NGHTTP2_HEADERS:
    case NGHTTP2_DATA:
        stream = find_stream(session, frame->hd.stream_id);
        return stream ? on_stream_frame(stream, frame) : 0;
    case NGHTTP2_SETTINGS:
        return on_settings(session, frame);
    case NGHTTP2_GOAWAY:
        return on_goaway(session, &frame->goaway);
    case NGHTTP2_PING:
        if ((frame->hd.flags & NGHTTP2_FLAG_ACK) && is_server(session) &&
            memcmp(frame->ping.opaque_data, DRAIN_PING, sizeof frame->ping.opaque_data) == 0)
            session_send_last_goaway(session);
        return 0;
    default:
        return 0;
    }
}

/* ---- Closing ---- */

/* Ordinary cancels are resets too, so each call that a client sees through earns it one more. */
static void count_closing(struct grpc_session *session, bool is_answered)
{
    session->resets_left += is_answered ? session->resets_left < RESETS_AT_ONCE : -1;
    if (session->resets_left > 0)
        return;

    shunt_time now = monotonic_time(), each = SHUNT_SECOND / RESETS_A_SECOND;
    int64_t earned = (now - session->resets_counted_at) / each;
    session->resets_left = earned < RESETS_AT_ONCE ? earned : RESETS_AT_ONCE;
    session->resets_counted_at = now;
    if (session->resets_left < RESETS_A_SECOND / 10)
        session_fail(session, NGHTTP2_ENHANCE_YOUR_CALM,
                     "it resets more than %d calls a second beyond those that it completes",
                     RESETS_A_SECOND);
}

static int on_close(nghttp2_session *http2, int32_t id, uint32_t error_code, void *opaque)
{
    struct grpc_session *session = opaque;
    struct grpc_stream *stream = find_stream(session, id);

    (void)http2;
    if (!stream)
        return 0;
    if (is_server(session))
        count_closing(session, stream->output.is_finished);
    return queue_close(stream, error_code);
}

/* ---- Sending ---- */

static ssize_t write_bytes(nghttp2_session *http2, const uint8_t *data, size_t size, int flags,
                           void *session)
{
    shunt_lane *wire = ((struct grpc_session *)session)->options.wire;
    size_t room;
    void *out = wire->ops->reserve(wire, 1, &room);

    (void)http2, (void)flags;
    if (!out)
        return NGHTTP2_ERR_WOULDBLOCK;
    size = min_size(size, room);
    memcpy(out, data, size);
    wire->ops->commit(wire, size);
    return (ssize_t)size;
}

/* nghttp2 would send a PING ahead of a GOAWAY that was submitted before it. */
static void on_goaway_sent(struct grpc_session *session, const nghttp2_goaway *goaway)
{
    if (goaway->error_code != NGHTTP2_NO_ERROR && !session->has_failed) {
        describe_goaway(session->why,
                        goaway->error_code == NGHTTP2_COMPRESSION_ERROR
                            ? "one of its headers has over 64 KiB, or cannot be decoded: "
                            : "it broke the protocol of HTTP/2: ",
                        goaway);
        session->has_failed = true;
    } else if (goaway->last_stream_id == INT32_MAX) {
        session_check(session, nghttp2_submit_ping(session->http2, NGHTTP2_FLAG_NONE,
                                                   (const uint8_t *)DRAIN_PING));
    }
}

static int on_frame_sent(nghttp2_session *http2, const nghttp2_frame *frame, void *session)
{
    struct grpc_stream *stream =
        frame->hd.type == NGHTTP2_HEADERS ? find_stream(session, frame->hd.stream_id) : NULL;

    if (frame->hd.type == NGHTTP2_DATA)
        ((struct grpc_session *)session)->counts.sent += frame->hd.length;
    if (frame->hd.type == NGHTTP2_GOAWAY)
        on_goaway_sent(session, &frame->goaway);
    if (!stream)
        return 0;
    stream->base.has_left = true;
    if ((frame->hd.flags & NGHTTP2_FLAG_END_STREAM) &&
        !nghttp2_session_get_stream_remote_close(http2, stream->id))
        stream_reset(stream, NGHTTP2_NO_ERROR); /* the client need not send the rest */
    return 0;
}

/* A request that cannot be sent is closed by nghttp2, but a response would be left open. */
static int on_frame_not_sent(nghttp2_session *http2, const nghttp2_frame *frame, int error,
                             void *session)
{
    struct grpc_stream *stream =
        frame->hd.type == NGHTTP2_HEADERS ? find_stream(session, frame->hd.stream_id) : NULL;

    (void)http2;
    if (stream && is_server(session) && error == NGHTTP2_ERR_FRAME_SIZE_ERROR)
        stream_reset(stream, NGHTTP2_INTERNAL_ERROR);
    return 0;
}

/* ---- Setting up ---- */

static void set_callbacks(nghttp2_session_callbacks *callbacks)
{
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback2(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    nghttp2_session_callbacks_set_send_callback(callbacks, write_bytes);
    nghttp2_session_callbacks_set_send_data_callback(callbacks, output_write_data);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_frame_not_send_callback(callbacks, on_frame_not_sent);
}

/* nghttp2's own limit on resets takes ordinary cancels for a flood, and gRPC sends such spaces. */
static void set_options(nghttp2_option *options)
{
    nghttp2_option_set_no_auto_window_update(options, 1);
    nghttp2_option_set_no_closed_streams(options, 1);
    if (nghttp2_option_set_stream_reset_rate_limit)
        nghttp2_option_set_stream_reset_rate_limit(options, INT32_MAX, INT32_MAX);
    if (nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation)
        nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(options, 1);
}

/* A server's streams start with a small window, since it cannot choose how many there are. */
static bool submit_settings(struct grpc_session *session)
{
    const shunt_grpc_options *options = &session->options;
    const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, MAX_FRAME_SIZE},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, HEADER_LIST_MAX},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE,
         is_server(session) ? HTTP2_FIRST_WINDOW : options->stream_window},
        {is_server(session) ? NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS
                            : NGHTTP2_SETTINGS_ENABLE_PUSH,
         is_server(session) ? options->max_streams : 0},
    };

    return nghttp2_submit_settings(session->http2, NGHTTP2_FLAG_NONE, settings,
                                   sizeof settings / sizeof *settings) == 0 &&
           nghttp2_session_set_local_window_size(session->http2, NGHTTP2_FLAG_NONE, 0,
                                                 CONNECTION_WINDOW) == 0;
}

bool http2_open(struct grpc_session *session)
{
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *options = NULL;
    bool is_open =
        nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&options) == 0;

    if (is_open) {
        set_callbacks(callbacks);
        set_options(options);
        is_open = (is_server(session) ? nghttp2_session_server_new2 : nghttp2_session_client_new2)(
                      &session->http2, callbacks, session, options) == 0;
    }
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_option_del(options);
    session->resets_left = RESETS_AT_ONCE;
    session->resets_counted_at = monotonic_time();
    return is_open && submit_settings(session);
}
