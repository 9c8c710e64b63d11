/* Message lanes' queues and buffers, under each profile of the verbs shim. */
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include "rdma/gpus.h"
#include "rdma/profiles.h"
#include "rdma/resources.h"
#include "rdma/shim/shim.h"
#include "support/fixture.h"

static struct shim_counts *own_counts, *server_counts;
static size_t server_memlock;

static void limit_memlock(void)
{
    CHECK_EQUAL(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){server_memlock, server_memlock}), 0);
}

static void become_nobody(void)
{
    limit_memlock();
    CHECK_EQUAL(setuid(65534), 0);
}

static void start(void (*before_new)(void), const shunt_server_options *options)
{
    use_test_profile();
    CHECK_OK(shunt_channel_new("rdma://10.77.0.1:1", NULL, &client.channel));
    shunt_channel_close(client.channel); /* the plugin is loaded while it may be */
    server = server_start(&(struct server_spec){
        .address = "rdma://10.77.0.1:0", .options = options, .before_new = before_new});
    own_counts = &shim_of(0)->counts;
    server_counts = &shim_of(server.pid)->counts;
    client = client_open(server.address, NULL);
}

static void open_more(struct client *clients, size_t count)
{
    for (size_t i = 0; i < count; i++)
        clients[i] = client_open(server.address, SHUNT_CHANNEL_OPTIONS(.worker = client.worker));
}

static void close_all(struct client *clients, size_t count)
{
    for (size_t i = 0; i < count; i++)
        client_close(&clients[i]);
}

/* They fill their windows against a server that reposts nothing. */
static void echo_at_once(struct client *clients, size_t count, size_t size)
{
    probe_Order order = {.data = pattern_new(0, size)};

    server_freeze(&server);
    for (size_t i = 0; i < count; i++)
        CHECK_OK(probe_Probe_Echo_start(clients[i].call, &order, NULL, NULL));
    linger(client.worker, 100 * SHUNT_MS);
    server_thaw(&server);
    for (size_t i = 0; i < count; i++)
        CHECK_OK(shunt_call_wait(clients[i].call));
    pattern_free(order.data);
}

/* With its headers this is between 64 bytes and the 96 that every profile takes. */
static void a_small_call_is_one_inline_send(void)
{
    start(NULL, NULL);
    client_check_echo(&client, 60);

    struct shim_counts before = *own_counts;
    for (int i = 0; i < 96; i++)
        client_check_echo(&client, 60);

    uint64_t probes = own_counts->writes - before.writes;
    CHECK_EQUAL(own_counts->sends - before.sends, 96);
    CHECK_EQUAL(own_counts->inline_sends - before.inline_sends, 96);
    CHECK_EQUAL(own_counts->doorbells - before.doorbells, 96 + probes);
    CHECK(own_counts->signalled - before.signalled <= 4 + probes);
    finish();
}

static void a_crowd_gets_more_queues_and_gives_them_back(void)
{
    struct client crowd[40];
    long unready = device_counter("rxe0", "send_rnr_err");

    start(NULL, NULL);

    uint64_t queue_bytes = server_counts->queue_bytes, refused = server_counts->refused_qps;
    open_more(crowd, 40);
    echo_at_once(crowd, 40, 40 * KIB);
    close_all(crowd, 40);
    CHECK_EQUAL(device_counter("rxe0", "send_rnr_err"), unready);
    CHECK_EQUAL(server_counts->cq_resizes, 0);
    CHECK(server_counts->cqs <= 3);
    CHECK_EQUAL(server_counts->refused_qps, refused); /* each would be a line in dmesg */
    AWAIT(client.worker, server_counts->queue_bytes == queue_bytes);
    finish();
}

static void pass_through(size_t count)
{
    uint64_t own = own_counts->queue_bytes, servers = server_counts->queue_bytes;
    struct client passing[8];

    open_more(passing, count);
    for (size_t i = 0; i < count; i++)
        client_check_echo(&passing[i], i == 0 ? 100 * KIB : 1);
    close_all(passing, count);
    AWAIT(client.worker, own_counts->queue_bytes == own && server_counts->queue_bytes == servers);
}

static void closed_lanes_leave_their_buffers_to_new_ones(void)
{
    start(NULL, NULL);
    for (int i = 0; i < 6; i++)
        pass_through(8);
    /* Slabs of 128 KiB. One round needs up to 7, and six would need 18 if nothing were reused. */
    CHECK(server_counts->registrations <= 10);
    finish();
}

static void a_window_widens_narrows_and_widens_again(void)
{
    long unready = device_counter("rxe0", "send_rnr_err");

    setenv("SHUNT_KEEPALIVE", "4s", 1);
    start(NULL, NULL);
    client_check_echo(&client, 2 * MIB);

    linger(client.worker, 100 * SHUNT_MS);

    uint64_t sends = own_counts->sends;
    AWAIT(client.worker, own_counts->sends > sends); /* which gives its credits up */
    for (int i = 0; i < 20; i++)
        client_check_echo(&client, 1);
    echo_at_once(&client, 1, 2 * MIB);
    CHECK_EQUAL(device_counter("rxe0", "send_rnr_err"), unready);
    finish();
}

static void the_usual_memlock_limit_is_enough_for_eight_workers(void)
{
    struct client clients[24];

    server_memlock = 8 * MIB;
    start(become_nobody, SHUNT_SERVER_OPTIONS(.workers = 8));
    open_more(clients, 8);
    echo_at_once(clients, 8, 200 * KIB);
    open_more(clients + 8, 16);
    CHECK(server_counts->cqs >= 8);
    close_all(clients, 24);
    finish();
}

/* It has every capability there, and none that the kernel's count of pinned pages heeds. */
static void enter_user_namespace(void)
{
    limit_memlock();
    CHECK_EQUAL(unshare(CLONE_NEWUSER), 0);
}

static void a_user_namespace_is_not_exempt_from_memlock(void)
{
    struct client clients[6];

    server_memlock = 1536 * KIB;
    start(enter_user_namespace, NULL);
    open_more(clients, 2);
    echo_at_once(clients, 2, MIB);
    open_more(clients + 2, 4);
    CHECK_CONTAINS(server_log(&server), "half of RLIMIT_MEMLOCK");
    close_all(clients, 6);
    finish();
}

/* Each reply keeps a send buffer until a later completion, so some client finds none left. */
static void a_client_connects_while_others_hold_every_send_buffer(void)
{
    server_memlock = 896 * KIB;
    start(become_nobody, NULL);
    for (size_t i = 0; i < 20; i++) {
        /* One at a time, the handshake's own second send would find the pool empty first. */
        client_check_echo(&client, 1000);
        client_check_echo(&client, 1000);

        struct client late = client_open(server.address, NULL);
        client_close(&late);
        linger(client.worker, 100 * SHUNT_MS); /* for the closed lane's buffers to return */
    }
    CHECK_CONTAINS(server_log(&server), "half of RLIMIT_MEMLOCK");
    finish();
}

/* The GPU is beside rxe1, and the lane is on rxe0. */
static void a_device_that_only_bulk_uses_gets_no_queues_for_lanes(void)
{
    const bulk_Load *made;

    use_test_profile();
    setenv("STANDIN_CUDA_DMABUF", "1", 1);
    gpus_open_or_skip(false);
    bulk_service_begin_with(SHUNT_DELIVER_BYTES,
                            &(struct server_spec){.address = "rdma://10.77.0.1:0"}, NULL);
    own_counts = &shim_of(0)->counts;

    struct shim_counts before = *own_counts;
    uint8_t *data = woven_on(SHUNT_CUDA(0), 200 * KIB, 6);
    shunt_call_set_delivery(client.call, SHUNT_DELIVER_SIZES);
    CHECK_OK(bulk_Service_Make(client.call, &(bulk_Order){.size = 200 * KIB, .seed = 4}, &made));
    CHECK_OK(shunt_bulk_read(&made->data, 0, shunt_bulk_of(data, 200 * KIB)));
    CHECK(is_woven_anywhere(data, 200 * KIB, 4));
    CHECK(own_counts->devices[1].read_bytes >= 200 * KIB);
    CHECK(own_counts->dmabuf_registrations > 0);
    CHECK_EQUAL(own_counts->registrations - own_counts->dmabuf_registrations,
                before.registrations + 1); /* the MTU probe's page */
    CHECK_EQUAL(own_counts->srqs, before.srqs);
    CHECK(own_counts->cqs - before.cqs <= own_counts->qps - before.qps);
    shunt_mem_free(data);
    finish();
}

static void a_lane_outlasts_its_ports_flap(void)
{
    capture_own_log();
    start(NULL, NULL);
    shell("ip link set d0 carrier off");
    AWAIT(client.worker, strstr(own_log(), "port 1 of rxe0 is down"));
    shell("ip link set d0 carrier on");
    AWAIT(client.worker, strstr(own_log(), "port 1 of rxe0 is up"));
    client_check_echo(&client, 1);
    CHECK(own_counts->qps == 1 && server_counts->qps == 1);
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_small_call_is_one_inline_send),
        TEST(a_crowd_gets_more_queues_and_gives_them_back),
        TEST(closed_lanes_leave_their_buffers_to_new_ones),
        TEST(a_window_widens_narrows_and_widens_again),
        TEST(the_usual_memlock_limit_is_enough_for_eight_workers),
        TEST(a_user_namespace_is_not_exempt_from_memlock),
        TEST(a_client_connects_while_others_hold_every_send_buffer),
        TEST(a_device_that_only_bulk_uses_gets_no_queues_for_lanes),
        TEST(a_lane_outlasts_its_ports_flap),
    };

    return is_in_rig("one") ? RUN_TESTS(argc, argv, tests, PROFILES) : EXIT_FAILURE;
}
