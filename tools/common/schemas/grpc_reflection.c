#include "common/schemas/grpc_reflection.h"

#include <stdlib.h>

#include "common/cli/fail.h"
#include "grpc/reflection/v1alpha/reflection.shunt.h"

typedef grpc_reflection_v1_ServerReflectionRequest question;
typedef grpc_reflection_v1_ServerReflectionResponse answer;

#define ASKS(member) grpc_reflection_v1_ServerReflectionRequest_message_request_##member
#define GIVES(member) grpc_reflection_v1_ServerReflectionResponse_message_response_##member

/* So that a server which invents imports cannot keep the tool asking. */
enum {
    QUESTIONS_MAX = 10000,
    FILES_MAX = 10000,
    SCHEMAS_MAX = 256 << 20
};

static _Noreturn void refuse(const char *why)
{
    fail(EXIT_FAILURE, "the server's reflection service %s; name its .proto files with --proto",
         why);
}

/* A stream for each question leaves the call free, and its status and metadata at hand. */
static shunt_status ask_by(shunt_call *call, const shunt_method *method, const question *asked,
                           shunt_arena *arena, const answer **given)
{
    shunt_status status = shunt_stub_start(call, method, NULL, NULL, NULL, NULL);
    const void *received;

    *given = NULL;
    if (status != SHUNT_OK)
        return status;
    status = shunt_stub_send(call, method, asked, true);
    if (status == SHUNT_INVALID_ARGUMENT)
        fail_with_status(EXIT_STATUS_BASE + (int)status, status, shunt_last_error());
    shunt_call_close_send(call);
    while ((status = shunt_stub_recv(call, method, &received)) == SHUNT_OK) {
        if (*given)
            refuse("answers one request twice");
        if (grpc_reflection_v1_ServerReflectionResponse_copy(received, arena, given) != SHUNT_OK)
            must(NULL);
    }
    if (status != SHUNT_END_OF_STREAM)
        return status;
    if (!*given)
        refuse("gives no answer");
    return SHUNT_OK;
}

static shunt_status ask(shunt_call *call, const question *asked, shunt_arena *arena,
                        const answer **given)
{
    static const shunt_method *const older =
        &grpc_reflection_v1alpha_ServerReflection_ServerReflectionInfo_method;
    static const shunt_method *method =
        &grpc_reflection_v1_ServerReflection_ServerReflectionInfo_method;
    static size_t count;

    if (++count > QUESTIONS_MAX)
        refuse("names more than 10000 services and files");

    shunt_status status = ask_by(call, method, asked, arena, given);
    if (status != SHUNT_UNIMPLEMENTED || method == older)
        return status;
    method = older;
    return ask_by(call, method, asked, arena, given);
}

static _Noreturn void refuse_answer(const answer *given, shunt_arena *arena)
{
    if (given->message_response_case != GIVES(error_response))
        refuse("answers another question than it was asked");
    refuse(format_text(arena, "answers %s: %.1000s",
                       shunt_status_name((shunt_status)given->error_response->error_code),
                       printable(given->error_response->error_message)));
}

shunt_status grpc_reflection_list(shunt_call *call, shunt_arena *arena,
                                  const grpc_reflection_v1_ListServiceResponse **list)
{
    question asked = {.message_request_case = ASKS(list_services),
                      .list_services = shunt_str_of("*")};
    const answer *given;
    shunt_status status = ask(call, &asked, arena, &given);

    if (status != SHUNT_OK)
        return status;
    if (given->message_response_case != GIVES(list_services_response))
        refuse_answer(given, arena);
    *list = given->list_services_response;
    return SHUNT_OK;
}

static void take_files(struct file_set *set, const answer *given)
{
    if (given->message_response_case == GIVES(error_response) &&
        given->error_response->error_code == SHUNT_NOT_FOUND)
        return;
    if (given->message_response_case != GIVES(file_descriptor_response))
        refuse_answer(given, set->arena);
    EACH (file, given->file_descriptor_response->file_descriptor_proto) {
        if (set->count == FILES_MAX || set->size + file->size > SCHEMAS_MAX)
            refuse("sends more than 10000 files, or 256 MiB");
        file_set_add(set, *file);
    }
}

static shunt_status fetch(shunt_call *call, struct file_set *set, const question *asked)
{
    shunt_arena *arena = must(shunt_arena_new());
    const answer *given;
    shunt_status status = ask(call, asked, arena, &given);

    if (status == SHUNT_OK)
        take_files(set, given);
    shunt_arena_free(arena);
    return status;
}

shunt_status grpc_reflection_fetch_service(shunt_call *call, struct file_set *set,
                                           const char *service)
{
    if (file_set_has_service(set, service))
        return SHUNT_OK;
    return fetch(call, set,
                 &(question){.message_request_case = ASKS(file_containing_symbol),
                             .file_containing_symbol = shunt_str_of(service)});
}

/* Servers often lack an import that only serves options. One with a needed type is missed later. */
shunt_status grpc_reflection_fetch_imports(shunt_call *call, struct file_set *set)
{
    shunt_status status = SHUNT_OK;

    for (const struct set_file *file = set->first; file; file = file->next)
        EACH (name, file->decoded->imports)
            if (status == SHUNT_OK && !file_set_has_file(set, name->data))
                status = fetch(call, set,
                               &(question){.message_request_case = ASKS(file_by_filename),
                                           .file_by_filename = *name});
    return status;
}
