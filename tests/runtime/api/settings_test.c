/* Settings, options, the log, and misuse of a server. */
#include <stdio.h>
#include <unistd.h>

#include "support/fixture.h"
#include "support/namespaces.h"

static void an_unknown_name_draws_one_warning_with_the_nearest(void)
{
    capture_own_log();
    setenv("SHUNT_MAX_MESAGE", "1M", 1);
    setenv("SHUNT_PLUGIN_PIGEON_SPEED", "3", 1);
    CHECK_OK(shunt_settings_check());
    CHECK_OK(shunt_settings_check());
    CHECK_TEXT(
        own_log(),
        "warning: unknown setting SHUNT_MAX_MESAGE is ignored; did you mean SHUNT_MAX_MESSAGE?\n");
}

static void a_bad_value_is_an_error_for_every_object(void)
{
    static const char *const cases[][3] = {
        {"SHUNT_WAIT", "poll", "must be one of adaptive, spin, sleep"},
        {"SHUNT_MAX_MESSAGE", "lots", "must be a size from 1 to 1G"},
        {"SHUNT_MAX_MESSAGE", "2G", "SHUNT_MAX_MESSAGE is \"2G\""},
        {"SHUNT_MAX_MESSAGE", "99999999999999999999999", "must be a size"},
        {"SHUNT_MAX_CALLS", "-1", "must be a whole number"},
        {"SHUNT_CONNECT_TIMEOUT", "5", "must be a duration from 1ms to 24h"},
        {"SHUNT_LANES", "shn,tcp", "there is no transport called shn"},
        {"SHUNT_WIREUP", "../tcp", "transport names"},
    };
    shunt_channel *channel;
    shunt_server *made;

    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        setenv(cases[i][0], cases[i][1], 1);
        CHECK_STATUS(shunt_channel_new("127.0.0.1:1", NULL, &channel), SHUNT_INVALID_ARGUMENT);
        CHECK_CONTAINS(shunt_last_error(), cases[i][2]);
        CHECK_STATUS(shunt_server_new(NULL, &made), SHUNT_INVALID_ARGUMENT);
        CHECK_CONTAINS(shunt_last_error(), cases[i][0]);
        unsetenv(cases[i][0]);
    }
}

static void check_fails_every_object(const char *name, const char *value, const char *why)
{
    shunt_channel *channel;
    shunt_server *made;

    setenv(name, value, 1);
    CHECK_STATUS(shunt_settings_check(), SHUNT_INVALID_ARGUMENT);
    CHECK_STATUS(shunt_channel_new("127.0.0.1:1", NULL, &channel), SHUNT_INVALID_ARGUMENT);
    CHECK_STATUS(shunt_server_new(NULL, &made), SHUNT_INVALID_ARGUMENT);
    CHECK_CONTAINS(shunt_last_error(), name);
    CHECK_CONTAINS(shunt_last_error(), why);
    unsetenv(name);
}

static void an_empty_setting_for_protection_is_an_error(void)
{
    static const char *const names[] = {
        "SHUNT_PSK_FILE",    "SHUNT_CERT_FILE",          "SHUNT_KEY_FILE",     "SHUNT_CA_FILE",
        "SHUNT_SERVER_NAME", "SHUNT_REQUIRE_ENCRYPTION", "SHUNT_SHARE_MEMORY", "SHUNT_SERVICES"};

    for (size_t i = 0; i < sizeof names / sizeof names[0]; i++) {
        check_fails_every_object(names[i], "", "is set but empty");
        check_fails_every_object(names[i], " \t\r", "is set but empty");
    }
}

static void a_misspelt_setting_for_protection_is_an_error(void)
{
    static const char *const cases[][2] = {
        {"SHUNT_PSKFILE", "SHUNT_PSK_FILE"},
        {"SHUNT_PKS_FILE", "SHUNT_PSK_FILE"},
        {"shunt_psk_file", "SHUNT_PSK_FILE"},
        {"SHUNT_PSK", "SHUNT_PSK_FILE"},
        {"SHUNT_CA_PATH", "SHUNT_CA_FILE"},
        {"SHUNT_CRT_FILE", "SHUNT_CERT_FILE"},
        {"SHUNT_REQUIRE_ENCRYPT", "SHUNT_REQUIRE_ENCRYPTION"},
        {"SHUNT_SHARED_MEMORY", "SHUNT_SHARE_MEMORY"},
    };

    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++)
        check_fails_every_object(cases[i][0], "x", cases[i][1]);
    capture_own_log();
    setenv("SHUNT_PID_FILE", "x", 1);
    setenv("SHUNT_SERVER", "x", 1);
    setenv("SHUNT_SHARED_MEMORY", "x", 1);
    setenv("SHUNT_SHARE_MEMORY", "nobody", 1);
    CHECK_OK(shunt_settings_check());
    CHECK_CONTAINS(own_log(), "unknown setting SHUNT_SHARED_MEMORY is ignored");
}

static void settings_take_effect_and_options_override_them(void)
{
    server = server_start(NULL);
    setenv("SHUNT_MAX_MESSAGE", " 1.5 KiB\r", 1);
    setenv("SHUNT_SHM_RING", "20k", 1);
    setenv("SHUNT_WAIT", "", 1);
    client = client_open(server.address, NULL);
    CHECK_CONTAINS(client_explain(&client), "messages up to 1536 bytes");
    CHECK_CONTAINS(client_explain(&client), "rings of 32 KiB");
    client_close(&client);
    client = client_open(server.address, SHUNT_CHANNEL_OPTIONS(.max_message = MIB));
    client_check_echo(&client, MIB / 2);
    finish();
}

static void a_program_can_read_a_setting_that_is_a_number(void)
{
    int64_t value = 0;

    CHECK_OK(shunt_setting_number("SHUNT_MAX_MESSAGE", &value));
    CHECK_EQUAL(value, 64 * MIB);
    setenv("SHUNT_CONNECT_TIMEOUT", " 1.5s\r", 1);
    CHECK_OK(shunt_setting_number("SHUNT_CONNECT_TIMEOUT", &value));
    CHECK_EQUAL(value, 1500 * SHUNT_MS);

    setenv("SHUNT_MAX_MESSAGE", "2G", 1);
    CHECK_STATUS(shunt_setting_number("SHUNT_MAX_MESSAGE", &value), SHUNT_INVALID_ARGUMENT);
    CHECK_CONTAINS(shunt_last_error(), "must be a size from 1 to 1G");
    CHECK_STATUS(shunt_setting_number("SHUNT_LANES", &value), SHUNT_NOT_FOUND);
    CHECK_STATUS(shunt_setting_number("SHUNT_WAIT", &value), SHUNT_NOT_FOUND);
    CHECK_STATUS(shunt_setting_number("SHUNT_NONE", &value), SHUNT_NOT_FOUND);
    CHECK_CONTAINS(shunt_last_error(), "SHUNT_NONE is not a setting");
    CHECK_EQUAL(value, 1500 * SHUNT_MS);
}

static void every_setting_is_in_the_manual_with_its_default(void)
{
    const shunt_setting *setting;

    for (size_t i = 0; (setting = shunt_setting_at(i)); i++) {
        shell("grep -qF '| `%s` | %s%s%s' docs/settings.md", setting->name,
              *setting->default_value ? "`" : "", setting->default_value,
              *setting->default_value ? "`" : "");
        if (*setting->default_value)
            setenv(setting->name, setting->default_value, 1);
    }
    CHECK_OK(shunt_settings_check());
}

static void options_of_other_versions_are_understood_or_refused(void)
{
    struct {
        shunt_worker_options known;
        uint64_t newer;
    } options = {{.size = sizeof options}, 0};
    shunt_worker *worker;

    CHECK_OK(shunt_worker_new(&options.known, &worker));
    shunt_worker_free(worker);
    options.newer = 1;
    CHECK_STATUS(shunt_worker_new(&options.known, &worker), SHUNT_UNIMPLEMENTED);
    options.known = (shunt_worker_options){.size = 8, .spin_time = -1};
    CHECK_OK(shunt_worker_new(&options.known, &worker));
    shunt_worker_free(worker);
    options.known.size = 0;
    CHECK_STATUS(shunt_worker_new(&options.known, &worker), SHUNT_INVALID_ARGUMENT);
    CHECK_CONTAINS(shunt_last_error(), "sizeof(shunt_worker_options)");
    CHECK_STATUS(shunt_worker_new(SHUNT_WORKER_OPTIONS(.wait = 9), &worker),
                 SHUNT_INVALID_ARGUMENT);
    CHECK_STATUS(shunt_worker_new(SHUNT_WORKER_OPTIONS(.spin_time = -1), &worker),
                 SHUNT_INVALID_ARGUMENT);
}

static void count_line(shunt_log_level level, const char *text, void *counts)
{
    CHECK(!strchr(text, '\n'));
    ((unsigned *)counts)[level]++;
}

static void the_log_has_levels_and_a_handler(void)
{
    unsigned counts[5] = {0};

    server = server_start(NULL);
    shunt_log_set_handler(count_line, counts);
    for (int i = 0; i < 3; i++) {
        if (i == 1)
            setenv("SHUNT_LOG", "INFO", 1);
        if (i == 2)
            shunt_log_set_level(SHUNT_LOG_OFF);
        client = client_open(server.address, NULL);
        client_close(&client);
        CHECK_EQUAL(counts[SHUNT_LOG_INFO], i > 0);
    }
    server_stop(&server);
}

static void a_log_that_nobody_reads_raises_no_sigpipe(void)
{
    int ends[2];

    CHECK(pipe(ends) == 0 && close(ends[0]) == 0 && dup2(ends[1], STDERR_FILENO) == STDERR_FILENO);
    setenv("SHUNT_NONSENSE", "1", 1);
    CHECK_OK(shunt_settings_check());
    CHECK(ferror(stderr));
}

static shunt_status fail_second_init(shunt_worker *worker, unsigned index, void *finis)
{
    (void)worker, (void)finis;
    return index == 1 ? shunt_error(SHUNT_NOT_FOUND, "no disk for worker %u", index) : SHUNT_OK;
}

static void count_fini(shunt_worker *worker, unsigned index, void *finis)
{
    (void)worker;
    *(unsigned *)finis += 1U << index;
}

static void a_server_says_why_it_cannot_run(void)
{
    int no_such_cpu = 1023;
    unsigned finis = 0;
    shunt_server *made;

    CHECK_OK(shunt_server_new(SHUNT_SERVER_OPTIONS(.workers = 3, .worker_init = fail_second_init,
                                                   .worker_fini = count_fini, .hook_arg = &finis),
                              &made));
    test_service_register(made);
    CHECK_OK(shunt_server_listen(made, "127.0.0.1:0"));
    CHECK_STATUS(shunt_server_run(made), SHUNT_NOT_FOUND);
    CHECK_TEXT(shunt_last_error(), "no disk for worker 1");
    CHECK_EQUAL(finis, 1);
    CHECK_STATUS(shunt_server_run(made), SHUNT_FAILED_PRECONDITION);
    CHECK_STATUS(probe_Second_register(made, &(probe_Second_handlers){0}, NULL),
                 SHUNT_FAILED_PRECONDITION);
    shunt_server_free(made);

    CHECK_OK(shunt_server_new(SHUNT_SERVER_OPTIONS(.cpus = &no_such_cpu, .cpu_count = 1), &made));
    CHECK_OK(shunt_server_listen(made, "127.0.0.1:0"));
    CHECK_STATUS(shunt_server_run(made), SHUNT_INVALID_ARGUMENT);
    CHECK_CONTAINS(shunt_last_error(), "CPU 1023");
    shunt_server_free(made);
}

static void ignore_request(shunt_request *rq, const probe_Order *order, void *state)
{
    (void)rq, (void)order, (void)state;
}

static void a_stop_before_the_run_is_not_lost(void)
{
    shunt_server *made;

    CHECK_OK(shunt_server_new(SHUNT_SERVER_OPTIONS(.workers = 2), &made));
    test_service_register(made);
    CHECK_STATUS(
        probe_Second_register(made, &(probe_Second_handlers){.Name = ignore_request}, NULL),
        SHUNT_ALREADY_EXISTS);
    CHECK_OK(shunt_server_listen(made, "127.0.0.1:0"));
    shunt_server_stop(made);
    CHECK_OK(shunt_server_run(made));
    CHECK(shunt_server_stopped(made));
    shunt_server_free(made);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(an_unknown_name_draws_one_warning_with_the_nearest),
        TEST(a_bad_value_is_an_error_for_every_object),
        TEST(an_empty_setting_for_protection_is_an_error),
        TEST(a_misspelt_setting_for_protection_is_an_error),
        TEST(settings_take_effect_and_options_override_them),
        TEST(a_program_can_read_a_setting_that_is_a_number),
        TEST(every_setting_is_in_the_manual_with_its_default),
        TEST(options_of_other_versions_are_understood_or_refused),
        TEST(the_log_has_levels_and_a_handler),
        TEST(a_log_that_nobody_reads_raises_no_sigpipe),
        TEST(a_server_says_why_it_cannot_run),
        TEST(a_stop_before_the_run_is_not_lost),
    };
    return RUN_TESTS(argc, argv, tests, NULL);
}
