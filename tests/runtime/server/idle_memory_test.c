/* What a server keeps after a burst of calls. Both ends are in this process, on one worker. */
#include <malloc.h>

#include "support/fixture.h"

enum {
    CALLS = 200,
    SIZE = 3000 /* it fits any lane's frame, so a request keeps a copy in its arena */
};

static shunt_request *held[CALLS];
static size_t held_count;

static void hold(shunt_request *rq, const probe_Order *order, void *state)
{
    (void)order;
    (void)state;
    held[held_count++] = rq;
}

static size_t heap_in_use(void)
{
    return mallinfo2().uordblks;
}

static void make_burst(shunt_worker *worker, const char *address)
{
    static const uint8_t data[SIZE];
    shunt_call *calls[CALLS];
    shunt_channel *channel;

    CHECK_OK(shunt_channel_new(address, SHUNT_CHANNEL_OPTIONS(.worker = worker), &channel));
    for (size_t i = 0; i < CALLS; i++) {
        CHECK((calls[i] = shunt_call_new(channel)));
        CHECK_OK(probe_Probe_Echo_start(
            calls[i], &(probe_Order){.data = shunt_bytes_of(data, SIZE)}, NULL, NULL));
    }
    AWAIT(worker, held_count == CALLS);
    for (size_t i = 0; i < CALLS; i++)
        probe_Probe_Echo_reply(held[i], &(probe_Answer){0});
    CHECK_OK(shunt_call_wait_all(calls, CALLS, SHUNT_FOREVER));
    for (size_t i = 0; i < CALLS; i++)
        shunt_call_free(calls[i]);
    shunt_channel_close(channel);
}

static void a_server_frees_the_requests_of_a_burst_once_they_lie_unused(void)
{
    shunt_worker *worker;
    shunt_server *own;

    if (IS_SANITIZED)
        test_skip("a sanitizer has its own heap");
    CHECK_OK(shunt_worker_new(NULL, &worker));
    CHECK_OK(shunt_server_new(SHUNT_SERVER_OPTIONS(.worker = worker, .lanes = "shm"), &own));
    CHECK_OK(probe_Probe_register(own, &(probe_Probe_handlers){.Echo = hold}, NULL));
    CHECK_OK(shunt_server_listen(own, "127.0.0.1:0"));
    make_burst(worker, shunt_server_address(own, 0));

    size_t after_burst = heap_in_use();
    AWAIT(worker, heap_in_use() + (size_t)CALLS * SIZE < after_burst);
    shunt_server_free(own);
    shunt_worker_free(worker);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_server_frees_the_requests_of_a_burst_once_they_lie_unused),
    };

    return RUN_TESTS(argc, argv, tests, NULL);
}
