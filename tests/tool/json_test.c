/* The JSON that `shunt call` reads and prints. */
#include <stdio.h>

#include "tool/mirror.h"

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

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(json_reaches_the_server_as_protobuf_defines),
        TEST(a_mistake_in_the_json_is_named_and_nothing_is_called),
        TEST(escapes_arrive_intact_or_are_refused),
        TEST(numbers_are_read_exactly),
        TEST(list_shows_what_json_must_heed),
        TEST(only_what_json_allows_is_read),
        TEST(nothing_is_given_twice),
        TEST(what_has_no_json_form_is_an_error),
        TEST(unknown_fields_can_be_ignored),
        TEST(defaults_can_be_printed),
    };

    return RUN_TESTS(argc, argv, tests, NULL);
}
