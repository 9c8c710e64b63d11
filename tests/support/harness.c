#include "support/harness.h"

#include <CUnit/TestRun.h>
#include <ftw.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    EXIT_SKIPPED = 77,
    WATCHDOG_SECONDS = 120
};

void test_note_progress(void)
{
    alarm(WATCHDOG_SECONDS);
}

struct totals {
    unsigned passed, failed, skipped;
};

static const char *variant;
static char folder[64];
static pthread_mutex_t cunit_lock = PTHREAD_MUTEX_INITIALIZER;
static pid_t test_process;

const char *test_variant(void)
{
    return variant;
}

const char *test_folder(void)
{
    return folder;
}

void test_skip(const char *reason)
{
    printf("      skipped: %s\n", reason);
    fflush(stdout);
    _exit(EXIT_SKIPPED);
}

void test_fail(const char *file, int line, const char *format, ...)
{
    va_list args;

    printf("      %s:%d: ", file, line);
    va_start(args, format);
    vprintf(format, args);
    va_end(args);
    putchar('\n');
    fflush(stdout);
    _exit(EXIT_FAILURE);
}

void test_passed_check(const char *file, int line)
{
    if (getpid() != test_process)
        return;
    pthread_mutex_lock(&cunit_lock);
    CU_assertImplementation(CU_TRUE, (unsigned)line, "", file, "", CU_FALSE);
    pthread_mutex_unlock(&cunit_lock);
}

void test_check_equal(long long got, long long want, const char *what, const char *file, int line)
{
    if (got != want)
        test_fail(file, line, "%s is %lld, not %lld", what, got, want);
    test_passed_check(file, line);
}

void test_check_status(shunt_status got, shunt_status want, const char *file, int line)
{
    if (got != want)
        test_fail(file, line, "got %s, not %s (last error: %s)", shunt_status_name(got),
                  shunt_status_name(want), shunt_last_error());
    test_passed_check(file, line);
}

void test_check_text(const char *got, const char *want, bool whole, const char *file, int line)
{
    if (!got || (whole ? strcmp(got, want) != 0 : !strstr(got, want)))
        test_fail(file, line, "\"%s\" %s \"%s\"", got ? got : "(null)", whole ? "is not" : "lacks",
                  want);
    test_passed_check(file, line);
}

static int run_under_cunit(const struct test *test)
{
    test_process = getpid();
    if (CU_initialize_registry() != CUE_SUCCESS)
        return EXIT_FAILURE;
    CU_pSuite suite = CU_add_suite("shunt", NULL, NULL);
    CU_ErrorCode error = CU_run_test(suite, CU_add_test(suite, test->name, test->run));

    for (CU_pFailureRecord at = CU_get_failure_list(); at; at = at->pNext)
        printf("      %s:%u: %s\n", at->strFileName, at->uiLineNumber, at->strCondition);
    if (CU_get_number_of_asserts() == 0)
        printf("      the test asserted nothing\n");
    bool passed = !error && CU_get_number_of_asserts() > 0 && CU_get_number_of_failures() == 0;
    CU_cleanup_registry();
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int remove_entry(const char *path, const struct stat *stat, int kind, struct FTW *walk)
{
    (void)stat, (void)kind, (void)walk;
    return remove(path);
}

/* Returns the wait status. Whatever the test left running is in its process group, and is ended. */
static int run_in_process(const struct test *test)
{
    int status = -1;
    siginfo_t info;

    snprintf(folder, sizeof folder, "/tmp/shunt-test-XXXXXX");
    if (!mkdtemp(folder))
        return status;
    fflush(stdout);
    pid_t pid = fork();
    if (pid == 0) {
        setpgid(0, 0);
        test_note_progress();
        exit(run_under_cunit(test));
    }
    if (pid > 0) {
        waitid(P_PID, (id_t)pid, &info, WEXITED | WNOWAIT); /* unreaped, so the id stays ours */
        kill(-pid, SIGKILL);
        waitpid(pid, &status, 0);
    }
    nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    return status;
}

static void run_one(const struct test *test, const char *filter, struct totals *totals)
{
    char name[200];

    if (variant)
        snprintf(name, sizeof name, "%s[%s]", test->name, variant);
    else
        snprintf(name, sizeof name, "%s", test->name);
    if (filter && !strstr(name, filter))
        return;

    int status = run_in_process(test);
    if (status == 0) {
        totals->passed++;
        printf("ok    %s\n", name);
    } else if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SKIPPED) {
        totals->skipped++;
        printf("skip  %s\n", name);
    } else {
        totals->failed++;
        if (WIFSIGNALED(status))
            printf("      %s\n",
                   WTERMSIG(status) == SIGALRM ? "hung" : strsignal(WTERMSIG(status)));
        printf("FAIL  %s\n", name);
    }
}

int harness_run(int argc, char **argv, const struct test *tests, size_t count,
                const char *const *variants)
{
    struct totals totals = {0};

    setvbuf(stdout, NULL, _IOLBF, 0);
    do {
        variant = variants ? *variants++ : NULL;
        for (size_t i = 0; i < count; i++)
            run_one(&tests[i], argc > 1 ? argv[1] : NULL, &totals);
    } while (variants && *variants);

    printf("%s: %u passed, %u failed, %u skipped\n", basename(argv[0]), totals.passed,
           totals.failed, totals.skipped);
    return totals.failed == 0 && totals.passed + totals.skipped > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
