/* With credentials, a lane that TLS does not cover needs the consent of both ends. */
#include <stdio.h>

#include "support/fixture.h"
#include "support/hostile.h"

#define REMEDY "set SHUNT_REQUIRE_ENCRYPTION=no at both ends"

static void trust_the_fabric(void)
{
    setenv("SHUNT_REQUIRE_ENCRYPTION", "no", 1);
}

/* The address demands nothing, and the variant is the first choice of both ends. */
static void start(void (*before_new)(void))
{
    char lanes[64];

    snprintf(lanes, sizeof lanes, "%s,tcp", test_variant());
    setenv("SHUNT_LANES", lanes, 1);
    use_tls();
    server = server_start(&(struct server_spec){.address = strstr(lane_address(), "://") + 3,
                                                .before_new = before_new});
    capture_own_log();
}

static void check_lane(const shunt_channel_options *options, const char *lane, const char *said)
{
    CHECK_OK(shunt_connect(server.address, options, &client.channel));
    client.call = shunt_call_new(client.channel);
    CHECK_TEXT(shunt_channel_lane(client.channel), lane);
    CHECK_CONTAINS(client_explain(&client),
                   strcmp(lane, "tcp") == 0 ? ", encrypted" : ", not encrypted");
    CHECK_CONTAINS(client_explain(&client), said);
    client_check_echo(&client, 100 * KIB);
    client_close(&client);
}

static void check_warned_once(const char *log, const char *origin)
{
    const char *warning = strstr(log, "warning: lane ");

    CHECK(warning && !strstr(warning + 1, "warning: lane "));
    CHECK_CONTAINS(warning, origin);
}

static void a_key_alone_means_tcp(void)
{
    shunt_channel *channel;

    start(NULL);
    check_lane(NULL, "tcp", REMEDY);
    CHECK(!strstr(own_log(), "warning") && !strstr(server_log(&server), "warning"));
    CHECK(!strstr(server_log(&server), "listening by rdma"));
    CHECK_STATUS(
        shunt_connect(server.address, SHUNT_CHANNEL_OPTIONS(.lanes = test_variant()), &channel),
        SHUNT_INVALID_ARGUMENT);
    CHECK_CONTAINS(shunt_last_error(), "SHUNT_REQUIRE_ENCRYPTION=no");
    server_stop(&server);
}

static void a_client_cannot_consent_for_the_server(void)
{
    shunt_channel *channel;
    char demand[300];

    start(NULL);
    snprintf(demand, sizeof demand, "%s://%s", test_variant(), server.address);
    CHECK_STATUS(shunt_connect(demand, NULL, &channel), SHUNT_UNAVAILABLE);
    CHECK_CONTAINS(shunt_last_error(), "on the server, it is not encrypted");
    CHECK_CONTAINS(shunt_last_error(), REMEDY);
    trust_the_fabric();
    check_lane(NULL, "tcp", "on the server, it is not encrypted");
    server_stop(&server);
}

static void a_server_cannot_consent_for_the_client(void)
{
    start(trust_the_fabric);
    check_lane(NULL, "tcp", REMEDY);
    server_stop(&server);
}

static void both_ends_consent_and_each_warns_once(void)
{
    start(trust_the_fabric);
    trust_the_fabric();
    check_lane(NULL, test_variant(), "chosen");
    check_lane(NULL, test_variant(), "chosen");
    check_warned_once(own_log(), "SHUNT_REQUIRE_ENCRYPTION=no allows");
    check_warned_once(server_log(&server), "SHUNT_REQUIRE_ENCRYPTION=no allows");
    server_stop(&server);
}

static void an_option_consents_unless_encryption_is_required(void)
{
    start(trust_the_fabric);

    const shunt_credentials *trusting =
        SHUNT_CREDENTIALS(.psk_file = getenv("SHUNT_PSK_FILE"), .trust_fabric = true);
    check_lane(SHUNT_CHANNEL_OPTIONS(.credentials = trusting), test_variant(), "chosen");
    check_warned_once(own_log(), "the trust_fabric option");
    check_lane(SHUNT_CHANNEL_OPTIONS(.credentials = trusting, .require_encryption = true), "tcp",
               "SHUNT_REQUIRE_ENCRYPTION rules it out");
    server_stop(&server);
}

static void skip_all(void)
{
    test_skip("the built-in lanes keep their TLS or stay on the host; name another in "
              "CONFORMANCE_LANES");
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_key_alone_means_tcp),
        TEST(a_client_cannot_consent_for_the_server),
        TEST(a_server_cannot_consent_for_the_client),
        TEST(both_ends_consent_and_each_warns_once),
        TEST(an_option_consents_unless_encryption_is_required),
    };
    static const struct test none[] = {{"plaintext_lanes", skip_all}};
    const char *lanes[CONFORMANCE_LANES_MAX + 1] = {0};
    size_t count = 0;

    for (const char *const *lane = conformance_lanes(); *lane; lane++)
        if (!strstr("shm tcp unix", *lane))
            lanes[count++] = *lane;
    return count > 0 ? RUN_TESTS(argc, argv, tests, lanes) : RUN_TESTS(1, argv, none, NULL);
}
