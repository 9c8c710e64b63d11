/* A server under gRPC clients that break the rules. Each test ends with a call by another client.
 */
#include <stdio.h>
#include <unistd.h>

#include "support/fixture.h"
#include "support/hostile.h"
#include "transports/grpc/http2_peer.h"

#define TO_ECHO ":scheme: http\n:authority: test\n:path: /probe.Probe/Echo\n"
#define NOTHING ((shunt_bytes){0})

static struct http2_peer *peer;
static long memory_before;

static void connect_with_window(uint32_t window)
{
    if (peer)
        http2_close(peer);
    peer = http2_connect(server.address, INITIAL_WINDOW_SIZE, window);
}

static void start(const shunt_server_options *options)
{
    require_grpc();
    begin_with(options, NULL);
    memory_before = process_status(server.pid, "VmRSS");
    connect_with_window(WIDE_WINDOW);
}

/* The sanitizers keep freed memory. */
static void end_within(size_t memory)
{
    long grown = (process_status(server.pid, "VmHWM") - memory_before) * (long)KIB;

    if (!IS_SANITIZED && grown > (long)memory)
        test_fail(__FILE__, __LINE__, "the server has grown by %ld bytes", grown);
    client_check_echo(&client, 100);
    http2_close(peer);
    check_harmless(server_log(&server));
    finish();
}

static void end(void)
{
    end_within(16 * MIB);
}

static uint32_t open_with(const char *lines)
{
    http2_put_headers(peer, peer->next_stream, 0, lines);
    return (peer->next_stream += 2) - 2;
}

static uint32_t open_call(const char *method, const char *more_lines)
{
    static char lines[200 * KIB];

    snprintf(lines, sizeof lines,
             ":method: POST\n:scheme: http\n:authority: test\n:path: /probe.Probe/%s\n"
             "content-type: application/grpc\nte: trailers\n%s",
             method, more_lines);
    return open_with(lines);
}

static uint32_t call_with(const char *method, const char *more_lines, shunt_bytes data)
{
    uint32_t id = open_call(method, more_lines);

    http2_put_data(peer, id, END_STREAM, data);
    return id;
}

static uint32_t call(const char *method, const char *more_lines)
{
    return call_with(method, more_lines, with_prefix(0, message_of(0, 0)));
}

static const struct http2_stream *expect(uint32_t id, shunt_status status, const char *part)
{
    const struct http2_stream *stream = http2_await_end(peer, id);
    char line[32];

    snprintf(line, sizeof line, "grpc-status: %d\n", status);
    CHECK_CONTAINS(stream->fields, line);
    CHECK_CONTAINS(stream->fields, part);
    return stream;
}

static void expect_echo(uint32_t id, shunt_bytes message)
{
    const struct http2_stream *stream = expect(id, SHUNT_OK, ":status: 200\n");
    size_t kept = sizeof stream->data - PREFIX;

    CHECK_EQUAL(stream->size, PREFIX + message.size);
    CHECK(!memcmp(stream->data + PREFIX, message.data, message.size < kept ? message.size : kept));
}

static void expect_drop(const char *part)
{
    http2_await_close(peer);
    AWAIT(NULL, strstr(server_log(&server), part));
}

static void expect_goaway(uint32_t error, const char *part)
{
    http2_await_close(peer);
    CHECK_CONTAINS(peer->goaway_text, part);
    CHECK(peer->goaways == 1 && peer->goaway_error == error);
    AWAIT(NULL, strstr(server_log(&server), part));
}

/* A line with a value of `size` letters, and then `more`. */
static const char *long_line(const char *name, size_t size, const char *more)
{
    static char line[128 * KIB];
    char *value = line + sprintf(line, "%s: ", name);

    sprintf((char *)memset(value, 'A', size) + size, "\n%s", more);
    return line;
}

/* ---- Headers ---- */

static void what_is_not_grpc_gets_an_http_status(void)
{
    start(NULL);
    expect(open_with(":method: GET\n" TO_ECHO "content-type: application/grpc\n"), SHUNT_INTERNAL,
           ":status: 405\n");
    expect(open_with(":method: POST\n" TO_ECHO), SHUNT_INVALID_ARGUMENT, ":status: 415\n");
    expect(open_with(":method: POST\n" TO_ECHO "content-type: application/grpc+json\n"),
           SHUNT_INVALID_ARGUMENT, ":status: 415\n");
    CHECK_EQUAL(http2_await_end(peer, open_with(":method: POST\n"))->error, PROTOCOL_ERROR);

    const struct http2_stream *unknown =
        expect(open_call("Missing\x80", ""), SHUNT_UNIMPLEMENTED, "Missing\\x80");
    HTTP2_AWAIT(peer, unknown->is_reset);
    CHECK(unknown->blocks == 1 && unknown->error == NO_ERROR);
    CHECK_EQUAL(client_count(&client)->handled, 0);
    expect(call("Echo", "content-type: application/grpc+proto\n"), SHUNT_OK, "");
    end();
}

static void timeouts_are_checked_and_kept(void)
{
    static const char *const malformed[] = {"", "S", "1", "1s", "-1S", "1.5S", "123456789n"};
    char line[64];

    start(NULL);
    for (size_t i = 0; i < sizeof malformed / sizeof *malformed; i++) {
        snprintf(line, sizeof line, "grpc-timeout: %s\n", malformed[i]);
        expect(call("Echo", line), SHUNT_INTERNAL, "grpc-timeout is malformed");
    }
    expect(call("Echo", "grpc-timeout: 0n\n"), SHUNT_DEADLINE_EXCEEDED, "");
    CHECK_EQUAL(client_count(&client)->handled, 0);
    expect(call("Echo", "grpc-timeout: 99999999H\n"), SHUNT_OK, "");
    expect(call("Echo", "grpc-timeout: 2562047H\n"), SHUNT_OK, ""); /* only the sum overflows */
    while (client_count(&client)->held == 0) { /* it may expire before its handler runs */
        call("Hold", "grpc-timeout: 50m\n");
        http2_sync(peer);
    }
    AWAIT(NULL, client_count(&client)->last_cancel == SHUNT_DEADLINE_EXCEEDED);
    end();
}

static void metadata_past_the_limit_fails_only_its_call(void)
{
    start(NULL);
    expect(call("Echo", long_line("key", 16 * KIB - 8, "")), SHUNT_OK, "");
    expect(call("Echo", long_line("key", 16 * KIB - 7, "")), SHUNT_RESOURCE_EXHAUSTED, "16 KiB");
    expect(call("Echo", long_line("key-bin", 60 * KIB, "")), SHUNT_RESOURCE_EXHAUSTED, "16 KiB");
    expect(call("Echo", "+a: b\n*3000\n"), SHUNT_RESOURCE_EXHAUSTED, "16 KiB");
    expect(call("Echo", ""), SHUNT_OK, "");
    end();
}

/* Each byte of the block stands for a field of 4 KB, which would all have to be checked. */
static void headers_that_expand_without_bound_end_the_connection(void)
{
    start(NULL);
    open_call("Echo", long_line("+key", 4000, "*12000\n"));
    expect_goaway(ENHANCE_YOUR_CALM, "its headers");
    connect_with_window(WIDE_WINDOW);
    expect(call("Echo", long_line("+key", 4000, "")), SHUNT_OK, "");
    for (size_t i = 0; i < 1000; i++)
        open_with(":method: POST\n*30\n");
    expect_goaway(ENHANCE_YOUR_CALM, "its headers");
    end();
}

static void continuations_without_end_end_the_connection(void)
{
    static uint8_t fields[FRAME_MAX];

    start(NULL);
    for (size_t at = 0; at < sizeof fields; at += 8)
        memcpy(fields + at, (uint8_t[]){0, 3, 'k', 'e', 'y', 2, 'a', 'b'}, 8);
    http2_put(peer, HEADERS, 0, 1, shunt_bytes_of("\x83\x86\x84", 3));
    for (size_t i = 0; i < 10000 && !peer->is_closed; i++)
        http2_put(peer, CONTINUATION, 0, 1, (shunt_bytes){fields, sizeof fields});
    expect_drop("its headers");
    end();
}

static void binary_metadata_may_be_padded_or_joined(void)
{
    start(NULL);
    expect(call("Mirror", "a-bin: AQ==\nb-bin: AQ\nc-bin: AQI=,AQID, Ag\nd-bin: \n"), SHUNT_OK,
           "a-bin: AQ\nb-bin: AQ\nc-bin: AQI\nc-bin: AQID\nc-bin: Ag\nd-bin: \n");
    expect(call("Mirror", "a-bin: A\n"), SHUNT_INTERNAL, "not base64");
    expect(call("Mirror", "a-bin: A*==\n"), SHUNT_INTERNAL, "not base64");
    expect(call("Mirror", "odd!: a\nodd: \xc3\xa9\neven: b\n"), SHUNT_OK,
           "application/grpc\neven: b\n");
    end();
}

/* Until a client has acknowledged the limit, it cannot be blamed for more than the stream. */
static void streams_past_the_limit_are_refused(void)
{
    start(SHUNT_SERVER_OPTIONS(.max_calls_per_connection = 4));
    peer->holds_acks = true;
    for (size_t i = 0; i < 4; i++)
        call("Hold", "");
    CHECK_EQUAL(http2_await_end(peer, call("Hold", ""))->error, REFUSED_STREAM);
    AWAIT(NULL, client_count(&client)->held == 4);
    http2_put(peer, SETTINGS, ACK, 0, NOTHING);
    call("Hold", "");
    expect_goaway(PROTOCOL_ERROR, "max concurrent streams");
    CHECK_EQUAL(client_count(&client)->handled, 4);
    end();
}

/* ---- Messages ---- */

static void a_unary_call_needs_one_whole_sound_message(void)
{
    start(NULL);
    expect(call_with("Echo", "", NOTHING), SHUNT_UNIMPLEMENTED, "none came");
    expect(call_with("Echo", "", shunt_bytes_of("\0\0\0\0\0\0\0\0\0\0", 10)), SHUNT_UNIMPLEMENTED,
           "a second came");
    expect(call_with("Echo", "", shunt_bytes_of("\0\0\0", 3)), SHUNT_INTERNAL, "amid a message");
    expect(call_with("Echo", "", shunt_bytes_of("\0\0\0\0\2\x10", 6)), SHUNT_INTERNAL,
           "amid a message");
    expect(call_with("Echo", "", with_prefix(2, message_of(1, 1))), SHUNT_INTERNAL, "unknown flag");
    expect(call_with("Echo", "", with_prefix(0, shunt_bytes_of("\x0a\x7f", 2))), SHUNT_INTERNAL,
           "");
    CHECK_EQUAL(client_count(&client)->handled, 0);
    expect(call_with("Sum", "", with_prefix(0, shunt_bytes_of("\x0a\x7f", 2))), SHUNT_INTERNAL, "");
    expect(call_with("Sum", "", shunt_bytes_of("\0\0\0\0\2\x10", 6)), SHUNT_INTERNAL,
           "amid a message");
    end();
}

static void a_message_past_the_limit_is_refused_by_its_prefix(void)
{
    start(SHUNT_SERVER_OPTIONS(.max_message = MIB));
    expect(call_with("Echo", "", with_prefix(0, message_of(MIB - 4, 0))), SHUNT_OK, "");
    expect(call_with("Echo", "", with_prefix(0, message_of(MIB - 3, 0))), SHUNT_RESOURCE_EXHAUSTED,
           "SHUNT_MAX_MESSAGE");

    uint32_t id = open_call("Sum", "");
    http2_put_data(peer, id, 0, shunt_bytes_of("\0\xff\xff\xff\xff", PREFIX));
    expect(id, SHUNT_RESOURCE_EXHAUSTED, "4294967295 bytes");
    end();
}

static void messages_may_be_cut_anywhere_and_padded(void)
{
    static const uint8_t two[] = {0, 0, 0, 0, 2, 0x10, 7, 0, 0, 0, 0, 0};
    uint8_t padded[2 + 255] = {255};

    start(NULL);
    for (size_t cut = 0; cut <= sizeof two; cut++) {
        uint32_t id = open_call("Chat", "");

        http2_put_data(peer, id, 0, (shunt_bytes){two, cut});
        http2_sync(peer);
        http2_put_data(peer, id, END_STREAM, (shunt_bytes){two + cut, sizeof two - cut});
        CHECK(expect(id, SHUNT_OK, "")->size == sizeof two &&
              !memcmp(http2_stream(peer, id)->data, two, sizeof two));
    }

    /* A byte a frame, so that the padding takes several windows. */
    shunt_bytes data = with_prefix(0, message_of(1000, 9));
    uint32_t id = open_call("Echo", "");
    struct http2_stream *stream = http2_stream(peer, id);
    for (size_t i = 0; i < data.size; i++) {
        HTTP2_AWAIT(peer, peer->window + stream->credit >= (int64_t)sizeof padded);
        padded[1] = data.data[i];
        http2_put(peer, DATA, PADDED, id, (shunt_bytes){padded, sizeof padded});
        stream->credit -= (int64_t)sizeof padded;
    }
    http2_put_headers(peer, id, END_STREAM, "trailer: ignored\n");
    expect_echo(id, message_of(1000, 9));
    end();
}

static uint32_t call_compressed(const char *encoding, shunt_bytes bytes)
{
    char line[64];

    snprintf(line, sizeof line, "grpc-encoding: %s\n", encoding);
    return call_with("Echo", line, with_prefix(1, bytes));
}

static void check_encoding(const char *encoding)
{
    for (size_t size = 0; size < MIB; size = 30 * size + 1) {
        uint32_t id = call_compressed(encoding, compressed(encoding, message_of(size, 0)));

        expect_echo(id, message_of(size, 0));
    }

    shunt_bytes good = compressed(encoding, message_of(1000, 1));
    for (size_t size = 0; size < good.size; size++)
        expect(call_compressed(encoding, (shunt_bytes){good.data, size}), SHUNT_INTERNAL,
               "corrupt");
    expect(call_compressed(encoding, (shunt_bytes){good.data, good.size + 1}), SHUNT_INTERNAL,
           "corrupt");
    for (size_t at = good.size - 8; at < good.size; at++) { /* the checksum, and gzip's size */
        ((uint8_t *)good.data)[at] ^= 0x11;
        expect(call_compressed(encoding, good), SHUNT_INTERNAL, "corrupt");
        ((uint8_t *)good.data)[at] ^= 0x11;
    }

    shunt_bytes bomb = compressed(encoding, message_of(24 * MIB, 0));
    expect(call_compressed(encoding, bomb), SHUNT_RESOURCE_EXHAUSTED, "SHUNT_MAX_MESSAGE");
    memset((uint8_t *)bomb.data + bomb.size - 2, 0, 2); /* gzip then claims a small size */
    CHECK(!strstr(http2_await_end(peer, call_compressed(encoding, bomb))->fields, "status: 0"));
}

static void compressed_messages_are_checked_and_limited(void)
{
    start(SHUNT_SERVER_OPTIONS(.max_message = MIB));
    check_encoding("gzip");
    check_encoding("deflate");
    expect(call_compressed("snappy", message_of(1, 1)), SHUNT_UNIMPLEMENTED,
           "grpc-accept-encoding: identity,deflate,gzip\n");
    expect(call_compressed("identity", message_of(1, 1)), SHUNT_INTERNAL, "is compressed");
    expect(call_with("Echo", "", with_prefix(1, message_of(1, 1))), SHUNT_INTERNAL,
           "is compressed");
    expect(call("Echo", "grpc-encoding: gzip\n"), SHUNT_OK, "");
    end();
}

/* ---- Floods ---- */

static void a_flood_of_resets_ends_the_connection(void)
{
    start(NULL);
    for (size_t i = 0; i < 2000000 && !peer->is_closed; i++)
        http2_put_number(peer, RST_STREAM, open_call("Sum", ""), CANCEL);
    CHECK(peer->is_closed);
    AWAIT(NULL, strstr(server_log(&server), "it resets more than"));
    end();
}

static void thousands_of_ordinary_cancels_are_no_flood(void)
{
    start(NULL);
    for (size_t round = 1; round <= 50; round++) {
        uint32_t first = peer->next_stream;

        for (size_t i = 0; i < 100; i++)
            call_with("Hold", "", with_prefix(0, message_of(0, 1)));
        http2_sync(peer);
        for (uint32_t id = first; id < peer->next_stream; id += 2)
            http2_put_number(peer, RST_STREAM, id, CANCEL);
        expect(call("Echo", ""), SHUNT_OK, "");
    }
    AWAIT(NULL, client_count(&client)->cancelled == 5000);
    CHECK_EQUAL(peer->goaways, 0);
    end();
}

static void cancelled_calls_keep_their_slots_until_they_are_answered(void)
{
    start(SHUNT_SERVER_OPTIONS(.max_calls_per_connection = 4));
    for (size_t i = 0; i < 40; i++) {
        uint32_t id = call("Hold", "");

        http2_sync(peer);
        http2_put_number(peer, RST_STREAM, id, CANCEL);
    }

    uint32_t unary = call("Echo", ""), stream = call("Sum", "");
    http2_sync(peer);
    CHECK_EQUAL(client_count(&client)->handled, 4);
    CHECK_EQUAL(client_release(&client), 4);
    expect(unary, SHUNT_OK, "");
    expect(stream, SHUNT_OK, "");
    CHECK_EQUAL(client_count(&client)->handled, 6);
    end();
}

static void put_ping(void)
{
    http2_put(peer, PING, 0, 0, shunt_bytes_of("anything", 8));
}

static void put_settings(void)
{
    http2_put(peer, SETTINGS, 0, 0, NOTHING);
}

static void put_refused_call(void)
{
    http2_put(peer, HEADERS, END_HEADERS, (peer->next_stream += 2) - 2,
              shunt_bytes_of("\x83\x86\x84\x01\1a", 6));
}

static void floods_from_a_client_that_does_not_read_end_the_connection(void)
{
    void (*const floods[])(void) = {put_ping, put_settings, put_refused_call};

    start(NULL);
    for (size_t i = 0; i < sizeof floods / sizeof *floods; i++) {
        size_t logged = strlen(server_log(&server));

        connect_with_window(WIDE_WINDOW);
        for (size_t count = 0; count < 20000000 && !peer->is_closed; count++)
            floods[i]();
        CHECK(peer->is_closed);
        AWAIT(NULL, strstr(server_log(&server) + logged, "does not read the answers"));
    }
    end();
}

/* ---- Slow clients ---- */

static uint32_t order_bytes(const char *method)
{
    static const uint8_t order[] = {0x10, 0x7f, 0x20, 0x80, 0x80, 0x10}; /* 127 of 256 KiB */

    return call_with(method, "", with_prefix(0, (shunt_bytes){order, sizeof order}));
}

static void a_client_that_takes_no_replies_is_held_back_and_dropped(void)
{
    start(SHUNT_SERVER_OPTIONS(.stall_timeout = 200 * SHUNT_MS, .max_buffered = 8 * MIB));
    connect_with_window(0);
    for (size_t i = 0; i < 1000; i++)
        order_bytes("Make");
    expect_drop("it has read nothing");
    end_within(24 * MIB);
}

/* Failed calls have no message, so HTTP/2's windows hold nothing back. */
static void unread_headers_and_trailers_count_as_replies(void)
{
    static char lines[15 * KIB];

    start(SHUNT_SERVER_OPTIONS(.max_buffered = 4 * MIB));
    snprintf(lines, sizeof lines, "large: %0*d\n", (int)sizeof lines - 20, 0);
    for (size_t i = 0; i < 1000; i++)
        call_with("Mirror", lines, with_prefix(0, message_of(0, SHUNT_ABORTED)));
    http2_flush(peer);
    linger(NULL, 200 * SHUNT_MS);
    CHECK(client_count(&client)->handled < 800);
    end_within(24 * MIB);
}

static void a_half_sent_message_is_dropped(void)
{
    start(SHUNT_SERVER_OPTIONS(.stall_timeout = 100 * SHUNT_MS));
    http2_put_data(peer, open_call("Echo", ""), 0, shunt_bytes_of("\0\0\x10\0\0half", 9));
    expect_drop("left a message unfinished");
    connect_with_window(WIDE_WINDOW);
    http2_put_data(peer, open_call("Sum", "grpc-encoding: gzip\n"), 0,
                   shunt_bytes_of("\1\0\x10\0\0half", 9));
    http2_await_close(peer);
    connect_with_window(WIDE_WINDOW);
    open_call("Echo", long_line("key", 4000, ""));
    http2_await_close(peer);
    end();
}

static void a_stream_that_is_not_read_stops_only_itself(void)
{
    start(SHUNT_SERVER_OPTIONS(.stall_timeout = 50 * SHUNT_MS));
    connect_with_window(FIRST_WINDOW);

    uint32_t id = order_bytes("Generate");
    HTTP2_AWAIT(peer, http2_stream(peer, id)->size == FIRST_WINDOW);
    linger(NULL, 200 * SHUNT_MS);
    expect(call("Echo", ""), SHUNT_OK, "");
    CHECK(client_count(&client)->written <= 3);
    http2_put_number(peer, WINDOW_UPDATE, id, WIDE_WINDOW);
    CHECK(expect(id, SHUNT_OK, "")->size > 127 * (256 * KIB));
    end();
}

/* Sends empty messages with a large unknown field until the window stays shut. Returns how many. */
static size_t fill_windows(uint32_t first)
{
    static const uint8_t message[FRAME_MAX] = {0, 0, 0, 0x3f, 0xfb, 0x7a, 0xf8, 0x7f};
    size_t count = 0, before;

    do {
        before = count;
        http2_sync(peer);
        for (uint32_t id = first; id < peer->next_stream; id += 2) {
            const struct http2_stream *stream = http2_stream(peer, id);

            for (; peer->window + stream->credit >= FRAME_MAX && !stream->is_reset; count++)
                http2_put_data(peer, id, 0, (shunt_bytes){message, sizeof message});
        }
    } while (count > before);
    return count;
}

static void paused_streams_hold_their_windows_and_lose_nothing(void)
{
    start(SHUNT_SERVER_OPTIONS(.stream_window = 64 * KIB, .stall_timeout = 200 * SHUNT_MS));
    for (size_t i = 0; i < 200; i++)
        open_call("Sum", "mode: paused\n");

    size_t count = fill_windows(1);
    CHECK(count <= 200 * 3 * (64 * KIB) / FRAME_MAX);
    linger(NULL, 450 * SHUNT_MS);
    for (uint32_t id = 1; id < 400; id += 2)
        http2_put_data(peer, id, END_STREAM, NOTHING);
    expect(call("Echo", ""), SHUNT_OK, "");
    CHECK_EQUAL(client_release(&client), 200);
    for (uint32_t id = 1; id < 400; id += 2)
        CHECK(http2_await_end(peer, id)->has_ended);
    CHECK_EQUAL(client_count(&client)->read, count);
    end_within(48 * MIB);
}

/* Each call takes some 20 bytes to send, for 16 KB of metadata. Returns whether one was refused. */
static bool open_calls_with_metadata(void)
{
    peer = http2_connect(server.address, INITIAL_WINDOW_SIZE, WIDE_WINDOW);
    open_call("Echo", long_line("+key", 4000, ""));
    for (size_t i = 0; i < 1000; i++) {
        open_call("Echo", "*4\n");
        if (i % 100 == 99)
            http2_sync(peer);
    }
    return strstr(http2_stream(peer, peer->next_stream - 2)->fields, "SHUNT_MAX_BUFFERED");
}

static void clients_that_fill_the_memory_for_waiting_calls_leave_room_for_others(void)
{
    struct http2_peer *greedy[32];
    size_t count = 0;

    start(SHUNT_SERVER_OPTIONS(.max_buffered = 64 * MIB));

    struct http2_peer *modest = peer;
    for (bool is_full = false; !is_full; greedy[count++] = peer) {
        CHECK(count < sizeof greedy / sizeof(void *));
        is_full = open_calls_with_metadata();
    }
    peer = modest;
    expect(call("Echo", long_line("key", 4000, "")), SHUNT_OK, "");
    expect(call_compressed("gzip", compressed("gzip", message_of(MIB, 0))), SHUNT_OK, "");

    uint32_t paused = open_call("Sum", "mode: paused\n");
    size_t sent = fill_windows(paused);
    CHECK_EQUAL(client_release(&client), 1);
    http2_put_data(peer, paused, END_STREAM, NOTHING);
    http2_await_end(peer, paused);
    CHECK_EQUAL(client_count(&client)->read, sent);
    while (count > 0)
        http2_close(greedy[--count]);
    end_within(256 * MIB);
}

/* Sends all but the last byte of a message, for which the server makes room. */
static uint32_t begin_message(const char *method, size_t size)
{
    uint32_t id = open_call(method, "");
    shunt_bytes message = with_prefix(0, message_of(size, 0));

    http2_put_data(peer, id, 0, shunt_bytes_of(message.data, message.size - 1));
    http2_sync(peer);
    return id;
}

/* The last of the others holds so little that it may use the whole reserve. */
static void check_room_is_kept(const char *method, shunt_status status)
{
    static const size_t sizes[] = {480 * KIB, 480 * KIB, 120 * KIB};
    struct http2_peer *others[3];

    start(SHUNT_SERVER_OPTIONS(.max_buffered = MIB));

    struct http2_peer *first = peer;
    uint32_t id = begin_message(method, 200 * KIB);
    begin_message("Echo", 200 * KIB);
    for (size_t i = 0; i < 3; i++) {
        others[i] = peer = http2_connect(server.address, INITIAL_WINDOW_SIZE, WIDE_WINDOW);
        begin_message("Echo", sizes[i]);
    }
    peer = first;

    shunt_bytes message = with_prefix(0, message_of(200 * KIB, 0));
    http2_put_data(peer, id, END_STREAM, shunt_bytes_of(message.data + message.size - 1, 1));
    expect(id, status, "");
    for (size_t i = 0; i < 3; i++)
        http2_close(others[i]);
    end();
}

static void a_request_keeps_its_room_when_others_fill_the_server(void)
{
    check_room_is_kept("Echo", SHUNT_OK);
}

static void a_streams_message_keeps_its_room_when_others_fill_the_server(void)
{
    check_room_is_kept("Sum", SHUNT_DATA_LOSS); /* its handler has looked for a pattern */
}

/* ---- Connections ---- */

static void a_drain_takes_the_calls_that_cross_its_first_goaway(void)
{
    require_grpc();
    server = server_start(&(struct server_spec){.drain_timeout = 60 * SHUNT_SECOND});
    connect_with_window(WIDE_WINDOW);

    uint32_t open = open_call("Sum", "");
    http2_sync(peer);
    peer->holds_acks = true;
    server_drain(&server);
    HTTP2_AWAIT(peer, peer->pings == 1);
    CHECK(peer->goaways == 1 && peer->goaway_stream == INT32_MAX);

    uint32_t crossing = call("Echo", "");
    http2_put(peer, PING, ACK, 0, (shunt_bytes){peer->ping, sizeof peer->ping});
    HTTP2_AWAIT(peer, peer->goaways == 2);
    CHECK(peer->goaway_stream == crossing && peer->goaway_error == NO_ERROR);
    expect(crossing, SHUNT_OK, "");

    uint32_t late = call("Die", "");
    http2_put_data(peer, open, END_STREAM, NOTHING);
    expect(open, SHUNT_OK, "");
    http2_await_close(peer);
    CHECK_EQUAL(http2_stream(peer, late)->blocks, 0);
    http2_close(peer);
    server_await_exit(&server);
}

static void expect_refusal(const char *part)
{
    call("Die", "");
    HTTP2_AWAIT(peer, peer->goaways == 1);
    CHECK(peer->goaway_stream == 0 && peer->goaway_error == REFUSED_STREAM);
    CHECK_CONTAINS(peer->goaway_text, part);
    CHECK_CONTAINS(server_log(&server), part);
}

static void require_tls(void)
{
    if (access(BUILD_FOLDER "/lib/shunt/libshunt-tls.so", F_OK) != 0)
        test_skip("the tls plugin was not built");
}

static void a_server_with_a_shared_key_refuses_grpc(void)
{
    require_tls();
    use_tls();
    start(NULL);
    expect_refusal("takes only TLS");
    connect_with_window(0);
    memcpy(peer->out, "\x16\3\1\0\x20", 5); /* as a ClientHello begins */
    expect_drop("gRPC cannot use a pre-shared key");
    end();
}

static void a_server_may_leave_grpc_out(void)
{
    setenv("SHUNT_LANES", "shm,tcp", true);
    start(NULL);
    expect_refusal("SHUNT_LANES");
    end();
}

static void noise_after_the_preface_ends_the_connection(void)
{
    static uint8_t noise[FRAME_MAX];

    start(NULL);
    http2_sync(peer);
    fill_with_noise(noise, sizeof noise);
    http2_put(peer, HEADERS, END_HEADERS, 1, (shunt_bytes){noise, sizeof noise});
    expect_drop("cannot be decoded");
    CHECK_EQUAL(peer->goaways, 1);
    end();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(what_is_not_grpc_gets_an_http_status),
        TEST(timeouts_are_checked_and_kept),
        TEST(metadata_past_the_limit_fails_only_its_call),
        TEST(headers_that_expand_without_bound_end_the_connection),
        TEST(continuations_without_end_end_the_connection),
        TEST(binary_metadata_may_be_padded_or_joined),
        TEST(streams_past_the_limit_are_refused),
        TEST(a_unary_call_needs_one_whole_sound_message),
        TEST(a_message_past_the_limit_is_refused_by_its_prefix),
        TEST(messages_may_be_cut_anywhere_and_padded),
        TEST(compressed_messages_are_checked_and_limited),
        TEST(a_flood_of_resets_ends_the_connection),
        TEST(thousands_of_ordinary_cancels_are_no_flood),
        TEST(cancelled_calls_keep_their_slots_until_they_are_answered),
        TEST(floods_from_a_client_that_does_not_read_end_the_connection),
        TEST(a_client_that_takes_no_replies_is_held_back_and_dropped),
        TEST(unread_headers_and_trailers_count_as_replies),
        TEST(a_half_sent_message_is_dropped),
        TEST(a_stream_that_is_not_read_stops_only_itself),
        TEST(paused_streams_hold_their_windows_and_lose_nothing),
        TEST(clients_that_fill_the_memory_for_waiting_calls_leave_room_for_others),
        TEST(a_request_keeps_its_room_when_others_fill_the_server),
        TEST(a_streams_message_keeps_its_room_when_others_fill_the_server),
        TEST(a_drain_takes_the_calls_that_cross_its_first_goaway),
        TEST(a_server_with_a_shared_key_refuses_grpc),
        TEST(a_server_may_leave_grpc_out),
        TEST(noise_after_the_preface_ends_the_connection),
    };

    return RUN_TESTS(argc, argv, tests, NULL);
}
