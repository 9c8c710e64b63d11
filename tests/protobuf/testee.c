/*
 * testee SHUNT: what protobuf's conformance runner tests. The binary format goes through generated
 * code. JSON goes through `SHUNT call`, to a server in this process that has a method for each
 * type.
 */
#include <err.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <shunt/shunt.h>
#include <shunt/stub.h>

#include "runner.shunt.h"

/* Declared here, so that this file can be compiled and linted without the suite's schemas. */
extern const shunt_message_type protobuf_test_messages_proto2_TestAllTypesProto2_type,
    protobuf_test_messages_proto3_TestAllTypesProto3_type,
    protobuf_test_messages_editions_TestAllTypesEdition2023_type,
    protobuf_test_messages_editions_proto2_TestAllTypesProto2_type,
    protobuf_test_messages_editions_proto3_TestAllTypesProto3_type;

static const struct {
    const char *method;
    const shunt_message_type *type;
} subjects[] = {
    {"Testee/Proto2", &protobuf_test_messages_proto2_TestAllTypesProto2_type},
    {"Testee/Proto3", &protobuf_test_messages_proto3_TestAllTypesProto3_type},
    {"Testee/Edition", &protobuf_test_messages_editions_TestAllTypesEdition2023_type},
    {"Testee/EditionProto2", &protobuf_test_messages_editions_proto2_TestAllTypesProto2_type},
    {"Testee/EditionProto3", &protobuf_test_messages_editions_proto3_TestAllTypesProto3_type},
};

enum {
    SUBJECT_COUNT = sizeof subjects / sizeof *subjects,
    TOOL_CANNOT_PRINT = 1,
    TOOL_CANNOT_READ = 2,
};

static const char *tool;
static shunt_server *server;
static shunt_method methods[SUBJECT_COUNT];
static shunt_arena *arena;

/* The running test's message. The server's thread has it, and the arena, while the tool runs. */
static const void *_Atomic message;
static _Atomic bool wants_json;

static void *allocate(size_t size)
{
    void *memory = shunt_arena_alloc(arena, size + 1);

    if (!memory)
        errx(EXIT_FAILURE, "out of memory");
    return memory;
}

static runner_Response response_of(runner_Response_result_case result, shunt_bytes bytes)
{
    return (runner_Response){.result_case = result, .binary = bytes};
}

static runner_Response response_in_words(runner_Response_result_case result, const char *text)
{
    return response_of(result, shunt_bytes_of(text, strlen(text)));
}

/* ---- The server ---- */

static void exchange(shunt_fn fn, shunt_request *rq, const void *request, void *state)
{
    const shunt_method *method = state;
    const void *copy = message;

    (void)fn;
    if (!copy && shunt_message_copy(method->request, request, arena, &copy) != SHUNT_OK)
        errx(EXIT_FAILURE, "%s", shunt_last_error());
    message = copy;
    shunt_stub_reply(rq, method, wants_json ? copy : method->reply->defaults);
}

static void *serve(void *arg)
{
    shunt_server_run(server);
    return arg;
}

static void start_server(void)
{
    char address[64];
    pthread_t thread;
    shunt_status status = shunt_server_new(SHUNT_SERVER_OPTIONS(.wait = SHUNT_WAIT_SLEEP), &server);

    for (size_t i = 0; i < SUBJECT_COUNT && status == SHUNT_OK; i++) {
        const shunt_method *method = &methods[i];

        methods[i] = (shunt_method){.size = sizeof *method,
                                    .name = subjects[i].method,
                                    .request = subjects[i].type,
                                    .reply = subjects[i].type,
                                    .run_handler = exchange};
        status =
            shunt_stub_register(server, &method, &(shunt_fn){(shunt_fn)exchange}, 1, &methods[i]);
    }
    snprintf(address, sizeof address, "unix:@shunt-testee-%d", (int)getpid());
    if (status != SHUNT_OK || shunt_server_listen(server, address) != SHUNT_OK)
        errx(EXIT_FAILURE, "%s", shunt_last_error());
    if (pthread_create(&thread, NULL, serve, NULL) != 0)
        errx(EXIT_FAILURE, "cannot start a thread");
}

/* ---- The tool ---- */

static int file_with(shunt_bytes bytes)
{
    int fd = memfd_create("testee", MFD_CLOEXEC);

    if (fd < 0 || pwrite(fd, bytes.data, bytes.size, 0) != (ssize_t)bytes.size)
        err(EXIT_FAILURE, "cannot make a file");
    return fd;
}

static shunt_bytes contents_of(int fd)
{
    size_t size = (size_t)lseek(fd, 0, SEEK_END);
    void *data = allocate(size);

    if (pread(fd, data, size, 0) != (ssize_t)size)
        err(EXIT_FAILURE, "cannot read the tool's output");
    return shunt_bytes_of(data, size);
}

/* Returns its exit status, or -1 after a signal. */
static int run_tool(const char *const *words, shunt_bytes input, shunt_bytes *output)
{
    int in = file_with(input), out = file_with(shunt_bytes_of("", 0)), status;
    posix_spawn_file_actions_t actions;
    pid_t pid;

    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, in, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, out, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, out, STDERR_FILENO);
    if (posix_spawn(&pid, tool, &actions, NULL, (char *const *)words, environ) != 0 ||
        waitpid(pid, &status, 0) != pid)
        errx(EXIT_FAILURE, "cannot run %s", tool);
    posix_spawn_file_actions_destroy(&actions);
    *output = contents_of(out);
    close(in);
    close(out);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

/* Sets `message` from the request's JSON, if it has any. The result is the tool's output. */
static runner_Response call_tool(const shunt_method *method, const runner_Request *request)
{
    bool is_lenient = request->category == runner_Category_JSON_WITH_UNKNOWN_FIELDS;
    const char *words[] = {tool,         "call", shunt_server_address(server, 0),
                           method->name, "-",    is_lenient ? "--ignore-unknown" : NULL,
                           NULL};
    shunt_bytes output;
    int status = run_tool(words, message ? shunt_bytes_of("{}", 2) : request->json, &output);

    return response_of(status == 0                   ? runner_Response_result_json
                       : status == TOOL_CANNOT_READ  ? runner_Response_result_parse_error
                       : status == TOOL_CANNOT_PRINT ? runner_Response_result_serialize_error
                                                     : runner_Response_result_runtime_error,
                       output);
}

/* ---- One test ---- */

static runner_Response encode(const shunt_message_type *type, const void *value)
{
    size_t size = shunt_message_encoded_size(type, value);
    void *data = size == SIZE_MAX ? NULL : allocate(size);

    if (!data || shunt_message_encode(type, value, data, size, &size) != SHUNT_OK)
        return response_in_words(runner_Response_result_serialize_error, shunt_last_error());
    return response_of(runner_Response_result_binary, shunt_bytes_of(data, size));
}

static runner_Response convert(const shunt_method *method, const runner_Request *request)
{
    const void *decoded = NULL;

    if (request->input_case == runner_Request_input_binary &&
        shunt_message_decode(method->request, request->binary.data, request->binary.size, NULL,
                             arena, &decoded) != SHUNT_OK)
        return response_in_words(runner_Response_result_parse_error, shunt_last_error());
    wants_json = request->output_format == runner_Format_JSON;
    message = decoded;
    if (wants_json || !decoded) {
        runner_Response response = call_tool(method, request);

        if (wants_json || response.result_case != runner_Response_result_json)
            return response;
    }
    return encode(method->reply, message);
}

static runner_Response respond(const runner_Request *request)
{
    /* The runner asks first for failures to expect, but gets those from a file. */
    if (strcmp(request->type.data, "conformance.FailureSet") == 0)
        return response_in_words(runner_Response_result_binary, "");
    if (request->input_case == runner_Request_input_NOT_SET ||
        (request->output_format != runner_Format_BINARY &&
         request->output_format != runner_Format_JSON))
        return response_in_words(runner_Response_result_skipped, "neither binary nor JSON");
    if (strstr(request->type.data, ".edition_unstable."))
        return response_in_words(runner_Response_result_skipped, "an edition that is not released");
    for (size_t i = 0; i < SUBJECT_COUNT; i++)
        if (strcmp(request->type.data, subjects[i].type->name) == 0)
            return convert(&methods[i], request);
    return response_in_words(runner_Response_result_runtime_error, "the testee lacks this type");
}

/* Each request and each response follows its size, of four bytes. */
static void answer_request(uint32_t size)
{
    void *data = allocate(size);
    const runner_Request *request;

    if (fread(data, 1, size, stdin) != size ||
        runner_Request_decode(data, size, arena, &request) != SHUNT_OK)
        errx(EXIT_FAILURE, "the runner's request is malformed");

    runner_Response response = respond(request);
    shunt_bytes bytes = encode(&runner_Response_type, &response).binary;
    size = (uint32_t)bytes.size;
    if (fwrite(&size, sizeof size, 1, stdout) != 1 || fwrite(bytes.data, 1, size, stdout) != size ||
        fflush(stdout) != 0)
        err(EXIT_FAILURE, "cannot answer the runner");
}

int main(int argc, char **argv)
{
    if (argc != 2)
        errx(EXIT_FAILURE, "name the shunt tool; `make conformance` runs this program");
    tool = argv[1];
    arena = shunt_arena_new();
    if (!arena)
        errx(EXIT_FAILURE, "out of memory");
    start_server();
    for (uint32_t size; fread(&size, sizeof size, 1, stdin) == 1; shunt_arena_reset(arena))
        answer_request(size);
    return EXIT_SUCCESS;
}
