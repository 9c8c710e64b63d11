/* A program may join its threads before it frees a stopped server, so their reads must end. */
#include <pthread.h>

#include "support/services/bulk_service.h"

static uint8_t bytes[MIB];
static shunt_server *own_server;
static shunt_request *kept;
static const bulk_Load *kept_load;
static unsigned checks;

static void keep_and_stop(shunt_request *rq, const bulk_Load *load, void *state)
{
    (void)state;
    kept = rq;
    kept_load = load;
    shunt_server_stop(own_server);
}

static void on_read(shunt_status status, void *arg)
{
    (void)status, (void)arg;
    test_fail(__FILE__, __LINE__, "a read that was refused called back");
}

static void *read_in_each_way(void *arg)
{
    shunt_bulk into = shunt_bulk_of(bytes, 1);
    const void *view;

    CHECK_STATUS(shunt_bulk_read_start(&kept_load->data, 0, into, on_read, NULL),
                 SHUNT_UNAVAILABLE);
    CHECK_CONTAINS(shunt_last_error(), "the server stopped");
    CHECK_STATUS(shunt_bulk_read(&kept_load->data, 0, into), SHUNT_UNAVAILABLE);
    CHECK_STATUS(shunt_bulk_map(&kept_load->data, &view), SHUNT_UNAVAILABLE);
    checks++;
    return arg;
}

static void read_on_a_thread(void)
{
    pthread_t thread;

    CHECK_EQUAL(pthread_create(&thread, NULL, read_in_each_way, NULL), 0);
    pthread_join(thread, NULL);
}

static void read_during_fini(shunt_worker *worker, unsigned index, void *arg)
{
    (void)index, (void)arg;
    if (worker == shunt_request_worker(kept))
        read_on_a_thread();
}

static void check_reads_end(unsigned workers)
{
    shunt_channel *channel;

    CHECK_OK(shunt_server_new(
        SHUNT_SERVER_OPTIONS(.workers = workers, .worker_fini = read_during_fini), &own_server));
    CHECK_OK(
        bulk_Service_register(own_server, &(bulk_Service_handlers){.Hold = keep_and_stop}, NULL));
    CHECK_OK(shunt_server_set_delivery(own_server, "bulk.Service/Hold", SHUNT_DELIVER_SIZES));
    CHECK_OK(shunt_server_listen(own_server, "127.0.0.1:0"));
    CHECK_OK(shunt_channel_new(shunt_server_address(own_server, 0),
                               SHUNT_CHANNEL_OPTIONS(.background = true), &channel));

    shunt_call *call = shunt_call_new(channel);
    CHECK_OK(bulk_Service_Hold_start(call, &(bulk_Load){.data = shunt_bulk_of(bytes, sizeof bytes)},
                                     NULL, NULL));
    CHECK_OK(shunt_server_run(own_server));
    read_on_a_thread();
    CHECK_EQUAL(checks, 2);
    shunt_request_fail(kept, SHUNT_UNAVAILABLE, "stopped");
    shunt_server_free(own_server);
    shunt_call_free(call);
    shunt_channel_close(channel);
}

static void reads_end_once_a_server_has_stopped(void)
{
    check_reads_end(1);
}

static void reads_end_once_several_workers_have_stopped(void)
{
    check_reads_end(2);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(reads_end_once_a_server_has_stopped),
        TEST(reads_end_once_several_workers_have_stopped),
    };

    return RUN_TESTS(argc, argv, tests, NULL);
}
