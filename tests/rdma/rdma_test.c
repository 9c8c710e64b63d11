/* The rdma plugin in one guest, which has rxe0 on 10.77.0.1 and fd77::1, and rxe1 on 10.78.0.1. */

#include <malloc.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rdma/provider.h"
#include "rdma/resources.h"
#include "support/fixture.h"
#include "support/namespaces.h"

#define NOT_SHM SHUNT_CHANNEL_OPTIONS(.lanes = "rdma,tcp")
#define NO_SHARED_PORT "on iWARP rdma_cm does not listen on the port of TCP"

static const char *at(const char *host)
{
    static char address[100];

    snprintf(address, sizeof address, "%s%s", host, strrchr(server.address, ':'));
    return address;
}

static void start_at(const char *address, void (*before_new)(void))
{
    server = server_start(&(struct server_spec){.address = address, .before_new = before_new});
}

static void check_path(const char *address, const char *first_step, const char *last_step)
{
    client = client_open(address, NOT_SHM);
    CHECK_CONTAINS(client_explain(&client), first_step);
    CHECK_CONTAINS(client_explain(&client), last_step);
    client_check_echo(&client, 100 * KIB);
    client_close(&client);
}

static void check_demand_fails(const char *host, const char *reason)
{
    shunt_channel *channel;

    CHECK_STATUS(shunt_connect(at(host), NULL, &channel), SHUNT_UNAVAILABLE);
    CHECK_CONTAINS(shunt_last_error(), reason);
}

static void a_listener_opens_tcp_and_rdma_cm(void)
{
    needs_roce(NO_SHARED_PORT);
    start_at("10.77.0.1:0", NULL);
    CHECK_CONTAINS(server_log(&server), "listening by tcp on 10.77.0.1:");
    CHECK_CONTAINS(server_log(&server), at("listening by rdma on 10.77.0.1"));
    CHECK_CONTAINS(server_log(&server), ", rxe0 port 1");
    check_path(server.address, "wireup rdma: connected, rxe0 port 1", "lane rdma: chosen");

    client = client_open(server.address, NULL);
    CHECK_TEXT(shunt_channel_lane(client.channel), "shm");
    finish();
}

static void a_wildcard_listener_serves_every_device(void)
{
    needs_roce(NO_SHARED_PORT);
    start_at(":0", NULL);
    CHECK_CONTAINS(server_log(&server), "rxe0, rxe1");
    check_path(at("10.77.0.1"), "wireup rdma: connected", "lane rdma: chosen, rxe0");
    check_path(at("10.78.0.1"), "wireup rdma: connected", "lane rdma: chosen, rxe1");
    check_path(at("[fd77::1]"), "wireup rdma: connected", "lane rdma: chosen, rxe0");
    server_stop(&server);
}

static void a_client_that_came_by_tcp_gets_rc_on_its_chosen_device(void)
{
    server = server_start(
        &(struct server_spec){"127.0.0.1:0", .options = SHUNT_SERVER_OPTIONS(.workers = 2)});
    setenv("SHUNT_DEVICES", "rxe1,rxe0:1", 1);
    check_path(server.address, "wireup tcp: connected", "lane rdma: chosen, rxe1");
    setenv("SHUNT_DEVICES", "rxe0:1,rxe1", 1);
    check_path(server.address, "wireup tcp: connected", "lane rdma: chosen, rxe0");
    setenv("SHUNT_DEVICES", "rxe0:2", 1);
    check_path(server.address, "no active RDMA port in SHUNT_DEVICES", "lane tcp: chosen");
    setenv("SHUNT_DEVICES", "mlx5_0", 1);
    check_path(server.address, "SHUNT_DEVICES is \"mlx5_0\", but the RDMA devices are rxe0, rxe1",
               "lane tcp: chosen");
    server_stop(&server);
}

static void the_client_follows_shunt_wireup(void)
{
    start_at("10.77.0.1:0", NULL);
    setenv("SHUNT_WIREUP", "tcp,rdma", 1);
    check_path(server.address, "wireup tcp: connected", "lane rdma: chosen");
    server_stop(&server);
}

static void serve_only_tcp(void)
{
    setenv("SHUNT_LANES", "tcp", 1);
}

static void no_rdma_listener_ends_on_tcp(void)
{
    needs_roce(NO_SHARED_PORT);
    start_at("10.77.0.1:0", serve_only_tcp);
    check_path(server.address, "wireup rdma: not used: it has no RDMA listener",
               "lane tcp: chosen");
    check_demand_fails("rdma://10.77.0.1", "it has no RDMA listener");
    server_stop(&server);
}

static void serve_only_rxe1(void)
{
    setenv("SHUNT_DEVICES", "rxe1", 1);
}

#define REJECTED "the server rejected it: it cannot take this connection by RDMA; its log says why"

static void a_server_rejects_a_device_that_it_leaves_out(void)
{
    needs_roce(NO_SHARED_PORT);
    start_at(":0", serve_only_rxe1);
    check_path(at("10.77.0.1"), REJECTED, "lane rdma: chosen, rxe1");
    CHECK_CONTAINS(server_log(&server), "turned a client down: SHUNT_DEVICES leaves out rxe0");
    server_stop(&server);
}

/* Root may lock any amount. */
static void become_nobody_with_little_memlock(void)
{
    CHECK_EQUAL(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){64 * KIB, 64 * KIB}), 0);
    CHECK_EQUAL(setuid(65534), 0);
}

static void a_low_memlock_limit_is_named_at_either_end(void)
{
    needs_roce(NO_SHARED_PORT);
    shunt_channel *channel;

    CHECK_OK(shunt_channel_new("rdma://10.77.0.1:1", NULL,
                               &channel)); /* loads the plugin while it may */
    shunt_channel_close(channel);
    start_at("10.77.0.1:0", become_nobody_with_little_memlock);
    check_path(server.address, REJECTED, "lane tcp: chosen");
    check_demand_fails("rdma://10.77.0.1", REJECTED);
    CHECK(!strstr(shunt_last_error(), "RLIMIT_MEMLOCK"));
    AWAIT(NULL, strstr(server_log(&server), "RDMA buffers: RLIMIT_MEMLOCK is only 64 KiB"));
    server_stop(&server);

    start_at("10.77.0.1:0", NULL);
    if (fork() == 0) {
        become_nobody_with_little_memlock();
        check_path(server.address,
                   "not used: cannot make RDMA buffers: RLIMIT_MEMLOCK is only 64 KiB",
                   "lane tcp: chosen");
        _exit(EXIT_SUCCESS);
    }

    int status = -1;
    CHECK(wait(&status) > 0 && status == 0);
    server_stop(&server);
}

struct counts {
    uint64_t frames, sends, inlined, doorbells, signalled, most_slots, slots;
};

static uint64_t count_after(const char *line, const char *label)
{
    CHECK_CONTAINS(line, label);
    return strtoull(strstr(line, label) + strlen(label), NULL, 10);
}

static struct counts close_and_count(void)
{
    capture_own_log();
    shunt_log_set_level(SHUNT_LOG_DEBUG);
    client_close(&client);

    const char *line = own_log();
    CHECK_CONTAINS(line, "rdma lane closed");
    return (struct counts){count_after(line, "frames "),    count_after(line, "sends "),
                           count_after(line, "inline "),    count_after(line, "doorbells "),
                           count_after(line, "signalled "), count_after(line, "most slots "),
                           count_after(line, " of ")};
}

static void a_small_call_is_one_inline_send(void)
{
    start_at("rdma://10.77.0.1:0", NULL);
    client = client_open(server.address, NULL);
    for (int i = 0; i < 500; i++)
        client_check_echo(&client, 32);

    struct counts counts = close_and_count();
    CHECK(counts.sends >= 500 && counts.sends <= 505); /* with the handshake's */
    CHECK(counts.inlined >= 500); /* the handshake's are past the limit of some devices */
    CHECK(counts.signalled > 0 && counts.signalled <= counts.sends / 16);
    CHECK(counts.most_slots > 16 && counts.most_slots <= counts.slots);
    server_stop(&server);
}

enum {
    BATCH = 64
};

static void start_batch(void *arg)
{
    shunt_call *const *calls = arg;
    static const uint8_t data[32];

    for (size_t i = 0; i < BATCH; i++)
        CHECK_OK(probe_Probe_Echo_start(calls[i], &(probe_Order){.data = {data, sizeof data}}, NULL,
                                        NULL));
}

/* In one callback, since a worker flushes between steps as slow as an emulator's. */
static void make_batch(shunt_call **calls)
{
    CHECK_OK(shunt_worker_post(client.worker, start_batch, calls));
    shunt_worker_progress(client.worker);
    for (size_t i = 0; i < BATCH; i++)
        CHECK_OK(shunt_call_wait(calls[i]));
}

static void calls_in_flight_share_doorbells(void)
{
    shunt_call *calls[BATCH];

    start_at("rdma://10.77.0.1:0", NULL);
    client = client_open(server.address, NULL);
    for (size_t i = 0; i < BATCH; i++)
        calls[i] = shunt_call_new(client.channel);
    for (int batch = 0; batch < 47; batch++)
        make_batch(calls);
    for (size_t i = 0; i < BATCH; i++)
        shunt_call_free(calls[i]);

    struct counts counts = close_and_count();
    CHECK(counts.frames >= 3000 && counts.doorbells <= counts.frames / 8);
    CHECK(counts.signalled <= counts.sends / 16);
    server_stop(&server);
}

/* iWARP has no such count: a send that finds no buffer ends the connection. */
static long unready_count(void)
{
    return is_on_iwarp() ? 0 : device_counter("rxe0", "send_rnr_err");
}

/* Many senders fill their windows against a server that reposts nothing. */
static void a_receiver_is_never_caught_unready_and_send_slots_hold(void)
{
    enum {
        CLIENTS = 12
    };
    probe_Order order = {.data = pattern_new(0, MIB)};
    struct client clients[CLIENTS];
    long unready = unready_count();

    start_at("rdma://10.77.0.1:0", NULL);
    client = client_open(server.address, NULL);
    for (size_t i = 0; i < CLIENTS; i++) {
        clients[i] = client_open(server.address, SHUNT_CHANNEL_OPTIONS(.worker = client.worker));
        client_check_echo(&clients[i], i % 4 ? 1 : MIB);
    }
    server_freeze(&server);
    for (size_t i = 0; i < CLIENTS; i++)
        CHECK_OK(probe_Probe_Echo_start(clients[i].call, &order, NULL, NULL));
    linger(client.worker, 500 * SHUNT_MS);
    server_thaw(&server);
    for (size_t i = 0; i < CLIENTS; i++) {
        CHECK_OK(shunt_call_wait(clients[i].call));
        client_close(&clients[i]);
    }
    client_check_echo(&client, 4 * MIB);

    struct counts counts = close_and_count();
    CHECK(counts.most_slots > 16 && counts.most_slots <= counts.slots &&
          counts.doorbells < counts.sends);
    CHECK_EQUAL(unready_count(), unready);
    pattern_free(order.data);
    server_stop(&server);
}

/* A NIC's queues count against the limit too, and the verbs shim's with them. */
static void become_nobody_with_some_memlock(void)
{
    size_t limit = getenv("VERBS_SHIM") ? 2 * MIB : 700 * KIB;

    CHECK_EQUAL(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){limit, limit}), 0);
    CHECK_EQUAL(setuid(65534), 0);
}

/* The server has one slab of send buffers for all of them, and cannot widen their windows. */
static void busy_lanes_share_scarce_buffers_and_leave_room_for_new_ones(void)
{
    enum {
        CLIENTS = 10
    };
    struct client clients[CLIENTS];

    CHECK_OK(shunt_channel_new("rdma://10.77.0.1:1", NULL, &client.channel));
    shunt_channel_close(client.channel);
    start_at("rdma://10.77.0.1:0", become_nobody_with_some_memlock);
    client = client_open(server.address, NULL);
    for (size_t i = 0; i < CLIENTS; i++) {
        clients[i] = client_open(server.address, SHUNT_CHANNEL_OPTIONS(.worker = client.worker));
        client_check_echo(&clients[i], 200 * KIB);
    }
    for (size_t i = 0; i < CLIENTS; i++)
        CHECK_OK(
            probe_Probe_Make_start(clients[i].call, &(probe_Order){.size = 500000}, NULL, NULL));
    for (size_t i = 0; i < CLIENTS; i++) {
        CHECK_OK(shunt_call_wait(clients[i].call));
        client_close(&clients[i]);
    }
    CHECK_CONTAINS(server_log(&server),
                   "rxe0 runs slower than it could: its buffers take half of RLIMIT_MEMLOCK");
    finish();
}

static void an_idle_lane_is_probed_gives_credits_up_and_goes_on(void)
{
    setenv("SHUNT_KEEPALIVE", "2s", 1);
    start_at("rdma://10.77.0.1:0", NULL);
    client = client_open(server.address, NULL);
    client_check_echo(&client, MIB);
    linger(client.worker, 1600 * SHUNT_MS);
    usleep(2500000); /* the device answers the server's probes by itself */
    client_check_echo(&client, MIB);
    CHECK(!strstr(server_log(&server), "dropped"));
    finish();
}

static const char *kernel_resources(void)
{
    static char output[300];

    CHECK_EQUAL(shell_output(output, sizeof output, "rdma resource show rxe0"), 0);
    CHECK_CONTAINS(output, "qp");
    return output;
}

/* A closed lane's QP goes a moment later, so this waits for the count to come back. */
static void cycle(int count, const char *resources)
{
    for (int i = 0; i < count; i++) {
        struct client passing = client_open(
            server.address, SHUNT_CHANNEL_OPTIONS(.worker = i % 50 ? client.worker : NULL));

        client_check_echo(&passing, 10);
        client_close(&passing);
    }
    linger(client.worker, 300 * SHUNT_MS);
    AWAIT(client.worker, !resources || strcmp(kernel_resources(), resources) == 0);
}

static void a_thousand_connections_leave_nothing_behind(void)
{
    struct client crowd[40];
    char resources[300];

    start_at("rdma://10.77.0.1:0", NULL);
    client = client_open(server.address, NULL);
    for (size_t i = 0; i < 40;
         i++) /* brings the pools to a size that the cycles cannot need more of */
        crowd[i] = client_open(server.address, SHUNT_CHANNEL_OPTIONS(.worker = client.worker));
    for (size_t i = 0; i < 40; i++)
        client_close(&crowd[i]);
    cycle(10, NULL);
    snprintf(resources, sizeof resources, "%s", kernel_resources());

    size_t ours = process_descriptors(getpid()), theirs = process_descriptors(server.pid);
    size_t our_bytes = mallinfo2().uordblks, their_bytes = client_describe(&client, "heap")->number;
    for (int i = 0; i < 5; i++) {
        cycle(200, resources);
        test_note_progress();
    }
    CHECK_EQUAL(process_descriptors(getpid()), ours);
    CHECK_EQUAL(process_descriptors(server.pid), theirs);
    /* Less than malloc's smallest block a cycle: its own caches count as in use. */
    CHECK(mallinfo2().uordblks < our_bytes + 24000);
    CHECK(client_describe(&client, "heap")->number < their_bytes + 24000);
    finish();
}

/* This bond takes the hardware address of whichever of its two links is active. */
static void a_bonds_failover_ends_calls_and_the_channel_reconnects(void)
{
    struct outcome outcome = {0};

    needs_roce("it puts Soft-RoCE on a bond");
    shell("ip link add pair type bond mode active-backup fail_over_mac active && "
          "for link in left right; do ip link add $link type dummy && ip link set $link master "
          "pair; done && "
          "ip link set pair up && ip address add 10.79.0.1/24 dev pair && rdma link add rxe2 type "
          "rxe netdev pair");
    start_at("rdma://10.79.0.1:0", NULL);
    client = client_open(server.address, SHUNT_CHANNEL_OPTIONS(.wait_for_ready = true));

    shunt_call *call = shunt_call_new(client.channel);
    CHECK_OK(probe_Probe_Hold_start(call, &(probe_Order){0}, record_outcome, &outcome));
    CHECK_EQUAL(client_count(&client)->held, 1);
    server_freeze(&server); /* or its own reaction could come first */
    shell("ip link set pair type bond active_slave right");
    AWAIT(client.worker, outcome.ends);
    server_thaw(&server);
    CHECK_STATUS(outcome.status, SHUNT_UNAVAILABLE);
    CHECK_CONTAINS(outcome.error,
                   "the hardware address of the interface under rxe2 port 1 changed");
    shunt_call_free(call);
    finish();
}

/* Last, since rxe1 may stay half removed until the processes that had it open have gone. */
static void a_removed_device_ends_calls_and_the_channel_moves_on(void)
{
    struct outcome outcome = {0};

    start_at("127.0.0.1:0", NULL);
    setenv("SHUNT_DEVICES", "rxe1,rxe0", 1);
    client = client_open(server.address, NOT_SHM);
    CHECK_CONTAINS(client_explain(&client), "lane rdma: chosen, rxe1");

    shunt_call *call = shunt_call_new(client.channel);
    CHECK_OK(probe_Probe_Hold_start(call, &(probe_Order){0}, record_outcome, &outcome));
    CHECK_EQUAL(client_count(&client)->held, 1);
    shell("setsid rdma link delete rxe1 >/dev/null 2>&1 &");
    AWAIT(client.worker, outcome.ends);
    CHECK_STATUS(outcome.status, SHUNT_UNAVAILABLE);
    CHECK(strstr(outcome.error, "RDMA device rxe1 was removed") ||
          strstr(outcome.error, "it closed the connection"));
    client_check_echo(&client, 1);
    CHECK_CONTAINS(client_explain(&client), "lane rdma: chosen, rxe0");
    shunt_call_free(call);
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_listener_opens_tcp_and_rdma_cm),
        TEST(a_wildcard_listener_serves_every_device),
        TEST(a_client_that_came_by_tcp_gets_rc_on_its_chosen_device),
        TEST(the_client_follows_shunt_wireup),
        TEST(no_rdma_listener_ends_on_tcp),
        TEST(a_server_rejects_a_device_that_it_leaves_out),
        TEST(a_low_memlock_limit_is_named_at_either_end),
        TEST(a_small_call_is_one_inline_send),
        TEST(calls_in_flight_share_doorbells),
        TEST(a_receiver_is_never_caught_unready_and_send_slots_hold),
        TEST(busy_lanes_share_scarce_buffers_and_leave_room_for_new_ones),
        TEST(an_idle_lane_is_probed_gives_credits_up_and_goes_on),
        TEST(a_thousand_connections_leave_nothing_behind),
        TEST(a_bonds_failover_ends_calls_and_the_channel_reconnects),
        TEST(a_removed_device_ends_calls_and_the_channel_moves_on),
    };

    return is_in_rig("one") ? RUN_TESTS(argc, argv, tests, NULL) : EXIT_FAILURE;
}
