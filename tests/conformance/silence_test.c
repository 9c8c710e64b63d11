/* Servers that stop answering, and those that only seem to. */
#include <stdio.h>
#include <unistd.h>

#include "support/fixture.h"

#define LONGER_THAN_SILENCE (5 * SHUNT_SECOND)

static struct server other;

/* The client is connected to `server`, and with round robin to `other` as well. */
static void begin_with_two(const shunt_server_options *options, bool round_robin)
{
    char list[500];

    setenv("SHUNT_WIREUP_DELAY", "10s", 1); /* so that the first address wins on a slow machine */
    capture_own_log();
    server = server_start(&(struct server_spec){.options = options});
    other = server_start(&(struct server_spec){.options = options});
    snprintf(list, sizeof list, "%s,%s", server.address, other.address);
    client = client_open(list, SHUNT_CHANNEL_OPTIONS(.round_robin = round_robin));
    AWAIT(client.worker, !strstr(client_explain(&client), "connecting"));
}

static void finish_with_two(void)
{
    shunt_call_set_timeout(client.call, SHUNT_FOREVER);
    finish();
    server_stop(&other);
}

static bool is_one_passed_over(void)
{
    return strstr(client_explain(&client), "silent: passed over") != NULL;
}

/* Only blocking calls progress the worker. One that starts 5 s after the stop must not meet it. */
static void check_passing_over(bool round_robin)
{
    begin_with_two(NULL, round_robin);
    server_freeze(&server);
    shunt_call_set_timeout(client.call, 200 * SHUNT_MS);
    for (shunt_time until = shunt_now() + 5 * SHUNT_SECOND; shunt_now() < until; usleep(10000))
        probe_Probe_Echo(client.call, &(probe_Order){0}, &answer);
    shunt_call_set_timeout(client.call, 20 * SHUNT_SECOND);
    CHECK_EQUAL(client_count_turns(&client, other.pid, 10), 10);
    CHECK(is_one_passed_over());
    CHECK_CONTAINS(own_log(), "is passed over until it answers again");
    server_thaw(&server);
    AWAIT(NULL, client_count_turns(&client, server.pid, 10) == (round_robin ? 5 : 10));
    CHECK_CONTAINS(own_log(), "answers again, and gets calls");
    CHECK(!strstr(client_explain(&client), "silent"));
    finish_with_two();
}

static void round_robin_passes_over_a_stopped_server_and_takes_it_back(void)
{
    check_passing_over(true);
}

static void a_list_moves_on_from_a_stopped_server_and_returns(void)
{
    check_passing_over(false);
}

static void an_idle_channel_notices_too(void)
{
    begin_with_two(NULL, true);
    server_freeze(&server);
    AWAIT(client.worker, is_one_passed_over());
    for (int i = 0; i < 4; i++) {
        CHECK_OK(probe_Probe_Sum_open(client.call));
        CHECK_OK(probe_Probe_Sum_finish(client.call, &answer));
    }
    server_thaw(&server);
    finish_with_two();
}

static void a_busy_server_keeps_its_calls(void)
{
    struct outcome outcome = {0};

    begin_with_two(NULL, false);

    shunt_call *call = shunt_call_new(client.channel);
    CHECK_OK(
        probe_Probe_Block_start(call, &(probe_Order){.number = 6000}, record_outcome, &outcome));
    AWAIT(client.worker, is_one_passed_over());
    CHECK_EQUAL(client_count_turns(&client, other.pid, 1), 1);
    CHECK_OK(shunt_call_wait(call));
    CHECK_EQUAL(outcome.ends, 1);
    shunt_call_free(call);
    finish_with_two();
}

/* With its only slot taken, a probe that needed one could not be sent. */
static void a_server_that_holds_calls_is_not_silent(void)
{
    begin_with_two(SHUNT_SERVER_OPTIONS(.max_calls = 1), true);

    shunt_call *stream = shunt_call_new(client.channel);
    CHECK_OK(probe_Probe_Chat_open(stream));
    shunt_call_set_timeout(client.call, LONGER_THAN_SILENCE);
    CHECK_STATUS(probe_Probe_Hold(client.call, &(probe_Order){.number = 1}, &answer),
                 SHUNT_DEADLINE_EXCEEDED);
    CHECK(!strstr(client_explain(&client), "silent") && !strstr(own_log(), "warning"));
    server_freeze(&server);
    AWAIT(client.worker, is_one_passed_over());
    server_thaw(&server);
    shunt_call_free(stream);
    client_close(&client);
    server_stop(&server);
    server_stop(&other);
}

/* The server answers a probe only after the client has stopped progressing. */
static void a_client_that_was_away_blames_nobody(void)
{
    begin_with_two(NULL, true);
    server_freeze(&server);
    linger(client.worker, 1600 * SHUNT_MS);
    server_thaw(&server);
    usleep(LONGER_THAN_SILENCE / SHUNT_US);
    CHECK_EQUAL(client_count_turns(&client, server.pid, 10), 5);
    linger(client.worker, 300 * SHUNT_MS);
    CHECK(!strstr(own_log(), "warning"));
    finish_with_two();
}

static void calls_go_to_silent_servers_when_there_is_no_other(void)
{
    struct outcome outcome = {0};

    begin_with_two(NULL, true);
    server_freeze(&server);
    server_freeze(&other);
    AWAIT(client.worker, strstr(client_explain(&client), "it gets calls while no other answers"));
    linger(client.worker, 3000 * SHUNT_MS);
    shunt_call_set_timeout(client.call, 100 * SHUNT_MS);
    CHECK_STATUS(probe_Probe_Echo(client.call, &(probe_Order){0}, &answer),
                 SHUNT_DEADLINE_EXCEEDED);
    CHECK_CONTAINS(shunt_call_error(client.call), "the server has stopped answering (server ");
    shunt_call_set_timeout(client.call, SHUNT_FOREVER);
    CHECK_OK(probe_Probe_Echo_start(client.call, &(probe_Order){0}, record_outcome, &outcome));
    server_thaw(&server);
    server_thaw(&other);
    CHECK_OK(shunt_call_wait(client.call));
    finish_with_two();
}

/* Each message is more than a lane can hold, and there are more of them than tracks. */
static void calls_that_never_left_go_elsewhere(void)
{
    enum {
        CALLS = 5
    };
    probe_Order large = {.data = pattern_new(0, 16 * MIB)};
    struct outcome outcomes[CALLS] = {0};
    shunt_call *calls[CALLS];

    needs_own_protocol("by gRPC, a call's headers leave ahead of earlier calls' messages");
    begin_with_two(NULL, false);
    server_freeze(&server);
    for (size_t i = 0; i < CALLS; i++) {
        calls[i] = shunt_call_new(client.channel);
        CHECK_OK(probe_Probe_Make_start(calls[i], &large, record_outcome, &outcomes[i]));
    }
    linger(client.worker, 300 * SHUNT_MS);
    CHECK_OK(probe_Probe_Sum_open(client.call));
    for (uint64_t i = 0; i < 3; i++)
        CHECK_OK(probe_Probe_Sum_send(client.call, &(probe_Order){.number = i}));
    CHECK_OK(probe_Probe_Sum_finish(client.call, &answer));
    CHECK_EQUAL(answer->number, 3);
    for (size_t i = 0; i < CALLS; i++) {
        CHECK_OK(shunt_call_wait(calls[i]));
        shunt_call_free(calls[i]);
    }
    server_thaw(&server);
    AWAIT(client.worker, client_count_turns(&client, server.pid, 1) == 1);
    CHECK(client_count(&client)->handled < CALLS);
    finish_with_two();
    pattern_free(large.data);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(round_robin_passes_over_a_stopped_server_and_takes_it_back),
        TEST(a_list_moves_on_from_a_stopped_server_and_returns),
        TEST(an_idle_channel_notices_too),
        TEST(a_busy_server_keeps_its_calls),
        TEST(a_server_that_holds_calls_is_not_silent),
        TEST(a_client_that_was_away_blames_nobody),
        TEST(calls_go_to_silent_servers_when_there_is_no_other),
        TEST(calls_that_never_left_go_elsewhere),
    };
    return RUN_TESTS(argc, argv, tests, conformance_lanes());
}
