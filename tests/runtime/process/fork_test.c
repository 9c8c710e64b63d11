/* A child that is forked while other threads are inside Shunt can use Shunt. */
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/fixture.h"

static atomic_bool is_over;
static void (*action)(void);

static void *repeat(void *unused)
{
    (void)unused;
    while (!is_over)
        action();
    return NULL;
}

static void skip_if_sanitized(void)
{
    if (IS_SANITIZED)
        test_skip("a sanitizer cannot follow a fork from several threads");
}

static void check_in_child(void (*run)(void))
{
    int status = -1;
    pid_t child = fork();

    if (child == 0) {
        alarm(20);
        run();
        _exit(EXIT_SUCCESS);
    }
    CHECK_EQUAL(waitpid(child, &status, 0), child);
    CHECK_EQUAL(status, 0);
}

/* One thread keeps doing `what`, while this one forks children that do it too. */
static void race_forks_with(void (*what)(void), unsigned most, shunt_time duration)
{
    shunt_time until = shunt_now() + duration;
    pthread_t thread;

    action = what;
    CHECK_EQUAL(pthread_create(&thread, NULL, repeat, NULL), 0);
    for (unsigned i = 0; i < most && (i == 0 || shunt_now() < until); i++)
        check_in_child(what);
    is_over = true;
    pthread_join(thread, NULL);
}

static void copy_memory(void)
{
    char from = 1, to;

    for (shunt_time until = shunt_now() + 50 * SHUNT_US; shunt_now() < until;)
        shunt_mem_copy(&to, &from, 1);
}

static void a_child_copies_memory_while_a_thread_looks_for_a_gpu_driver(void)
{
    skip_if_sanitized();
    race_forks_with(copy_memory, 5000, 5 * SHUNT_SECOND);
}

static void ask_for_a_plugin(void)
{
    void *memory;

    if (shunt_mem_alloc(SHUNT_CUDA(0), 1, &memory) == SHUNT_OK)
        shunt_mem_free(memory);
    copy_memory();
}

static void race_with_loading(void)
{
    race_forks_with(ask_for_a_plugin, 20, SHUNT_SECOND);
}

static void a_child_loads_a_plugin_that_a_thread_was_loading(void)
{
    skip_if_sanitized();
    for (int i = 0; i < 20; i++)
        check_in_child(race_with_loading);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_child_copies_memory_while_a_thread_looks_for_a_gpu_driver),
        TEST(a_child_loads_a_plugin_that_a_thread_was_loading),
    };

    return RUN_TESTS(argc, argv, tests, NULL);
}
