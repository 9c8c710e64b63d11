/* Times three codecs on the same bytes, in alternating rounds, and prints the median of each. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "contender.h"

enum {
    ROUNDS = 21,
    ROUND_NS = 5000000,
    CAPACITY = 1 << 20,
    CONTENDERS = 3,
};

static const struct contender *const contenders[CONTENDERS] = {&with_shunt, &with_protobuf_c,
                                                               &with_protobuf_cxx};
static const char *const sample_names[SAMPLE_COUNT] = {"tiny", "inference", "maps", "nested"};
static uint8_t input[CAPACITY], output[CAPACITY];

/* The thread's own time, so that other work on the machine counts for less. */
static double now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static double time_each(const struct contender *contender, bool decoding, size_t size, size_t times)
{
    double start = now_ns();

    if (decoding ? !contender->decode(input, size, times)
                 : contender->encode(output, CAPACITY, times) != size)
        errx(1, "%s failed to %s", contender->name, decoding ? "decode" : "encode");
    return (now_ns() - start) / (double)times;
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void race(const char *name, bool decoding, size_t size)
{
    double rounds[CONTENDERS][ROUNDS], medians[CONTENDERS];
    size_t times[CONTENDERS];

    for (int i = 0; i < CONTENDERS; i++) {
        double warm_up = time_each(contenders[i], decoding, size, 4 + CAPACITY / size);

        times[i] = 1 + (size_t)(ROUND_NS / warm_up);
    }
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < CONTENDERS; i++)
            rounds[i][round] = time_each(contenders[i], decoding, size, times[i]);
    }
    printf("%-10s %7zu  %-6s", name, size, decoding ? "decode" : "encode");
    for (int i = 0; i < CONTENDERS; i++) {
        qsort(rounds[i], ROUNDS, sizeof(double), compare);
        medians[i] = rounds[i][ROUNDS / 2];
        printf(" %13.1f", medians[i]);
    }
    printf(" %12.1fx %12.1fx\n", medians[1] / medians[0], medians[2] / medians[0]);
}

int main(void)
{
    printf("%-10s %7s  %-6s %13s %13s %13s %13s %13s\n", "message", "bytes", "", "Shunt ns",
           "protobuf-c ns", "C++ ns", "vs protobuf-c", "vs C++");
    for (enum sample sample = 0; sample < SAMPLE_COUNT; sample++) {
        size_t size = sample_encode(sample, input, CAPACITY);

        for (int i = 0; i < CONTENDERS; i++) {
            if (!size || !contenders[i]->hold(sample, input, size))
                errx(1, "%s cannot read the %s message", contenders[i]->name, sample_names[sample]);
        }
        race(sample_names[sample], false, size);
        race(sample_names[sample], true, size);
    }
    return 0;
}
