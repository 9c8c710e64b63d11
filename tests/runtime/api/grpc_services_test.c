/* gRPC's health and reflection services, on a lane of Shunt's own and on gRPC's. */
#include <pthread.h>
#include <stdlib.h>

#include "admin.shunt.h"
#include "descriptors.shunt.h"
#include "grpc/health/v1/health.shunt.h"
#include "grpc/reflection/v1alpha/reflection.shunt.h"
#include "support/fixture.h"
#include "tests/runtime/api/shop.shunt.h"

typedef grpc_reflection_v1_ServerReflectionRequest question;
typedef grpc_reflection_v1_ServerReflectionResponse response;

#define STATUS(name) grpc_health_v1_HealthCheckResponse_ServingStatus_##name
#define ASKS(member) grpc_reflection_v1_ServerReflectionRequest_message_request_##member
#define GIVES(member) grpc_reflection_v1_ServerReflectionResponse_message_response_##member
#define ABOUT(member, text) \
    (&(question){.message_request_case = ASKS(member), .member = shunt_str_of(text)})

static const shunt_method *const v1 =
    &grpc_reflection_v1_ServerReflection_ServerReflectionInfo_method;
static const shunt_method *const v1alpha =
    &grpc_reflection_v1alpha_ServerReflection_ServerReflectionInfo_method;

/* ---- A server in this process, so that the test can set its health ---- */

static shunt_server *serving;
static pthread_t server_thread;
static shunt_arena *arena;

static void track(shunt_request *rq, const shop_Order *order, void *state)
{
    (void)order;
    (void)state;
    shunt_request_finish(rq);
}

static void needs_lane(void)
{
    if (is_on_grpc() && !has_grpc())
        test_skip("the grpc plugin was not built");
}

static void make_server(const char *services)
{
    needs_lane();
    CHECK_OK(shunt_server_new(SHUNT_SERVER_OPTIONS(.workers = 2, .services = services), &serving));
    CHECK_OK(shop_v1_Shop_register(serving, &(shop_v1_Shop_handlers){track}, NULL));
}

static void *run_server(void *arg)
{
    CHECK_OK(shunt_server_run(serving));
    return arg;
}

static struct client open_client(void)
{
    struct client opened = client_open(shunt_server_address(serving, 0), NULL);

    shunt_call_set_timeout(opened.call, 60 * SHUNT_SECOND);
    return opened;
}

static void start_server(void)
{
    if (!serving)
        make_server(NULL);
    CHECK_OK(shunt_server_listen(serving, lane_address()));
    CHECK_EQUAL(pthread_create(&server_thread, NULL, run_server, NULL), 0);
    client = open_client();
    arena = shunt_arena_new();
}

static void end_server(void)
{
    shunt_server_stop(serving);
    pthread_join(server_thread, NULL);
    shunt_server_free(serving);
    serving = NULL;
    client_close(&client);
    shunt_arena_free(arena);
}

/* ---- Health ---- */

static int32_t check(const char *service, shunt_status status)
{
    const grpc_health_v1_HealthCheckResponse *reply;

    CHECK_STATUS(grpc_health_v1_Health_Check(
                     client.call,
                     &(grpc_health_v1_HealthCheckRequest){.service = shunt_str_of(service)},
                     &reply),
                 status);
    return reply ? reply->status : STATUS(UNKNOWN);
}

static void watch(shunt_call *call, const char *service)
{
    CHECK_OK(grpc_health_v1_Health_Watch_open(
        call, &(grpc_health_v1_HealthCheckRequest){.service = shunt_str_of(service)}));
}

static int32_t next_status(shunt_call *call, shunt_status status)
{
    const grpc_health_v1_HealthCheckResponse *reply;

    CHECK_STATUS(grpc_health_v1_Health_Watch_recv(call, &reply), status);
    return status == SHUNT_OK ? reply->status : STATUS(UNKNOWN);
}

static void check_follows_what_the_program_says(void)
{
    start_server();
    CHECK_EQUAL(check("", SHUNT_OK), STATUS(SERVING));
    CHECK_EQUAL(check("shop.v1.Shop", SHUNT_OK), STATUS(SERVING));
    check("shop.v1.Sho", SHUNT_NOT_FOUND);
    CHECK_OK(shunt_server_set_health(serving, "shop.v1.Shop", false));
    CHECK_EQUAL(check("shop.v1.Shop", SHUNT_OK), STATUS(NOT_SERVING));
    CHECK_EQUAL(check("", SHUNT_OK), STATUS(SERVING));
    end_server();
}

static void a_full_server_answers_small_checks(void)
{
    static char long_name[9000];
    const shunt_admin_HealthReply *reply;
    struct outcome outcomes[2] = {0};
    shunt_call *calls[2];

    needs_lane();
    begin_with(SHUNT_SERVER_OPTIONS(.max_calls = 1), NULL);
    shunt_call_set_timeout(client.call, 20 * SHUNT_SECOND);

    struct client other =
        client_open(server.address, SHUNT_CHANNEL_OPTIONS(.worker = client.worker));
    calls[0] = other.call;
    CHECK_OK(
        probe_Probe_Hold_start(calls[0], &(probe_Order){.number = 1}, record_outcome, outcomes));
    for (shunt_status status = SHUNT_OK; status != SHUNT_DEADLINE_EXCEEDED;) {
        shunt_call *echo = shunt_call_new(client.channel);

        shunt_call_set_timeout(echo, 300 * SHUNT_MS);
        status = probe_Probe_Echo(echo, &(probe_Order){0}, &answer);
        shunt_call_free(echo);
    }
    calls[1] = shunt_call_new(client.channel);
    CHECK_OK(probe_Probe_Echo_start(calls[1], &(probe_Order){0}, record_outcome, &outcomes[1]));
    for (int i = 0; i < 10; i++) {
        CHECK_EQUAL(check("", SHUNT_OK), STATUS(SERVING));
        CHECK_OK(shunt_admin_Health_Check(client.call, &(shunt_admin_HealthRequest){0}, &reply));
    }
    shunt_call_set_timeout(client.call, 300 * SHUNT_MS);
    check(memset(long_name, 'a', sizeof long_name - 1), SHUNT_DEADLINE_EXCEEDED);
    CHECK_EQUAL(outcomes[1].ends, 0);

    shunt_call_cancel(calls[0]);
    CHECK_OK(shunt_call_wait(calls[1]));
    shunt_call_free(calls[1]);
    shunt_call_set_timeout(client.call, SHUNT_FOREVER);
    client_close(&other);
    finish();
}

static void watchers_on_each_worker_hear_of_each_change(void)
{
    start_server();

    struct client other = open_client();
    watch(client.call, "shop.v1.Shop");
    watch(other.call, "disk");
    CHECK_EQUAL(next_status(client.call, SHUNT_OK), STATUS(SERVING));
    CHECK_EQUAL(next_status(other.call, SHUNT_OK), STATUS(SERVICE_UNKNOWN));
    CHECK_OK(shunt_server_set_health(serving, "shop.v1.Shop", true));
    CHECK_OK(shunt_server_set_health(serving, "disk", true));
    CHECK_OK(shunt_server_set_health(serving, NULL, false));
    CHECK_OK(shunt_server_set_health(serving, NULL, true));
    CHECK_EQUAL(next_status(client.call, SHUNT_OK), STATUS(NOT_SERVING));
    CHECK_EQUAL(next_status(client.call, SHUNT_OK), STATUS(SERVING));
    CHECK_EQUAL(next_status(other.call, SHUNT_OK), STATUS(SERVING));
    CHECK_EQUAL(next_status(other.call, SHUNT_OK), STATUS(NOT_SERVING));
    CHECK_EQUAL(next_status(other.call, SHUNT_OK), STATUS(SERVING));
    client_close(&other);

    shunt_server_drain(serving, 3600 * SHUNT_SECOND);
    CHECK_EQUAL(next_status(client.call, SHUNT_OK), STATUS(NOT_SERVING));
    next_status(client.call, SHUNT_UNAVAILABLE);
    AWAIT(client.worker, shunt_server_stopped(serving));
    end_server();
}

/* It leaves "disk" serving. Each round trip lets the server's worker send what it can. */
static void flip_past_the_window(void)
{
    for (int round = 0; round < 1000; round++) {
        for (int i = 0; i < 100; i++)
            CHECK_OK(shunt_server_set_health(serving, "disk", i % 2));
        check("", SHUNT_OK);
    }
}

static void note_status(shunt_call *call, const grpc_health_v1_HealthCheckResponse *reply,
                        void *last)
{
    (void)call;
    CHECK(reply->status != *(int32_t *)last);
    *(int32_t *)last = reply->status;
}

static void a_slow_watcher_misses_changes_but_not_the_last(void)
{
    int32_t last = STATUS(UNKNOWN);

    setenv("SHUNT_STREAM_WINDOW", "64K", 1);
    start_server();

    shunt_call *watching = shunt_call_new(client.channel);
    CHECK_OK(grpc_health_v1_Health_Watch_start(
        watching, &(grpc_health_v1_HealthCheckRequest){.service = shunt_str_of("disk")},
        note_status, NULL, &last));
    AWAIT(client.worker, last == STATUS(SERVICE_UNKNOWN));
    shunt_call_pause(watching);
    flip_past_the_window();
    shunt_call_resume(watching);
    linger(client.worker, 50 * SHUNT_MS);
    AWAIT(client.worker, last == STATUS(SERVING));
    shunt_call_free(watching);
    end_server();
}

static void a_watcher_that_does_not_read_holds_no_drain_up(void)
{
    setenv("SHUNT_STREAM_WINDOW", "64K", 1);
    start_server();

    shunt_call *watching = shunt_call_new(client.channel);
    watch(watching, "disk");
    CHECK_EQUAL(next_status(watching, SHUNT_OK), STATUS(SERVICE_UNKNOWN));
    flip_past_the_window();
    shunt_server_drain(serving, 3600 * SHUNT_SECOND);
    AWAIT(client.worker, shunt_server_stopped(serving));
    shunt_call_free(watching);
    end_server();
}

/* ---- Reflection ---- */

static const response *ask(const shunt_method *method, const question *asked)
{
    const void *given;

    CHECK_OK(shunt_stub_send(client.call, method, asked, true));
    CHECK_OK(shunt_stub_recv(client.call, method, &given));
    CHECK(grpc_reflection_v1_ServerReflectionRequest_equal(
        ((const response *)given)->original_request, asked));
    return given;
}

static void open_stream(const shunt_method *method)
{
    CHECK_OK(shunt_stub_start(client.call, method, NULL, NULL, NULL, NULL));
}

static void close_stream(const shunt_method *method, shunt_status status)
{
    shunt_call_close_send(client.call);
    CHECK_STATUS(shunt_stub_recv(client.call, method, &(const void *){NULL}), status);
}

/* Checks that each import comes with it, and each file once. */
static const descriptors_File *fetch(const question *asked)
{
    const response *given = ask(v1, asked);
    const descriptors_File *files[8];

    CHECK_EQUAL(given->message_response_case, GIVES(file_descriptor_response));

    const shunt_bytes *encoded = given->file_descriptor_response->file_descriptor_proto.items;
    size_t count = given->file_descriptor_response->file_descriptor_proto.count;
    CHECK(count >= 1 && count <= 8);
    for (size_t i = 0; i < count; i++)
        CHECK_OK(descriptors_File_decode(encoded[i].data, encoded[i].size, arena, &files[i]));
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; j < files[i]->imports.count; j++) {
            size_t copies = 0;

            for (size_t k = 0; k < count; k++)
                copies += strcmp(files[k]->name.data, files[i]->imports.items[j].data) == 0;
            CHECK_EQUAL(copies, 1);
        }
    }
    return files[0];
}

static const char *file_of(const char *symbol)
{
    return fetch(ABOUT(file_containing_symbol, symbol))->name.data;
}

static void check_error(const question *asked, shunt_status status)
{
    const response *given = ask(v1, asked);

    CHECK_EQUAL(given->message_response_case, GIVES(error_response));
    CHECK_EQUAL(given->error_response->error_code, status);
}

static void both_versions_list_services_that_can_be_described(void)
{
    static const char *const names[] = {
        "grpc.health.v1.Health",
        "grpc.reflection.v1.ServerReflection",
        "grpc.reflection.v1alpha.ServerReflection",
        "shop.v1.Shop",
        "shunt.admin.Debug",
        "shunt.admin.Health",
        "shunt.admin.Reflection",
        "shunt.admin.Stats",
    };

    start_server();
    for (const shunt_method *method = v1; method; method = method == v1 ? v1alpha : NULL) {
        open_stream(method);

        const response *given = ask(method, ABOUT(list_services, ""));
        CHECK_EQUAL(given->list_services_response->service.count, 8);
        for (size_t i = 0; i < 8; i++)
            CHECK_TEXT(given->list_services_response->service.items[i].name.data, names[i]);
        close_stream(method, SHUNT_END_OF_STREAM);
    }
    open_stream(v1);
    for (size_t i = 0; i < 8; i++)
        CHECK(fetch(ABOUT(file_containing_symbol, names[i]))->services.count > 0);
    end_server();
}

static void files_hold_together_without_what_the_program_lacks(void)
{
    start_server();
    open_stream(v1);

    const descriptors_File *file = fetch(ABOUT(file_containing_symbol, "shop.v1.Shop.Track"));
    const descriptors_Method *method = file->services.items[0].methods.items;
    CHECK_TEXT(file->package.data, "shop.v1");
    CHECK_TEXT(method->request_type.data, ".shop.Order");
    CHECK(method->server_streams && !method->client_streams && file->imports.count == 2);
    CHECK(descriptors_File_equal(fetch(ABOUT(file_by_filename, file->name.data)), file));

    file = fetch(ABOUT(file_by_filename, "order.proto"));
    CHECK_EQUAL(file->imports.count, 1);
    CHECK_TEXT(file->imports.items[0].data, "admin.proto");
    CHECK_EQUAL(file->extensions.count, 1);
    CHECK_TEXT(file_of("shop.Clerk.Badge"), "admin.proto");
    CHECK_TEXT(file_of("shop.Clerk.Rank"), "admin.proto");
    CHECK_TEXT(file_of(".shop.Order.photo"), "order.proto");
    CHECK_TEXT(file_of("shunt.admin.Stats"), "2/admin.proto");
    check_error(ABOUT(file_containing_symbol, "shop.Absent"), SHUNT_NOT_FOUND);
    check_error(ABOUT(file_by_filename, "shunt/options.proto"), SHUNT_NOT_FOUND);
    check_error(&(question){0}, SHUNT_INVALID_ARGUMENT);
    close_stream(v1, SHUNT_END_OF_STREAM);
    end_server();
}

static void extensions_are_found_by_type_and_number(void)
{
    grpc_reflection_v1_ExtensionRequest wanted = {.containing_type = shunt_str_of("shop.Clerk"),
                                                  .extension_number = 101};
    question asked = {.message_request_case = ASKS(file_containing_extension),
                      .file_containing_extension = &wanted};

    start_server();
    open_stream(v1);
    CHECK_TEXT(fetch(&asked)->name.data, "order.proto");
    wanted.extension_number = 102;
    check_error(&asked, SHUNT_NOT_FOUND);

    const grpc_reflection_v1_ExtensionNumberResponse *numbers =
        ask(v1, ABOUT(all_extension_numbers_of_type, "shop.Clerk"))->all_extension_numbers_response;
    CHECK_EQUAL(numbers->extension_number.count, 2);
    CHECK(numbers->extension_number.items[0] == 101 && numbers->extension_number.items[1] == 100);
    check_error(ABOUT(all_extension_numbers_of_type, "shop.Absent"), SHUNT_NOT_FOUND);
    end_server();
}

static void a_client_that_asks_ahead_is_slowed_and_gets_every_answer(void)
{
    static char long_name[10000];
    const void *given;
    size_t asked = 0;

    setenv("SHUNT_STREAM_WINDOW", "64K", 1);
    start_server();
    open_stream(v1);
    for (int refusals = 0; refusals < 3; refusals++) {
        while (shunt_stub_send(client.call, v1, ABOUT(file_containing_symbol, "shunt.admin.Stats"),
                               false) == SHUNT_OK)
            CHECK(++asked < 100000);
        linger(client.worker, 10 * SHUNT_MS);
    }
    for (size_t i = 0; i < asked; i++) {
        CHECK_OK(shunt_stub_recv(client.call, v1, &given));
        CHECK_TEXT(((const response *)given)->original_request->file_containing_symbol.data,
                   "shunt.admin.Stats");
    }
    memset(long_name, 'a', sizeof long_name - 1);
    CHECK_OK(shunt_stub_send(client.call, v1, ABOUT(file_by_filename, long_name), true));
    close_stream(v1, SHUNT_INVALID_ARGUMENT);
    end_server();
}

/* ---- Both ---- */

static void check_unimplemented(const shunt_method *method)
{
    open_stream(method);
    close_stream(method, SHUNT_UNIMPLEMENTED);
}

static void each_goes_by_its_name_in_the_setting(void)
{
    make_server("health");
    start_server();
    check("", SHUNT_OK);
    check_unimplemented(v1);
    check_unimplemented(v1alpha);
    end_server();
    make_server("reflection");
    start_server();
    check("", SHUNT_UNIMPLEMENTED);
    open_stream(v1);
    check_error(ABOUT(file_containing_symbol, "grpc.health.v1.Health"), SHUNT_NOT_FOUND);
    end_server();
}

static void own_check(shunt_request *rq, const grpc_health_v1_HealthCheckRequest *request,
                      void *state)
{
    (void)request;
    (void)state;
    shunt_request_fail(rq, SHUNT_DATA_LOSS, "the program's own");
}

static void own_reflection(shunt_request *rq, void *state)
{
    own_check(rq, NULL, state);
}

static void a_programs_own_service_takes_the_place_of_the_whole_built_in_one(void)
{
    const grpc_health_v1_Health_handlers handlers = {.Check = own_check};

    make_server(NULL);
    CHECK_OK(grpc_health_v1_Health_register(serving, &handlers, NULL));
    CHECK_STATUS(grpc_health_v1_Health_register(serving, &handlers, NULL), SHUNT_ALREADY_EXISTS);
    start_server();
    check("", SHUNT_DATA_LOSS);
    watch(client.call, "");
    next_status(client.call, SHUNT_UNIMPLEMENTED);
    open_stream(v1);
    CHECK_TEXT(file_of("grpc.health.v1.Health"), "grpc/health/v1/health.proto");
    end_server();

    make_server(NULL);
    CHECK_OK(grpc_reflection_v1alpha_ServerReflection_register(
        serving, &(grpc_reflection_v1alpha_ServerReflection_handlers){own_reflection}, NULL));
    start_server();
    check_unimplemented(v1);
    open_stream(v1alpha);
    close_stream(v1alpha, SHUNT_DATA_LOSS);
    end_server();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(check_follows_what_the_program_says),
        TEST(a_full_server_answers_small_checks),
        TEST(watchers_on_each_worker_hear_of_each_change),
        TEST(a_slow_watcher_misses_changes_but_not_the_last),
        TEST(a_watcher_that_does_not_read_holds_no_drain_up),
        TEST(both_versions_list_services_that_can_be_described),
        TEST(files_hold_together_without_what_the_program_lacks),
        TEST(extensions_are_found_by_type_and_number),
        TEST(a_client_that_asks_ahead_is_slowed_and_gets_every_answer),
        TEST(each_goes_by_its_name_in_the_setting),
        TEST(a_programs_own_service_takes_the_place_of_the_whole_built_in_one),
    };
    static const char *const lanes[] = {"shm", "grpc", NULL};

    return RUN_TESTS(argc, argv, tests, lanes);
}
