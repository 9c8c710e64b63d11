/* A client's warnings are rationed, though each of its channels has a worker of its own. */
#include <fcntl.h>
#include <sys/resource.h>

#include "support/fixture.h"
#include "support/text.h"

enum {
    CHANNELS = 300,
    BURST = 64
};

static void many_channels_share_one_ration(void)
{
    struct outcome outcome = {0};
    shunt_time began = shunt_now();

    capture_own_log();
    for (int i = 0; i < CHANNELS; i++) {
        CHECK_OK(shunt_channel_new("unix:@never-dialled", NULL, &client.channel));
        client.call = shunt_call_new(client.channel);
        CHECK_OK(probe_Probe_Hold_start(client.call, &(probe_Order){0}, record_outcome, &outcome));
        client_close(&client);
    }

    size_t seconds = (size_t)((shunt_now() - began) / SHUNT_SECOND) + 1;
    CHECK(count_in(own_log(), "never progressed") >= BURST);
    CHECK(count_in(own_log(), "never progressed") <= BURST + seconds);
    CHECK(count_in(own_log(), "left out") >= 1);
    CHECK(count_in(own_log(), "left out") <= 4 + seconds);
}

/* There is room for a worker's three descriptors and two sockets, but not for shm's memfd. */
static void lanes_that_fail_draw_on_it_too(void)
{
    shunt_time began = shunt_now();
    struct rlimit before, limit;

    capture_own_log();
    server = server_start(NULL);
    CHECK_EQUAL(getrlimit(RLIMIT_NOFILE, &before), 0);
    limit = (struct rlimit){0, before.rlim_max};
    for (int free_count = 0; free_count < 5; limit.rlim_cur++)
        free_count += fcntl((int)limit.rlim_cur, F_GETFD) < 0;
    CHECK_EQUAL(setrlimit(RLIMIT_NOFILE, &limit), 0);
    for (int i = 0; i < CHANNELS; i++) {
        client = client_open(server.address, NULL);
        client_close(&client);
    }
    CHECK_EQUAL(setrlimit(RLIMIT_NOFILE, &before), 0);

    size_t seconds = (size_t)((shunt_now() - began) / SHUNT_SECOND) + 1;
    CHECK(count_in(own_log(), "lane shm is not used") >= BURST);
    CHECK(count_in(own_log(), "warning: 127.0.0.1:") <= BURST + seconds);
    server_stop(&server);
}

static void misuse_memory(shunt_log_level level, const char *text, void *lines)
{
    (void)level, (void)text;
    ++*(unsigned *)lines;
    shunt_mem_free(lines);
}

static void a_log_handler_may_cause_a_line_of_its_own(void)
{
    unsigned lines = 0;

    capture_own_log();
    shunt_log_set_handler(misuse_memory, &lines);
    shunt_mem_free(&lines);
    shunt_log_set_handler(NULL, NULL);
    CHECK_EQUAL(lines, 1);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(many_channels_share_one_ration),
        TEST(lanes_that_fail_draw_on_it_too),
        TEST(a_log_handler_may_cause_a_line_of_its_own),
    };
    return RUN_TESTS(argc, argv, tests, NULL);
}
