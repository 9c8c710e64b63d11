/* The verbs of `shunt` that describe a host or a server, and what all verbs share. */
#include <stdio.h>
#include <stdlib.h>

#include "support/certificates.h"
#include "tool/mirror.h"

static void every_verb_has_help_with_an_example(void)
{
    static const char *const verbs[] = {"info", "ping", "list", "call", "stats", "health"};

    for (size_t i = 0; i < sizeof verbs / sizeof *verbs; i++) {
        CHECK_CONTAINS(run(0, "shunt --help"), verbs[i]);
        CHECK_CONTAINS(run(0, "shunt %s --help", verbs[i]), "Example");
        CHECK_CONTAINS(run(2, "shunt %s --nonsense", verbs[i]), "--help");
    }
    CHECK_CONTAINS(run(2, "shunt call"), "name the server's address");
    CHECK_CONTAINS(run(2, "shunt ping nonsense://a:1"), "there are shm, tcp");
    CHECK_CONTAINS(run(3, "shunt list unix:absent --json"), "{\"error\":{\"code\":14,");
}

static void info_says_why_a_transport_is_of_no_use(void)
{
    const char *info =
        run(0, "echo junk >libshunt-odd.so; SHUNT_PLUGIN_PATH=. SHUNT_DEVICES=absent shunt info");

    CHECK_CONTAINS(info, "shm    usable");
    CHECK_CONTAINS(info, "odd    NOT usable: the odd plugin does not load");
    CHECK_CONTAINS(info, "rdma   NOT usable: ");
    CHECK_CONTAINS(info,
                   "Settings from the environment:\n  SHUNT_PLUGIN_PATH=.  SHUNT_DEVICES=absent\n");
    CHECK_CONTAINS(run(0, "ulimit -l 64; shunt info --json"), "\"memlock_bytes\":65536");
    CHECK_CONTAINS(run(0, "SHUNT_LANES=tcp shunt info"), "shm    NOT usable: SHUNT_LANES rules it");
    CHECK_CONTAINS(run(1, "SHUNT_PSK_FILE=absent.key shunt info"), "absent.key");
    CHECK_CONTAINS(run(1, "SHUNT_SERVICES=odd shunt info"), "SHUNT_SERVICES is \"odd\"");
    CHECK_CONTAINS(run(1, "SHUNT_WAIT=never shunt info"), "SHUNT_WAIT is \"never\"");
}

static void ping_shows_each_lane_chosen_or_refused(void)
{
    serve(SHUNT_SERVER_OPTIONS(.lanes = "tcp", .services = "none"));
    CHECK_CONTAINS(run(0, "shunt ping -v $A"),
                   "lane shm: not used: on the server, the lanes option rules it out");
    CHECK_CONTAINS(run(0, "shunt ping -c 3 $A"), "3 round trips: least");
    CHECK_CONTAINS(run(0, "shunt ping --json -v $A"), "\"lane tcp: chosen\"]");
    CHECK_CONTAINS(run(76, "shunt list $A"), "switched its reflection service off");
    server_stop(&server);
    CHECK_CONTAINS(run(3, "shunt ping -v $A"), "wireup tcp: not used: ");
}

static void the_tool_takes_credentials_from_the_environment(void)
{
    static const char key[] = "000102030405060708090a0b0c0d0e0f";
    const char *path = make_secret_file(key, strlen(key));

    serve(SHUNT_SERVER_OPTIONS(.credentials = SHUNT_CREDENTIALS(.psk_file = path)));
    CHECK_CONTAINS(run(3, "shunt list $A"), "UNAUTHENTICATED");
    CHECK_CONTAINS(run(0, "SHUNT_PSK_FILE=%s shunt ping -v $A", path),
                   "the server has the pre-shared key");
    server_stop(&server);
}

static void list_and_health_describe_a_server(void)
{
    serve(NULL);
    CHECK_CONTAINS(run(0, "shunt list $A"),
                   "mirror.Mirror/Add(stream mirror.Thing) returns (mirror.Thing)\n");
    CHECK_TEXT(run(0, "shunt list $A probe.Second"),
               "probe.Second/Name(probe.Order) returns (probe.Answer)\n");
    CHECK_CONTAINS(run(0, "shunt list $A mirror.Mirror/Echo"),
                   "  bytes load = 10 [(shunt.bulk) = true];\n");
    CHECK_CONTAINS(run(0, "shunt list --json $A mirror.Mirror/Echo"),
                   "\"type\":\"map<int64, bool>\"");
    run(69, "shunt list $A probe.Third");
    CHECK_TEXT(run(0, "shunt health $A"), "SERVING\n");
    CHECK_TEXT(run(1, "shunt health --json $A probe.Second"), "{\"status\":\"NOT_SERVING\"}\n");
    server_stop(&server);
}

static void every_error_is_one_json_document(void)
{
    serve(NULL);
    CHECK_CONTAINS(run(2, "shunt call $A mirror.Mirror/Echo --json '{' 2>words"),
                   "{\"error\":{\"code\":3,\"status\":\"INVALID_ARGUMENT\",\"message\":\"the JSON "
                   "is malformed");
    CHECK_CONTAINS(
        run(2, "shunt call $A mirror.Mirror/Echo --json '{\"x\":1}' 2>words"),
        "{\"error\":{\"code\":3,\"status\":\"INVALID_ARGUMENT\",\"message\":\"the request, at .x");
    CHECK_CONTAINS(
        run(2, "shunt call $A mirror.Mirror/Echo --json --in load=absent 2>words"),
        "{\"error\":{\"code\":3,\"status\":\"INVALID_ARGUMENT\",\"message\":\"cannot read absent");
    CHECK_CONTAINS(
        run(2, "shunt call $A mirror.Mirror/Echo -t soon --json 2>words"),
        "{\"error\":{\"code\":3,\"status\":\"INVALID_ARGUMENT\",\"message\":\"--timeout");
    CHECK_CONTAINS(run(3, "shunt ping -v --json unix:absent 2>words"), "],\"error\":{\"code\":14,");
    CHECK_TEXT(run(2, "shunt stats --json --prometheus $A 2>words"),
               "{\"error\":{\"code\":3,\"status\":\"INVALID_ARGUMENT\","
               "\"message\":\"choose --json or --prometheus\"}}\n");
    server_stop(&server);
}

static void a_lack_of_memory_is_json_too(void)
{
    if (IS_SANITIZED)
        test_skip("a sanitizer does not start under a limit on memory");
    CHECK_TEXT(run(1, "ulimit -v 60000; shunt ping --json -c 10000000 unix:absent 2>words"),
               "{\"error\":{\"code\":2,\"status\":\"UNKNOWN\",\"message\":\"out of memory\"}}\n");
}

static void output_that_is_lost_is_a_failure(void)
{
    CHECK_CONTAINS(run(1, "shunt info >/dev/full"), "cannot write the output");
    run(2, "shunt route 127.0.0.1 --dev lo >/dev/full");
}

static void no_error_repeats_a_secret(void)
{
    static const char *const commands[] = {
        "shunt health $A -H 'Bearer s3cret=='",
        "shunt health $A -H s3cret",
        "shunt health $A -H 'the key: s3cret'",
        "shunt health $A -H 'key: s3cret\xc3\xa9' --json",
        "shunt health $A -H 'key-bin: s3cret!'",
        "shunt health $A -H \"key: s3cret$(printf %20000s x)\"",
        "shunt call $A -H key: s3cret",
        "shunt health $A '--heder=key: s3cret'",
        "shunt health $A '--he=key: s3cret'",
        "shunt health $A -H key=s3cret -xy",
        "shunt health $A --json=s3cret",
        "shunt health $A -t --header=key=s3cret",
        "shunt ping $A -c --header=key=s3cret",
        "shunt list $A --proto -Hkey=s3cret",
        "shunt call $A a.B/C --in --header=s3cret",
        "shunt route ::1 --dev --header=key=s3cret",
        "shunt-bench run $A -t --header=key=s3cret",
        "shunt-bench run $A --depth -Hkey=s3cret",
        "shunt --header=key=s3cret health $A",
        "shunt info --header=key=s3cret",
        "shunt route --header=key=s3cret",
        "shunt-bench run $A --header=key=s3cret",
        "shunt-bench run $A -Hkey=s3cret",
    };

    serve(NULL);
    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++)
        if (strstr(run(2, "%s", commands[i]), "s3cret"))
            test_fail(__FILE__, __LINE__, "%s repeats the secret", commands[i]);
    CHECK_CONTAINS(run(2, "shunt ping $A -vc --json"), "the option -c lacks its value");
    CHECK_CONTAINS(run(2, "shunt list $A --proto -I ."), "the option --proto lacks its value");
    CHECK_CONTAINS(run(2, "shunt list --proto=-a.proto"), "cannot read -a.proto");
    CHECK_CONTAINS(run(2, "shunt list $A --heder=a"), "the option --heder is unknown");
    CHECK_CONTAINS(run(2, "shunt list --json -xy"), "the option -x is unknown");
    CHECK_CONTAINS(run(2, "shunt list $A -H"), "the option -H lacks its value");
    server_stop(&server);
}

static void grpcs_targets_reach_the_library(void)
{
    serve(NULL);
    CHECK_TEXT(run(0, "shunt health dns:///$A && shunt call ipv4:$A,$A mirror.Mirror.Echo"),
               "SERVING\n{}\n");
    run(0, "shunt-bench run dns:///$A --lanes tcp 2>&1 | grep UNIMPLEMENTED");
    server_stop(&server);
    CHECK_CONTAINS(run(2, "shunt-bench run tcp://127.0.0.1:1 --lanes tcp"), "rules out --lanes");
    CHECK(!strstr(run(0, "shunt-bench run unix://$PWD/absent --lanes tcp; :"), "rules out"));
}

/* Each of these would wait for longer than timeout(1) lets it. */
static void the_timeout_bounds_connecting(void)
{
    static const char *const verbs[] = {"ping $A", "list $A", "stats $A", "health $A",
                                        "call $A a.B/C"};

    serve(NULL);
    setenv("SHUNT_CONNECT_TIMEOUT", "100s", 1);
    server_freeze(&server);
    for (size_t i = 0; i < sizeof verbs / sizeof *verbs; i++) {
        const char *output = run(3, "timeout 20 shunt %s -t 0.1 --json", verbs[i]);

        CHECK_CONTAINS(output, "\"error\":{\"code\":4,");
        CHECK_CONTAINS(output, "the --timeout of 100 ms passed while connecting to ");
        CHECK_CONTAINS(output, server.address);
    }
    server_thaw(&server);
    server_stop(&server);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(every_verb_has_help_with_an_example),
        TEST(info_says_why_a_transport_is_of_no_use),
        TEST(ping_shows_each_lane_chosen_or_refused),
        TEST(the_tool_takes_credentials_from_the_environment),
        TEST(list_and_health_describe_a_server),
        TEST(every_error_is_one_json_document),
        TEST(a_lack_of_memory_is_json_too),
        TEST(output_that_is_lost_is_a_failure),
        TEST(no_error_repeats_a_secret),
        TEST(grpcs_targets_reach_the_library),
        TEST(the_timeout_bounds_connecting),
    };

    return RUN_TESTS(argc, argv, tests, NULL);
}
