/* The frames of a drain, against peers that are written from docs/protocol.md. */
#include <unistd.h>

#include "support/fixture.h"
#include "support/raw.h"

enum {
    RAW_PIPELINING = 160
};

static struct raw_frame frame;

static void expect(int fd, uint8_t type, uint16_t code)
{
    raw_receive(fd, &frame);
    CHECK_EQUAL(frame.type, type);
    CHECK_EQUAL(frame.code, code);
}

static void call(int fd)
{
    raw_send(fd, &(struct raw_frame){.type = RAW_CALL});
    expect(fd, RAW_REPLY, SHUNT_OK);
}

static int open_and_drain(bool is_pipelining)
{
    server = server_start(&(struct server_spec){.drain_timeout = SHUNT_FOREVER});

    int fd = raw_open(server.address, "probe.Probe/Echo", 0);
    if (is_pipelining)
        raw_send(fd, &(struct raw_frame){RAW_PIPELINING, .code = 1});
    call(fd);
    server_drain(&server);
    expect(fd, RAW_GOAWAY, 0);
    return fd;
}

static void expect_dismissal(int fd)
{
    expect(fd, RAW_GOAWAY, 1);
    raw_await_close(fd);
    server_await_exit(&server);
}

static void calls_are_served_for_as_long_as_they_come(void)
{
    int fd = open_and_drain(false);

    for (shunt_time until = shunt_now() + 600 * SHUNT_MS; shunt_now() < until; usleep(1000))
        call(fd);
    expect_dismissal(fd);
}

static void a_server_waits_for_a_client_that_is_pipelining(void)
{
    int fd = open_and_drain(true);

    linger(NULL, 600 * SHUNT_MS);
    call(fd);
    raw_send(fd, &(struct raw_frame){RAW_PIPELINING, .code = 0});
    expect_dismissal(fd);
}

static void dismiss_a_call(int fd)
{
    raw_send_handshake(fd, RAW_WELCOME, 1);
    raw_expect_preamble(fd);
    raw_receive_next(fd, RAW_ASK, &frame);
    raw_send(fd, &(struct raw_frame){.type = RAW_ACCEPT});
    raw_receive_next(fd, RAW_CALL, &frame);
    raw_send(fd, &(struct raw_frame){RAW_GOAWAY, .code = 0});
    raw_send(fd, &(struct raw_frame){RAW_GOAWAY, .code = 1});
}

static void a_final_goaway_tells_the_client_that_its_call_did_not_run(void)
{
    client = client_open(raw_serve(dismiss_a_call), SHUNT_CHANNEL_OPTIONS(.lanes = "tcp"));
    CHECK_STATUS(probe_Probe_Echo(client.call, &(probe_Order){0}, &answer), SHUNT_UNAVAILABLE);
    CHECK_CONTAINS(shunt_last_error(), "the call did not run");
    client_close(&client);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(calls_are_served_for_as_long_as_they_come),
        TEST(a_server_waits_for_a_client_that_is_pipelining),
        TEST(a_final_goaway_tells_the_client_that_its_call_did_not_run),
    };
    return RUN_TESTS(argc, argv, tests, NULL);
}
