/* Bulk in unary calls: its sizes, shapes and paths, how it meets plain bytes, and its limits. */
#include "support/services/bulk_service.h"

enum {
    VALUES = 12
};

/* A message with values of many sizes in every place that bulk can have. */
struct tree {
    struct test_buffer buffer[VALUES];
    shunt_bulk pieces[5];
    bulk_Load root, inner, innermost, parts[3], shelved[2];
    bulk_Load_ShelvesEntry shelves[2];
};

static void tree_grow(struct tree *tree)
{
    static const size_t sizes[VALUES] = {150001, 3,      0,  70000, 900,   66000,
                                         130000, 100003, 17, 80000, 90001, 5000};
    shunt_bulk v[VALUES];

    for (size_t i = 0; i < VALUES; i++) {
        tree->buffer[i] = test_buffer_new((bulk_Memory)(i % 3), sizes[i], i % 4 * 3, 1000 * i);
        v[i] = tree->buffer[i].bulk;
    }
    memcpy(tree->pieces, (shunt_bulk[]){v[1], v[3], v[2], v[4], v[3]}, sizeof tree->pieces);
    tree->innermost = (bulk_Load){.data = v[5], .seed = 5};
    tree->inner = (bulk_Load){
        .pieces = {tree->pieces, 2}, .choice_case = bulk_Load_choice_chosen, .chosen = v[6]};
    tree->inner.inner = &tree->innermost;
    tree->parts[0] = (bulk_Load){.data = v[7], .plain = shunt_bytes_of("between", 7)};
    tree->parts[1] = (bulk_Load){.choice_case = bulk_Load_choice_chosen, .chosen = v[2]};
    tree->parts[2] = (bulk_Load){.data = v[8], .seed = 8};
    tree->shelved[0] = (bulk_Load){.data = v[9]};
    tree->shelved[1] = (bulk_Load){.data = v[10], .pieces = {tree->pieces + 3, 1}};
    tree->shelves[0] = (bulk_Load_ShelvesEntry){shunt_str_of("top"), &tree->shelved[0]};
    tree->shelves[1] = (bulk_Load_ShelvesEntry){shunt_str_of(""), &tree->shelved[1]};
    tree->root = (bulk_Load){
        .data = v[0],
        .pieces = {tree->pieces, 5},
        .inner = &tree->inner,
        .parts = {tree->parts, 3},
        .choice_case = bulk_Load_choice_boxed,
        .boxed = &tree->innermost,
        .shelves = {tree->shelves, 2},
        .plain = shunt_bytes_of(tree->buffer[11].room, sizes[11]),
        .seed = 77,
    };
}

static void tree_free(struct tree *tree)
{
    for (size_t i = 0; i < VALUES; i++)
        test_buffer_free(&tree->buffer[i]);
}

/* Sends one value each way. */
static void check_both_ways(bulk_Order order)
{
    struct test_buffer buffer =
        test_buffer_new(order.memory, order.size, order.segments, order.seed);

    check_inspect(client.call, &(bulk_Load){.data = buffer.bulk, .order = &order});
    CHECK(test_buffer_holds(&buffer, order.seed));
    test_buffer_free(&buffer);
    check_make(client.call, &order);
}

static void every_size_arrives_in_requests_and_replies(void)
{
    FOR_EACH_DELIVERY (delivery) {
        bulk_service_begin(delivery);
        for (size_t power = 1, turn = 0; power <= (is_lane_quick() ? 2 * MIB : 256 * KIB);
             power *= 2, turn++)
            for (size_t size = power - 1; size <= power + 1; size++)
                check_both_ways((bulk_Order){
                    .size = size, .seed = size, .memory = (bulk_Memory)((size + turn) % 3)});
        check_both_ways((bulk_Order){.size = 4 * large_size(), .seed = 1});
        finish();
    }
}

static void the_two_ends_segment_as_they_like(void)
{
    static const uint32_t counts[][2] = {{1, 0}, {0, 300}, {2, 3}, {127, 129}, {700, 257}};
    const bulk_Load *made;

    bulk_service_begin(SHUNT_DELIVER_SIZES);
    for (size_t i = 0; i < 2 * (sizeof counts / sizeof counts[0]); i++) {
        bulk_Order order = {.size = i % 2 ? large_size() : 500 + 3000 * i,
                            .seed = i,
                            .memory = (bulk_Memory)(i % 3),
                            .segments = counts[i / 2][0]};
        struct test_buffer into =
            test_buffer_blank((bulk_Memory)(i / 3 % 3), order.size, counts[i / 2][1], ~i);

        check_both_ways(order);
        CHECK_OK(bulk_Service_Make(client.call, &order, &made));
        CHECK_OK(shunt_bulk_read(&made->data, 0, into.bulk));
        CHECK(test_buffer_holds(&into, order.seed));
        test_buffer_free(&into);
    }
    finish();
}

static void one_value_may_span_every_kind_of_memory(void)
{
    struct test_buffer buffer[6];
    shunt_segment segments[8] = {{0}}; /* the first and the last are empty */

    FOR_EACH_DELIVERY (delivery) {
        bulk_service_begin(delivery);
        for (size_t i = 0; i < 6; i++) {
            buffer[i] = test_buffer_new((bulk_Memory)(2 - i % 3), i == 3 ? 1 : 70000 + i, 0, i);
            segments[i + 1] = (shunt_segment){buffer[i].bulk.data, buffer[i].bulk.size};
        }
        check_inspect(client.call, &(bulk_Load){.data = shunt_bulk_of_segments(segments, 8)});
        check_inspect(client.call, &(bulk_Load){.data = shunt_bulk_of_segments(segments, 1)});
        check_inspect(client.call, &(bulk_Load){.data = shunt_bulk_of_segments(NULL, 0)});
        for (size_t i = 0; i < 6; i++)
            test_buffer_free(&buffer[i]);
        finish();
    }
}

static void bulk_may_be_repeated_nested_chosen_or_in_a_map(void)
{
    struct tree tree;

    FOR_EACH_DELIVERY (delivery) {
        bulk_service_begin(delivery);
        prepare_for_echoes(client.call, delivery);
        tree_grow(&tree);
        check_inspect(client.call, &tree.root);

        const bulk_Load *echo = check_echo(client.call, &tree.root);
        const bulk_Load_ShelvesEntry *top = bulk_Load_shelves_find(echo, shunt_str_of("top"));
        CHECK(top && top->value->data.size == 80000 && value_holds(&top->value->data, 9000));
        tree_free(&tree);
        finish();
    }
}

/* Bulk is free of SHUNT_MAX_MESSAGE even if each value is small enough to ride in the message. */
static void a_message_may_have_many_small_values(void)
{
    enum {
        COUNT = 1500
    };
    static shunt_bulk pieces[COUNT];
    uint64_t random = 5;

    FOR_EACH_DELIVERY (delivery) {
        bulk_service_begin_with(delivery, NULL, SHUNT_CHANNEL_OPTIONS(.max_message = 64 * KIB));
        prepare_for_echoes(client.call, delivery);

        struct test_buffer buffer = test_buffer_new(bulk_Memory_PLAIN, 100 * KIB, 0, 3);
        for (size_t i = 0; i < COUNT; i++)
            pieces[i] = shunt_bulk_slice(buffer.bulk, next_random(&random) % (90 * KIB),
                                         next_random(&random) % (i % 50 ? 300 : 20000));

        bulk_Load load = {.pieces = {pieces, is_lane_quick() ? COUNT : 400}};
        check_inspect(client.call, &load);
        check_echo(client.call, &load);
        test_buffer_free(&buffer);
        finish();
    }
}

static void check_way(const char *way, bulk_Memory memory)
{
    if (strcmp(test_variant(), "rdma") == 0)
        CHECK_TEXT(way, "rdma_read");
    else if (strcmp(test_variant(), "ofi") == 0)
        CHECK_TEXT(way, "ofi_read");
    else if (strcmp(test_variant(), "shm") == 0 && memory == bulk_Memory_SHARED)
        CHECK_TEXT(way, "shm_region");
    else if (strcmp(test_variant(), "shm") == 0 && may_copy_across_processes())
        CHECK_TEXT(way, "shm_copy");
    else if (strcmp(test_variant(), "shm") == 0)
        CHECK(strcmp(way, "frames") == 0 || strcmp(way, "shm_copy") == 0);
    else if (is_lane_quick())
        CHECK_TEXT(way, "frames");
    else
        CHECK(*way && strcmp(way, "message") != 0);
}

static void a_value_tells_which_way_it_came(void)
{
    needs_detached_bulk();
    FOR_EACH_DELIVERY (delivery) {
        bulk_service_begin(delivery);
        FOR_EACH_MEMORY (memory) {
            bulk_Order order = {.size = MIB, .memory = memory};
            struct test_buffer buffer = test_buffer_new(memory, MIB, 0, 0);
            bulk_Load small = {.data = shunt_bulk_slice(buffer.bulk, 0, 16)};
            const bulk_Summary *summary =
                check_inspect(client.call, &(bulk_Load){.data = buffer.bulk});

            check_way(summary->way.data, memory);
            CHECK_EQUAL(summary->was_unread, delivery == SHUNT_DELIVER_SIZES);
            summary = check_inspect(client.call, &small);
            CHECK_TEXT(summary->way.data, "message");
            CHECK(!summary->was_unread);
            test_buffer_free(&buffer);

            shunt_bulk_path path = shunt_bulk_get_path(&check_make(client.call, &order)->data);
            check_way(path.way, memory);
            CHECK(!path.staged_by_sender && !path.staged_by_receiver);
            order.size = 16;
            CHECK_TEXT(shunt_bulk_get_path(&check_make(client.call, &order)->data).way, "message");
        }
        finish();
    }
}

/* ---- Programs that disagree about the schema ---- */

/* The same message as another type sees it. */
static const void *convert(const shunt_message_type *from, const void *message,
                           const shunt_message_type *to, shunt_arena *arena)
{
    size_t size = shunt_message_encoded_size(from, message);
    uint8_t *encoding = malloc(size + 1);
    const void *converted;

    CHECK(encoding);
    CHECK_OK(shunt_message_encode(from, message, encoding, size, &size));
    CHECK_OK(shunt_message_decode(to, encoding, size, NULL, arena, &converted));
    free(encoding);
    return converted;
}

/* A method as a client with other types would have it. It lasts as long as the process. */
static const shunt_method *retyped(const shunt_method *method, const shunt_message_type *request,
                                   const shunt_message_type *reply)
{
    static shunt_method methods[64];
    static size_t count;

    CHECK(count < sizeof methods / sizeof methods[0]);
    methods[count] = *method;
    methods[count].request = request;
    methods[count].reply = reply;
    return &methods[count++];
}

static void check_echo_as(const shunt_method *method, const bulk_Load *load)
{
    shunt_arena *arena = shunt_arena_new();
    const void *request = load, *reply;

    if (method->request != &bulk_Load_type)
        request = convert(&bulk_Load_type, load, method->request, arena);
    CHECK_OK(shunt_stub_call(client.call, method, request, &reply));
    if (method->reply != &bulk_Load_type)
        reply = convert(method->reply, reply, &bulk_Load_type, arena);
    CHECK_EQUAL(load_digest(reply), load_digest(load));
    shunt_arena_free(arena);
}

/* Tries `other`'s type at the server, and then in each place at the client. */
static void check_interplay(const shunt_method *other)
{
    const shunt_method *echo = &bulk_Service_Echo_method;
    const shunt_message_type *type = other->request, *bulky = &bulk_Load_type;
    struct tree tree;

    FOR_EACH_DELIVERY (delivery) {
        bulk_service_begin(delivery);
        prepare_for_echoes(client.call, delivery);
        tree_grow(&tree);
        check_echo_as(retyped(other, bulky, bulky), &tree.root);
        check_echo_as(retyped(echo, type, bulky), &tree.root);
        if (type->flags & SHUNT_TYPE_HAS_BULK) /* convert() takes only what has been delivered */
            shunt_call_set_delivery(client.call, SHUNT_DELIVER_BYTES);
        check_echo_as(retyped(echo, bulky, type), &tree.root);
        check_echo_as(retyped(echo, type, type), &tree.root);
        tree_free(&tree);
        finish();
    }
}

static void bulk_and_plain_bytes_interoperate(void)
{
    check_interplay(&bulk_Service_EchoPlain_method);
}

static void bulk_survives_as_an_unknown_field(void)
{
    check_interplay(&bulk_Service_EchoBlind_method);
}

static void known_and_unknown_bulk_may_share_a_message(void)
{
    check_interplay(&bulk_Service_EchoPartial_method);
}

/* ---- Limits ---- */

static void only_plain_bytes_count_against_the_message_limit(void)
{
    const shunt_message_type *bulky = &bulk_Load_type;
    const shunt_method *refusers[] = {
        retyped(&bulk_Service_EchoPlain_method, bulky, bulky),
        retyped(&bulk_Service_EchoBlind_method, bulky, bulky),
        retyped(&bulk_Service_Echo_method, bulky, &bulk_Plain_type),
    };
    const bulk_Load *echo;
    const void *reply;

    FOR_EACH_DELIVERY (delivery) {
        bulk_service_begin_with(
            delivery,
            &(struct server_spec){.options = SHUNT_SERVER_OPTIONS(.max_message = 100 * KIB)}, NULL);
        prepare_for_echoes(client.call, delivery);

        struct test_buffer buffer = test_buffer_new(bulk_Memory_PLAIN, 300 * KIB, 0, 1);
        bulk_Load plain = {.plain = shunt_bytes_of(buffer.bulk.data, buffer.bulk.size)};
        bulk_Load load = {.data = buffer.bulk}, less = {.data = buffer.bulk};

        less.data.size = 99 * KIB;
        check_echo(client.call, &load);
        CHECK_STATUS(bulk_Service_Echo(client.call, &plain, &echo), SHUNT_RESOURCE_EXHAUSTED);
        /* By gRPC a client does not learn the server's limit, and takes the last one's reply. */
        size_t count = sizeof refusers / sizeof refusers[0] - (is_on_grpc() ? 1 : 0);
        for (size_t i = 0; i < count; i++) {
            CHECK_STATUS(shunt_stub_call(client.call, refusers[i], &load, &reply),
                         SHUNT_RESOURCE_EXHAUSTED);
            CHECK_CONTAINS(shunt_call_error(client.call), "SHUNT_MAX_MESSAGE");
            check_echo_as(refusers[i], &less);
        }
        test_buffer_free(&buffer);
        finish();
    }
}

static void too_much_bulk_is_refused_unless_only_sizes_are_delivered(void)
{
    const size_t limit = 300 * KIB;
    const bulk_Summary *summary;
    const bulk_Load *made;

    needs_detached_bulk();
    FOR_EACH_DELIVERY (delivery) {
        shunt_status over = delivery == SHUNT_DELIVER_BYTES ? SHUNT_RESOURCE_EXHAUSTED : SHUNT_OK;

        bulk_service_begin_with(
            delivery, &(struct server_spec){.options = SHUNT_SERVER_OPTIONS(.max_bulk = limit)},
            SHUNT_CHANNEL_OPTIONS(.max_bulk = limit));

        struct test_buffer buffer = test_buffer_new(bulk_Memory_PLAIN, limit / 2 + 1, 0, 1);
        bulk_Load twice = {.data = buffer.bulk, .pieces = {&buffer.bulk, 1}};
        uint64_t arrived = shared_counts->arrived;

        CHECK_STATUS(bulk_Service_Inspect(client.call, &twice, &summary), over);
        CHECK(over == SHUNT_OK || strstr(shunt_call_error(client.call), "SHUNT_MAX_BULK"));
        CHECK_EQUAL(shared_counts->arrived - arrived, over == SHUNT_OK);
        CHECK_STATUS(bulk_Service_Make(client.call, &(bulk_Order){.size = limit + 1}, &made), over);
        CHECK(over == SHUNT_OK || strstr(shunt_call_error(client.call), "SHUNT_MAX_BULK"));
        check_both_ways((bulk_Order){.size = limit});
        test_buffer_free(&buffer);
        client_check_echo(&client, 1);
        AWAIT(client.worker, shared_counts->live == 0);
        finish();
    }
}

static void the_budget_holds_bulk_back_and_fails_none(void)
{
    enum {
        COUNT = 8
    };
    const size_t size = 200 * KIB; /* a connection's half of the budget has room for two */
    struct async_call async_calls[COUNT];

    needs_detached_bulk();
    bulk_service_begin_with(
        SHUNT_DELIVER_BYTES,
        &(struct server_spec){.options = SHUNT_SERVER_OPTIONS(.bulk_budget = MIB)}, NULL);
    for (size_t i = 0; i < COUNT; i++)
        async_call_start(&async_calls[i], client.channel, &bulk_Service_Hold_method,
                         &(bulk_Order){.size = size, .seed = i});
    AWAIT(client.worker, shared_counts->arrived >= 2);
    linger(client.worker, 30 * SHUNT_MS);
    CHECK_EQUAL(client_count(&client)->held, 2);

    /* Neither a small call nor another client waits for that. */
    struct client other = client_open(server.address, NULL);
    struct test_buffer buffer = test_buffer_new(bulk_Memory_PLAIN, size, 0, 9);
    check_inspect(client.call, &(bulk_Load){.data = shunt_bulk_slice(buffer.bulk, 0, 16)});
    check_inspect(other.call, &(bulk_Load){.data = buffer.bulk});
    test_buffer_free(&buffer);
    client_close(&other);

    shunt_call_cancel(async_calls[COUNT - 1].call);
    async_call_finish(&async_calls[COUNT - 1], SHUNT_CANCELLED);
    uint64_t released = 0;
    AWAIT(client.worker, (released += client_release(&client)) == COUNT - 1);
    for (size_t i = 0; i < COUNT - 1; i++)
        async_call_finish(&async_calls[i], SHUNT_OK);
    check_both_ways((bulk_Order){.size = MIB + 1}); /* it comes alone */
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(every_size_arrives_in_requests_and_replies),
        TEST(the_two_ends_segment_as_they_like),
        TEST(one_value_may_span_every_kind_of_memory),
        TEST(bulk_may_be_repeated_nested_chosen_or_in_a_map),
        TEST(a_message_may_have_many_small_values),
        TEST(a_value_tells_which_way_it_came),
        TEST(bulk_and_plain_bytes_interoperate),
        TEST(bulk_survives_as_an_unknown_field),
        TEST(known_and_unknown_bulk_may_share_a_message),
        TEST(only_plain_bytes_count_against_the_message_limit),
        TEST(too_much_bulk_is_refused_unless_only_sizes_are_delivered),
        TEST(the_budget_holds_bulk_back_and_fails_none),
    };
    return RUN_TESTS(argc, argv, tests, conformance_lanes());
}
