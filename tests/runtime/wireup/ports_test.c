/* A server's port, against its own clients and its own other addresses. */
#include "support/fixture.h"
#include "support/namespaces.h"

static shunt_server *listening_on(const char *address)
{
    shunt_server *made;

    CHECK_OK(shunt_server_new(NULL, &made));
    CHECK_OK(shunt_server_listen(made, address));
    return made;
}

static void leave_clients_one_port(void)
{
    isolate();
    shell("echo 50000 50000 >/proc/sys/net/ipv4/ip_local_port_range");
}

static void a_client_that_is_given_the_port_that_it_dials_is_refused(void)
{
    static const char *const addresses[] = {"tcp://127.0.0.1:50000", "tcp://0.0.0.0:50000",
                                            "tcp://[::1]:50000", "tcp://[::ffff:127.0.0.1]:50000"};
    char sockets[1000];

    leave_clients_one_port();
    for (size_t i = 0; i < sizeof addresses / sizeof *addresses; i++) {
        CHECK_STATUS(shunt_connect(addresses[i], NULL, &client.channel), SHUNT_UNAVAILABLE);
        CHECK_CONTAINS(shunt_last_error(), "is a server listening there?");
    }
    CHECK_EQUAL(shell_output(sockets, sizeof sockets, "ss -Htan"), 0);
    CHECK_TEXT(sockets, "");
    shunt_server_free(listening_on(":50000"));
}

static void a_server_starts_on_the_port_that_a_client_was_given(void)
{
    leave_clients_one_port();
    server = server_start(&(struct server_spec){.address = "tcp://127.0.0.1:7100"});
    client = client_open(server.address, NULL);
    client_close(&client);
    shunt_server_free(listening_on("127.0.0.1:50000"));
    server_stop(&server);
}

static void check_second_address(const char *first, const char *second, const char *told)
{
    shunt_server *made = listening_on(first);

    CHECK_STATUS(shunt_server_listen(made, second), SHUNT_ALREADY_EXISTS);
    CHECK_CONTAINS(shunt_last_error(), "this server already listens");
    CHECK_CONTAINS(shunt_last_error(), first);
    CHECK_CONTAINS(shunt_last_error(), told);
    shunt_server_free(made);
}

static void a_servers_own_addresses_that_overlap_are_named_with_the_remedy(void)
{
    isolate();
    check_second_address("0.0.0.0:7100", "[::]:7100", "listen only on :7100");
    check_second_address("[::]:7100", "0.0.0.0:7100", "listen only on :7100");
    check_second_address("127.0.0.1:7100", ":7100", "listen only on :7100");
    check_second_address(":7100", "[::1]:7100", "listen only on :7100");
    check_second_address("127.0.0.1:7100", "127.0.0.1:7100", "listen only once");
    check_second_address("unix:@twice", "unix:@twice", "listen only once");
}

static void another_servers_address_is_not_taken_for_ones_own(void)
{
    isolate();

    shunt_server *other = listening_on("[::1]:7100"), *own = listening_on("0.0.0.0:7100");
    CHECK_STATUS(shunt_server_listen(own, "[::1]:7100"), SHUNT_ALREADY_EXISTS);
    CHECK_CONTAINS(shunt_last_error(), "stop what uses it");
    shunt_server_free(own);
    shunt_server_free(other);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_client_that_is_given_the_port_that_it_dials_is_refused),
        TEST(a_server_starts_on_the_port_that_a_client_was_given),
        TEST(a_servers_own_addresses_that_overlap_are_named_with_the_remedy),
        TEST(another_servers_address_is_not_taken_for_ones_own),
    };

    return RUN_TESTS(argc, argv, tests, NULL);
}
