/* Servers that send junk, dawdle or lie: a client fails with a reason, and shows nothing raw. */
#include <poll.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "descriptors.h"
#include "support/hostile.h"
#include "support/raw.h"
#include "support/services/bulk_service.h"

#define CLIENT_SECRET "Qz7#kW2@pL9$vB4!"
#define SERVER_SECRET "Jx5%nR8^tG3&hD6*"

static struct raw_frame frame;

/* A client that a loaded machine has stalled amid a handshake tries once more. */
static void expect_failure(void (*script)(int fd), shunt_time timeout, const char *reason)
{
    const char *address = raw_serve_each(script);
    size_t descriptors = process_descriptors(getpid());
    shunt_channel *channel;

    CHECK(shunt_connect(address, SHUNT_CHANNEL_OPTIONS(.connect_timeout = timeout), &channel) !=
          SHUNT_OK);
    CHECK_CONTAINS(shunt_last_error(), reason);
    check_harmless(shunt_last_error());
    CHECK_EQUAL(process_descriptors(getpid()), descriptors);
}

/* ---- Junk ---- */

static void send_noise(int fd)
{
    fill_with_noise(frame.body, sizeof frame.body);
    raw_write(fd, frame.body, sizeof frame.body);
}

static void send_huge_length(int fd)
{
    raw_write(fd, RAW_PREAMBLE "\xff\xff\xff\x7f", 12);
}

static void send_noise_as_tls(int fd)
{
    frame = (struct raw_frame){RAW_TLS, .size = 1000};
    fill_with_noise(frame.body, frame.size);
    raw_write(fd, RAW_PREAMBLE, 8);
    raw_send(fd, &frame);
}

static void drip(int fd)
{
    raw_write(fd, RAW_PREAMBLE "\0\xff\0\0", 12);
    while (send(fd, "\x21", 1, MSG_NOSIGNAL) == 1)
        usleep(10000);
}

static void meet_junk(void)
{
    expect_failure(send_noise, 0, "it is not Shunt");
    expect_failure(send_huge_length, 0, "larger than 64 KiB");
    expect_failure(send_noise_as_tls, 0, getenv("SHUNT_PSK_FILE") ? "TLS" : "is no welcome");
    expect_failure(drip, 100 * SHUNT_MS, "SHUNT_CONNECT_TIMEOUT");
}

static void junk_fails_the_connect(void)
{
    with_and_without_tls(meet_junk);
}

static void welcome(int fd)
{
    raw_send_handshake(fd, RAW_WELCOME, 1);
    raw_expect_preamble(fd);
    raw_receive_next(fd, RAW_ASK, &frame);
}

static void accept_lane(int fd)
{
    raw_send(fd, &(struct raw_frame){.type = RAW_ACCEPT});
}

static void never_read(int fd)
{
    welcome(fd);
    accept_lane(fd);
    pause();
}

static void a_server_that_never_reads_costs_only_timeouts(void)
{
    const probe_Order order = {.data = pattern_new(0, MIB - 100)};

    client = client_open(raw_serve(never_read), SHUNT_CHANNEL_OPTIONS(.lanes = "tcp"));

    long before = process_status(getpid(), "VmHWM");
    for (int i = 0; i < 40; i++) {
        shunt_call_set_timeout(client.call, 2 * SHUNT_MS);
        CHECK_STATUS(probe_Probe_Echo(client.call, &order, &answer), SHUNT_DEADLINE_EXCEEDED);
    }
    if (!IS_SANITIZED)
        CHECK(process_status(getpid(), "VmHWM") - before < 8L * 1024);
    client_close(&client);
    pattern_free(order.data);
}

/* ---- Text ---- */

static void give_forged_reason(int fd, uint8_t type)
{
    frame = (struct raw_frame){.type = type};
    raw_add_field(&frame, 13, FORGERY, strlen(FORGERY));
    raw_send(fd, &frame);
}

static void refuse(int fd)
{
    raw_write(fd, RAW_PREAMBLE, 8);
    give_forged_reason(fd, RAW_REFUSE);
}

static void decline_all(int fd)
{
    welcome(fd);
    give_forged_reason(fd, RAW_DECLINE);
}

static void reasons_forge_nothing(void)
{
    capture_own_log();
    log_everything();
    setenv("SHUNT_LANES", "tcp", 1);
    expect_failure(refuse, 0, "the server refused: " FORGERY_ESCAPED);
    expect_failure(decline_all, 0, FORGERY_ESCAPED);
    use_tls();
    expect_failure(refuse, 0, "it has no credentials");
    CHECK(!strstr(shunt_last_error(), "forged"));
    CHECK_CONTAINS(own_log(), FORGERY_ESCAPED);
    check_harmless(own_log());
}

static void send_forgery(int fd, uint8_t type, uint16_t code, uint32_t slot)
{
    frame = (struct raw_frame){type, .code = code, .slot = slot};
    raw_add(&frame, FORGERY, strlen(FORGERY));
    raw_send(fd, &frame);
}

static void answer_with_forgeries(int fd)
{
    welcome(fd);
    accept_lane(fd);
    raw_receive_next(fd, RAW_CALL, &frame);
    send_forgery(fd, RAW_REPLY, SHUNT_ABORTED, frame.slot);

    raw_receive_next(fd, RAW_CALL, &frame);
    frame = (struct raw_frame){RAW_REPLY, .slot = frame.slot};
    raw_add_bulk(&frame, MIB);
    raw_send(fd, &frame);
    raw_receive_next(fd, RAW_PULL, &frame);

    uint32_t pull = frame.slot;
    send_forgery(fd, RAW_NOTE, 0, 0);
    send_forgery(fd, RAW_VERDICT, SHUNT_ABORTED, pull);
}

static void errors_notes_and_verdicts_forge_nothing(void)
{
    const bulk_Load *load;

    capture_own_log();
    log_everything();
    client = client_open(raw_serve(answer_with_forgeries), SHUNT_CHANNEL_OPTIONS(.lanes = "tcp"));
    for (int i = 0; i < 2; i++) {
        CHECK_STATUS(bulk_Service_Make(client.call, &(bulk_Order){0}, &load), SHUNT_ABORTED);
        CHECK_CONTAINS(shunt_call_error(client.call), FORGERY_ESCAPED);
        check_harmless(shunt_last_error());
    }
    CHECK_CONTAINS(client_explain(&client), "at the server, " FORGERY_ESCAPED);
    check_harmless(client_explain(&client));
    client_close(&client);
    CHECK_CONTAINS(own_log(), "at the server, " FORGERY_ESCAPED);
    check_harmless(own_log());
}

/* ---- Headers ---- */

enum {
    RAW_HEADERS = 162,
    HAS_HEADERS = 4,
};

/* Two bodies for one call: a set with the pair k=1, and one with k=2. */
static const char first_headers[] = "\7\0\0\0\1\1\0k\0"
                                    "1",
                  later_headers[] = "\7\0\0\0\1\1\0k\0"
                                    "2";

static const struct bad_headers {
    uint8_t flags;
    uint16_t code;
    uint32_t arg;
    size_t size;
} bad_headers[] =
    {
        {HAS_HEADERS, 0, 0, 0},  {HAS_HEADERS, 0, 0, 10}, {HAS_HEADERS, 0, UINT32_MAX, 11},
        {HAS_HEADERS, 1, 0, 11}, {0, 0, 0, 11},           {HAS_HEADERS | 8, 0, 0, 11},
},
  *bad;

static void send_part(int fd, struct raw_frame *part, const char *bytes, size_t size)
{
    raw_add(part, bytes, size);
    raw_send(fd, part);
}

static void send_headers_in_parts_and_then_bad_ones(int fd)
{
    welcome(fd);
    accept_lane(fd);
    raw_receive_next(fd, RAW_CALL, &frame);
    for (uint32_t at = 0; at < 11; at++) {
        frame = (struct raw_frame){RAW_HEADERS, HAS_HEADERS, at > 0, frame.slot, .arg = 10 - at};
        send_part(fd, &frame, first_headers + at, 1);
    }
    for (int i = 0; i < 2; i++) {
        frame = (struct raw_frame){i ? RAW_REPLY : RAW_HEADERS, HAS_HEADERS, .slot = frame.slot};
        send_part(fd, &frame, later_headers, 11);
    }
    raw_receive_next(fd, RAW_CALL, &frame);
    frame = (struct raw_frame){RAW_HEADERS, bad->flags, bad->code, frame.slot, .arg = bad->arg};
    send_part(fd, &frame, first_headers, bad->size);
    raw_await_close(fd);
}

static void the_first_headers_stand_and_malformed_ones_end_the_connection(void)
{
    for (bad = bad_headers; bad < bad_headers + sizeof bad_headers / sizeof *bad; bad++) {
        client = client_open(raw_serve(send_headers_in_parts_and_then_bad_ones),
                             SHUNT_CHANNEL_OPTIONS(.lanes = "tcp"));
        CHECK_OK(probe_Probe_Echo(client.call, &(probe_Order){0}, &answer));
        CHECK_TEXT(shunt_metadata_get(shunt_call_headers(client.call), "k").data, "1");
        CHECK_STATUS(probe_Probe_Echo(client.call, &(probe_Order){0}, &answer), SHUNT_UNAVAILABLE);
        CHECK_CONTAINS(shunt_call_error(client.call), "its headers are malformed");
        CHECK(!shunt_metadata_get(shunt_call_headers(client.call), "k").data);
        client_close(&client);
    }
}

/* ---- A passed socket ---- */

/* Offers one socket and passes `passed`, with the frame's first byte. */
static void offer_socket(int fd, int offered, int passed)
{
    uint8_t details[9] = {1};
    struct stat file;

    CHECK_EQUAL(fstat(offered, &file), 0);
    memcpy(details + 1, &(uint64_t){file.st_ino}, 8);
    frame = (struct raw_frame){.type = RAW_OFFER};
    raw_add_field(&frame, 15, details, sizeof details);
    raw_add_field(&frame, 16, CLIENT_SECRET, 16);
    raw_add_field(&frame, 17, SERVER_SECRET, 16);

    uint32_t size = 12 + (uint32_t)frame.size;
    CHECK_EQUAL(send_with_fd(fd, &size, sizeof size, passed), sizeof size);
    raw_write(fd, &frame, 12);
    raw_write(fd, frame.body, frame.size);
}

enum {
    GOT_MEMORY = 10,
    GOT_NOTHING
};

/* Its exit status says what the client sent down the passed socket. */
static _Noreturn void play_server(int listener, bool swaps)
{
    int fd = accept(listener, NULL, NULL), pair[2], memory;

    CHECK_EQUAL(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
    welcome(fd);
    offer_socket(fd, swaps ? listener : pair[1], pair[1]);
    close(pair[1]);
    poll(&(struct pollfd){.fd = pair[0], .events = POLLIN}, 1, -1);
    receive_with_fd(pair[0], &(struct iovec){frame.body, 1}, 1, &memory);
    close(pair[0]);
    raw_receive_next(fd, RAW_ASK, &frame);
    accept_lane(fd);
    raw_await_close(fd);
    _exit(memory >= 0 ? GOT_MEMORY : GOT_NOTHING);
}

static int meet_by_passed_socket(bool swaps)
{
    struct sockaddr_un at = {.sun_family = AF_UNIX};
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), status;
    char address[sizeof at.sun_path + 5];

    snprintf(at.sun_path, sizeof at.sun_path, "%s/%d.socket", test_folder(), swaps);
    snprintf(address, sizeof address, "unix:%s", at.sun_path);
    CHECK(bind(listener, (struct sockaddr *)&at, sizeof at) == 0 && listen(listener, 1) == 0);

    pid_t pid = fork();
    if (pid == 0)
        play_server(listener, swaps);
    close(listener);
    client = client_open(address, SHUNT_CHANNEL_OPTIONS(.lanes = "shm,tcp"));
    client_close(&client);
    CHECK(waitpid(pid, &status, 0) == pid && WIFEXITED(status));
    return WEXITSTATUS(status);
}

static void memory_goes_only_to_the_socket_that_was_offered(void)
{
    capture_own_log();
    log_everything();
    CHECK_EQUAL(meet_by_passed_socket(false), GOT_MEMORY);
    CHECK(!strstr(own_log(), "the server's socket did not arrive"));
    CHECK_EQUAL(meet_by_passed_socket(true), GOT_NOTHING);
    CHECK_CONTAINS(own_log(), "the server's socket did not arrive");
    check_hides(own_log(), CLIENT_SECRET SERVER_SECRET, 32);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(junk_fails_the_connect),
        TEST(a_server_that_never_reads_costs_only_timeouts),
        TEST(reasons_forge_nothing),
        TEST(errors_notes_and_verdicts_forge_nothing),
        TEST(the_first_headers_stand_and_malformed_ones_end_the_connection),
        TEST(memory_goes_only_to_the_socket_that_was_offered),
    };

    return RUN_TESTS(argc, argv, tests, NULL);
}
