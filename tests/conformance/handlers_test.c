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

static void add_handlers(shunt_server *serving)
{
    CHECK_OK(bulk_Service_register(
        serving, &(bulk_Service_handlers){.Make = fail_and_reply, .Hold = work_until_cancelled},
        NULL));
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

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(only_the_first_answer_is_sent),
        TEST(a_busy_handler_learns_that_its_deadline_has_passed),
    };
    return RUN_TESTS(argc, argv, tests, conformance_lanes());
}
