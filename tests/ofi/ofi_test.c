/* What is the ofi plugin's own: its choice of provider, its manners, and its thrift. */
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/namespaces.h"
#include "support/services/bulk_service.h"

static const char *provider(void)
{
    const char *name = getenv("SHUNT_OFI_PROVIDER");

    return name ? name : "verbs";
}

static void need_tcp_provider(void)
{
    if (strcmp(provider(), "tcp") != 0)
        test_skip("it counts on a machine whose providers are on sockets");
}

static void check_refused(const char *reason)
{
    shunt_channel *channel;

    CHECK_STATUS(shunt_connect(server.address, NULL, &channel), SHUNT_UNAVAILABLE);
    CHECK_CONTAINS(shunt_last_error(), reason);
}

static void move_bulk(shunt_call *call)
{
    static uint8_t bytes[100 * KIB];
    bulk_Load load = {.data = shunt_bulk_of(bytes, sizeof bytes)};

    check_echo(call, &load);
}

static void both_ends_name_their_provider_and_domain(void)
{
    char line[100];

    snprintf(line, sizeof line, "ofi: using provider %s", provider());
    server = server_start(NULL);
    capture_own_log();
    client = client_open(server.address, NULL);
    CHECK_CONTAINS(own_log(), line);
    CHECK_CONTAINS(server_log(&server), line);
    CHECK_CONTAINS(server_log(&server), " on domain ");
    CHECK_CONTAINS(client_explain(&client), provider());
    finish();
}

/* SHUNT_OFI_DOMAIN hides any real fabric that this machine has. */
static void sockets_are_used_only_if_both_ends_name_them(void)
{
    need_tcp_provider();
    setenv("SHUNT_OFI_DOMAIN", "lo", 1);
    server = server_start(NULL);
    unsetenv("SHUNT_OFI_PROVIDER");
    struct server unasked = server_start(NULL);

    check_refused("the server's provider, tcp");
    server_stop(&server);
    server = unasked;
    setenv("SHUNT_OFI_PROVIDER", "tcp", 1);
    check_refused("a socket provider is used only if it is named");
    server_stop(&server);
}

static void a_wrong_domain_is_explained_and_the_next_lane_is_taken(void)
{
    shunt_channel *channel;

    need_tcp_provider();
    setenv("SHUNT_LANES", "ofi,tcp", 1);
    server = server_start(&(struct server_spec){.address = "127.0.0.1:0"});
    setenv("SHUNT_OFI_DOMAIN", "nowhere", 1);
    capture_own_log();
    CHECK_OK(shunt_connect(server.address, NULL, &channel));
    CHECK_TEXT(shunt_channel_lane(channel), "tcp");
    CHECK_CONTAINS(own_log(), "SHUNT_OFI_DOMAIN=\"nowhere\"; libfabric has ");
    client = (struct client){channel, shunt_call_new(channel), shunt_channel_worker(channel)};
    finish();
}

static void one_worker_uses_two_providers_at_once(void)
{
    shunt_channel_options options = {.size = sizeof options};

    need_tcp_provider();
    server = bulk_service_start(SHUNT_DELIVER_BYTES, NULL);
    setenv("SHUNT_OFI_PROVIDER", "sockets", 1);
    struct server other = bulk_service_start(SHUNT_DELIVER_BYTES, NULL);

    setenv("SHUNT_OFI_PROVIDER", "tcp,sockets", 1);
    client = client_open(server.address, NULL);
    options.worker = client.worker;
    struct client second = client_open(other.address, &options);

    move_bulk(client.call);
    move_bulk(second.call);
    CHECK_CONTAINS(client_explain(&client), "tcp");
    CHECK_CONTAINS(client_explain(&second), "sockets on ");
    client_close(&second);
    server_stop(&other);
    finish();
}

static void do_nothing(int number)
{
    (void)number;
}

static void signal_handlers_stay_as_they_were(void)
{
    struct sigaction before[SIGSYS + 1], after;

    server = server_start(NULL);
    signal(SIGINT, do_nothing);
    for (int number = 1; number <= SIGSYS; number++)
        CHECK_EQUAL(sigaction(number, NULL, &before[number]), 0);
    CHECK_EQUAL(process_mappings(getpid(), "libfabric"), 0);
    client = client_open(server.address, NULL);
    CHECK(process_mappings(getpid(), "libfabric") > 0);
    for (int number = 1; number <= SIGSYS; number++) {
        CHECK_EQUAL(sigaction(number, NULL, &after), 0);
        CHECK(after.sa_handler == before[number].sa_handler);
    }
    finish();
}

static void a_forked_child_connects_and_leaves_its_parent_alone(void)
{
    int status;

    bulk_service_begin(SHUNT_DELIVER_BYTES);
    move_bulk(client.call);
    pid_t child = fork();
    if (child == 0) {
        struct client own = client_open(server.address, NULL);

        move_bulk(own.call);
        client_close(&own);
        _exit(0);
    }
    CHECK_EQUAL(waitpid(child, &status, 0), child);
    CHECK_EQUAL(status, 0);
    move_bulk(client.call);
    finish();
}

static void begin_in_own_network(void)
{
    need_tcp_provider();
    isolate();
    server = server_start(&(struct server_spec){.drain_timeout = SHUNT_FOREVER});
    client = client_open(server.address, NULL);
    client_check_echo(&client, 10);
}

/* Drops all but the oob socket's packets. */
static void cut_fabric(void)
{
    const char *port = strrchr(server.address, ':') + 1;

    shell("nft 'add table ip t; add chain ip t in { type filter hook input priority 0; policy "
          "drop; };"
          "add rule ip t in tcp sport %s accept; add rule ip t in tcp dport %s accept'",
          port, port);
}

static void a_fabric_that_fails_under_a_good_socket_is_noticed(void)
{
    setenv("SHUNT_KEEPALIVE", "2s", 1);
    begin_in_own_network();
    cut_fabric();
    CHECK_STATUS(probe_Probe_Echo(client.call, &(probe_Order){0}, &answer), SHUNT_UNAVAILABLE);
    CHECK_CONTAINS(shunt_call_error(client.call), "the fabric no longer reaches it");
    client_close(&client);
    server_kill(&server);
}

static void a_peer_that_is_not_progressing_is_not_taken_for_that(void)
{
    struct outcome outcome = {0};

    need_tcp_provider();
    setenv("SHUNT_KEEPALIVE", "2s", 1);
    begin();
    server_freeze(&server);
    CHECK_OK(probe_Probe_Echo_start(client.call, &(probe_Order){0}, record_outcome, &outcome));
    linger(client.worker, 2500 * SHUNT_MS);
    server_thaw(&server);
    CHECK_OK(shunt_call_wait(client.call));
    finish();
}

/* A reply that is lost on its way comes again, but the socket has ended by then. */
static void last_replies_may_come_after_the_socket_has_ended(void)
{
    begin_in_own_network();
    CHECK_OK(probe_Probe_Chat_open(client.call));
    CHECK_OK(probe_Probe_Chat_send_wait(client.call, &(probe_Order){0}));
    CHECK_OK(probe_Probe_Chat_recv(client.call, &answer));
    server_drain(&server);
    AWAIT(client.worker, shunt_channel_get_state(client.channel) != SHUNT_CHANNEL_READY);
    server_freeze(&server);
    shunt_call_close_send(client.call);
    linger(client.worker, 20 * SHUNT_MS);
    cut_fabric();
    server_thaw(&server);
    server_await_exit(&server);
    linger(client.worker, 20 * SHUNT_MS);
    shell("nft flush ruleset");
    CHECK_STATUS(probe_Probe_Chat_recv(client.call, &answer), SHUNT_END_OF_STREAM);
    client_close(&client);
}

static void begin_on_slow_network(void)
{
    char output[200];

    need_tcp_provider();
    isolate();
    setenv("SHUNT_KEEPALIVE", "2s", 1);
    bulk_service_begin(SHUNT_DELIVER_BYTES);
    if (shell_output(output, sizeof output,
                     "ip link set lo mtu 9000 && "
                     "tc qdisc add dev lo root tbf rate 25mbit burst 20k latency 50ms") != 0)
        test_skip("this kernel cannot shape traffic");
}

static void messages_may_wait_behind_reads_for_longer_than_the_keepalive(void)
{
    struct async_call async_calls[10];

    begin_on_slow_network();
    for (size_t i = 0; i < 10; i++) {
        async_call_start(&async_calls[i], client.channel, &bulk_Service_Inspect_method,
                         &(bulk_Order){.size = MIB});
        linger(client.worker, i == 8 ? 100 * SHUNT_MS : 0);
    }
    for (size_t i = 0; i < 10; i++)
        async_call_finish(&async_calls[i], SHUNT_OK);
    finish();
}

static void a_server_may_stop_amid_a_read(void)
{
    struct async_call async_call;

    begin_on_slow_network();
    async_call_start(&async_call, client.channel, &bulk_Service_Inspect_method,
                     &(bulk_Order){.size = 9 * MIB});
    linger(client.worker, 500 * SHUNT_MS);
    server_stop(&server);
    async_call_finish(&async_call, SHUNT_UNAVAILABLE);
    client_close(&client);
}

/* One in `fresh_every` has a worker, and so an endpoint, of its own. */
static void churn(unsigned count, unsigned fresh_every)
{
    shunt_channel_options shared = {.size = sizeof shared, .worker = client.worker};

    for (unsigned i = 0; i < count; i++) {
        struct client passing = client_open(server.address, i % fresh_every ? &shared : NULL);

        move_bulk(passing.call);
        client_close(&passing);
    }
    linger(client.worker, 100 * SHUNT_MS);
}

static size_t heap_in_use(void)
{
    struct mallinfo2 heap = mallinfo2();

    return heap.uordblks + heap.hblkhd;
}

static void a_thousand_connections_leak_nothing(void)
{
    need_tcp_provider();
    bulk_service_begin(SHUNT_DELIVER_BYTES);
    move_bulk(client.call);

    size_t own = process_descriptors(getpid()), servers = process_descriptors(server.pid);
    churn(50, 10);

    size_t heap = heap_in_use();
    long data_kib = process_status(server.pid, "VmData"); /* rings become resident only slowly */
    churn(1000, 20);
    AWAIT(client.worker, process_descriptors(getpid()) == own);
    AWAIT(client.worker, process_descriptors(server.pid) == servers);
    if (!IS_SANITIZED) { /* which holds freed memory back, and looks for leaks itself */
        CHECK(heap_in_use() < heap + 64 * KIB);
        CHECK(process_status(server.pid, "VmData") < data_kib + 128);
    }
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(both_ends_name_their_provider_and_domain),
        TEST(sockets_are_used_only_if_both_ends_name_them),
        TEST(a_wrong_domain_is_explained_and_the_next_lane_is_taken),
        TEST(one_worker_uses_two_providers_at_once),
        TEST(signal_handlers_stay_as_they_were),
        TEST(a_forked_child_connects_and_leaves_its_parent_alone),
        TEST(a_fabric_that_fails_under_a_good_socket_is_noticed),
        TEST(a_peer_that_is_not_progressing_is_not_taken_for_that),
        TEST(last_replies_may_come_after_the_socket_has_ended),
        TEST(messages_may_wait_behind_reads_for_longer_than_the_keepalive),
        TEST(a_server_may_stop_amid_a_read),
        TEST(a_thousand_connections_leak_nothing),
    };

    return RUN_TESTS(argc, argv, tests, ((const char *const[]){"ofi", NULL}));
}
