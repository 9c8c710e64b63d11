/* A server with slow handlers answers as it goes, takes turns, and refuses what would be late. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/services/bulk_service.h"

enum job {
    QUICK,
    SLOW,     /* takes `size` milliseconds */
    LOCKSTEP, /* lasts until the client has `count` answers */
};

enum {
    BACKLOG = 480,
    GATE = 40,    /* the slow handler that lasts until the gate opens */
    FEW_TURNS = 6 /* some lanes take a few polls to bring a frame to light */
};

/* In memory that the client and the server share. */
static struct {
    _Atomic uint64_t started, answers, streams, started_at_timer;
    atomic_bool has_gate, hurries;
} * shared;

static struct {
    unsigned ended, succeeded, refused;
    uint64_t count;
} results;

static void note_timer(void *timer)
{
    shared->started_at_timer = shared->started;
    shunt_timer_free(*(shunt_timer **)timer);
}

static void work(shunt_request *rq, const bulk_Load *load)
{
    static shunt_timer *timer;

    if (load->seed == QUICK)
        return;
    if (++shared->started == GATE && shared->has_gate) {
        timer = shunt_timer_new(shunt_request_worker(rq), note_timer, &timer);
        shunt_timer_start(timer, SHUNT_US);
        AWAIT(NULL, !shared->has_gate);
    }
    if (load->seed == LOCKSTEP)
        AWAIT(NULL, shared->answers >= load->order->count);
    if (!shared->hurries)
        usleep((useconds_t)load->order->size * 1000);
}

static void inspect(shunt_request *rq, const bulk_Load *load, void *state)
{
    (void)state;
    work(rq, load);
    bulk_Service_Inspect_reply(rq, &(bulk_Summary){.count = shared->started});
}

static void hold(shunt_request *rq, const bulk_Load *load, void *state)
{
    (void)state;
    work(rq, load);
    bulk_Service_Hold_reply(rq, &(bulk_Summary){0});
}

static void on_upload(shunt_request *rq, const bulk_Load *load, void *arg)
{
    (void)arg;
    if (load)
        work(rq, load);
    else
        bulk_Service_Upload_reply(rq, &(bulk_Summary){0});
}

static void upload(shunt_request *rq, void *state)
{
    (void)state;
    shared->streams++;
    bulk_Service_Upload_on_message(rq, on_upload, NULL);
}

static void add_handlers(shunt_server *serving)
{
    CHECK_OK(bulk_Service_register(
        serving, &(bulk_Service_handlers){.Inspect = inspect, .Hold = hold, .Upload = upload},
        NULL));
}

/* A client that sleeps gets nothing that the server has not flushed, on shm too. */
static void begin_loaded(void)
{
    const bulk_Summary *summary;
    shunt_worker *worker;

    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(shared != MAP_FAILED);
    server = server_start(&(struct server_spec){.before_run = add_handlers});
    CHECK_OK(shunt_worker_new(SHUNT_WORKER_OPTIONS(.wait = SHUNT_WAIT_SLEEP), &worker));
    client = client_open(server.address, SHUNT_CHANNEL_OPTIONS(.worker = worker));
    shunt_worker_free(worker);
    CHECK_OK(bulk_Service_Inspect(client.call, &(bulk_Load){0}, &summary));
}

static struct client open_another(void)
{
    return client_open(server.address, SHUNT_CHANNEL_OPTIONS(.worker = client.worker));
}

static void on_done(shunt_call *call, shunt_status status, const bulk_Summary *summary, void *count)
{
    results.ended++;
    results.succeeded += status == SHUNT_OK;
    shared->answers++;
    if (status != SHUNT_DEADLINE_EXCEEDED)
        CHECK_TEXT(shunt_call_error(call), "");
    results.refused += strstr(shunt_call_error(call), "too loaded to answer in time") != NULL;
    if (count && summary)
        *(uint64_t *)count = summary->count;
    shunt_call_free(call);
}

static void start(shunt_channel *channel, const bulk_Load *load, shunt_time timeout,
                  uint64_t *count)
{
    shunt_call *call = shunt_call_new(channel);

    shunt_call_set_timeout(call, timeout);
    CHECK_OK(bulk_Service_Inspect_start(call, load, on_done, count));
}

#define SLOW_LOAD(milliseconds, ...) \
    (&(bulk_Load){.order = &(bulk_Order){.size = (milliseconds)}, .seed = SLOW, __VA_ARGS__})

/* What was started since server_freeze() arrives together. */
static void release_burst(void)
{
    linger(client.worker, 20 * SHUNT_MS);
    server_thaw(&server);
}

#define NEEDS_POLLING "this lane's window opens only while its worker is polled"

static void skip_on_fabrics(const char *reason)
{
    if (strcmp(test_variant(), "ofi") == 0 || strcmp(test_variant(), "rdma") == 0)
        test_skip(reason);
}

/* ---- Answers leave ---- */

static void an_answer_leaves_before_the_next_slow_handler(void)
{
    begin_loaded();
    server_freeze(&server);
    for (uint64_t i = 0; i < 20; i++)
        start(client.channel,
              &(bulk_Load){.seed = LOCKSTEP, .order = &(bulk_Order){.size = 1, .count = i}},
              SHUNT_FOREVER, NULL);
    release_burst();
    AWAIT(client.worker, results.succeeded == 20);
    finish();
}

static void quick_answers_leave_before_a_slow_method(void)
{
    skip_on_fabrics(NEEDS_POLLING);
    begin_loaded();
    for (uint64_t count = 40; count < 200; count += 41) {
        server_freeze(&server);
        for (int i = 0; i < 40; i++)
            start(client.channel, &(bulk_Load){0}, SHUNT_FOREVER, NULL);
        CHECK_OK(bulk_Service_Hold_start(
            shunt_call_new(client.channel),
            &(bulk_Load){.seed = LOCKSTEP, .order = &(bulk_Order){.size = 1, .count = count}},
            on_done, NULL));
        release_burst();
        AWAIT(client.worker, results.succeeded == count + 1);
    }
    finish();
}

static void on_done_slowly(shunt_call *call, shunt_status status, const bulk_Summary *summary,
                           void *arg)
{
    static uint64_t follow_ups;

    (void)summary, (void)arg;
    CHECK_OK(status);
    if (follow_ups > 20) /* the clock is not read for each of the first few */
        AWAIT(NULL, shared->started >= follow_ups);
    follow_ups++;
    CHECK_OK(bulk_Service_Inspect_start(call, SLOW_LOAD(0), on_done, NULL));
    usleep(1000);
}

static void a_request_leaves_before_the_next_slow_callback(void)
{
    skip_on_fabrics(NEEDS_POLLING);
    begin_loaded();
    server_freeze(&server);
    for (int i = 0; i < 40; i++)
        CHECK_OK(bulk_Service_Inspect_start(shunt_call_new(client.channel), &(bulk_Load){0},
                                            on_done_slowly, NULL));
    release_burst();
    usleep(100000); /* for the answers to gather in the lane */
    AWAIT(client.worker, results.succeeded == 40);
    finish();
}

/* ---- Turns ---- */

/* Makes a call amid a backlog of `calls` calls, and then lets those finish. */
static void check_overtaking(struct client *polite, unsigned calls)
{
    uint64_t started = 0;

    AWAIT(client.worker, shared->started == GATE);
    start(polite->channel, &(bulk_Load){0}, SHUNT_FOREVER, &started);
    linger(client.worker, 50 * SHUNT_MS);
    shared->has_gate = false;
    AWAIT(client.worker, started > 0 && shared->started_at_timer > 0);
    CHECK(started <= GATE + FEW_TURNS);
    CHECK(shared->started_at_timer <= GATE + FEW_TURNS);
    shared->hurries = true;
    AWAIT(client.worker, results.succeeded == calls + 1);
    client_close(polite);
}

static void overtake_calls(size_t connections, unsigned calls, const bulk_Load *load)
{
    struct client greedy[16];

    begin_loaded();
    shared->has_gate = true;

    struct client polite = open_another();
    for (size_t i = 0; i < connections; i++)
        greedy[i] = open_another();
    server_freeze(&server);
    for (size_t i = 0; i < calls; i++)
        start(greedy[i % connections].channel, load, SHUNT_FOREVER, NULL);
    release_burst();
    check_overtaking(&polite, calls);
    for (size_t i = 0; i < connections; i++)
        client_close(&greedy[i]);
    finish();
}

static void a_call_overtakes_another_clients_calls(void)
{
    overtake_calls(1, BACKLOG, SLOW_LOAD(1));
}

static void a_call_overtakes_many_connections(void)
{
    overtake_calls(16, BACKLOG, SLOW_LOAD(1));
}

static const uint8_t zeros[160 * KIB];

static void a_call_overtakes_large_calls(void)
{
    overtake_calls(1, 2 * GATE, SLOW_LOAD(1, .plain = {zeros, sizeof zeros}));
}

static void a_backlog_of_many_bytes_stays_in_its_lane(void)
{
    if (!is_lane_quick())
        test_skip("only the built-in lanes can pause");
    begin_loaded();

    long before = process_status(server.pid, "VmHWM");
    for (int i = 0; i < 1000; i++)
        start(client.channel, SLOW_LOAD(2, .plain = {zeros, 40 * KIB}), SHUNT_FOREVER, NULL);
    AWAIT(client.worker, results.succeeded == 1000);
    CHECK(IS_SANITIZED || process_status(server.pid, "VmHWM") - before < 12000);
    finish();
}

static void a_call_overtakes_calls_with_bulk(void)
{
    overtake_calls(1, 2 * GATE, SLOW_LOAD(1, .data = shunt_bulk_of(zeros, sizeof zeros)));
}

static void overtake_streams(unsigned streams, size_t message_size)
{
    shunt_call *calls[40];

    begin_loaded();
    shared->has_gate = true;

    struct client polite = open_another();
    for (size_t i = 0; i < streams; i++) {
        calls[i] = shunt_call_new(client.channel);
        CHECK_OK(bulk_Service_Upload_start(calls[i], on_done, NULL));
    }
    AWAIT(client.worker, shared->streams == streams);
    server_freeze(&server);
    for (size_t i = 0; i < BACKLOG; i++)
        CHECK_OK(bulk_Service_Upload_send(calls[i % streams],
                                          SLOW_LOAD(1, .plain = {zeros, message_size})));
    for (size_t i = 0; i < streams; i++)
        shunt_call_close_send(calls[i]);
    release_burst();
    check_overtaking(&polite, streams);
    CHECK_EQUAL(shared->started, BACKLOG);
    finish();
}

static void a_call_overtakes_a_stream(void)
{
    overtake_streams(1, 0);
}

static void a_call_overtakes_many_streams(void)
{
    overtake_streams(40, 5000);
}

static void connections_share_time_and_not_calls(void)
{
    uint64_t started = 0;

    begin_loaded();

    struct client light = open_another();
    server_freeze(&server);
    for (int i = 0; i < 100; i++) {
        start(client.channel, SLOW_LOAD(100), SHUNT_FOREVER, NULL);
        start(light.channel, SLOW_LOAD(1), SHUNT_FOREVER, i == 99 ? &started : NULL);
    }
    release_burst();
    AWAIT(client.worker, started > 0);
    CHECK(started < 150);
    shared->hurries = true;
    AWAIT(client.worker, results.succeeded == 200);
    client_close(&light);
    finish();
}

static void a_client_connects_amid_a_backlog(void)
{
    begin_loaded();
    server_freeze(&server);
    for (int i = 0; i < BACKLOG; i++)
        start(client.channel, SLOW_LOAD(20), SHUNT_FOREVER, NULL);
    release_burst();

    struct client late = open_another();
    client_check_echo(&late, 10);
    CHECK(shared->started < BACKLOG / 2);
    shared->hurries = true;
    AWAIT(client.worker, results.succeeded == BACKLOG);
    client_close(&late);
    finish();
}

/* ---- Deadlines ---- */

/* They arrive together: gRPC's timeout cannot count a wait in the socket behind a handler. */
static void a_call_that_would_be_late_does_not_run(void)
{
    begin_loaded();
    server_freeze(&server);
    for (int i = 0; i < 30; i++)
        start(client.channel, SLOW_LOAD(400), 1900 * SHUNT_MS, NULL);
    release_burst();
    AWAIT(client.worker, results.ended == 30);
    CHECK(results.succeeded > 0 && results.refused > 0);
    CHECK_EQUAL(shared->started, results.succeeded);
    finish();
}

static void an_idle_server_tries_whatever_has_time_left(void)
{
    begin_loaded();
    for (int i = 0; i < 9; i++)
        start(client.channel, SLOW_LOAD(300), SHUNT_FOREVER, NULL);
    AWAIT(client.worker, results.succeeded == 9);
    start(client.channel, SLOW_LOAD(0), 290 * SHUNT_MS, NULL);
    AWAIT(client.worker, results.ended == 10);
    CHECK_EQUAL(results.refused, 0);
    finish();
}

static void one_slow_call_has_no_other_refused(void)
{
    begin_loaded();
    server_freeze(&server);
    start(client.channel, SLOW_LOAD(1000), SHUNT_FOREVER, NULL);
    start(client.channel, SLOW_LOAD(0), SHUNT_FOREVER, NULL);
    for (int i = 0; i < 10; i++)
        start(client.channel, &(bulk_Load){0}, 1900 * SHUNT_MS, NULL);
    release_burst();
    AWAIT(client.worker, results.ended == 12);
    CHECK_EQUAL(results.succeeded, 12);
    finish();
}

static void a_light_client_is_not_judged_by_the_calls_of_others(void)
{
    const bulk_Summary *summary;

    if (!is_lane_quick())
        test_skip("only on the built-in lanes is a light call sure to be quick");
    begin_loaded();
    for (int i = 0; i < 20; i++)
        CHECK_OK(bulk_Service_Inspect(client.call, &(bulk_Load){0}, &summary));

    struct client greedy = open_another();
    for (int i = 0; i < 100; i++)
        start(greedy.channel, SLOW_LOAD(40), SHUNT_FOREVER, NULL);
    AWAIT(client.worker, results.ended >= 3);
    for (unsigned i = 0, ended = results.ended; i < 5; i++, ended = results.ended) {
        start(client.channel, &(bulk_Load){0}, 60 * SHUNT_MS, NULL);
        AWAIT(client.worker, results.ended >= ended + 3);
    }
    CHECK_EQUAL(results.refused, 0);
    shared->hurries = true;
    AWAIT(client.worker, results.ended == 105);
    client_close(&greedy);
    finish();
}

/* ---- No peer is blamed for the server's delay ---- */

/* The server asks for the bulk, and the client does its part while a handler runs. */
static void a_slow_handler_fails_no_other_calls_bulk(void)
{
    setenv("SHUNT_STALL_TIMEOUT", "1s", 1);
    begin_loaded();

    struct client other = client_open(server.address, NULL);
    server_freeze(&server);
    start(client.channel, &(bulk_Load){.data = shunt_bulk_of(zeros, sizeof zeros)}, SHUNT_FOREVER,
          NULL);
    release_burst();
    usleep(100000);
    start(other.channel, SLOW_LOAD(1500), SHUNT_FOREVER, NULL);
    AWAIT(other.worker, shared->started == 1);
    AWAIT(client.worker, results.succeeded == 1);
    AWAIT(other.worker, results.succeeded == 2);
    client_close(&other);
    finish();
}

static void slow_handlers_fail_no_handshake(void)
{
    setenv("SHUNT_HANDSHAKE_TIMEOUT", "2s", 1);
    setenv("SHUNT_CONNECT_TIMEOUT", "60s", 1);
    setenv("SHUNT_RDMA_TIMEOUT", "10s", 1);
    begin_loaded();
    for (int i = 0; i < 20; i++)
        start(client.channel, SLOW_LOAD(2100), SHUNT_FOREVER, NULL);
    AWAIT(client.worker, shared->started > 0);

    struct client late = open_another();
    shared->hurries = true;
    client_check_echo(&late, 1);
    AWAIT(client.worker, results.succeeded == 20);
    CHECK(!strstr(server_log(&server), "stalled"));
    client_close(&late);
    finish();
}

/* As when both are suspended, and the server resumes first. */
static void a_stopped_server_does_not_count_that_time(void)
{
    setenv("SHUNT_STALL_TIMEOUT", "1s", 1);
    begin_loaded();
    server_freeze(&server);
    start(client.channel, &(bulk_Load){.data = shunt_bulk_of(zeros, sizeof zeros)}, SHUNT_FOREVER,
          NULL);
    release_burst();
    usleep(100000); /* for the server to ask for the bulk */
    server_freeze(&server);
    usleep(1500000);
    server_thaw(&server);
    usleep(50000);
    AWAIT(client.worker, results.succeeded == 1);
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(an_answer_leaves_before_the_next_slow_handler),
        TEST(quick_answers_leave_before_a_slow_method),
        TEST(a_request_leaves_before_the_next_slow_callback),
        TEST(a_call_overtakes_another_clients_calls),
        TEST(a_call_overtakes_many_connections),
        TEST(a_call_overtakes_large_calls),
        TEST(a_backlog_of_many_bytes_stays_in_its_lane),
        TEST(a_call_overtakes_calls_with_bulk),
        TEST(a_call_overtakes_a_stream),
        TEST(a_call_overtakes_many_streams),
        TEST(connections_share_time_and_not_calls),
        TEST(a_client_connects_amid_a_backlog),
        TEST(a_call_that_would_be_late_does_not_run),
        TEST(an_idle_server_tries_whatever_has_time_left),
        TEST(one_slow_call_has_no_other_refused),
        TEST(a_light_client_is_not_judged_by_the_calls_of_others),
        TEST(a_slow_handler_fails_no_other_calls_bulk),
        TEST(slow_handlers_fail_no_handshake),
        TEST(a_stopped_server_does_not_count_that_time),
    };
    return RUN_TESTS(argc, argv, tests, conformance_lanes());
}
