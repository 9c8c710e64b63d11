/*
 * Clients that send junk, dawdle or hoard: each goes with a reason, at a bounded cost to the rest.
 */
#include <arpa/inet.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "support/hostile.h"
#include "support/raw.h"
#include "support/services/bulk_service.h"
#include "support/text.h"

#define HOUR (3600 * SHUNT_SECOND)

static struct raw_frame frame;
static long peak_before;
static size_t descriptors_before;

static void take_stock(void)
{
    client_check_echo(&client, 100);
    linger(NULL, 10 * SHUNT_MS); /* for the close of the lane that the client began on */
    peak_before = process_status(server.pid, "VmHWM");
    descriptors_before = process_descriptors(server.pid);
}

/* A sanitizer keeps freed memory, and checks for leaks instead. */
static void finish_within(size_t growth)
{
    AWAIT(NULL, process_descriptors(server.pid) <= descriptors_before);
    if (!IS_SANITIZED)
        CHECK(process_status(server.pid, "VmHWM") - peak_before < (long)(growth / KIB));
    finish();
}

/* The reason must be on the line that names this socket. */
static void expect_drop(int fd, const char *reason)
{
    struct sockaddr_in own = {0};
    char name[64], line[400] = "";

    CHECK_EQUAL(getsockname(fd, (struct sockaddr *)&own, &(socklen_t){sizeof own}), 0);
    snprintf(name, sizeof name, "the client at 127.0.0.1:%u", ntohs(own.sin_port));
    AWAIT(NULL, strstr(server_log(&server), name));
    sscanf(strstr(server_log(&server), name), "%399[^\n]", line);
    CHECK_CONTAINS(line, reason);
    snprintf(name, sizeof name, "refused the client at 127.0.0.1:%u:", ntohs(own.sin_port));
    if (strstr(server_log(&server), name))
        shutdown(fd, SHUT_WR); /* it is given until its timeout to read why */
    raw_await_close(fd);
    client_check_echo(&client, 100);
}

static bool has_news_within(int fd, int milliseconds)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, milliseconds) > 0;
}

/* ---- Junk ---- */

static int connect_and_write(const void *bytes, size_t size)
{
    int fd = raw_connect(server.address);

    raw_write(fd, bytes, size);
    return fd;
}

static int send_noise_in(uint8_t type, int fd)
{
    frame = (struct raw_frame){type, .size = 30000};
    fill_with_noise(frame.body, frame.size);
    raw_send(fd, &frame);
    return fd;
}

static void send_junk(void)
{
    bool has_tls = getenv("SHUNT_PSK_FILE") != NULL;

    begin();
    take_stock();
    fill_with_noise(frame.body, sizeof frame.body);
    expect_drop(connect_and_write(frame.body, sizeof frame.body), "it is not Shunt");
    expect_drop(connect_and_write("POST / HTTP/1.1\r\n\r\n", 19), "it speaks HTTP");
    expect_drop(connect_and_write(RAW_PREAMBLE "\xff\xff\xff\x7f", 12), "larger than 64 KiB");
    expect_drop(connect_and_write(RAW_PREAMBLE "\0\0\x10\x80tag.data", 20),
                "a payload is out of place");
    expect_drop(send_noise_in(RAW_ASK, connect_and_write(RAW_PREAMBLE, 8)),
                has_tls ? "a frame came outside TLS" : "a frame is malformed");
    if (has_tls) {
        expect_drop(send_noise_in(RAW_TLS, connect_and_write(RAW_PREAMBLE, 8)), "TLS");
        frame = (struct raw_frame){.type = RAW_TLS};
        raw_add(&frame, "\x16\x03\x01\0\x04\x01\xff\xff\xff", 9); /* a ClientHello of 16 MiB */
    }

    int fd = has_tls ? connect_and_write(RAW_PREAMBLE, 8)
                     : raw_open(server.address, "probe.Probe/Echo", 0);
    if (has_tls)
        raw_send(fd, &frame);
    else
        raw_write(fd, frame.body, frame.size);
    expect_drop(fd, has_tls ? "excessive message size" : "it broke the protocol");
    finish_within(2 * MIB);
}

static void junk_costs_only_its_connection(void)
{
    with_and_without_tls(send_junk);
}

static size_t count_left_out(void)
{
    size_t count = 0;

    for (const char *at = server_log(&server); (at = strstr(at, "warning: left out ")); at++)
        count += strtoul(at + strlen("warning: left out "), NULL, 10);
    return count;
}

static void flood(size_t count)
{
    for (size_t i = 0; i < count; i++) {
        raw_await_close(send_noise_in(RAW_ASK, connect_and_write(RAW_PREAMBLE, 8)));
        client_check_echo(&client, 1);
    }
}

static void a_flood_leaves_few_lines_and_counts_the_rest(void)
{
    shunt_time start = shunt_now();

    use_tls();
    begin();
    take_stock();
    flood(400);
    AWAIT(NULL, count_in(server_log(&server), "dropped the client") + count_left_out() == 400);
    flood(20);
    finish_within(2 * MIB);
    CHECK_EQUAL(count_in(server_log(&server), "dropped the client") + count_left_out(), 420);
    CHECK(count_in(server_log(&server), "dropped the client") <=
          64 + (size_t)((shunt_now() - start) / SHUNT_SECOND));
}

/* ---- Slow handshakes ---- */

/* A byte in each tenth of the timeout, as one a second is to the default. */
static void drip_a_handshake(void)
{
    static const char start[] = RAW_PREAMBLE "\0\x04\0\0";

    begin_with(SHUNT_SERVER_OPTIONS(.handshake_timeout = 200 * SHUNT_MS),
               SHUNT_CHANNEL_OPTIONS(.lanes = "tcp"));
    take_stock();

    int fd = connect_and_write(start, sizeof start - 1);
    for (size_t sent = 0; !has_news_within(fd, 20); sent++) {
        CHECK(sent < 1000);
        raw_write(fd, "\x29", 1);
        client_check_echo(&client, 1);
    }
    expect_drop(fd, "(SHUNT_HANDSHAKE_TIMEOUT)");
    finish_within(MIB);
}

static void a_dripping_handshake_gets_no_more_time(void)
{
    with_and_without_tls(drip_a_handshake);
}

static void silent_sockets_give_way_to_a_client(void)
{
    int silent[300];

    use_tls();
    begin_with(SHUNT_SERVER_OPTIONS(.handshake_timeout = HOUR, .workers = 2), NULL);
    take_stock();
    for (size_t i = 0; i < 300; i++)
        silent[i] = connect_and_write(RAW_PREAMBLE "\0\xff\0\0", i % 2 ? 12 : 0);
    CHECK(process_descriptors(server.pid) <= descriptors_before + 256);

    struct client late =
        client_open(server.address, SHUNT_CHANNEL_OPTIONS(.connect_timeout = 30 * SHUNT_SECOND));
    client_check_echo(&late, 100);
    client_close(&late);
    CHECK_CONTAINS(server_log(&server), "all the places of SHUNT_MAX_HANDSHAKES were taken");
    for (size_t i = 0; i < 300; i++)
        close(silent[i]);
    finish_within(32 * MIB);
}

static void finish_handshake(int fd)
{
    raw_ask_on(fd, "tcp", &frame);
    CHECK_EQUAL(frame.type, RAW_ACCEPT);
    close(fd);
}

static void a_stampede_that_moves_loses_nobody(void)
{
    begin_with(SHUNT_SERVER_OPTIONS(.max_handshakes = 2), NULL);

    int slow = raw_connect(server.address), next = raw_connect(server.address);
    for (int i = 0; i < 13; i++) {
        int first = next;

        next = raw_connect(server.address);
        usleep(100000);
        finish_handshake(first);
    }
    finish_handshake(slow);
    finish_handshake(next);
    CHECK_EQUAL(count_in(server_log(&server), "warning"), 0);
    finish();
}

/* ---- Slow messages ---- */

enum {
    LARGE = 512 * 1024
};

/* Sends a part every 10 ms, until all has gone or the server speaks. */
static void send_slowly(int fd, uint8_t type, uint32_t slot, size_t step)
{
    for (size_t sent = 0; sent < LARGE && !has_news_within(fd, 10); sent += step) {
        frame = (struct raw_frame){type, .slot = slot, .size = step};
        raw_send(fd, &frame);
        client_check_echo(&client, 1);
    }
}

static int send_message_slowly(size_t step)
{
    int fd = raw_open(server.address, "probe.Probe/Echo", 0);

    frame = (struct raw_frame){RAW_BEGIN, .arg = 16 + LARGE, .size = 12, .body = {RAW_CALL}};
    raw_add(&frame, "\x7a\x80\x80\x20", 4); /* an unknown field of LARGE bytes */
    raw_send(fd, &frame);
    send_slowly(fd, RAW_MORE, 0, step);
    return fd;
}

/* Leaves the reply in `frame`. */
static void send_bulk_slowly(size_t step)
{
    int fd = raw_open(server.address, "bulk.Service/Inspect", 0);

    frame = (struct raw_frame){.type = RAW_CALL};
    raw_add_bulk(&frame, LARGE);
    raw_send(fd, &frame);
    raw_receive_next(fd, RAW_PULL, &frame);

    uint32_t pull = frame.slot;
    frame = (struct raw_frame){RAW_GRANT, .slot = pull};
    raw_add(&frame, &(uint64_t){LARGE}, 8);
    raw_send(fd, &frame);
    send_slowly(fd, RAW_DATA, pull, step);
    raw_receive_next(fd, RAW_REPLY, &frame);
    close(fd);
}

static void begin_impatient(shunt_time stall_timeout)
{
    bulk_service_begin_with(
        SHUNT_DELIVER_BYTES,
        &(struct server_spec){.options = SHUNT_SERVER_OPTIONS(.stall_timeout = stall_timeout)},
        NULL);
    take_stock();
}

static void a_trickle_is_a_stall(void)
{
    begin_impatient(100 * SHUNT_MS);
    expect_drop(send_message_slowly(1), "left a message unfinished, at under 16 KiB a second");
    send_bulk_slowly(1);
    CHECK_EQUAL(frame.code, SHUNT_UNAVAILABLE);
    CHECK_CONTAINS(server_log(&server), "it has sent its bulk at under 16 KiB a second");
    finish_within(4 * MIB);
}

static void a_slow_link_is_no_stall(void)
{
    begin_impatient(250 * SHUNT_MS);

    int fd = send_message_slowly(16 * KIB);
    raw_receive(fd, &frame);
    CHECK(frame.type == RAW_REPLY && frame.code == SHUNT_OK);
    close(fd);
    send_bulk_slowly(16 * KIB);
    CHECK_EQUAL(frame.code, SHUNT_OK);
    finish();
}

/* On a small ring, so that the reply waits at the server for several timeouts. */
static void a_slow_reader_is_no_stall(void)
{
    struct outcome outcome = {0};

    setenv("SHUNT_SHM_RING", "16K", 1);
    begin_impatient(200 * SHUNT_MS);
    CHECK_OK(probe_Probe_Make_start(client.call, &(probe_Order){.size = 8 * MIB}, record_outcome,
                                    &outcome));
    for (int i = 0; i < 25; i++) {
        shunt_worker_progress(client.worker);
        usleep(20000);
    }
    CHECK_OK(shunt_call_wait(client.call));
    finish();
}

/* ---- Hoarding ---- */

static void never_read(void)
{
    struct outcome outcomes[200] = {0};
    shunt_call *calls[200];

    begin_with(SHUNT_SERVER_OPTIONS(.stall_timeout = 100 * SHUNT_MS, .max_buffered = 8 * MIB),
               NULL);
    take_stock();

    struct client deaf = client_open(server.address, SHUNT_CHANNEL_OPTIONS(.lanes = "tcp"));
    server_freeze(&server); /* so that no reply is read while the calls go out */
    for (size_t i = 0; i < 200; i++) {
        calls[i] = shunt_call_new(deaf.channel);
        CHECK_OK(probe_Probe_Make_start(calls[i], &(probe_Order){.size = MIB}, record_outcome,
                                        &outcomes[i]));
    }
    linger(deaf.worker, 10 * SHUNT_MS);
    server_thaw(&server);
    AWAIT(NULL, client_count(&client) && strstr(server_log(&server), "it has read nothing"));
    for (size_t i = 0; i < 200; i++) {
        AWAIT(deaf.worker, outcomes[i].ends == 1);
        shunt_call_free(calls[i]);
    }
    client_close(&deaf);
    finish_within(24 * MIB);
}

static void a_client_that_never_reads_holds_little_and_goes(void)
{
    with_and_without_tls(never_read);
}

enum {
    STREAMS = 24,
    PARTS = 40000 /* 80 kB of them decode to megabytes */
};

static probe_Order swollen_order(void)
{
    static probe_Order parts[PARTS];

    return (probe_Order){.parts = {parts, PARTS}};
}

static void idle_streams_keep_no_decoded_message(void)
{
    const probe_Order order = swollen_order();
    shunt_call *calls[STREAMS];

    begin_with(SHUNT_SERVER_OPTIONS(.max_buffered = 32 * MIB), NULL);
    take_stock();
    for (size_t i = 0; i < STREAMS; i++) {
        calls[i] = shunt_call_new(client.channel);
        CHECK_OK(probe_Probe_Sum_open(calls[i]));
        CHECK_OK(probe_Probe_Sum_send_wait(calls[i], &order));
    }
    AWAIT(client.worker, client_count(&client)->read == STREAMS);
    for (size_t i = 0; i < STREAMS; i++) {
        CHECK_OK(probe_Probe_Sum_finish(calls[i], &answer));
        shunt_call_free(calls[i]);
    }
    finish_within(24 * MIB);
}

/* The first echo fills the window, so the handler pauses with the second message decoded. */
static shunt_call *open_paused_chat(const struct client *owner)
{
    const probe_Order filler = {.data = pattern_new(0, 64 * KIB)}, order = swollen_order();
    shunt_call *call = shunt_call_new(owner->channel);

    CHECK_OK(probe_Probe_Chat_open(call));
    CHECK_OK(probe_Probe_Chat_send_wait(call, &filler));
    CHECK_OK(probe_Probe_Chat_send_wait(call, &order));
    pattern_free(filler.data);
    return call;
}

static void check_chat_goes_on(shunt_call *call)
{
    CHECK_OK(probe_Probe_Chat_recv(call, &answer));
    CHECK_OK(probe_Probe_Chat_recv(call, &answer));
    shunt_call_free(call);
}

static void paused_streams_keep_only_their_share(void)
{
    shunt_call *calls[STREAMS];

    begin_with(SHUNT_SERVER_OPTIONS(.max_buffered = 32 * MIB, .stream_window = 64 * KIB), NULL);
    take_stock();

    struct client greedy = client_open(server.address, NULL);
    for (size_t i = 0; i < STREAMS; i++)
        calls[i] = open_paused_chat(&greedy);
    CHECK_STATUS(shunt_call_wait(calls[STREAMS - 1]), SHUNT_RESOURCE_EXHAUSTED);
    CHECK_CONTAINS(shunt_call_error(calls[STREAMS - 1]),
                   "decoded messages that SHUNT_MAX_BUFFERED");
    check_chat_goes_on(open_paused_chat(&client));
    for (size_t i = 0; i < STREAMS; i++)
        shunt_call_free(calls[i]);
    AWAIT(greedy.worker, client_count(&greedy)->done == STREAMS + 1);
    check_chat_goes_on(open_paused_chat(&greedy));
    client_close(&greedy);
    finish_within(40 * MIB);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(junk_costs_only_its_connection),
        TEST(a_flood_leaves_few_lines_and_counts_the_rest),
        TEST(a_dripping_handshake_gets_no_more_time),
        TEST(silent_sockets_give_way_to_a_client),
        TEST(a_stampede_that_moves_loses_nobody),
        TEST(a_trickle_is_a_stall),
        TEST(a_slow_link_is_no_stall),
        TEST(a_slow_reader_is_no_stall),
        TEST(a_client_that_never_reads_holds_little_and_goes),
        TEST(idle_streams_keep_no_decoded_message),
        TEST(paused_streams_keep_only_their_share),
    };

    return RUN_TESTS(argc, argv, tests, NULL);
}
