/* The last active TCP connection is polled, and while busy not watched. Nothing may go unheard. */
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "support/fixture.h"

static size_t count_watched(void)
{
    char path[64], line[200];
    size_t count = 0;

    snprintf(path, sizeof path, "/proc/self/fdinfo/%d", shunt_worker_fd(client.worker));

    FILE *info = fopen(path, "re");
    CHECK(info);
    while (fgets(line, sizeof line, info))
        count += strncmp(line, "tfd:", 4) == 0;
    fclose(info);
    return count;
}

static size_t count_after_calls(const struct client *caller)
{
    for (int i = 0; i < 50; i++)
        client_check_echo(caller, 1);
    return count_watched();
}

static void begin_spinning(void)
{
    server = server_start(&(struct server_spec){.address = "tcp://127.0.0.1:0"});
    client = client_open(server.address, SHUNT_CHANNEL_OPTIONS(.wait = SHUNT_WAIT_SPIN));
}

static void it_wakes_an_event_loop_that_has_armed(void)
{
    begin_spinning();

    size_t all = count_watched();
    AWAIT(client.worker, count_after_calls(&client) == all - 1);
    AWAIT(client.worker, shunt_worker_arm(client.worker));
    CHECK_EQUAL(count_watched(), all);
    server_kill(&server);
    CHECK_EQUAL(poll(&(struct pollfd){shunt_worker_fd(client.worker), POLLIN, 0}, 1, 30000), 1);
    AWAIT(client.worker, shunt_channel_get_state(client.channel) != SHUNT_CHANNEL_READY);
    client_close(&client);
}

static void it_is_heard_after_another_connection_has_taken_its_place(void)
{
    begin_spinning();

    struct client other =
        client_open(server.address, SHUNT_CHANNEL_OPTIONS(.worker = client.worker));
    size_t all = count_watched();

    for (int turn = 0; turn < 4; turn++)
        AWAIT(client.worker, count_after_calls(turn % 2 ? &other : &client) == all - 1);
    client_close(&other);
    finish();
}

static void its_end_is_noticed_behind_an_unread_reply(void)
{
    struct outcome outcome = {0};
    char address[sizeof server.address];

    begin_spinning();
    client_check_echo(&client, 1);
    server_freeze(&server);

    shunt_call *early = shunt_call_new(client.channel);
    CHECK_OK(probe_Probe_Echo_start(early, &(probe_Order){0}, record_outcome, &outcome));
    linger(client.worker, 10 * SHUNT_MS);
    server_thaw(&server);
    usleep(100000); /* for the reply to come */
    memcpy(address, server.address, sizeof address);
    server_kill(&server);
    server = server_start(&(struct server_spec){.address = address});
    usleep(50000);
    client_check_echo(&client, 2);
    shunt_call_free(early);
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(it_wakes_an_event_loop_that_has_armed),
        TEST(it_is_heard_after_another_connection_has_taken_its_place),
        TEST(its_end_is_noticed_behind_an_unread_reply),
    };
    return RUN_TESTS(argc, argv, tests, NULL);
}
