/* Bulk while connections come and go: parked and resent calls, drains, and peers that stall. */
#include <stdio.h>

#include "support/services/bulk_service.h"

static bulk_Order order_of(uint32_t number)
{
    return (bulk_Order){.size = large_size() >> number,
                        .seed = number,
                        .memory = (bulk_Memory)(number % 3),
                        .segments = number % 2 * 40};
}

static void calls_may_start_before_the_connection_is_up(void)
{
    struct async_call async_calls[6];

    FOR_EACH_DELIVERY (delivery) {
        server = bulk_service_start(
            delivery,
            &(struct server_spec){.options = SHUNT_SERVER_OPTIONS(.max_calls_per_connection = 2)});
        CHECK_OK(shunt_channel_new(server.address, NULL, &client.channel));
        client.call = shunt_call_new(client.channel);
        for (uint32_t i = 0; i < 6; i++) {
            bulk_Order order = order_of(i == 5 ? 14 : i);

            async_call_start(&async_calls[i], client.channel, &bulk_Service_Inspect_method, &order);
        }
        shunt_call_cancel(async_calls[3].call);
        for (size_t i = 0; i < 6; i++)
            async_call_finish(&async_calls[i], i == 3 ? SHUNT_CANCELLED : SHUNT_OK);
        finish();
    }
}

static void an_idempotent_call_takes_its_bulk_to_the_next_server(void)
{
    struct async_call plain, idempotent[3];
    char addresses[420];

    FOR_EACH_DELIVERY (delivery) {
        struct server servers[2] = {bulk_service_start(delivery, NULL),
                                    bulk_service_start(delivery, NULL)};
        const char *second = strstr(servers[1].address, "://") + 3;
        bulk_Order order = order_of(1);

        snprintf(addresses, sizeof addresses, "%s,%s", servers[0].address, second);
        client = client_open(addresses, NULL);

        size_t first = client_describe(&client, "pid")->number == (uint64_t)servers[0].pid ? 0 : 1;
        shared_counts->arrived = 0;
        async_call_start(&plain, client.channel, &bulk_Service_Hold_method, &order);
        for (uint32_t i = 0; i < 3; i++) {
            order = order_of(i);
            if (i == 2) { /* the last is cut off before it has arrived */
                AWAIT(client.worker, shared_counts->arrived == 3);
                server_freeze(&servers[first]);
            }
            async_call_start(&idempotent[i], client.channel, &bulk_Service_HoldIdempotent_method,
                             &order);
        }
        shunt_worker_progress(client.worker);
        server_kill(&servers[first]);
        server = servers[1 - first];
        async_call_finish(&plain, SHUNT_UNAVAILABLE);
        AWAIT(client.worker, shared_counts->arrived == 6);
        CHECK_EQUAL(client_release(&client), 3);
        for (size_t i = 0; i < 3; i++)
            async_call_finish(&idempotent[i], SHUNT_OK);
        finish();
    }
}

static void a_drain_lets_a_request_arrive(void)
{
    struct async_call async_call;
    bulk_Order order = order_of(0);

    FOR_EACH_DELIVERY (delivery) {
        bulk_service_begin_with(delivery, &(struct server_spec){.drain_timeout = SHUNT_FOREVER},
                                NULL);
        async_call_start(&async_call, client.channel, &bulk_Service_Inspect_method, &order);

        /* Once this has come back, the server has seen the start of the other. */
        client_check_echo(&client, 1);
        server_drain(&server);
        linger(NULL, 10 * SHUNT_MS);
        async_call_finish(&async_call, SHUNT_OK);
        client_close(&client);
        server_await_exit(&server);
    }
}

static void a_drain_waits_for_a_reply_to_be_read(void)
{
    bulk_Order order = order_of(0);
    const bulk_Load *made;

    bulk_service_begin_with(SHUNT_DELIVER_SIZES,
                            &(struct server_spec){.drain_timeout = SHUNT_FOREVER}, NULL);
    CHECK_OK(bulk_Service_Make(client.call, &order, &made));
    server_drain(&server);
    AWAIT(client.worker, shunt_channel_get_state(client.channel) != SHUNT_CHANNEL_READY);
    linger(client.worker, 10 * SHUNT_MS);
    CHECK(value_holds(&made->data, order.seed));
    shunt_bulk_release(&made->data);
    AWAIT(client.worker, shared_counts->live == 0);
    server_await_exit(&server);
    client_close(&client);
}

static void a_drain_gives_up_on_a_reply_that_is_never_read(void)
{
    bulk_Order order = order_of(0);
    const bulk_Load *made;
    uint8_t byte;

    needs_detached_bulk();
    bulk_service_begin_with(SHUNT_DELIVER_SIZES,
                            &(struct server_spec){.drain_timeout = 20 * SHUNT_MS}, NULL);
    CHECK_OK(bulk_Service_Make(client.call, &order, &made));
    server_drain(&server);
    server_await_exit(&server);
    CHECK_EQUAL(shared_counts->live, 0);
    CHECK_STATUS(shunt_bulk_read(&made->data, 0, shunt_bulk_of(&byte, 1)), SHUNT_UNAVAILABLE);
    client_close(&client);
}

static void a_frozen_receiver_does_not_hold_up_a_deadline(void)
{
    FOR_EACH_DELIVERY (delivery) {
        bulk_service_begin(delivery);
        FOR_EACH_MEMORY (memory) {
            bulk_Order order = {.stage = bulk_Stage_AFTER_READING};
            struct test_buffer buffer = test_buffer_new(memory, large_size(), 0, 0);
            shunt_call *call = shunt_call_new(client.channel);

            shunt_call_set_timeout(call, 15 * SHUNT_MS);
            CHECK_OK(bulk_Service_Take_start(
                call, &(bulk_Load){.data = buffer.bulk, .order = &order}, NULL, NULL));
            shunt_worker_progress(client.worker);
            linger(NULL, SHUNT_MS); /* the server asks for a piece */
            server_freeze(&server);
            CHECK_STATUS(shunt_call_wait(call), SHUNT_DEADLINE_EXCEEDED);
            test_buffer_free(&buffer);
            server_thaw(&server);
            client_check_echo(&client, 1);
            AWAIT(client.worker, shared_counts->live == 0);
            shunt_call_free(call);
        }
        finish();
    }
}

/* The receiver gets its ticket, but the news of the cancel is stuck behind a full lane. */
static void cancel_behind_a_backlog(bulk_Memory memory)
{
    bulk_Order order = {.size = 140 * KIB, .memory = memory, .stage = bulk_Stage_AFTER_READING};
    probe_Order backlog = {.data = pattern_new(0, large_size())};
    struct async_call async_call;

    async_call_start(&async_call, client.channel, &bulk_Service_Take_method, &order);
    shunt_worker_progress(client.worker);
    linger(NULL, 5 * SHUNT_MS); /* the server asks for the bulk */
    server_freeze(&server);
    linger(client.worker, SHUNT_MS);
    CHECK_OK(probe_Probe_Echo_start(client.call, &backlog, NULL, NULL));
    linger(client.worker, SHUNT_MS);
    shunt_call_cancel(async_call.call);
    CHECK_STATUS(shunt_call_wait(async_call.call), SHUNT_CANCELLED);
    server_thaw(&server);
    linger(NULL, 5 * SHUNT_MS);
    CHECK_OK(shunt_call_wait(client.call));
    client_check_echo(&client, 1);
    AWAIT(client.worker, shared_counts->live == 0);
    async_call_finish(&async_call, SHUNT_CANCELLED);
    pattern_free(backlog.data);
}

static void a_ticket_is_void_before_its_holder_hears_of_the_cancel(void)
{
    FOR_EACH_DELIVERY (delivery) {
        bulk_service_begin(delivery);
        FOR_EACH_MEMORY (memory)
            cancel_behind_a_backlog(memory);
        finish();
    }
}

static void a_value_outlasts_its_channel(void)
{
    bulk_Order order = {.size = large_size(), .memory = bulk_Memory_SHARED};
    const bulk_Load *made;
    const void *view = NULL;
    uint8_t byte;

    needs_detached_bulk();
    FOR_EACH_DELIVERY (delivery) {
        bulk_service_begin(delivery);
        made = check_make(client.call, &order);

        bool has_view = shunt_bulk_map(&made->data, &view) == SHUNT_OK;
        CHECK(has_view || delivery == SHUNT_DELIVER_SIZES);
        shunt_channel_close(client.channel);
        AWAIT(NULL, shared_counts->live == 0);
        server_stop(&server);

        shunt_status status = shunt_bulk_read(&made->data, 0, shunt_bulk_of(&byte, 1));
        if (delivery == SHUNT_DELIVER_BYTES)
            CHECK(status == SHUNT_OK && has_pattern(view, order.size, 0));
        else
            CHECK(status != SHUNT_OK && (!has_view || is_poisoned(view, order.size)));
        shunt_call_free(client.call);
    }
}

static void delivery_is_set_only_for_a_served_method_and_in_time(void)
{
    shunt_server *own;
    shunt_worker *worker;

    shared_counts_open();
    CHECK_OK(shunt_worker_new(NULL, &worker));
    CHECK_OK(shunt_server_new(SHUNT_SERVER_OPTIONS(.worker = worker), &own));
    CHECK_STATUS(shunt_server_set_delivery(own, "bulk.Service/Take", SHUNT_DELIVER_SIZES),
                 SHUNT_NOT_FOUND);
    CHECK_CONTAINS(shunt_last_error(), "bulk.Service/Take");
    bulk_service_register(own, SHUNT_DELIVER_SIZES);
    CHECK_OK(shunt_server_listen(own, lane_address()));

    /* The two ends may be in one process, and on one worker. */
    client = client_open(shunt_server_address(own, 0), SHUNT_CHANNEL_OPTIONS(.worker = worker));
    FOR_EACH_MEMORY (memory) {
        struct test_buffer buffer = test_buffer_new(memory, large_size(), 3, 0);

        check_echo(client.call, &(bulk_Load){.data = buffer.bulk});
        test_buffer_free(&buffer);
    }
    CHECK_STATUS(shunt_server_set_delivery(own, "bulk.Service/Take", SHUNT_DELIVER_BYTES),
                 SHUNT_FAILED_PRECONDITION);
    client_close(&client);
    shunt_server_free(own);
    shunt_worker_free(worker);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(calls_may_start_before_the_connection_is_up),
        TEST(an_idempotent_call_takes_its_bulk_to_the_next_server),
        TEST(a_drain_lets_a_request_arrive),
        TEST(a_drain_waits_for_a_reply_to_be_read),
        TEST(a_drain_gives_up_on_a_reply_that_is_never_read),
        TEST(a_frozen_receiver_does_not_hold_up_a_deadline),
        TEST(a_ticket_is_void_before_its_holder_hears_of_the_cancel),
        TEST(a_value_outlasts_its_channel),
        TEST(delivery_is_set_only_for_a_served_method_and_in_time),
    };
    return RUN_TESTS(argc, argv, tests, conformance_lanes());
}
