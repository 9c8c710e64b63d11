/* What a warm transfer costs, counted by the verbs shim, since a software device's times say
 * nothing. */
#include <infiniband/verbs.h>
#include <unistd.h>

#include "rdma/gpus.h"
#include "rdma/provider.h"
#include "rdma/resources.h"
#include "rdma/shim/shim.h"

enum {
    SIZE = 64 << 10,
    BANDWIDTH_DELAY = 1000000, /* bytes, at 400 Gb/s and 20 us */
    PROBE_MAX = 4096,          /* what a new QP reads, to try its MTU */
    FOR_EVER_MS = 1000000,
};

#define SETTLING (300 * SHUNT_MS)

static struct shim_counts *own, *servers;

static void begin_under(const char *profile, const char *sharing)
{
    needs_roce("the verbs shim runs over Soft-RoCE");
    shim_use(profile);
    setenv("SHUNT_SHARE_MEMORY", sharing, 1);
    setenv("SHUNT_DEVICES", "rxe0", 0);
    setenv("SHUNT_WAIT", "sleep", 1);
    bulk_service_begin_with(SHUNT_DELIVER_BYTES,
                            &(struct server_spec){.address = "rdma://10.77.0.1:0"}, NULL);
    own = &shim_of(0)->counts;
    servers = &shim_of(server.pid)->counts;
}

/* Only those of bulk have this flag. */
static uint64_t registrations(const struct shim_counts *counts)
{
    return shim_registrations_with(counts, IBV_ACCESS_RELAXED_ORDERING);
}

/* ---- One call at a time, step by step ---- */

struct transfer {
    shunt_call *call;
    bulk_Load load;
    unsigned ends;
};

static void on_inspected(shunt_call *call, shunt_status status, const bulk_Summary *summary,
                         void *arg)
{
    struct transfer *transfer = arg;

    (void)call;
    CHECK_OK(status);
    CHECK_TEXT(summary->way.data, "rdma_read");
    transfer->ends++;
}

static void start(struct transfer *transfer, shunt_bulk value)
{
    *transfer = (struct transfer){.load.data = value};
    transfer->call = shunt_call_new(client.channel);
    CHECK(transfer->call);
    CHECK_OK(bulk_Service_Inspect_start(transfer->call, &transfer->load, on_inspected, transfer));
}

static void await_end(struct transfer *transfer)
{
    AWAIT(client.worker, transfer->ends);
    shunt_call_free(transfer->call);
}

static struct test_buffer warm_up(bulk_Memory memory, size_t size)
{
    struct test_buffer buffer = test_buffer_new(memory, size, 0, 1);

    for (int i = 0; i < 2; i++)
        CHECK_TEXT(check_inspect(client.call, &(bulk_Load){.data = buffer.bulk})->way.data,
                   "rdma_read");
    return buffer;
}

/*
 * Only one end runs at a time: the client, the server, and the client again. So the server has no
 * more than the message and what came with it, and its READ, before it answers.
 */
static void check_three_trips(void)
{
    struct test_buffer buffer = warm_up(bulk_Memory_REGISTERED, SIZE);
    uint64_t reads = servers->reads;
    struct transfer transfer;

    server_freeze(&server);
    start(&transfer, buffer.bulk);
    linger(client.worker, SETTLING);
    server_thaw(&server);
    AWAIT(NULL, servers->reads > reads && servers->devices[0].read_bytes_outstanding == 0);
    linger(NULL, 3 * SETTLING);
    server_freeze(&server);
    await_end(&transfer);
    server_thaw(&server);
    CHECK_EQUAL(servers->reads, reads + 1);
    test_buffer_free(&buffer);
    finish();
}

static void a_value_lands_in_three_trips_through_a_window(void)
{
    begin_under("mlx5", "same-user");
    check_three_trips();
    CHECK(own->binds > 0);
}

static void a_value_lands_in_three_trips_through_a_registration(void)
{
    begin_under("rxe", "same-user");
    check_three_trips();
}

static void a_value_lands_in_three_trips_through_a_lasting_key(void)
{
    begin_under("mlx5", "anyone");
    check_three_trips();
    CHECK_EQUAL(own->binds, 0);
}

static void check_worker_runs_while_held_up(const struct transfer *transfer)
{
    AWAIT(client.worker, own->delayed > 0);
    client_check_echo(&client, 10);
    linger(client.worker, SETTLING);
    CHECK(own->delayed > 0 && transfer->ends == 0);
    shim_of(0)->settings.window_delay_ms = 0;
}

/* The call, though answered, does not give its memory back while a key to that is good. */
static void a_worker_waits_for_no_bind_and_no_invalidation(void)
{
    struct transfer transfer;

    begin_under("mlx5", "same-user");

    struct test_buffer buffer = warm_up(bulk_Memory_REGISTERED, SIZE);
    shim_of(0)->settings.window_delay_ms = FOR_EVER_MS;
    start(&transfer, buffer.bulk);
    check_worker_runs_while_held_up(&transfer);
    await_end(&transfer);

    server_freeze(&server);
    start(&transfer, buffer.bulk);
    linger(client.worker, SETTLING);
    shim_of(0)->settings.window_delay_ms = FOR_EVER_MS;
    server_thaw(&server);
    check_worker_runs_while_held_up(&transfer);
    await_end(&transfer);
    CHECK(own->yields == 0 && own->window_frees == 0 && own->invalidations == own->binds);
    test_buffer_free(&buffer);
    finish();
}

/* ---- Registrations ---- */

static void on_read(shunt_status status, void *ends)
{
    CHECK_OK(status);
    ++*(unsigned *)ends;
}

/* Sends from one buffer while it reads into the other. */
static void go_both_ways(shunt_bulk from, shunt_bulk into)
{
    const bulk_Load *made;
    struct transfer transfer;
    unsigned reads = 0;

    shunt_call_set_delivery(client.call, SHUNT_DELIVER_SIZES);
    CHECK_OK(bulk_Service_Make(client.call, &(bulk_Order){.size = into.size, .seed = 2}, &made));
    CHECK_OK(shunt_bulk_read_start(&made->data, 0, into, on_read, &reads));
    start(&transfer, from);
    await_end(&transfer);
    AWAIT(client.worker, reads == 1);
    CHECK(is_woven_anywhere(into.data, into.size, 2));
}

/* How many a warm exchange makes at the client. */
static uint64_t count_registrations(shunt_device device, size_t size)
{
    uint8_t *from = woven_on(device, size, 1), *into = woven_on(device, size, 0);

    go_both_ways(shunt_bulk_of(from, size), shunt_bulk_of(into, size));

    uint64_t before = registrations(own);
    CHECK(before >= 2);
    go_both_ways(shunt_bulk_of(from, size), shunt_bulk_of(into, size));
    shunt_mem_free(from);
    shunt_mem_free(into);
    return registrations(own) - before;
}

static void windows_take_no_registration_in_duplex_traffic(void)
{
    begin_under("mlx5", "same-user");
    CHECK_EQUAL(count_registrations(SHUNT_HOST, 3 * MIB), 0);
    CHECK_EQUAL(shim_registrations_with(own, IBV_ACCESS_REMOTE_READ), 1); /* the MTU probe's page */
    finish();
}

static void a_lasting_key_takes_no_registration_on_a_nic_without_windows(void)
{
    begin_under("irdma", "anyone");
    CHECK_EQUAL(count_registrations(SHUNT_HOST, 3 * MIB), 0);
    finish();
}

static void a_lasting_key_takes_no_registration_of_a_dmabuf(void)
{
    setenv("STANDIN_CUDA_DMABUF", "1", 1);
    gpus_open_or_skip(false);
    begin_under("mlx5", "anyone");
    CHECK_EQUAL(count_registrations(SHUNT_CUDA(1), 3 * MIB), 0);
    CHECK(own->dmabuf_registrations >= 2);
    CHECK(!strstr(client_explain(&client), "staged"));
    finish();
}

/* One page of each allocation in turn, as a layer's keys and values lie. */
static void pages_of_many_gpu_allocations_take_few_pieces_and_no_registration(void)
{
    enum {
        POOLS = 160,
        PAGES = 2048,
        PAGE = 1024,
        POOL_SIZE = 16 * PAGE
    };
    static shunt_segment pages[PAGES];
    uint8_t *pools[POOLS];
    uint64_t sends = 0;

    setenv("STANDIN_CUDA_DMABUF", "1", 1);
    gpus_open_or_skip(false);
    begin_under("mlx5", "anyone");
    for (size_t i = 0; i < POOLS; i++)
        pools[i] = woven_on(SHUNT_CUDA(1), POOL_SIZE, i);
    for (size_t i = 0; i < PAGES; i++)
        pages[i] = (shunt_segment){pools[i % POOLS] + i / POOLS * PAGE, PAGE};
    for (int pass = 0; pass < 2; pass++) {
        struct transfer transfer;

        sends = own->sends;
        start(&transfer, shunt_bulk_of_segments(pages, PAGES));
        await_end(&transfer);
        CHECK_EQUAL(own->dmabuf_registrations, POOLS);
    }
    CHECK(own->sends - sends <= 64); /* a grant for each piece, and credits */
    for (size_t i = 0; i < POOLS; i++)
        shunt_mem_free(pools[i]);
    finish();
}

static void by_default_a_nic_without_windows_registers_each_piece_and_says_so(void)
{
    begin_under("bnxt_re", "same-user");
    CHECK_EQUAL(count_registrations(SHUNT_HOST, 3 * MIB), 3);
    CHECK_CONTAINS(client_explain(&client), "each piece is registered anew");
    finish();
}

static void a_middling_plain_value_takes_no_registration(void)
{
    begin_under("mlx5", "same-user");

    struct test_buffer from = test_buffer_new(bulk_Memory_PLAIN, 200 * KIB, 300, 1);
    struct test_buffer into = test_buffer_blank(bulk_Memory_PLAIN, 200 * KIB, 0, 0);
    for (int i = 0; i < 5; i++)
        go_both_ways(from.bulk, into.bulk);
    CHECK(registrations(own) <= 4); /* bounce buffers: for three pieces out, and one in */
    test_buffer_free(&from);
    test_buffer_free(&into);
    finish();
}

static void pages_all_over_a_large_pool_take_few_registrations(void)
{
    shunt_segment pages[64];
    void *pool;

    begin_under("mlx5", "same-user");
    CHECK_OK(shunt_mem_alloc(SHUNT_HOST, 128 * MIB, &pool));
    for (size_t i = 0; i < 64; i++)
        pages[i] = (shunt_segment){(uint8_t *)pool + i * 2 * MIB, 4 * KIB};
    for (int pass = 0; pass < 2; pass++) {
        check_inspect(client.call, &(bulk_Load){.data = shunt_bulk_of_segments(pages, 64)});
        CHECK_EQUAL(registrations(own), 16);
    }
    shunt_mem_free(pool);
    finish();
}

/* The worker is told of only so many regions between two of its rounds. */
static void a_lasting_key_ends_with_its_region_however_many_went_before(void)
{
    begin_under("irdma", "anyone");

    struct test_buffer busy = warm_up(bulk_Memory_REGISTERED, SIZE);
    struct test_buffer last = warm_up(bulk_Memory_REGISTERED, SIZE);
    uint64_t before = own->deregistrations;
    for (int i = 0; i < 5000; i++)
        shunt_mem_release(busy.bulk.data);
    test_buffer_free(&last);
    AWAIT(client.worker, own->deregistrations == before + 2);
    test_buffer_free(&busy);
    finish();
}

static void relaxed_ordering_can_be_turned_off(void)
{
    setenv("SHUNT_RDMA_RELAXED_ORDERING", "no", 1);
    begin_under("mlx5", "same-user");

    struct test_buffer buffer = warm_up(bulk_Memory_REGISTERED, SIZE);
    CHECK(registrations(own) == 0 && registrations(servers) == 0 && own->binds > 0);
    test_buffer_free(&buffer);
    finish();
}

/* ---- Depth ---- */

static void each_rail_of_400_gbps_gets_two_qps_and_bytes_enough_to_fill_it(void)
{
    shim_of(0)->settings.gbps[0] = shim_of(0)->settings.gbps[1] = 400;
    setenv("SHUNT_DEVICES", "rxe0,rxe1", 1);
    begin_under("mlx5", "same-user");

    uint64_t qps = own->qps;
    struct test_buffer buffer = test_buffer_new(bulk_Memory_REGISTERED, 16 * MIB, 0, 1);
    check_inspect(client.call, &(bulk_Load){.data = buffer.bulk});
    CHECK_EQUAL(own->qps, qps + 4);
    for (int rail = 0; rail < 2; rail++)
        CHECK(servers->devices[rail].most_read_bytes_outstanding >= 2 * BANDWIDTH_DELAY);
    test_buffer_free(&buffer);
    finish();
}

static void a_far_slower_port_is_left_out(void)
{
    shim_of(0)->settings.gbps[0] = 25;
    shim_of(0)->settings.gbps[1] = 200;
    setenv("SHUNT_DEVICES", "rxe0,rxe1", 1);
    begin_under("mlx5", "same-user");

    struct test_buffer buffer = warm_up(bulk_Memory_REGISTERED, 2 * MIB);
    CHECK(servers->devices[0].read_bytes <= PROBE_MAX && servers->devices[1].read_bytes >= 4 * MIB);
    test_buffer_free(&buffer);
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_value_lands_in_three_trips_through_a_window),
        TEST(a_value_lands_in_three_trips_through_a_registration),
        TEST(a_value_lands_in_three_trips_through_a_lasting_key),
        TEST(a_worker_waits_for_no_bind_and_no_invalidation),
        TEST(windows_take_no_registration_in_duplex_traffic),
        TEST(a_lasting_key_takes_no_registration_on_a_nic_without_windows),
        TEST(a_lasting_key_takes_no_registration_of_a_dmabuf),
        TEST(pages_of_many_gpu_allocations_take_few_pieces_and_no_registration),
        TEST(by_default_a_nic_without_windows_registers_each_piece_and_says_so),
        TEST(a_middling_plain_value_takes_no_registration),
        TEST(pages_all_over_a_large_pool_take_few_registrations),
        TEST(a_lasting_key_ends_with_its_region_however_many_went_before),
        TEST(relaxed_ordering_can_be_turned_off),
        TEST(each_rail_of_400_gbps_gets_two_qps_and_bytes_enough_to_fill_it),
        TEST(a_far_slower_port_is_left_out),
    };

    return is_in_rig("one") ? RUN_TESTS(argc, argv, tests, NULL) : EXIT_FAILURE;
}
