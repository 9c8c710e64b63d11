/*
 * Peers that cannot keep TLS on the RC lane, such as those of release 0.1. An end plays one by
 * neither writing nor reading that field of the hello.
 */
#include <stdio.h>

#include "rdma/provider.h"
#include "support/fixture.h"
#include "support/hostile.h"
#include "wire/fields.h"

static bool is_older;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
__typeof__(fields_add_number) __real_fields_add_number, __wrap_fields_add_number;
__typeof__(fields_get_number) __real_fields_get_number, __wrap_fields_get_number;

void __wrap_fields_add_number(struct fields *fields, enum field_tag tag, uint64_t value)
{
    if (!is_older || tag != FIELD_KEEPS_TLS)
        __real_fields_add_number(fields, tag, value);
}

bool __wrap_fields_get_number(const struct fields *fields, enum field_tag tag, uint64_t *value)
{
    return (!is_older || tag != FIELD_KEEPS_TLS) && __real_fields_get_number(fields, tag, value);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void be_older_and_trusting(void)
{
    is_older = true;
    setenv("SHUNT_REQUIRE_ENCRYPTION", "no", 1);
}

/* The head start is long, so that rdma_cm makes the first lane whenever it may. */
static void start(const char *address, void (*before_new)(void))
{
    use_tls();
    setenv("SHUNT_LANES", "rdma,tcp", 1);
    setenv("SHUNT_WIREUP", "rdma,tcp", 1);
    setenv("SHUNT_WIREUP_DELAY", "30s", 1);
    setenv("SHUNT_RDMA_TIMEOUT", "5s", 1);
    server = server_start(&(struct server_spec){.address = address, .before_new = before_new});
    capture_own_log();
}

static const char *bare_address(void)
{
    return strstr(server.address, "10.77.0.1");
}

static const char *demanding_address(void)
{
    static char address[300];

    snprintf(address, sizeof address, "rdma://%s", bare_address());
    return address;
}

static void check_lane(const char *address, const char *lane, const char *said)
{
    client = client_open(address, NULL);
    CHECK_TEXT(shunt_channel_lane(client.channel), lane);
    CHECK_CONTAINS(client_explain(&client),
                   strcmp(lane, "tcp") == 0 ? ", encrypted" : ", not encrypted");
    CHECK_CONTAINS(client_explain(&client), said);
    client_check_echo(&client, 20 * KIB);
    client_close(&client);
}

static void check_demand_fails(const char *said)
{
    shunt_channel *channel;

    CHECK_STATUS(shunt_connect(demanding_address(), NULL, &channel), SHUNT_UNAVAILABLE);
    CHECK_CONTAINS(shunt_last_error(), said);
}

static void an_older_server_is_called_by_tcp(void)
{
    needs_roce("a listener on iWARP leaves its port to TCP");
    start("10.77.0.1:0", be_older_and_trusting);
    check_lane(bare_address(), "tcp",
               "wireup rdma: not used: it is not encrypted with a peer whose Shunt is too old");
    setenv("SHUNT_WIREUP", "tcp", 1);
    check_lane(bare_address(), "tcp",
               "lane rdma: not used: it is not encrypted with a peer whose Shunt is too old");
    setenv("SHUNT_REQUIRE_ENCRYPTION", "yes", 1);
    check_demand_fails("SHUNT_REQUIRE_ENCRYPTION rules it out; upgrade the older end");
    CHECK(!strstr(own_log(), "warning") && !strstr(server_log(&server), "warning"));
    server_stop(&server);
}

static void an_older_client_is_served_by_tcp(void)
{
    start("10.77.0.1:0", NULL);
    be_older_and_trusting();
    check_lane(bare_address(), "tcp", "lane rdma: not used: on the server, it is not encrypted");
    check_demand_fails("upgrade the older end");
    CHECK(!strstr(own_log(), "warning") && !strstr(server_log(&server), "warning"));
    server_stop(&server);
}

static void an_address_consents_to_an_older_server(void)
{
    start("10.77.0.1:0", be_older_and_trusting);
    check_lane(demanding_address(), "rdma", fastest_wireup());
    CHECK_CONTAINS(own_log(), "is not encrypted, which the rdma:// address allows");
    server_stop(&server);
}

static void an_address_consents_to_an_older_client(void)
{
    start("rdma://10.77.0.1:0", NULL);
    be_older_and_trusting();
    check_lane(bare_address(), "rdma", "wireup rdma: connected");
    CHECK_CONTAINS(server_log(&server), "is not encrypted, which the rdma:// address allows");
    server_stop(&server);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(an_older_server_is_called_by_tcp),
        TEST(an_older_client_is_served_by_tcp),
        TEST(an_address_consents_to_an_older_server),
        TEST(an_address_consents_to_an_older_client),
    };

    if (!getenv("RDMA_RIG")) {
        fputs("This runs only in the guest of `make test-rdma`.\n", stderr);
        return EXIT_FAILURE;
    }
    setenv("SHUNT_PLUGIN_PATH", BUILD_FOLDER "/lib/shunt", 1);
    setenv("SHUNT_WAIT", "sleep", 1); /* spinning would starve a guest's network stack */
    return RUN_TESTS(argc, argv, tests, NULL);
}
