/* What the codec's tests share. */
#ifndef TESTS_CODEC_SUPPORT_H
#define TESTS_CODEC_SUPPORT_H

#include "classic.shunt.h"
#include "edition.shunt.h"
#include "modern.shunt.h"
#include "support/harness.h"
#include "versions.shunt.h"

/* The bytes of a string literal, NULs included. */
#define BYTES(literal) shunt_bytes_of(literal, sizeof(literal) - 1)

/* The tests run over the generated code, and again over the same schemas with tables only. */
extern const char *const codec_variants[];

/* The running variant's descriptor for the All of a package. Its struct is the same in both. */
const shunt_message_type *modern_type(void);
const shunt_message_type *classic_type(void);
const shunt_message_type *edition_type(void);

/* Holds all that these functions return. */
shunt_arena *test_arena(void);

/* Encodes into a buffer of exactly the measured size, and checks that a roomy one gets the same. */
shunt_bytes encode(const shunt_message_type *type, const void *message);

/* Decodes from a block of exactly the size, so that a sanitizer sees any read past it. */
shunt_status try_decode(const shunt_message_type *type, shunt_bytes bytes, const void **message);
const void *decode(const shunt_message_type *type, shunt_bytes bytes);
shunt_status decode_status(const shunt_message_type *type, shunt_bytes bytes);

const char *print(const shunt_message_type *type, const void *message);
const char *hex(shunt_bytes bytes);
shunt_bytes join(shunt_bytes first, shunt_bytes second);

#define CHECK_BYTES(got, want) CHECK_TEXT(hex(got), hex(want))

#endif
