/* What every fuzzer defines, and how it reads its input and reports a fault. */
#ifndef TESTS_FUZZ_FUZZ_H
#define TESTS_FUZZ_FUZZ_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <shunt/types.h>

/* libFuzzer or replay.c calls it. It returns 0, and aborts at a fault. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Names its file in tests/fuzz/kept. */
extern const char fuzzer_name[];

static inline _Noreturn void fuzz_fail(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: %s does not hold\n", file, line, condition);
    abort();
}

#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))

/* Takes up to `size` bytes off the front. */
static inline shunt_bytes take_bytes(shunt_bytes *input, size_t size)
{
    shunt_bytes taken = {input->data, size < input->size ? size : input->size};

    if (taken.size > 0)
        *input = (shunt_bytes){input->data + taken.size, input->size - taken.size};
    return taken;
}

/* Past the end of the input there are zeros. */
static inline uint64_t take_number(shunt_bytes *input, size_t size)
{
    shunt_bytes taken = take_bytes(input, size);
    uint64_t number = 0;

    if (taken.size > 0)
        memcpy(&number, taken.data, taken.size);
    return number;
}

static inline unsigned take_byte(shunt_bytes *input)
{
    return (unsigned)take_number(input, 1);
}

/* A copy with exactly `slack` zeros after it, so that ASan sees any access beyond. Free it. */
static inline void *copy_exactly(shunt_bytes bytes, size_t slack)
{
    uint8_t *copy = calloc(1, bytes.size + slack + !(bytes.size + slack));

    REQUIRE(copy);
    return bytes.size > 0 ? memcpy(copy, bytes.data, bytes.size) : copy;
}

/* Text that may repeat a peer's words must not forge a line or drive a terminal. */
static inline void require_harmless(const char *text)
{
    for (; *text; text++)
        REQUIRE((unsigned char)*text >= ' ' && *text != 0x7f);
}

#endif
