/* A stream's life: what its headers, its trailers and its closing mean for the call. */
#include <stdarg.h>

#include "grpc/grpc.h"

struct grpc_stream *stream_new(struct grpc_session *session)
{
    struct grpc_stream *stream = malloc(sizeof *stream);

    if (!stream) {
        session_check(session, NGHTTP2_ERR_NOMEM);
        return NULL;
    }
    *stream = (struct grpc_stream){
        .base = {.max_message = session->options.max_message, .read_ahead = HTTP2_FIRST_WINDOW},
        .session = session};
    TAILQ_INSERT_TAIL(&session->streams, stream, link);
    session->open_count++;
    return stream;
}

void stream_free(struct grpc_stream *stream)
{
    if (stream->is_runnable) {
        TAILQ_REMOVE(&stream->session->runnable, stream, turn);
        stream->session->runnable_count--;
    }
    TAILQ_REMOVE(&stream->session->streams, stream, link);
    stream->session->open_count -= !stream->is_closed;
    input_release(&stream->input);
    free(stream);
}

void stream_make_runnable(struct grpc_stream *stream)
{
    if (stream->is_runnable)
        return;
    stream->is_runnable = true;
    TAILQ_INSERT_TAIL(&stream->session->runnable, stream, turn);
    stream->session->runnable_count++;
}

void stream_reset(struct grpc_stream *stream, uint32_t error_code)
{
    struct grpc_session *session = stream->session;

    if (stream->is_closed || stream->is_reset)
        return;
    stream->is_reset = true;
    session_check(session, nghttp2_submit_rst_stream(session->http2, NGHTTP2_FLAG_NONE, stream->id,
                                                     error_code));
}

void stream_break(struct grpc_stream *stream, shunt_status status, const char *format, ...)
{
    char why[WHY_MAX];
    va_list args;

    if (stream->input.state == INPUT_OVER)
        return;
    va_start(args, format);
    vsnprintf(why, sizeof why, format, args);
    va_end(args);
    stream->input.state = INPUT_OVER;
    events_of(stream)->broken(&stream->base, status, why);
}

/* ---- Requests ---- */

static void open_request(struct grpc_stream *stream, const struct head *head)
{
    const shunt_grpc_options *options = &stream->session->options;
    const char *path = head->path ? (const char *)nghttp2_rcbuf_get_buf(head->path).base : "";
    char why[WHY_MAX];

    stream->input.encoding = head->encoding;
    if (stream->is_closed) {
        stream->input.state = INPUT_OVER;
    } else if (!head->is_post) {
        output_refuse(stream, "405", SHUNT_INTERNAL, "a gRPC call must use the method POST");
    } else if (!head->is_grpc) {
        output_refuse(stream, "415", SHUNT_INVALID_ARGUMENT,
                      "the content type must be application/grpc or application/grpc+proto");
    } else if (head->fault != SHUNT_OK) {
        snprintf(why, sizeof why, "the server refused the call: %s", head->fault_text);
        output_refuse(stream, "200", head->fault, why);
    } else if (head->encoding == ENCODING_UNKNOWN) {
        output_refuse(stream, "200", SHUNT_UNIMPLEMENTED,
                      "the server takes no compression but gzip and deflate");
    } else {
        options->events->opened(
            options->owner, &stream->base,
            &(shunt_grpc_request){path + (*path == '/'), head->timeout, head_metadata(head)});
    }
}

/* ---- Responses ---- */

static shunt_status status_for_http(int http_status)
{
    switch (http_status) {
    case 400:
        return SHUNT_INTERNAL;
    case 401:
        return SHUNT_UNAUTHENTICATED;
    case 403:
        return SHUNT_PERMISSION_DENIED;
    case 404:
        return SHUNT_UNIMPLEMENTED;
    case 429:
    case 502:
    case 503:
    case 504:
        return SHUNT_UNAVAILABLE;
    default:
        return SHUNT_UNKNOWN;
    }
}

static void open_response(struct grpc_stream *stream, const struct head *head)
{
    stream->has_head = true;
    stream->input.encoding = head->encoding;
    if (head->ends_stream && head->grpc_status >= 0)
        return;
    if (head->http_status != 200)
        stream_break(stream, status_for_http(head->http_status),
                     "the server, or a proxy before it, answered with HTTP status %d",
                     head->http_status);
    else if (!head->is_grpc)
        stream_break(stream, SHUNT_UNKNOWN,
                     "the server's answer has a content type other than gRPC's");
    else if (head->fault == SHUNT_OK && !head->ends_stream)
        events_of(stream)->headers(&stream->base, head_metadata(head));
}

/* True if the stream keeps the head. */
static bool take_response_head(struct grpc_stream *stream, struct head *head)
{
    if (stream->input.state == INPUT_OVER || head->http_status / 100 == 1)
        return false;
    if (!stream->has_head)
        open_response(stream, head);
    if (head->fault != SHUNT_OK)
        stream_break(stream, head->fault, "the server's answer cannot be used: %s",
                     head->fault_text);
    if (head->ends_stream)
        stream->input.trailers = head;
    return head->ends_stream;
}

void stream_on_head(struct grpc_stream *stream, struct head *head)
{
    bool is_kept = false;

    if (!is_server(stream->session))
        is_kept = take_response_head(stream, head);
    else if (!stream->has_head)
        open_request(stream, head);
    stream->has_head |= is_server(stream->session); /* a client's trailers mean nothing */
    if (!is_kept)
        head_free(head);
}

/* ---- The end ---- */

static void end_response(struct grpc_stream *stream)
{
    const struct head *trailers = stream->input.trailers;

    if (!trailers || trailers->grpc_status < 0) {
        stream_break(stream, SHUNT_UNKNOWN, "the server ended its answer without a grpc-status");
    } else if (trailers->grpc_status == SHUNT_OK && !input_is_between_messages(&stream->input)) {
        stream_break(stream, SHUNT_INTERNAL, "the server ended its answer amid a message");
    } else {
        shunt_grpc_outcome outcome = {(shunt_status)trailers->grpc_status, head_take_text(trailers),
                                      head_metadata(trailers)};

        stream->input.state = INPUT_OVER;
        stream_reset(stream, NGHTTP2_NO_ERROR);
        events_of(stream)->ended(&stream->base, &outcome);
        free((void *)outcome.text.data);
    }
}

static void end_request(struct grpc_stream *stream)
{
    if (!input_is_between_messages(&stream->input)) {
        stream_break(stream, SHUNT_INTERNAL, "the client ended its stream amid a message");
        return;
    }
    stream->input.state = INPUT_OVER;
    events_of(stream)->ended(&stream->base, NULL);
}

static void leave(struct grpc_stream *stream, bool never_ran)
{
    if (stream->base.owner)
        events_of(stream)->closed(&stream->base, never_ran);
    stream_free(stream);
}

void stream_run(struct grpc_stream *stream, shunt_bytes data)
{
    struct input *input = &stream->input;

    if (!stream->base.owner)
        input->state = INPUT_OVER;
    input_take(stream, data);
    if (input->has_ended && input->state != INPUT_OVER && !input_is_stopped(input))
        (is_server(stream->session) ? end_request : end_response)(stream);
    if (stream->is_leaving && input->state == INPUT_OVER)
        leave(stream, false);
    else
        input_open_window(stream);
}

static shunt_status status_for_reset(uint32_t error_code)
{
    switch (error_code) {
    case NGHTTP2_REFUSED_STREAM:
        return SHUNT_UNAVAILABLE;
    case NGHTTP2_CANCEL:
        return SHUNT_CANCELLED;
    case NGHTTP2_ENHANCE_YOUR_CALM:
        return SHUNT_RESOURCE_EXHAUSTED;
    case NGHTTP2_INADEQUATE_SECURITY:
        return SHUNT_PERMISSION_DENIED;
    default:
        return SHUNT_INTERNAL;
    }
}

/* A whole response stays until its reader has taken it. */
void stream_on_close(struct grpc_stream *stream)
{
    const struct input *input = &stream->input;
    bool is_unanswered = !is_server(stream->session) && input->state != INPUT_OVER;
    bool never_ran =
        is_unanswered && stream->error_code == NGHTTP2_REFUSED_STREAM && !stream->has_head;

    stream->is_leaving = true;
    if (is_unanswered && input->has_ended)
        return;
    if (is_unanswered && !never_ran)
        stream_break(stream, status_for_reset(stream->error_code),
                     "the call's HTTP/2 stream was reset with %s",
                     nghttp2_http2_strerror(stream->error_code));
    leave(stream, never_ran);
}
