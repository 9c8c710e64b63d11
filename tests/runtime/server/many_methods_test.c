/* A server with far more methods than one connection can name. */
#include <stdio.h>

#include <shunt/stub.h>

#include "support/fixture.h"

enum {
    METHODS = 10000
};

static shunt_method methods[METHODS];
static char names[METHODS][32];

static void answer_with_own_number(shunt_request *rq, const probe_Order *order, void *method)
{
    (void)order;
    shunt_stub_reply(rq, method,
                     &(probe_Answer){.number = (uint64_t)((shunt_method *)method - methods)});
}

static shunt_status register_method(shunt_server *serving, size_t i)
{
    return shunt_stub_register(serving, (const shunt_method *[]){&methods[i]},
                               (shunt_fn[]){(shunt_fn)answer_with_own_number}, 1, &methods[i]);
}

static void register_all(shunt_server *serving)
{
    for (size_t i = 0; i < METHODS; i++)
        CHECK_OK(register_method(serving, i));
    for (size_t i = 0; i < METHODS; i += 99)
        CHECK_STATUS(register_method(serving, i), SHUNT_ALREADY_EXISTS);
}

static void begin_with_many(void)
{
    for (size_t i = 0; i < METHODS; i++) {
        snprintf(names[i], sizeof names[i], "many.Service%zu/Echo", i * 7919 % METHODS);
        methods[i] = probe_Probe_Echo_method;
        methods[i].name = names[i];
    }
    server = server_start(&(struct server_spec){.before_run = register_all});
    client = client_open(server.address, NULL);
}

static void a_channel_calls_one_after_another(void)
{
    begin_with_many();
    for (size_t i = 0; i < (size_t)3 * METHODS; i++) {
        CHECK_OK(shunt_stub_call(client.call, &methods[i % METHODS], &(probe_Order){0},
                                 (const void **)&answer));
        CHECK_EQUAL(answer->number, i % METHODS);
    }
    finish();
}

static void calls_in_flight_outlast_the_change_of_connection(void)
{
    static struct outcome outcomes[METHODS];
    static shunt_call *calls[METHODS];
    struct outcome held = {0};

    begin_with_many();

    shunt_call *holder = shunt_call_new(client.channel);
    CHECK_OK(probe_Probe_Hold_start(holder, &(probe_Order){.number = 7}, record_outcome, &held));
    for (size_t i = 0; i < METHODS; i++) {
        calls[i] = shunt_call_new(client.channel);
        CHECK_OK(shunt_stub_start(calls[i], &methods[i], &(probe_Order){0}, NULL,
                                  (shunt_fn)record_outcome, &outcomes[i]));
    }
    for (size_t i = 0; i < METHODS; i++) {
        CHECK_OK(shunt_call_wait(calls[i]));
        CHECK_EQUAL(outcomes[i].number, i);
        shunt_call_free(calls[i]);
    }
    CHECK_EQUAL(client_release(&client), 1);
    CHECK_OK(shunt_call_wait(holder));
    CHECK_EQUAL(held.number, 7);
    shunt_call_free(holder);
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_channel_calls_one_after_another),
        TEST(calls_in_flight_outlast_the_change_of_connection),
    };
    return RUN_TESTS(argc, argv, tests, NULL);
}
