/* `shunt conns`, `calls` and `log` against servers that have stalled, and the log of such stalls.
 */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <poll.h>

#include "debug.shunt.h"
#include "support/certificates.h"
#include "support/fixture.h"
#include "support/namespaces.h"
#include "support/services/bulk_service.h"
#include "support/text.h"

enum {
    NOBODY = 65534,
    EXIT_DENIED = 64 + SHUNT_PERMISSION_DENIED,
};

static const uint8_t zeros[MIB];
static struct outcome outcome;
static bool has_pool;

SHUNT_PRINTF(2, 3) static const char *tool(int exit_status, const char *format, ...)
{
    static char output[1 << 18];
    char arguments[1000];
    va_list args;

    va_start(args, format);
    vsnprintf(arguments, sizeof arguments, format, args);
    va_end(args);
    if (shell_output(output, sizeof output, "%s/bin/shunt %s", BUILD_FOLDER, arguments) !=
        exit_status)
        test_fail(__FILE__, __LINE__, "shunt %s gave: %s", arguments, output);
    return output;
}

static const char *joined(const char *a, const char *b)
{
    static char text[300];

    snprintf(text, sizeof text, "%s%s", a, b);
    return text;
}

static void register_bulk(shunt_server *serving)
{
    bulk_service_register(serving, SHUNT_DELIVER_BYTES);
    if (has_pool)
        CHECK_OK(shunt_server_set_threads(serving, "probe.Probe/Block", 1));
}

static struct server serve(const shunt_server_options *options)
{
    shared_counts_open();
    return server_start(&(struct server_spec){
        .options = options, .before_run = register_bulk, .drain_timeout = 100 * SHUNT_SECOND});
}

/* The calls of these tests are left to their channel's end. */
static shunt_call *calls[1000];
static size_t call_count;

static shunt_call *new_call(const struct client *from)
{
    CHECK(call_count < sizeof calls / sizeof *calls);
    return calls[call_count++] = shunt_call_new(from->channel);
}

static void free_calls(void)
{
    while (call_count > 0)
        shunt_call_free(calls[--call_count]);
}

static void hold(const struct client *from, size_t count, size_t size)
{
    while (count-- > 0)
        CHECK_OK(probe_Probe_Hold_start(new_call(from), &(probe_Order){.data = {zeros, size}},
                                        record_outcome, &outcome));
}

static void ignore_summary(shunt_call *call, shunt_status status, const bulk_Summary *reply,
                           void *arg)
{
    (void)call, (void)status, (void)reply, (void)arg;
}

static void hold_bulk(const struct client *from, size_t count, size_t size)
{
    while (count-- > 0)
        CHECK_OK(bulk_Service_Hold_start(new_call(from),
                                         &(bulk_Load){.data = {.data = zeros, .size = size}},
                                         ignore_summary, NULL));
}

static const shunt_admin_Report *inspect(const struct client *from, uint32_t limit)
{
    const shunt_admin_Report *report;

    CHECK_OK(shunt_admin_Debug_Inspect(
        from->call, &(shunt_admin_InspectRequest){.max_connections = limit, .max_calls = limit},
        &report));
    return report;
}

static uint64_t waiting_for(const struct client *from, const char *name)
{
    const shunt_admin_Report *report = inspect(from, 0);

    for (size_t i = 0; i < report->waits.count; i++)
        if (strcmp(report->waits.items[i].name.data, name) == 0)
            return report->waits.items[i].call_count;
    return 0;
}

static void end_abruptly(void)
{
    free_calls();
    client_close(&client);
    server_kill(&server);
}

static void a_full_server_says_what_its_calls_wait_for(void)
{
    server = serve(SHUNT_SERVER_OPTIONS(.max_calls = 2));
    client = client_open(server.address, NULL);

    struct client other =
        client_open(server.address, SHUNT_CHANNEL_OPTIONS(.worker = client.worker));
    hold(&other, 2, 20000);
    AWAIT(client.worker, waiting_for(&client, "handler") == 2);

    shunt_call *late = new_call(&client);
    shunt_call_set_timeout(late, 500 * SHUNT_SECOND);
    CHECK_OK(probe_Probe_Echo_start(late, &(probe_Order){0}, record_outcome, &outcome));
    AWAIT(client.worker, waiting_for(&client, "max_calls") == 1);

    const shunt_admin_Report *report = inspect(&client, 10);
    CHECK_EQUAL(report->calls.count, 3);
    CHECK(report->calls.items[2].time_left_ns > 300 * SHUNT_SECOND &&
          report->calls.items[2].time_left_ns <= 500 * SHUNT_SECOND);
    CHECK(report->connections.items[0].received_bytes >= 40000);
    CHECK_EQUAL(report->connections.items[0].pid, getpid());

    const char *text = tool(0, "calls %s", server.address);
    CHECK_CONTAINS(text, "3 connections, 3 calls in flight");
    CHECK_CONTAINS(text, "1 max_calls: waiting for a place among the server's SHUNT_MAX_CALLS");
    CHECK_CONTAINS(text, " s  max_calls ");
    CHECK(!strstr(text, "cut:"));
    CHECK_CONTAINS(tool(0, "calls -n 1 %s", server.address),
                   "probe.Probe/Hold\ncut: the first 1 of 3 are listed");
    CHECK_CONTAINS(tool(0, "calls -n 2 --json %s", server.address), "\"cut\":true");
    CHECK_CONTAINS(tool(0, "conns --json %s", server.address), "\"waits_for\":[\"max_calls\"]");
    CHECK_CONTAINS(tool(0, "conns %s", server.address), " uid=");
    CHECK_TEXT(tool(0, "log %s", server.address), "info\n");
    CHECK_CONTAINS(tool(0, "top -c 1 -i 0.01 %s", server.address), "calls 2 of 2");
    CHECK_CONTAINS(tool(0, "stats --prometheus %s", server.address),
                   "shunt_calls_in_flight{method=\"probe.Probe/Hold\"} 2\n");

    /* Its requests outlast it, and keep their places. */
    client_close(&other);
    AWAIT(client.worker, inspect(&client, 1)->connections.items[0].closed);
    CHECK_CONTAINS(tool(0, "calls %s", server.address), "probe.Probe/Hold (cancelled)\n");
    end_abruptly();
}

static void streams_bulk_and_outgoing_calls_are_told_apart(void)
{
    server = serve(SHUNT_SERVER_OPTIONS(.bulk_budget = 2 * MIB));
    client = client_open(server.address, NULL);
    CHECK_OK(probe_Probe_Sum_open(new_call(&client)));
    AWAIT(client.worker, waiting_for(&client, "client_sending") == 1);
    CHECK_OK(probe_Probe_Generate_open(new_call(&client),
                                       &(probe_Order){.number = 100000, .size = 10000}));
    AWAIT(client.worker, waiting_for(&client, "client_reading") == 1);
    CHECK_OK(probe_Probe_Forward_start(new_call(&client),
                                       &(probe_Order){.text = shunt_str_of(server.address)},
                                       record_outcome, &outcome));
    AWAIT(client.worker, waiting_for(&client, "outgoing_call") == 1);
    hold_bulk(&client, 3, MIB);
    AWAIT(client.worker, waiting_for(&client, "bulk_budget") == 2);
    CHECK_EQUAL(inspect(&client, 1)->connections.items[0].bulk_bytes, MIB);
    end_abruptly();
}

static void calls_behind_unread_replies_say_so(void)
{
    server = serve(SHUNT_SERVER_OPTIONS(.max_buffered = 2 * MIB));
    client = client_open(server.address, NULL);

    struct client absent = client_open(server.address, NULL);
    CHECK_OK(probe_Probe_Make(absent.call, &(probe_Order){0}, &answer));
    server_freeze(&server);
    for (int i = 0; i < 20; i++)
        CHECK_OK(probe_Probe_Make_start(new_call(&absent), &(probe_Order){.size = MIB},
                                        record_outcome, &outcome));
    linger(absent.worker, 10 * SHUNT_MS);
    server_thaw(&server);
    AWAIT(NULL, waiting_for(&client, "unread_replies") > 0);
    CHECK(waiting_for(&client, "client_reading") > 0);
    CHECK(inspect(&client, 1)->connections.items[0].unsent_bytes >= MIB);
    client_close(&absent);
    end_abruptly();
}

static void stop_under_a_watch_leaves_nothing_behind(void)
{
    const shunt_admin_Report *report;

    begin_with(SHUNT_SERVER_OPTIONS(.workers = 3), NULL);
    CHECK_OK(shunt_admin_Debug_Watch_open(client.call,
                                          &(shunt_admin_InspectRequest){.max_connections = 5}));
    for (int i = 0; i < 2; i++)
        CHECK_OK(shunt_admin_Debug_Watch_recv(client.call, &report));
    CHECK_EQUAL(report->connections.count, 1);
    server_stop(&server);
    while (shunt_admin_Debug_Watch_recv(client.call, &report) == SHUNT_OK)
        continue;
    CHECK_STATUS(shunt_admin_Debug_Watch_recv(client.call, &report), SHUNT_UNAVAILABLE);
    client_close(&client);
}

static void the_oldest_of_all_workers_come_first_and_fit_a_message(void)
{
    struct client others[3];
    shunt_time began = shunt_now();

    server = serve(SHUNT_SERVER_OPTIONS(.workers = 3, .max_message = 8 * KIB));
    client = client_open(server.address, NULL);
    for (size_t i = 0; i < 3; i++) {
        others[i] = client_open(server.address, SHUNT_CHANNEL_OPTIONS(.worker = client.worker));
        hold(&others[i], 300, 0);
        AWAIT(client.worker, waiting_for(&client, "handler") == 300 * (i + 1));
    }

    const shunt_admin_Report *report = inspect(&client, 10000);
    CHECK(report->calls.count > 20 && report->calls.count < 300);
    report = inspect(&client, 20);
    CHECK_EQUAL(report->calls.count, 20);
    for (size_t i = 0; i < 20; i++) { /* most of them were not timed */
        CHECK_EQUAL(report->calls.items[i].connection, 2);
        CHECK(report->calls.items[i].age_ns <= (uint64_t)(shunt_now() - began));
    }
    CHECK_EQUAL(report->connections.count, 4);
    for (size_t i = 0; i < 4; i++)
        CHECK_EQUAL(report->connections.items[i].id, (i + 1) % 4 + 1);
    for (size_t i = 0; i < 3; i++)
        client_close(&others[i]);
    end_abruptly();
}

static void a_stuck_worker_holds_up_no_answer(void)
{
    server = serve(SHUNT_SERVER_OPTIONS(.workers = 2));
    client = client_open(server.address, NULL);

    struct client stuck =
        client_open(server.address, SHUNT_CHANNEL_OPTIONS(.worker = client.worker));
    CHECK_OK(probe_Probe_Block_start(new_call(&stuck), &(probe_Order){.number = 600000},
                                     record_outcome, &outcome));
    AWAIT(client.worker, inspect(&client, 0)->silent_workers.count == 1);
    for (int i = 0; i < 3; i++) { /* by its load, it would get some of these */
        const char *text = tool(0, "conns %s", server.address);

        CHECK_CONTAINS(text, "worker 1 has not responded for ");
        CHECK_CONTAINS(text, "is in the handler of probe.Probe/Block;");
        CHECK_CONTAINS(text, "leaves out its 1 connection\n");
    }
    client_close(&stuck);
    end_abruptly();
}

static void a_watch_sees_a_drain_through_and_does_not_prolong_it(void)
{
    const shunt_admin_Report *report;
    char command[600], line[4000] = "";

    server = serve(SHUNT_SERVER_OPTIONS(.workers = 2, .max_calls = 1));
    client = client_open(server.address, NULL);
    snprintf(command, sizeof command, "%s/bin/shunt calls --json -i 0.1 %s", BUILD_FOLDER,
             server.address);

    FILE *pipe = popen(command, "re"); /* NOLINT(cert-env33-c) */
    CHECK(pipe && fgets(line, sizeof line, pipe));

    struct client slow = client_open(server.address, NULL);
    CHECK_OK(shunt_admin_Debug_Watch_open(
        slow.call, &(shunt_admin_InspectRequest){.interval_ns = UINT64_MAX}));
    CHECK_OK(shunt_admin_Debug_Watch_recv(slow.call, &report));

    /* The watches leave it the server's only place. */
    CHECK_OK(probe_Probe_Hold_start(new_call(&client), &(probe_Order){.number = 1}, record_outcome,
                                    &outcome));
    AWAIT(client.worker, waiting_for(&client, "handler") == 1);
    server_drain(&server);
    for (int seen = 0; seen < 5; seen += strstr(line, "\"draining\":true") != NULL)
        CHECK(fgets(line, sizeof line, pipe));
    CHECK_CONTAINS(line, "probe.Probe/Hold");
    free_calls();
    client_close(&client);
    while (fgets(line, sizeof line, pipe))
        continue;
    CHECK_CONTAINS(line, "\"call_count\":0");
    CHECK_EQUAL(pclose(pipe), 0);
    CHECK_OK(shunt_admin_Debug_Watch_recv(slow.call, &report));
    CHECK_STATUS(shunt_admin_Debug_Watch_recv(slow.call, &report), SHUNT_END_OF_STREAM);
    client_close(&slow);
    server_await_exit(&server);
    CHECK(!strstr(server_log(&server), "time is up"));
}

static void the_log_level_is_shown_and_changed(void)
{
    const shunt_admin_LogReply *reply;

    begin();
    CHECK(!strstr(server_log(&server), "is on lane"));
    CHECK_TEXT(tool(0, "log %s debug", server.address), "debug (was info)\n");
    CHECK_TEXT(tool(0, "log --json %s off", server.address),
               "{\"level\":\"off\",\"previous\":\"debug\"}\n");
    CHECK_CONTAINS(server_log(&server), "is on lane");
    CHECK_CONTAINS(server_log(&server), "has changed the log level from debug to off");
    CHECK_CONTAINS(tool(2, "log %s loud", server.address), "must be off, error");
    CHECK_CONTAINS(tool(2, "calls -n -1 %s", server.address), "--limit must be");
    CHECK_CONTAINS(tool(2, "conns -i 0 %s", server.address), "--interval must be");
    CHECK_STATUS(shunt_admin_Debug_Log(client.call,
                                       &(shunt_admin_LogRequest){.level = {"info\0", 5}}, &reply),
                 SHUNT_INVALID_ARGUMENT);
    CHECK_TEXT(tool(0, "log %s", server.address), "off\n");
    finish();
    server = serve(SHUNT_SERVER_OPTIONS(.services = "health,stats"));
    CHECK_CONTAINS(tool(64 + SHUNT_UNIMPLEMENTED, "conns %s", server.address), "SHUNT_SERVICES");
    server_stop(&server);
}

/* ---- Who may ask ---- */

static int unix_socket(const char *address, bool listens)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    snprintf(name.sun_path, sizeof name.sun_path, "%s", address + strlen("unix:"));
    CHECK((listens ? bind : connect)(fd, (struct sockaddr *)&name, sizeof name) == 0);
    CHECK(!listens || listen(fd, 1) == 0);
    return fd;
}

/* Asks through a process that relays one connection's bytes. */
static void ask_by_proxy(int exit_status, const char *expected)
{
    char address[100], bytes[4096];

    snprintf(address, sizeof address, "unix:%s/proxy%d", test_folder(), exit_status);

    int listener = unix_socket(address, true);
    pid_t pid = fork();
    if (pid == 0) {
        struct pollfd ends[] = {{accept(listener, NULL, NULL), POLLIN, 0},
                                {unix_socket(server.address, false), POLLIN, 0}};

        for (ssize_t size = 1; size > 0 && poll(ends, 2, 60000) > 0;) {
            size_t from = !ends[0].revents;

            size = read(ends[from].fd, bytes, sizeof bytes);
            size = size > 0 ? send(ends[!from].fd, bytes, (size_t)size, MSG_NOSIGNAL) : 0;
        }
        _exit(0);
    }
    close(listener);
    CHECK_CONTAINS(tool(exit_status, "log tcp://%s", address), expected);
    CHECK(waitpid(pid, NULL, 0) == pid);
}

static void serve_on_unix_socket(void)
{
    char address[100];

    snprintf(address, sizeof address, "unix:%s/socket", test_folder());
    server = server_start(&(struct server_spec){.address = address});
}

static void only_a_client_that_the_kernel_vouches_for_is_answered(void)
{
    server = serve(NULL);
    CHECK_TEXT(tool(0, "log %s", server.address), "info\n");
    CHECK_CONTAINS(tool(EXIT_DENIED, "log tcp://%s debug", server.address),
                   "SHUNT_DEBUG_ACCESS=anyone");
    CHECK_CONTAINS(tool(EXIT_DENIED, "conns tcp://%s", server.address), "PERMISSION_DENIED");
    CHECK_CONTAINS(tool(EXIT_DENIED, "calls -i 1 tcp://%s", server.address), "PERMISSION_DENIED");
    CHECK_TEXT(tool(0, "log %s", server.address), "info\n");
    server_stop(&server);

    serve_on_unix_socket();
    CHECK_TEXT(tool(0, "log %s", server.address), "info\n");
    CHECK_TEXT(tool(0, "log tcp://%s", server.address), "info\n");
    ask_by_proxy(EXIT_DENIED, "SHUNT_DEBUG_ACCESS=same-user-or-proxy");
    if (has_grpc())
        CHECK_CONTAINS(tool(EXIT_DENIED, "log grpc://%s", server.address), "same-user-or-proxy");
    server_stop(&server);

    setenv("SHUNT_DEBUG_ACCESS", "same-user-or-proxy", 1);
    serve_on_unix_socket();
    ask_by_proxy(0, "info\n");
    if (has_grpc())
        CHECK_CONTAINS(tool(0, "conns grpc://%s", server.address), " grpc ");
    server_stop(&server);

    setenv("SHUNT_DEBUG_ACCESS", "anyone", 1);
    server = serve(NULL);
    CHECK_CONTAINS(tool(0, "conns --json tcp://%s", server.address), "\"uid\":null");
    server_stop(&server);
}

static void become_nobody(void)
{
    CHECK(setgid(NOBODY) == 0 && setuid(NOBODY) == 0);
}

static void root_is_answered_and_another_user_is_not(void)
{
    const shunt_admin_LogReply *reply;

    if (shell_output((char[200]){0}, 200,
                     "test $(id -u) = 0 && grep -q 4294967295 /proc/self/uid_map"))
        test_skip("only the host's root can be other users");
    server = server_start(&(struct server_spec){.before_new = become_nobody});
    CHECK_TEXT(tool(0, "log %s", server.address), "info\n");

    pid_t pid = fork();
    if (pid == 0) {
        CHECK(setuid(NOBODY - 1) == 0);
        client = client_open(server.address, NULL);
        CHECK_STATUS(shunt_admin_Debug_Log(client.call, &(shunt_admin_LogRequest){0}, &reply),
                     SHUNT_PERMISSION_DENIED);
        CHECK_CONTAINS(shunt_call_error(client.call), "the client is user 65533");
        _exit(0);
    }

    int status;
    CHECK(waitpid(pid, &status, 0) == pid && status == 0);
    server_kill(&server);
}

static void a_certificates_name_stays_text(void)
{
    if (access(BUILD_FOLDER "/lib/shunt/libshunt-tls.so", F_OK) != 0)
        test_skip("the tls plugin was not built");

    struct identity authority = make_identity((struct certificate_spec){.common_name = "ca"});
    struct identity own = make_identity((struct certificate_spec){
        .common_name = "Zoë \"7\"", .other_names = "IP:127.0.0.1", .issuer = &authority});
    setenv("SHUNT_CA_FILE", authority.cert_file, 1);
    setenv("SHUNT_CERT_FILE", own.cert_file, 1);
    setenv("SHUNT_KEY_FILE", own.key_file, 1);
    server = serve(NULL);
    CHECK_CONTAINS(tool(0, "conns %s", server.address), " certificate=Zoë \"7\"\n");
    CHECK_CONTAINS(tool(0, "conns --json %s", server.address), "\"name\":\"Zoë \\\"7\\\"\"");
    server_stop(&server);
}

/* ---- The log ---- */

struct stall {
    const char *lane, *expected;
    shunt_server_options options;
    void (*cause)(const struct client *from);
    struct server server;
    struct client clients[3];
};

static void hold_one(const struct client *from)
{
    hold(from, 1, 0);
}

static void hold_large(const struct client *from)
{
    hold(from, 18, 50000);
}

static void hold_too_large(const struct client *from)
{
    hold(from, 30, 50000);
}

static void hold_much_bulk(const struct client *from)
{
    hold_bulk(from, 2, MIB);
}

static void block(const struct client *from)
{
    CHECK_OK(probe_Probe_Block_start(new_call(from), &(probe_Order){.number = 600000},
                                     record_outcome, &outcome));
}

static void call_again(shunt_call *call, shunt_status status, const probe_Answer *reply, void *arg)
{
    (void)reply, (void)arg;
    if (status == SHUNT_DEADLINE_EXCEEDED)
        CHECK_OK(probe_Probe_Hold_start(call, &(probe_Order){0}, call_again, NULL));
}

static void hold_impatiently(const struct client *from)
{
    shunt_call *call = new_call(from);

    shunt_call_set_timeout(call, 1300 * SHUNT_MS);
    call_again(call, SHUNT_DEADLINE_EXCEEDED, NULL, NULL);
}

/* All at once, since each takes 5 s. A server has three clients that do the same. */
static void every_limit_that_holds_calls_for_seconds_is_logged(void)
{
    struct stall stalls[] = {
        {"",
         "(the oldest is probe.Probe/Hold); they wait for a place among the server's "
         "SHUNT_MAX_CALLS;",
         *SHUNT_SERVER_OPTIONS(.max_calls = 1), .cause = hold_one},
        {"", "SHUNT_MAX_CALLS;", *SHUNT_SERVER_OPTIONS(.max_calls = 1), .cause = hold_impatiently},
        {"", "room in SHUNT_MAX_BUFFERED", *SHUNT_SERVER_OPTIONS(.max_buffered = 2 * MIB),
         .cause = hold_large},
        {"", "room in SHUNT_BULK_BUDGET", *SHUNT_SERVER_OPTIONS(.bulk_budget = 2 * MIB),
         .cause = hold_much_bulk},
        {"", "a thread of a pool", *SHUNT_SERVER_OPTIONS(.max_calls_per_connection = 8),
         .cause = block},
        {"grpc://", "room in SHUNT_MAX_BUFFERED", *SHUNT_SERVER_OPTIONS(.max_buffered = 2 * MIB),
         .cause = hold_too_large},
    };
    struct stall *end = stalls + sizeof stalls / sizeof *stalls - !has_grpc();
    shunt_worker *worker;

    has_pool = true;
    server = serve(SHUNT_SERVER_OPTIONS(.max_calls_per_connection = 1));
    for (struct stall *stall = stalls; stall < end; stall++)
        stall->server = serve(&stall->options);
    CHECK_OK(shunt_worker_new(NULL, &worker));
    for (struct stall *stall = stalls; stall < end; stall++) {
        const char *address = joined(stall->lane, stall->server.address);

        for (size_t i = 0; i < 3; i++)
            stall->clients[i] = client_open(address, SHUNT_CHANNEL_OPTIONS(.worker = worker));
    }

    capture_own_log();
    client = client_open(server.address, SHUNT_CHANNEL_OPTIONS(.worker = worker));
    hold(&client, 3, 0);

    shunt_time began = shunt_now();
    for (struct stall *stall = stalls; stall < end; stall++)
        for (size_t i = 0; i < 3; i++)
            stall->cause(&stall->clients[i]);
    for (struct stall *stall = stalls; stall < end; stall++) {
        AWAIT(worker, strstr(server_log(&stall->server), stall->expected));
        CHECK(shunt_now() - began >= 4 * SHUNT_SECOND);
        CHECK_CONTAINS(server_log(&stall->server), "calls of the client at 127.0.0.1:");
    }
    CHECK_CONTAINS(tool(0, "conns %s", end[-1].server.address),
                   has_grpc() ? "max_buffered" : "bulk_budget");
    AWAIT(worker,
          strstr(own_log(), "2 wait for a place among the 1 of SHUNT_MAX_CALLS_PER_CONNECTION"));
    linger(worker, 600 * SHUNT_MS);
    for (struct stall *stall = stalls; stall < end; stall++)
        CHECK(count_in(server_log(&stall->server), "held back") <= 3);
    end_abruptly();
    for (struct stall *stall = stalls; stall < end; stall++) {
        for (size_t i = 0; i < 3; i++)
            client_close(&stall->clients[i]);
        server_kill(&stall->server);
    }
    shunt_worker_free(worker);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_full_server_says_what_its_calls_wait_for),
        TEST(streams_bulk_and_outgoing_calls_are_told_apart),
        TEST(calls_behind_unread_replies_say_so),
        TEST(stop_under_a_watch_leaves_nothing_behind),
        TEST(the_oldest_of_all_workers_come_first_and_fit_a_message),
        TEST(a_stuck_worker_holds_up_no_answer),
        TEST(a_watch_sees_a_drain_through_and_does_not_prolong_it),
        TEST(the_log_level_is_shown_and_changed),
        TEST(only_a_client_that_the_kernel_vouches_for_is_answered),
        TEST(root_is_answered_and_another_user_is_not),
        TEST(a_certificates_name_stays_text),
        TEST(every_limit_that_holds_calls_for_seconds_is_logged),
    };

    return RUN_TESTS(argc, argv, tests, NULL);
}
