/* What a server keeps after a burst of calls. Both ends are in this process, on one worker. */
#include <malloc.h>

#include "support/fixture.h"

enum {
    CALLS = 200,
    CHANNELS = 8,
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

static void answer_all(void *arg)
{
    (void)arg;
    for (size_t i = 0; i < held_count; i++)
        probe_Probe_Echo_reply(held[i], &(probe_Answer){0});
}

static size_t heap_in_use(void)
{
    struct mallinfo2 info = mallinfo2();

    return info.uordblks + info.hblkhd;
}

static shunt_server *open_server(const char *lane, shunt_worker **worker)
{
    shunt_server *own;

    if (IS_SANITIZED)
        test_skip("a sanitizer has its own heap");
    CHECK_OK(shunt_worker_new(NULL, worker));
    CHECK_OK(shunt_server_new(SHUNT_SERVER_OPTIONS(.worker = *worker, .lanes = lane), &own));
    CHECK_OK(probe_Probe_register(own, &(probe_Probe_handlers){.Echo = hold}, NULL));
    CHECK_OK(shunt_server_listen(own, "127.0.0.1:0"));
    return own;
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
    answer_all(NULL);
    CHECK_OK(shunt_call_wait_all(calls, CALLS, SHUNT_FOREVER));
    for (size_t i = 0; i < CALLS; i++)
        shunt_call_free(calls[i]);
    shunt_channel_close(channel);
}

static void a_server_frees_the_requests_of_a_burst_once_they_lie_unused(void)
{
    shunt_worker *worker;
    shunt_server *own = open_server("shm", &worker);

    make_burst(worker, shunt_server_address(own, 0));

    size_t after_burst = heap_in_use();
    AWAIT(worker, heap_in_use() + (size_t)CALLS * SIZE < after_burst);
    shunt_server_free(own);
    shunt_worker_free(worker);
}

/* The server answers them all in one round, so each connection has a send buffer at once. */
static void a_worker_frees_the_send_buffers_of_a_burst_once_they_lie_unused(void)
{
    shunt_channel *channels[CHANNELS];
    shunt_call *calls[CHANNELS];
    shunt_worker *worker;
    shunt_server *own = open_server("tcp", &worker);

    for (size_t i = 0; i < CHANNELS; i++) {
        CHECK_OK(shunt_channel_new(shunt_server_address(own, 0),
                                   SHUNT_CHANNEL_OPTIONS(.worker = worker), &channels[i]));
        CHECK((calls[i] = shunt_call_new(channels[i])));
        CHECK_OK(probe_Probe_Echo_start(calls[i], &(probe_Order){0}, NULL, NULL));
    }
    AWAIT(worker, held_count == CHANNELS);
    CHECK_OK(shunt_worker_post(worker, answer_all, NULL));
    CHECK_OK(shunt_call_wait_all(calls, CHANNELS, SHUNT_FOREVER));

    size_t after_burst = heap_in_use();
    AWAIT(worker, heap_in_use() + 512 * KIB < after_burst);
    for (size_t i = 0; i < CHANNELS; i++) {
        shunt_call_free(calls[i]);
        shunt_channel_close(channels[i]);
    }
    shunt_server_free(own);
    shunt_worker_free(worker);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_server_frees_the_requests_of_a_burst_once_they_lie_unused),
        TEST(a_worker_frees_the_send_buffers_of_a_burst_once_they_lie_unused),
    };

    return RUN_TESTS(argc, argv, tests, NULL);
}
