/* Where `shunt` gets a schema from, and its verbs over gRPC. */
#include <stdlib.h>
#include <unistd.h>

#include "descriptors.shunt.h"
#include "grpc/reflection/v1alpha/reflection.shunt.h"
#include "tool/mirror.h"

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
        TEST(proto_files_stand_in_for_reflection),
        TEST(the_verbs_work_over_grpc),
        TEST(an_older_reflection_service_will_do),
    };

    return RUN_TESTS(argc, argv, tests, NULL);
}
