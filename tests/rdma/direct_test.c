/* RC lanes and bulk QPs that connect without rdma_cm, and what either way of connecting agrees on.
 */
#include "rdma/connecting.h"
#include "rdma/shim/shim.h"
#include "support/hostile.h"

#define NOT_SHM SHUNT_CHANNEL_OPTIONS(.lanes = "rdma,tcp")

static void start(const char *address, void (*before_new)(void))
{
    needs_roce("iWARP has no GIDs, and connects only by rdma_cm");
    server = bulk_service_start(SHUNT_DELIVER_BYTES,
                                &(struct server_spec){address, .before_new = before_new});
    capture_own_log();
}

static void connect_and_check(void)
{
    client = client_open(server.address, NOT_SHM);
    check_rdma_carries_all(&client);
}

static void check_no_cm_connection(void)
{
    shell("! rdma resource show cm_id | grep -w CONNECT");
}

static void neither_end_needs_rdma_cm(void)
{
    hide_rdma_cm();
    start("10.77.0.1:0", NULL);
    connect_and_check();
    CHECK_CONTAINS(client_explain(&client),
                   "wireup rdma: not used: cannot open /dev/infiniband/rdma_cm");
    CHECK_CONTAINS(client_explain(&client), "lane rdma: chosen, rxe0 port 1, without rdma_cm");
    CHECK_CONTAINS(own_log(), "rxe0 (10.77.0.1) to 10.77.0.1");
    CHECK(!strstr(own_log(), "warning") && !strstr(server_log(&server), "warning"));
    finish();
}

static void one_end_without_rdma_cm_is_enough(void)
{
    start("127.0.0.1:0", hide_rdma_cm);
    connect_and_check();
    check_no_cm_connection();
    finish();

    start("127.0.0.1:0", NULL);
    hide_rdma_cm();
    connect_and_check();
    check_no_cm_connection();
    finish();
}

static void a_direct_lane_keeps_tls(void)
{
    use_tls();
    hide_rdma_cm();
    start("127.0.0.1:0", NULL);
    client = client_open(server.address, NOT_SHM);
    CHECK_CONTAINS(client_explain(&client), "without rdma_cm, encrypted");
    finish();
}

static void a_firewall_may_drop_the_datagram_that_finds_the_next_hop(void)
{
    hide_rdma_cm();
    start("10.77.0.1:0", NULL);
    shell("nft 'add table inet egress; add chain inet egress out { type filter hook output "
          "priority 0; }; add rule inet egress out udp dport 9 drop'");
    client = client_open(server.address, NOT_SHM);

    const char *lane = shunt_channel_lane(client.channel);
    if (strcmp(lane, "rdma") == 0)
        check_rdma_carries_all(&client);
    shell("nft delete table inet egress");
    CHECK_TEXT(lane, "rdma");
    finish();
}

/* No probe goes out within this keepalive time. */
static void a_close_and_a_death_are_noticed_at_once(void)
{
    struct outcome outcome = {0};

    setenv("SHUNT_KEEPALIVE", "7200s", 1);
    hide_rdma_cm();
    start("127.0.0.1:0", NULL);
    client = client_open(server.address, NOT_SHM);

    struct client leaver = client_open(server.address, NOT_SHM);
    long qps = resource_count("qp");
    client_close(&leaver);
    AWAIT(client.worker, resource_count("qp") == qps - 2);

    shunt_call *call = shunt_call_new(client.channel);
    CHECK_OK(probe_Probe_Hold_start(call, &(probe_Order){0}, record_outcome, &outcome));
    CHECK_EQUAL(client_count(&client)->held, 1);
    server_kill(&server);
    AWAIT(client.worker, outcome.ends);
    CHECK_CONTAINS(outcome.error, "it closed the connection, or its process ended");
    shunt_call_free(call);
    client_close(&client);
}

static void direct_connections_leave_nothing_behind(void)
{
    hide_rdma_cm();
    start("127.0.0.1:0", NULL);
    connect_and_check();

    size_t ours = process_descriptors(getpid()), theirs = process_descriptors(server.pid);
    long qps = resource_count("qp");
    for (int i = 0; i < 3; i++) {
        struct client passing = client_open(
            server.address, SHUNT_CHANNEL_OPTIONS(.lanes = "rdma", .worker = client.worker));

        check_rdma_carries_all(&passing);
        client_close(&passing);
    }
    AWAIT(client.worker, resource_count("qp") == qps && process_descriptors(getpid()) == ours &&
                             process_descriptors(server.pid) == theirs);
    finish();
}

static void the_gid_can_be_chosen(void)
{
    char index[20];

    needs_roce("iWARP has no GIDs");
    CHECK_EQUAL(shell_output(index, sizeof index,
                             "cd /sys/class/infiniband/rxe0/ports/1/gids && grep -l ^fd77 ?"),
                0);
    setenv("SHUNT_RDMA_GID_INDEX", index, 1);
    setenv("SHUNT_DEVICES", "rxe0", 1);
    start("10.77.0.1:0", NULL);
    connect_and_check();
    CHECK_CONTAINS(own_log(), "rxe0 (fd77::1) to fd77::1");
    check_no_cm_connection();
    client_close(&client);

    setenv("SHUNT_RDMA_GID_INDEX", "200", 1);
    client = client_open(server.address, NOT_SHM);
    CHECK_CONTAINS(client_explain(&client), "has an address of this host at SHUNT_RDMA_GID_INDEX");
    finish();
}

static void add_port_with_no_address(void)
{
    needs_roce("iWARP needs an address");
    shell("rdma link show rxe2/1 2>/dev/null || { ip link add bare type dummy && "
          "echo 0 >/proc/sys/net/ipv6/conf/bare/accept_dad && ip link set bare up && "
          "rdma link add rxe2 type rxe netdev bare; }");
}

static void a_port_with_no_ip_address_goes_by_its_gid(void)
{
    add_port_with_no_address();
    setenv("SHUNT_DEVICES", "rxe2", 1);
    start("127.0.0.1:0", NULL);
    connect_and_check();
    CHECK_CONTAINS(client_explain(&client), "lane rdma: chosen, rxe2 port 1, without rdma_cm");
    CHECK_CONTAINS(own_log(), "rxe2 (fe80::");
    finish();
}

static void such_a_port_is_a_rail_beside_a_lane_made_by_rdma_cm(void)
{
    add_port_with_no_address();
    setenv("SHUNT_DEVICES", "rxe0,rxe2", 1);
    start("rdma://10.77.0.1:0", NULL);
    client = client_open(server.address, NULL);
    AWAIT(client.worker,
          (check_rdma_carries_all(&client), strstr(own_log(), "joins rxe2 (fe80::")));
    CHECK(!strstr(own_log(), "warning"));
    finish();
}

/* Soft-RoCE's first GID is of this form, and its packets still go by the GRH. */
static void infiniband_needs_no_ipoib(void)
{
    add_port_with_no_address();
    shim_of(0)->settings.is_infiniband = true;
    setenv("SHUNT_DEVICES", "rxe2", 1);
    start("127.0.0.1:0", NULL);
    connect_and_check();
    CHECK_CONTAINS(own_log(), "rxe2 (fe80::");
    finish();
}

static void check_demanding_server(const char *address)
{
    char dialled[100];

    start(address, NULL);
    snprintf(dialled, sizeof dialled, "rdma://127.0.0.1%s", strrchr(server.address, ':'));
    client = client_open(dialled, NULL);
    check_rdma_carries_all(&client);

    shunt_channel *other;
    CHECK_STATUS(
        shunt_connect(dialled + strlen("rdma://"), SHUNT_CHANNEL_OPTIONS(.lanes = "tcp"), &other),
        SHUNT_UNAVAILABLE);
    CHECK_CONTAINS(shunt_last_error(), "rdma:// rules it out");
    finish();
}

static void a_server_may_demand_rdma_without_rdma_cm(void)
{
    hide_rdma_cm();
    check_demanding_server("rdma://:0");
}

static void so_it_may_where_no_port_has_an_ip_address(void)
{
    add_port_with_no_address();
    setenv("SHUNT_DEVICES", "rxe2", 1);
    check_demanding_server("rdma://:0");
    setenv("SHUNT_DEVICES", "rxe2,rxe0", 1);
    check_demanding_server("rdma://127.0.0.1:0");
}

static void support_fewer_options(void)
{
    shim_of(0)->settings.ece_options = 0x30000003;
}

static void check_ece(void)
{
    shim_use("mlx5");
    start("127.0.0.1:0", support_fewer_options);
    connect_and_check();

    const struct shim_counts *ends[] = {&shim_of(0)->counts, &shim_of(server.pid)->counts};
    for (size_t i = 0; i < 2; i++) {
        AWAIT(client.worker, ends[i]->ece.agreed_qps == ends[i]->qps);
        CHECK(ends[i]->qps >= 2);
        CHECK_EQUAL(ends[i]->ece.last_agreed, 0x30000003);
    }
    finish();
}

static void ece_options_are_agreed_by_rdma_cm(void)
{
    check_ece();
}

static void ece_options_are_agreed_directly(void)
{
    hide_rdma_cm();
    check_ece();
}

/* The shim aborts a process that takes a port from TCP. */
static void a_hardware_iwarp_listener_leaves_tcp_its_port(void)
{
    shim_of(0)->settings.is_iwarp = true;
    start("10.77.0.1:0", NULL);
    client = client_open(server.address, NOT_SHM);
    CHECK_CONTAINS(client_explain(&client), "wireup tcp: connected");
    CHECK_TEXT(shunt_channel_lane(client.channel), "rdma");
    finish();
}

static void keep_warning(const shunt_fact *fact, void *text)
{
    if (strcmp(fact->topic, "warning") == 0 && strcmp(fact->subject, "rxe0") == 0)
        snprintf(text, 400, "%s", fact->text);
}

/* What `shunt info` would warn of. */
static const char *info(void)
{
    static char text[400];

    text[0] = '\0';
    CHECK_OK(shunt_inspect(keep_warning, text));
    return text;
}

static void nics_on_one_subnet_get_a_warning_until_arp_is_set_up(void)
{
    CHECK(!strstr(info(), "arp_ignore"));
    shell("ip address add 10.77.0.9/24 dev d1");
    CHECK_CONTAINS(info(), "rxe1 is on the same subnet and may answer ARP for 10.77.0.1");
    shell("cd /proc/sys/net/ipv4/conf && echo 1 >all/arp_ignore && echo 2 >all/arp_announce");
    CHECK(!strstr(info(), "arp_ignore"));
    shell("ip address delete 10.77.0.9/24 dev d1");
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(neither_end_needs_rdma_cm),
        TEST(one_end_without_rdma_cm_is_enough),
        TEST(a_direct_lane_keeps_tls),
        TEST(a_firewall_may_drop_the_datagram_that_finds_the_next_hop),
        TEST(a_close_and_a_death_are_noticed_at_once),
        TEST(direct_connections_leave_nothing_behind),
        TEST(the_gid_can_be_chosen),
        TEST(ece_options_are_agreed_by_rdma_cm),
        TEST(ece_options_are_agreed_directly),
        TEST(a_hardware_iwarp_listener_leaves_tcp_its_port),
        TEST(nics_on_one_subnet_get_a_warning_until_arp_is_set_up),
        TEST(a_port_with_no_ip_address_goes_by_its_gid),
        TEST(such_a_port_is_a_rail_beside_a_lane_made_by_rdma_cm),
        TEST(infiniband_needs_no_ipoib),
        TEST(a_server_may_demand_rdma_without_rdma_cm),
        TEST(so_it_may_where_no_port_has_an_ip_address),
    };

    return is_in_rig("one") ? RUN_TESTS(argc, argv, tests, NULL) : EXIT_FAILURE;
}
