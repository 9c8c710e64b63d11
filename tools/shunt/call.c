#include <err.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "files.h"
#include "input.h"
#include "mapping.h"
#include "remote.h"

static const char usage[] =
    "Usage: shunt call [--in FIELD=PATH]... [--out FIELD=PATH]... ADDR METHOD [JSON | -]\n"
    "\n"
    "Calls a method, with no generated code, and prints each reply as a line of JSON. Messages are "
    "in\n"
    "protobuf's JSON mapping. The request is {} unless it is given; - reads it from standard "
    "input.\n"
    "Where the client streams, each JSON value is a message, and standard input is the default.\n"
    "\n"
    "  --in FIELD=PATH          a bytes field of the (first) request comes from this file;\n"
    "                           FIELD may be a.b.c, and a repeated one takes several\n"
    "  --out FIELD=PATH         that field of the replies goes to this file, not into the JSON;\n"
    "                           a failed call leaves the file as it was\n"
    "\n"
    "Examples:\n"
    "  shunt call node7:7100 kv.Store/Get '{\"key\": \"a\"}'\n"
    "  shunt call node7:7100 kv.Store/Put '{\"key\": \"a\"}' --in value=photo.jpg\n"
    "  shunt call node7:7100 kv.Store/Get '{\"key\": \"a\"}' --out value=copy.jpg\n"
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

static void take_option(int letter, const char *value)
{
    struct files *files = letter == 'i' ? &inputs : &outputs;

    if (files->count == FILES_MAX)
        errx(EXIT_USAGE, "--in and --out may each be given %d times", FILES_MAX);
    files->of[files->count++].argument = value;
}

static void load_schema(const char *method)
{
    const shunt_admin_DescribeReply *reply;
    shunt_status status = shunt_admin_Reflection_Describe(
        remote.call,
        &(shunt_admin_DescribeRequest){.method = shunt_str_of(method + (*method == '/'))}, &reply);
    char why[400];

    if (status == SHUNT_NOT_FOUND) {
        snprintf(why, sizeof why, "the server has no method %.100s; `shunt list %.200s` names them",
                 method, remote.address);
        remote_fail(&remote, EXIT_STATUS_BASE + SHUNT_UNIMPLEMENTED, SHUNT_UNIMPLEMENTED, why);
    }
    remote_check_built_in(&remote, status, "reflection");
    schema_load(&schema, reply);
}

/* NULL at the end of the input. It lasts until the next. */
static struct message *next_request(void)
{
    static size_t count;
    char source[40] = "the request";

    if (!input_next(&input, &request_json))
        return NULL;
    if (++count > 1 && !(schema.method.flags & SHUNT_METHOD_CLIENT_STREAMS))
        errx(EXIT_USAGE, "%s takes one request, but more JSON follows it", schema.method.name);
    if (schema.method.flags & SHUNT_METHOD_CLIENT_STREAMS)
        snprintf(source, sizeof source, "request %zu", count);
    shunt_arena_reset(request_arena);

    struct message *message = message_new(request_arena, schema.request);
    read_message_json(&(struct reader){&schema, request_arena, source}, request_json, message,
                      NULL);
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
        errx(EXIT_USAGE, "there is no request; give {} for an empty one");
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
        remote_fail(&remote, EXIT_STATUS_BASE + (int)status, status, shunt_last_error());
    return NULL;
}

static void print_reply(const void *reply)
{
    for (size_t i = 0; i < outputs.count; i++)
        output_file_take(&outputs.of[i], (struct message *)reply);
    json_print(message_json(&(struct writer){&schema, 0}, reply));
}

static void receive_replies(void)
{
    const void *reply;
    shunt_status status;

    while ((status = shunt_stub_recv(remote.call, &schema.method, &reply)) == SHUNT_OK)
        print_reply(reply);
    if (status != SHUNT_END_OF_STREAM)
        remote_fail(&remote, EXIT_STATUS_BASE + (int)status, status, shunt_last_error());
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
        remote_check(&remote, shunt_stub_call(remote.call, method, only_request(), &reply));
        print_reply(reply);
        return;
    }
    remote_check(&remote, shunt_stub_start(remote.call, method,
                                           sends_stream ? NULL : only_request(), NULL, NULL, NULL));
    if (sends_stream &&
        (pthread_create(&sender, NULL, send_requests, &ticket) != 0 || pthread_detach(sender) != 0))
        errx(EXIT_FAILURE, "cannot start a thread");
    if (method->flags & SHUNT_METHOD_SERVER_STREAMS) {
        receive_replies();
        return;
    }
    remote_check(&remote, shunt_call_wait(remote.call));
    remote_check(&remote, shunt_stub_finish(remote.call, method, &reply));
    print_reply(reply);
}

int call_main(int argc, char **argv)
{
    static const struct option options[] = {
        {"in", required_argument, NULL, 'i'}, {"out", required_argument, NULL, 'o'}, {0}};

    remote =
        (struct remote){"call", usage, options, NULL, take_option, 1, 2, .timeout = SHUNT_FOREVER};
    remote_parse(&remote, argc, argv);
    remote_connect(&remote, true);
    load_schema(remote.operands[0]);

    bool sends_stream = schema.method.flags & SHUNT_METHOD_CLIENT_STREAMS;
    input_open(&input, remote.operand_count > 1        ? remote.operands[1]
                       : sends_stream && !inputs.count ? "-"
                                                       : "{}");
    request_arena = must(shunt_arena_new());
    for (size_t i = 0; i < inputs.count; i++)
        input_file_open(&inputs.of[i], schema.request);
    for (size_t i = 0; i < outputs.count; i++)
        output_file_open(&outputs.of[i], schema.reply);
    shunt_call_set_delivery(remote.call, SHUNT_DELIVER_SIZES);
    make_call();
    for (size_t i = 0; i < outputs.count; i++)
        output_file_keep(&outputs.of[i]);
    return sends_stream ? EXIT_SUCCESS : remote_finish(&remote, EXIT_SUCCESS);
}
