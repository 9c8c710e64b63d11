#include "server/timing/handler_cost.h"
#include "support/harness.h"

#define START (1000 * SHUNT_SECOND)

static struct handler_cost cost;
static shunt_time now = START;

static void run(unsigned times, shunt_time duration)
{
    for (; times > 0; times--, now += duration)
        handler_cost_add(&cost, now, now + duration);
}

static bool refuses(int waited_ms, int left_ms, enum rivals rivals)
{
    return handler_cost_refuses(&cost, now - waited_ms * SHUNT_MS, now, now + left_ms * SHUNT_MS,
                                rivals);
}

static void one_slow_run_counts_for_nothing(void)
{
    run(1, 500 * SHUNT_MS);
    CHECK(!refuses(500, 100, RIVALS_ON_ITS_CONNECTION));
    run(1, 500 * SHUNT_MS);
    CHECK(refuses(500, 100, RIVALS_ON_ITS_CONNECTION));
    run(COST_SAMPLES, SHUNT_US);
    CHECK(!refuses(500, 100, RIVALS_ON_ITS_CONNECTION));
}

static void a_call_that_is_alone_and_fresh_is_tried(void)
{
    run(COST_SAMPLES, 100 * SHUNT_MS);
    CHECK(!refuses(0, 1, RIVALS_NONE));
    CHECK(!refuses(0, 1, RIVALS_ELSEWHERE));
    CHECK(refuses(0, 1, RIVALS_ON_ITS_CONNECTION));
    now += 2 * SHUNT_SECOND;
    CHECK(!refuses(0, 1, RIVALS_ON_ITS_CONNECTION));
}

static void the_margin_is_wide_only_in_a_lasting_overload(void)
{
    run(COST_SAMPLES, SHUNT_MS);
    CHECK(refuses(99, 1, RIVALS_ON_ITS_CONNECTION));
    CHECK(!refuses(90, 10, RIVALS_ON_ITS_CONNECTION)); /* of the same burst */
    run(100, SHUNT_MS);
    CHECK(refuses(90, 10, RIVALS_ON_ITS_CONNECTION));
    CHECK(!refuses(70, 30, RIVALS_ON_ITS_CONNECTION));
    run(300, SHUNT_MS);
    CHECK(!refuses(90, 10, RIVALS_ON_ITS_CONNECTION));
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(one_slow_run_counts_for_nothing),
        TEST(a_call_that_is_alone_and_fresh_is_tried),
        TEST(the_margin_is_wide_only_in_a_lasting_overload),
    };
    return RUN_TESTS(argc, argv, tests, NULL);
}
