/*
 * Names whose servers come and go, and name servers that do not answer, in namespaces of its own.
 */
#include <netinet/in.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/fixture.h"
#include "support/namespaces.h"

static struct server start_at(const char *address)
{
    return server_start(&(struct server_spec){.address = address});
}

/* At a clean exit, a sanitizer would take what the parent's resolver threads held for a leak. */
static void end_server_forked_amid_lookups(void)
{
    if (IS_SANITIZED)
        server_kill(&server);
    else
        server_stop(&server);
}

/* After set_hosts(): a name that is not there goes to a socket on loopback that nobody reads. */
static void add_silent_name_server(void)
{
    struct sockaddr_in address = {AF_INET, htons(53), {htonl(INADDR_LOOPBACK)}, {0}};
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    CHECK_EQUAL(bind(fd, (struct sockaddr *)&address, sizeof address), 0);
    shell("cd %s && echo 'hosts: files dns' >nsswitch.conf && "
          "printf 'nameserver 127.0.0.1\\noptions timeout:30 attempts:5\\n' >resolv.conf && "
          "mount --bind resolv.conf /etc/resolv.conf",
          test_folder());
}

static void round_robin_follows_its_name(void)
{
    struct outcome outcome = {0};

    isolate();
    set_hosts("127.0.0.2 pool\n");

    struct server first = start_at("127.0.0.2:7100");
    server = start_at("127.0.0.3:7100");
    client = client_open("pool:7100", SHUNT_CHANNEL_OPTIONS(.round_robin = true));

    shunt_call *held = shunt_call_new(client.channel);
    CHECK_OK(probe_Probe_Hold_start(held, &(probe_Order){0}, record_outcome, &outcome));
    set_hosts("127.0.0.2 pool\n127.0.0.3 pool\n");
    AWAIT(NULL, client_count_turns(&client, server.pid, 10) == 5);
    set_hosts("127.0.0.3 pool\n");
    AWAIT(NULL, client_count_turns(&client, server.pid, 10) == 10);

    struct client direct = client_open(first.address, NULL);
    CHECK_EQUAL(client_release(&direct), 1);
    CHECK_OK(shunt_call_wait(held));
    client_close(&direct);
    shunt_call_free(held);
    set_hosts("127.0.0.2 pool\n127.0.0.3 pool\n");
    AWAIT(NULL, client_count_turns(&client, first.pid, 10) == 5);
    finish();
    server_stop(&first);
}

/* A call is over before a handshake could take more than one step. */
static void calls_that_are_far_apart_still_find_a_new_server(void)
{
    isolate();
    set_hosts("127.0.0.2 pool\n");

    struct server first = start_at("127.0.0.2:7100");
    server = start_at("127.0.0.3:7100");
    client = client_open(
        "pool:7100", SHUNT_CHANNEL_OPTIONS(.round_robin = true, .connect_timeout = SHUNT_SECOND));
    set_hosts("127.0.0.2 pool\n127.0.0.3 pool\n");
    AWAIT(NULL, usleep(1100000) == 0 && client_count_turns(&client, server.pid, 1) == 1);
    finish();
    server_stop(&first);
}

static void a_name_that_fails_or_leads_nowhere_drops_no_server(void)
{
    isolate();
    capture_own_log();
    set_hosts("127.0.0.2 pool\n");
    server = start_at("127.0.0.2:7100");
    client = client_open("pool:7100", SHUNT_CHANNEL_OPTIONS(.round_robin = true));
    set_hosts("");
    AWAIT(NULL, client_count_turns(&client, server.pid, 1) == 1 &&
                    strstr(client_explain(&client), "cannot resolve host pool"));
    CHECK_CONTAINS(own_log(), "warning: cannot resolve host pool");
    set_hosts("127.0.0.9 pool\n");
    AWAIT(NULL, client_count_turns(&client, server.pid, 1) == 1 &&
                    strstr(client_explain(&client), "127.0.0.9:7100: not connected"));
    CHECK_CONTAINS(client_explain(&client), "127.0.0.2:7100: connected, though");
    finish();
}

static void a_stopped_server_is_replaced_by_its_names_next(void)
{
    isolate();
    set_hosts("127.0.0.2 service\n");

    struct server first = start_at("127.0.0.2:7100");
    server = start_at("127.0.0.3:7100");
    client = client_open("service:7100", NULL);
    server_freeze(&first);
    set_hosts("127.0.0.3 service\n");
    AWAIT(client.worker, strstr(client_explain(&client), "127.0.0.3:7100: connected"));
    CHECK_EQUAL(client_count_turns(&client, server.pid, 4), 4);
    finish();
    server_kill(&first);
}

/*
 * With no timeout, whatever waited for the silent name would wait for longer than the test lasts.
 */
static void a_silent_name_holds_up_no_other_address(void)
{
    static const char *const lists[] = {"silent:7100,known:7100", "silent:7100,127.0.0.2:7100"};

    isolate();
    set_hosts("127.0.0.2 known\n");
    add_silent_name_server();
    server = start_at("127.0.0.2:7100");
    for (size_t i = 0; i < 4; i++) {
        client = client_open(lists[i / 2],
                             SHUNT_CHANNEL_OPTIONS(.round_robin = i % 2, .wait_for_ready = true,
                                                   .connect_timeout = SHUNT_FOREVER));
        CHECK_CONTAINS(client_explain(&client), "looking silent up");
        server_kill(&server);
        AWAIT(client.worker, strstr(client_explain(&client), "Connection refused"));
        server = start_at("127.0.0.2:7100");
        CHECK_EQUAL(client_count_turns(&client, server.pid, 1), 1);
        client_close(&client);
    }
    end_server_forked_amid_lookups();
}

static void a_reconnection_does_not_wait_for_a_name_server(void)
{
    isolate();
    set_hosts("127.0.0.2 service\n");
    server = start_at("127.0.0.2:7100");
    client = client_open("service:7100", SHUNT_CHANNEL_OPTIONS(.connect_timeout = SHUNT_FOREVER));
    set_hosts("");
    add_silent_name_server();
    server_kill(&server);
    AWAIT(client.worker, strstr(client_explain(&client), "Connection refused"));
    server = start_at("127.0.0.2:7100");
    client_check_echo(&client, 1);
    client_close(&client);
    end_server_forked_amid_lookups();
}

static void a_silent_name_fails_at_the_timeout(void)
{
    isolate();
    set_hosts("");
    add_silent_name_server();
    CHECK_STATUS(shunt_connect("silent:7100",
                               SHUNT_CHANNEL_OPTIONS(.connect_timeout = 100 * SHUNT_MS),
                               &client.channel),
                 SHUNT_UNAVAILABLE);
    CHECK_CONTAINS(shunt_last_error(),
                   "cannot resolve host silent: the name service did not answer");
}

static void a_stopped_address_holds_up_no_server_that_starts_late(void)
{
    isolate();

    struct server stopped = start_at("127.0.0.2:7100");
    server_freeze(&stopped);
    for (int round_robin = 0; round_robin < 2; round_robin++) {
        CHECK_OK(shunt_channel_new(
            "127.0.0.2:7100,127.0.0.3:7100",
            SHUNT_CHANNEL_OPTIONS(.round_robin = round_robin, .connect_timeout = SHUNT_FOREVER),
            &client.channel));
        client.call = shunt_call_new(client.channel);
        client.worker = shunt_channel_worker(client.channel);
        AWAIT(client.worker, strstr(client_explain(&client), "Connection refused"));
        server = start_at("127.0.0.3:7100");
        finish();
    }
    server_kill(&stopped);
}

static shunt_channel *begin_lookups(const char *names)
{
    shunt_channel *channel;

    CHECK_OK(shunt_channel_new(names, NULL, &channel));
    shunt_worker_progress(shunt_channel_worker(channel));
    return channel;
}

static void await_success(pid_t child)
{
    int status = -1;

    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static const char many_names[] = "known:1,known:2,known:3,known:4,known:5,known:6,known:7,known:8";

static void a_child_forked_during_lookups_can_look_names_up(void)
{
    isolate();
    if (IS_SANITIZED)
        test_skip("a sanitizer's own locks do not survive a fork() among threads");
    set_hosts("127.0.0.2 known\n");
    add_silent_name_server();
    server = start_at("127.0.0.2:7100");

    shunt_channel *silent = begin_lookups("silent:7100");
    shunt_time until = shunt_now() + 10 * SHUNT_SECOND;
    for (unsigned round = 0; round < 2000 && shunt_now() < until; round++) {
        shunt_channel *channel = begin_lookups(many_names);

        usleep(round % 200);

        pid_t child = fork();
        if (child == 0) {
            CHECK_OK(shunt_connect("tcp://known:7100", NULL, &client.channel));
            _exit(EXIT_SUCCESS);
        }
        await_success(child);
        shunt_channel_close(channel);
    }
    shunt_channel_close(silent);
    server_stop(&server);
}

static void a_process_may_exit_during_lookups(void)
{
    isolate();
    set_hosts("127.0.0.2 known\n");
    add_silent_name_server();
    for (unsigned round = 0; round < 50; round++) {
        pid_t child = fork();

        if (child == 0) {
            shunt_channel_close(begin_lookups(round % 10 ? many_names : "silent:7100"));
            exit(EXIT_SUCCESS);
        }
        await_success(child);
    }
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(round_robin_follows_its_name),
        TEST(calls_that_are_far_apart_still_find_a_new_server),
        TEST(a_name_that_fails_or_leads_nowhere_drops_no_server),
        TEST(a_stopped_server_is_replaced_by_its_names_next),
        TEST(a_silent_name_holds_up_no_other_address),
        TEST(a_reconnection_does_not_wait_for_a_name_server),
        TEST(a_silent_name_fails_at_the_timeout),
        TEST(a_stopped_address_holds_up_no_server_that_starts_late),
        TEST(a_child_forked_during_lookups_can_look_names_up),
        TEST(a_process_may_exit_during_lookups),
    };
    return RUN_TESTS(argc, argv, tests, NULL);
}
