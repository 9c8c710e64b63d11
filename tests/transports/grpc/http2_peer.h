/* Either end of HTTP/2 on a blocking socket, which writes whatever frames a test asks for. */
#ifndef TESTS_HTTP2_PEER_H
#define TESTS_HTTP2_PEER_H

#include <stdbool.h>
#include <stdint.h>

#include <shunt/types.h>

enum http2_frame {
    DATA,
    HEADERS,
    RST_STREAM = 3,
    SETTINGS,
    PUSH_PROMISE,
    PING,
    GOAWAY,
    WINDOW_UPDATE,
    CONTINUATION
};

enum http2_flag {
    END_STREAM = 1,
    ACK = 1,
    END_HEADERS = 4,
    PADDED = 8
};

enum http2_error {
    NO_ERROR,
    PROTOCOL_ERROR,
    INTERNAL_ERROR,
    REFUSED_STREAM = 7,
    CANCEL,
    ENHANCE_YOUR_CALM = 11,
    INADEQUATE_SECURITY
};

enum http2_setting {
    MAX_CONCURRENT_STREAMS = 3,
    INITIAL_WINDOW_SIZE
};

enum {
    FRAME_MAX = 16384,
    FIRST_WINDOW = 65535,
    WIDE_WINDOW = 1 << 30,
    PREFIX = 5 /* of a gRPC message */
};

/* What has come on a stream. */
struct http2_stream {
    char fields[1024]; /* of all its blocks, as lines of "name: value", as far as they fit */
    unsigned blocks;
    uint8_t data[256]; /* the first of `size` bytes */
    size_t size;
    int64_t credit; /* given for it, less what has been sent */
    bool has_ended, is_reset;
    uint32_t error;
};

/* And on a connection. */
struct http2_peer {
    int fd;
    bool is_closed, has_settings;
    bool holds_acks; /* of SETTINGS and PINGs */
    unsigned pings, pongs, goaways, settings;
    uint8_t ping[8];
    uint32_t window; /* that each stream starts with */
    uint32_t newest_stream, next_stream;
    uint32_t goaway_stream, goaway_error;
    char goaway_text[400];

    void *hpack;
    struct http2_stream **streams;
    size_t out_size;
    uint8_t out[4 * FRAME_MAX];
};

/* Both have queued their preface, with the one setting and a wide window for the connection. */
struct http2_peer *http2_connect(const char *address, enum http2_setting setting, uint32_t value);
struct http2_peer *http2_accept(int listener, enum http2_setting setting, uint32_t value);
void http2_close(struct http2_peer *peer);

struct http2_stream *http2_stream(struct http2_peer *peer, uint32_t id);

/* ---- Sending. Frames are queued until a flush or a read, and lost if the peer has closed. ---- */

void http2_put(struct http2_peer *peer, enum http2_frame type, unsigned flags, uint32_t id,
               shunt_bytes payload);
/* RST_STREAM or WINDOW_UPDATE. */
void http2_put_number(struct http2_peer *peer, enum http2_frame type, uint32_t id, uint32_t number);
void http2_put_setting(struct http2_peer *peer, enum http2_setting setting, uint32_t value);
void http2_put_goaway(struct http2_peer *peer, uint32_t last, uint32_t error, const char *text);

/* From lines of "name: value". A name after a '+' enters HPACK's table, and "*N" repeats that. */
void http2_put_headers(struct http2_peer *peer, uint32_t id, unsigned flags, const char *lines);

/* Reads while the stream's window is shut, and gives up if the stream ends. */
void http2_put_data(struct http2_peer *peer, uint32_t id, unsigned flags, shunt_bytes data);

void http2_flush(struct http2_peer *peer);

/* ---- Receiving. Waiting in vain for a minute fails the test. ---- */

/* Takes in one frame. False once the peer has closed. */
bool http2_read(struct http2_peer *peer);

#define HTTP2_AWAIT(peer, condition) \
    while (!(condition)) \
    CHECK(http2_read(peer) || (condition))

/* Until the stream has ended or been reset. */
const struct http2_stream *http2_await_end(struct http2_peer *peer, uint32_t id);
void http2_await_close(struct http2_peer *peer);

/* Returns once the peer has taken in all that was sent. */
void http2_sync(struct http2_peer *peer);

/* ---- Messages. Each is valid until the next call of the function that made it. ---- */

/* An Order or an Answer with `size` zeros as its data, and `number`. */
shunt_bytes message_of(size_t size, uint32_t number);
shunt_bytes with_prefix(uint8_t flag, shunt_bytes message);

/* ---- libraries.c ---- */

/* Skips the test if the plugin, whose libraries the rest needs, was not built. */
void require_grpc(void);

/* The encoding is "gzip" or "deflate". The bytes may be changed. */
shunt_bytes compressed(const char *encoding, shunt_bytes message);

void *hpack_new(void);
void hpack_free(void *hpack);
/* Appends the fields of a part of a block. */
void hpack_decode(void *hpack, shunt_bytes part, bool is_last, char *lines, size_t capacity);

#endif
