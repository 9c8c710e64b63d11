/*
 * What the packets between two guests show of calls on the RC lane. With "serve" this is the
 * server; the tests run on the client, and capture on its own interfaces.
 */
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "rdma/provider.h"
#include "support/services/bulk_service.h"

#define FABRIC "10.77.0.1"
#define MANAGEMENT "10.99.0.1"
#define DEFAULT_PORT ":7100"
#define TRUSTING_PORT ":7101"
#define KEY_FILE "/tmp/encryption.key"
#define MARKER "seen-on-the-wire"

enum {
    MARKER_SIZE = sizeof MARKER - 1,
    VALUE_SIZE = 512 * KIB,
    ROCE_PORT = 4791,
    BTH_SIZE = 12, /* InfiniBand's base transport header, which begins with one of the opcodes */
    OPCODE_SEND_LAST = 2,
    OPCODE_SEND_ONLY = 4,
    OPCODE_READ_REQUEST = 12,
    MANAGEMENT_QP = 1,
    CREDITS_PACKET_MAX = 40,
    SEND_SIZE = 8 * KIB,
};

/* What went one way. */
struct traffic {
    size_t marked; /* packets */
    size_t roce_bytes, sends, reads;
    uint32_t qp;
    bool has_second_qp;
};

struct sighting {
    struct traffic out, in;
};

static int capture = -1;

static void start_capture(void)
{
    capture = socket(AF_PACKET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, htons(ETH_P_ALL));
    CHECK(capture >= 0);
    CHECK_EQUAL(setsockopt(capture, SOL_SOCKET, SO_RCVBUFFORCE, &(int){32 * MIB}, sizeof(int)), 0);
}

static void count_roce(struct traffic *traffic, const uint8_t *packet, size_t size)
{
    const struct iphdr *ip = (const struct iphdr *)packet;
    const struct udphdr *udp = (const struct udphdr *)(ip + 1);
    const uint8_t *bth = (const uint8_t *)(udp + 1);

    if (size < sizeof *ip + sizeof *udp + BTH_SIZE || ip->version != 4 ||
        ip->protocol != IPPROTO_UDP || ntohs(udp->dest) != ROCE_PORT)
        return;

    uint32_t qp = (uint32_t)(bth[5] << 16 | bth[6] << 8 | bth[7]);
    if (qp == MANAGEMENT_QP)
        return;
    traffic->roce_bytes += size;
    traffic->sends += bth[0] == OPCODE_SEND_LAST ||
                      (bth[0] == OPCODE_SEND_ONLY && ntohs(udp->len) > CREDITS_PACKET_MAX);
    traffic->reads += bth[0] == OPCODE_READ_REQUEST;
    traffic->has_second_qp |= traffic->qp && traffic->qp != qp;
    traffic->qp = qp;
}

/* All packets since the last look. */
static struct sighting look(void)
{
    static _Alignas(8) uint8_t packet[65536];
    struct sighting seen = {0};
    struct sockaddr_ll from = {0};
    struct tpacket_stats stats;
    ssize_t size;

    while ((size = recvfrom(capture, packet, sizeof packet, 0, (struct sockaddr *)&from,
                            &(socklen_t){sizeof from})) >= 0) {
        struct traffic *traffic = from.sll_pkttype == PACKET_OUTGOING ? &seen.out : &seen.in;

        traffic->marked += memmem(packet, (size_t)size, MARKER, MARKER_SIZE) != NULL;
        count_roce(traffic, packet, (size_t)size);
    }
    CHECK_EQUAL(
        getsockopt(capture, SOL_PACKET, PACKET_STATISTICS, &stats, &(socklen_t){sizeof stats}), 0);
    CHECK_EQUAL(stats.tp_drops, 0);
    return seen;
}

static struct sighting watch_echo(size_t size)
{
    static char value[VALUE_SIZE];

    for (size_t at = 0; at < size; at += MARKER_SIZE)
        memcpy(value + at, MARKER, MARKER_SIZE);
    check_echo(client.call, &(bulk_Load){.data = shunt_bulk_of(value, size)});
    return look();
}

static void open_to(const char *address, const char *wireup)
{
    client = client_open(address, SHUNT_CHANNEL_OPTIONS(.wait_for_ready = true,
                                                        .connect_timeout = 60 * SHUNT_SECOND));
    CHECK_TEXT(shunt_channel_lane(client.channel), "rdma");
    CHECK_CONTAINS(client_explain(&client), wireup);
    CHECK_EQUAL(client_describe(&client, "identity")->number, SHUNT_PROOF_PSK);
    start_capture();
}

/* The whole value has gone by SENDs to one QP, and most of those were full. */
static void check_bulk_was_sent(const struct traffic *traffic)
{
    CHECK(traffic->roce_bytes > VALUE_SIZE);
    CHECK_EQUAL(traffic->reads, 0);
    CHECK(!traffic->has_second_qp);
    CHECK(traffic->sends > 0 && traffic->sends < VALUE_SIZE / SEND_SIZE * 5 / 4);
}

static void check_marker_is_hidden(const char *address, const char *wireup)
{
    open_to(address, wireup);
    CHECK_CONTAINS(client_explain(&client), ", encrypted");

    struct sighting small = watch_echo(MARKER_SIZE), bulk = watch_echo(VALUE_SIZE);
    CHECK_EQUAL(small.out.marked + small.in.marked, 0);
    CHECK_EQUAL(bulk.out.marked + bulk.in.marked, 0);
    if (!is_on_iwarp()) {
        CHECK(small.out.sends > 0 && small.in.sends > 0);
        check_bulk_was_sent(&bulk.out);
        check_bulk_was_sent(&bulk.in);
    }
    client_close(&client);
}

static void a_trusted_fabric_shows_the_marker(void)
{
    setenv("SHUNT_REQUIRE_ENCRYPTION", "no", 1);
    capture_own_log();
    open_to("rdma://" FABRIC TRUSTING_PORT, ", not encrypted");

    struct sighting small = watch_echo(MARKER_SIZE), bulk = watch_echo(VALUE_SIZE);
    CHECK(small.out.marked > 0 && small.in.marked > 0);
    CHECK(bulk.out.marked > 1 && bulk.in.marked > 1);
    CHECK(is_on_iwarp() || (bulk.out.reads > 0 && bulk.out.has_second_qp));
    client_close(&client);
}

static void a_key_alone_hides_it(void)
{
    check_marker_is_hidden(FABRIC DEFAULT_PORT, fastest_wireup());
}

static void it_stays_hidden_after_an_upgrade_from_tcp(void)
{
    setenv("SHUNT_REQUIRE_ENCRYPTION", "yes", 1);
    check_marker_is_hidden(MANAGEMENT DEFAULT_PORT, "wireup tcp: connected");
}

static void a_client_hides_it_from_a_trusting_server_that_it_demands_rdma_of(void)
{
    check_marker_is_hidden("rdma://" FABRIC TRUSTING_PORT, fastest_wireup());
}

static int serve(void)
{
    bool is_trusting = fork() == 0;
    shunt_server *made;

    if (is_trusting)
        setenv("SHUNT_REQUIRE_ENCRYPTION", "no", 1);
    shared_counts_open();
    CHECK_OK(shunt_server_new(NULL, &made));
    test_service_register(made);
    bulk_service_register(made, SHUNT_DELIVER_BYTES);
    CHECK_OK(shunt_server_listen(made, is_trusting ? TRUSTING_PORT : DEFAULT_PORT));
    return shunt_server_run(made) == SHUNT_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}

static void write_key(void)
{
    umask(077);

    FILE *file = fopen(KEY_FILE, "we");
    CHECK(file && fputs("00112233445566778899aabbccddeeff", file) >= 0 && fclose(file) == 0);
    setenv("SHUNT_PSK_FILE", KEY_FILE, 1);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_trusted_fabric_shows_the_marker),
        TEST(a_key_alone_hides_it),
        TEST(it_stays_hidden_after_an_upgrade_from_tcp),
        TEST(a_client_hides_it_from_a_trusting_server_that_it_demands_rdma_of),
    };
    const char *rig = getenv("RDMA_RIG");

    if (!rig || strcmp(rig, "two") != 0) {
        fputs("This captures packets, so it runs only in the guests of `make test-rdma`.\n",
              stderr);
        return EXIT_FAILURE;
    }
    write_key();
    setenv("SHUNT_WAIT", "sleep", 1); /* spinning would starve a guest's network stack */
    setenv("SHUNT_WIREUP_DELAY", "10s", 1);
    setenv("SHUNT_RDMA_TIMEOUT", "5s", 1);
    return argc > 1 && strcmp(argv[1], "serve") == 0 ? serve() : RUN_TESTS(argc, argv, tests, NULL);
}
