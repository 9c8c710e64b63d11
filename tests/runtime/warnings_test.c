/* A client's warnings are rationed, though each of its channels has a worker of its own. */
#include "support/fixture.h"

enum {
    CHANNELS = 300,
    BURST = 64
};

static size_t count_in_own_log(const char *text)
{
    size_t count = 0;

    for (const char *at = own_log(); (at = strstr(at, text)); at++)
        count++;
    return count;
}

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
    CHECK(count_in_own_log("never progressed") >= BURST);
    CHECK(count_in_own_log("never progressed") <= BURST + seconds);
    CHECK(count_in_own_log("left out") >= 1);
    CHECK(count_in_own_log("left out") <= 4 + seconds);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(many_channels_share_one_ration),
    };
    return RUN_TESTS(argc, argv, tests, NULL);
}
