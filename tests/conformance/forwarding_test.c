/* A leader answers, and passes the bulk on to a follower that takes none of it. */
#include "support/services/bulk_service.h"

#define BUDGET (4 * MIB)
#define VALUE_SIZE (256 * KIB)

static struct server follower;
static shunt_channel *to_follower;

static void free_call(shunt_call *call, shunt_status status, const bulk_Summary *reply, void *arg)
{
    (void)status, (void)reply, (void)arg;
    shunt_call_free(call);
}

/* Answers with the reason if the follower could not be called. */
static void replicate(shunt_request *rq, const bulk_Load *load, void *state)
{
    bulk_Summary summary = {0};

    (void)state;
    if (!to_follower)
        CHECK_OK(shunt_channel_new(follower.address,
                                   SHUNT_CHANNEL_OPTIONS(.worker = shunt_request_worker(rq)),
                                   &to_follower));

    shunt_call *call = shunt_call_new(to_follower);
    shunt_status status = bulk_Service_Hold_start(call, load, free_call, NULL);
    if (status != SHUNT_OK) {
        CHECK_STATUS(status, SHUNT_RESOURCE_EXHAUSTED);
        summary.refusal = shunt_str_of(shunt_last_error());
    }
    bulk_Service_Inspect_reply(rq, &summary);
    if (status != SHUNT_OK)
        shunt_call_free(call);
}

static void register_leader(shunt_server *leader)
{
    CHECK_OK(bulk_Service_register(leader, &(bulk_Service_handlers){.Inspect = replicate}, NULL));
}

static void close_follower(shunt_worker *worker, unsigned index, void *arg)
{
    (void)worker, (void)index, (void)arg;
    shunt_channel_close(to_follower);
}

static const char *write_value(void)
{
    static const uint8_t value[VALUE_SIZE];
    const bulk_Summary *summary;

    CHECK_OK(bulk_Service_Inspect(
        client.call, &(bulk_Load){.data = shunt_bulk_of(value, sizeof value)}, &summary));
    return summary->refusal.size ? summary->refusal.data : NULL;
}

static void a_slow_follower_stalls_no_client_and_holds_only_the_budget(void)
{
    needs_detached_bulk();
    follower = bulk_service_start(SHUNT_DELIVER_SIZES, NULL);
    server = server_start(&(struct server_spec){
        .options = SHUNT_SERVER_OPTIONS(.bulk_budget = BUDGET, .worker_fini = close_follower),
        .before_run = register_leader});
    client = client_open(server.address, NULL);
    shunt_call_set_timeout(client.call, 20 * SHUNT_SECOND);
    for (size_t i = 0; i < BUDGET / VALUE_SIZE; i++)
        CHECK(!write_value());
    for (size_t i = 0; i < 2 * BUDGET / VALUE_SIZE; i++) {
        const char *refusal = write_value();

        CHECK(refusal);
        CHECK_CONTAINS(refusal, "is too far behind");
    }
    CHECK_CONTAINS(server_log(&server), "is too far behind");

    struct client to_release = client_open(follower.address, NULL);
    AWAIT(NULL, client_count(&to_release)->held == BUDGET / VALUE_SIZE);
    client_release(&to_release);
    AWAIT(client.worker, !write_value());
    AWAIT(NULL, client_release(&to_release) == 1);
    AWAIT(NULL, shared_counts->live == 0);
    client_close(&to_release);
    finish();
    server_stop(&follower);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_slow_follower_stalls_no_client_and_holds_only_the_budget),
    };
    return RUN_TESTS(argc, argv, tests, conformance_lanes());
}
