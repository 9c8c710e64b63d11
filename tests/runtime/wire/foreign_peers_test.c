/* Peers that are not Shunt, are another version, or break the rules. */
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support/fixture.h"
#include "support/raw.h"

static struct raw_frame frame;

static void expect_drop(int fd, const char *reason)
{
    raw_await_close(fd);
    AWAIT(NULL, strstr(server_log(&server), reason));
    client_check_echo(&client, 100);
}

static void speak_http(int fd)
{
    raw_write(fd, "HTTP/1.1 400 Bad Request\r\n\r\n", 28);
}

static void speak_version_9(int fd)
{
    raw_send_handshake(fd, RAW_WELCOME, 9);
}

static void hang_up(int fd)
{
    raw_expect_preamble(fd);
    shutdown(fd, SHUT_RDWR);
}

static void echo_bytes(int fd)
{
    raw_expect_preamble(fd);
    raw_receive(fd, &frame);
    raw_write(fd, RAW_PREAMBLE, 8);
    raw_send(fd, &frame);
}

static void a_server_that_is_not_shunt_is_named(void)
{
    shunt_channel *channel;
    char silent[32];

    CHECK_STATUS(shunt_connect(raw_serve(speak_http), NULL, &channel), SHUNT_UNAVAILABLE);
    CHECK_CONTAINS(shunt_last_error(), "it is not Shunt: it speaks HTTP");
    CHECK_STATUS(shunt_connect(raw_serve(hang_up), NULL, &channel), SHUNT_UNAVAILABLE);
    CHECK_CONTAINS(shunt_last_error(), "it may not be a Shunt server");
    CHECK_STATUS(shunt_connect(raw_serve(echo_bytes), NULL, &channel), SHUNT_UNAVAILABLE);
    CHECK_CONTAINS(shunt_last_error(), "it is not a Shunt server");
    CHECK_STATUS(shunt_connect(raw_serve(speak_version_9), NULL, &channel),
                 SHUNT_FAILED_PRECONDITION);
    CHECK_CONTAINS(shunt_last_error(),
                   "the server speaks protocol version 9 to 9 and the client version 1");
    raw_listen(silent);
    CHECK_STATUS(
        shunt_connect(silent, SHUNT_CHANNEL_OPTIONS(.connect_timeout = 300 * SHUNT_MS), &channel),
        SHUNT_UNAVAILABLE);
    CHECK_CONTAINS(shunt_last_error(), "did not answer the hello");
}

static void answer_with_nonsense(int fd)
{
    raw_send_handshake(fd, RAW_WELCOME, 1);
    raw_send(fd, &(struct raw_frame){.type = RAW_ACCEPT});
    raw_expect_preamble(fd);
    for (int calls = 0; calls < 2;) {
        raw_receive(fd, &frame);
        if (frame.type == RAW_CALL)
            raw_send(fd, &(struct raw_frame){RAW_REPLY, .slot = calls++ ? 77 : frame.slot,
                                             .size = 1, .body = {0x0a}});
    }
}

static void a_servers_nonsense_fails_the_call(void)
{
    client = client_open(raw_serve(answer_with_nonsense), SHUNT_CHANNEL_OPTIONS(.lanes = "tcp"));
    CHECK_STATUS(probe_Probe_Echo(client.call, &(probe_Order){0}, &answer), SHUNT_INTERNAL);
    CHECK_CONTAINS(shunt_call_error(client.call), "the reply to probe.Probe/Echo cannot be used");
    CHECK_STATUS(probe_Probe_Echo(client.call, &(probe_Order){0}, &answer), SHUNT_UNAVAILABLE);
    CHECK_CONTAINS(shunt_call_error(client.call), "a reply answers no call");
    client_close(&client);
}

static void a_client_that_is_not_shunt_is_dropped(void)
{
    begin();

    int fd = raw_connect(server.address);
    raw_write(fd, "SSH-2.0-client\r\n", 16);
    expect_drop(fd, "it is not Shunt: it speaks SSH");

    fd = raw_connect(server.address);
    raw_write(fd, RAW_PREAMBLE "\xff\xff\xff\xff", 12);
    expect_drop(fd, "a frame is larger than 64 KiB");

    fd = raw_connect(server.address);
    raw_send_handshake(fd, RAW_HELLO, 9);
    raw_expect_preamble(fd);
    raw_receive(fd, &frame);
    CHECK_EQUAL(frame.type, RAW_REFUSE);
    shutdown(fd, SHUT_WR);
    expect_drop(fd, "the client speaks protocol version 9 to 9");
    finish();
}

static void a_client_that_stalls_in_its_handshake_is_dropped(void)
{
    begin_with(SHUNT_SERVER_OPTIONS(.handshake_timeout = SHUNT_SECOND), NULL);
    expect_drop(raw_connect(server.address), "it connected and then stalled for 1 s");
    CHECK_CONTAINS(server_log(&server), "it may not be progressing its worker");
    finish();
}

static void handshakes_past_the_limit_wait_their_turn(void)
{
    begin_with(SHUNT_SERVER_OPTIONS(.max_handshakes = 2, .workers = 2), NULL);

    int silent[2] = {raw_connect(server.address), raw_connect(server.address)};
    int third = raw_connect(server.address);
    raw_send_handshake(third, RAW_HELLO, 1);
    CHECK_EQUAL(poll(&(struct pollfd){.fd = third, .events = POLLIN}, 1, 100), 0);
    client_check_echo(&client, 1);
    close(silent[0]);
    raw_expect_preamble(third);
    finish();
}

static void a_call_may_come_a_byte_at_a_time(void)
{
    static const char call[] = "\x0e\0\0\0"
                               "\x01\0\0\0"
                               "\x05\0\0\0"
                               "\0\0\0\0"
                               "\x10\x2a";

    begin();

    int fd = raw_open(server.address, "probe.Probe/Echo", 0);
    raw_send(fd, &(struct raw_frame){.type = 200, .size = 30}); /* of a newer version */
    for (size_t i = 0; i < sizeof call - 1; i++) {
        raw_write(fd, call + i, 1);
        client_check_echo(&client, 0);
    }
    raw_receive(fd, &frame);
    CHECK(frame.type == RAW_REPLY && frame.code == SHUNT_OK && frame.slot == 5);
    CHECK_TEXT((char *)frame.body, "\x10\x2a");

    raw_send(fd, &(struct raw_frame){RAW_CALL, .size = 1, .body = {0x0a}});
    raw_receive(fd, &frame);
    CHECK_EQUAL(frame.code, SHUNT_INVALID_ARGUMENT);
    CHECK_CONTAINS((char *)frame.body, "probe.Order");
    raw_send(fd, &(struct raw_frame){RAW_BEGIN, .arg = UINT32_MAX, .size = 12, .body = {RAW_CALL}});
    raw_receive(fd, &frame);
    CHECK_EQUAL(frame.code, SHUNT_RESOURCE_EXHAUSTED);
    finish();
}

static void expect_violation(const char *method, uint32_t flags, const struct raw_frame *bad,
                             int times, const char *reason)
{
    int fd = raw_open(server.address, method, flags);

    frame = (struct raw_frame){RAW_CALL, .flags = 4};
    raw_add(&frame, "\x0f\0\0\0\4\6\0mode\0paused", 19);
    raw_send(fd, &frame);
    while (times-- > 0)
        raw_send(fd, bad);
    expect_drop(fd, reason);
}

static void a_client_that_breaks_the_protocol_is_dropped(void)
{
    static const struct {
        uint8_t type;
        uint16_t code;
        uint32_t slot, arg;
        const char *reason;
    } cases[] = {
        {RAW_CALL, 0, 0, 0, "slot 0 is in use"},
        {RAW_CALL, 0, 1024, 0, "slot 1024 is in use or past the limit"},
        {RAW_CALL, 1, 1, 0, "method 1 is not bound"},
        {RAW_BIND, 5, 0, 0, "bound out of turn"},
        {RAW_MESSAGE, 0, 0, 0, "has no such stream"},
        {RAW_REPLY, 0, 0, 0, "type 2 is out of place"},
        {RAW_MORE, 4, 0, 0, "there is no track 4"},
        {RAW_BEGIN, 0, 0, 100, "an impossible size"},
    };

    begin();
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++)
        expect_violation("probe.Probe/Hold", 0,
                         &(struct raw_frame){
                             cases[i].type, 0, cases[i].code, cases[i].slot, cases[i].arg, 0, {0}},
                         1, cases[i].reason);
    expect_violation("probe.Probe/Sum", 1, &(struct raw_frame){.type = RAW_MESSAGE}, 1000,
                     "ran past its window");
    expect_violation("probe.Probe/Chat", 3, &(struct raw_frame){RAW_CREDIT, .arg = 1}, 1,
                     "credit for bytes that were not sent");
    finish();
}

static void a_client_that_stalls_amid_a_message_is_dropped(void)
{
    begin_with(SHUNT_SERVER_OPTIONS(.stall_timeout = 100 * SHUNT_MS), NULL);

    int fd = raw_open(server.address, "probe.Probe/Echo", 0);
    raw_send(fd, &(struct raw_frame){RAW_BEGIN, .arg = 100000, .size = 12, .body = {RAW_CALL}});
    expect_drop(fd, "left a message unfinished");
    finish();
}

/* The raw client's clock stood at 0 in its hello, and it says that no time has passed since. */
static void a_deadline_on_another_clock_counts_time_in_queues(void)
{
    const int64_t times[] = {50 * SHUNT_MS, 0};

    begin();

    int fd = raw_open(server.address, "probe.Probe/Echo", 0);
    usleep(100000);
    for (uint8_t resets = 0; resets < 2; resets++) {
        frame = (struct raw_frame){RAW_CALL, .flags = resets ? 1 | 2 | 16 : 1 | 2};
        raw_add(&frame, times, sizeof times);
        raw_send(fd, &frame);
        raw_receive(fd, &frame);
        CHECK_EQUAL(frame.code, resets ? SHUNT_OK : SHUNT_DEADLINE_EXCEEDED);
    }
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_server_that_is_not_shunt_is_named),
        TEST(a_servers_nonsense_fails_the_call),
        TEST(a_client_that_is_not_shunt_is_dropped),
        TEST(a_client_that_stalls_in_its_handshake_is_dropped),
        TEST(handshakes_past_the_limit_wait_their_turn),
        TEST(a_call_may_come_a_byte_at_a_time),
        TEST(a_client_that_breaks_the_protocol_is_dropped),
        TEST(a_client_that_stalls_amid_a_message_is_dropped),
        TEST(a_deadline_on_another_clock_counts_time_in_queues),
    };
    return RUN_TESTS(argc, argv, tests, NULL);
}
