/* A channel's states, its reconnection, its choice among addresses, and fork(). */
#include <fcntl.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/fixture.h"

static char states[200];
static char last_why[300];

static void note_state(shunt_channel *channel, shunt_channel_state state, const char *why,
                       void *arg)
{
    size_t count = strlen(states);

    (void)arg;
    CHECK_EQUAL(shunt_channel_get_state(channel), state);
    CHECK_EQUAL(why[0] == '\0', state == SHUNT_CHANNEL_READY);
    if (count + 1 < sizeof states)
        states[count] = "?CRF"[state];
    if (why[0])
        snprintf(last_why, sizeof last_why, "%s", why);
}

static void restart_server(void)
{
    char address[sizeof server.address];

    memcpy(address, server.address, sizeof address);
    server = server_start(&(struct server_spec){.address = address});
}

/* An address where a server was, and may be again. */
static void start_and_kill_server(void)
{
    server = server_start(NULL);
    server_kill(&server);
}

static void open_without_blocking(const char *address, const shunt_channel_options *options)
{
    CHECK_OK(shunt_channel_new(address, options, &client.channel));
    client.call = shunt_call_new(client.channel);
    client.worker = shunt_channel_worker(client.channel);
}

static void a_new_channel_does_not_wait_for_its_server(void)
{
    server = server_start(NULL);
    server_freeze(&server);
    open_without_blocking(server.address, SHUNT_CHANNEL_OPTIONS(.on_state = note_state));
    CHECK_EQUAL(shunt_channel_get_state(client.channel), SHUNT_CHANNEL_CONNECTING);
    CHECK_TEXT(shunt_channel_lane(client.channel), "");
    shunt_call_set_timeout(client.call, 20 * SHUNT_MS);
    CHECK_STATUS(probe_Probe_Echo(client.call, &(probe_Order){0}, &answer),
                 SHUNT_DEADLINE_EXCEEDED);
    CHECK_CONTAINS(shunt_call_error(client.call), "still waiting for a connection");
    shunt_call_set_timeout(client.call, SHUNT_FOREVER);
    server_thaw(&server);
    client_check_echo(&client, 3);
    CHECK_TEXT(states, "R");
    finish();
}

static void a_channel_reconnects_and_reports_each_state(void)
{
    begin_with(NULL, SHUNT_CHANNEL_OPTIONS(.on_state = note_state));
    server_kill(&server);
    AWAIT(client.worker, strstr(states, "FCF"));
    CHECK_CONTAINS(states, "RCFCF");
    CHECK_CONTAINS(last_why, "cannot connect to");
    CHECK_STATUS(probe_Probe_Echo(client.call, &(probe_Order){0}, &answer), SHUNT_UNAVAILABLE);
    CHECK_CONTAINS(shunt_call_error(client.call), "cannot connect to");
    CHECK_CONTAINS(client_explain(&client), "state: failed");
    restart_server();
    AWAIT(client.worker, shunt_channel_get_state(client.channel) == SHUNT_CHANNEL_READY);
    CHECK_CONTAINS(states, "FCR");
    finish();
}

static void a_restart_between_calls_goes_unnoticed(void)
{
    struct outcome outcome = {0};

    begin();
    for (int i = 0; i < 2; i++) {
        client_check_echo(&client, 1);
        server_stop(&server);
        restart_server();
        usleep(50000);
        if (i == 0)
            client_check_echo(&client, 2);
        else
            CHECK_OK(
                probe_Probe_Echo_start(client.call, &(probe_Order){0}, record_outcome, &outcome));
        CHECK_OK(shunt_call_wait(client.call));
    }
    finish();
}

static shunt_time attempt_times[8];
static size_t attempt_count;

static void note_attempt(shunt_channel *channel, shunt_channel_state state, const char *why,
                         void *arg)
{
    static shunt_time failed_at;

    (void)channel, (void)why, (void)arg;
    if (state == SHUNT_CHANNEL_FAILED)
        failed_at = shunt_now();
    else if (attempt_count < 8)
        attempt_times[attempt_count++] = shunt_now() - failed_at;
}

/* Only lower bounds, which a slow machine cannot break. */
static void pauses_between_attempts_grow(void)
{
    shunt_time least = 20 * SHUNT_MS * 3 / 5;

    start_and_kill_server();
    open_without_blocking(server.address, SHUNT_CHANNEL_OPTIONS(.on_state = note_attempt,
                                                                .min_backoff = 20 * SHUNT_MS));
    AWAIT(client.worker, attempt_count >= 5);
    CHECK(attempt_times[0] + attempt_times[1] >= least);
    CHECK(attempt_times[3] + attempt_times[4] >= least * 10);
    client_close(&client);
}

static void a_call_may_wait_for_ready(void)
{
    struct outcome outcome = {0};
    shunt_channel *impatient;

    start_and_kill_server();
    CHECK_STATUS(shunt_connect(server.address,
                               SHUNT_CHANNEL_OPTIONS(.wait_for_ready = true,
                                                     .connect_timeout = 150 * SHUNT_MS),
                               &impatient),
                 SHUNT_UNAVAILABLE);
    CHECK_CONTAINS(shunt_last_error(), "not connected after 150 ms");
    open_without_blocking(server.address, SHUNT_CHANNEL_OPTIONS(.on_state = note_state));
    shunt_call_set_wait_for_ready(client.call, true);
    CHECK_OK(
        probe_Probe_Echo_start(client.call, &(probe_Order){.number = 4}, record_outcome, &outcome));
    AWAIT(client.worker, strstr(states, "FCF"));
    CHECK_EQUAL(outcome.ends, 0);
    restart_server();
    CHECK_OK(shunt_call_wait(client.call));
    CHECK_EQUAL(outcome.number, 4);
    finish();
}

static const char *list_of(const struct server *servers, size_t count)
{
    static char list[1000];

    list[0] = '\0';
    for (size_t i = 0; i < count; i++)
        snprintf(list + strlen(list), sizeof list - strlen(list), "%s%s", i ? ", " : "",
                 servers[i].address);
    return list;
}

static void a_list_gives_the_first_address_that_answers(void)
{
    struct server servers[4];

    for (size_t i = 0; i < 4; i++)
        servers[i] = server_start(NULL);
    server_kill(&servers[0]);
    server_freeze(&servers[1]);
    client = client_open(list_of(servers, 4), NULL);

    size_t chosen = client_describe(&client, "pid")->number == (uint64_t)servers[2].pid ? 2 : 3;
    for (int i = 0; i < 10; i++)
        CHECK_EQUAL(client_describe(&client, "pid")->number, servers[chosen].pid);
    CHECK_CONTAINS(client_explain(&client), "not connected");
    server_kill(&servers[1]);
    server_stop(&servers[chosen]);
    usleep(50000);
    server = servers[5 - chosen];
    CHECK_EQUAL(client_describe(&client, "pid")->number, server.pid);
    finish();
}

static size_t count_turns(pid_t pid, size_t calls)
{
    size_t turns = 0;

    for (size_t i = 0; i < calls; i++)
        turns += client_describe(&client, "pid")->number == (uint64_t)pid;
    return turns;
}

static void round_robin_takes_turns_and_loses_no_call_to_a_drain(void)
{
    struct server servers[3];

    for (size_t i = 0; i < 3; i++)
        servers[i] = server_start(&(struct server_spec){.drain_timeout = SHUNT_FOREVER});
    client = client_open(list_of(servers, 3), SHUNT_CHANNEL_OPTIONS(.round_robin = true));
    AWAIT(client.worker, !strstr(client_explain(&client), "connecting"));
    for (size_t i = 0; i < 3; i++)
        CHECK_EQUAL(count_turns(servers[i].pid, 30), 10);

    server = servers[2];
    server_drain(&server);
    while (count_turns(server.pid, 30) > 0)
        continue;
    CHECK_EQUAL(count_turns(servers[0].pid, 30), 15);
    server_await_exit(&server);
    restart_server();
    AWAIT(client.worker, count_turns(server.pid, 3) == 1);
    finish();
    server_stop(&servers[0]);
    server_stop(&servers[1]);
}

static void only_an_idempotent_call_is_sent_again(void)
{
    struct outcome plain = {0}, idempotent = {0};
    struct server servers[2] = {server_start(NULL), server_start(NULL)};

    client = client_open(list_of(servers, 2), NULL);

    size_t first = client_describe(&client, "pid")->number == (uint64_t)servers[0].pid ? 0 : 1;
    shunt_call *calls[2] = {shunt_call_new(client.channel), shunt_call_new(client.channel)};
    CHECK_OK(probe_Probe_Hold_start(calls[0], &(probe_Order){0}, record_outcome, &plain));
    CHECK_OK(probe_Probe_HoldIdempotent_start(calls[1], &(probe_Order){.number = 8}, record_outcome,
                                              &idempotent));
    CHECK_EQUAL(client_count(&client)->held, 2);
    server_kill(&servers[first]);
    server = servers[1 - first];
    CHECK_STATUS(shunt_call_wait(calls[0]), SHUNT_UNAVAILABLE);
    CHECK_EQUAL(client_release(&client), 1);
    CHECK_OK(shunt_call_wait(calls[1]));
    CHECK(idempotent.number == 8 && idempotent.ends == 1 && plain.ends == 1);
    shunt_call_free(calls[0]);
    shunt_call_free(calls[1]);
    finish();
}

static void calls_fail_fast_between_calls_that_wait_for_ready(void)
{
    struct outcome outcomes[12] = {{0}};
    shunt_call *calls[12];

    begin();
    server_kill(&server);
    AWAIT(client.worker, shunt_channel_get_state(client.channel) == SHUNT_CHANNEL_FAILED);
    for (size_t i = 0; i < 12; i++) {
        calls[i] = shunt_call_new(client.channel);
        shunt_call_set_wait_for_ready(calls[i], i % 2);
        CHECK_OK(probe_Probe_Echo_start(calls[i], &(probe_Order){0}, record_outcome, &outcomes[i]));
        if (i % 4 == 3)
            AWAIT(client.worker, outcomes[i - 3].ends && outcomes[i - 1].ends);
    }
    for (size_t i = 0; i < 12; i++) {
        CHECK_EQUAL(outcomes[i].ends, i % 2 == 0);
        CHECK_STATUS(outcomes[i].status, i % 2 ? SHUNT_OK : SHUNT_UNAVAILABLE);
        shunt_call_free(calls[i]);
    }
    client_close(&client);
}

static void closing_with_calls_that_were_never_progressed_warns(void)
{
    struct outcome outcome = {0};

    capture_own_log();
    begin();

    shunt_call *call = shunt_call_new(client.channel);
    CHECK_OK(probe_Probe_Hold_start(call, &(probe_Order){0}, record_outcome, &outcome));
    client_check_echo(&client, 1);
    shunt_call_free(call);
    client_close(&client);
    CHECK(!strstr(own_log(), "warning"));

    client = client_open(server.address, NULL);
    CHECK_OK(probe_Probe_Hold_start(client.call, &(probe_Order){0}, record_outcome, &outcome));
    client_close(&client);
    CHECK_CONTAINS(own_log(), "warning: a channel was closed whose worker was never progressed");
    server_stop(&server);
}

static void a_channel_left_alone_mid_handshake_still_connects(void)
{
    server = server_start(&(struct server_spec){
        .options = SHUNT_SERVER_OPTIONS(.handshake_timeout = 500 * SHUNT_MS)});
    server_freeze(&server);
    open_without_blocking(server.address, NULL);
    linger(client.worker, 20 * SHUNT_MS);
    server_thaw(&server);
    usleep(700000);
    finish();
}

static void a_forked_child_cannot_disturb_a_connection(void)
{
    struct outcome outcome = {0};
    int status;

    begin();
    if (fork() == 0) {
        CHECK_STATUS(probe_Probe_Echo(client.call, &(probe_Order){0}, &answer),
                     SHUNT_FAILED_PRECONDITION);
        CHECK_CONTAINS(shunt_last_error(), "fork");
        CHECK_STATUS(
            probe_Probe_Echo_start(client.call, &(probe_Order){0}, record_outcome, &outcome),
            SHUNT_FAILED_PRECONDITION);
        shunt_worker_progress(client.worker);
        client_close(&client);
        _exit(EXIT_SUCCESS);
    }
    CHECK(wait(&status) > 0 && status == 0);
    CHECK_EQUAL(client_count(&client)->handled, 0);
    finish();
}

static void a_forked_child_does_not_hold_a_connection_open(void)
{
    struct outcome outcome = {0};
    struct server victim;
    int ready[2];
    char byte;

    server = server_start(NULL);
    CHECK_EQUAL(pipe(ready), 0);
    if ((victim.pid = fork()) == 0) {
        struct client own = client_open(server.address, NULL);

        CHECK_OK(probe_Probe_Hold_start(own.call, &(probe_Order){0}, record_outcome, &outcome));
        if (fork() == 0)
            CHECK_EQUAL(write(ready[1], "", 1), 1);
        else
            linger(own.worker, 50 * SHUNT_SECOND);
        pause(); /* the grandchild stays until the test is over */
    }
    CHECK_EQUAL(read(ready[0], &byte, 1), 1);
    client = client_open(server.address, NULL);
    AWAIT(NULL, client_count(&client)->held == 1);
    server_kill(&victim);
    AWAIT(NULL, client_count(&client)->cancelled == 1);
    finish();
}

static size_t count_inheritable(pid_t pid)
{
    size_t count = 0;

    for (int fd = 0; fd < 200; fd++) {
        char path[64], text[200];

        snprintf(path, sizeof path, "/proc/%d/fdinfo/%d", (int)pid, fd);

        FILE *file = fopen(path, "re");
        while (file && fgets(text, sizeof text, file))
            count += strncmp(text, "flags:", 6) == 0 && !(strtol(text + 6, NULL, 8) & O_CLOEXEC);
        if (file)
            fclose(file);
    }
    return count;
}

static void descriptors_are_close_on_exec(void)
{
    size_t before = count_inheritable(getpid());

    if (strcmp(test_variant(), "ofi") == 0)
        test_skip("libfabric's providers open descriptors of their own without O_CLOEXEC");
    begin();
    client_check_echo(&client, 1);
    CHECK_EQUAL(count_inheritable(getpid()), before);
    CHECK_EQUAL(count_inheritable(server.pid), before);
    finish();
}

static void round_robin_redials_while_another_address_is_mute(void)
{
    struct server servers[2] = {server_start(NULL), server_start(NULL)};

    server_freeze(&servers[1]);
    client =
        client_open(list_of(servers, 2),
                    SHUNT_CHANNEL_OPTIONS(.round_robin = true, .connect_timeout = SHUNT_FOREVER));
    server = servers[0];
    server_stop(&server);
    restart_server();
    usleep(50000);
    finish();
    server_kill(&servers[1]);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_new_channel_does_not_wait_for_its_server),
        TEST(a_channel_reconnects_and_reports_each_state),
        TEST(a_restart_between_calls_goes_unnoticed),
        TEST(pauses_between_attempts_grow),
        TEST(a_call_may_wait_for_ready),
        TEST(a_list_gives_the_first_address_that_answers),
        TEST(round_robin_takes_turns_and_loses_no_call_to_a_drain),
        TEST(only_an_idempotent_call_is_sent_again),
        TEST(calls_fail_fast_between_calls_that_wait_for_ready),
        TEST(closing_with_calls_that_were_never_progressed_warns),
        TEST(a_channel_left_alone_mid_handshake_still_connects),
        TEST(a_forked_child_cannot_disturb_a_connection),
        TEST(a_forked_child_does_not_hold_a_connection_open),
        TEST(descriptors_are_close_on_exec),
        TEST(round_robin_redials_while_another_address_is_mute),
    };
    return RUN_TESTS(argc, argv, tests, conformance_lanes());
}
