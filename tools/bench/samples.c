#include "samples.h"

#include <err.h>
#include <stdlib.h>

enum {
    CAPACITY = 1 << 18,
    CLOCK_TRIALS = 101
};

#define SAMPLE_EVERY (8 * SHUNT_US)

static int compare_times(const void *a, const void *b)
{
    shunt_time first = *(const shunt_time *)a, second = *(const shunt_time *)b;

    return (first > second) - (first < second);
}

static shunt_time measure_clock(void)
{
    shunt_time trials[CLOCK_TRIALS];

    for (size_t i = 0; i < CLOCK_TRIALS; i++) {
        shunt_time start = shunt_now();
        trials[i] = shunt_now() - start;
    }
    qsort(trials, CLOCK_TRIALS, sizeof trials[0], compare_times);
    return trials[0];
}

void samples_init(struct samples *samples, shunt_time call_interval)
{
    *samples = (struct samples){
        .times = malloc(CAPACITY * sizeof *samples->times),
        .step = 1 + (uint64_t)(SAMPLE_EVERY / (call_interval + 1)),
        .countdown = 1,
        .random = 0x9e3779b97f4a7c15,
        .clock_cost = measure_clock(),
    };
    if (!samples->times)
        errx(EXIT_FAILURE, "out of memory");
    memset(samples->times, 0xff, CAPACITY * sizeof *samples->times); /* no page faults later */
}

void samples_release(struct samples *samples)
{
    free(samples->times);
}

void samples_rewind(struct samples *samples)
{
    samples->random ^= samples->random << 13;
    samples->random ^= samples->random >> 7;
    samples->random ^= samples->random << 17;
    samples->countdown = 1 + samples->random % (2 * samples->step - 1);
}

/* When full, every other sample goes and later ones come half as often, so all weigh the same. */
void samples_add(struct samples *samples, shunt_time time)
{
    if (samples->count == CAPACITY) {
        for (size_t i = 0; i < CAPACITY / 2; i++)
            samples->times[i] = samples->times[2 * i];
        samples->count = CAPACITY / 2;
        samples->step *= 2;
    }
    samples->times[samples->count++] = time - samples->clock_cost;
}

struct summary samples_summarise(struct samples *samples)
{
    size_t count = samples->count;
    double sum = 0;

    if (count == 0)
        return (struct summary){0};
    qsort(samples->times, count, sizeof *samples->times, compare_times);
    for (size_t i = 0; i < count; i++)
        sum += (double)samples->times[i];
    return (struct summary){sum / (double)count, samples->times[count / 2],
                            samples->times[count * 99 / 100], samples->times[count * 999 / 1000]};
}
