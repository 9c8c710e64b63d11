/* Bulk in the messages of streams: who may reuse which memory when, and who waits for whom. */
#include <pthread.h>

#include "support/services/bulk_service.h"

static const char *const modes[] = {"callback", "thread"};

static bulk_Order order_of(bulk_Memory memory)
{
    return (bulk_Order){.size = large_size() / 4, .count = 12, .memory = memory};
}

/* Runs `check` with each delivery and each form of the server's handlers. */
static void in_every_setting(void (*check)(const bulk_Order *order),
                             const shunt_channel_options *options)
{
    FOR_EACH_DELIVERY (delivery) {
        bulk_service_begin_with(delivery, NULL, options);
        for (unsigned i = 0; i < 2; i++) {
            bulk_Order order = order_of((bulk_Memory)((i + 2 * delivery) % 3));

            set_stream_mode(client.call, modes[i]);
            check(&order);
        }
        client_check_echo(&client, 1);
        AWAIT(client.worker, shared_counts->live == 0);
        checked_reads_verify();
        finish();
    }
}

/* ---- Blocking clients ---- */

static void download_waiting(const bulk_Order *order)
{
    struct sink sink = {0};
    const bulk_Load *message;

    CHECK_OK(bulk_Service_Download_open(client.call, order));
    while (sink.count < order->count) {
        CHECK_OK(bulk_Service_Download_recv(client.call, &message));
        sink_take_waiting(&sink, message);
    }
    CHECK_STATUS(bulk_Service_Download_recv(client.call, &message), SHUNT_END_OF_STREAM);
}

static shunt_status send_upload_waiting(void *call, const bulk_Load *message)
{
    return bulk_Service_Upload_send_wait(call, message);
}

static void upload_waiting(const bulk_Order *order)
{
    struct stream_sender sender = stream_sender_new(order);
    const bulk_Summary *summary;

    CHECK_OK(bulk_Service_Upload_open(client.call));
    CHECK_OK(stream_sender_push_waiting(&sender, send_upload_waiting, client.call));
    stream_sender_free(&sender);
    CHECK_OK(bulk_Service_Upload_finish(client.call, &summary));
    CHECK_EQUAL(summary->count, order->count);
}

static void a_server_stream_is_read_by_blocking(void)
{
    in_every_setting(download_waiting, NULL);
}

static void a_client_stream_is_sent_by_blocking(void)
{
    in_every_setting(upload_waiting, NULL);
}

static shunt_status echo_stream_waiting(void *call, const bulk_Load *message)
{
    return bulk_Service_EchoStream_send_wait(call, message);
}

static void *send_on_thread(void *order)
{
    struct stream_sender sender = stream_sender_new(order);

    CHECK_OK(stream_sender_push_waiting(&sender, echo_stream_waiting, client.call));
    stream_sender_free(&sender);
    shunt_call_close_send(client.call);
    return NULL;
}

static void converse_on_two_threads(const bulk_Order *order)
{
    struct sink sink = {0};
    const bulk_Load *message;
    pthread_t sender;

    CHECK_OK(bulk_Service_EchoStream_open(client.call));
    CHECK_EQUAL(pthread_create(&sender, NULL, send_on_thread, (void *)order), 0);
    while (sink.count < order->count) {
        CHECK_OK(bulk_Service_EchoStream_recv(client.call, &message));
        sink_take_waiting(&sink, message);
    }
    CHECK_STATUS(bulk_Service_EchoStream_recv(client.call, &message), SHUNT_END_OF_STREAM);
    pthread_join(sender, NULL);
    download_waiting(order);
    upload_waiting(order);
}

static void one_thread_sends_while_another_receives(void)
{
    in_every_setting(converse_on_two_threads, SHUNT_CHANNEL_OPTIONS(.background = true));
}

/* ---- Clients that run on callbacks ---- */

struct flow {
    shunt_call *call;
    struct stream_sender sender;
    struct sink sink;
    uint64_t pause_at, uploaded;
    bool is_closed;
    unsigned ends;
    shunt_status status;
};

static shunt_status send_now(void *call, const bulk_Load *message)
{
    bool is_echo_stream = strstr(shunt_call_method(call), "EchoStream");

    return (is_echo_stream ? bulk_Service_EchoStream_send : bulk_Service_Upload_send)(call,
                                                                                      message);
}

static void send_more(shunt_call *call, void *arg)
{
    struct flow *flow = arg;
    shunt_status status = stream_sender_push(&flow->sender, send_now, call);

    if (status == SHUNT_WOULD_BLOCK || flow->is_closed)
        return;
    CHECK_OK(status);
    flow->is_closed = true;
    shunt_call_close_send(call);
}

static void on_released(shunt_call *call, uint64_t count, void *arg)
{
    struct flow *flow = arg;

    CHECK_EQUAL(flow->ends, 0);
    stream_sender_release(&flow->sender, count);
    send_more(call, flow);
}

static void on_message(shunt_call *call, const bulk_Load *message, void *arg)
{
    struct flow *flow = arg;

    CHECK_EQUAL(flow->ends, 0);
    sink_take(&flow->sink, message);
    if (flow->sink.count == flow->pause_at)
        shunt_call_pause(call);
}

static void on_done(shunt_call *call, shunt_status status, void *arg)
{
    struct flow *flow = arg;

    (void)call;
    stream_sender_free(&flow->sender);
    flow->status = status;
    flow->ends++;
}

static void on_uploaded(shunt_call *call, shunt_status status, const bulk_Summary *summary,
                        void *arg)
{
    ((struct flow *)arg)->uploaded = summary ? summary->count : 0;
    on_done(call, status, arg);
}

static void flow_prepare(struct flow *flow, shunt_call *call, const bulk_Order *order)
{
    *flow = (struct flow){.call = call, .sender = stream_sender_new(order)};
    shunt_call_on_writable(call, send_more, flow);
    shunt_call_on_released(call, on_released, flow);
}

static void flow_finish(struct flow *flow, uint64_t count)
{
    AWAIT(client.worker, flow->ends > 0 && flow->sink.reading == 0);
    CHECK_OK(flow->status);
    CHECK_OK(flow->sink.status);
    CHECK(flow->ends == 1 && flow->sink.count + flow->uploaded == count);
    shunt_call_on_writable(flow->call, NULL, NULL);
    shunt_call_on_released(flow->call, NULL, NULL);
}

static void run_each_shape_on_callbacks(const bulk_Order *order)
{
    struct flow flow = {.call = client.call};

    CHECK_OK(bulk_Service_Download_start(client.call, order, on_message, on_done, &flow));
    flow_finish(&flow, order->count);

    flow_prepare(&flow, client.call, order);
    CHECK_OK(bulk_Service_Upload_start(client.call, on_uploaded, &flow));
    send_more(client.call, &flow);
    flow_finish(&flow, order->count);

    flow_prepare(&flow, client.call, order);
    CHECK_OK(bulk_Service_EchoStream_start(client.call, on_message, on_done, &flow));
    send_more(client.call, &flow);
    flow_finish(&flow, order->count);
}

static void streams_of_each_shape_run_on_callbacks(void)
{
    in_every_setting(run_each_shape_on_callbacks, NULL);
}

static void a_stream_may_send_before_the_connection_is_up(void)
{
    bulk_Order order = order_of(bulk_Memory_SHARED);
    struct flow flow;

    FOR_EACH_DELIVERY (delivery) {
        server = bulk_service_start(delivery, NULL);
        CHECK_OK(shunt_channel_new(server.address, NULL, &client.channel));
        client.call = shunt_call_new(client.channel);
        client.worker = shunt_channel_worker(client.channel);
        flow_prepare(&flow, client.call, &order);
        CHECK_OK(bulk_Service_EchoStream_start(client.call, on_message, on_done, &flow));
        send_more(client.call, &flow);
        flow_finish(&flow, order.count);
        finish();
    }
}

static void check_that_others_go_on(void)
{
    bulk_Order order = order_of(bulk_Memory_PLAIN);
    struct async_call async_call;

    download_waiting(&order);
    for (size_t i = 0; i < 2; i++) {
        set_stream_mode(client.call, modes[i]);
        upload_waiting(&order);
    }
    order.size = large_size();
    async_call_start(&async_call, client.channel, &bulk_Service_Inspect_method, &order);
    async_call_finish(&async_call, SHUNT_OK);
}

static void a_paused_stream_stalls_only_itself(void)
{
    needs_detached_bulk();
    bulk_Order order = order_of(bulk_Memory_PLAIN);
    struct flow up, down;

    /* A value that rode in its message would be released at once, and hold no sender back. */
    if (order.size < 160 * KIB)
        order.size = 160 * KIB;

    /* One message of the paused stream may land early. Its next ones would fill the budget. */
    const shunt_server_options *options = SHUNT_SERVER_OPTIONS(.bulk_budget = 8 * order.size);

    FOR_EACH_DELIVERY (delivery) {
        bulk_service_begin_with(delivery, &(struct server_spec){.options = options}, NULL);
        flow_prepare(&up, shunt_call_new(client.channel), &order);
        set_stream_mode(up.call, "paused");
        CHECK_OK(bulk_Service_Upload_start(up.call, on_uploaded, &up));
        send_more(up.call, &up);

        down = (struct flow){.call = shunt_call_new(client.channel), .pause_at = 1};
        shunt_call_set_delivery(down.call, delivery);
        CHECK_OK(bulk_Service_Download_start(down.call, &order, on_message, on_done, &down));
        AWAIT(client.worker, down.sink.count == 1 && shared_counts->live == 2);

        check_that_others_go_on();
        CHECK(up.sender.sent < order.count && down.sink.count == 1);
        CHECK(up.ends == 0 && down.ends == 0 && shared_counts->live >= 2);
        CHECK_EQUAL(client_release(&client), 1);
        shunt_call_resume(down.call);
        flow_finish(&up, order.count);
        flow_finish(&down, order.count);
        shunt_call_free(up.call);
        shunt_call_free(down.call);
        checked_reads_verify();
        finish();
    }
}

static void keep_message(shunt_call *call, const bulk_Load *message, void *kept)
{
    *(shunt_bulk *)kept = message->data;
    shunt_call_pause(call);
}

static void a_pause_keeps_a_value_and_a_resume_frees_it(void)
{
    bulk_Order order = {.size = large_size(), .count = 2};

    FOR_EACH_DELIVERY (delivery) {
        bulk_service_begin(delivery);
        shared_counts->released = 0;

        shunt_bulk kept = {0};
        shunt_call *other = shunt_call_new(client.channel);
        CHECK_OK(bulk_Service_Download_start(client.call, &order, keep_message, NULL, &kept));
        for (uint64_t number = 0; number < order.count; number++) {
            AWAIT(client.worker, kept.size == order.size - number);
            check_make(other, &order);
            CHECK(value_holds(&kept, number));
            CHECK(delivery == SHUNT_DELIVER_BYTES || shared_counts->released <= number);
            shunt_call_resume(client.call);
        }
        CHECK_OK(shunt_call_wait(client.call));
        AWAIT(client.worker, shared_counts->live == 0);
        shunt_call_free(other);
        finish();
    }
}

static void pass_on(shunt_call *call, const bulk_Load *message, void *onward)
{
    (void)call;
    CHECK_OK(bulk_Service_Upload_send(onward, message));
}

static void a_callback_may_pass_its_message_to_another_stream(void)
{
    /* Nothing here waits for room, so the window must have enough. */
    const uint64_t window = 64 * MIB;
    bulk_Order order = order_of(bulk_Memory_SHARED);
    const bulk_Summary *summary;

    for (unsigned both = 0; both < 4; both++) {
        bulk_service_begin_with(
            (shunt_delivery)(both % 2),
            &(struct server_spec){.options = SHUNT_SERVER_OPTIONS(.stream_window = window)},
            SHUNT_CHANNEL_OPTIONS(.stream_window = window));

        shunt_call *source = shunt_call_new(client.channel);
        shunt_call_set_delivery(source, (shunt_delivery)(both / 2));
        CHECK_OK(bulk_Service_Upload_open(client.call));
        CHECK_OK(bulk_Service_Download_start(source, &order, pass_on, NULL, client.call));
        CHECK_OK(shunt_call_wait(source));
        shunt_call_free(source);
        CHECK_OK(bulk_Service_Upload_finish(client.call, &summary));
        CHECK_EQUAL(summary->count, order.count);
        AWAIT(client.worker, shared_counts->live == 0);
        finish();
    }
}

static void messages_that_nobody_reads_are_let_go(void)
{
    bulk_Order order = order_of(bulk_Memory_PLAIN);
    const bulk_Load *message;

    bulk_service_begin(SHUNT_DELIVER_SIZES);
    CHECK_OK(bulk_Service_Download_open(client.call, &order));
    for (uint64_t number = 0; number < order.count; number++) {
        CHECK_OK(bulk_Service_Download_recv(client.call, &message));
        CHECK(message->seed == number && (number != 8 || value_holds(&message->data, number)));
    }
    CHECK_STATUS(bulk_Service_Download_recv(client.call, &message), SHUNT_END_OF_STREAM);
    AWAIT(client.worker, shared_counts->live == 0);
    finish();
}

static void too_much_bulk_in_a_message_ends_its_stream(void)
{
    bulk_Order order = {.size = 200 * KIB, .count = 3};
    struct stream_sender sender;
    const bulk_Summary *summary;
    const bulk_Load *message;

    bulk_service_begin_with(
        SHUNT_DELIVER_BYTES,
        &(struct server_spec){.options = SHUNT_SERVER_OPTIONS(.max_bulk = 100 * KIB)},
        SHUNT_CHANNEL_OPTIONS(.max_bulk = 100 * KIB));
    CHECK_OK(bulk_Service_Download_open(client.call, &order));
    CHECK_STATUS(bulk_Service_Download_recv(client.call, &message), SHUNT_RESOURCE_EXHAUSTED);
    CHECK_CONTAINS(shunt_call_error(client.call), "SHUNT_MAX_BULK");

    sender = stream_sender_new(&order);
    CHECK_OK(bulk_Service_Upload_open(client.call));
    stream_sender_push_waiting(&sender, send_upload_waiting, client.call);
    CHECK_STATUS(bulk_Service_Upload_finish(client.call, &summary), SHUNT_RESOURCE_EXHAUSTED);
    CHECK_CONTAINS(shunt_call_error(client.call), "SHUNT_MAX_BULK");
    stream_sender_free(&sender);
    AWAIT(client.worker, shared_counts->live == 0);
    CHECK_EQUAL(shared_counts->taken, 0);
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_server_stream_is_read_by_blocking),
        TEST(a_client_stream_is_sent_by_blocking),
        TEST(one_thread_sends_while_another_receives),
        TEST(streams_of_each_shape_run_on_callbacks),
        TEST(a_stream_may_send_before_the_connection_is_up),
        TEST(a_paused_stream_stalls_only_itself),
        TEST(a_pause_keeps_a_value_and_a_resume_frees_it),
        TEST(a_callback_may_pass_its_message_to_another_stream),
        TEST(messages_that_nobody_reads_are_let_go),
        TEST(too_much_bulk_in_a_message_ends_its_stream),
    };
    return RUN_TESTS(argc, argv, tests, conformance_lanes());
}
