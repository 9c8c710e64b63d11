/* grpc.reflection.v1 and v1alpha. A stream holds at most one question and its answer. */
#include "api/services/admin.h"
#include "api/services/catalog.h"
#include "base/arena.h"
#include "grpc/reflection/v1alpha/reflection.shunt.h"

typedef grpc_reflection_v1_ServerReflectionRequest question;
typedef grpc_reflection_v1_ServerReflectionResponse answer;

#define ASKS(member) grpc_reflection_v1_ServerReflectionRequest_message_request_##member
#define GIVES(member) grpc_reflection_v1_ServerReflectionResponse_message_response_##member

/* An answer repeats its question. */
enum {
    QUESTION_MAX = 8192
};

struct session {
    const struct catalog *catalog;
    const shunt_method *method;
    shunt_arena *arena;
    answer answer;
    union {
        grpc_reflection_v1_FileDescriptorResponse files;
        grpc_reflection_v1_ExtensionNumberResponse numbers;
        grpc_reflection_v1_ListServiceResponse services;
        grpc_reflection_v1_ErrorResponse error;
    };
};

/* ---- Answers. False is a lack of memory. ---- */

static bool give_error(struct session *session, shunt_status status, const char *why)
{
    session->error = (grpc_reflection_v1_ErrorResponse){.error_code = (int32_t)status,
                                                        .error_message = shunt_str_of(why)};
    session->answer.message_response_case = GIVES(error_response);
    session->answer.error_response = &session->error;
    return true;
}

static size_t list_with_imports(const struct catalog_file *file, bool *is_listed, shunt_bytes *out)
{
    size_t count = 1;

    if (is_listed[file->index])
        return 0;
    is_listed[file->index] = true;
    *out = file->encoded;
    for (const struct catalog_import *import = file->imports; import; import = import->next)
        count += list_with_imports(import->file, is_listed, out + count);
    return count;
}

static bool give_file(struct session *session, const struct catalog_file *file, const char *or_why)
{
    size_t most = session->catalog->file_count;

    if (!file)
        return give_error(session, SHUNT_NOT_FOUND, or_why);

    shunt_bytes *files = arena_alloc(session->arena, most * sizeof *files);
    bool *is_listed = arena_alloc(session->arena, most * sizeof *is_listed);
    if (!files || !is_listed)
        return false;
    memset(is_listed, 0, most * sizeof *is_listed);
    session->files = (grpc_reflection_v1_FileDescriptorResponse){
        .file_descriptor_proto = {files, list_with_imports(file, is_listed, files)}};
    session->answer.message_response_case = GIVES(file_descriptor_response);
    session->answer.file_descriptor_response = &session->files;
    return true;
}

static bool extends(const struct catalog_extension *extension, shunt_str type)
{
    size_t dot = type.data[0] == '.';

    return strcmp(extension->extendee, type.data + dot) == 0 &&
           strlen(extension->extendee) == type.size - dot;
}

static const struct catalog_file *find_extension(const struct catalog *catalog,
                                                 const grpc_reflection_v1_ExtensionRequest *wanted)
{
    const struct catalog_extension *extension = catalog->extensions;

    while (extension && !(extension->number == wanted->extension_number &&
                          extends(extension, wanted->containing_type)))
        extension = extension->next;
    return extension ? extension->file : NULL;
}

static bool give_numbers(struct session *session, shunt_str type)
{
    const struct catalog *catalog = session->catalog;
    size_t count = 0;

    if (!catalog_find_symbol(catalog, type))
        return give_error(session, SHUNT_NOT_FOUND, "the server's schemas have no such type");

    int32_t *end = arena_alloc(session->arena, (catalog->extension_count + 1) * sizeof *end);
    if (!end)
        return false;
    end += catalog->extension_count; /* the list has the last first */
    for (const struct catalog_extension *next = catalog->extensions; next; next = next->next)
        if (extends(next, type))
            *(end - ++count) = next->number;
    session->numbers = (grpc_reflection_v1_ExtensionNumberResponse){
        .base_type_name = type, .extension_number = {end - count, count}};
    session->answer.message_response_case = GIVES(all_extension_numbers_response);
    session->answer.all_extension_numbers_response = &session->numbers;
    return true;
}

static bool give_services(struct session *session)
{
    size_t count = session->catalog->services.count;
    grpc_reflection_v1_ServiceResponse *services =
        arena_alloc(session->arena, count * sizeof *services);

    if (!services)
        return false;
    for (size_t i = 0; i < count; i++)
        services[i] =
            (grpc_reflection_v1_ServiceResponse){.name = session->catalog->services.items[i]};
    session->services = (grpc_reflection_v1_ListServiceResponse){.service = {services, count}};
    session->answer.message_response_case = GIVES(list_services_response);
    session->answer.list_services_response = &session->services;
    return true;
}

static bool prepare_answer(struct session *session, const question *asked)
{
    const struct catalog *catalog = session->catalog;

    session->answer = (answer){.valid_host = asked->host, .original_request = asked};
    switch (asked->message_request_case) {
    case ASKS(file_by_filename):
        return give_file(session, catalog_find_file(catalog, asked->file_by_filename),
                         "the server's schemas have no file of that name");
    case ASKS(file_containing_symbol):
        return give_file(session, catalog_find_symbol(catalog, asked->file_containing_symbol),
                         "the server's schemas have no such symbol; give its full name");
    case ASKS(file_containing_extension):
        return give_file(session, find_extension(catalog, asked->file_containing_extension),
                         "the server's schemas have no such extension");
    case ASKS(all_extension_numbers_of_type):
        return give_numbers(session, asked->all_extension_numbers_of_type);
    case ASKS(list_services):
        return give_services(session);
    default:
        return give_error(session, SHUNT_INVALID_ARGUMENT,
                          "the request asks nothing that the server knows of");
    }
}

/* ---- The stream ---- */

/* A cancel may come after the server, and with it the catalog, has been freed. */
static void send_answer(shunt_request *rq, void *arg)
{
    struct session *session = arg;
    shunt_status status = shunt_request_cancelled(rq);

    if (status != SHUNT_OK) {
        shunt_request_fail(rq, status, "the call was cancelled");
        return;
    }
    status = shunt_stub_write(rq, session->method, &session->answer, false);
    if (status == SHUNT_OK)
        shunt_request_resume(rq);
    else if (status == SHUNT_WOULD_BLOCK)
        shunt_request_pause(rq);
    else
        shunt_request_fail(rq, status, "%s", shunt_last_error());
}

static void take_question(shunt_request *rq, const question *asked, void *arg)
{
    struct session *session = arg;

    shunt_arena_reset(session->arena);
    if (!asked)
        shunt_request_finish(rq);
    else if (grpc_reflection_v1_ServerReflectionRequest_encoded_size(asked) > QUESTION_MAX)
        shunt_request_fail(rq, SHUNT_INVALID_ARGUMENT,
                           "a reflection request may have at most %d bytes", QUESTION_MAX);
    else if (grpc_reflection_v1_ServerReflectionRequest_copy(asked, session->arena, &asked) ==
                 SHUNT_OK &&
             prepare_answer(session, asked))
        send_answer(rq, session);
    else
        admin_fail_for_memory(rq);
}

static void free_session(shunt_request *rq, void *arg)
{
    struct session *session = arg;

    (void)rq;
    shunt_arena_free(session->arena);
    free(session);
}

/* It is made for the first client that asks, so that a server's start pays nothing for it. */
static const struct catalog *catalog_of(shunt_server *server)
{
    pthread_mutex_lock(&server->catalog_lock);
    if (!server->catalog)
        server->catalog = catalog_new(server->method_table);

    const struct catalog *catalog = server->catalog;
    pthread_mutex_unlock(&server->catalog_lock);
    return catalog;
}

static void serve(shunt_request *rq, shunt_server *server, const shunt_method *method)
{
    const struct catalog *catalog = catalog_of(server);
    struct session *session = catalog ? malloc(sizeof *session) : NULL;
    shunt_arena *arena = session ? shunt_arena_new() : NULL;

    if (!arena) {
        free(session);
        admin_fail_for_memory(rq);
        return;
    }
    *session = (struct session){.catalog = catalog, .method = method, .arena = arena};
    shunt_request_on_done(rq, free_session, session);
    shunt_request_on_writable(rq, send_answer, session);
    shunt_stub_on_message(rq, (shunt_fn)take_question, session);
}

static void serve_v1(shunt_request *rq, void *server)
{
    serve(rq, server, &grpc_reflection_v1_ServerReflection_ServerReflectionInfo_method);
}

static void serve_v1alpha(shunt_request *rq, void *server)
{
    serve(rq, server, &grpc_reflection_v1alpha_ServerReflection_ServerReflectionInfo_method);
}

shunt_status grpc_reflection_register(shunt_server *server)
{
    shunt_status status = grpc_reflection_v1_ServerReflection_register(
        server, &(grpc_reflection_v1_ServerReflection_handlers){serve_v1}, server);

    if (status != SHUNT_OK)
        return status;
    return grpc_reflection_v1alpha_ServerReflection_register(
        server, &(grpc_reflection_v1alpha_ServerReflection_handlers){serve_v1alpha}, server);
}
