/* Handlers written out of habit, or with a common slip, harm no other call. */
#include "support/fixture.h"

#include "bulk_service.shunt.h"

static void fail_and_reply(shunt_request *rq, const bulk_Order *order, void *state)
{
    (void)state;
    if (order->count == 0)
        shunt_request_fail(rq, SHUNT_NOT_FOUND, "the return after this is missing");
    CHECK_STATUS(bulk_Service_Make_reply(rq, &(bulk_Load){.seed = order->seed}),
                 order->count ? SHUNT_OK : SHUNT_FAILED_PRECONDITION);
    CHECK_STATUS(bulk_Service_Make_reply(rq, &(bulk_Load){0}), SHUNT_FAILED_PRECONDITION);
}

static void work_until_cancelled(shunt_request *rq, const bulk_Load *load, void *state)
{
    (void)load, (void)state;
    AWAIT(NULL, shunt_request_cancelled(rq) != SHUNT_OK);
    shunt_request_fail(rq, shunt_request_cancelled(rq), "it took too long");
}

static void answer_with_partial_work(shunt_request *rq, const bulk_Load *load, void *state)
{
    (void)load, (void)state;
    AWAIT(NULL, shunt_request_cancelled(rq) != SHUNT_OK);
    bulk_Service_Inspect_reply(rq, &(bulk_Summary){0});
}

static void write_and_ignore_the_results(shunt_request *rq, const bulk_Order *order, void *state)
{
    static const char bytes[64 * KIB];

    (void)state;
    for (uint64_t i = 0; i < order->count; i++)
        bulk_Service_Download_write(rq, &(bulk_Load){.plain = {(const void *)bytes, sizeof bytes}});
    shunt_request_finish(rq);
}

static void add_handlers(shunt_server *serving)
{
    bulk_Service_handlers handlers = {.Make = fail_and_reply,
                                      .Hold = work_until_cancelled,
                                      .Inspect = answer_with_partial_work,
                                      .Download = write_and_ignore_the_results};

    CHECK_OK(bulk_Service_register(serving, &handlers, NULL));
}

static void begin_with_handlers(void)
{
    server = server_start(&(struct server_spec){.before_run = add_handlers});
    client = client_open(server.address, NULL);
}

static void only_the_first_answer_is_sent(void)
{
    const bulk_Load *load;

    begin_with_handlers();
    for (uint64_t seed = 1; seed < 10; seed++) {
        CHECK_STATUS(bulk_Service_Make(client.call, &(bulk_Order){0}, &load), SHUNT_NOT_FOUND);
        CHECK_OK(bulk_Service_Make(client.call, &(bulk_Order){.count = 1, .seed = seed}, &load));
        CHECK_EQUAL(load->seed, seed);
    }
    CHECK_CONTAINS(server_log(&server), "the handler of bulk.Service/Make answered twice");
    finish();
}

static void a_busy_handler_learns_that_its_deadline_has_passed(void)
{
    const bulk_Summary *summary;

    begin_with_handlers();
    shunt_call_set_timeout(client.call, 300 * SHUNT_MS);
    CHECK_STATUS(bulk_Service_Hold(client.call, &(bulk_Load){0}, &summary),
                 SHUNT_DEADLINE_EXCEEDED);
    shunt_call_set_timeout(client.call, SHUNT_FOREVER);
    finish();
}

/* The client is away at its deadline, so it meets the reply before its own timer. */
static void work_that_stopped_at_the_deadline_is_not_ok(void)
{
    begin_with_handlers();
    shunt_call_set_timeout(client.call, 200 * SHUNT_MS);
    CHECK_OK(bulk_Service_Inspect_start(client.call, &(bulk_Load){0}, NULL, NULL));
    linger(client.worker, 20 * SHUNT_MS);
    linger(NULL, 500 * SHUNT_MS);
    CHECK_STATUS(shunt_call_wait(client.call), SHUNT_DEADLINE_EXCEEDED);
    shunt_call_set_timeout(client.call, SHUNT_FOREVER);
    finish();
}

static void a_stream_that_dropped_its_last_messages_is_not_ok(void)
{
    const bulk_Load *load;
    shunt_status status;

    begin_with_handlers();
    CHECK_OK(bulk_Service_Download_open(client.call, &(bulk_Order){.count = 1000}));
    while ((status = bulk_Service_Download_recv(client.call, &load)) == SHUNT_OK)
        continue;
    CHECK_STATUS(status, SHUNT_INTERNAL);
    CHECK_CONTAINS(shunt_call_error(client.call), "SHUNT_WOULD_BLOCK");

    probe_Order order = {.data = pattern_new(0, 64 * KIB)};
    CHECK_OK(shunt_metadata_set(shunt_call_metadata(client.call), "mode", shunt_str_of("paused")));
    CHECK_OK(probe_Probe_Sum_open(client.call));
    while (probe_Probe_Sum_send(client.call, &order) == SHUNT_OK)
        continue;
    CHECK_STATUS(probe_Probe_Sum_finish(client.call, &answer), SHUNT_INTERNAL);
    CHECK_CONTAINS(shunt_call_error(client.call), "SHUNT_WOULD_BLOCK");
    pattern_free(order.data);
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(only_the_first_answer_is_sent),
        TEST(a_busy_handler_learns_that_its_deadline_has_passed),
        TEST(work_that_stopped_at_the_deadline_is_not_ok),
        TEST(a_stream_that_dropped_its_last_messages_is_not_ok),
    };
    return RUN_TESTS(argc, argv, tests, conformance_lanes());
}
