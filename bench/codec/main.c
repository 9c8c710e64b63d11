/*
 * Times three codecs on the same bytes, in alternating rounds, and prints the median of each. An
 * argument says how many different messages to cycle through: with only one, the processor learns
 * every branch by heart.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "contender.h"

enum {
    ROUNDS = 21,
    ROUND_NS = 5000000,
    CAPACITY = 256 << 10,
    CONTENDERS = 3,
};

static const struct contender *const contenders[CONTENDERS] = {&with_shunt, &with_protobuf_c,
                                                               &with_protobuf_cxx};
static const char *const sample_names[SAMPLE_COUNT] = {"tiny", "inference", "maps", "nested"};
static uint8_t input[BATCH_MAX][CAPACITY], output[CAPACITY];

/* The thread's own time, so that other work on the machine counts for less. */
static double now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static double time_each(const struct contender *contender, const struct batch *batch, bool decoding,
                        size_t times)
{
    double start = now_ns();

    if (decoding ? !contender->decode(batch, times)
                 : !contender->encode(batch, times, output, CAPACITY))
        errx(1, "%s failed to %s", contender->name, decoding ? "decode" : "encode");
    return (now_ns() - start) / (double)(times * batch->count);
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void race(const struct batch *batch, bool decoding)
{
    double rounds[CONTENDERS][ROUNDS], medians[CONTENDERS];
    size_t times[CONTENDERS], size = batch->sizes[0];

    for (int i = 0; i < CONTENDERS; i++) {
        double warm_up =
            time_each(contenders[i], batch, decoding, 2 + CAPACITY / size / batch->count);

        times[i] = 1 + (size_t)(ROUND_NS / warm_up) / batch->count;
    }
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < CONTENDERS; i++)
            rounds[i][round] = time_each(contenders[i], batch, decoding, times[i]);
    }
    printf("%-10s %7zu  %-6s", sample_names[batch->sample], size, decoding ? "decode" : "encode");
    for (int i = 0; i < CONTENDERS; i++) {
        qsort(rounds[i], ROUNDS, sizeof(double), compare);
        medians[i] = rounds[i][ROUNDS / 2];
        printf(" %13.1f", medians[i]);
    }
    printf(" %12.1fx %12.1fx\n", medians[1] / medians[0], medians[2] / medians[0]);
}

int main(int argc, char **argv)
{
    struct batch batch = {.count = argc > 1 ? strtoul(argv[1], NULL, 10) : BATCH_MAX};

    if (argc > 2 || batch.count < 1 || batch.count > BATCH_MAX)
        errx(2, "usage: codec-bench [MESSAGES, from 1 to %d]", BATCH_MAX);
    printf("%-10s %7s  %-6s %13s %13s %13s %13s %13s\n", "message", "bytes", "", "Shunt ns",
           "protobuf-c ns", "C++ ns", "vs protobuf-c", "vs C++");
    for (; batch.sample < SAMPLE_COUNT; batch.sample++) {
        for (size_t i = 0; i < batch.count; i++) {
            batch.data[i] = input[i];
            if (!(batch.sizes[i] = sample_encode(batch.sample, input[i], CAPACITY)))
                errx(1, "cannot make the %s message", sample_names[batch.sample]);
        }
        for (int i = 0; i < CONTENDERS; i++) {
            if (!contenders[i]->hold(&batch))
                errx(1, "%s cannot read %s", contenders[i]->name, sample_names[batch.sample]);
        }
        race(&batch, false);
        race(&batch, true);
    }
    return 0;
}
