/* A server's estimate of a client's clock, under drift and delay. */
#include "server/peer_clock.h"
#include "support/harness.h"
#include "support/pattern.h"

static void a_peers_clock_is_never_judged_ahead_of_the_truth(void)
{
    for (int64_t drift_ppm = -500; drift_ppm <= 500; drift_ppm += 500) {
        shunt_time now = 1000 * SHUNT_SECOND;
        struct peer_clock clock;
        uint64_t seed = 5;

        peer_clock_reset(&clock, 0, now + 50 * SHUNT_MS);
        for (shunt_time elapsed = SHUNT_SECOND; elapsed < 100 * SHUNT_SECOND;
             elapsed += 20 * SHUNT_MS) {
            shunt_time sent_at = elapsed + elapsed / 1000000 * drift_ppm;
            shunt_time delay = (shunt_time)(next_random(&seed) % 10) * SHUNT_MS;

            peer_clock_sample(&clock, sent_at, now + elapsed + delay);

            shunt_time error = peer_clock_to_local(&clock, sent_at) - (now + elapsed);
            CHECK(error >= 0 && error <= delay);
            CHECK(elapsed < 10 * SHUNT_SECOND || error < 3 * SHUNT_MS);
        }
    }
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_peers_clock_is_never_judged_ahead_of_the_truth),
    };
    return RUN_TESTS(argc, argv, tests, NULL);
}
