/* A process may fork or exit while another of its threads is amid a TLS handshake. */
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/fixture.h"
#include "support/hostile.h"

enum {
    ROUNDS = 150,
    PATIENCE_SECONDS = 20
};

static _Atomic bool is_over;
static _Atomic unsigned connects;

static bool connect_once(void)
{
    shunt_channel *channel;

    if (shunt_connect(server.address, NULL, &channel) != SHUNT_OK)
        return false;
    shunt_channel_close(channel);
    return true;
}

static void *keep_connecting(void *arg)
{
    while (!is_over)
        connects += connect_once();
    return arg;
}

static void begin_with_key(void)
{
    if (IS_SANITIZED)
        test_skip("a sanitizer's own runtime does not survive a fork or an exit among threads");
    use_tls();
    server = server_start(NULL);
    fflush(NULL);
}

static void check_ends_well(pid_t child)
{
    int status = -1;

    CHECK_EQUAL(waitpid(child, &status, 0), child);
    CHECK_EQUAL(status, 0);
}

static void a_child_forked_amid_handshakes_can_connect(void)
{
    pthread_t threads[2];

    begin_with_key();
    for (size_t i = 0; i < 2; i++)
        CHECK_EQUAL(pthread_create(&threads[i], NULL, keep_connecting, NULL), 0);
    AWAIT(NULL, connects > 2);
    for (int i = 0; i < ROUNDS; i++) {
        pid_t child = fork();

        if (child == 0) {
            alarm(PATIENCE_SECONDS);
            _exit(connect_once() ? EXIT_SUCCESS : EXIT_FAILURE);
        }
        check_ends_well(child);
    }
    is_over = true;
    for (size_t i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    server_stop(&server);
}

static void connect_or_fail(void)
{
    if (!connect_once())
        _exit(EXIT_FAILURE);
}

/* An earlier exit handler runs later, and so stands for a thread that outlasts OpenSSL's. */
static void tls_works_until_the_process_has_ended(void)
{
    begin_with_key();

    pid_t child = fork();
    if (child == 0) {
        atexit(connect_or_fail);
        connect_or_fail();
        exit(EXIT_SUCCESS);
    }
    check_ends_well(child);
    server_stop(&server);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_child_forked_amid_handshakes_can_connect),
        TEST(tls_works_until_the_process_has_ended),
    };

    setenv("SHUNT_WAIT", "sleep", 1);
    return RUN_TESTS(argc, argv, tests, NULL);
}
