/* Places where bulk could leave one end waiting for ever, or holding more than it should. */
#include <malloc.h>
#include <pthread.h>

#include "support/services/wharf.h"

static uint8_t zeros[9 * MIB];

static wharf_Load load_of(size_t size)
{
    return (wharf_Load){.data = shunt_bulk_of(zeros, size)};
}

/* Writes more than a client lands ahead, reads nothing, and ends. */
static void bounce_curtly(shunt_request *rq, void *state)
{
    wharf_Load load = load_of(5 * MIB);

    (void)state;
    CHECK_OK(wharf_Wharf_Bounce_write(rq, &load));
    CHECK_OK(wharf_Wharf_Bounce_write(rq, &load));
    shunt_request_finish(rq);
}

static void register_curt(shunt_server *serving)
{
    CHECK_OK(wharf_Wharf_register(serving, &(wharf_Wharf_handlers){.Bounce = bounce_curtly}, NULL));
}

static void a_sender_hears_of_an_end_that_waits_for_bulk(void)
{
    static const size_t sizes[] = {100, MIB};
    const wharf_Load *message;

    server = server_start(&(struct server_spec){.before_run = register_curt});
    client = client_open(server.address, NULL);
    for (size_t i = 0; i < 2; i++) {
        wharf_Load load = load_of(sizes[i]);
        shunt_status status;

        CHECK_OK(wharf_Wharf_Bounce_open(client.call));
        while ((status = wharf_Wharf_Bounce_send_wait(client.call, &load)) == SHUNT_OK)
            continue;
        CHECK_STATUS(status, SHUNT_END_OF_STREAM);
        CHECK_OK(wharf_Wharf_Bounce_recv(client.call, &message));
        CHECK_OK(wharf_Wharf_Bounce_recv(client.call, &message));
        CHECK_STATUS(wharf_Wharf_Bounce_recv(client.call, &message), SHUNT_END_OF_STREAM);
    }
    finish();
}

static void *read_elsewhere(void *value)
{
    CHECK_STATUS(shunt_bulk_read(value, 0, shunt_bulk_of(zeros, 1)), SHUNT_FAILED_PRECONDITION);
    CHECK_CONTAINS(shunt_last_error(), "only the thread that received");
    return NULL;
}

static void a_wait_that_nobody_could_end_is_refused(void)
{
    const wharf_Load *made;
    const wharf_Receipt *receipt;
    pthread_t thread;

    wharf_begin(SHUNT_DELIVER_SIZES);
    CHECK_OK(wharf_Wharf_Make(client.call, &(wharf_Order){.size = MIB, .seed = 3}, &made));
    CHECK_EQUAL(pthread_create(&thread, NULL, read_elsewhere, (void *)&made->data), 0);
    pthread_join(thread, NULL);

    struct client apart = client_open(server.address, NULL);
    CHECK_STATUS(wharf_Wharf_Inspect(apart.call, made, &receipt), SHUNT_FAILED_PRECONDITION);
    CHECK_CONTAINS(shunt_call_error(apart.call), "share a worker");
    client_close(&apart);

    struct client beside =
        client_open(server.address, SHUNT_CHANNEL_OPTIONS(.worker = client.worker));
    CHECK_OK(wharf_Wharf_Inspect(beside.call, made, &receipt));
    CHECK_EQUAL(receipt->digest, load_digest(made));
    client_close(&beside);
    shunt_bulk_release(&made->data);
    finish();
}

static void a_slow_reader_of_frames_keeps_its_connection(void)
{
    const wharf_Order order = {.size = 2 * MIB, .count = 4};
    const wharf_Load *message;

    setenv("SHUNT_SHARE_MEMORY", "nobody", 1);
    wharf_begin_with(
        SHUNT_DELIVER_BYTES,
        &(struct server_spec){.options = SHUNT_SERVER_OPTIONS(.stall_timeout = 50 * SHUNT_MS)},
        NULL);
    CHECK_OK(wharf_Wharf_Pour_open(client.call, &order));
    for (uint64_t i = 0; i < order.count; i++) {
        CHECK_OK(wharf_Wharf_Pour_recv(client.call, &message));
        linger(NULL, i == 0 ? 200 * SHUNT_MS : 0);
    }
    CHECK_STATUS(wharf_Wharf_Pour_recv(client.call, &message), SHUNT_END_OF_STREAM);
    finish();
}

static void one_message_at_a_time_may_pass_the_budget(void)
{
    const wharf_Order order = {.size = MIB};
    wharf_Load small = load_of(140 * KIB);
    struct shipment shipments[2];

    wharf_begin_with(
        SHUNT_DELIVER_BYTES,
        &(struct server_spec){.options = SHUNT_SERVER_OPTIONS(.bulk_budget = 512 * KIB)}, NULL);

    struct client others[2];
    for (size_t i = 0; i < 2; i++) {
        others[i] = client_open(server.address, SHUNT_CHANNEL_OPTIONS(.worker = client.worker));
        shipment_start(&shipments[i], others[i].channel, &wharf_Wharf_Hold_method, &order);
    }
    for (size_t i = 0; i < 2; i++) {
        AWAIT(client.worker, client_count(&client)->held == 1);
        check_inspect(client.call, &small);
        linger(client.worker, 50 * SHUNT_MS);
        CHECK_EQUAL(client_release(&client), 1);
    }
    for (size_t i = 0; i < 2; i++) {
        shipment_finish(&shipments[i], SHUNT_OK);
        client_close(&others[i]);
    }
    finish();
}

static void a_worker_left_alone_does_not_pile_up_news_of_memory(void)
{
    wharf_Load load = load_of(MIB);

    if (IS_SANITIZED)
        test_skip("a sanitizer's heap cannot be measured");
    wharf_begin(SHUNT_DELIVER_BYTES);
    CHECK_OK(shunt_mem_register(zeros, MIB));
    check_inspect(client.call, &load);

    size_t before = mallinfo2().uordblks;
    for (int i = 0; i < 50000; i++)
        shunt_mem_release(zeros);
    CHECK(mallinfo2().uordblks - before < MIB);
    CHECK_OK(shunt_mem_unregister(zeros));
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_sender_hears_of_an_end_that_waits_for_bulk),
        TEST(a_wait_that_nobody_could_end_is_refused),
        TEST(a_slow_reader_of_frames_keeps_its_connection),
        TEST(one_message_at_a_time_may_pass_the_budget),
        TEST(a_worker_left_alone_does_not_pile_up_news_of_memory),
    };

    return RUN_TESTS(argc, argv, tests, conformance_lanes());
}
