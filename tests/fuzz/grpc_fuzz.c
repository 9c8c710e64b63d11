/*
 * The grpc lane at both ends. Besides the rig's edits to the bytes, a STEP_REWRITE makes up a frame
 * that nghttp2 and zlib will accept, so that inputs reach the code behind those. See
 * calls/call_rig.h.
 */
#include <zlib.h>

#include "fuzz/calls/call_rig.h"

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

enum forgery {
    FORGE_REQUEST,  /* the method, and fields */
    FORGE_RESPONSE, /* fields */
    FORGE_TRAILERS, /* fields */
    FORGE_MESSAGE,  /* see add_message() */
    FORGE_DATA,     /* a size below 256, and bytes */
    FORGE_RESET,    /* the error */
    FORGE_GOAWAY,   /* the error, a size below 256, and bytes */
    FORGE_SETTING,  /* its number, and a value */
    FORGE_WINDOW,   /* the increment */
    FORGE_PING,
    FORGE_COUNT
};

enum {
    DATA,
    HEADERS,
    RST_STREAM = 3,
    SETTINGS,
    PING = 6,
    GOAWAY,
    WINDOW_UPDATE
};

enum {
    END_STREAM = 1,
    END_HEADERS = 4,
    PADDED = 8,
    FRAME_HEADER = 9,
    FRAME_MAX = 16384,
    MESSAGE_MAX = 1 << 15,
    GZIP_WRAPPER = 16,
};

const char fuzzer_name[] = "grpc";

/* What does not fit is cut off. */
static struct {
    uint8_t bytes[FRAME_HEADER + FRAME_MAX];
    size_t size;
} frame;

static void add(const void *bytes, size_t size)
{
    size = size < sizeof frame.bytes - frame.size ? size : sizeof frame.bytes - frame.size;
    if (size > 0)
        memcpy(frame.bytes + frame.size, bytes, size);
    frame.size += size;
}

static void add_number(uint32_t number, size_t size)
{
    while (size-- > 0)
        add(&(uint8_t){(uint8_t)(number >> 8 * size)}, 1);
}

static void add_taken(shunt_bytes *script)
{
    shunt_bytes bytes = take_bytes(script, take_byte(script));

    add(bytes.data, bytes.size);
}

/* Small numbers, and those around each power of two. */
static uint32_t take_amount(shunt_bytes *script)
{
    unsigned byte = take_byte(script);

    return byte < 160 ? byte : (1U << byte % 32) + (byte - 160) / 32 - 1;
}

/* ---- Headers ---- */

static void add_string(shunt_bytes text, size_t repeats)
{
    size_t size = text.size * repeats;

    add_number(size < 127 ? (uint32_t)size : 127, 1);
    if (size >= 127) {
        for (size -= 127; size >= 128; size /= 128)
            add_number(128 + size % 128, 1);
        add_number((uint32_t)size, 1);
    }
    while (repeats-- > 0)
        add(text.data, text.size);
}

static shunt_bytes bytes_of(const char *text)
{
    return shunt_bytes_of(text, strlen(text));
}

/* As a literal that leaves HPACK's table alone, since the real peer shares that. */
static void add_field(const char *name, shunt_bytes value, size_t repeats)
{
    add_number(0, 1);
    add_string(bytes_of(name), 1);
    add_string(value, repeats);
}

/* A count, and for each a field of the table, which may get the script's value and repeat it. */
static void add_fields(shunt_bytes *script)
{
    static const char *const fields[][2] = {
        {":status", "200"},
        {"content-type", "application/grpc"},
        {"grpc-status", "0"},
        {"grpc-encoding", "gzip"},
        {"grpc-encoding", "deflate"},
        {"grpc-encoding", "identity"},
        {"grpc-timeout", "1S"},
        {"grpc-timeout", "99999999H"},
        {"grpc-status", "14"},
        {"grpc-message", " 100%25 %e2%zz%"},
        {"grpc-status-details-bin", "CAU"},
        {"key", "value"},
        {"key-bin", "AAE=, AAEC"},
        {"k!y", "\x80"},
        {":status", "103"},
        {":status", "404"},
        {"content-type", "application/grpc+json"},
        {"user-agent", "fuzz"},
    };

    for (unsigned count = take_byte(script) % 8; count > 0; count--) {
        unsigned choice = take_byte(script);
        const char *const *field = fields[choice % 64 % COUNT_OF(fields)];
        shunt_bytes value =
            choice & 64 ? take_bytes(script, take_byte(script) % 16) : bytes_of(field[1]);

        add_field(field[0], value, choice & 128 ? 16 * take_byte(script) : 1);
    }
}

static void add_request(shunt_bytes *script)
{
    unsigned choice = take_byte(script);
    char path[64];

    snprintf(path, sizeof path, "/%s", client_methods[choice % 128 % METHOD_COUNT].name);
    add_field(":method", bytes_of(choice & 128 ? "PUT" : "POST"), 1);
    add_field(":scheme", bytes_of("http"), 1);
    add_field(":authority", bytes_of("fuzz"), 1);
    add_field(":path", bytes_of(path), 1);
    add_field("content-type", bytes_of("application/grpc"), 1);
}

/* ---- Messages ---- */

static size_t compress_into(uint8_t *out, shunt_bytes plain, bool is_gzip)
{
    z_stream zlib = {.next_in = (Bytef *)plain.data,
                     .avail_in = (uInt)plain.size,
                     .next_out = out,
                     .avail_out = MESSAGE_MAX};

    REQUIRE(deflateInit2(&zlib, 1, Z_DEFLATED, 9 + (is_gzip ? GZIP_WRAPPER : 0), 1,
                         Z_DEFAULT_STRATEGY) == Z_OK);
    REQUIRE(deflate(&zlib, Z_FINISH) == Z_STREAM_END);
    deflateEnd(&zlib);
    return zlib.total_out;
}

/*
 * A Load with so much data. The form has two bits for the encoding, and one each to damage a byte,
 * to cut it short, and to repeat it.
 */
static void add_message(shunt_bytes *script)
{
    static uint8_t plain[4 + MESSAGE_MAX], packed[MESSAGE_MAX];
    unsigned form = take_byte(script);
    uint32_t data_size = take_amount(script) % MESSAGE_MAX;
    size_t size = data_size ? 4 + data_size : 0;
    uint8_t *bytes = form % 4 ? packed : plain;

    memset(plain, 0, size);
    plain[0] = 0x0a;
    for (unsigned i = 0; i < 3; i++)
        plain[1 + i] = (uint8_t)(data_size >> 7 * i | (i < 2 ? 128 : 0));
    if (form % 4)
        size = compress_into(packed, (shunt_bytes){plain, size}, form % 2);
    if (form & 4 && size > 0)
        bytes[size - 1 - take_byte(script) % size] ^= 1;
    if (form & 8)
        size -= take_byte(script) % (size + 1);
    for (unsigned count = form & 16 ? take_byte(script) : 1; count > 0; count--) {
        add_number(form % 4 > 0, 1);
        add_number((uint32_t)size, 4);
        add(bytes, size);
    }
}

/* ---- Frames ---- */

/* Returns the frame's type. */
static unsigned add_payload(enum forgery forgery, uint32_t stream, shunt_bytes *script)
{
    switch (forgery) {
    case FORGE_REQUEST:
        add_request(script);
        add_fields(script);
        return HEADERS;
    case FORGE_RESPONSE:
        add_field(":status", bytes_of("200"), 1);
        add_field("content-type", bytes_of("application/grpc"), 1);
        add_fields(script);
        return HEADERS;
    case FORGE_TRAILERS:
        add_fields(script);
        return HEADERS;
    case FORGE_MESSAGE:
        add_message(script);
        return DATA;
    case FORGE_DATA:
        add_taken(script);
        return DATA;
    case FORGE_RESET:
        add_number(take_byte(script) % 16, 4);
        return RST_STREAM;
    case FORGE_GOAWAY:
        add_number(stream == 31 ? INT32_MAX : stream, 4);
        add_number(take_byte(script) % 16, 4);
        add_taken(script);
        return GOAWAY;
    case FORGE_SETTING:
        add_number(take_byte(script) % 8, 2);
        add_number(take_amount(script), 4);
        return SETTINGS;
    case FORGE_WINDOW:
        add_number(take_amount(script), 4);
        return WINDOW_UPDATE;
    default:
        add("draining", 8);
        return PING;
    }
}

/* The forgery, a byte with the stream and three flags, and the forgery's operands. */
static void forge_frame(enum direction direction, shunt_bytes *script)
{
    enum forgery forgery = take_byte(script) % FORGE_COUNT;
    unsigned byte = take_byte(script), stream = byte % 32, flags = byte & 32 ? END_STREAM : 0;

    frame.size = FRAME_HEADER;
    if (byte & 64 && forgery <= FORGE_DATA) {
        flags |= PADDED;
        add_number(1, 1);
    }

    unsigned type = add_payload(forgery, stream, script);
    if (flags & PADDED)
        add_number(0, 1);

    size_t size = frame.size;
    frame.size = 0;
    add_number((uint32_t)(size - FRAME_HEADER), 3);
    add_number(type, 1);
    add_number(flags | (type == HEADERS ? END_HEADERS : 0), 1);
    add_number(type == SETTINGS || type == PING || type == GOAWAY ? 0 : stream, 4);
    wire_insert(direction, (shunt_bytes){frame.bytes, size}, !(byte & 128));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    shunt_bytes script = {data, size};
    bool has_hello = take_byte(&script) % 4 != 3;

    setenv("SHUNT_PLUGIN_PATH", BUILD_FOLDER "/lib/shunt", false);
    call_rig_play_grpc(forge_frame, has_hello, script);
    return 0;
}
