/* The ofi plugin against the ways of particular providers, as the wrapper imposes them. */
#include <rdma/fi_errno.h>

#include "ofi/wrapped.h"

static void check_refused(const char *reason)
{
    shunt_channel *channel;

    CHECK_STATUS(shunt_connect(server.address, NULL, &channel), SHUNT_UNAVAILABLE);
    CHECK_CONTAINS(shunt_last_error(), reason);
}

static void check_all_sizes(void)
{
    struct test_buffer buffer = test_buffer_new(bulk_Memory_PLAIN, MIB + 1, 3, 1);

    client_check_echo(&client, 10);
    client_check_echo(&client, 100 * KIB);
    check_echo(client.call, &(bulk_Load){.data = buffer.bulk});
    test_buffer_free(&buffer);
}

/* ---- efa's two fabrics ---- */

static void efa_is_preferred_so_that_a_host_without_efa_direct_can_connect(void)
{
    wrap("efa-direct,efa");
    start_wrapped_server();
    setenv("OFI_WRAPPER_PROVIDERS", "efa", 1);
    client = client_open(server.address, NULL);
    check_all_sizes();
    finish();
}

static void messages_keep_to_the_size_that_efa_direct_allows(void)
{
    wrap("efa-direct");
    start_wrapped_server();
    setenv("OFI_WRAPPER_PROVIDERS", "efa,efa-direct", 1);
    client = client_open(server.address, NULL);
    check_all_sizes();
    finish();
}

static void efa_does_not_dial_efa_direct(void)
{
    wrap("efa-direct");
    start_wrapped_server();
    setenv("OFI_WRAPPER_PROVIDERS", "efa", 1);
    check_refused("the server's provider, efa-direct, does not fit");
    server_stop(&server);
}

/* ---- efa's versions and errors ---- */

static void efa_reads_by_its_device_where_the_library_allows(void)
{
    wrap("efa");
    begin_wrapped();
    CHECK(!at_client->emulates_reads && !at_server->emulates_reads);
    finish();
}

static void an_efa_device_that_cannot_read_is_no_reason_to_abort(void)
{
    wrap("efa");
    at_server->lacks_device_reads = true;
    begin_wrapped();
    check_all_sizes();
    finish();
}

static void an_old_library_is_asked_for_a_version_that_it_has(void)
{
    wrap("efa");
    setenv("OFI_WRAPPER_MINOR", "9", 1);
    begin_wrapped();
    check_all_sizes();
    finish();
}

static bool echoes(void)
{
    return probe_Probe_Echo(client.call, &(probe_Order){0}, &answer) == SHUNT_OK;
}

static void fail_endpoint_amid_a_call(struct wrapper_state *end)
{
    struct async_call held;

    begin_wrapped();
    async_call_start(&held, client.channel, &bulk_Service_Hold_method, &(bulk_Order){.size = 10});
    AWAIT(client.worker, shared_counts->arrived == 1);
    end->internal_error = FI_EIO;
    CHECK_STATUS(shunt_call_wait(held.call), SHUNT_UNAVAILABLE);
    CHECK_CONTAINS(end == at_client ? shunt_call_error(held.call) : server_log(&server),
                   "libfabric's endpoint on lo failed: Input/output error");
    async_call_finish(&held, SHUNT_UNAVAILABLE);
    AWAIT(client.worker, echoes());
    AWAIT(client.worker, end->open_endpoints == 1);
    CHECK_EQUAL(end->endpoints, 2);
    client_release(&client);
    finish();
}

static void a_server_outlives_an_internal_error_of_efa(void)
{
    wrap("efa");
    fail_endpoint_amid_a_call(at_server);
}

static void a_client_outlives_an_internal_error_of_efa_direct(void)
{
    wrap("efa-direct");
    fail_endpoint_amid_a_call(at_client);
}

/* ---- Addresses ---- */

static struct client open_on(shunt_worker *worker)
{
    return client_open(
        server.address,
        &(shunt_channel_options){.size = sizeof(shunt_channel_options), .worker = worker});
}

static shunt_worker *begin_on_own_worker(void)
{
    shunt_worker *worker;

    start_wrapped_server();
    CHECK_OK(shunt_worker_new(NULL, &worker));
    client = open_on(worker);
    return worker;
}

/* The server's closed lane stays for a read, and the client's goes when its key expires. */
static void efa_reconnects_when_only_one_end_has_let_go(void)
{
    struct async_call call;

    wrap("efa");
    setenv("SHUNT_KEEPALIVE", "2s", 1);
    shunt_worker *worker = begin_on_own_worker();

    at_server->holds_reads = true;
    async_call_start(&call, client.channel, &bulk_Service_Inspect_method,
                     &(bulk_Order){.size = 100 * KIB});
    AWAIT(worker, at_server->held_reads > 0);
    shunt_call_cancel(call.call);
    async_call_finish(&call, SHUNT_CANCELLED);
    client_close(&client);
    AWAIT(worker, at_client->remote_keys == 0);
    client = open_on(worker);
    client_check_echo(&client, 10);
    client_close(&client);
    server_kill(&server);
    shunt_worker_free(worker);
}

static void reconnecting_does_not_grow_the_table_of_opx(void)
{
    wrap("opx");
    shunt_worker *worker = begin_on_own_worker();

    for (int i = 0; i < 3; i++) {
        client_close(&client);
        linger(worker, 30 * SHUNT_MS);
        client = open_on(worker);
    }
    CHECK_EQUAL(at_client->insertions, 1);
    CHECK_EQUAL(at_server->insertions, 1);
    finish();
    shunt_worker_free(worker);
}

static void an_endpoint_with_too_many_former_peers_is_replaced(void)
{
    wrap("efa");
    setenv("FI_UNIVERSE_SIZE", "2", 1);
    begin_wrapped();
    for (int i = 0; i < 2; i++) {
        struct client passing = client_open(server.address, NULL);

        client_close(&passing);
    }
    AWAIT(client.worker, strstr(server_log(&server), "the addresses of 2 former peers"));

    struct client later = client_open(server.address, NULL);
    CHECK_EQUAL(at_server->open_endpoints, 2);
    client_check_echo(&client, 10);
    client_close(&client);
    client = later;
    AWAIT(client.worker, at_server->open_endpoints == 1);
    finish();
}

/* ---- psm2 and psm3 ---- */

static void a_client_that_dies_as_it_connects_does_not_abort_the_server(void)
{
    shunt_channel *channel;

    wrap("psm2,psm3,opx");
    at_server->cannot_connect = true;
    start_wrapped_server();
    CHECK_STATUS(shunt_connect(server.address, NULL, &channel), SHUNT_UNAVAILABLE);
    at_server->cannot_connect = false;
    client = client_open(server.address, NULL);
    CHECK_CONTAINS(client_explain(&client), "opx on lo");
    finish();
}

static void psm_is_used_only_if_it_is_named(void)
{
    wrap("psm3,psm2");
    start_wrapped_server();
    check_refused("psm2 and psm3 can abort the process");
    server_stop(&server);
    setenv("SHUNT_OFI_PROVIDER", "psm2", 1);
    begin_wrapped();
    check_all_sizes();
    CHECK_CONTAINS(server_log(&server),
                   "warning: ofi: SHUNT_OFI_PROVIDER names psm2, which aborts");
    finish();
}

/* ---- cxi ---- */

/* A busy machine can only lower the count. */
static void an_idle_worker_sleeps_on_the_descriptor_of_cxi(void)
{
    wrap("cxi");
    setenv("SHUNT_WAIT", "sleep", 1);
    begin_wrapped();
    check_all_sizes();
    linger(client.worker, 50 * SHUNT_MS);

    size_t before = at_server->polls;
    shunt_time start = shunt_now();
    linger(client.worker, 300 * SHUNT_MS);
    AWAIT(client.worker, at_server->polls > before); /* the backstop */
    size_t polls = at_server->polls - before;
    CHECK(polls < (size_t)((shunt_now() - start) / (5 * SHUNT_MS)));
    CHECK(!strstr(server_log(&server), "polled every"));
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(efa_is_preferred_so_that_a_host_without_efa_direct_can_connect),
        TEST(messages_keep_to_the_size_that_efa_direct_allows),
        TEST(efa_does_not_dial_efa_direct),
        TEST(efa_reads_by_its_device_where_the_library_allows),
        TEST(an_efa_device_that_cannot_read_is_no_reason_to_abort),
        TEST(an_old_library_is_asked_for_a_version_that_it_has),
        TEST(a_server_outlives_an_internal_error_of_efa),
        TEST(a_client_outlives_an_internal_error_of_efa_direct),
        TEST(efa_reconnects_when_only_one_end_has_let_go),
        TEST(reconnecting_does_not_grow_the_table_of_opx),
        TEST(an_endpoint_with_too_many_former_peers_is_replaced),
        TEST(a_client_that_dies_as_it_connects_does_not_abort_the_server),
        TEST(psm_is_used_only_if_it_is_named),
        TEST(an_idle_worker_sleeps_on_the_descriptor_of_cxi),
    };

    return RUN_TESTS(argc, argv, tests, ((const char *const[]){"ofi", NULL}));
}
