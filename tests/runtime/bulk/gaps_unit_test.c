/* The gaps of a read, against a bitmap. */
#include <stdlib.h>
#include <string.h>

#include "bulk/pulls/gaps.h"
#include "support/harness.h"

enum {
    SIZE = 200
};

static void check_first(const struct gaps *gaps, const bool *is_gap)
{
    size_t count = 0, start = 0, size = 0;

    for (size_t i = 0; i < SIZE; i++) {
        bool begins = is_gap[i] && (i == 0 || !is_gap[i - 1]);

        count += begins;
        start = begins && count == 1 ? i : start;
        size += is_gap[i] && count == 1;
    }
    CHECK_EQUAL(gaps->count, count);
    CHECK(count == 0 || (gaps->first.offset == start && gaps->first.size == size));
}

static void gaps_stay_in_order_and_join_where_they_touch(void)
{
    struct gaps gaps = {0};
    bool is_gap[SIZE] = {0};
    unsigned seed = 1;

    for (int i = 0; i < 20000; i++) {
        size_t start = (size_t)rand_r(&seed) % SIZE, most = (size_t)rand_r(&seed) % 9, size = 0;

        if (gaps.count > 0 && rand_r(&seed) % 3 == 0) {
            size = 1 + (size_t)rand_r(&seed) % gaps.first.size;
            memset(is_gap + gaps.first.offset, false, size);
            gaps_take(&gaps, size);
        } else {
            while (size < most && start + size < SIZE && !is_gap[start + size])
                is_gap[start + size++] = true;
            CHECK(gaps_add(&gaps, start, size));
        }
        check_first(&gaps, is_gap);
    }
    gaps_release(&gaps);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(gaps_stay_in_order_and_join_where_they_touch),
    };

    return RUN_TESTS(argc, argv, tests, NULL);
}
