/* What a server keeps from its clients: its log, its descriptors, its secrets and its memory. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/un.h>

#include "descriptors.h"
#include "support/hostile.h"
#include "support/raw.h"
#include "support/services/bulk_service.h"

static struct raw_frame frame;

static void begin_talkative(const char *address)
{
    bulk_service_begin_with(SHUNT_DELIVER_BYTES,
                            &(struct server_spec){.address = address, .before_new = log_everything},
                            NULL);
}

static void expect_drop(int fd, const char *reason)
{
    raw_await_close(fd);
    AWAIT(NULL, strstr(server_log(&server), reason));
    client_check_echo(&client, 100);
}

/* ---- Text ---- */

static void send_forgery(int fd, uint8_t type, uint16_t code, uint32_t slot)
{
    frame = (struct raw_frame){type, .code = code, .slot = slot};
    raw_add(&frame, FORGERY, strlen(FORGERY));
    raw_send(fd, &frame);
}

static void names_and_metadata_forge_nothing(void)
{
    begin_talkative(NULL);
    close(raw_ask(server.address, FORGERY, &frame));
    CHECK_EQUAL(frame.type, RAW_DECLINE);
    CHECK_CONTAINS(server_log(&server), "lane x\\x0aerror: forged");

    int fd = raw_open(server.address, FORGERY, 0);
    raw_send(fd, &(struct raw_frame){.type = RAW_CALL});
    raw_receive(fd, &frame);
    CHECK_EQUAL(frame.code, SHUNT_UNIMPLEMENTED);
    close(fd);

    fd = raw_open(server.address, "probe.Probe/Mirror", 0);
    frame = (struct raw_frame){RAW_CALL, .flags = 4};
    raw_add(&frame, &(uint32_t){5 + sizeof FORGERY}, 4);
    raw_add(&frame, (uint8_t[]){1, sizeof FORGERY - 1, 0, 'k', 0}, 5);
    raw_add(&frame, FORGERY, sizeof FORGERY);
    raw_send(fd, &frame);
    raw_receive(fd, &frame);
    CHECK_EQUAL(frame.code, SHUNT_INVALID_ARGUMENT);
    CHECK_TEXT((char *)frame.body, "the call's metadata is malformed");
    close(fd);
    finish();
    check_harmless(server_log(&server));
}

static void notes_and_verdicts_forge_nothing(void)
{
    begin_talkative(NULL);

    int fd = raw_open(server.address, "bulk.Service/Inspect", 0);
    send_forgery(fd, RAW_NOTE, 0, 0);
    frame = (struct raw_frame){.type = RAW_CALL};
    raw_add_bulk(&frame, MIB);
    raw_send(fd, &frame);
    raw_receive_next(fd, RAW_PULL, &frame);
    send_forgery(fd, RAW_VERDICT, SHUNT_ABORTED, frame.slot);
    raw_receive_next(fd, RAW_REPLY, &frame);
    CHECK_CONTAINS((char *)frame.body, "from its sender: " FORGERY_ESCAPED);
    CHECK_CONTAINS(server_log(&server), "at the client, " FORGERY_ESCAPED);
    close(fd);
    finish();
    check_harmless(server_log(&server));
}

/* ---- Descriptors ---- */

static struct sockaddr_un unix_address;

static void begin_on_unix(void)
{
    char address[sizeof unix_address.sun_path + 5];

    unix_address.sun_family = AF_UNIX;
    snprintf(unix_address.sun_path, sizeof unix_address.sun_path, "%s/socket", test_folder());
    snprintf(address, sizeof address, "unix:%s", unix_address.sun_path);
    begin_talkative(address);
}

static int connect_to(const struct sockaddr_un *address, socklen_t length)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    CHECK_EQUAL(connect(fd, (const struct sockaddr *)address, length), 0);
    return fd;
}

static size_t count_descriptors_for_asking(void)
{
    size_t count = 0;

    begin_on_unix();

    int fd = connect_to(&unix_address, sizeof unix_address), passed;
    raw_send_handshake(fd, RAW_HELLO, 1);
    frame = (struct raw_frame){.type = RAW_ASK};
    raw_add_field(&frame, 12, "shm", 3);
    raw_send(fd, &frame);
    shutdown(fd, SHUT_WR);
    for (ssize_t size = 1; size > 0 || (size < 0 && errno == EAGAIN);) {
        linger(NULL, SHUNT_MS);
        size = receive_with_fd(fd, &(struct iovec){frame.body, sizeof frame.body}, 1, &passed);
        count += passed >= 0;
    }
    close(fd);
    finish();
    return count;
}

static void a_stranger_gets_no_descriptor(void)
{
    CHECK_EQUAL(count_descriptors_for_asking(), 1);
    use_tls();
    CHECK_EQUAL(count_descriptors_for_asking(), 0);
}

/* The pipe ends only when the server has closed its copy. */
static void pass_a_pipe(void)
{
    int ends[2];

    begin_on_unix();
    CHECK_EQUAL(pipe2(ends, O_CLOEXEC), 0);

    int fd = connect_to(&unix_address, sizeof unix_address);
    CHECK_EQUAL(send_with_fd(fd, RAW_PREAMBLE, 1, ends[1]), 1);
    close(ends[1]);
    CHECK_EQUAL(read(ends[0], frame.body, 1), 0);
    CHECK_CONTAINS(server_log(&server), "it passed a descriptor out of place");
    raw_await_close(fd);
    close(ends[0]);
    finish();
}

static void a_strangers_descriptor_is_not_kept(void)
{
    with_and_without_tls(pass_a_pipe);
}

/* ---- Shared memory ---- */

enum {
    RING = 16384,
    CLIENT_RING_AT = 65536,
    SERVER_RING_AT = CLIENT_RING_AT + RING,
    MEMORY_SIZE = SERVER_RING_AT + RING,
    SEALS = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL,
    NAME_LENGTH = sizeof(sa_family_t) + 7 + 32,
};

static struct {
    struct sockaddr_un name;
    uint8_t secrets[2][16];
    int first_lane;
} offer;

static void ask_for_shm(void)
{
    size_t size;

    offer.first_lane = raw_ask(server.address, "shm", &frame);
    offer.name = (struct sockaddr_un){AF_UNIX, "\0shunt-"};
    for (uint16_t i = 0; i < 2; i++) {
        const uint8_t *secret = raw_field(&frame, 16 + i, &size);

        CHECK(secret && size == 16);
        memcpy(offer.secrets[i], secret, 16);
    }

    const uint8_t *details = raw_field(&frame, 15, &size);
    CHECK(details && size == 17);
    for (size_t i = 0; i < 16; i++)
        snprintf(offer.name.sun_path + 7 + 2 * i, 3, "%02x", details[1 + i]);
}

/* Takes up a new offer with this memory, and returns the socket beside it. */
static int join_shm(int memory)
{
    ask_for_shm();

    int fd = connect_to(&offer.name, NAME_LENGTH);
    CHECK_EQUAL(send_with_fd(fd, "", 1, memory), 1);
    return fd;
}

static int make_memory(off_t size, int seals)
{
    int fd = memfd_create("test", MFD_ALLOW_SEALING);

    CHECK_EQUAL(ftruncate(fd, size), 0);
    CHECK_EQUAL(fcntl(fd, F_ADD_SEALS, seals), 0);
    return fd;
}

/* Publishes the ring's first record, and wakes the server. */
static void publish(int fd, int memory, uint32_t size)
{
    _Atomic uint32_t *start = mmap(NULL, RING, PROT_WRITE, MAP_SHARED, memory, CLIENT_RING_AT);

    CHECK(start != MAP_FAILED);
    *start = 0x80000000U | size;
    raw_write(fd, "", 1);
}

static void prove(int fd, int memory, const uint8_t secret[16])
{
    uint32_t proof[8] = {RAW_PROOF, 0, 0, 16 | 16 << 16};

    memcpy(proof + 4, secret, 16);
    CHECK_EQUAL(pwrite(memory, proof, sizeof proof, CLIENT_RING_AT + 4), sizeof proof);
    publish(fd, memory, sizeof proof);
}

static bool has_server_proved(int memory)
{
    uint8_t secret[16];

    return pread(memory, secret, 16, SERVER_RING_AT + 20) == 16 &&
           memcmp(secret, offer.secrets[1], 16) == 0;
}

static void expect_refusal(int memory, const char *reason)
{
    expect_drop(join_shm(memory), reason);
    close(offer.first_lane);
    close(memory);
}

static void memory_that_could_fault_is_refused(void)
{
    begin();
    linger(NULL, 10 * SHUNT_MS); /* for the close of the lane that the client began on */

    size_t descriptors = process_descriptors(server.pid);
    expect_refusal(make_memory(MEMORY_SIZE, 0), "not a sealed memfd");
    expect_refusal(make_memory(MEMORY_SIZE, SEALS & ~F_SEAL_SHRINK), "not a sealed memfd");
    expect_refusal(open("/dev/zero", O_RDWR | O_CLOEXEC), "not a sealed memfd");
    expect_refusal(make_memory(0, SEALS), "has the wrong size, 0 bytes");
    expect_refusal(make_memory(MEMORY_SIZE - 1, SEALS), "has the wrong size, 98303 bytes");
    expect_refusal(make_memory((off_t)1 << 40, SEALS), "has the wrong size, 1099511627776 bytes");
    AWAIT(NULL, process_descriptors(server.pid) <= descriptors);
    CHECK_EQUAL(process_mappings(server.pid, "memfd:test"), 0);
    finish();
}

static void a_ring_must_begin_with_the_clients_secret(void)
{
    int memory = make_memory(MEMORY_SIZE, SEALS);

    begin_talkative(NULL);

    int fd = join_shm(memory);
    publish(fd, memory, 20000);
    expect_drop(fd, "a record overruns its ring");

    fd = join_shm(memory = make_memory(MEMORY_SIZE, SEALS));
    prove(fd, memory, offer.secrets[1]);
    expect_drop(fd, "did not prove to be that client");
    CHECK(!has_server_proved(memory));
    finish();
    check_hides(server_log(&server), offer.secrets, sizeof offer.secrets);
}

static bool is_name_free(void)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool is_free = bind(fd, (struct sockaddr *)&offer.name, NAME_LENGTH) == 0;

    CHECK(is_free || errno == EADDRINUSE);
    close(fd);
    return is_free;
}

/* Or whoever connects first could take the name, and get the real client's memory and secret. */
static void the_sockets_name_is_kept_until_the_proof(void)
{
    int memory = make_memory(MEMORY_SIZE, SEALS);

    begin_talkative(NULL);

    int fd = join_shm(memory);
    AWAIT(NULL, process_mappings(server.pid, "memfd:test") == 1);
    client_check_echo(&client, 1);
    CHECK(!is_name_free());
    prove(fd, memory, offer.secrets[0]);
    AWAIT(NULL, has_server_proved(memory) && is_name_free());
    finish();
    check_hides(server_log(&server), offer.secrets, sizeof offer.secrets);
}

/* The secrets are not known here, so nothing in the log may look like one. */
static void check_has_no_secret(const char *log)
{
    size_t longest = 0;

    CHECK_CONTAINS(log, "shm");
    CHECK(!strstr(log, "\\x"));
    for (; *log; log++) {
        size_t run = strspn(log, "0123456789abcdefABCDEF");

        longest = run > longest ? run : longest;
    }
    CHECK(longest < 16);
}

static void neither_end_logs_a_key_or_a_secret(void)
{
    use_tls();
    capture_own_log();
    log_everything();
    begin_talkative(NULL);
    check_has_no_secret(client_explain(&client));
    finish();
    check_has_no_secret(server_log(&server));
    check_has_no_secret(own_log());
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(names_and_metadata_forge_nothing),
        TEST(notes_and_verdicts_forge_nothing),
        TEST(a_stranger_gets_no_descriptor),
        TEST(a_strangers_descriptor_is_not_kept),
        TEST(memory_that_could_fault_is_refused),
        TEST(a_ring_must_begin_with_the_clients_secret),
        TEST(the_sockets_name_is_kept_until_the_proof),
        TEST(neither_end_logs_a_key_or_a_secret),
    };

    return RUN_TESTS(argc, argv, tests, NULL);
}
