/*
 * Runs `shunt` through a shell, as a user would, against a server that it has no generated code
 * for.
 */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "descriptors.shunt.h"
#include "grpc/reflection/v1alpha/reflection.shunt.h"
#include "mirror.shunt.h"
#include "support/certificates.h"
#include "support/fixture.h"
#include "support/namespaces.h"

/* ---- The server ---- */

static void return_metadata(shunt_request *rq)
{
    const char *key;
    shunt_str value;

    for (size_t at = 0; shunt_metadata_next(shunt_request_metadata(rq), &at, &key, &value);)
        CHECK_OK(shunt_metadata_add(shunt_request_headers(rq), key, value));
    CHECK_OK(shunt_metadata_add(shunt_request_trailers(rq), "cost", shunt_str_of("3")));
}

static void decode(shunt_request *rq, const mirror_Thing *thing, void *state)
{
    shunt_arena *arena = shunt_arena_new();

    (void)state;
    CHECK_OK(mirror_Thing_decode(thing->data.data, thing->data.size, arena, &thing));
    mirror_Mirror_Decode_reply(rq, thing);
    shunt_arena_free(arena);
}

static void echo(shunt_request *rq, const mirror_Thing *thing, void *state)
{
    (void)state;
    return_metadata(rq);
    mirror_Mirror_Echo_reply(rq, thing);
}

static void print(shunt_request *rq, const mirror_Thing *thing, void *state)
{
    char text[2000];

    (void)state;
    mirror_Thing_print(thing, text, sizeof text);
    for (char *end = text; (end = strpbrk(end, "\n\""));)
        *end = *end == '"' ? '\'' : ' ';
    mirror_Mirror_Print_reply(rq, &(mirror_Thing){.text = shunt_str_of(text)});
}

static void split(shunt_request *rq, const mirror_Thing *thing, void *state)
{
    (void)state;
    return_metadata(rq);
    for (size_t i = 0; i < thing->parts.count; i++)
        CHECK_OK(mirror_Mirror_Split_write(rq, &thing->parts.items[i]));
    if (thing->flag)
        shunt_request_fail(rq, SHUNT_DATA_LOSS, "as asked");
    else
        shunt_request_finish(rq);
}

static void add_one(shunt_request *rq, const mirror_Thing *thing, void *sum)
{
    if (thing)
        *(int64_t *)sum += thing->large + (int64_t)thing->load.size;
    else
        mirror_Mirror_Add_reply(rq, &(mirror_Thing){.large = *(int64_t *)sum});
}

static void add(shunt_request *rq, void *state)
{
    static int64_t sum;

    (void)state;
    sum = 0;
    return_metadata(rq);
    mirror_Mirror_Add_on_message(rq, add_one, &sum);
}

static void chat_once(shunt_request *rq, const mirror_Thing *thing, void *arg)
{
    (void)arg;
    if (!thing || thing->flag)
        shunt_request_finish(rq);
    else
        mirror_Mirror_Chat_write(rq, thing);
}

static void chat(shunt_request *rq, void *state)
{
    (void)state;
    mirror_Mirror_Chat_on_message(rq, chat_once, NULL);
}

static void register_mirror(shunt_server *serving)
{
    CHECK_OK(mirror_Mirror_register(
        serving, &(mirror_Mirror_handlers){echo, print, split, add, chat, decode}, NULL));
    CHECK_OK(shunt_server_set_health(serving, "probe.Second", false));
}

/* ---- The tool. In a command, $A is the server's address. ---- */

static void serve(const shunt_server_options *options)
{
    server = server_start(&(struct server_spec){.options = options, .before_run = register_mirror});
    setenv("A", server.address, 1);
}

SHUNT_PRINTF(2, 3) static const char *run(int exit_status, const char *format, ...)
{
    static char output[1 << 18];
    char command[3000];
    va_list args;

    va_start(args, format);
    vsnprintf(command, sizeof command, format, args);
    va_end(args);

    int status =
        shell_output(output, sizeof output, "PATH=%s/bin:$PATH; cd %s; exec </dev/null; %s",
                     BUILD_FOLDER, test_folder(), command);
    if (status != exit_status)
        test_fail(__FILE__, __LINE__, "%s ended with %d: %s", command, status, output);
    return output;
}

static const char *with_server(const char *before, const char *after)
{
    static char text[1000];

    snprintf(text, sizeof text, "%s%s%s", before, server.address, after);
    return text;
}

static void check_json(const char *json, const char *expected)
{
    char line[2000];

    snprintf(line, sizeof line, "%s\n", expected ? expected : json);
    CHECK_TEXT(run(0, "shunt call $A mirror.Mirror/Echo '%s'", json), line);
}

static void check_mistake(const char *json, const char *why)
{
    CHECK_CONTAINS(run(2, "shunt call $A mirror.Mirror/Echo '%s'", json), why);
}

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

static void json_reaches_the_server_as_protobuf_defines(void)
{
    serve(NULL);
    CHECK_TEXT(run(0, "shunt call $A mirror.Mirror/Print '%s'",
                   "{\"small_int\":\"-7\",\"large\":-1e3,\"huge\":\"18446744073709551615\","
                   "\"data\":\"aGk\",\"shade\":2,"
                   "\"numbers\":[-1,2],\"flag\":null,\"when\":\"1970-01-02T01:00:00.5+01:00\","
                   "\"span\":\"-1.25s\",\"mask\":\"aB.c,d\"}"),
               "{\"words\":\"small_int: -7 large: -1000 huge: 18446744073709551615 data: 'hi' "
               "shade: DARK numbers: -1 numbers: 2 "
               "when {   seconds: 86400   nanos: 500000000 } span {   seconds: -1   nanos: "
               "-250000000 } mask {   paths: 'a_b.c'   paths: 'd' } \"}\n");
    check_json("{}", NULL);
    check_json("{\"smallInt\":-2147483648,\"large\":\"-9223372036854775808\",\"word\":4294967295,"
               "\"single\":0.1,\"real\":\"-Infinity\","
               "\"flag\":true,\"words\":\"a\\u0000\\\"é\",\"data\":\"+/"
               "8=\",\"load\":\"AAEC\",\"shade\":\"DARK\",\"maybe\":0}",
               NULL);
    check_json("{\"parts\":[{},{\"shade\":7}],\"named\":{\"\":{\"left\":\"\"}},\"switches\":{\"-"
               "5\":false},\"right\":{}}",
               NULL);
    check_json("{\"when\":\"0001-01-01T00:00:00Z\",\"span\":\"-0.000000001s\",\"mask\":\"aB.c,d\","
               "\"object\":{\"a\":[1.5,null,\"x\",{\"b\":true}]},\"value\":null,\"wrapped\":\"0\"}",
               NULL);
    check_json("{\"any\":{\"@type\":\"x/mirror.Thing\",\"any\":{\"@type\":\"x/"
               "google.protobuf.Duration\",\"value\":\"3s\"}}}",
               NULL);
    check_json("{\"text\":\"\\u001b[2J\\u009b\\u202e\",\"data\":\"-_8\",\"smallInt\":0}",
               "{\"words\":\"\\u001b[2J\\u009b\\u202e\",\"data\":\"+/8=\"}");
    server_stop(&server);
}

static void a_mistake_in_the_json_is_named_and_nothing_is_called(void)
{
    serve(NULL);
    check_mistake("{\"parts\":[{},{\"wrods\":1}]}",
                  "at .parts[1].wrods: mirror.Thing has no such field; it has smallInt");
    check_mistake("{\"smallInt\":2147483648}", "2147483648 is no int32");
    check_mistake("{\"word\":-1}", "is no fixed32");
    check_mistake("{\"large\":1.5}", "is no sint64");
    check_mistake("{\"huge\":99999999999999999999999}", "is no uint64");
    check_mistake("{\"single\":1e40}", "is no float");
    check_mistake("{\"flag\":\"true\"}", "is no bool");
    check_mistake("{\"data\":\"a b\"}", "in base64");
    check_mistake("{\"shade\":\"LIGHT\"}", "is no mirror.Shade");
    check_mistake("{\"left\":\"\",\"right\":{}}", "oneof");
    check_mistake("{\"numbers\":1}", "must be an array");
    check_mistake("{\"when\":\"2026-02-30T00:00:00Z\"}", "a timestamp is written as");
    check_mistake("{\"any\":{\"@type\":\"x/absent.Type\"}}", "@type");
    check_mistake("{\n\"flag\":", "malformed on line 2");
    check_mistake("{} {}", "takes one request");
    CHECK_CONTAINS(run(0, "shunt stats --prometheus $A"),
                   "shunt_calls_total{method=\"mirror.Mirror/Echo\"} 0\n");
    server_stop(&server);
}

static void a_failed_call_gives_its_status(void)
{
    serve(NULL);
    CHECK_TEXT(run(69, "shunt call $A probe.Probe/Fail '{\"number\":5,\"text\":\"gone\\u001b\"}'"),
               with_server("shunt: NOT_FOUND: gone\\x1b (server ", ")\n"));
    CHECK_TEXT(run(79, "shunt call --json $A mirror.Mirror/Split '{\"flag\":true}' 2>words"),
               with_server("{\"error\":{\"code\":15,\"status\":\"DATA_LOSS\",\"message\":\"as "
                           "asked\",\"server\":\"",
                           "\"}}\n"));
    CHECK_CONTAINS(run(76, "shunt call $A mirror.Mirror/Absent"), "shunt list");
    run(68, "shunt call -t 1 $A probe.Probe/Hold '{\"number\":1}'");
    CHECK_CONTAINS(run(0, "shunt stats $A"), "probe.Probe/Fail  errors: 1 NOT_FOUND\n");
    CHECK_CONTAINS(run(0, "shunt stats --json $A"),
                   "\"name\":\"probe.Probe/Fail\",\"calls\":1,\"errors\":{\"NOT_FOUND\":1}");
    CHECK_CONTAINS(
        run(0, "shunt stats --prometheus $A"),
        "shunt_call_duration_seconds_bucket{method=\"probe.Probe/Fail\",le=\"+Inf\"} 1\n");
    server_stop(&server);
}

static void streams_are_lines_of_json(void)
{
    serve(NULL);
    CHECK_TEXT(run(0, "shunt call $A mirror.Mirror/Split '{\"parts\":[{\"word\":1},{}]}'"),
               "{\"word\":1}\n{}\n");
    CHECK_TEXT(run(79, "shunt call $A mirror.Mirror/Split '{\"parts\":[{}],\"flag\":true}'"),
               with_server("{}\nshunt: DATA_LOSS: as asked (server ", ")\n"));
    CHECK_TEXT(run(0, "seq 1000 | sed 's/.*/{\"large\":&}/' | shunt call $A mirror.Mirror/Add"),
               "{\"large\":\"500500\"}\n");
    CHECK_TEXT(run(0, "printf '\\357\\273\\277{\"word\":\\r\\n1}\\r\\n\\r\\n{}' | shunt call $A "
                      "mirror.Mirror/Chat"),
               "{\"word\":1}\n{}\n");
    CHECK_TEXT(run(0, "mkfifo in; exec 3<>in; echo '{} {\"flag\":true}' >&3; shunt call $A "
                      "mirror.Mirror/Chat <&3"),
               "{}\n");
    CHECK_CONTAINS(run(2, "echo '{} {\"x\":1}' | shunt call $A mirror.Mirror/Add"),
                   "request 2, at .x");
    server_stop(&server);
}

static void bytes_come_from_files_and_go_to_them(void)
{
    serve(NULL);
    run(0, "head -c 20000000 /dev/urandom >big; echo small >small; echo old >kept");
    CHECK_TEXT(run(0, "shunt call $A mirror.Mirror/Echo --in load=big --in right.data=small --out "
                      "load=copy --out right.data=kept; cmp big copy; cat kept"),
               "{\"right\":{}}\nsmall\n");
    CHECK_TEXT(run(0, "cat big | shunt call $A mirror.Mirror/Add --in load=/dev/stdin"),
               "{\"large\":\"20000000\"}\n");
    CHECK_TEXT(
        run(0, "shunt call $A mirror.Mirror/Split "
               "'{\"parts\":[{\"load\":\"YQ==\"},{\"load\":\"Yg==\"}]}' --out load=both; cat both"),
        "{}\n{}\nab");
    run(79, "shunt call $A mirror.Mirror/Split '{\"parts\":[{\"load\":\"YQ==\"}],\"flag\":true}' "
            "--out load=kept");
    CHECK_TEXT(run(0, "cat kept*"), "small\n");
    CHECK_CONTAINS(run(2, "shunt call $A mirror.Mirror/Echo --in word=small"),
                   "only a bytes field");
    CHECK_CONTAINS(run(2, "shunt call $A mirror.Mirror/Echo --in load=absent"),
                   "cannot read absent");
    server_stop(&server);
}

static void a_file_can_be_a_standard_stream(void)
{
    serve(NULL);
    CHECK_TEXT(run(0, "printf hi | shunt call $A mirror.Mirror/Echo --in load=- --out load=- "
                      "2>json | cat; cat json; test ! -e ./-"),
               "hi{}\n");
    CHECK_TEXT(run(0, "echo old >log; printf hi | shunt call $A mirror.Mirror/Echo --in load=- "
                      "--out load=/dev/stdout 2>json >>log; cat log"),
               "old\nhi");
    CHECK_TEXT(run(0, "shunt call $A mirror.Mirror/Echo '{\"data\":\"YQ==\"}' --out data=log "
                      "2>json >>log; cat log"),
               "old\nhia");
    CHECK_TEXT(run(0, "{ read -r line; shunt call $A mirror.Mirror/Echo --in data=-; } <log"),
               "{\"data\":\"aGlh\"}\n");
    CHECK_TEXT(run(0, "shunt call $A mirror.Mirror/Echo --out data=/dev/null >/dev/null"), "");
    CHECK_TEXT(run(2, "shunt call $A mirror.Mirror/Echo --json --out absent=- 2>json"), "");
    CHECK_CONTAINS(run(2, "echo {} | shunt call $A mirror.Mirror/Echo - --in load=-"),
                   "standard input can be");
    CHECK_CONTAINS(
        run(2, "echo {} | shunt call $A mirror.Mirror/Echo --in data=/dev/stdin --in load=-"),
        "standard input can be");
    server_stop(&server);
}

static void files_lose_nothing_silently(void)
{
    serve(NULL);
    run(0, "printf hi >hi; echo old >intact");
    CHECK_CONTAINS(run(2, "shunt call $A mirror.Mirror/Echo '{\"left\":\"x\"}' --in right.data=hi"),
                   "oneof");
    CHECK_CONTAINS(run(2, "shunt call $A mirror.Mirror/Echo --out load=a --out load=b"),
                   "goes to a already");
    CHECK_CONTAINS(run(0, "shunt call $A mirror.Mirror/Echo --out right.load=intact"),
                   "nothing was written");
    CHECK_TEXT(run(0, "cat intact*"), "old\n");
    CHECK_TEXT(run(0, "shunt call $A mirror.Mirror/Echo '{\"right\":{}}' --out right.load=intact; "
                      "cat intact"),
               "{\"right\":{}}\n");
    CHECK_TEXT(
        run(0,
            "echo '{\"large\":10} {\"large\":100}' | shunt call $A mirror.Mirror/Add --in load=hi"),
        "{\"large\":\"112\"}\n");
    CHECK_TEXT(run(0, "shunt call $A mirror.Mirror/Add --in load=hi"), "{\"large\":\"2\"}\n");
    server_stop(&server);
}

static void escapes_arrive_intact_or_are_refused(void)
{
    serve(NULL);
    check_json("{\"words\":\"\\ud836\\udc00\\uD876\\uDC00\\\\ud800\"}",
               "{\"words\":\"𝠀𭠀\\\\ud800\"}");
    check_mistake("{\"words\":\"\\ud800\"}", "surrogate");
    check_mistake("{\"words\":\"\\udc00\"}", "surrogate");
    check_mistake("{\"words\":\"\\ud800\\u0041\"}", "surrogate");
    check_mistake("{\"named\":{\"a\\u0000b\" :{}}}", "has a NUL");
    CHECK_CONTAINS(run(2, "shunt call $A mirror.Mirror/Echo \"{'flag':true}\""), "double quotes");
    CHECK_TEXT(run(0, "printf '%%65519s{\"words\":\"\\\\ud836\\\\udc00\"}' '' >split; shunt call "
                      "$A mirror.Mirror/Echo - <split"),
               "{\"words\":\"𝠀\"}\n");
    server_stop(&server);
}

static void numbers_are_read_exactly(void)
{
    serve(NULL);
    check_json("{\"large\":9007199254740993.0,\"huge\":1e18}",
               "{\"large\":\"9007199254740993\",\"huge\":\"1000000000000000000\"}");
    check_json("{\"large\":-9223372036854775808,\"huge\":18446744073709551615}",
               "{\"large\":\"-9223372036854775808\",\"huge\":\"18446744073709551615\"}");
    check_json("{\"real\":100000000000000000000,\"value\":100000000000000000000}",
               "{\"real\":1e+20,\"value\":1e+20}");
    check_json("{\"smallInt\":1200e-2,\"word\":0e999999999}", "{\"smallInt\":12}");
    check_mistake("{\"large\":-9223372036854775809}", "is no sint64");
    check_mistake("{\"huge\":18446744073709551616}", "is no uint64");
    check_mistake("{\"large\":1.00000000000000000001}", "is no sint64");
    check_mistake("{\"value\":9007199254740993}", "would round this integer");
    check_mistake("{\"object\":{\"id\":-1234567890123456789}}", "would round this integer");
    check_json("{\"value\":[9007199254740992,9007199254740993e0]}",
               "{\"value\":[9007199254740992,9007199254740992]}");
    check_mistake("{\"huge\":1e20}", "is no uint64");
    check_mistake("{\"when\":\"2026-01-01T00:00:61Z\"}", "a timestamp is written as");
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

static void list_shows_what_json_must_heed(void)
{
    serve(NULL);
    CHECK_CONTAINS(run(0, "shunt list $A mirror.Mirror/Echo"),
                   "  oneof choice {\n    string left = 17;\n    mirror.Thing right = 18;\n  }\n");
    CHECK_CONTAINS(run(0, "shunt list $A mirror.Mirror/Echo"), "  optional int32 maybe = 12;\n");
    CHECK_CONTAINS(run(0, "shunt list $A mirror.Mirror/Echo"),
                   " text = 8 [json_name = \"words\"];\n");
    CHECK_CONTAINS(run(0, "shunt list $A mirror.Mirror/Echo"), " small_int = 1;\n");
    CHECK_CONTAINS(run(0, "shunt list $A mirror.Mirror/Echo"),
                   "// google.protobuf.Duration is written in JSON as \"1.5s\"\n");
    run(1, "shunt list $A mirror.Mirror/Echo | grep 'message google'");
    CHECK_CONTAINS(run(0, "shunt list $A mirror.Mirror/Echo --json"), "\"oneof\":\"choice\"");
    CHECK_CONTAINS(run(0, "shunt list $A mirror.Mirror/Echo --json"),
                   "\"google.protobuf.Duration\":\"1.5s\"");
    server_stop(&server);
}

static void only_what_json_allows_is_read(void)
{
    static const char *const numerals[] = {"1.", "-.5", ".5", "-01", "01", "+1", "1e", "-", "1-2"};
    char json[100];

    serve(NULL);
    for (size_t i = 0; i < sizeof numerals / sizeof *numerals; i++) {
        snprintf(json, sizeof json, "{\"real\":%s}", numerals[i]);
        check_mistake(json, "a number is written as");
        snprintf(json, sizeof json, "{\"real\":\"%s\"}", numerals[i]);
        check_mistake(json, "is no double");
    }
    check_mistake("{\"value\":NaN}", "takes double quotes");
    check_mistake("{\"real\":Infinity}", "takes double quotes");
    check_mistake("{\"flag\":True}", "takes double quotes");
    check_mistake("// saved\n{}", "on line 1: JSON has no comments");
    check_mistake("{\"flag\":true,\n}", "is a comma left over?");
    check_mistake("{\"numbers\":[1,]}", "is a comma left over?");
    check_mistake("{},{}", "a comma is out of place");
    check_mistake("{\"words\":\"a\tb\"}", "must be escaped");
    check_mistake("{\"words\":\"\nb\"}", "must be escaped");
    check_mistake("{\"flag\":true,}", "malformed");
    check_mistake("{/**/}", "malformed");
    check_mistake("{\"numbers\":[1}}", "malformed");
    check_mistake("{\"data\":\"aGk==\"}", "in base64");
    check_mistake("{\"data\":\"=\"}", "in base64");
    check_mistake("{\"shade\":\"DARK\\u0000x\"}", "is no mirror.Shade");
    check_mistake("{\"real\":\"NaN\\u0000x\"}", "is no double");
    check_mistake("{\"span\":\"1s\\u0000x\"}", "a duration is written as");
    check_mistake("{\"when\":\"2026-01-01T00:00:00Z\\u0000x\"}", "a timestamp is written as");
    check_mistake("{\"when\":\"2026- 1-01T00:00:00Z\"}", "a timestamp is written as");
    check_mistake("{\"when\":\"2026-01-01T00:00:00+ 1:00\"}", "a timestamp is written as");
    check_mistake("{\"mask\":\"a\\u0000,b\"}", "a field mask is written as");
    check_mistake("{\"mask\":\"a,\"}", "a field mask is written as");
    check_mistake("{\"mask\":\"a, b\"}", "a field mask is written as");
    check_mistake("{\"any\":{\"@type\":\"x/google.protobuf.Value\"}}", "and no others");
    check_mistake("{\"any\":{\"@type\":\"x/google.protobuf.Value\",\"valeu\":1}}", "and no others");
    check_mistake("{\"any\":{\"@type\":\"x/google.protobuf.Value\",\"value\":1,\"x\":1}}",
                  "and no others");
    check_mistake("{\"old\":{\"size\":2}}", "is no older.Size");
    check_mistake("{\"recent\":{\"closed\":2}}", "is no newer.Closed");
    check_json("{\"old\":{\"size\":1},\"recent\":{\"open\":2}}",
               "{\"old\":{\"size\":\"SMALL\"},\"recent\":{\"open\":2}}");
    check_json("{\"any\":{\"@type\":\"x/google.protobuf.Value\",\"value\":null}}", NULL);
    check_json("{\"single\":-0,\"real\":-0,\"value\":-0}", NULL);
    check_json("{\"word\":-0}", "{}");
    server_stop(&server);
}

static void nothing_is_given_twice(void)
{
    serve(NULL);
    check_mistake("{\"words\":\"a\",\n\"words\":\"b\"}", "the key \"words\" on line 2");
    check_mistake("{\"flag\":null,\"right\":{},\"fl\\u0061g\":true}", "the key \"flag\"");
    check_mistake("{\"named\":{\"a\":{},\"a\":{}}}", "the key \"a\"");
    check_mistake("{\"value\":[{\"\":1,\"\":2}]}", "the key \"\"");
    check_mistake("{\"switches\":{\"10\":true,\"1e1\":false}}", "the key \"10\" is given already");
    check_mistake("{\"small_int\":null,\"smallInt\":1}", "also given as smallInt");
    check_json("{\"flag\":true,\"words\":\"flag\",\"parts\":[{\"flag\":true},{\"flag\":true}]}",
               NULL);
    server_stop(&server);
}

/* `encoding` is a format of printf(1). */
static void check_unprintable(const char *encoding, const char *why)
{
    const char *output =
        run(1, "printf '%s' | shunt call $A mirror.Mirror/Decode --in data=-", encoding);

    CHECK(strstr(output, "shunt: JSON cannot express the reply") == output);
    CHECK_CONTAINS(output, why);
}

static void what_has_no_json_form_is_an_error(void)
{
    static const char *const paths[] = {"a_1", "aBc", "a__", "ab_", "a,b", "a b", "a\\0b"};
    char mask[40];

    serve(NULL);
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++) {
        snprintf(mask, sizeof mask, "\\252\\1\\5\\n\\3%s", paths[i]);
        check_unprintable(mask, "would be read back as another");
    }
    check_unprintable("\\252\\1\\2\\n\\0", "would be read back as another");
    check_unprintable("\\272\\1\\11\\21\\0\\0\\0\\0\\0\\0\\370\\177", "is NaN or infinite");
    check_unprintable("\\272\\1\\11\\21\\0\\0\\0\\0\\0\\0\\360\\177", "is NaN or infinite");
    check_unprintable("\\272\\1\\0", "has none of its fields set");
    check_unprintable("\\272\\1\\2\\10\\1", "other than NULL_VALUE");
    check_unprintable("\\232\\1\\6\\20\\200\\224\\353\\334\\3", "is out of range");
    check_unprintable("\\322\\1\\3\\52\\1\\377", "its text is not UTF-8");
    check_unprintable("\\322\\1\\7\\42\\5\\n\\1\\377\\20\\1", "its key is not UTF-8");
    check_unprintable("\\322\\1\\4\\60\\1\\70\\2", "has the same name in JSON");
    check_unprintable("\\312\\1\\3\\22\\1x", "has a value but no type");
    check_unprintable("\\312\\1\\23\\n\\16x/mirror.Thing\\22\\1\\10", "because of an Any");
    check_unprintable("\\312\\1\\30\\n\\16x/mirror.Thing\\22\\6\\222\\1\\0\\222\\1\\0",
                      "in several parts");
    check_unprintable("\\312\\1\\30\\n\\16x/mirror.Thing\\22\\6\\222\\1\\0\\212\\1\\0",
                      "of its oneof");
    server_stop(&server);
}

static void unknown_fields_can_be_ignored(void)
{
    serve(NULL);
    CHECK_TEXT(
        run(0, "shunt call --ignore-unknown $A mirror.Mirror/Echo '%s'",
            "{\"x\":[{}],\"word\":1,\"shade\":\"LIGHT\",\"right\":{\"y\":null},"
            "\"old\":{\"size\":2,\"sizes\":[\"HUGE\",\"SMALL\"],\"named\":{\"a\":\"HUGE\",\"b\":1}}"
            "}"),
        "{\"word\":1,\"right\":{},\"old\":{\"sizes\":[\"SMALL\"],\"named\":{\"b\":\"SMALL\"}}}\n");
    CHECK_CONTAINS(run(2, "shunt call --ignore-unknown $A mirror.Mirror/Echo '{\"shade\":true}'"),
                   "is no mirror.Shade");
    CHECK_CONTAINS(run(2, "shunt call --ignore-unknown $A mirror.Mirror/Echo '{\"x\":1,\"x\":1}'"),
                   "given already");
    server_stop(&server);
}

static void defaults_can_be_printed(void)
{
    serve(NULL);
    CHECK_TEXT(
        run(0, "shunt call --emit-defaults $A mirror.Mirror/Echo '{\"old\":{},\"recent\":{}}'"),
        "{\"smallInt\":0,\"large\":\"0\",\"huge\":\"0\",\"word\":0,\"single\":0,\"real\":0,"
        "\"flag\":false,\"words\":\"\",\"data\":\"\",\"load\":\"\",\"shade\":\"NONE\","
        "\"numbers\":[],\"parts\":[],\"named\":{},\"switches\":{},"
        "\"old\":{\"sizes\":[],\"named\":{}},\"recent\":{\"implicit\":0}}\n");
    CHECK_CONTAINS(run(0, "shunt call --emit-defaults $A mirror.Mirror/Echo '{\"data\":\"aGk=\"}' "
                          "--out data=saved"),
                   "\"words\":\"\",\"load\":");
    CHECK_CONTAINS(run(0, "shunt call $A mirror.Mirror/Echo '{\"old\":{}}' --out old.data=saved"),
                   "nothing was written");
    CHECK_TEXT(run(0, "cat saved"), "hi");
    server_stop(&server);
}

static void headers_are_sent_as_typed_and_shown(void)
{
    serve(NULL);
    CHECK_TEXT(run(0, "shunt call -v $A mirror.Mirror/Echo -H 'Authorization:  Bearer abc== ' "
                      "-H URL=http://a -H 'Id-Bin: AP8' -H id-bin=hi -H empty="),
               "header authorization: Bearer abc==\nheader url: http://a\nheader id-bin: AP8=\n"
               "header id-bin: aGk=\nheader empty: \n{}\ntrailer cost: 3\n");
    CHECK_TEXT(
        run(79, "shunt call -v -H a:1 $A mirror.Mirror/Split '{\"parts\":[{},{}],\"flag\":true}' "
                ">all 2>&1; status=$?; head -n 4 all; exit $status"),
        "header a: 1\n{}\n{}\ntrailer cost: 3\n");
    CHECK_CONTAINS(run(79, "shunt call -v -H a:1 $A mirror.Mirror/Split '{\"flag\":true}'"),
                   "header a: 1\ntrailer cost: 3\nshunt: DATA_LOSS");
    CHECK_TEXT(run(0, "shunt call --show-metadata --json -H a:1 -H a:2 $A mirror.Mirror/Add "
                      "2>shown; cat shown"),
               "{}\n{\"headers\":{\"a\":[\"1\",\"2\"]}}\n{\"trailers\":{\"cost\":[\"3\"]}}\n");
    server_stop(&server);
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

static void a_method_may_be_named_with_dots(void)
{
    serve(NULL);
    CHECK_TEXT(run(0, "shunt call $A mirror.Mirror.Echo; shunt call $A /mirror.Mirror/Echo"),
               "{}\n{}\n");
    run(0, "shunt list $A mirror.Mirror/Echo >a && shunt list $A mirror.Mirror.Echo >b && "
           "shunt list $A /mirror.Mirror/Echo >c && cmp a b && cmp a c");
    CHECK_CONTAINS(run(69, "shunt list $A mirror.Mirror.Absent"), "no such service or method");
    CHECK_CONTAINS(run(76, "shunt call $A mirror.Mirror.Absent"), "no method mirror.Mirror.Absent");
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

static void the_timeout_bounds_input_output_and_pauses(void)
{
    serve(NULL);
    run(0, "mkfifo silent full");
    CHECK_CONTAINS(
        run(68, "timeout 20 shunt call -t 1 $A mirror.Mirror/Echo - --out data=late 0<>silent"),
        "DEADLINE_EXCEEDED");
    CHECK_TEXT(run(0, "find . -name 'late*'"), "");
    run(68, "head -c 200000 /dev/zero | timeout 20 shunt call -t 1 --json $A mirror.Mirror/Echo "
            "--in data=- 1<>full 2>&1");
    run(68, "timeout 20 shunt ping -t 1 -c 2 -i 100 $A");
    run(0, "shunt info -t 100 && shunt route -t 100 127.0.0.1 --dev lo");
    server_stop(&server);
}

/* ---- Schemas from files, and gRPC ---- */

static void proto_files_stand_in_for_reflection(void)
{
    serve(SHUNT_SERVER_OPTIONS(.services = "none"));
    setenv("P", "-I " TOOL_TEST_FOLDER " --proto mirror.proto", 1);
    CHECK_CONTAINS(run(76, "shunt call $A mirror.Mirror/Echo"), "with --proto");
    CHECK_TEXT(run(0, "shunt call $P $A mirror.Mirror.Echo '{\"smallInt\":3}'"),
               "{\"smallInt\":3}\n");
    run(0, "head -c 3000000 /dev/urandom >a && "
           "shunt call $P $A mirror.Mirror/Echo --in load=a --out load=b && cmp a b");
    CHECK_CONTAINS(run(0, "shunt list $P"), "mirror.Mirror/Split(mirror.Thing) returns (stream ");
    CHECK_CONTAINS(run(0, "shunt list $P mirror.Mirror/Echo"), "[(shunt.bulk) = true]");
    CHECK_CONTAINS(run(2, "shunt call $P $A mirror.Mirror/Absent"), "have no mirror.Mirror/Absent");
    CHECK_CONTAINS(run(2, "shunt list --proto absent.proto"), "shunt: error: cannot read absent");
    CHECK_CONTAINS(
        run(2, "echo 'message {' >bad.proto; shunt call --json --proto bad.proto $A a/b"),
        "{\"error\":{\"code\":3,");
    CHECK_CONTAINS(run(2, "shunt list --proto bad.proto"), "bad.proto:1:9: error");
    CHECK_CONTAINS(run(2, "shunt list -I . $A"), "--proto");
    server_stop(&server);
}

static void need_grpc(void)
{
    if (access(BUILD_FOLDER "/lib/shunt/libshunt-grpc.so", F_OK) != 0)
        test_skip("the grpc plugin was not built");
}

static void the_verbs_work_over_grpc(void)
{
    need_grpc();
    serve(SHUNT_SERVER_OPTIONS(.services = "health,reflection"));
    run(0, "shunt list $A >a && shunt list grpc://$A | grep -v Unserved >b && cmp a b");
    CHECK_CONTAINS(run(0, "shunt list grpc://$A mirror.Mirror.Echo"), " small_int = 1;\n");
    CHECK_TEXT(run(0, "shunt call grpc://$A mirror.Mirror/Echo '{\"smallInt\":3}'"),
               "{\"smallInt\":3}\n");
    CHECK_CONTAINS(run(76, "shunt call grpc://$A mirror.Absent/Echo"), "shunt list");
    CHECK_TEXT(run(0, "shunt health grpc://$A"), "SERVING\n");
    CHECK_TEXT(run(1, "shunt health grpc://$A probe.Second"), "NOT_SERVING\n");
    CHECK_CONTAINS(run(0, "shunt ping -c 2 grpc://$A"), "on lane grpc");
    CHECK_CONTAINS(run(76, "shunt stats grpc://$A"), "this gRPC server has no statistics");
    server_stop(&server);
    serve(SHUNT_SERVER_OPTIONS(.services = "none"));
    CHECK_TEXT(run(76, "shunt list grpc://$A"),
               "shunt: UNIMPLEMENTED: the server offers no gRPC reflection; name its .proto files "
               "with --proto\n");
    CHECK_CONTAINS(run(76, "shunt health grpc://$A"), "does not offer grpc.health.v1.Health");
    run(0, "shunt ping -c 2 grpc://$A");
    server_stop(&server);
}

/* As in other servers' descriptors: no JSON names, and types that are named from their scope. */
static void shorten_fields(const descriptors_Message *message)
{
    for (size_t i = 0; i < message->fields.count; i++) {
        descriptors_Field *field = (descriptors_Field *)&message->fields.items[i];

        field->has_json_name = false;
        if (strncmp(field->type_name.data, ".mirror.", 8) == 0)
            field->type_name = shunt_str_of(field->type_name.data + 8);
    }
}

/* It sends no import unasked, and lacks shunt/options.proto. */
static void answer_sparely(shunt_request *rq,
                           const grpc_reflection_v1_ServerReflectionRequest *asked, void *arena)
{
    const shunt_file *own = mirror_Thing_type.file, *file = NULL;
    const descriptors_File *decoded;
    static uint8_t encoded[16384];
    shunt_bytes bytes = {encoded, 0};

    if (!asked) {
        shunt_arena_free(arena);
        shunt_request_finish(rq);
        return;
    }
    for (size_t i = 0; i < own->import_count; i++)
        if (strcmp(own->imports[i]->name, asked->file_by_filename.data) == 0)
            file = own->imports[i];
    if (strcmp(asked->file_containing_symbol.data, "mirror.Mirror") == 0)
        file = own;

    grpc_reflection_v1_ServerReflectionResponse response = {
        .message_response_case =
            grpc_reflection_v1_ServerReflectionResponse_message_response_error_response,
        .error_response = &(grpc_reflection_v1_ErrorResponse){.error_code = SHUNT_NOT_FOUND}};
    grpc_reflection_v1_FileDescriptorResponse files = {.file_descriptor_proto = {&bytes, 1}};
    if (file) {
        CHECK_OK(
            descriptors_File_decode(file->descriptor.data, file->descriptor.size, arena, &decoded));
        shorten_fields(decoded->messages.items);
        CHECK_OK(descriptors_File_encode(decoded, encoded, sizeof encoded, &bytes.size));
        response.message_response_case =
            grpc_reflection_v1_ServerReflectionResponse_message_response_file_descriptor_response;
        response.file_descriptor_response = &files;
    }
    CHECK_OK(grpc_reflection_v1alpha_ServerReflection_ServerReflectionInfo_write(rq, &response));
}

static void reflect_sparely(shunt_request *rq, void *state)
{
    (void)state;
    grpc_reflection_v1alpha_ServerReflection_ServerReflectionInfo_on_message(rq, answer_sparely,
                                                                             shunt_arena_new());
}

static void register_spare_reflection(shunt_server *serving)
{
    register_mirror(serving);
    CHECK_OK(grpc_reflection_v1alpha_ServerReflection_register(
        serving, &(grpc_reflection_v1alpha_ServerReflection_handlers){reflect_sparely}, NULL));
}

static void an_older_reflection_service_will_do(void)
{
    need_grpc();
    server = server_start(&(struct server_spec){.before_run = register_spare_reflection});
    CHECK_TEXT(run(0, "shunt call grpc://%s mirror.Mirror/Echo '{\"smallInt\":3}'", server.address),
               "{\"smallInt\":3}\n");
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
        TEST(json_reaches_the_server_as_protobuf_defines),
        TEST(a_mistake_in_the_json_is_named_and_nothing_is_called),
        TEST(a_failed_call_gives_its_status),
        TEST(streams_are_lines_of_json),
        TEST(bytes_come_from_files_and_go_to_them),
        TEST(a_file_can_be_a_standard_stream),
        TEST(files_lose_nothing_silently),
        TEST(escapes_arrive_intact_or_are_refused),
        TEST(numbers_are_read_exactly),
        TEST(every_error_is_one_json_document),
        TEST(a_lack_of_memory_is_json_too),
        TEST(output_that_is_lost_is_a_failure),
        TEST(list_shows_what_json_must_heed),
        TEST(only_what_json_allows_is_read),
        TEST(nothing_is_given_twice),
        TEST(what_has_no_json_form_is_an_error),
        TEST(unknown_fields_can_be_ignored),
        TEST(defaults_can_be_printed),
        TEST(headers_are_sent_as_typed_and_shown),
        TEST(no_error_repeats_a_secret),
        TEST(a_method_may_be_named_with_dots),
        TEST(grpcs_targets_reach_the_library),
        TEST(the_timeout_bounds_connecting),
        TEST(the_timeout_bounds_input_output_and_pauses),
        TEST(proto_files_stand_in_for_reflection),
        TEST(the_verbs_work_over_grpc),
        TEST(an_older_reflection_service_will_do),
    };

    return RUN_TESTS(argc, argv, tests, NULL);
}
