/* NAT, forwarded ports, containers and partitions, in namespaces of the test's own. */
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/fixture.h"
#include "support/namespaces.h"

static int home, router, far;

/* home 10.1.0.2 -- 10.1.0.1 router 10.2.0.1 -- 10.2.0.2 far. Only home has a default route. */
static void build_networks(void)
{
    char output[200];

    isolate();
    if (shell_output(output, sizeof output, "nft list ruleset") != 0)
        test_skip("nftables cannot be used here");
    home = network_new();
    router = network_new();
    far = network_new();
    network_join("inside", home, "10.1.0.2/24", router, "10.1.0.1/24");
    network_join("outside", router, "10.2.0.1/24", far, "10.2.0.2/24");
    network_enter(home);
    shell("ip route add default via 10.1.0.1");
    network_enter(router);
    shell("echo 1 >/proc/sys/net/ipv4/ip_forward");
    shell("nft 'add table ip nat; add chain ip nat out { type nat hook postrouting priority 100; };"
          "add rule ip nat out oifname outside masquerade'");
}

/* Drops every inbound connection but to `port`, which 0 leaves closed too. */
static void shield(int network, int port)
{
    network_enter(network);
    shell("nft 'add table inet shield; add chain inet shield in { type filter hook input priority "
          "0; policy drop; };"
          "add rule inet shield in ct state established accept; add rule inet shield in tcp dport "
          "%d accept'",
          port);
}

static void start_server_in(int network, const char *address)
{
    network_enter(network);
    server = server_start(&(struct server_spec){.address = address});
}

static void make_every_kind_of_call(void)
{
    probe_Order message = {.data = pattern_new(0, 200 * KIB)};

    client_check_echo(&client, 10);
    client_check_echo(&client, 2 * MIB);
    CHECK_OK(probe_Probe_Generate_open(client.call, &(probe_Order){.number = 600, .size = 1000}));
    for (int i = 0; i < 600; i++)
        CHECK_OK(probe_Probe_Generate_recv(client.call, &answer));
    CHECK_STATUS(probe_Probe_Generate_recv(client.call, &answer), SHUNT_END_OF_STREAM);
    CHECK_OK(probe_Probe_Sum_open(client.call));
    CHECK_OK(probe_Probe_Sum_send_wait(client.call, &message));
    CHECK_OK(probe_Probe_Sum_finish(client.call, &answer));
    CHECK_EQUAL(answer->number, 1);
    CHECK_OK(probe_Probe_Chat_open(client.call));
    CHECK_OK(probe_Probe_Chat_send_wait(client.call, &message));
    CHECK_OK(probe_Probe_Chat_recv(client.call, &answer));
    shunt_call_cancel(client.call);
    CHECK_STATUS(shunt_call_wait(client.call), SHUNT_CANCELLED);
    AWAIT(NULL, client_count(&client)->cancelled == 1);
    pattern_free(message.data);
}

static void a_client_behind_nat_needs_one_server_port(void)
{
    build_networks();
    shield(home, 0);
    shield(far, 7100);
    start_server_in(far, ":7100");
    network_enter(home);
    client = client_open("10.2.0.2:7100", NULL);
    CHECK_TEXT(shunt_channel_lane(client.channel), "tcp");
    CHECK_CONTAINS(client_explain(&client), "different network namespaces");
    CHECK_CONTAINS(client_describe(&client, "peer")->text.data, "10.2.0.1:");
    make_every_kind_of_call();
    finish();
}

static void a_forwarded_port_reaches_a_server_that_does_not_know_its_address(void)
{
    build_networks();
    shell("nft 'add chain ip nat in { type nat hook prerouting priority -100; };"
          "add rule ip nat in tcp dport 9000 dnat to 10.1.0.2:7100'");
    shield(far, 0);
    shield(home, 7100);
    start_server_in(home, "10.1.0.2:7100");
    network_enter(far);
    client = client_open("10.2.0.1:9000", NULL);
    make_every_kind_of_call();
    finish();
}

static void a_partition_is_noticed_by_both_ends_and_heals(void)
{
    struct outcome outcome = {0};

    setenv("SHUNT_KEEPALIVE", "2s", 1);
    build_networks();
    start_server_in(far, ":7100");

    struct client watcher = client_open("127.0.0.1:7100", NULL);
    network_enter(home);
    client = client_open("10.2.0.2:7100", SHUNT_CHANNEL_OPTIONS(.wait_for_ready = true));
    CHECK_OK(probe_Probe_Hold_start(client.call, &(probe_Order){0}, record_outcome, &outcome));
    AWAIT(client.worker, client_count(&watcher)->held == 1);
    network_enter(router);
    shell("echo 0 >/proc/sys/net/ipv4/ip_forward");
    network_enter(home);
    CHECK_STATUS(shunt_call_wait(client.call), SHUNT_UNAVAILABLE);
    CHECK_CONTAINS(outcome.error, "SHUNT_KEEPALIVE");
    AWAIT(NULL, client_count(&watcher)->cancelled == 1);
    network_enter(router);
    shell("echo 1 >/proc/sys/net/ipv4/ip_forward");
    network_enter(home);
    client_close(&watcher);
    finish();
}

/* The kernel alone would count from the call, and so still be waiting at the deadline. */
static void a_call_into_a_partition_does_not_restart_the_keepalive_time(void)
{
    setenv("SHUNT_KEEPALIVE", "2s", 1);
    build_networks();
    start_server_in(far, ":7100");
    network_enter(home);
    client = client_open("10.2.0.2:7100", NULL);
    network_enter(router);
    client_check_echo(&client, 10);
    shell("echo 0 >/proc/sys/net/ipv4/ip_forward");
    network_enter(home);
    linger(client.worker, 1200 * SHUNT_MS);
    shunt_call_set_timeout(client.call, 1900 * SHUNT_MS);
    CHECK_STATUS(probe_Probe_Hold(client.call, &(probe_Order){0}, &answer), SHUNT_UNAVAILABLE);
    client_close(&client);
    server_stop(&server);
}

static void two_containers_get_shm_through_a_shared_path(void)
{
    char address[100];
    int status = -1;

    isolate();
    snprintf(address, sizeof address, "unix:%s/socket", test_folder());
    server =
        server_start(&(struct server_spec){.address = address, .before_new = become_container});

    pid_t pid = fork();
    if (pid == 0) {
        become_container();
        client = client_open(address, NULL);
        CHECK_TEXT(shunt_channel_lane(client.channel), "shm");
        CHECK_CONTAINS(client_explain(&client), "another network namespace");
        CHECK(getpid() == 1 && client_describe(&client, "pid")->number == 1);
        make_every_kind_of_call();
        _exit(EXIT_SUCCESS);
    }
    CHECK(waitpid(pid, &status, 0) == pid && status == 0);
    server_stop(&server);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_client_behind_nat_needs_one_server_port),
        TEST(a_forwarded_port_reaches_a_server_that_does_not_know_its_address),
        TEST(a_partition_is_noticed_by_both_ends_and_heals),
        TEST(a_call_into_a_partition_does_not_restart_the_keepalive_time),
        TEST(two_containers_get_shm_through_a_shared_path),
    };
    return RUN_TESTS(argc, argv, tests, NULL);
}
