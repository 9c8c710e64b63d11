/*
 * Two guests with two rails: rxe0 on the fabric, which has the calls, and rxe1 on the other
 * network. With "serve" this is the server; the tests run on the client.
 */
#include <inttypes.h>
#include <unistd.h>

#include "rdma/gpus.h"
#include "rdma/provider.h"
#include "rdma/resources.h"
#include "rdma/shim/shim.h"

#define ADDRESS "rdma://10.77.0.1:7200"
#define INFINIBAND_ADDRESS "rdma://10.77.0.1:7201"
#define FIRST "rail rxe0:1 to 10.77.0.1: "
#define SECOND "rail rxe1:1 to 10.99.0.1: "

enum {
    SIZE = 16 << 20,
    SEED = 7
};

static uint8_t *pattern;

/*
 * On a bridge, which can lose its carrier and keep its routes, as when a cable is pulled.
 * Soft-RoCE's rdma_cm never works again once it has had no route.
 */
static void add_second_rail(int host)
{
    shell("ip address flush dev mgmt && ip link add second type bridge forward_delay 0 && "
          "ip link set mgmt master second && ip address add 10.99.0.%d/24 dev second && "
          "ip link set second up && rdma link add rxe1 type $RIG_PROVIDER netdev second",
          host);
}

/* ---- The server ---- */

static void inspect(shunt_request *rq, const bulk_Load *load, void *state)
{
    bulk_Summary summary = {.count = has_pattern(load->data.data, load->data.size, SEED),
                            .way = shunt_str_of(shunt_bulk_get_path(&load->data).way)};

    (void)state;
    bulk_Service_Inspect_reply(rq, &summary);
}

static void make(shunt_request *rq, const bulk_Order *order, void *state)
{
    (void)state;
    bulk_Service_Make_reply(rq, &(bulk_Load){.data = shunt_bulk_of(pattern, order->size)});
}

static int serve(void)
{
    bulk_Service_handlers handlers = {.Inspect = inspect, .Make = make};
    bool is_infiniband = !is_on_iwarp() && fork() == 0;
    shunt_server *made;

    shim_of(0)->settings.is_infiniband = is_infiniband;
    if (is_infiniband)
        setenv("SHUNT_DEVICES", "rxe0", 1);
    pattern = woven_on(SHUNT_HOST, SIZE, SEED);
    CHECK_OK(shunt_server_new(NULL, &made));
    CHECK_OK(bulk_Service_register(made, &handlers, NULL));
    CHECK_OK(shunt_server_listen(made, is_infiniband ? INFINIBAND_ADDRESS : ADDRESS));
    return shunt_server_run(made) == SHUNT_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* ---- The client ---- */

struct carried {
    uint64_t sent, received;
};

static struct carried carried_by(const char *rail)
{
    const char *line = strstr(client_explain(&client), rail);
    char *end;

    if (!line)
        return (struct carried){0};

    uint64_t sent = strtoull(strstr(line, ", ") + 2, &end, 10);
    return (struct carried){sent, strtoull(strstr(end, ", ") + 2, NULL, 10)};
}

static void connect_to(const char *address)
{
    pattern = woven_on(SHUNT_HOST, SIZE, SEED);
    client = client_open(address, SHUNT_CHANNEL_OPTIONS(.wait_for_ready = true));
}

static void disconnect(void)
{
    if (strstr(client_explain(&client), "frames"))
        test_fail(__FILE__, __LINE__, "%s", client_explain(&client));
    client_close(&client);
    shunt_mem_free(pattern);
}

static void check_summary(const bulk_Summary *summary)
{
    CHECK_EQUAL(summary->count, 1);
    CHECK_TEXT(summary->way.data, "rdma_read");
}

static void upload(const void *data, size_t size)
{
    const bulk_Summary *summary;

    CHECK_OK(bulk_Service_Inspect(client.call, &(bulk_Load){.data = shunt_bulk_of(data, size)},
                                  &summary));
    check_summary(summary);
}

static void each_rail_carries_its_share_of_a_value_each_way(void)
{
    const bulk_Load *made;
    char stats[4096];

    connect_to(ADDRESS);
    upload(pattern, SIZE);
    CHECK_OK(bulk_Service_Make(client.call, &(bulk_Order){.size = SIZE}, &made));
    CHECK(made->data.size == SIZE && has_pattern(made->data.data, SIZE, SEED));

    struct carried first = carried_by(FIRST "up"), second = carried_by(SECOND "up");
    printf("      rxe1 sent %" PRIu64 "%% and received %" PRIu64 "%%\n", 100 * second.sent / SIZE,
           100 * second.received / SIZE);
    CHECK(first.sent + second.sent == SIZE && first.received + second.received == SIZE);
    CHECK(first.sent >= SIZE * 3 / 10 && first.received >= SIZE * 3 / 10);
    CHECK(second.sent >= SIZE * 3 / 10 && second.received >= SIZE * 3 / 10);
    CHECK(is_on_iwarp() || device_counter("rxe1", "sent_pkts") >= SIZE * 3 / 10 / 1024);
    CHECK_EQUAL(shell_output(stats, sizeof stats, BUILD_FOLDER "/bin/shunt stats " ADDRESS), 0);
    CHECK_CONTAINS(stats, "rails on rxe1:1: 1 up, 0 down");
    disconnect();
}

static void on_inspected(shunt_call *call, shunt_status status, const bulk_Summary *summary,
                         void *ends)
{
    (void)call;
    CHECK_OK(status);
    check_summary(summary);
    ++*(unsigned *)ends;
}

static void check_cut(const char *cut, const char *mend)
{
    bulk_Load load = {.data = shunt_bulk_of(pattern, SIZE)};
    unsigned ends = 0;

    CHECK_OK(bulk_Service_Inspect_start(client.call, &load, on_inspected, &ends));
    AWAIT(client.worker, carried_by(SECOND).sent > 0);
    shell("%s", cut);
    CHECK_EQUAL(ends, 0);
    AWAIT(client.worker, ends == 1);
    shell("%s", mend);
    CHECK_CONTAINS(client_explain(&client), SECOND "down");
    CHECK_EQUAL(carried_by(FIRST).sent + carried_by(SECOND).sent, SIZE);

    uint64_t before = carried_by(SECOND).sent;
    AWAIT(client.worker, (upload(pattern, 100 * KIB), carried_by(SECOND "up").sent > before));
    disconnect();
}

static void a_rail_whose_port_goes_down_costs_only_its_pieces_and_comes_back(void)
{
    connect_to(ADDRESS);
    check_cut("ip link set mgmt down", "ip link set mgmt up");
}

static void a_rail_that_drops_everything_costs_only_its_pieces_and_comes_back(void)
{
    connect_to(ADDRESS);
    check_cut("tc qdisc add dev mgmt root netem loss 100%", "tc qdisc delete dev mgmt root");
}

/* The GPU's own NIC has a route to the server's one port, but is on another fabric. */
static void on_infiniband_a_rail_on_the_link_comes_before_a_nearer_one(void)
{
    needs_roce("the verbs shim runs over Soft-RoCE");
    gpus_open_or_skip(true);
    shim_of(0)->settings.is_infiniband = true;
    shell("ip route add 10.77.0.0/16 dev second");
    connect_to(INFINIBAND_ADDRESS);

    uint8_t *data = woven_on(SHUNT_CUDA(0), 100 * KIB, SEED);
    upload(data, 100 * KIB);
    CHECK_EQUAL(carried_by(FIRST).sent, 100 * KIB);
    CHECK(!strstr(client_explain(&client), "rail rxe1"));
    shunt_mem_free(data);
    disconnect();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(each_rail_carries_its_share_of_a_value_each_way),
        TEST(a_rail_whose_port_goes_down_costs_only_its_pieces_and_comes_back),
        TEST(a_rail_that_drops_everything_costs_only_its_pieces_and_comes_back),
        TEST(on_infiniband_a_rail_on_the_link_comes_before_a_nearer_one),
    };
    bool is_server = argc > 1 && strcmp(argv[1], "serve") == 0;

    if (!is_in_rig("two"))
        return EXIT_FAILURE;
    setenv("SHUNT_WAIT", "sleep", 1); /* spinning would starve a guest's network stack */
    setenv("SHUNT_RDMA_TIMEOUT", "1s", 1);
    add_second_rail(is_server ? 1 : 2);
    return is_server ? serve() : RUN_TESTS(argc, argv, tests, NULL);
}
