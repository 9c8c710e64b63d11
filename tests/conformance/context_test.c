/* What travels with a call: its deadline, its cancellation and its metadata; and interceptors. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "support/fixture.h"

#define MINUTE (60 * SHUNT_SECOND)

static void a_deadline_reaches_the_handler(void)
{
    begin();
    CHECK_EQUAL(client_describe(&client, "time left")->number, UINT64_MAX);
    shunt_call_set_timeout(client.call, 10 * MINUTE);
    CHECK_EQUAL((client_describe(&client, "time left")->number + MINUTE / 2) / MINUTE, 10);
    shunt_call_set_deadline(client.call, shunt_now() + 5 * MINUTE);
    CHECK_EQUAL((client_describe(&client, "time left")->number + MINUTE / 2) / MINUTE, 5);
    finish();
}

static void a_deadline_ends_the_call_and_tells_the_handler(void)
{
    begin();

    shunt_call *call = shunt_call_new(client.channel);
    shunt_time deadline = shunt_now() + 500 * SHUNT_MS;
    shunt_call_set_deadline(call, deadline);
    CHECK_STATUS(probe_Probe_Hold(call, &(probe_Order){0}, &answer), SHUNT_DEADLINE_EXCEEDED);
    CHECK(shunt_now() >= deadline);
    CHECK_CONTAINS(shunt_call_error(call), "probe.Probe/Hold did not end by its deadline");
    AWAIT(NULL, client_count(&client)->cancelled == 1);
    CHECK_EQUAL(client_count(&client)->last_cancel, SHUNT_DEADLINE_EXCEEDED);

    /* The late answer must not be taken for the next call's. */
    shunt_call_set_deadline(call, SHUNT_FOREVER);
    CHECK_OK(probe_Probe_Release(call, &(probe_Order){0}, &answer));
    CHECK_TEXT(answer->text.data, "");
    shunt_call_free(call);
    finish();
}

static void the_server_keeps_a_deadline_without_the_clients_help(void)
{
    struct outcome outcome = {0};

    begin();

    struct client watcher = client_open(server.address, NULL);
    shunt_call_set_timeout(client.call, 500 * SHUNT_MS);
    CHECK_OK(
        probe_Probe_Hold_start(client.call, &(probe_Order){.number = 1}, record_outcome, &outcome));
    AWAIT(client.worker, client_count(&watcher)->handled == 1);
    AWAIT(NULL, client_count(&watcher)->cancelled == 1);
    CHECK_STATUS(shunt_call_wait(client.call), SHUNT_DEADLINE_EXCEEDED);
    shunt_call_set_timeout(client.call, SHUNT_FOREVER);
    client_close(&watcher);
    finish();
}

static void a_request_that_expired_in_a_queue_never_runs(void)
{
    begin();
    client_check_echo(&client, 1);
    server_freeze(&server);
    shunt_call_set_timeout(client.call, 30 * SHUNT_MS);
    CHECK_STATUS(probe_Probe_Echo(client.call, &(probe_Order){0}, &answer),
                 SHUNT_DEADLINE_EXCEEDED);
    shunt_call_set_timeout(client.call, 0);
    CHECK_STATUS(probe_Probe_Echo(client.call, &(probe_Order){0}, &answer),
                 SHUNT_DEADLINE_EXCEEDED);
    server_thaw(&server);
    shunt_call_set_timeout(client.call, SHUNT_FOREVER);
    CHECK_EQUAL(client_count(&client)->handled, 1);
    finish();
}

static void a_request_that_expired_behind_a_slow_handler_never_runs(void)
{
    struct outcome slow = {0};

    begin();
    client_check_echo(&client, 1);

    shunt_call *call = shunt_call_new(client.channel);
    CHECK_OK(probe_Probe_Block_start(call, &(probe_Order){.number = 300}, record_outcome, &slow));
    shunt_call_set_timeout(client.call, 50 * SHUNT_MS);
    CHECK_STATUS(probe_Probe_Echo(client.call, &(probe_Order){0}, &answer),
                 SHUNT_DEADLINE_EXCEEDED);
    shunt_call_set_timeout(client.call, SHUNT_FOREVER);
    CHECK_EQUAL(client_count(&client)->handled, 2);
    shunt_call_free(call);
    finish();
}

static void a_cancel_reaches_the_handler(void)
{
    struct outcome outcome = {0};

    begin();

    shunt_call *call = shunt_call_new(client.channel);
    CHECK_OK(probe_Probe_Hold_start(call, &(probe_Order){.number = 1}, record_outcome, &outcome));
    CHECK_EQUAL(client_count(&client)->held, 1);
    shunt_call_cancel(call);
    shunt_call_cancel(call);
    CHECK_EQUAL(outcome.ends, 0);
    CHECK_STATUS(shunt_call_wait(call), SHUNT_CANCELLED);
    AWAIT(NULL, client_count(&client)->done == 1);
    CHECK_EQUAL(client_count(&client)->cancelled, 1);
    CHECK_EQUAL(client_count(&client)->last_cancel, SHUNT_CANCELLED);
    CHECK_EQUAL(outcome.ends, 1);
    shunt_call_free(call);
    finish();
}

static void a_late_cancel_cannot_hit_a_reused_call(void)
{
    struct outcome outcome = {0};

    begin();

    shunt_call *call = shunt_call_new(client.channel);
    uint64_t ticket = shunt_call_ticket(call);
    CHECK_OK(probe_Probe_Echo(call, &(probe_Order){0}, &answer));
    shunt_call_cancel(call);
    CHECK_OK(probe_Probe_Hold_start(call, &(probe_Order){.number = 5}, record_outcome, &outcome));
    shunt_call_cancel_ticket(call, ticket);
    CHECK_EQUAL(client_release(&client), 1);
    CHECK_OK(shunt_call_wait(call));
    CHECK_EQUAL(outcome.number, 5);

    shunt_call_cancel_ticket(call, shunt_call_ticket(call));
    CHECK_STATUS(probe_Probe_Echo(call, &(probe_Order){0}, &answer), SHUNT_CANCELLED);
    CHECK_EQUAL(client_count(&client)->handled, 2);
    CHECK_OK(probe_Probe_Echo(call, &(probe_Order){0}, &answer));
    shunt_call_free(call);
    finish();
}

/* With a window of two, a slot that a cancel failed to free would soon stop everything. */
static void cancels_at_any_stage_of_large_messages_free_their_slots(void)
{
    probe_Order order = {.data = pattern_new(3, MIB)};
    uint64_t seed = 7;

    begin_with(SHUNT_SERVER_OPTIONS(.max_calls_per_connection = 2), NULL);
    for (int i = 0; i < 40; i++) {
        struct outcome outcome = {0};

        CHECK_OK(probe_Probe_Echo_start(client.call, &order, record_outcome, &outcome));
        for (uint64_t rounds = next_random(&seed) % 30; rounds > 0 && !outcome.ends; rounds--)
            shunt_worker_wait(client.worker, SHUNT_MS);
        shunt_call_cancel(client.call);
        shunt_call_wait(client.call);
        CHECK(outcome.ends == 1 && (outcome.status == SHUNT_CANCELLED || outcome.size == MIB));
    }
    client_check_echo(&client, MIB);
    pattern_free(order.data);
    finish();
}

static void a_handler_passes_deadline_and_cancel_on(void)
{
    struct server inner = server_start(NULL);
    struct outcome outcome = {0};
    probe_Order order = {.text = shunt_str_of(inner.address),
                         .data = shunt_bytes_of("time left", 9)};

    begin();
    shunt_call_set_timeout(client.call, 10 * MINUTE);
    CHECK_OK(probe_Probe_Forward(client.call, &order, &answer));
    CHECK_EQUAL((answer->number + MINUTE / 2) / MINUTE, 10);

    struct client watcher = client_open(inner.address, NULL);
    order.data.size = 0;
    CHECK_OK(probe_Probe_Forward_start(client.call, &order, record_outcome, &outcome));
    AWAIT(client.worker, client_count(&watcher)->held == 1);
    shunt_call_cancel(client.call);
    AWAIT(client.worker, client_count(&watcher)->cancelled == 1);
    client_close(&watcher);
    finish();
    server_stop(&inner);
}

static void check_mirrored(const shunt_metadata *metadata)
{
    static const char *const keys[] = {"trace-id", "many", "many", "raw-bin", "empty"};
    const char *key;
    shunt_str value;
    size_t count = 0;

    for (size_t at = 0; shunt_metadata_next(metadata, &at, &key, &value);)
        if (!is_on_grpc() || strcmp(key, "user-agent") != 0)
            CHECK(count < 5 && strcmp(key, keys[count++]) == 0);
    CHECK_EQUAL(count, 5);
    CHECK_TEXT(shunt_metadata_get(metadata, "many").data, "first");
    value = shunt_metadata_get(metadata, "raw-bin");
    CHECK(value.size == 3 && memcmp(value.data, "\0\xff\n", 3) == 0);
    CHECK_TEXT(shunt_metadata_get(metadata, "empty").data, "");
}

static void metadata_travels_both_ways(void)
{
    begin();

    shunt_metadata *metadata = shunt_call_metadata(client.call);
    CHECK_OK(shunt_metadata_add(metadata, "trace-id", shunt_str_of("42")));
    CHECK_OK(shunt_metadata_add(metadata, "many", shunt_str_of("first")));
    CHECK_OK(shunt_metadata_add(metadata, "many", shunt_str_of("second")));
    CHECK_OK(shunt_metadata_add(metadata, "raw-bin", (shunt_str){"\0\xff\n", 3}));
    CHECK_OK(shunt_metadata_add(metadata, "empty", shunt_str_of("")));
    for (shunt_status status = SHUNT_OK; status <= SHUNT_UNKNOWN; status++) {
        CHECK_STATUS(probe_Probe_Mirror(client.call, &(probe_Order){.number = status}, &answer),
                     status);
        check_mirrored(shunt_call_headers(client.call));
        check_mirrored(shunt_call_trailers(client.call));
    }

    shunt_bytes large = pattern_new(0, 16384 - 5 - 7);
    shunt_metadata_clear(metadata);
    CHECK_OK(
        shunt_metadata_add(metadata, "big-bin", (shunt_str){(const char *)large.data, large.size}));
    CHECK_OK(probe_Probe_Mirror(client.call, &(probe_Order){0}, &answer));
    CHECK(memcmp(shunt_metadata_get(shunt_call_trailers(client.call), "big-bin").data, large.data,
                 large.size) == 0);
    pattern_free(large);

    shunt_metadata_clear(metadata);
    CHECK_OK(probe_Probe_Mirror(client.call, &(probe_Order){0}, &answer));
    CHECK(shunt_metadata_get(shunt_call_headers(client.call), "big-bin").data == NULL);
    finish();
}

static void upper_case_keys_are_folded_and_no_error_shows_a_value(void)
{
    begin();

    shunt_metadata *metadata = shunt_call_metadata(client.call);
    CHECK_OK(shunt_metadata_add(metadata, "Authorization", shunt_str_of("Old")));
    CHECK_OK(shunt_metadata_set(metadata, "AUTHORIZATION", shunt_str_of("Bearer X")));
    CHECK_OK(shunt_metadata_add(metadata, "Raw-BIN", (shunt_str){"\xff", 1}));
    CHECK_OK(probe_Probe_Mirror(client.call, &(probe_Order){0}, &answer));

    const shunt_metadata *headers = shunt_call_headers(client.call);
    CHECK_TEXT(shunt_metadata_get(headers, "authorization").data, "Bearer X");
    CHECK_TEXT(shunt_metadata_get(headers, "AuthoriZation").data, "Bearer X");
    CHECK_TEXT(shunt_metadata_get(headers, "raw-bin").data, "\xff");

    CHECK_STATUS(shunt_metadata_add(metadata, "token: secret", shunt_str_of("")),
                 SHUNT_INVALID_ARGUMENT);
    CHECK_CONTAINS(shunt_last_error(), "\"token:...\"");
    CHECK_STATUS(shunt_metadata_add(metadata, "token", shunt_str_of("secret\n")),
                 SHUNT_INVALID_ARGUMENT);
    CHECK(!strstr(shunt_last_error(), "secret"));
    finish();
}

/* ---- Headers ---- */

/* The callbacks of one call in their order: H for headers, h for none, M and E. */
static struct {
    char order[16];
    atomic_uint count;
    enum {
        LOOKS,
        CANCELS,
        FREES,
        CLOSES
    } action; /* of on_headers */
    shunt_status status;
    size_t early_size;
} seen;

static void see(char event)
{
    CHECK(seen.count + 1 < sizeof seen.order);
    seen.order[seen.count] = event;
    seen.order[seen.count + 1] = '\0';
    seen.count++;
}

static void see_headers(shunt_call *call, shunt_status status, void *channel)
{
    seen.early_size = shunt_metadata_get(shunt_call_headers(call), "early").size;
    see(status == SHUNT_OK ? 'H' : 'h');
    if (seen.action == CANCELS)
        shunt_call_cancel(call);
    else if (seen.action == FREES)
        shunt_call_free(call);
    else if (seen.action == CLOSES)
        shunt_channel_close(channel);
}

static void see_message(shunt_call *call, const probe_Answer *message, void *arg)
{
    (void)call, (void)message, (void)arg;
    see('M');
}

static void see_end(shunt_call *call, shunt_status status, const probe_Answer *reply, void *arg)
{
    (void)call, (void)reply, (void)arg;
    seen.status = status;
    see('E');
}

static void see_streams_end(shunt_call *call, shunt_status status, void *arg)
{
    see_end(call, status, NULL, arg);
}

static void check_seen(const char *order, shunt_status status)
{
    AWAIT(client.worker, seen.count >= strlen(order));
    CHECK_TEXT(seen.order, order);
    CHECK_STATUS(seen.status, status);
    seen.count = 0;
}

static shunt_call *new_watched_call(shunt_channel *channel)
{
    shunt_call *call = shunt_call_new(channel);

    shunt_call_on_headers(call, see_headers, channel);
    return call;
}

static void ask_for_early_headers(shunt_call *call, size_t size)
{
    static char value[16000];

    memset(value, 'v', sizeof value);
    CHECK_OK(shunt_metadata_set(shunt_call_metadata(call), "early", (shunt_str){value, size}));
}

static void check_early_headers(shunt_call *call, size_t size)
{
    CHECK_OK(shunt_call_wait_for_headers(call));

    shunt_str value = shunt_metadata_get(shunt_call_headers(call), "early");
    CHECK(value.size == size && (size == 0 || strspn(value.data, "v") == size));
    CHECK(!shunt_metadata_get(shunt_call_headers(call), "late").data);
}

static void check_every_kind_gets_early_headers(shunt_call *call, size_t size)
{
    ask_for_early_headers(call, size);
    CHECK_OK(probe_Probe_Hold_start(call, &(probe_Order){0}, NULL, NULL));
    check_early_headers(call, size);
    CHECK_EQUAL(client_release(&client), 1);
    CHECK_OK(shunt_call_wait(call));
    check_early_headers(call, size);

    CHECK_OK(probe_Probe_Elsewhere(call, &(probe_Order){0}, &answer));
    check_early_headers(call, size);

    CHECK_OK(probe_Probe_Sum_open(call));
    check_early_headers(call, size);
    CHECK_OK(probe_Probe_Sum_finish(call, &answer));

    CHECK_OK(probe_Probe_Chat_open(call));
    check_early_headers(call, size);
    CHECK_OK(probe_Probe_Chat_send_wait(call, &(probe_Order){0}));
    CHECK_OK(probe_Probe_Chat_recv(call, &answer));
    shunt_call_close_send(call);
    CHECK_OK(shunt_call_wait(call));

    CHECK_OK(probe_Probe_Generate_open(call, &(probe_Order){.number = 40, .size = 8 * KIB}));
    check_early_headers(call, size);
    for (int i = 0; i < 40; i++)
        CHECK_OK(probe_Probe_Generate_recv(call, &answer));
    CHECK_STATUS(probe_Probe_Generate_recv(call, &answer), SHUNT_END_OF_STREAM);
    check_early_headers(call, size);
}

static void headers_can_go_ahead_in_every_kind_of_call(void)
{
    static const size_t sizes[] = {16000, 5, 0};

    setenv("SHUNT_SHM_RING", "16K", 1); /* so that the largest go in parts */
    begin_with(SHUNT_SERVER_OPTIONS(.stream_window = 64 * KIB), NULL);

    shunt_call *call = new_watched_call(client.channel);
    for (size_t i = 0; i < 6; i++) {
        CHECK_OK(shunt_metadata_set(shunt_call_metadata(call), "mode",
                                    shunt_str_of(i < 3 ? "callback" : "thread")));
        check_every_kind_gets_early_headers(call, sizes[i % 3]);
        check_seen("HHHHH", SHUNT_OK);
        CHECK_EQUAL(seen.early_size, sizes[i % 3]);
    }
    shunt_call_free(call);
    finish();
}

static void headers_are_told_once_and_first_however_they_come(void)
{
    const probe_Order failing = {.number = SHUNT_ABORTED, .text = shunt_str_of("no")};

    begin();

    shunt_call *call = new_watched_call(client.channel);
    CHECK_OK(probe_Probe_Echo_start(call, &(probe_Order){0}, see_end, NULL));
    check_seen("HE", SHUNT_OK);
    CHECK_OK(probe_Probe_Generate_start(call, &(probe_Order){.number = 2}, see_message,
                                        see_streams_end, NULL));
    check_seen("HMME", SHUNT_OK);
    CHECK_OK(probe_Probe_Fail_start(call, &failing, see_end, NULL));
    CHECK_STATUS(shunt_call_wait_for_headers(call), SHUNT_ABORTED);
    CHECK_CONTAINS(shunt_last_error(), "no");
    check_seen("hE", SHUNT_ABORTED);
    CHECK_OK(shunt_metadata_add(shunt_call_metadata(call), "key", shunt_str_of("value")));
    CHECK_OK(probe_Probe_Mirror_start(call, &failing, see_end, NULL));
    check_seen("HE", SHUNT_ABORTED);

    CHECK_STATUS(probe_Probe_Echo_start(call, NULL, see_end, NULL), SHUNT_INVALID_ARGUMENT);
    CHECK_STATUS(shunt_call_wait_for_headers(call), SHUNT_INVALID_ARGUMENT);
    CHECK_OK(
        probe_Probe_Generate_start(call, &(probe_Order){0}, see_message, see_streams_end, NULL));
    shunt_call_pause(call);
    CHECK_OK(shunt_call_wait_for_headers(call));
    shunt_call_resume(call);
    check_seen("HE", SHUNT_OK);

    shunt_call_set_timeout(call, 20 * SHUNT_MS);
    CHECK_OK(probe_Probe_Hold_start(call, &(probe_Order){.number = 1}, see_end, NULL));
    CHECK_STATUS(shunt_call_wait_for_headers(call), SHUNT_DEADLINE_EXCEEDED);
    check_seen("hE", SHUNT_DEADLINE_EXCEEDED);
    CHECK_OK(probe_Probe_Hold_start(call, &(probe_Order){.number = 1}, see_end, NULL));
    shunt_call_free(call);
    check_seen("hE", SHUNT_CANCELLED);

    CHECK_STATUS(probe_Probe_Fail(client.call, &failing, &answer), SHUNT_ABORTED);
    CHECK_STATUS(shunt_call_wait_for_headers(client.call), SHUNT_ABORTED);
    client_check_echo(&client, 1);
    CHECK_OK(shunt_call_wait_for_headers(client.call));
    finish();
}

/* The headers come early, with a message, with a reply, with a stream's end, and not at all. */
static void start_way(shunt_call *call, int way)
{
    if (way == 0) {
        ask_for_early_headers(call, 1);
        CHECK_OK(probe_Probe_Hold_start(call, &(probe_Order){.number = 1}, see_end, NULL));
    } else if (way == 1 || way == 3) {
        CHECK_OK(probe_Probe_Generate_start(call, &(probe_Order){.number = way == 1}, see_message,
                                            see_streams_end, NULL));
    } else {
        CHECK_OK((way == 2 ? probe_Probe_Echo_start
                           : probe_Probe_Fail_start)(call, &(probe_Order){0}, see_end, NULL));
    }
}

static void the_callback_for_headers_may_end_its_call(void)
{
    begin();
    for (int way = 0; way < 5; way++) {
        shunt_channel *channel;

        CHECK_OK(shunt_channel_new(server.address, SHUNT_CHANNEL_OPTIONS(.worker = client.worker),
                                   &channel));
        seen.action = FREES;
        start_way(new_watched_call(channel), way);
        check_seen(way < 4 ? "HE" : "hE", SHUNT_CANCELLED);

        shunt_call *call = new_watched_call(channel);
        seen.action = CLOSES;
        start_way(call, way);
        check_seen(way < 4 ? "HE" : "hE", SHUNT_CANCELLED);
        shunt_call_free(call);
    }

    shunt_call *call = new_watched_call(client.channel);
    seen.action = CANCELS;
    start_way(call, 0);
    check_seen("HE", SHUNT_CANCELLED);
    check_early_headers(call, 1);
    shunt_call_free(call);
    finish();
}

static void note_thread(shunt_call *call, shunt_status status, void *thread)
{
    (void)call, (void)status;
    *(_Atomic pid_t *)thread = gettid();
}

static void a_background_channel_tells_of_headers_on_its_thread(void)
{
    _Atomic pid_t thread = 0;

    begin_with(NULL, SHUNT_CHANNEL_OPTIONS(.background = true));

    shunt_call *call = shunt_call_new(client.channel);
    shunt_call_on_headers(call, note_thread, (void *)&thread);
    for (int i = 0; i < 10; i++) {
        check_every_kind_gets_early_headers(call, 5);
        CHECK(thread != 0 && thread != gettid());
        thread = 0;
        CHECK_OK(probe_Probe_Echo(call, &(probe_Order){0}, &answer));
        CHECK(thread != 0 && thread != gettid());
    }
    shunt_call_free(call);
    finish();
}

static void a_call_that_has_had_headers_is_not_sent_again(void)
{
    begin();
    ask_for_early_headers(client.call, 5);
    shunt_call_set_wait_for_ready(client.call, true);
    shunt_call_set_timeout(client.call, MINUTE / 2);
    CHECK_OK(probe_Probe_HoldIdempotent_start(client.call, &(probe_Order){0}, NULL, NULL));
    check_early_headers(client.call, 5);
    server_kill(&server);
    CHECK_STATUS(shunt_call_wait(client.call), SHUNT_UNAVAILABLE);
    check_early_headers(client.call, 5);
    client_close(&client);
}

/* ---- Status messages ---- */

static void check_status_message(const char *text, size_t size, size_t kept)
{
    probe_Order as_bytes = {.number = SHUNT_UNKNOWN, .data = shunt_bytes_of(text, size)};
    probe_Order as_text = {.number = SHUNT_UNKNOWN, .text = {text, size}};

    for (size_t i = 0; i < (memchr(text, 0, size) ? 1 : 2); i++) {
        CHECK_STATUS(probe_Probe_Fail(client.call, i ? &as_text : &as_bytes, &answer),
                     SHUNT_UNKNOWN);

        shunt_str got = shunt_call_status_message(client.call);
        CHECK_EQUAL(got.size, kept);
        CHECK(memcmp(got.data, text, kept) == 0 && got.data[kept] == '\0');
        CHECK(!strpbrk(shunt_call_error(client.call), "\t\r\n"));
    }
}

static void a_status_message_arrives_as_it_was_given(void)
{
    static const char special[] = "\t\n 100%\r\n\u263a \U0001f608\t\n";
    static char euros[3 * 6000];

    for (size_t i = 0; i < sizeof euros; i++)
        euros[i] = "\u20ac"[i % 3];
    begin();
    check_status_message(special, strlen(special), strlen(special));
    check_status_message("a\0\xff", 3, 3);
    check_status_message("", 0, 0);
    check_status_message(euros, 1023, 1023);
    check_status_message(euros, 1026, 1026);
    check_status_message(euros, sizeof euros, is_on_grpc() ? 2049 : 16383); /* 6 KiB, escaped */
    client_check_echo(&client, 1);
    CHECK_EQUAL(shunt_call_status_message(client.call).size, 0);
    CHECK_STATUS(probe_Probe_Unserved(client.call, &(probe_Order){0}, &answer),
                 SHUNT_UNIMPLEMENTED);
    CHECK_EQUAL(shunt_call_status_message(client.call).size > 0, is_on_grpc());

    shunt_error(SHUNT_UNKNOWN, "x%.2000s", euros);
    CHECK_EQUAL(strlen(shunt_last_error()), 1021);
    finish();
}

/* ---- Interceptors ---- */

static char trace[200];
static const char *token = "secret";

static void add_to_trace(const char *step, const char *name)
{
    snprintf(trace + strlen(trace), sizeof trace - strlen(trace), "%s%s ", step, name);
}

static shunt_status add_token(shunt_call *call, void **context, void *name)
{
    add_to_trace(">", name);
    *context = name;
    if (!token && strcmp(name, "b") == 0)
        return shunt_error(SHUNT_UNAUTHENTICATED, "no token for %s", shunt_call_method(call));
    return shunt_metadata_set(shunt_call_metadata(call), "token", shunt_str_of(token));
}

static void note_end(shunt_call *call, shunt_status status, void *context, void *name)
{
    CHECK(context == name);
    CHECK_EQUAL(shunt_call_error(call)[0] == '\0', status == SHUNT_OK);
    add_to_trace(status == SHUNT_OK ? "<" : "!", name);
}

static shunt_status check_token(shunt_request *rq, void **context, void *arg)
{
    shunt_str given = shunt_metadata_get(shunt_request_metadata(rq), "token");

    (void)context, (void)arg;
    if (!given.data || strcmp(given.data, "secret") != 0)
        return shunt_error(SHUNT_PERMISSION_DENIED, "wrong token for %s", shunt_request_method(rq));
    CHECK(shunt_request_data(rq) == NULL);
    shunt_request_set_data(rq, &token);
    return SHUNT_OK;
}

static void stamp(shunt_request *rq, shunt_status status, void *context, void *key)
{
    (void)context;
    CHECK_EQUAL(shunt_request_data(rq) == &token, status == SHUNT_OK);
    CHECK_OK(shunt_metadata_add(shunt_request_trailers(rq), key,
                                shunt_str_of(shunt_status_name(status))));
}

static void intercept_server(shunt_server *made)
{
    static char outer[] = "outer", inner[] = "inner";

    CHECK_OK(shunt_server_intercept(made, NULL, stamp, outer));
    CHECK_OK(shunt_server_intercept(made, check_token, stamp, inner));
}

static void interceptors_wrap_calls_at_both_ends(void)
{
    static char a[] = "a", b[] = "b";

    server = server_start(&(struct server_spec){.before_run = intercept_server});
    CHECK_OK(shunt_connect(server.address, NULL, &client.channel));
    CHECK_OK(shunt_channel_intercept(client.channel, add_token, note_end, a));
    CHECK_OK(shunt_channel_intercept(client.channel, add_token, note_end, b));
    client.call = shunt_call_new(client.channel);
    CHECK_STATUS(shunt_channel_intercept(client.channel, NULL, NULL, NULL),
                 SHUNT_FAILED_PRECONDITION);

    const shunt_metadata *trailers = shunt_call_trailers(client.call);
    CHECK_OK(probe_Probe_Elsewhere(client.call, &(probe_Order){0}, &answer));
    CHECK_TEXT(shunt_metadata_get(trailers, "inner").data, "OK");
    token = "guess";
    CHECK_STATUS(probe_Probe_Echo(client.call, &(probe_Order){0}, &answer),
                 SHUNT_PERMISSION_DENIED);
    CHECK_TEXT(shunt_call_error(client.call), "wrong token for probe.Probe/Echo");
    CHECK_TEXT(shunt_metadata_get(trailers, "outer").data, "PERMISSION_DENIED");
    CHECK(shunt_metadata_get(trailers, "inner").data == NULL);
    token = NULL;
    CHECK_STATUS(probe_Probe_Echo(client.call, &(probe_Order){0}, &answer), SHUNT_UNAUTHENTICATED);
    CHECK_TEXT(shunt_call_error(client.call), "no token for probe.Probe/Echo");
    CHECK_TEXT(trace, ">a >b <b <a >a >b !b !a >a >b !a ");
    token = "secret";
    CHECK_EQUAL(client_count(&client)->handled, 1);
    finish();
}

static void a_handler_sees_who_calls(void)
{
    bool is_local = strcmp(test_variant(), "shm") == 0 || strcmp(test_variant(), "unix") == 0;

    begin();
    answer = client_describe(&client, "peer");
    CHECK_EQUAL(answer->number, is_local ? getuid() : UINT64_MAX);
    CHECK_CONTAINS(answer->text.data, strcmp(test_variant(), "unix") == 0 ? "unix:" : ".");
    finish();
}

static void a_cancel_is_heard_before_its_track_is_taken_over(void)
{
    enum {
        CALLS = 8
    };
    probe_Order order = {.data = pattern_new(3, 2 * MIB)};
    shunt_call *calls[CALLS];

    begin_with(SHUNT_SERVER_OPTIONS(.max_calls_per_connection = CALLS), NULL);
    client_check_echo(&client, 1);
    for (size_t i = 0; i < CALLS; i++) {
        calls[i] = shunt_call_new(client.channel);
        CHECK_OK(probe_Probe_Echo_start(calls[i], &order, NULL, NULL));
    }
    for (int i = 0; i < 4; i++)
        shunt_worker_wait(client.worker, SHUNT_MS);
    for (size_t i = 0; i < CALLS / 2; i++)
        shunt_call_cancel(calls[i]);
    for (size_t i = 0; i < CALLS; i++) {
        shunt_call_wait(calls[i]);
        CHECK_OK(probe_Probe_Hold_start(calls[i], &(probe_Order){0}, NULL, NULL));
    }

    struct client watcher = client_open(server.address, NULL);
    AWAIT(client.worker, client_count(&watcher)->held == CALLS);
    client_release(&watcher);
    for (size_t i = 0; i < CALLS; i++)
        shunt_call_free(calls[i]);
    client_close(&watcher);
    pattern_free(order.data);
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(upper_case_keys_are_folded_and_no_error_shows_a_value),
        TEST(a_deadline_reaches_the_handler),
        TEST(a_deadline_ends_the_call_and_tells_the_handler),
        TEST(the_server_keeps_a_deadline_without_the_clients_help),
        TEST(a_request_that_expired_in_a_queue_never_runs),
        TEST(a_request_that_expired_behind_a_slow_handler_never_runs),
        TEST(a_cancel_reaches_the_handler),
        TEST(a_late_cancel_cannot_hit_a_reused_call),
        TEST(cancels_at_any_stage_of_large_messages_free_their_slots),
        TEST(a_handler_passes_deadline_and_cancel_on),
        TEST(metadata_travels_both_ways),
        TEST(headers_can_go_ahead_in_every_kind_of_call),
        TEST(headers_are_told_once_and_first_however_they_come),
        TEST(the_callback_for_headers_may_end_its_call),
        TEST(a_background_channel_tells_of_headers_on_its_thread),
        TEST(a_call_that_has_had_headers_is_not_sent_again),
        TEST(a_status_message_arrives_as_it_was_given),
        TEST(interceptors_wrap_calls_at_both_ends),
        TEST(a_handler_sees_who_calls),
        TEST(a_cancel_is_heard_before_its_track_is_taken_over),
    };
    return RUN_TESTS(argc, argv, tests, conformance_lanes());
}
