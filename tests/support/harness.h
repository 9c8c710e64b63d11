/*
 * Runs CUnit tests, each in a process of its own, so that a test may change its environment or its
 * namespaces, and a crash, leak or hang fails that test alone.
 */
#ifndef TESTS_HARNESS_H
#define TESTS_HARNESS_H

#include <CUnit/CUnit.h>
#include <stdbool.h>
#include <stddef.h>

#include <shunt/status.h>

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define IS_SANITIZED true
#elif defined(__has_feature)
#define IS_SANITIZED (__has_feature(address_sanitizer) || __has_feature(thread_sanitizer))
#else
#define IS_SANITIZED false
#endif

struct test {
    const char *name;
    void (*run)(void);
};

/* clang-format off */
#define TEST(function) {#function, function}
/* clang-format on */

/*
 * Runs the tests once for each of the NULL-terminated `variants`, or once if that is NULL, and
 * returns main()'s status. An argument selects the tests whose "name[variant]" contains it.
 */
int harness_run(int argc, char **argv, const struct test *tests, size_t count,
                const char *const *variants);

#define RUN_TESTS(argc, argv, tests, variants) \
    harness_run(argc, argv, tests, sizeof(tests) / sizeof((tests)[0]), variants)

/* The running test's variant. */
const char *test_variant(void);

/* An empty folder of the running test's own, removed afterwards. */
const char *test_folder(void);

/* Ends the test as skipped. */
_Noreturn void test_skip(const char *reason);

/* Ends the test as failed. In a process that the test forked, exits with status 1. */
_Noreturn void test_fail(const char *file, int line, const char *format, ...) SHUNT_PRINTF(3, 4);

void test_passed_check(const char *file, int line);
void test_check_equal(long long got, long long want, const char *what, const char *file, int line);
/* A test counts as hung two minutes after its start, or after its last call of this. */
void test_note_progress(void);

void test_check_status(shunt_status got, shunt_status want, const char *file, int line);
void test_check_text(const char *got, const char *want, bool whole, const char *file, int line);

/* Fatal CUnit assertions that show the values. Any thread. */
#define CHECK(condition) \
    ((condition) ? test_passed_check(__FILE__, __LINE__) \
                 : test_fail(__FILE__, __LINE__, "%s", #condition))
#define CHECK_EQUAL(got, want) \
    test_check_equal((long long)(got), (long long)(want), #got, __FILE__, __LINE__)
#define CHECK_STATUS(got, want) test_check_status(got, want, __FILE__, __LINE__)
#define CHECK_OK(got) CHECK_STATUS(got, SHUNT_OK)
#define CHECK_TEXT(got, want) test_check_text(got, want, true, __FILE__, __LINE__)
#define CHECK_CONTAINS(got, part) test_check_text(got, part, false, __FILE__, __LINE__)

#endif
