/*
 * Two guests with two rails, rxe0 on the fabric and rxe1 on the other network, which also carries
 * TCP. The server's MTU is 1500. With "serve" this is the server; the tests run on the client.
 */
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

#include "rdma/connecting.h"

#define BY_CM "10.99.0.1:7300"
#define DIRECTLY "10.99.0.1:7301"

static const char *const ways[] = {BY_CM, DIRECTLY};

static void add_second_rail(void)
{
    shell("rdma link show rxe1/1 2>/dev/null || rdma link add rxe1 type $RIG_PROVIDER netdev mgmt");
}

static void heal(void)
{
    shell("nft flush ruleset && ip link set fabric up mtu 1500");
}

/* `which` matches packets of RoCE as they come in, or as they go out. */
static void add_rule(const char *hook, const char *which)
{
    shell("nft 'add table inet t; add chain inet t %s { type filter hook %s priority 0; };"
          "add rule inet t %s udp dport 4791 %s'",
          hook, hook, hook, which);
}

static void open_to(const char *address)
{
    client = client_open(address, SHUNT_CHANNEL_OPTIONS(.wait_for_ready = true,
                                                        .connect_timeout = 60 * SHUNT_SECOND));
}

/* Clients come by TCP, and have only the fabric unless `devices` says otherwise. */
static void begin_on(const char *devices)
{
    needs_roce("it shapes and counts RoCE's packets");
    add_second_rail();
    heal();
    open_to("rdma://10.77.0.1:7300"); /* waits for the server's guest, which is slow when cold */
    client_close(&client);
    setenv("SHUNT_WIREUP", "tcp", 1);
    setenv("SHUNT_DEVICES", devices, 1);
    capture_own_log();
}

/* ---- MTUs ---- */

static void unequal_mtus_settle_on_the_smaller(void)
{
    static const int mtus[] = {9000, 1000};

    begin_on("rxe0");
    add_rule("output", "meta length gt 1500 drop"); /* as the server's NIC would */
    for (size_t i = 0; i < 2; i++) {
        shell("ip link set fabric mtu %d", mtus[i]);
        for (size_t way = 0; way < 2; way++) {
            open_to(ways[way]);
            check_rdma_carries_all(&client);
            client_close(&client);
        }
    }
    shell("ip link set fabric mtu 1500 && ip address replace fd77::2/64 dev fabric nodad");
}

/* Sends the request of release 0.1, which names no MTU and will use its interface's. */
static bool is_released_client_accepted(void)
{
    struct sockaddr_in to = {AF_INET, htons(7300), {inet_addr("10.77.0.1")}, {0}};
    uint8_t data[28] = "Shunt\x01\r\n\x00\x20";
    struct rdma_conn_param param = {data, sizeof data, .qp_num = 0xabcde};
    struct rdma_cm_id *id;

    CHECK_EQUAL(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP), 0);
    CHECK_EQUAL(rdma_resolve_addr(id, NULL, (struct sockaddr *)&to, 30000), 0);
    CHECK_EQUAL(rdma_resolve_route(id, 30000), 0);

    bool is_accepted = rdma_connect(id, &param) == 0;
    rdma_destroy_id(id);
    return is_accepted;
}

static void a_released_client_is_turned_down_only_if_its_mtu_is_too_large(void)
{
    begin_on("rxe0");
    CHECK(is_released_client_accepted());
    shell("ip link set fabric mtu 9000");
    CHECK(!is_released_client_accepted());
}

static void a_narrow_switch_is_caught_before_the_lane_is_chosen(void)
{
    begin_on("rxe0");
    setenv("SHUNT_RDMA_TIMEOUT", "1s", 1);
    add_rule("output", "meta length gt 900 drop");
    for (size_t way = 0; way < 2; way++) {
        open_to(ways[way]);
        CHECK_TEXT(shunt_channel_lane(client.channel), "tcp");
        CHECK_CONTAINS(client_explain(&client),
                       "a packet of 1024 bytes did not get through from rxe0");
        client_close(&client);
    }
}

static void so_is_one_on_the_way_back(void)
{
    begin_on("rxe0");
    setenv("SHUNT_RDMA_TIMEOUT", "400ms", 1);
    add_rule("input", "meta length gt 900 drop");
    open_to(BY_CM);
    CHECK_TEXT(shunt_channel_lane(client.channel), "tcp");
    client_close(&client);
}

static void a_narrow_rail_is_given_no_bulk(void)
{
    begin_on("rxe0,rxe1");
    add_rule("input", "iifname mgmt meta length gt 900 drop");
    setenv("SHUNT_KEEPALIVE", "4s", 1); /* which shortens the probe's retries */
    open_to(DIRECTLY);
    check_rdma_carries_all(&client);
    AWAIT(client.worker, strstr(own_log(), "a packet of 1024 bytes did not get through from rxe1"));
    CHECK(!strstr(own_log(), "a bulk QP joins rxe1"));
    client_close(&client);
}

/* ---- Traffic class ---- */

static void check_all_packets_have(const char *address, int dscp)
{
    char rule[100], counts[2000];

    heal();
    snprintf(rule, sizeof rule, "meta length gt 1000 ip dscp != %d counter comment other", dscp);
    add_rule("input", rule);
    add_rule("output", rule);
    snprintf(rule, sizeof rule, "meta length gt 1000 ip dscp %d counter comment right", dscp);
    add_rule("input", rule);
    add_rule("output", rule);
    open_to(address);
    check_rdma_carries_all(&client);
    client_close(&client);
    shell_output(counts, sizeof counts,
                 "nft list ruleset | grep -o 'packets 0 bytes 0 comment .*' | cut -d '\"' -f 2");
    CHECK_TEXT(counts, "other\nother\n");
}

static void packets_both_ways_have_the_lossless_class_or_the_chosen_one(void)
{
    begin_on("rxe0");
    for (size_t way = 0; way < 2; way++)
        check_all_packets_have(ways[way], 26);
    setenv("SHUNT_RDMA_TRAFFIC_CLASS", "162", 1);
    for (size_t way = 0; way < 2; way++)
        check_all_packets_have(ways[way], 40);
}

/* ---- Losses ---- */

static void a_call_outlasts_five_seconds_of_loss(void)
{
    struct outcome outcome = {0};

    begin_on("rxe0");
    open_to(BY_CM);
    CHECK_TEXT(shunt_channel_lane(client.channel), "rdma");
    add_rule("input", "drop");
    CHECK_OK(probe_Probe_Echo_start(client.call, &(probe_Order){0}, record_outcome, &outcome));
    linger(client.worker, 5 * SHUNT_SECOND);
    CHECK_EQUAL(outcome.ends, 0);
    heal();
    CHECK_OK(shunt_call_wait(client.call));
    client_close(&client);
}

static void a_new_channel_passes_over_a_rail_that_drops_packets(void)
{
    begin_on("rxe0,rxe1");
    setenv("SHUNT_RDMA_TIMEOUT", "1s", 1);
    add_rule("input", "iifname fabric drop");
    for (size_t way = 0; way < 2; way++) {
        open_to(ways[way]);
        CHECK_CONTAINS(client_explain(&client), "lane rdma: chosen, rxe1");
        client_check_echo(&client, 10 * KIB);
        client_close(&client);
    }
}

/* It does not try the lost NIC first. */
static void check_moves_to(const char *to)
{
    struct outcome outcome = {0};

    CHECK_OK(probe_Probe_Echo_start(client.call, &(probe_Order){0}, record_outcome, &outcome));
    CHECK_STATUS(shunt_call_wait(client.call), SHUNT_UNAVAILABLE);
    client_check_echo(&client, 10 * KIB);
    CHECK_CONTAINS(client_explain(&client), to);
    CHECK(!strstr(client_explain(&client), "lane rdma: not used"));
    heal();
}

static void a_channel_whose_nic_is_lost_reconnects_over_the_other(void)
{
    begin_on("rxe0,rxe1");
    setenv("SHUNT_KEEPALIVE", "2s", 1);
    for (size_t way = 0; way < 2; way++) {
        open_to(ways[way]);
        CHECK_CONTAINS(client_explain(&client), "lane rdma: chosen, rxe0");
        add_rule("input", "iifname fabric drop");
        check_moves_to("lane rdma: chosen, rxe1");
        add_rule("input", "iifname mgmt drop");
        check_moves_to("lane rdma: chosen, rxe0");
        client_close(&client);
    }
    open_to(DIRECTLY);
    shell("ip link set fabric down");
    check_moves_to("lane rdma: chosen, rxe1");
    client_close(&client);
}

/* Last, since rdma_cm does not work again on a Soft-RoCE port that it has used while that was down.
 */
static void so_it_does_when_the_servers_address_was_on_that_nic(void)
{
    begin_on("rxe0,rxe1");
    setenv("SHUNT_KEEPALIVE", "2s", 1);
    unsetenv("SHUNT_WIREUP");
    open_to("10.77.0.1:7300");
    CHECK_CONTAINS(client_explain(&client), "wireup rdma: connected, rxe0");
    shell("ip link set fabric down");
    check_moves_to("wireup rdma: connected, rxe1");
    client_close(&client);
}

static void run_server(const char *address)
{
    shunt_server *made;

    CHECK_OK(shunt_server_new(NULL, &made));
    test_service_register(made);
    bulk_service_register(made, SHUNT_DELIVER_BYTES);
    CHECK_OK(shunt_server_listen(made, address));
    CHECK_OK(shunt_server_run(made));
}

static int serve(void)
{
    add_second_rail();
    shared_counts_open();
    if (fork() == 0) {
        run_server(":7300");
    } else {
        hide_rdma_cm();
        run_server(":7301");
    }
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(unequal_mtus_settle_on_the_smaller),
        TEST(a_released_client_is_turned_down_only_if_its_mtu_is_too_large),
        TEST(a_narrow_switch_is_caught_before_the_lane_is_chosen),
        TEST(so_is_one_on_the_way_back),
        TEST(a_narrow_rail_is_given_no_bulk),
        TEST(packets_both_ways_have_the_lossless_class_or_the_chosen_one),
        TEST(a_call_outlasts_five_seconds_of_loss),
        TEST(a_new_channel_passes_over_a_rail_that_drops_packets),
        TEST(a_channel_whose_nic_is_lost_reconnects_over_the_other),
        TEST(so_it_does_when_the_servers_address_was_on_that_nic),
    };

    if (!is_in_rig("two"))
        return EXIT_FAILURE;
    setenv("SHUNT_WAIT", "sleep", 1);    /* spinning would starve a guest's network stack */
    setenv("SHUNT_KEEPALIVE", "64s", 1); /* retries then last for 15 s */
    return argc > 1 && strcmp(argv[1], "serve") == 0 ? serve() : RUN_TESTS(argc, argv, tests, NULL);
}
