/* Runs shuntc in the test's own folder. */
#ifndef TESTS_COMPILER_SUPPORT_H
#define TESTS_COMPILER_SUPPORT_H

#include "support/harness.h"

#define PROTO2 "syntax = \"proto2\";\n"
#define PROTO3 "syntax = \"proto3\";\n"
#define EDITION "edition = \"2023\";\n"

/* Paths are relative to the test's folder. */
void put_bytes(const char *path, const void *data, size_t size);
void put(const char *path, const char *text);
bool exists(const char *path);

/* The file's first MiB, valid until the next call. */
const char *get(const char *path);

/* Runs a shell command there, with $SHUNTC and $REPO set, and returns its exit status. */
int run(const char *format, ...) SHUNT_PRINTF(1, 2);

/* What the last command printed, on both streams. */
const char *output(void);

#define CHECK_RUN(status, ...) \
    (run(__VA_ARGS__) == (status) \
         ? test_passed_check(__FILE__, __LINE__) \
         : test_fail(__FILE__, __LINE__, "the exit status is not %d:\n%s", status, output()))

#endif
