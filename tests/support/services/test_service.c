#include "support/services/test_service.h"

#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "support/harness.h"
#include "support/pattern.h"

enum {
    HELD_MAX = 8192,
    THREADS_MAX = 4096
};

struct held {
    shunt_request *rq;
    void (*release)(shunt_request *rq, uint64_t number);
    uint64_t number;
};

struct test_service_counts test_service_counts;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct held held[HELD_MAX];
static size_t held_count;
static pthread_t threads[THREADS_MAX];
static size_t thread_count;

void test_service_hold(shunt_request *rq, void (*release)(shunt_request *rq, uint64_t number),
                       uint64_t number)
{
    pthread_mutex_lock(&lock);
    CHECK(held_count < HELD_MAX);
    held[held_count++] = (struct held){rq, release, number};
    pthread_mutex_unlock(&lock);
}

bool test_service_unhold(shunt_request *rq)
{
    size_t at = 0;

    pthread_mutex_lock(&lock);
    while (at < held_count && held[at].rq != rq)
        at++;
    bool was_held = at < held_count;
    if (was_held)
        held[at] = held[--held_count];
    pthread_mutex_unlock(&lock);
    return was_held;
}

size_t test_service_release(void)
{
    for (size_t count = 0;; count++) {
        pthread_mutex_lock(&lock);
        struct held last = held_count ? held[--held_count] : (struct held){0};
        pthread_mutex_unlock(&lock);
        if (!last.rq)
            return count;
        last.release(last.rq, last.number);
    }
}

void test_service_start_thread(void *(*run)(void *arg), void *arg)
{
    pthread_mutex_lock(&lock);
    CHECK(thread_count < THREADS_MAX);
    CHECK_EQUAL(pthread_create(&threads[thread_count++], NULL, run, arg), 0);
    pthread_mutex_unlock(&lock);
}

void test_service_wind_up(void)
{
    test_service_release();
    while (thread_count > 0)
        pthread_join(threads[--thread_count], NULL);
}

void test_service_count_cancel(shunt_request *rq)
{
    test_service_counts.last_cancel = shunt_request_cancelled(rq);
    test_service_counts.cancelled++;
}

void test_service_send_early_headers(shunt_request *rq)
{
    shunt_str value = shunt_metadata_get(shunt_request_metadata(rq), "early");
    shunt_metadata *headers = shunt_request_headers(rq);

    if (!value.data)
        return;
    if (value.size > 0)
        CHECK_OK(shunt_metadata_add(headers, "early", value));
    if (shunt_request_send_headers(rq) != SHUNT_OK) {
        CHECK(shunt_request_cancelled(rq) != SHUNT_OK);
        return;
    }
    CHECK_STATUS(shunt_request_send_headers(rq), SHUNT_FAILED_PRECONDITION);
    CHECK_OK(shunt_metadata_add(headers, "late", shunt_str_of("unsent")));
}

static void answer(shunt_request *rq, uint64_t number, const char *text)
{
    probe_Probe_Echo_reply(rq, &(probe_Answer){.number = number, .text = shunt_str_of(text)});
}

static void echo(shunt_request *rq, const probe_Order *order, void *state)
{
    (void)state;
    test_service_counts.handled++;
    probe_Probe_Echo_reply(
        rq, &(probe_Answer){.data = order->data, .number = order->number, .text = order->text});
}

static void make(shunt_request *rq, const probe_Order *order, void *state)
{
    shunt_bytes data = pattern_new(order->number, order->size);

    (void)state;
    test_service_counts.handled++;
    probe_Probe_Make_reply(rq, &(probe_Answer){.data = data});
    pattern_free(data);
}

static void fail(shunt_request *rq, const probe_Order *order, void *state)
{
    (void)state;
    test_service_counts.handled++;
    if (order->data.size > 0)
        shunt_request_fail_with_message(
            rq, (shunt_status)order->number,
            (shunt_str){(const char *)order->data.data, order->data.size});
    else
        shunt_request_fail(rq, (shunt_status)order->number, "%s", order->text.data);
}

static void answer_held(shunt_request *rq, uint64_t number)
{
    answer(rq, number, "released");
}

static void on_hold_cancelled(shunt_request *rq, void *answers)
{
    test_service_count_cancel(rq);
    if (answers && test_service_unhold(rq))
        shunt_request_fail(rq, SHUNT_ABORTED, "stopped early");
}

static void count_done(shunt_request *rq, void *arg)
{
    (void)arg;
    CHECK_CONTAINS(shunt_request_method(rq), "probe.Probe/Hold");
    test_service_counts.done++;
}

static void hold(shunt_request *rq, const probe_Order *order, void *state)
{
    (void)state;
    test_service_counts.handled++;
    shunt_request_on_cancel(rq, on_hold_cancelled, order->number == 1 ? rq : NULL);
    shunt_request_on_done(rq, count_done, NULL);
    test_service_send_early_headers(rq);
    test_service_hold(rq, answer_held, order->number);
}

static void release(shunt_request *rq, const probe_Order *order, void *state)
{
    (void)order, (void)state;
    answer(rq, test_service_release(), "");
}

static void block(shunt_request *rq, const probe_Order *order, void *state)
{
    (void)state;
    test_service_counts.handled++;
    usleep((useconds_t)order->number * 1000);
    answer(rq, order->number, "");
}

struct deferred_reply {
    shunt_request *rq;
    const probe_Order *order;
};

static void *run_deferred(void *arg)
{
    struct deferred_reply deferred = *(struct deferred_reply *)arg;

    free(arg);
    test_service_send_early_headers(deferred.rq);
    echo(deferred.rq, deferred.order, NULL);
    return NULL;
}

static void elsewhere(shunt_request *rq, const probe_Order *order, void *state)
{
    struct deferred_reply *deferred = malloc(sizeof *deferred);

    (void)state;
    CHECK(deferred);
    *deferred = (struct deferred_reply){rq, order};
    test_service_start_thread(run_deferred, deferred);
}

static uint64_t time_left(const shunt_request *rq)
{
    shunt_time deadline = shunt_request_deadline(rq);

    return deadline == SHUNT_FOREVER ? UINT64_MAX : (uint64_t)(deadline - shunt_now());
}

static void describe(shunt_request *rq, const probe_Order *order, void *state)
{
    const char *fact = order->text.data;
    uid_t uid;

    (void)state;
    test_service_counts.handled++;
    if (strcmp(fact, "lane") == 0)
        answer(rq, 0, shunt_request_lane(rq));
    else if (strcmp(fact, "peer") == 0)
        answer(rq, shunt_request_peer_uid(rq, &uid) ? uid : UINT64_MAX, shunt_request_peer(rq));
    else if (strcmp(fact, "identity") == 0)
        answer(rq, shunt_request_peer_proof(rq),
               shunt_request_peer_name(rq) ? shunt_request_peer_name(rq) : "none");
    else if (strcmp(fact, "time left") == 0)
        answer(rq, time_left(rq), "");
    else if (strcmp(fact, "worker") == 0)
        answer(rq, (uintptr_t)shunt_worker_data(shunt_request_worker(rq)), "");
    else if (strcmp(fact, "cpu") == 0)
        answer(rq, (uint64_t)sched_getcpu(), "");
    else if (strcmp(fact, "pid") == 0)
        answer(rq, (uint64_t)getpid(), "");
    else if (strcmp(fact, "heap") == 0)
        answer(rq, mallinfo2().uordblks, "");
    else if (strcmp(fact, "not utf-8") == 0)
        answer(rq, 0, "\xff");
    else
        shunt_request_finish(rq);
}

static void mirror(shunt_request *rq, const probe_Order *order, void *state)
{
    const char *key;
    shunt_str value;

    (void)state;
    test_service_counts.handled++;
    for (size_t at = 0; shunt_metadata_next(shunt_request_metadata(rq), &at, &key, &value);) {
        CHECK_OK(shunt_metadata_add(shunt_request_headers(rq), key, value));
        CHECK_OK(shunt_metadata_add(shunt_request_trailers(rq), key, value));
    }
    if (order->number)
        shunt_request_fail(rq, (shunt_status)order->number, "as ordered");
    else
        answer(rq, 0, "");
}

struct relay {
    shunt_request *rq;
    shunt_channel *channel;
};

static void relay_answer(shunt_call *call, shunt_status status, const probe_Answer *reply,
                         void *arg)
{
    struct relay *relay = arg;

    if (status == SHUNT_OK)
        probe_Probe_Forward_reply(relay->rq, reply);
    else
        shunt_request_fail(relay->rq, status, "further on: %s", shunt_call_error(call));
    shunt_call_free(call);
    shunt_channel_close(relay->channel);
    free(relay);
}

static void forward(shunt_request *rq, const probe_Order *order, void *state)
{
    struct relay *relay = malloc(sizeof *relay);
    probe_Order inner = {.text = {(const char *)order->data.data, order->data.size}, .number = 1};
    const probe_Answer *reply;

    (void)state;
    CHECK(relay);
    relay->rq = rq;
    CHECK_OK(shunt_channel_new(order->text.data,
                               SHUNT_CHANNEL_OPTIONS(.worker = shunt_request_worker(rq)),
                               &relay->channel));

    shunt_call *call = shunt_call_new(relay->channel);
    CHECK_STATUS(probe_Probe_Echo(call, &inner, &reply), SHUNT_FAILED_PRECONDITION);
    shunt_call_set_parent(call, rq);
    CHECK_OK((inner.text.size ? probe_Probe_Describe_start
                              : probe_Probe_Hold_start)(call, &inner, relay_answer, relay));
}

static void die(shunt_request *rq, const probe_Order *order, void *state)
{
    (void)rq, (void)order, (void)state;
    raise(SIGKILL);
}

static void count(shunt_request *rq, const probe_Order *order, void *state)
{
    probe_Counts counts = {
        .handled = test_service_counts.handled,
        .cancelled = test_service_counts.cancelled,
        .last_cancel = (uint32_t)test_service_counts.last_cancel,
        .done = test_service_counts.done,
        .written = test_service_counts.written,
        .read = test_service_counts.read,
    };

    (void)order, (void)state;
    pthread_mutex_lock(&lock);
    counts.held = held_count;
    pthread_mutex_unlock(&lock);
    probe_Probe_Count_reply(rq, &counts);
}

static void name(shunt_request *rq, const probe_Order *order, void *state)
{
    (void)order;
    probe_Second_Name_reply(rq, &(probe_Answer){.text = shunt_str_of(state)});
}

void test_service_register(shunt_server *server)
{
    static char second_state[] = "second";
    probe_Probe_handlers handlers = {
        .Echo = echo,
        .Make = make,
        .Fail = fail,
        .Hold = hold,
        .HoldIdempotent = hold,
        .Release = release,
        .Block = block,
        .Elsewhere = elsewhere,
        .Describe = describe,
        .Mirror = mirror,
        .Forward = forward,
        .Die = die,
        .Count = count,
    };

    test_service_add_stream_handlers(&handlers);
    CHECK_OK(probe_Probe_register(server, &handlers, NULL));
    CHECK_OK(probe_Second_register(server, &(probe_Second_handlers){.Name = name}, second_state));
}
