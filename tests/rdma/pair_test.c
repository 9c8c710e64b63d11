/*
 * Two guests: the server is 10.77.0.1 on the fabric, which has RDMA, and 10.99.0.1 on the
 * management network, which has not. With "serve" this is the server; the tests run on the client.
 */
#include <stdio.h>

#include "rdma/provider.h"
#include "support/fixture.h"
#include "support/namespaces.h"

#define FABRIC "10.77.0.1:7100"
#define MANAGEMENT "10.99.0.1:7100"

static void drop_roce(void)
{
    shell("nft 'add table inet loss; add chain inet loss in { type filter hook input priority 0; };"
          "add rule inet loss in udp dport 4791 drop'");
}

static void heal(void)
{
    shell("nft flush ruleset");
}

/* For the tests that expect RDMA to work, however slow the emulation is. */
static void be_patient(void)
{
    heal();
    setenv("SHUNT_WIREUP_DELAY", "10s", 1);
    setenv("SHUNT_RDMA_TIMEOUT", "5s", 1);
}

static void open_to(const char *address)
{
    client = client_open(address, SHUNT_CHANNEL_OPTIONS(.wait_for_ready = true,
                                                        .connect_timeout = 60 * SHUNT_SECOND));
}

static void two_hosts_meet_by_rdma_cm(void)
{
    needs_roce("on iWARP rdma_cm does not listen on the port of TCP");
    be_patient();
    open_to("tcp://" MANAGEMENT); /* waits for the server's guest */
    client_close(&client);
    open_to("rdma://" FABRIC); /* a cold guest can take longer than any head start */
    client_close(&client);
    open_to(FABRIC);
    CHECK_CONTAINS(client_explain(&client), "wireup rdma: connected");
    CHECK_CONTAINS(client_explain(&client),
                   "lane shm: not used: the two ends are on different hosts");
    CHECK_TEXT(client_describe(&client, "lane")->text.data, "rdma");
    for (size_t size = 1; size <= MIB; size *= 4)
        client_check_echo(&client, size);
    shunt_call_set_timeout(client.call, 600 * SHUNT_SECOND);
    CHECK_EQUAL((client_describe(&client, "time left")->number / SHUNT_SECOND + 30) / 60, 10);
    client_close(&client);
}

static void a_client_on_the_management_network_gets_rc_on_the_fabric(void)
{
    be_patient();
    open_to(MANAGEMENT);
    CHECK_CONTAINS(client_explain(&client),
                   "wireup rdma: not used: no RDMA port has a route to 10.99.0.1");
    CHECK_CONTAINS(client_explain(&client), "wireup tcp: connected");
    CHECK_TEXT(client_describe(&client, "lane")->text.data, "rdma");
    CHECK_CONTAINS(client_describe(&client, "peer")->text.data, "10.99.0.2:");
    client_close(&client);
}

static void dropped_roce_packets_end_on_tcp_and_fail_a_demand(void)
{
    needs_roce("it drops the UDP packets of RoCE");
    shunt_channel *channel;

    capture_own_log();
    drop_roce();

    shunt_time start = shunt_now();
    open_to(FABRIC);
    printf("      on tcp after %lld ms\n", (long long)((shunt_now() - start) / SHUNT_MS));
    CHECK_TEXT(shunt_channel_lane(client.channel), "tcp");
    CHECK_CONTAINS(client_explain(&client), "wireup rdma: not used: no answer came");
    CHECK_CONTAINS(client_explain(&client),
                   "lane rdma: not used: rdma_cm had no answer from 10.77.0.1 within 400 ms");
    CHECK_CONTAINS(own_log(), "warning: " FABRIC ": lane rdma is not used");
    client_check_echo(&client, 10);
    client_close(&client);
    CHECK_STATUS(shunt_connect("rdma://" FABRIC,
                               SHUNT_CHANNEL_OPTIONS(.connect_timeout = 60 * SHUNT_SECOND),
                               &channel),
                 SHUNT_UNAVAILABLE);
    CHECK_CONTAINS(shunt_last_error(), "UDP port 4791");
    heal();
}

/* Neither guest has this address. rdma_cm's own deadline for it may come first. */
static void an_address_that_does_not_resolve_is_not_put_down_to_the_fabric(void)
{
    shunt_channel *channel;

    needs_roce("iWARP resolves the address as it connects");
    setenv("SHUNT_WIREUP", "rdma", 1);
    setenv("SHUNT_RDMA_TIMEOUT", "100ms", 1);
    CHECK_STATUS(shunt_connect("rdma://10.77.0.99:7100", NULL, &channel), SHUNT_UNAVAILABLE);
    CHECK(strstr(shunt_last_error(), "a link may be down") ||
          strstr(shunt_last_error(), "RDMA_CM_EVENT_ADDR_ERROR"));
}

static void a_vanished_idle_peer_is_noticed_by_both_and_the_channel_reconnects(void)
{
    struct outcome outcome = {0};

    needs_roce("it drops the UDP packets of RoCE");
    be_patient();

    struct client watcher = client_open("tcp://" MANAGEMENT, NULL);
    open_to("rdma://" FABRIC);
    CHECK_OK(
        probe_Probe_Hold_start(client.call, &(probe_Order){.number = 1}, record_outcome, &outcome));
    AWAIT(client.worker, client_count(&watcher)->held == 1);
    drop_roce();
    AWAIT(NULL, client_count(&watcher)->cancelled == 1);
    CHECK_EQUAL(client_count(&watcher)->last_cancel, SHUNT_UNAVAILABLE);
    CHECK_STATUS(shunt_call_wait(client.call), SHUNT_UNAVAILABLE);
    CHECK_CONTAINS(outcome.error,
                   "it stopped acknowledging packets from rxe0 (retry count exceeded)");
    heal();
    CHECK_TEXT(client_describe(&client, "lane")->text.data, "rdma");
    client_close(&client);
    client_close(&watcher);
}

static int serve(void)
{
    shunt_server *made;

    CHECK_OK(shunt_server_new(NULL, &made));
    test_service_register(made);
    CHECK_OK(shunt_server_listen(made, ":7100"));
    return shunt_server_run(made) == SHUNT_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(two_hosts_meet_by_rdma_cm),
        TEST(a_client_on_the_management_network_gets_rc_on_the_fabric),
        TEST(dropped_roce_packets_end_on_tcp_and_fail_a_demand),
        TEST(an_address_that_does_not_resolve_is_not_put_down_to_the_fabric),
        TEST(a_vanished_idle_peer_is_noticed_by_both_and_the_channel_reconnects),
    };
    const char *rig = getenv("RDMA_RIG");

    if (!rig || strcmp(rig, "two") != 0) {
        fputs("This changes the firewall, so it runs only in the guests of `make test-rdma`.\n",
              stderr);
        return EXIT_FAILURE;
    }
    setenv("SHUNT_WAIT", "sleep", 1); /* spinning would starve a guest's network stack */
    setenv("SHUNT_KEEPALIVE", "8s", 1);
    return argc > 1 && strcmp(argv[1], "serve") == 0 ? serve() : RUN_TESTS(argc, argv, tests, NULL);
}
