/*
 * Bulk as programs use it that have not read the manual: its alignment, lifetime and limits are the
 * same whether a value rides in its message or not.
 */
#include "support/services/bulk_service.h"

#define SCRATCH_SIZE (3 * MIB)

enum {
    STREAM_LENGTH = 5
};

/* Around each size at which a lane stops carrying a value in its message. */
static const size_t sizes[] = {1,    2,     7,     12,    13,     32,     63,     64,    65,
                               1000, 10001, 32768, 32769, 100000, 131072, 131073, 300000};

#define FOR_EACH_SIZE(name) \
    for (size_t name##_at = 0, name; \
         name##_at < sizeof sizes / sizeof *sizes && ((name) = sizes[name##_at]); name##_at++)

static uint8_t scratch[SCRATCH_SIZE];

static bool is_aligned(const shunt_bulk *value)
{
    size_t alignment = 64;

    while (alignment > value->size)
        alignment /= 2;
    return value->size == 0 || (uintptr_t)value->data % alignment == 0;
}

/* Whether the order's value came whole and aligned. */
static bool is_right(const bulk_Load *load, size_t size)
{
    return load->data.size == size && is_aligned(&load->data) &&
           has_pattern(load->data.data, size, load->seed);
}

/* A message whose value lies in the scratch buffer: as one range, or as two. */
static bulk_Load load_scratch(size_t size, uint64_t seed, shunt_segment halves[2])
{
    fill_pattern(scratch, size, seed);
    halves[0] = (shunt_segment){scratch, size / 2};
    halves[1] = (shunt_segment){scratch + size / 2, size - size / 2};
    return (bulk_Load){.data = seed % 2 ? shunt_bulk_of_segments(halves, 2)
                                        : shunt_bulk_of(scratch, size),
                       .seed = seed};
}

/* ---- Handlers that set no on_done, and reuse their buffer at once ---- */

struct job {
    shunt_request *rq;
    bulk_Order order;
};

static void *reply_from_scratch(void *arg)
{
    struct job job = *(struct job *)arg;
    uint8_t *own = malloc(job.order.size); /* the next handler may run before this one returns */
    bulk_Load load = {.data = shunt_bulk_of(own, job.order.size), .seed = job.order.seed};

    free(arg);
    fill_pattern(own, job.order.size, job.order.seed);
    bulk_Service_Make_reply(job.rq, &load);
    poison(own, job.order.size);
    free(own);
    return NULL;
}

static void reply_and_free(shunt_request *rq, const bulk_Order *order)
{
    void *shared;

    CHECK_OK(shunt_mem_alloc(SHUNT_HOST, order->size, &shared));
    fill_pattern(shared, order->size, 0);
    bulk_Service_Make_reply(rq, &(bulk_Load){.data = shunt_bulk_of(shared, order->size)});
    shunt_mem_free(shared);
}

static void make(shunt_request *rq, const bulk_Order *order, void *state)
{
    (void)state;
    if (order->memory == bulk_Memory_SHARED) {
        reply_and_free(rq, order);
        return;
    }

    struct job *job = malloc(sizeof *job);
    *job = (struct job){rq, *order};
    if (order->on_thread)
        test_service_start_thread(reply_from_scratch, job);
    else
        reply_from_scratch(job);
}

/* It ignores every result but WOULD_BLOCK. */
static void write_from_scratch(shunt_request *rq, void *arg)
{
    bulk_Order *order = arg;
    shunt_segment halves[2];

    for (; order->count > 0; order->count--) {
        bulk_Load load = load_scratch(order->size, order->count, halves);
        shunt_status status = bulk_Service_Download_write(rq, &load);

        poison(scratch, order->size);
        if (status == SHUNT_WOULD_BLOCK)
            return;
    }
    free(order);
    shunt_request_finish(rq);
}

static void download(shunt_request *rq, const bulk_Order *order, void *state)
{
    bulk_Order *rest = malloc(sizeof *rest);

    (void)state;
    *rest = *order;
    shunt_request_on_writable(rq, write_from_scratch, rest);
    write_from_scratch(rq, rest);
}

/* Names the received bytes by their address, so Shunt cannot know that they are its own. */
static void echo_by_address(shunt_request *rq, const bulk_Load *load, void *arg)
{
    (void)arg;
    if (!load) {
        shunt_request_finish(rq);
        return;
    }
    CHECK(is_right(load, load->data.size));
    bulk_Service_EchoStream_write(
        rq,
        &(bulk_Load){.data = shunt_bulk_of(load->data.data, load->data.size), .seed = load->seed});
}

static void echo_stream(shunt_request *rq, void *state)
{
    (void)state;
    bulk_Service_EchoStream_on_message(rq, echo_by_address, NULL);
}

static void count_right(shunt_request *rq, const bulk_Load *load, void *count)
{
    if (load) {
        *(uint64_t *)count += is_right(load, load->data.size);
        return;
    }
    bulk_Service_Upload_reply(rq, &(bulk_Summary){.count = *(uint64_t *)count});
    free(count);
}

static void upload(shunt_request *rq, void *state)
{
    (void)state;
    bulk_Service_Upload_on_message(rq, count_right, calloc(1, sizeof(uint64_t)));
}

static void echo(shunt_request *rq, const bulk_Load *load, void *state)
{
    (void)state;
    CHECK(is_aligned(&load->data) && (!load->inner || is_aligned(&load->inner->data)));
    for (size_t i = 0; i < load->pieces.count; i++)
        CHECK(is_aligned(&load->pieces.items[i]));
    bulk_Service_Echo_reply(rq, load);
}

static void inspect(shunt_request *rq, const bulk_Load *load, void *state)
{
    (void)state;
    bulk_Service_Inspect_reply(rq, &(bulk_Summary){.digest = load_digest(load)});
}

static void mirror(shunt_request *rq, const bulk_Load *load, void *state)
{
    (void)state;
    CHECK_OK(bulk_Service_Mirror_write(rq, load));
    shunt_request_finish(rq);
}

static void add_handlers(shunt_server *serving)
{
    bulk_Service_handlers handlers = {.Make = make,
                                      .Download = download,
                                      .EchoStream = echo_stream,
                                      .Upload = upload,
                                      .Echo = echo,
                                      .Inspect = inspect,
                                      .Mirror = mirror};

    CHECK_OK(bulk_Service_register(serving, &handlers, NULL));
}

static void begin_plainly(const shunt_server_options *at_server,
                          const shunt_channel_options *at_client)
{
    server = server_start(&(struct server_spec){.options = at_server, .before_run = add_handlers});
    client = client_open(server.address, at_client);
}

/* ---- Alignment ---- */

static void every_value_is_aligned_wherever_it_lay_in_its_message(void)
{
    begin_plainly(NULL, NULL);
    fill_pattern(scratch, SCRATCH_SIZE, 0);
    FOR_EACH_SIZE (size) {
        for (size_t shift = 0; shift < (is_lane_quick() ? 9 : 2); shift++) {
            shunt_bulk pieces[] = {shunt_bulk_of(scratch, shift), shunt_bulk_of(scratch, size)};
            bulk_Load inner = {.data = shunt_bulk_of(scratch + 1, size)};
            bulk_Load load = {.data = pieces[1], .pieces = {pieces, 2}, .inner = &inner};
            const bulk_Load *back = check_echo(client.call, &load);

            CHECK(is_aligned(&back->data) && is_aligned(&back->inner->data));
            CHECK(is_aligned(&back->pieces.items[0]) && is_aligned(&back->pieces.items[1]));
        }
    }
    finish();
}

static void plain_bytes_arrive_aligned_in_a_bulk_field(void)
{
    shunt_method method = bulk_Service_Echo_method;
    const bulk_Load *back;

    method.request = &bulk_Plain_type;
    begin_plainly(NULL, NULL);
    fill_pattern(scratch, large_size(), 5);
    CHECK_OK(shunt_stub_call(client.call, &method,
                             &(bulk_Plain){.data = {scratch, large_size()}, .seed = 5},
                             (const void **)&back));
    CHECK(is_right(back, large_size()));
    finish();
}

/* ---- Lifetime ---- */

static void a_handler_may_reuse_the_memory_of_its_reply(void)
{
    begin_plainly(NULL, NULL);
    FOR_EACH_SIZE (size) {
        CHECK(is_right(check_make(client.call, &(bulk_Order){.size = size, .seed = size}), size));
        check_make(client.call, &(bulk_Order){.size = size, .seed = 3, .on_thread = true});
    }
    check_make(client.call, &(bulk_Order){.size = large_size()});
    finish();
}

static void shared_memory_may_be_freed_while_it_is_borrowed(void)
{
    begin_plainly(NULL, NULL);
    FOR_EACH_SIZE (size)
        check_make(client.call, &(bulk_Order){.size = size, .memory = bulk_Memory_SHARED});
    AWAIT(client.worker, process_mappings(server.pid, "shunt-region") == 0);
    finish();
}

static void ignore_done(shunt_request *rq, void *arg)
{
    (void)rq, (void)arg;
}

static shunt_status set_on_done_before(shunt_request *rq, void **context, void *arg)
{
    (void)context, (void)arg;
    shunt_request_on_done(rq, ignore_done, NULL);
    return SHUNT_OK;
}

static void set_on_done_after(shunt_request *rq, shunt_status status, void *context, void *arg)
{
    (void)status, (void)context, (void)arg;
    shunt_request_on_done(rq, ignore_done, NULL);
}

static void add_handlers_and_interceptor(shunt_server *serving)
{
    add_handlers(serving);
    CHECK_OK(shunt_server_intercept(serving, set_on_done_before, set_on_done_after, NULL));
}

static void the_on_done_of_an_interceptor_does_not_lend_a_handlers_memory(void)
{
    server = server_start(&(struct server_spec){.before_run = add_handlers_and_interceptor});
    client = client_open(server.address, NULL);
    check_make(client.call, &(bulk_Order){.size = large_size()});
    finish();
}

static void a_handler_may_reuse_the_memory_of_a_streams_message(void)
{
    const bulk_Load *load;

    begin_plainly(NULL, NULL);
    FOR_EACH_SIZE (size) {
        CHECK_OK(bulk_Service_Download_open(client.call,
                                            &(bulk_Order){.size = size, .count = STREAM_LENGTH}));
        for (uint64_t seed = STREAM_LENGTH; seed > 0; seed--) {
            CHECK_OK(bulk_Service_Download_recv(client.call, &load));
            CHECK(load->seed == seed && is_right(load, size));
        }
        CHECK_STATUS(bulk_Service_Download_recv(client.call, &load), SHUNT_END_OF_STREAM);
    }
    finish();
}

static shunt_status send_from_scratch(const shunt_method *method, size_t size, uint64_t seed)
{
    shunt_segment halves[2];
    bulk_Load load = load_scratch(size, seed, halves);
    shunt_status status;

    AWAIT(client.worker,
          (status = shunt_stub_send(client.call, method, &load, false)) != SHUNT_WOULD_BLOCK);
    poison(scratch, size);
    return status;
}

static void a_client_may_reuse_the_memory_of_a_streams_message(void)
{
    const bulk_Summary *summary;

    begin_plainly(NULL, NULL);
    FOR_EACH_SIZE (size) {
        CHECK_OK(bulk_Service_Upload_open(client.call));
        for (uint64_t seed = 0; seed < STREAM_LENGTH; seed++)
            CHECK_OK(send_from_scratch(&bulk_Service_Upload_method, size, seed));
        CHECK_OK(bulk_Service_Upload_finish(client.call, &summary));
        CHECK_EQUAL(summary->count, STREAM_LENGTH);
    }
    finish();
}

static void a_client_may_reuse_the_memory_that_opened_a_stream(void)
{
    shunt_segment halves[2];
    const bulk_Load *back;

    begin_plainly(NULL, NULL);
    FOR_EACH_SIZE (size) {
        bulk_Load load = load_scratch(size, size, halves);

        CHECK_OK(bulk_Service_Mirror_open(client.call, &load));
        poison(scratch, size);
        CHECK_OK(bulk_Service_Mirror_recv(client.call, &back));
        CHECK(is_right(back, size));
        CHECK_STATUS(bulk_Service_Mirror_recv(client.call, &back), SHUNT_END_OF_STREAM);
    }
    finish();
}

static void check_came_right(shunt_call *call, shunt_status status, const bulk_Load *back,
                             void *size)
{
    (void)call;
    CHECK_OK(status);
    CHECK(is_right(back, (uintptr_t)size));
}

static void a_small_request_is_copied_while_its_channel_connects(void)
{
    const size_t size = 10001;
    bulk_Load load = load_scratch(size, 0, (shunt_segment[2]){{0}});

    server = server_start(&(struct server_spec){.before_run = add_handlers});
    CHECK_OK(shunt_channel_new(server.address, NULL, &client.channel));
    client.call = shunt_call_new(client.channel);
    CHECK_OK(bulk_Service_Echo_start(client.call, &load, check_came_right, (void *)size));
    poison(scratch, size);
    CHECK_OK(shunt_call_wait(client.call));
    finish();
}

static void received_bytes_may_be_sent_on_by_their_address(void)
{
    const bulk_Load *back;

    begin_plainly(NULL, NULL);
    CHECK_OK(bulk_Service_EchoStream_open(client.call));
    FOR_EACH_SIZE (size) {
        for (uint64_t seed = 0; seed < 2; seed++)
            CHECK_OK(send_from_scratch(&bulk_Service_EchoStream_method, size, seed));
        linger(client.worker, 5 * SHUNT_MS);
        for (uint64_t seed = 0; seed < 2; seed++) {
            CHECK_OK(bulk_Service_EchoStream_recv(client.call, &back));
            CHECK(back->seed == seed && is_right(back, size));
        }
    }
    shunt_call_close_send(client.call);
    CHECK_STATUS(bulk_Service_EchoStream_recv(client.call, &back), SHUNT_END_OF_STREAM);
    finish();
}

static void check_view(shunt_status status, const void *view, void *seen)
{
    CHECK_OK(status);
    CHECK(has_pattern(view, 1000, STREAM_LENGTH - (*(uint64_t *)seen)++));
}

static void map_value(shunt_call *call, const bulk_Load *load, void *seen)
{
    (void)call;
    CHECK_OK(shunt_bulk_map_start(&load->data, check_view, seen));
}

static void a_view_outlasts_the_message_that_its_value_rode_in(void)
{
    uint64_t seen = 0;

    begin_plainly(NULL, NULL);
    shunt_call_set_delivery(client.call, SHUNT_DELIVER_SIZES);
    CHECK_OK(bulk_Service_Download_start(
        client.call, &(bulk_Order){.size = 1000, .count = STREAM_LENGTH}, map_value, NULL, &seen));
    CHECK_OK(shunt_call_wait(client.call));
    AWAIT(client.worker, seen == STREAM_LENGTH);
    finish();
}

/* ---- Limits ---- */

static void check_names_on_done(shunt_status status, const char *limit)
{
    CHECK_STATUS(status, SHUNT_RESOURCE_EXHAUSTED);
    CHECK_CONTAINS(shunt_call_error(client.call), limit);
    CHECK_CONTAINS(shunt_call_error(client.call), "on_done");
}

static void a_copy_past_the_senders_limit_fails_its_call(void)
{
    const size_t limit = 10000;
    const bulk_Load *load;

    begin_plainly(SHUNT_SERVER_OPTIONS(.max_bulk = limit), NULL);
    check_make(client.call, &(bulk_Order){.size = limit});
    FOR_EACH_SIZE (size) {
        bulk_Order order = {.size = size, .count = 2};

        if (size <= limit)
            continue;
        check_names_on_done(bulk_Service_Make(client.call, &order, &load), "SHUNT_MAX_BULK");
        CHECK_OK(bulk_Service_Download_open(client.call, &order));
        check_names_on_done(bulk_Service_Download_recv(client.call, &load), "SHUNT_MAX_BULK");
    }
    finish();
}

static void a_clients_stream_does_not_end_well_without_a_message(void)
{
    const bulk_Summary *summary;

    begin_plainly(NULL, SHUNT_CHANNEL_OPTIONS(.max_bulk = 10000));
    CHECK_OK(bulk_Service_Upload_open(client.call));
    CHECK_OK(send_from_scratch(&bulk_Service_Upload_method, 10000, 0));
    CHECK_STATUS(send_from_scratch(&bulk_Service_Upload_method, 10001, 0),
                 SHUNT_RESOURCE_EXHAUSTED);
    CHECK_CONTAINS(shunt_last_error(), "on_released");
    CHECK_STATUS(send_from_scratch(&bulk_Service_Upload_method, 1, 0), SHUNT_RESOURCE_EXHAUSTED);
    check_names_on_done(bulk_Service_Upload_finish(client.call, &summary), "SHUNT_MAX_BULK");
    finish();
}

static void copies_that_nobody_reads_are_bounded_by_the_budget(void)
{
    bulk_Order order = {.size = 200 * KIB};
    shunt_call *holders[2];
    const bulk_Load *held[2], *load;

    needs_detached_bulk();
    begin_plainly(SHUNT_SERVER_OPTIONS(.bulk_budget = MIB), NULL); /* half is this client's */
    for (size_t i = 0; i < 2; i++) {
        holders[i] = shunt_call_new(client.channel);
        shunt_call_set_delivery(holders[i], SHUNT_DELIVER_SIZES);
        CHECK_OK(bulk_Service_Make(holders[i], &order, &held[i]));
    }
    check_names_on_done(bulk_Service_Make(client.call, &order, &load), "SHUNT_BULK_BUDGET");
    for (size_t i = 0; i < 2; i++) {
        CHECK(value_holds(&held[i]->data, 0));
        shunt_call_free(holders[i]);
    }
    check_make(client.call, &(bulk_Order){.size = MIB + 1}); /* it comes alone */
    finish();
}

static void a_stream_waits_for_its_own_copies(void)
{
    const bulk_Order order = {.size = 200 * KIB, .count = 30};
    const bulk_Load *message;

    begin_plainly(SHUNT_SERVER_OPTIONS(.bulk_budget = MIB), NULL);
    CHECK_OK(bulk_Service_Download_open(client.call, &order));
    for (uint64_t i = 0; i < order.count; i++) {
        CHECK_OK(bulk_Service_Download_recv(client.call, &message));
        CHECK(is_right(message, order.size));
    }
    CHECK_STATUS(bulk_Service_Download_recv(client.call, &message), SHUNT_END_OF_STREAM);
    finish();
}

static void memory_that_is_borrowed_counts_against_no_limit_of_its_sender(void)
{
    needs_detached_bulk();
    bulk_service_begin_with(
        SHUNT_DELIVER_BYTES,
        &(struct server_spec){.options = SHUNT_SERVER_OPTIONS(.max_bulk = 10000)}, NULL);
    check_make(client.call, &(bulk_Order){.size = large_size()});
    finish();
}

static void no_bulk_counts_against_the_message_limit(void)
{
    static const size_t limits[] = {1000, 64 * KIB, 300 * KIB};

    fill_pattern(scratch, SCRATCH_SIZE, 0);
    for (size_t i = 0; i < sizeof limits / sizeof *limits; i++) {
        begin_plainly(SHUNT_SERVER_OPTIONS(.max_message = limits[i]), NULL);
        FOR_EACH_SIZE (size) {
            bulk_Load load = {.data = shunt_bulk_of(scratch, size),
                              .plain = {scratch, limits[i] - 100}};
            shunt_channel *unconnected;

            check_echo(client.call, &load);
            CHECK_OK(shunt_channel_new(server.address, NULL, &unconnected));

            shunt_call *first = shunt_call_new(unconnected);
            check_inspect(first, &load);
            shunt_call_free(first);
            shunt_channel_close(unconnected);
        }
        finish();
    }
}

static void check_past_bulk_limit(shunt_status status)
{
    CHECK_STATUS(status, SHUNT_RESOURCE_EXHAUSTED);
    CHECK_CONTAINS(shunt_call_error(client.call), "past its receiver's limit");
}

static void all_bulk_counts_against_a_servers_bulk_limit(void)
{
    const bulk_Summary *summary;

    fill_pattern(scratch, SCRATCH_SIZE, 0);
    FOR_EACH_SIZE (limit) {
        shunt_bulk piece = shunt_bulk_of(scratch, 1);
        bulk_Load load = {.data = shunt_bulk_of(scratch, limit)};

        begin_plainly(SHUNT_SERVER_OPTIONS(.max_bulk = limit), NULL);
        check_inspect(client.call, &load);
        load.pieces.items = &piece;
        load.pieces.count = 1;
        check_past_bulk_limit(bulk_Service_Inspect(client.call, &load, &summary));
        CHECK_OK(bulk_Service_Upload_open(client.call));
        bulk_Service_Upload_send_wait(client.call, &load);
        check_past_bulk_limit(bulk_Service_Upload_finish(client.call, &summary));
        finish();
    }
}

static void all_bulk_counts_against_a_clients_bulk_limit(void)
{
    const bulk_Load *load;

    server = server_start(&(struct server_spec){.before_run = add_handlers});
    FOR_EACH_SIZE (limit) {
        bulk_Order order = {.size = limit + 1, .count = 1};

        client = client_open(server.address, SHUNT_CHANNEL_OPTIONS(.max_bulk = limit));
        check_make(client.call, &(bulk_Order){.size = limit});
        check_past_bulk_limit(bulk_Service_Make(client.call, &order, &load));
        CHECK_OK(bulk_Service_Download_open(client.call, &order));
        check_past_bulk_limit(bulk_Service_Download_recv(client.call, &load));
        client_close(&client);
    }
    server_stop(&server);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(every_value_is_aligned_wherever_it_lay_in_its_message),
        TEST(plain_bytes_arrive_aligned_in_a_bulk_field),
        TEST(a_handler_may_reuse_the_memory_of_its_reply),
        TEST(shared_memory_may_be_freed_while_it_is_borrowed),
        TEST(the_on_done_of_an_interceptor_does_not_lend_a_handlers_memory),
        TEST(a_handler_may_reuse_the_memory_of_a_streams_message),
        TEST(a_client_may_reuse_the_memory_of_a_streams_message),
        TEST(a_client_may_reuse_the_memory_that_opened_a_stream),
        TEST(a_small_request_is_copied_while_its_channel_connects),
        TEST(received_bytes_may_be_sent_on_by_their_address),
        TEST(a_view_outlasts_the_message_that_its_value_rode_in),
        TEST(a_copy_past_the_senders_limit_fails_its_call),
        TEST(a_clients_stream_does_not_end_well_without_a_message),
        TEST(copies_that_nobody_reads_are_bounded_by_the_budget),
        TEST(a_stream_waits_for_its_own_copies),
        TEST(memory_that_is_borrowed_counts_against_no_limit_of_its_sender),
        TEST(no_bulk_counts_against_the_message_limit),
        TEST(all_bulk_counts_against_a_servers_bulk_limit),
        TEST(all_bulk_counts_against_a_clients_bulk_limit),
    };
    return RUN_TESTS(argc, argv, tests, conformance_lanes());
}
