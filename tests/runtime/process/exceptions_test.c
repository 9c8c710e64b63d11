/* What C++ programs get whose callbacks throw; see throwing.cc. */
#include <signal.h>
#include <stdio.h>

#include "support/harness.h"
#include "support/namespaces.h"

static char output[8192];

static int run(const char *place, const char *threads)
{
    return shell_output(
        output, sizeof output,
        "ulimit -c 0; SHUNT_WAIT=sleep %s/tests/runtime/process/throwing-%s %s %s; exit $?",
        BUILD_FOLDER, test_variant(), place, threads);
}

static void check_ends_with_message(const char *place, const char *threads)
{
    char what[100];
    int status = run(place, threads);

    snprintf(what, sizeof what, "thrown from %s", place);
    CHECK_CONTAINS(output, what);
    CHECK_CONTAINS(output, "shunt: error: an exception left a handler or a callback");
    CHECK_EQUAL(status, 128 + SIGABRT);
}

static const char *const places[] = {"handler",
                                     "server-after",
                                     "client-before",
                                     "server-before",
                                     "request-message",
                                     "request-done",
                                     "worker_init",
                                     "worker_fini",
                                     "state",
                                     "client-after",
                                     "done",
                                     "reply-message",
                                     "post",
                                     "timer",
                                     "progress",
                                     "free",
                                     "log",
                                     NULL};

static void an_exception_ends_the_process_whatever_try_surrounds_shunt(void)
{
    for (size_t i = 0; places[i]; i++)
        check_ends_with_message(places[i], "");
}

static void an_exception_on_shunts_own_thread_ends_the_process(void)
{
    for (size_t i = 0; places[i]; i++)
        check_ends_with_message(places[i], "threads");
}

static void a_handler_catches_its_own_exception(void)
{
    CHECK_EQUAL(run("caught", ""), 0);
    CHECK_CONTAINS(output, "caught");
}

static void a_backtrace_leads_from_a_handler_to_the_caller_of_shunt(void)
{
    CHECK_EQUAL(run("backtrace", ""), 0);
}

static void a_thread_that_exits_in_a_handler_is_reported(void)
{
    CHECK_EQUAL(run("pthread_exit", ""), 0);
    CHECK_CONTAINS(output, "its worker serves nobody any more");
}

int main(int argc, char **argv)
{
    static const char *const libraries[] = {"shared", "static", NULL};
    static const struct test tests[] = {
        TEST(an_exception_ends_the_process_whatever_try_surrounds_shunt),
        TEST(an_exception_on_shunts_own_thread_ends_the_process),
        TEST(a_handler_catches_its_own_exception),
        TEST(a_backtrace_leads_from_a_handler_to_the_caller_of_shunt),
        TEST(a_thread_that_exits_in_a_handler_is_reported),
    };

    return RUN_TESTS(argc, argv, tests, libraries);
}
