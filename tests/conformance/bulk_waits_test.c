/* Places where bulk could leave one end waiting for ever, or holding more than it should. */
#include <malloc.h>
#include <pthread.h>

#include "support/services/bulk_service.h"

static uint8_t zeros[9 * MIB];

static bulk_Load load_of(size_t size)
{
    return (bulk_Load){.data = shunt_bulk_of(zeros, size)};
}

/* Writes more than a client lands ahead, reads nothing, and ends. */
static void echo_stream_curtly(shunt_request *rq, void *state)
{
    bulk_Load load = load_of(5 * MIB);

    (void)state;
    CHECK_OK(bulk_Service_EchoStream_write(rq, &load));
    CHECK_OK(bulk_Service_EchoStream_write(rq, &load));
    shunt_request_finish(rq);
}

static void register_curt(shunt_server *serving)
{
    CHECK_OK(bulk_Service_register(
        serving, &(bulk_Service_handlers){.EchoStream = echo_stream_curtly}, NULL));
}

static void a_sender_hears_of_an_end_that_waits_for_bulk(void)
{
    static const size_t sizes[] = {100, MIB};
    const bulk_Load *message;

    needs_own_protocol("by gRPC, a status cannot pass the messages that wait before it");
    server = server_start(&(struct server_spec){.before_run = register_curt});
    client = client_open(server.address, NULL);
    for (size_t i = 0; i < 2; i++) {
        bulk_Load load = load_of(sizes[i]);
        shunt_status status;

        CHECK_OK(bulk_Service_EchoStream_open(client.call));
        while ((status = bulk_Service_EchoStream_send_wait(client.call, &load)) == SHUNT_OK)
            continue;
        CHECK_STATUS(status, SHUNT_END_OF_STREAM);
        CHECK_OK(bulk_Service_EchoStream_recv(client.call, &message));
        CHECK_OK(bulk_Service_EchoStream_recv(client.call, &message));
        CHECK_STATUS(bulk_Service_EchoStream_recv(client.call, &message), SHUNT_END_OF_STREAM);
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
    const bulk_Load *made;
    const bulk_Summary *summary;
    pthread_t thread;
    shunt_worker *worker;

    needs_detached_bulk();
    CHECK_OK(shunt_worker_new(NULL, &worker));
    bulk_service_begin_with(SHUNT_DELIVER_SIZES, NULL, SHUNT_CHANNEL_OPTIONS(.worker = worker));
    shunt_worker_free(worker);
    CHECK_OK(bulk_Service_Make(client.call, &(bulk_Order){.size = MIB, .seed = 3}, &made));
    CHECK_EQUAL(pthread_create(&thread, NULL, read_elsewhere, (void *)&made->data), 0);
    pthread_join(thread, NULL);

    struct client apart = client_open(server.address, NULL);
    CHECK_STATUS(bulk_Service_Inspect(apart.call, made, &summary), SHUNT_FAILED_PRECONDITION);
    CHECK_CONTAINS(shunt_call_error(apart.call), "share a worker");
    client_close(&apart);

    struct client beside =
        client_open(server.address, SHUNT_CHANNEL_OPTIONS(.worker = client.worker));
    CHECK_OK(bulk_Service_Inspect(beside.call, made, &summary));
    CHECK_EQUAL(summary->digest, load_digest(made));
    client_close(&beside);
    shunt_bulk_release(&made->data);
    finish();
}

static void a_slow_reader_of_frames_keeps_its_connection(void)
{
    const bulk_Order order = {.size = 2 * MIB, .count = 4};
    const bulk_Load *message;

    setenv("SHUNT_SHARE_MEMORY", "nobody", 1);
    bulk_service_begin_with(
        SHUNT_DELIVER_BYTES,
        &(struct server_spec){.options = SHUNT_SERVER_OPTIONS(.stall_timeout = 50 * SHUNT_MS)},
        NULL);
    CHECK_OK(bulk_Service_Download_open(client.call, &order));
    for (uint64_t i = 0; i < order.count; i++) {
        CHECK_OK(bulk_Service_Download_recv(client.call, &message));
        linger(NULL, i == 0 ? 200 * SHUNT_MS : 0);
    }
    CHECK_STATUS(bulk_Service_Download_recv(client.call, &message), SHUNT_END_OF_STREAM);
    finish();
}

static void one_message_at_a_time_may_pass_the_budget(void)
{
    const bulk_Order order = {.size = MIB};
    bulk_Load small = load_of(140 * KIB);
    struct async_call async_calls[2];

    needs_detached_bulk();
    bulk_service_begin_with(
        SHUNT_DELIVER_BYTES,
        &(struct server_spec){.options = SHUNT_SERVER_OPTIONS(.bulk_budget = 512 * KIB)}, NULL);

    struct client others[2];
    for (size_t i = 0; i < 2; i++) {
        others[i] = client_open(server.address, SHUNT_CHANNEL_OPTIONS(.worker = client.worker));
        async_call_start(&async_calls[i], others[i].channel, &bulk_Service_Hold_method, &order);
    }
    for (size_t i = 0; i < 2; i++) {
        AWAIT(client.worker, client_count(&client)->held == 1);
        check_inspect(client.call, &small);
        linger(client.worker, 50 * SHUNT_MS);
        CHECK_EQUAL(client_release(&client), 1);
    }
    for (size_t i = 0; i < 2; i++) {
        async_call_finish(&async_calls[i], SHUNT_OK);
        client_close(&others[i]);
    }
    finish();
}

static void a_worker_left_alone_does_not_pile_up_news_of_memory(void)
{
    bulk_Load load = load_of(MIB);

    if (IS_SANITIZED)
        test_skip("a sanitizer's heap cannot be measured");
    bulk_service_begin(SHUNT_DELIVER_BYTES);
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
