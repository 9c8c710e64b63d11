/* A stream of bulk takes many messages at once, whatever its reader and its window. */
#include "support/services/bulk_service.h"

enum {
    LAYERS = 80,
    PAGES = 4,
    MOST = 1000, /* more than any stream takes */
};

/* One rides in its message on every lane, and the other on none. */
static const size_t sizes[] = {8 * KIB, 132 * KIB};

/* Every layer is a list of pages from one pattern, and starts at its own number. */
static uint8_t pattern[132 * KIB + MOST];

typedef shunt_status (*send_fn)(void *to, const bulk_Load *message);

/* Returns how many were taken. */
static uint64_t send_layers(send_fn send, void *to, uint64_t count, size_t size)
{
    shunt_segment pages[PAGES];

    for (uint64_t layer = 0; layer < count; layer++) {
        for (size_t i = 0; i < PAGES; i++)
            pages[i] = (shunt_segment){pattern + layer + i * size / PAGES, size / PAGES};

        shunt_status status =
            send(to, &(bulk_Load){.data = shunt_bulk_of_segments(pages, PAGES), .seed = layer});
        if (status == SHUNT_WOULD_BLOCK)
            return layer;
        CHECK_OK(status);
    }
    return count;
}

static void check_layer(const bulk_Load *message, uint64_t *count)
{
    CHECK(message->seed == *count && message->data.size > 0 && value_holds(&message->data, *count));
    ++*count;
}

/* ---- The server ---- */

static shunt_status write_layer(void *rq, const bulk_Load *message)
{
    return bulk_Service_Download_write(rq, message);
}

static void ignore_room(shunt_request *rq, void *arg)
{
    (void)rq, (void)arg;
}

static void download(shunt_request *rq, const bulk_Order *order, void *state)
{
    (void)state;
    bulk_service_job_new(rq);
    shunt_request_on_writable(rq, ignore_room, NULL);
    shared_counts->released += send_layers(write_layer, rq, order->count, order->size);
    shunt_request_finish(rq);
    shared_counts->taken++;
}

static void take_layer(shunt_request *rq, const bulk_Load *message, void *arg)
{
    struct bulk_service_job *job = arg;

    if (message)
        check_layer(message, &job->sink.count);
    else
        bulk_Service_Upload_reply(rq, &(bulk_Summary){.count = job->sink.count});
}

static void upload(shunt_request *rq, void *state)
{
    (void)state;
    bulk_Service_Upload_on_message(rq, take_layer, bulk_service_job_new(rq));
}

/* Reads nothing, and its REPLY waits until the client has read one message. */
static void leave_early(shunt_request *rq, void *state)
{
    (void)state;
    bulk_service_job_new(rq);
    CHECK_OK(
        bulk_Service_EchoStream_write(rq, &(bulk_Load){.data = shunt_bulk_of(pattern, sizes[1])}));
    shunt_request_finish(rq);
}

static void add_service(shunt_server *serving)
{
    static const bulk_Service_handlers handlers = {
        .Download = download, .Upload = upload, .EchoStream = leave_early};

    CHECK_OK(bulk_Service_register(serving, &handlers, NULL));
}

static void start_server(const shunt_server_options *options)
{
    shared_counts_open();
    fill_pattern(pattern, sizeof pattern, 0);
    server = server_start(&(struct server_spec){.options = options, .before_run = add_service});
}

/* ---- The tests ---- */

static shunt_status send_layer(void *call, const bulk_Load *message)
{
    return bulk_Service_Upload_send(call, message);
}

static void upload_layers(size_t size)
{
    const bulk_Summary *summary;

    CHECK_OK(bulk_Service_Upload_open(client.call));
    CHECK_EQUAL(send_layers(send_layer, client.call, LAYERS, size), LAYERS);
    CHECK_OK(bulk_Service_Upload_finish(client.call, &summary));
    CHECK_EQUAL(summary->count, LAYERS);
}

static void a_client_sends_every_layer_before_and_after_connecting(void)
{
    start_server(SHUNT_SERVER_OPTIONS(.stream_window = 64 * KIB));
    for (size_t i = 0; i < 2; i++) {
        CHECK_OK(shunt_channel_new(server.address, NULL, &client.channel));
        client.call = shunt_call_new(client.channel);
        upload_layers(sizes[i]);
        upload_layers(sizes[i]);
        client_close(&client);
    }
    server_stop(&server);
}

static uint64_t receive_layers(shunt_call *call)
{
    const bulk_Load *message;
    uint64_t count = 0;
    shunt_status status;

    while ((status = bulk_Service_Download_recv(call, &message)) == SHUNT_OK)
        check_layer(message, &count);
    CHECK_STATUS(status, SHUNT_END_OF_STREAM);
    return count;
}

static void a_handler_writes_every_layer_and_finishes(void)
{
    start_server(NULL);
    client = client_open(server.address, NULL);
    FOR_EACH_DELIVERY (delivery) {
        shunt_call_set_delivery(client.call, delivery);
        for (size_t i = 0; i < 2; i++) {
            CHECK_OK(bulk_Service_Download_open(client.call,
                                                &(bulk_Order){.size = sizes[i], .count = LAYERS}));
            CHECK_EQUAL(receive_layers(client.call), LAYERS);
        }
    }
    AWAIT(client.worker, shared_counts->live == 0);
    finish();
}

static void a_cancel_or_a_close_frees_what_waits(void)
{
    start_server(NULL);
    for (unsigned i = 0; i < 4; i++) {
        client = client_open(server.address, NULL);
        CHECK_OK(bulk_Service_Download_open(client.call,
                                            &(bulk_Order){.size = sizes[i % 2], .count = LAYERS}));
        shunt_worker_progress(client.worker);
        AWAIT(client.worker, shared_counts->taken == i + 1);
        CHECK_EQUAL(shared_counts->live, 1);
        if (i < 2) {
            shunt_call_cancel(client.call);
            AWAIT(client.worker, shared_counts->live == 0);
        } else {
            shunt_channel_close(client.channel);
            client.channel = NULL;
            AWAIT(NULL, shared_counts->live == 0);
        }
        client_close(&client);
    }
    server_stop(&server);
}

static shunt_status send_unread(void *call, const bulk_Load *message)
{
    return bulk_Service_EchoStream_send(call, message);
}

static void what_waits_is_dropped_when_the_server_reads_no_more(void)
{
    bulk_Load last = {.data = shunt_bulk_of(pattern, sizes[1])};
    const bulk_Load *message;

    start_server(NULL);
    client = client_open(server.address, NULL);
    shunt_call_set_delivery(client.call, SHUNT_DELIVER_SIZES);
    CHECK_OK(bulk_Service_EchoStream_open(client.call));
    CHECK_EQUAL(send_layers(send_unread, client.call, LAYERS, sizes[1]), LAYERS);
    CHECK_OK(bulk_Service_EchoStream_send_wait(client.call, &last));
    CHECK_OK(bulk_Service_EchoStream_recv(client.call, &message));
    CHECK_STATUS(bulk_Service_EchoStream_recv(client.call, &message), SHUNT_END_OF_STREAM);
    finish();
}

static void a_sender_is_stopped_in_the_end(void)
{
    needs_detached_bulk();
    start_server(NULL);
    client = client_open(server.address, NULL);
    CHECK_OK(bulk_Service_Upload_open(client.call));

    uint64_t taken = send_layers(send_layer, client.call, MOST, sizes[1]);
    CHECK(taken >= 256 && taken <= 256 + 8);
    shunt_worker_progress(client.worker);
    shunt_call_cancel(client.call);
    CHECK_STATUS(shunt_call_wait(client.call), SHUNT_CANCELLED);
    finish();
}

static void streams_that_nobody_reads_share_a_budget(void)
{
    enum {
        STREAMS = 8,
        IN_A_WINDOW = 8
    };
    const size_t budget = 8 * MIB;
    shunt_call *calls[STREAMS];
    uint64_t count = 0;

    needs_detached_bulk();
    start_server(SHUNT_SERVER_OPTIONS(.max_buffered = budget, .stream_window = 64 * KIB));
    client = client_open(server.address, NULL);
    for (size_t i = 0; i < STREAMS; i++) {
        calls[i] = shunt_call_new(client.channel);
        CHECK_OK(
            bulk_Service_Download_open(calls[i], &(bulk_Order){.size = sizes[0], .count = MOST}));
    }
    AWAIT(client.worker, shared_counts->taken == STREAMS);
    CHECK(shared_counts->released <= budget / 8 / sizes[0] + (size_t)STREAMS * IN_A_WINDOW);
    for (size_t i = 0; i < STREAMS; i++) {
        count += receive_layers(calls[i]);
        shunt_call_free(calls[i]);
    }
    CHECK_EQUAL(count, shared_counts->released);
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_client_sends_every_layer_before_and_after_connecting),
        TEST(a_handler_writes_every_layer_and_finishes),
        TEST(a_cancel_or_a_close_frees_what_waits),
        TEST(what_waits_is_dropped_when_the_server_reads_no_more),
        TEST(a_sender_is_stopped_in_the_end),
        TEST(streams_that_nobody_reads_share_a_budget),
    };
    return RUN_TESTS(argc, argv, tests, conformance_lanes());
}
