/*
 * Two guests with two Soft-RoCE devices each, and stand-in GPUs. Calls go by rxe0, on the fabric.
 * rxe1 is added on the other network, and the fabric gets the more specific route to the peer's
 * address there. With "serve" this is the server; the tests run on the client.
 */
#include <unistd.h>

#include "rdma/gpus.h"
#include "rdma/provider.h"
#include "rdma/resources.h"

#define ADDRESS "rdma://10.77.0.1:7200"
/* The server waits for this file, in a folder of both guests, as earlier tests want no rxe1. */
#define RAILS_WANTED "/run/rig/rails-wanted"

enum {
    SIZE = 512 << 10,
    PACKETS = SIZE / 1024, /* at the links' MTU */
    SEED = 5
};

static void add_second_rail(int peer)
{
    shell("rdma link add rxe1 type rxe netdev mgmt && ip route add 10.99.0.%d/32 dev fabric && "
          "ip route add fd99::%d/128 dev fabric",
          peer, peer);
}

/* ---- The server ---- */

struct job {
    shunt_request *rq;
    bulk_Load reply;
};

static void free_job(shunt_request *rq, void *arg)
{
    struct job *job = arg;

    (void)rq;
    shunt_mem_free((void *)job->reply.data.data);
    free(job);
}

static void on_read(shunt_status status, void *arg)
{
    struct job *job = arg;

    CHECK_OK(status);
    bulk_Service_Echo_reply(job->rq, &job->reply);
}

/* Reads into the device that the seed names, and replies from there. */
static void echo(shunt_request *rq, const bulk_Load *load, void *state)
{
    struct job *job = malloc(sizeof *job);

    (void)state;
    CHECK(job);
    *job = (struct job){rq,
                        {.data = shunt_bulk_of(woven_on((shunt_device)load->seed, SIZE, 0), SIZE)}};
    shunt_request_on_done(rq, free_job, job);
    CHECK_OK(shunt_bulk_read_start(&load->data, 0, job->reply.data, on_read, job));
}

static int serve(void)
{
    shunt_server *made;

    while (access(RAILS_WANTED, F_OK) != 0)
        usleep(200000);
    add_second_rail(2);
    CHECK(gpus_open("/tmp/sysfs", true));
    CHECK_OK(shunt_server_new(NULL, &made));
    CHECK_OK(bulk_Service_register(made, &(bulk_Service_handlers){.Echo = echo}, NULL));
    CHECK_OK(shunt_server_set_delivery(made, "bulk.Service/Echo", SHUNT_DELIVER_SIZES));
    CHECK_OK(shunt_server_listen(made, ADDRESS));
    return shunt_server_run(made) == SHUNT_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* ---- The client ---- */

static void connect_to_server(void)
{
    char route[300];

    needs_roce("it counts the packets of Soft-RoCE");
    gpus_open_or_skip(true);
    if (access(RAILS_WANTED, F_OK) != 0) {
        shell(": >" RAILS_WANTED);
        add_second_rail(1);
    }
    CHECK_EQUAL(shell_output(route, sizeof route, "ip route get 10.99.0.1"), 0);
    CHECK_CONTAINS(route, "dev fabric");
    client = client_open(ADDRESS, SHUNT_CHANNEL_OPTIONS(.wait_for_ready = true));
    shunt_call_set_delivery(client.call, SHUNT_DELIVER_SIZES);
}

static void echo_between(shunt_device own, shunt_device servers)
{
    uint8_t *from = woven_on(own, SIZE, SEED), *into = woven_on(own, SIZE, 0);
    bulk_Load load = {.data = shunt_bulk_of(from, SIZE), .seed = servers};
    const bulk_Load *reply;

    CHECK_OK(bulk_Service_Echo(client.call, &load, &reply));
    CHECK_OK(shunt_bulk_read(&reply->data, 0, shunt_bulk_of(into, SIZE)));
    CHECK(is_woven_anywhere(into, SIZE, SEED));

    shunt_bulk_path path = shunt_bulk_get_path(&reply->data);
    CHECK_TEXT(path.way, "rdma_read");
    CHECK(!path.staged_by_sender && !path.staged_by_receiver);
    shunt_mem_free(from);
    shunt_mem_free(into);
}

static void check_carrier(shunt_device own, shunt_device servers, int carrier)
{
    static const char *const devices[] = {"rxe0", "rxe1"}, *const counters[] = {"sent_pkts",
                                                                                "rcvd_pkts"};
    long before[4];

    for (int i = 0; i < 4; i++)
        before[i] = device_counter(devices[i / 2], counters[i % 2]);
    echo_between(own, servers);
    for (int i = 0; i < 4; i++) {
        long packets = device_counter(devices[i / 2], counters[i % 2]) - before[i];

        printf("%s%s %s %ld%s", i ? "" : "      ", devices[i / 2], counters[i % 2], packets,
               i == 3 ? "\n" : ", ");
        CHECK(i / 2 == carrier ? packets >= PACKETS : packets < PACKETS / 4);
    }
}

static void a_gpus_own_nic_carries_its_data_though_the_other_has_the_more_specific_route(void)
{
    connect_to_server();
    check_carrier(SHUNT_CUDA(0), SHUNT_CUDA(0), 1);
    CHECK_CONTAINS(client_explain(&client), "lane rdma: chosen, rxe0");
    CHECK_CONTAINS(client_explain(&client),
                   "GPU 0 (0000:33:00.0) sends by rxe1, behind the same PCI switch");
    check_carrier(SHUNT_CUDA(1), SHUNT_CUDA(1), 0);
    client_close(&client);
}

/* The client's rxe0 passes the rule for the server's rxe1 too, but rxe1 shares its subnet. */
static void a_gpu_at_either_end_decides_for_host_memory_at_the_other(void)
{
    connect_to_server();
    check_carrier(SHUNT_CUDA(0), SHUNT_HOST, 1);
    check_carrier(SHUNT_HOST, SHUNT_CUDA(0), 1);
    client_close(&client);
}

static void print_fact(const shunt_fact *fact, void *lines)
{
    fprintf(lines, "%s %s %s: %s\n", fact->transport, fact->topic, fact->subject, fact->text);
}

/* What `shunt info` prints. */
static void an_inspection_shows_ports_gids_and_each_gpus_nearest_nic(void)
{
    static char facts[16384];
    FILE *lines = fmemopen(facts, sizeof facts, "w");

    connect_to_server();
    CHECK_OK(shunt_inspect(print_fact, lines));
    CHECK_EQUAL(fclose(lines), 0);
    CHECK_CONTAINS(facts, "\nrdma port rxe0:1: active, RoCE, MTU 1024\n");
    CHECK_CONTAINS(facts, "\nrdma port rxe1:1: active, RoCE, MTU 1024\n");
    CHECK_CONTAINS(facts, ": ::ffff:10.77.0.2, RoCE v2, on fabric\n");
    CHECK_CONTAINS(facts, ": ::ffff:10.99.0.2, RoCE v2, on mgmt\n");
    CHECK_CONTAINS(facts, "\nrdma nearest GPU 0: rxe1, behind the same PCI switch\n");
    CHECK_CONTAINS(facts, "\nrdma nearest GPU 1: rxe0, behind the same PCI switch\n");
    CHECK_CONTAINS(facts, "\nrdma usable ");
    CHECK_CONTAINS(facts, "cuda gpu GPU 1: GPU-");
    CHECK_CONTAINS(facts, ", 0000:83:00.0");
    client_close(&client);
}

static void a_nearest_nic_with_no_route_is_passed_over(void)
{
    connect_to_server();
    shell("ip route delete 10.99.0.0/24 && ip route delete fd99::/64");
    check_carrier(SHUNT_CUDA(0), SHUNT_HOST, 0);
    CHECK_CONTAINS(client_explain(&client), "sends by rxe0, on another NUMA node");
    client_close(&client);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_gpus_own_nic_carries_its_data_though_the_other_has_the_more_specific_route),
        TEST(a_gpu_at_either_end_decides_for_host_memory_at_the_other),
        TEST(an_inspection_shows_ports_gids_and_each_gpus_nearest_nic),
        TEST(a_nearest_nic_with_no_route_is_passed_over),
    };

    if (!is_in_rig("two"))
        return EXIT_FAILURE;
    setenv("SHUNT_WAIT", "sleep", 1); /* spinning would starve a guest's network stack */
    return argc > 1 && strcmp(argv[1], "serve") == 0 ? serve() : RUN_TESTS(argc, argv, tests, NULL);
}
