/* Waiting for any or all of several calls, and what a call inherits of its request's trace. */
#include <pthread.h>

#include "support/fixture.h"

enum {
    COUNT = 3,
    THREADS = 6
};

static struct client clients[COUNT];
static shunt_call *calls[COUNT];

static bool is_variant(const char *kind)
{
    return strstr(test_variant(), kind) != NULL;
}

/* The variant says whose workers the channels have. */
static void begin_with_channels(void)
{
    shunt_worker *worker = NULL;

    server = server_start(NULL);
    client = client_open(server.address, NULL);
    for (size_t i = 0; i < COUNT; i++) {
        if (is_variant("supplied") || (is_variant("one") && i == 0))
            CHECK_OK(shunt_worker_new(NULL, &worker));
        clients[i] = client_open(
            server.address,
            SHUNT_CHANNEL_OPTIONS(.worker = worker, .background = is_variant("mixed") && i > 0));
        calls[i] = clients[i].call;
        if (is_variant("supplied") || (is_variant("one") && i == COUNT - 1))
            shunt_worker_free(worker);
    }
}

static void end(void)
{
    for (size_t i = 0; i < COUNT; i++)
        client_close(&clients[i]);
    finish();
}

static void each_end_is_given_once(void)
{
    size_t index;

    begin_with_channels();
    CHECK_STATUS(shunt_call_wait_any(calls, COUNT, SHUNT_FOREVER, &index), SHUNT_END_OF_STREAM);
    CHECK_OK(probe_Probe_Hold_start(calls[0], &(probe_Order){.number = 7}, NULL, NULL));
    CHECK_OK(probe_Probe_Hold_start(calls[1], &(probe_Order){.number = 8}, NULL, NULL));
    CHECK_OK(probe_Probe_Elsewhere_start(calls[2], &(probe_Order){.number = 9}, NULL, NULL));
    CHECK_OK(shunt_call_wait_any(calls, COUNT, SHUNT_FOREVER, &index));
    CHECK_EQUAL(index, 2);
    CHECK_OK(probe_Probe_Elsewhere_finish(calls[2], &answer));
    CHECK_EQUAL(answer->number, 9);
    for (shunt_time timeout = 0; timeout <= 20 * SHUNT_MS; timeout += 20 * SHUNT_MS) {
        CHECK_STATUS(shunt_call_wait_any(calls, COUNT, timeout, &index), SHUNT_WOULD_BLOCK);
        CHECK_EQUAL(index, COUNT);
        CHECK_STATUS(shunt_call_wait_all(calls, COUNT, timeout), SHUNT_WOULD_BLOCK);
    }
    AWAIT(NULL, (shunt_call_wait_all(calls, COUNT, 0), client_count(&client)->held == 2));
    shunt_call_cancel(calls[1]);
    CHECK_STATUS(shunt_call_wait_any(calls, COUNT, SHUNT_FOREVER, &index), SHUNT_CANCELLED);
    CHECK_EQUAL(index, 1);
    client_release(&client);
    AWAIT(NULL, shunt_call_wait_any(calls, COUNT, 0, &index) == SHUNT_OK);
    CHECK_EQUAL(index, 0);
    CHECK_STATUS(shunt_call_wait_any(calls, COUNT, SHUNT_FOREVER, &index), SHUNT_END_OF_STREAM);
    end();
}

static void results_that_were_had_otherwise_are_not_given_again(void)
{
    size_t index;

    begin_with_channels();
    CHECK_OK(probe_Probe_Echo(calls[0], &(probe_Order){0}, &answer));
    CHECK_OK(probe_Probe_Block_start(calls[1], &(probe_Order){.number = 5}, NULL, NULL));
    CHECK_OK(shunt_call_wait(calls[1]));
    CHECK_STATUS(probe_Probe_Echo_start(calls[2], NULL, NULL, NULL), SHUNT_INVALID_ARGUMENT);
    CHECK_STATUS(shunt_call_wait_any(calls, COUNT, SHUNT_FOREVER, &index), SHUNT_INVALID_ARGUMENT);
    CHECK_EQUAL(index, 2);
    CHECK_STATUS(shunt_call_wait_any(calls, COUNT, SHUNT_FOREVER, &index), SHUNT_END_OF_STREAM);
    CHECK_STATUS(probe_Probe_Make_finish(calls[0], &answer), SHUNT_FAILED_PRECONDITION);
    end();
}

/* The straggler of one quorum must not count for the next. */
static void an_earlier_calls_end_does_not_stand_for_a_refused_start(void)
{
    size_t index;

    begin_with_channels();
    for (int for_all = 0; for_all < 2; for_all++) {
        CHECK_OK(probe_Probe_Hold_start(calls[1], &(probe_Order){.number = 7}, NULL, NULL));
        AWAIT(NULL, (shunt_call_wait_all(calls, COUNT, 0), client_count(&client)->held == 1));
        CHECK_STATUS(probe_Probe_Hold_start(calls[1], &(probe_Order){.number = 8}, NULL, NULL),
                     SHUNT_FAILED_PRECONDITION);
        client_release(&client);
        CHECK_STATUS(for_all ? shunt_call_wait_all(calls, COUNT, SHUNT_FOREVER)
                             : shunt_call_wait_any(calls, COUNT, SHUNT_FOREVER, &index),
                     SHUNT_FAILED_PRECONDITION);
        CHECK_CONTAINS(shunt_last_error(), "was still running probe.Probe/Hold");
        CHECK_STATUS(shunt_call_wait_any(calls, COUNT, 0, &index), SHUNT_END_OF_STREAM);
        CHECK_OK(shunt_call_wait(calls[1]));
    }
    CHECK_OK(probe_Probe_Echo_start(calls[1], &(probe_Order){0}, NULL, NULL));
    CHECK_OK(shunt_call_wait_any(calls, COUNT, SHUNT_FOREVER, &index));
    end();
}

/* The large requests leave, and the deadline fires, only as their workers are progressed. */
static void a_wait_for_all_progresses_every_worker_and_gives_the_first_failure(void)
{
    probe_Order large = {.data = pattern_new(1, 3 * MIB)};
    struct outcome outcome = {0};
    shunt_call *many[20] = {0};

    begin_with_channels();
    for (size_t i = 1; i < 20; i++) {
        many[i] = shunt_call_new(clients[i % COUNT].channel);
        CHECK_OK(probe_Probe_Echo_start(many[i], i < 4 ? &large : &(probe_Order){0},
                                        i == 1 ? record_outcome : NULL, &outcome));
    }
    CHECK_OK(shunt_call_wait_all(many, 20, SHUNT_FOREVER));
    CHECK(outcome.ends == 1 && outcome.size == 3 * MIB);
    CHECK_STATUS(probe_Probe_Echo_finish(many[1], &answer), SHUNT_FAILED_PRECONDITION);
    CHECK_OK(probe_Probe_Echo_finish(many[2], &answer));
    CHECK(pattern_matches(answer->data, 1));

    shunt_call_set_timeout(many[4], 30 * SHUNT_MS);
    CHECK_OK(probe_Probe_Hold_start(many[4], &(probe_Order){.number = 1}, NULL, NULL));
    CHECK_OK(probe_Probe_Fail_start(many[5], &(probe_Order){.number = SHUNT_ABORTED}, NULL, NULL));
    CHECK_STATUS(shunt_call_wait_all(many, 20, SHUNT_FOREVER), SHUNT_DEADLINE_EXCEEDED);
    CHECK_CONTAINS(shunt_last_error(), "Hold");
    for (size_t i = 0; i < 20; i++)
        shunt_call_free(many[i]);
    pattern_free(large.data);
    end();
}

/* A wake-up that is lost hangs it. */
static void *reach_quorums(void *arg)
{
    uint64_t seed = (uintptr_t)arg;
    shunt_call *own[COUNT];
    const probe_Answer *reply;
    size_t index;

    for (size_t i = 0; i < COUNT; i++)
        own[i] = shunt_call_new(clients[(i + seed) % COUNT].channel);
    for (uint64_t round = 0; round < 300; round++) {
        probe_Order order = {.number = seed << 32 | round};

        for (size_t i = 0; i < COUNT; i++)
            CHECK_OK((round % 8 ? probe_Probe_Echo_start
                                : probe_Probe_Elsewhere_start)(own[i], &order, NULL, NULL));
        for (size_t acks = 0; acks < COUNT - 1; acks++) {
            CHECK_OK(shunt_call_wait_any(own, COUNT, SHUNT_FOREVER, &index));
            CHECK_OK((round % 8 ? probe_Probe_Echo_finish
                                : probe_Probe_Elsewhere_finish)(own[index], &reply));
            CHECK_EQUAL(reply->number, order.number);
        }
        CHECK_OK(shunt_call_wait_all(own, COUNT, SHUNT_FOREVER));
        if (seed % 2)
            CHECK_OK(probe_Probe_Echo(own[round % COUNT], &order, &reply));
    }
    for (size_t i = 0; i < COUNT; i++)
        shunt_call_free(own[i]);
    return NULL;
}

static void threads_wait_on_the_same_channels(void)
{
    uintptr_t count = is_variant("own") || is_variant("mixed") ? THREADS : 1;
    pthread_t threads[THREADS];

    setenv("SHUNT_WAIT", is_variant("tcp") ? "adaptive" : "sleep", 1);
    begin_with_channels();
    for (uintptr_t i = 0; i < count; i++)
        CHECK_EQUAL(pthread_create(&threads[i], NULL, reach_quorums, (void *)i), 0);
    for (size_t i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    end();
}

static void *close_soon(void *channel)
{
    linger(NULL, 30 * SHUNT_MS);
    shunt_channel_close(channel);
    return NULL;
}

static void closing_a_channel_ends_the_wait(void)
{
    pthread_t thread;
    size_t index;

    if (is_variant("supplied") || is_variant("one"))
        test_skip("only one thread may use a worker that the program supplied");
    begin_with_channels();
    for (size_t i = 0; i < COUNT; i++)
        CHECK_OK(probe_Probe_Hold_start(calls[i], &(probe_Order){.number = 1}, NULL, NULL));
    for (size_t i = 0; i < 2; i++) {
        CHECK_EQUAL(pthread_create(&thread, NULL, close_soon, clients[i].channel), 0);
        CHECK_STATUS(shunt_call_wait_any(calls, COUNT, SHUNT_FOREVER, &index), SHUNT_CANCELLED);
        CHECK_EQUAL(index, i);
        pthread_join(thread, NULL);
        clients[i].channel = NULL;
    }
    end();
}

/* ---- Trace context ---- */

static void check_sent(shunt_call *call, const char *parent, const char *state)
{
    const char *key;
    shunt_str value;
    size_t count = 0;

    CHECK_OK(probe_Probe_Mirror_start(call, &(probe_Order){0}, NULL, NULL));
    CHECK_OK(shunt_call_wait(call));
    for (size_t at = 0; shunt_metadata_next(shunt_call_trailers(call), &at, &key, &value); count++)
        CHECK_TEXT(value.data, strcmp(key, "traceparent") == 0 ? parent : state);
    CHECK_EQUAL(count, (*parent != '\0') + (*state != '\0'));
}

static shunt_status begin_span(shunt_call *call, void **context, void *arg)
{
    shunt_metadata *metadata = shunt_call_metadata(call);

    (void)context, (void)arg;
    CHECK_TEXT(shunt_metadata_get(metadata, "traceparent").data, "00-a-b-01");
    return shunt_metadata_set(metadata, "traceparent", shunt_str_of("00-a-c-01"));
}

static void call_on_behalf(shunt_request *rq, const probe_Order *order, void *state)
{
    struct client inner = client_open(server.address, NULL);

    (void)order, (void)state;
    for (int i = 0; i < 2; i++) {
        shunt_call_set_parent(inner.call, rq);
        check_sent(inner.call, "00-a-b-01", "k=v");
        check_sent(inner.call, "", "");
    }
    shunt_call_set_parent(inner.call, rq);
    CHECK_OK(
        shunt_metadata_add(shunt_call_metadata(inner.call), "traceparent", shunt_str_of("own")));
    check_sent(inner.call, "own", "");
    check_sent(inner.call, "own", "");
    client_close(&inner);

    CHECK_OK(shunt_channel_new(server.address, NULL, &inner.channel));
    CHECK_OK(shunt_channel_intercept(inner.channel, begin_span, NULL, NULL));
    inner.call = shunt_call_new(inner.channel);
    for (int i = 0; i < 2; i++) {
        shunt_call_set_parent(inner.call, rq);
        check_sent(inner.call, "00-a-c-01", "k=v");
    }
    client_close(&inner);
    probe_Probe_Unserved_reply(rq, &(probe_Answer){0});
}

static void register_relay(shunt_server *relay)
{
    CHECK_OK(
        probe_Probe_register(relay, &(probe_Probe_handlers){.Unserved = call_on_behalf}, NULL));
    CHECK_OK(shunt_server_set_threads(relay, "probe.Probe/Unserved", 1));
}

static void only_the_call_that_is_made_for_a_request_carries_its_trace(void)
{
    server = server_start(NULL);

    struct server relay = server_start(&(struct server_spec){.before_run = register_relay});
    client = client_open(relay.address, NULL);

    shunt_metadata *metadata = shunt_call_metadata(client.call);
    CHECK_OK(shunt_metadata_add(metadata, "authorization", shunt_str_of("secret")));
    CHECK_OK(shunt_metadata_add(metadata, "tracestate", shunt_str_of("k=v")));
    CHECK_OK(shunt_metadata_add(metadata, "traceparent", shunt_str_of("00-a-b-01")));
    CHECK_OK(probe_Probe_Unserved(client.call, &(probe_Order){0}, &answer));
    server_stop(&server);
    server = relay;
    finish();
}

int main(int argc, char **argv)
{
    static const char *const variants[] = {"shm/own",      "tcp/own", "shm/mixed", "tcp/mixed",
                                           "shm/supplied", "tcp/one", NULL};
    static const struct test tests[] = {
        TEST(each_end_is_given_once),
        TEST(results_that_were_had_otherwise_are_not_given_again),
        TEST(an_earlier_calls_end_does_not_stand_for_a_refused_start),
        TEST(a_wait_for_all_progresses_every_worker_and_gives_the_first_failure),
        TEST(threads_wait_on_the_same_channels),
        TEST(closing_a_channel_ends_the_wait),
        TEST(only_the_call_that_is_made_for_a_request_carries_its_trace),
    };
    return RUN_TESTS(argc, argv, tests, variants);
}
