/*
 * The messages that a stream receives. They go straight into the owner's memory. While that has
 * none, the stream holds what comes and leaves its window to run out, which stops only this stream.
 */
#include "grpc/grpc.h"

static shunt_bytes after(shunt_bytes bytes, size_t count)
{
    return (shunt_bytes){bytes.data + count, bytes.size - count};
}

/* ---- The steps. Each returns false if the stream must wait. ---- */

static void refuse_size(struct grpc_stream *stream)
{
    stream_break(stream, SHUNT_RESOURCE_EXHAUSTED,
                 "a message of %s%zu bytes is past the receiver's limit of %zu; raise its "
                 "SHUNT_MAX_MESSAGE, or SHUNT_MAX_BULK for bulk",
                 stream->input.inflater ? "at least " : "", stream->input.size,
                 stream->base.max_message);
}

static void begin_message(struct grpc_stream *stream)
{
    struct input *input = &stream->input;
    unsigned flag = input->prefix[0];
    uint32_t size;

    memcpy(&size, input->prefix + 1, sizeof size);
    input->size = be32toh(size);
    input->prefix_size = 0;
    input->state = flag ? INPUT_WANTS_BUFFER : INPUT_WANTS_ROOM;

    if (flag > 1)
        stream_break(stream, SHUNT_INTERNAL, "a message begins with the unknown flag %u", flag);
    else if (flag && input->encoding != ENCODING_GZIP && input->encoding != ENCODING_DEFLATE)
        stream_break(stream, SHUNT_INTERNAL,
                     "a message is compressed, but grpc-encoding names neither gzip nor deflate");
    else if (input->size > stream->base.max_message)
        refuse_size(stream);
}

static bool take_prefix(struct grpc_stream *stream, shunt_bytes *data)
{
    struct input *input = &stream->input;

    for (; input->prefix_size < GRPC_PREFIX && data->size > 0; *data = after(*data, 1))
        input->prefix[input->prefix_size++] = *data->data;
    if (input->prefix_size < GRPC_PREFIX)
        return false;
    begin_message(stream);
    return true;
}

static bool find_buffer(struct grpc_stream *stream)
{
    struct input *input = &stream->input;

    if (!events_of(stream)->may_collect(&stream->base, input->size + 1))
        return false;
    input->inflater = inflater_new(input->encoding, input->size, &input->to);
    input->left = input->size;
    input->state = INPUT_COPYING;
    if (!input->inflater)
        stream_break(stream, SHUNT_RESOURCE_EXHAUSTED, "the receiver is out of memory");
    return true;
}

static bool find_room(struct grpc_stream *stream)
{
    struct input *input = &stream->input;
    shunt_status status = events_of(stream)->room(&stream->base, input->size, &input->to);

    if (status == SHUNT_WOULD_BLOCK)
        return false;
    input->left = input->size;
    if (status != SHUNT_OK)
        input->state = INPUT_OVER;
    else if (input->state != INPUT_OVER)
        input->state = input->inflater ? INPUT_INFLATING : INPUT_COPYING;
    return true;
}

static void end_message(struct grpc_stream *stream)
{
    stream->input.state = INPUT_PREFIX;
    events_of(stream)->message(&stream->base);
}

static bool copy(struct grpc_stream *stream, shunt_bytes *data)
{
    struct input *input = &stream->input;
    size_t size = min_size(input->left, data->size);

    if (size > 0) {
        input->to = mempcpy(input->to, data->data, size);
        input->left -= size;
        *data = after(*data, size);
    }
    if (input->left > 0)
        return false;
    if (input->inflater)
        input->state = INPUT_MEASURING;
    else
        end_message(stream);
    return true;
}

/* For a step of the inflater that did not give OK. */
static bool pause_or_break(struct grpc_stream *stream, shunt_status status)
{
    if (status == SHUNT_WOULD_BLOCK)
        stream_make_runnable(stream);
    else
        stream_break(stream, status, "a compressed message %s",
                     status == SHUNT_INTERNAL ? "is corrupt" : "found its receiver out of memory");
    return status != SHUNT_WOULD_BLOCK;
}

static bool measure(struct grpc_stream *stream)
{
    struct grpc_session *session = stream->session;
    struct input *input = &stream->input;
    shunt_status status = inflater_measure(input->inflater, stream->base.max_message,
                                           &session->allowance, &input->size);

    if (status != SHUNT_OK)
        return pause_or_break(stream, status);
    input->state = INPUT_WANTS_ROOM;
    if (input->size > stream->base.max_message)
        refuse_size(stream);
    return true;
}

static void drop_inflater(struct grpc_stream *stream)
{
    inflater_free(stream->input.inflater);
    stream->input.inflater = NULL;
    events_of(stream)->may_collect(&stream->base, 0);
}

static bool fill(struct grpc_stream *stream)
{
    struct input *input = &stream->input;
    shunt_status status =
        inflater_fill(input->inflater, input->to, input->size, &stream->session->allowance);

    if (status != SHUNT_OK)
        return pause_or_break(stream, status);
    drop_inflater(stream);
    end_message(stream);
    return true;
}

static bool step(struct grpc_stream *stream, shunt_bytes *data)
{
    switch (stream->input.state) {
    case INPUT_PREFIX:
        return take_prefix(stream, data);
    case INPUT_WANTS_BUFFER:
        return find_buffer(stream);
    case INPUT_MEASURING:
        return measure(stream);
    case INPUT_WANTS_ROOM:
        return find_room(stream);
    case INPUT_COPYING:
        return copy(stream, data);
    case INPUT_INFLATING:
        return fill(stream);
    default:
        data->size = 0;
        return false;
    }
}

/* Returns what is left. */
static shunt_bytes parse(struct grpc_stream *stream, shunt_bytes data)
{
    while (step(stream, &data))
        continue;
    return data;
}

/* ---- Holding ---- */

static void drop_held(struct grpc_stream *stream)
{
    struct input *input = &stream->input;

    free(input->held);
    input->held = NULL;
    input->held_at = input->held_size = input->held_capacity = 0;
    events_of(stream)->may_hold(&stream->base, 0);
}

static bool make_room_to_hold(struct grpc_stream *stream, size_t more)
{
    struct input *input = &stream->input;
    size_t size = input->held_size - input->held_at, needed = size + more;
    size_t capacity = needed + needed / 4;
    uint8_t *held = events_of(stream)->may_hold(&stream->base, capacity) ? malloc(capacity) : NULL;

    if (!held)
        return false;
    if (input->held)
        memcpy(held, input->held + input->held_at, size);
    free(input->held);
    input->held = held;
    input->held_at = 0;
    input->held_size = size;
    input->held_capacity = capacity;
    return true;
}

static void hold(struct grpc_stream *stream, shunt_bytes data)
{
    struct input *input = &stream->input;

    if (data.size > input->held_capacity - input->held_size &&
        !make_room_to_hold(stream, data.size)) {
        stream_break(stream, SHUNT_RESOURCE_EXHAUSTED,
                     "the receiver has no room for more messages that wait (SHUNT_MAX_BUFFERED)");
        return;
    }
    memcpy(input->held + input->held_size, data.data, data.size);
    input->held_size += data.size;
}

void input_take(struct grpc_stream *stream, shunt_bytes data)
{
    struct input *input = &stream->input;

    if (input->held) {
        shunt_bytes held = {input->held + input->held_at, input->held_size - input->held_at};

        input->held_at = input->held_size - parse(stream, held).size;
        if (input->held_at == input->held_size)
            drop_held(stream);
    }
    if (!input->held)
        data = parse(stream, data);
    if (data.size > 0)
        hold(stream, data);

    if (input->state == INPUT_OVER && input->held)
        drop_held(stream);
    if (input->state == INPUT_OVER && input->inflater)
        drop_inflater(stream);
}

bool input_is_between_messages(const struct input *input)
{
    return input->state == INPUT_PREFIX && input->prefix_size == 0;
}

bool input_is_stopped(const struct input *input)
{
    return input->state != INPUT_PREFIX && input->state != INPUT_COPYING &&
           input->state != INPUT_OVER;
}

/* A message that has its memory may come whole, so one larger than a window cannot deadlock. */
void input_open_window(struct grpc_stream *stream)
{
    struct grpc_session *session = stream->session;
    const struct input *input = &stream->input;
    int64_t left = input->state == INPUT_COPYING ? (int64_t)input->left : 0;

    if (input->has_ended || stream->is_closed || input->queued_chunks > 0 ||
        input_is_stopped(input) || stream->is_reset)
        return;

    int64_t open = nghttp2_session_get_stream_local_window_size(session->http2, stream->id);
    int64_t ahead = stream->base.read_ahead;
    int64_t wanted = left + ahead < INT32_MAX / 2 ? left + ahead : INT32_MAX / 2;
    if (open >= 0 && open < wanted - ahead / 2)
        session_check(session, nghttp2_submit_window_update(session->http2, NGHTTP2_FLAG_NONE,
                                                            stream->id, (int32_t)(wanted - open)));
}

void input_release(struct input *input)
{
    inflater_free(input->inflater);
    head_free(input->trailers);
    free(input->held);
}
