/* What leaves, and what arrives, while the sender computes and nobody progresses its worker. */
#include <poll.h>
#include <unistd.h>

#include "support/services/bulk_service.h"

enum {
    BATCH = 16
};

/* Long enough for a worker's news of its servers to be stale. */
static void compute(void)
{
    usleep(5000);
}

/* A lane's first frames may have to wait for credits, which only progress brings. */
static void warm_up(void)
{
    static const bulk_Load empty;
    static struct async_call calls[BATCH];

    for (size_t i = 0; i < BATCH; i++)
        async_call_start(&calls[i], client.channel, &bulk_Service_Inspect_method,
                         &(bulk_Order){.size = 1});
    for (size_t i = 0; i < BATCH; i++)
        async_call_finish(&calls[i], SHUNT_OK);
    check_inspect(client.call, &empty);
}

static void each_call_leaves_as_it_starts(void)
{
    const size_t sizes[] = {1, 20 * KIB, large_size()};
    struct async_call calls[3];

    needs_own_protocol("HTTP/2 opens a large message's window only while the worker is progressed");
    bulk_service_begin(SHUNT_DELIVER_SIZES);
    warm_up();
    for (unsigned pauses = 0; pauses < 2; pauses++) {
        uint64_t before = shared_counts->arrived;

        for (size_t i = 0; i < 3; i++) {
            if (pauses)
                compute();
            async_call_start(&calls[i], client.channel, &bulk_Service_Inspect_method,
                             &(bulk_Order){.size = sizes[is_lane_quick() || i != 1 ? i : 0]});
            AWAIT(NULL, !pauses || shared_counts->arrived == before + i + 1);
        }
        AWAIT(NULL, shared_counts->arrived == before + 3);
        CHECK_EQUAL(calls[0].ends, 0);
        for (size_t i = 0; i < 3; i++)
            async_call_finish(&calls[i], SHUNT_OK);
    }
    finish();
}

static void a_call_leaves_while_another_channels_reply_is_unread(void)
{
    const bulk_Order order = {.size = 1};
    struct async_call first, second;
    shunt_channel *channels[2];
    shunt_worker *worker;

    bulk_service_begin(SHUNT_DELIVER_BYTES);
    if (!is_lane_quick())
        test_skip("this lane's input may look like the end of a connection");
    CHECK_OK(shunt_worker_new(NULL, &worker));
    for (size_t i = 0; i < 2; i++) {
        CHECK_OK(shunt_channel_new(server.address, SHUNT_CHANNEL_OPTIONS(.worker = worker),
                                   &channels[i]));
        async_call_start(&first, channels[i], &bulk_Service_Inspect_method, &order);
        async_call_finish(&first, SHUNT_OK);
    }

    uint64_t before = shared_counts->arrived;
    async_call_start(&first, channels[0], &bulk_Service_Inspect_method, &order);
    AWAIT(NULL, shared_counts->arrived == before + 1);
    compute();
    async_call_start(&second, channels[1], &bulk_Service_Inspect_method, &order);
    AWAIT(NULL, shared_counts->arrived == before + 2);
    CHECK_EQUAL(first.ends, 0);
    async_call_finish(&first, SHUNT_OK);
    async_call_finish(&second, SHUNT_OK);
    for (size_t i = 0; i < 2; i++)
        shunt_channel_close(channels[i]);
    shunt_worker_free(worker);
    finish();
}

static void a_whole_batch_leaves(void)
{
    static const bulk_Load empty;
    shunt_call *calls[BATCH];

    bulk_service_begin(SHUNT_DELIVER_BYTES);
    if (!is_lane_quick())
        test_skip("this lane may need progress to learn of its credits");
    warm_up();
    for (unsigned batch = 0; batch < 3; batch++) {
        uint64_t before = shared_counts->arrived;

        for (size_t i = 0; i < BATCH; i++) {
            calls[i] = shunt_call_new(client.channel);
            CHECK_OK(bulk_Service_Inspect_start(calls[i], &empty, NULL, NULL));
        }
        compute();
        AWAIT(NULL, shared_counts->arrived == before + BATCH);
        for (size_t i = 0; i < BATCH; i++) {
            CHECK_OK(shunt_call_wait(calls[i]));
            shunt_call_free(calls[i]);
        }
    }
    finish();
}

static void count(void *counter)
{
    ++*(unsigned *)counter;
}

static void a_start_runs_no_callback_and_loses_no_wakeup(void)
{
    for (unsigned has_timer = 0; has_timer < 2; has_timer++) {
        struct async_call async_call;
        unsigned runs = 0;

        bulk_service_begin(SHUNT_DELIVER_BYTES);
        warm_up();

        shunt_timer *timer = has_timer ? shunt_timer_new(client.worker, count, &runs) : NULL;
        while (!shunt_worker_arm(client.worker))
            shunt_worker_progress(client.worker);
        if (timer)
            shunt_timer_start(timer, SHUNT_MS);
        CHECK_OK(shunt_worker_post(client.worker, count, &runs));
        compute();
        async_call_start(&async_call, client.channel, &bulk_Service_Inspect_method,
                         &(bulk_Order){.size = 1});
        CHECK_EQUAL(runs, 0);
        CHECK_EQUAL(poll(&(struct pollfd){shunt_worker_fd(client.worker), POLLIN, 0}, 1, 0), 1);
        async_call_finish(&async_call, SHUNT_OK);
        AWAIT(client.worker, runs == 1 + has_timer);
        shunt_timer_free(timer);
        finish();
    }
}

static void a_call_is_not_written_to_a_server_that_has_died(void)
{
    struct outcome first = {0}, second = {0};

    begin();
    if (!is_lane_quick())
        test_skip("this lane may take a while to learn of a death");

    shunt_call *other = shunt_call_new(client.channel);
    client_check_echo(&client, 1);
    CHECK_OK(probe_Probe_Echo_start(client.call, &(probe_Order){0}, record_outcome, &first));
    server_kill(&server);
    compute();
    CHECK_OK(probe_Probe_Echo_start(other, &(probe_Order){0}, record_outcome, &second));
    AWAIT(client.worker, first.ends && second.ends);
    CHECK_STATUS(second.status, SHUNT_UNAVAILABLE);
    CHECK(!strstr(second.error, "may have run"));
    shunt_call_free(other);
    client_close(&client);
}

static void a_streams_messages_and_its_end_leave_at_once(void)
{
    const bulk_Summary *summary;

    bulk_service_begin(SHUNT_DELIVER_BYTES);
    warm_up();
    compute();
    CHECK_OK(bulk_Service_Upload_open(client.call));
    AWAIT(NULL, shared_counts->live == 1);
    CHECK_OK(bulk_Service_Upload_send(client.call, &(bulk_Load){.order = &bulk_Order_defaults}));
    AWAIT(NULL, shared_counts->taken == 1);
    shunt_call_close_send(client.call);
    AWAIT(NULL, shared_counts->live == 0);
    CHECK_OK(bulk_Service_Upload_finish(client.call, &summary));
    CHECK_EQUAL(summary->count, 1);
    finish();
}

static void note_read(shunt_status status, void *has_ended)
{
    CHECK_OK(status);
    *(atomic_bool *)has_ended = true;
}

static void a_background_channel_does_the_whole_transfer(void)
{
    bulk_Order order = {.size = large_size(), .seed = 3};
    struct test_buffer into = test_buffer_blank(bulk_Memory_PLAIN, order.size, 0, 0);
    struct async_call async_call;
    atomic_bool has_read = false;
    const bulk_Load *load;

    bulk_service_begin_with(SHUNT_DELIVER_SIZES, NULL, SHUNT_CHANNEL_OPTIONS(.background = true));
    compute();
    async_call_start(&async_call, client.channel, &bulk_Service_Inspect_method, &order);
    AWAIT(NULL, async_call.ends == 1);
    async_call_finish(&async_call, SHUNT_OK);
    CHECK_OK(bulk_Service_Make(client.call, &order, &load));
    CHECK_OK(shunt_bulk_read_start(&load->data, 0, into.bulk, note_read, &has_read));
    AWAIT(NULL, has_read);
    CHECK(test_buffer_holds(&into, order.seed));
    test_buffer_free(&into);
    finish();
}

/* ---- A server in this process, whose worker the test progresses itself ---- */

static shunt_request *kept;
static shunt_worker *serving;
static uint8_t value[256 * KIB];

static void keep(shunt_request *rq, const bulk_Order *order, void *state)
{
    (void)order, (void)state;
    kept = rq;
}

static shunt_server *serve_here(void)
{
    static const bulk_Service_handlers handlers = {.Download = keep, .Make = keep};
    shunt_server *local;

    CHECK_OK(shunt_worker_new(NULL, &serving));
    CHECK_OK(shunt_server_new(SHUNT_SERVER_OPTIONS(.worker = serving), &local));
    CHECK_OK(bulk_Service_register(local, &handlers, NULL));
    CHECK_OK(shunt_server_listen(local, lane_address()));
    CHECK_OK(shunt_channel_new(shunt_server_address(local, 0), NULL, &client.channel));
    client.call = shunt_call_new(client.channel);
    client.worker = shunt_channel_worker(client.channel);
    return local;
}

#define AWAIT_BOTH(condition) \
    AWAIT(NULL, (shunt_worker_progress(serving), shunt_worker_progress(client.worker), condition))

static void stop_serving(shunt_server *local)
{
    client_close(&client);
    shunt_server_free(local);
    shunt_worker_free(serving);
}

static void count_message(shunt_call *call, const bulk_Load *message, void *counter)
{
    (void)call, (void)message;
    count(counter);
}

static void a_servers_message_leaves_at_once(void)
{
    shunt_server *local = serve_here();
    unsigned messages = 0;

    CHECK_OK(
        bulk_Service_Download_start(client.call, &(bulk_Order){0}, count_message, NULL, &messages));
    AWAIT_BOTH(kept);
    CHECK_OK(bulk_Service_Download_write(kept, &(bulk_Load){0}));
    AWAIT(client.worker, messages == 1);
    shunt_request_finish(kept);
    stop_serving(local);
}

static void keep_reply(shunt_call *call, shunt_status status, const bulk_Load *load, void *place)
{
    (void)call;
    CHECK_OK(status);
    *(const bulk_Load **)place = load;
}

static void a_read_asks_its_sender_at_once(void)
{
    static uint8_t into[sizeof value];
    shunt_server *local = serve_here();
    const bulk_Load *load = NULL;
    atomic_bool has_read = false;

    fill_pattern(value, sizeof value, 1);
    shunt_call_set_delivery(client.call, SHUNT_DELIVER_SIZES);
    CHECK_OK(bulk_Service_Make_start(client.call, &(bulk_Order){0}, keep_reply, &load));
    AWAIT_BOTH(kept);
    CHECK_OK(
        bulk_Service_Make_reply(kept, &(bulk_Load){.data = shunt_bulk_of(value, sizeof value)}));
    AWAIT_BOTH(load);
    linger(serving, 20 * SHUNT_MS);
    while (!shunt_worker_arm(serving))
        shunt_worker_progress(serving);
    CHECK_OK(shunt_bulk_read_start(&load->data, 0, shunt_bulk_of(into, sizeof into), note_read,
                                   &has_read));
    CHECK_EQUAL(poll(&(struct pollfd){shunt_worker_fd(serving), POLLIN, 0}, 1,
                     is_lane_quick() ? 200 : 20000),
                1);
    AWAIT_BOTH(has_read);
    CHECK(has_pattern(into, sizeof into, 1));
    stop_serving(local);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(each_call_leaves_as_it_starts),
        TEST(a_call_leaves_while_another_channels_reply_is_unread),
        TEST(a_whole_batch_leaves),
        TEST(a_start_runs_no_callback_and_loses_no_wakeup),
        TEST(a_call_is_not_written_to_a_server_that_has_died),
        TEST(a_streams_messages_and_its_end_leave_at_once),
        TEST(a_background_channel_does_the_whole_transfer),
        TEST(a_servers_message_leaves_at_once),
        TEST(a_read_asks_its_sender_at_once),
    };
    return RUN_TESTS(argc, argv, tests, conformance_lanes());
}
