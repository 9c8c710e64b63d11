/* One codec in the benchmark. Each holds one message at a time, which it decoded itself. */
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

struct contender {
    const char *name;
    /* Decodes the message that `encode` will use. */
    bool (*hold)(enum sample sample, const uint8_t *data, size_t size);
    /* Encodes it `times` times into a buffer that is large enough, and returns its size. */
    size_t (*encode)(uint8_t *out, size_t capacity, size_t times);
    /* Decodes the same type `times` times, giving the memory back after each. */
    bool (*decode)(const uint8_t *data, size_t size, size_t times);
};

extern const struct contender with_shunt, with_protobuf_c, with_protobuf_cxx;

/* samples.c: encodes a sample and returns its size. */
size_t sample_encode(enum sample sample, uint8_t *out, size_t capacity);

#ifdef __cplusplus
}
#endif
#endif
