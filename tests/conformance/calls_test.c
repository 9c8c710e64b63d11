/* Unary calls: their results, their sizes, and the rules of starting and ending. */
#include <stdio.h>
#include <unistd.h>

#include "support/fixture.h"

static void a_call_returns_its_reply(void)
{
    begin();
    CHECK_OK(probe_Probe_Echo(client.call,
                              &(probe_Order){.number = 7, .text = shunt_str_of("grüß")}, &answer));
    CHECK_EQUAL(answer->number, 7);
    CHECK_TEXT(answer->text.data, "grüß");
    CHECK_TEXT(shunt_call_error(client.call), "");
    CHECK_TEXT(shunt_call_method(client.call), "probe.Probe/Echo");
    CHECK_TEXT(client_describe(&client, "lane")->text.data, test_variant());
    CHECK_OK(probe_Second_Name(client.call, &(probe_Order){0}, &answer));
    CHECK_TEXT(answer->text.data, "second");
    finish();
}

static void every_wait_mode_works_with_every_other(void)
{
    for (shunt_wait_mode serving = SHUNT_WAIT_ADAPTIVE; serving <= SHUNT_WAIT_SLEEP; serving++) {
        server =
            server_start(&(struct server_spec){.options = SHUNT_SERVER_OPTIONS(.wait = serving)});
        for (shunt_wait_mode calling = SHUNT_WAIT_ADAPTIVE; calling <= SHUNT_WAIT_SLEEP;
             calling++) {
            client = client_open(server.address, SHUNT_CHANNEL_OPTIONS(.wait = calling));
            for (size_t size = 0; size < 10; size++)
                client_check_echo(&client, size);
            client_check_echo(&client, 300 * KIB);
            client_close(&client);
        }
        server_stop(&server);
    }
}

static void sizes_around_every_boundary_arrive_intact(void)
{
    begin();
    for (size_t size = 0; size < 300; size++)
        client_check_echo(&client, size);
    for (size_t edge = 512; edge <= 256 * KIB; edge *= 2)
        for (size_t size = edge - 26; size <= edge; size += edge > 64 * KIB ? 13 : 1)
            client_check_echo(&client, size);
    client_check_echo(&client, 5 * MIB + 3);
    finish();
}

static void the_default_limit_is_64_mib(void)
{
    begin();
    CHECK_OK(probe_Probe_Make(client.call, &(probe_Order){.size = 64 * MIB - 5}, &answer));
    CHECK_EQUAL(answer->data.size, 64 * MIB - 5);
    CHECK(pattern_matches(answer->data, 0));
    CHECK_STATUS(probe_Probe_Make(client.call, &(probe_Order){.size = 64 * MIB - 4}, &answer),
                 SHUNT_RESOURCE_EXHAUSTED);
    CHECK_CONTAINS(shunt_call_error(client.call), "67108865 bytes is past the limit of 67108864");
    finish();
}

static void check_limit(size_t limit)
{
    probe_Order order = {.data = pattern_new(0, limit)};
    uint64_t pid = client_describe(&client, "pid")->number;
    char peer[100];

    snprintf(peer, sizeof peer, "%s", client_describe(&client, "peer")->text.data);
    CHECK_STATUS(probe_Probe_Echo(client.call, &order, &answer), SHUNT_RESOURCE_EXHAUSTED);
    CHECK(answer == NULL);
    CHECK_CONTAINS(shunt_call_error(client.call), "SHUNT_MAX_MESSAGE");
    CHECK_STATUS(probe_Probe_Make(client.call, &(probe_Order){.size = (uint32_t)limit}, &answer),
                 SHUNT_RESOURCE_EXHAUSTED);
    CHECK_CONTAINS(shunt_call_error(client.call),
                   is_on_grpc() ? "SHUNT_MAX_MESSAGE" : "could not send its reply");
    client_check_echo(&client, limit - 10);
    CHECK_EQUAL(client_describe(&client, "pid")->number, pid);
    CHECK_TEXT(client_describe(&client, "peer")->text.data, peer); /* the same connection */
    pattern_free(order.data);
}

static void either_end_can_lower_the_limit(void)
{
    begin_with(SHUNT_SERVER_OPTIONS(.max_message = 500), NULL);
    check_limit(500);
    finish();
    begin_with(NULL, SHUNT_CHANNEL_OPTIONS(.max_message = 200 * KIB));
    check_limit(200 * KIB);
    finish();
}

static void a_handlers_failure_reaches_the_caller(void)
{
    begin();
    for (shunt_status status = SHUNT_CANCELLED; status <= SHUNT_UNAUTHENTICATED; status++) {
        CHECK_STATUS(probe_Probe_Fail(
                         client.call,
                         &(probe_Order){.number = status, .text = shunt_str_of("100% é")}, &answer),
                     status);
        CHECK_TEXT(shunt_call_error(client.call), "100% é");
        CHECK_CONTAINS(shunt_last_error(), "100% é (server ");
        CHECK_CONTAINS(shunt_last_error(), shunt_call_error_peer(client.call));
    }
    CHECK_STATUS(probe_Probe_Fail(client.call, &(probe_Order){.number = SHUNT_OK}, &answer),
                 SHUNT_UNKNOWN);
    CHECK_CONTAINS(shunt_call_error(client.call), "probe.Probe/Fail");
    CHECK_STATUS(probe_Probe_Fail(client.call,
                                  &(probe_Order){.number = 99, .text = shunt_str_of("a\n\x1b[2J")},
                                  &answer),
                 SHUNT_UNKNOWN);
    CHECK_TEXT(shunt_call_error(client.call), "a\\x0a\\x1b[2J");
    finish();
}

static void a_method_with_no_handler_is_unimplemented(void)
{
    static shunt_method unknown, reshaped;
    const void *reply;

    begin();
    CHECK_STATUS(probe_Probe_Unserved(client.call, &(probe_Order){0}, &answer),
                 SHUNT_UNIMPLEMENTED);
    CHECK_CONTAINS(shunt_call_error(client.call), "probe.Probe/Unserved: it has no handler");
    unknown = reshaped = probe_Probe_Echo_method;
    unknown.name = "nobody.Nothing/Ever";
    CHECK_STATUS(shunt_stub_call(client.call, &unknown, &(probe_Order){0}, &reply),
                 SHUNT_UNIMPLEMENTED);
    reshaped.name = probe_Probe_Chat_method.name;
    if (!is_on_grpc()) { /* which does not tell the server how a call streams */
        CHECK_STATUS(shunt_stub_call(client.call, &reshaped, &(probe_Order){0}, &reply),
                     SHUNT_UNIMPLEMENTED);
        CHECK_CONTAINS(shunt_call_error(client.call), "streams differently");
    }
    finish();
}

static void a_bad_message_or_answer_is_an_error(void)
{
    begin();
    CHECK_STATUS(
        probe_Probe_Echo(client.call, &(probe_Order){.text = shunt_str_of("\xff")}, &answer),
        SHUNT_INVALID_ARGUMENT);
    CHECK_CONTAINS(shunt_call_error(client.call), "UTF-8");
    CHECK_STATUS(probe_Probe_Echo(client.call, NULL, &answer), SHUNT_INVALID_ARGUMENT);
    CHECK_STATUS(probe_Probe_Describe(client.call,
                                      &(probe_Order){.text = shunt_str_of("not utf-8")}, &answer),
                 SHUNT_INTERNAL);
    CHECK_CONTAINS(shunt_call_error(client.call), "UTF-8");
    CHECK_STATUS(probe_Probe_Describe(client.call, &(probe_Order){0}, &answer), SHUNT_INTERNAL);
    CHECK_CONTAINS(shunt_call_error(client.call), "without the reply");
    finish();
}

static void a_request_may_point_into_the_last_reply(void)
{
    static const uint32_t sizes[] = {20, 5000, 400 * KIB};

    begin();
    for (size_t i = 0; i < 3; i++) {
        CHECK_OK(
            probe_Probe_Make(client.call, &(probe_Order){.size = sizes[i], .number = 5}, &answer));
        for (int round = 0; round < 3; round++)
            CHECK_OK(probe_Probe_Echo(client.call, &(probe_Order){.data = answer->data}, &answer));
        CHECK(answer->data.size == sizes[i] && pattern_matches(answer->data, 5));
    }
    finish();
}

static void start_encodes_at_once_and_calls_back_later(void)
{
    struct outcome outcome = {0}, unused = {0};
    probe_Order order = {.data = pattern_new(1, MIB), .number = 9};

    begin();
    CHECK_OK(probe_Probe_Echo_start(client.call, &order, record_outcome, &outcome));
    pattern_free(order.data);
    order.number = 0;
    CHECK_EQUAL(outcome.ends, 0);
    CHECK_STATUS(probe_Probe_Echo_start(client.call, &(probe_Order){0}, record_outcome, &unused),
                 SHUNT_FAILED_PRECONDITION);
    CHECK_OK(shunt_call_wait(client.call));
    CHECK(outcome.ends == 1 && outcome.number == 9 && outcome.size == MIB);
    CHECK_STATUS(probe_Probe_Echo_start(client.call, &(probe_Order){.text = shunt_str_of("\xff")},
                                        record_outcome, &unused),
                 SHUNT_INVALID_ARGUMENT);
    finish();
    CHECK(outcome.ends == 1 && unused.ends == 0);
}

struct chain {
    unsigned left;
    bool is_freed;
};

static void continue_chain(shunt_call *call, shunt_status status, const probe_Answer *reply,
                           void *arg)
{
    struct chain *chain = arg;

    CHECK_OK(status);
    CHECK_EQUAL(reply->number, chain->left);
    if (chain->left-- > 0) {
        CHECK_OK(probe_Probe_Echo_start(call, &(probe_Order){.number = chain->left}, continue_chain,
                                        chain));
        return;
    }
    shunt_call_free(call);
    chain->is_freed = true;
}

static void a_callback_may_reuse_or_free_its_call(void)
{
    struct chain chain = {.left = 500};

    begin();
    CHECK_OK(probe_Probe_Echo_start(shunt_call_new(client.channel), &(probe_Order){.number = 500},
                                    continue_chain, &chain));
    AWAIT(client.worker, chain.is_freed);
    finish();
}

static void block_inside(shunt_call *call, shunt_status status, const probe_Answer *reply,
                         void *arg)
{
    record_outcome(call, status, reply, arg);
    CHECK_STATUS(probe_Probe_Echo(call, &(probe_Order){0}, &answer), SHUNT_FAILED_PRECONDITION);
    CHECK_CONTAINS(shunt_call_error(call), "inside a callback");
    CHECK_STATUS(shunt_worker_wait(client.worker, 0), SHUNT_FAILED_PRECONDITION);
    CHECK_EQUAL(shunt_worker_progress(client.worker), 0);
}

static void blocking_inside_a_callback_is_refused(void)
{
    struct outcome outcome = {0};

    begin();
    CHECK_OK(probe_Probe_Echo_start(client.call, &(probe_Order){0}, block_inside, &outcome));
    AWAIT(client.worker, outcome.ends);
    finish();
}

/* More calls than the window, and more large ones than there are tracks. */
static void many_calls_of_mixed_sizes_each_get_their_own_reply(void)
{
    enum {
        CALLS = 1500
    };
    static struct outcome outcomes[CALLS];
    static shunt_call *calls[CALLS];
    static size_t sizes[CALLS];
    shunt_bytes data = pattern_new(0, 300 * KIB);
    uint64_t seed = 2;

    begin();
    for (size_t i = 0; i < CALLS; i++) {
        sizes[i] = next_random(&seed) % (i % 100 < 2 ? data.size : i % 10 ? 100U : 3000U);
        calls[i] = shunt_call_new(client.channel);
        CHECK_OK(probe_Probe_Echo_start(calls[i],
                                        &(probe_Order){.data = {data.data, sizes[i]}, .number = i},
                                        record_outcome, &outcomes[i]));
    }
    for (size_t i = 0; i < CALLS; i++) {
        CHECK_OK(shunt_call_wait(calls[i]));
        CHECK(outcomes[i].ends == 1 && outcomes[i].number == i && outcomes[i].size == sizes[i]);
        shunt_call_free(calls[i]);
    }
    pattern_free(data);
    finish();
}

static void a_small_call_overtakes_a_large_one(void)
{
    struct outcome large = {0};
    probe_Order order = {.data = pattern_new(0, 24 * MIB)};

    begin();

    shunt_call *call = shunt_call_new(client.channel);
    CHECK_OK(probe_Probe_Echo_start(call, &order, record_outcome, &large));
    CHECK_EQUAL(client_count(&client)->handled, 0);
    CHECK_OK(shunt_call_wait(call));
    CHECK_EQUAL(large.size, order.data.size);
    shunt_call_free(call);
    pattern_free(order.data);
    finish();
}

static void a_server_that_dies_mid_call_is_named(void)
{
    struct outcome held = {0};

    begin();

    shunt_call *call = shunt_call_new(client.channel);
    CHECK_OK(probe_Probe_Hold_start(call, &(probe_Order){0}, record_outcome, &held));
    CHECK_STATUS(probe_Probe_Die(client.call, &(probe_Order){0}, &answer), SHUNT_UNAVAILABLE);
    CHECK_CONTAINS(shunt_call_error(client.call), "was lost during the call");
    CHECK(held.ends == 1 && held.status == SHUNT_UNAVAILABLE);
    server_kill(&server);
    CHECK_STATUS(probe_Probe_Echo(client.call, &(probe_Order){0}, &answer), SHUNT_UNAVAILABLE);
    shunt_call_free(call);
    client_close(&client);
}

static void a_client_that_dies_mid_call_cancels_its_request(void)
{
    server = server_start(NULL);

    struct server victim = {.pid = fork()};
    if (victim.pid == 0) {
        client = client_open(server.address, NULL);
        probe_Probe_Hold(client.call, &(probe_Order){0}, &answer);
        _exit(EXIT_FAILURE);
    }
    client = client_open(server.address, NULL);
    AWAIT(NULL, client_count(&client)->held == 1);
    server_kill(&victim);
    AWAIT(NULL, client_count(&client)->cancelled == 1);
    CHECK_EQUAL(client_count(&client)->last_cancel, SHUNT_UNAVAILABLE);
    CHECK_EQUAL(client_count(&client)->done, 0);
    CHECK_EQUAL(client_release(&client), 1);
    AWAIT(NULL, client_count(&client)->done == 1);
    finish();
}

static void close_channel_inside(shunt_call *call, shunt_status status, const probe_Answer *reply,
                                 void *arg)
{
    record_outcome(call, status, reply, arg);
    shunt_channel_close(client.channel);
}

static void closing_a_channel_ends_its_calls_even_from_a_callback(void)
{
    struct outcome held[3] = {{0}}, closer = {0};
    shunt_call *calls[3];

    begin();
    for (size_t i = 0; i < 3; i++) {
        calls[i] = shunt_call_new(client.channel);
        CHECK_OK(probe_Probe_Hold_start(calls[i], &(probe_Order){0}, record_outcome, &held[i]));
    }
    shunt_call_free(calls[0]);
    CHECK(held[0].ends == 1 && held[0].status == SHUNT_CANCELLED);
    CHECK_OK(probe_Probe_Echo_start(client.call, &(probe_Order){0}, close_channel_inside, &closer));
    CHECK_OK(shunt_call_wait(client.call));
    for (size_t i = 1; i < 3; i++) {
        CHECK(held[i].ends == 1 && held[i].status == SHUNT_CANCELLED);
        CHECK_STATUS(probe_Probe_Echo(calls[i], &(probe_Order){0}, &answer),
                     SHUNT_FAILED_PRECONDITION);
        CHECK_CONTAINS(shunt_call_error(calls[i]), "closed");
        shunt_call_free(calls[i]);
    }
    shunt_call_free(client.call);
    server_stop(&server);
}

static void connections_come_and_go_without_a_trace(void)
{
    begin();
    client_check_echo(&client, 1);

    size_t theirs = process_descriptors(server.pid), ours = process_descriptors(getpid());
    for (size_t i = 0; i < 50; i++) {
        struct client passing = client_open(server.address, NULL);

        client_check_echo(&passing, i);
        client_close(&passing);
    }
    CHECK_EQUAL(process_descriptors(getpid()), ours);
    AWAIT(NULL, process_descriptors(server.pid) <= theirs);
    finish();
}

static void sparse_structs_may_take_far_more_than_their_encoding(void)
{
    enum {
        PARTS = 100000
    };
    probe_Order order = {.parts = {calloc(PARTS, sizeof order), PARTS}};

    CHECK(order.parts.items);
    begin();
    CHECK_OK(probe_Probe_Echo(client.call, &order, &answer));
    finish();
    begin_with(SHUNT_SERVER_OPTIONS(.max_buffered = MIB), NULL);
    CHECK_STATUS(probe_Probe_Echo(client.call, &order, &answer), SHUNT_RESOURCE_EXHAUSTED);
    CHECK_CONTAINS(shunt_call_error(client.call), "probe.Order");
    free((void *)order.parts.items);
    finish();
}

static void check_names_server(shunt_status status, shunt_status expected)
{
    const char *after_lane = strstr(server.address, "://");
    const char *peer = after_lane ? after_lane + 3 : server.address;

    CHECK_STATUS(status, expected);
    CHECK_CONTAINS(shunt_last_error(), peer);
    /* A gRPC client cannot tell a server's refusal from a handler's text, which stays as it is. */
    if (!is_on_grpc() || shunt_call_status_message(client.call).size == 0)
        CHECK_CONTAINS(shunt_call_error(client.call), peer);
}

static void check_failed_at_server(shunt_status status, shunt_status expected)
{
    check_names_server(status, expected);
    CHECK(shunt_call_error_peer(client.call)[0] != '\0');
    CHECK_CONTAINS(server.address, shunt_call_error_peer(client.call));
}

static void every_error_names_the_server(void)
{
    probe_Order large = {.data = pattern_new(0, 2 * MIB)};

    begin_with(SHUNT_SERVER_OPTIONS(.max_message = MIB), NULL);
    check_failed_at_server(probe_Probe_Unserved(client.call, &(probe_Order){0}, &answer),
                           SHUNT_UNIMPLEMENTED);
    check_failed_at_server(
        probe_Probe_Fail(client.call, &(probe_Order){.number = SHUNT_ABORTED}, &answer),
        SHUNT_ABORTED);
    check_failed_at_server(probe_Probe_Echo(client.call, &large, &answer),
                           SHUNT_RESOURCE_EXHAUSTED);
    check_names_server(probe_Probe_Echo(client.call, NULL, &answer), SHUNT_INVALID_ARGUMENT);
    CHECK_TEXT(shunt_call_error_peer(client.call), "");

    CHECK_OK(probe_Probe_Chat_open(client.call));
    CHECK_OK(probe_Probe_Chat_send_wait(client.call, &(probe_Order){0}));
    if (!is_on_grpc()) /* whose clients do not learn the server's limit */
        check_names_server(probe_Probe_Chat_send_wait(client.call, &large),
                           SHUNT_RESOURCE_EXHAUSTED);
    shunt_call_cancel(client.call);
    check_failed_at_server(shunt_call_wait(client.call), SHUNT_CANCELLED);

    shunt_call_set_timeout(client.call, 300 * SHUNT_MS);
    check_failed_at_server(probe_Probe_Hold(client.call, &(probe_Order){.number = 1}, &answer),
                           SHUNT_DEADLINE_EXCEEDED);
    shunt_call_set_timeout(client.call, SHUNT_FOREVER);
    client_check_echo(&client, 1);
    CHECK_TEXT(shunt_call_error_peer(client.call), "");

    CHECK_OK(probe_Probe_Chat_open(client.call));
    CHECK_OK(probe_Probe_Chat_send_wait(client.call, &(probe_Order){0}));
    shunt_channel_close(client.channel);
    check_failed_at_server(shunt_call_wait(client.call), SHUNT_CANCELLED);
    shunt_call_free(client.call);
    server_stop(&server);
    pattern_free(large.data);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_call_returns_its_reply),
        TEST(every_wait_mode_works_with_every_other),
        TEST(sizes_around_every_boundary_arrive_intact),
        TEST(the_default_limit_is_64_mib),
        TEST(either_end_can_lower_the_limit),
        TEST(a_handlers_failure_reaches_the_caller),
        TEST(every_error_names_the_server),
        TEST(a_method_with_no_handler_is_unimplemented),
        TEST(a_bad_message_or_answer_is_an_error),
        TEST(a_request_may_point_into_the_last_reply),
        TEST(start_encodes_at_once_and_calls_back_later),
        TEST(a_callback_may_reuse_or_free_its_call),
        TEST(blocking_inside_a_callback_is_refused),
        TEST(many_calls_of_mixed_sizes_each_get_their_own_reply),
        TEST(a_small_call_overtakes_a_large_one),
        TEST(a_server_that_dies_mid_call_is_named),
        TEST(a_client_that_dies_mid_call_cancels_its_request),
        TEST(closing_a_channel_ends_its_calls_even_from_a_callback),
        TEST(connections_come_and_go_without_a_trace),
        TEST(sparse_structs_may_take_far_more_than_their_encoding),
    };
    return RUN_TESTS(argc, argv, tests, conformance_lanes());
}
