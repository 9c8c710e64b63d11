/* Threads that share a channel with a worker of its own, as gRPC's users do. */
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/services/bulk_service.h"

enum {
    THREADS = 6,
    BATCH = 8,
};

static const shunt_channel_options *const kinds[] = {
    SHUNT_CHANNEL_OPTIONS(.wait = SHUNT_WAIT_ADAPTIVE),
    SHUNT_CHANNEL_OPTIONS(.wait = SHUNT_WAIT_SLEEP),
    SHUNT_CHANNEL_OPTIONS(.background = true),
};

static pthread_t start_thread(void *(*run)(void *arg), uintptr_t arg)
{
    pthread_t thread;

    CHECK_EQUAL(pthread_create(&thread, NULL, run, (void *)arg), 0);
    return thread;
}

static void run_threads(void *(*run)(void *index))
{
    pthread_t threads[THREADS];

    for (uintptr_t i = 0; i < THREADS; i++)
        threads[i] = start_thread(run, i);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

static void on_each_kind_of_channel(void (*check)(void))
{
    server = server_start(NULL);
    for (size_t i = 0; i < sizeof kinds / sizeof(void *); i++) {
        client = client_open(server.address, kinds[i]);
        check();
        client_close(&client);
    }
    server_stop(&server);
}

static uint64_t number_of(void *index, uint64_t count)
{
    return (uintptr_t)index << 32 | count;
}

/* ---- Each thread gets its own results ---- */

static void *echo_numbers(void *index)
{
    shunt_call *call = shunt_call_new(client.channel);
    const probe_Answer *reply;

    for (uint64_t i = 0; i < 300; i++) {
        uint64_t number = number_of(index, i);
        probe_Order order = {.number = number, .data = pattern_new(number, i % 100 ? i : 200000)};

        shunt_call_set_timeout(call, i % 2 ? SHUNT_FOREVER : 60 * SHUNT_SECOND);
        CHECK_OK(probe_Probe_Echo(call, &order, &reply));
        CHECK(reply->number == number && reply->data.size == order.data.size &&
              pattern_matches(reply->data, number));
        pattern_free(order.data);
    }
    shunt_call_free(call);
    return NULL;
}

static void check_blocking_calls(void)
{
    run_threads(echo_numbers);
}

static void each_thread_gets_its_own_replies(void)
{
    on_each_kind_of_channel(check_blocking_calls);
}

static unsigned callbacks; /* not atomic, since a channel's callbacks never overlap */
static atomic_bool is_in_callback;

static void store_number(shunt_call *call, shunt_status status, const probe_Answer *reply,
                         void *number)
{
    (void)call;
    CHECK(!atomic_exchange(&is_in_callback, true));
    CHECK_OK(status);
    callbacks++;
    is_in_callback = false;
    *(_Atomic uint64_t *)number = reply->number;
}

/* Odd threads wait for the worker, with no timeout, so a lost wake-up hangs the test. */
static void await_number(void *index, shunt_call *call, const _Atomic uint64_t *number)
{
    while ((uintptr_t)index % 2 && !*number &&
           shunt_worker_wait(shunt_channel_worker(client.channel), SHUNT_FOREVER) == SHUNT_OK)
        continue;
    CHECK_OK(shunt_call_wait(call));
}

static void *start_batches(void *index)
{
    shunt_call *calls[BATCH];

    for (size_t i = 0; i < BATCH; i++)
        calls[i] = shunt_call_new(client.channel);
    for (uint64_t first = 1; first < 40 * (uint64_t)BATCH; first += BATCH) {
        _Atomic uint64_t numbers[BATCH] = {0};

        for (size_t i = 0; i < BATCH; i++)
            CHECK_OK(probe_Probe_Echo_start(calls[i],
                                            &(probe_Order){.number = number_of(index, first + i)},
                                            store_number, (void *)&numbers[i]));
        for (size_t i = 0; i < BATCH; i++) {
            await_number(index, calls[i], &numbers[i]);
            CHECK_EQUAL(numbers[i], number_of(index, first + i));
        }
    }
    for (size_t i = 0; i < BATCH; i++)
        shunt_call_free(calls[i]);
    return NULL;
}

static void check_started_calls(void)
{
    callbacks = 0;
    run_threads(start_batches);
    CHECK_EQUAL(callbacks, THREADS * 40 * BATCH);
}

static void any_thread_starts_calls_and_their_callbacks_never_overlap(void)
{
    on_each_kind_of_channel(check_started_calls);
}

static void *chat(void *index)
{
    shunt_call *call = shunt_call_new(client.channel);
    const probe_Answer *reply;

    CHECK_OK(probe_Probe_Chat_open(call));
    for (uint64_t i = 0; i < 200; i++) {
        CHECK_OK(probe_Probe_Chat_send_wait(call, &(probe_Order){.number = number_of(index, i)}));
        CHECK_OK(probe_Probe_Chat_recv(call, &reply));
        CHECK_EQUAL(reply->number, number_of(index, i));
    }
    shunt_call_close_send(call);
    CHECK_STATUS(probe_Probe_Chat_recv(call, &reply), SHUNT_END_OF_STREAM);
    shunt_call_free(call);
    return NULL;
}

static void *chat_or_echo(void *index)
{
    return (uintptr_t)index % 3 ? chat(index) : echo_numbers(index);
}

static void check_streams(void)
{
    run_threads(chat_or_echo);
}

static void each_thread_has_a_stream_of_its_own(void)
{
    on_each_kind_of_channel(check_streams);
}

static void *send_many(void *unused)
{
    for (uint64_t i = 0; i < 1000; i++) {
        probe_Order message = {.number = i, .data = pattern_new(i, 1000)};

        CHECK_OK(probe_Probe_Chat_send_wait(client.call, &message));
        pattern_free(message.data);
    }
    shunt_call_close_send(client.call);
    return unused;
}

static void check_duplex_stream(void)
{
    CHECK_OK(shunt_metadata_set(shunt_call_metadata(client.call), "mode", shunt_str_of("thread")));
    CHECK_OK(probe_Probe_Chat_open(client.call));

    pthread_t sender = start_thread(send_many, 0);
    for (uint64_t i = 0; i < 1000; i++) {
        CHECK_OK(probe_Probe_Chat_recv(client.call, &answer));
        CHECK(answer->number == i && pattern_matches(answer->data, i));
    }
    CHECK_STATUS(probe_Probe_Chat_recv(client.call, &answer), SHUNT_END_OF_STREAM);
    pthread_join(sender, NULL);
}

static void one_thread_sends_while_another_receives(void)
{
    on_each_kind_of_channel(check_duplex_stream);
}

static void *read_bulk(void *index)
{
    shunt_call *call = shunt_call_new(client.channel);
    uint8_t *bytes = malloc(MIB);
    const bulk_Load *made;

    shunt_call_set_delivery(call, SHUNT_DELIVER_SIZES);
    for (uint64_t i = 0; i < 10; i++) {
        uint64_t seed = number_of(index, i);

        CHECK_OK(bulk_Service_Make(call, &(bulk_Order){.size = MIB, .seed = seed}, &made));
        CHECK_OK(shunt_bulk_read(&made->data, 0, shunt_bulk_of(bytes, MIB)));
        CHECK(has_pattern(bytes, MIB, seed));
    }
    shunt_call_free(call);
    free(bytes);
    return NULL;
}

static void each_thread_reads_its_own_bulk(void)
{
    bulk_service_begin(SHUNT_DELIVER_BYTES);
    run_threads(read_bulk);
    finish();
}

/* ---- Threads that wait long ---- */

static struct holder {
    pthread_t thread;
    shunt_call *call;
    uint64_t ticket;
    shunt_status status;
} holders[THREADS];

static void *hold(void *index)
{
    struct holder *holder = &holders[(uintptr_t)index];
    const probe_Answer *reply;

    holder->status = probe_Probe_Hold(holder->call, &(probe_Order){.number = 1}, &reply);
    return NULL;
}

/* One by one, so that the first is the one that sleeps on the descriptors. */
static void start_holders(const struct client *watcher)
{
    AWAIT(NULL, client_count(watcher)->held == 0);
    for (size_t i = 0; i < THREADS; i++) {
        holders[i].call = shunt_call_new(client.channel);
        holders[i].ticket = shunt_call_ticket(holders[i].call);
        holders[i].thread = start_thread(hold, i);
        AWAIT(NULL, client_count(watcher)->held == i + 1);
    }
}

static void join_holder(size_t index, shunt_status status)
{
    pthread_join(holders[index].thread, NULL);
    CHECK_STATUS(holders[index].status, status);
    shunt_call_free(holders[index].call);
}

static void cancel_holder(size_t index)
{
    shunt_call_cancel_ticket(holders[index].call, holders[index].ticket);
    join_holder(index, SHUNT_CANCELLED);
}

static void check_hand_over(void)
{
    struct client watcher = client_open(server.address, NULL);

    start_holders(&watcher);
    cancel_holder(0);
    cancel_holder(THREADS - 1);
    cancel_holder(1);
    AWAIT(NULL, client_count(&watcher)->held == THREADS - 3);
    CHECK_EQUAL(client_release(&watcher), THREADS - 3);
    for (size_t i = 2; i < THREADS - 1; i++)
        join_holder(i, SHUNT_OK);
    client_close(&watcher);
}

static void a_thread_that_leaves_hands_the_worker_over(void)
{
    on_each_kind_of_channel(check_hand_over);
}

static void check_calls_past_holders(void)
{
    struct client watcher = client_open(server.address, NULL);

    start_holders(&watcher);
    echo_numbers(NULL);
    shunt_call_set_timeout(client.call, 20 * SHUNT_MS);
    CHECK_STATUS(probe_Probe_Hold(client.call, &(probe_Order){.number = 1}, &answer),
                 SHUNT_DEADLINE_EXCEEDED);
    client_release(&watcher); /* by now the thread that made the last calls has gone */
    for (size_t i = 0; i < THREADS; i++)
        join_holder(i, SHUNT_OK);
    client_close(&watcher);
}

static void threads_that_wait_long_hold_nobody_up_and_are_not_forgotten(void)
{
    on_each_kind_of_channel(check_calls_past_holders);
}

static void check_close(void)
{
    struct client watcher = client_open(server.address, NULL);

    start_holders(&watcher);
    client_close(&client);
    for (size_t i = 0; i < THREADS; i++)
        join_holder(i, SHUNT_CANCELLED);
    client = watcher;
}

static void closing_a_channel_wakes_its_callers(void)
{
    on_each_kind_of_channel(check_close);
}

/* ---- Races ---- */

static atomic_uint starts, ends;

static void count_end(shunt_call *call, shunt_status status, const probe_Answer *reply, void *arg)
{
    (void)call, (void)reply, (void)arg;
    CHECK(status == SHUNT_OK || status == SHUNT_CANCELLED || status == SHUNT_DEADLINE_EXCEEDED);
    ends++;
}

static void *start_and_give_up(void *index)
{
    uint64_t seed = (uintptr_t)index + 1;

    for (int i = 0; i < 150; i++) {
        shunt_call *call = shunt_call_new(client.channel);
        uint64_t choice = next_random(&seed);

        if (choice & 1)
            shunt_call_set_timeout(call, (shunt_time)(choice >> 8) % (300 * SHUNT_US));
        CHECK_OK(probe_Probe_Echo_start(call, &(probe_Order){0}, count_end, NULL));
        starts++;
        if (choice & 2)
            usleep((useconds_t)(choice >> 32) % 200);
        if (choice & 4)
            shunt_call_cancel(call);
        if (choice & 8)
            shunt_call_wait(call);
        shunt_call_free(call);
    }
    return NULL;
}

static void check_races(void)
{
    run_threads(start_and_give_up);
    CHECK_EQUAL(ends, starts);
}

static void each_call_ends_once_however_threads_race_it(void)
{
    on_each_kind_of_channel(check_races);
}

static _Atomic uint64_t answered;
static shunt_call *racing_calls[THREADS];

static void *echo_until_closed(void *index)
{
    shunt_call *call = racing_calls[(uintptr_t)index];
    const probe_Answer *reply;
    shunt_status status;

    while ((status = probe_Probe_Echo(call, &(probe_Order){.number = 5}, &reply)) == SHUNT_OK)
        answered += reply->number / 5;
    CHECK(status == SHUNT_CANCELLED || status == SHUNT_FAILED_PRECONDITION);
    CHECK_CONTAINS(shunt_call_error(call), "closed");
    shunt_call_free(call);
    return NULL;
}

static void start_echoing(pthread_t threads[THREADS])
{
    answered = 0;
    for (uintptr_t i = 0; i < THREADS; i++) {
        racing_calls[i] = shunt_call_new(client.channel);
        threads[i] = start_thread(echo_until_closed, i);
    }
    AWAIT(NULL, answered > 50);
}

static void close_and_join(const pthread_t threads[THREADS])
{
    client_close(&client);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

static void a_channel_may_be_closed_while_threads_call(void)
{
    server = server_start(NULL);
    for (size_t i = 0; i < 12; i++) {
        pthread_t threads[THREADS];

        client = client_open(server.address, kinds[i % 3]);
        start_echoing(threads);
        close_and_join(threads);
    }
    server_stop(&server);
}

static void check_inherited_channel(void)
{
    CHECK_STATUS(probe_Probe_Echo(client.call, &(probe_Order){0}, &answer),
                 SHUNT_FAILED_PRECONDITION);
    CHECK_CONTAINS(shunt_last_error(), "fork");
    client_close(&client);
    _exit(0);
}

static void a_child_is_refused_whichever_thread_had_the_worker(void)
{
    pthread_t threads[THREADS];

    begin();
    start_echoing(threads);
    for (int i = 0; i < 10; i++) {
        pid_t child = fork();
        int status;

        if (child == 0)
            check_inherited_channel();
        CHECK(waitpid(child, &status, 0) == child && status == 0);

        uint64_t before = answered;
        AWAIT(NULL, answered > before + 50);
    }
    close_and_join(threads);
    server_stop(&server);
}

static void *echo_until_told(void *unused)
{
    shunt_call *call = shunt_call_new(client.channel);
    const probe_Answer *reply;

    while (!ends)
        CHECK_OK(probe_Probe_Echo(call, &(probe_Order){0}, &reply));
    shunt_call_free(call);
    return unused;
}

static void check_order(shunt_call *call, shunt_status status, const probe_Answer *reply, void *arg)
{
    (void)call, (void)arg;
    CHECK_OK(status);
    CHECK_EQUAL(reply->number, answered++);
}

static void one_threads_calls_keep_their_order_among_others(void)
{
    shunt_call *calls[BATCH];

    begin();

    pthread_t rival = start_thread(echo_until_told, 0);
    for (size_t i = 0; i < BATCH; i++)
        calls[i] = shunt_call_new(client.channel);
    for (uint64_t number = 0; number < 500 * (uint64_t)BATCH;) {
        for (size_t i = 0; i < BATCH; i++)
            CHECK_OK(probe_Probe_Echo_start(calls[i], &(probe_Order){.number = number++},
                                            check_order, NULL));
        for (size_t i = 0; i < BATCH; i++)
            CHECK_OK(shunt_call_wait(calls[i]));
    }
    ends++;
    pthread_join(rival, NULL);
    for (size_t i = 0; i < BATCH; i++)
        shunt_call_free(calls[i]);
    finish();
}

/* ---- A callback that keeps the worker ---- */

static atomic_bool may_return;

static void stay_in_callback(shunt_call *call, shunt_status status, const probe_Answer *reply,
                             void *arg)
{
    (void)call, (void)status, (void)reply, (void)arg;
    is_in_callback = true;
    AWAIT(NULL, may_return);
}

static void *run_long_callback(void *unused)
{
    shunt_call *call = shunt_call_new(client.channel);

    CHECK_OK(probe_Probe_Echo_start(call, &(probe_Order){0}, stay_in_callback, NULL));
    CHECK_OK(shunt_call_wait(call));
    shunt_call_free(call);
    return unused;
}

static void check_long_callback(void)
{
    shunt_call *finished = shunt_call_new(client.channel);

    CHECK_OK(probe_Probe_Echo_start(finished, &(probe_Order){0}, count_end, NULL));
    CHECK_OK(shunt_call_wait(finished));
    is_in_callback = may_return = false;

    pthread_t thread = start_thread(run_long_callback, 0);
    AWAIT(NULL, is_in_callback);
    CHECK_OK(shunt_call_wait(finished));
    shunt_call_free(finished);
    shunt_call_set_timeout(client.call, 20 * SHUNT_MS);
    CHECK_STATUS(probe_Probe_Echo(client.call, &(probe_Order){0}, &answer),
                 SHUNT_DEADLINE_EXCEEDED);
    CHECK_CONTAINS(shunt_call_error(client.call), "a callback of its channel");
    may_return = true;
    pthread_join(thread, NULL);
    shunt_call_set_timeout(client.call, SHUNT_FOREVER);
    client_check_echo(&client, 1);
}

static void another_threads_callback_holds_up_no_free_and_no_deadline(void)
{
    on_each_kind_of_channel(check_long_callback);
}

/* ---- Where callbacks run ---- */

static pthread_t callback_thread;

static void note_thread(shunt_call *call, shunt_status status, const probe_Answer *reply, void *arg)
{
    (void)call, (void)reply, (void)arg;
    CHECK_OK(status);
    if (ends++ == 0)
        callback_thread = pthread_self();
    CHECK(pthread_equal(callback_thread, pthread_self()));
}

static void *mix_blocking_and_started_calls(void *unused)
{
    shunt_call *started = shunt_call_new(client.channel), *call = shunt_call_new(client.channel);
    const probe_Answer *reply;

    for (int i = 0; i < 200; i++) {
        CHECK_OK(probe_Probe_Echo_start(started, &(probe_Order){0}, note_thread, NULL));
        CHECK_OK(probe_Probe_Echo(call, &(probe_Order){0}, &reply));
        CHECK_OK(shunt_call_wait(started));
        CHECK(!pthread_equal(callback_thread, pthread_self()));
    }
    shunt_call_free(started);
    shunt_call_free(call);
    return unused;
}

static void a_loop_is_not_armed_past_another_threads_callback(void)
{
    begin();
    CHECK_OK(probe_Probe_Echo_start(client.call, &(probe_Order){0}, count_end, NULL));
    pthread_join(start_thread(echo_numbers, 0), NULL);
    CHECK_EQUAL(ends, 1);
    CHECK(!shunt_worker_arm(client.worker));
    AWAIT(client.worker, shunt_worker_arm(client.worker));
    finish();
}

static void a_background_channel_keeps_callbacks_on_its_thread(void)
{
    begin_with(NULL, SHUNT_CHANNEL_OPTIONS(.background = true));
    run_threads(mix_blocking_and_started_calls);
    CHECK_EQUAL(ends, THREADS * 200);
    finish();
}

static void ring_never(void *arg)
{
    CHECK(arg != NULL);
}

static void a_supplied_worker_refuses_a_second_thread(void)
{
    struct outcome outcome = {0};
    shunt_worker *worker;

    server = server_start(NULL);
    CHECK_OK(shunt_worker_new(NULL, &worker));
    client = client_open(server.address, SHUNT_CHANNEL_OPTIONS(.worker = worker));

    struct client watcher = client_open(server.address, NULL);
    shunt_timer *timer = shunt_timer_new(worker, ring_never, NULL);
    holders[0].call = shunt_call_new(client.channel);
    holders[0].thread = start_thread(hold, 0);
    AWAIT(NULL, client_count(&watcher)->held == 1);
    CHECK_STATUS(probe_Probe_Echo(client.call, &(probe_Order){0}, &answer),
                 SHUNT_FAILED_PRECONDITION);
    CHECK_CONTAINS(shunt_call_error(client.call), "another thread is using the worker");
    CHECK_STATUS(probe_Probe_Echo_start(client.call, &(probe_Order){0}, record_outcome, &outcome),
                 SHUNT_FAILED_PRECONDITION);
    CHECK_STATUS(probe_Probe_Chat_open(client.call), SHUNT_FAILED_PRECONDITION);
    CHECK_STATUS(shunt_worker_wait(worker, 0), SHUNT_FAILED_PRECONDITION);
    CHECK_EQUAL(shunt_worker_progress(worker), 0);
    CHECK(!shunt_worker_arm(worker));
    capture_own_log();
    shunt_timer_start(timer, 0);
    CHECK_CONTAINS(own_log(), "a change to a timer is ignored: another thread");
    CHECK_EQUAL(client_release(&watcher), 1);
    join_holder(0, SHUNT_OK);
    shunt_timer_free(timer);
    CHECK_EQUAL(outcome.ends, 0);
    client_close(&watcher);
    shunt_worker_free(worker);
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(each_thread_gets_its_own_replies),
        TEST(any_thread_starts_calls_and_their_callbacks_never_overlap),
        TEST(each_thread_has_a_stream_of_its_own),
        TEST(one_thread_sends_while_another_receives),
        TEST(each_thread_reads_its_own_bulk),
        TEST(a_thread_that_leaves_hands_the_worker_over),
        TEST(threads_that_wait_long_hold_nobody_up_and_are_not_forgotten),
        TEST(closing_a_channel_wakes_its_callers),
        TEST(each_call_ends_once_however_threads_race_it),
        TEST(a_channel_may_be_closed_while_threads_call),
        TEST(a_child_is_refused_whichever_thread_had_the_worker),
        TEST(one_threads_calls_keep_their_order_among_others),
        TEST(another_threads_callback_holds_up_no_free_and_no_deadline),
        TEST(a_loop_is_not_armed_past_another_threads_callback),
        TEST(a_background_channel_keeps_callbacks_on_its_thread),
        TEST(a_supplied_worker_refuses_a_second_thread),
    };
    return RUN_TESTS(argc, argv, tests, conformance_lanes());
}
