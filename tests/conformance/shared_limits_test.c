/*
 * A limit that a client shares with others, or that workers share, slows it down and fails nothing.
 */
#include <unistd.h>

#include "support/services/bulk_service.h"

enum {
    WORKERS = 16,
    CALLS_MAX = 600
};

struct batch {
    const struct client *owner;
    size_t count;
    shunt_call *calls[CALLS_MAX];
    struct outcome outcomes[CALLS_MAX];
};

typedef shunt_status (*start_fn)(shunt_call *call, const probe_Order *order,
                                 void (*fn)(shunt_call *, shunt_status, const probe_Answer *,
                                            void *),
                                 void *arg);

static struct batch batches[3];

static void start_batch(struct batch *batch, const struct client *owner, size_t count,
                        start_fn start, probe_Order order)
{
    *batch = (struct batch){.owner = owner, .count = count};
    for (size_t i = 0; i < count; i++) {
        batch->calls[i] = shunt_call_new(owner->channel);
        CHECK_OK(start(batch->calls[i], &order, record_outcome, &batch->outcomes[i]));
    }
}

static void check_batch_succeeds(struct batch *batch)
{
    for (size_t i = 0; i < batch->count; i++) {
        AWAIT(batch->owner->worker, batch->outcomes[i].ends == 1);
        CHECK_TEXT(batch->outcomes[i].error, "");
        shunt_call_free(batch->calls[i]);
    }
}

static struct client open_other(void)
{
    return client_open(server.address, SHUNT_CHANNEL_OPTIONS(.worker = client.worker));
}

static void small_requests_wait_for_room_for_their_replies(void)
{
    static const unsigned workers[] = {1, WORKERS};

    for (size_t i = 0; i < 2; i++) {
        begin_with(SHUNT_SERVER_OPTIONS(.max_buffered = MIB, .workers = workers[i]), NULL);

        long peak = process_status(server.pid, "VmHWM");
        start_batch(batches, &client, is_lane_quick() ? CALLS_MAX : 40, probe_Probe_Make_start,
                    (probe_Order){.size = 200 * KIB});
        check_batch_succeeds(batches);
        if (!IS_SANITIZED)
            CHECK(process_status(server.pid, "VmHWM") - peak < (long)(24 * MIB / KIB));
        finish();
    }
}

static void note_bulk_reply(shunt_call *call, shunt_status status, const bulk_Load *load, void *arg)
{
    (void)load;
    CHECK_TEXT(shunt_call_error(call), "");
    *(size_t *)arg += status == SHUNT_OK;
    shunt_call_free(call);
}

static void reply_with_a_copy(shunt_request *rq, const bulk_Order *order, void *state)
{
    static const uint8_t zeros[MIB];

    (void)state;
    bulk_Service_Make_reply(rq, &(bulk_Load){.data = shunt_bulk_of(zeros, order->size)});
}

static void register_copier(shunt_server *made)
{
    CHECK_OK(
        bulk_Service_register(made, &(bulk_Service_handlers){.Make = reply_with_a_copy}, NULL));
}

static void small_requests_wait_for_room_for_copies_of_bulk(void)
{
    size_t good = 0;

    server = server_start(
        &(struct server_spec){.options = SHUNT_SERVER_OPTIONS(.bulk_budget = 4 * MIB, .workers = 4),
                              .before_run = register_copier});
    client = client_open(server.address, NULL);
    for (size_t i = 0; i < 60; i++)
        CHECK_OK(bulk_Service_Make_start(shunt_call_new(client.channel),
                                         &(bulk_Order){.size = (1 + i % 5) * 200 * KIB},
                                         note_bulk_reply, &good));
    AWAIT(client.worker, good == 60);
    finish();
}

static void a_lone_client_has_the_same_limits_with_many_workers(void)
{
    const probe_Order order = {.data = pattern_new(0, 16 * KIB)};
    const bulk_Order bulk_order = {.size = 256 * KIB};
    struct async_call holds[6];

    needs_detached_bulk();
    bulk_service_begin_with(
        SHUNT_DELIVER_BYTES,
        &(struct server_spec){.options = SHUNT_SERVER_OPTIONS(.workers = WORKERS, .max_calls = 64,
                                                              .max_buffered = 2 * MIB,
                                                              .bulk_budget = 4 * MIB)},
        NULL);
    start_batch(batches, &client, 50, probe_Probe_Hold_start, order);
    for (size_t i = 0; i < 6; i++)
        async_call_start(&holds[i], client.channel, &bulk_Service_Hold_method, &bulk_order);
    AWAIT(client.worker, client_count(&client)->held == 56);
    client_release(&client);
    check_batch_succeeds(batches);
    for (size_t i = 0; i < 6; i++)
        async_call_finish(&holds[i], SHUNT_OK);
    pattern_free(order.data);
    finish();
}

/* Sends until the window is full, and returns how many messages that took. */
static uint64_t fill_stream(shunt_call *call)
{
    for (uint64_t count = 0;; count++) {
        probe_Order message = {.number = count, .data = pattern_new(count, 16 * KIB)};
        shunt_status status = probe_Probe_Sum_send(call, &message);

        pattern_free(message.data);
        if (status == SHUNT_WOULD_BLOCK)
            return count;
        CHECK_OK(status);
    }
}

static void ignore_room(shunt_call *call, void *arg)
{
    (void)call, (void)arg;
}

static shunt_call *open_sum(const struct client *owner, const char *mode)
{
    shunt_call *call = shunt_call_new(owner->channel);

    set_stream_mode(call, mode);
    shunt_call_on_writable(call, ignore_room, NULL);
    CHECK_OK(probe_Probe_Sum_open(call));
    return call;
}

static void check_sum(shunt_call *call, uint64_t count)
{
    CHECK_OK(probe_Probe_Sum_finish(call, &answer));
    CHECK_EQUAL(answer->number, count);
    shunt_call_free(call);
}

static void paused_streams_live_with_many_workers(void)
{
    shunt_call *streams[20];
    uint64_t counts[20];

    begin_with(SHUNT_SERVER_OPTIONS(.workers = WORKERS, .max_buffered = 4 * MIB,
                                    .stream_window = 64 * KIB),
               NULL);
    for (size_t i = 0; i < 20; i++)
        counts[i] = fill_stream(streams[i] = open_sum(&client, "paused"));
    AWAIT(client.worker, client_count(&client)->held == 20);
    linger(client.worker, 50 * SHUNT_MS);
    client_release(&client);
    for (size_t i = 0; i < 20; i++)
        check_sum(streams[i], counts[i]);
    finish();
}

static void check_calls_wait_for_those_of_others(unsigned workers)
{
    struct outcome late = {0};

    begin_with(SHUNT_SERVER_OPTIONS(.max_calls = 32, .workers = workers), NULL);

    struct client other = open_other();
    start_batch(&batches[0], &other, 31, probe_Probe_Hold_start, (probe_Order){.number = 1});
    AWAIT(client.worker, client_count(&client)->held == 31);
    start_batch(&batches[1], &client, 4, probe_Probe_Hold_start, (probe_Order){.number = 1});
    start_batch(&batches[2], &client, 20, probe_Probe_Echo_start, (probe_Order){0});

    shunt_call *stream = open_sum(&client, "callbacks");
    uint64_t count = fill_stream(stream);
    shunt_call_set_timeout(client.call, 100 * SHUNT_MS);
    CHECK_OK(probe_Probe_Echo_start(client.call, &(probe_Order){0}, record_outcome, &late));
    CHECK_STATUS(shunt_call_wait(client.call), SHUNT_DEADLINE_EXCEEDED);
    shunt_call_set_timeout(client.call, SHUNT_FOREVER);
    CHECK_EQUAL(batches[2].outcomes[0].ends, 0);

    for (size_t i = 0; i < 31; i++)
        shunt_call_free(batches[0].calls[i]);
    check_batch_succeeds(&batches[2]);
    check_sum(stream, count);
    CHECK_EQUAL(client_count(&client)->handled, 31 + 4 + 20 + 1);
    /* The cancels travel on the other connection, so some may still be on their way. */
    AWAIT(client.worker, client_count(&client)->held == 4);
    CHECK_EQUAL(client_release(&client), 4);
    check_batch_succeeds(&batches[1]);
    client_close(&other);
    finish();
}

static void calls_wait_for_those_of_others(void)
{
    check_calls_wait_for_those_of_others(1);
    check_calls_wait_for_those_of_others(2);
}

static void clients_that_fill_the_buffers_fail_no_other(void)
{
    const probe_Order order = {.data = pattern_new(0, 2 * MIB)};
    struct client hogs[2];

    begin_with(SHUNT_SERVER_OPTIONS(.max_buffered = 2 * MIB), NULL);
    for (size_t i = 0; i < 2; i++) {
        hogs[i] = open_other();
        start_batch(&batches[i], &hogs[i], 1, probe_Probe_Hold_start, order);
    }
    AWAIT(client.worker, client_count(&client)->held == 2);
    client_check_echo(&client, 16 * KIB);
    client_check_echo(&client, 500 * KIB);
    client_release(&client);
    for (size_t i = 0; i < 2; i++) {
        check_batch_succeeds(&batches[i]);
        client_close(&hogs[i]);
    }
    pattern_free(order.data);
    finish();
}

static void progress_and_release(const struct batch *last)
{
    for (size_t i = 0; i < last->count; i++)
        AWAIT(client.worker, last->outcomes[i].ends == 1 || (linger(client.worker, 30 * SHUNT_MS),
                                                             client_release(&client), false));
}

/* Each stays within its own half, and together they are far past the limit. */
static void large_requests_wait_at_their_clients(void)
{
    const size_t size = is_lane_quick() ? MIB : 256 * KIB;
    const probe_Order order = {.data = pattern_new(0, size)};
    struct client writers[3];

    begin_with(SHUNT_SERVER_OPTIONS(.max_buffered = 128 * size), NULL);
    for (size_t i = 0; i < 3; i++) {
        writers[i] = open_other();
        start_batch(&batches[i], &writers[i], 60, probe_Probe_Hold_start, order);
    }
    AWAIT(client.worker, client_count(&client)->held >= 80);
    linger(client.worker, 300 * SHUNT_MS);
    CHECK(client_count(&client)->held <= 128 + 128 / 2);
    for (size_t i = 0; i < 3; i++)
        progress_and_release(&batches[i]);
    for (size_t i = 0; i < 3; i++) {
        check_batch_succeeds(&batches[i]);
        client_close(&writers[i]);
    }
    pattern_free(order.data);
    finish();
}

static void large_requests_for_larger_replies_wait_at_their_client(void)
{
    const probe_Order order = {.data = pattern_new(0, 400 * KIB), .size = 2 * MIB};

    begin_with(SHUNT_SERVER_OPTIONS(.max_buffered = 64 * MIB), NULL);
    start_batch(batches, &client, is_lane_quick() ? 250 : 10, probe_Probe_Make_start, order);
    check_batch_succeeds(batches);
    pattern_free(order.data);
    finish();
}

static void count_message(shunt_call *call, const probe_Answer *message, void *count)
{
    (void)call, (void)message;
    ++*(uint64_t *)count;
}

/* Their unsent messages stay at over an eighth of the limit, however fast they are read. */
static void busy_streams_hold_no_call_back(void)
{
    const probe_Order endless = {.number = UINT64_MAX, .size = 8 * KIB};
    shunt_call *streams[12];
    uint64_t count = 0;

    begin_with(SHUNT_SERVER_OPTIONS(.max_buffered = 8 * MIB), NULL);
    for (size_t i = 0; i < 12; i++)
        CHECK_OK(probe_Probe_Generate_start(streams[i] = shunt_call_new(client.channel), &endless,
                                            count_message, NULL, &count));
    AWAIT(client.worker, count > 0);
    for (size_t i = 0; i < 5; i++) {
        linger(NULL, 10 * SHUNT_MS);
        client_check_echo(&client, 10);
    }
    CHECK_EQUAL(client_count(&client)->handled, 12 + 5);
    for (size_t i = 0; i < 12; i++)
        shunt_call_free(streams[i]);
    finish();
}

static void an_idle_stream_keeps_no_message_at_its_client(void)
{
    const probe_Order order = {.data = pattern_new(0, MIB)};
    shunt_call *streams[120];
    uint64_t count = 0;

    if (IS_SANITIZED || !is_lane_quick())
        test_skip("it needs the plain allocator, and a lane that moves 240 MiB quickly");
    begin();

    long before = process_status(getpid(), "VmRSS");
    for (size_t i = 0; i < 120; i++) {
        CHECK_OK(probe_Probe_Chat_start(streams[i] = shunt_call_new(client.channel), count_message,
                                        NULL, &count));
        CHECK_OK(probe_Probe_Chat_send(streams[i], &order));
        AWAIT(client.worker, count == i + 1);
    }
    CHECK(process_status(getpid(), "VmRSS") - before < (long)(60 * MIB / KIB));
    for (size_t i = 0; i < 120; i++)
        shunt_call_free(streams[i]);
    pattern_free(order.data);
    finish();
}

static void check_release_comes_through(size_t parts_each, bool all_arrive)
{
    const probe_Order order = {.data = pattern_new(0, 100 * KIB)};
    struct client writers[3];

    begin_with(SHUNT_SERVER_OPTIONS(.max_buffered = 4 * MIB), NULL);
    for (size_t i = 0; i < 3; i++) {
        writers[i] = open_other();
        start_batch(&batches[i], &writers[i], parts_each, probe_Probe_Hold_start, order);
        AWAIT(client.worker, client_count(&client)->held >= (i + 1) * 12);
    }
    linger(client.worker, 50 * SHUNT_MS);
    if (all_arrive)
        CHECK_EQUAL(client_count(&writers[2])->held, 3 * parts_each);
    for (size_t i = 0; i < 3; i++) {
        for (size_t j = 0; j < parts_each; j++)
            AWAIT(client.worker, (client_release(&writers[2]), batches[i].outcomes[j].ends == 1));
        check_batch_succeeds(&batches[i]);
    }
    for (size_t i = 0; i < 3; i++)
        client_close(&writers[i]);
    pattern_free(order.data);
    finish();
}

/* Handlers keep the parts until a last, small call. At first they fit the limit, and then not. */
static void the_call_that_frees_the_buffers_is_not_held(void)
{
    check_release_comes_through(12, true);
    check_release_comes_through(15, false);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(small_requests_wait_for_room_for_their_replies),
        TEST(small_requests_wait_for_room_for_copies_of_bulk),
        TEST(a_lone_client_has_the_same_limits_with_many_workers),
        TEST(paused_streams_live_with_many_workers),
        TEST(calls_wait_for_those_of_others),
        TEST(clients_that_fill_the_buffers_fail_no_other),
        TEST(large_requests_wait_at_their_clients),
        TEST(busy_streams_hold_no_call_back),
        TEST(an_idle_stream_keeps_no_message_at_its_client),
        TEST(the_call_that_frees_the_buffers_is_not_held),
        TEST(large_requests_for_larger_replies_wait_at_their_client),
    };
    return RUN_TESTS(argc, argv, tests, conformance_lanes());
}
