/* A process that exits while Shunt's threads run. Each case is a child that must exit with 0. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/fixture.h"
#include "support/namespaces.h"

static atomic_uint ticks;
static atomic_bool is_closing;
static shunt_server *own_server;
static pthread_t server_thread;

static void check_exits_well(void (*scenario)(void))
{
    int status = -1;

    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        scenario();
        exit(EXIT_SUCCESS);
    }
    CHECK_EQUAL(waitpid(child, &status, 0), child);
    CHECK_EQUAL(status, 0);
}

/* Keeps a worker running callbacks. */
static void tick(void *worker)
{
    ticks++;
    usleep(100);
    if (!is_closing)
        shunt_worker_post(worker, tick, worker);
}

static void check_no_callback_runs(void)
{
    unsigned before = ticks;

    usleep(50000);
    CHECK_EQUAL(ticks, before);
}

static void open_in_background(void)
{
    client = client_open(server.address, SHUNT_CHANNEL_OPTIONS(.background = true));
    client.worker = shunt_channel_worker(client.channel);
}

static void tick_in_background(void)
{
    open_in_background();
    shunt_worker_post(client.worker, tick, client.worker);
    AWAIT(NULL, ticks > 0);
}

static shunt_status start_ticking(shunt_worker *worker, unsigned index, void *arg)
{
    (void)index, (void)arg;
    return shunt_worker_post(worker, tick, worker);
}

static void *run_own_server(void *unused)
{
    (void)unused;
    CHECK_OK(shunt_server_run(own_server));
    return NULL;
}

static void serve_on_a_thread(const shunt_server_options *options)
{
    CHECK_OK(shunt_server_new(options, &own_server));
    test_service_register(own_server);
    CHECK_OK(shunt_server_listen(own_server, "127.0.0.1:0"));
    CHECK_EQUAL(pthread_create(&server_thread, NULL, run_own_server, NULL), 0);
}

static void with_server(void (*scenario)(void))
{
    server = server_start(NULL);
    check_exits_well(scenario);
    server_stop(&server);
}

/* ---- Threads pause ---- */

static void leave_between_handlers(void)
{
    atexit(check_no_callback_runs);
    tick_in_background();
    atexit(check_no_callback_runs);
}

static void a_background_channel_pauses_before_every_exit_handler(void)
{
    with_server(leave_between_handlers);
}

static void leave_servers_running(void)
{
    atexit(check_no_callback_runs);
    for (unsigned workers = 1; workers <= 2; workers++) {
        serve_on_a_thread(SHUNT_SERVER_OPTIONS(.workers = workers, .worker_init = start_ticking));
        client = client_open(shunt_server_address(own_server, 0), NULL);
        client_close(&client);
    }
}

static void a_servers_workers_pause(void)
{
    check_exits_well(leave_servers_running);
}

static void call_exit(void *unused)
{
    (void)unused;
    exit(EXIT_SUCCESS);
}

static void exit_from_a_callback(void)
{
    static struct client second;

    atexit(check_no_callback_runs);
    tick_in_background();
    second = client_open(server.address, SHUNT_CHANNEL_OPTIONS(.background = true));
    shunt_worker_post(shunt_channel_worker(second.channel), call_exit, NULL);
    for (;;)
        pause();
}

static void an_exit_from_a_callback_pauses_the_other_threads(void)
{
    with_server(exit_from_a_callback);
}

static shunt_credentials credentials;
static unsigned delay_us;

static void exit_slowly(void)
{
    usleep(5000);
}

static void leave_during_a_handshake(void)
{
    void *openssl = dlopen("libcrypto.so.3", RTLD_NOW);
    int (*init)(uint64_t options, const void *settings) =
        openssl ? dlsym(openssl, "OPENSSL_init_crypto") : NULL;

    atexit(exit_slowly);
    CHECK(init && init(2 /* its error texts */, NULL));
    CHECK_OK(shunt_channel_new(
        server.address, SHUNT_CHANNEL_OPTIONS(.background = true, .credentials = &credentials),
        &client.channel));
    usleep(delay_us);
}

static void a_program_that_used_openssl_first_exits_during_a_handshake(void)
{
    static char key_file[200];

    if (access(BUILD_FOLDER "/lib/shunt/libshunt-tls.so", R_OK) != 0)
        test_skip("the tls plugin was not built");
    snprintf(key_file, sizeof key_file, "%s/key", test_folder());
    shell("umask 077; echo 000102030405060708090a0b0c0d0e0f >%s", key_file);
    credentials = *SHUNT_CREDENTIALS(.psk_file = key_file);
    server = server_start(
        &(struct server_spec){.options = SHUNT_SERVER_OPTIONS(.credentials = &credentials)});
    for (delay_us = 0; delay_us < (IS_SANITIZED ? 150 : 3000); delay_us += 30)
        check_exits_well(leave_during_a_handshake);
    server_stop(&server);
}

/* ---- Nothing hangs ---- */

static void never_return(void *unused)
{
    (void)unused;
    for (ticks++;;)
        pause();
}

static void leave_a_callback_stuck(void)
{
    open_in_background();
    shunt_worker_post(client.worker, never_return, NULL);
    AWAIT(NULL, ticks > 0);
}

static void a_stuck_callback_does_not_keep_the_process(void)
{
    with_server(leave_a_callback_stuck);
}

static void make_last_call(void)
{
    client_check_echo(&client, 10);
}

static void close_client(void)
{
    is_closing = true;
    client_close(&client);
}

static void leave_work_to_handlers(void)
{
    atexit(close_client);
    atexit(check_no_callback_runs);
    atexit(make_last_call);
    tick_in_background();
}

static void exit_handlers_use_and_close_a_channel_which_pauses_in_between(void)
{
    with_server(leave_work_to_handlers);
}

static void stop_own_server(void)
{
    client = client_open(shunt_server_address(own_server, 0), NULL);
    client_check_echo(&client, 10);
    client_close(&client);
    shunt_server_stop(own_server);
    pthread_join(server_thread, NULL);
    shunt_server_free(own_server);
}

static void leave_the_stop_to_a_handler(void)
{
    atexit(stop_own_server);
    serve_on_a_thread(SHUNT_SERVER_OPTIONS(.workers = 2));
}

static void an_exit_handler_calls_and_stops_a_server(void)
{
    check_exits_well(leave_the_stop_to_a_handler);
}

static void await_more_ticks(void)
{
    unsigned before = ticks;

    AWAIT(NULL, ticks > before);
}

static void leave_a_wait_to_a_handler(void)
{
    atexit(await_more_ticks);
    tick_in_background();
}

static void an_exit_handler_that_waits_for_a_callback_gets_it(void)
{
    with_server(leave_a_wait_to_a_handler);
}

static void do_nothing(void)
{
}

static void fork_and_exit(void)
{
    tick_in_background();
    check_exits_well(do_nothing);
    await_more_ticks();
}

static void a_forked_childs_exit_leaves_its_parents_threads_alone(void)
{
    if (IS_SANITIZED)
        test_skip("a sanitizer cannot follow a fork from several threads");
    with_server(fork_and_exit);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_background_channel_pauses_before_every_exit_handler),
        TEST(a_servers_workers_pause),
        TEST(an_exit_from_a_callback_pauses_the_other_threads),
        TEST(a_program_that_used_openssl_first_exits_during_a_handshake),
        TEST(a_stuck_callback_does_not_keep_the_process),
        TEST(exit_handlers_use_and_close_a_channel_which_pauses_in_between),
        TEST(an_exit_handler_calls_and_stops_a_server),
        TEST(an_exit_handler_that_waits_for_a_callback_gets_it),
        TEST(a_forked_childs_exit_leaves_its_parents_threads_alone),
    };

    return RUN_TESTS(argc, argv, tests, NULL);
}
