/* What a stream sends: its headers, its messages, and its end. */
#include "grpc/grpc.h"

#define ENCODINGS "identity,deflate,gzip"

enum {
    METHOD_MAX = 1024,
    USER_AGENT_ROOM = 128,
};

/* ---- Messages ---- */

static size_t unsent_size(const struct output *output)
{
    return output->prefix_left + output->rest.size;
}

/* Returns how many bytes of the message it took. */
static size_t copy_out(struct output *output, uint8_t *out, size_t room)
{
    size_t of_prefix = min_size(output->prefix_left, room);
    size_t size = min_size(output->rest.size, room - of_prefix);

    memcpy(out, output->prefix + GRPC_PREFIX - output->prefix_left, of_prefix);
    memcpy(out + of_prefix, output->rest.data, size);
    output->prefix_left -= of_prefix;
    output->rest = (shunt_bytes){output->rest.data + size, output->rest.size - size};
    return of_prefix + size;
}

int output_write_data(nghttp2_session *http2, nghttp2_frame *frame, const uint8_t *header,
                      size_t size, nghttp2_data_source *source, void *session)
{
    shunt_lane *wire = ((struct grpc_session *)session)->options.wire;
    struct grpc_stream *stream = source->ptr;
    size_t room;
    uint8_t *out = wire->ops->reserve(wire, HTTP2_FRAME_HEADER + size, &room);

    (void)http2, (void)frame;
    if (!out)
        return NGHTTP2_ERR_WOULDBLOCK;
    copy_out(&stream->output, mempcpy(out, header, HTTP2_FRAME_HEADER), size);
    wire->ops->commit(wire, HTTP2_FRAME_HEADER + size);
    return 0;
}

/* Small messages share a frame. The frames that a large one fills bypass nghttp2's buffer. */
static ssize_t fill_frame(nghttp2_session *http2, int32_t id, uint8_t *out, size_t room,
                          uint32_t *flags, nghttp2_data_source *source, void *session)
{
    struct grpc_stream *stream = source->ptr;
    struct output *output = &stream->output;
    size_t size = 0;

    (void)http2, (void)id;
    if (output->has_message && unsent_size(output) > room && !stream->is_reset) {
        *flags |= NGHTTP2_DATA_FLAG_NO_COPY;
        return (ssize_t)min_size(room,
                                 stream->session->options.wire->max_frame - HTTP2_FRAME_HEADER);
    }
    while (output->has_message && size < room && !stream->is_reset) {
        size += copy_out(output, out + size, room - size);
        output->has_message = unsent_size(output) > 0;
        if (!output->has_message)
            events_of(stream)->sent(&stream->base);
    }
    if (output->is_finished)
        *flags |=
            NGHTTP2_DATA_FLAG_EOF | (is_server(session) ? NGHTTP2_DATA_FLAG_NO_END_STREAM : 0);
    output->is_deferred = size == 0 && !output->is_finished;
    return output->is_deferred ? NGHTTP2_ERR_DEFERRED : (ssize_t)size;
}

static void resume_data(struct grpc_stream *stream)
{
    if (!stream->output.is_deferred || stream->is_closed)
        return;
    stream->output.is_deferred = false;
    session_check(stream->session, nghttp2_session_resume_data(stream->session->http2, stream->id));
}

void grpc_send(shunt_grpc_stream *base, shunt_bytes message)
{
    struct output *output = &stream_of(base)->output;
    uint32_t size = htobe32((uint32_t)message.size);

    output->prefix[0] = 0;
    memcpy(output->prefix + 1, &size, sizeof size);
    output->prefix_left = GRPC_PREFIX;
    output->rest = message;
    output->has_message = true;
    resume_data(stream_of(base));
}

/* ---- Requests ---- */

static void add_request_fields(struct fields *fields, const struct grpc_session *session,
                               const shunt_grpc_request *request, const char *path)
{
    fields_add_literal(fields, ":method", "POST");
    fields_add_literal(fields, ":scheme", session->options.has_tls ? "https" : "http");
    fields_add(fields, ":path", path);
    fields_add_literal(fields, ":authority", session->options.authority);
    fields_add_literal(fields, "te", "trailers");
    fields_add_literal(fields, "content-type", "application/grpc");
    fields_add_literal(fields, "grpc-accept-encoding", ENCODINGS);
    if (request->timeout != SHUNT_FOREVER)
        fields_add_timeout(fields, request->timeout);
    fields_add_metadata(fields, request->metadata, false, session->host);
    /* A server counts it as metadata, so it must not take a call past the limit. */
    if (!fields->has_user_agent && request->metadata.size <= METADATA_MAX - USER_AGENT_ROOM)
        fields_add_literal(fields, "user-agent", "grpc-c-shunt/" SHUNT_BUILD_VERSION);
}

static int32_t submit_request(struct grpc_stream *stream, const shunt_grpc_request *request)
{
    nghttp2_data_provider provider = {{.ptr = stream}, fill_frame};
    char path[1 + METHOD_MAX + 1];
    struct fields fields;

    if (!fields_open(&fields, request->metadata, 0))
        return NGHTTP2_ERR_NOMEM;
    path[0] = '/';
    *(char *)mempcpy(path + 1, request->method, strnlen(request->method, METHOD_MAX)) = '\0';
    add_request_fields(&fields, stream->session, request, path);

    int32_t id = nghttp2_submit_request(stream->session->http2, NULL, fields.of, fields.count,
                                        &provider, stream);
    fields_close(&fields);
    return id;
}

shunt_grpc_stream *grpc_start(void *opaque, const shunt_grpc_request *request)
{
    struct grpc_session *session = opaque;
    struct grpc_stream *stream = session->has_goaway ? NULL : stream_new(session);

    if (!stream)
        return NULL;
    stream->id = submit_request(stream, request);
    if (stream->id > 0)
        return &stream->base;
    session_check(session, stream->id);
    stream_free(stream);
    return NULL;
}

/* ---- Responses ---- */

static void add_response_fields(struct fields *fields, const struct grpc_stream *stream,
                                const char *http_status)
{
    fields_add_literal(fields, ":status", http_status);
    fields_add_literal(fields, "content-type", "application/grpc");
    if (stream->input.encoding != ENCODING_IDENTITY)
        fields_add_literal(fields, "grpc-accept-encoding", ENCODINGS);
}

/* False if there is nothing to write them to, or no memory. */
static bool open_fields(struct fields *fields, struct grpc_stream *stream, shunt_bytes metadata,
                        size_t text_size)
{
    if (stream->is_closed || stream->is_reset)
        return false;
    if (fields_open(fields, metadata, text_size))
        return true;
    session_check(stream->session, NGHTTP2_ERR_NOMEM);
    return false;
}

void grpc_send_headers(shunt_grpc_stream *base, shunt_bytes metadata)
{
    struct grpc_stream *stream = stream_of(base);
    struct grpc_session *session = stream->session;
    struct fields fields;

    stream->output.has_headers = true;
    if (!open_fields(&fields, stream, metadata, 0))
        return;
    add_response_fields(&fields, stream, "200");
    fields_add_metadata(&fields, metadata, false, session->host);
    session_check(session,
                  nghttp2_submit_response(session->http2, stream->id, fields.of, fields.count,
                                          &(nghttp2_data_provider){{.ptr = stream}, fill_frame}));
    fields_close(&fields);
}

/* Without earlier headers they make the whole response, after which a client may still retry. */
static void send_trailers(struct grpc_stream *stream, const char *http_status,
                          const shunt_grpc_outcome *outcome)
{
    struct grpc_session *session = stream->session;
    bool is_alone = !stream->output.has_headers;
    struct fields fields;

    stream->output.is_finished = true;
    stream->input.state = INPUT_OVER;
    if (!open_fields(&fields, stream, outcome->trailers, outcome->text.size))
        return;
    if (is_alone)
        add_response_fields(&fields, stream, http_status);
    fields_add_status(&fields, outcome->status, outcome->text);
    fields_add_metadata(&fields, outcome->trailers, outcome->status != SHUNT_OK, session->host);
    session_check(session, is_alone ? nghttp2_submit_response(session->http2, stream->id, fields.of,
                                                              fields.count, NULL)
                                    : nghttp2_submit_trailer(session->http2, stream->id, fields.of,
                                                             fields.count));
    fields_close(&fields);
}

void output_refuse(struct grpc_stream *stream, const char *http_status, shunt_status status,
                   const char *why)
{
    send_trailers(stream, http_status, &(shunt_grpc_outcome){status, .text = shunt_str_of(why)});
}

void grpc_finish(shunt_grpc_stream *base, const shunt_grpc_outcome *outcome)
{
    struct grpc_stream *stream = stream_of(base);

    if (outcome) {
        send_trailers(stream, "200", outcome);
        return;
    }
    stream->output.is_finished = true;
    resume_data(stream);
}
