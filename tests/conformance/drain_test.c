/* A drain fails no call that began before it, wherever that call lies unread. */
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/services/bulk_service.h"

/* Well past the time after which a draining server closes an idle connection. */
#define LONG_PAUSE (700 * SHUNT_MS)

enum {
    CALLS = 120
};

static struct server leaving;
static struct outcome outcomes[CALLS];
static shunt_call *calls[CALLS];

/* The client is on `leaving`, and `server` is the other. */
static void begin_with_two(void)
{
    const struct server_spec spec = {.drain_timeout = SHUNT_FOREVER};
    struct server servers[2] = {bulk_service_start(SHUNT_DELIVER_BYTES, &spec),
                                bulk_service_start(SHUNT_DELIVER_BYTES, &spec)};
    char list[2 * sizeof server.address + 1];

    snprintf(list, sizeof list, "%s,%s", servers[0].address, servers[1].address);
    client = client_open(list, NULL);

    bool is_second = client_describe(&client, "pid")->number == (uint64_t)servers[1].pid;
    leaving = servers[is_second];
    server = servers[!is_second];
}

static void begin_with_one(shunt_time drain_timeout)
{
    leaving = server_start(&(struct server_spec){.drain_timeout = drain_timeout});
    client = client_open(leaving.address, NULL);
}

static void start_calls(size_t count, uint64_t milliseconds, size_t size)
{
    probe_Order order = {.number = milliseconds, .data = pattern_new(0, size)};

    for (size_t i = 0; i < count; i++) {
        calls[i] = shunt_call_new(client.channel);
        outcomes[i] = (struct outcome){0};
        CHECK_OK(probe_Probe_Block_start(calls[i], &order, record_outcome, &outcomes[i]));
    }
    pattern_free(order.data);
}

static void check_calls_succeed(size_t count)
{
    for (size_t i = 0; i < count; i++) {
        AWAIT(client.worker, outcomes[i].ends == 1);
        CHECK_TEXT(outcomes[i].error, "");
        shunt_call_free(calls[i]);
    }
}

/* Gives the connection its slots and its method, so that later calls go straight into the lane. */
static void warm_up(void)
{
    start_calls(CALLS, 0, 0);
    check_calls_succeed(CALLS);
    client_check_echo(&client, 1);
}

static bool has_left(void)
{
    siginfo_t info = {0};

    CHECK_EQUAL(waitid(P_PID, (id_t)leaving.pid, &info, WEXITED | WNOHANG | WNOWAIT), 0);
    return info.si_pid != 0;
}

/* Some lanes finish closing only as their worker progresses. */
static void await_departure(void)
{
    AWAIT(client.worker, has_left());
    server_await_exit(&leaving);
}

static void finish_with_two(void)
{
    await_departure();
    finish();
}

static void a_backlog_is_served_or_goes_elsewhere(void)
{
    static const size_t sizes[] = {4000, 16000};

    for (size_t i = 0; i < 2; i++) {
        begin_with_two();
        start_calls(CALLS, 8, sizes[i]);
        linger(client.worker, 30 * SHUNT_MS);
        server_drain(&leaving);
        check_calls_succeed(CALLS);
        finish_with_two();
    }
}

static void a_client_that_does_not_progress_loses_no_call(void)
{
    static const struct {
        size_t count, size;
        bool is_warm;
    } cases[] = {{1, 10, false}, {1, 10, true}, {3, 10, true}, {CALLS, 30000, true}};

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        begin_with_two();
        if (cases[i].is_warm)
            warm_up();
        start_calls(cases[i].count, 0, cases[i].size);
        server_drain(&leaving);
        linger(NULL, LONG_PAUSE);
        check_calls_succeed(cases[i].count);
        finish_with_two();
    }
}

/* The server has answered all that it could see long before the drain. */
static void a_backlog_that_a_full_lane_hid_loses_no_call(void)
{
    begin_with_two();
    server_freeze(&leaving);
    start_calls(CALLS, 0, 60000);
    linger(client.worker, 30 * SHUNT_MS);
    server_thaw(&leaving);
    linger(NULL, 200 * SHUNT_MS);
    server_drain(&leaving);
    linger(NULL, LONG_PAUSE);
    check_calls_succeed(CALLS);
    finish_with_two();
}

static void streams_and_bulk_behind_a_backlog_finish(void)
{
    const bulk_Order order = {.size = large_size()};
    struct async_call inspections[4];
    shunt_call *streams[4];

    begin_with_two();
    start_calls(60, 10, 4000);
    for (size_t i = 0; i < 4; i++) {
        streams[i] = shunt_call_new(client.channel);
        CHECK_OK(probe_Probe_Sum_open(streams[i]));
        CHECK_OK(probe_Probe_Sum_send(streams[i], &(probe_Order){0}));
        async_call_start(&inspections[i], client.channel, &bulk_Service_Inspect_method, &order);
    }
    linger(client.worker, 30 * SHUNT_MS);
    server_drain(&leaving);
    check_calls_succeed(60);
    for (size_t i = 0; i < 4; i++) {
        async_call_finish(&inspections[i], SHUNT_OK);
        CHECK_OK(probe_Probe_Sum_finish(streams[i], &answer));
        CHECK_EQUAL(answer->number, 1);
        shunt_call_free(streams[i]);
    }
    finish_with_two();
}

static void with_one_server_a_call_succeeds_or_has_not_run(void)
{
    size_t served = 0;

    begin_with_one(SHUNT_FOREVER);
    start_calls(CALLS, 8, 16000);
    AWAIT(client.worker, outcomes[0].ends == 1);
    server_drain(&leaving);
    for (size_t i = 0; i < CALLS; i++) {
        AWAIT(client.worker, outcomes[i].ends == 1);
        served += outcomes[i].status == SHUNT_OK;
        if (outcomes[i].status != SHUNT_OK)
            CHECK_CONTAINS(outcomes[i].error, "cannot connect");
        shunt_call_free(calls[i]);
    }
    CHECK(served > 0);
    await_departure();
    client_close(&client);
}

static void a_client_whose_calls_are_over_does_not_delay_a_drain(void)
{
    capture_own_log(); /* for the warning of calls that were never progressed */
    begin_with_one(SHUNT_FOREVER);
    warm_up();

    struct client finished = client;
    client = client_open(leaving.address, NULL);
    warm_up();
    start_calls(3, 0, 0);
    for (size_t i = 0; i < 3; i++)
        shunt_call_free(calls[i]);
    if (!is_lane_quick()) { /* a lane with credits may still hold the clients' last frames */
        linger(finished.worker, 300 * SHUNT_MS);
        linger(client.worker, 300 * SHUNT_MS);
    }
    server_drain(&leaving);
    server_await_exit(&leaving);
    client_close(&finished);
    client_close(&client);
}

static void the_timeout_bounds_the_wait_for_a_client(void)
{
    needs_own_protocol("a gRPC server names its last call instead of waiting for the client");
    begin_with_one(LONG_PAUSE);
    warm_up();
    server_freeze(&leaving);
    start_calls(3, 0, 0);
    linger(client.worker, 200 * SHUNT_MS);
    server_thaw(&leaving);
    linger(NULL, 100 * SHUNT_MS);
    server_drain(&leaving);
    server_await_exit(&leaving);
    CHECK_CONTAINS(server_log(&leaving), "the drain's time is up");
    check_calls_succeed(3);
    client_close(&client);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_backlog_is_served_or_goes_elsewhere),
        TEST(a_client_that_does_not_progress_loses_no_call),
        TEST(a_backlog_that_a_full_lane_hid_loses_no_call),
        TEST(streams_and_bulk_behind_a_backlog_finish),
        TEST(with_one_server_a_call_succeeds_or_has_not_run),
        TEST(a_client_whose_calls_are_over_does_not_delay_a_drain),
        TEST(the_timeout_bounds_the_wait_for_a_client),
    };
    return RUN_TESTS(argc, argv, tests, conformance_lanes());
}
