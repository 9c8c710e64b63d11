/* A busy TCP connection is polled and not watched. It must be watched again whenever that ends. */
#include <poll.h>
#include <stdio.h>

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

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(it_wakes_an_event_loop_that_has_armed),
        TEST(it_is_heard_after_another_connection_has_taken_its_place),
    };
    return RUN_TESTS(argc, argv, tests, NULL);
}
