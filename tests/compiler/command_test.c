/* shuntc's options, the files that it reads, and those that it leaves. */
#include "support.h"

#define CC "cc -std=c11 -Wall -Wextra -Werror -fsyntax-only -I \"$REPO/runtime/include\" "
#define SERVICE \
    PROTO3 "package kv; message M { bytes v = 1; } service S { rpc Get(M) returns (M); }"

static void usage_errors_have_status_two(void)
{
    CHECK_RUN(0, "$SHUNTC --help");
    CHECK_CONTAINS(output(), "--descriptor-set-out");
    CHECK_RUN(0, "$SHUNTC --version");
    CHECK_TEXT(output(), "shuntc " SHUNT_BUILD_VERSION "\n");
    CHECK_RUN(2, "$SHUNTC");
    CHECK_RUN(2, "$SHUNTC a.proto -o");
    CHECK_RUN(2, "$SHUNTC --skelton a.proto");
    CHECK_CONTAINS(output(), "did you mean '--skeleton'?");
    CHECK_RUN(1, "$SHUNTC absent.proto");
    CHECK_CONTAINS(output(), "cannot read absent.proto: No such file");
    CHECK_RUN(1, "$SHUNTC .");
    CHECK_CONTAINS(output(), "Is a directory");
}

static void every_spelling_of_a_path_gives_the_same_files(void)
{
    put("my idl/a/kv.proto", SERVICE);
    CHECK_RUN(0, "$SHUNTC -I 'my idl' -o 'out 1' a/kv.proto");
    CHECK(exists("out 1/a/kv.shunt.h") && exists("out 1/a/kv.shunt.c"));
    CHECK_RUN(0, "$SHUNTC -I './my idl/' -o 2 \"$PWD/my idl/a/kv.proto\" && diff -r 'out 1' 2");
    CHECK_RUN(0, "cd 'my idl/a' && $SHUNTC -I .. -o ../../3 kv.proto && diff -r ../../2 ../../3");
    CHECK_RUN(0, "cd 'my idl' && $SHUNTC -o ../4 ./a/kv.proto a/kv.proto && diff -r ../2 ../4");
    CHECK_RUN(0, "cd 2 && $SHUNTC '../my idl/a/kv.proto' && test -f kv.shunt.h");
    CHECK_RUN(1, "$SHUNTC -I 3 'my idl/a/kv.proto'");
    CHECK_CONTAINS(output(), "add -I my idl/a");
    put("3/a/kv.proto", PROTO3);
    CHECK_RUN(1, "$SHUNTC -I 3 -I 'my idl' 'my idl/a/kv.proto'");
    CHECK_CONTAINS(output(), "is hidden by 3/a/kv.proto");
}

static void files_are_read_as_people_save_them(void)
{
    static const char *const forms[] = {
        "\xef\xbb\xbfsyntax = 'proto3';\r\n// caf\xc3\xa9\r\nmessage\tM {}\r\n",
        "syntax = 'proto3';\n// caf\xe9\nmessage M {}\n// the end",
        "syntax = 'proto3';\r// caf\xc3\xa9\rmessage M {}\r",
    };

    for (size_t i = 0; i < sizeof forms / sizeof forms[0]; i++) {
        put("a.proto", forms[i]);
        CHECK_RUN(0, "$SHUNTC a.proto");
        CHECK_CONTAINS(get("a.shunt.h"), "/** caf\xc3\xa9 */\nstruct M {");
    }
    put("a.proto", SERVICE);
    CHECK_RUN(1, "iconv -t UTF-16 a.proto >b.proto; $SHUNTC b.proto");
    CHECK_CONTAINS(output(), "b.proto:1:1: error: this file is encoded as UTF-16");
    CHECK_RUN(1, "iconv -t UTF-16BE a.proto >b.proto; $SHUNTC b.proto");
    CHECK_CONTAINS(output(), "UTF-16");
    CHECK_RUN(1, "printf '// one\\n// two\\0' >b.proto; $SHUNTC b.proto");
    CHECK_CONTAINS(output(), "b.proto:2:7: error: a NUL byte");
}

static void comments_reach_the_header(void)
{
    put("a.proto",
        PROTO3 "// Detached.\n\n/**\n * Two @lines,\n *\n * %s $Q.\n */\nmessage M {\n"
               "  int32 a = 1; // Beside a.\n  int32 b = 2;\n  // Above c.\n  int32 c = 3;\n}");
    CHECK_RUN(0, "$SHUNTC a.proto");
    CHECK_CONTAINS(get("a.shunt.h"), "\n\n/**\n * Two @lines,\n *\n * %s $Q.\n */\nstruct M {\n"
                                     "    /** Beside a. */\n    int32_t a;\n    int32_t b;\n"
                                     "    /** Above c. */\n    int32_t c;\n");
    CHECK(!strstr(get("a.shunt.h"), "Detached"));
}

static void a_failed_run_changes_nothing(void)
{
    put("a/good.proto", PROTO3);
    put("bad.proto", PROTO3 "message");
    put("last.proto", PROTO3);
    CHECK_RUN(1, "$SHUNTC -o out --depfile out.d a/good.proto bad.proto");
    CHECK(!exists("out") && !exists("out.d"));

    put("out/last.shunt.h", "old");
    CHECK_RUN(1, "mkdir out/last.shunt.c; $SHUNTC -o out a/good.proto last.proto");
    CHECK_CONTAINS(output(), "cannot write out/last.shunt.c: Is a directory");
    CHECK_RUN(0, "ls -A out; cat out/last.shunt.h");
    CHECK_TEXT(output(), "last.shunt.c\nlast.shunt.h\nold");
}

static void a_skeleton_compiles_and_is_never_overwritten(void)
{
    CHECK_RUN(0, "$SHUNTC --with-imports --skeleton "
                 "\"$REPO/tests/compiler/corpus/accept/services/all.proto\"");
    CHECK_RUN(0, CC "-I . all.server.c");
    CHECK_RUN(
        0, "sed -e 's|^    // |    |' -e '/SHUNT_UNIMPLEMENTED/d' -e '/^ *all_.*method.name);/d' "
           "all.server.c >hinted.c && grep -q _write_wait hinted.c && ! grep -q '^ *//' hinted.c");
    CHECK_RUN(0, CC "-I . hinted.c");
    CHECK_RUN(0, "c++ -std=c++11 -Wall -Wextra -Wpedantic -Werror -fsyntax-only "
                 "-I \"$REPO/runtime/include\" -I . -x c++ all.server.c hinted.c");
    put("all.server.c", "mine");
    CHECK_RUN(0,
              "$SHUNTC -o . --skeleton \"$REPO/tests/compiler/corpus/accept/services/all.proto\"");
    CHECK_CONTAINS(output(), "all.server.c exists");
    CHECK_TEXT(get("all.server.c"), "mine");
    CHECK_CONTAINS(get("all.shunt.c"), "SHUNT_METHOD_IDEMPOTENT, \"all.Kinds/Unary\"");
}

static void no_name_in_a_skeleton_clashes_with_a_message(void)
{
    put("a.proto", PROTO3 "message M {} service S { rpc Call(stream M) returns (stream M); }");
    CHECK_RUN(0, "$SHUNTC --skeleton a.proto && grep -ow '[a-z][a-z_]*' a.server.c | sort -u | "
                 "sed 's/.*/message & {}/' >>a.proto && rm a.server.c");
    CHECK_RUN(0, "$SHUNTC --skeleton a.proto && " CC "-I . a.server.c");
}

/* One program for either side and either version, whose field `extra` exists only if NEW. */
static const char relay[] =
    "#include <stdio.h>\n"
    "#include \"v.shunt.h\"\n"
    "static shunt_server *server;\n"
    "static void echo(shunt_request *rq, const M *m, void *state) { S_Echo_reply(rq, m); }\n"
    "int main(int argc, char **argv) {\n"
    "    shunt_channel *channel; const M *reply; M m = {.n = 7};\n"
    "    if (argc == 1)\n"
    "        return shunt_server_new(NULL, &server) ||\n"
    "            S_register(server, &(S_handlers){echo}, NULL) ||\n"
    "            shunt_server_listen(server, \"127.0.0.1:0\") ||\n"
    "            puts(shunt_server_address(server, 0)) < 0 || fflush(stdout) ||\n"
    "            shunt_server_run(server);\n"
    "#ifdef NEW\n"
    "    m.extra = shunt_str_of(\"kept\");\n"
    "#endif\n"
    "    if (shunt_connect(argv[1], NULL, &channel)) return 1;\n"
    "    shunt_call *call = shunt_call_new(channel);\n"
    "    int failed = S_Echo(call, &m, &reply) || !M_equal(reply, &m);\n"
    "    shunt_call_free(call); shunt_channel_close(channel);\n"
    "    return failed;\n"
    "}\n";

static void old_and_new_schemas_call_each_other(void)
{
    put("OLD/v.proto", PROTO3 "message M { int32 n = 1; } service S { rpc Echo(M) returns (M); }");
    put("NEW/v.proto", PROTO3 "message M { int64 n = 1; string extra = 2; }"
                              "service S { rpc Echo(M) returns (M); rpc More(M) returns (M); }");
    put("relay.c", relay);
    CHECK_RUN(0,
              "here=$PWD; for v in OLD NEW; do $SHUNTC -I $v -o $v v.proto && (cd \"$REPO\" && "
              "%s -D$v -I\"$here/$v\" \"$here/relay.c\" \"$here/$v/v.shunt.c\" %s "
              "-o \"$here/$v/relay\") || exit; done",
              LINK_PROGRAM, LINK_LIBRARIES);
    for (int i = 0; i < 2; i++)
        CHECK_RUN(0,
                  "rm -f at; mkfifo at; %s/relay >at & read -r address <at; "
                  "%s/relay \"$address\"; status=$?; kill $!; exit $status",
                  i ? "OLD" : "NEW", i ? "NEW" : "OLD");
}

static void bulk_can_be_asked_for_from_outside(void)
{
    put("a.proto", SERVICE);
    CHECK_RUN(0, "$SHUNTC --bulk=kv.M.v a.proto");
    CHECK_CONTAINS(get("a.shunt.h"), "shunt_bulk v;");
    CHECK_RUN(1, "$SHUNTC --bulk=M.v a.proto");
    CHECK_CONTAINS(output(), "did you mean 'kv.M.v'?");

    put("b.proto", PROTO3 "import 'a.proto'; message Outer { kv.M m = 1; }");
    CHECK_RUN(1, "$SHUNTC b.proto && " CC "b.shunt.c");
    CHECK_CONTAINS(output(), "a.proto was generated with other bulk fields");
    CHECK_RUN(0, "$SHUNTC --bulk=kv.M.v b.proto && " CC "b.shunt.c");
}

static void only_used_imports_need_code(void)
{
    put("used.proto",
        PROTO3 "import 'google/protobuf/any.proto'; message U { google.protobuf.Any a = 1; }");
    put("my opts/opt.proto", PROTO3 "import 'google/protobuf/descriptor.proto';"
                                    "extend google.protobuf.FileOptions { int32 n = 50000; }");
    put("a.proto", PROTO3 "import 'used.proto'; import 'opt.proto'; import 'shunt/options.proto';"
                          "option (n) = 1; message M { U u = 1; }");
    CHECK_RUN(0, "$SHUNTC -I . -I 'my opts' -o out --with-imports a.proto");
    CHECK_RUN(0, "cd out && " CC "-I . *.c && find . -name '*.h' | sort");
    CHECK_TEXT(output(), "./a.shunt.h\n./google/protobuf/any.shunt.h\n./used.shunt.h\n");

    CHECK_RUN(0, "$SHUNTC -I . -I 'my opts' -o one --depfile a.d a.proto && ls one");
    CHECK_TEXT(output(), "a.shunt.c\na.shunt.h\n");
    CHECK_CONTAINS(get("a.d"), "one/a.shunt.h one/a.shunt.c: \\\n");
    CHECK_RUN(0, "echo 'one/%%:; @echo stale' >>a.d; touch -d tomorrow 'my opts/opt.proto';"
                 "MAKEFLAGS= make -f a.d one/a.shunt.c");
    CHECK_CONTAINS(output(), "stale");
}

static void an_import_generated_under_another_name_is_named(void)
{
    put("geo/place.proto", PROTO3 "package geo; message Place {}");
    put("trip.proto", PROTO3 "import 'geo/place.proto'; message Trip { geo.Place to = 1; }");
    CHECK_RUN(0, "$SHUNTC -I geo -o out/geo place.proto && $SHUNTC -o out trip.proto");
    CHECK_RUN(1, CC "-I out out/trip.shunt.c");
    CHECK_CONTAINS(output(), "geo/place.proto is imported by that name, but geo/place.shunt.h was "
                             "generated under another name");
    CHECK_RUN(0, "$SHUNTC -o out geo/place.proto && " CC "-I out out/trip.shunt.c");
}

/* As in the folders of npm's packages and Go's modules. */
static void an_imports_name_may_have_the_marks_of_a_template(void)
{
    put("@geo/v@1/$Q.proto", PROTO3 "package geo; message Place {}");
    put("trip.proto", PROTO3 "import '@geo/v@1/$Q.proto'; message Trip { geo.Place to = 1; }");
    CHECK_RUN(0, "$SHUNTC --with-imports -o out trip.proto && " CC "-I out out/trip.shunt.c");
    CHECK_CONTAINS(get("out/trip.shunt.h"), "\"@geo/v@1/$Q.proto is imported by that name");
    CHECK_CONTAINS(get("out/trip.shunt.h"), "\"@geo/v@1/$Q.proto was generated with other bulk");
}

static void each_of_shunts_own_files_is_found_wherever_shuntc_lies(void)
{
    CHECK_RUN(0,
              "cp $SHUNTC moved && for path in \"$REPO\"/idl/shunt/*.proto; do "
              "name=shunt/${path##*/}; echo \"import '$name';\" >a.proto; "
              "./moved -o ours a.proto $name && $SHUNTC -I \"$REPO/idl\" -o theirs $name || exit; "
              "done; diff -r ours/shunt theirs/shunt");
    put("a.proto", PROTO3 "import 'shunt/admin.proto'; message M { shunt.admin.Method m = 1; }");
    CHECK_RUN(0, "./moved -o out --with-imports --depfile a.d a.proto && " CC
                 "-I out out/a.shunt.c out/shunt/admin.shunt.c");
    CHECK(!strstr(get("a.d"), "admin.proto"));
    put("shunt/admin.proto", PROTO3 "package shunt.admin; message Method { int32 mine = 1; }");
    CHECK_RUN(0, "./moved -o out --with-imports a.proto");
    CHECK_CONTAINS(get("out/shunt/admin.shunt.h"), "int32_t mine;");
}

static void a_missing_well_known_type_names_its_package(void)
{
    CHECK_RUN(1, "$SHUNTC google/protobuf/absent.proto");
    CHECK_CONTAINS(output(), "libprotobuf-dev");
}

static void public_imports_are_forwarded(void)
{
    put("new.proto", PROTO3 "message New {}");
    put("old.proto", PROTO3 "import public 'new.proto'; import public 'shunt/options.proto';");
    put("older.proto", PROTO3 "import public 'old.proto';");
    put("use.c", "#include \"older.shunt.h\"\nNew moved;\n");
    CHECK_RUN(0, "$SHUNTC -o out --with-imports older.proto && " CC "-I out use.c out/*.c");
    CHECK(exists("out/new.shunt.c") && !exists("out/shunt"));
}

/* Its imports are not followed, so that Shunt's own needs no well-known types. */
static void a_copy_of_the_options_may_have_a_public_import(void)
{
    put("shunt/options.proto", PROTO3 "import public 'google/protobuf/descriptor.proto';");
    CHECK_RUN(0, "$SHUNTC shunt/options.proto");
}

static void features_of_other_languages_need_no_files(void)
{
    put("a.proto", EDITION "import 'google/protobuf/go_features.proto';"
                           "import 'google/protobuf/cpp_features.proto';"
                           "import 'google/protobuf/java_features.proto';"
                           "option features.(pb.go).api_level = API_OPAQUE; message M {}");
    CHECK_RUN(0, "$SHUNTC --with-imports a.proto && " CC "a.shunt.c");
    CHECK(!exists("google"));
}

static void an_include_path_splits_at_colons(void)
{
    put("one/a.proto", PROTO3 "import 'b.proto';");
    put("two/b.proto", PROTO3);
    CHECK_RUN(0, "$SHUNTC -I one::two: a.proto");
    CHECK_TEXT(output(), "");
}

static void unusual_schemas_are_accepted(void)
{
    put("a.proto", PROTO3 "package option.v1; message X {} message optional {}"
                          "message M { repeated option.v1.X a = 1; optional optional b = 2; }");
    put("b.proto", PROTO2 "import 'google/protobuf/descriptor.proto'; enum E { ONE = 1; }"
                          "message O { reserved 'old'; optional E e = 1; optional O in = 2; }"
                          "extend google.protobuf.FileOptions { optional O o = 50000; }"
                          "option (o) = { old: 1 e: 1 in {} }; option (o).in.e = ONE;");
    put("c.proto", PROTO3 "import 'google/protobuf/descriptor.proto'; message P { int32 i = 1; }"
                          "extend google.protobuf.FileOptions { P p = 50001; }"
                          "option (p) = { i: 0 }; option (p).i = 2;");
    CHECK_RUN(0, "$SHUNTC a.proto b.proto c.proto && protoc -o set a.proto b.proto c.proto");
    put("a.proto",
        EDITION "option features.field_presence = IMPLICIT;"
                "message M { extensions 1 to 9; } extend M { int32 a = 1 [default = 3]; }");
    CHECK_RUN(0, "$SHUNTC a.proto");
}

static void names_of_cxx_headers_are_reserved(void)
{
    put("a.proto", PROTO3 "message nullptr_t {}");
    CHECK_RUN(0, "$SHUNTC a.proto && c++ -std=c++17 -fsyntax-only -I \"$REPO/runtime/include\" "
                 "-xc++ a.shunt.c");
}

static void descriptors_are_those_of_protoc(void)
{
    static const char files[] = "-I \"$REPO/tests/codec\" classic.proto modern.proto "
                                "google/protobuf/descriptor.proto google/protobuf/api.proto";

    CHECK_RUN(0, "$SHUNTC --descriptor-set-out ours --with-imports %s && ls", files);
    CHECK_TEXT(output(), "ours\n");
    CHECK_RUN(0, "protoc -o theirs --include_imports %s && cmp ours theirs", files);
}

static void an_unknown_built_in_option_only_warns(void)
{
    put("a.proto", PROTO3 "message M { int32 a = 1 [depreciated = true, from_2099 = { x: 1 }]; }");
    CHECK_RUN(0, "$SHUNTC a.proto");
    CHECK_CONTAINS(output(), "warning: ignoring the unknown field option 'depreciated'; did you");
}

static void taken_names_get_an_underscore(void)
{
    put("a.proto",
        PROTO3 "message A { message B {} int32 errno = 1; int32 errno_ = 2 [json_name = 'e'];"
               "  optional int32 x = 3; int32 has_x = 4; int32 time = 5;"
               "  option deprecated_legacy_json_field_conflicts = true; }"
               "message A_B {} message FILE {}"
               "service S { rpc Put(A) returns (A); rpc Put_start(A) returns (A); }");
    put("use.c", "#include \"a.shunt.h\"\n"
                 "A a = {.errno_ = 1, .errno__ = 2, .has_x_ = true, .has_x = 4, .time = 5};\n"
                 "A_B b; A_B_ c; FILE_ f; const void *t[] = {&FILE_type, &A_B_type_};\n"
                 "void go(void) { S_Put_start(0, &a, 0); S_Put_start_(0, &a, 0, 0); }\n");
    CHECK_RUN(0, "$SHUNTC a.proto && " CC "use.c");
}

static void names_do_not_depend_on_the_rest_of_the_run(void)
{
    put("one.proto", PROTO3 "package a; message B {}");
    put("two.proto", PROTO3 "message a_B {}");
    put("both.proto", PROTO3 "import 'one.proto'; import 'two.proto';");
    CHECK_RUN(0, "$SHUNTC -o 1 one.proto two.proto && $SHUNTC -o 2 two.proto && "
                 "cmp 1/two.shunt.h 2/two.shunt.h");
    CHECK_RUN(1, "$SHUNTC both.proto");
    CHECK_CONTAINS(output(), "both need the C name a_B");
}

static void awkward_schemas_compile_as_c_and_cxx(void)
{
    CHECK_RUN(0, "cd \"$REPO\" && %s tests/compiler/corpus", CHECK_CORPUS);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(usage_errors_have_status_two),
        TEST(every_spelling_of_a_path_gives_the_same_files),
        TEST(files_are_read_as_people_save_them),
        TEST(comments_reach_the_header),
        TEST(a_failed_run_changes_nothing),
        TEST(a_skeleton_compiles_and_is_never_overwritten),
        TEST(no_name_in_a_skeleton_clashes_with_a_message),
        TEST(old_and_new_schemas_call_each_other),
        TEST(bulk_can_be_asked_for_from_outside),
        TEST(only_used_imports_need_code),
        TEST(an_import_generated_under_another_name_is_named),
        TEST(an_imports_name_may_have_the_marks_of_a_template),
        TEST(each_of_shunts_own_files_is_found_wherever_shuntc_lies),
        TEST(a_missing_well_known_type_names_its_package),
        TEST(public_imports_are_forwarded),
        TEST(a_copy_of_the_options_may_have_a_public_import),
        TEST(features_of_other_languages_need_no_files),
        TEST(an_include_path_splits_at_colons),
        TEST(unusual_schemas_are_accepted),
        TEST(names_of_cxx_headers_are_reserved),
        TEST(descriptors_are_those_of_protoc),
        TEST(an_unknown_built_in_option_only_warns),
        TEST(taken_names_get_an_underscore),
        TEST(names_do_not_depend_on_the_rest_of_the_run),
        TEST(awkward_schemas_compile_as_c_and_cxx),
    };

    return RUN_TESTS(argc, argv, tests, NULL);
}
