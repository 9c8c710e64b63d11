/* The timer heap against a model, with a fixed seed. */
#include "base/clock.h"
#include "sched/timer.h"
#include "support/harness.h"
#include "support/pattern.h"

static void timers_come_out_in_order_whatever_is_stopped(void)
{
    enum {
        TIMERS = 100
    };
    struct timer timers[TIMERS] = {{0}};
    struct timer_heap heap = {0};
    uint64_t seed = 1;

    for (shunt_time step = 0; step < 30000; step++) {
        uint64_t choice = next_random(&seed);
        struct timer *timer =
            choice % 4 == 0 && heap.earliest ? heap.earliest : &timers[(choice >> 8) % TIMERS];
        shunt_time earliest = SHUNT_FOREVER;

        timer_stop(timer);
        if (choice % 4 > 1)
            timer_heap_add(&heap, timer,
                           step + (choice % 8 > 3 ? 100 : (shunt_time)(choice >> 32) % 500));
        for (size_t i = 0; i < TIMERS; i++)
            if (timer_running(&timers[i]))
                earliest = time_min(earliest, timers[i].when);
        CHECK_EQUAL(timer_heap_next(&heap), earliest);
    }
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(timers_come_out_in_order_whatever_is_stopped),
    };
    return RUN_TESTS(argc, argv, tests, NULL);
}
