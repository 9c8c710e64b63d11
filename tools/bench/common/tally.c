#include "bench/common/tally.h"

#include <stdio.h>

enum {
    CLOCK_TRIALS = 101
};

#define SAMPLE_EVERY (32 * SHUNT_US)

static shunt_time measure_clock(void)
{
    shunt_time least = SHUNT_FOREVER;

    for (size_t i = 0; i < CLOCK_TRIALS; i++) {
        shunt_time start = shunt_now(), cost = shunt_now() - start;

        least = cost < least ? cost : least;
    }
    return least;
}

void tally_start(struct tally *tally, shunt_time duration)
{
    shunt_time interval = tally->calls ? tally->elapsed / (shunt_time)tally->calls : SHUNT_SECOND;

    tally->calls = tally->shed = 0;
    tally->countdown = 1;
    tally->step = 1 + (uint64_t)(SAMPLE_EVERY / (interval + 1));
    tally->random = 0x9e3779b97f4a7c15;
    tally->clock_cost = measure_clock();
    tally->is_stopping = tally->errors > 0;
    tally->times = (struct histogram){0};
    tally->started_at = shunt_now();
    tally->stop_at = duration == SHUNT_FOREVER ? duration : tally->started_at + duration;
}

void tally_stop(struct tally *tally)
{
    tally->elapsed = shunt_now() - tally->started_at;
}

void tally_pick_next_sample(struct tally *tally)
{
    tally->random ^= tally->random << 13;
    tally->random ^= tally->random >> 7;
    tally->random ^= tally->random << 17;
    tally->countdown = 1 + (uint32_t)tally->random % (uint32_t)(2 * tally->step - 1);
}

/* Each time stands for `step` calls, so that a slower client's weigh no more than their share. */
void tally_add_time(struct tally *tally, shunt_time started_at)
{
    shunt_time now = shunt_now();

    histogram_add(&tally->times, now - started_at - tally->clock_cost, tally->step);
    tally->is_stopping |= now >= tally->stop_at;
}

void tally_add_error(struct tally *tally, shunt_status status, const char *why)
{
    if (tally->errors++ == 0)
        snprintf(tally->first_error, sizeof tally->first_error, "%s: %s", shunt_status_name(status),
                 why);
    tally->is_stopping = true;
}

double tally_rate(const struct tally *tally)
{
    if (tally->calls <= tally->errors + tally->shed)
        return 0;
    return (double)(tally->calls - tally->errors - tally->shed) * (double)SHUNT_SECOND /
           (double)(tally->elapsed + 1);
}
