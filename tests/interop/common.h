/* What the interop client and server share. */
#ifndef TESTS_INTEROP_COMMON_H
#define TESTS_INTEROP_COMMON_H

#include "interop.shunt.h"

/* The server returns a request's values for these keys, in its headers and in its trailers. */
#define ECHOED_HEADER "x-grpc-test-echo-initial"
#define ECHOED_TRAILER "x-grpc-test-echo-trailing-bin"

enum {
    LARGEST_FILLER = 1 << 20
};

/* `size` is at most LARGEST_FILLER. */
grpc_testing_Filler filler_of(int32_t size);

struct flag {
    const char *name;
    const char **value; /* left as it is unless the flag is given */
};

/* Reads arguments of the form --NAME=VALUE, or exits. A flag without a name ends `flags`. */
void read_flags(char **argv, const struct flag *flags);

/* For a flag that is "true" or "false". It exits for anything else. */
bool is_true(const char *value);

#endif
