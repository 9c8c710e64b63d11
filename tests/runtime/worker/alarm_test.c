/* A program's own loop is woken for its work, whoever has read the worker's descriptor before. */
#include <poll.h>
#include <unistd.h>

#include "support/fixture.h"

enum {
    PATIENCE_MS = 30000
};

static void ignore_timer(void *arg)
{
    (void)arg;
}

/* The start of a call after a pause looks at the descriptors, and so takes the old alarm's event.
 */
static void a_deadline_ends_a_call_that_starts_after_an_unused_alarm(void)
{
    struct outcome outcome = {0};

    begin();
    client_check_echo(&client, 10); /* a method's first call leaves work for a round */

    shunt_timer *timer = shunt_timer_new(client.worker, ignore_timer, NULL);
    struct pollfd events = {shunt_worker_fd(client.worker), .events = POLLIN};

    server_freeze(&server); /* or it would report the deadline itself */
    shunt_timer_start(timer, 100 * SHUNT_MS);
    while (!shunt_worker_arm(client.worker))
        shunt_worker_progress(client.worker);
    shunt_worker_progress(client.worker);
    shunt_timer_stop(timer);
    usleep(150000);

    shunt_call_set_timeout(client.call, 100 * SHUNT_MS);
    CHECK_OK(probe_Probe_Echo_start(client.call, &(probe_Order){0}, record_outcome, &outcome));
    while (!outcome.ends) {
        if (shunt_worker_arm(client.worker))
            CHECK_EQUAL(poll(&events, 1, PATIENCE_MS), 1);
        shunt_worker_progress(client.worker);
    }
    CHECK_STATUS(outcome.status, SHUNT_DEADLINE_EXCEEDED);
    shunt_call_set_timeout(client.call, SHUNT_FOREVER);
    shunt_timer_free(timer);
    server_thaw(&server);
    finish();
}

/*
 * The first start after a pause does a round, which disarms the worker, and wakes the loop. The
 * second looks at the descriptors again, and so takes that event.
 */
static void two_starts_with_a_pause_between_them_leave_the_loop_woken(void)
{
    struct outcome outcomes[2] = {0};

    begin();
    client_check_echo(&client, 10);

    shunt_call *calls[] = {client.call, shunt_call_new(client.channel)};
    struct pollfd events = {shunt_worker_fd(client.worker), .events = POLLIN};

    server_freeze(&server); /* or its reply would wake the loop */
    while (shunt_worker_progress(client.worker) > 0 || !shunt_worker_arm(client.worker))
        continue;
    for (size_t i = 0; i < 2; i++) {
        usleep(5000);
        CHECK_OK(probe_Probe_Echo_start(calls[i], &(probe_Order){0}, record_outcome, &outcomes[i]));
    }
    CHECK_EQUAL(poll(&events, 1, 0), 1);
    server_thaw(&server);
    AWAIT(client.worker, outcomes[0].ends && outcomes[1].ends);
    shunt_call_free(calls[1]);
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_deadline_ends_a_call_that_starts_after_an_unused_alarm),
        TEST(two_starts_with_a_pause_between_them_leave_the_loop_woken),
    };
    return RUN_TESTS(argc, argv, tests, conformance_lanes());
}
