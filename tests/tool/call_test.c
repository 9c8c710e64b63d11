/* `shunt call`: statuses, streams, files, metadata and timeouts. */
#include <stdio.h>

#include "tool/mirror.h"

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

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_failed_call_gives_its_status),
        TEST(streams_are_lines_of_json),
        TEST(bytes_come_from_files_and_go_to_them),
        TEST(a_file_can_be_a_standard_stream),
        TEST(files_lose_nothing_silently),
        TEST(headers_are_sent_as_typed_and_shown),
        TEST(a_method_may_be_named_with_dots),
        TEST(the_timeout_bounds_input_output_and_pauses),
    };

    return RUN_TESTS(argc, argv, tests, NULL);
}
