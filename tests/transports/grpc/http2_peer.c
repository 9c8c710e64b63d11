#include "transports/grpc/http2_peer.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support/harness.h"
#include "support/raw.h"

#define PREFACE "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

enum {
    FRAME_HEADER = 9,
    STREAMS_MAX = 1 << 16,
    BLOCK_MAX = 1 << 18,
    NEWEST_INDEX = 62, /* in HPACK's table */
};

static size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

static uint8_t *store(uint8_t *out, uint32_t number, size_t size)
{
    while (size-- > 0)
        *out++ = (uint8_t)(number >> 8 * size);
    return out;
}

static uint32_t load(const uint8_t *bytes, size_t size)
{
    uint32_t number = 0;

    while (size-- > 0)
        number = number << 8 | *bytes++;
    return number;
}

static uint8_t *store_varint(uint8_t *out, size_t number)
{
    for (; number >= 128; number /= 128)
        *out++ = (uint8_t)(128 + number % 128);
    *out++ = (uint8_t)number;
    return out;
}

/* ---- Its life ---- */

static struct http2_peer *open_peer(int fd, const char *preface, enum http2_setting setting,
                                    uint32_t value)
{
    struct http2_peer *peer = calloc(1, sizeof *peer);
    struct timeval patience = {.tv_sec = 60};

    CHECK(peer && fd >= 0);
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    peer->fd = fd;
    peer->window = FIRST_WINDOW;
    peer->next_stream = 1;
    peer->hpack = hpack_new();
    peer->streams = calloc(STREAMS_MAX, sizeof(void *));
    CHECK(peer->streams);
    peer->out_size = (size_t)sprintf((char *)peer->out, "%s", preface);
    http2_put_setting(peer, setting, value);
    http2_put_number(peer, WINDOW_UPDATE, 0, WIDE_WINDOW);
    return peer;
}

struct http2_peer *http2_connect(const char *address, enum http2_setting setting, uint32_t value)
{
    return open_peer(raw_connect(address), PREFACE, setting, value);
}

struct http2_peer *http2_accept(int listener, enum http2_setting setting, uint32_t value)
{
    struct http2_peer *peer = open_peer(accept(listener, NULL, NULL), "", setting, value);
    char preface[sizeof PREFACE] = "";

    CHECK(recv(peer->fd, preface, sizeof preface - 1, MSG_WAITALL) > 0);
    CHECK_TEXT(preface, PREFACE);
    return peer;
}

void http2_close(struct http2_peer *peer)
{
    for (size_t i = 0; i < STREAMS_MAX; i++)
        free(peer->streams[i]);
    free((void *)peer->streams);
    hpack_free(peer->hpack);
    close(peer->fd);
    free(peer);
}

struct http2_stream *http2_stream(struct http2_peer *peer, uint32_t id)
{
    if (id >= STREAMS_MAX ||
        (!peer->streams[id] && !(peer->streams[id] = calloc(1, sizeof **peer->streams))))
        test_fail(__FILE__, __LINE__, "there is no room for stream %u", id);
    return peer->streams[id];
}

/* ---- Sending ---- */

void http2_flush(struct http2_peer *peer)
{
    if (peer->out_size > 0 && send(peer->fd, peer->out, peer->out_size, MSG_NOSIGNAL) < 0)
        peer->is_closed = true;
    peer->out_size = 0;
}

void http2_put(struct http2_peer *peer, enum http2_frame type, unsigned flags, uint32_t id,
               shunt_bytes payload)
{
    if (peer->out_size + FRAME_HEADER + payload.size > sizeof peer->out)
        http2_flush(peer);

    uint8_t *out = store(peer->out + peer->out_size, (uint32_t)payload.size, 3);
    out = store(store(store(out, type, 1), flags, 1), id, 4);
    if (payload.size > 0)
        memcpy(out, payload.data, payload.size);
    peer->out_size += FRAME_HEADER + payload.size;
}

void http2_put_number(struct http2_peer *peer, enum http2_frame type, uint32_t id, uint32_t number)
{
    uint8_t bytes[4];

    store(bytes, number, sizeof bytes);
    http2_put(peer, type, 0, id, (shunt_bytes){bytes, sizeof bytes});
}

void http2_put_setting(struct http2_peer *peer, enum http2_setting setting, uint32_t value)
{
    uint8_t bytes[6];

    store(store(bytes, setting, 2), value, 4);
    http2_put(peer, SETTINGS, 0, 0, (shunt_bytes){bytes, sizeof bytes});
}

void http2_put_goaway(struct http2_peer *peer, uint32_t last, uint32_t error, const char *text)
{
    uint8_t bytes[200];

    memcpy(store(store(bytes, last, 4), error, 4), text, strlen(text) + 1);
    http2_put(peer, GOAWAY, 0, 0, (shunt_bytes){bytes, 8 + strlen(text)});
}

static uint8_t *store_string(uint8_t *out, const char *start, const char *end)
{
    size_t size = (size_t)(end - start);

    *out++ = (uint8_t)smaller(size, 127);
    return mempcpy(size < 127 ? out : store_varint(out, size - 127), start, size);
}

static uint8_t *store_field(uint8_t *out, const char *line, const char *end)
{
    if (*line == '*') {
        size_t count = strtoul(line + 1, NULL, 10);

        return (uint8_t *)memset(out, 128 + NEWEST_INDEX, count) + count;
    }

    const char *colon = strchr(line + 1, ':');
    *out++ = *line == '+' ? 64 : 0;
    return store_string(store_string(out, line + (*line == '+'), colon), colon + 2, end);
}

void http2_put_headers(struct http2_peer *peer, uint32_t id, unsigned flags, const char *lines)
{
    static uint8_t block[BLOCK_MAX];
    uint8_t *end = block;

    for (; *lines; lines = strchr(lines, '\n') + 1)
        end = store_field(end, lines, strchr(lines, '\n'));
    for (const uint8_t *at = block; at < end; at += FRAME_MAX, flags = 0)
        http2_put(peer, at == block ? HEADERS : CONTINUATION,
                  flags | (end - at <= FRAME_MAX ? END_HEADERS : 0), id,
                  (shunt_bytes){at, smaller((size_t)(end - at), FRAME_MAX)});
}

void http2_put_data(struct http2_peer *peer, uint32_t id, unsigned flags, shunt_bytes data)
{
    struct http2_stream *stream = http2_stream(peer, id);

    do {
        HTTP2_AWAIT(peer, peer->window + stream->credit > 0 || data.size == 0 || stream->is_reset);
        if (stream->is_reset)
            return;

        size_t size =
            smaller(smaller(data.size, FRAME_MAX), (size_t)(peer->window + stream->credit));
        http2_put(peer, DATA, size == data.size ? flags : 0, id, (shunt_bytes){data.data, size});
        stream->credit -= (int64_t)size;
        data = (shunt_bytes){size ? data.data + size : NULL, data.size - size};
    } while (data.size > 0);
}

/* ---- Receiving ---- */

static void take_stream_frame(struct http2_peer *peer, unsigned type, unsigned flags, uint32_t id,
                              shunt_bytes payload)
{
    struct http2_stream *stream = http2_stream(peer, id);

    if (type == HEADERS || type == CONTINUATION) {
        hpack_decode(peer->hpack, payload, flags & END_HEADERS, stream->fields,
                     sizeof stream->fields);
        stream->blocks += type == HEADERS;
        peer->newest_stream = id > peer->newest_stream ? id : peer->newest_stream;
    } else if (type == DATA) {
        size_t kept = smaller(stream->size, sizeof stream->data);

        memcpy(stream->data + kept, payload.data,
               smaller(payload.size, sizeof stream->data - kept));
        stream->size += payload.size;
    } else if (type == RST_STREAM) {
        stream->is_reset = true;
        stream->error = load(payload.data, 4);
    } else if (type == WINDOW_UPDATE) {
        stream->credit += load(payload.data, 4);
    }
    stream->has_ended |= type <= HEADERS && (flags & END_STREAM);
}

static void take_settings(struct http2_peer *peer, shunt_bytes payload)
{
    peer->has_settings = true;
    peer->settings++;
    for (size_t at = 0; at < payload.size; at += 6)
        if (load(payload.data + at, 2) == INITIAL_WINDOW_SIZE)
            peer->window = load(payload.data + at + 2, 4);
    if (!peer->holds_acks)
        http2_put(peer, SETTINGS, ACK, 0, (shunt_bytes){0});
}

static void take_connection_frame(struct http2_peer *peer, unsigned type, unsigned flags,
                                  shunt_bytes payload)
{
    if (type == SETTINGS && !(flags & ACK)) {
        take_settings(peer, payload);
    } else if (type == PING && (flags & ACK)) {
        peer->pongs++;
    } else if (type == PING) {
        peer->pings++;
        memcpy(peer->ping, payload.data, sizeof peer->ping);
        if (!peer->holds_acks)
            http2_put(peer, PING, ACK, 0, payload);
    } else if (type == GOAWAY) {
        peer->goaways++;
        peer->goaway_stream = load(payload.data, 4);
        peer->goaway_error = load(payload.data + 4, 4);
        snprintf(peer->goaway_text, sizeof peer->goaway_text, "%.*s", (int)payload.size - 8,
                 payload.data + 8);
    }
}

static bool read_exactly(struct http2_peer *peer, uint8_t *bytes, size_t size)
{
    ssize_t got = size ? recv(peer->fd, bytes, size, MSG_WAITALL) : 0;

    if (got < 0 && errno == EAGAIN)
        test_fail(__FILE__, __LINE__, "waited in vain for a frame");
    peer->is_closed |= (size_t)got != size;
    return (size_t)got == size;
}

bool http2_read(struct http2_peer *peer)
{
    uint8_t header[FRAME_HEADER], bytes[FRAME_MAX];

    http2_flush(peer);
    if (!read_exactly(peer, header, sizeof header))
        return false;

    shunt_bytes payload = {bytes, load(header, 3)};
    uint32_t id = load(header + 5, 4);
    CHECK(payload.size <= sizeof bytes);
    if (!read_exactly(peer, bytes, payload.size))
        return false;
    if (id)
        take_stream_frame(peer, header[3], header[4], id, payload);
    else
        take_connection_frame(peer, header[3], header[4], payload);
    return true;
}

const struct http2_stream *http2_await_end(struct http2_peer *peer, uint32_t id)
{
    const struct http2_stream *stream = http2_stream(peer, id);

    HTTP2_AWAIT(peer, stream->has_ended || stream->is_reset);
    return stream;
}

void http2_await_close(struct http2_peer *peer)
{
    while (http2_read(peer))
        continue;
}

/* The first answer may overtake frames that were due before it. */
void http2_sync(struct http2_peer *peer)
{
    for (unsigned last = peer->pongs + 2; peer->pongs < last;) {
        unsigned before = peer->pongs;

        http2_put(peer, PING, 0, 0, shunt_bytes_of("anything", 8));
        HTTP2_AWAIT(peer, peer->pongs > before);
    }
}

/* ---- Messages ---- */

shunt_bytes message_of(size_t size, uint32_t number)
{
    static uint8_t *bytes;

    free(bytes);
    CHECK((bytes = calloc(1, size + 32)));

    uint8_t *out = bytes;
    if (size > 0)
        out = store_varint(store(out, 0x0a, 1), size) + size;
    if (number > 0)
        out = store_varint(store(out, 0x10, 1), number);
    return (shunt_bytes){bytes, (size_t)(out - bytes)};
}

shunt_bytes with_prefix(uint8_t flag, shunt_bytes message)
{
    static uint8_t *bytes;

    free(bytes);
    CHECK((bytes = malloc(PREFIX + message.size)));
    memcpy(store(store(bytes, flag, 1), (uint32_t)message.size, 4), message.data, message.size);
    return (shunt_bytes){bytes, PREFIX + message.size};
}
