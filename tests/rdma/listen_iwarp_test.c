/* On iWARP a connection is a TCP connection, so RDMA and TCP cannot both listen on a port. */
#include "rdma/resources.h"
#include "support/fixture.h"

#define NOT_SHM SHUNT_CHANNEL_OPTIONS(.lanes = "rdma,tcp")

static void open_by_bare_address(void)
{
    char address[100];

    snprintf(address, sizeof address, "10.77.0.1%s", strrchr(server.address, ':'));
    client = client_open(address, NOT_SHM);
}

static void check_comes_by_offer(const char *listened)
{
    server = server_start(&(struct server_spec){.address = listened});
    CHECK_CONTAINS(server_log(&server), "it would take the port from tcp");
    open_by_bare_address();
    CHECK_CONTAINS(client_explain(&client), "wireup tcp: connected");
    CHECK_TEXT(shunt_channel_lane(client.channel), "rdma");
    CHECK(!strstr(server_log(&server), "dropped"));
    finish();
}

static void a_listener_leaves_the_port_to_tcp_and_offers_rc(void)
{
    check_comes_by_offer("10.77.0.1:0");
    check_comes_by_offer(":0");
}

static void the_order_of_the_managers_does_not_matter(void)
{
    setenv("SHUNT_WIREUP", "tcp,rdma", 1);
    check_comes_by_offer("10.77.0.1:0");
}

static void a_server_that_names_rdma_has_the_port_and_any_client_finds_it(void)
{
    server = server_start(&(struct server_spec){.address = "rdma://10.77.0.1:0"});
    open_by_bare_address();
    CHECK_CONTAINS(client_explain(&client), "wireup rdma: connected");
    finish();
}

/* A hundred calls leave a length in every slot of the send queue. */
static void an_idle_lane_outlives_its_probes(void)
{
    setenv("SHUNT_KEEPALIVE", "2s", 1);
    server = server_start(&(struct server_spec){.address = "rdma://10.77.0.1:0"});
    client = client_open(server.address, NULL);
    for (int i = 0; i < 100; i++)
        client_check_echo(&client, 32);
    capture_own_log();
    shunt_log_set_level(SHUNT_LOG_INFO);
    linger(client.worker, 2500 * SHUNT_MS);
    client_check_echo(&client, 32);
    CHECK_TEXT(own_log(), "");
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_listener_leaves_the_port_to_tcp_and_offers_rc),
        TEST(the_order_of_the_managers_does_not_matter),
        TEST(a_server_that_names_rdma_has_the_port_and_any_client_finds_it),
        TEST(an_idle_lane_outlives_its_probes),
    };

    return is_in_rig("one") ? RUN_TESTS(argc, argv, tests, NULL) : EXIT_FAILURE;
}
