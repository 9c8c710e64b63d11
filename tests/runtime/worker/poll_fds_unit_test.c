/*
 * When a worker next polls its descriptors. Each round here is made to poll them, and to check for
 * idle pollers.
 */
#include <sys/eventfd.h>

#include "support/harness.h"
#include "worker/worker.h"

static shunt_worker *worker;
static unsigned frames;

static unsigned poll_frames(shunt_poller *poller)
{
    (void)poller;
    return frames;
}

static bool refuse_to_arm(shunt_poller *poller)
{
    (void)poller;
    return false;
}

static void ignore_event(shunt_watch *watch, uint32_t events)
{
    (void)watch, (void)events;
}

static void ignore_timer(struct timer *timer)
{
    (void)timer;
}

static uint64_t interval_after(unsigned frames_in_round)
{
    frames = frames_in_round;
    worker->poll_fds_at = 0;
    worker->idle_check_at = 0;
    shunt_worker_progress(worker);
    return (worker->poll_fds_at - worker->scheduler.now_read_at) / cpu_ticks_per_us();
}

static void only_dense_traffic_spaces_polls_out_and_only_while_they_find_nothing(void)
{
    shunt_poller poller = {.poll = poll_frames, .arm = refuse_to_arm};
    shunt_watch watch = {.fd = eventfd(1, EFD_CLOEXEC), .ready = ignore_event};
    struct timer timer = {.fire = ignore_timer};

    CHECK_OK(shunt_worker_new(NULL, &worker));
    worker->host.activate(&worker->host, &poller);
    CHECK_EQUAL(interval_after(100), 64);
    CHECK_EQUAL(interval_after(5000), 128);
    CHECK_EQUAL(interval_after(0), 64);

    timer_start(&worker->scheduler, &timer, 1000 * SHUNT_SECOND);
    CHECK_EQUAL(interval_after(5000), 128);
    timer_stop(&timer);

    CHECK_OK(worker->host.watch(&worker->host, &watch, EPOLLIN));
    CHECK_EQUAL(interval_after(5000), 64);
    worker->host.unwatch(&worker->host, &watch);
    worker->host.deactivate(&worker->host, &poller);
    shunt_worker_free(worker);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(only_dense_traffic_spaces_polls_out_and_only_while_they_find_nothing),
    };
    return RUN_TESTS(argc, argv, tests, NULL);
}
