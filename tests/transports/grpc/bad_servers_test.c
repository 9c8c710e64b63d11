/* A channel to gRPC servers that refuse calls or break the rules. The test's thread plays them. */
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support/certificates.h"
#include "support/fixture.h"
#include "support/hostile.h"
#include "support/raw.h"
#include "transports/grpc/http2_peer.h"

#define RESPONSE ":status: 200\ncontent-type: application/grpc\n"
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

enum kind {
    UNARY,
    SERVER_STREAM,
    CLIENT_STREAM,
    BOTH_STREAMS,
    KINDS
};

struct result {
    shunt_call *call;
    shunt_status status;
    size_t replies, size; /* of the last reply's data */
    atomic_bool has_ended;
};

static char address[32];
static int listener;
static char more_addresses[100];
static shunt_channel *channel;
static struct http2_peer *peer;
static struct result results[64];
static size_t result_count;

static void listen_and_open(const char *scheme)
{
    char target[160];

    require_grpc();
    capture_own_log();
    listener = raw_listen(address);
    snprintf(target, sizeof target, "%s%s%s", scheme, address, more_addresses);
    CHECK_OK(shunt_channel_new(
        target,
        SHUNT_CHANNEL_OPTIONS(.background = true, .max_message = MIB, .min_backoff = SHUNT_MS),
        &channel));
}

static struct http2_peer *accept_with_streams(uint32_t most)
{
    struct http2_peer *accepted = http2_accept(listener, MAX_CONCURRENT_STREAMS, most);

    http2_flush(accepted);
    return accepted;
}

static void start_with_streams(uint32_t most)
{
    listen_and_open("grpc://");
    peer = accept_with_streams(most);
    http2_sync(peer);
}

static void start(void)
{
    start_with_streams(100);
}

static void end(void)
{
    shunt_channel_close(channel);
    for (size_t i = 0; i < result_count; i++)
        shunt_call_free(results[i].call);
    if (peer) {
        http2_await_close(peer);
        CHECK_EQUAL(peer->pings, 0);
        http2_close(peer);
    }
    check_harmless(own_log());
}

/* ---- The client's side of a call ---- */

static void on_message(shunt_call *call, const probe_Answer *reply, void *arg)
{
    struct result *result = arg;

    (void)call;
    result->replies++;
    result->size = reply->data.size;
}

static void on_done(shunt_call *call, shunt_status status, void *arg)
{
    struct result *result = arg;

    (void)call;
    CHECK(!result->has_ended);
    result->status = status;
    result->has_ended = true;
}

static void on_reply(shunt_call *call, shunt_status status, const probe_Answer *reply, void *arg)
{
    if (reply)
        on_message(call, reply, arg);
    on_done(call, status, arg);
}

static struct result *new_result(void)
{
    CHECK(result_count < COUNT_OF(results));
    results[result_count].call = shunt_call_new(channel);
    return &results[result_count++];
}

/* A client's stream has the numbers 1 and 2. */
static struct result *begin_call(struct result *result, enum kind kind)
{
    shunt_call *call = result->call;
    const probe_Order first = {.number = 1}, second = {.number = 2};

    if (kind == UNARY) {
        CHECK_OK(probe_Probe_Echo_start(call, &first, on_reply, result));
    } else if (kind == SERVER_STREAM) {
        CHECK_OK(probe_Probe_Generate_start(call, &first, on_message, on_done, result));
    } else {
        CHECK_OK(kind == CLIENT_STREAM ? probe_Probe_Sum_start(call, on_reply, result)
                                       : probe_Probe_Chat_start(call, on_message, on_done, result));
        CHECK_OK(
            (kind == CLIENT_STREAM ? probe_Probe_Sum_send : probe_Probe_Chat_send)(call, &first));
        CHECK_OK(
            (kind == CLIENT_STREAM ? probe_Probe_Sum_send : probe_Probe_Chat_send)(call, &second));
        shunt_call_close_send(call);
    }
    return result;
}

static struct result *call(enum kind kind)
{
    return begin_call(new_result(), kind);
}

static void expect(struct result *result, shunt_status status, const char *part)
{
    if (peer)
        http2_flush(peer);
    AWAIT(NULL, result->has_ended);
    CHECK_CONTAINS(shunt_call_error(result->call), part);
    CHECK_STATUS(result->status, status);
    check_harmless(shunt_call_error(result->call));
}

/* ---- The server's ---- */

/* Returns its stream, once the whole request has come. */
static uint32_t take_call(enum kind kind)
{
    uint32_t id = (peer->next_stream += 2) - 2;
    const struct http2_stream *stream = http2_await_end(peer, id);

    CHECK_EQUAL(stream->size, kind < CLIENT_STREAM ? 7 : 14);
    CHECK(!memcmp(stream->data, "\0\0\0\0\2\x10\1\0\0\0\0\2\x10\2", stream->size));
    CHECK_CONTAINS(stream->fields, "te: trailers\n");
    return id;
}

static void reply_with(uint32_t id, const char *headers, shunt_bytes data, const char *trailers)
{
    http2_put_headers(peer, id, 0, headers);
    http2_put_data(peer, id, trailers ? 0 : END_STREAM, data);
    if (trailers)
        http2_put_headers(peer, id, END_STREAM, trailers);
    http2_flush(peer);
}

static void reply(uint32_t id)
{
    reply_with(id, RESPONSE, with_prefix(0, message_of(3, 0)), "grpc-status: 0\n");
}

static void expect_reply(struct result *result)
{
    expect(result, SHUNT_OK, "");
    CHECK(result->replies == 1 && result->size == 3);
}

static struct result *answered_by_headers(const char *lines)
{
    struct result *result = call(UNARY);

    http2_put_headers(peer, take_call(UNARY), END_STREAM, lines);
    return result;
}

static struct result *answered_with(const char *headers, shunt_bytes data, const char *trailers)
{
    struct result *result = call(UNARY);

    reply_with(take_call(UNARY), headers, data, trailers);
    return result;
}

/* The connection has outlived what went before. */
static void check_next_call(void)
{
    struct result *result = call(UNARY);

    reply(take_call(UNARY));
    expect_reply(result);
}

/* ---- Statuses ---- */

static void http_statuses_are_mapped(void)
{
    static const struct {
        int http;
        shunt_status status;
    } cases[] = {{400, SHUNT_INTERNAL},          {401, SHUNT_UNAUTHENTICATED},
                 {403, SHUNT_PERMISSION_DENIED}, {404, SHUNT_UNIMPLEMENTED},
                 {429, SHUNT_UNAVAILABLE},       {502, SHUNT_UNAVAILABLE},
                 {503, SHUNT_UNAVAILABLE},       {504, SHUNT_UNAVAILABLE},
                 {500, SHUNT_UNKNOWN},           {302, SHUNT_UNKNOWN}};
    char lines[100], part[32];

    start();
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        snprintf(lines, sizeof lines, ":status: %d\ncontent-type: text/html\n", cases[i].http);
        snprintf(part, sizeof part, "HTTP status %d", cases[i].http);
        expect(answered_by_headers(lines), cases[i].status, part);
        expect(answered_with(lines, shunt_bytes_of("<html>", 6), NULL), cases[i].status, part);
    }
    expect(answered_by_headers(":status: 503\ngrpc-status: 5\n"), SHUNT_NOT_FOUND, "");
    check_next_call();
    end();
}

static void resets_are_mapped(void)
{
    static const struct {
        uint32_t error;
        shunt_status status;
    } cases[] = {{NO_ERROR, SHUNT_INTERNAL},
                 {PROTOCOL_ERROR, SHUNT_INTERNAL},
                 {CANCEL, SHUNT_CANCELLED},
                 {ENHANCE_YOUR_CALM, SHUNT_RESOURCE_EXHAUSTED},
                 {INADEQUATE_SECURITY, SHUNT_PERMISSION_DENIED},
                 {1000, SHUNT_INTERNAL}};

    start();
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct result *result = call(i % KINDS);

        http2_put_number(peer, RST_STREAM, take_call(i % KINDS), cases[i].error);
        expect(result, cases[i].status, "was reset with");
    }

    struct result *result = new_result();
    CHECK_OK(probe_Probe_Sum_start(result->call, on_reply, result));
    HTTP2_AWAIT(peer, peer->newest_stream == peer->next_stream);
    http2_put_headers(peer, peer->next_stream, END_STREAM, RESPONSE "grpc-status: 9\n");
    http2_put_number(peer, RST_STREAM, peer->next_stream, NO_ERROR);
    expect(result, SHUNT_FAILED_PRECONDITION, "");
    end();
}

static void trailers_alone_carry_the_status_and_any_text(void)
{
    start();

    struct result *result = answered_by_headers(
        ":status: 200\ngrpc-status: 5\ngrpc-message:  a%0A%1b%c2%9B %zz 5%% %4\nkey-bin: AQI=\n");
    expect(result, SHUNT_NOT_FOUND, "%zz 5%% %4");
    CHECK_TEXT(shunt_call_status_message(result->call).data, " a\n\x1b\xc2\x9b %zz 5%% %4");
    CHECK_TEXT(shunt_metadata_get(shunt_call_trailers(result->call), "key-bin").data, "\1\2");
    CHECK(!shunt_metadata_get(shunt_call_headers(result->call), "key-bin").data);
    expect(answered_by_headers(RESPONSE "grpc-status: 17\n"), SHUNT_UNKNOWN, "");
    expect(answered_by_headers(RESPONSE "grpc-status: ok\n"), SHUNT_UNKNOWN, "");
    end();
}

static void informational_headers_are_skipped(void)
{
    start();

    struct result *result = call(UNARY);
    uint32_t id = take_call(UNARY);
    http2_put_headers(peer, id, 0, ":status: 100\n");
    http2_put_headers(peer, id, 0, ":status: 103\nlink: early\n");
    reply(id);
    expect_reply(result);
    CHECK(!shunt_metadata_get(shunt_call_headers(result->call), "link").data);
    end();
}

static void malformed_answers_fail_only_their_calls(void)
{
    static const char ok[] = "grpc-status: 0\n";
    const shunt_bytes one = shunt_bytes_of("\0\0\0\0\0", PREFIX);

    start();
    expect(answered_by_headers(RESPONSE), SHUNT_UNKNOWN, "without a grpc-status");
    expect(answered_with(RESPONSE, one, NULL), SHUNT_UNKNOWN, "without a grpc-status");
    expect(answered_with(RESPONSE, one, "key: value\n"), SHUNT_UNKNOWN, "without a grpc-status");
    expect(answered_with(":status: 200\n", one, ok), SHUNT_UNKNOWN, "content type");
    expect(answered_with("key: value\n", one, ok), SHUNT_INTERNAL, "PROTOCOL_ERROR");
    expect(answered_by_headers(RESPONSE "grpc-status: 0\n"), SHUNT_INTERNAL, "sent none");
    expect(answered_with(RESPONSE, shunt_bytes_of("\0\0\0\0\0\0\0\0\0\0", 10), ok), SHUNT_INTERNAL,
           "sent a second");
    expect(answered_with(RESPONSE, shunt_bytes_of("\0\0\0\0\2\x10", 6), ok), SHUNT_INTERNAL,
           "amid a message");
    expect(answered_with(RESPONSE, with_prefix(0, shunt_bytes_of("\x0a\x7f", 2)), ok),
           SHUNT_INTERNAL, "");
    expect(answered_with(RESPONSE, shunt_bytes_of("\0\xff\xff\xff\xff", PREFIX), ok),
           SHUNT_RESOURCE_EXHAUSTED, "SHUNT_MAX_MESSAGE");
    expect(answered_with(RESPONSE "+a: b\n*3000\n", one, ok), SHUNT_RESOURCE_EXHAUSTED, "16 KiB");
    expect(answered_with(RESPONSE, one, "grpc-status: 0\na-bin: *\n"), SHUNT_INTERNAL, "base64");
    check_next_call();
    end();
}

static struct result *answered_compressed(const char *encoding, shunt_bytes bytes)
{
    char headers[100];

    snprintf(headers, sizeof headers, RESPONSE "grpc-encoding: %s\n", encoding);
    return answered_with(headers, with_prefix(1, bytes), "grpc-status: 0\n");
}

static void compressed_replies_are_checked_and_limited(void)
{
    start();
    for (size_t i = 0; i < 2; i++) {
        const char *encoding = i ? "gzip" : "deflate";
        shunt_bytes bytes = compressed(encoding, message_of(900 * KIB, 0));
        struct result *result = answered_compressed(encoding, bytes);

        expect(result, SHUNT_OK, "");
        CHECK_EQUAL(result->size, 900 * KIB);
        bytes.size--;
        expect(answered_compressed(encoding, bytes), SHUNT_INTERNAL, "corrupt");
        expect(answered_compressed(encoding, compressed(encoding, message_of(2 * MIB, 0))),
               SHUNT_RESOURCE_EXHAUSTED, "SHUNT_MAX_MESSAGE");
    }
    expect(answered_compressed("snappy", message_of(1, 1)), SHUNT_INTERNAL, "is compressed");
    check_next_call();
    end();
}

/* ---- Retries ---- */

static void refused_calls_are_sent_again_but_not_for_ever(void)
{
    start();
    for (enum kind kind = 0; kind < KINDS; kind++) {
        struct result *result = call(kind);

        http2_put_number(peer, RST_STREAM, take_call(kind), REFUSED_STREAM);
        reply(take_call(kind));
        expect_reply(result);

        result = call(kind);
        for (size_t i = 0; i < 3; i++)
            http2_put_number(peer, RST_STREAM, take_call(kind), REFUSED_STREAM);
        expect(result, SHUNT_UNAVAILABLE, "has not run");
    }
    check_next_call();
    end();
}

static void goaway_moves_only_the_calls_beyond_it(void)
{
    struct result *moved[KINDS];
    size_t size = 0;

    start();

    struct result *taken = call(UNARY);
    uint32_t id = take_call(UNARY);
    for (enum kind kind = 0; kind < KINDS; kind++) {
        moved[kind] = call(kind);
        take_call(kind);
    }
    http2_put_goaway(peer, id, NO_ERROR, "");
    http2_flush(peer);

    struct http2_peer *first = peer;
    peer = accept_with_streams(100);
    for (uint32_t next = 1; next < 2 * KINDS; next += 2) { /* in any order */
        size += http2_await_end(peer, next)->size;
        reply(next);
    }
    for (enum kind kind = 0; kind < KINDS; kind++)
        expect_reply(moved[kind]);
    CHECK_EQUAL(size, 6 * 7);

    struct http2_peer *second = peer;
    peer = first;
    reply(id);
    expect_reply(taken);
    http2_await_close(first);
    http2_close(first);
    peer = second;
    end();
}

static void a_call_that_may_have_run_is_not_sent_again(void)
{
    start();
    for (enum kind kind = 0; kind < KINDS; kind++) {
        struct result *result = call(kind);
        uint32_t id = take_call(kind);

        http2_put_headers(peer, id, 0, RESPONSE);
        http2_put_number(peer, RST_STREAM, id, REFUSED_STREAM);
        expect(result, SHUNT_UNAVAILABLE, "REFUSED_STREAM");
    }
    for (enum kind kind = 0; kind < KINDS; kind++) {
        call(kind);
        take_call(kind);
    }
    http2_put_goaway(peer, peer->newest_stream, INTERNAL_ERROR, FORGERY);
    http2_sync(peer);
    http2_close(peer);
    peer = NULL;
    for (enum kind kind = 0; kind < KINDS; kind++)
        expect(&results[KINDS + kind], SHUNT_UNAVAILABLE, "INTERNAL_ERROR");

    struct result *next = call(UNARY);
    peer = accept_with_streams(100);
    reply(take_call(UNARY));
    expect_reply(next);
    CHECK_EQUAL(peer->newest_stream, 1);
    end();
}

/* ---- Limits ---- */

static void calls_wait_for_a_low_limit_on_streams(void)
{
    start_with_streams(1);
    for (enum kind kind = 0; kind < KINDS; kind++)
        call(kind);

    struct result *hasty = new_result();
    shunt_call_set_timeout(hasty->call, 20 * SHUNT_MS);
    expect(begin_call(hasty, UNARY), SHUNT_DEADLINE_EXCEEDED, "");
    for (enum kind kind = 0; kind < KINDS; kind++) {
        uint32_t id = take_call(kind);

        http2_sync(peer);
        CHECK_EQUAL(peer->newest_stream, id);
        reply(id);
        expect_reply(&results[kind]);
    }
    http2_sync(peer);
    CHECK_EQUAL(peer->newest_stream, 2 * KINDS - 1);
    end();
}

static void calls_that_wait_for_that_limit_move_at_a_goaway(void)
{
    start_with_streams(1);

    struct result *lasting = call(BOTH_STREAMS), *waiting = call(CLIENT_STREAM);
    uint32_t id = take_call(BOTH_STREAMS);
    http2_sync(peer);
    http2_put_goaway(peer, id, NO_ERROR, "");
    http2_flush(peer);

    struct http2_peer *first = peer;
    CHECK_EQUAL(poll(&(struct pollfd){listener, POLLIN, 0}, 1, 60000), 1);
    peer = accept_with_streams(1);
    reply(take_call(CLIENT_STREAM));
    expect_reply(waiting);
    http2_close(first);
    expect(lasting, SHUNT_UNAVAILABLE, "");
    end();
}

/* Each promise has to be refused with a frame. */
static void a_wait_for_that_limit_uses_no_attempt_and_shortens_the_timeout(void)
{
    start_with_streams(0);

    struct result *result = new_result();
    shunt_call_set_timeout(result->call, 50 * SHUNT_SECOND);
    begin_call(result, UNARY);
    for (int i = 0; i < 5; i++) {
        linger(NULL, 20 * SHUNT_MS);
        http2_put_goaway(peer, 0, NO_ERROR, "");
        http2_await_close(peer);
        http2_close(peer);
        peer = accept_with_streams(0);
        http2_sync(peer);
    }
    linger(NULL, 1100 * SHUNT_MS);
    http2_put_setting(peer, MAX_CONCURRENT_STREAMS, 1);

    uint32_t id = take_call(UNARY);
    const char *timeout = strstr(http2_stream(peer, id)->fields, "grpc-timeout: ");
    char *unit;
    CHECK(timeout && strtol(timeout + strlen("grpc-timeout: "), &unit, 10) < 49000000 &&
          *unit == 'u');
    reply(id);
    expect_reply(result);
    end();
}

static void a_ping_is_answered_while_the_program_is_away(void)
{
    char target[64];

    require_grpc();
    capture_own_log();
    listener = raw_listen(address);
    snprintf(target, sizeof target, "grpc://%s", address);
    CHECK_OK(shunt_channel_new(target, NULL, &channel));

    shunt_call *stream = new_result()->call;
    CHECK_OK(probe_Probe_Sum_open(stream));
    AWAIT(shunt_channel_worker(channel), poll(&(struct pollfd){listener, POLLIN, 0}, 1, 0) == 1);
    linger(shunt_channel_worker(channel), 50 * SHUNT_MS);
    peer = accept_with_streams(1);
    AWAIT(shunt_channel_worker(channel), shunt_channel_get_state(channel) == SHUNT_CHANNEL_READY);
    http2_sync(peer);
    CHECK(peer->pongs > 0);
    end();
}

static void a_flood_from_a_server_that_does_not_read_ends_the_connection(void)
{
    listen_and_open("grpc://");
    peer = accept_with_streams(100);
    peer->holds_acks = true;

    struct result *result = call(UNARY);
    uint32_t id = take_call(UNARY);
    for (uint32_t promised = 2; promised < 4000000 && !peer->is_closed; promised += 2) {
        uint8_t promise[] = {0, (uint8_t)(promised >> 16), (uint8_t)(promised >> 8),
                             (uint8_t)promised};

        http2_put(peer, PUSH_PROMISE, END_HEADERS, id, (shunt_bytes){promise, sizeof promise});
    }
    expect(result, SHUNT_UNAVAILABLE, "does not read the answers");
    http2_close(peer);
    peer = NULL;
    end();
}

/* Stock servers end a connection at the fourth quick PING. Only a channel with a choice probes. */
static void a_server_is_probed_without_pings(void)
{
    snprintf(more_addresses, sizeof more_addresses, ",unix:%s/nobody", test_folder());
    start();
    HTTP2_AWAIT(peer, peer->settings == 2);
    check_next_call();
    end();
}

/* ---- The fallback from a bare address ---- */

/* As a stock server without TLS, it speaks first. Returns the client's first byte. */
static uint8_t greet_and_close(void)
{
    int fd = accept(listener, NULL, NULL);
    uint8_t first = 0;

    raw_write(fd, "\0\0\0\4\0\0\0\0\0", 9);
    recv(fd, &first, 1, 0);
    raw_await_close(fd);
    return first;
}

static void a_bare_address_falls_back_and_returns(void)
{
    listen_and_open("");
    CHECK_EQUAL(greet_and_close(), 0x89);
    peer = accept_with_streams(100);
    check_next_call();
    CHECK_TEXT(shunt_channel_lane(channel), "grpc");
    CHECK_CONTAINS(client_explain(&(struct client){.channel = channel}), "wireup tcp: not used");
    CHECK_CONTAINS(own_log(), "on lane grpc");

    http2_put_goaway(peer, 1, NO_ERROR, "");
    http2_await_close(peer);
    http2_close(peer);
    peer = NULL;

    struct result *next = call(UNARY);
    CHECK_EQUAL(greet_and_close(), 0x89);
    peer = accept_with_streams(100);
    reply(take_call(UNARY));
    expect_reply(next);
    end();
}

/* Returns how many connections began with each byte, until a call had failed. */
static const unsigned *count_first_bytes(const char *part)
{
    static unsigned counts[256];
    struct result *result = call(UNARY);

    for (shunt_time since = shunt_now(); !result->has_ended;) {
        CHECK(shunt_now() - since < 60 * SHUNT_SECOND);
        if (poll(&(struct pollfd){listener, POLLIN, 0}, 1, 2) == 1)
            counts[greet_and_close()]++;
    }
    expect(result, SHUNT_UNAVAILABLE, part);
    return counts;
}

static void the_fallback_never_leaves_tls(void)
{
    if (access(BUILD_FOLDER "/lib/shunt/libshunt-tls.so", F_OK) != 0)
        test_skip("the tls plugin was not built");
    setenv("SHUNT_CA_FILE", make_identity((struct certificate_spec){.common_name = "ca"}).cert_file,
           true);
    listen_and_open("");

    const unsigned *counts = count_first_bytes("TLS");
    CHECK(counts[0x16] > 0 && counts['P'] == 0);
    end();
}

static void the_fallback_can_be_turned_off(void)
{
    setenv("SHUNT_LANES", "shm,tcp", true);
    listen_and_open("");

    const unsigned *counts = count_first_bytes("SHUNT_LANES");
    CHECK(counts[0x89] > 0 && counts['P'] == 0);
    end();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(http_statuses_are_mapped),
        TEST(resets_are_mapped),
        TEST(trailers_alone_carry_the_status_and_any_text),
        TEST(informational_headers_are_skipped),
        TEST(malformed_answers_fail_only_their_calls),
        TEST(compressed_replies_are_checked_and_limited),
        TEST(refused_calls_are_sent_again_but_not_for_ever),
        TEST(goaway_moves_only_the_calls_beyond_it),
        TEST(a_call_that_may_have_run_is_not_sent_again),
        TEST(calls_wait_for_a_low_limit_on_streams),
        TEST(calls_that_wait_for_that_limit_move_at_a_goaway),
        TEST(a_wait_for_that_limit_uses_no_attempt_and_shortens_the_timeout),
        TEST(a_ping_is_answered_while_the_program_is_away),
        TEST(a_flood_from_a_server_that_does_not_read_ends_the_connection),
        TEST(a_server_is_probed_without_pings),
        TEST(a_bare_address_falls_back_and_returns),
        TEST(the_fallback_never_leaves_tls),
        TEST(the_fallback_can_be_turned_off),
    };

    return RUN_TESTS(argc, argv, tests, NULL);
}
