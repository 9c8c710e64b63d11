/* A server's workers, its ways of stopping, and its limits. */
#include <sched.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "support/fixture.h"

enum {
    WORKERS = 3
};

static shunt_status number_worker(shunt_worker *worker, unsigned index, void *arg)
{
    CHECK_TEXT(arg, "hook");
    shunt_worker_set_data(worker, (void *)(uintptr_t)(100 + index));
    return SHUNT_OK;
}

static void mark_fini(shunt_worker *worker, unsigned index, void *arg)
{
    char path[120];

    (void)arg;
    CHECK_EQUAL((uintptr_t)shunt_worker_data(worker), 100 + index);
    snprintf(path, sizeof path, "%s/fini-%u", test_folder(), index);

    FILE *file = fopen(path, "wxe");
    CHECK(file);
    fclose(file);
}

static void connections_spread_evenly_over_pinned_workers(void)
{
    static char hook[] = "hook";
    struct client clients[4 * WORKERS];
    unsigned loads[WORKERS] = {0};
    int cpu = sched_getcpu();
    char path[120];

    server = server_start(&(struct server_spec){
        .options = SHUNT_SERVER_OPTIONS(.workers = WORKERS, .cpus = &cpu, .cpu_count = 1,
                                        .worker_init = number_worker, .worker_fini = mark_fini,
                                        .hook_arg = hook)});
    for (size_t i = 0; i < 4 * WORKERS; i++) {
        clients[i] = client_open(server.address, NULL);

        uint64_t index = client_describe(&clients[i], "worker")->number - 100;
        CHECK(index < WORKERS);
        loads[index]++;
        CHECK_EQUAL(client_describe(&clients[i], "cpu")->number, cpu);
    }
    server_stop(&server);
    for (unsigned i = 0; i < WORKERS; i++) {
        CHECK_EQUAL(loads[i], 4);
        snprintf(path, sizeof path, "%s/fini-%u", test_folder(), i);
        CHECK_EQUAL(access(path, F_OK), 0);
    }
    for (size_t i = 0; i < 4 * WORKERS; i++)
        client_close(&clients[i]);
}

static void listen_again(shunt_server *made)
{
    CHECK_OK(shunt_server_listen(made, lane_address()));
}

static void one_server_has_several_addresses(void)
{
    server = server_start(&(struct server_spec){.before_run = listen_again});
    CHECK(strcmp(server.address, server.second_address) != 0);
    client = client_open(server.address, NULL);

    struct client other = client_open(server.second_address, NULL);
    client_check_echo(&other, 5);
    CHECK_EQUAL(client_count(&client)->handled, 1);
    client_close(&other);
    finish();
}

static void a_stop_cancels_requests_which_outlive_the_server(void)
{
    struct outcome outcome = {0};

    begin();

    shunt_call *call = shunt_call_new(client.channel);
    CHECK_OK(probe_Probe_Hold_start(call, &(probe_Order){0}, record_outcome, &outcome));
    CHECK_EQUAL(client_count(&client)->held, 1);
    server_stop(&server);
    CHECK_STATUS(shunt_call_wait(call), SHUNT_UNAVAILABLE);
    shunt_call_free(call);
    client_close(&client);
}

static void a_drain_finishes_calls_and_turns_new_ones_away(void)
{
    server = server_start(&(struct server_spec){.options = SHUNT_SERVER_OPTIONS(.workers = 2),
                                                .drain_timeout = SHUNT_FOREVER});
    client = client_open(server.address, NULL);

    struct client idle = client_open(server.address, NULL);
    shunt_call *stream = shunt_call_new(client.channel);
    CHECK_OK(probe_Probe_Chat_open(stream));
    CHECK_EQUAL(client_count(&client)->handled, 1);
    server_drain(&server);
    AWAIT(client.worker, shunt_channel_get_state(client.channel) != SHUNT_CHANNEL_READY);
    CHECK_STATUS(probe_Probe_Echo(client.call, &(probe_Order){0}, &answer), SHUNT_UNAVAILABLE);
    linger(client.worker, 300 * SHUNT_MS);

    probe_Order message = {.data = pattern_new(0, MIB)};
    CHECK_OK(probe_Probe_Chat_send_wait(stream, &message));
    shunt_call_close_send(stream);
    CHECK_OK(probe_Probe_Chat_recv(stream, &answer));
    CHECK_EQUAL(answer->data.size, MIB);
    CHECK_STATUS(probe_Probe_Chat_recv(stream, &answer), SHUNT_END_OF_STREAM);
    server_await_exit(&server); /* although `idle` has not moved */
    pattern_free(message.data);
    shunt_call_free(stream);
    client_close(&idle);
    client_close(&client);
}

static void a_drain_ends_at_its_deadline(void)
{
    struct outcome outcome = {0};

    server = server_start(&(struct server_spec){.drain_timeout = 100 * SHUNT_MS});
    client = client_open(server.address, NULL);

    shunt_call *call = shunt_call_new(client.channel);
    CHECK_OK(probe_Probe_Hold_start(call, &(probe_Order){0}, record_outcome, &outcome));
    CHECK_EQUAL(client_count(&client)->held, 1);
    server_drain(&server);
    CHECK_STATUS(shunt_call_wait(call), SHUNT_UNAVAILABLE);
    server_await_exit(&server);
    CHECK_CONTAINS(server_log(&server), "the drain's time is up with 1 calls in flight");
    shunt_call_free(call);
    client_close(&client);
}

static void a_connection_past_the_limit_is_told_why(void)
{
    shunt_channel *refused;

    begin_with(SHUNT_SERVER_OPTIONS(.max_connections = 2, .workers = 2), NULL);

    struct client second = client_open(server.address, NULL);
    CHECK_STATUS(shunt_connect(server.address, NULL, &refused),
                 is_on_grpc() ? SHUNT_UNAVAILABLE : SHUNT_RESOURCE_EXHAUSTED);
    CHECK_CONTAINS(shunt_last_error(), "SHUNT_MAX_CONNECTIONS");
    CHECK_CONTAINS(server_log(&server), "warning: refused the client");
    client_close(&second);
    AWAIT(NULL, shunt_connect(server.address, NULL, &refused) == SHUNT_OK);
    shunt_channel_close(refused);
    finish();
}

static void start_holds(shunt_call **calls, struct outcome *outcomes, size_t count, size_t size)
{
    probe_Order order = {.data = pattern_new(0, size)};

    for (size_t i = 0; i < count; i++) {
        calls[i] = shunt_call_new(client.channel);
        outcomes[i] = (struct outcome){0};
        CHECK_OK(probe_Probe_Hold_start(calls[i], &order, record_outcome, &outcomes[i]));
    }
    pattern_free(order.data);
}

static size_t count_ended(const struct outcome *outcomes, size_t count, shunt_status status)
{
    size_t matches = 0;

    for (size_t i = 0; i < count; i++)
        matches += outcomes[i].ends == 1 && outcomes[i].status == status;
    return matches;
}

static void free_calls(shunt_call **calls, size_t count)
{
    for (size_t i = 0; i < count; i++)
        shunt_call_free(calls[i]);
}

static void calls_past_a_connections_window_wait_at_the_client(void)
{
    struct outcome outcomes[10];
    shunt_call *calls[10];

    begin_with(SHUNT_SERVER_OPTIONS(.max_calls_per_connection = 4), NULL);

    struct client watcher = client_open(server.address, NULL);
    start_holds(calls, outcomes, 10, 0);
    for (uint64_t left = 10; left > 0;) {
        uint64_t batch = left < 4 ? left : 4;

        AWAIT(client.worker, client_count(&watcher)->held == batch);
        linger(client.worker, 10 * SHUNT_MS);
        CHECK_EQUAL(client_release(&watcher), batch);
        left -= batch;
    }
    AWAIT(client.worker, count_ended(outcomes, 10, SHUNT_OK) == 10);
    free_calls(calls, 10);
    client_close(&watcher);
    finish();
}

static void calls_past_the_servers_limit_are_refused(void)
{
    struct outcome outcomes[10];
    shunt_call *calls[10];

    begin_with(SHUNT_SERVER_OPTIONS(.max_calls = 6), NULL);
    start_holds(calls, outcomes, 10, 0);
    AWAIT(client.worker, count_ended(outcomes, 10, SHUNT_RESOURCE_EXHAUSTED) == 4);
    CHECK_CONTAINS(outcomes[9].error, "SHUNT_MAX_CALLS");
    free_calls(calls, 10);
    CHECK_STATUS(probe_Probe_Echo(client.call, &(probe_Order){0}, &answer),
                 SHUNT_RESOURCE_EXHAUSTED);
    client_close(&client);
    server_stop(&server);
}

static void bytes_past_the_servers_limit_are_refused(void)
{
    static const size_t sizes[] = {1500, 100 * KIB};
    static struct outcome outcomes[400];
    static shunt_call *calls[400];

    needs_own_protocol("HTTP/2 holds such messages back instead");
    begin_with(SHUNT_SERVER_OPTIONS(.max_buffered = MIB), NULL);

    struct client other = client_open(server.address, NULL);
    for (size_t i = 0; i < 2; i++) {
        size_t count = i == 0 ? 400 : 30;

        start_holds(calls, outcomes, count, sizes[i]);
        AWAIT(client.worker,
              count_ended(outcomes, count, SHUNT_RESOURCE_EXHAUSTED) + client_count(&other)->held ==
                  count);

        uint64_t held = client_count(&other)->held;
        CHECK(held > 0 && held * sizes[i] <= MIB / 2);
        CHECK_CONTAINS(outcomes[count - 1].error, "SHUNT_MAX_BUFFERED");
        client_check_echo(&other, 200 * KIB); /* one client cannot take it all */
        client_release(&other);
        AWAIT(client.worker, count_ended(outcomes, count, SHUNT_OK) == held);
        free_calls(calls, count);
    }
    client_check_echo(&client, 3 * MIB); /* what comes alone always fits */
    client_close(&other);
    finish();
}

static void a_client_that_stops_reading_is_dropped_and_an_idle_one_is_not(void)
{
    struct outcome outcome = {0};

    begin_with(SHUNT_SERVER_OPTIONS(.stall_timeout = 300 * SHUNT_MS), NULL);

    struct client stalled = client_open(server.address, NULL);
    CHECK_OK(probe_Probe_Make_start(stalled.call, &(probe_Order){.size = 20 * MIB}, record_outcome,
                                    &outcome));
    while (client_count(&client)->handled == 0)
        shunt_worker_progress(stalled.worker);
    AWAIT(NULL, strstr(server_log(&server), "it stalled: it has read nothing"));
    CHECK_CONTAINS(server_log(&server), "it may not be progressing its worker");
    CHECK_STATUS(shunt_call_wait(stalled.call), SHUNT_UNAVAILABLE);
    shunt_worker_progress(client.worker);
    CHECK_EQUAL(shunt_channel_get_state(client.channel), SHUNT_CHANNEL_READY);
    CHECK(!strstr(strstr(server_log(&server), "dropped") + 1, "dropped"));
    client_close(&stalled);
    finish();
}

static void keep_few_descriptors(shunt_server *made)
{
    size_t for_libfabric = strcmp(test_variant(), "ofi") == 0 ? 12 : 0;
    struct rlimit limit;

    (void)made;
    CHECK_EQUAL(getrlimit(RLIMIT_NOFILE, &limit), 0);
    limit.rlim_cur = process_descriptors(getpid()) + 8 + for_libfabric;
    CHECK_EQUAL(setrlimit(RLIMIT_NOFILE, &limit), 0);
}

static void running_out_of_descriptors_does_not_kill_the_listener(void)
{
    enum {
        CHANNELS = 20
    };
    shunt_channel *channels[CHANNELS];

    server = server_start(&(struct server_spec){.before_run = keep_few_descriptors});
    client = client_open(server.address, NULL);
    for (size_t i = 0; i < CHANNELS; i++)
        CHECK_OK(shunt_channel_new(server.address, SHUNT_CHANNEL_OPTIONS(.worker = client.worker),
                                   &channels[i]));
    linger(client.worker, 200 * SHUNT_MS);
    client_check_echo(&client, 1);

    /* A worker that spun on its listener would never go to sleep again. */
    long sleeps = process_status(server.pid, "voluntary_ctxt_switches");
    AWAIT(NULL, (client_count(&client),
                 process_status(server.pid, "voluntary_ctxt_switches") > sleeps + 2));
    for (size_t i = 0; i < CHANNELS; i++)
        shunt_channel_close(channels[i]);
    AWAIT(client.worker, shunt_connect(server.address, NULL, &channels[0]) == SHUNT_OK);
    shunt_channel_close(channels[0]);
    finish();
}

static void one_huge_request_does_not_starve_other_clients(void)
{
    struct outcome outcome;
    shunt_call *call;

    begin_with(SHUNT_SERVER_OPTIONS(.max_buffered = MIB), NULL);

    struct client other = client_open(server.address, NULL);
    start_holds(&call, &outcome, 1, 3 * MIB);
    AWAIT(client.worker, client_count(&other)->held == 1);
    client_check_echo(&other, 200 * KIB);
    client_release(&other);
    CHECK_OK(shunt_call_wait(call));
    shunt_call_free(call);
    client_close(&other);
    finish();
}

static shunt_status init_slowly(shunt_worker *worker, unsigned index, void *arg)
{
    linger(worker, 200 * SHUNT_MS);
    return number_worker(worker, index, arg);
}

static void no_handler_runs_before_the_init_hook_has_returned(void)
{
    static char hook[] = "hook";

    begin_with(SHUNT_SERVER_OPTIONS(.worker_init = init_slowly, .hook_arg = hook), NULL);
    CHECK_EQUAL(client_describe(&client, "worker")->number, 100);
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(connections_spread_evenly_over_pinned_workers),
        TEST(one_server_has_several_addresses),
        TEST(a_stop_cancels_requests_which_outlive_the_server),
        TEST(a_drain_finishes_calls_and_turns_new_ones_away),
        TEST(a_drain_ends_at_its_deadline),
        TEST(a_connection_past_the_limit_is_told_why),
        TEST(calls_past_a_connections_window_wait_at_the_client),
        TEST(calls_past_the_servers_limit_are_refused),
        TEST(bytes_past_the_servers_limit_are_refused),
        TEST(a_client_that_stops_reading_is_dropped_and_an_idle_one_is_not),
        TEST(running_out_of_descriptors_does_not_kill_the_listener),
        TEST(one_huge_request_does_not_starve_other_clients),
        TEST(no_handler_runs_before_the_init_hook_has_returned),
    };
    return RUN_TESTS(argc, argv, tests, conformance_lanes());
}
