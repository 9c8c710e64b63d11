/* What other threads may do, and a program's own event loop. */
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include "support/fixture.h"

static void replies_come_from_any_thread(void)
{
    struct outcome outcomes[40] = {{0}};
    shunt_call *calls[40];

    begin_with(SHUNT_SERVER_OPTIONS(.workers = 2, .wait = SHUNT_WAIT_SLEEP), NULL);
    for (uint64_t i = 0; i < 40; i++) {
        probe_Order order = {.number = i, .data = pattern_new(i, i * i * 60)};

        calls[i] = shunt_call_new(client.channel);
        CHECK_OK(probe_Probe_Elsewhere_start(calls[i], &order, record_outcome, &outcomes[i]));
        pattern_free(order.data);
    }
    for (uint64_t i = 0; i < 40; i++) {
        CHECK_OK(shunt_call_wait(calls[i]));
        CHECK(outcomes[i].number == i && outcomes[i].size == i * i * 60);
        shunt_call_free(calls[i]);
    }

    /* One worker answers a request of the other. */
    struct client other = client_open(server.address, NULL);
    CHECK_OK(probe_Probe_Hold_start(client.call, &(probe_Order){.number = 6}, record_outcome,
                                    &outcomes[0]));
    AWAIT(client.worker, client_release(&other) == 1);
    CHECK_OK(shunt_call_wait(client.call));
    CHECK_EQUAL(outcomes[0].number, 6);
    client_close(&other);
    finish();
}

static atomic_uint ends;
static uint64_t ticket;

static void *cancel_when_held(void *arg)
{
    struct client watcher = client_open(server.address, NULL);

    AWAIT(NULL, client_count(&watcher)->held == 1);
    shunt_call_cancel_ticket(arg, ticket);
    AWAIT(NULL, client_count(&watcher)->held == 0);
    client_close(&watcher);
    return NULL;
}

static void another_thread_cancels_a_blocking_call(void)
{
    server = server_start(NULL);
    for (int background = 0; background < 2; background++) {
        pthread_t thread;

        client = client_open(server.address, SHUNT_CHANNEL_OPTIONS(.background = background));
        ticket = shunt_call_ticket(client.call);
        CHECK_EQUAL(pthread_create(&thread, NULL, cancel_when_held, client.call), 0);
        CHECK_STATUS(probe_Probe_Hold(client.call, &(probe_Order){.number = 1}, &answer),
                     SHUNT_CANCELLED);
        pthread_join(thread, NULL);
        client_check_echo(&client, 1);
        client_close(&client);
    }
    server_stop(&server);
}

static void close_from_callback(shunt_call *call, shunt_status status, const probe_Answer *reply,
                                void *arg)
{
    (void)reply, (void)arg;
    CHECK_OK(status);
    shunt_call_free(call);
    shunt_channel_close(client.channel);
    ends++;
}

static void a_background_channel_closes_from_its_own_callback(void)
{
    begin();
    client_close(&client); /* a transport's libraries may keep descriptors from their first use */

    size_t descriptors = process_descriptors(getpid());
    CHECK_OK(shunt_channel_new(server.address, SHUNT_CHANNEL_OPTIONS(.background = true),
                               &client.channel));
    CHECK_OK(probe_Probe_Echo_start(shunt_call_new(client.channel), &(probe_Order){0},
                                    close_from_callback, NULL));
    AWAIT(NULL, ends == 1 && process_descriptors(getpid()) <= descriptors + 1);
    server_stop(&server);
}

/* ---- A program's own loop. It sleeps with no timeout, so a lost wake-up hangs the test. ---- */

static void turn_loop(shunt_worker *worker)
{
    if (shunt_worker_arm(worker))
        CHECK_EQUAL(poll(&(struct pollfd){.fd = shunt_worker_fd(worker), .events = POLLIN}, 1, -1),
                    1);
    shunt_worker_progress(worker);
}

static void count_up(void *counter)
{
    ++*(unsigned *)counter;
}

static unsigned posts;

static void *post_many(void *worker)
{
    for (useconds_t i = 0; i < 300; i++) {
        CHECK_OK(shunt_worker_post(worker, count_up, &posts));
        usleep(i % 50);
    }
    return NULL;
}

static void an_own_loop_drives_a_client_and_a_server_on_one_worker(void)
{
    shunt_worker *worker;
    shunt_server *own_server;
    pthread_t poster;
    unsigned rings = 0;

    CHECK_OK(shunt_worker_new(NULL, &worker));
    CHECK_OK(shunt_server_new(SHUNT_SERVER_OPTIONS(.worker = worker), &own_server));
    test_service_register(own_server);
    CHECK_OK(shunt_server_listen(own_server, lane_address()));
    CHECK_OK(shunt_channel_new(shunt_server_address(own_server, 0),
                               SHUNT_CHANNEL_OPTIONS(.worker = worker), &client.channel));
    client.call = shunt_call_new(client.channel);
    CHECK_EQUAL(pthread_create(&poster, NULL, post_many, worker), 0);
    for (uint64_t i = 0; i < 200; i++) {
        struct outcome outcome = {0};
        probe_Order order = {.number = i, .data = pattern_new(i, i % 50 ? i : MIB)};
        bool starts_armed = i % 2 && shunt_worker_arm(worker);

        CHECK_OK((i % 7 ? probe_Probe_Echo_start : probe_Probe_Elsewhere_start)(
            client.call, &order, record_outcome, &outcome));
        if (starts_armed)
            CHECK_EQUAL(
                poll(&(struct pollfd){.fd = shunt_worker_fd(worker), .events = POLLIN}, 1, -1), 1);
        while (!outcome.ends)
            turn_loop(worker);
        CHECK(outcome.number == i && outcome.size == order.data.size);
        pattern_free(order.data);
    }

    shunt_timer *timer = shunt_timer_new(worker, count_up, &rings);
    shunt_timer_start(timer, 20 * SHUNT_MS);
    while (posts < 300 || rings == 0)
        turn_loop(worker);
    pthread_join(poster, NULL);
    shunt_timer_free(timer);
    shunt_server_drain(own_server, SHUNT_FOREVER);
    while (!shunt_server_stopped(own_server))
        turn_loop(worker);
    shunt_worker_free(worker); /* it stays for its channel and its server */
    client_close(&client);
    shunt_server_free(own_server);
    test_service_wind_up();
}

static void an_own_loop_hears_of_replies_deadlines_and_deaths(void)
{
    struct outcome outcome = {0};

    begin();
    for (uint64_t i = 0; i < 300; i++) {
        CHECK_OK(probe_Probe_Echo_start(client.call, &(probe_Order){0}, record_outcome, &outcome));
        while (outcome.ends == i)
            turn_loop(client.worker);
    }
    server_freeze(&server);
    shunt_call_set_timeout(client.call, 20 * SHUNT_MS);
    CHECK_OK(probe_Probe_Echo_start(client.call, &(probe_Order){0}, record_outcome, &outcome));
    while (outcome.status != SHUNT_DEADLINE_EXCEEDED)
        turn_loop(client.worker);
    server_kill(&server);
    while (shunt_channel_get_state(client.channel) != SHUNT_CHANNEL_FAILED)
        turn_loop(client.worker);
    client_close(&client);
}

static void dawdle(shunt_call *call, shunt_status status, const probe_Answer *reply, void *arg)
{
    (void)call, (void)status, (void)arg;
    ends++;
    usleep(30000);
    CHECK_EQUAL(reply->number, 3);
    ends++;
}

static void a_free_or_a_wait_outlasts_a_running_callback(void)
{
    begin_with(NULL, SHUNT_CHANNEL_OPTIONS(.background = true));
    CHECK_STATUS(shunt_worker_wait(shunt_channel_worker(client.channel), 0),
                 SHUNT_FAILED_PRECONDITION);
    for (unsigned i = 0; i < 2; i++) {
        shunt_call *call = shunt_call_new(client.channel);

        CHECK_OK(probe_Probe_Echo_start(call, &(probe_Order){.number = 3}, dawdle, NULL));
        AWAIT(NULL, ends > 2 * i);
        if (i == 0)
            CHECK(shunt_call_wait(call) == SHUNT_OK && ends == 2);
        shunt_call_free(call);
        CHECK_EQUAL(ends, 2 * i + 2);
    }
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(replies_come_from_any_thread),
        TEST(another_thread_cancels_a_blocking_call),
        TEST(a_background_channel_closes_from_its_own_callback),
        TEST(an_own_loop_drives_a_client_and_a_server_on_one_worker),
        TEST(an_own_loop_hears_of_replies_deadlines_and_deaths),
        TEST(a_free_or_a_wait_outlasts_a_running_callback),
    };
    return RUN_TESTS(argc, argv, tests, conformance_lanes());
}
