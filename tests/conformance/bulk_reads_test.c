/* Values that are delivered as sizes: reading, mapping and forwarding them, and their lifetime. */
#include <pthread.h>

#include "support/services/bulk_service.h"

enum {
    SEED = 99,
    THREADS = 3
};

struct reads {
    _Atomic unsigned ends, good;
    _Atomic shunt_status last;
};

static void count_read(shunt_status status, void *arg)
{
    struct reads *reads = arg;

    reads->last = status;
    reads->good += status == SHUNT_OK;
    reads->ends++;
}

/* A large value that is still with the server. */
static shunt_bulk order_unread(shunt_call *call, bulk_Memory memory, uint32_t segments)
{
    bulk_Order order = {.size = large_size(), .seed = SEED, .memory = memory, .segments = segments};
    const bulk_Load *made;

    shunt_call_set_delivery(call, SHUNT_DELIVER_SIZES);
    CHECK_OK(bulk_Service_Make(call, &order, &made));
    CHECK(!made->data.data && made->data.size == order.size);
    return made->data;
}

static void check_part(const shunt_bulk *value, uint64_t seed, uint64_t offset, size_t size)
{
    struct test_buffer into = test_buffer_blank(bulk_Memory_PLAIN, size, offset % 2 * 4, offset);

    CHECK_OK(shunt_bulk_read(value, offset, into.bulk));
    CHECK(test_buffer_holds(&into, seed + offset));
    test_buffer_free(&into);
}

static void check_random_parts(const shunt_bulk *value, uint64_t seed, uint64_t random)
{
    for (unsigned i = 0; i < 12; i++) {
        uint64_t offset = next_random(&random) % value->size;

        check_part(value, seed, offset, next_random(&random) % (value->size - offset) >> i);
    }
}

static void any_part_may_be_read_in_any_order(void)
{
    needs_detached_bulk();
    bulk_service_begin(SHUNT_DELIVER_SIZES);
    FOR_EACH_MEMORY (memory) {
        shunt_bulk value = order_unread(client.call, memory, memory == 1 ? 0 : 200);

        CHECK_TEXT(shunt_bulk_get_path(&value).way, "");
        check_part(&value, SEED, value.size - 1, 1);
        check_part(&value, SEED, 0, value.size);
        check_part(&value, SEED, value.size, 0);
        check_random_parts(&value, SEED, 1 + (uint64_t)memory);

        shunt_bulk slice = shunt_bulk_slice(shunt_bulk_slice(value, 1000, UINT64_MAX), 11, 70000);
        CHECK_EQUAL(slice.size, 70000);
        check_part(&slice, SEED + 1011, 0, slice.size);
        check_random_parts(&slice, SEED + 1011, 7);
    }
    finish();
}

static void check_range_is_kept(const shunt_bulk *value)
{
    const uint64_t offsets[] = {value->size - 9, value->size, value->size + 1, UINT64_MAX - 4};
    uint8_t into[10];

    poison(into, sizeof into);
    for (size_t i = 0; i < sizeof offsets / sizeof offsets[0]; i++)
        CHECK_STATUS(shunt_bulk_read(value, offsets[i], shunt_bulk_of(into, sizeof into)),
                     SHUNT_OUT_OF_RANGE);
    CHECK(is_poisoned(into, sizeof into));
    CHECK_OK(shunt_bulk_read(value, value->size - 10, shunt_bulk_of(into, sizeof into)));
}

static void a_read_past_the_end_is_refused(void)
{
    struct reads reads = {0};
    uint8_t into[10];

    needs_detached_bulk();
    bulk_service_begin(SHUNT_DELIVER_SIZES);

    shunt_bulk value = order_unread(client.call, bulk_Memory_PLAIN, 0);
    shunt_bulk slice = shunt_bulk_slice(value, 100, 100);
    check_range_is_kept(&value);
    check_range_is_kept(&slice);
    CHECK_STATUS(
        shunt_bulk_read_start(&slice, 91, shunt_bulk_of(into, sizeof into), count_read, &reads),
        SHUNT_OUT_OF_RANGE);
    check_range_is_kept(&check_make(client.call, &(bulk_Order){.size = 20})->data);
    shunt_call_set_delivery(client.call, SHUNT_DELIVER_BYTES);
    check_range_is_kept(&check_make(client.call, &(bulk_Order){.size = 140 * KIB})->data);
    finish();
    CHECK_EQUAL(reads.ends, 0);
}

static void many_reads_may_be_under_way(void)
{
    const unsigned count = 100;
    struct reads reads = {0};
    uint64_t random = 3;

    needs_detached_bulk();
    bulk_service_begin(SHUNT_DELIVER_SIZES);

    shunt_call *second = shunt_call_new(client.channel);
    shunt_bulk values[] = {order_unread(client.call, bulk_Memory_PLAIN, 0),
                           order_unread(second, bulk_Memory_SHARED, 50)};
    for (unsigned i = 0; i < count; i++) {
        uint64_t offset = next_random(&random) % large_size();

        checked_read_start(&values[i % 2], offset, (large_size() - offset) >> (i % 25), SEED,
                           count_read, &reads);
    }
    CHECK_EQUAL(reads.ends, 0);
    AWAIT(client.worker, reads.ends == count);
    CHECK_EQUAL(reads.good, count);

    shunt_bulk small = check_make(second, &(bulk_Order){.size = 30, .seed = SEED})->data;
    checked_read_start(&small, 3, 20, SEED, count_read, &reads);
    AWAIT(client.worker, reads.good == count + 1);
    checked_reads_verify();
    shunt_call_free(second);
    finish();
}

static void *read_on_thread(void *value)
{
    static _Atomic uint64_t threads;
    struct reads reads = {0};
    struct test_buffer into = test_buffer_blank(bulk_Memory_PLAIN, 100 * KIB, 5, 1);

    CHECK_OK(shunt_bulk_read_start(value, 5, into.bulk, count_read, &reads));
    check_random_parts(value, SEED, ++threads);
    AWAIT(NULL, reads.ends == 1);
    CHECK(reads.good == 1 && test_buffer_holds(&into, SEED + 5));
    test_buffer_free(&into);
    return NULL;
}

static void run_threads(void *(*work)(void *arg), void *arg)
{
    pthread_t threads[THREADS];

    for (size_t i = 0; i < THREADS; i++)
        CHECK_EQUAL(pthread_create(&threads[i], NULL, work, arg), 0);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

static void several_threads_may_read_one_value(void)
{
    needs_detached_bulk();
    bulk_service_begin_with(SHUNT_DELIVER_SIZES, NULL, SHUNT_CHANNEL_OPTIONS(.background = true));

    shunt_bulk value = order_unread(client.call, bulk_Memory_SHARED, 9);
    run_threads(read_on_thread, &value);
    finish();
}

static void *call_on_thread(void *delivery)
{
    shunt_call *call = shunt_call_new(client.channel);

    prepare_for_echoes(call, *(shunt_delivery *)delivery);
    for (uint32_t i = 0; i < 6; i++) {
        bulk_Order order = {.size = large_size() >> (i + 2),
                            .seed = i,
                            .memory = (bulk_Memory)(i % 3),
                            .segments = i,
                            .on_thread = i % 2};
        struct test_buffer buffer =
            test_buffer_new(order.memory, order.size, order.segments, order.seed);

        check_inspect(call, &(bulk_Load){.data = buffer.bulk, .order = &order});
        check_echo(call, &(bulk_Load){.data = buffer.bulk, .order = &order});
        check_make(call, &order);
        test_buffer_free(&buffer);
    }
    shunt_call_free(call);
    return NULL;
}

static void threads_share_a_background_channel_and_threads_reply(void)
{
    FOR_EACH_DELIVERY (delivery) {
        bulk_service_begin_with(
            delivery, &(struct server_spec){.options = SHUNT_SERVER_OPTIONS(.workers = 2)},
            SHUNT_CHANNEL_OPTIONS(.background = true));
        run_threads(call_on_thread, &delivery);
        AWAIT(NULL, shared_counts->live == 0);
        finish();
    }
}

static void read_inside_callback(shunt_call *call, shunt_status status, const bulk_Load *made,
                                 void *expected)
{
    uint8_t into[16];

    (void)call;
    CHECK_OK(status);
    status = shunt_bulk_read(&made->data, 0, shunt_bulk_of(into, sizeof into));
    CHECK_STATUS(status, *(shunt_status *)expected);
    CHECK(status != SHUNT_OK || has_pattern(into, sizeof into, 0));
}

static void a_callback_may_wait_only_for_bytes_that_are_here(void)
{
    needs_detached_bulk();
    FOR_EACH_DELIVERY (delivery) {
        bulk_service_begin(delivery);
        for (size_t size = 16; size <= 256 * KIB; size *= 16 * KIB) {
            bool is_here = size == 16 || delivery == SHUNT_DELIVER_BYTES;
            shunt_status expected = is_here ? SHUNT_OK : SHUNT_FAILED_PRECONDITION;

            CHECK_OK(bulk_Service_Make_start(client.call, &(bulk_Order){.size = size},
                                             read_inside_callback, &expected));
            CHECK_OK(shunt_call_wait(client.call));
        }
        finish();
    }
}

static void check_mapping(bulk_Memory memory, uint32_t segments)
{
    bool can_map = strcmp(test_variant(), "shm") == 0 && memory == bulk_Memory_SHARED && !segments;
    shunt_bulk value = order_unread(client.call, memory, segments);
    shunt_bulk slice = shunt_bulk_slice(value, 4099, 100000);
    const void *whole = NULL, *part = NULL;
    const bulk_Summary *summary;

    CHECK_STATUS(shunt_bulk_map(&value, &whole), can_map ? SHUNT_OK : SHUNT_FAILED_PRECONDITION);
    if (can_map) {
        CHECK_OK(shunt_bulk_map(&slice, &part));
        CHECK(has_pattern(whole, value.size, SEED) && has_pattern(part, slice.size, SEED + 4099));
        CHECK_TEXT(shunt_bulk_get_path(&value).way, "shm_region");
        CHECK_EQUAL(shunt_mem_device(whole), SHUNT_HOST);
    } else {
        CHECK_CONTAINS(shunt_last_error(), "map");
    }
    CHECK(value_holds(&value, SEED));

    struct test_buffer buffer = test_buffer_new(memory, large_size(), segments, 4);
    CHECK_OK(
        bulk_Service_View(client.call, &(bulk_Load){.data = buffer.bulk, .seed = 4}, &summary));
    CHECK_TEXT(summary->way.data, can_map ? "shm_region" : "");
    CHECK_EQUAL(summary->refusal.size == 0, can_map);
    test_buffer_free(&buffer);
}

static void a_value_is_mapped_or_the_refusal_says_why(void)
{
    const void *view;

    needs_detached_bulk();
    bulk_service_begin(SHUNT_DELIVER_SIZES);
    FOR_EACH_MEMORY (memory)
        check_mapping(memory, 0);
    check_mapping(bulk_Memory_SHARED, 3);
    CHECK_OK(shunt_bulk_map(&check_make(client.call, &(bulk_Order){.size = 9})->data, &view));
    CHECK(has_pattern(view, 9, 0));
    finish();
}

static void a_reply_is_borrowed_until_its_reader_lets_go(void)
{
    struct reads reads = {0};
    uint8_t byte;

    needs_detached_bulk();
    bulk_service_begin(SHUNT_DELIVER_SIZES);
    for (int way = 0; way < 3; way++) {
        shunt_call *call = shunt_call_new(client.channel);
        shunt_bulk value = order_unread(call, (bulk_Memory)way, 0);

        CHECK(value_holds(&value, SEED));
        client_check_echo(&client, 1);
        CHECK_EQUAL(shared_counts->live, 1);
        if (way == 0) {
            client_check_echo(&(struct client){.call = call}, 1);
        } else if (way == 1) {
            checked_read_start(&value, 0, value.size, SEED, count_read, &reads);
            shunt_bulk_release(&value);
            AWAIT(client.worker, reads.ends == 1);
            CHECK_OK(reads.last);
            CHECK(shunt_bulk_read(&value, 0, shunt_bulk_of(&byte, 1)) != SHUNT_OK);
        } else {
            shunt_call_free(call);
            call = NULL;
        }
        AWAIT(client.worker, shared_counts->live == 0);
        shunt_call_free(call);
    }

    shunt_call_set_delivery(client.call, SHUNT_DELIVER_BYTES);
    const bulk_Load *made = check_make(client.call, &(bulk_Order){.size = large_size()});
    AWAIT(client.worker, shared_counts->live == 0);
    CHECK(value_holds(&made->data, 0));
    checked_reads_verify();
    finish();
}

static void a_read_is_cancelled_by_the_end_of_its_call_or_request(void)
{
    struct reads reads = {0};
    struct async_call async_call;

    needs_detached_bulk();
    bulk_service_begin(SHUNT_DELIVER_SIZES);
    for (unsigned i = 0; i < 6; i++) {
        shunt_call *call = shunt_call_new(client.channel);
        shunt_bulk value = order_unread(call, (bulk_Memory)(i % 3), 0);

        checked_read_start(&value, 0, value.size, SEED, count_read, &reads);
        if (i % 2)
            client_check_echo(&(struct client){.call = call}, 1);
        shunt_call_free(call);
        AWAIT(client.worker, reads.ends == i + 1);
        /* After a pause a blocking call first progresses the worker, and the read may finish. */
        CHECK(reads.last == SHUNT_CANCELLED || (i % 2 && reads.last == SHUNT_OK));

        shared_counts->last_read = SHUNT_OK;
        async_call_start(&async_call, client.channel, &bulk_Service_Abandon_method,
                         &(bulk_Order){.size = large_size(), .memory = (bulk_Memory)(i % 3)});
        async_call_finish(&async_call, SHUNT_NOT_FOUND);
        AWAIT(client.worker,
              shared_counts->last_read == SHUNT_CANCELLED && shared_counts->live == 0);
    }
    checked_reads_verify();
    finish();
}

/* ---- Forwarding ---- */

static void a_reply_may_be_the_next_request_of_its_own_call(void)
{
    const bulk_Summary *summary;
    const bulk_Load *load;

    for (unsigned both = 0; both < 3; both++) {
        bulk_service_begin((shunt_delivery)(both % 2));
        shunt_call_set_delivery(client.call, (shunt_delivery)(both / 2));
        CHECK_OK(bulk_Service_Make(client.call, &(bulk_Order){.size = large_size() / 2}, &load));
        for (uint64_t i = 1; i <= 3; i++) {
            bulk_Load next = {.data = shunt_bulk_slice(load->data, 10, UINT64_MAX)};

            CHECK_OK(bulk_Service_Echo(client.call, i == 2 ? load : &next, &load));
        }
        uint64_t skipped = large_size() / 2 - load->data.size;
        CHECK(skipped > 0 && value_holds(&load->data, skipped));

        uint64_t digest = load_digest(load);
        CHECK_OK(bulk_Service_Inspect(client.call, load, &summary));
        CHECK_EQUAL(summary->digest, digest);
        AWAIT(client.worker, shared_counts->live == 0);
        finish();
    }
}

static void an_echo_that_nobody_has_read_goes_with_its_call(void)
{
    struct reads reads = {0};
    const bulk_Load *echo;

    needs_detached_bulk();
    bulk_service_begin(SHUNT_DELIVER_SIZES);

    struct test_buffer buffer = test_buffer_new(bulk_Memory_SHARED, large_size(), 0, SEED);
    CHECK_OK(bulk_Service_Echo(client.call, &(bulk_Load){.data = buffer.bulk}, &echo));
    test_buffer_poison(&buffer);
    checked_read_start(&echo->data, 0, echo->data.size, SEED, count_read, &reads);
    AWAIT(client.worker, reads.ends == 1);
    CHECK_STATUS(reads.last, SHUNT_ABORTED);
    test_buffer_free(&buffer);
    checked_reads_verify();
    finish();
}

static void a_forwarded_value_outlasts_the_call_that_received_it(void)
{
    const bulk_Summary *summary;
    const bulk_Load *made;

    FOR_EACH_DELIVERY (delivery) {
        struct server origin = bulk_service_start(delivery, NULL);
        bulk_service_begin(delivery);

        struct client source =
            client_open(origin.address, SHUNT_CHANNEL_OPTIONS(.worker = client.worker));
        struct test_buffer same = test_buffer_new(bulk_Memory_PLAIN, large_size(), 0, 0);
        shunt_call_set_delivery(source.call, delivery);
        CHECK_OK(bulk_Service_Make(source.call, &(bulk_Order){.size = large_size()}, &made));

        shunt_bulk parts[] = {shunt_bulk_slice(made->data, 200000, UINT64_MAX),
                              shunt_bulk_slice(made->data, 7, 9), same.bulk};
        shunt_bulk copies[] = {shunt_bulk_slice(same.bulk, 200000, UINT64_MAX),
                               shunt_bulk_slice(same.bulk, 7, 9), same.bulk};
        CHECK_OK(bulk_Service_Inspect(
            client.call, &(bulk_Load){.data = made->data, .pieces = {parts, 3}}, &summary));
        CHECK_EQUAL(summary->digest,
                    load_digest(&(bulk_Load){.data = same.bulk, .pieces = {copies, 3}}));

        shunt_call_set_delivery(client.call, SHUNT_DELIVER_BYTES);
        CHECK_OK(bulk_Service_Take_start(client.call, made, NULL, NULL));
        shunt_call_free(source.call);
        CHECK_OK(shunt_call_wait(client.call));
        AWAIT(client.worker, shared_counts->live == 0);
        shunt_channel_close(source.channel);
        test_buffer_free(&same);
        finish();
        server_stop(&origin);
    }
}

static void a_server_relays_bulk_read_or_unread(void)
{
    const bulk_Load *echo;

    FOR_EACH_DELIVERY (delivery) {
        struct server far = bulk_service_start(SHUNT_DELIVER_BYTES, NULL);

        bulk_service_begin(delivery);
        for (uint32_t i = 0; i < 4; i++) {
            bulk_Order order = {.address = shunt_str_of(far.address), .sizes_only = i % 2};
            struct test_buffer buffer =
                test_buffer_new((bulk_Memory)(i % 3), large_size() / 2, i * 20, i);
            struct test_buffer small = test_buffer_new(bulk_Memory_PLAIN, 50, 0, i);
            bulk_Load load = {.data = buffer.bulk, .pieces = {&small.bulk, 1}, .order = &order};

            shunt_call_set_delivery(client.call, (shunt_delivery)(i / 2));
            CHECK_OK(bulk_Service_Relay(client.call, &load, &echo));
            CHECK_EQUAL(load_digest(echo), load_digest(&load));
            test_buffer_free(&buffer);
            test_buffer_free(&small);
        }
        client_check_echo(&client, 1);
        AWAIT(client.worker, shared_counts->live == 0);
        finish();
        server_stop(&far);
    }
}

static void one_read_may_pass_four_gibibytes(void)
{
    const bulk_Load *made;
    uint8_t mark[64];

    if (strcmp(test_variant(), "shm") != 0 && strcmp(test_variant(), "tcp") != 0)
        test_skip("shm and tcp stand for the rest, which would take too long");
    if (IS_SANITIZED)
        test_skip("it takes too long under a sanitizer");
    bulk_service_begin(SHUNT_DELIVER_SIZES);
    CHECK_OK(bulk_Service_Make(client.call, &(bulk_Order){.memory = bulk_Memory_VAST}, &made));
    CHECK_EQUAL(made->data.size, VAST_SIZE);

    uint8_t *vast = vast_new(true);
    CHECK_OK(shunt_bulk_read(&made->data, 0, shunt_bulk_of(vast, VAST_SIZE)));
    CHECK(vast_holds(vast));
    vast_free(vast);
    CHECK_OK(shunt_bulk_read(&made->data, VAST_SIZE - VAST_TILE, shunt_bulk_of(mark, sizeof mark)));
    CHECK(has_pattern(mark, sizeof mark, VAST_SIZE / VAST_TILE - 1));
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(any_part_may_be_read_in_any_order),
        TEST(a_read_past_the_end_is_refused),
        TEST(many_reads_may_be_under_way),
        TEST(several_threads_may_read_one_value),
        TEST(threads_share_a_background_channel_and_threads_reply),
        TEST(a_callback_may_wait_only_for_bytes_that_are_here),
        TEST(a_value_is_mapped_or_the_refusal_says_why),
        TEST(a_reply_is_borrowed_until_its_reader_lets_go),
        TEST(a_read_is_cancelled_by_the_end_of_its_call_or_request),
        TEST(a_reply_may_be_the_next_request_of_its_own_call),
        TEST(an_echo_that_nobody_has_read_goes_with_its_call),
        TEST(a_forwarded_value_outlasts_the_call_that_received_it),
        TEST(a_server_relays_bulk_read_or_unread),
        TEST(one_read_may_pass_four_gibibytes),
    };
    return RUN_TESTS(argc, argv, tests, conformance_lanes());
}
