/* Handlers that block on a pool of threads, handlers that hear of a drain, and connections' hooks.
 */
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <unistd.h>

#include "support/fixture.h"

/* The server runs on a thread of this process, so that a test can see into its handlers. */
static shunt_server *own;
static pthread_t server_thread;
static atomic_bool has_returned, has_finished;
static sem_t gate;
static atomic_uint entered, left, closes;
static _Atomic uint64_t order_of_entry[64];

static void reply_with(shunt_request *rq, uint64_t number)
{
    probe_Probe_Echo_reply(rq, &(probe_Answer){.number = number});
}

static void echo(shunt_request *rq, const probe_Order *order, void *state)
{
    (void)state;
    probe_Probe_Echo_reply(rq, &(probe_Answer){.data = order->data, .number = order->number});
}

static void wait_at_gate(shunt_request *rq, const probe_Order *order, void *state)
{
    (void)state;
    order_of_entry[entered % 64] = order->number;
    entered++;
    sem_wait(&gate);
    CHECK(!has_finished);
    left++;
    reply_with(rq, order->number);
}

static void sleep_for(shunt_request *rq, const probe_Order *order, void *state)
{
    (void)state;
    entered++;
    usleep((useconds_t)order->number * 1000);
    reply_with(rq, 0);
}

static void call_own_server(shunt_request *rq, const probe_Order *order, void *state)
{
    struct client inner = client_open(shunt_server_address(own, 0), NULL);
    const probe_Answer *reply;

    (void)state;
    shunt_call_set_parent(inner.call, rq);
    CHECK_OK(probe_Probe_Echo(inner.call, order, &reply));
    reply_with(rq, reply->number + 1);
    client_close(&inner);
}

static void post_semaphore(shunt_request *rq, void *semaphore)
{
    (void)rq;
    sem_post(semaphore);
}

static void await_late_cancel(shunt_request *rq, const probe_Order *order, void *state)
{
    sem_t cancelled;

    (void)state;
    entered++;
    AWAIT(NULL, !order->number || shunt_request_cancelled(rq) != SHUNT_OK);
    sem_init(&cancelled, 0, 0);
    shunt_request_on_cancel(rq, post_semaphore, &cancelled);
    sem_wait(&cancelled);
    shunt_request_fail(rq, SHUNT_CANCELLED, "as told");
    CHECK(sem_trywait(&cancelled) != 0);
    left++;
}

static void chat_until_drain(shunt_request *rq, void *state)
{
    const probe_Order *order;

    (void)state;
    while (shunt_request_wait_readable(rq, SHUNT_FOREVER) == SHUNT_OK &&
           probe_Probe_Chat_read(rq, &order) == SHUNT_OK)
        probe_Probe_Chat_write_wait(rq, &(probe_Answer){order->data, .number = order->number});
    if (shunt_request_draining(rq))
        CHECK_OK(probe_Probe_Chat_write_wait(rq, &(probe_Answer){.text = shunt_str_of("bye")}));
    shunt_request_finish(rq);
}

static void add_up(shunt_request *rq, const probe_Order *order, void *sum)
{
    if (order)
        *(uint64_t *)sum += order->number;
    else
        probe_Probe_Sum_reply(rq, &(probe_Answer){.number = *(uint64_t *)sum});
}

static void sum_by_callback(shunt_request *rq, void *state)
{
    static uint64_t sum;

    (void)state;
    CHECK_STATUS(shunt_request_wait_readable(rq, 10 * SHUNT_MS), SHUNT_WOULD_BLOCK);
    entered++;
    sem_wait(&gate);
    probe_Probe_Sum_on_message(rq, add_up, &sum);
    left++;
}

static void end_subscription(shunt_request *rq, void *arg)
{
    (void)arg;
    CHECK(shunt_request_draining(rq));
    shunt_request_finish(rq);
}

static void subscribe(shunt_request *rq, const probe_Order *order, void *state)
{
    (void)order, (void)state;
    CHECK_OK(probe_Probe_Generate_write(rq, &(probe_Answer){0}));
    shunt_request_on_drain(rq, end_subscription, NULL);
    shunt_request_on_cancel(rq, end_subscription, NULL);
}

static void count_calls_of_connection(shunt_request *rq, const probe_Order *order, void *state)
{
    uint64_t *count = shunt_connection_data(shunt_request_connection(rq));

    (void)order, (void)state;
    reply_with(rq, ++*count);
}

static void on_open(shunt_connection *connection, void *arg)
{
    CHECK(arg == &closes && !shunt_connection_data(connection));
    CHECK(shunt_connection_worker(connection) && *shunt_connection_peer(connection));
    shunt_connection_set_data(connection, calloc(1, sizeof(uint64_t)));
}

static void on_close(shunt_connection *connection, void *arg)
{
    CHECK(!has_finished);
    free(shunt_connection_data(connection));
    ++*(atomic_uint *)arg;
}

static void note_fini(shunt_worker *worker, unsigned index, void *arg)
{
    (void)worker, (void)index, (void)arg;
    has_finished = true;
}

static void make_server(const shunt_server_options *options)
{
    static const probe_Probe_handlers handlers = {
        .Echo = echo,
        .Hold = wait_at_gate,
        .Block = sleep_for,
        .Forward = call_own_server,
        .Fail = await_late_cancel,
        .Describe = count_calls_of_connection,
        .Chat = chat_until_drain,
        .Sum = sum_by_callback,
        .Generate = subscribe,
    };

    sem_init(&gate, 0, 0);
    CHECK_OK(shunt_server_new(options, &own));
    CHECK_OK(probe_Probe_register(own, &handlers, NULL));
    CHECK_OK(shunt_server_on_connection(own, on_open, on_close, &closes));
    CHECK_OK(shunt_server_listen(own, lane_address()));
}

static void *run(void *arg)
{
    (void)arg;
    CHECK_OK(shunt_server_run(own));
    has_returned = true;
    return NULL;
}

static void start(unsigned threads)
{
    make_server(SHUNT_SERVER_OPTIONS(.worker_fini = note_fini));
    CHECK_OK(shunt_server_set_threads(own, "probe.Probe", threads));
    CHECK_OK(shunt_server_set_threads(own, "probe.Probe/Echo, probe.Probe/Generate", 0));
    CHECK_EQUAL(pthread_create(&server_thread, NULL, run, NULL), 0);
    client = client_open(shunt_server_address(own, 0), NULL);
}

static void end(void)
{
    client_close(&client);
    shunt_server_stop(own);
    pthread_join(server_thread, NULL);
    shunt_server_free(own);
}

struct held {
    shunt_call *call;
    struct outcome outcome;
};

static void hold(struct held *held, const struct client *by, uint64_t number, shunt_time timeout)
{
    *held = (struct held){.call = shunt_call_new(by->channel)};
    shunt_call_set_timeout(held->call, timeout);
    CHECK_OK(probe_Probe_Hold_start(held->call, &(probe_Order){.number = number}, record_outcome,
                                    &held->outcome));
}

static void open_gate(size_t times)
{
    while (times-- > 0)
        sem_post(&gate);
}

static void expect(struct held *held, size_t count, shunt_status status)
{
    for (size_t i = 0; i < count; i++) {
        CHECK_STATUS(shunt_call_wait(held[i].call), status);
        shunt_call_free(held[i].call);
    }
}

/* ---- The pool ---- */

static void so_many_handlers_block_at_once_and_the_worker_goes_on(void)
{
    struct held held[5];

    start(3);
    for (size_t i = 0; i < 5; i++)
        hold(&held[i], &client, i, SHUNT_FOREVER);
    AWAIT(client.worker, entered == 3);
    client_check_echo(&client, 100);
    linger(client.worker, 20 * SHUNT_MS);
    CHECK_EQUAL(entered, 3);
    open_gate(5);
    expect(held, 5, SHUNT_OK);
    for (size_t i = 0; i < 5; i++)
        CHECK_EQUAL(held[i].outcome.number, i);
    end();
}

static void a_handler_may_use_blocking_stubs_reads_and_writes(void)
{
    probe_Order order = {.data = pattern_new(3, 300 * KIB)};

    start(1);
    CHECK_OK(probe_Probe_Forward(client.call, &(probe_Order){.number = 41}, &answer));
    CHECK_EQUAL(answer->number, 42);
    CHECK_OK(probe_Probe_Chat_open(client.call));
    for (; order.number < 5; order.number++) {
        CHECK_OK(probe_Probe_Chat_send_wait(client.call, &order));
        CHECK_OK(probe_Probe_Chat_recv(client.call, &answer));
        CHECK(answer->number == order.number && pattern_matches(answer->data, 3));
    }
    shunt_call_close_send(client.call);
    CHECK_STATUS(probe_Probe_Chat_recv(client.call, &answer), SHUNT_END_OF_STREAM);
    pattern_free(order.data);
    end();
}

/* At the limit on calls, the echo can only run once the others have left the server. */
static void a_call_that_ends_in_the_queue_never_runs_and_frees_its_place(void)
{
    struct held held[3];

    setenv("SHUNT_MAX_CALLS_PER_CONNECTION", "3", 1);
    start(1);
    hold(&held[0], &client, 0, SHUNT_FOREVER);
    hold(&held[1], &client, 1, SHUNT_FOREVER);
    client_check_echo(&client, 1);
    hold(&held[2], &client, 2, 50 * SHUNT_MS);
    shunt_call_cancel(held[1].call);
    expect(&held[1], 1, SHUNT_CANCELLED);
    expect(&held[2], 1, SHUNT_DEADLINE_EXCEEDED);
    hold(&held[1], &client, 3, SHUNT_FOREVER);
    client_check_echo(&client, 1);
    open_gate(2);
    expect(held, 2, SHUNT_OK);
    CHECK(entered == 2 && order_of_entry[1] == 3);
    end();
}

static void connections_take_turns(void)
{
    struct held held[20], light;

    start(1);

    struct client other = client_open(shunt_server_address(own, 0), NULL);
    for (size_t i = 0; i < 20; i++)
        hold(&held[i], &client, i, SHUNT_FOREVER);
    client_check_echo(&client, 1);
    AWAIT(NULL, entered == 1);
    hold(&light, &other, 99, SHUNT_FOREVER);
    client_check_echo(&other, 1);
    open_gate(21);
    expect(held, 20, SHUNT_OK);
    expect(&light, 1, SHUNT_OK);
    CHECK_EQUAL(order_of_entry[2], 99);
    client_close(&other);
    end();
}

static void a_call_that_would_be_late_is_refused_before_its_handler(void)
{
    enum {
        THREADS = 8,
        CALLS = 2 * THREADS
    };
    struct held held[CALLS];

    start(THREADS);
    for (size_t i = 0; i < CALLS; i++) {
        held[i] = (struct held){.call = shunt_call_new(client.channel)};
        shunt_call_set_timeout(held[i].call, i < THREADS ? SHUNT_FOREVER : 1500 * SHUNT_MS);
        CHECK_OK(probe_Probe_Block_start(held[i].call, &(probe_Order){.number = 900},
                                         record_outcome, &held[i].outcome));
    }
    expect(held, THREADS, SHUNT_OK);
    expect(held + THREADS, THREADS, SHUNT_DEADLINE_EXCEEDED);
    CHECK(entered <= THREADS + 1); /* one slow run counts for nothing */
    end();
}

static void callbacks_that_are_set_late_miss_nothing(void)
{
    start(1);
    for (uint64_t is_late = 0; is_late < 2; is_late++) {
        CHECK_OK(
            probe_Probe_Fail_start(client.call, &(probe_Order){.number = is_late}, NULL, NULL));
        AWAIT(client.worker, entered == is_late + 1);
        shunt_call_cancel(client.call);
        AWAIT(client.worker, left == is_late + 1);
        CHECK_STATUS(shunt_call_wait(client.call), SHUNT_CANCELLED);
    }
    for (unsigned cancels = 0; cancels < 2; cancels++) {
        CHECK_OK(probe_Probe_Sum_open(client.call));
        AWAIT(client.worker, entered == 3 + cancels);
        for (uint64_t i = 1; i <= 3; i++)
            CHECK_OK(probe_Probe_Sum_send_wait(client.call, &(probe_Order){.number = i}));
        if (cancels)
            shunt_call_cancel(client.call);
        linger(client.worker, 20 * SHUNT_MS);
        open_gate(1);
        CHECK_STATUS(probe_Probe_Sum_finish(client.call, &answer),
                     cancels ? SHUNT_CANCELLED : SHUNT_OK);
        CHECK(cancels || answer->number == 6);
    }
    client_close(&client);
    AWAIT(NULL, closes == 1); /* so every request has been answered */
    client = client_open(shunt_server_address(own, 0), NULL);
    end();
}

static void a_drain_serves_the_queue(void)
{
    struct held held[4];

    start(1);
    for (size_t i = 0; i < 4; i++)
        hold(&held[i], &client, i, SHUNT_FOREVER);
    client_check_echo(&client, 1);
    shunt_server_drain(own, SHUNT_FOREVER);
    linger(client.worker, 50 * SHUNT_MS);
    open_gate(4);
    expect(held, 4, SHUNT_OK);
    AWAIT(client.worker, has_returned);
    end();
}

static void a_stop_empties_the_queue_and_waits_for_handlers(void)
{
    struct held held[3];

    start(1);
    for (size_t i = 0; i < 3; i++)
        hold(&held[i], &client, i, SHUNT_FOREVER);
    client_check_echo(&client, 1);
    AWAIT(NULL, entered == 1);
    shunt_server_stop(own);
    expect(held, 3, SHUNT_UNAVAILABLE);
    linger(NULL, 50 * SHUNT_MS);
    CHECK(!has_returned && !shunt_server_stopped(own) && closes == 0);
    open_gate(1);
    end();
    CHECK(entered == 1 && left == 1 && closes == 1);
}

static void *open_gate_soon(void *arg)
{
    linger(NULL, 50 * SHUNT_MS);
    open_gate(1);
    return arg;
}

static void freeing_a_server_on_a_supplied_worker_waits_for_handlers(void)
{
    shunt_worker *worker;
    pthread_t thread;

    CHECK_OK(shunt_worker_new(NULL, &worker));
    make_server(SHUNT_SERVER_OPTIONS(.worker = worker));
    CHECK_OK(shunt_server_set_threads(own, "probe.Probe/Sum", 2));
    client = client_open(shunt_server_address(own, 0), SHUNT_CHANNEL_OPTIONS(.worker = worker));
    CHECK_OK(probe_Probe_Sum_open(client.call));
    AWAIT(worker, entered == 1);
    CHECK_EQUAL(pthread_create(&thread, NULL, open_gate_soon, NULL), 0);
    shunt_server_free(own);
    CHECK_EQUAL(left, 1);
    pthread_join(thread, NULL);
    AWAIT(worker, closes == 1);
    client_close(&client);
    shunt_worker_free(worker);
}

static void wrong_names_and_late_changes_are_refused(void)
{
    make_server(NULL);
    CHECK_STATUS(shunt_server_set_threads(own, "probe.Probe/Echo,probe.Prob", 1), SHUNT_NOT_FOUND);
    CHECK_CONTAINS(shunt_last_error(), "no handler for probe.Prob;");
    CHECK_STATUS(shunt_server_set_threads(own, "grpc.health.v1.Health", 1), SHUNT_NOT_FOUND);
    CHECK_STATUS(shunt_server_set_threads(own, NULL, 1), SHUNT_INVALID_ARGUMENT);
    CHECK_STATUS(shunt_server_set_threads(own, "probe.Probe", 5000), SHUNT_INVALID_ARGUMENT);
    CHECK_STATUS(shunt_server_on_connection(own, on_open, NULL, NULL), SHUNT_ALREADY_EXISTS);
    CHECK_EQUAL(pthread_create(&server_thread, NULL, run, NULL), 0);
    client = client_open(shunt_server_address(own, 0), NULL);
    CHECK_STATUS(shunt_server_set_threads(own, "probe.Probe", 1), SHUNT_FAILED_PRECONDITION);
    end();
}

/* ---- Drains, connections and the end of a worker ---- */

static void endless_streams_end_well_at_a_drain(void)
{
    start(1);

    shunt_call *chat = shunt_call_new(client.channel);
    CHECK_OK(probe_Probe_Generate_open(client.call, &(probe_Order){0}));
    CHECK_OK(probe_Probe_Generate_recv(client.call, &answer));
    CHECK_OK(probe_Probe_Chat_open(chat));
    CHECK_OK(probe_Probe_Chat_send_wait(chat, &(probe_Order){0}));
    CHECK_OK(probe_Probe_Chat_recv(chat, &answer));
    shunt_server_drain(own, SHUNT_FOREVER);
    CHECK_STATUS(probe_Probe_Generate_recv(client.call, &answer), SHUNT_END_OF_STREAM);
    CHECK_OK(probe_Probe_Chat_recv(chat, &answer));
    CHECK_TEXT(answer->text.data, "bye");
    CHECK_STATUS(probe_Probe_Chat_recv(chat, &answer), SHUNT_END_OF_STREAM);
    shunt_call_free(chat);
    AWAIT(client.worker, has_returned);
    end();
}

/* Its handler starts only once the drain has begun. */
static void a_stream_that_begins_late_hears_of_the_drain_too(void)
{
    struct held held;

    start(1);
    hold(&held, &client, 0, SHUNT_FOREVER);
    client_check_echo(&client, 1);
    CHECK_OK(probe_Probe_Chat_open(client.call));
    linger(client.worker, 50 * SHUNT_MS);
    shunt_server_drain(own, SHUNT_FOREVER);
    linger(client.worker, 50 * SHUNT_MS);
    open_gate(1);
    expect(&held, 1, SHUNT_OK);
    CHECK_OK(probe_Probe_Chat_recv(client.call, &answer));
    CHECK_STATUS(probe_Probe_Chat_recv(client.call, &answer), SHUNT_END_OF_STREAM);
    end();
}

static void a_connection_keeps_its_data_until_its_last_handler_has_answered(void)
{
    struct held held;

    start(2);

    struct client other = client_open(shunt_server_address(own, 0), NULL);
    for (uint64_t i = 1; i <= 3; i++) {
        CHECK_OK(probe_Probe_Describe(other.call, &(probe_Order){0}, &answer));
        CHECK_EQUAL(answer->number, i);
    }
    hold(&held, &other, 0, SHUNT_FOREVER);
    AWAIT(other.worker, entered == 1);
    shunt_call_free(held.call);
    client_close(&other);
    CHECK_OK(probe_Probe_Describe(client.call, &(probe_Order){0}, &answer));
    CHECK_EQUAL(answer->number, 1);
    linger(NULL, 50 * SHUNT_MS);
    CHECK_EQUAL(closes, 0);
    open_gate(1);
    AWAIT(NULL, closes == 1);
    end();
    CHECK_EQUAL(closes, 2);
}

static shunt_worker *_Atomic server_worker;
static shunt_timer *timer;

static void count_run(void *arg)
{
    (void)arg;
    CHECK(!has_finished);
    left++;
}

static shunt_status note_worker(shunt_worker *worker, unsigned index, void *arg)
{
    (void)index, (void)arg;
    timer = shunt_timer_new(worker, count_run, NULL);
    server_worker = worker;
    return SHUNT_OK;
}

static void leave_work_behind(shunt_worker *worker, unsigned index, void *arg)
{
    CHECK_STATUS(shunt_worker_post(worker, count_run, NULL), SHUNT_FAILED_PRECONDITION);
    shunt_timer_start(timer, 0);
    usleep(1000);
    note_fini(worker, index, arg);
}

static void every_post_runs_before_worker_fini_or_is_refused(void)
{
    make_server(SHUNT_SERVER_OPTIONS(.worker_init = note_worker, .worker_fini = leave_work_behind));
    CHECK_EQUAL(pthread_create(&server_thread, NULL, run, NULL), 0);
    AWAIT(NULL, server_worker);
    while (shunt_worker_post(server_worker, count_run, NULL) == SHUNT_OK) {
        if (++entered == 1000)
            shunt_server_stop(own);
        /* Each step of the stop queues behind these, so a slow worker must be able to catch up. */
        while (entered > left + 1000)
            sched_yield();
    }
    pthread_join(server_thread, NULL);
    shunt_timer_free(timer);
    shunt_server_free(own);
    CHECK_EQUAL(left, entered);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(so_many_handlers_block_at_once_and_the_worker_goes_on),
        TEST(a_handler_may_use_blocking_stubs_reads_and_writes),
        TEST(a_call_that_ends_in_the_queue_never_runs_and_frees_its_place),
        TEST(connections_take_turns),
        TEST(a_call_that_would_be_late_is_refused_before_its_handler),
        TEST(callbacks_that_are_set_late_miss_nothing),
        TEST(a_drain_serves_the_queue),
        TEST(a_stop_empties_the_queue_and_waits_for_handlers),
        TEST(freeing_a_server_on_a_supplied_worker_waits_for_handlers),
        TEST(wrong_names_and_late_changes_are_refused),
        TEST(endless_streams_end_well_at_a_drain),
        TEST(a_stream_that_begins_late_hears_of_the_drain_too),
        TEST(a_connection_keeps_its_data_until_its_last_handler_has_answered),
        TEST(every_post_runs_before_worker_fini_or_is_refused),
    };
    return RUN_TESTS(argc, argv, tests, conformance_lanes());
}
