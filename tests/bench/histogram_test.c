#include <stdlib.h>

#include "../../tools/bench/common/histogram.h"
#include "support/harness.h"

static struct histogram histogram;

static void any_time_comes_back_within_half_a_percent(void)
{
    for (shunt_time time = 0; time < 1000000 * SHUNT_SECOND; time += time / 37 + 1) {
        histogram = (struct histogram){0};
        histogram_add(&histogram, time, 1);

        struct summary summary = histogram_summarise(&histogram);
        CHECK(llabs(summary.p50 - time) <= time / 200);
        CHECK(summary.max == summary.p50 && summary.mean == (double)time);
    }
}

static void percentiles_count_weights(void)
{
    histogram_add(&histogram, 10, 500);
    histogram_add(&histogram, 20, 490);
    histogram_add(&histogram, 30, 9);
    histogram_add(&histogram, 40, 1);

    struct summary summary = histogram_summarise(&histogram);
    CHECK(summary.p50 == 20 && summary.p99 == 30 && summary.p999 == 40 && summary.max == 40);
    CHECK(summary.mean == 15.11);
}

static void times_past_its_ends_stay_inside(void)
{
    CHECK_EQUAL(histogram_summarise(&histogram).max, 0);
    histogram_add(&histogram, -5, 2);
    histogram_add(&histogram, SHUNT_FOREVER, 1);
    CHECK(histogram.buckets[0] == 2 && histogram.buckets[HISTOGRAM_BUCKETS - 1] == 1);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(any_time_comes_back_within_half_a_percent),
        TEST(percentiles_count_weights),
        TEST(times_past_its_ends_stay_inside),
    };
    return RUN_TESTS(argc, argv, tests, NULL);
}
