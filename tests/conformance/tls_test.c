/* Who gets in, on every lane, and what those who do not are told. */
#include <stdio.h>
#include <stdlib.h>

#include "support/certificates.h"
#include "support/fixture.h"

#define KEY "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f"
#define OTHER_KEY "ff0102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f"

static struct identity authority;

static const char *key_file(const char *key)
{
    return make_secret_file(key, strlen(key));
}

static struct identity issue(const char *common_name, const char *other_names, long first_day,
                             long last_day)
{
    if (!authority.cert_file)
        authority = make_identity((struct certificate_spec){.common_name = "authority"});
    return make_identity((struct certificate_spec){common_name, other_names, &authority, first_day,
                                                   .last_day = last_day});
}

static shunt_credentials holding(struct identity identity, bool checks_peers)
{
    return *SHUNT_CREDENTIALS(.cert_file = identity.cert_file, .key_file = identity.key_file,
                              .ca_file = checks_peers ? authority.cert_file : NULL,
                              .server_name = "node7");
}

static void serve(const shunt_credentials *credentials)
{
    server = server_start(
        &(struct server_spec){.options = SHUNT_SERVER_OPTIONS(.credentials = credentials)});
}

static void serve_as_node7(bool checks_clients)
{
    shunt_credentials credentials = holding(issue("server", "DNS:node7", 0, 0), checks_clients);

    serve(&credentials);
}

static void check_admitted(const shunt_credentials *credentials, shunt_proof proof,
                           const char *name)
{
    client = client_open(server.address, SHUNT_CHANNEL_OPTIONS(.credentials = credentials));
    answer = client_describe(&client, "identity");
    CHECK_EQUAL(answer->number, proof);
    CHECK_TEXT(answer->text.data, name);
    CHECK_TEXT(shunt_channel_lane(client.channel), test_variant());
    for (size_t size = 1; size < 2 * MIB; size *= 7)
        client_check_echo(&client, size);
    client_close(&client);
}

static void check_refused(const shunt_credentials *credentials, const char *told,
                          const char *logged)
{
    shunt_channel *channel;

    CHECK_STATUS(
        shunt_connect(server.address, SHUNT_CHANNEL_OPTIONS(.credentials = credentials), &channel),
        SHUNT_UNAUTHENTICATED);
    CHECK_CONTAINS(shunt_last_error(), told);
    AWAIT(NULL, strstr(server_log(&server), logged));
}

static void the_environment_alone_turns_it_on(void)
{
    bool is_shm = strcmp(test_variant(), "shm") == 0;

    needs_own_protocol("gRPC has no pre-shared keys");
    setenv("SHUNT_PSK_FILE", key_file(KEY), 1);
    begin();
    CHECK_EQUAL(client_describe(&client, "identity")->number, SHUNT_PROOF_PSK);
    CHECK_CONTAINS(client_explain(&client), "tls: the server has the pre-shared key");
    CHECK_CONTAINS(client_explain(&client), is_shm ? ", not encrypted" : ", encrypted");
    check_refused(SHUNT_CREDENTIALS(.without_tls = true), "this client has no credentials",
                  "it has no credentials");
    finish();
}

static void a_demanded_lane_draws_no_warning(void)
{
    needs_own_protocol("gRPC has no pre-shared keys");
    setenv("SHUNT_PSK_FILE", key_file(KEY), 1);
    server = server_start(NULL);
    capture_own_log();
    check_admitted(NULL, SHUNT_PROOF_PSK, "none");
    CHECK(!strstr(own_log(), "warning") && !strstr(server_log(&server), "warning"));
    server_stop(&server);
}

static void credentials_that_name_no_file_are_an_error(void)
{
    const shunt_credentials *empty = SHUNT_CREDENTIALS(.psk_file = NULL);
    shunt_channel *channel;

    CHECK_STATUS(shunt_connect(":1", SHUNT_CHANNEL_OPTIONS(.credentials = empty), &channel),
                 SHUNT_INVALID_ARGUMENT);
    CHECK_CONTAINS(shunt_last_error(), "they name no file");
}

static void a_common_name_is_no_host_name(void)
{
    shunt_credentials credentials = holding(issue("node7", "URI:spiffe://c/reader", 0, 0), false);

    serve(&credentials);
    check_refused(SHUNT_CREDENTIALS(.ca_file = authority.cert_file, .server_name = "node7"),
                  "not for the host name node7", "another host name");
    server_stop(&server);
}

static void a_wrong_key_says_so(void)
{
    needs_own_protocol("gRPC has no pre-shared keys");
    serve(SHUNT_CREDENTIALS(.psk_file = key_file(KEY)));
    capture_own_log();
    check_refused(SHUNT_CREDENTIALS(.psk_file = key_file(OTHER_KEY)), "a different pre-shared key",
                  "a different pre-shared key");
    check_admitted(SHUNT_CREDENTIALS(.psk_file = key_file(KEY)), SHUNT_PROOF_PSK, "none");
    CHECK(!strstr(server_log(&server), "0a0b0c") && !strstr(own_log(), "0a0b0c"));
    server_stop(&server);
}

static void a_client_with_credentials_never_goes_without(void)
{
    needs_own_protocol("gRPC has no pre-shared keys");
    serve(NULL);
    check_refused(SHUNT_CREDENTIALS(.psk_file = key_file(KEY)), "it has no credentials",
                  "the client wants TLS");
    check_admitted(NULL, SHUNT_PROOF_NONE, "none");
    server_stop(&server);
}

static void a_key_and_a_certificate_do_not_meet(void)
{
    const shunt_credentials *by_key = SHUNT_CREDENTIALS(.psk_file = key_file(KEY));

    needs_own_protocol("gRPC has no pre-shared keys");
    serve_as_node7(false);
    check_refused(by_key, "this end has a pre-shared key", "refused the client");
    server_stop(&server);
    serve(by_key);
    check_refused(SHUNT_CREDENTIALS(.ca_file = authority.cert_file), "pre-shared key",
                  "no pre-shared key");
    server_stop(&server);
}

static void a_server_proves_its_host_name(void)
{
    struct identity stranger = make_identity((struct certificate_spec){.common_name = "stranger"});

    serve_as_node7(false);
    check_admitted(SHUNT_CREDENTIALS(.ca_file = authority.cert_file, .server_name = "node7"),
                   SHUNT_PROOF_NONE, "none");
    check_refused(SHUNT_CREDENTIALS(.ca_file = authority.cert_file, .server_name = "node8"),
                  "not for the host name node8", "another host name");
    check_refused(SHUNT_CREDENTIALS(.ca_file = authority.cert_file), "not for the host name",
                  "another host name");
    check_refused(SHUNT_CREDENTIALS(.ca_file = stranger.cert_file, .server_name = "node7"),
                  "not trusted", "does not trust");
    server_stop(&server);
}

static void the_address_names_the_server_by_default(void)
{
    const char *host = getenv("CONFORMANCE_HOST");
    char names[100];

    snprintf(names, sizeof names, "DNS:localhost,IP:%s", host ? host : "127.0.0.1");

    shunt_credentials credentials = holding(issue("server", names, 0, 0), false);
    serve(&credentials);
    check_admitted(SHUNT_CREDENTIALS(.ca_file = authority.cert_file), SHUNT_PROOF_NONE, "none");
    server_stop(&server);
}

static void an_expired_server_says_so(void)
{
    shunt_credentials credentials = holding(issue("server", "DNS:node7", -9, -2), false);

    serve(&credentials);
    CHECK_CONTAINS(server_log(&server), "has expired; peers will refuse it");
    check_refused(SHUNT_CREDENTIALS(.ca_file = authority.cert_file, .server_name = "node7"),
                  "has expired", "which has expired");
    server_stop(&server);
}

static void a_handler_sees_the_name_in_a_certificate(void)
{
    serve_as_node7(true);

    shunt_credentials credentials = holding(issue("reader", NULL, 0, 0), true);
    check_admitted(&credentials, SHUNT_PROOF_CERTIFICATE, "reader");
    credentials =
        holding(issue("reader", "IP:10.0.0.1,URI:spiffe://cluster/writer,DNS:x", 0, 0), true);
    check_admitted(&credentials, SHUNT_PROOF_CERTIFICATE, "spiffe://cluster/writer");
    server_stop(&server);
}

static void the_name_outlasts_a_change_of_lane(void)
{
    const char *address = lane_address(), *demand = strstr(address, "://");
    shunt_credentials credentials = holding(issue("server", "DNS:node7", 0, 0), true);

    setenv("SHUNT_WIREUP", "tcp", 1);
    setenv("SHUNT_LANES", strcmp(test_variant(), "unix") == 0 ? "tcp" : test_variant(), 1);
    server = server_start(
        &(struct server_spec){.address = demand ? demand + 3 : address,
                              .options = SHUNT_SERVER_OPTIONS(.credentials = &credentials)});
    credentials = holding(issue("reader", NULL, 0, 0), true);
    check_admitted(&credentials, SHUNT_PROOF_CERTIFICATE, "reader");
    server_stop(&server);
}

static void a_client_must_have_a_good_certificate(void)
{
    serve_as_node7(true);

    shunt_credentials credentials = holding((struct identity){0}, true);
    check_refused(&credentials, "it wants a certificate", "it has no certificate");
    credentials = holding(issue("late", NULL, -9, -2), true);
    check_refused(&credentials, "which has expired", "has expired");
    credentials = holding(issue("early", NULL, 2, 9), true);
    check_refused(&credentials, "not valid yet", "not valid yet");
    credentials = holding(make_identity((struct certificate_spec){.common_name = "self"}), true);
    check_refused(&credentials, "does not trust", "not trusted");
    credentials = holding(issue("admin\nerror: forged\x1b[2J", NULL, 0, 0), true);
    check_refused(&credentials, "certificate", "control characters");
    CHECK(!strstr(server_log(&server), "forged"));
    server_stop(&server);
}

static void required_encryption_rules_no_lane_out(void)
{
    needs_own_protocol("gRPC has no pre-shared keys");
    setenv("SHUNT_PSK_FILE", key_file(KEY), 1);
    begin_with(SHUNT_SERVER_OPTIONS(.require_encryption = true),
               SHUNT_CHANNEL_OPTIONS(.require_encryption = true));
    CHECK_TEXT(client_describe(&client, "lane")->text.data, test_variant());
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(the_environment_alone_turns_it_on),
        TEST(a_demanded_lane_draws_no_warning),
        TEST(credentials_that_name_no_file_are_an_error),
        TEST(a_common_name_is_no_host_name),
        TEST(a_wrong_key_says_so),
        TEST(a_client_with_credentials_never_goes_without),
        TEST(a_key_and_a_certificate_do_not_meet),
        TEST(a_server_proves_its_host_name),
        TEST(the_address_names_the_server_by_default),
        TEST(an_expired_server_says_so),
        TEST(a_handler_sees_the_name_in_a_certificate),
        TEST(the_name_outlasts_a_change_of_lane),
        TEST(a_client_must_have_a_good_certificate),
        TEST(required_encryption_rules_no_lane_out),
    };

    return RUN_TESTS(argc, argv, tests, conformance_lanes());
}
