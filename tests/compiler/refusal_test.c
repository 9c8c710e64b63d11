/* What shuntc refuses, and what it says. Where protoc knows the syntax, it must refuse too. */
#include "support.h"

#define OPTIONS \
    PROTO2 "import \"google/protobuf/descriptor.proto\";" \
           "message O { optional int32 n = 1; required bool r = 2; }" \
           "extend google.protobuf.FileOptions { optional O o = 50000; optional uint32 u = " \
           "50001; }\n"

struct refusal {
    const char *source;
    const char *message;
};

static void check_refusals(const struct refusal *refusals, size_t count)
{
    put("closed.proto", PROTO2 "enum Closed { ONE = 1; } message Base { extensions 5 to 9; }");
    put("middle.proto", PROTO2 "import \"closed.proto\";");
    put("loop.proto", PROTO2 "import \"a.proto\";");
    for (const struct refusal *refusal = refusals; refusal < refusals + count; refusal++) {
        put("a.proto", refusal->source);
        if (run("$SHUNTC -o out a.proto") != 1 || !strstr(output(), refusal->message))
            test_fail(__FILE__, __LINE__, "for\n%s\nshuntc said\n%s\nand not: %s", refusal->source,
                      output(), refusal->message);
        CHECK(!exists("out"));
        if (run("protoc -I . -I \"$REPO/idl\" -o /dev/null a.proto") != 1 &&
            !strstr(refusal->source, "shunt."))
            test_fail(__FILE__, __LINE__, "protoc does not refuse\n%s\n%s", refusal->source,
                      output());
    }
}

#define CHECK_REFUSALS(refusals) check_refusals(refusals, sizeof(refusals) / sizeof((refusals)[0]))

static void bad_tokens_and_grammar(void)
{
    static const struct refusal refusals[] = {
        {PROTO3 "message M {\n  int32 a = 1\n}", "a.proto:3:14: error: expected ';' or '['"},
        {PROTO3 "message M {", "found the end of the file"},
        {PROTO3 "mesage M {}", "found 'mesage'; did you mean 'message'?"},
        {PROTO3 "}", "2:1: error: expected"},
        {PROTO3 "/* open", "2:1: error: this comment never ends"},
        {PROTO3 "import \"a;\n", "does not end on its line"},
        {PROTO3 "option go_package = \"\\q\";", "2:22: error: invalid escape"},
        {PROTO3 "message M { int32 a = 09; }", "octal"},
        {PROTO3 "message M { int32 a = 1x; }", "neither a number nor a name"},
        {PROTO3 "# note", "comments start with //"},
        {"syntax = \xe2\x80\x9cproto3\xe2\x80\x9d;", "typographic quote"},
        {"syntax = \"proto4\";", "\"proto2\" or \"proto3\""},
        {"edition = \"2099\";", "only supported edition"},
        {"package p; " PROTO3, "must be the first statement"},
        {PROTO3 "package p; package q;", "already has a package"},
    };

    CHECK_REFUSALS(refusals);
}

static void bad_imports_and_names(void)
{
    static const struct refusal refusals[] = {
        {PROTO3 "import \"closd.proto\";", "did you mean 'closed.proto'?"},
        {PROTO3 "import \"google/protobuf/absent.proto\";", "libprotobuf-dev"},
        {PROTO3 "import \"../a.proto\";", "without '.', '..'"},
        {PROTO3 "import \"loop.proto\";", "import cycle: a.proto -> loop.proto -> a.proto"},
        {PROTO3 "import \"closed.proto\"; import \"closed.proto\";", "already imported"},
        {PROTO3 "import \"middle.proto\"; message M { Base b = 1; }",
         "add: import \"closed.proto\";"},
        {PROTO3 "message M { strng s = 1; }", "unknown type 'strng'; did you mean 'string'?"},
        {PROTO3 "message A { message In {} } message M { In i = 1; }", "did you mean 'A.In'?"},
        {PROTO3 "package a; message B {} message M { message a {} a.B b = 1; }", "write '.a.B'"},
        {PROTO3 "message M {} enum M { Z = 0; }", "'M' is already defined"},
        {PROTO3 "enum A { Z = 0; } enum B { Z = 0; }", "share the scope"},
        {PROTO3 "message M { map<int32, int32> a = 1; message AEntry {} }", "for its entries"},
        {PROTO3 "message M { optional int32 a = 1; message _a {} }", "declares a oneof"},
        {PROTO3 "message AEntry {} message M { map<int32, AEntry> a = 1; }", "leading dot"},
        {PROTO3 "message M { int32 a = 1; M.a b = 2; }", "is not a type"},
        {PROTO3 "message M {} service S { rpc M(M) returns (M); }", "names the method 'S.M'"},
        {PROTO3 "message M { int32 a_b = 1; int32 aB = 2; }", "both 'aB' in JSON"},
        {PROTO3 "enum Kind { KIND_A = 0; A = 1; }", "differ only in case"},
    };

    CHECK_REFUSALS(refusals);
}

static void bad_numbers(void)
{
    static const struct refusal refusals[] = {
        {PROTO3 "message M { int32 a = 1; int32 b = 1; }", "2:36: error: the field number 1 is"},
        {PROTO3 "message M { int32 a = 0; }", "from 1 to 536870911"},
        {PROTO3 "message M { int32 a = 536870912; }", "from 1 to 536870911"},
        {PROTO3 "message M { int32 a = 18446744073709551617; }", "from 1 to 536870911"},
        {PROTO3 "message M { int32 a = 19000; }", "keeps the numbers"},
        {PROTO3 "message M { reserved 2 to max; int32 a = 7; }", "7 is reserved"},
        {PROTO3 "message M { reserved \"a\"; int32 a = 7; }", "'a' is reserved"},
        {PROTO3 "message M { reserved 1 to 5, 5; }", "overlaps"},
        {PROTO3 "message M { reserved 0; }", "must be from 1"},
        {PROTO3 "message M { reserved a; }", "needs quotes"},
        {PROTO2 "message M { extensions 5 to 1; }", "ends before it starts"},
        {PROTO2 "message M { extensions 1; optional int32 a = 1; }", "set aside for extensions"},
        {PROTO2 "message M { extensions 1; } extend M { optional int32 a = 2; }", "does not set"},
        {PROTO2 "message M { extensions 1; } extend M { optional M a = 1; optional M b = 1; }",
         "already used by 'a'"},
        {PROTO3 "enum E { A = 1; }", "must be 0"},
        {PROTO3 "enum E {}", "at least one value"},
        {PROTO3 "enum E { A = 0; B = 0; }", "allow_alias = true"},
        {PROTO3 "enum E { option allow_alias = true; A = 0; }", "remove allow_alias"},
        {PROTO3 "enum E { A = 0; B = 2147483648; }", "32-bit"},
        {PROTO3 "enum E { reserved -3 to -1; A = 0; B = -2; }", "-2 is reserved"},
    };

    CHECK_REFUSALS(refusals);
}

static void bad_fields(void)
{
    static const struct refusal refusals[] = {
        {"message M { int32 a = 1; }", "begin the file with: syntax = \"proto3\";"},
        {PROTO3 "message M { required int32 a = 1; }", "no required fields"},
        {PROTO3 "message M { oneof o { repeated int32 a = 1; } }", "has no label"},
        {PROTO3 "message M { oneof o {} }", "at least one field"},
        {PROTO3 "message M { oneof o { map<int32, M> a = 1; } }", "cannot hold a map"},
        {PROTO3 "message M { repeated map<int32, M> a = 1; }", "has no label"},
        {PROTO3 "message M { map<float, M> a = 1; }", "a map's key"},
        {PROTO2 "enum E { A = 1; } message M { map<int32, E> a = 1; }", "0 as its first value"},
        {PROTO3 "message M { optional group G = 1 {} }", "only proto2 has groups"},
        {PROTO2 "message M { optional group g = 1 {} }", "capital letter"},
        {PROTO3 "import \"closed.proto\"; message M { Closed c = 1; }", "closed enum"},
        {PROTO3 "import \"closed.proto\"; extend Base { int32 a = 5; }", "extend only options"},
        {PROTO2 "import \"closed.proto\"; extend Base { required int32 a = 5; }", "be required"},
        {PROTO3 "message M { extensions 1; }", "no extension ranges"},
        {PROTO3 "message M { repeated string a = 1 [packed = true]; }", "can be packed"},
        {PROTO3 "message M { int32 a = 1 [lazy = true]; }", "can be lazy"},
        {PROTO3 "message M { int32 a = 1 [default = 1]; }", "no default values"},
        {PROTO2 "message M { repeated int32 a = 1 [default = 1]; }", "cannot have a default"},
        {PROTO2 "message M { optional int32 a = 1 [default = 2147483648]; }", "to 2147483647"},
        {PROTO2 "message M { optional uint32 a = 1 [default = -1]; }", "from 0 to"},
        {PROTO2 "message M { optional bool a = 1 [default = 1]; }", "true or false"},
        {PROTO2 "enum E { FAST = 1; } message M { optional E a = 1 [default = FSAT]; }", "'FAST'?"},
    };

    CHECK_REFUSALS(refusals);
}

static void bad_options(void)
{
    static const struct refusal refusals[] = {
        {PROTO3 "option go_package = 1;", "a string in quotes"},
        {PROTO3 "option optimize_for = SIZE;", "one of: SPEED CODE_SIZE"},
        {PROTO3 "option deprecated = true; option deprecated = true;", "already set"},
        {PROTO3 "message M { bytes a = 1 [(shunt.bulk) = true]; }",
         "import \"shunt/options.proto\""},
        {PROTO3 "import \"shunt/options.proto\"; message M { string a = 1 [(shunt.bulk) = true]; }",
         "only a bytes field"},
        {PROTO3 "import \"shunt/options.proto\"; message M { bytes a = 1 [(shunt.blk) = true]; }",
         "did you mean 'shunt.bulk'?"},
        {OPTIONS "option (u) = -1;", "from 0 to 4294967295"},
        {OPTIONS "option (u).n = 1;", "has no fields"},
        {OPTIONS "option (o).n = 1; option (o).n = 2;", "already set"},
        {OPTIONS "option (o) = { r: true, m: 1 };", "has no field 'm'"},
        {OPTIONS "option (o) = { r: true r: false };", "already set"},
        {OPTIONS "option (o) = { r: true n: 1 }; option (o).n = 2;", "already set"},
        {OPTIONS "option (o).n = 2; option (o) = { r: true };", "already set"},
        {OPTIONS "enum E { ONE = 1; } message P { optional E e = 1; } option (p) = { e: 7 };"
                 "extend google.protobuf.FileOptions { optional P p = 50002; }",
         "no value with the number 7"},
        {PROTO2 "message S { option message_set_wire_format = true; extensions 4 to max; }"
                "extend S { optional int32 a = 4; }",
         "must be an optional message"},
        {OPTIONS "option (o) = { n: 1 };", "required field 'r'"},
        {OPTIONS "message M { option (u) = 1; }", "needs one of google.protobuf.MessageOptions"},
    };

    CHECK_REFUSALS(refusals);
}

static void bad_editions(void)
{
    static const struct refusal refusals[] = {
        {PROTO3 "option features.enum_type = OPEN;", "features need"},
        {EDITION "option features.enum_typ = OPEN;", "did you mean 'enum_type'?"},
        {EDITION "option features.enum_type = SHUT;", "one of: OPEN CLOSED"},
        {EDITION "option features.field_presence = LEGACY_REQUIRED;", "only a field"},
        {EDITION "message M { option features.enum_type = OPEN; }", "on this message"},
        {EDITION "message M { optional int32 a = 1; }", "use features.field_presence"},
        {EDITION "message M { repeated int32 a = 1 [packed = true]; }", "no 'packed'"},
        {EDITION "message M { reserved \"a\"; }", "no quotes"},
        {EDITION "message M { M a = 1 [features.field_presence = IMPLICIT]; }", "message field"},
        {EDITION "message M { int32 a = 1 [features.utf8_validation = NONE]; }", "only strings"},
        {EDITION "message M { int32 a = 1 [features.field_presence = IMPLICIT, default = 1]; }",
         "cannot have a default"},
    };

    CHECK_REFUSALS(refusals);
}

static void an_error_shows_its_line_and_a_caret(void)
{
    put("a.proto", PROTO3 "message M {\r\n\t/* \xc3\xa9 */ Strng s = 1;\r\n}\r\n");
    CHECK_RUN(1, "$SHUNTC a.proto");
    CHECK_TEXT(output(), "a.proto:3:10: error: unknown type 'Strng'; did you mean 'string'?\n"
                         "  \t/* \xc3\xa9 */ Strng s = 1;\n"
                         "  \t        ^~~~~\n");
}

static void one_run_reports_each_error_once(void)
{
    put("a.proto", PROTO3 "message A { int32 = 1; int32 b 2; message { int32 c = 1; } }\n"
                          "enum E { X = ; }\n"
                          "service S { rpc F(A) (A) { option x = {a: 1}; } rpc G(A) returns (A) }\n"
                          "message B { option (x) = { a: { = } }; int32 fine = 1; }\n");
    CHECK_RUN(0, "$SHUNTC a.proto 2>&1 | grep -o '^a.proto:[0-9]*:[0-9]*' | tr '\\n' ' '");
    CHECK_TEXT(output(), "a.proto:2:19 a.proto:2:32 a.proto:2:43 a.proto:3:14 a.proto:4:22 "
                         "a.proto:4:70 a.proto:5:33 ");
}

static void limits_are_stated(void)
{
    static const struct refusal floods[] = {
        {"yes 'message M {' | head -n 100000", "limit of 64 levels"},
        {"echo 'option (x) = {'; yes 'a <' | head -n 100000", "limit of 64 levels"},
        {"printf 'message '; yes a | head -n 100000 | tr -d '\\n'", "limit of 1024 characters"},
        {"echo 'package a'; yes .a | head -n 100000", "limit of 1024 characters"},
        {"yes '// filler' | head -c 17000000", "limit of 16 MiB"},
        {"seq 50001 | sed 's/.*/message M& {}/'", "limit of 50000 declarations"},
        {"yes '= ;' | head -n 100000", "only the first 50 errors"},
        {"echo 'message M {'; seq 20000 | sed 's/.*/optional T& a& = &;/'; echo '}'",
         "only the first 50 errors"},
        {"for i in $(seq 300); do echo \"import '$((i + 1)).proto';\" >$i.proto; done; cat 1.proto",
         "limit of 200 files"},
    };

    for (size_t i = 0; i < sizeof floods / sizeof floods[0]; i++) {
        CHECK_RUN(1, "{ %s; } >a.proto 2>/dev/null; $SHUNTC a.proto", floods[i].source);
        CHECK_CONTAINS(output(), floods[i].message);
    }
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(bad_tokens_and_grammar),
        TEST(bad_imports_and_names),
        TEST(bad_numbers),
        TEST(bad_fields),
        TEST(bad_options),
        TEST(bad_editions),
        TEST(an_error_shows_its_line_and_a_caret),
        TEST(one_run_reports_each_error_once),
        TEST(limits_are_stated),
    };

    return RUN_TESTS(argc, argv, tests, NULL);
}
