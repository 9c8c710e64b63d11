/* The built-in services: health, reflection and statistics. */
#include <stdlib.h>

#include "admin.shunt.h"
#include "support/services/bulk_service.h"

static shunt_status ask_health(const char *service, bool *is_serving)
{
    const shunt_admin_HealthReply *reply;
    shunt_status status = shunt_admin_Health_Check(
        client.call, &(shunt_admin_HealthRequest){.service = shunt_str_of(service)}, &reply);

    *is_serving = reply && reply->status == shunt_admin_HealthReply_Status_SERVING;
    return status;
}

static bool is_healthy(const char *service)
{
    bool is_serving;

    CHECK_OK(ask_health(service, &is_serving));
    return is_serving;
}

static void mark_some_down(shunt_server *serving)
{
    CHECK_OK(shunt_server_set_health(serving, "probe.Second", true));
    CHECK_OK(shunt_server_set_health(serving, "probe.Second", false));
    CHECK_OK(shunt_server_set_health(serving, "disk", true));
}

static void mark_all_down(shunt_server *serving)
{
    CHECK_OK(shunt_server_set_health(serving, NULL, false));
}

static void health_follows_what_the_program_says(void)
{
    bool is_serving;

    server = server_start(&(struct server_spec){.before_run = mark_some_down});
    client = client_open(server.address, NULL);
    CHECK(is_healthy("") && is_healthy("probe.Probe") && is_healthy("disk"));
    CHECK(!is_healthy("probe.Second"));
    CHECK_STATUS(ask_health("probe.Prob", &is_serving), SHUNT_NOT_FOUND);
    finish();
    server = server_start(&(struct server_spec){.before_run = mark_all_down});
    client = client_open(server.address, NULL);
    CHECK(!is_healthy("") && !is_healthy("probe.Probe"));
    finish();
}

static const shunt_admin_DescribeReply *describe(const char *method, shunt_status status)
{
    const shunt_admin_DescribeReply *reply;

    CHECK_STATUS(
        shunt_admin_Reflection_Describe(
            client.call, &(shunt_admin_DescribeRequest){.method = shunt_str_of(method)}, &reply),
        status);
    return reply;
}

static void reflection_gives_methods_schemas_and_bulk_fields(void)
{
    const shunt_admin_ListReply *list;
    size_t found = 0;

    bulk_service_begin(SHUNT_DELIVER_BYTES);
    CHECK_OK(shunt_admin_Reflection_List(client.call, &(shunt_admin_ListRequest){0}, &list));
    for (const shunt_admin_Method *method = list->methods.items;
         method < list->methods.items + list->methods.count; method++) {
        CHECK(strcmp(method->name.data, "probe.Probe/Unserved") != 0);
        found += strcmp(method->name.data, "probe.Probe/Generate") == 0 && method->server_streams &&
                 !method->client_streams && strcmp(method->request_type.data, "probe.Order") == 0;
    }
    CHECK_EQUAL(found, 1);

    const shunt_admin_DescribeReply *reply = describe("bulk.Service/Echo", SHUNT_OK);
    shunt_bytes own = bulk_Load_type.file->descriptor,
                last = reply->files.items[reply->files.count - 1];
    CHECK(last.size == own.size && memcmp(last.data, own.data, own.size) == 0);
    CHECK_EQUAL(reply->bulk_fields.count, 3);
    CHECK_TEXT(reply->bulk_fields.items[0].data, "bulk.Load.data");
    describe("bulk.Service/Absent", SHUNT_NOT_FOUND);
    finish();
}

static void each_service_can_be_switched_off(void)
{
    const shunt_admin_StatsReply *stats;
    shunt_server *made;

    setenv("SHUNT_SERVICES", "health", 1);
    begin();
    CHECK(is_healthy(""));
    describe("probe.Probe/Echo", SHUNT_UNIMPLEMENTED);
    CHECK_STATUS(shunt_admin_Stats_Get(client.call, &(shunt_admin_StatsRequest){0}, &stats),
                 SHUNT_UNIMPLEMENTED);
    finish();
    begin_with(SHUNT_SERVER_OPTIONS(.services = "none"), NULL);
    CHECK_STATUS(ask_health("", &(bool){false}), SHUNT_UNIMPLEMENTED);
    finish();
    CHECK_STATUS(shunt_server_new(SHUNT_SERVER_OPTIONS(.services = "stats,helth"), &made),
                 SHUNT_INVALID_ARGUMENT);
    CHECK_CONTAINS(shunt_last_error(), "health,reflection,stats");
}

static const shunt_admin_StatsReply *get_stats(void)
{
    const shunt_admin_StatsReply *reply;

    CHECK_OK(shunt_admin_Stats_Get(client.call, &(shunt_admin_StatsRequest){0}, &reply));
    return reply;
}

static const shunt_admin_MethodStats *stats_of(const char *name)
{
    const shunt_admin_StatsReply *stats = get_stats();

    for (size_t i = 0; i < stats->methods.count; i++)
        if (strcmp(stats->methods.items[i].name.data, name) == 0)
            return &stats->methods.items[i];
    test_fail(__FILE__, __LINE__, "there are no statistics of %s", name);
}

static void check_only_error(const char *method, shunt_status status, uint64_t count)
{
    AWAIT(client.worker, stats_of(method)->errors.count > 0);

    const shunt_admin_MethodStats *stats = stats_of(method);
    CHECK_EQUAL(stats->errors.count, 1);
    CHECK_EQUAL(stats->errors.items[0].key, status);
    CHECK_EQUAL(stats->errors.items[0].value, count);
}

static void statistics_add_up_calls_and_errors_over_workers(void)
{
    begin_with(SHUNT_SERVER_OPTIONS(.workers = 2), NULL);

    struct client other = client_open(server.address, NULL);
    for (int i = 0; i < 1000; i++)
        client_check_echo(i % 2 ? &client : &other, 8);
    for (int i = 0; i < 4; i++)
        probe_Probe_Fail(i % 2 ? client.call : other.call,
                         &(probe_Order){.number = SHUNT_NOT_FOUND}, &answer);
    probe_Probe_Unserved(client.call, &(probe_Order){0}, &answer);
    CHECK_OK(probe_Probe_Hold_start(other.call, &(probe_Order){.number = 1}, NULL, NULL));
    AWAIT(other.worker, client_count(&client)->held == 1);
    client_close(&other);

    CHECK_EQUAL(stats_of("probe.Probe/Echo")->calls, 1000);
    CHECK_EQUAL(stats_of("probe.Probe/Echo")->errors.count, 0);
    check_only_error("probe.Probe/Fail", SHUNT_NOT_FOUND, 4);
    check_only_error("probe.Probe/Hold", SHUNT_CANCELLED, 1);
    CHECK_EQUAL(get_stats()->unknown_calls, 1);
    AWAIT(client.worker, get_stats()->lanes.items[0].open == 1);
    CHECK_EQUAL(get_stats()->lanes.items[0].total, 2);
    CHECK_TEXT(get_stats()->lanes.items[0].lane.data, "shm");
    finish();
}

static void a_slow_call_falls_into_a_slow_bucket(void)
{
    uint64_t slow = 0, all = 0;

    begin();
    CHECK_OK(probe_Probe_Block(client.call, &(probe_Order){.number = 20}, &answer));

    const shunt_admin_MethodStats *stats = stats_of("probe.Probe/Block");
    for (size_t i = 0; i < stats->latency_counts.count; i++) {
        all += stats->latency_counts.items[i];
        slow += (256ULL << i) >= 20 * SHUNT_MS ? stats->latency_counts.items[i] : 0;
    }
    CHECK(all == 1 && slow == 1 && stats->latency_sum_ns >= 20 * SHUNT_MS);
    CHECK_EQUAL(get_stats()->latency_bounds_ns.items[4], 256 << 4);
    finish();
}

static void fallbacks_are_counted_by_lane(void)
{
    begin_with(SHUNT_SERVER_OPTIONS(.lanes = "tcp"), SHUNT_CHANNEL_OPTIONS(.lanes = "shm,tcp"));
    CHECK_EQUAL(get_stats()->fallbacks.count, 1);
    CHECK_TEXT(get_stats()->fallbacks.items[0].lane.data, "shm");
    CHECK_EQUAL(get_stats()->fallbacks.items[0].kind, shunt_admin_Fallback_Kind_MESSAGES);
    finish();
    setenv("SHUNT_SHARE_MEMORY", "nobody", 1);
    bulk_service_begin(SHUNT_DELIVER_BYTES);
    check_make(client.call, &(bulk_Order){.size = MIB});
    CHECK_EQUAL(get_stats()->fallbacks.count, 1);
    CHECK_EQUAL(get_stats()->fallbacks.items[0].kind, shunt_admin_Fallback_Kind_BULK);
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(health_follows_what_the_program_says),
        TEST(reflection_gives_methods_schemas_and_bulk_fields),
        TEST(each_service_can_be_switched_off),
        TEST(statistics_add_up_calls_and_errors_over_workers),
        TEST(a_slow_call_falls_into_a_slow_bucket),
        TEST(fallbacks_are_counted_by_lane),
    };

    return RUN_TESTS(argc, argv, tests, NULL);
}
