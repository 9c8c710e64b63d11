/* With credentials, a plugin's lane keeps TLS unless both ends trust the fabric. */
#include <stdio.h>

#include "support/hostile.h"
#include "support/services/bulk_service.h"

static void trust_the_fabric(void)
{
    setenv("SHUNT_REQUIRE_ENCRYPTION", "no", 1);
}

static void require_encryption(void)
{
    setenv("SHUNT_REQUIRE_ENCRYPTION", "yes", 1);
}

/* The address demands nothing, and the variant is the first choice of both ends. */
static void start(void (*before_new)(void))
{
    char lanes[64];

    snprintf(lanes, sizeof lanes, "%s,tcp", test_variant());
    setenv("SHUNT_LANES", lanes, 1);
    use_tls();
    server = bulk_service_start(SHUNT_DELIVER_BYTES,
                                &(struct server_spec){.address = strstr(lane_address(), "://") + 3,
                                                      .before_new = before_new});
    capture_own_log();
}

/* A plugin from elsewhere may have no bulk lane, and then sends frames in any case. */
static bool is_known_to_have_bulk_lane(void)
{
    return strcmp(test_variant(), "rdma") == 0 || strcmp(test_variant(), "ofi") == 0;
}

static void check_lane(const char *address, const shunt_channel_options *options, bool is_encrypted)
{
    static uint8_t value[300 * KIB];

    client = client_open(address, options);
    CHECK_CONTAINS(client_explain(&client), is_encrypted ? ", encrypted" : ", not encrypted");
    client_check_echo(&client, 100 * KIB);

    const bulk_Summary *summary =
        check_inspect(client.call, &(bulk_Load){.data = shunt_bulk_of(value, sizeof value)});
    if (is_encrypted || is_known_to_have_bulk_lane())
        CHECK_EQUAL(strcmp(summary->way.data, "frames") == 0, is_encrypted);
    if (!is_encrypted || is_known_to_have_bulk_lane())
        CHECK_EQUAL(strstr(client_explain(&client), "bulk goes as frames inside TLS") != NULL,
                    is_encrypted);
    client_close(&client);
}

static void check_no_warning(const char *log)
{
    if (strstr(log, "warning"))
        test_fail(__FILE__, __LINE__, "%s", strstr(log, "warning"));
}

/* As the first lane if it can be that, and as an upgrade of tcp. */
static void check_encrypted_and_stop(void)
{
    char demand[300];

    snprintf(demand, sizeof demand, "%s://%s", test_variant(), server.address);
    check_lane(demand, NULL, true);
    setenv("SHUNT_WIREUP", "tcp", 1);
    check_lane(server.address, NULL, true);
    check_no_warning(own_log());
    check_no_warning(server_log(&server));
    server_stop(&server);
}

static void check_warned_once(const char *log, const char *origin)
{
    const char *warning = strstr(log, "warning: lane ");

    CHECK(warning && !strstr(warning + 1, "warning: lane "));
    CHECK_CONTAINS(warning, origin);
}

static void a_key_alone_keeps_the_lane_and_tls(void)
{
    start(NULL);
    check_encrypted_and_stop();
}

static void a_client_cannot_consent_for_the_server(void)
{
    start(NULL);
    trust_the_fabric();
    check_encrypted_and_stop();
}

static void a_server_cannot_consent_for_the_client(void)
{
    start(trust_the_fabric);
    check_encrypted_and_stop();
}

static void both_ends_may_require_encryption(void)
{
    require_encryption();
    start(NULL);
    check_encrypted_and_stop();
}

static void both_ends_consent_and_each_warns_once(void)
{
    start(trust_the_fabric);
    trust_the_fabric();
    check_lane(server.address, NULL, false);
    setenv("SHUNT_WIREUP", "tcp", 1);
    check_lane(server.address, NULL, false);
    check_warned_once(own_log(), "SHUNT_REQUIRE_ENCRYPTION=no allows");
    check_warned_once(server_log(&server), "SHUNT_REQUIRE_ENCRYPTION=no allows");
    server_stop(&server);
}

static void an_option_consents_unless_encryption_is_required(void)
{
    start(trust_the_fabric);

    const shunt_credentials *trusting =
        SHUNT_CREDENTIALS(.psk_file = getenv("SHUNT_PSK_FILE"), .trust_fabric = true);
    check_lane(server.address, SHUNT_CHANNEL_OPTIONS(.credentials = trusting), false);
    check_warned_once(own_log(), "the trust_fabric option");
    check_lane(server.address,
               SHUNT_CHANNEL_OPTIONS(.credentials = trusting, .require_encryption = true), true);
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
        TEST(a_key_alone_keeps_the_lane_and_tls),
        TEST(a_client_cannot_consent_for_the_server),
        TEST(a_server_cannot_consent_for_the_client),
        TEST(both_ends_may_require_encryption),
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
