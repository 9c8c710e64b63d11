/* Messages that are kept past their usual life, and what they cost their sender. */
#include <pthread.h>
#include <sys/mman.h>

#include "support/services/bulk_service.h"

enum {
    KEPT_MAX = 512,
    STREAMS = 16
};

/* In the message itself, riding, and detached. */
static const size_t sizes[] = {5, 8 * KIB, 132 * KIB};

static uint8_t pattern[132 * KIB + KEPT_MAX];

static struct kept {
    shunt_retained *retained;
    const bulk_Load *load;
} kept[KEPT_MAX];
static size_t kept_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static bulk_Load load_of(uint64_t seed, size_t size)
{
    return (bulk_Load){.data = shunt_bulk_of(pattern + seed, size),
                       .plain = shunt_bytes_of(pattern + seed, 9),
                       .seed = seed};
}

static void check_load(const bulk_Load *load)
{
    CHECK(load->data.size > 0 && value_holds(&load->data, load->seed));
    CHECK(has_pattern(load->plain.data, load->plain.size, load->seed));
}

static void *check_and_drop_all(void *arg)
{
    pthread_mutex_lock(&lock);
    for (; kept_count > 0; kept_count--) {
        struct kept last = kept[kept_count - 1];

        shunt_retained_unref(shunt_retained_ref(last.retained));
        check_load(last.load);
        shunt_retained_unref(last.retained);
    }
    pthread_mutex_unlock(&lock);
    return arg;
}

static void drop_all_on_another_thread(void)
{
    pthread_t thread;

    CHECK_EQUAL(pthread_create(&thread, NULL, check_and_drop_all, NULL), 0);
    pthread_join(thread, NULL);
}

/* ---- The server keeps all that it gets, until View or its exit ---- */

static void keep_request(shunt_request *rq, const bulk_Load *load)
{
    pthread_mutex_lock(&lock);
    kept[kept_count].load = load;
    CHECK_OK(shunt_request_retain(rq, &kept[kept_count++].retained));
    pthread_mutex_unlock(&lock);
    shared_counts->taken++;
}

static void put(shunt_request *rq, const bulk_Load *load, void *state)
{
    (void)state;
    keep_request(rq, load);
    bulk_Service_Inspect_reply(rq, &(bulk_Summary){0});
}

static void evict(shunt_request *rq, const bulk_Load *load, void *state)
{
    bulk_Summary summary = {.count = kept_count};

    (void)load, (void)state;
    drop_all_on_another_thread();
    bulk_Service_View_reply(rq, &summary);
}

static void take_message(shunt_request *rq, const bulk_Load *message, void *arg)
{
    (void)arg;
    if (message)
        keep_request(rq, message);
    else
        bulk_Service_Upload_reply(rq, &(bulk_Summary){0});
}

static void *read_messages(void *rq)
{
    const bulk_Load *message;

    while (bulk_Service_Upload_read(rq, &message) == SHUNT_OK)
        keep_request(rq, message);
    take_message(rq, NULL, NULL);
    return NULL;
}

static void upload(shunt_request *rq, void *state)
{
    shunt_retained *retained;

    (void)state;
    CHECK_STATUS(shunt_request_retain(rq, &retained), SHUNT_FAILED_PRECONDITION);
    shared_counts->arrived++;
    if (shunt_metadata_get(shunt_request_metadata(rq), "mode").data)
        test_service_start_thread(read_messages, rq);
    else
        bulk_Service_Upload_on_message(rq, take_message, NULL);
}

/* Sends back all that it has kept, and lets go of it at once. */
static void download(shunt_request *rq, const bulk_Order *order, void *state)
{
    (void)order, (void)state;
    for (size_t i = 0; i < kept_count; i++)
        CHECK_OK(bulk_Service_Download_write(rq, kept[i].load));
    check_and_drop_all(NULL);
    shunt_request_finish(rq);
}

static void check_at_exit(void)
{
    check_and_drop_all(NULL);
}

static void add_service(shunt_server *serving)
{
    static const bulk_Service_handlers handlers = {
        .Inspect = put, .View = evict, .Upload = upload, .Download = download};

    CHECK_OK(bulk_Service_register(serving, &handlers, NULL));
    CHECK_EQUAL(atexit(check_at_exit), 0);
}

static void begin_keeping(const shunt_server_options *options)
{
    shared_counts_open();
    fill_pattern(pattern, sizeof pattern, 0);
    server = server_start(&(struct server_spec){.options = options, .before_run = add_service});
    client = client_open(server.address, NULL);
}

static void put_load(uint64_t seed, size_t size)
{
    bulk_Load load = load_of(seed, size);
    const bulk_Summary *summary;

    CHECK_OK(bulk_Service_Inspect(client.call, &load, &summary));
}

static void upload_loads(uint64_t first, uint64_t count)
{
    const bulk_Summary *summary;

    CHECK_OK(bulk_Service_Upload_open(client.call));
    for (uint64_t i = first; i < first + count; i++) {
        bulk_Load load = load_of(i, sizes[i % 3]);

        CHECK_OK(bulk_Service_Upload_send(client.call, &load));
    }
    CHECK_OK(bulk_Service_Upload_finish(client.call, &summary));
}

static uint64_t evict_all(void)
{
    const bulk_Summary *summary;

    CHECK_OK(bulk_Service_View(client.call, &(bulk_Load){0}, &summary));
    return summary->count;
}

static void fill_server(void)
{
    for (uint64_t i = 0; i < 6; i++)
        put_load(i, sizes[i % 3]);
    shunt_metadata_clear(shunt_call_metadata(client.call));
    upload_loads(6, 37);
    set_stream_mode(client.call, "thread");
    upload_loads(43, 37);
}

static void a_server_keeps_messages_past_their_call_connection_and_server(void)
{
    begin_keeping(NULL);
    fill_server();
    client_close(&client);
    client = client_open(server.address, NULL);
    CHECK_EQUAL(evict_all(), 80);
    fill_server();
    finish();
}

static void keep_reply(shunt_call *call, const bulk_Load *load, void *arg)
{
    (void)arg;
    kept[kept_count].load = load;
    CHECK_OK(shunt_call_retain(call, &kept[kept_count++].retained));
}

static void a_client_keeps_a_streams_messages_past_its_channel(void)
{
    const bulk_Load *message;

    begin_keeping(NULL);
    fill_server();
    CHECK_OK(bulk_Service_Download_start(client.call, &(bulk_Order){0}, keep_reply, NULL, NULL));
    CHECK_OK(shunt_call_wait(client.call));
    fill_server();
    CHECK_OK(bulk_Service_Download_open(client.call, &(bulk_Order){0}));
    while (bulk_Service_Download_recv(client.call, &message) == SHUNT_OK)
        keep_reply(client.call, message, NULL);
    finish();
    CHECK_EQUAL(kept_count, 160);
    for (size_t i = 0; i < kept_count; i++)
        CHECK_EQUAL(kept[i].load->seed, i % 80);
    drop_all_on_another_thread();
}

/* ---- Budgets ---- */

static void count_success(shunt_call *call, shunt_status status, const bulk_Summary *summary,
                          void *count)
{
    (void)summary;
    CHECK_OK(status);
    ++*(size_t *)count;
    shunt_call_free(call);
}

/* The call that makes room shares the connection with those that wait for it. */
static void check_slowed(uint64_t count, uint64_t most, const size_t *ends, size_t calls)
{
    AWAIT(client.worker, shared_counts->taken > 0);
    linger(client.worker, 50 * SHUNT_MS);
    CHECK(shared_counts->taken <= most && most < count);
    for (uint64_t evicted = 0; evicted < count; evicted += evict_all())
        AWAIT(client.worker, shared_counts->taken > evicted);
    AWAIT(client.worker, *ends == calls);
}

static void a_server_that_keeps_too_much_slows_its_client(void)
{
    const uint64_t budget = MIB;

    for (size_t kind = 0; kind < 4; kind++) {
        size_t size = sizes[1 + kind % 2], ends = 0, calls = kind < 2 ? 2 * budget / size : 1;
        uint64_t count = kind < 2 ? calls : 2 * budget / size;
        shunt_call *call = NULL;

        begin_keeping(SHUNT_SERVER_OPTIONS(.bulk_budget = budget,
                                           .max_buffered = is_lane_quick() ? 16 * MIB : 0));
        shared_counts->taken = 0;
        if (kind >= 2) {
            call = shunt_call_new(client.channel);
            CHECK_OK(bulk_Service_Upload_start(call, count_success, &ends));
        }
        for (uint64_t i = 0; i < count; i++) {
            bulk_Load load = load_of(i, size);

            CHECK_OK(call ? bulk_Service_Upload_send(call, &load)
                          : bulk_Service_Inspect_start(shunt_call_new(client.channel), &load,
                                                       count_success, &ends));
        }
        if (call)
            shunt_call_close_send(call);
        check_slowed(count, budget / 2 / size + 2, &ends, calls);
        finish();
    }
}

static void streams_that_were_open_before_the_first_retain_are_slowed_too(void)
{
    const uint64_t budget = MIB, size = 128 * KIB;
    shunt_call *calls[STREAMS];
    size_t ends = 0;

    begin_keeping(SHUNT_SERVER_OPTIONS(.bulk_budget = budget));
    for (size_t i = 0; i < STREAMS; i++) {
        calls[i] = shunt_call_new(client.channel);
        CHECK_OK(bulk_Service_Upload_start(calls[i], count_success, &ends));
    }
    AWAIT(client.worker, shared_counts->arrived == STREAMS);
    for (size_t i = 0; i < STREAMS; i++) {
        bulk_Load load = load_of(i, sizes[0]);

        load.plain.size = size;
        CHECK_OK(bulk_Service_Upload_send(calls[i], &load));
        shunt_call_close_send(calls[i]);
        AWAIT(client.worker, shared_counts->taken > 0);
    }
    check_slowed(STREAMS, budget / 2 / size + 2, &ends, STREAMS);
    finish();
}

static void workers_share_the_budget_for_what_they_keep(void)
{
    const uint64_t budget = 4 * MIB, count = budget / 2 / sizes[2] - 1;
    struct client others[2];
    size_t ends = 0;

    needs_detached_bulk();
    begin_keeping(SHUNT_SERVER_OPTIONS(.bulk_budget = budget, .workers = 2));
    others[0] = client;
    others[1] = client_open(server.address, NULL);
    for (size_t i = 0; i < 2 * count; i++) {
        client = others[i % 2];
        put_load(i, sizes[2]);
    }
    client = client_open(server.address, NULL);
    for (uint64_t i = 0; i < count; i++) {
        bulk_Load load = load_of(i, sizes[2]);

        CHECK_OK(bulk_Service_Inspect_start(shunt_call_new(client.channel), &load, count_success,
                                            &ends));
    }
    linger(client.worker, 50 * SHUNT_MS);
    CHECK(ends < count);
    evict_all();
    AWAIT(client.worker, ends == count);
    client_close(&others[0]);
    client_close(&others[1]);
    finish();
}

static void a_channel_keeps_no_more_than_its_budget(void)
{
    bulk_Order order = {.size = 400 * KIB};
    shunt_retained *retained[3];

    needs_detached_bulk();
    setenv("SHUNT_BULK_BUDGET", "1M", 1);
    bulk_service_begin(SHUNT_DELIVER_BYTES);
    CHECK_STATUS(shunt_call_retain(client.call, &retained[0]), SHUNT_FAILED_PRECONDITION);
    for (size_t i = 0; i < 3; i++) {
        check_make(client.call, &order);
        CHECK_STATUS(shunt_call_retain(client.call, &retained[i]),
                     i < 2 ? SHUNT_OK : SHUNT_RESOURCE_EXHAUSTED);
    }
    CHECK_CONTAINS(shunt_last_error(), "SHUNT_BULK_BUDGET");
    CHECK(!retained[2]);
    shunt_retained_unref(retained[0]);
    CHECK_OK(shunt_call_retain(client.call, &retained[0]));
    for (size_t i = 0; i < 3; i++)
        shunt_retained_unref(retained[i]);
    finish();
}

/* ---- Replies ---- */

static void a_reply_outlasts_its_call_however_it_came(void)
{
    needs_detached_bulk();
    FOR_EACH_DELIVERY (delivery) {
        bulk_service_begin(delivery);
        for (size_t i = 0; i < 3; i++) {
            shunt_call *call = i == 1 ? shunt_call_new(client.channel) : client.call;
            const bulk_Load *load;

            shunt_call_set_delivery(call, delivery);
            CHECK_OK(
                bulk_Service_Make(call, &(bulk_Order){.size = sizes[i], .seed = i + 1}, &load));
            keep_reply(call, load, NULL);
            if (call != client.call)
                shunt_call_free(call);
        }
        check_make(client.call, &(bulk_Order){.size = 7});
        AWAIT(client.worker, shared_counts->live == (delivery == SHUNT_DELIVER_SIZES));
        CHECK_EQUAL(kept[0].load->seed, 1);
        drop_all_on_another_thread();
        AWAIT(client.worker, shared_counts->live == 0);
        finish();
    }
}

static void a_view_outlasts_its_channel_and_a_read_then_fails(void)
{
    bulk_Order order = {.size = large_size(), .seed = 4, .memory = bulk_Memory_SHARED};
    const void *view = NULL;
    const bulk_Load *load;
    shunt_retained *retained;
    uint8_t byte;

    needs_detached_bulk();
    bulk_service_begin(SHUNT_DELIVER_SIZES);
    CHECK_OK(bulk_Service_Make(client.call, &order, &load));
    CHECK_OK(shunt_call_retain(client.call, &retained));
    client_check_echo(&client, 1);
    shunt_bulk_map(&load->data, &view);
    CHECK(view ? has_pattern(view, order.size, order.seed) : strcmp(test_variant(), "shm") != 0);
    server_freeze(&server);
    client_close(&client);
    CHECK(!view || has_pattern(view, order.size, order.seed));
    CHECK_STATUS(shunt_bulk_read(&load->data, 0, shunt_bulk_of(&byte, 1)), SHUNT_UNAVAILABLE);
    shunt_retained_unref(retained);
    CHECK(!view || msync((void *)((uintptr_t)view & ~(uintptr_t)0xffff), 128 * KIB, MS_ASYNC) != 0);
    server_thaw(&server);
    server_stop(&server);
}

static void a_stream_ends_once_its_kept_sizes_are_released(void)
{
    bulk_Order order = {.size = 200 * KIB, .count = 2};
    const bulk_Load *message;

    needs_detached_bulk();
    bulk_service_begin(SHUNT_DELIVER_SIZES);
    CHECK_OK(bulk_Service_Download_open(client.call, &order));
    for (size_t i = 0; i < order.count; i++) {
        CHECK_OK(bulk_Service_Download_recv(client.call, &message));
        keep_reply(client.call, message, NULL);
    }
    for (size_t i = 0; i < order.count; i++) {
        CHECK(!kept[i].load->data.data && value_holds(&kept[i].load->data, i));
        shunt_bulk_release(&kept[i].load->data);
    }
    CHECK_STATUS(bulk_Service_Download_recv(client.call, &message), SHUNT_END_OF_STREAM);
    finish();
    for (size_t i = 0; i < order.count; i++) {
        CHECK_EQUAL(kept[i].load->order->size, order.size);
        shunt_retained_unref(kept[i].retained);
    }
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_server_keeps_messages_past_their_call_connection_and_server),
        TEST(a_client_keeps_a_streams_messages_past_its_channel),
        TEST(a_server_that_keeps_too_much_slows_its_client),
        TEST(streams_that_were_open_before_the_first_retain_are_slowed_too),
        TEST(workers_share_the_budget_for_what_they_keep),
        TEST(a_channel_keeps_no_more_than_its_budget),
        TEST(a_reply_outlasts_its_call_however_it_came),
        TEST(a_view_outlasts_its_channel_and_a_read_then_fails),
        TEST(a_stream_ends_once_its_kept_sizes_are_released),
    };
    return RUN_TESTS(argc, argv, tests, conformance_lanes());
}
