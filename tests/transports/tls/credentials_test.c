/* Credential files as people save them, and what someone on the path can see and do. */
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/certificates.h"
#include "support/fixture.h"
#include "support/raw.h"

#define KEY "000102030405060708090a0b0c0d0e0f"
#define FILE_OF(text) make_secret_file(text, sizeof(text) - 1)

/* ---- Files ---- */

static const char *join_files(const char *first, const char *second, const char *start,
                              bool has_crlf)
{
    char text[8192];
    size_t size = (size_t)snprintf(text, sizeof text, "%s", start);

    for (const char *path = first; path; path = path == first ? second : NULL) {
        FILE *file = fopen(path, "re");

        CHECK(file);
        for (int c; (c = fgetc(file)) != EOF && size < sizeof text - 2; text[size++] = (char)c)
            if (c == '\n' && has_crlf)
                text[size++] = '\r';
        fclose(file);
    }
    return make_secret_file(text, size);
}

static void check_connects(const shunt_credentials *credentials)
{
    struct client other =
        client_open(server.address, SHUNT_CHANNEL_OPTIONS(.credentials = credentials));

    client_check_echo(&other, 10);
    client_close(&other);
}

static void a_key_reads_the_same_however_it_was_saved(void)
{
    char wide[2 + 2 * sizeof KEY] = "\xff\xfe", padded[200];

    for (size_t i = 0; i < sizeof KEY; i++)
        wide[2 + 2 * i] = (KEY "\n")[i];
    snprintf(padded, sizeof padded, " %s\r", FILE_OF(KEY));
    setenv("SHUNT_PSK_FILE", padded, 1);
    begin();
    check_connects(SHUNT_CREDENTIALS(.psk_file = FILE_OF(KEY "\n")));
    check_connects(SHUNT_CREDENTIALS(.psk_file = FILE_OF("\xef\xbb\xbf" KEY "\r\n\r\n")));
    check_connects(
        SHUNT_CREDENTIALS(.psk_file = FILE_OF("  0001020304050607\n08090A0B0C0D0E0F\t")));
    check_connects(SHUNT_CREDENTIALS(.psk_file = make_secret_file(wide, sizeof wide)));
    finish();
}

static void certificates_read_the_same_however_they_were_saved(void)
{
    struct identity own =
        make_identity((struct certificate_spec){"node", .other_names = "IP:127.0.0.1"});

    setenv("SHUNT_CERT_FILE", join_files(own.key_file, own.cert_file, "", false), 1);
    setenv("SHUNT_CA_FILE", own.cert_file, 1);
    begin();
    check_connects(
        SHUNT_CREDENTIALS(.cert_file = join_files(own.cert_file, NULL, "\xef\xbb\xbf", true),
                          .key_file = join_files(own.key_file, NULL, "\xef\xbb\xbf", true),
                          .ca_file = join_files(own.cert_file, NULL, "\xef\xbb\xbf", true)));
    finish();
}

static void check_unusable(const shunt_credentials *credentials, const char *why)
{
    shunt_server *made;

    CHECK_STATUS(shunt_server_new(SHUNT_SERVER_OPTIONS(.credentials = credentials), &made),
                 SHUNT_INVALID_ARGUMENT);
    CHECK_CONTAINS(shunt_last_error(), why);
    CHECK(!strstr(shunt_last_error(), "0a0b0c"));
}

static void bad_credentials_fail_at_once_and_say_why(void)
{
    struct identity own = make_identity((struct certificate_spec){.common_name = "own"});
    struct identity other = make_identity((struct certificate_spec){.common_name = "other"});
    shunt_channel *channel;

    check_unusable(SHUNT_CREDENTIALS(.psk_file = "/nonexistent/key"), "No such file");
    check_unusable(SHUNT_CREDENTIALS(.psk_file = test_folder()), "it is a folder");
    check_unusable(SHUNT_CREDENTIALS(.psk_file = FILE_OF("")), "openssl rand -hex 32");
    check_unusable(SHUNT_CREDENTIALS(.psk_file = FILE_OF("0a0b0c")), "32 to 128");
    check_unusable(SHUNT_CREDENTIALS(.psk_file = FILE_OF(KEY "0")), "even number");
    check_unusable(SHUNT_CREDENTIALS(.psk_file = FILE_OF(KEY "zz")), "hex digits");
    check_unusable(SHUNT_CREDENTIALS(.psk_file = FILE_OF(KEY KEY KEY KEY "00")), "32 to 128");
    check_unusable(SHUNT_CREDENTIALS(.psk_file = "/dev/zero"), "32 to 128");
    check_unusable(SHUNT_CREDENTIALS(.psk_file = FILE_OF(KEY), .ca_file = own.cert_file),
                   "not both");
    check_unusable(SHUNT_CREDENTIALS(.ca_file = own.cert_file), "SHUNT_CERT_FILE is missing");
    check_unusable(SHUNT_CREDENTIALS(.cert_file = own.key_file), "no certificate in PEM");
    check_unusable(SHUNT_CREDENTIALS(.cert_file = own.cert_file), "SHUNT_KEY_FILE");
    check_unusable(SHUNT_CREDENTIALS(.cert_file = own.cert_file, .key_file = other.key_file),
                   "does not belong");
    check_unusable(SHUNT_CREDENTIALS(.cert_file = own.cert_file, .key_file = own.key_file,
                                     .ca_file = FILE_OF("text")),
                   "no certificate in PEM");
    setenv("SHUNT_SERVER_NAME", "node7", 1);
    CHECK_STATUS(shunt_channel_new("127.0.0.1:1", NULL, &channel), SHUNT_INVALID_ARGUMENT);
    CHECK_CONTAINS(shunt_last_error(), "SHUNT_CA_FILE is missing");
    setenv("SHUNT_REQUIRE_ENCRYPTION", "yes", 1);
    check_unusable(NULL, "needs credentials");
}

static void an_empty_member_is_an_error(void)
{
    struct identity own = make_identity((struct certificate_spec){.common_name = "own"});
    const char *cert = own.cert_file, *key = own.key_file;

    for (const char *const *empty = (const char *const[]){"", " \t\r\n", NULL}; *empty; empty++) {
        check_unusable(SHUNT_CREDENTIALS(.psk_file = *empty), "psk_file is empty");
        check_unusable(SHUNT_CREDENTIALS(.psk_file = *empty, .without_tls = true), "is empty");
        check_unusable(SHUNT_CREDENTIALS(.cert_file = *empty, .key_file = key),
                       "cert_file is empty");
        check_unusable(SHUNT_CREDENTIALS(.cert_file = cert, .key_file = *empty),
                       "key_file is empty");
        check_unusable(SHUNT_CREDENTIALS(.cert_file = cert, .key_file = key, .ca_file = *empty),
                       "ca_file is empty");
        check_unusable(SHUNT_CREDENTIALS(.cert_file = cert, .key_file = key, .server_name = *empty),
                       "server_name is empty");
    }
    check_unusable(SHUNT_CREDENTIALS(.key_file = key), "SHUNT_CERT_FILE is missing");
    check_unusable(SHUNT_CREDENTIALS(.trust_fabric = true), "they name no file");
}

static void the_option_takes_the_place_of_an_empty_setting(void)
{
    const shunt_credentials *credentials = SHUNT_CREDENTIALS(.psk_file = FILE_OF(KEY));

    setenv("SHUNT_PSK_FILE", "", 1);
    server = server_start(
        &(struct server_spec){.options = SHUNT_SERVER_OPTIONS(.credentials = credentials)});
    check_connects(credentials);
    server_stop(&server);
}

static void a_key_that_anyone_may_read_gets_a_warning(void)
{
    const char *path = FILE_OF(KEY);
    shunt_server *made;

    capture_own_log();
    CHECK_EQUAL(chmod(path, 0644), 0);
    CHECK_OK(shunt_server_new(
        SHUNT_SERVER_OPTIONS(.credentials = SHUNT_CREDENTIALS(.psk_file = path)), &made));
    CHECK_CONTAINS(own_log(), "every user may read");
    shunt_server_free(made);
}

/* ---- Name constraints ---- */

static struct identity root;

/* With the certificate of its authority, which `root` has confined. */
static struct identity issue_under(const char *constraints, const char *common_name,
                                   const char *other_names)
{
    struct identity authority = make_identity(
        (struct certificate_spec){"team", .issuer = &root, .constraints = constraints});
    struct identity own =
        make_identity((struct certificate_spec){common_name, other_names, .issuer = &authority});

    own.cert_file = join_files(own.cert_file, authority.cert_file, "", false);
    return own;
}

static void serve_as(struct identity own, const char *ca_file)
{
    const shunt_credentials *credentials =
        SHUNT_CREDENTIALS(.cert_file = own.cert_file, .key_file = own.key_file, .ca_file = ca_file);

    server = server_start(
        &(struct server_spec){.options = SHUNT_SERVER_OPTIONS(.credentials = credentials)});
}

static void a_clients_name_stays_within_its_authoritys_constraints(void)
{
    static const char both[] = "permitted;DNS:team.example,permitted;URI:.team.example",
                      dns[] = "permitted;DNS:team.example", uri[] = "permitted;URI:team.example",
                      not_prod[] = "excluded;URI:prod.example";
    static const struct {
        const char *constraints, *common_name, *other_names;
        bool is_admitted;
    } cases[] = {
        {both, "x", "DNS:a.Team.example", true},
        {both, "x", "URI:spiffe://a.team.example/reader", true},
        {dns, "x", "URI:spiffe://team.example:7/reader", true},
        {not_prod, "x", "URI:spiffe://team.example/reader", true},
        {both, "spiffe://prod.example/admin", NULL, false},
        {both, "admin", NULL, false},
        {both, "admin", "IP:10.0.0.1", false},
        {both, "x", "URI:spiffe://prod.example/a.team.example:", false},
        {dns, "x", "URI:admin.prod.example", false},
        {dns, "x", "URI:spiffe://prod.example/admin", false},
        {dns, "x", "URI:spiffe://otherteam.example/admin", false},
        {dns, "x", "DNS:spiffe://prod.example/a.team.example", false},
        {uri, "x", "DNS:admin.prod.example", false},
        {uri, "x", "URI:spiffe://team.example:1@prod.example/admin", false},
        {not_prod, "x", "URI:spiffe://prod.example/a:b", false},
        {not_prod, "x", "URI:spiffe://prod.example./admin", false},
    };

    root = make_identity((struct certificate_spec){.common_name = "root"});
    serve_as(make_identity((struct certificate_spec){"node", "IP:127.0.0.1", .issuer = &root}),
             root.cert_file);
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        struct identity own =
            issue_under(cases[i].constraints, cases[i].common_name, cases[i].other_names);
        const shunt_channel_options *options =
            SHUNT_CHANNEL_OPTIONS(.credentials = SHUNT_CREDENTIALS(.cert_file = own.cert_file,
                                                                   .key_file = own.key_file,
                                                                   .ca_file = root.cert_file));
        shunt_channel *channel;

        if (cases[i].is_admitted) {
            client = client_open(server.address, options);
            CHECK_TEXT(client_describe(&client, "identity")->text.data, cases[i].other_names + 4);
            client_close(&client);
        } else if (shunt_connect(server.address, options, &channel) != SHUNT_UNAUTHENTICATED) {
            test_fail(__FILE__, __LINE__, "case %zu was not refused", i);
        }
    }
    CHECK_CONTAINS(server_log(&server), "outside the name constraints");
    server_stop(&server);
}

static void a_servers_wildcard_does_not_cover_an_excluded_host(void)
{
    shunt_channel *channel;

    root = make_identity((struct certificate_spec){.common_name = "root"});
    serve_as(issue_under("excluded;DNS:vault.team.example", "x", "DNS:*.team.example"), NULL);
    check_connects(SHUNT_CREDENTIALS(.ca_file = root.cert_file, .server_name = "a.team.example"));
    setenv("SHUNT_CA_FILE", root.cert_file, 1);
    setenv("SHUNT_SERVER_NAME", "vault.team.example", 1);
    CHECK_STATUS(shunt_connect(server.address, NULL, &channel), SHUNT_UNAUTHENTICATED);
    CHECK_CONTAINS(shunt_last_error(), "outside the name constraints");
    server_stop(&server);
}

/* ---- Memory ---- */

/* With no NUL behind it. It lasts until wipe_memory(). */
static char memory[1 << 15];
static size_t memory_used;

static shunt_str contents_of(const char *path)
{
    FILE *file = fopen(path, "re");

    CHECK(file);

    shunt_str text = {memory + memory_used,
                      fread(memory + memory_used, 1, sizeof memory - memory_used - 1, file)};
    CHECK(feof(file));
    fclose(file);
    memory_used += text.size;
    memory[memory_used++] = '!';
    return text;
}

static void wipe_memory(void)
{
    memset(memory, 0, sizeof memory);
    memory_used = 0;
}

static void wipe_servers_memory(shunt_server *made)
{
    (void)made;
    wipe_memory();
}

static void serve_from_memory(const shunt_credentials *credentials)
{
    server = server_start(
        &(struct server_spec){.options = SHUNT_SERVER_OPTIONS(.credentials = credentials),
                              .before_run = wipe_servers_memory});
}

/* The channel connects only after the memory is gone. */
static void check_identity(const shunt_credentials *credentials, const char *name)
{
    CHECK_OK(shunt_channel_new(server.address, SHUNT_CHANNEL_OPTIONS(.credentials = credentials),
                               &client.channel));
    wipe_memory();
    client.call = shunt_call_new(client.channel);
    CHECK_TEXT(client_describe(&client, "identity")->text.data, name);
    client_close(&client);
}

static void check_refused(const shunt_credentials *credentials)
{
    shunt_channel *channel;

    CHECK_STATUS(
        shunt_connect(server.address, SHUNT_CHANNEL_OPTIONS(.credentials = credentials), &channel),
        SHUNT_UNAUTHENTICATED);
}

static void a_key_can_come_from_memory(void)
{
    const char *path = FILE_OF(KEY "\n");

    serve_from_memory(SHUNT_CREDENTIALS(.psk_hex = contents_of(path)));
    check_identity(SHUNT_CREDENTIALS(.psk_hex = contents_of(path)), "none");
    check_connects(SHUNT_CREDENTIALS(.psk_file = path));
    check_refused(SHUNT_CREDENTIALS(.psk_hex = shunt_str_of(KEY "00")));
    server_stop(&server);
}

static void certificates_can_come_from_memory_and_from_files_at_once(void)
{
    root = make_identity((struct certificate_spec){.common_name = "root"});

    struct identity node =
        make_identity((struct certificate_spec){"node", "IP:127.0.0.1", .issuer = &root});
    struct identity own = issue_under("permitted;DNS:team.example", "x", "DNS:a.team.example");
    struct identity stranger = make_identity((struct certificate_spec){.common_name = "stranger"});
    const char *two_roots = join_files(stranger.cert_file, root.cert_file, "", false);
    const char *joined = join_files(own.key_file, own.cert_file, "", true);

    serve_from_memory(SHUNT_CREDENTIALS(.cert_pem = contents_of(node.cert_file),
                                        .key_pem = contents_of(node.key_file),
                                        .ca_pem = contents_of(root.cert_file)));
    check_identity(
        SHUNT_CREDENTIALS(.cert_pem = contents_of(joined), .ca_pem = contents_of(two_roots)),
        "a.team.example");
    check_identity(SHUNT_CREDENTIALS(.cert_file = own.cert_file,
                                     .key_pem = contents_of(own.key_file),
                                     .ca_file = root.cert_file),
                   "a.team.example");
    check_identity(SHUNT_CREDENTIALS(.cert_pem = contents_of(own.cert_file),
                                     .key_file = own.key_file, .ca_file = root.cert_file),
                   "a.team.example");
    check_refused(SHUNT_CREDENTIALS(.ca_pem = contents_of(root.cert_file)));
    check_refused(SHUNT_CREDENTIALS(.cert_pem = contents_of(joined),
                                    .ca_pem = contents_of(stranger.cert_file)));
    server_stop(&server);
}

static void bad_credentials_in_memory_fail_at_once_and_are_not_shown(void)
{
    struct identity own = make_identity((struct certificate_spec){.common_name = "own"});
    struct identity other = make_identity((struct certificate_spec){.common_name = "other"});
    shunt_str cert = contents_of(own.cert_file), key = contents_of(own.key_file);
    shunt_str psk = shunt_str_of(KEY), empty = {"", 0}, blank = {" \n", 2};

    check_unusable(SHUNT_CREDENTIALS(.psk_hex = shunt_str_of(KEY "0")),
                   "cannot use psk_hex as the pre-shared key: it must hold an even number");
    check_unusable(SHUNT_CREDENTIALS(.psk_hex = empty), "psk_hex is empty");
    check_unusable(SHUNT_CREDENTIALS(.psk_hex = {NULL, 32}), "psk_hex is empty");
    check_unusable(SHUNT_CREDENTIALS(.psk_hex = psk, .psk_file = FILE_OF(KEY)),
                   "psk_hex or psk_file, not both");
    check_unusable(SHUNT_CREDENTIALS(.psk_hex = psk, .ca_file = own.cert_file), "not both");
    check_unusable(SHUNT_CREDENTIALS(.psk_hex = psk, .without_tls = true), "without_tls");
    check_unusable(SHUNT_CREDENTIALS(.key_pem = key), "cert_pem or cert_file is missing");
    check_unusable(SHUNT_CREDENTIALS(.cert_pem = key),
                   "cert_pem as the certificate: it holds no certificate");
    check_unusable(SHUNT_CREDENTIALS(.cert_pem = cert), "give the key in key_pem");
    check_unusable(SHUNT_CREDENTIALS(.cert_pem = cert, .key_pem = psk), "it holds no key in PEM");
    check_unusable(SHUNT_CREDENTIALS(.cert_pem = cert, .key_pem = contents_of(other.key_file)),
                   "does not belong");
    check_unusable(SHUNT_CREDENTIALS(.cert_pem = cert, .key_pem = key, .ca_pem = blank),
                   "ca_pem is empty");
    check_unusable(SHUNT_CREDENTIALS(.cert_pem = cert, .key_pem = key, .ca_pem = key),
                   "ca_pem as the trusted authorities: it holds no certificate");
    check_unusable(SHUNT_CREDENTIALS(.cert_pem = cert, .key_file = key.data), "is itself PEM");
    CHECK(!strstr(shunt_last_error(), "BEGIN"));
}

/* ---- On the path ---- */

static struct {
    int listener;
    char address[32];
    pthread_t thread;
    _Atomic bool flips; /* a bit of what the client sends next */
    size_t size;
    char seen[1 << 16];
} tap;

static void *run_tap(void *arg)
{
    int ends[2] = {accept(tap.listener, NULL, NULL), raw_connect(server.address)};

    for (ssize_t size = 1; size > 0;) {
        struct pollfd polled[2] = {{ends[0], POLLIN, 0}, {ends[1], POLLIN, 0}};

        CHECK(poll(polled, 2, -1) > 0);

        int from = polled[0].revents ? 0 : 1;
        size = read(ends[from], tap.seen + tap.size, sizeof tap.seen - tap.size);
        if (size > 0 && from == 0 && tap.flips)
            tap.seen[tap.size + (size_t)size - 20] ^= 1;
        if (size > 0)
            send(ends[!from], tap.seen + tap.size, (size_t)size, MSG_NOSIGNAL);
        tap.size += size > 0 ? (size_t)size : 0;
    }
    close(ends[0]);
    close(ends[1]);
    return arg;
}

static void begin_tapped(void)
{
    setenv("SHUNT_LANES", "tcp", 1);
    server = server_start(NULL);
    tap.size = 0;
    tap.listener = raw_listen(tap.address);
    CHECK_EQUAL(pthread_create(&tap.thread, NULL, run_tap, NULL), 0);
    client = client_open(tap.address, NULL);
}

static void finish_tapped(void)
{
    client_close(&client);
    pthread_join(tap.thread, NULL);
    close(tap.listener);
    server_stop(&server);
}

static size_t count_exposed(void)
{
    char boot_id[37] = "";
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    const char *const secrets[] = {boot_id, "probe.Probe/Echo", "the payload"};
    size_t count = 0;

    CHECK(file && fgets(boot_id, sizeof boot_id, file));
    fclose(file);
    begin_tapped();
    CHECK_OK(
        probe_Probe_Echo(client.call, &(probe_Order){.text = shunt_str_of(secrets[2])}, &answer));
    finish_tapped();
    for (size_t i = 0; i < 3; i++)
        count += memmem(tap.seen, tap.size, secrets[i], strlen(secrets[i])) != NULL;
    return count;
}

static void the_path_sees_neither_calls_nor_hosts(void)
{
    CHECK_EQUAL(count_exposed(), 3);
    setenv("SHUNT_PSK_FILE", FILE_OF(KEY), 1);
    CHECK_EQUAL(count_exposed(), 0);
}

static void a_changed_byte_ends_the_connection(void)
{
    setenv("SHUNT_PSK_FILE", FILE_OF(KEY), 1);
    begin_tapped();
    client_check_echo(&client, 100);
    tap.flips = true;
    CHECK_STATUS(
        probe_Probe_Echo(client.call, &(probe_Order){.text = shunt_str_of("text")}, &answer),
        SHUNT_UNAVAILABLE);
    AWAIT(NULL, strstr(server_log(&server), "bad record mac"));
    finish_tapped();
}

static void a_plain_hello_gets_only_a_refusal(void)
{
    static struct raw_frame frame;
    size_t size;

    setenv("SHUNT_PSK_FILE", FILE_OF(KEY), 1);
    begin();

    int fd = raw_connect(server.address);
    raw_send_handshake(fd, RAW_HELLO, 1);
    raw_expect_preamble(fd);
    raw_receive(fd, &frame);
    CHECK_EQUAL(frame.type, RAW_REFUSE);
    for (uint16_t tag = 1; tag < 32; tag++)
        CHECK_EQUAL(raw_field(&frame, tag, &size) != NULL, tag == 13 || tag == 14);
    frame = (struct raw_frame){.type = RAW_BIND};
    raw_add(&frame, "probe.Probe/Echo", strlen("probe.Probe/Echo"));
    raw_send(fd, &frame);
    raw_send(fd, &(struct raw_frame){.type = RAW_CALL});
    shutdown(fd, SHUT_WR);
    CHECK(read(fd, &frame, 1) <= 0);
    close(fd);
    CHECK_EQUAL(client_count(&client)->handled, 0);
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_key_reads_the_same_however_it_was_saved),
        TEST(certificates_read_the_same_however_they_were_saved),
        TEST(bad_credentials_fail_at_once_and_say_why),
        TEST(an_empty_member_is_an_error),
        TEST(the_option_takes_the_place_of_an_empty_setting),
        TEST(a_key_that_anyone_may_read_gets_a_warning),
        TEST(a_clients_name_stays_within_its_authoritys_constraints),
        TEST(a_servers_wildcard_does_not_cover_an_excluded_host),
        TEST(a_key_can_come_from_memory),
        TEST(certificates_can_come_from_memory_and_from_files_at_once),
        TEST(bad_credentials_in_memory_fail_at_once_and_are_not_shown),
        TEST(the_path_sees_neither_calls_nor_hosts),
        TEST(a_changed_byte_ends_the_connection),
        TEST(a_plain_hello_gets_only_a_refusal),
    };

    return RUN_TESTS(argc, argv, tests, NULL);
}
