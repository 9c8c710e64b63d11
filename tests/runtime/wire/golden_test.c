/*
 * The bytes of protocol version 1, which released peers send and expect. Each conversation is
 * played once against the library's server and once against its client. Add to these; never change
 * one.
 *
 * A line is a frame in hex, from the client (>) or the server (<). "??" is a byte that differs from
 * run to run, and is sent as 0. After "...", a handshake frame may have further fields.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support/raw.h"
#include "support/services/bulk_service.h"

#define VERSIONS "0100 0800 0100000000000000  0200 0800 ???????????????? "
#define LIMITS "0300 0800 9600000000000000  0400 0800 0000040000000000 "

static const char *const handshake[] = {
    "> 20 00 0000 00000000 00000000 " VERSIONS LIMITS "0600 0800 ???????????????? ...",
    "> 23 00 0000 00000000 00000000 0c00 0300 'tcp' ...",
    "< 21 00 0000 00000000 00000000 " VERSIONS LIMITS "0500 0800 0004000000000000 ...",
    "< 25 00 0000 00000000 00000000 ...",
    NULL,
};

static const char *const calls[] = {
    "> 07 00 0000 00000000 00000000 'probe.Probe/Echo'",
    "> 01 00 0000 00000000 00000000 1007 1a02 'hi'",
    "< 02 00 0000 00000000 00000000 1007 1a02 'hi'",

    "> 07 00 0100 00000000 00000000 'probe.Probe/Fail'",
    "> 01 00 0100 00000000 00000000 1005 1a04 'gone'",
    "< 02 00 0500 00000000 00000000 'gone'",

    "> 07 00 0200 00000000 00000000 'probe.Probe/Unserved'",
    "> 01 00 0200 00000000 00000000",
    "< 02 00 0c00 00000000 01000000",

    "> 07 00 0300 00000000 00000000 'probe.Probe/Mirror'",
    "> 01 04 0300 00000000 00000000 07000000 01 0100 'k' 00 'v' 00",
    "< 02 0c 0000 00000000 00000000 07000000 01 0100 'k' 00 'v' 00  07000000 01 0100 'k' 00 'v' 00",

    "> 07 00 0400 00000000 03000000 'probe.Probe/Chat'",
    "> 01 00 0400 00000000 00000000",
    "> 03 00 0000 00000000 00000000 1009",
    "< 03 04 0000 00000000 00000000 11000000 07 0500 'opening' 00 'hello' 00 1009",
    "> 04 00 0000 00000000 00000000",
    "< 02 08 0000 00000000 00000000 0f000000 07 0300 'closing' 00 'bye' 00",

    "> 07 00 0500 00000000 00000000 'probe.Probe/Hold'",
    "> 01 03 0500 00000000 00000000 0000000000000040 ???????????????? 1001",
    "> 05 00 0100 00000000 00000000",
    "< 02 00 0100 00000000 00000000",
    NULL,
};

static void make_calls(void)
{
    const probe_Order order = {.number = 7, .text = shunt_str_of("hi")};

    CHECK_OK(probe_Probe_Echo(client.call, &order, &answer));
    CHECK(answer->number == 7 && strcmp(answer->text.data, "hi") == 0);
    CHECK_STATUS(probe_Probe_Fail(client.call,
                                  &(probe_Order){.number = 5, .text = shunt_str_of("gone")},
                                  &answer),
                 SHUNT_NOT_FOUND);
    CHECK_TEXT(shunt_call_error(client.call), "gone");
    CHECK_STATUS(probe_Probe_Unserved(client.call, &(probe_Order){0}, &answer),
                 SHUNT_UNIMPLEMENTED);
    CHECK_OK(shunt_metadata_add(shunt_call_metadata(client.call), "k", shunt_str_of("v")));
    CHECK_OK(probe_Probe_Mirror(client.call, &(probe_Order){0}, &answer));
    CHECK_TEXT(shunt_metadata_get(shunt_call_trailers(client.call), "k").data, "v");
    shunt_metadata_clear(shunt_call_metadata(client.call));

    CHECK_OK(probe_Probe_Chat_open(client.call));
    CHECK_OK(probe_Probe_Chat_send_wait(client.call, &(probe_Order){.number = 9}));
    CHECK_OK(probe_Probe_Chat_recv(client.call, &answer));
    CHECK_EQUAL(answer->number, 9);
    shunt_call_close_send(client.call);
    CHECK_STATUS(probe_Probe_Chat_recv(client.call, &answer), SHUNT_END_OF_STREAM);

    shunt_call_set_deadline(client.call, (shunt_time)1 << 62);
    CHECK_OK(probe_Probe_Hold_start(client.call, &(probe_Order){.number = 1}, NULL, NULL));
    linger(client.worker, 20 * SHUNT_MS);
    shunt_call_cancel(client.call);
    CHECK_STATUS(shunt_call_wait(client.call), SHUNT_CANCELLED);
}

/*
 * The value is lent, since the limit on messages leaves it no room. DATA goes as a payload record.
 */
#define HUNDRED \
    "'0123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890" \
    "123456789'"
static const char *const bulk[] = {
    "> 07 00 0000 00000000 00000000 'wharf.Wharf/EchoBlind'",
    "> 01 20 0000 00000000 01000000 01000000 00000000 02000000 6400000000000000 0a00",
    "< 0b 00 0200 01000000 01000000 0000000000000000 6400000000000000",
    "> 0c 00 0000 01000000 00000000 6400000000000000",
    "> 0d 00 0000 01000000 00000000 " HUNDRED,
    "< 0e 00 0000 01000000 00000000",
    "< 10 00 0000 01000000 00000000",
    "< 02 00 0000 00000000 00000000 0a64 " HUNDRED,
    NULL,
};

/* The name that the recording holds. */
#define RECORDED_BULK_METHOD "wharf.Wharf/EchoBlind"

static shunt_method recorded_method;

static void echo_blind(shunt_request *rq, const bulk_Blind *request, void *state)
{
    (void)state;
    shunt_stub_reply(rq, &recorded_method, request);
}

static void serve_recorded_method(shunt_server *serving)
{
    static const shunt_method *const methods[] = {&recorded_method};
    static const shunt_fn handlers[] = {(shunt_fn)echo_blind};

    recorded_method = bulk_Service_EchoBlind_method;
    recorded_method.name = RECORDED_BULK_METHOD;
    CHECK_OK(shunt_stub_register(serving, methods, handlers, 1, NULL));
}

static void make_bulk_call(void)
{
    shunt_method method = bulk_Service_Echo_method;
    const void *reply;

    method.name = RECORDED_BULK_METHOD;
    CHECK_OK(shunt_stub_call(client.call, &method,
                             &(bulk_Load){.data = shunt_bulk_of(&HUNDRED[1], 100)}, &reply));
    CHECK(memcmp(((const bulk_Load *)reply)->data.data, &HUNDRED[1], 100) == 0);
}

/* ---- Playing ---- */

struct golden {
    uint8_t bytes[400], mask[400];
    size_t size;
    bool is_open_ended;
};

static struct golden parse(const char *line)
{
    struct golden golden = {.is_open_ended = strstr(line, "...") != NULL};
    bool is_text = false;

    for (const char *at = line + 1; *at && (is_text || *at != '.'); at++) {
        is_text ^= *at == '\'';
        if (*at == '\'' || (*at == ' ' && !is_text))
            continue;
        golden.mask[golden.size] = *at == '?' ? 0 : 0xff;
        golden.bytes[golden.size++] =
            (uint8_t)(is_text ? *at : strtol((char[]){at[0], at[1], 0}, NULL, 16));
        at += !is_text;
    }
    return golden;
}

/* Notes are for people, and their words are free. */
static size_t receive(int fd, uint8_t bytes[2048])
{
    uint32_t size;

    do {
        CHECK_EQUAL(recv(fd, &size, 4, MSG_WAITALL), 4);
        bool is_payload = size >> 31;
        size_t start = is_payload ? 12 : 0;

        size &= INT32_MAX;
        memset(bytes, 0, 12);
        bytes[0] = 13;
        CHECK(size <= 2000 && (!is_payload || recv(fd, bytes + 4, 4, MSG_WAITALL) == 4));
        CHECK_EQUAL(recv(fd, bytes + start, size, MSG_WAITALL), size);
        size += (uint32_t)start;
    } while (bytes[0] == 17);
    return size;
}

static void expect(int fd, const char *line)
{
    struct golden golden = parse(line);
    uint8_t bytes[2048];
    size_t size = receive(fd, bytes);
    bool is_same = golden.is_open_ended ? size >= golden.size : size == golden.size;
    char seen[300] = "";

    for (size_t i = 0; i < size && i < 140; i++)
        snprintf(seen + 2 * i, 3, "%02x", bytes[i]);
    for (size_t i = 0; is_same && i < golden.size; i++)
        is_same = (bytes[i] & golden.mask[i]) == golden.bytes[i];
    CHECK_TEXT(is_same ? line : seen, line);
}

static void say(int fd, const char *line)
{
    struct golden golden = parse(line);
    uint32_t size = (uint32_t)golden.size;

    if (golden.bytes[0] == RAW_HELLO || golden.bytes[0] == RAW_WELCOME)
        golden.bytes[28] = 1; /* the newest version */
    raw_write(fd, &size, 4);
    raw_write(fd, golden.bytes, size);
}

static void play(int fd, char own_side, const char *const *conversation)
{
    bool has_heard = false;

    raw_write(fd, RAW_PREAMBLE, 8);
    for (const char *const *lines = handshake; lines;
         lines = lines == handshake ? conversation : NULL) {
        for (const char *const *line = lines; *line; line++) {
            if (**line != own_side && !has_heard)
                raw_expect_preamble(fd);
            has_heard |= **line != own_side;
            (**line == own_side ? say : expect)(fd, *line);
        }
    }
}

static void play_client(const char *const *conversation)
{
    server = server_start(&(struct server_spec){.before_run = serve_recorded_method});

    int fd = raw_connect(server.address);
    play(fd, '>', conversation);
    close(fd);
    server_stop(&server);
}

static int listener;

static void *play_server(void *conversation)
{
    int fd = accept(listener, NULL, NULL);

    play(fd, '<', conversation);
    raw_await_close(fd);
    return NULL;
}

static void check_client(const char *const *conversation, void (*act)(void))
{
    char address[32];
    pthread_t thread;

    listener = raw_listen(address);
    CHECK_EQUAL(pthread_create(&thread, NULL, play_server, (void *)conversation), 0);
    client = client_open(address, SHUNT_CHANNEL_OPTIONS(.lanes = "tcp"));
    act();
    linger(client.worker, 50 * SHUNT_MS);
    client_close(&client);
    pthread_join(thread, NULL);
    close(listener);
}

static void the_server_answers_a_released_client(void)
{
    play_client(calls);
    play_client(bulk);
}

static void the_client_speaks_to_a_released_server(void)
{
    check_client(calls, make_calls);
    check_client(bulk, make_bulk_call);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(the_server_answers_a_released_client),
        TEST(the_client_speaks_to_a_released_server),
    };

    /* The limits in the hellos. */
    setenv("SHUNT_MAX_MESSAGE", "150", 1);
    setenv("SHUNT_STREAM_WINDOW", "256K", 1);
    setenv("SHUNT_MAX_CALLS_PER_CONNECTION", "1024", 1);
    return RUN_TESTS(argc, argv, tests, NULL);
}
