/*
 * Credentials that change on disk, and that channels share. A reload takes seconds, so each test
 * runs its cases side by side, each on a server of its own.
 */
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/certificates.h"
#include "support/fixture.h"
#include "support/text.h"

#define OLD_KEY "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f"
#define NEW_KEY "f0f1f2f3f4f5f6f7f8f9fafbfcfdfeffe0e1e2e3e4e5e6e7e8e9eaebecedeeef"
#define RELOADED "reloaded the credentials"
#define KEPT "the old ones stay in use"

/* All are equally long, and each is its own authority. */
struct pair {
    char cert[1024], key[512];
};

static struct pair old, new;

static void read_padded(const char *path, char *text, size_t capacity)
{
    FILE *file = fopen(path, "re");

    CHECK(file);
    memset(text, '\n', capacity - 1);
    text[capacity - 1] = '\0';
    CHECK(fread(text, 1, capacity - 1, file) < capacity - 1);
    fclose(file);
}

static void make_pair_for_days(struct pair *pair, const char *name, long first_day, long last_day)
{
    struct identity own = make_identity((struct certificate_spec){
        .common_name = name, "IP:127.0.0.1", .first_day = first_day, .last_day = last_day});

    read_padded(own.cert_file, pair->cert, sizeof pair->cert);
    read_padded(own.key_file, pair->key, sizeof pair->key);
}

static void make_pair(struct pair *pair, const char *name)
{
    make_pair_for_days(pair, name, 0, 0);
}

static void prepare(void)
{
    make_pair(&old, "old");
    make_pair(&new, "new");
    CHECK_EQUAL(chdir(test_folder()), 0);
    capture_own_log();
}

/* In place, and with the same time stamps as ever. */
static SHUNT_PRINTF(2, 3) void put(const char *path, const char *format, ...)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    va_list args;

    CHECK(fd >= 0);
    va_start(args, format);
    CHECK(vdprintf(fd, format, args) >= 0);
    va_end(args);
    CHECK_EQUAL(futimens(fd, (struct timespec[2]){{1, 0}, {1, 0}}), 0);
    close(fd);
}

static void leave_folder(shunt_server *made)
{
    (void)made;
    CHECK_EQUAL(chdir("/"), 0);
}

static struct server serve(const shunt_credentials *credentials)
{
    return server_start(&(struct server_spec){
        .options = SHUNT_SERVER_OPTIONS(.credentials = credentials, .workers = 2),
        .before_run = leave_folder});
}

static shunt_status try_lanes(const struct server *to, const shunt_credentials *credentials,
                              const char *lanes)
{
    shunt_channel *channel;
    shunt_status status = shunt_connect(
        to->address, SHUNT_CHANNEL_OPTIONS(.credentials = credentials, .lanes = lanes), &channel);

    if (status == SHUNT_OK)
        shunt_channel_close(channel);
    return status;
}

static shunt_status try_key(const struct server *to, const char *key)
{
    return try_lanes(to, SHUNT_CREDENTIALS(.psk_hex = shunt_str_of(key)), NULL);
}

#define AS(own, trusted) \
    SHUNT_CREDENTIALS(.cert_pem = shunt_str_of((own).cert), .key_pem = shunt_str_of((own).key), \
                      .ca_pem = shunt_str_of((trusted).cert))

/* As the kubelet updates a Secret's volume. */
static void publish(const char *folder, const struct pair *pair)
{
    CHECK(mkdir(folder, 0700) == 0 && chdir(folder) == 0);
    put("tls.crt", "%s", pair->cert);
    put("tls.key", "%s", pair->key);
    CHECK(chdir("..") == 0 && symlink(folder, "..data_tmp") == 0);
    CHECK_EQUAL(rename("..data_tmp", "..data"), 0);
}

/* Its server has answered its first message, and waits. */
static struct client begin_handshake(const struct server *to)
{
    struct client slow = {0};
    size_t descriptors = process_descriptors(to->pid);

    server_freeze(to);
    CHECK_OK(shunt_worker_new(NULL, &slow.worker));
    CHECK_OK(shunt_channel_new(
        to->address, SHUNT_CHANNEL_OPTIONS(.worker = slow.worker, .credentials = AS(old, old)),
        &slow.channel));
    slow.call = shunt_call_new(slow.channel);
    linger(slow.worker, 100 * SHUNT_MS);
    server_thaw(to);
    AWAIT(NULL, process_descriptors(to->pid) > descriptors);
    return slow;
}

static void new_connections_use_changed_files_and_old_ones_go_on(void)
{
    const shunt_credentials *linked =
        SHUNT_CREDENTIALS(.cert_file = "tls.crt", .key_file = "tls.key", .ca_file = "tls.crt");
    const char *lanes = has_grpc() ? "grpc" : "tcp";

    prepare();
    setenv("SHUNT_CONNECT_TIMEOUT", "60s", 1);
    setenv("SHUNT_HANDSHAKE_TIMEOUT", "60s", 1);
    publish("..1", &old);
    CHECK(symlink("..data/tls.crt", "tls.crt") == 0 && symlink("..data/tls.key", "tls.key") == 0);
    put("both", "%s%s", old.key, old.cert);
    put("ca", "%s", old.cert);

    struct server servers[] = {serve(linked),
                               serve(SHUNT_CREDENTIALS(.cert_file = "both", .ca_file = "ca"))};
    char either[2 * sizeof server.address];

    server = serve(AS(new, new));
    snprintf(either, sizeof either, "%s,%s", servers[1].address, server.address);

    struct client slow = begin_handshake(&servers[0]);
    struct client clients[] = {
        client_open(either, SHUNT_CHANNEL_OPTIONS(.credentials = linked)),
        client_open(either, SHUNT_CHANNEL_OPTIONS(.credentials = linked, .lanes = lanes))};

    publish("..2", &new);
    put("both", "%s%s", new.key, new.cert);
    put("ca", "%s", new.cert);
    for (size_t i = 0; i < 2; i++) {
        AWAIT(NULL, strstr(server_log(&servers[i]), RELOADED) && strstr(own_log(), RELOADED));
        CHECK_OK(try_lanes(&servers[i], AS(new, new), NULL));
        CHECK_OK(try_lanes(&servers[i], AS(new, new), lanes));
        CHECK_STATUS(try_lanes(&servers[i], AS(old, new), NULL), SHUNT_UNAUTHENTICATED);
        CHECK_TEXT(client_describe(&clients[i], "identity")->text.data, "old");
    }
    CHECK_TEXT(client_describe(&slow, "identity")->text.data, "old");
    shunt_call_free(slow.call);
    shunt_channel_close(slow.channel);
    shunt_worker_free(slow.worker);

    server_stop(&servers[1]);
    for (size_t i = 0; i < 2; i++) {
        AWAIT(NULL, probe_Probe_Echo(clients[i].call, &(probe_Order){0}, &answer) == SHUNT_OK);
        CHECK_TEXT(client_describe(&clients[i], "identity")->text.data, "new");
        client_close(&clients[i]);
    }
    CHECK_EQUAL(count_in(own_log(), RELOADED), 1);
    server_stop(&servers[0]);
    server_stop(&server);
}

static void bad_files_keep_the_old_credentials_and_warn_once(void)
{
    static const char *const names[] = {"half", "gone", "mismatched", "amid", "marker", "between"};
    static const char *const whys[] = {"half", "No such file", "does not belong", "amid",
                                       "middle of a line"};
    struct server servers[6];

    prepare();
    put("own", "%s%s", old.key, old.cert);
    put("psk", OLD_KEY "\n");
    for (size_t i = 0; i < 6; i++) {
        put(names[i], "%s%s", i < 3 ? old.key : new.cert, old.cert);
        servers[i] = serve(i < 3 ? SHUNT_CREDENTIALS(.cert_file = names[i])
                                 : SHUNT_CREDENTIALS(.cert_file = "own", .ca_file = names[i]));
    }
    server = serve(SHUNT_CREDENTIALS(.psk_file = "psk"));

    /* This one stays whole, though it has no last newline and its last key gets shorter. */
    put("swapped", "\xef\xbb\xbf%.32s\n%s", OLD_KEY, NEW_KEY);
    struct server swapped = serve(SHUNT_CREDENTIALS(.psk_file = "swapped"));
    put("swapped", "%s\n%.32s", NEW_KEY, OLD_KEY);

    put("half", "%s%.300s", new.key, new.cert);
    CHECK_EQUAL(unlink("gone"), 0);
    put("mismatched", "%s%s", old.key, new.cert);
    put("amid", "%s%.300s", new.cert, old.cert);
    put("marker", "%s%.12s", new.cert, old.cert);
    put("psk", "%.40s", NEW_KEY);
    put("between", "%s", new.cert);
    linger(NULL, 1600 * SHUNT_MS); /* a file that had not shrunk would be in use by then */
    put("between", "%s%s\n", new.cert, old.cert);

    for (size_t i = 0; i < 5; i++) {
        AWAIT(NULL, strstr(server_log(&servers[i]), KEPT));
        CHECK_CONTAINS(strstr(server_log(&servers[i]), KEPT), whys[i]);
    }
    AWAIT(NULL, strstr(server_log(&server), KEPT) && strstr(server_log(&servers[5]), RELOADED));
    for (size_t i = 0; i < 6; i++)
        CHECK_OK(try_lanes(&servers[i], AS(old, old), NULL));
    CHECK_OK(try_key(&server, OLD_KEY));
    AWAIT(NULL, strstr(server_log(&swapped), RELOADED) || strstr(server_log(&swapped), KEPT));
    CHECK_CONTAINS(server_log(&swapped), RELOADED);
    server_stop(&swapped);

    put("mismatched", "%s%s", new.key, new.cert);
    AWAIT(NULL, strstr(server_log(&servers[2]), RELOADED));
    CHECK_OK(try_lanes(&servers[2], AS(new, new), NULL));
    for (size_t i = 0; i < 6; i++) {
        CHECK_EQUAL(count_in(server_log(&servers[i]), KEPT), i < 5);
        CHECK_EQUAL(count_in(server_log(&servers[i]), RELOADED), i == 2 || i == 5);
        server_stop(&servers[i]);
    }
    server_stop(&server);
}

/* ---- Dates ---- */

static void put_pair(const char *path, const struct pair *pair)
{
    put("next", "%s%s", pair->key, pair->cert);
    CHECK_EQUAL(rename("next", path), 0);
}

static bool has_judged(const struct server *which)
{
    return strstr(server_log(which), KEPT) || strstr(server_log(which), RELOADED);
}

static void a_certificate_outside_its_dates_replaces_only_another_such(void)
{
    static const char *const names[] = {"late", "early", "both"};
    static const char *const whys[] = {"late has expired", "early is not valid yet"};
    struct pair late, early;
    struct server servers[3];

    prepare();
    make_pair_for_days(&late, "late", -9, -2);
    make_pair_for_days(&early, "early", 2, 9);
    for (size_t i = 0; i < 3; i++) {
        put_pair(names[i], i < 2 ? &old : &late);
        servers[i] = serve(SHUNT_CREDENTIALS(.cert_file = names[i]));
        put_pair(names[i], i == 0 ? &late : &early);
    }
    for (size_t i = 0; i < 2; i++) {
        AWAIT(NULL, has_judged(&servers[i]));
        CHECK_OK(try_lanes(&servers[i], AS(old, old), NULL));
        CHECK_CONTAINS(strstr(server_log(&servers[i]), KEPT), whys[i]);
        CHECK(!strstr(server_log(&servers[i]), "peers will refuse"));
    }
    AWAIT(NULL, has_judged(&servers[2]));
    CHECK_CONTAINS(server_log(&servers[2]), "both is not valid yet; peers will refuse it");

    put_pair("late", &new);
    AWAIT(NULL, strstr(server_log(&servers[0]), RELOADED));
    CHECK_OK(try_lanes(&servers[0], AS(new, new), NULL));
    for (size_t i = 0; i < 3; i++) {
        CHECK_EQUAL(count_in(server_log(&servers[i]), KEPT), i < 2);
        server_stop(&servers[i]);
    }
}

/* As when its authority's clock is ahead of this host's. */
static void an_early_certificate_is_used_once_it_is_valid(void)
{
    prepare();
    put_pair("own", &old);
    server = serve(SHUNT_CREDENTIALS(.cert_file = "own"));

    struct identity soon = make_identity((struct certificate_spec){
        .common_name = "soon", "IP:127.0.0.1", .last_day = 1, .seconds_ahead = 5});
    read_padded(soon.cert_file, new.cert, sizeof new.cert);
    read_padded(soon.key_file, new.key, sizeof new.key);
    put_pair("own", &new);
    AWAIT(NULL, strstr(server_log(&server), RELOADED));
    CHECK_OK(try_lanes(&server, AS(new, new), NULL));
    server_stop(&server);
}

/* ---- Pre-shared keys ---- */

static _Atomic bool is_over;
static _Atomic unsigned rounds;

static void *keep_calling(void *options)
{
    struct client lasting = client_open(server.address, options);

    for (; !is_over; rounds++) {
        struct client brief = client_open(server.address, options);

        client_check_echo(&brief, 10);
        client_close(&brief);
        client_check_echo(&lasting, 10);
        usleep(20000);
    }
    client_close(&lasting);
    return NULL;
}

/* A new channel reads the file at once, so in each step the clients are ahead of the server. */
static void a_key_is_rotated_with_no_failed_call(void)
{
    static const char *const steps[] = {OLD_KEY "\n" NEW_KEY, NEW_KEY "\r\n\r\n" OLD_KEY, NEW_KEY};
    pthread_t thread;

    prepare();
    put("psk", "%-140s\n", OLD_KEY);
    server = serve(SHUNT_CREDENTIALS(.psk_file = "psk"));
    CHECK_EQUAL(
        pthread_create(&thread, NULL, keep_calling,
                       SHUNT_CHANNEL_OPTIONS(.credentials = SHUNT_CREDENTIALS(.psk_file = "psk"))),
        0);
    for (size_t i = 0; i < 3; i++) {
        unsigned before = rounds;

        put("next", "%-140s\n", steps[i]);
        CHECK_EQUAL(rename("next", "psk"), 0);
        AWAIT(NULL, count_in(server_log(&server), RELOADED) > i && rounds > before + 1);
        CHECK_OK(try_key(&server, NEW_KEY));
        CHECK_STATUS(try_key(&server, OLD_KEY), i < 2 ? SHUNT_OK : SHUNT_UNAUTHENTICATED);
    }
    is_over = true;
    pthread_join(thread, NULL);
    server_stop(&server);
}

static void a_server_accepts_each_of_its_keys_and_no_other(void)
{
    char keys[9][34], text[sizeof keys] = "";
    shunt_server *made;

    for (size_t i = 0; i < 9; i++)
        snprintf(keys[i], sizeof keys[i], "%032zx\n", i + 1);
    for (size_t i = 0; i < 9; i++)
        memcpy(text + 33 * i, keys[i], 33);
    CHECK_STATUS(
        shunt_server_new(
            SHUNT_SERVER_OPTIONS(.credentials = SHUNT_CREDENTIALS(.psk_hex = shunt_str_of(text))),
            &made),
        SHUNT_INVALID_ARGUMENT);
    CHECK_CONTAINS(shunt_last_error(), "up to 8");
    server = serve(SHUNT_CREDENTIALS(.psk_hex = shunt_str_of(text + 33)));
    for (size_t i = 0; i < 9; i++)
        CHECK_STATUS(try_key(&server, keys[i]), i > 0 ? SHUNT_OK : SHUNT_UNAUTHENTICATED);
    CHECK_CONTAINS(server_log(&server), "different pre-shared key");
    server_stop(&server);

    server = serve(SHUNT_CREDENTIALS(.psk_hex = shunt_str_of(OLD_KEY "\n" NEW_KEY)));
    CHECK_OK(try_key(&server, OLD_KEY NEW_KEY));
    server_stop(&server);
}

/* ---- Sharing ---- */

static size_t heap_in_use(void)
{
    return mallinfo2().uordblks;
}

static void channels_share_what_they_have_loaded(void)
{
    const shunt_channel_options *options =
        SHUNT_CHANNEL_OPTIONS(.credentials = SHUNT_CREDENTIALS(.ca_file = "bundle"));
    shunt_channel *channels[11];
    size_t in_use[11];

    if (IS_SANITIZED)
        test_skip("a sanitizer has a heap of its own");

    FILE *bundle = chdir(test_folder()) == 0 ? fopen("bundle", "we") : NULL;
    CHECK(bundle);
    for (int i = 0; i < 60; i++) {
        make_pair(&old, "authority");
        fputs(old.cert, bundle);
    }
    fclose(bundle);
    for (size_t i = 0; i < 11; i++) {
        size_t before = heap_in_use();

        CHECK_OK(shunt_channel_new("127.0.0.1:1", options, &channels[i]));
        in_use[i] = heap_in_use() - before;
    }
    for (size_t i = 0; i < 11; i++) {
        CHECK(i == 0 || in_use[i] < in_use[0] / 4);
        shunt_channel_close(channels[i]);
    }
}

static struct client check_name(const shunt_credentials *credentials, const char *name)
{
    struct client made =
        client_open(server.address, SHUNT_CHANNEL_OPTIONS(.credentials = credentials));

    CHECK_TEXT(client_describe(&made, "identity")->text.data, name);
    return made;
}

static void different_credentials_are_never_mixed_up(void)
{
    const shunt_credentials *file = SHUNT_CREDENTIALS(.cert_file = "own", .ca_file = "ca");
    struct client clients[6];
    struct pair memory;

    prepare();
    put("ca", "%s%s", old.cert, new.cert);
    put("own", "%s%s", old.key, old.cert);
    server = serve(file);
    memory = old;
    clients[0] = check_name(AS(memory, old), "old");
    memory = new;
    clients[1] = check_name(AS(memory, old), "new");
    CHECK_STATUS(try_lanes(&server, AS(new, new), NULL), SHUNT_UNAUTHENTICATED);
    CHECK_STATUS(
        try_lanes(&server,
                  SHUNT_CREDENTIALS(.cert_file = "own", .ca_file = "ca", .server_name = "other"),
                  NULL),
        SHUNT_UNAUTHENTICATED);
    CHECK(mkdir("other", 0700) == 0 && chdir("other") == 0);
    put("ca", "%s%s", old.cert, new.cert);
    put("own", "%s%s", new.key, new.cert);
    clients[2] = check_name(file, "new");
    put("own", "%s%s", old.key, old.cert);
    clients[3] = check_name(file, "old");
    put("own", "%s%s", old.key, new.cert);
    CHECK_STATUS(try_lanes(&server, file, NULL), SHUNT_INVALID_ARGUMENT);
    CHECK_EQUAL(chdir(".."), 0);
    clients[4] = check_name(file, "old");
    clients[5] = check_name(file, "old");
    for (size_t i = 0; i < 6; i++)
        client_close(&clients[i]);
    server_stop(&server);
}

static void a_key_from_a_pipe_is_read_once(void)
{
    char path[32];
    int ends[2];

    CHECK(pipe(ends) == 0 && write(ends[1], OLD_KEY, strlen(OLD_KEY)) > 0 && close(ends[1]) == 0);
    snprintf(path, sizeof path, "/dev/fd/%d", ends[0]);
    server = serve(SHUNT_CREDENTIALS(.psk_file = path));
    CHECK_OK(try_key(&server, OLD_KEY));
    CHECK_CONTAINS(server_log(&server), "will not be reloaded");
    server_stop(&server);
}

/* The parent has the same files loaded, and its thread is not the child's. */
static void a_forked_child_reloads_and_the_thread_ends_with_its_last_user(void)
{
    const shunt_credentials *credentials = SHUNT_CREDENTIALS(.psk_file = "psk");
    long threads = process_status(getpid(), "Threads");
    shunt_server *parents;

    if (IS_SANITIZED)
        test_skip("a sanitizer's own runtime does not survive a fork among threads");
    prepare();
    put("psk", OLD_KEY);
    CHECK_OK(shunt_server_new(SHUNT_SERVER_OPTIONS(.credentials = credentials), &parents));
    server = serve(credentials);
    shunt_server_free(parents);
    put("psk", NEW_KEY);
    AWAIT(NULL, strstr(server_log(&server), RELOADED));
    CHECK_OK(try_key(&server, NEW_KEY));
    AWAIT(NULL, process_status(getpid(), "Threads") == threads);
    server_stop(&server);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(new_connections_use_changed_files_and_old_ones_go_on),
        TEST(bad_files_keep_the_old_credentials_and_warn_once),
        TEST(a_certificate_outside_its_dates_replaces_only_another_such),
        TEST(an_early_certificate_is_used_once_it_is_valid),
        TEST(a_key_is_rotated_with_no_failed_call),
        TEST(a_server_accepts_each_of_its_keys_and_no_other),
        TEST(channels_share_what_they_have_loaded),
        TEST(different_credentials_are_never_mixed_up),
        TEST(a_key_from_a_pipe_is_read_once),
        TEST(a_forked_child_reloads_and_the_thread_ends_with_its_last_user),
    };

    setenv("SHUNT_WAIT", "sleep", 1);
    return RUN_TESTS(argc, argv, tests, NULL);
}
