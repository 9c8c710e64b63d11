/* Streams of all three kinds, in blocking and callback forms, and their flow control. */
#include <unistd.h>

#include "support/fixture.h"

enum {
    WINDOW = 256 * 1024
};

static const char *const modes[] = {"callback", "thread"};

/* A stream that is driven by callbacks. */
struct flow {
    uint64_t sent, to_send, received;
    size_t size;
    unsigned ends, waits;
    shunt_status status;
    uint64_t pause_at, free_at;
};

static void set_mode(shunt_call *call, const char *mode)
{
    CHECK_OK(shunt_metadata_set(shunt_call_metadata(call), "mode", shunt_str_of(mode)));
}

static void on_message(shunt_call *call, const probe_Answer *message, void *arg)
{
    struct flow *flow = arg;

    CHECK_EQUAL(flow->ends, 0);
    CHECK(message->number == flow->received && pattern_matches(message->data, flow->received));
    flow->received++;
    if (flow->received == flow->pause_at)
        shunt_call_pause(call);
    if (flow->received == flow->free_at)
        shunt_call_free(call);
}

static void on_done(shunt_call *call, shunt_status status, void *arg)
{
    struct flow *flow = arg;

    (void)call;
    flow->status = status;
    flow->ends++;
}

static void on_sum(shunt_call *call, shunt_status status, const probe_Answer *reply, void *arg)
{
    ((struct flow *)arg)->received = reply ? reply->number : 0;
    on_done(call, status, arg);
}

static void send_more(shunt_call *call, void *arg)
{
    struct flow *flow = arg;
    bool is_chat = strstr(shunt_call_method(call), "Chat");

    for (; flow->sent < flow->to_send; flow->sent++) {
        probe_Order message = {.number = flow->sent, .data = pattern_new(flow->sent, flow->size)};
        shunt_status status =
            (is_chat ? probe_Probe_Chat_send : probe_Probe_Sum_send)(call, &message);

        pattern_free(message.data);
        if (status == SHUNT_WOULD_BLOCK) {
            flow->waits++;
            return;
        }
        CHECK_OK(status);
    }
    shunt_call_close_send(call);
}

static void receive_generated(uint64_t count, uint32_t size)
{
    CHECK_OK(probe_Probe_Generate_open(client.call, &(probe_Order){.number = count, .size = size}));
    for (uint64_t i = 0; i < count; i++) {
        CHECK_OK(probe_Probe_Generate_recv(client.call, &answer));
        CHECK(answer->number == i && answer->data.size == size && pattern_matches(answer->data, i));
        CHECK_TEXT(shunt_metadata_get(shunt_call_headers(client.call), "opening").data, "hello");
    }
    CHECK_STATUS(probe_Probe_Generate_recv(client.call, &answer), SHUNT_END_OF_STREAM);
    CHECK_STATUS(probe_Probe_Generate_recv(client.call, &answer), SHUNT_END_OF_STREAM);
    CHECK(answer == NULL);
    CHECK_TEXT(shunt_metadata_get(shunt_call_headers(client.call), "opening").data, "hello");
    CHECK_TEXT(shunt_metadata_get(shunt_call_trailers(client.call), "closing").data, "bye");
}

static void a_server_stream_is_read_by_blocking(void)
{
    begin();
    for (size_t i = 0; i < 2; i++) {
        set_mode(client.call, modes[i]);
        receive_generated(0, 0);
        receive_generated(6000, 0);
        receive_generated(300, 3000);
        receive_generated(3, 700 * 1024);
    }
    finish();
}

static void messages_come_before_the_error_that_follows_them(void)
{
    probe_Order order = {.number = 3, .text = shunt_str_of("no more")};
    struct flow flow = {.pause_at = 1};

    begin();
    CHECK_OK(probe_Probe_Generate_open(client.call, &order));
    CHECK_STATUS(shunt_call_wait(client.call), SHUNT_OUT_OF_RANGE);
    for (int i = 0; i < 3; i++)
        CHECK_OK(probe_Probe_Generate_recv(client.call, &answer));
    CHECK_STATUS(probe_Probe_Generate_recv(client.call, &answer), SHUNT_OUT_OF_RANGE);
    CHECK_TEXT(shunt_call_error(client.call), "no more");

    shunt_call *call = shunt_call_new(client.channel);
    CHECK_OK(probe_Probe_Generate_start(call, &order, on_message, on_done, &flow));
    AWAIT(NULL, client_count(&client)->done == 2);
    CHECK(flow.received == 1 && flow.ends == 0);
    shunt_call_resume(call);
    CHECK_STATUS(shunt_call_wait(call), SHUNT_OUT_OF_RANGE);
    CHECK(flow.received == 3 && flow.ends == 1);
    shunt_call_free(call);
    finish();
}

static void a_client_stream_is_sent_by_blocking(void)
{
    begin();
    for (size_t i = 0; i < 2; i++) {
        set_mode(client.call, modes[i]);
        CHECK_OK(probe_Probe_Sum_open(client.call));
        for (uint64_t n = 0; n < 400; n++) {
            probe_Order message = {.number = n,
                                   .data = pattern_new(n, n % 150 ? n * 5 : 400 * KIB)};

            CHECK_OK(probe_Probe_Sum_send_wait(client.call, &message));
            pattern_free(message.data);
        }
        CHECK_OK(probe_Probe_Sum_finish(client.call, &answer));
        CHECK_EQUAL(answer->number, 400);
        CHECK_OK(probe_Probe_Sum_open(client.call));
        CHECK_OK(probe_Probe_Sum_finish(client.call, &answer));
        CHECK_EQUAL(answer->number, 0);
    }
    finish();
}

static void a_conversation_takes_turns(void)
{
    begin();
    for (size_t i = 0; i < 2; i++) {
        set_mode(client.call, modes[i]);
        CHECK_OK(probe_Probe_Chat_open(client.call));
        for (uint64_t n = 0; n < 100; n++) {
            CHECK_OK(probe_Probe_Chat_send_wait(client.call, &(probe_Order){.number = n}));
            CHECK_OK(probe_Probe_Chat_recv(client.call, &answer));
            CHECK_EQUAL(answer->number, n);
        }
        shunt_call_close_send(client.call);
        CHECK_STATUS(probe_Probe_Chat_send(client.call, &(probe_Order){0}),
                     SHUNT_FAILED_PRECONDITION);
        CHECK_CONTAINS(shunt_call_error(client.call), "closed for sending");
        CHECK_STATUS(probe_Probe_Chat_recv(client.call, &answer), SHUNT_END_OF_STREAM);
    }
    finish();
}

static void several_conversations_run_on_callbacks_from_before_the_connection(void)
{
    enum {
        FLOWS = 6
    };
    static const size_t sizes[FLOWS] = {0, 100, 5000, 5000, 90000, 300000};
    struct flow flows[FLOWS];
    shunt_call *calls[FLOWS];

    server = server_start(NULL);
    CHECK_OK(shunt_channel_new(server.address, NULL, &client.channel));
    client.call = shunt_call_new(client.channel);
    for (size_t i = 0; i < FLOWS; i++) {
        flows[i] = (struct flow){.size = sizes[i], .to_send = 900000 / (sizes[i] + 200) + 2};
        calls[i] = shunt_call_new(client.channel);
        set_mode(calls[i], modes[i % 2]);
        shunt_call_on_writable(calls[i], send_more, &flows[i]);
        CHECK_OK(probe_Probe_Chat_start(calls[i], on_message, on_done, &flows[i]));
        send_more(calls[i], &flows[i]);
    }
    for (size_t i = 0; i < FLOWS; i++) {
        CHECK_OK(shunt_call_wait(calls[i]));
        CHECK(flows[i].received == flows[i].to_send && flows[i].ends == 1 && flows[i].waits > 0);
        shunt_call_free(calls[i]);
    }
    finish();
}

/* By gRPC the sender, HTTP/2 and the reader each have a window. */
static size_t most_unread(void)
{
    return is_on_grpc() ? 3 * WINDOW + 64 * KIB : WINDOW;
}

static void a_client_that_stops_reading_stalls_only_its_stream(void)
{
    struct flow flow = {.pause_at = 1};

    begin();

    shunt_call *call = shunt_call_new(client.channel);
    CHECK_OK(probe_Probe_Generate_start(call, &(probe_Order){.number = 2000, .size = 1000},
                                        on_message, on_done, &flow));
    AWAIT(client.worker, flow.received == 1);
    linger(client.worker, 50 * SHUNT_MS);
    CHECK(client_count(&client)->written <= most_unread() / 1000);
    receive_generated(1000, 1000);
    CHECK(client_count(&client)->written <= 1000 + most_unread() / 1000);
    CHECK_EQUAL(flow.received, 1);
    shunt_call_resume(call);
    CHECK_OK(shunt_call_wait(call));
    CHECK_EQUAL(flow.received, 2000);
    shunt_call_free(call);
    finish();
}

static void a_server_that_stops_reading_holds_the_sender_back(void)
{
    struct flow flow = {.to_send = 2000, .size = 1000};

    begin();

    shunt_call *call = shunt_call_new(client.channel);
    set_mode(call, "paused");
    shunt_call_on_writable(call, send_more, &flow);
    CHECK_OK(probe_Probe_Sum_start(call, on_sum, &flow));
    send_more(call, &flow);
    client_check_echo(&client, MIB);
    linger(client.worker, 50 * SHUNT_MS);
    CHECK(flow.sent > WINDOW / 1100 && flow.sent <= most_unread() / 1000);
    CHECK_EQUAL(client_count(&client)->read, 0);
    CHECK_EQUAL(client_release(&client), 1);
    CHECK_OK(shunt_call_wait(call));
    CHECK_EQUAL(flow.received, 2000);
    shunt_call_free(call);
    finish();
}

static void a_cancel_frees_a_writer_or_reader_that_waits(void)
{
    begin();
    for (uint64_t i = 0; i < 2; i++) {
        shunt_call *writer = shunt_call_new(client.channel),
                   *reader = shunt_call_new(client.channel);

        set_mode(writer, modes[i]);
        set_mode(reader, modes[i]);
        CHECK_OK(probe_Probe_Sum_open(reader));
        CHECK_OK(
            probe_Probe_Generate_open(writer, &(probe_Order){.number = UINT32_MAX, .size = 1000}));
        CHECK_OK(probe_Probe_Generate_recv(writer, &answer));
        shunt_call_cancel(writer);
        CHECK_STATUS(shunt_call_wait(writer), SHUNT_CANCELLED);
        CHECK_STATUS(probe_Probe_Generate_recv(writer, &answer), SHUNT_CANCELLED);
        shunt_call_free(reader);
        shunt_call_free(writer);
        AWAIT(NULL, client_count(&client)->done == 2 * (i + 1));
        CHECK_EQUAL(client_count(&client)->cancelled, 2 * (i + 1));
    }
    finish();
}

static void a_deadline_ends_a_sender_that_is_held_back(void)
{
    probe_Order message = {.data = pattern_new(0, 10000)};
    shunt_status status;

    begin();

    shunt_call *call = shunt_call_new(client.channel);
    set_mode(call, "paused");
    shunt_call_set_timeout(call, 200 * SHUNT_MS);
    CHECK_OK(probe_Probe_Sum_open(call));
    while ((status = probe_Probe_Sum_send_wait(call, &message)) == SHUNT_OK)
        continue;
    CHECK_STATUS(status, SHUNT_DEADLINE_EXCEEDED);
    CHECK_STATUS(probe_Probe_Sum_finish(call, &answer), SHUNT_DEADLINE_EXCEEDED);
    shunt_call_free(call);
    pattern_free(message.data);
    finish();
}

static void a_server_may_end_a_stream_early(void)
{
    begin();
    CHECK_OK(probe_Probe_Chat_open(client.call));
    CHECK_OK(probe_Probe_Chat_send(client.call, &(probe_Order){.text = shunt_str_of("enough")}));
    for (int i = 0; i < 10; i++)
        CHECK_OK(probe_Probe_Chat_send(client.call, &(probe_Order){0}));
    CHECK_STATUS(probe_Probe_Chat_recv(client.call, &answer), SHUNT_END_OF_STREAM);
    CHECK_STATUS(probe_Probe_Chat_send_wait(client.call, &(probe_Order){0}), SHUNT_END_OF_STREAM);
    finish();
}

static void a_message_past_the_limit_is_refused_and_the_stream_goes_on(void)
{
    probe_Order large = {.data = pattern_new(0, 2000)};

    needs_own_protocol("a gRPC sender does not know the receiver's limit");
    begin_with(SHUNT_SERVER_OPTIONS(.max_message = 1000), NULL);
    CHECK_OK(probe_Probe_Chat_open(client.call));
    CHECK_OK(probe_Probe_Chat_send_wait(client.call, &(probe_Order){0}));
    CHECK_OK(probe_Probe_Chat_recv(client.call, &answer));
    CHECK_STATUS(probe_Probe_Chat_send(client.call, &large), SHUNT_RESOURCE_EXHAUSTED);
    CHECK_OK(probe_Probe_Chat_send(client.call, &(probe_Order){.number = 2}));
    CHECK_OK(probe_Probe_Chat_recv(client.call, &answer));
    CHECK_EQUAL(answer->number, 2);
    CHECK_STATUS(probe_Probe_Sum_send(client.call, &large), SHUNT_FAILED_PRECONDITION);
    shunt_call_close_send(client.call);
    CHECK_OK(shunt_call_wait(client.call));
    pattern_free(large.data);
    finish();
}

static void a_message_callback_may_free_its_call(void)
{
    struct flow flow = {.free_at = 5};

    begin();
    CHECK_OK(probe_Probe_Generate_start(shunt_call_new(client.channel),
                                        &(probe_Order){.number = UINT32_MAX}, on_message, on_done,
                                        &flow));
    AWAIT(NULL, client_count(&client)->done == 1);
    CHECK(flow.received == 5 && flow.ends == 1 && flow.status == SHUNT_CANCELLED);
    finish();
}

enum {
    BURST = 300,
    BURST_MARK = 5,  /* the message whose callback asks for something */
    BURST_SLACK = 24 /* how many more may come before that happens */
};

struct burst {
    struct flow flow;
    shunt_timer *timer; /* to start at the mark; without one the call is cancelled there */
    uint64_t received_at_timer;
};

static void on_burst_message(shunt_call *call, const probe_Answer *message, void *arg)
{
    struct burst *burst = arg;

    on_message(call, message, &burst->flow);
    if (burst->flow.received == BURST_MARK && burst->timer)
        shunt_timer_start(burst->timer, 0);
    else if (burst->flow.received == BURST_MARK)
        shunt_call_cancel(call);
    if (burst->timer && !burst->received_at_timer)
        usleep(1000);
}

static void on_burst_timer(void *arg)
{
    struct burst *burst = arg;

    burst->received_at_timer = burst->flow.received;
}

/* The first message has headers, so those that come with it queue. Later ones need not. */
static void receive_burst(struct burst *burst, bool is_queued)
{
    uint64_t sent = 0;

    CHECK_OK(probe_Probe_Chat_start(client.call, on_burst_message, on_done, burst));
    if (!is_queued) {
        CHECK_OK(probe_Probe_Chat_send(client.call, &(probe_Order){.number = sent++}));
        AWAIT(client.worker, burst->flow.received == 1);
    }
    server_freeze(&server);
    while (sent < BURST)
        CHECK_OK(probe_Probe_Chat_send(client.call, &(probe_Order){.number = sent++}));
    linger(client.worker, 20 * SHUNT_MS);
    server_thaw(&server);
    usleep(100000); /* for the echoes to gather in the lane */
    shunt_call_close_send(client.call);
    shunt_call_wait(client.call);
}

static void a_cancel_does_not_wait_for_a_burst_of_messages(void)
{
    begin();
    for (int is_queued = 0; is_queued < 2; is_queued++) {
        struct burst burst = {0};

        receive_burst(&burst, is_queued);
        CHECK_STATUS(burst.flow.status, SHUNT_CANCELLED);
        CHECK(burst.flow.received <= BURST_MARK + BURST_SLACK);
    }
    finish();
}

static void a_timer_does_not_wait_for_a_burst_of_slow_callbacks(void)
{
    begin();
    for (int is_queued = 0; is_queued < 2; is_queued++) {
        struct burst burst = {.timer = shunt_timer_new(client.worker, on_burst_timer, &burst)};

        receive_burst(&burst, is_queued);
        CHECK_OK(burst.flow.status);
        CHECK_EQUAL(burst.flow.received, BURST);
        CHECK(burst.received_at_timer && burst.received_at_timer <= BURST_MARK + BURST_SLACK);
        shunt_timer_free(burst.timer);
    }
    finish();
}

static void a_lost_server_ends_a_stream_after_what_arrived(void)
{
    uint64_t count = 0;
    shunt_status status;

    begin();
    CHECK_OK(
        probe_Probe_Generate_open(client.call, &(probe_Order){.number = UINT32_MAX, .size = 100}));
    while ((status = probe_Probe_Generate_recv(client.call, &answer)) == SHUNT_OK) {
        CHECK(answer->number == count && pattern_matches(answer->data, count));
        if (++count == 10)
            server_kill(&server);
    }
    CHECK_STATUS(status, SHUNT_UNAVAILABLE);
    CHECK_CONTAINS(shunt_call_error(client.call), "was lost");
    client_close(&client);
}

static void a_blocking_send_needs_no_later_progress(void)
{
    begin();

    struct client watcher = client_open(server.address, NULL);
    usleep(5000);
    CHECK_OK(probe_Probe_Sum_open(client.call));
    for (uint64_t n = 0; n < 2; n++) {
        probe_Order message = {.number = n, .data = pattern_new(n, n * 3 * MIB)};

        CHECK_OK(probe_Probe_Sum_send_wait(client.call, &message));
        AWAIT(NULL, client_count(&watcher)->read == n + 1);
        pattern_free(message.data);
    }
    CHECK_OK(probe_Probe_Sum_finish(client.call, &answer));
    client_close(&watcher);
    finish();
}

static void a_slow_reader_and_an_upload_cut_short_are_no_stalls(void)
{
    probe_Order large = {.data = pattern_new(0, 8 * MIB)};

    begin_with(SHUNT_SERVER_OPTIONS(.stall_timeout = 150 * SHUNT_MS), NULL);
    CHECK_OK(probe_Probe_Chat_open(client.call));
    CHECK_OK(
        probe_Probe_Chat_send_wait(client.call, &(probe_Order){.text = shunt_str_of("enough")}));
    probe_Probe_Chat_send(client.call, &large); /* it may have heard of the end already */
    CHECK_OK(shunt_call_wait(client.call));
    CHECK_OK(probe_Probe_Generate_open(client.call, &(probe_Order){.number = 600, .size = 1000}));
    for (int i = 0; i < 600; i++) {
        CHECK_OK(probe_Probe_Generate_recv(client.call, &answer));
        if (i == 0)
            usleep(500000);
    }
    CHECK_STATUS(probe_Probe_Generate_recv(client.call, &answer), SHUNT_END_OF_STREAM);
    pattern_free(large.data);
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_server_stream_is_read_by_blocking),
        TEST(messages_come_before_the_error_that_follows_them),
        TEST(a_client_stream_is_sent_by_blocking),
        TEST(a_conversation_takes_turns),
        TEST(several_conversations_run_on_callbacks_from_before_the_connection),
        TEST(a_client_that_stops_reading_stalls_only_its_stream),
        TEST(a_server_that_stops_reading_holds_the_sender_back),
        TEST(a_cancel_frees_a_writer_or_reader_that_waits),
        TEST(a_deadline_ends_a_sender_that_is_held_back),
        TEST(a_server_may_end_a_stream_early),
        TEST(a_message_past_the_limit_is_refused_and_the_stream_goes_on),
        TEST(a_message_callback_may_free_its_call),
        TEST(a_cancel_does_not_wait_for_a_burst_of_messages),
        TEST(a_timer_does_not_wait_for_a_burst_of_slow_callbacks),
        TEST(a_lost_server_ends_a_stream_after_what_arrived),
        TEST(a_blocking_send_needs_no_later_progress),
        TEST(a_slow_reader_and_an_upload_cut_short_are_no_stalls),
    };
    return RUN_TESTS(argc, argv, tests, conformance_lanes());
}
