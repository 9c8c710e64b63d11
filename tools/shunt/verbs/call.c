#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/messages/files.h"
#include "common/messages/input.h"
#include "common/messages/mapping.h"
#include "shunt/verbs/remote.h"

static const char usage[] =
    "Usage: shunt call [OPTION...] ADDR METHOD [JSON | -]\n"
    "\n"
    "Calls a method, with no generated code, and prints each reply as a line of JSON. Messages are "
    "in\n"
    "protobuf's JSON mapping. The request is {} unless it is given; - reads it from standard "
    "input.\n"
    "Where the client streams, each JSON value is a message, and standard input is the default.\n"
    "\n"
    "  METHOD                   kv.Store/Put or kv.Store.Put\n"
    "  --ignore-unknown         skip the fields and enum values that the server's schema lacks\n"
    "  --emit-defaults          also print empty lists, and fields without presence that are zero\n"
    "  -v, --show-metadata      print the server's headers and trailers on standard error\n"
    "  --in FIELD=PATH          a bytes field of the (first) request comes from this file;\n"
    "                           FIELD may be a.b.c, and a repeated one takes several\n"
    "  --out FIELD=PATH         that field of the replies goes to this file, not into the JSON;\n"
    "                           the file stays as it was if the call fails or the field is absent\n"
    "\n"
    "A PATH of - is standard input, or standard output; then the JSON goes to standard error.\n"
    "With --in, a stream is one request if standard input is empty, a terminal or that PATH.\n"
    "\n"
    "Examples:\n"
    "  shunt call node7:7100 kv.Store/Get '{\"key\": \"a\"}'\n"
    "  shunt call node7:7100 kv.Store/Put '{\"key\": \"a\"}' --in value=photo.jpg\n"
    "  shunt call node7:7100 kv.Store/Get '{\"key\": \"a\"}' --out value=copy.jpg\n"
    "  shunt call --proto kv.proto grpc://node7:50051 kv.Store/Get '{\"key\": \"a\"}'\n"
    "  tail -f readings.jsonl | shunt call node7:7100 meter.Meter/Record\n";

enum {
    FILES_MAX = 64
};

struct files {
    struct attachment of[FILES_MAX];
    size_t count;
};

/* A thread that waits for standard input may still use these when the program ends. */
static struct remote remote;
static struct schema schema;
static struct input input;
static struct files inputs, outputs;
static shunt_arena *request_arena;
static json_object *request_json;
static bool ignores_unknown, emits_defaults, shows_metadata;

static void add_file(struct files *files, const char *value)
{
    if (files->count == FILES_MAX)
        fail(EXIT_USAGE, "--in and --out may each be given %d times", FILES_MAX);
    files->of[files->count++].argument = value;
}

static void take_option(int letter, const char *value)
{
    if (letter == 'u')
        ignores_unknown = true;
    else if (letter == 'd')
        emits_defaults = true;
    else if (letter == 'v')
        shows_metadata = true;
    else
        add_file(letter == 'i' ? &inputs : &outputs, value);
}

/* Returns how many of them are `standard_fd`. */
static size_t parse_files(struct files *files, int standard_fd)
{
    size_t standard_count = 0;

    for (struct attachment *file = files->of; file < files->of + files->count; file++) {
        attachment_parse(file, file->argument, standard_fd);
        standard_count += file->is_standard;
    }
    return standard_count;
}

/* Says whether --in takes standard input. */
static bool assign_standard_streams(void)
{
    if (parse_files(&outputs, STDOUT_FILENO) > 0)
        reserve_standard_output();

    size_t readers = parse_files(&inputs, STDIN_FILENO);
    bool has_piped_json = remote.operand_count > 1 && strcmp(remote.operands[1], "-") == 0;
    if (readers + has_piped_json > 1)
        fail(EXIT_USAGE, "standard input can be the JSON or one --in, but not several of them");
    return readers > 0;
}

static const char *json_source(bool sends_stream, bool is_stdin_taken)
{
    if (remote.operand_count > 1)
        return remote.operands[1];
    if (!sends_stream || is_stdin_taken || (inputs.count > 0 && isatty(STDIN_FILENO)))
        return "{}";
    return "-";
}

static void open_files(void)
{
    for (size_t i = 0; i < inputs.count; i++)
        input_file_open(&inputs.of[i], schema.request);
    for (size_t i = 0; i < outputs.count; i++) {
        output_file_open(&outputs.of[i], schema.reply);
        for (size_t earlier = 0; earlier < i; earlier++)
            if (attachments_share_field(&outputs.of[earlier], &outputs.of[i]))
                fail(EXIT_USAGE, "%s: that field goes to %s already", outputs.of[i].argument,
                     outputs.of[earlier].path);
    }
}

/* After the first reply, or the end of the call. */
static void show_headers(void)
{
    static bool are_shown;

    if (shows_metadata && !are_shown)
        metadata_show(shunt_call_headers(remote.call), "header", remote.json);
    are_shown = true;
}

/* After the end of the call. */
static void show_metadata(void)
{
    show_headers();
    if (shows_metadata)
        metadata_show(shunt_call_trailers(remote.call), "trailer", remote.json);
}

static void load_schema(const char *method)
{
    const shunt_admin_DescribeReply *reply;
    struct method_source source = remote_methods(&remote);
    shunt_status status = methods_describe(&source, method, &reply);
    char why[400];

    if (status != SHUNT_OK)
        show_metadata();
    if (status == SHUNT_NOT_FOUND) {
        snprintf(why, sizeof why, "the server has no method %.100s; `shunt list %.200s` names them",
                 method, remote.address);
        fail_with_status(EXIT_STATUS_BASE + SHUNT_UNIMPLEMENTED, SHUNT_UNIMPLEMENTED, why);
    }
    methods_check(&source, status);
    schema_load(&schema, reply);
}

/* A stream without JSON still needs a request to carry the files. */
static bool next_json(bool is_first)
{
    if (input_next(&input, &request_json))
        return true;
    if (!is_first || inputs.count == 0 || !(schema.method.flags & SHUNT_METHOD_CLIENT_STREAMS))
        return false;
    input_open(&input, "{}");
    return input_next(&input, &request_json);
}

/* NULL at the end of the input. It lasts until the next. */
static struct message *next_request(void)
{
    static size_t count;
    char source[40] = "the request";

    if (!next_json(count == 0))
        return NULL;
    if (++count > 1 && !(schema.method.flags & SHUNT_METHOD_CLIENT_STREAMS))
        fail(EXIT_USAGE, "%s takes one request, but more JSON follows it", schema.method.name);
    if (schema.method.flags & SHUNT_METHOD_CLIENT_STREAMS)
        snprintf(source, sizeof source, "request %zu", count);
    shunt_arena_reset(request_arena);

    struct message *message = message_new(request_arena, schema.request);
    read_message_json(&(struct reader){&schema, request_arena, source, ignores_unknown},
                      request_json, message, NULL);
    json_object_put(request_json);
    request_json = NULL;
    for (size_t i = 0; i < inputs.count && count == 1; i++)
        input_file_attach(&inputs.of[i], request_arena, message);
    return message;
}

static struct message *only_request(void)
{
    struct message *message = next_request();

    if (!message)
        fail(EXIT_USAGE, "there is no request; give {} for an empty one");
    next_request();
    return message;
}

/* A send that fails because the call has ended leaves it to the receiving side to say how. */
static void *send_requests(void *arg)
{
    shunt_status status = SHUNT_OK;

    for (struct message *message; status == SHUNT_OK && (message = next_request());)
        status = shunt_stub_send(remote.call, &schema.method, message, true);
    if (status == SHUNT_OK)
        shunt_call_close_send(remote.call);
    else if (status != SHUNT_END_OF_STREAM &&
             shunt_call_ticket(remote.call) == *(const uint64_t *)arg)
        fail_with_status(EXIT_STATUS_BASE + (int)status, status, shunt_last_error());
    return NULL;
}

static void print_reply(const void *reply)
{
    show_headers();
    for (size_t i = 0; i < outputs.count; i++)
        output_file_take(&outputs.of[i], (struct message *)reply);

    json_object *json = message_json(&(struct writer){&schema, emits_defaults, 0}, reply);
    flockfile(stdout); /* the sending thread may print an error */
    json_print(json);
    funlockfile(stdout);
}

static void receive_replies(void)
{
    const void *reply;
    shunt_status status;

    while ((status = shunt_stub_recv(remote.call, &schema.method, &reply)) == SHUNT_OK)
        print_reply(reply);
    show_metadata();
    if (status != SHUNT_END_OF_STREAM)
        fail_with_call(remote.call, status);
}

static void end_with_one_reply(shunt_status status, const void *const *reply)
{
    if (status == SHUNT_OK)
        print_reply(*reply);
    show_metadata();
    remote_check(&remote, status);
}

static void make_call(void)
{
    static uint64_t ticket;
    const shunt_method *method = &schema.method;
    bool sends_stream = method->flags & SHUNT_METHOD_CLIENT_STREAMS;
    const void *reply;
    pthread_t sender;

    ticket = shunt_call_ticket(remote.call);
    if (method->flags == 0) {
        end_with_one_reply(shunt_stub_call(remote.call, method, only_request(), &reply), &reply);
        return;
    }
    remote_check(&remote, shunt_stub_start(remote.call, method,
                                           sends_stream ? NULL : only_request(), NULL, NULL, NULL));
    if (sends_stream &&
        (pthread_create(&sender, NULL, send_requests, &ticket) != 0 || pthread_detach(sender) != 0))
        fail(EXIT_FAILURE, "cannot start a thread");
    if (method->flags & SHUNT_METHOD_SERVER_STREAMS) {
        receive_replies();
        return;
    }

    shunt_status status = shunt_call_wait(remote.call);
    end_with_one_reply(status == SHUNT_OK ? shunt_stub_finish(remote.call, method, &reply) : status,
                       &reply);
}

int call_main(int argc, char **argv)
{
    static const struct option options[] = {
        {"in", required_argument, NULL, 'i'},       {"out", required_argument, NULL, 'o'},
        {"ignore-unknown", no_argument, NULL, 'u'}, {"emit-defaults", no_argument, NULL, 'd'},
        {"show-metadata", no_argument, NULL, 'v'},  {0}};

    remote =
        (struct remote){"call", usage, options, "v", take_option, 1, 2, .timeout = SHUNT_FOREVER};
    remote_parse(&remote, argc, argv);

    bool is_stdin_taken = assign_standard_streams();
    remote_connect(&remote, true);
    load_schema(remote.operands[0]);

    bool sends_stream = schema.method.flags & SHUNT_METHOD_CLIENT_STREAMS;
    input_open(&input, json_source(sends_stream, is_stdin_taken));
    request_arena = must(shunt_arena_new());
    open_files();
    shunt_call_set_delivery(remote.call, SHUNT_DELIVER_SIZES);
    make_call();
    for (size_t i = 0; i < outputs.count; i++)
        output_file_keep(&outputs.of[i]);
    settle_exit_status(EXIT_SUCCESS);
    return sends_stream ? EXIT_SUCCESS : remote_finish(&remote, EXIT_SUCCESS);
}
