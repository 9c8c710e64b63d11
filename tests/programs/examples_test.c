/* Runs the examples as a user would, over each lane, and reads what they print. */
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "processes.h"

/* A port that refuses connections. It stays bound, so that nobody else can take it. */
static const char *refusing_address(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

    CHECK_EQUAL(bind(fd, (struct sockaddr *)&address, size), 0);
    CHECK_EQUAL(getsockname(fd, (struct sockaddr *)&address, &size), 0);
    return on_lane(text("127.0.0.1:%d", ntohs(address.sin_port)));
}

static void hello_greets(void)
{
    struct server server = serve("hello/server");

    CHECK_TEXT(RUN(0, "hello/client", server.listening), "Hello, world! (over shm)\n");
    CHECK_TEXT(RUN(0, "hello/client", server.address, "Ada"),
               text("Hello, Ada! (over %s)\n", test_variant()));
    CHECK_CONTAINS(RUN(1, "hello/client", server.address, text("%200s", "Ada")),
                   "INVALID_ARGUMENT: that name is too long");
    stop(server, SIGINT);
}

static void hello_names_the_cause_of_a_failure(void)
{
    struct server server = serve("hello/server");

    CHECK_CONTAINS(RUN(1, "hello/server", server.listening), "in use");
    CHECK_CONTAINS(RUN(1, "hello/client", refusing_address()), "refused");
    stop(server, SIGTERM);
}

static void kv_puts_gets_and_deletes(void)
{
    struct server server = serve("kv/server");

    CHECK_TEXT(RUN(0, "kv/client", server.address, "put", "a", "one"), "version 1\n");
    CHECK_TEXT(RUN(0, "kv/client", server.address, "put", "b", ""), "version 2\n");
    CHECK_TEXT(RUN(0, "kv/client", server.address, "get", "a"), "one");
    CHECK_TEXT(RUN(0, "kv/client", server.address, "put", "a", "two"), "version 3\n");
    CHECK_TEXT(RUN(0, "kv/client", server.address, "get", "a"), "two");
    CHECK_TEXT(RUN(0, "kv/client", server.address, "delete", "a"), "");
    CHECK_CONTAINS(RUN(1, "kv/client", server.address, "get", "a"), "NOT_FOUND: there is no key");
    CHECK_CONTAINS(RUN(1, "kv/client", server.address, "delete", "a"), "NOT_FOUND");
    CHECK_TEXT(RUN(0, "kv/client", server.address, "get", "b"), "");
    CHECK_CONTAINS(RUN(2, "kv/client", server.address, "get"), "usage");
    stop(server, SIGTERM);
}

static void kv_keeps_a_large_value(void)
{
    static char value[5 << 20];
    const char *path = text("%s/value", test_folder());
    struct server server = serve("kv/server");
    FILE *file = fopen(path, "w");

    for (size_t i = 0; i < sizeof value - 1; i++)
        value[i] = (char)(1 + i % 251);
    CHECK(file && fputs(value, file) >= 0 && fclose(file) == 0);
    CHECK_TEXT(finish(start(path, ARGUMENTS("kv/client", server.address, "put", "big")), 0),
               "version 1\n");
    CHECK(strcmp(RUN(0, "kv/client", server.address, "get", "big"), value) == 0);
    stop(server, SIGINT);
}

static void the_replicator_writes_to_all_and_reads_from_any(void)
{
    struct server first = serve("kv/server"), second = serve("kv/server");
    struct server both =
        await_listening(START("kv/replicator", "127.0.0.1:0", first.address, second.address));
    static char value[100000];

    memset(value, 'v', sizeof value - 1);
    CHECK_TEXT(RUN(0, "kv/client", both.address, "put", "a", value), "version 1\n");
    CHECK_TEXT(RUN(0, "kv/client", both.address, "put", "b", "two"), "version 2\n");
    CHECK_TEXT(RUN(0, "kv/client", both.address, "delete", "b"), "");
    CHECK_CONTAINS(RUN(1, "kv/client", both.address, "get", "b"), "NOT_FOUND");
    kill(first.process.pid, SIGSTOP);
    CHECK(strcmp(RUN(0, "kv/client", both.address, "get", "a"), value) == 0);
    kill(first.process.pid, SIGCONT);
    stop(second, SIGTERM);
    CHECK(strcmp(RUN(0, "kv/client", both.address, "get", "a"), value) == 0);
    CHECK_CONTAINS(RUN(1, "kv/client", both.address, "put", "c", "three"), "UNAVAILABLE");
    stop(both, SIGTERM);
    stop(first, SIGTERM);
}

static void check_streams(struct server server, unsigned long last)
{
    static const char *const clients[] = {"stream/blocking_client", "stream/callback_client"};
    unsigned long long total = (unsigned long long)last * (last + 1) / 2;

    for (size_t i = 0; i < sizeof clients / sizeof *clients; i++) {
        const char *output = RUN(0, clients[i], server.address, text("%lu", last));

        CHECK_CONTAINS(output, text("count: total %llu\n", total));
        CHECK_CONTAINS(output, text("sum: total %llu\n", total));
        CHECK_CONTAINS(output, text("double: total %llu\n", 2 * total));
    }
}

static void streams_deliver_every_message(void)
{
    for (int blocks = 0; blocks < 2; blocks++) {
        struct server server = serve(blocks ? "stream/blocking_server" : "stream/server");

        check_streams(server, 0);
        check_streams(server, 1);
        check_streams(server, blocks ? 20000 : 100000); /* many windows' worth */
        stop(server, SIGTERM);
    }
}

/* The client may send more than it lets the server send back, so the server has to pause. */
static void streams_push_back_through_a_small_window(void)
{
    struct server server = serve("stream/server");

    setenv("SHUNT_STREAM_WINDOW", "64K", 1);
    check_streams(server, 100000);
    stop(server, SIGTERM);
}

static void need_aggregator(void)
{
    if (access(EXAMPLES_FOLDER "/aggregator/aggregator", X_OK) != 0)
        test_skip("the aggregator was not built, for lack of libuv");
}

static const char *answer_of(struct server daemon)
{
    return text("%s: pid %d,", daemon.address, daemon.process.pid);
}

static void aggregator_polls_while_some_are_down(void)
{
    need_aggregator();
    struct server a = serve("aggregator/daemon"), b = serve("aggregator/daemon");
    const char *down = refusing_address();
    const char *output = RUN(0, "aggregator/aggregator", "-n3", "-i1", "-t60000", down, a.address,
                             refusing_address(), b.address);

    CHECK_CONTAINS(output, text("%s is up, over %s\n", a.address, test_variant()));
    CHECK_CONTAINS(output, text("%s is down: ", down));
    CHECK_CONTAINS(output, text("%s: UNAVAILABLE: ", down));
    CHECK_CONTAINS(output, answer_of(a));
    CHECK_CONTAINS(output, answer_of(b));
    for (int round = 1; round <= 3; round++)
        CHECK_CONTAINS(output, text("round %d: 2 of 4 answered", round));
    CHECK(!strstr(output, "round 4"));
    stop(a, SIGINT);
    stop(b, SIGTERM);
}

static void aggregator_finds_a_restarted_daemon(void)
{
    need_aggregator();
    /* A path, since a port could be given to another program while the daemon is away. */
    const char *path = text("unix:%s/daemon", test_folder());
    struct server a = serve("aggregator/daemon"), b = serve_at("aggregator/daemon", path);
    struct process aggregator =
        START("aggregator/aggregator", "-i10", "-t60000", a.address, b.address, refusing_address());

    await(aggregator, "2 of 3 answered");
    stop(b, SIGKILL);
    await(aggregator, text("%s is down", b.address));
    await(aggregator, "1 of 3 answered");
    b = serve_at("aggregator/daemon", path);
    await(aggregator, text("%s is up", b.address));
    await(aggregator, answer_of(b));
    await(aggregator, "2 of 3 answered");
    CHECK_EQUAL(kill(aggregator.pid, SIGTERM), 0);
    finish(aggregator, 0);
    stop(a, SIGTERM);
    stop(b, SIGTERM);
}

static void aggregator_outlasts_a_hung_daemon(void)
{
    need_aggregator();
    struct server a = serve("aggregator/daemon"), b = serve("aggregator/daemon");
    struct process aggregator =
        START("aggregator/aggregator", "-i10", "-t100", a.address, b.address);

    await(aggregator, "2 of 2 answered");
    CHECK_EQUAL(kill(b.process.pid, SIGSTOP), 0);
    await(aggregator, text("%s: DEADLINE_EXCEEDED", b.address));
    await(aggregator, answer_of(a));
    CHECK_EQUAL(kill(b.process.pid, SIGCONT), 0);
    await(aggregator, "2 of 2 answered");
    CHECK_EQUAL(kill(aggregator.pid, SIGINT), 0);
    finish(aggregator, 0);
    stop(a, SIGTERM);
    stop(b, SIGTERM);
}

int main(int argc, char **argv)
{
    static const char *const lanes[] = {"shm", "tcp", NULL};
    static const struct test tests[] = {
        TEST(hello_greets),
        TEST(hello_names_the_cause_of_a_failure),
        TEST(kv_puts_gets_and_deletes),
        TEST(kv_keeps_a_large_value),
        TEST(the_replicator_writes_to_all_and_reads_from_any),
        TEST(streams_deliver_every_message),
        TEST(streams_push_back_through_a_small_window),
        TEST(aggregator_polls_while_some_are_down),
        TEST(aggregator_finds_a_restarted_daemon),
        TEST(aggregator_outlasts_a_hung_daemon),
    };

    return RUN_TESTS(argc, argv, tests, lanes);
}
