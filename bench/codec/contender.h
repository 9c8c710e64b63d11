/* One codec in the benchmark. It encodes messages that it decoded itself. */
#ifndef BENCH_CODEC_CONTENDER_H
#define BENCH_CODEC_CONTENDER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum sample {
    SAMPLE_TINY,
    SAMPLE_INFERENCE,
    SAMPLE_MAPS,
    SAMPLE_NESTED,
    SAMPLE_COUNT,
};

enum {
    BATCH_MAX = 64
};

/* Encodings of one type, with different contents. */
struct batch {
    enum sample sample;
    size_t count;
    const uint8_t *data[BATCH_MAX];
    size_t sizes[BATCH_MAX];
};

struct contender {
    const char *name;
    /* Decodes the messages that `encode` will use. */
    bool (*hold)(const struct batch *batch);
    /* Each goes through the batch `times` times. `out` is large enough for any message. */
    bool (*encode)(const struct batch *batch, size_t times, uint8_t *out, size_t capacity);
    bool (*decode)(const struct batch *batch, size_t times);
};

extern const struct contender with_shunt, with_protobuf_c, with_protobuf_cxx;

/* samples.c: encodes a sample with fresh contents, and returns its size. */
size_t sample_encode(enum sample sample, uint8_t *out, size_t capacity);

#ifdef __cplusplus
}
#endif
#endif
